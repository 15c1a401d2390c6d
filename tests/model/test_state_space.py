"""Whole runs with the state-space Elman network, on simulated plants whose gains are known."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.signal import lfilter

import psoreg
from psoreg.config import load_config
from psoreg.errors import ConfigError, NotGoodEnoughError
from psoreg.model.model import Model

SIMULATION = {"window.horizon": 0, "window.free_run": True}
QUICK_FIT = SIMULATION | {"pso.optimize": "none", "trainer.epochs": 24, "split.folds": 2, "network.hidden": 3}


def simulate_steps(rng, row_count=600):
    return np.repeat(rng.uniform(-1, 1, row_count // 10), 10)


def simulate_resonance(inputs):
    """The gain is 3 + 2u."""
    return 50 + lfilter([0, 0.2], [1, -1.6, 0.8], 3 * inputs + inputs**2)


def make_plan_frame(inputs, measured_targets):
    return pd.DataFrame({"u": pd.Series(inputs), "y": pd.Series(measured_targets)})


def run_frame(directory, frame, settings):
    frame.to_csv(directory / "plant.csv", index=False)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("psoreg.report.run.write_report", lambda *arguments: [])
        return psoreg.run({"data": {"path": directory / "plant.csv", "target": "y"}}, settings, out=directory, jobs=1)


@pytest.fixture(scope="module")
def resonance_run(tmp_path_factory):
    rng = np.random.default_rng(0)
    inputs = simulate_steps(rng)
    frame = pd.DataFrame({"u": inputs, "y": simulate_resonance(inputs) + rng.normal(0, 0.1, len(inputs))})
    return run_frame(tmp_path_factory.mktemp("resonance"), frame, QUICK_FIT | {"window.length": 8})


def test_validation_chooses_the_state_space_network_for_a_noisy_resonance(resonance_run):
    assert resonance_run.metrics["ensemble"]["type"] == "elman"
    inputs = simulate_steps(np.random.default_rng(1))
    expected = simulate_resonance(inputs)
    table = psoreg.load(resonance_run.folder).predict(make_plan_frame(inputs, expected[:12]))
    assert np.std((table["y_pred"] - expected)[12:]) < 0.1  # the SD of the noise
    assert 0.12 < (table["y_hi"] - table["y_pred"]).median() < 0.3  # the noise alone needs 0.164


def test_saved_config_still_tries_both_models(resonance_run):
    config = load_config(resonance_run.folder / "config.yaml")
    assert (config.network.type, config.network.states, config.trainer.algorithm) == (None, None, None)


def test_gain_and_optimum_are_those_of_a_long_simulation(resonance_run):
    assert resonance_run.metrics["effects"]["y"]["u"]["gain"] == pytest.approx(3, abs=0.3)
    best = psoreg.optimize(resonance_run.folder, max="y", vary=["u"])
    table = resonance_run.model.predict(pd.DataFrame({"u": best["inputs"]["u"], "y": [50.0] * 10 + [np.nan] * 300}))
    assert best["inputs"]["u"] > 0.8
    assert best["predicted"]["y"]["pred"] == pytest.approx(table["y_pred"].iloc[-1], abs=1e-3)


def test_inputs_far_outside_the_training_range_leave_the_simulation_bounded(resonance_run):
    inputs = np.r_[np.zeros(10), np.full(200, 1e3), np.zeros(400)]
    table = resonance_run.model.predict(make_plan_frame(inputs, [50.0] * 10))
    assert table["y_pred"].iloc[-1] == pytest.approx(50, abs=0.2)


@pytest.mark.parametrize("key", ["hidden_weights", "output_weights", "encoder_weights"])
def test_damaged_weights_are_refused(resonance_run, key):
    document = resonance_run.model.model_dump()
    stage = next(stage for stage in document["stages"] if stage["kind"] == "state_space")
    del stage["ensemble"]["networks"][0][key][0]
    with pytest.raises(ValueError, match="expected"):
        Model.model_validate(document)


def test_a_level_is_an_integrator_and_holds_outside_the_training_range(tmp_path):
    rng = np.random.default_rng(0)
    inputs = simulate_steps(rng)
    level = 0.05 * inputs.cumsum()
    run = run_frame(tmp_path, pd.DataFrame({"u": inputs, "y": level + rng.normal(0, 0.01, 600)}), QUICK_FIT)
    assert run.model.ensemble.is_integrating == [True]
    effect = run.metrics["effects"]["y"]["u"]
    assert effect["gain"] is None
    assert effect["rate"] == pytest.approx(0.05, rel=0.1)
    with pytest.raises(NotGoodEnoughError, match="steady state"):
        psoreg.optimize(run.folder, max="y", vary=["u"])
    table = run.model.predict(make_plan_frame(inputs, 100 + level[:20]))
    assert_allclose(table["y_pred"][20:], 100 + level[20:], atol=0.1)
    assert (np.diff((table["y_hi"] - table["y_lo"])[[30, 200, 599]]) > 0).all()
    table = run.model.predict(make_plan_frame(inputs, pd.Series(level)[[*range(20), 400]]))
    assert (np.diff((table["y_hi"] - table["y_lo"])[[30, 401]]) > 0).all()  # one measurement does not set the state


@pytest.mark.parametrize(
    "settings",
    [
        SIMULATION | {"network.type": "elman", "trainer.algorithm": "scg"},
        SIMULATION | {"network.type": "bp", "network.states": 3},
        {"network.states": 3},
    ],
)
def test_settings_that_no_model_can_obey_are_refused_by_name(settings):
    with pytest.raises(ConfigError) as error_info:
        load_config({"data": {"path": "unused.csv"}}, settings)
    assert all(key in str(error_info.value) for key in settings.keys() - SIMULATION.keys())
