"""`optimize` on simulated surfaces with known optima, and beside SciPy's differential evolution on the same model.

python benchmarks/optimize.py [--jobs N] [--keep DIR]
"""

import argparse
import tempfile
import time
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.optimize import NonlinearConstraint, differential_evolution

import psoreg
from psoreg.optimization.mixtures import find_constant_sums
from psoreg.optimization.operating_point import build_typical_point
from psoreg.optimization.problem import OptimizationOptions, build_problem
from psoreg.optimization.search import Search
from psoreg.optimization.solver import get_novelty_limits, solve_problem
from psoreg.optimization.surface import Surface

ROOT = Path(__file__).parents[1]
CASES = [("bowl", 3), ("bowl", 8), ("bowl", 15), ("peaks", 3), ("peaks", 6), ("ridge", 4), ("ridge", 10)]
CASES += [("mixture", 4), ("mixture", 7), ("slope", 3), ("slope", 6)]


def simulate_surface(kind: str, input_count: int, row_count: int = 1000):
    """Return rows of inputs, the true function, and its highest value in the region that the rows are drawn from."""
    rng = np.random.default_rng(input_count)
    x = rng.uniform(-1, 1, (row_count, input_count))
    free_optimum = rng.uniform(-0.5, 0.5, input_count)
    weights = rng.uniform(0.5, 2, input_count)
    best_point = free_optimum.copy()
    if kind == "ridge":  # the first two inputs move together, and the free optimum lies off their line
        x[:, 1] = x[:, 0] + rng.normal(0, 0.05, row_count)
        free_optimum[:2] = (0.8, -0.4)
        weights[:2] = 1
        best_point[:2] = 0.2
    if kind == "mixture":
        x = rng.dirichlet(np.full(input_count, 2), row_count)
        free_optimum = rng.dirichlet(np.full(input_count, 8))
        best_point = free_optimum
    if kind == "slope":  # the first input is best at the end of its range
        free_optimum[0] = 1.5
        best_point[0] = 1

    def compute_true_value(x):
        squares = (x - free_optimum) ** 2 @ weights
        return (
            np.exp(-squares) + 0.7 * np.exp(-4 * (x + 0.7 * np.sign(free_optimum)) ** 2 @ weights)
            if kind == "peaks"
            else -squares
        )

    return x, compute_true_value, compute_true_value(best_point)


def run_differential_evolution(model, options, vectorized):
    """Return the prediction that differential evolution reaches under the same limits, and its seconds."""
    start_time = time.perf_counter()
    present = build_typical_point(model, None)
    model_surface = Surface(present)
    problem = replace(
        build_problem(present, options, find_constant_sums(present)),
        max_novelty_score=get_novelty_limits(model_surface.detector)[0],
    )
    search = Search(model_surface, problem)
    cache = {}

    def evaluate_cached(x):
        if (key := x.tobytes()) not in cache:
            cache[key] = search.evaluate_positions(np.atleast_2d(x.T))
        return cache[key]

    with warnings.catch_warnings(action="ignore"):
        result = differential_evolution(
            lambda x: evaluate_cached(x).loss if x.ndim > 1 else evaluate_cached(x).loss[0],
            [(0, 1)] * len(search.space.free_indices),
            constraints=NonlinearConstraint(
                lambda x: evaluate_cached(x).excess.T if x.ndim > 1 else evaluate_cached(x).excess[0], -np.inf, 0
            ),
            rng=0,
            **{"vectorized": True, "updating": "deferred"} if vectorized else {},
        )
    return model_surface.decode_states(evaluate_cached(result.x).states)[0, 0], time.perf_counter() - start_time


def compare_solvers(model, options):
    """Return the solution, and a text that compares its time and value with differential evolution's."""
    start_time = time.perf_counter()
    result = solve_problem(model, options)
    seconds = time.perf_counter() - start_time
    target = model.target_columns[0]
    assert result == solve_problem(model, options)
    value = result["predicted"][target.name]["pred"]
    scale = options.goals[0][0] / (target.high - target.low)
    rival_results = [run_differential_evolution(model, options, vectorized) for vectorized in (False, True)]
    return result, f"{seconds:5.2f} s" + "".join(
        f" | {rival_seconds:6.2f} s {(rival_value - value) * scale:+8.3%}"
        for rival_value, rival_seconds in rival_results
    )


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--jobs", type=int)
    parser.add_argument("--keep", type=Path, help="Keep the models here, and use those that it holds.")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_path:
        directory = args.keep or Path(temporary_path)

        def load_or_train(name, config):
            return (
                psoreg.load(directory / name)
                if (directory / name).exists()
                else psoreg.run(config, out=directory, jobs=args.jobs).model
            )

        print(
            "Each evolution's time, and by how much of the target's range it is worse. Regret: the true value's loss."
        )
        print("surface     regret  in interval   swarm | evolution         | vectorized")
        for kind, input_count in CASES:
            x, compute_true_value, best_value = simulate_surface(kind, input_count)
            y = compute_true_value(x) + np.random.default_rng(0).normal(0, 0.02 * compute_true_value(x).std(), len(x))
            pd.DataFrame(x).add_prefix("x").assign(y=y).to_csv(
                path := directory / f"{kind}{input_count}.csv", index=False
            )
            result, timing_text = compare_solvers(
                load_or_train(path.stem, {"name": path.stem, "data": {"path": path}}), OptimizationOptions(max="y")
            )
            value = compute_true_value(np.array(list(result["inputs"].values())))
            interval = result["predicted"]["y"]
            print(
                f"{path.stem:10} {(best_value - value) / np.ptp(y):7.2%}  "
                f"{interval['lo'] <= value <= interval['hi']!s:11} {timing_text}"
            )
        for name, options in (("bp", OptimizationOptions(max="yield")), ("elman", OptimizationOptions(min="oxygen"))):
            print(
                f"{f'configs/{name}.yaml':31}",
                compare_solvers(load_or_train(name, ROOT / "configs" / f"{name}.yaml"), options)[1],
            )


if __name__ == "__main__":
    main()
