"""Pareto fronts, against fronts that are known analytically."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pytest import approx

from psoreg.optimization.problem import OptimizationOptions
from psoreg.optimization.solver import solve_problem
from psoreg.optimization.surface import Surface
from psoreg.store.model_file import save_model

A, B = np.c_[np.random.default_rng(0).uniform(0, 1, (2, 80)), [[0, 1], [0, 1]]]


@pytest.fixture
def plane(make_dataset, fit_linear_model):
    frame = pd.DataFrame({"a": A, "b": B, "output": 3 * A + B, "cost": A + B, "waste": A})
    return fit_linear_model(make_dataset(frame, {"split.test": 0}, target=["output", "cost", "waste"]))


def solve_front(model, **options):
    result = solve_problem(model, OptimizationOptions(**options))
    rows = [
        point["inputs"] | {name: interval["pred"] for name, interval in point["predicted"].items()}
        for point in result["front"]
    ]
    return pd.DataFrame(rows), result


def test_a_constrained_linear_front_is_covered_evenly(plane):
    front, result = solve_front(plane, max="output", min="cost", where="a <= 0.5")
    assert_allclose(front["output"], np.minimum(3 * front["cost"], 1 + front["cost"]), atol=2e-3)
    assert (front["cost"].iloc[0], front["cost"].iloc[-1]) == approx((0, 1.5), abs=1e-3)
    assert 0 < np.diff(front["cost"]).min() < np.diff(front["cost"]).max() < 0.15
    assert result["inputs"] == approx({"a": 0.5, "b": 0}, abs=0.06)  # the compromise is at the knee


def test_a_concave_front_is_found(plane, monkeypatch):
    """ZDT2 of Zitzler, Deb and Thiele (2000), on which a weighted sum finds only the two ends."""
    decode_states = Surface.decode_states

    def decode_zdt2(surface, states):
        _, cost, a = decode_states(surface, states).T
        g = 1 + 9 * (cost - a)
        return np.column_stack([a, g - a**2 / g, a])

    monkeypatch.setattr(Surface, "decode_states", decode_zdt2)
    front, _ = solve_front(plane, min=["output", "cost"])
    assert_allclose(front["b"], 0, atol=1e-4)  # the Pareto set
    assert np.diff([0, *front["a"], 1]).max() < 0.12


def test_three_goals_with_steps_give_the_enumerated_front(plane):
    front, _ = solve_front(plane, max="output", min=["cost", "waste"], vary={"a": (0, 1, 0.5), "b": (0, 1, 1)})
    # Each of the six points is better than any other in some goal.
    assert sorted(zip(front["a"], front["b"], strict=True)) == [(0, 0), (0, 1), (0.5, 0), (0.5, 1), (1, 0), (1, 1)]


def test_goals_without_a_conflict_give_one_point(plane):
    front, result = solve_front(plane, hit={"output": 2, "cost": 1})
    assert front[["a", "b"]].to_numpy().tolist() == [approx([0.5, 0.5], abs=1e-3)]
    assert "do not conflict" in result["notes"][-1]


def test_the_command_prints_writes_and_plots_a_front(plane, run_cli):
    save_model(plane, Path("model.json"))
    arguments = ["optimize", "model.json", "--hit", "output=2", "--min", "cost", "--vary", "a=0:1:0.25", "--fix", "b=0"]
    assert "(compromise)" in run_cli(*arguments, "-o", "front.csv", "--plot", "trade-off.svg").stdout
    assert pd.read_csv("front.csv")["a"].tolist() == [0, 0.25, 0.5, 0.75]
    assert "Pareto front" in Path("trade-off.svg").read_text(encoding="utf-8")
    result = json.loads(run_cli(*arguments, "--json").stdout)
    assert Path(result["plot"]).read_bytes().startswith(b"\x89PNG")
    assert run_cli(*arguments, "--plot", "front.doc").exit_code == 2
