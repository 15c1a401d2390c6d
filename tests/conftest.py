import sys
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
import yaml
from hypothesis import settings

from psoreg.config import Config, load_config
from psoreg.evaluation.evaluation import evaluate_model
from psoreg.files.loader import load_records
from psoreg.fitting.fit import fit_ensemble
from psoreg.model.forecast import Forecast
from psoreg.model.model import Model
from psoreg.network.ensemble import Ensemble, Linear
from psoreg.stages.conformal_interval import ConformalInterval
from psoreg.stages.regressor import Regressor
from psoreg.stages.scaler import Scaler
from psoreg.training.assembly import assemble_model, train_ridge
from psoreg.training.prepare import prepare_dataset
from psoreg.workers import Workers

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("quick")


@dataclass
class CommandResult:
    exit_code: int
    stdout: str
    stderr: str


@pytest.fixture
def run_cli(capsys, monkeypatch, tmp_path):
    """Call the command line in this process, from an empty directory."""
    from psoreg.cli import main

    monkeypatch.chdir(tmp_path)

    def run_command(*arguments):
        monkeypatch.setattr(sys, "argv", ["psoreg", *map(str, arguments)])
        status = 0
        try:
            main()
        except SystemExit as system_exit:
            status = system_exit.code or 0
        return CommandResult(status, *capsys.readouterr())

    return run_command


@pytest.fixture
def quick_settings():
    """Dotted settings for a search that takes a fraction of a second."""
    search = {"pso.swarm": 3, "pso.iterations": 1, "trainer.epochs": 30, "trainer.final_epochs": 60}
    return search | {"report.shap": False}


@pytest.fixture
def write_config(tmp_path, quick_settings):
    """Write a DataFrame and a quick config for it. Blocks are keywords: `window={"horizon": 6}`."""

    def write_task(frame, name="task", **blocks):
        frame.to_csv(tmp_path / f"{name}.csv", index=False)
        tree = {"data": {"path": f"{name}.csv"}}
        for dotted_key, value in quick_settings.items():
            block, key = dotted_key.split(".")
            tree.setdefault(block, {})[key] = value
        for block, keys in blocks.items():
            tree[block] = tree.get(block, {}) | keys if isinstance(keys, dict) else keys
        path = tmp_path / f"{name}.yaml"
        path.write_text(yaml.safe_dump(tree, allow_unicode=True), encoding="utf-8")
        return path

    return write_task


@pytest.fixture
def write_file(tmp_path):
    """Write text, bytes or a DataFrame to a file."""

    def write_content(content, name="data.csv"):
        if isinstance(content, pd.DataFrame):
            content = content.to_csv(index=False)
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write_content


@pytest.fixture
def make_config(write_file):
    """Return the config for a file, or for content. Keywords are keys of `data`; `settings` are other dotted keys."""

    def build_config(content, settings=None, **data):
        path = write_file(content) if isinstance(content, str | bytes | pd.DataFrame) else content
        return load_config({"data": {"path": path, **data}}, settings)

    return build_config


@pytest.fixture
def read_records(make_config):
    """Return the records. It takes what `make_config` does."""
    return lambda *content, **data: load_records(make_config(*content, **data).data)


@pytest.fixture
def prepare_config():
    """Return the plan and the dataset for a config, or for its file."""

    def prepare(config):
        config = config if isinstance(config, Config) else load_config(config)
        return prepare_dataset(config, load_records(config.data))

    return prepare


@pytest.fixture
def make_plan_and_dataset(make_config, prepare_config):
    """Return the plan and the dataset. It takes what `make_config` does."""
    return lambda *content, **data: prepare_config(make_config(*content, **data))


@pytest.fixture
def make_dataset(make_plan_and_dataset):
    """Return the dataset alone."""
    return lambda *content, **data: make_plan_and_dataset(*content, **data)[1]


@pytest.fixture
def fit_linear_model():
    """Fit a least-squares model and round-trip it through JSON. With `half_width=None` it has no interval."""

    def fit_least_squares(dataset, half_width=1.0):
        samples = dataset.samples
        length = dataset.split.max_window_length
        row_indices = dataset.split.train_rows[~np.isnan(samples.y[dataset.split.train_rows]).any(axis=1)]
        windows = samples.x[row_indices[:, None] + np.arange(1 - length, 1)].reshape(len(row_indices), -1)
        coefficients = np.linalg.lstsq(np.c_[windows, np.ones(len(row_indices))], samples.y[row_indices], rcond=1e-9)[0]
        linear = Linear(slopes=coefficients[:-1].reshape(length, -1, samples.y.shape[1]), intercept=coefficients[-1])
        pipeline = dataset.pipeline
        scales = pipeline.find_stage(Scaler).columns
        widths = [half_width and half_width / scales.get(name, (0, 1))[1] for name in pipeline.targets * pipeline.steps]
        stages = [*pipeline.stages, Regressor(ensemble=Ensemble(linear=linear)), ConformalInterval(half_widths=widths)]
        model = Model(**dict(pipeline.with_stages(stages)), level=0.9)
        return Model.model_validate_json(model.model_dump_json())

    return fit_least_squares


@pytest.fixture(scope="session")
def fit_and_evaluate():
    """Return the evaluation of a plan and a dataset, as a run makes it. Without `result`, the networks are fitted."""

    def evaluate_fit(plan, dataset, result=None):
        result = result or fit_ensemble(plan, dataset.training, Workers())
        trained = assemble_model(plan, dataset, result.ensemble, result.out_of_fold)
        return evaluate_model(plan, dataset, result, trained, train_ridge(plan, dataset, Workers()))

    return evaluate_fit


@pytest.fixture
def make_series():
    """Hourly rows in which y is the last row's a, plus 10."""

    def build_series(row_count=200, freq="h", start="2024-03-01"):
        a, b = np.random.default_rng(0).normal(size=(2, row_count)).round(3)
        time = pd.date_range(start, periods=row_count, freq=freq)
        return pd.DataFrame({"time": time, "a": a, "b": b, "y": (10 + np.roll(a, 1)).round(3)})

    return build_series


@pytest.fixture
def table_frame():
    a, b = np.random.default_rng(1).normal(size=(2, 60)).round(3)
    return pd.DataFrame({"a": a, "b": b, "y": (2 * a - b).round(3)})


@pytest.fixture
def build_predictions_table():
    """Return what a run would write to predictions.csv for a model."""

    def build_table(model, dataset):
        forecast = Forecast(model, dataset.records)
        predictions = forecast.predict(np.flatnonzero(forecast.is_in_horizon))
        return forecast.build_table(predictions, model.level, split=dataset.split)

    return build_table
