"""`split.test_from`."""

from datetime import date

import numpy as np
import pandas as pd
import pytest

from psoreg.config import load_config
from psoreg.config.yaml_text import parse_yaml
from psoreg.data.cutoff import find_rows_from
from psoreg.errors import ConfigError

TIMES = {
    "dates": pd.date_range("2024-03-01", periods=10, freq="12h"),
    "offsets": pd.date_range("2024-03-01", periods=10, freq="12h", tz="Asia/Shanghai"),
    "numbers": np.arange(10) / 2,
}


@pytest.fixture
def read_times(read_records):
    def read_kind(kind):
        frame = pd.DataFrame({"t": TIMES.get(kind, 0), "y": np.arange(10)})
        return read_records(frame, time="t" if kind in TIMES else False)

    return read_kind


@pytest.mark.parametrize(
    ("kind", "cutoff"),
    [
        ("dates", "2024-03-03"),
        ("dates", "2024-03-02T12:01"),
        ("dates", "2024年3月3日"),
        ("offsets", "2024-03-03"),
        ("offsets", "2024-03-02T16:00Z"),
        ("numbers", "2"),
        ("none", "5"),
    ],
)
def test_the_cutoff_is_the_first_test_row(read_times, kind, cutoff):
    assert find_rows_from(read_times(kind), cutoff, "key").tolist() == [False] * 4 + [True] * 6


@pytest.mark.parametrize(
    ("kind", "cutoff", "message"),
    [
        ("dates", "2025-01-01", "no row to test on.*up to 2024-03-05 12:00"),
        ("dates", "2024-03-01", "no earlier row"),
        ("dates", "03/04/2024", "not an unambiguous date"),
        ("dates", "soon", "not an unambiguous date"),
        ("dates", "2024-03-03T00:00Z", "UTC offset"),
        ("numbers", "2024-03-03", "holds numbers"),
        ("none", "2024-03-03", "no time column"),
    ],
)
def test_an_unusable_cutoff_is_refused(read_times, kind, cutoff, message):
    with pytest.raises(ConfigError, match=f"key: .*{message}"):
        find_rows_from(read_times(kind), cutoff, "key")


def test_test_from_splits_a_run_and_survives_in_its_config(make_plan_and_dataset, make_series):
    plan, dataset = make_plan_and_dataset(make_series(), {"split.test_from": date(2024, 3, 8)})
    assert dataset.split.test_rows.tolist() == list(range(7 * 24, 200))
    assert load_config(parse_yaml(plan.config_yaml, "config")).split.test_from == "2024-03-08"


@pytest.mark.parametrize("setting", [{"split.test": 0}, {"split.mode": "shuffled"}, {"split.test_groups": ["a"]}])
def test_test_from_excludes_other_test_sets(setting):
    with pytest.raises(ConfigError, match=r"cannot be combined with split\.test_from"):
        load_config({"data": {"path": "unused.csv"}}, {"split.test_from": "2024-03-08"} | setting)
