"""Measure a subprocess's time and peak memory, and check out an earlier commit to compare with."""

import compileall
import os
import subprocess
import sys
import tempfile
import threading
import time
import zipfile
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import psutil

RELEASED = "d2e0fff"
ROOT = Path(__file__).resolve().parents[1]


class ProcessResult(NamedTuple):
    seconds: float
    megabytes: float
    """The peak RSS of the process and its workers together."""
    output: str

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, {self.megabytes:.0f} MB"


def run_python(*arguments, allowed_exit_codes=(0,), **environment) -> ProcessResult:
    command = [sys.executable, "-P", *map(str, arguments)]
    peak_bytes = 0
    finished_event = threading.Event()

    def poll_memory():
        nonlocal peak_bytes
        while not finished_event.wait(0.05):
            with suppress(psutil.Error):
                peak_bytes = max(peak_bytes, sum(member.memory_info().rss for member in [process, *process.children()]))

    start_time = time.perf_counter()
    pipe = subprocess.PIPE
    process = psutil.Popen(command, stdout=pipe, stderr=pipe, encoding="utf-8", env=os.environ | environment)
    threading.Thread(target=poll_memory, daemon=True).start()
    output, error_output = process.communicate()
    finished_event.set()
    if process.returncode not in allowed_exit_codes:
        sys.exit(f"{' '.join(command[2:])} exited {process.returncode}: {error_output.strip()[-400:]}")
    return ProcessResult(time.perf_counter() - start_time, peak_bytes / 1e6, output)


def run_psoreg(*arguments, **options) -> ProcessResult:
    return run_python("-m", "psoreg", *arguments, **options)


@contextmanager
def check_out_commit(commit: str):
    """Yield the environment in which `psoreg` is that commit's. Both versions have then compiled their kernels."""
    with tempfile.TemporaryDirectory() as temporary_path:
        directory = Path(temporary_path)
        subprocess.run(["git", "archive", commit, "-o", directory / "all.zip"], cwd=ROOT, check=True)
        with zipfile.ZipFile(directory / "all.zip") as archive:
            archive.extractall(directory)
        for root, environment in ((directory, {"PYTHONPATH": temporary_path}), (ROOT, {})):
            compileall.compile_dir(root / "psoreg", quiet=1)  # as pip does
            run_psoreg("run", root / "configs/bp.yaml", "--out", tempfile.mkdtemp(dir=directory), **environment)
        yield {"PYTHONPATH": temporary_path}
