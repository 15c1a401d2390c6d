"""`predict` as a cron job: silent on valid data, and correct when its files are truncated, edited or locked."""

import json
import os
import shutil
from datetime import datetime
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import psoreg
from psoreg.store import files
from psoreg.store.model_file import save_model

FORMAT_1_DIRECTORY = Path(__file__).parents[1] / "store/format1"
APPEND_ARGUMENTS = ("--last", 1, "-o", "log.csv", "--append")


@pytest.fixture
def predict(run_dir, run_cli):
    """Write live.csv from a frame or text, and run `predict`, by default with `APPEND_ARGUMENTS`."""

    def run_predict(rows, *arguments):
        Path("live.csv").write_text(rows if isinstance(rows, str) else rows.to_csv(index=False))
        return run_cli("predict", "runs/plant", "live.csv", *(arguments or APPEND_ARGUMENTS))

    return run_predict


@pytest.mark.parametrize(
    ("column", "row_count", "transform", "code"),
    [
        ("feed", 1, lambda values: -9999, ""),
        ("feed", 1, lambda values: 1000 * values, "wild-value"),
        ("feed", 30, lambda values: values / 1000, "changed-unit"),
        ("level", 1, lambda values: values / 1000, "wild-value"),
        ("feed", 100, lambda values: 0.25, "frozen-input"),
        ("level", 100, lambda values: 501, "frozen-input"),
        ("feed", 1, lambda values: np.nan, "empty-input"),
    ],
)
def test_sensor_fault_is_reported(column, row_count, transform, code, plant, predict):
    plant.loc[len(plant) - row_count :, column] = transform(plant[column][-row_count:])
    result = predict(plant)
    assert (result.exit_code, len(result.stderr.splitlines())) == (0, 1), result.stderr
    assert f"live.csv: {column} " in result.stderr and code in result.stderr
    assert predict(plant, "-o", "all.csv").stderr == ""


def test_sentinel_unseen_in_training_is_treated_as_missing(run_dir, plant):
    model = psoreg.load(run_dir)
    is_sentinel = plant.index == 200
    tables = [model.predict(plant.assign(feed=plant.feed.mask(is_sentinel, value))) for value in (-9999, np.nan)]
    pd.testing.assert_frame_equal(*tables)


def test_ordinary_rows_nights_and_setpoints_raise_no_warning(write_config, train_model, run_cli):
    rng = np.random.default_rng(0)
    hours = np.arange(900)
    rows = pd.DataFrame({"time": pd.date_range("2024-01-01", periods=900, freq="h")}).assign(
        sun=np.maximum(0, np.sin(hours * np.pi / 12)) * rng.uniform(300, 900, 900),
        setpoint=np.repeat([1, 2, 1, 3, 2, 2, 2, 2, 2], 100),
        coarse=rng.normal(20, 1, 900).round(),
        y=lambda rows: rows.sun / 100 + rows.setpoint + rng.normal(size=900),
    )
    run = train_model(write_config(rows[:500], pso={"optimize": "none"}, window={"length": 2}))
    for end in range(500, 900, 23):
        rows[:end].to_csv("live.csv", index=False)
        assert run_cli("predict", run, "live.csv", "--last", 1).stderr == ""


def test_model_without_a_profile_computes_column_statistics_from_the_file(run_dir, plant, predict):
    save_model(psoreg.load(run_dir).model_copy(update={"profile": None}), run_dir / "model.json")
    assert predict(plant).stderr == ""
    plant.loc[140:, "feed"] = 0.25
    assert "feed has been constant at 0.25 for 100 rows" in predict(plant).stderr


def test_max_age_checks_timestamps_or_else_the_modification_time(plant, predict, run_cli):
    fresh = plant.assign(time=pd.date_range(end=datetime.now(), periods=len(plant), freq="h"))
    assert predict(fresh, "--max-age", "3d").exit_code == 0
    stale_result = predict(fresh[:-80], "--max-age", "3d", *APPEND_ARGUMENTS)
    assert (stale_result.exit_code, "data in live.csv is stale" in stale_result.stderr, Path("log.csv").exists()) == (
        1,
        True,
        False,
    )
    untimed_arguments = ("predict", "runs/plant", "live.csv", "--max-age", "3d", "--set", "data.time=false")
    assert run_cli(*untimed_arguments).exit_code == 0
    os.utime("live.csv", (0, 1e9))
    assert run_cli(*untimed_arguments).exit_code == 1


def test_stale_group_is_reported_but_a_finished_batch_is_not(plant, write_config, train_model, run_cli):
    def get_warnings(run, rows):
        rows.to_csv("live.csv", index=False)
        return run_cli("predict", run, "live.csv", "--last", 1).stderr

    sections = {"data": {"group": "site", "target": "level"}, "window": {"length": 2}, "pso": {"optimize": "none"}}
    sites = pd.concat(
        [plant.assign(site=name, level=plant.level + offset) for offset, name in enumerate(["north", "south", "east"])]
    )
    run = train_model(write_config(sites, **sections))
    assert get_warnings(run, sites) == get_warnings(run, sites[:-1]) == get_warnings(run, sites[: len(plant)]) == ""
    assert "site east (since 2024-01-10 03:00)" in get_warnings(run, sites[:-20])
    assert "site east (not in the file)" in get_warnings(run, sites[: -len(plant)])
    batches = plant.assign(site=[f"b{row // 30}" for row in plant.index])
    assert get_warnings(train_model(write_config(batches[:180], "batches", **sections)), batches) == ""


@pytest.mark.parametrize("later_row_count", [0, 2])
def test_line_truncated_at_any_offset_leaves_only_correct_forecasts_in_the_log(
    later_row_count, run_dir, plant, predict
):
    lines = plant.round({"feed": 2, "level": 2}).to_csv(index=False).splitlines(keepends=True)
    expected = psoreg.load(run_dir).predict(plant.round({"feed": 2, "level": 2})).level_pred
    for truncation_offset in (1, 12, 21, -7, -6, -2, -1):
        Path("log.csv").unlink(missing_ok=True)
        predict("".join(lines[:30]))
        for _ in range(2):
            assert predict("".join(lines[:30]) + lines[30][:truncation_offset]).exit_code == 0
        predict("".join(lines[: 31 + later_row_count]))
        log = pd.read_csv("log.csv")
        assert list(log.row[:2]) == [30, 31]
        assert log.row.is_unique and log.row.max() == 31 + later_row_count
        assert_allclose(log.level_pred, expected[log.row - 1])


def test_file_without_a_final_newline_loses_no_forecast(plant, predict):
    for end in range(20, 25):
        predict(plant[end - 10 : end].to_csv(index=False).rstrip())
    assert list(pd.read_csv("log.csv", parse_dates=["time"]).time) == list(plant.time[20:25])


@pytest.mark.parametrize(
    "csv_options",
    [
        {"date_format": "%m/%d/%Y %H:%M"},
        {"date_format": "%m/%d/%Y %I:%M:%S %p", "encoding": "utf-8-sig"},
        {"date_format": "%d/%m/%Y %H:%M"},
        {"date_format": "%Y/%m/%d %H:%M", "encoding": "gbk"},
        {"date_format": "%d.%m.%Y %H:%M", "sep": ";", "decimal": ","},
    ],
    ids=str,
)
def test_log_saved_by_excel_is_continued(csv_options, plant, predict):
    predict(plant[:30], "--last", 3, *APPEND_ARGUMENTS[2:])
    log = pd.read_csv("log.csv", parse_dates=["time"]).assign(
        remark="已检查过，没有问题" if "encoding" in csv_options else ""
    )
    log.to_csv("log.csv", index=False, lineterminator="\r\n", float_format="%.10g", **csv_options)
    original_content = Path("log.csv").read_bytes()
    for end in (30, 31, 31, 32):
        result = predict(plant[:end])
        assert (result.exit_code, result.stderr) == (0, "")
    log = pd.read_csv("log.csv", **{key: value for key, value in csv_options.items() if key != "date_format"})
    assert Path("log.csv").read_bytes().startswith(original_content)
    assert (list(log.row), log.level_pred.dtype) == ([29, 30, 31, 32, 33], float)


def test_log_with_excel_serial_dates_is_continued(plant, predict):
    predict(plant[:30])
    pd.read_csv("log.csv").assign(time=45293.25).to_csv("log.csv", index=False)  # 2024-01-02 06:00
    for end in (30, 31, 31):
        assert predict(plant[:end]).exit_code == 0
    assert list(pd.read_csv("log.csv").row) == [31, 32]


def test_only_the_log_tail_is_read_unless_the_forecast_is_older(plant, predict, monkeypatch):
    monkeypatch.setattr("psoreg.store.prediction_log._TAIL_BYTES", 200)
    predict(plant[:100], *APPEND_ARGUMENTS[2:])
    original_content = Path("log.csv").read_bytes()
    assert predict(plant[:20]).exit_code == 0
    assert Path("log.csv").read_bytes() == original_content
    Path("log.csv").write_bytes(original_content.replace(b"\n5,", b'\n"5,'))  # an unclosed quote makes parsing fail
    assert predict(plant[:101]).exit_code == 0
    assert Path("log.csv").read_bytes().count(b"\n") == original_content.count(b"\n") + 1


def test_partially_written_log_line_is_rewritten(plant, predict):
    predict(plant[:30], "--last", 2, *APPEND_ARGUMENTS[2:])
    original_content = Path("log.csv").read_bytes()
    for end in (-70, -1):
        Path("log.csv").write_bytes(original_content[:end])
        predict(plant[:30])
        assert Path("log.csv").read_bytes().rstrip() == original_content.rstrip()


@pytest.mark.parametrize("arguments", [APPEND_ARGUMENTS, APPEND_ARGUMENTS[:-1]], ids=["append", "replace"])
def test_locked_output_is_retried_and_then_reported(arguments, plant, predict, monkeypatch):
    def wrap_with_lock(action):
        def call_or_fail(path, *args, **kwargs):
            is_write = "r+b" in args and path.name == "log.csv" if action.__name__ == "open" else True
            if is_write and pending_failures and pending_failures.pop():
                raise PermissionError(13, "The process cannot access the file")
            return action(path, *args, **kwargs)

        return call_or_fail

    predict(plant[:30], *arguments)
    monkeypatch.setattr(files, "_RETRY_DELAYS", (0, 0))
    for name in ("open", "replace"):
        monkeypatch.setattr(Path, name, wrap_with_lock(getattr(Path, name)))
    pending_failures = [True] * 3
    result = predict(plant[:31], *arguments)
    assert (result.exit_code, "close it" in result.stderr, pd.read_csv("log.csv").row.max()) == (1, True, 31)
    pending_failures = [True] * 2
    assert (predict(plant[:31], *arguments).exit_code, pd.read_csv("log.csv").row.max()) == (0, 32)


def test_model_worse_than_the_mean_warns_on_every_prediction(run_dir, run_cli, write_config, train_model):
    a = np.random.default_rng(0).normal(size=100)
    rows = pd.DataFrame({"a": a, "y": np.where(np.arange(100) < 70, a, -a)})
    run = train_model(
        write_config(rows, network={"type": "bp"}, split={"mode": "chronological"}, pso={"optimize": "none"})
    )
    for model in (run.parent, shutil.copy(run / "model.json", "copied.json")):
        result = run_cli("predict", model, "task.csv")
        assert (result.exit_code, "worse than the mean" in result.stderr) == (0, True)
    format_1_directory = shutil.copytree(next(FORMAT_1_DIRECTORY.glob("bp/*")), Path("old"))
    (format_1_directory / "metrics.json").write_text(
        json.dumps(json.loads((run / "metrics.json").read_bytes()) | {"ensemble": {}})
    )
    assert "worse than the mean" in run_cli("predict", format_1_directory, FORMAT_1_DIRECTORY / "simulated.csv").stderr


@pytest.mark.skipif(os.name != "posix", reason="Windows allows no such file name")
def test_control_characters_reach_neither_the_terminal_nor_the_log(plant, write_config, run_cli, no_plots):
    plant.rename(columns={"feed": "fe\x1b[2Jed"}).to_csv("da\x1b[2Jta.csv", index=False)
    config = write_config(plant, pso={"optimize": "none"})
    Path("task.csv").unlink()
    Path("task.csv").symlink_to("da\x1b[2Jta.csv")
    result = run_cli("run", config, "--jobs", 1)
    log = next(Path("runs").glob("*/*/run.log")).read_text("utf-8")
    assert "da\\x1b[2Jta.csv" in log
    assert "\x1b" not in log + result.stdout + result.stderr + run_cli("predict", "runs/task", "da\x1b[2Jta.csv").stdout
