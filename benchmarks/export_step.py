"""The time of one step of an export, in C and in onnxruntime: python benchmarks/export_step.py RUN [RUN ...]

Both replay the export's test vectors on one core. C is compiled with `cc -O2`. The times are CPU times, the best of
five repeats. onnxruntime is called from Python, so the time of a call to a graph of one node is listed beside it.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pandas as pd
from timing import print_table, use_one_core

import psoreg

REPEAT_COUNT = 5
C_PROGRAM = """
#include <stdio.h>
#include <time.h>
#include "model.h"

int main(void)
{
    static model_state state;
    static double rows[ROW_COUNT][model_COLUMN_COUNT], outputs[model_OUTPUT_COUNT];
    long step_count = 0;
    clock_t start;
    if (fread(rows, sizeof rows, 1, stdin) != 1) return 1;
    for (start = clock(); clock() - start < CLOCKS_PER_SEC / 10; step_count += ROW_COUNT) {
        model_init(&state);
        for (int i = 0; i < ROW_COUNT; i++) model_step(&state, rows[i], outputs);
    }
    printf("%g %zu", (double) (clock() - start) / CLOCKS_PER_SEC / step_count, sizeof state);
    return 0;
}
"""


def create_session(model: bytes) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model, options)


def measure_cpu_seconds(function) -> float:
    durations = []
    for _ in range(REPEAT_COUNT):
        start_time = time.process_time()
        function()
        durations.append(time.process_time() - start_time)
    return min(durations)


def measure_call_overhead() -> float:
    text = '<ir_version: 8, opset_import: ["": 13]> g (double[1] x) => (double[1] y) { y = Identity(x) }'
    session = create_session(onnx.parser.parse_model(text).SerializeToString())
    inputs = {"x": np.zeros(1)}
    return measure_cpu_seconds(lambda: [session.run(None, inputs) for _ in range(1000)]) / 1000


def measure_run(run: str, directory: Path) -> dict:
    model = psoreg.load(run)
    psoreg.export_model(model, directory / "model.c", "c")
    psoreg.export_model(model, directory / "model.onnx", "onnx")
    session = create_session((directory / "model_step.onnx").read_bytes())
    column_count, state_size = (port.shape[1] for port in session.get_inputs())
    rows = np.ascontiguousarray(pd.read_csv(directory / "model_test_vectors.csv").to_numpy()[:, :column_count])

    def run_onnxruntime() -> None:
        state = np.zeros((1, state_size))
        for row in rows[:, None]:
            state = session.run(None, {"row": row, "state": state})[2]

    (directory / "main.c").write_text(C_PROGRAM)
    subprocess.run(["cc", "-O2", f"-DROW_COUNT={len(rows)}", "main.c", "model.c", "-lm"], cwd=directory, check=True)
    reports = [subprocess.check_output(directory / "a.out", input=rows.tobytes()).split() for _ in range(REPEAT_COUNT)]
    c_seconds = min(float(report[0]) for report in reports)
    onnx_seconds = measure_cpu_seconds(run_onnxruntime) / len(rows)
    return {
        "run": Path(run).name,
        "C, µs": 1e6 * c_seconds,
        "onnxruntime, µs": 1e6 * onnx_seconds,
        "of which the call, µs": 1e6 * measure_call_overhead(),
        "ratio": onnx_seconds / c_seconds,
        "C state, kB": int(reports[0][1]) / 1000,
    }


if __name__ == "__main__":
    use_one_core()
    with tempfile.TemporaryDirectory() as temporary_directory:
        results = [measure_run(run, Path(temporary_directory)) for run in sys.argv[1:] or sys.exit(__doc__)]
    print_table("One step", results)
