from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal

from psoreg.data.samples import gather_windows
from psoreg.errors import ConfigError
from psoreg.fitting import averaging
from psoreg.fitting.fit import fit_ensemble
from psoreg.workers import Workers

ONE_SMALL_NETWORK = {"hidden": 6, "hidden2": 0, "activation": "tanh", "linear_path": False, "ensemble": 1}


def simulate_plant(row_count=300, seed=0):
    rng = np.random.default_rng(seed)
    a, b = rng.normal(size=(2, row_count))
    return pd.DataFrame({"a": a, "b": b, "y": np.tanh(2 * a) + 0.3 * b**2 + rng.normal(0, 0.05, row_count)})


def compute_test_r2(dataset, fit_result):
    actual = dataset.samples.y[dataset.split.test_rows]
    errors = fit_result.ensemble.predict(dataset.samples.x, dataset.split.test_rows) - actual
    return 1 - np.nanmean(errors**2, axis=0) / np.nanvar(actual, axis=0)


@pytest.mark.parametrize("window", [None, {"horizon": 1}, {"horizon": 2, "steps": 3}])
@pytest.mark.parametrize("optimize", ["hyperparameters", "both"])
def test_test_rows_change_neither_the_search_nor_the_weights(make_job, make_fit, window, optimize):
    frame = simulate_plant()
    sections = {"pso": {"optimize": optimize}} | ({"window": window} if window else {})
    plan, dataset = make_job(frame, **sections)
    test_indices = np.arange(dataset.split.test_rows[0], len(frame)) if window else dataset.split.test_rows
    frame.loc[test_indices] *= 1000
    frame.loc[test_indices, "y"] = frame.loc[test_indices[::-1], "y"].to_numpy()
    clean = fit_ensemble(plan, dataset.training, Workers())
    perturbed = make_fit(frame, **sections)
    assert_frame_equal(clean.trials, perturbed.trials, check_exact=True)
    assert clean.ensemble.model_dump() == perturbed.ensemble.model_dump()


def test_another_seed_gives_another_model(make_fit):
    first, repeated, reseeded = (make_fit(simulate_plant(), seed=seed).ensemble.model_dump() for seed in (1, 1, 2))
    assert first == repeated != reseeded


def test_a_delayed_input_is_learnt_and_white_noise_is_not(make_job):
    x, noise = np.random.default_rng(0).normal(size=(2, 500))
    plan, delayed = make_job(pd.DataFrame({"x": x, "y": np.roll(x, 1)}), window={"horizon": 1})
    assert compute_test_r2(delayed, fit_ensemble(plan, delayed.training, Workers())) > 0.999
    plan, white = make_job(pd.DataFrame({"y": noise}), window={"horizon": 15})
    assert -0.1 < compute_test_r2(white, fit_ensemble(plan, white.training, Workers())) < 0.02


def test_targets_of_very_different_sizes_are_both_learnt_with_half_of_one_missing(make_job):
    frame = simulate_plant(400)
    frame["large"] = (1e6 * np.sin(frame.b)).where(frame.index % 2 == 0)
    plan, dataset = make_job(frame, data={"target": ["y", "large"]})
    assert (compute_test_r2(dataset, fit_ensemble(plan, dataset.training, Workers())) > 0.9).all()


def test_both_ends_of_a_range_are_reached(make_job):
    plan, dataset = make_job(simulate_plant(60), network={"hidden": {"min": 2, "max": 4}}, pso={"swarm": 6})
    assert set(fit_ensemble(plan, dataset.training, Workers()).trials["network.hidden"]) == {2, 3, 4}


def test_an_out_of_fold_prediction_comes_from_the_network_that_never_saw_its_row(make_job):
    plan, dataset = make_job(simulate_plant(), network=ONE_SMALL_NETWORK | {"refit": False}, trainer={"patience": 0})
    plan = replace(plan, optimize="none", search_space=plan.search_space | {"trainer.weight_decay": 0.001})
    row_indices = dataset.split.folds[0].held_out_rows
    y = dataset.samples.y.copy()
    y[row_indices] += 5
    clean = fit_ensemble(plan, dataset.training, Workers())
    perturbed = fit_ensemble(plan, replace(dataset, samples=replace(dataset.samples, y=y)).training, Workers())
    assert_allclose(perturbed.out_of_fold[row_indices], clean.out_of_fold[row_indices], atol=1e-5)
    other_fold_indices = dataset.split.folds[1].held_out_rows
    assert np.mean(perturbed.out_of_fold[other_fold_indices] - clean.out_of_fold[other_fold_indices]) > 0.5


def test_a_weight_search_keeps_its_best_particle(make_job):
    pso = {"optimize": "weights", "swarm": 20, "iterations": 30, "weights": {"bound": 1.5}}
    plan, dataset = make_job(simulate_plant(), pso=pso, network=ONE_SMALL_NETWORK, trainer={"final_epochs": 0})
    fit_result = fit_ensemble(plan, dataset.training, Workers())
    (member,) = fit_result.ensemble.members
    row_indices = dataset.split.folds[0].train_rows
    error = np.mean((fit_result.ensemble.predict(dataset.samples.x, row_indices) - dataset.samples.y[row_indices]) ** 2)
    assert_array_equal(member.weights, member.particle)
    assert np.abs(member.weights).max() <= 1.5
    assert error == pytest.approx(fit_result.history.best.iloc[-1], rel=1e-4)
    assert error < fit_result.history.best.iloc[0] / 2


def test_a_diverging_candidate_ranks_last_and_all_diverging_is_an_error(make_fit):
    trainer = {"algorithm": "adam", "learning_rate": {"choices": [0.01, 1e6]}}
    fit_result = make_fit(simulate_plant(), trainer=trainer, pso={"swarm": 4})
    assert set(fit_result.trials.status[fit_result.trials["trainer.learning_rate"] == 1e6]) == {"diverged"}
    assert fit_result.selected_settings["trainer.learning_rate"] == 0.01
    with pytest.raises(ConfigError, match="Every candidate diverged"):
        make_fit(simulate_plant(), trainer=trainer | {"learning_rate": 1e6})


def test_racing_saves_trainings_and_keeps_the_winner(make_fit):
    sections = {"network": ONE_SMALL_NETWORK, "trainer": {"weight_decay": {"choices": [1e-4, 10]}}}
    raced, full = (
        make_fit(simulate_plant(), pso={"racing": racing, "swarm": 6}, random=True, **sections)
        for racing in (True, False)
    )
    overregularized = raced.trials[(raced.trials.iteration == 1) & (raced.trials["trainer.weight_decay"] == 10)]
    assert set(overregularized.status) == {"abandoned"}
    assert raced.training_count < full.training_count
    assert raced.ensemble.model_dump() == full.ensemble.model_dump()


def test_ensemble_weights_are_inverse_to_the_variances_of_independent_errors():
    errors = np.random.default_rng(0).normal(size=(3, 50_000, 1)) * np.sqrt([1, 3, 1000])[:, None, None]
    assert_allclose(averaging.compute_ensemble_weights(errors), [0.75, 0.25, 0], atol=0.05)


def test_many_rows_predicted_on_threads_equal_those_predicted_at_once(make_fit):
    ensemble = make_fit(simulate_plant(), network=ONE_SMALL_NETWORK).ensemble
    x = np.random.default_rng(0).normal(size=(20_000, 2))
    assert len(ensemble.members) > 1
    assert_allclose(ensemble.predict(x, np.arange(len(x))), ensemble.evaluate(x[:, None])[0], atol=1e-12)


@pytest.mark.parametrize(("column", "value"), [("y", 12), ("a", 15)])
def test_a_single_outlier_does_not_distort_the_model(make_job, column, value):
    def compute_error_sd(frame):
        plan, dataset = make_job(frame)
        fit_result = fit_ensemble(plan, dataset.training, Workers())
        test = dataset.split.test_rows
        assert np.isfinite(fit_result.out_of_fold[dataset.split.train_rows]).all()
        predicted = dataset.signals.select(test).decode(fit_result.ensemble.predict(dataset.samples.x, test))
        return np.std(predicted - dataset.labels[test])

    frame = simulate_plant()
    clean_error_sd = compute_error_sd(frame)
    frame.loc[make_job(frame)[1].split.train_rows[7], column] = value
    assert compute_error_sd(frame) < 1.25 * clean_error_sd


def test_a_very_long_series_is_fitted_on_segments_whose_windows_are_intact(make_job, monkeypatch):
    plan, dataset = make_job(
        simulate_plant(6000).assign(y=lambda frame: frame.y.shift(2)), window={"horizon": 0, "length": 4}
    )
    training = dataset.training
    subsample, source_indices = training.subsample_rows(1500)
    assert 1400 < len(subsample.row_indices) <= 1500 and subsample.history_lengths[subsample.row_indices].min() >= 4
    assert_array_equal(
        gather_windows(subsample.x, subsample.row_indices, 4),
        gather_windows(training.x, source_indices[subsample.row_indices], 4),
    )
    for subsample_fold, original_fold in zip(subsample.folds, training.folds, strict=True):
        assert set(source_indices[subsample_fold.train_rows]) < set(original_fold.train_rows) and set(
            source_indices[subsample_fold.held_out_rows]
        ) < set(original_fold.held_out_rows)

    monkeypatch.setattr("psoreg.fitting.fit._MAX_ROW_COUNT", 1500)
    fit_result = fit_ensemble(replace(plan, max_final_row_count=1000), training, Workers())
    validated = np.flatnonzero(~np.isnan(fit_result.out_of_fold))
    assert_array_equal(validated, source_indices[subsample.row_indices])
    assert np.corrcoef(fit_result.out_of_fold[validated, 0], training.y[validated, 0])[0, 1] > 0.8


@pytest.mark.parametrize("refit, network_count", [(True, 2), (False, 5)])
def test_only_refitted_candidates_drop_some_folds_networks(make_fit, monkeypatch, refit, network_count):
    monkeypatch.setattr(averaging, "compute_ensemble_weights", lambda *_: np.array([0.4, 0, 0.3, 0.3]))
    network = ONE_SMALL_NETWORK | {"ensemble": 4, "refit": refit}
    fit_result = make_fit(simulate_plant(), network=network, split={"folds": 5}, pso={"optimize": "none"})
    expected_weights = np.repeat([0.4, 0.3, 0.3], network_count) / network_count
    assert_allclose([member.ensemble_weight for member in fit_result.ensemble.members], expected_weights)
