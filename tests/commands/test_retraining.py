"""Replacement of the live run, ownership of a name, and deletion of old runs."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from filelock import FileLock

from psoreg.store.model_file import load_model
from psoreg.store.run_directories import create_run_directory, find_live_run, list_runs

TINY_SETTINGS = {"pso": {"optimize": "none"}, "split": {"folds": 2}}


def simulate_table(row_count=200, seed=0):
    a, b, noise = np.random.default_rng(seed).normal(size=(3, row_count))
    return pd.DataFrame({"a": a, "b": b, "y": 6 + 2 * a - b + 0.1 * noise})


def shuffle_target(rows):
    return rows.assign(y=np.random.default_rng(0).permutation(rows.y))


@pytest.fixture
def live_directory(write_config, train_model):
    return train_model(write_config(simulate_table(), data={"target": "y"}, **TINY_SETTINGS))


def read_metrics(run_directory):
    return json.loads((run_directory / "metrics.json").read_bytes())


@pytest.mark.parametrize(
    ("rows", "reason"),
    [
        (simulate_table().assign(b=np.nan), "lost the input b"),
        (simulate_table()[:25], "lacks the newest"),
        (shuffle_target(simulate_table()), "no skill for y"),
        (
            simulate_table().assign(b=lambda rows: rows.b.where(rows.index < 194, 1000 * rows.b)),
            "b changes its scale at row",
        ),
    ],
    ids=["empty input", "cut", "scrambled", "unit change"],
)
def test_a_bad_retrain_is_held_back_until_it_is_accepted(rows, reason, live_directory, run_cli, train_model):
    rows.to_csv("task.csv", index=False)
    result = run_cli("run", "task.yaml", "--jobs", 1, "--quiet")
    assert (result.exit_code, reason in result.stderr, "--accept" in result.stderr) == (3, True, True), result.stderr
    assert "against the live model's" in result.stderr
    assert find_live_run(live_directory.parent) == live_directory
    assert "is held back" in run_cli("predict", list_runs(live_directory.parent)[0], "task.csv").stderr
    assert train_model("task.yaml", "--accept") == find_live_run(live_directory.parent)


def test_new_rows_a_changed_process_and_a_changed_config_go_live(live_directory, train_model):
    simulate_table(260, seed=1).to_csv("task.csv", index=False)
    assert train_model("task.yaml") == find_live_run(live_directory.parent)
    simulate_table().assign(y=lambda rows: 3 * rows.y).to_csv("task.csv", index=False)  # thrice the error, yet better
    assert train_model("task.yaml") == find_live_run(live_directory.parent)
    assert train_model("task.yaml", "--set", "data.inputs=[b]") == find_live_run(live_directory.parent)


@pytest.mark.parametrize("has_times", [True, False])
@pytest.mark.parametrize("window", [None, {"length": 2, "horizon": 0}], ids=["table", "series"])
def test_both_models_are_scored_on_the_rows_since_training(has_times, window, write_config, train_model):
    rows = simulate_table(240).assign(z=lambda rows: rows.a + simulate_table(240, seed=1).b / 2)
    if has_times:
        rows.insert(0, "time", pd.date_range("2024-01-01", periods=240, freq="h"))
    sections = {"window": window} if window else {"network": {"type": "bp"}}
    sections |= {"data": {"target": ["y", "z"]}, "pso": TINY_SETTINGS["pso"], "split": {"test": 0, "folds": 2}}
    first_run = train_model(write_config(rows[:200], **sections))
    comparison = read_metrics(train_model(write_config(rows[40:], **sections)))["live_comparison"]

    predictions = load_model(first_run / "model.json").predict(rows[40:])[160:200]
    assert (read_metrics(first_run)["live_comparison"], comparison["run"]) == (None, first_run.name)
    for target, scores in comparison["targets"].items():
        expected_rmse = np.sqrt(np.mean((predictions[f"{target}_pred"] - predictions[target]) ** 2))
        assert (scores["n"], scores["live_rmse"]) == (40, pytest.approx(expected_rmse, rel=1e-4))
    assert list(comparison["targets"]) == ["y", "z"]


def test_a_short_history_of_a_changed_process_goes_live(live_directory, train_model):
    simulate_table(60, seed=1).assign(y=lambda rows: rows.y + 3 * rows.b).to_csv("task.csv", index=False)
    scores = read_metrics(train_model("task.yaml"))["live_comparison"]["targets"]["y"]
    assert (scores["n"], scores["live_rmse"]) == (60, pytest.approx(3, rel=0.25))


def test_without_unseen_rows_the_validation_errors_are_compared(write_config, train_model):
    sections = {"data": {"target": "y"}, "pso": TINY_SETTINGS["pso"], "split": {"test": 0, "folds": 2}}
    train_model(write_config(simulate_table(), **sections))
    noisy = simulate_table().assign(y=lambda rows: rows.y + simulate_table(seed=5).a)
    assert (
        "validation RMSE for y rose"
        in read_metrics(train_model(write_config(noisy, **sections), status=3))["held_back"][0]
    )


def test_a_dated_export_is_new_data_and_another_table_a_new_task(live_directory, train_model):
    simulate_table()[:25].to_csv("june.csv", index=False)
    train_model("task.yaml", "--set", "data.path=june.csv", status=3)
    simulate_table(seed=1).drop(columns="b").to_csv("july.csv", index=False)
    assert (
        "lost the input b"
        in read_metrics(train_model("task.yaml", "--set", "data.path=july.csv", status=3))["held_back"][0]
    )
    simulate_table()[:25].rename(columns={"a": "c", "b": "d"}).to_csv("other.csv", index=False)
    train_model("task.yaml", "--set", "data.path=other.csv")


def test_a_live_run_that_recorded_no_origin_is_protected_too(live_directory, train_model):
    metrics = json.loads((live_directory / "metrics.json").read_bytes())
    del metrics["origin"], metrics["held_back"]
    (live_directory / "metrics.json").write_text(json.dumps(metrics))
    simulate_table()[:25].to_csv("task.csv", index=False)
    train_model("task.yaml", status=3)
    train_model("task.yaml", "--set", "seed=1")


def test_two_configs_on_different_data_cannot_share_a_name(write_config, train_model, run_cli):
    for line_number in (1, 2):
        write_config(simulate_table(seed=line_number), "config", **TINY_SETTINGS)
        Path(f"line{line_number}").mkdir()
        for file in ("config.yaml", "config.csv"):
            shutil.move(file, f"line{line_number}")
    first_run = train_model("line1/config.yaml")
    train_model(first_run / "config.yaml")
    result = run_cli("run", "line2/config.yaml", "--jobs", 1)
    assert (result.exit_code, "`name`" in result.stderr, "line1" in result.stderr) == (2, True, True)
    train_model("line2/config.yaml", "--set", "name=two")
    Path("line1").rename("moved")
    train_model("moved/config.yaml")
    assert len(list_runs(first_run.parent)) == 3


def test_keep_preserves_the_live_run_a_locked_run_and_other_directories(live_directory, train_model):
    older = shutil.copytree(live_directory, live_directory.with_name("2020-01-01T00-00-00.000Z"))
    abandoned = create_run_directory(live_directory.parent)
    running = create_run_directory(live_directory.parent)
    compared = create_run_directory(live_directory.parent, "compare-")
    simulate_table()[:25].to_csv("task.csv", index=False)
    with FileLock(running / "unfinished.lock"):
        rejected_runs = [train_model("task.yaml", "--keep", 2, status=3) for _ in range(3)]
    assert set(live_directory.parent.iterdir()) == {live_directory, running, compared, *rejected_runs[1:]}
    assert not older.exists() and not abandoned.exists()


def test_a_worse_trial_under_the_same_name_goes_live_with_a_warning(live_directory, run_cli):
    assert "replaces-better" not in run_cli("run", "task.yaml", "--jobs", 1, "--set", "seed=1").stderr
    result = run_cli("run", "task.yaml", "--jobs", 1, "--set", "data.inputs=[a]", "--quiet")
    assert (result.exit_code, "against the live model's" in result.stderr, "[replaces-better]" in result.stderr) == (
        0,
        True,
        True,
    )
