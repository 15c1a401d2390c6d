"""A write that fails ends a command with one line that names the file, and leaves the previous file intact."""

import errno
import gc
import os
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from psoreg.config.schema import Report
from psoreg.files.writer import write_sheets
from psoreg.report.figure import PlotWriter, create_panel_grid

resource = pytest.importorskip("resource")


@contextmanager
def limit_file_size(max_bytes):
    """Make writes past `max_bytes` fail, also in temporary files. No finalizer may raise afterwards."""
    unraisable_errors = []
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "unraisablehook", lambda hook_args: unraisable_errors.append(repr(hook_args.exc_value)))
        patch.setattr(sys, "dont_write_bytecode", True)  # a lazy import would leave a truncated .pyc file
        resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, limits[1]))
        try:
            yield
            gc.collect()
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert unraisable_errors == []


def get_errno(action):
    """Unlike pytest.raises, this keeps no traceback, so the finalizers run."""
    try:
        action()
    except OSError as error:
        return error.errno
    return None


@pytest.mark.parametrize(
    "arguments",
    [
        "predict runs/plant plant.csv -o out.xlsx",
        "predict runs/plant plant.csv -o out.csv",
        "optimize runs/plant --min level -o out.xlsx",
        "monitor runs/plant plant.csv -o out.html",
        "export runs/plant --format mat -o out.mat",
        "init plant.csv --force -o out.yaml",
    ],
)
def test_failed_write_is_reported_in_one_line(run_cli, run_dir, arguments):
    output = Path(arguments.split()[-1])
    output.write_text("previous")
    files_before = set(Path().iterdir())
    with limit_file_size(100):
        result = run_cli(*arguments.split())
    assert (result.exit_code, result.stderr) == (1, f"Error: {output}: {os.strerror(errno.EFBIG)}.\n")
    assert output.read_text() == "previous"
    assert set(Path().iterdir()) == files_before


@pytest.mark.parametrize(("row_count", "max_bytes"), [(2, 100), (2, 3000), (2000, 20_000)])
def test_workbook_raises_one_oserror_at_any_stage(tmp_path, row_count, max_bytes):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(row_count, 3)))
    sheets = {"first": frame[:1], "second": frame, "third": frame[:1]}
    with limit_file_size(max_bytes):
        actual = get_errno(lambda: write_sheets(sheets, tmp_path / "out.xlsx"))
    assert actual == errno.EFBIG


@pytest.mark.parametrize("suffix", ["png", "svg", "pdf"])
def test_figure_raises_one_oserror(tmp_path, suffix):
    def save_figure():
        with PlotWriter(tmp_path, {}, Report(formats=[suffix])) as writer:
            writer.save("figure", lambda label: create_panel_grid(1, width=2, height=0.5)[0])

    with limit_file_size(1000):
        actual = get_errno(save_figure)
    assert actual == errno.EFBIG
