import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from psoreg.errors import UsageError
from psoreg.files.cells import match_label

LABELS = [["EU", "NA", "AS"], ["1.1", "1.10", "1.2"], ["007", "7", "07"], [f"123456789012345678{i}" for i in range(3)]]


def add_label_column(table, labels):
    table.insert(0, "kind", np.resize(labels, len(table)))
    return table.assign(y=table["y"] + 10 * (np.arange(len(table)) % len(labels)))


@pytest.mark.parametrize("labels", LABELS)
def test_labels_are_read_verbatim(read_records, make_dataset, fit_linear_model, write_file, table_frame, labels):
    frame = add_label_column(table_frame, labels)
    assert read_records(frame, group="kind").groups.tolist() == frame["kind"].tolist()
    model = fit_linear_model(make_dataset(frame, categorical=1))
    assert sorted(model.input_columns[0].categories) == sorted(labels)
    for has_header in (True, False):
        predicted = model.predict(write_file(frame.to_csv(index=False, header=has_header), "new.csv"))
        assert predicted["y_pred"].tolist() == pytest.approx(frame["y"].tolist(), abs=0.01)


def test_reformatted_label_matches_only_a_unique_known_label():
    assert [match_label(label, ["7", "1.5"]) for label in ("007", "7.0", "1.50", "8")] == ["7", "7", "1.5", "8"]
    assert match_label("7.0", ["7", "007"]) == "7.0"


def test_na_is_missing_for_a_model_that_has_no_such_label(make_dataset, fit_linear_model, write_file, table_frame):
    frame = add_label_column(table_frame, ["gas", "oil"])
    new_path = write_file(frame[:2].assign(kind=["gas", "NA"]), "new.csv")
    assert fit_linear_model(make_dataset(frame)).predict(new_path)["note"].tolist() == ["", "kind was filled"]


@pytest.mark.parametrize("last_labels", [["min", "max"], ["Total", "subtotal"], ["合计", "平均"]])
def test_predict_keeps_every_row_regardless_of_label(
    make_dataset, fit_linear_model, write_file, table_frame, last_labels
):
    frame = add_label_column(table_frame, ["low", "high", *last_labels])
    new_rows = pd.concat([frame[frame["kind"] == "low"], frame[2:4]])
    assert len(fit_linear_model(make_dataset(frame)).predict(write_file(new_rows, "new.csv"))) == len(new_rows)


def test_predict_keeps_a_last_row_that_equals_the_sum(make_dataset, fit_linear_model, write_file, table_frame):
    new_rows = pd.concat([table_frame[:6], table_frame[:6].sum().to_frame().T])
    assert len(fit_linear_model(make_dataset(table_frame)).predict(write_file(new_rows, "new.csv"))) == 7


def test_a_value_outside_its_limits_is_missing(make_dataset, fit_linear_model, table_frame):
    table_frame.loc[4, "a"] = 5312
    table_frame.loc[9, "y"] = -612
    dataset = make_dataset(table_frame, limits={"A": [-10, 10], 3: [-50, None]})
    assert dataset.pipeline.reading.limits == {"a": (-10, 10), "y": (-50, None)}
    assert dataset.records.out_of_range_cells.to_numpy().tolist() == [
        ["a", "data.csv", 5, 5312],
        ["y", "data.csv", 10, -612],
    ]
    assert_array_equal(dataset.records.frame.isna(), table_frame.abs() > 100)
    predicted = fit_linear_model(dataset).predict(table_frame)
    assert "a was filled" in predicted["note"][4] and np.isnan(predicted["y"][9])


@pytest.mark.parametrize(
    ("limits", "cause"),
    [({"a": [5, 0]}, "lower limit first"), ({"a": 5}, r"such as \[0, 500\]"), ({"z": [0, 1]}, "no column 'z'")],
)
def test_invalid_limits_are_reported(read_records, table_frame, limits, cause):
    with pytest.raises(UsageError, match=rf"data\.limits.*{cause}"):
        read_records(table_frame, limits=limits)


def test_control_characters_are_escaped(run_cli, write_file, table_frame):
    frame = add_label_column(table_frame, ["\x1b[2Jgas", "oil"]).rename(columns={"y": "\x1b[31my\x9b"})
    result = run_cli("init", write_file(frame), "--target", "\x1b[31my\x9b")
    assert result.exit_code == 0 and r"\x1b[31my\x9b" in result.stdout and r"\x1b[2Jgas" in result.stdout
    assert "\x1b" not in result.stdout + result.stderr
