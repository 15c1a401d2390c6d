"""`psoreg backtest`, on simulated data."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import psoreg
from psoreg.errors import UsageError
from psoreg.evaluation.backtest import forecast_origins
from psoreg.evaluation.origins import build_forecast, plan_origins
from psoreg.files.loader import load_records
from psoreg.planning.task import resolve_task

FAST_SEARCH = {"network.hidden": 2, "pso.optimize": "none", "trainer.epochs": 5, "split.folds": 2}
FORECAST = {"window.steps": 3, "window.seasons": [6], "data.known_ahead": ["plan"]}
LAB_SENSOR = {"window.horizon": 0, "window.length": 2, "window.target_history": True, "window.target_delay": 3}
TIMES = pd.date_range("2024-01-01", periods=130, freq="h")
PREDICTED_COLUMNS = ["y_pred", "y_lo", "y_hi"]


def simulate_shops():
    rng = np.random.default_rng(0)
    shops = []
    for name, size in (("north", 1), ("<b>south", 2)):
        flow, plan, noise = rng.normal(size=(3, len(TIMES))).round(3)
        y = size * (10 + 3 * np.sin(np.arange(len(TIMES)) * np.pi / 3) + plan + np.roll(flow, 1) + noise / 5)
        shops.append(pd.DataFrame({"time": TIMES, "shop": name, "flow": flow, "plan": plan, "y": y.round(3)}))
    return pd.concat(shops).sort_values("time", kind="stable", ignore_index=True)


@pytest.fixture
def make_tree(write_file):
    return lambda frame: {"data": {"path": write_file(frame), "target": "y", "group": "shop"}}


@pytest.fixture
def run_backtest(make_tree, tmp_path, monkeypatch):
    """Run a backtest without its figures."""
    monkeypatch.setattr("psoreg.workflows.backtest.write_backtest_report", lambda *arguments: [])
    return lambda frame, settings, **options: psoreg.backtest(
        make_tree(frame), FAST_SEARCH | settings, out=tmp_path, **{"jobs": 1} | options
    )


@pytest.fixture
def plan_schedule(make_config):
    def plan_frame(frame, settings, start, stride):
        config = make_config(frame, settings, target="y")
        records = load_records(config.data)
        return plan_origins(records, resolve_task(config, records), start, stride)

    return plan_frame


def change_unknown_values(frame, input_lag, target_lag):
    """Change every value that is not known at the origin TIMES[116], and add a later series."""
    changed = frame.copy()
    changed.loc[changed["time"] > TIMES[116 - input_lag], "flow"] += 50
    changed.loc[changed["time"] > TIMES[116 - target_lag], "y"] *= -7
    changed.loc[changed["time"] > TIMES[118], "plan"] += 50
    return pd.concat([changed, changed.tail(1).assign(shop="new")])


def test_no_later_value_affects_a_forecast(run_backtest):
    frame = simulate_shops()
    options = {"start": TIMES[116], "stride": 5}
    expected = run_backtest(frame, LAB_SENSOR, **options, isolate=True).predictions
    actual = run_backtest(change_unknown_values(frame, 0, 3), LAB_SENSOR, **options).predictions
    is_early = expected["origin"] <= TIMES[116]
    assert expected["origin"].unique().tolist() == list(TIMES[116::5])
    assert expected[PREDICTED_COLUMNS].notna().all(axis=None)
    assert_frame_equal(actual[is_early][PREDICTED_COLUMNS], expected[is_early][PREDICTED_COLUMNS], rtol=1e-9)
    assert not np.allclose(actual[~is_early]["y_pred"], expected[~is_early]["y_pred"])


def test_a_stage_receives_no_unknown_value(make_dataset, make_series, fit_linear_model):
    dataset = make_dataset(make_series(), {"window": {"steps": 3, "horizon": 2, "length": 1}}, known_ahead=["b"])
    forecast, rows = build_forecast(fit_linear_model(dataset), dataset.records, [np.array([150])])
    frame = forecast.signals.records.frame
    assert rows.tolist() == [150]
    assert {name: frame[name].last_valid_index() for name in frame} == {"a": 148, "b": 152, "y": 148}


@pytest.mark.parametrize(("where", "column"), [("a < 10", "a"), ("y < 20", "y")])
def test_a_later_exclusion_does_not_affect_a_forecast(make_dataset, make_series, fit_linear_model, where, column):
    frame = make_series().assign(shift=["day", "night"] * 100)
    changed = frame.copy()
    changed.loc[151, column] = 30
    data = {"target": "y", "where": where, "derived": {"plan": "b * 2"}, "known_ahead": ["plan", "shift"]}
    datasets = [make_dataset(rows, {"window": {"steps": 3, "length": 1}}, **data) for rows in (frame, changed)]
    model = fit_linear_model(datasets[0])
    expected, actual = (forecast_origins((model, dataset.records), [np.array([150])]) for dataset in datasets)
    assert np.isfinite(expected.decoded).all()
    np.testing.assert_array_equal(actual.decoded, expected.decoded)
    assert actual.table["y"].isna().tolist() == [False, True, False]


def test_a_backtest_is_run_and_predict_on_the_rows_known_then(run_backtest, make_tree, tmp_path, monkeypatch):
    frame = simulate_shops()
    actual = run_backtest(change_unknown_values(frame, 1, 1), FORECAST, start=TIMES[116], stride=20).predictions
    monkeypatch.setattr("psoreg.report.run.write_report", lambda *arguments: [])
    tree = make_tree(frame[frame["time"] < TIMES[116]])
    model = psoreg.run(tree, FAST_SEARCH | FORECAST | {"split.test": 0}, out=tmp_path, jobs=1).model
    known = frame[frame["time"] <= TIMES[118]].copy()
    known.loc[known["time"] >= TIMES[116], ["flow", "y"]] = np.nan
    expected = model.predict(known, last=1)
    assert list(actual) == [*expected, "origin"]
    assert actual[PREDICTED_COLUMNS].to_numpy() == pytest.approx(expected[PREDICTED_COLUMNS].to_numpy())


def test_the_command_scores_its_predictions_and_leaves_no_live_model(run_cli, write_config, quick_settings):
    frame = simulate_shops()
    blocks = {"window": {"steps": 3, "seasons": [6]}, "split": {"test_from": str(TIMES[101]), "folds": 2}}
    blocks |= {"pso": {"optimize": "none"}, "network": {"hidden": 2}, "trainer": {"epochs": 5}}
    quick_settings.clear()
    config = write_config(frame, data={"target": "y", "group": "shop"}, report={"formats": ["svg"]}, **blocks)
    result = run_cli("backtest", config, "--refit", 5, "--isolate", "--json", "--jobs", 1)
    document = json.loads(result.stdout)
    directory = Path(document["run_dir"])
    table = pd.read_csv(directory / "predictions.csv", parse_dates=["time", "origin"])
    assert table["origin"].unique().tolist() == list(TIMES[101:128:3])
    assert [fit["rows"] for fit in document["fits"]] == [2 * 101, 2 * 116]

    table = table.merge(frame.assign(seasonal=frame.groupby("shop")["y"].shift(6)), on=["time", "shop", "y"])
    errors = (table["y_pred"] - table["y"]).abs()
    training = frame[frame["time"] < TIMES[101]]
    scales = training.groupby("shop")["y"].diff(6).abs().groupby(training["shop"]).mean()
    scores = document["metrics"]["y"]
    assert scores["n"] == len(table) == 54
    assert scores["mase"] == pytest.approx((errors / table["shop"].map(scales)).mean())
    assert scores["coverage"] == pytest.approx(table["y"].between(table["y_lo"], table["y_hi"]).mean())
    assert document["baselines"]["seasonal"]["y"]["mae"] == pytest.approx((table["seasonal"] - table["y"]).abs().mean())
    periods = table["origin"].dt.strftime("%Y-%m-%d")
    for kind, keys in {"by_step": table["step"].astype(str), "by_group": table["shop"], "by_period": periods}.items():
        actual = {name: part["model"]["y"]["mae"] for name, part in document[kind].items()}
        assert actual == pytest.approx(errors.groupby(keys).mean().to_dict())

    page = (directory / "report.html").read_text("utf-8")
    assert "&lt;b&gt;south" in page and "<b>" not in page
    assert {path.stem for path in directory.glob("*.svg")} == {"forecasts", "steps", "periods", "series"}
    assert "no finished run" in run_cli("predict", directory.parent, "task.csv").stderr


@pytest.mark.parametrize(("window", "last_rows"), [({"horizon": 4}, (146, 146)), ({"target_delay": 3}, (149, 147))])
def test_a_fit_receives_no_unknown_value(plan_schedule, make_series, window, last_rows):
    frame = make_series()
    schedule = plan_schedule(frame, {"window": window}, str(frame["time"][150]), 1)
    known = schedule.get_training_records(schedule.origins[0]).frame
    assert (known["a"].last_valid_index(), known["y"].last_valid_index()) == last_rows


def test_origins_keep_their_hour_across_gaps_and_daylight_saving_time(plan_schedule):
    times = pd.date_range("2024-03-25", "2024-04-04 23:00", freq="h", tz="Europe/Berlin").delete([100, 101, 199])
    frame = pd.DataFrame({"time": times, "y": np.random.default_rng(0).normal(size=len(times))})
    schedule = plan_schedule(frame, {"window.steps": 24}, "2024-03-29 08:00", 24)
    origins = times[np.concatenate(schedule.origins)]
    assert origins.strftime("%d %H").tolist() == ["29 08", "30 08", "31 08", "01 08", "03 08"]


@pytest.mark.parametrize(
    ("settings", "options", "message"),
    [
        (FORECAST | {"split.test": 0}, {}, "first origin with --start"),
        (FORECAST, {"start": TIMES[128]}, "No whole forecast of 3 steps"),
        (FORECAST, {"start": TIMES[1]}, "Training on the rows before 2024-01-01 01:00"),
        (FORECAST, {"stride": 0}, "--stride must be 1 or more"),
        ({"split.mode": "shuffled"}, {}, "needs rows in time order"),
        ({"window.free_run": True}, {}, "free_run"),
    ],
)
def test_an_impossible_backtest_is_refused(run_backtest, tmp_path, settings, options, message):
    with pytest.raises(UsageError, match=message):
        run_backtest(simulate_shops(), settings, **options)
    assert not list(tmp_path.glob("*/backtest-*"))
