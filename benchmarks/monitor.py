"""Measure the false alarm rate of `psoreg monitor`, and its detection rate for a doubled error, on simulated errors.

Each trial draws the errors of a run's held-out rows, and then those of 30 days in service with a call each day.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.signal import lfilter
from timing import print_table

import psoreg
from psoreg.evaluation.degradation import compute_reference_metrics, detect_degradation


def make_ar1_sampler(correlation: float):
    return lambda rng, row_count: lfilter([1], [1, -correlation], rng.normal(size=row_count + 200))[200:]


ERROR_SAMPLERS = {
    "normal": make_ar1_sampler(0),
    "heavy tails (t, 4)": lambda rng, row_count: rng.standard_t(4, row_count),
    "correlated, 0.5": make_ar1_sampler(0.5),
    "correlated, 0.8": make_ar1_sampler(0.8),
    "correlated, 0.95": make_ar1_sampler(0.95),
    "noise on a slow drift": lambda rng, row_count: (
        rng.normal(size=row_count) + 0.15 * make_ar1_sampler(0.98)(rng, row_count)
    ),
    "larger by day": lambda rng, row_count: (
        rng.normal(size=row_count) * (1 + 0.7 * np.sin(np.arange(row_count) * np.pi / 12))
    ),
}


def run_trial(sample_errors, rng: np.random.Generator, held_out_count: int, daily_count: int) -> tuple[bool, bool]:
    """Return whether the month had a false alarm, and whether a call 50 values after a doubling raised one."""
    errors = sample_errors(rng, held_out_count + 30 * daily_count + 50)
    row_indices = np.arange(len(errors))
    reference_metrics = compute_reference_metrics(
        errors[:held_out_count], row_indices[:held_out_count], float(np.sqrt(np.mean(errors[:held_out_count] ** 2)))
    )
    live_errors = errors[held_out_count:]
    row_indices = row_indices[held_out_count:]
    has_false_alarm = any(
        detect_degradation(live_errors[: day * daily_count], row_indices[: day * daily_count], reference_metrics)
        for day in range(1, 31)
    )
    return has_false_alarm, detect_degradation(
        np.r_[live_errors[:-50], 2 * live_errors[-50:]], row_indices, reference_metrics
    ) is not None


def run_end_to_end_trials(correlation: float, seed: int, directory: Path) -> list[tuple[bool, bool]]:
    """Train a soft sensor on 1,000 hourly rows, and return `run_trial`'s result for each of five further months."""
    rng = np.random.default_rng(seed)

    def simulate_rows(start_date: str, row_count: int, doubled_count: int = 0) -> pd.DataFrame:
        frame = pd.DataFrame(
            {"time": pd.date_range(start_date, periods=row_count, freq="h"), "a": rng.normal(size=row_count)}
        )
        noise = (
            0.1
            * make_ar1_sampler(correlation)(rng, row_count)
            * (1 + (np.arange(row_count) >= row_count - doubled_count))
        )
        return frame.assign(y=np.tanh(frame.a) + noise)

    simulate_rows("2024-01-01", 1000).to_csv(directory / "history.csv", index=False)
    settings = {"network.type": "bp", "pso.optimize": "none"}
    run_directory = psoreg.run(
        {"data": {"path": directory / "history.csv"}}, settings, out=directory, jobs=1, accept=True
    ).folder
    months = [simulate_rows("2025-01-01", 770, doubled_count=50) for _ in range(5)]
    alarms = [
        [not psoreg.monitor(run_directory, frame[:end])["healthy"] for end in (*range(24, 721, 24), 770)]
        for frame in months
    ]
    return [(any(month[:-1]), month[-1]) for month in alarms]


def main(trial_count: int = 200) -> None:
    rng = np.random.default_rng(0)
    table_rows = []
    for kind, sample_errors in ERROR_SAMPLERS.items():
        for held_out_count in (60, 200, 1000):
            row = {"errors": kind, "held-out values": held_out_count}
            outcomes = {
                daily_count: [run_trial(sample_errors, rng, held_out_count, daily_count) for _ in range(trial_count)]
                for daily_count in (3, 24, 288)
            }
            row |= {
                f"false, {daily_count} a day": np.mean(trial_results, axis=0)[0]
                for daily_count, trial_results in outcomes.items()
            }
            table_rows.append(row | {"caught within 50": np.mean(list(outcomes.values()), axis=(0, 1))[1]})
    print_table(
        f"Fraction of {trial_count} months with a false alarm, and of {3 * trial_count} doublings that were caught",
        table_rows,
    )
    table_rows = []
    with tempfile.TemporaryDirectory() as directory:
        for correlation in (0, 0.8):
            months = [month for seed in range(4) for month in run_end_to_end_trials(correlation, seed, Path(directory))]
            false_alarm_count, detection_count = np.sum(months, axis=0)
            table_rows.append(
                {
                    "noise's correlation": correlation,
                    "false alarms": false_alarm_count,
                    "caught within 50": detection_count,
                }
            )
    print_table("Of 20 months with trained models and `psoreg.monitor`", table_rows)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
