"""The Python API on a DataFrame. The data is simulated."""

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal, assert_index_equal

import psoreg
from psoreg.config import load_config
from psoreg.files.loader import load_records

FAST_SEARCH = {"network.hidden": 2, "pso.optimize": "none", "trainer.epochs": 5, "split.folds": 2}
SOFT_SENSOR = FAST_SEARCH | {"window.horizon": 0, "window.length": 2}
TARGET = "<img src=x>"
TIMES = pd.date_range("2024-03-30", periods=60, freq="h")
FLOW = np.random.default_rng(0).normal(size=60).round(3)
FRAME = pd.DataFrame({"flow": FLOW, TARGET: (2 * FLOW + np.roll(FLOW, 1)).round(3)}, TIMES)


@pytest.fixture(autouse=True)
def skip_figures(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    for name in (
        "report.run.write_report",
        "workflows.compare.write_comparison",
        "workflows.backtest.write_backtest_report",
    ):
        monkeypatch.setattr(f"psoreg.{name}", lambda *arguments: [])


@pytest.mark.parametrize(
    "frame",
    [
        FRAME.tz_localize("UTC").tz_convert("Europe/Berlin"),
        FRAME[::-1].rename_axis("date"),
        FRAME.set_axis(pd.period_range("2020-01", periods=60, freq="M")),
        FRAME.assign(shop=["a", "b"] * 30).set_index("shop", append=True).rename_axis(["time", "shop"]),
        FRAME * np.pi,
        FRAME.assign(
            is_on=FLOW > 0,
            count=pd.array([1, None, 3] * 20, "Int64"),
            is_open=pd.array([True, None, False] * 20, "boolean"),
            shift=pd.Categorical(["night", "day", None] * 20, ["night", "day", "unused"]),
            grade=pd.Categorical([1, 2, 3] * 20),
            text=pd.array(["1.5", "", "2"] * 20, "string"),
            mixed=[1.5, "2", None] * 20,
        ),
    ],
    ids=["zoned", "reversed", "periods", "levels", "unrounded", "dtypes"],
)
def test_a_frame_is_read_like_its_file(frame):
    frame.to_csv("data.csv", index_label=[name or "time" for name in frame.index.names])
    data = load_config({"data": {"path": "data.csv", "target": TARGET}}).data
    original = frame.copy()
    expected = load_records(data)
    actual = load_records(data, frame)
    assert_frame_equal(actual.frame, expected.frame, check_exact=True)
    np.testing.assert_array_equal(actual.times, expected.times)
    np.testing.assert_array_equal(actual.utc_offsets, expected.utc_offsets)
    assert_frame_equal(frame, original)


def test_a_run_on_a_frame_equals_one_on_its_file_and_keeps_the_index():
    FRAME.to_csv("data.csv", index_label="date")
    expected = psoreg.run({"name": "file", "data": {"path": "data.csv"}}, SOFT_SENSOR, jobs=1)
    run = psoreg.run({}, SOFT_SENSOR, data=FRAME, jobs=1)
    assert run.metrics["metrics"] == expected.metrics["metrics"]

    shuffled = FRAME.sample(frac=1, random_state=0)
    table = expected.model.predict(shuffled)
    assert_index_equal(table.index, shuffled.index)
    assert table[TARGET].equals(shuffled[TARGET])
    assert run.model.predict(FRAME, last=1).index.tolist() == [TIMES[-1]]

    page = run._repr_html_()
    assert "&lt;img src=x&gt;" in page and "<img" not in page and "RMSE" in page
    with pytest.raises(psoreg.PsoregError, match="as after a run on a DataFrame"):
        psoreg.run(run.folder / "config.yaml", jobs=1)
    retrained = psoreg.run({}, SOFT_SENSOR, data=FRAME, jobs=1)
    assert retrained.metrics["live_comparison"]["targets"][TARGET]["n"] > 0


def test_compare_and_backtest_take_a_frame(write_file):
    rival = write_file("network: {type: bp, hidden: 2}\npso: {optimize: none}\ntrainer: {epochs: 5}", "bp.yaml")
    comparison = psoreg.compare({}, SOFT_SENSOR, data=FRAME, rivals=[f"config:{rival}"], folds=1, jobs=1)
    backtest = psoreg.backtest({}, SOFT_SENSOR, data=FRAME, start=TIMES[57], jobs=1)
    assert f"config:{rival}" in comparison.results["against"]
    assert backtest.predictions["origin"].tolist() == list(TIMES[57:])
    for page in (comparison._repr_html_(), backtest._repr_html_()):
        assert "&lt;img src=x&gt;" in page and "<img" not in page


@pytest.mark.parametrize(
    ("data", "settings", "message"),
    [(FLOW, {}, "not ndarray"), (FRAME, {"data.path": "a.csv"}, "both set data.path"), (FRAME[:0], {}, "no data rows")],
)
def test_unusable_data_is_refused(data, settings, message):
    with pytest.raises(psoreg.PsoregError, match=message):
        psoreg.run({}, settings, data=data, jobs=1)
