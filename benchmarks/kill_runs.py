"""Kill runs at random moments, resume them, and count any that are lost, corrupt or different.

    python benchmarks/kill_runs.py [--kills 100]

Only the main process receives the SIGKILL, SIGTERM or SIGINT. Every second run is killed while it writes its results,
a phase that a delay drawn uniformly over the whole run would seldom hit.
"""

import argparse
import json
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

PSOREG_COMMAND = [sys.executable, "-m", "psoreg"]
CONFIG = {
    "data": {"path": "plant.csv"},
    "window": {"length": {"min": 2, "max": 8}},
    "trainer": {"epochs": 150, "final_epochs": 300},
    "pso": {"swarm": 6, "iterations": 6},
}
RESULT_FILES = ("config.yaml", "model.json", "history.csv", "trials.csv", "predictions.csv")
RUN_ARGUMENTS = ["run", "plant.yaml", "--resume", "--quiet", "--jobs", "2"]


def run_psoreg(directory: Path, *arguments: str) -> str:
    return subprocess.run(
        [*PSOREG_COMMAND, *arguments], cwd=directory, capture_output=True, check=True, encoding="utf-8"
    ).stdout


def write_task(directory: Path) -> None:
    rng = np.random.default_rng(0)
    feed = rng.normal(size=600)
    level = np.tanh(np.convolve(feed, [0, 0.8, 0.5, 0.2])[:600]) + rng.normal(scale=0.05, size=600)
    pd.DataFrame({"feed": feed, "level": level}).to_csv(directory / "plant.csv", index=False)
    (directory / "plant.yaml").write_text(json.dumps(CONFIG))


def read_results(run_directory: Path) -> list[object]:
    files = [(run_directory / name).read_bytes() for name in RESULT_FILES]
    return [
        *files,
        json.loads((run_directory / "metrics.json").read_bytes())["metrics"],
        sorted(path.name for path in run_directory.glob("*.png")),
    ]


def start_run(directory: Path, wait_for_writing: bool) -> subprocess.Popen:
    """Start a run and, with `wait_for_writing`, wait until it begins to write its results."""
    existing_files = set(directory.glob("runs/plant/*/history.csv"))
    process = subprocess.Popen([*PSOREG_COMMAND, *RUN_ARGUMENTS], cwd=directory, stderr=subprocess.DEVNULL)
    while (
        wait_for_writing
        and process.poll() is None
        and set(directory.glob("runs/plant/*/history.csv")) == existing_files
    ):
        time.sleep(0.005)
    return process


def kill_run(process: subprocess.Popen, signal_number: int) -> int:
    """Signal the process, and return how many of its workers outlive it by five seconds."""
    workers = []
    with suppress(psutil.NoSuchProcess):
        workers = psutil.Process(process.pid).children(recursive=True)
    process.send_signal(signal_number)
    process.wait()
    deadline = time.monotonic() + 5
    while any(map(is_alive, workers)) and time.monotonic() < deadline:
        time.sleep(0.05)
    return sum(map(is_alive, workers))


def is_alive(process: psutil.Process) -> bool:
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100)
    kill_count = parser.parse_args().kills
    rng = random.Random(0)
    phase_counts: Counter[str] = Counter()
    fault_counts = Counter(
        {"workers left": 0, "lost": 0, "wrongly served": 0, "different": 0, "not resumed in place": 0}
    )
    differing_runs: set[Path] = set()
    with tempfile.TemporaryDirectory() as temporary_path:
        directory = Path(temporary_path)
        write_task(directory)
        run_psoreg(directory, *RUN_ARGUMENTS)  # also compiles, so that the run below is timed fairly
        expected = read_results(next(directory.glob("runs/plant/*")))
        expected_predictions = run_psoreg(directory, "predict", "runs/plant", "plant.csv")
        start_time = time.monotonic()
        process = start_run(directory, wait_for_writing=True)
        write_start_time = time.monotonic()
        process.wait()
        max_delays = {False: time.monotonic() - start_time, True: time.monotonic() - write_start_time}

        while phase_counts.total() < kill_count:
            existing_runs = set(directory.glob("runs/plant/*"))
            kill_while_writing = phase_counts.total() % 2 == 1
            process = start_run(directory, kill_while_writing)
            time.sleep(rng.uniform(0, max_delays[kill_while_writing]))
            if process.poll() is not None:
                continue
            fault_counts["workers left"] += kill_run(
                process, rng.choice([signal.SIGKILL] * 2 + [signal.SIGTERM, signal.SIGINT])
            )
            fault_counts["wrongly served"] += (
                run_psoreg(directory, "predict", "runs/plant", "plant.csv") != expected_predictions
            )
            killed_run = next(iter(set(directory.glob("runs/plant/*")) - existing_runs), None)
            if killed_run and (killed_run / "metrics.json").exists():
                phase_counts["after finishing"] += 1
            elif killed_run and (killed_run / "unfinished.jsonl").exists():
                phase_counts[
                    "while writing results" if (killed_run / "history.csv").exists() else "while training"
                ] += 1
                run_psoreg(directory, *RUN_ARGUMENTS)
                fault_counts["not resumed in place"] += not (killed_run / "metrics.json").exists()
            else:
                phase_counts["while starting"] += 1
                run_psoreg(directory, *RUN_ARGUMENTS)
            finished_runs = {metrics_path.parent for metrics_path in directory.glob("runs/plant/*/metrics.json")}
            fault_counts["lost"] += len(finished_runs - existing_runs) != 1
            differing_runs |= {
                run_directory for run_directory in finished_runs if read_results(run_directory) != expected
            }
            fault_counts["different"] = len(differing_runs)
    print(f"{kill_count} kills: {', '.join(f'{count} {phase}' for phase, count in phase_counts.items())}")
    print(", ".join(f"{count} {fault}" for fault, count in fault_counts.items()))
    sys.exit(1 if fault_counts.total() else 0)


if __name__ == "__main__":
    main()
