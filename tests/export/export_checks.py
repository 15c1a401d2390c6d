"""Comparing a model's exports with `predict` on the same rows."""

from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from export_runtimes import (
    SANITIZER_FLAGS,
    recalculate_workbook,
    run_c,
    run_in_segments,
    run_octave,
    run_onnxruntime,
)
from numpy.testing import assert_allclose, assert_array_equal

import psoreg
from psoreg.export import xlsx_file
from psoreg.export.c_source import render_c_files
from psoreg.export.instructions import lower_program
from psoreg.export.mat_file import write_mat, write_matlab_function
from psoreg.export.portable import trace_model
from psoreg.export.vectors import compute_vectors
from psoreg.model.notes import BAD, STATUS_NAMES

ROW_COUNT = 2000
TOLERANCE = 1e-5
"""As a fraction of the target's standard deviation."""
FLOAT32_TOLERANCE = 2e-7
"""`predict` holds some features in float32. That shows in a limit that lies hundreds of standard deviations out."""


def write_c_files(portable, directory):
    source, header = render_c_files(portable, directory / "model.h", directory / "vectors.csv")
    (directory / "model.c").write_text(source, encoding="utf-8")
    (directory / "model.h").write_text(header, encoding="utf-8")


def add_faults(frame, input_name, target_name):
    """Return the rows with gaps, empty cells, late measurements, a frozen input, a mistyped value and a shift."""
    rng = np.random.default_rng(0)
    frame = frame.reset_index(drop=True)
    frame.loc[600:640, input_name] = frame.at[600, input_name]
    frame.loc[700:710, input_name] = np.nan
    frame.loc[rng.random(len(frame)) < 0.02, input_name] = np.nan
    frame.loc[750, input_name] *= 100
    frame.loc[800:860, target_name] = np.nan
    frame.loc[rng.random(len(frame)) < 0.05, target_name] = np.nan
    if frame[target_name].nunique() > 2:
        frame.loc[999:1001, target_name] *= 10
        frame.loc[1200:, target_name] += 2 * frame[target_name].std()
    return frame.drop(index=[400, 900, 902, *range(1500, 1530)]).reset_index(drop=True)


def run_onnx_and_matlab(portable, directory, rows, states):
    """Yield the results of each. `states` are those of the C export."""
    pytest.importorskip("onnx")
    from psoreg.export.onnx_file import write_step_onnx

    write_step_onnx(portable, directory / "model_step.onnx")
    yield run_in_segments(run_onnxruntime, directory, rows, states)
    write_mat(portable, directory / "model.mat")
    write_matlab_function("psoreg_step.m", directory / "psoreg_step.m")
    yield run_in_segments(run_octave, directory, rows, states)


def check_step_exports(model, frame, directory, in_all_runtimes=False):
    """Check C on the rows of one series. `in_all_runtimes` adds the sanitizers, onnxruntime and Octave."""
    vectors = compute_vectors(model, frame)
    rows = vectors.rows[:ROW_COUNT]
    expected = np.c_[vectors.outputs, vectors.statuses][:ROW_COUNT]
    assert len(rows) == ROW_COUNT
    assert (vectors.statuses < BAD).mean() > 0.75
    is_compared = np.ones(ROW_COUNT, bool)
    if model.window:  # before a gap, a step predicts rows that the file lacks and that `predict` does not list
        times = pd.Series(vectors.rows[:, 0])
        reach = model.horizon + model.steps - 1
        is_compared = ~(times.shift(-reach) - times > reach * model.step.size).to_numpy()[:ROW_COUNT]

    portable = trace_model(model)
    write_c_files(portable, directory)
    state_size = lower_program(portable.step).state_size if in_all_runtimes else 0
    actual, states = run_c(directory, rows, state_size, SANITIZER_FLAGS if in_all_runtimes else [])
    assert_results_match(model, frame, actual[is_compared], expected[is_compared])
    for actual in run_onnx_and_matlab(portable, directory, rows, states) if in_all_runtimes else ():
        assert_results_match(model, frame, actual[is_compared], expected[is_compared])


def check_workbook(model, frame, directory):
    """Type the rows of `frame` into the model's workbook. Compare the recalculated results."""
    with patch.object(xlsx_file, "ROW_COUNT", max(len(frame), xlsx_file.ROW_COUNT)):
        psoreg.export_model(model, directory / "model.xlsx", "xlsx")
    names = [column.name for column in trace_model(model).columns]
    sheet = recalculate_workbook(directory / "model.xlsx", frame[names].to_numpy(object))
    actual = np.c_[sheet.iloc[:, len(names) : -1], pd.Index(STATUS_NAMES).get_indexer(sheet["status"].fillna("bad"))]
    table = model.predict(frame[names])
    expected = np.c_[table[sheet.columns[len(names) : -1]], pd.Index(STATUS_NAMES).get_indexer(table["status"])]
    assert_results_match(model, frame, actual, expected)


def assert_results_match(model, frame, actual, expected):
    deviations = np.tile(frame[model.targets].std().to_numpy().repeat(3), model.steps)
    assert_allclose(actual[:, :-1] / deviations, expected[:, :-1] / deviations, rtol=FLOAT32_TOLERANCE, atol=TOLERANCE)
    assert_array_equal(actual[:, -1], expected[:, -1])
