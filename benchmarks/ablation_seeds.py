"""Measure five defaults over several seeds: the held-out error with each disabled, divided by that with it enabled.

Only rows that `score.py` trains on are read. The seed selects the inner split or segment, the simulated data and the
search. Results are appended to a CSV file; each (seed, problem) pair that it already contains is skipped.
"""

import argparse
import json
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from time import process_time
from unittest.mock import patch

import numpy as np
import pandas as pd
import simulated
from scipy.signal import lfilter

from psoreg.config import load_config
from psoreg.files.loader import load_records
from psoreg.fitting.fit import fit_ensemble
from psoreg.model.model import Model
from psoreg.training.assembly import assemble_model
from psoreg.training.prepare import prepare_dataset
from psoreg.training.stage_selection import select_transforms
from psoreg.workers import Workers, open_workers

INTERVAL_LEVEL = 0.9
WARM_UP_ROW_COUNT = 50
MAX_TABLE_TEST_ROW_COUNT = 2000
BIKE_TRAINING_DAY_COUNT = 581  # later days overlap the test rows of the rentals task
SOFT_SENSOR_WINDOW = {"horizon": 0, "target_history": False}


@dataclass(frozen=True)
class Problem:
    """A regression problem whose first `train_count` rows train and whose remaining rows are scored."""

    kind: str
    frame: pd.DataFrame
    """The last column is the target."""
    train_count: int
    window: dict | None = None
    measurement_period: int = 1


@dataclass(frozen=True)
class Variant:
    kinds: tuple[str, ...]
    settings: dict = field(default_factory=dict)
    create_patch: Callable[[], AbstractContextManager] = nullcontext


def shuffle_drift_errors(errors: np.ndarray) -> np.ndarray:
    """Compute `_amplify_drift` with a scale factor of 1."""
    rolling = pd.DataFrame(errors).rolling(max(25, len(errors) // 16), center=True, min_periods=1)
    drift = rolling.mean().fillna(0).to_numpy()
    return errors - drift + np.random.default_rng(0).permutation(drift)


ALL_KINDS = ("table", "soft-sensor", "history", "lab", "forecast", "simulation")
UNMEASURED_KINDS = ("soft-sensor", "simulation")
patch_drift = partial(patch, "psoreg.training.intervals._amplify_drift")
VARIANTS = {
    "baseline": Variant(ALL_KINDS),
    "earlier-years": Variant(
        ("forecast",), create_patch=partial(patch, "psoreg.stages.seasonal_baseline.compute_span_years", lambda *_: 0)
    ),
    "drift-doubling": Variant(UNMEASURED_KINDS, create_patch=partial(patch_drift, shuffle_drift_errors)),
    "drift-doubling-and-shuffling": Variant(UNMEASURED_KINDS, create_patch=partial(patch_drift, lambda errors: errors)),
    "second-layer": Variant(ALL_KINDS[:-1], {"network.hidden2": 0}),
    "gentle-start": Variant(ALL_KINDS, {"network.start": "nguyen-widrow"}),
    "refit": Variant(ALL_KINDS, {"network.refit": False}),
}
SEARCH_VARIANTS = ("second-layer", "gentle-start")
SKIP_SEARCH_VARIANTS = {
    "sim-shifted-linear",
    "sim-shifted-saturating",
    "transformer-soft-sensor",
    "turbine-1-ahead",
    "sru-5-ahead",
    "exchanger-1-ahead",
    "turbine-lab",
    "sim-random-walk",
    "sim-noisy-cycle",
    "transformer-daily",
    "nord-pool-price",
    "sim-holidays-4-years",
    "sim-holidays-2-years",
    "sim-no-annual-pattern",
}
"""Problems included for one specific default. `SEARCH_VARIANTS` each cost a full search, so they omit these."""


def simulate_shifted_plant(rng: np.random.Generator, is_saturating: bool) -> pd.DataFrame:
    """Return 1,200 rows of a nonlinear plant whose first input rises by 2.5 SD after row 900."""
    inputs = lfilter([0.6], [1, -0.8], rng.normal(size=(1200, 4)), axis=0)
    inputs[900:, 0] += 2.5
    main_effect = 2 * np.tanh(inputs[:, 0]) if is_saturating else inputs[:, 0]
    drive = main_effect + np.sin(1.5 * inputs[:, 1]) + 0.5 * inputs[:, 2] * inputs[:, 3]
    target = lfilter([0, 0.5], [1, -0.5], drive) + rng.normal(0, 0.4, len(drive))
    return pd.DataFrame(inputs).add_prefix("x").assign(y=target)


def simulate_daily_demand(rng: np.random.Generator, year_count: int, has_annual_pattern: bool) -> pd.DataFrame:
    """Return daily demand with a weekly cycle and, optionally, an annual cycle with fixed and moving holidays."""
    dates = pd.date_range("2015-01-01", periods=365 * year_count)
    demand = 100 - 15 * (dates.day_of_week >= 5) + lfilter([2.5], [1, -0.85], rng.normal(size=len(dates)))
    if has_annual_pattern:
        is_holiday = dates.strftime("%m-%d").isin(["01-01", "05-01", "10-01", "10-02", "10-03", "12-25", "12-26"])
        for year in range(year_count):
            first_index = 365 * year + rng.integers(20, 50)
            is_holiday[first_index : first_index + 5] = True
        demand += 10 * np.cos(2 * np.pi * dates.day_of_year.to_numpy() / 365) - 30 * is_holiday
    return pd.DataFrame({"time": dates, "y": demand + rng.normal(0, 2, len(dates))})


def read_training_rows(tasks_directory: Path, name: str) -> pd.DataFrame:
    """Return the rows of task `name` that are in none of the test sets of `score.py`."""
    task = next(task for task in json.loads((tasks_directory / "tasks.json").read_text()) if task["name"] == name)
    columns = [column for column in (task.get("time"), *task.get("inputs", []), task["target"]) if column]
    frame = pd.read_csv(tasks_directory / task["file"])[columns]
    if task["kind"] != "table":
        return frame[: task["train_rows"]]
    test_sets = json.loads((tasks_directory / task["splits"]).read_text())[: task["use_splits"]]
    return frame.drop(np.unique(np.concatenate(test_sets)))


def resample_daily(frame: pd.DataFrame) -> pd.DataFrame:
    """Return daily means, given timestamps in the first column."""
    dates = pd.to_datetime(frame.iloc[:, 0]).dt.floor("D").rename("time")
    return frame.iloc[:, 1:].groupby(dates).mean().reset_index()


def generate_problems(arguments: argparse.Namespace, seed: int) -> Iterator[tuple[str, Problem]]:
    read_task = partial(read_training_rows, arguments.tasks_directory)

    def create_rng(name: str) -> np.random.Generator:
        return np.random.default_rng([seed, *name.encode()])

    for name, task_name, train_count in [
        ("concrete", "concrete", 450),
        ("concrete-80", "concrete", 80),
        ("energy", "energy", 320),
        ("yacht", "yacht", 125),
        ("wine-red", "wine-red", 600),
        ("kin8nm", "kin8nm", 900),
        ("power-plant", "power-plant", 600),
    ]:
        frame = read_task(task_name).sample(frac=1, random_state=create_rng(name))
        yield name, Problem("table", frame[: train_count + MAX_TABLE_TEST_ROW_COUNT], train_count)
    for name in ("friedman-70", "noisy-linear", "response-surface"):
        generate_frame, train_count, _ = simulated.TASKS[name]
        yield f"sim-{name}", Problem("table", generate_frame(create_rng(name), train_count + 1000), train_count)

    for name, task_name, kind, train_count, window, measurement_period in [
        ("debutanizer", "debutanizer", "soft-sensor", 1000, SOFT_SENSOR_WINDOW, 1),
        ("sru", "sru", "soft-sensor", 1000, SOFT_SENSOR_WINDOW, 1),
        ("exchanger", "exchanger", "soft-sensor", 1000, SOFT_SENSOR_WINDOW, 1),
        ("cstr", "cstr", "soft-sensor", 1000, SOFT_SENSOR_WINDOW, 1),
        ("turbine-nox", "turbine-nox", "soft-sensor", 1000, SOFT_SENSOR_WINDOW, 1),
        ("transformer-soft-sensor", "transformer-6-ahead", "soft-sensor", 1000, SOFT_SENSOR_WINDOW, 1),
        ("debutanizer-8-ahead", "debutanizer", "history", 1000, {"horizon": 8}, 1),
        ("transformer-6-ahead", "transformer-6-ahead", "history", 1000, {"horizon": 6}, 1),
        ("turbine-1-ahead", "turbine-nox", "history", 1000, {"horizon": 1}, 1),
        ("sru-5-ahead", "sru", "history", 1000, {"horizon": 5}, 1),
        ("exchanger-1-ahead", "exchanger", "history", 1000, {"horizon": 1}, 1),
        ("sru-lab", "sru", "lab", 2000, {"horizon": 0, "target_history": True, "target_delay": 10}, 5),
        ("turbine-lab", "turbine-nox", "lab", 2000, {"horizon": 0, "target_history": True, "target_delay": 4}, 4),
        ("silverbox", "silverbox", "simulation", 1000, {"horizon": 0, "free_run": True}, 1),
    ]:
        frame = read_task(task_name)
        row_count = train_count * 3 // 2
        first_index = create_rng(name).integers(len(frame) - row_count + 1)
        segment = frame[first_index : first_index + row_count]
        yield name, Problem(kind, segment, train_count, window, measurement_period)
    for name, kind in [("drifting", "soft-sensor"), ("random-walk", "history"), ("noisy-cycle", "history")]:
        generate_frame, _, horizon = simulated.TASKS[name]
        yield f"sim-{name}", Problem(kind, generate_frame(create_rng(name), 1400), 900, {"horizon": horizon})
    for name, is_saturating in [("sim-shifted-linear", False), ("sim-shifted-saturating", True)]:
        frame = simulate_shifted_plant(create_rng(name), is_saturating)
        yield name, Problem("soft-sensor", frame, 800, SOFT_SENSOR_WINDOW)

    create_forecast = partial(Problem, "forecast", window={"steps": 14})
    yield "metro", create_forecast(read_task("metro-two-weeks"), 410)
    yield "transformer-daily", create_forecast(resample_daily(read_task("transformer-next-day")), 410)
    if arguments.bike_file:
        frame = pd.read_csv(arguments.bike_file)[["dteday", "cnt"]]
        yield "bike-daily", create_forecast(frame[:BIKE_TRAINING_DAY_COUNT], 430)
    if arguments.price_file:
        frame = resample_daily(pd.read_csv(arguments.price_file).query("split == 'train'").drop(columns="split"))
        train_count = 365 * (2 + seed % 2)
        for name in ("price", "load"):
            yield f"nord-pool-{name}", create_forecast(frame[["time", name]][: train_count + 365], train_count)
    for name, year_count, has_annual_pattern in [
        ("sim-holidays-4-years", 4, True),
        ("sim-holidays-2-years", 2, True),
        ("sim-no-annual-pattern", 2, False),
    ]:
        frame = simulate_daily_demand(create_rng(name), year_count + 1, has_annual_pattern)
        yield name, create_forecast(frame, 365 * year_count)


def mask_targets(problem: Problem) -> pd.DataFrame:
    """Return the frame with NaN for each target value that the model does not receive."""
    row_indices = np.arange(len(problem.frame))
    is_visible = row_indices % problem.measurement_period == 0
    if problem.kind in ("table", *UNMEASURED_KINDS):
        is_visible = row_indices < problem.train_count + WARM_UP_ROW_COUNT * (problem.kind == "simulation")
    target = problem.frame.iloc[:, -1]
    return problem.frame.assign(**{target.name: target.where(is_visible)}).reset_index(drop=True)


def fit_problem(problem: Problem, settings: dict, workers: Workers) -> Model:
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "train.csv"
        mask_targets(problem)[: problem.train_count].to_csv(path, index=False)
        source = {
            "data": {"path": path, "target": problem.frame.columns[-1]},
            "split": {"test": 0},
            "interval": INTERVAL_LEVEL,
        }
        config = load_config(source | ({"window": problem.window} if problem.window else {}), settings)
        plan, dataset = prepare_dataset(config, load_records(config.data))
    dataset = select_transforms(plan, dataset, workers)
    fit_result = fit_ensemble(plan, dataset.training, workers)
    return assemble_model(plan, dataset, fit_result.ensemble, fit_result.out_of_fold).model


def score_model(model: Model, problem: Problem) -> dict:
    """Return the RMSE, the interval coverage and the Winkler score on the held-out rows."""
    target = problem.frame.iloc[:, -1]
    table = model.predict(mask_targets(problem))
    first_index = problem.train_count + WARM_UP_ROW_COUNT * (problem.kind == "simulation")
    table = table[(table["row"] - table.get("step", 1) >= first_index) & (table["row"] <= len(target))]
    actual = target.to_numpy()[table["row"].to_numpy(int) - 1]
    predicted, lower, upper = (table[f"{target.name}_{suffix}"].to_numpy(float) for suffix in ("pred", "lo", "hi"))
    exceedance = np.maximum(lower - actual, 0) + np.maximum(actual - upper, 0)
    return {
        "test_count": len(actual),
        "rmse": np.sqrt(np.mean((predicted - actual) ** 2)),
        "coverage": np.mean(exceedance == 0),
        "winkler": np.mean(upper - lower + 2 / (1 - INTERVAL_LEVEL) * exceedance),
    }


def measure_variants(problem: Problem, variant_names: list[str], seed: int, workers: Workers) -> Iterator[dict]:
    for name in variant_names:
        start_time = process_time()
        with VARIANTS[name].create_patch():
            model = fit_problem(problem, VARIANTS[name].settings | {"seed": seed}, workers)
        cpu_seconds = process_time() - start_time
        yield {"variant": name, **score_model(model, problem), "cpu_seconds": cpu_seconds}


def select_variants(name: str, problem: Problem, requested_names: list[str]) -> list[str]:
    """Return the baseline, then the requested variants that apply to the problem."""
    excluded_names = ("baseline", *(SEARCH_VARIANTS if name in SKIP_SEARCH_VARIANTS else ()))
    names = [key for key in requested_names if problem.kind in VARIANTS[key].kinds and key not in excluded_names]
    return ["baseline", *names]


def run_ablations(arguments: argparse.Namespace) -> None:
    output_path = arguments.csv
    completed = set(pd.read_csv(output_path).set_index(["seed", "problem"]).index) if output_path.exists() else set()
    with open_workers(1) as workers:
        # Load the compiled kernels first, so that no measured CPU time includes that.
        frame = simulated.simulate_narx(np.random.default_rng(0), 200)
        for window in (None, {"horizon": 1}, {"horizon": 0, "free_run": True}):
            fit_problem(Problem("history", frame, 200, window), {"pso.swarm": 2, "pso.iterations": 0}, workers)
        for seed in arguments.seeds:
            for name, problem in generate_problems(arguments, seed):
                variant_names = select_variants(name, problem, arguments.variants)
                is_selected = not arguments.only or {name, problem.kind} & set(arguments.only)
                if (seed, name) in completed or len(variant_names) == 1 or not is_selected:
                    continue
                results = pd.DataFrame(measure_variants(problem, variant_names, seed, workers))
                results = results.assign(seed=seed, problem=name, kind=problem.kind)
                results.to_csv(output_path, mode="a", header=not output_path.exists(), index=False)


def summarize_results(results: pd.DataFrame) -> pd.DataFrame:
    """Return geometric means of the off/on ratios. Problems weigh equally, and the standard error is across them."""
    results = results.set_index(["variant", "problem", "seed"])
    baseline = results.loc["baseline"]
    rows = []
    for name in results.index.unique("variant").drop("baseline"):
        disabled = results.loc[name]
        enabled = baseline.loc[disabled.index]
        metric = "winkler" if name.startswith("drift") else "rmse"
        log_ratios = np.log(disabled[[metric, "cpu_seconds"]] / enabled[[metric, "cpu_seconds"]])
        problem_means = log_ratios.groupby("problem").mean(skipna=False)
        ratios = np.exp(problem_means[metric])
        mean_ratio = np.exp(problem_means[metric].mean(skipna=False))
        rows.append(
            {
                "variant": name,
                "metric": metric,
                "problems": len(ratios),
                "pairs": len(disabled),
                "ratio": mean_ratio,
                "standard_error": mean_ratio * problem_means[metric].sem(),
                "highest": f"{ratios.idxmax()} {ratios.max():.3f}",
                "lowest": f"{ratios.idxmin()} {ratios.min():.3f}",
                "cpu_ratio": np.exp(problem_means["cpu_seconds"].mean()),
                "coverage_on": enabled["coverage"].groupby("problem").mean().mean(),
                "coverage_off": disabled["coverage"].groupby("problem").mean().mean(),
            }
        )
    return pd.DataFrame(rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks_directory", type=Path, help="the directory with tasks.json and its data files")
    parser.add_argument("--csv", type=Path, default=Path("ablation_seeds.csv"), help="the results file")
    parser.add_argument("--seeds", type=int, nargs="*", default=[1, 2, 3], help="with no value, only summarize --csv")
    parser.add_argument("--variants", nargs="+", choices=list(VARIANTS), default=list(VARIANTS))
    parser.add_argument("--only", nargs="+", help="problem names or kinds")
    parser.add_argument("--bike-file", type=Path, help="the daily file of UCI Bike Sharing")
    parser.add_argument(
        "--price-file", type=Path, help="hourly Nord Pool data with columns date, price, load and split"
    )
    arguments = parser.parse_args()
    if arguments.seeds:
        run_ablations(arguments)
    print(summarize_results(pd.read_csv(arguments.csv)).to_string(index=False, float_format="{:.3f}".format))


if __name__ == "__main__":
    main()
