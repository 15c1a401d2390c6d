import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pytest import approx
from scipy.signal import lfilter

from psoreg.data.samples import gather_windows
from psoreg.evaluation.document import build_metrics_document
from psoreg.evaluation.effects.probe import Probe
from psoreg.fitting.fit import fit_ensemble
from psoreg.network.layout import Layout
from psoreg.network.reference import forward
from psoreg.network.slopes import compute_input_jacobian
from psoreg.pipeline.signals import Signals
from psoreg.report import effects_plot
from psoreg.report.effects_table import build_effects_table
from psoreg.report.figure import Labeler
from psoreg.workers import open_workers

A, B, C, NOISE = np.random.default_rng(0).normal(size=(4, 1500))


def simulate_first_order(signal, gain, dead_time, pole):
    return lfilter([0] * dead_time + [gain * (1 - pole)], [1, -pole], signal)


PLANT = pd.DataFrame({"time": pd.date_range("2024-01-01", periods=1500, freq="5min"), "a": A, "b": 40 * B, "idle": C})
PLANT["y"] = 50 + simulate_first_order(A, 2, 5, 0.7) + simulate_first_order(40 * B, -0.05, 1, 0.4) + 0.002 * NOISE


@pytest.fixture
def make_evaluation(make_plan_and_dataset, quick_settings, fit_and_evaluate):
    def evaluate_frame(frame, settings=None):
        plan, dataset = make_plan_and_dataset(frame, quick_settings | {"trainer.final_epochs": 200} | (settings or {}))
        with open_workers(1, None) as workers:
            return fit_and_evaluate(plan, dataset, fit_ensemble(plan, dataset.training, workers))

    return evaluate_frame


def render_effects(evaluation):
    """Return the effects, which must also be accepted by JSON, the table and the plot."""
    metrics = json.loads(json.dumps(build_metrics_document(evaluation), allow_nan=False))
    effects_plot.plot_effects(metrics["effects"], Labeler({}, "en"))
    return metrics["effects"], {row[0]: row[1:] for row in build_effects_table(metrics).rows}


@pytest.mark.parametrize("activation", ["tanh", "logistic", "relu"])
@pytest.mark.parametrize(
    ("delays", "hidden2", "output"), [((), 0, "linear"), ((1,), 3, "logistic"), ((1, 3), 0, "linear")]
)
def test_slopes_match_finite_differences(activation, delays, hidden2, output):
    rng = np.random.default_rng(1)
    layout = Layout(5, 2, 4, 3, hidden2, delays, activation, output)
    weights = 0.5 * rng.normal(size=layout.weight_count)
    inputs = rng.normal(size=(6, 5, 2))
    perturbed = [forward(layout, weights, inputs + 1e-7 * direction) for direction in np.eye(10).reshape(10, 5, 2)]
    expected = ((perturbed - forward(layout, weights, inputs)) / 1e-7).transpose(1, 2, 0).reshape(6, 3, 5, 2)
    assert_allclose(compute_input_jacobian(layout, weights, inputs, 2), expected[:, :2], atol=1e-5)


@pytest.mark.parametrize(
    "window",
    [
        {"horizon": 0, "length": 30},
        {"horizon": 1, "length": 8},
        {"horizon": 1, "length": 8, "steps": 3},
        {"horizon": 1, "length": 8, "wavelet": {"name": "haar", "levels": 2}},
    ],
)
def test_a_known_plant_gives_its_gains_and_times(make_linear_fit, window, fit_and_evaluate):
    effects, rows = render_effects(fit_and_evaluate(*make_linear_fit(PLANT, {"window": window})))
    a, b, idle = (effects["y"][name] for name in ("a", "b", "idle"))
    assert (a["gain"], b["gain"]) == approx((2, -0.05), rel=0.1)
    # 0.7 ** 9 and 0.4 ** 4 are the first powers below 5 %.
    assert (a["dead_time"], a["settling_time"], b["dead_time"], b["settling_time"]) == (5, 13, 1, 4)
    assert_allclose(a["curve"]["y"], simulate_first_order(np.ones(len(a["curve"]["x"])), 2, 5, 0.7), atol=0.15)
    assert (a["sign"], b["sign"], abs(idle["gain"]) < 0.01) == ("positive", "negative", True)
    assert rows["a"][-2:] == ["25 min", "65 min"]


def test_one_target_passes_an_effect_on_to_another(make_linear_fit, fit_and_evaluate):
    frame = PLANT.assign(z=simulate_first_order(PLANT["y"] - 50, 300, 2, 0.5) + 0.1 * C[::-1])
    effects, _ = render_effects(
        fit_and_evaluate(*make_linear_fit(frame, {"data.target": ["y", "z"], "window": {"horizon": 1, "length": 8}}))
    )
    assert (effects["z"]["a"]["gain"], effects["z"]["a"]["dead_time"]) == (approx(600, rel=0.03), 7)


def test_an_unstable_model_has_no_gain(make_linear_fit, fit_and_evaluate):
    frame = pd.DataFrame({"a": A[:300], "y": lfilter([0, 1], [1, -1.02], A[:300] + 0.01 * NOISE[:300])})
    effect = render_effects(fit_and_evaluate(*make_linear_fit(frame, {"window": {"horizon": 1, "length": 1}})))[0]["y"][
        "a"
    ]
    assert (effect["gain"], effect["settling_time"]) == (None, None)
    assert "does not come to rest" in effect["caveat"]


def test_a_table_gets_curves_bars_and_uncertainty_flags(make_evaluation):
    grade = np.where(NOISE[::-1] > 0, "A", "B")
    frame = pd.DataFrame({"a": A, "twin": A + 0.01 * C[::-1], "b": 10 * B, "idle": C, "grade": grade})
    frame["y"] = 3 * A + np.cos(2 * B) + 2 * (grade == "B") + 0.1 * NOISE
    effects = render_effects(make_evaluation(frame))[0]["y"]
    x, y = (np.array(values)[1:-1] for values in effects["b"]["curve"].values())
    assert np.std(y - np.cos(x / 5)) < 0.1
    assert (effects["b"]["sign"], effects["idle"]["sign"], effects["b"]["dead_time"]) == ("mixed", "uncertain", None)
    assert (effects["a"]["alike"], effects["twin"]["alike"], effects["b"]["alike"]) == (["twin"], ["a"], [])
    assert effects["a"]["gain"] + effects["twin"]["gain"] == approx(3, rel=0.03)
    levels = dict(zip(*effects["grade"]["curve"].values(), strict=True))
    assert levels["B"] - levels["A"] == approx(2, rel=0.05)


def test_an_input_that_only_switches_has_the_gain_of_its_jump(make_evaluation):
    valve = 1.0 * (A[np.arange(1500) // 10] > 0)
    frame = pd.DataFrame({"valve": valve, "y": simulate_first_order(valve, 4, 2, 0.5) + 0.02 * NOISE})
    effect = render_effects(
        make_evaluation(frame, {"window": {"horizon": 0, "length": 12}, "network.linear_path": False})
    )[0]["y"]
    assert (effect["valve"]["gain"], effect["valve"]["dead_time"]) == (approx(4, rel=0.05), 2)


def test_a_seasonal_forecast_shows_the_effect_of_a_known_input(make_evaluation):
    frame = pd.DataFrame({"plan": A, "past": B, "y": 5 * np.sin(np.arange(1500) * np.pi / 6) + 2 * A + 0.1 * NOISE})
    evaluation = make_evaluation(
        frame, {"data.known_ahead": ["plan"], "window": {"horizon": 1, "steps": 4, "seasons": [12]}}
    )
    effects = render_effects(evaluation)[0]["y"]
    assert (effects["plan"]["gain"], effects["past"]["gain"]) == approx((2, 0), abs=0.2)

    # The derived features of a changed window equal those that the pipeline computes from the changed records.
    probe = Probe(evaluation)
    dataset = evaluation.dataset
    row_indices = np.array([800])
    changed = dataset.records.frame.copy()
    changed.loc[800:803, "plan"] += 1
    changed.loc[799, "past"] += 1
    expected = gather_windows(
        Signals(dataset.pipeline, replace(dataset.records, frame=changed)).build_samples().x, row_indices, 1
    )
    changed_windows = gather_windows(dataset.samples.x, row_indices, 1)
    plain_feature_count = len(dataset.pipeline.features)
    changed_windows[..., :plain_feature_count] = expected[..., :plain_feature_count]
    assert_allclose(probe.signals.select(row_indices).predict(changed_windows).windows, expected, rtol=0.01, atol=0.01)
