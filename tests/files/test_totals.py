import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from psoreg.errors import DataError


@pytest.fixture
def states(table_frame):
    return pd.concat([pd.Series([f"S{index}" for index in range(60)], name="state"), table_frame + 50], axis=1).round(3)


def append_rows(frame, rows):
    return frame.to_csv(index=False) + "".join(f"{label},{','.join(map(str, row))}\n" for label, row in rows.items())


@pytest.mark.parametrize("label", ["SD", "Max", "min", "Total", "Mean", "Count", "合计"])
@pytest.mark.parametrize("with_total", [False, True])
def test_a_sample_may_be_labelled_like_a_statistic(read_records, states, label, with_total):
    states.loc[59, "state"] = label
    records = read_records(append_rows(states, {"Sum": states[["a", "b", "y"]].sum()} if with_total else {}))
    assert_array_equal(records.frame[["a", "b", "y"]], states[["a", "b", "y"]])


@pytest.mark.parametrize(
    "statistics",
    [{"Total": "sum"}, {"平均值": "mean"}, {"SD": "std"}, {"Count": "count", "Min": "min", "Variance": "var"}],
)
@pytest.mark.parametrize("decimals", [1, 6])
def test_statistics_that_match_the_values_are_skipped(read_records, states, statistics, decimals):
    rows = {
        label: states[["a", "b", "y"]].agg(aggregation).round(decimals) for label, aggregation in statistics.items()
    }
    assert len(read_records(append_rows(states, {"Summary": ["", "", ""]} | rows) + "Source: simulated\n")) == 60


def test_one_sum_confirms_a_row_of_totals(read_records, states):
    assert len(read_records(append_rows(states, {"Total": [states["a"].sum(), 0.37, 12]}))) == 60


def test_mismatched_total_error_suggests_a_range(read_records, states):
    text = append_rows(states, {"Total": [9000, 9100, 9200]})
    with pytest.raises(DataError, match=r"row 62 is labelled 'Total'.* data\.range to A1:D61 .* A1:D62"):
        read_records(text)
    assert len(read_records(text, range="A1:D61")) == 60
    assert len(read_records(text, range="A1:D62")) == 61
