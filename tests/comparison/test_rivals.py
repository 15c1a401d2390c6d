"""The contenders of `--with`, and the verdict on them."""

import json
import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from sklearn.cross_decomposition import PLSRegression
from sklearn.metrics import root_mean_squared_error

from psoreg.comparison import rivals
from psoreg.comparison.rivals import RIVALS
from psoreg.comparison.significance_tests import run_error_test
from psoreg.comparison.tuning import RivalTuner, fit_rival
from psoreg.evaluation.forecasts import Forecasts
from psoreg.evaluation.significance import apply_holm_correction
from psoreg.workers import Workers
from psoreg.workflows import compare as compare_workflow

A, B, NOISE = np.random.default_rng(0).uniform(-2, 2, size=(3, 160))
CURVED = pd.DataFrame({"a": A, "b": B, "y": 100 + A**2 + B + 0.05 * NOISE})


def tune_rival(name, plan, dataset):
    model, _, settings, training_count = fit_rival(
        RivalTuner(name, plan, dataset.training), Workers(), lambda fraction: None
    )
    assert training_count <= RivalTuner(name, plan, dataset.training).estimate_cost().trainings
    outputs = pickle.loads(pickle.dumps(model)).predict(dataset.samples.x, dataset.split.test_rows)  # as from a worker
    predicted = dataset.signals.select(dataset.split.test_rows).decode(outputs)
    return Forecasts.from_predictions(dataset, dataset.split.test_rows, predicted), settings


@pytest.fixture
def compare(run_cli, write_config, monkeypatch):
    monkeypatch.setattr(compare_workflow, "write_comparison", lambda *_: [])

    def run_compare(frame, names, *arguments, **sections):
        config = write_config(frame, **{"network": {"ensemble": 1}, "split": {"folds": 1}} | sections)
        result = run_cli("compare", config, "--with", names, *arguments, "--jobs", 1, "--json")
        assert result.exit_code == 0, result.stderr
        return json.loads(result.stdout)

    return run_compare


@pytest.mark.parametrize("name", ["svr", "forest", "boosting", "gp", "lstm", "gru"])
def test_a_rival_learns_a_curve_whatever_the_scaling(make_plan_and_dataset, monkeypatch, name):
    if RIVALS[name].is_recurrent:
        pytest.importorskip("torch")
        monkeypatch.setattr("psoreg.comparison.recurrent._MAX_STEP_COUNT", 300)
    single_point_grids = [
        {key: values[-1:] if key == "rate" else values[:1] for key, values in grid.items()}
        for grid in RIVALS[name].grids
    ]
    monkeypatch.setitem(RIVALS, name, replace(RIVALS[name], grids=single_point_grids))
    test, _ = tune_rival(name, *make_plan_and_dataset(CURVED, {"split.folds": 1, "normalize": "decimal"}))
    assert test.compute_target_metrics(0)["r2"] > 0.85  # a line reaches about 0.5


def test_tuning_picks_what_scikit_learn_would_on_the_same_folds(make_plan_and_dataset):
    x = np.random.default_rng(1).normal(size=(60, 12))
    frame = pd.DataFrame(x).add_prefix("x").assign(y=x[:, 0] + x[:, 1] + NOISE[:60])
    plan, dataset = make_plan_and_dataset(frame, {"split.folds": 3})
    test, settings = tune_rival("pls", plan, dataset)

    def predict_reference(components, train, row_indices):
        return PLSRegression(components).fit(x[train], frame["y"][train]).predict(x[row_indices])

    def compute_fold_error(component_count):
        folds = dataset.split.folds
        return sum(
            root_mean_squared_error(
                frame["y"][fold.held_out_rows], predict_reference(component_count, fold.train_rows, fold.held_out_rows)
            )
            for fold in folds
        )

    assert settings["components"] == min([1, 2, 3, 4, 5, 6, 8, 10, 12], key=compute_fold_error)
    assert test.predicted.ravel() == approx(
        predict_reference(settings["components"], dataset.split.train_rows, test.row_indices), 1e-4
    )


def test_a_rival_finds_the_window_serves_rare_targets_and_ignores_test_labels(make_plan_and_dataset):
    frame = pd.DataFrame({"u": A, "y": np.roll(A, 4), "z": np.where(np.arange(160) % 3, np.nan, -np.roll(A, 3))})
    window = {"length": {"choices": [1, 4]}, "steps": 2, "target_history": False}
    results = [
        tune_rival(
            "pls",
            *make_plan_and_dataset(frame * scale[:, None], {"window": window, "split.folds": 2}, target=["y", "z"]),
        )
        for scale in (np.ones(160), np.where(np.arange(160) < 150, 1, 1000))
    ]
    (test, settings), (perturbed, perturbed_settings) = results
    assert (settings, settings["window.length"]) == (perturbed_settings, 4)
    assert min(test.compute_target_metrics(0)["r2"], test.compute_target_metrics(1)["r2"]) > 0.999
    assert perturbed.predicted[:30] == approx(test.predicted[:30])


def test_all_are_tested_with_holms_correction_and_the_winner_is_named(compare):
    results = compare(CURVED, "PLS,gp,ssa,gp", pso={"method": "de"})
    names = ["mean", "ridge", "pls", "gp", "plain", "random-search", "de", "ssa"]
    assert (list(results["contenders"]), list(results["against"])) == ([*names, "pso"], names)
    labels = [contender["label"] for contender in results["contenders"].values()]
    assert labels[3:] == ["GPR", "BP", "RS-BP", "DE-BP", "SSA-BP", "PSO-BP"]
    against = results["against"].values()
    assert [test_result["p_holm"] for test_result in against] == apply_holm_correction(
        [test_result["p_value"] for test_result in against]
    )
    assert all(
        (test_result["verdict"] == "no-clear-gain") == (test_result["p_holm"] >= 0.05) for test_result in against
    )
    assert (results["winner"], results["against"]["mean"]["verdict"]) == ("gp", "pso-helps")
    assert results["summary"][0].startswith("GPR has the lowest test error")
    assert results["summary"][-1].startswith("Next:")


def test_a_far_worse_rival_is_found_worse_though_its_error_varies_between_folds():
    pso_losses = [np.full((1, 20), loss) for loss in (0.010, 0.012, 0.008, 0.011, 0.009)]
    rival_losses = [np.full((1, 20), loss) for loss in (0.5, 2.0, 0.4, 1.5, 0.6)]
    test, (ratio, low, high) = run_error_test(pso_losses, rival_losses, None, 0.25)
    assert test.p_value < 0.001
    assert low < ratio < high < 1
    assert ratio == approx(0.01)


@pytest.mark.parametrize("data, is_input", [({}, False), ({"exclude": "old"}, False), ({"inputs": ["a", "old"]}, True)])
def test_a_column_is_scored_unchanged_on_the_rows_that_have_it(compare, data, is_input):
    frame = CURVED.assign(old=(CURVED["y"] + 0.001).where(CURVED.index % 8 > 0))
    results = compare(frame, "column:Old", "--folds", 2, data={"target": "y", **data}, pso={"optimize": "none"})
    assert results["contenders"]["column:old"]["scores"]["test"]["y"]["mbe"]["mean"] == approx(0.001)
    assert {
        sum(result["test"]["y"]["n"] for result in contender["results"]) for contender in results["contenders"].values()
    } == {140}
    assert results["columns"] == {"old": {"is_input": is_input, "empty_rows": 20}}
    assert (results["winner"], "2 inputs" in results["task"]) == ("column:old", True)


def test_a_seasonal_forecast_is_compared_with_every_baseline_a_rival_and_a_column(compare):
    hours = np.arange(480)
    load = 10 + np.sin(hours * np.pi / 6) + 0.05 * np.random.default_rng(0).normal(size=480)
    frame = pd.DataFrame({"plan": load + 1, "load": load})
    results = compare(frame, "pls,column:plan", "--folds", 1, window={"steps": 3, "seasons": [12]})
    rmse = {
        name: contender["scores"]["test"]["load"]["rmse"]["mean"] for name, contender in results["contenders"].items()
    }
    assert {"mean", "persistence", "seasonal"} <= set(results["against"])
    assert (rmse["column:plan"], rmse["seasonal"]) == (approx(1), approx(0.05 * 2**0.5, 0.2))
    assert rmse["pls"] < rmse["seasonal"]


def test_a_rival_over_its_size_limit_is_skipped_with_a_message(compare, monkeypatch):
    monkeypatch.setitem(RIVALS, "gp", replace(RIVALS["gp"], max_row_count=100))
    results = compare(CURVED, "gp", "--folds", 1, pso={"optimize": "none"})
    assert ("gp" in results["contenders"], results["skipped"]["gp"]["samples"]) == (False, 128)
    assert any(sentence.startswith("gp is skipped") for sentence in results["summary"])


def test_missing_extras_are_one_message_before_any_work(run_cli, write_config, monkeypatch, tmp_path):
    monkeypatch.setattr(rivals, "find_spec", lambda name: None)
    result = run_cli("compare", write_config(CURVED), "--with", "svr,gwo,lstm,gru", "--jobs", 1)
    assert (result.exit_code, (tmp_path / "runs").exists()) == (2, False)
    assert "svr,lstm,gru needs a package" in result.stderr
    assert "pip install scikit-learn torch" in result.stderr


def test_old_scikit_learn_is_named_only_for_the_rival_that_needs_a_newer_one(run_cli, write_config, monkeypatch):
    monkeypatch.setattr(rivals, "version", lambda name: "1.6.1")
    result = run_cli("compare", write_config(CURVED), "--with", "svr,boosting", "--jobs", 1)
    assert result.exit_code == 2
    assert "needs scikit-learn 1.7 or later, but 1.6.1 is installed" in result.stderr
    rivals.check_installed(["svr", "forest"])


def get_test_rmse(results):
    return {name: contender["scores"]["test"]["y"]["rmse"]["mean"] for name, contender in results["contenders"].items()}


def test_every_model_learns_the_logarithm_if_the_networks_do_but_the_mean_stays_the_mean(
    compare, make_plan_and_dataset
):
    frame = CURVED.assign(y=np.exp(A + B / 2 + 0.01 * NOISE))
    rmse = get_test_rmse(compare(frame, "pls", "--folds", 1, logarithm=True))
    split = make_plan_and_dataset(frame)[1].split
    assert rmse["mean"] == approx(
        np.sqrt(np.mean((frame["y"][split.test_rows] - frame["y"][split.train_rows].mean()) ** 2))
    )
    assert max(rmse["ridge"], rmse["pls"]) < 0.1  # a straight line leaves about 1.5
    assert rmse["plain"] < 0.5


@pytest.mark.parametrize("spacing", [1, 3])
def test_arriving_measurements_correct_every_model_alike(compare, spacing):
    u, noise = np.random.default_rng(0).normal(size=(2, 900))
    y = u + 2 * np.sin(np.arange(900) / 70) + 0.05 * noise  # no input shows the slow oscillation
    frame = pd.DataFrame({"u": u, "y": np.where(np.arange(900) % spacing, np.nan, y)})
    window = {"horizon": 0, "length": 1, "target_history": spacing > 1, "adapt": True}
    results = compare(frame, "pls,svr", "--folds", 1, window=window, split={"folds": 3})
    is_bias_corrected = {name for name, contender in results["contenders"].items() if contender["adapted"]}
    assert is_bias_corrected == {"ridge", "pls", "svr", "plain", "random-search", "pso"}
    assert max(get_test_rmse(results)[name] for name in ("ridge", "pls")) < 0.25  # uncorrected, it is 1.4 or more
