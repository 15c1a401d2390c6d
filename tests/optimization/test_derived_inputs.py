"""Effects and `optimize` move the sources of a derived input. Simulated data: y = 3 air / coal + cos(wind)."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from psoreg.errors import UsageError
from psoreg.evaluation.effects.document import compute_effects
from psoreg.evaluation.evaluation import evaluate_model
from psoreg.optimization.problem import OptimizationOptions
from psoreg.optimization.solver import solve_problem
from psoreg.training.assembly import train_ridge
from psoreg.workers import Workers

TABLE = {"network.type": "bp"}
SENSOR = {"window.horizon": 0, "window.length": 2}


@pytest.fixture
def fit_ridge(make_plan_and_dataset):
    air, coal, wind = np.random.default_rng(0).uniform([[40], [4], [0]], [[60], [6], [360]], (3, 300))
    frame = pd.DataFrame({"air": air, "coal": coal, "wind": wind, "y": 3 * air / coal + np.cos(np.radians(wind))})

    def fit_model(settings, inputs):
        data = {"derived": {"ratio": "air / coal"}, "angles": "wind", "inputs": [*inputs, "wind"]}
        plan, dataset = make_plan_and_dataset(frame, settings | {"logarithm": False}, target="y", **data)
        return evaluate_model(
            plan, dataset, SimpleNamespace(selected_settings={}), train_ridge(plan, dataset, Workers())
        )

    return fit_model


@pytest.mark.parametrize("inputs", [["ratio"], ["air", "coal", "ratio"]])
@pytest.mark.parametrize("settings", [TABLE, SENSOR])
def test_gains_of_the_sources_are_the_total_derivatives(fit_ridge, settings, inputs):
    evaluation = fit_ridge(settings, inputs)
    effects = compute_effects(evaluation, evaluation.model.inputs)["y"]
    assert set(effects) == {"air", "coal", "wind"}
    assert effects["air"]["gain"] == pytest.approx(3 * np.log(6 / 4) / 2, rel=0.05)
    assert effects["coal"]["gain"] == pytest.approx(-3 * 50 / 24, rel=0.05)
    assert effects["wind"]["operating_points"]["gain"] == pytest.approx(np.radians([-0.95, 0.95]), rel=0.15)


@pytest.mark.parametrize("inputs", [["ratio"], ["air", "coal", "ratio"]])
def test_optimum_keeps_a_derived_input_equal_to_its_expression(fit_ridge, inputs):
    model = fit_ridge(TABLE, inputs).model
    best = solve_problem(model, OptimizationOptions(max="y", fix={"coal": 5}, where="ratio <= 11"))
    assert best["varied"] == ["air", "wind"]
    assert best["inputs"]["ratio"] == pytest.approx(best["inputs"]["air"] / 5) == pytest.approx(11, abs=0.01)
    assert best["predicted"]["y"]["pred"] == pytest.approx(34, abs=0.1)
    with pytest.raises(UsageError, match="'ratio' is computed from air and coal"):
        solve_problem(model, OptimizationOptions(max="y", vary=["ratio"]))
