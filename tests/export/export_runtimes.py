"""Running exports in gcc, onnxruntime, Octave and LibreOffice. A result is [steps, outputs and then the status]."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.io import loadmat, savemat

C_FLAGS = ["-std=c99", "-Wall", "-Wextra", "-Werror", "-pedantic"]
SANITIZER_FLAGS = ["-O1", "-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"]
SEGMENT_LENGTH = 5


def run_program(name, *arguments, **options):
    program = shutil.which(name) or pytest.skip(f"{name} is not installed")
    process = subprocess.run([program, *map(str, arguments)], capture_output=True, **options)
    assert process.returncode == 0, process.stderr.decode(errors="replace")
    return process.stdout


def run_c(directory, rows, state_size=0, flags=()):
    """Run `model.c`. Return the results, and the state after each step, in the layout of ONNX and MATLAB."""
    sources = [Path(__file__).with_name("run_steps.c"), "model.c"]
    run_program(
        "gcc", *C_FLAGS, *flags, "-I.", f"-DSTATE_SIZE={state_size}", *sources, "-lm", "-orun_steps", cwd=directory
    )
    values = np.frombuffer(run_program(directory / "run_steps", input=rows.tobytes())).reshape(len(rows), -1)
    results, states = np.split(values, [values.shape[1] - state_size], axis=1)
    return results, np.c_[np.ones(len(rows)), states]


def run_onnxruntime(directory, segments, state):
    """Run `model_step.onnx` on [segments, steps, columns], side by side. Return the results and the last states."""
    session = pytest.importorskip("onnxruntime").InferenceSession(directory / "model_step.onnx")
    results = []
    for row in segments.swapaxes(0, 1):
        outputs, status, state = session.run(None, {"row": row, "state": state})
        results.append(np.c_[outputs, status])
    return np.stack(results, axis=1), state


def run_octave(directory, segments, state):
    """Do what `run_onnxruntime` does, for `model.mat`."""
    savemat(directory / "arguments.mat", {"segments": segments.transpose(1, 2, 0), "state": state})
    script = """load arguments.mat;
        [outputs, status, state] = psoreg_step('model.mat', segments, state);
        results = [outputs, status];
        save -v6 results.mat results state"""
    run_program("octave-cli", "--norc", "--eval", script, cwd=directory)
    variables = loadmat(directory / "results.mat")
    return np.atleast_3d(variables["results"]).transpose(2, 0, 1), variables["state"]


def run_in_segments(run_segments, directory, rows, states):
    """Run all rows in an interpreter that is slow for each step, as segments that start from the given `states`.

    Each segment must end in the state from which the next one starts, so this equals one run from the initial state.
    """
    segment_count = len(rows) // SEGMENT_LENGTH
    segments = rows[: segment_count * SEGMENT_LENGTH].reshape(segment_count, SEGMENT_LENGTH, -1)
    end_states = states[SEGMENT_LENGTH - 1 :: SEGMENT_LENGTH]
    results, actual_states = run_segments(directory, segments, np.vstack([np.zeros(states.shape[1]), end_states[:-1]]))
    assert_allclose(actual_states[:, 1:], end_states[:, 1:], rtol=1e-8, atol=1e-8)
    return results.reshape(segment_count * SEGMENT_LENGTH, -1)


def recalculate_workbook(path, rows):
    """Type `rows` into the sheet Predict, recalculate in LibreOffice, and return that sheet."""
    workbook = openpyxl.load_workbook(path)
    for row_number, row in enumerate(rows, 2):
        for column_number, value in enumerate(row, 1):
            cell = workbook["Predict"].cell(row_number, column_number)
            cell.value = None if pd.isna(value) else value
            cell.data_type = "s" if isinstance(value, str) else cell.data_type
    workbook.save(path)
    profile = f"-env:UserInstallation={path.with_name('profile').as_uri()}"
    run_program("soffice", profile, "--headless", "--convert-to", "xlsx", "--outdir", path.with_name("results"), path)
    return pd.read_excel(path.with_name("results") / path.name, nrows=len(rows), engine="openpyxl")
