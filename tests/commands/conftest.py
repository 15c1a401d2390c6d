import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import psoreg


def simulate_plant(row_count=240):
    """Return an hourly series whose level depends on the previous hour's feed."""
    rng = np.random.default_rng(0)
    feed = rng.normal(size=row_count)
    level = 500 + 10 * np.tanh(np.roll(feed, 1)) + rng.normal(scale=0.3, size=row_count)
    return pd.DataFrame(
        {"time": pd.date_range("2024-01-01", periods=row_count, freq="h"), "feed": feed, "level": level}
    )


@pytest.fixture
def plant():
    return simulate_plant()


@pytest.fixture
def no_plots(monkeypatch):
    """Plots take most of a tiny run's time."""
    monkeypatch.setattr("psoreg.report.run.write_report", lambda *_: [])


@pytest.fixture
def train_model(run_cli, no_plots):
    """Run a config, assert its exit status, and return the run directory."""

    def run_config(config, *arguments, status=0):
        jobs = () if "--jobs" in arguments else ("--jobs", 1)
        result = run_cli("run", config, *jobs, "--json", *arguments)
        assert result.exit_code == status, result.stderr
        return Path(json.loads(result.stdout)["run_dir"])

    return run_config


@pytest.fixture(scope="package")
def _trained_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("trained")
    simulate_plant().to_csv(directory / "plant.csv", index=False)
    config = {"name": "plant", "data": {"path": directory / "plant.csv"}, "window": {"length": 3}}
    psoreg.run(
        config, {"pso.swarm": 3, "pso.iterations": 1, "trainer.final_epochs": 60}, out=directory / "runs", jobs=1
    )
    return directory


@pytest.fixture
def run_dir(_trained_directory, tmp_path):
    """A finished run under runs/plant in `tmp_path`, with plant.csv next to runs."""
    shutil.copytree(_trained_directory, tmp_path, dirs_exist_ok=True)
    return next(tmp_path.glob("runs/plant/*"))
