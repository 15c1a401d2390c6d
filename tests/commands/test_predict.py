import io
import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path

import pandas as pd
import pytest
from numpy.testing import assert_allclose

import psoreg


def parse_csv(text):
    return pd.read_csv(io.StringIO(text))


def test_standard_output_csv_and_xlsx_agree_with_the_run(run_dir, run_cli):
    printed_table = parse_csv(run_cli("predict", run_dir, "plant.csv").stdout)
    assert_allclose(printed_table.level_pred, pd.read_csv(run_dir / "predictions.csv").level_pred, rtol=1e-7)
    for name, reader in (("out.csv", pd.read_csv), ("out.xlsx", partial(pd.read_excel, engine="openpyxl"))):
        result = run_cli("predict", "runs/plant", "plant.csv", "-o", name)
        assert (result.exit_code, result.stdout, result.stderr) == (0, "", "")
        assert_allclose(reader(name).level_pred, printed_table.level_pred, rtol=1e-7)


def test_standalone_model_file_predicts(run_dir, run_cli):
    shutil.copy(run_dir / "model.json", "copied.json")
    Path("metrics.json").write_text("another program's")
    assert (
        run_cli("predict", "copied.json", "plant.csv").stdout == run_cli("predict", run_dir, "plant.csv").stdout != ""
    )


@pytest.mark.parametrize(
    ("run", "message"), [("runs/plnat", "no such run"), ("runs", "Name one, such as"), ("empty", "no finished run")]
)
def test_invalid_run_is_reported(run, message, run_dir, run_cli):
    Path("empty/compare-2024-01-01T00-00-00.000Z").mkdir(parents=True)
    result = run_cli("predict", run, "plant.csv")
    assert result.exit_code == 2
    assert message in result.stderr


@pytest.mark.parametrize("output", ["plant.csv", "runs/../plant.csv", "linked.csv", "runs", "absent/out.csv"])
def test_an_output_that_is_the_input_or_cannot_be_written_is_refused(output, run_dir, run_cli):
    os.link("plant.csv", "linked.csv")
    original_content = Path("plant.csv").read_bytes()
    assert run_cli("predict", run_dir, "plant.csv", "-o", output).exit_code == 2
    assert run_cli("predict", run_dir, "plant.csv", "-o", output, "--append").exit_code == 2
    assert Path("plant.csv").read_bytes() == original_content


def test_output_cannot_overwrite_the_training_data(plant, write_config, train_model, run_cli):
    run = train_model(write_config(plant))
    backup_path = shutil.copy("task.csv", "copy.csv")
    assert run_cli("predict", run, "copy.csv", "-o", "task.csv").exit_code == 2
    assert run_cli("export", run, "--format", "mat", "-o", "task.csv").exit_code == 2
    assert Path("task.csv").read_bytes() == Path(backup_path).read_bytes()


def test_a_write_that_fails_halfway_leaves_the_old_file(run_dir, run_cli, monkeypatch):
    def write_half(table, path):
        path.write_text("row,")
        raise OSError(28, "No space left on device")

    Path("out").mkdir()
    Path("out/old.csv").write_text("old")
    monkeypatch.setattr("psoreg.workflows.predict.write_table", write_half)
    result = run_cli("predict", run_dir, "plant.csv", "-o", "out/old.csv")
    assert result.exit_code == 1
    assert "old.csv: No space left" in result.stderr
    assert [file.read_text() for file in Path("out").iterdir()] == ["old"]


def test_max_age_fails_on_a_stale_model(run_dir, plant, run_cli):
    metrics = json.loads((run_dir / "metrics.json").read_bytes())
    metrics["finished"] = (datetime.now(UTC) - timedelta(hours=73)).isoformat()
    (run_dir / "metrics.json").write_text(json.dumps(metrics))
    plant.assign(time=pd.date_range(end=datetime.now(), periods=len(plant), freq="h")).to_csv("plant.csv", index=False)
    statuses = {"3d": 1, "72h": 1, "4379m": 1, "74h": 0, "3.5d": 0, "1w": 0, "3": 2, "soon": 2, "-1d": 2}
    assert {
        age: run_cli("predict", "runs/plant", "plant.csv", "--max-age", age).exit_code for age in statuses
    } == statuses
    assert "stale" in run_cli("predict", "runs/plant", "plant.csv", "--max-age", "3d").stderr


def test_a_live_log_has_one_header_each_time_once_and_the_run(run_dir, plant, run_cli):
    for end in (46, 47, 47, 48, 49, 49):  # one forecast is for midnight, which alone could be written as a bare date
        plant[:end].to_csv("live.csv", index=False)
        assert run_cli("predict", "runs/plant", "live.csv", "--last", 1, "-o", "log.csv", "--append").exit_code == 0
    log = pd.read_csv("log.csv", parse_dates=["time"])
    assert list(log.time) == list(plant.time[46:50])
    assert_allclose(log.level_pred, pd.read_csv(run_dir / "predictions.csv").level_pred[46:50], rtol=1e-7)
    assert set(log.run) == {f"plant/{run_dir.name}"}


def test_a_time_that_could_not_be_predicted_is_logged_again_once_it_can(run_dir, plant, run_cli):
    for start in (10, 0, 10, 0):
        plant[start:20].to_csv("live.csv", index=False)
        run_cli("predict", run_dir, "live.csv", "-o", "log.csv", "--append")
    log = pd.read_csv("log.csv", parse_dates=["time"])
    assert sorted(log.dropna(subset="level_pred").time) == list(plant.time[3:21])
    assert len(log) == 18 + 2 * 3


def test_without_times_a_file_may_grow_or_roll_over(plant, write_config, train_model, run_cli):
    run = train_model(write_config(plant[["feed", "level"]], window={"length": 3, "adapt": False}))
    for start, end in ((0, 20), (0, 20), (0, 21), (1, 22), (1, 22)):
        plant[start:end].to_csv("live.csv", index=False)
        run_cli("predict", run, "live.csv", "--last", 1, "-o", "log.csv", "--append")
    assert_allclose(
        pd.read_csv("log.csv").level_pred, pd.read_csv(run / "predictions.csv").level_pred[20:23], rtol=1e-7
    )


def test_a_numeric_time_that_is_called_row_still_identifies_a_line(plant, write_config, train_model, run_cli):
    plant = plant.drop(columns="time").assign(row=plant.index / 2)
    run = train_model(write_config(plant, data={"time": "row", "target": "level"}, window={"length": 3}))
    for end in (20, 21, 21, 22):
        plant[end - 5 : end].to_csv("live.csv", index=False)
        run_cli("predict", run, "live.csv", "--last", 1, "-o", "log.csv", "--append")
    assert list(pd.read_csv("log.csv").row_) == [10, 10.5, 11]


def test_groups_and_steps_at_one_time_are_each_logged(plant, write_config, train_model, run_cli):
    two_groups = pd.concat([plant.assign(line="=a"), plant.assign(line="007")])
    run = train_model(
        write_config(two_groups, data={"group": "line", "target": "level"}, window={"length": 2, "steps": 2})
    )
    expected = len(parse_csv(run_cli("predict", run, "task.csv").stdout))
    for _ in range(2):
        run_cli("predict", run, "task.csv", "-o", "log.csv", "--append")
        assert len(pd.read_csv("log.csv")) == expected


def test_concurrent_appends_lose_no_line(run_dir, plant, tmp_path, run_cli):
    model = psoreg.load(run_dir)
    table = model.predict(plant)[10:26]
    for end in range(10, 26):
        plant[:end].to_csv(f"{end}.csv", index=False)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda end: psoreg.predict(run_dir, f"{end}.csv", "log.csv", last=2, append=True), range(11, 26)))
    assert sorted(pd.read_csv(tmp_path / "log.csv").row) == list(table.row)


@pytest.mark.parametrize("content", [b"a,b\n1,2\n", b"\xff\xfe\x00", b'"unclosed\n'])
def test_appending_to_some_other_file_is_refused(content, run_dir, run_cli):
    Path("log.csv").write_bytes(content)
    result = run_cli("predict", run_dir, "plant.csv", "-o", "log.csv", "--append")
    assert (result.exit_code, Path("log.csv").read_bytes()) == (2, content)
    assert "not a log of these predictions" in result.stderr


@pytest.mark.parametrize(
    "arguments", [["--append"], ["--append", "-o", "log.xlsx"], ["-o", "out.xls"], ["--last", "0"]]
)
def test_invalid_options_exit_2(arguments, run_dir, run_cli):
    assert run_cli("predict", run_dir, "plant.csv", *arguments).exit_code == 2


def test_last_forecasts_of_a_long_file_equal_those_of_the_full_prediction(run_dir, plant):
    rows = pd.concat([plant] * 60).assign(time=pd.date_range("2024-01-01", periods=60 * len(plant), freq="h"))
    model = psoreg.load(run_dir)
    actual = model.predict(rows, last=3)
    expected = model.predict(rows)[-3:]
    assert_allclose(actual.select_dtypes("number"), expected.select_dtypes("number"), rtol=1e-9)
