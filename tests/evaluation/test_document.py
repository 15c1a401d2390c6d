import json

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from sklearn import metrics as sk

from psoreg.config.schema import Require
from psoreg.evaluation import importance
from psoreg.evaluation.document import build_metrics_document, check_require
from psoreg.stages.conformal_interval import ConformalInterval
from psoreg.stages.scaler import Scaler

A, B, C, NOISE = np.random.default_rng(0).normal(size=(4, 2000))
PLANT = pd.DataFrame({"a": A, "b": B, "idle": C, "y": 500 + 2 * A + B + 0.5 * NOISE})
WALK = pd.DataFrame({"y": np.cumsum(NOISE[:600])})


def test_metrics_and_coverage_can_be_recomputed_from_the_predictions(make_linear_fit, fit_and_evaluate):
    frame = PLANT.assign(z=1e6 * (A - B + C * NOISE), y=PLANT["y"].where(C < 0))
    evaluation = fit_and_evaluate(*make_linear_fit(frame, {"data.target": ["y", "z"], "interval": 0.8}))
    json.dumps(build_metrics_document(evaluation), allow_nan=False)
    for target in ("y", "z"):
        rows = evaluation.build_prediction_table().query("split == 'test'").dropna(subset=target)
        scores = build_metrics_document(evaluation)["metrics"]["test"][target]
        assert (scores["n"], scores["r2"]) == (len(rows), approx(sk.r2_score(rows[target], rows[f"{target}_pred"])))
        assert scores["coverage"] == rows[target].between(rows[f"{target}_lo"], rows[f"{target}_hi"]).mean()
        assert scores["coverage"] == approx(0.8, abs=0.07)
    assert get_half_widths(evaluation)[0] == approx(0.5 * 1.2816, rel=0.1)


def test_test_rows_do_not_move_the_intervals(make_linear_fit, fit_and_evaluate):
    changed = WALK.assign(y=WALK["y"].where(WALK.index < 420, 1000 * WALK["y"]))
    first, second = (get_half_widths(fit_and_evaluate(*make_linear_fit(frame))) for frame in (WALK, changed))
    assert first == second


def test_baselines_and_steps_worked_by_hand(make_linear_fit, fit_and_evaluate):
    evaluation = fit_and_evaluate(*make_linear_fit(WALK, {"window": {"length": 2, "horizon": 2, "steps": 3}}))
    y = WALK["y"].to_numpy()
    metrics = build_metrics_document(evaluation)
    dataset = evaluation.dataset
    assert list(metrics["by_step"]) == ["1", "2", "3"]
    for step, scores in enumerate(metrics["by_step"].values()):
        rows = np.arange(420, 600 - step)
        assert scores["persistence"]["y"]["mae"] == approx(np.abs(y[rows + step] - y[rows - 2]).mean())
        assert scores["mean"]["y"]["mbe"] == approx(y[dataset.split.train_rows + step].mean() - y[rows + step].mean())
    assert metrics["metrics"]["test"]["y"]["n"] == 180 + 179 + 178
    assert get_half_widths(evaluation) == sorted(set(get_half_widths(evaluation)))


def test_a_soft_sensor_has_no_persistence(make_linear_fit, fit_and_evaluate):
    evaluation = fit_and_evaluate(*make_linear_fit(PLANT, {"window": {"horizon": 0, "length": 2}}))
    assert list(build_metrics_document(evaluation)["baselines"]) == ["mean", "ridge"]


def test_each_test_group_has_its_own_metrics(make_linear_fit, fit_and_evaluate):
    batch = np.arange(2000) // 200
    frame = PLANT.assign(batch=batch, y=PLANT["y"] + 3 * (batch == 7))
    settings = {"data.target": "y", "data.group": "batch", "split.test_groups": [7, 8]}
    by_group = build_metrics_document(fit_and_evaluate(*make_linear_fit(frame, settings)))["by_group"]
    assert {name: round(scores["model"]["y"]["mbe"]) for name, scores in by_group.items()} == {"7": -3, "8": 0}


def test_each_test_file_has_its_own_metrics(make_linear_fit, tmp_path, fit_and_evaluate):
    PLANT[1800:1850].to_csv(tmp_path / "june.csv", index=False)
    PLANT[1850:].to_csv(tmp_path / "july.csv", index=False)
    settings = {"data.test_path": [tmp_path / "june.csv", tmp_path / "july.csv"]}
    by_file = build_metrics_document(fit_and_evaluate(*make_linear_fit(PLANT[:1800], settings)))["by_file"]
    assert {name: scores["model"]["y"]["n"] for name, scores in by_file.items()} == {"june.csv": 50, "july.csv": 150}


def test_without_test_rows_the_validation_rows_are_scored(make_linear_fit, fit_and_evaluate):
    evaluation = fit_and_evaluate(*make_linear_fit(PLANT, {"split.test": 0, "require.r2": 0.99}))
    metrics = build_metrics_document(evaluation)
    assert (metrics["scored_on"], metrics["metrics"]["test"]) == ("validation", {})
    assert metrics["baselines"]["ridge"] == metrics["metrics"]["validation"]
    assert metrics["baselines"]["mean"]["y"]["r2"] < -1e-6  # each fold's mean is made without that fold
    assert metrics["missed"][0].startswith("The validation r2 of y is 0.949")


@pytest.mark.parametrize(
    "limits, failure_count",
    [({}, 0), ({"r2": 0.8}, 1), ({"r2": 0.7, "rmse": 2}, 0), ({"r2": 0.95, "mae": 0.5}, 3), ({"mape": 99}, 1)],
)
def test_require_holds_for_every_target_and_fails_on_undefined_metrics(limits, failure_count):
    scores = {"y": {"r2": 0.9, "rmse": 1, "mae": 0.5, "mape": 3}, "z": {"r2": 0.7, "rmse": 2, "mae": 1, "mape": None}}
    assert len(list(check_require(Require(**limits), scores, "test"))) == failure_count


def test_a_logistic_output_reports_accuracy_and_log_loss(run_cli, write_config):
    config = write_config(PLANT[:600].assign(y=(PLANT["y"] > 500).astype(int)), network={"output": "logistic"})
    metrics = json.loads(run_cli("run", config, "--jobs", 1, "--json").stdout)
    rows = pd.read_csv(f"{metrics['run_dir']}/predictions.csv").query("split == 'test'")
    scores = metrics["metrics"]["test"]["y"]
    assert scores["accuracy"] == approx(sk.accuracy_score(rows["y"], rows["y_pred"] >= 0.5))
    assert scores["log_loss"] == approx(sk.log_loss(rows["y"], rows["y_pred"]))
    assert [finding["code"] for finding in metrics["findings"] if finding["level"] == "warning"] == []


def test_importance_of_a_linear_model_is_twice_each_inputs_fraction_of_the_variance(make_linear_fit, fit_and_evaluate):
    drops = get_r2_drops(fit_and_evaluate(*make_linear_fit(PLANT, {"split.test": 0.5})))["y"]
    assert list(drops.index) == ["a", "b", "idle"]
    assert drops.to_list() == approx([8 / 5.25, 2 / 5.25, 0], rel=0.12, abs=0.005)


def test_importance_keeps_a_series_windows_whole(make_linear_fit, fit_and_evaluate):
    # y is the change in a slow input. Shuffling single rows would create jumps, and a loss of thousands.
    slow = np.cumsum(A)
    frame = pd.DataFrame({"slow": slow, "y": np.diff(slow, prepend=0) + 0.1 * NOISE})
    drops = get_r2_drops(fit_and_evaluate(*make_linear_fit(frame, {"window": {"length": 2, "horizon": 0}})))
    assert drops.loc["slow", "y"] == approx(2, rel=0.2)


def test_importance_treats_a_text_column_as_one(make_linear_fit, fit_and_evaluate):
    frame = pd.DataFrame({"shift": np.array(["day", "late", "night"])[np.arange(2000) % 3], "a": A})
    drops = get_r2_drops(fit_and_evaluate(*make_linear_fit(frame.assign(y=np.arange(2000) % 3 + 0.1 * A))))
    assert list(drops.index) == ["shift", "a"]


def test_importance_over_budget_permutes_the_likeliest_columns_and_reports_it(
    make_linear_fit, monkeypatch, fit_and_evaluate
):
    monkeypatch.setattr(importance, "_MULTIPLICATION_BUDGET", 1)
    frame = pd.DataFrame(np.random.default_rng(1).normal(size=(500, 40))).add_prefix("x")
    evaluation = fit_and_evaluate(*make_linear_fit(frame.assign(y=frame["x33"] - 2 * frame["x21"] + NOISE[:500])))
    assert (list(get_r2_drops(evaluation).index[:2]), len(get_r2_drops(evaluation))) == (["x21", "x33"], 10)
    assert "10 of 40 columns" in build_metrics_document(evaluation)["importance"]["method"]


def get_half_widths(evaluation):
    """Return the stored conformal half-widths, in the data's units."""
    model = evaluation.model
    scales = [model.find_stage(Scaler).columns[name][1] for name in model.targets * model.steps]
    return np.multiply(model.find_stage(ConformalInterval).half_widths, scales).tolist()


def get_r2_drops(evaluation):
    return pd.DataFrame.from_dict(build_metrics_document(evaluation)["importance"]["r2_drop"], orient="index")
