"""Exports of random models against `predict`. tests/pipeline/test_invariants.py does so for trained models."""

import json

import numpy as np
import pandas as pd
import pytest
from export_checks import add_faults, check_step_exports
from export_runtimes import run_program
from numpy.testing import assert_allclose
from scipy.io import loadmat, savemat

import psoreg
from psoreg.config import load_config
from psoreg.files.loader import load_records
from psoreg.model.model import Model
from psoreg.network.ensemble import Ensemble, Linear, Member, OutputClipper
from psoreg.network.layout import Layout
from psoreg.pipeline.curve import Curve
from psoreg.stages.conformal_interval import ConformalInterval
from psoreg.stages.interval_scale_model import IntervalScaleModel, NoiseModel
from psoreg.stages.logarithm import Logarithm
from psoreg.stages.output_bounds import OutputBounds
from psoreg.stages.regressor import Regressor
from psoreg.stages.scaler import Scaler
from psoreg.store.model_file import save_model
from psoreg.training.novelty import fit_novelty_detector
from psoreg.training.prepare import prepare_dataset

ROW_COUNT = 2100
TRAINING_ROW_COUNT = 120
rng = np.random.default_rng(0)
DATA = pd.DataFrame(
    {
        "time": pd.date_range("2024-03-01", periods=ROW_COUNT, freq="5h"),
        "air": rng.normal(300, 20, ROW_COUNT),
        "煤量": rng.normal(-2, 0.1, ROW_COUNT),
        "shift": rng.choice(["day", "night", "weekend"], ROW_COUNT),
        "meter": rng.normal(1e7, 1, ROW_COUNT),
        "alarm": rng.integers(0, 2, ROW_COUNT),
        "nox": rng.normal(80, 9, ROW_COUNT),
        "oxygen": rng.normal(4, 0.5, ROW_COUNT),
    }
)
TABLE = {"data.inputs": ["air", "煤量"], "data.target": "oxygen", "network.type": "bp"}
SERIES = TABLE | {"network.type": "elman", "window.length": 6}

PHASES = {
    "hour": DATA.time.dt.hour / 24,
    "weekday": DATA.time.dt.day_of_week / 7,
    "season": (DATA.time.dt.day_of_year - 1) / 365.25,
}
WAVES = {f"{f.__name__}({cycle})": f(2 * np.pi * phase) for cycle, phase in PHASES.items() for f in (np.sin, np.cos)}

# Config settings, each network's layout, and the length of the linear path.
CASES = {
    "one input, one unit": (TABLE | {"data.inputs": "air"}, [{"hidden": 1}], 0),
    "bp, two layers, text": (
        TABLE | {"data.inputs": ["air", "shift"], "normalize": "minmax"},
        [{"hidden2": 3, "activation": "relu"}, {"activation": "logistic"}],
        1,
    ),
    "logistic output": (
        TABLE | {"data.target": "alarm", "network.output": "logistic"},
        [{"output": "logistic"}] * 2,
        0,
    ),
    "beyond float32": (TABLE | {"data.inputs": ["air", "meter"]}, [{}], 0),
    "window of one": (SERIES, [{"delays": (1,)}], 1),
    "calendar": (SERIES | {"data.calendar": list(PHASES)}, [{"length": 3, "delays": (1,)}], 0),
    "ridge alone": (SERIES, [], 4),
    "mixed ensemble": (
        SERIES
        | {"data.target": ["nox", "oxygen"], "data.known_ahead": ["air"], "normalize": "minmax-symmetric"}
        | {"window.steps": 2, "window.horizon": 2, "window.target_delay": 4},
        [{"length": 6, "delays": (1, 3), "hidden2": 2}, {"length": 2, "delays": (1, 3)}, {"length": 4}],
        3,
    ),
}


def make_random_model(settings, layouts, linear_length):
    """Random weights, unlike trained ones, make every term affect the output."""
    rng = np.random.default_rng(1)
    config = load_config({"data": {"path": "data.csv"}}, settings)
    pipeline = prepare_dataset(config, load_records(config.data, DATA[:TRAINING_ROW_COUNT]))[1].pipeline
    feature_count = len(pipeline.features)
    output_count = pipeline.output_count
    members = []
    for overrides in layouts:
        layout = Layout(**{"length": 1, "features": feature_count, "hidden": 4, "outputs": output_count} | overrides)
        members.append(
            Member(layout=layout, weights=rng.normal(0, 0.6, layout.weight_count), ensemble_weight=1 / len(layouts))
        )
    slopes = rng.normal(size=(linear_length, feature_count, output_count))
    linear = Linear(slopes=slopes, intercept=rng.normal(size=output_count)) if linear_length else None
    stages = [*pipeline.stages, Regressor(ensemble=Ensemble(members=members, linear=linear))]
    if not pipeline.is_binary:
        stages.append(ConformalInterval(half_widths=list(0.5 + np.arange(output_count))))
    return Model(**dict(pipeline.with_stages(stages)), level=0.9)


ALL_STAGE_CASES = ["bp, two layers, text", "ridge alone", "mixed ensemble"]


def add_optional_stages(model):
    """Add a logarithm that is linear below 4, bounds, a tight clipper, a second network and per-row intervals."""
    _, feature_count, output_count = model.ensemble.shape
    target = model.targets[-1]
    siblings = [member.model_copy(update={"weights": -0.5 * member.weights}) for member in model.ensemble.members[-1:]]
    clipper = OutputClipper(
        feature_range=[[-2] * feature_count, [2] * feature_count],
        output_range=[[-0.3] * output_count, [0.3] * output_count],
    )
    stages = []
    for stage in model.stages:
        if isinstance(stage, OutputBounds) and stage.target == target and not model.window:  # a series relaxes bounds
            stages.append(OutputBounds(target=target, floor=3.9, ceiling=4.4))
        elif isinstance(stage, Scaler):
            stages.append(Logarithm(target=target, low=4, high=150, mean_factors=[1.02] * model.steps))
            stages.append(stage.model_copy(update={"columns": stage.columns | {target: (1.4, 0.1)}}))
        elif not isinstance(stage, Regressor | ConformalInterval):
            stages.append(stage)
    ensemble = Ensemble(members=model.ensemble.members + siblings, linear=model.ensemble.linear, clipper=clipper)
    stages.append(Regressor(ensemble=ensemble))

    # The detector is fitted to features with a small variance, so that the novelty score widens some intervals.
    detector = fit_novelty_detector(model, 0.3 * np.random.default_rng(2).normal(size=(200, feature_count)))
    constant_noise = NoiseModel(by_prediction=Curve(x=[0], y=[1]), by_feature=[])
    noise = NoiseModel(
        by_prediction=Curve(x=[4, 4.2, 80], y=[0, -1, 0.5]), by_feature=[(1, Curve(x=[0, 1], y=[0, -1]))]
    )
    scale_model = IntervalScaleModel(
        noise_models=[*[constant_noise] * (len(model.targets) - 1), noise], usual_variance=[0.01] * output_count
    )
    stages += [detector, ConformalInterval(half_widths=[0.05] * output_count), scale_model]
    return Model(**dict(model.with_stages(stages)))


def build_raw_inputs(names, lags, window, rows):
    """Return [rows, window, inputs] for the forecasts of these 0-based rows."""
    columns = []
    for name, lag in zip(names, lags, strict=True):
        column, _, value = name.partition("=")
        columns.append((DATA[column] == value if value else DATA.assign(**WAVES)[column]).astype(float).shift(int(lag)))
    matrix = np.column_stack(columns)
    return np.stack([matrix[row - window + 1 : row + 1] for row in rows])


def get_expected_predictions(model, rows, suffix):
    table = model.predict(DATA[:TRAINING_ROW_COUNT])
    table = table.set_index([table.row - 1, table.get("step", pd.Series(1, table.index)) - 1])
    steps = range(model.steps)
    return [
        [table.at[(row + step, step), f"{name}_{suffix}"] for step in steps for name in model.targets] for row in rows
    ]


def run_in_onnxruntime(path, rows, insert_nan):
    runtime = pytest.importorskip("onnxruntime").InferenceSession(path, providers=["CPUExecutionProvider"])
    pytest.importorskip("onnx").checker.check_model(path, full_check=True)
    metadata = {key: json.loads(text) for key, text in runtime.get_modelmeta().custom_metadata_map.items()}
    (port,) = runtime.get_inputs()
    x = insert_nan(
        build_raw_inputs(metadata["inputs"], metadata["lags"], port.shape[1] if len(port.shape) == 3 else 1, rows)
    )
    x = x.reshape(-1, *port.shape[1:]).astype({"tensor(float)": np.float32, "tensor(double)": np.float64}[port.type])
    return runtime.run(None, {port.name: x})


def run_in_octave(path, rows, insert_nan):
    metadata = loadmat(path)
    x = insert_nan(
        build_raw_inputs(
            [name[0].rstrip() for name in metadata["inputs"][0]],
            metadata["lags"][0],
            int(metadata["window"].item()),
            rows,
        )
    )
    savemat(path.with_name("x.mat"), {"x": x[:, 0] if x.shape[1] == 1 else x})
    script = f"""load x.mat;
        [y, lo, hi] = psoreg_predict('{path.name}', x);
        assert(psoreg_predict(load('{path.name}'), x(1, :, :)), y(1, :), -1e-9); save -v6 y.mat y lo hi;
        printf('%s|', load('{path.name}').inputs{{:}})"""
    output = run_program("octave-cli", "--norc", "--eval", script, cwd=path.parent).decode()
    assert output.split("|")[:-1] == [name[0].rstrip() for name in metadata["inputs"][0]]
    return [loadmat(path.with_name("y.mat"))[name] for name in ("y", "lo", "hi")]


def make_case_model(case):
    model = make_random_model(*CASES[case])
    return add_optional_stages(model) if case in ALL_STAGE_CASES else model


@pytest.mark.parametrize(
    ("case", "format", "runtime", "tolerance"),
    [(case, "onnx", run_in_onnxruntime, 1e-4) for case in CASES]
    + [(case, "mat", run_in_octave, 1e-9) for case in ("one input, one unit", "logistic output", "mixed ensemble")],
)
def test_the_window_interface_predicts_as_predict_does(case, format, runtime, tolerance, run_cli, tmp_path):
    def insert_nan(x):
        x[-1, -1, 0] = np.nan
        return x

    model = make_case_model(case)
    save_model(model, tmp_path / "model.json")
    call = run_cli("export", "model.json", "--format", format, "-o", f"model.{format}")
    assert call.exit_code == 0, call.stderr
    rows = range(20, 40)
    results = runtime(tmp_path / f"model.{format}", rows, insert_nan)
    assert np.isnan(results[0][-1]).all()
    for suffix, result in zip(["pred"] if model.is_binary else ["pred", "lo", "hi"], results, strict=False):
        assert_allclose(result[:-1], get_expected_predictions(model, rows[:-1], suffix), rtol=tolerance, atol=tolerance)
    assert model.is_binary or len(results) == 3


@pytest.mark.parametrize("case", ["bp, two layers, text", "calendar", "mixed ensemble"])
def test_the_step_predicts_as_predict_does(case, tmp_path):
    check_step_exports(make_case_model(case), add_faults(DATA, "air", "oxygen"), tmp_path)


def test_a_model_that_needs_more_than_a_window_has_only_the_step(tmp_path):
    onnx = pytest.importorskip("onnx")
    model = make_random_model(SERIES | {"window.wavelet": {"levels": 1}}, [{"delays": (1,)}], 0)
    psoreg.export_model(model, tmp_path / "m.onnx", "onnx")
    assert [port.name for port in onnx.load(tmp_path / "m.onnx").graph.input] == ["row", "state"]
    assert (tmp_path / "m.onnx").read_bytes() == (tmp_path / "m_step.onnx").read_bytes()

    psoreg.export_model(model, tmp_path / "m.mat", "mat")
    script = """vectors = dlmread('m_test_vectors.csv', ',', 1, 0)(1:12, :);
        [first_outputs, ~, state] = psoreg_step('m.mat', vectors(1:11, 1:end - 4));
        [outputs, status] = psoreg_step('m.mat', vectors(12, 1:end - 4), state);
        assert([first_outputs; outputs], vectors(:, end - 3:end - 1), 1e-9);
        printf('%d ', status == vectors(12, end) && status < 2);
        try psoreg_predict('m.mat', 1); catch problem; disp(problem.message); end"""
    output = run_program("octave-cli", "--norc", "--eval", script, cwd=tmp_path).decode()
    assert output.startswith("1 ") and "Call psoreg_step instead" in output


def test_a_weight_search_exports_its_best_particle(write_config, tmp_path, monkeypatch):
    monkeypatch.setattr("psoreg.report.run.write_report", lambda *_: [])
    config = write_config(DATA[["air", "nox", "oxygen"]][:120], network={"hidden": 3}, pso={"optimize": "weights"})
    model = psoreg.run(config, {"trainer.final_epochs": 0}, out=tmp_path, jobs=1).model
    psoreg.export_model(model, tmp_path / "m.mat", "mat")
    network = loadmat(tmp_path / "m.mat")["networks"][0, 0][0, 0]
    w1, w2 = network["W"][0]
    b1, b2 = network["b"][0]
    assert_allclose(network["particle"][0], np.concatenate([part.ravel("F") for part in (w1, b1, w2, b2)]), atol=1e-6)
