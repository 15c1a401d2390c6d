"""Feedback, bias correction and simulation, from a config to predictions, on simulated plants."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy.signal import lfilter

from psoreg.config import load_config
from psoreg.files.loader import load_records
from psoreg.stages import kalman_bias_corrector
from psoreg.training.prepare import prepare_dataset

QUICK_SETTINGS = {"pso.swarm": 3, "pso.iterations": 1, "trainer.epochs": 60, "trainer.final_epochs": 200}
PREDICTION_COLUMNS = ["y_pred", "y_lo", "y_hi"]


@pytest.fixture(scope="module")
def train_model(fit_and_evaluate):
    def train_and_evaluate(frame, window, **sections):
        config = load_config({"data": {"path": "x", "target": "y"}, "window": window, **sections}, QUICK_SETTINGS)
        return fit_and_evaluate(*prepare_dataset(config, load_records(config.data, frame)))

    return train_and_evaluate


def simulate_plant(row_count, drift=0.0, disturbance=0.0, seed=0):
    u, drift_noise, process_noise, noise = np.random.default_rng(seed).normal(size=(4, row_count))
    u = lfilter([0.3], [1, -0.95], u)
    y = lfilter([0.2], [1, -0.8], np.tanh(u) + disturbance * process_noise) + lfilter([drift], [1, -0.995], drift_noise)
    return pd.DataFrame({"u": u, "y": y + 0.01 * noise})


def compute_rmse(table, truth, rows):
    return np.sqrt(np.mean((table["y_pred"][rows] - truth["y"][rows]) ** 2))


def compute_coverage(table, truth, rows):
    return truth["y"][rows].between(table["y_lo"][rows], table["y_hi"][rows]).mean()


@pytest.fixture(scope="module")
def dense_case(train_model):
    frame = simulate_plant(900, disturbance=0.3)
    return frame, train_model(frame, {"horizon": 0, "target_history": True, "adapt": False}).model


@pytest.fixture(scope="module")
def lab_case(train_model):
    truth = simulate_plant(3000, drift=0.02)
    observed = truth.assign(y=truth["y"].where(truth.index % 10 == 0))
    return truth, observed, train_model(observed, {"horizon": 0, "target_history": True, "target_delay": 8})


def test_feedback_equals_manual_substitution_of_predictions(dense_case):
    frame, model = dense_case
    missing_rows = np.r_[660:668, 669:675, 700]
    manually_filled = frame[580:720].copy()
    actual = model.predict(manually_filled.assign(y=manually_filled["y"].drop(missing_rows)))
    for row in missing_rows:
        manually_filled.loc[row, "y"] = model.predict(manually_filled.loc[:row], last=1)["y_pred"].item()
    assert_allclose(actual["y_pred"], model.predict(manually_filled)["y_pred"], rtol=1e-9)
    assert "predictions stand in for the missing y" in actual["note"].iloc[661 - 580]


def test_prediction_tracks_the_input_and_interval_widens_during_target_outage(dense_case):
    frame, model = dense_case
    table = model.predict(frame.assign(y=frame["y"][:650]))
    outage_rows = np.arange(660, 900)
    widths = table["y_hi"] - table["y_lo"]
    assert compute_rmse(table, frame, outage_rows) < 0.3 * frame["y"].std()
    assert widths[outage_rows].mean() > 1.3 * widths[600:650].mean()
    assert 0.8 < compute_coverage(table, frame, outage_rows) <= 0.99


def test_lab_values_correct_a_drift_and_the_reported_error_holds_at_every_age(lab_case):
    truth, observed, evaluation = lab_case
    table = evaluation.model.predict(observed)
    test_rows = np.arange(2100, 3000)
    assert compute_rmse(table, truth, test_rows) < 0.6 * compute_rmse(
        evaluation.model.predict(observed[["u"]]), truth, test_rows
    )
    reported_rmse = evaluation.held_out.compute_target_metrics(0)["rmse"]
    assert reported_rmse / 1.5 < compute_rmse(table, truth, test_rows) < reported_rmse
    assert max(compute_rmse(table, truth, test_rows[age::10]) for age in range(10)) < 1.15 * reported_rmse
    assert 0.82 < compute_coverage(table, truth, test_rows) < 0.99
    assert_frame_equal(evaluation.build_prediction_table()[PREDICTION_COLUMNS], table[PREDICTION_COLUMNS])


@pytest.mark.parametrize("first_changed_row", [1500, 2508])
def test_measurement_is_used_only_after_its_delay(lab_case, first_changed_row):
    _, observed, evaluation = lab_case
    changed = observed.copy()
    stored = evaluation.model.model_dump()
    changed.loc[first_changed_row:, "u"] += 3
    changed.loc[first_changed_row - 8 :, "y"] += 3
    before, after = (
        evaluation.model.predict(frame)[[*PREDICTION_COLUMNS, "note"]].astype({"note": str})
        for frame in (observed, changed)
    )
    assert_frame_equal(before[:first_changed_row], after[:first_changed_row])
    assert (before["y_pred"][first_changed_row:] != after["y_pred"][first_changed_row:]).all()
    assert evaluation.model.model_dump() == stored


def test_last_rows_equal_those_of_the_full_prediction_across_filter_chunks(lab_case, monkeypatch):
    _, observed, evaluation = lab_case
    assert evaluation.model.corrects_bias
    monkeypatch.setattr(kalman_bias_corrector, "CHUNK_SIZE", 40)
    monkeypatch.setattr(kalman_bias_corrector, "WARM_UP_SIZE", 15)
    monkeypatch.setattr(kalman_bias_corrector, "_MAX_COVARIANCE_VALUES", 600)
    all_rows, last_rows = (
        evaluation.model.predict(observed, last=last)[PREDICTION_COLUMNS].to_numpy() for last in (None, 3)
    )
    assert_allclose(last_rows, all_rows[-3:], rtol=1e-6)


def test_a_single_window_starts_from_the_state_at_the_end_of_training(lab_case):
    _, observed, evaluation = lab_case
    model = evaluation.model
    window = observed[["u"]][2000 : 2000 + model.ensemble.length]
    uncorrected = model.with_stages([stage for stage in model.stages if not stage.corrects_bias])
    assert (
        1e-3 < abs(model.predict(window, last=1)["y_pred"] - uncorrected.predict(window, last=1)["y_pred"]).item() < 1
    )


def test_bias_corrector_is_omitted_without_drift_and_opt_in_for_soft_sensors(train_model):
    u, noise = np.random.default_rng(0).normal(size=(2, 1500))
    assert not train_model(pd.DataFrame({"u": u, "y": np.roll(u, 1) + 0.3 * noise}), {"length": 2}).model.corrects_bias
    drifting = simulate_plant(600, drift=0.02)
    assert not train_model(drifting, {"horizon": 0}).model.corrects_bias
    assert train_model(drifting, {"horizon": 0, "adapt": True}).model.corrects_bias


def test_a_simulation_is_scored_without_the_test_targets_and_beats_a_linear_one(train_model):
    frame = simulate_plant(900)
    evaluation = train_model(frame, {"horizon": 0, "free_run": True}, network={"type": "bp"})
    test_rows = evaluation.dataset.split.test_rows
    table = evaluation.model.predict(frame.assign(y=frame["y"][: test_rows[0]]))
    reported_rmse = evaluation.held_out.compute_target_metrics(0)["rmse"]
    assert reported_rmse == pytest.approx(compute_rmse(table, frame, test_rows), rel=1e-6)
    assert reported_rmse < min(0.02, evaluation.baselines["ridge"].compute_target_metrics(0)["rmse"] / 3)
    assert "persistence" not in evaluation.baselines


def test_soft_sensor_trained_on_smooth_input_generalizes_to_steps(train_model):
    def simulate_tank(pump):
        return 5 + lfilter([0.05], [1, -0.95], np.tanh(pump))

    time = np.arange(900)
    smooth = np.sin(time / 17) + 0.5 * np.sin(time / 7)
    steps = np.repeat([0.5, -1, 1, 0, -0.5], 80)
    frame = pd.DataFrame({"u": smooth, "y": simulate_tank(smooth) + np.random.default_rng(0).normal(0, 0.01, 900)})
    table = train_model(frame, {"horizon": 0}).model.predict(pd.DataFrame({"u": steps}))
    assert compute_rmse(table, pd.DataFrame({"y": simulate_tank(steps)}), np.arange(64, 400)) < 0.3


def test_soft_sensor_interval_exceeds_validation_error_under_drift(train_model):
    def compute_width_to_rmse_ratio(drift):
        frame = simulate_plant(1200, drift=drift)
        noise = np.random.default_rng(1).normal(size=1200)
        evaluation = train_model(frame.assign(y=frame["y"] + 0.1 * noise), {"horizon": 0})
        return evaluation.half_widths.item() / evaluation.parts["validation"].compute_target_metrics(0)["rmse"]

    assert 1.4 < compute_width_to_rmse_ratio(0) < 1.9  # 1.64 for normal errors
    assert compute_width_to_rmse_ratio(0.02) > 2.1
