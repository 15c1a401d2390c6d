"""Total gains through `data.responses`, and gains that the data cannot identify. All plants are simulated."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pytest import approx
from scipy.signal import lfilter

from psoreg.data.lag_blocks import build_block_edges, compute_block_means, expand_blocks
from psoreg.errors import ConfigError, NotGoodEnoughError, UsageError
from psoreg.evaluation.effects.document import compute_effects
from psoreg.evaluation.effects.identifiability import diagnose_series
from psoreg.evaluation.evaluation import evaluate_model
from psoreg.evaluation.metrics import to_strict_json
from psoreg.model.model import Model
from psoreg.model.unidentified_gain import list_unidentified_gains
from psoreg.optimization.problem import OptimizationOptions
from psoreg.optimization.solver import solve_problem
from psoreg.report.effects_table import build_effects_table
from psoreg.training.assembly import assemble_model

ROW_COUNT = 1200
RNG = np.random.default_rng(0)
COOLANT, FEED = RNG.uniform(-1, 1, (2, ROW_COUNT // 10)).repeat(10, axis=1)
NOISE = RNG.normal(size=(3, ROW_COUNT))
ROLES = {"data.manipulated": ["coolant"], "data.responses": ["temperature"]}
SOFT_SENSOR = {"window": {"horizon": 0, "length": 12}}


def apply_lag(signal, pole, delay=0):
    return lfilter([0] * delay + [1 - pole], [1, -pole], signal)


def build_reactor(temperature):
    """The direct gains are 0.3 for the coolant, 0.1 for the temperature and 0.5 for the feed."""
    temperature = 10 * temperature + apply_lag(NOISE[0], 0.5)
    conversion = apply_lag(0.3 * COOLANT + 0.1 * temperature + 0.5 * FEED, 0.5) + 0.01 * NOISE[1]
    return pd.DataFrame({"coolant": COOLANT, "feed": FEED, "temperature": 80 + temperature, "y": conversion})


def build_control_loop(setpoint):
    """A first-order plant with a gain of 2, under PI control."""
    valve, level = np.zeros((2, ROW_COUNT))
    state = 0.0
    integral = 0.0
    for row, disturbance in enumerate(apply_lag(NOISE[0], 0.95)):
        state = 0.9 * state + 0.2 * valve[row - 1]
        level[row] = state + disturbance
        integral += setpoint[row] - level[row]
        valve[row] = 0.5 * (setpoint[row] - level[row]) + 0.1 * integral
    return pd.DataFrame({"valve": valve, "y": level})


REACTOR = build_reactor(-apply_lag(COOLANT, 0.7, 1))


@pytest.fixture
def fit_plant(make_linear_fit):
    """Return the effects on y of a ridge model, and that model as a run would store it."""

    def fit_frame(frame, settings):
        plan, dataset, fit = make_linear_fit(frame, settings)
        evaluation = evaluate_model(plan, dataset, fit, assemble_model(plan, dataset, fit.ensemble, fit.out_of_fold))
        effects = to_strict_json(compute_effects(evaluation, dataset.pipeline.inputs))
        model = evaluation.model.model_copy(update={"unidentified_gains": list_unidentified_gains(effects)})
        return effects["y"], Model.model_validate_json(model.model_dump_json())

    return fit_frame


def solve(model, **options):
    return solve_problem(model, OptimizationOptions(**options))


def test_block_means_equal_a_filter_with_the_expanded_weights():
    edges = build_block_edges(1, 40, 1.6)
    coefficients = NOISE[1, : len(edges) - 1]
    actual = compute_block_means(NOISE[0, :, None], np.arange(ROW_COUNT), edges)[..., 0] @ coefficients
    assert_allclose(actual, lfilter(expand_blocks(coefficients, edges), 1, NOISE[0]), atol=1e-10)


def test_roles_give_the_total_gain_and_its_optimum(fit_plant):
    effects, model = fit_plant(REACTOR, SOFT_SENSOR | ROLES)
    assert [effect["gain"] for effect in effects.values()] == approx([-0.7, 0.5, 0.1], abs=0.03)
    step = np.ones(len(effects["coolant"]["curve"]["y"]))
    assert_allclose(effects["coolant"]["curve"]["y"], apply_lag(0.3 * step - apply_lag(step, 0.7, 1), 0.5), atol=0.04)

    result = solve(model, max="y", where="temperature <= 85")
    assert result["varied"] == ["coolant"]
    assert (result["inputs"]["coolant"], result["inputs"]["temperature"]) == approx((-0.5, 85), abs=0.03)
    prediction = result["predicted"]["y"]
    assert prediction["pred"] == approx(0.35 + 0.5 * result["inputs"]["feed"], abs=0.03)
    assert prediction["hi"] - prediction["pred"] == approx(1.645 * 0.1 * apply_lag(NOISE[0], 0.5).std(), rel=0.2)
    with pytest.raises(UsageError, match="Limit it with --where"):
        solve(model, max="y", vary=["temperature"])


def test_a_curved_response_moves_the_optimum_inside_the_range(fit_plant):
    _, model = fit_plant(build_reactor(-apply_lag(COOLANT**2, 0.7, 1)), SOFT_SENSOR | ROLES)
    assert solve(model, max="y")["inputs"]["coolant"] == approx(0.15, abs=0.03)  # the peak of 0.3 c - c²


def test_roles_apply_to_a_table_and_its_labels(fit_plant):
    coolant = RNG.uniform(-1, 1, 300)
    is_second_grade = NOISE[2, :300] > 0
    temperature = 4 * is_second_grade - 10 * coolant + NOISE[0, :300]
    frame = pd.DataFrame({"coolant": coolant, "grade": np.where(is_second_grade, "B", "A"), "temperature": temperature})
    effects, _ = fit_plant(frame.assign(y=0.3 * coolant + 0.1 * temperature + 0.01 * NOISE[1, :300]), ROLES)
    levels = dict(zip(*effects["grade"]["curve"].values(), strict=True))
    assert (effects["coolant"]["gain"], levels["B"] - levels["A"]) == approx((-0.7, 0.4), abs=0.03)


@pytest.mark.parametrize(
    ("roles", "message"),
    [
        ({"data.responses": ["y"], "data.target": "y"}, "'y' is not an input"),
        ({"data.manipulated": ["feed"], "data.responses": ["feed"]}, "in both"),
        ({"data.responses": ["coolant", "feed", "temperature"]}, "lists every input"),
    ],
)
def test_invalid_roles_are_refused(make_linear_fit, roles, message):
    with pytest.raises(ConfigError, match=message):
        make_linear_fit(REACTOR[:200], SOFT_SENSOR | roles)


def test_without_roles_a_mediated_gain_is_null_and_its_input_is_held(fit_plant):
    effects, model = fit_plant(REACTOR, SOFT_SENSOR)
    assert [effect["gain"] for effect in effects.values()] == [None, approx(0.5, abs=0.02), approx(0.1, abs=0.01)]
    assert (effects["coolant"]["sign"], effects["coolant"]["operating_points"]["gain"]) == (None, [None, None])
    assert "temperature follows coolant" in build_effects_table({"effects": {"y": effects}}).note
    assert solve(model, max="y")["varied"] == ["feed"]
    with pytest.raises(NotGoodEnoughError, match=r"temperature in data\.responses"):
        solve(model, max="y", vary=["coolant"])


@pytest.mark.parametrize("setpoint", [0 * FEED, 0.3 * FEED], ids=["constant", "stepped"])
def test_a_controlled_input_has_no_gain_and_moves_only_if_declared(fit_plant, setpoint):
    settings = {"window": {"horizon": 1, "length": 3}}
    effects, model = fit_plant(build_control_loop(setpoint), settings)
    assert (effects["valve"]["gain"], effects["valve"]["unidentified"]["cause"]) == (None, "feedback")
    with pytest.raises(NotGoodEnoughError, match="controller"):
        solve(model, max="y")
    if setpoint.any():
        _, model = fit_plant(build_control_loop(setpoint), settings | {"data.manipulated": ["valve"]})
        assert "may be wrong" in solve(model, max="y")["notes"][0]


def test_an_integrator_has_a_rate_and_no_optimum(fit_plant):
    frame = pd.DataFrame({"inflow": 20 * FEED, "y": np.cumsum(FEED) + 0.05 * NOISE[0]})
    effects, model = fit_plant(frame, {"window": {"horizon": 1, "length": 3}})
    assert (effects["inflow"]["gain"], effects["inflow"]["rate"]) == (None, approx(0.05, rel=0.02))
    with pytest.raises(NotGoodEnoughError, match="no steady state"):
        solve(model, hit=("y", 1))


@pytest.mark.parametrize("seed", range(8))
def test_correlated_noisy_inputs_of_a_drifting_open_loop_keep_their_gains(seed):
    rng = np.random.default_rng(seed)
    common, first, second = apply_lag(rng.normal(size=(3, ROW_COUNT)), 0.9) * 4
    inputs = np.array([common + 0.5 * first, common + 0.5 * second])
    target = apply_lag(inputs[0], 0.8, seed % 3) - apply_lag(inputs[1], 0.5, 2) + 0.01 * np.cumsum(NOISE[0])
    series = np.column_stack([*inputs, target]) + 0.05 * rng.normal(size=(ROW_COUNT, 3))
    assert not diagnose_series(series, np.arange(ROW_COUNT), ["a", "b"], ["y"], np.array([[1, -1]]), 1)


def test_a_step_response_includes_the_delay_of_its_feature(make_linear_fit):
    plan, dataset, fit = make_linear_fit(pd.DataFrame({"feed": FEED, "y": apply_lag(2 * FEED, 0.5)}), SOFT_SENSOR)
    trained = assemble_model(plan, dataset, fit.ensemble, fit.out_of_fold)
    evaluation = evaluate_model(plan, dataset, fit, trained)
    stages = [
        stage.model_copy(update={"features": [feature.model_copy(update={"lag": 300}) for feature in features]})
        if (features := stage.get_features())
        else stage
        for stage in evaluation.model.stages
    ]
    effect = compute_effects(replace(evaluation, model=evaluation.model.with_stages(stages)), ["feed"])["y"]["feed"]
    assert (effect["gain"], effect["dead_time"], effect["settling_time"]) == (approx(2, rel=0.02), 300, 304)
