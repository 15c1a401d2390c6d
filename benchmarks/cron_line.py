"""Time `predict --last 1 --append` with a simulated file and log of a million rows each, beside pandas' read."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from timing import print_table

import psoreg

ROW_COUNT = 1_000_000


def prepare_files(directory: Path) -> pd.DataFrame:
    """Train a model, write the file and its log, and return the rows to append."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(ROW_COUNT + 10, 8)).round(4), columns=list("abcdefgh"))
    frame["y"] = (np.tanh(frame.a.shift(fill_value=0)) + 0.1 * rng.normal(size=len(frame))).round(4)
    frame.insert(0, "time", pd.date_range("2020-01-01", periods=len(frame), freq="min"))
    frame[:2000].to_csv(directory / "history.csv", index=False)
    frame[:ROW_COUNT].to_csv(directory / "live.csv", index=False)
    psoreg.run(
        {"data": {"path": directory / "history.csv"}}, {"pso.swarm": 3, "pso.iterations": 1}, out=directory, jobs=1
    )
    psoreg.predict(directory / "model", directory / "live.csv", directory / "log.csv", append=True)
    return frame[ROW_COUNT:]


def time_process(directory: Path, *arguments: str) -> tuple[float, float]:
    """Return the wall and the CPU time of a Python process."""
    start_time = time.perf_counter()
    start_cpu_time = sum(os.times()[2:4])
    subprocess.run([sys.executable, *arguments], cwd=directory, check=True)
    return time.perf_counter() - start_time, sum(os.times()[2:4]) - start_cpu_time


def main(directory: Path) -> None:
    new_rows = prepare_files(directory)
    commands = {
        "pandas.read_csv": ["-c", "import pandas; pandas.read_csv('live.csv')"],
        "the same, with dates": ["-c", "import pandas; pandas.read_csv('live.csv', parse_dates=['time'])"],
        "the cron line": ["-m", "psoreg", "predict", "model", "live.csv", "--last", "1", "-o", "log.csv", "--append"],
    }
    timings = []
    for row_index in range(5):
        new_rows[row_index : row_index + 1].to_csv(directory / "live.csv", mode="a", header=False, index=False)
        timings.append([time_process(directory, *arguments) for arguments in commands.values()])
    wall_seconds, cpu_seconds = np.median(timings, axis=0).T
    table_rows = zip(commands, wall_seconds, cpu_seconds, wall_seconds / wall_seconds[0], strict=True)
    print_table(
        "Whole processes, median of 5", [dict(zip(["", "s", "CPU s", "ratio"], row, strict=True)) for row in table_rows]
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        main(Path(directory))
