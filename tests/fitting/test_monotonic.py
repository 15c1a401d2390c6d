"""`network.monotonic`: the constrained fit, and the direction of whole models far outside the training range."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import lsq_linear
from scipy.signal import lfilter

from psoreg.config import load_config
from psoreg.data.samples import TrainingSet
from psoreg.errors import ConfigError
from psoreg.fitting.fit import fit_ensemble
from psoreg.fitting.monotonic_linear import constrain_slopes
from psoreg.model.model import Model
from psoreg.network.batches import FeatureColumns
from psoreg.network.ensemble import Linear, OutputClipper
from psoreg.network.layout import Layout
from psoreg.network.objective import Objective
from psoreg.network.reference import forward
from psoreg.network.sign_constraints import SignConstrainedObjective, apply_signs, build_weight_signs
from psoreg.training.assembly import assemble_model
from psoreg.workers import Workers

ROW_COUNT = 240
A, B, C, NOISE = np.random.default_rng(0).normal(size=(4, ROW_COUNT))
DIRECTIONS = np.array([1, -1, 0])
SETTINGS = {
    "network.monotonic": {"a": "increasing", "b": "decreasing"},
    "network.hidden": 6,
    "network.ensemble": 1,
    "pso.optimize": "none",
    "split.folds": 2,
    "trainer.final_epochs": 60,
}


def sample_far_values(rng, shape):
    return rng.normal(size=shape) * 10 ** rng.uniform(-1, 2.5, shape)


@pytest.mark.parametrize("activation", ["tanh", "logistic", "relu"])
@pytest.mark.parametrize(("delays", "hidden2"), [((), 0), ((), 3), ((1, 2), 3)])
def test_any_weights_with_the_signs_give_a_monotonic_clipped_network(activation, delays, hidden2):
    rng = np.random.default_rng(1)
    layout = Layout(4, 3, 5, 2, hidden2, delays, activation)
    weights = apply_signs(rng.normal(size=(10, layout.weight_count)), build_weight_signs(layout, DIRECTIONS))
    clipper = OutputClipper.fit(rng.normal(size=(20, 3)), 0.01 * rng.normal(size=(20, 2)), DIRECTIONS)
    windows = sample_far_values(rng, (300, 4, 3))
    changed = windows + DIRECTIONS * np.abs(sample_far_values(rng, windows.shape)) * (rng.random(windows.shape) < 0.3)
    before, after = (clipper.clip_outputs(forward(layout, weights, each), each) for each in (windows, changed))
    assert (after - before).min() > -1e-9 and (after - before).max() > 0


def test_the_constrained_gradient_matches_finite_differences():
    layout = Layout(1, 3, 4, 1, 2)
    columns = FeatureColumns(np.c_[A, B, C].astype(np.float32), np.ones(ROW_COUNT, bool), np.ones(ROW_COUNT, int))
    plain = Objective(layout, columns, np.arange(ROW_COUNT), NOISE[:, None], decay=0.01)
    objective = SignConstrainedObjective(plain, build_weight_signs(layout, DIRECTIONS))
    parameters = np.random.default_rng(2).normal(size=layout.weight_count).astype(np.float32)
    steps = 0.01 * np.eye(len(parameters), dtype=np.float32)
    expected = [
        (objective.compute_gradient(parameters + step)[0] - objective.compute_gradient(parameters - step)[0]) / 0.02
        for step in steps
    ]
    assert_allclose(objective.compute_gradient(parameters)[1], expected, atol=2e-3)
    half_gradient = objective.compute_penalty(parameters)[1] * parameters
    assert_allclose(2 * (half_gradient - objective.compute_normal_equations(parameters)[1]), expected, atol=2e-3)


def test_constrained_slopes_match_bounded_least_squares():
    x = np.c_[A, A + B, B + C]
    rows = np.arange(ROW_COUNT)
    training = TrainingSet(x, rows + 1, x[None, :, :1], None, rows, [], 1, directions=DIRECTIONS)
    linear = constrain_slopes(Linear(slopes=[[[2.0], [1], [-1]]], intercept=[3.0]), training, rows)
    bounds = [0, -np.inf, -np.inf, -np.inf], [np.inf, 0, np.inf, np.inf]
    expected = lsq_linear(np.c_[x, np.ones(ROW_COUNT)], x @ [2, 1, -1] + 3, bounds).x
    assert_allclose(np.append(linear.slopes, linear.intercept), expected, atol=1e-4)


@pytest.fixture
def fit_model(make_plan_and_dataset):
    def fit_frame(frame, settings):
        plan, dataset = make_plan_and_dataset(frame, SETTINGS | settings)
        fit = fit_ensemble(plan, dataset.training, Workers())
        model = assemble_model(plan, dataset, fit.ensemble, fit.out_of_fold).model
        return Model.model_validate_json(model.model_dump_json())

    return fit_frame


@pytest.mark.parametrize(
    "settings",
    [
        {"network.activation": "relu", "network.hidden2": 4, "network.linear_path": True, "logarithm": True},
        {"network.encoding": "piecewise"},
        {"trainer.algorithm": "lm", "pso.optimize": "weights", "pso.swarm": 3, "pso.iterations": 1},
        {"window": {"horizon": 1, "length": 3}, "network.linear_path": True},
        {"window": {"horizon": 1, "length": 2, "steps": 2}, "trainer.algorithm": "adam"},
    ],
    ids=["table", "piecewise", "weight-swarm", "feedback", "steps"],
)
def test_a_model_keeps_its_directions_against_the_data_and_far_from_it(fit_model, settings):
    signal = np.sin(2 * A) + B**2 / 2 + B + A * C
    model = fit_model(pd.DataFrame({"a": A, "b": B, "c": C, "y": 20 + lfilter([1, 1], [1, 0.5], signal)}), settings)
    rng = np.random.default_rng(3)
    rows = pd.DataFrame(sample_far_values(rng, (ROW_COUNT, 3)), columns=["a", "b", "c"])
    rows["y"] = np.where(np.arange(ROW_COUNT) % 20 < 5, 20 + NOISE, np.nan)  # the other rows are fed back
    for name, sign in (("a", 1), ("b", -1)):
        changed = rows.assign(**{name: rows[name] + sign * np.abs(sample_far_values(rng, ROW_COUNT))})
        changes = model.predict(changed)["y_pred"] - model.predict(rows)["y_pred"]
        assert changes.min() > -1e-9 and changes.max() > 0


def test_a_monotonic_function_is_still_fitted(fit_model):
    frame = pd.DataFrame({"a": A, "b": B, "c": C, "y": np.tanh(2 * A) - np.logaddexp(0, 2 * B) + np.cos(C)})
    model = fit_model(frame, {"network.hidden": 10, "trainer.final_epochs": 300, "trainer.weight_decay": 1e-5})
    assert np.std(model.predict(frame)["y_pred"] - frame["y"]) < 0.06 * frame["y"].std()


@pytest.mark.parametrize("window", [{"adapt": True}, {"wavelet": {"levels": 1}}, {"free_run": True}, {"seasons": [4]}])
def test_a_combination_that_cannot_hold_is_refused_with_the_config(window):
    with pytest.raises(ConfigError, match=r"cannot be combined with network\.monotonic"):
        load_config({"data": {"path": "unused.csv"}, "window": window, "network": {"monotonic": {"a": "increasing"}}})


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"network.monotonic": {"A": "increasing"}}, "Did you mean 'a'"),
        ({"data.derived": {"product": "a * c"}, "data.target": "y"}, "'product' is derived from 'a'"),
        ({"data.angles": ["a"]}, "no order"),
        ({"data.categorical": ["b"]}, "no order"),
    ],
)
def test_an_input_without_a_direction_is_refused(make_dataset, settings, message):
    with pytest.raises(ConfigError, match=message):
        make_dataset(pd.DataFrame({"a": A, "b": B.round(), "c": C, "y": NOISE}), SETTINGS | settings)
