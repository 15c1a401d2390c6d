import json
import runpy
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import psoreg
from psoreg.evaluation.degradation import compute_reference_metrics, detect_degradation
from psoreg.store.model_file import save_model

ROOT = Path(__file__).parents[2]
TRAINING_ROW_COUNT = 400


def simulate_sensor(row_count=600, has_dates=True):
    feed, heat, noise = np.random.default_rng(0).normal(size=(3, row_count))
    table = pd.DataFrame({"feed": feed, "<i>heat": heat, "y": 50 + 2 * feed - heat + 0.2 * noise})
    return table.assign(time=pd.date_range("2024-01-01", periods=row_count, freq="h")) if has_dates else table


@pytest.fixture(scope="module")
def run_directories(tmp_path_factory):
    """The run directories of two soft sensors, keyed by whether the data has dates."""
    directory = tmp_path_factory.mktemp("monitored")
    directories = {}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("psoreg.report.run.write_report", lambda *_: [])
        for has_dates in (True, False):
            simulate_sensor(has_dates=has_dates)[:TRAINING_ROW_COUNT].to_csv(directory / "history.csv", index=False)
            config = {"name": has_dates + 0, "data": {"path": directory / "history.csv", "target": "y"}}
            settings = {"network.type": "bp", "pso.optimize": "none", "trainer.final_epochs": 60}
            directories[has_dates] = psoreg.run(config, settings, out=directory, jobs=1).folder
    return directories


@pytest.fixture
def monitor(run_directories, run_cli):
    def run_monitor(rows, *arguments):
        rows.to_csv("live.csv", index=False)
        return run_cli("monitor", run_directories["time" in rows], "live.csv", *arguments)

    return run_monitor


@pytest.mark.parametrize(("has_dates", "start"), [(True, 0), (False, 0), (False, 300), (False, TRAINING_ROW_COUNT)])
def test_only_rows_since_training_are_scored(has_dates, start, run_directories, monitor):
    rows = simulate_sensor(has_dates=has_dates)
    result = monitor(rows[start:], "--json")
    document = json.loads(result.stdout)
    table = psoreg.load(run_directories[has_dates]).predict(rows)[TRAINING_ROW_COUNT:]
    errors = table.y_pred - table.y
    is_covered = table.y.between(table.y_lo, table.y_hi)
    assert (result.exit_code, result.stderr, document["healthy"], document["findings"]) == (0, "", True, [])
    assert document["metrics"]["y"] == approx(
        {"n": 200, "rmse": np.sqrt(np.mean(errors**2)), "mbe": errors.mean(), "coverage": is_covered.mean()}
    )
    reference_metrics = json.loads((run_directories[has_dates] / "metrics.json").read_bytes())["metrics"]["test"]["y"]
    assert document["expected"]["y"] == {key: reference_metrics[key] for key in ("n", "rmse", "mbe", "coverage")}
    assert sum(period["n"] for period in document["periods"]["y"]) == 200


def test_quiet_is_silent_until_the_model_declines(monitor):
    rows = simulate_sensor()
    for end in (TRAINING_ROW_COUNT, TRAINING_ROW_COUNT + 5, 600):
        result = monitor(rows[:end], "--quiet", "-o", "page.html")
        assert (result.exit_code, result.stdout, result.stderr) == (0, "", "")
    rows.loc[580, "y"] = -9999
    assert json.loads(monitor(rows, "--json").stdout)["metrics"]["y"]["n"] == 199
    rows.loc[590, "y"] = 500  # one mistyped value
    assert monitor(rows, "--quiet").exit_code == 0
    rows = simulate_sensor()
    rows.loc[550:, "y"] += 0.4
    result = monitor(rows, "--quiet")
    assert (result.exit_code, result.stdout, "too low" in result.stderr) == (3, "", True)


def test_drifted_and_frozen_inputs_are_named_and_names_stay_text(monitor):
    rows = simulate_sensor()
    rows.loc[500:, "feed"] += 2
    rows.loc[500:, "<i>heat"] = 0.1
    result = monitor(rows, "--json", "-o", "page.html")
    column_by_code = {
        finding["code"]: finding["message"].split()[0] for finding in json.loads(result.stdout)["findings"]
    }
    assert (column_by_code["drifted-input"], column_by_code["frozen-input"], result.exit_code) == ("feed", "<i>heat", 3)
    page = Path("page.html").read_text("utf-8")
    assert (page.count("<svg"), "<i>" in page, "clearly declined" in page) == (3, False, True)


@pytest.mark.parametrize("has_dates", [True, False])
def test_a_log_is_scored_against_lab_values_that_came_later(has_dates, run_directories, monitor, run_cli):
    rows = simulate_sensor(has_dates=has_dates)
    rows.assign(y=np.nan).to_csv("live.csv", index=False)
    run_cli("predict", run_directories[has_dates], "live.csv", "-o", "log.csv", "--append")
    log = pd.read_csv("log.csv", parse_dates=["time"] * has_dates)
    log.assign(y_pred=rows.y + 1).to_csv("log.csv", index=False, sep=";", decimal=",", date_format="%d.%m.%Y %H:%M")
    lab_rows = rows.assign(y=rows.y.where((rows.index < TRAINING_ROW_COUNT) | (rows.index % 10 == 0)))
    result = monitor(lab_rows, "--log", "log.csv", "--json")
    assert result.exit_code == 3
    is_covered = rows.y.between(log.y_lo, log.y_hi)[TRAINING_ROW_COUNT::10]
    expected = {"n": 20, "rmse": 1, "mbe": 1, "coverage": is_covered.mean()}
    assert json.loads(result.stdout)["metrics"]["y"] == approx(expected)


@pytest.mark.parametrize("arguments", [["--log", "absent.csv"], ["--log", "live.csv"], ["-o", "live.csv"]])
def test_invalid_log_or_page_is_reported(arguments, monitor):
    result = monitor(simulate_sensor(), *arguments)
    assert (result.exit_code, len(result.stderr.splitlines())) == (2, 1)


@pytest.mark.parametrize("has_dates", [True, False])
def test_run_without_a_profile_derives_it_from_the_run_directory(has_dates, run_directories, tmp_path):
    legacy_directory = shutil.copytree(run_directories[has_dates], tmp_path / "old")
    save_model(psoreg.load(legacy_directory).model_copy(update={"profile": None}), legacy_directory / "model.json")
    rows = simulate_sensor(has_dates=has_dates)
    document = psoreg.monitor(legacy_directory, rows)
    assert (document["metrics"]["y"]["n"], document["findings"]) == (200, [])
    rows.loc[550:, "y"] += np.random.default_rng(1).normal(0, 0.4, 50)
    assert not psoreg.monitor(legacy_directory, rows)["healthy"]


def test_minimal_format_1_run_is_scored_without_a_verdict(run_cli):
    directory = ROOT / "tests/store/format1"
    result = run_cli("monitor", directory / "elman", directory / "simulated.csv")
    assert (result.exit_code, "cannot be told" in result.stdout) == (0, True)


@pytest.mark.parametrize("kind", ["normal", "correlated, 0.8"])
def test_false_alarms_are_rare_and_a_doubled_error_is_detected(kind, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    benchmark = runpy.run_path(str(ROOT / "benchmarks/monitor.py"))
    rng = np.random.default_rng(1)
    false_alarm_rate, detection_rate = np.mean(
        [benchmark["run_trial"](benchmark["ERROR_SAMPLERS"][kind], rng, 200, 24) for _ in range(100)], axis=0
    )
    assert false_alarm_rate <= 0.05
    assert detection_rate >= 0.9


def test_large_bias_is_detected_despite_autocorrelated_reference_errors():
    autocorrelated_errors = np.sin(np.arange(100) / 30)
    row_indices = np.arange(100)
    reference_metrics = compute_reference_metrics(autocorrelated_errors, row_indices, 0.7)
    assert detect_degradation(autocorrelated_errors, row_indices, reference_metrics) is None
    assert detect_degradation(autocorrelated_errors + 10, row_indices, reference_metrics).bias == approx(10.8, abs=0.3)


def test_log_is_joined_to_measurements_by_group_and_step(plant, write_config, train_model, run_cli):
    two_groups = pd.concat([plant.assign(line="007"), plant.assign(line="=b", level=plant.level + 5)])
    sections = {"data": {"group": "line", "target": "level"}, "window": {"length": 2, "steps": 2}}
    run = train_model(write_config(two_groups[two_groups.index < 200], pso={"optimize": "none"}, **sections))
    two_groups.to_csv("live.csv", index=False)
    psoreg.predict(run, "live.csv", "log.csv", append=True)
    Path("log.csv").write_text(Path("log.csv").read_text().replace(",007,", ",7,"))
    recomputed, logged = (psoreg.monitor(run, "live.csv", log=log)["metrics"]["level"] for log in (None, "log.csv"))
    assert logged == approx(recomputed)
    assert logged["n"] == 40 * 2 * 2


@pytest.mark.parametrize(("shifted_count", "status"), [(6, 3), (1, 0)])
def test_few_large_errors_are_detected_but_one_outlier_is_not(shifted_count, status, monitor):
    rows = simulate_sensor()[: TRAINING_ROW_COUNT + 6]
    rows.loc[TRAINING_ROW_COUNT : TRAINING_ROW_COUNT + shifted_count - 1, "y"] += 3
    assert monitor(rows, "--quiet").exit_code == status
