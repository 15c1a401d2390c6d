import errno
import json
import os
import re
from itertools import count
from pathlib import Path

import pytest
from filelock import FileLock

from psoreg.cli.app import SignalInterrupt
from psoreg.store.journal import OpenRun

RESULT_FILES = ("model.json", "history.csv", "trials.csv", "predictions.csv")


def read_results(directory):
    metrics = json.loads((directory / "metrics.json").read_bytes())
    return [metrics["metrics"], metrics["cost"]["epochs"], *((directory / name).read_bytes() for name in RESULT_FILES)]


@pytest.fixture
def config(plant, write_config):
    return write_config(plant, pso={"iterations": 6})


@pytest.fixture
def interrupt_run(run_cli, monkeypatch):
    """Stop a run after it has recorded `round_count` rounds, and return its directory."""

    def run_until_stopped(config, round_count, *arguments):
        round_counter = count(1)

        def record_then_stop(run, entry, record=OpenRun.record_round):
            record(run, entry)
            if next(round_counter) == round_count:
                raise SignalInterrupt("SIGTERM")

        with monkeypatch.context() as patch:
            patch.setattr(OpenRun, "record_round", record_then_stop)
            assert run_cli("run", config, "--jobs", 1, *arguments).exit_code == 1
        return max(Path("runs").glob("*/*")).absolute()

    return run_until_stopped


@pytest.mark.parametrize(("optimize", "round_count"), [("hyperparameters", 4), ("weights", 4), ("both", 9)])
def test_resumed_run_equals_an_uninterrupted_run(
    optimize, round_count, plant, write_config, interrupt_run, train_model, run_cli
):
    config = write_config(plant, pso={"iterations": 6, "optimize": optimize})
    interrupted_run = interrupt_run(config, round_count)
    assert "unfinished" in run_cli("predict", interrupted_run, "task.csv").stderr
    assert train_model(config, "--resume") == interrupted_run
    assert f"after {round_count} finished iterations" in (interrupted_run / "run.log").read_text(encoding="utf-8")
    assert read_results(interrupted_run) == read_results(train_model(config))


def test_resuming_twice_after_a_truncated_line_repeats_no_finished_iteration(
    config, interrupt_run, train_model, monkeypatch
):
    uninterrupted_run = train_model(config)
    interrupted_run = interrupt_run(config, 3)
    journal = interrupted_run / "unfinished.jsonl"
    journal.write_bytes(journal.read_bytes()[:-9])
    assert interrupt_run(config, 3, "--resume") == interrupted_run
    rounds = []
    monkeypatch.setattr(OpenRun, "record_round", lambda run, entry: rounds.append(entry))
    assert read_results(train_model(config, "--resume")) == read_results(uninterrupted_run)
    assert len(rounds) == 7 - (2 + 3)


@pytest.mark.parametrize("change", ["data", "settings"])
def test_resume_after_a_change_warns_and_starts_a_new_run(change, config, plant, interrupt_run, run_cli, no_plots):
    interrupted_run = interrupt_run(config, 3)
    if change == "data":
        plant[1:].to_csv("task.csv", index=False)
    result = run_cli("run", config, "--jobs", 1, "--resume", "--set", f"pso.c1={1.4 if change == 'settings' else 1.5}")
    assert result.exit_code == 0
    assert change in result.stderr.splitlines()[0]
    assert "changed" in result.stderr.splitlines()[0]
    assert [file.parent != interrupted_run for file in Path("runs").absolute().glob("*/*/metrics.json")] == [True]


def test_resume_without_an_unfinished_run_warns_and_starts_a_new_run(run_dir, run_cli, no_plots):
    result = run_cli("run", run_dir / "config.yaml", "--jobs", 1, "--resume")
    assert result.stderr.startswith("Nothing to resume")
    assert len(list(run_dir.parent.glob("*/metrics.json"))) == 2


def test_locked_run_is_not_modified(config, interrupt_run, train_model):
    locked_run = interrupt_run(config, 3)
    with FileLock(locked_run / "unfinished.lock"):
        original_contents = {file: file.read_bytes() for file in locked_run.iterdir() if file.suffix != ".lock"}
        new_run = train_model(config, "--resume")
        assert {file: file.read_bytes() for file in locked_run.iterdir() if file.suffix != ".lock"} == original_contents
    assert "still running" in (new_run / "run.log").read_text(encoding="utf-8")


def test_full_disk_at_any_write_loses_nothing(run_dir, run_cli, train_model, monkeypatch):
    expected_output = run_cli("predict", "runs/plant", "plant.csv").stdout
    arguments = [run_dir / "config.yaml", "--set", "seed=1", "--resume"]
    for allowed_write_count in count():
        write_counter = count()

        def fsync(descriptor, allowed_write_count=allowed_write_count, write_counter=write_counter):
            if next(write_counter) >= allowed_write_count:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

        with monkeypatch.context() as patch:
            patch.setattr(os, "fsync", fsync)
            result = run_cli("run", *arguments, "--jobs", 1, "--json")
        if result.exit_code == 0:
            break
        assert result.exit_code == 1
        assert re.search("Error: runs.*Free some space", result.stderr)
        assert run_cli("predict", "runs/plant", "plant.csv").stdout == expected_output
    assert allowed_write_count > 5
    assert read_results(Path(json.loads(result.stdout)["run_dir"])) == read_results(train_model(*arguments))
