"""The examples in the docs, on the shipped configs with a tiny search."""

import re
import runpy
import shlex
import shutil
import subprocess
from pathlib import Path

import pandas as pd
import pytest
from pytest import approx

ROOT = Path(__file__).parents[2]
GENERATOR = runpy.run_path(str(ROOT / "docs/generate_examples.py"))


def read_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text("utf-8"), re.DOTALL)


@pytest.fixture
def quick_cli(run_cli, quick_settings):
    """Call the command line, with a tiny search if the command trains."""
    tiny_settings = quick_settings | {"network.ensemble": 1, "split.folds": 2}

    def run_command(command, *arguments):
        explicit_keys = {str(argument).partition("=")[0] for argument in arguments}
        settings = [f"--set={key}={value}" for key, value in tiny_settings.items() if key not in explicit_keys]
        return run_cli(command, *settings * (command in ("run", "compare")), *arguments)

    return run_command


@pytest.fixture
def run_page_commands(quick_cli, no_plots, monkeypatch):
    """Save a page's configs and run its commands in a copy of the checkout's samples."""
    monkeypatch.setattr("psoreg.workers.machine.get_default_job_count", lambda: 1)
    monkeypatch.setattr("psoreg.workflows.compare.write_comparison", lambda *_: [])
    for directory in ("configs", "data"):
        shutil.copytree(ROOT / directory, directory)

    def run_page(page):
        statuses = []
        output = ""
        for step in GENERATOR["STEP_PATTERN"].finditer((ROOT / "docs" / page).read_text("utf-8")):
            if step["config"]:
                Path(step["name"]).write_text(step["config"], encoding="utf-8")
            elif step["selection"]:
                assert GENERATOR["extract_excerpt"](output, step["selection"])
            output = "" if step["commands"] else output
            for line in (step["commands"] or "").replace("\\\n", "").splitlines():
                program, *arguments = shlex.split(line, comments=True)
                if program == "psoreg":
                    result = quick_cli(*arguments)
                    output += result.stdout + result.stderr
                    statuses.append(result.exit_code)
                    assert result.exit_code == (3 if step["fails"] else 0), result.stderr
                elif program != "python3":
                    output += subprocess.run(line, shell=True, check=True, stdout=subprocess.PIPE, text=True).stdout
        assert statuses

    return run_page


@pytest.mark.parametrize("page", ["commands.md", "compare.md"])
def test_a_pages_commands_work_and_it_names_every_file(page, run_page_commands):
    run_page_commands(page)
    text = (ROOT / "docs" / page).read_text("utf-8")
    assert not [file.name for file in Path("runs").glob("*/*/*") if f"`{file.name}`" not in text]


@pytest.mark.parametrize("page", ["../README.md", "../README.zh.md", "matlab.md"])
def test_a_quick_starts_commands_and_configs_work(page, run_page_commands, quick_cli):
    run_page_commands(page)
    for config in read_code_blocks(page, "yaml"):
        Path("example.yaml").write_text(config, encoding="utf-8")
        assert quick_cli("run", "example.yaml").exit_code == 0


@pytest.mark.parametrize("page", GENERATOR["GUIDES"])
def test_a_guides_commands_print_the_lines_that_it_shows(page, run_page_commands):
    if page == "thesis.md":
        pytest.importorskip("sklearn")
    if page == "soft-sensor-in-c.md" and not shutil.which("cc"):
        pytest.skip("no C compiler is installed")
    run_page_commands(page)


def test_an_excerpt_marks_what_it_leaves_out():
    output = "Task a\nFile b\n\nTable\n1 2  \n\nEnd\n"
    assert GENERATOR["extract_excerpt"](output, "Task; Table..; End") == "Task a\n...\nTable\n1 2\n\nEnd"
    assert GENERATOR["extract_excerpt"](output, "Task..File") == "Task a\nFile b"
    with pytest.raises(SystemExit, match="No line starts with 'Cost'"):
        GENERATOR["extract_excerpt"](output, "Cost")


@pytest.mark.parametrize("config", sorted(ROOT.glob("configs/*.yaml")), ids=lambda path: path.name)
def test_a_sample_config_gives_a_plan(config, run_cli):
    assert "Task: " in run_cli("run", config, "--dry-run").stdout


def test_the_wavelet_example(run_page_commands, run_cli):
    Path("bands.yaml").write_text(read_code_blocks("forecasting.md", "yaml")[-1])
    assert "predicts oxygen" in run_cli("run", "bands.yaml", "--dry-run").stdout


@pytest.mark.parametrize(
    "command, page",
    [(command, "commands") for command in ("init", "run", "predict", "monitor", "export")]
    + [("compare", "compare"), ("backtest", "backtest"), ("optimize", "effects-and-optimize")],
)
def test_every_option_is_documented(command, page, run_cli):
    options = set(re.findall(r"--[a-z-]+", run_cli(command, "--help").stdout)) - {"--help", "--output"}
    assert options <= set(re.findall(r"--[a-z-]+", (ROOT / f"docs/{page}.md").read_text("utf-8")))


@pytest.fixture
def expected_forecast(run_page_commands, quick_cli):
    """Run the commands of the page on exports, and return the expected forecast."""
    pytest.importorskip("onnxruntime")
    quick_cli("run", "configs/elman.yaml")
    run_page_commands("export-and-python.md")
    quick_cli("predict", "runs/elman", "data/boiler.csv", "--last", 1, "-o", "last.csv")
    return pd.read_csv("last.csv")["oxygen_pred"].item()


def test_the_python_examples(expected_forecast, quick_settings):
    pytest.importorskip("sklearn")
    namespace = {}
    for code in [*read_code_blocks("export-and-python.md", "python"), *read_code_blocks("python.md", "python")]:
        code = code.replace("swarm=6", "swarm=2, epochs=10, final_epochs=20")
        exec(code.replace('"pso.swarm": 6', repr(quick_settings)[1:-1]), namespace)
    assert namespace["outputs"][0, 0] == approx(expected_forecast)
    assert namespace["prediction"].item() == approx(expected_forecast, rel=1e-4)
    assert namespace["table"]["yield_pred"].notna().all()


@pytest.mark.skipif(not shutil.which("octave-cli"), reason="Octave is not installed")
def test_the_matlab_example(expected_forecast):
    code = "".join(read_code_blocks("export-and-python.md", "matlab")) + "assert(outputs(1), y, 1e-9);"
    result = subprocess.run(["octave-cli", "--norc", "--eval", f"{code}printf('%.12g', y)"], capture_output=True)
    assert float(result.stdout.splitlines()[-1]) == approx(expected_forecast), result.stderr
