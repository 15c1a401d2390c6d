"""Measure the gain from wavelet bands on noisy series: test RMSE with and without them, on the same rows.

python benchmarks/wavelet.py [--repeats 3] [--jobs N]
"""

import argparse
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

import psoreg

ROW_COUNT = 1500
NOISE_SD = 0.5  # the clean signal's SD is 1
WAVELETS = [None, {"name": "haar", "levels": 2}, {"name": "db2", "levels": 2}]
SEARCH_SETTINGS = {
    "window.length": {"min": 4, "max": 24, "log": True},
    "network.ensemble": 3,
    "trainer.epochs": 100,
    "trainer.final_epochs": 300,
    "pso.swarm": 6,
    "pso.iterations": 2,
}


def generate_signals() -> Iterator[tuple[str, np.ndarray]]:
    t = np.arange(ROW_COUNT)
    yield "Two cycles", np.sin(2 * np.pi * t / 50) + 0.5 * np.sin(2 * np.pi * t / 11.3)
    x = [1.2] * 18
    for _ in range(ROW_COUNT + 200):
        x.append(0.9 * x[-1] + 0.2 * x[-18] / (1 + x[-18] ** 10))
    yield "Mackey-Glass", np.array(x[-ROW_COUNT:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--jobs", type=int)
    options = vars(parser.parse_args())
    rng = np.random.default_rng(0)
    print("| series | no bands | haar, 2 levels | db2, 2 levels |\n|---|---|---|---|")
    for name, clean_signal in generate_signals():
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, "series.csv")
            pd.DataFrame({"y": clean_signal / clean_signal.std() + NOISE_SD * rng.normal(size=ROW_COUNT)}).to_csv(
                path, index=False
            )
            config = {"data": {"path": path}}
            results = psoreg.compare(
                config, SEARCH_SETTINGS, vary=("window.wavelet", WAVELETS), out=directory, **options
            ).results
        errors = [contender["scores"]["test"]["y"]["rmse"] for contender in results["contenders"].values()]
        print(f"| {name} |", *(f"{rmse['mean']:.3f} ± {rmse['sd'] or 0:.3f} |" for rmse in errors))


if __name__ == "__main__":
    main()
