import json
import re
import sys

import pytest

from psoreg.formatting import format_number


@pytest.fixture
def attach_terminal(monkeypatch, capsys):
    """Make stdout and stderr a terminal that is `column_count` wide."""

    def patch_streams(column_count):
        for name, value in {"TERM": "xterm", "COLUMNS": str(column_count)}.items():
            monkeypatch.setenv(name, value)
        for stream in (sys.stdout, sys.stderr):
            monkeypatch.setattr(stream, "isatty", lambda: True)

    return patch_streams


@pytest.mark.parametrize("column_count", [50, 80])
def test_a_narrow_terminal_breaks_no_number(
    column_count, plant, write_config, run_cli, attach_terminal, no_plots, tmp_path
):
    attach_terminal(column_count)
    output = re.sub(r"\x1b\[[\d;]*m", "", run_cli("run", write_config(plant), "--jobs", 1).stdout)
    metrics = json.loads(next(tmp_path.glob("runs/*/*/metrics.json")).read_bytes())
    scores = metrics["baselines"]["persistence"]["level"]
    assert {f"{scores[key]:#.4g}" for key in ("rmse", "mae", "mape", "mbe", "rpd")} <= set(output.split())
    assert max(len(line) for line in output.splitlines()[:-1]) <= column_count


def test_a_terminal_shows_a_warning_once(plant, write_config, run_cli, attach_terminal, no_plots):
    attach_terminal(80)
    result = run_cli("run", write_config(plant[:60]), "--jobs", 1)
    assert (result.stdout + result.stderr).count("few-test-rows") == 1


def test_in_a_pipe_every_sentence_is_one_line(plant, write_config, run_cli, no_plots, tmp_path):
    lines = run_cli("run", write_config(plant[:60]), "--jobs", 1).stdout.splitlines()
    metrics = json.loads(next(tmp_path.glob("runs/*/*/metrics.json")).read_bytes())
    sentences = [
        metrics["task"],
        *metrics["verdict"],
        *(f"{finding['message']} {finding['advice']}" for finding in metrics["findings"]),
    ]
    assert all(any(line.endswith(sentence) for line in lines) for sentence in sentences)


def test_the_summary_names_the_network_and_counts_in_the_singular(plant, write_config, run_cli, no_plots):
    config = write_config(plant, pso={"optimize": "none"}, split={"folds": 1}, window={"adapt": False})
    result = run_cli("run", config, "--jobs", 1)
    assert "At most 1 training," in result.stderr
    assert all(fragment in result.stdout for fragment in ("1 Elman network.", "1 training and"))
    wavelet_result = run_cli("run", config, "--jobs", 1, "--set", "window.wavelet.levels=1", "--set", "network.type=bp")
    assert "2 BP networks for 2 wavelet bands." in wavelet_result.stdout


def test_every_command_escapes_control_characters_in_names(plant, write_config, run_cli, no_plots):
    config = write_config(plant.rename(columns={"feed": "feed\x1b[2J"}))
    results = [
        run_cli("run", config, "--jobs", 1, "--dry-run"),
        run_cli("run", config, "--jobs", 1),
        run_cli("export", "runs/task", "--format", "mat", "-o", "task.mat"),
    ]
    assert all("feed\\x1b[2J" in result.stdout and "\x1b" not in result.stdout + result.stderr for result in results)


def test_large_numbers_are_formatted_without_an_exponent():
    values = [479818.6, -2920.4, 999.7, 12.345678, 0.000123456, 3e12]
    assert [format_number(value, 3) for value in values] == ["479,819", "-2,920", "1,000", "12.3", "0.000123", "3e+12"]
