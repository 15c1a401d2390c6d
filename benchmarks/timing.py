"""Timing and table output shared by the benchmarks."""

import os
import time

import numpy as np
import pandas as pd
import psutil


def use_one_core() -> None:
    """Call before importing the libraries to be timed."""
    psutil.Process().cpu_affinity(psutil.Process().cpu_affinity()[:1])
    os.environ["XLA_FLAGS"] = "--xla_cpu_multi_thread_eigen=false"


def measure_median_seconds(function, min_total_seconds: float = 0.5) -> float:
    """Return the median duration of `function`, after one warm-up call."""
    function()
    durations = []
    while len(durations) < 5 or sum(durations) < min_total_seconds:
        start_time = time.perf_counter()
        function()
        durations.append(time.perf_counter() - start_time)
    return float(np.median(durations))


def compute_geometric_mean(values) -> float:
    return float(np.exp(np.mean(np.log(values))))


def print_table(title: str, rows: list[dict]) -> pd.DataFrame:
    table = pd.DataFrame(rows)
    print(f"\n{title}\n{table.to_string(index=False, float_format='{:.4g}'.format)}", flush=True)
    return table
