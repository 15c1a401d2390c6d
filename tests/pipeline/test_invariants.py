"""What must hold for every model, over the combinations of stages that the config allows. The data is simulated."""

import json
import re
import sys
from itertools import product
from pathlib import Path
from types import ModuleType

import numpy as np
import pandas as pd
import pytest
from export_checks import add_faults, check_step_exports, check_workbook
from pandas.testing import assert_frame_equal

import psoreg
from psoreg.config import load_config
from psoreg.errors import ConfigError
from psoreg.stages import kalman_bias_corrector
from psoreg.stages.calendar_effects import CalendarEffects
from psoreg.stages.scaler import Scaler
from psoreg.training import build

ROW_COUNT = 330
TRAINING_ROW_COUNT = 240
FAST_SEARCH = {
    "network.hidden": 3,
    "pso.optimize": "none",
    "trainer.epochs": 15,
    "network.linear_path": True,
    "split.folds": 2,
    "split.test": 0.2,
}
TASKS = {
    "table": {"network.type": "bp"},
    "sensor": {"window.horizon": 0, "window.length": 2},
    "history": {"window.horizon": 1, "window.length": 2},
    "lab": {"window.horizon": 0, "window.length": 2, "window.target_history": True, "window.target_delay": 2},
    "steps": {"window.steps": 3, "window.length": 1, "data.known_ahead": ["plan"], "data.calendar": ["hour"]},
    "simulation": {"window.horizon": 0, "window.length": 2, "window.free_run": True, "network.type": "bp"},
    "states": {"window.horizon": 0, "window.length": 3, "window.free_run": True, "network.type": "elman"},
}
OPTIONS = {
    "logarithm": {"logarithm": True},
    "wavelet": {"window.wavelet": {"levels": 1}},
    "seasons": {"window.seasons": [12]},
    "adapt": {"window.adapt": True},
    "logistic": {"network.output": "logistic", "network.linear_path": False},
}


def list_combinations():
    """Return the settings of each task with each subset of the options, split into the allowed and the refused."""
    allowed = {}
    refused = {}
    for task, *flags in product(TASKS, *[[False, True]] * len(OPTIONS)):
        names = [name for name, flag in zip(OPTIONS, flags, strict=True) if flag]
        settings = FAST_SEARCH | TASKS[task] | {key: value for name in names for key, value in OPTIONS[name].items()}
        if task == "table" and any(key.startswith("window") for key in settings):
            continue
        try:
            load_config({"data": {"path": "unused.csv"}}, settings)
            allowed["-".join([task, *names])] = settings
        except ConfigError as error:
            refused["-".join([task, *names])] = str(error)
    return allowed, refused


ALLOWED, REFUSED = list_combinations()
for base_name in ("history-seasons", "steps-logarithm-seasons", "lab-seasons"):
    ALLOWED[f"{base_name}-direct"] = ALLOWED[base_name] | {"window.direct": True}
ALLOWED["table-piecewise"] = ALLOWED["table"] | {"network.encoding": "piecewise"}
ALLOWED["history-adapt-delays-mae"] = ALLOWED["history-adapt"] | {"window.delays": {"flow": [1, 4]}, "metric": "mae"}
INTERPRETED = ["table-piecewise", "lab-logarithm-wavelet-adapt", "history-seasons-direct", "simulation", "states"]
"""Every export runs in C. These also run in onnxruntime and Octave. With the tests below, they hold every stage."""


def simulate_plant(name, site_sizes, row_count=ROW_COUNT):
    rng = np.random.default_rng(0)
    sites = []
    for size in site_sizes:
        flow, plan, noise, drift = rng.normal(size=(4, row_count))
        wave = np.sin(np.arange(row_count) * np.pi / 6)
        log_level = pd.Series(0.3 * flow + 0.1 * plan).ewm(alpha=0.6).mean() + 0.2 * wave + 0.01 * drift.cumsum()
        target = size * np.exp(log_level + 0.02 * noise)
        if "logistic" in name:
            target = 1.0 * (target > target.median())
        is_measured = np.arange(row_count) % (3 if "lab" in name else 1) == 0
        is_measured[[270, 271, 272, 273, 300]] = False
        flow[[100, 280]] = np.nan
        times = pd.date_range("2024", periods=row_count, freq="h")
        site = pd.DataFrame(
            {"time": times, "site": f"s{size}", "flow": flow, "plan": plan, "y": target.where(is_measured)}
        )
        sites.append(site.drop(index=[255, 256]))
    return pd.concat(sites).sort_values("time", kind="stable", ignore_index=True)


def simulate_faulty_plant(name):
    return add_faults(simulate_plant(name, [1], 2100), "flow", "y")


@pytest.fixture
def train_model(tmp_path, monkeypatch):
    """Run the whole experiment but for its figures. Short chunks let the Kalman filter restart within these rows."""
    monkeypatch.setattr("psoreg.report.run.write_report", lambda *arguments: [])
    monkeypatch.setattr(kalman_bias_corrector, "CHUNK_SIZE", 40)
    monkeypatch.setattr(kalman_bias_corrector, "WARM_UP_SIZE", 10)

    def run_experiment(frame, settings):
        frame[frame["time"] < frame["time"][0] + pd.Timedelta(hours=TRAINING_ROW_COUNT)].to_csv(
            tmp_path / "train.csv", index=False
        )
        data = {"path": tmp_path / "train.csv", "target": "y", "inputs": ["flow", "plan"], "group": "site"}
        return psoreg.run({"data": data}, settings, out=tmp_path, jobs=1)

    return run_experiment


def select_predictions(table):
    keys = [name for name in ("time", "site", "step") if name in table]
    return table.astype({"site": str, "note": str}).set_index(keys)[["y_pred", "y_lo", "y_hi", "note"]].sort_index()


def check_invariants(run, frame):
    model = psoreg.load(run.folder)
    expected = select_predictions(run.model.predict(frame))
    assert expected["y_pred"].notna().mean() > 0.75
    assert_frame_equal(select_predictions(model.predict(frame)), expected, check_exact=True)
    has_interval = expected["y_lo"].notna()
    assert (expected["y_lo"] <= expected["y_hi"])[has_interval].all()
    assert has_interval.any() != model.is_binary

    # Later rows change no prediction. Plans are known ahead, so those stay.
    cutoff = frame["time"].iloc[0] + pd.Timedelta(hours=290)
    changed = frame.copy()
    changed.loc[frame["time"] > cutoff, ["flow", "y"]] *= -3
    actual = select_predictions(model.predict(changed))
    assert_frame_equal(actual.loc[:cutoff], expected.loc[:cutoff], rtol=1e-12)
    assert not actual["y_pred"].equals(expected["y_pred"])

    if model.steps > 1:  # the newest origin is the last row before the plans
        frame = frame.copy()
        frame.loc[frame["time"] > frame["time"].max() - pd.Timedelta(hours=model.steps), ["flow", "y"]] = np.nan
        expected = select_predictions(model.predict(frame))
    for count in (1, 40):
        newest = select_predictions(model.predict(frame, last=count))
        assert newest["y_pred"].count() >= count
        assert_frame_equal(newest, expected.loc[newest.index], rtol=1e-9)

    assert psoreg.monitor(run.folder, frame)["metrics"]["y"]["n"] > 20
    if model.angle_targets:  # it has no effects and no optimum
        return
    assert set(run.metrics["effects"]["y"]) == {"flow", "plan"}
    for present_rows in (None, frame):
        best = psoreg.optimize(run.folder, max="y", vary=["flow"], fix={"site": "s1"}, at=present_rows)
        assert np.isfinite([best["inputs"]["flow"], best["predicted"]["y"]["pred"]]).all()


@pytest.mark.filterwarnings("ignore:The model in")
@pytest.mark.parametrize("name", ALLOWED)
def test_invariants_hold_for_each_combination(train_model, name, tmp_path):
    has_sites = list(ALLOWED).index(name) % 3 == 0
    frame = simulate_plant(name, [1, 1000] if has_sites else [1])
    run = train_model(frame, ALLOWED[name])
    check_invariants(run, frame)
    check_step_exports(run.model, simulate_faulty_plant(name), tmp_path, in_all_runtimes=name in INTERPRETED)
    if name == "table":
        check_workbook(run.model, simulate_faulty_plant(name)[600:800], tmp_path)


@pytest.mark.filterwarnings("ignore:The model in")
def test_invariants_hold_with_calendar_effects(train_model, monkeypatch, tmp_path):
    """Ten days are too few to estimate effects, so they are given."""
    effects = {"effects": np.random.default_rng(0).normal(0, 0.01, (33, 24)), "group_gains": {"s1": 0.5, "s1000": 2}}
    monkeypatch.setattr(CalendarEffects, "fit", lambda stage, *arguments: stage.model_copy(update=effects))
    frame = simulate_plant("steps", [1, 1000])
    run = train_model(frame, ALLOWED["steps-seasons"])
    assert "calendar_effects" in [stage.kind for stage in run.model.stages]
    check_invariants(run, frame)
    check_step_exports(run.model, simulate_faulty_plant("steps"), tmp_path, in_all_runtimes=True)


@pytest.mark.filterwarnings("ignore:The model in")
def test_invariants_hold_with_roles_and_a_monotonic_input(train_model, tmp_path):
    frame = simulate_plant("history", [1, 1000])
    roles = {"data.manipulated": ["flow"], "data.responses": ["plan"], "network.monotonic": {"flow": "increasing"}}
    run = train_model(frame, ALLOWED["history"] | roles)
    assert {"input_roles", "monotonic_inputs"} <= {stage.kind for stage in run.model.stages}
    check_invariants(run, frame)
    check_step_exports(run.model, simulate_faulty_plant("history"), tmp_path, in_all_runtimes=True)


@pytest.mark.filterwarnings("ignore:The model in")
@pytest.mark.parametrize(
    ("name", "angles"), [("lab-adapt", ["plan"]), ("history-seasons", []), ("history-adapt", ["y"])]
)
def test_invariants_hold_with_expressions_and_angles(train_model, name, angles, tmp_path):
    frame = simulate_plant(name, [1])
    frame.loc[[120, 121, 262], "flow"] = -6
    if "y" in angles:
        frame["y"] = (100 * frame["y"] - 100) % 360
    data = {"derived": {"mix": "flow + abs(plan)"}, "inputs": ["mix", "plan"], "where": "flow > -5", "angles": angles}
    run = train_model(frame, ALLOWED[name] | {f"data.{key}": value for key, value in data.items()})
    check_invariants(run, frame)
    long_frame = simulate_faulty_plant(name)
    if run.model.horizon:  # a step cannot foresee that `where` excludes a later row
        long_frame["flow"] = long_frame["flow"].clip(lower=-4).fillna(0)
    if "y" in angles:
        long_frame["y"] = (100 * long_frame["y"] - 100) % 360
    check_step_exports(run.model, long_frame, tmp_path, in_all_runtimes="y" in angles)


def test_sites_of_different_size_bring_a_group_scaler_into_the_combinations(train_model):
    model = train_model(simulate_plant("sensor", [1, 1000]), ALLOWED["sensor"]).model
    assert set(model.group_scales["y"]) == {"s1", "s1000"}


def test_only_senseless_combinations_are_refused_and_both_keys_are_named():
    assert {"history-logarithm-wavelet-adapt", "steps-logarithm-seasons-adapt", "simulation-logarithm"} <= set(ALLOWED)
    assert {"sensor-seasons", "history-wavelet-seasons", "simulation-adapt", "table-logarithm-logistic"} <= set(REFUSED)
    assert REFUSED["simulation-wavelet"].startswith("window.wavelet cannot be combined with window.free_run")


@pytest.mark.filterwarnings("ignore:The model in")
@pytest.mark.parametrize("name", ["table", "history-adapt", "steps-seasons"])
def test_the_transform_in_the_manual_works_in_every_command(train_model, monkeypatch, tmp_path, name):
    manual = (Path(__file__).parents[2] / "docs/architecture.md").read_text(encoding="utf-8")
    module = ModuleType("psoreg.stages.asinh")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    exec(re.search(r'```python\n("""The inverse hyperbolic.*?)```', manual, re.S)[1], module.__dict__)
    recipe_class = build.Recipe

    def insert_asinh(transforms, *other_stages):
        index = next(index for index, stage in enumerate(transforms) if isinstance(stage, Scaler))
        return recipe_class([*transforms[:index], module.Asinh(target="y"), *transforms[index:]], *other_stages)

    monkeypatch.setattr(build, "Recipe", insert_asinh)
    frame = simulate_plant(name, [1])
    run = train_model(frame, ALLOWED[name])
    assert "asinh" in [stage["kind"] for stage in json.loads((run.folder / "model.json").read_text())["stages"]]
    check_invariants(run, frame)
    if name == "table":
        onnxruntime = pytest.importorskip("onnxruntime")
        psoreg.export_model(run.model, tmp_path / "model.onnx", "onnx")
        rows = frame.dropna()
        runtime = onnxruntime.InferenceSession(tmp_path / "model.onnx")
        actual = np.hstack(runtime.run(None, {"inputs": rows[["flow", "plan"]].to_numpy(np.float32)}))
        assert actual == pytest.approx(run.model.predict(rows)[["y_pred", "y_lo", "y_hi"]].to_numpy(), rel=1e-4)
