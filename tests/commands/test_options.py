"""Every option and argument is obeyed or refused."""

import pandas as pd
import pytest
from typer.main import get_command

import psoreg
from psoreg.cli.app import app
from psoreg.config import load_config, parse_settings
from psoreg.errors import ConfigError, UsageError

SINGLE_VALUED_OPTIONS = [
    (name, param.opts)
    for name, command in get_command(app).commands.items()
    for param in command.params
    if param.param_type_name == "option" and not (param.multiple or param.is_flag)
]


def test_every_single_valued_option_rejects_a_second_value(run_cli):
    assert ("optimize", ["--at"]) in SINGLE_VALUED_OPTIONS
    for command, aliases in SINGLE_VALUED_OPTIONS:
        result = run_cli(command, f"{aliases[0]}=1", aliases[-1], "2")
        assert result.exit_code == 2
        assert f"{aliases[0]} takes one value, but is given both '1' and '2'" in result.stderr


def test_repeating_the_same_value_or_a_flag_is_accepted(run_cli, run_dir):
    result = run_cli("predict", run_dir, "plant.csv", "--last", 2, "--last=2", "-o", "log.csv", "--append", "--append")
    assert (result.exit_code, len(pd.read_csv("log.csv"))) == (0, 2)


@pytest.mark.parametrize(
    "arguments",
    [
        ["pso.swarm=5", "seed=1", "pso.swarm=6"],
        ["pso.swarm=5", "pso={iterations: 2}"],
        ["pso={swarm: 5}", "pso.swarm=6"],
        ["network.hidden=5", "network.hidden.max=9"],
        ["data.exclude=[a]", "data.exclude=[b]"],
    ],
)
def test_setting_that_would_replace_an_earlier_one_is_rejected(arguments):
    with pytest.raises(ConfigError, match="give different values") as error:
        parse_settings(arguments)
    assert arguments[0] in str(error.value)
    assert arguments[-1] in str(error.value)


def test_compatible_settings_all_apply():
    arguments = ["pso={swarm: 5}", "pso.iterations=2", "seed=3", "seed=3", "network.hidden=4", "network.hidden2=0"]
    config = load_config({"data": {"path": "a.csv"}}, parse_settings(arguments))
    assert (config.pso.swarm, config.pso.iterations, config.seed, config.network.hidden) == (5, 2, 3, 4)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("init plant.csv --target feed --set data.target=level", "both set data.target"),
        ("init plant.csv --set data.path=other.csv", "both set data.path"),
        ("compare --jobs 1 --vary network.hidden=2,4 --set network.hidden=3", "both set network.hidden"),
        ("optimize runs/plant --min level --set data.sheet=June", "Add --at FILE"),
        ("optimize runs/plant --min level --fix feed=1 --fix feed=2", "twice"),
        ("optimize runs/plant --min level --vary feed=0:1 --vary feed=0:2", "twice"),
        ("optimize runs/plant --min level --max level", "one goal"),
    ],
)
def test_option_that_would_have_no_effect_is_rejected(run_cli, run_dir, arguments, message):
    result = run_cli(*arguments.split())
    assert result.exit_code == 2
    assert message in result.stderr


def test_api_rejects_conflicting_arguments(run_dir, tmp_path):
    config = run_dir / "config.yaml"
    with pytest.raises(ConfigError, match=r"different values for pso\.swarm"):
        psoreg.run(config, {"pso.swarm": 3, "pso": {"iterations": 1}}, out=tmp_path)
    with pytest.raises(ConfigError, match=r"both set network\.hidden"):
        psoreg.compare(config, {"network.hidden": 3}, vary=("network.hidden", [2, 4]), out=tmp_path)


@pytest.mark.parametrize("jobs", [0, -1, 1.5])
def test_api_rejects_invalid_jobs(run_dir, tmp_path, jobs):
    with pytest.raises(UsageError, match="jobs must be"):
        psoreg.run(run_dir / "config.yaml", out=tmp_path, jobs=jobs)
    with pytest.raises(UsageError, match="jobs must be"):
        psoreg.predict(run_dir, tmp_path / "plant.csv", jobs=jobs)


@pytest.mark.skipif(not hasattr(pd.options.mode, "max_threads"), reason="pandas before 3.1 has a serial reader")
@pytest.mark.parametrize(
    "arguments",
    [
        "predict runs/plant plant.csv",
        "predict runs/plant plant.csv -o log.csv --append",
        "run {config} --dry-run",
        "compare {config} --with column:absent",
    ],
)
def test_jobs_limits_the_csv_reader(run_cli, run_dir, monkeypatch, arguments):
    limits = []
    read_csv = pd.read_csv

    def record_limit(*args, **kwargs):
        limits.append(pd.get_option("mode.max_threads"))
        return read_csv(*args, **kwargs)

    monkeypatch.setattr(pd, "read_csv", record_limit)
    run_cli(*(argument.format(config=run_dir / "config.yaml") for argument in arguments.split()), "--jobs", 1)
    assert set(limits) == {1}
    assert pd.get_option("mode.max_threads") is None
