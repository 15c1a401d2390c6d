"""Measure the cost of dispatching a candidate: in this process, to local workers, and to a Dask cluster on loopback.

    python benchmarks/cluster_overhead.py [--workers 2]

The candidates do no work and return 1,000 numbers, so all the time measured is overhead. Real training adds to it.
"""

import argparse
import operator
import statistics
import time

import numpy as np
from distributed import LocalCluster

from psoreg.workers import open_workers

PARTICLE_COUNT = 30
ITERATION_COUNT = 20


def measure_overhead(label: str, job_count: int, cluster_address: str | None = None) -> None:
    data = np.random.default_rng(0).normal(size=(1250, 1000))  # 10 MB
    start_time = time.perf_counter()
    with open_workers(job_count, cluster_address) as workers:
        list(workers.map(operator.getitem, data, range(PARTICLE_COUNT)))
        startup_seconds = time.perf_counter() - start_time
        round_seconds = []
        for _ in range(ITERATION_COUNT):
            start_time = time.perf_counter()
            list(workers.map(operator.getitem, data, range(PARTICLE_COUNT)))
            round_seconds.append(time.perf_counter() - start_time)
    print(f"| {label} | {startup_seconds:.2f} | {1000 * statistics.median(round_seconds) / PARTICLE_COUNT:.3f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, default=2)
    worker_count = parser.parse_args().workers
    print("| workers | starting and sending 10 MB, s | per candidate, ms |\n|---|---|---|")
    measure_overhead("none (`--jobs 1`)", 1)
    measure_overhead(f"{worker_count} local", worker_count)
    with LocalCluster(
        n_workers=worker_count, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    ) as cluster:
        measure_overhead(f"{worker_count} on a running Dask cluster", worker_count, cluster.scheduler_address)


if __name__ == "__main__":
    main()
