"""Measure the gain from seasonal periods on simulated series, and the training time of a default forecast.

python benchmarks/forecasts.py [--seeds 1] [--jobs N] [--plain]
"""

import argparse
import runpy
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

import psoreg

SIMULATORS = runpy.run_path(str(Path(__file__).parents[1] / "data/simulate.py"))


def generate_cases(rng: np.random.Generator) -> Iterator[tuple[str, pd.DataFrame, int]]:
    demand = SIMULATORS["simulate_demand"](rng, day_count=500).dropna()
    yield "Hourly demand", pd.DataFrame({"time": demand["time"], "y": demand["demand"]}), 24
    days = pd.date_range("2021-01-01", periods=1000)
    summer = 0.3 * np.exp(-(((days.day_of_year - 222) / 22) ** 2))
    y = np.where(days.day_of_week < 5, 100, 65) * (1 - summer) * rng.lognormal(0, 0.03, len(days))
    yield "Daily trips with a summer break", pd.DataFrame({"time": days, "y": y}), 14
    months = pd.date_range("2005-01-01", periods=200, freq="MS")
    y = np.exp(rng.normal(0.008, 0.015, 200).cumsum() + rng.normal(0, 0.15, 12)[months.month - 1])
    yield "Growing monthly sales", pd.DataFrame({"time": months, "y": 100 * y * rng.lognormal(0, 0.02, 200)}), 12


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--jobs", type=int)
    parser.add_argument("--plain", action="store_true", help="train with window.seasons: [], for comparison")
    options = parser.parse_args()
    print("| series | rows | test RMSE | seasonal baseline | seconds |\n|---|---|---|---|---|")
    for name, frame, step_count in generate_cases(np.random.default_rng(0)):
        results = []
        for seed in range(options.seeds):
            with tempfile.TemporaryDirectory() as directory:
                frame.to_csv(path := Path(directory, "series.csv"), index=False)
                window = {"steps": step_count, "seasons": [] if options.plain else None}
                config = {"data": {"path": path}, "window": window, "seed": seed}
                start_time = time.perf_counter()
                metrics = psoreg.run(config, out=directory, jobs=options.jobs).metrics
            errors = metrics["metrics"]["test"]["y"]["rmse"], metrics["baselines"]["seasonal"]["y"]["rmse"]
            results.append([*errors, time.perf_counter() - start_time])
        print(f"| {name} | {len(frame):,} |", *(f"{value:.3g} |" for value in np.mean(results, axis=0)), flush=True)


if __name__ == "__main__":
    main()
