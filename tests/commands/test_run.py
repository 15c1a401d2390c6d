import json
import re
from pathlib import Path

import pandas as pd
import pytest

REPRODUCIBLE_FILES = ("config.yaml", "model.json", "history.csv", "trials.csv", "predictions.csv")


def read_reproducible_files(directory):
    return {name: (directory / name).read_bytes() for name in REPRODUCIBLE_FILES}


def test_run_directory_holds_the_documented_files_and_no_temporary_files(run_dir):
    plot_names = ("convergence", "prediction", "training", "scatter", "residuals", "importance", "effects")
    plots = {f"{name}.png" for name in (*plot_names, "correlation")}
    assert {file.name for file in run_dir.iterdir()} == {
        *REPRODUCIBLE_FILES,
        *plots,
        "metrics.json",
        "report.html",
        "run.log",
    }
    metrics = json.loads((run_dir / "metrics.json").read_bytes(), parse_constant=pytest.fail)
    assert metrics["metrics"]["test"]["level"]["r2"] > 0.9
    assert metrics["cost"]["seconds"] > 0
    assert {"psoreg", "numpy", "python"} <= set(metrics["versions"])
    assert re.search("At most .* trainings(.|\n)*Finished", (run_dir / "run.log").read_text(encoding="utf-8"))


def test_the_stored_config_repeats_the_run_with_any_number_of_jobs(run_dir, train_model):
    repeated_run = train_model(run_dir / "config.yaml", "--jobs", 2)
    assert repeated_run.parent == run_dir.parent
    assert repeated_run != run_dir
    assert read_reproducible_files(repeated_run) == read_reproducible_files(run_dir)
    assert (
        read_reproducible_files(train_model(run_dir / "config.yaml", "--set", "seed=1"))["model.json"]
        != read_reproducible_files(run_dir)["model.json"]
    )


def test_the_stored_config_of_a_table_repeats_the_run(plant, write_config, train_model):
    first_run = train_model(write_config(plant.drop(columns="time").assign(kind=["a", "b"] * 120), data={"target": 2}))
    assert read_reproducible_files(train_model(first_run / "config.yaml")) == read_reproducible_files(first_run)


def test_the_summary_goes_to_standard_output_and_progress_to_standard_error(plant, write_config, run_cli, no_plots):
    result = run_cli("run", write_config(plant), "--jobs", 1)
    assert next(Path("runs/task").iterdir()).name in result.stdout
    assert result.stderr.index("At most") < result.stderr.index("best fitness")
    assert "\x1b" not in result.stdout + result.stderr


def test_json_output_is_the_metrics_and_the_run_directory(plant, write_config, run_cli, no_plots):
    document = json.loads(run_cli("run", write_config(plant), "--jobs", 1, "--json", "--out", "elsewhere").stdout)
    directory = Path(document.pop("run_dir"))
    assert directory.parent == Path("elsewhere/task").absolute()
    assert document == json.loads((directory / "metrics.json").read_bytes())


def test_quiet_prints_warnings_only(plant, write_config, run_cli, no_plots):
    result = run_cli(
        "run", write_config(plant.assign(level=plant.feed.cumsum()).drop(columns="feed")), "--jobs", 1, "-q"
    )
    assert (result.exit_code, result.stdout) == (0, "")
    assert "no-skill" in result.stderr
    assert all(line.startswith("Warning") for line in result.stderr.splitlines())


@pytest.mark.parametrize(
    ("setting", "expected_fragments"),
    [
        ("data.path=absent.csv", ["absent.csv"]),
        ("pso.swarn=5", ["pso.swarn", "'swarm'"]),
        ("split.test=0.999", ["split"]),
        ("split.test=1.5", ["split.test"]),
        ("window.length=5000", ["window.length"]),
        ("data.target=levle", ["levle", "'level'"]),
        ("data.path=stray.csv", ["row 12", "feed", "broken"]),
        ("pso", ["KEY=VALUE"]),
    ],
)
def test_bad_input_exits_2_with_one_message_and_no_directory(setting, expected_fragments, plant, write_config, run_cli):
    plant.assign(feed=plant.feed.astype(object).mask(plant.index == 10, "broken")).to_csv("stray.csv", index=False)
    result = run_cli("run", write_config(plant), "--jobs", 1, "--json", "--set", setting)
    assert (result.exit_code, result.stdout, len(result.stderr.splitlines())) == (2, "", 1), result.stderr
    assert all(fragment in result.stderr for fragment in expected_fragments), result.stderr
    assert not Path("runs").exists()


@pytest.mark.parametrize("arguments", [["absent.yaml"], ["task.yaml", "--out", "task.csv"], ["task.yaml", "--jbos"]])
def test_invalid_arguments_exit_2(arguments, plant, write_config, run_cli):
    write_config(plant)
    result = run_cli("run", "--jobs", 1, *arguments)
    assert result.exit_code == 2
    assert arguments[-1] in result.stderr


def test_dry_run_writes_nothing_and_its_estimate_is_an_upper_bound(plant, write_config, run_cli, train_model):
    config = write_config(plant)
    assert re.search("trainings, .* s and .* GB", run_cli("run", config, "--jobs", 1, "--dry-run").stdout)
    estimate = json.loads(run_cli("run", config, "--jobs", 1, "--dry-run", "--json").stdout)["estimate"]
    assert not Path("runs").exists()
    assert (
        0
        < json.loads((train_model(config) / "metrics.json").read_bytes())["cost"]["trainings"]
        <= estimate["trainings"]
    )


def test_a_job_that_cannot_fit_in_memory_is_refused(plant, write_config, run_cli):
    config = write_config(plant, network={"hidden": 1000, "hidden2": 1000}, trainer={"algorithm": "lm"})
    result = run_cli("run", config, "--jobs", 1)
    assert result.exit_code == 2
    assert "GB of memory" in result.stderr
    assert not Path("runs").exists()


def test_a_time_limit_shows_the_cost_first_and_finishes_with_the_best_so_far(plant, write_config, run_cli, no_plots):
    config = write_config(plant, pso={"swarm": 50, "iterations": 1000, "time_limit": 0.3})
    result = run_cli("run", config, "--jobs", 1, "--json")
    assert result.stderr.startswith("At most")
    metrics = json.loads(result.stdout)
    assert len(pd.read_csv(Path(metrics["run_dir"], "history.csv"))) < 1000
    assert metrics["metrics"]["test"]["level"]["r2"] > 0.9
    assert "time_limit" in result.stdout


def test_a_model_that_misses_require_is_kept_but_never_served(run_dir, train_model, run_cli):
    live_output = run_cli("predict", "runs/plant", "plant.csv").stdout
    rejected_run = train_model(run_dir / "config.yaml", "--set", "require.rmse=1e-9", "--set", "seed=1", status=3)
    assert run_cli("predict", "runs/plant", "plant.csv").stdout == live_output
    rejected_result = run_cli("predict", rejected_run, "plant.csv")
    assert (rejected_result.exit_code, rejected_result.stdout != live_output) == (0, True)
    assert "missed `require`" in rejected_result.stderr
    train_model(run_dir / "config.yaml", "--set", "require.r2=0.5", "--set", "seed=1")
    assert run_cli("predict", "runs/plant", "plant.csv").stdout == rejected_result.stdout


def test_an_experiment_whose_runs_all_missed_serves_nothing(plant, write_config, train_model, run_cli):
    train_model(write_config(plant, require={"r2": 0.9999999}), status=3)
    result = run_cli("predict", "runs/task", "task.csv")
    assert result.exit_code == 2
    assert "met its `require`" in result.stderr
