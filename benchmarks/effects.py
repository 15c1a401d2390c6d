"""Gains and dead times on simulated plants with known answers, and the fraction of a run's time spent on effects.

python benchmarks/effects.py [--jobs N]
"""

import argparse
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.signal import lfilter

import psoreg
from psoreg.evaluation import document
from psoreg.report.figure import PlotWriter

ROOT = Path(__file__).parents[1]
INPUT_DYNAMICS = {"feed": (2.0, 5, 0.7), "steam": (-0.5, 2, 0.5), "air": (30.0, 0, 0.8)}  # gain, dead time, pole
INPUT_SCALES = {"feed": 1, "steam": 4, "air": 0.05, "idle": 1}


def simulate_input(kind: str, rng: np.random.Generator, row_count: int) -> np.ndarray:
    segment_indices = np.cumsum(rng.random(row_count) < 1 / 12)
    if kind == "drifting":
        return lfilter([0.44], [1, -0.9], rng.normal(size=row_count))
    return (
        rng.choice([-1.0, 1.0], row_count)[segment_indices]
        if kind == "two-level"
        else rng.uniform(-1.7, 1.7, row_count)[segment_indices]
    )


def simulate_plant(kind: str, seed: int, row_count: int = 2000) -> tuple[pd.DataFrame, dict[str, float]]:
    """Return the rows and the true gains. In the curved plant a valve saturates, so its gain is an average."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({name: scale * simulate_input(kind, rng, row_count) for name, scale in INPUT_SCALES.items()})
    effective_inputs = frame.copy()
    gains = {name: dynamics[0] for name, dynamics in INPUT_DYNAMICS.items()}
    if kind == "curved":
        effective_inputs["feed"] = np.tanh(frame["feed"])
        gains["feed"] *= np.mean(1 - effective_inputs["feed"] ** 2)
    responses = [
        lfilter([0] * dead_time + [gain * (1 - pole)], [1, -pole], effective_inputs[name])
        for name, (gain, dead_time, pole) in INPUT_DYNAMICS.items()
    ]
    frame["y"] = 50 + sum(responses) + rng.normal(0, 0.1, row_count)
    return frame, gains


def wrap_with_timer(function, durations, is_counted=lambda *args: True):
    def call_timed(*args, **kwargs):
        start_time = time.perf_counter()
        result = function(*args, **kwargs)
        durations.append((time.perf_counter() - start_time) * is_counted(*args))
        return result

    return call_timed


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--jobs", type=int)
    durations: list[float] = []
    document.compute_effects = wrap_with_timer(document.compute_effects, durations)
    PlotWriter.save = wrap_with_timer(PlotWriter.save, durations, lambda writer, name, *args: name == "effects")
    with tempfile.TemporaryDirectory() as directory:
        run_training = partial(psoreg.run, out=directory, jobs=parser.parse_args().jobs)

        def measure_effects(config):
            durations.clear()
            start_time = time.perf_counter()
            effects = run_training(config).metrics["effects"]
            return (
                effects,
                f"{sum(durations):.2f} s, {sum(durations) / (time.perf_counter() - start_time - sum(durations)):.1%}",
            )

        for name in ("bp", "elman"):
            print(f"configs/{name}.yaml: effects add {measure_effects(ROOT / 'configs' / f'{name}.yaml')[1]}")
        print("plant      history  worst gain error  dead times (true 5, 2, 0)  idle input  effects add")
        for seed, kind in enumerate(["steps", "drifting", "two-level", "curved"]):
            frame, gains = simulate_plant(kind, seed)
            frame.to_csv(path := Path(directory) / f"{kind}.csv", index=False)
            for has_target_history in (False, True):
                config = {"name": f"{kind}-{has_target_history}", "data": {"path": path, "target": "y"}}
                effects, overhead = measure_effects(
                    config | {"window": {"horizon": 0, "target_history": has_target_history}}
                )
                input_effects = effects["y"]
                max_gain_error = max(abs(input_effects[name]["gain"] / gain - 1) for name, gain in gains.items())
                dead_times = str([input_effects[name]["dead_time"] for name in INPUT_DYNAMICS])
                print(
                    f"{kind:10} {has_target_history!s:8} {max_gain_error:16.1%}  {dead_times:25}  "
                    f"{input_effects['idle']['sign']:10}  {overhead}"
                )


if __name__ == "__main__":
    main()
