"""Time every command, kind of task, layout and trainer as a whole process, with its peak memory, on simulated data.

Where the released commit can do the same, it runs just before.
"""

import argparse
import json
import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np
import pandas as pd
from processes import RELEASED, ROOT, check_out_commit, run_psoreg, run_python
from scipy.signal import lfilter
from timing import print_table

ROW_COUNTS = (300, 3000, 30_000)
SINGLE_NETWORK_CONFIG = {
    "split": {"folds": 1},
    "network": {"hidden": 16},
    "trainer": {"final_epochs": 100, "patience": 0},
    "pso": {"optimize": "none"},
}
TASK_CONFIGS = {
    "table": {"data": {"time": False}, "network": {"type": "bp"}},
    "series": {},
    "forecast": {"data": {"target": "demand", "inputs": []}, "window": {"steps": 24}},
    "lab sensor": {"data": {"target": "lab"}, "window": {"horizon": 0, "target_history": True, "target_delay": 3}},
    "simulation": {"window": {"horizon": 0, "free_run": True}},
}
INPUTS = [f"u{index}" for index in range(6)]


def simulate_plant(row_count):
    """Six inputs, a nonlinear response `y`, its rare `lab` values, and an hourly `demand`."""
    rng = np.random.default_rng(row_count)
    hours = np.arange(row_count)
    u = lfilter([0.6], [1, -0.8], rng.normal(size=(row_count, 6)), axis=0)
    y = lfilter([0.3], [1, -0.7], np.tanh(u[:, 0] * u[:, 1]) + np.sin(2 * u[:, 2])) + rng.normal(0, 0.05, row_count)
    demand = 50 + 20 * np.sin(hours * np.pi / 12).clip(0) * (hours // 24 % 7 < 5) + 3 * u[:, 3] + 2 * y
    frame = pd.DataFrame(u, columns=INPUTS).assign(lab=np.where(hours % 4, np.nan, y), demand=demand, y=y).round(4)
    return frame.set_axis(pd.date_range("1910-01-01", periods=row_count, freq="h", name="time"))


def write_csv(frame, name):
    frame.to_csv(f"{name}.csv")
    return f"{name}.csv"


def write_config(name, path, data=(), **blocks):
    data = {"path": path, "target": "y", "inputs": INPUTS} | dict(data)
    Path(f"{name}.yaml").write_text(json.dumps({"data": data} | blocks))
    return f"{name}.yaml"


def run_training(config, *arguments, output_directory="runs", **options):
    return run_psoreg("run", config, "--quiet", "--out", output_directory, *arguments, **options)


def print_by_row_count(title, measure_commands):
    """Print a table of the (label, result) pairs that `measure_commands(row_count)` yields."""
    table = {}
    for row_count in ROW_COUNTS:
        for label, result in measure_commands(row_count):
            table.setdefault(label, {"": label})[f"{row_count:,} rows"] = str(result)
    print_table(title, list(table.values()))


def benchmark_task_kinds(released_environment):
    def measure_commands(row_count):
        path = write_csv(simulate_plant(row_count), row_count)
        for kind, blocks in TASK_CONFIGS.items():
            name = f"{kind[:3]}{row_count}"
            config = write_config(name, path, **blocks)
            run_directory = f"runs/{name}"
            if kind != "simulation":
                yield f"{kind}: run at {RELEASED}", run_training(config, output_directory="old", **released_environment)
            yield f"{kind}: run", run_training(config)
            yield f"{kind}: predict", run_psoreg("predict", run_directory, path)
            later_path = write_csv(simulate_plant(row_count).shift(row_count, freq="h"), "later")
            yield (
                f"{kind}: monitor",
                run_psoreg("monitor", run_directory, later_path, "-o", "page.html", allowed_exit_codes=(0, 3)),
            )
            if kind in ("table", "series"):
                yield f"{kind}: optimize", run_psoreg("optimize", run_directory, "--max", "y")
                for export_format in ("onnx", "mat"):
                    yield (
                        f"{kind}: export {export_format}",
                        run_psoreg("export", run_directory, "--format", export_format, "-o", f"model.{export_format}"),
                    )
            if kind == "table":
                yield f"{kind}: compare", run_psoreg("compare", config, "--quiet")

    print_by_row_count("Default settings", measure_commands)


def benchmark_layouts(released_environment):
    def measure_commands(row_count):
        frame = simulate_plant(row_count)[[*INPUTS, "y"]]
        hour_labels = [f"{hour:02}:00" for hour in range(24)]
        frame.to_excel("sheet.xlsx")
        day_rows = pd.DataFrame(
            frame.y[: row_count // 24 * 24].to_numpy().reshape(-1, 24),
            frame.index[::24][: row_count // 24],
            hour_labels,
        )
        files = {
            "csv": (write_csv(frame, "plain"), {}),
            "xlsx": ("sheet.xlsx", {}),
            "resampled": ("plain.csv", {"resample": "2h"}),
            "long": (write_csv(frame.rename_axis(columns="tag").stack().rename("value"), "long"), {"layout": "long"}),
            "day-per-row": (write_csv(day_rows, "days"), {"layout": "day-per-row", "target": "value", "inputs": []}),
            # A file may have 10,000 columns.
            "transposed": (write_csv(frame[:9000].reset_index(drop=True).T, "transposed"), {"layout": "transposed"}),
        }
        yield "init", run_psoreg("init", "plain.csv", "-o", f"init{row_count}.yaml")
        for name, (path, data) in files.items():
            config = write_config(f"{name}{row_count}", path, data)
            if not data:
                yield f"{name} at {RELEASED}", run_training(config, "--dry-run", **released_environment)
            yield name, run_training(config, "--dry-run")

    print_by_row_count("Reading and preparing a file: run --dry-run", measure_commands)


def benchmark_trainers(released_environment):
    def measure_commands(row_count):
        path = write_csv(simulate_plant(row_count), row_count)
        for algorithm in ("lbfgs", "gdx", "scg", "adam", "lm", "br"):
            config = write_config(f"{algorithm}{row_count}", path, window={"length": 12}, **SINGLE_NETWORK_CONFIG)
            yield algorithm, run_training(config, "--set", f"trainer.algorithm={algorithm}")

    print_by_row_count("One Elman network of 16 units, 100 epochs", measure_commands)


def time_interleaved(repeat_count, **commands):
    """Return each command's median seconds. The runs are interleaved, so that system noise affects all alike."""
    seconds = [[command().seconds for command in commands.values()] for _ in range(repeat_count)]
    return dict(zip(commands, np.median(seconds, axis=0), strict=True))


def benchmark_startup(released_environment):
    readme_config = ROOT / "configs/elman.yaml"
    path = write_csv(simulate_plant(1000)[[*INPUTS, "y"]], "thousand")
    run_training(write_config("thousand", path))
    timings = time_interleaved(
        5,
        readme=lambda: run_training(readme_config),
        readme_released=lambda: run_training(readme_config, output_directory="old", **released_environment),
        import_pandas=lambda: run_python("-c", "import pandas"),
        help=lambda: run_psoreg("--help"),
        predict_1000_rows=lambda: run_psoreg("predict", "runs/thousand", path),
    )
    timings["compiling"] = run_training(readme_config, NUMBA_CACHE_DIR="cold").seconds - timings["readme"]
    print_table("Seconds, the median of 5", [timings])


def benchmark_workers(released_environment):
    table_rows = []
    for row_count in ROW_COUNTS[1:]:
        for kind in ("table", "series"):
            config = write_config(
                f"jobs-{kind}{row_count}", write_csv(simulate_plant(row_count), row_count), **TASK_CONFIGS[kind]
            )
            timings = time_interleaved(
                3, one=lambda c=config: run_training(c, "--jobs", 1), two=lambda c=config: run_training(c, "--jobs", 2)
            )
            table_rows.append({"rows": row_count, "kind": kind, **timings, "gain": timings["one"] / timings["two"]})
    print_table("Seconds for a whole default run on one worker and on two, the median of 3", table_rows)


def benchmark_million_rows(released_environment):
    frame = simulate_plant(1_000_000)
    table = []
    for kind in ("table", "series", "lab sensor"):
        columns = [*INPUTS, "lab" if kind == "lab sensor" else "y"]
        small_path = write_csv(simulate_plant(3000)[columns], "small")
        large_path = write_csv(frame[columns], "large")
        config = write_config(name := f"from-{kind[:3]}", small_path, **TASK_CONFIGS[kind])
        run_training(config)
        run_training(config, output_directory="old", **released_environment)
        pandas_result = run_python("-c", "import pandas; pandas.read_csv('large.csv').to_csv('out.csv', index=False)")
        released_result = run_psoreg("predict", f"old/{name}", large_path, "-o", "out.csv", **released_environment)
        serial_result, parallel_result = (
            run_psoreg("predict", f"runs/{name}", large_path, "-o", "out.csv", *jobs) for jobs in (["--jobs", 1], [])
        )
        timings = {
            "pandas": pandas_result,
            RELEASED: released_result,
            "--jobs 1": serial_result,
            "predict": parallel_result,
        }
        table.append(
            {
                "model": kind,
                **{label: str(result) for label, result in timings.items()},
                "ratio": parallel_result.seconds / pandas_result.seconds,
            }
        )
    print_table("Predicting a million rows with a default model, beside pandas' reading and writing", table)
    config = write_config("large", write_csv(frame[[*INPUTS, "y"]], "large"))
    print_table(
        "A default run on a million rows",
        [
            {
                RELEASED: str(run_training(config, output_directory="old", **released_environment)),
                "run": str(run_training(config)),
            }
        ],
    )


if __name__ == "__main__":
    benchmarks = {
        "kinds": benchmark_task_kinds,
        "layouts": benchmark_layouts,
        "trainers": benchmark_trainers,
        "starts": benchmark_startup,
        "workers": benchmark_workers,
        "million": benchmark_million_rows,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=benchmarks, default=benchmarks)
    selected_names = parser.parse_args().only
    with (
        check_out_commit(RELEASED) as released_environment,
        tempfile.TemporaryDirectory() as directory,
        chdir(directory),
    ):
        for name in selected_names:
            benchmarks[name](released_environment)
