"""Real processes, in the environment of a cron job."""

import os
import pickle
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd
import psutil
import pytest

from psoreg.network import cache
from psoreg.store.run_directories import create_run_directory, list_runs

PSOREG_COMMAND = [sys.executable, "-m", "psoreg"]
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and terminals")


def list_imported_modules(code):
    script = f"import atexit, sys; atexit.register(lambda: print(*sys.modules, file=sys.stderr)); {code}"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    return set(result.stderr.split())


def test_commands_import_only_what_they_need(run_dir, tmp_path):
    format_script = "from psoreg.cli import main; sys.argv[1:] = {}; main()".format
    assert not list_imported_modules("import psoreg") & {"numpy", "pydantic", "typer"}
    assert not list_imported_modules(format_script(["--help"])) & {"numpy", "pydantic", "rich"}
    predict_modules = list_imported_modules(format_script(["predict", str(run_dir), str(tmp_path / "plant.csv")]))
    assert "pandas" in predict_modules
    assert not predict_modules & {"numba", "scipy", "matplotlib", "openpyxl", "rich"}


@posix_only
@pytest.mark.parametrize("signal_name", ["SIGKILL", "SIGTERM", "SIGINT"])
def test_a_signal_leaves_the_last_good_model_and_a_run_to_resume(signal_name, run_dir, run_cli):
    expected_output = run_cli("predict", "runs/plant", "plant.csv").stdout
    command = [
        *PSOREG_COMMAND,
        "run",
        run_dir / "config.yaml",
        "--set",
        "pso.iterations=100000",
        "--jobs",
        "2",
        "--quiet",
    ]
    restore_sigint = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, text=True, process_group=0, preexec_fn=restore_sigint
    ) as process:
        while sum(file.read_text().count("\n") for file in run_dir.parent.glob("*/unfinished.jsonl")) < 3:
            assert process.poll() is None
            time.sleep(0.02)
        assert len(psutil.Process(process.pid).children()) == 2
        (os.killpg if signal_name == "SIGINT" else os.kill)(process.pid, signal.Signals[signal_name])
        _, stderr = process.communicate(timeout=60)  # returns after the workers, which share the pipe, have exited
    if signal_name == "SIGKILL":
        assert stderr == ""
    else:
        assert (process.returncode, len(stderr.splitlines())) == (1, 1)
        assert f"Stopped by {signal_name}" in stderr
    assert run_cli("predict", "runs/plant", "plant.csv").stdout == expected_output


@posix_only
def test_concurrent_runs_with_no_home_an_ascii_locale_and_closed_pipes(plant, write_config, tmp_path):
    config = write_config(plant.rename(columns={"level": "液位"}), data={"target": "液位"})
    env = {"LANG": "C", "LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    options = {"cwd": tmp_path, "env": env, "stdin": subprocess.DEVNULL}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    command = [*PSOREG_COMMAND, "run", config, "--jobs", "1", "--resume"]
    with subprocess.Popen(command, **options, **pipes) as closed_pipe_run:
        closed_pipe_run.stdout.close()
        closed_pipe_run.stderr.close()
        open_pipe_run = subprocess.run(command, **options, **pipes)
    assert (open_pipe_run.returncode, closed_pipe_run.returncode) == (0, 0), open_pipe_run.stderr
    assert "液位" in open_pipe_run.stdout.decode()
    first, second = (file.read_bytes() for file in tmp_path.glob("runs/task/*/model.json"))
    assert first == second

    with subprocess.Popen(
        [*PSOREG_COMMAND, "predict", "runs/task", "task.csv"], **options, **pipes
    ) as closed_pipe_predict:
        closed_pipe_predict.stdout.close()
        assert (closed_pipe_predict.stderr.read(), closed_pipe_predict.wait()) == (b"", 0)


def test_concurrently_created_directories_are_distinct(tmp_path):
    with ThreadPoolExecutor(8) as pool:
        directories = list(pool.map(create_run_directory, [tmp_path] * 40))
    create_run_directory(tmp_path, prefix="compare-")
    assert list_runs(tmp_path) == sorted(directories, reverse=True)
    assert len(set(directories)) == 40


@pytest.fixture
def read_only_install(tmp_path, monkeypatch):
    """An installation and a home in which no directory can be created, even by root."""
    for name in (*cache._KERNEL_SOURCE_FILES, "__pycache__"):
        (tmp_path / name).touch()
    monkeypatch.setattr(cache, "_PACKAGE_DIRECTORY", tmp_path)
    monkeypatch.setattr(cache, "_get_cache_directory", cache._get_cache_directory.__wrapped__)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "kernels.py"))
    monkeypatch.delenv("NUMBA_CACHE_DIR", raising=False)
    return tmp_path


def test_kernel_cache_falls_back_to_a_private_temporary_directory(read_only_install):
    directory = cache._get_cache_directory()
    assert directory.parent.parent == read_only_install
    assert os.name != "posix" or directory.parent.stat().st_mode & 0o077 == 0
    assert cache.is_cache_empty()
    (directory / "network").mkdir()
    (directory / "network/kernels.sweep-1.py311.1.nbc").write_bytes(pickle.dumps("code"))
    assert not cache.is_cache_empty()
    (read_only_install / "simd.py").write_text("changed")
    assert cache.is_cache_empty()


def test_compiling_is_announced_unless_quiet(run_dir, run_cli, no_plots, monkeypatch):
    arguments = ["run", run_dir / "config.yaml", "--jobs", 1]
    assert "Compiling" not in run_cli(*arguments).stderr
    monkeypatch.setattr("psoreg.workflows.run.is_cache_empty", lambda: True)
    assert "Compiling" in run_cli(*arguments).stderr
    quiet = run_cli(*arguments, "--quiet")
    assert (quiet.exit_code, quiet.stdout, quiet.stderr) == (0, "", "")


def test_a_terminal_gets_a_bar_with_best_fitness_and_time_left(capsys, monkeypatch):
    from psoreg.cli.progress import show_progress
    from psoreg.fitting.search_log import Progress

    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    clock = iter([100, 130])
    monkeypatch.setattr("psoreg.cli.progress.monotonic", lambda: next(clock))
    with show_progress(quiet=False) as on_progress:
        on_progress(Progress("settings", 0.25, 0.5))
        on_progress(Progress("settings", 0.5, 0.125))
    output = capsys.readouterr().err
    assert "━" in output
    assert "50%, best fitness 0.125, 0:01:00 left" in output


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_predictions_that_do_not_fit_on_the_disk_are_an_error(run_dir, tmp_path):
    with Path("/dev/full").open("wb") as full:
        command = [*PSOREG_COMMAND, "predict", run_dir, tmp_path / "plant.csv", "--last", "1"]
        result = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert (result.returncode, len(result.stderr.splitlines())) == (1, 1)
    assert "standard output: No space left" in result.stderr


def test_the_documented_crontab_works(plant, quick_settings, run_cli, no_plots):
    page = (Path(__file__).parents[2] / "docs/cron.md").read_text(encoding="utf-8")
    Path("boiler.yaml").write_text(page.split("```yaml\n")[1].split("```")[0], encoding="utf-8")
    rows = plant.rename(columns={"level": "oxygen"})
    rows["time"] = pd.date_range(end=pd.Timestamp.now().floor("h"), periods=len(rows), freq="h")
    commands = [line.split("&& psoreg ")[1].split() for line in page.splitlines() if "&& psoreg " in line]
    retrain, predict, monitor = commands
    tiny_settings = [f"--set={key}={value}" for key, value in quick_settings.items()]
    rows[:-15].to_csv("history.csv", index=False)
    results = [run_cli(*retrain, *tiny_settings, "--jobs", 1)]
    for end in range(len(rows) - 15, len(rows)):
        rows[:end].to_csv("live.csv", index=False)
        results.append(run_cli(*predict))
    results += [run_cli(*predict), run_cli(*monitor)]
    assert {(result.exit_code, result.stdout, result.stderr) for result in results} == {(0, "", "")}
    assert len(Path("forecasts.csv").read_text().splitlines()) == 16
    assert "shows no clear decline" in Path("health.html").read_text("utf-8")
    [trial] = (line.split()[1:] for line in page.splitlines() if "boiler-trial" in line)
    assert run_cli(*trial, *tiny_settings, "--jobs", 1).exit_code == 0
    assert sorted(run.parent.name for run in Path("runs").glob("*/*")) == ["boiler", "boiler-trial"]


def test_corrupt_cache_files_are_deleted(read_only_install):
    directory = cache._get_cache_directory() / "network"
    directory.mkdir()
    valid_content = pickle.dumps(list(range(99)))
    for name, content in {
        "whole.nbc": valid_content,
        "empty.nbi": b"",
        "cut.nbc": valid_content[:20],
        "zeros.nbc": bytes(99),
    }.items():
        (directory / name).write_bytes(content)
    cache._get_cache_directory()
    assert [file.name for file in directory.iterdir()] == ["whole.nbc"]
