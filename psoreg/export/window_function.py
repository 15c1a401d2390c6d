"""A model as a function of one complete window of features, for runtimes that predict many rows in one call."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from psoreg.export.graph import Graph, Program
from psoreg.export.tracing import add_traced, materialize
from psoreg.model.model import Model
from psoreg.pipeline.signals import Batch
from psoreg.pipeline.stage import Feature


@dataclass(frozen=True, slots=True, eq=False)
class WindowFunction:
    program: Program
    """Its input is one window [length, inputs], flattened. Its results are the prediction and, if there is an
    interval, its lower and upper limit. It has no state."""
    window_length: int
    inputs: list[str]
    lags: list[int]
    """In the window's row for time t, each input is taken from this many rows before t."""
    outputs: list[str]
    parameters: dict[str, Any]
    """The stages' parameters, for reading. The program does not depend on them."""
    notes: list[str]


def trace_window_function(model: Model) -> WindowFunction:
    features = model.features
    graph = Graph()
    raw_window: Any = add_traced(graph, "input", (), (1, model.ensemble.length, len(features)))
    results = _predict_raw_windows(model, raw_window)
    is_complete = ~np.any(np.isnan(raw_window))  # a runtime's maximum or tanh may turn a NaN into a number
    is_absent = np.isnan(_predict_raw_windows(model, np.ones(raw_window.shape)))
    results = [np.where(is_complete & ~mask, result, np.nan) for result, mask in zip(results, is_absent, strict=True)]
    has_interval = not is_absent[1].all()

    outputs = [
        f"{name} at {format_row(-step)}" if model.steps > 1 else name
        for step in range(model.steps)
        for name in model.targets
    ]
    parameters = {
        "log_from": np.full(len(features), np.nan),
        "output_log": np.zeros(len(outputs)),
        "half_width": np.full(len(outputs), np.nan),
    }
    for stage in model.stages:
        stage.add_export_parameters(parameters, model)
    return WindowFunction(
        graph.extract_program([materialize(graph, result) for result in results[: 3 if has_interval else 1]]),
        window_length=model.ensemble.length,
        inputs=[_name_feature(feature) for feature in features],
        lags=[feature.lag for feature in features],
        outputs=outputs,
        parameters=parameters,
        notes=_write_notes(model, outputs, has_interval),
    )


def _predict_raw_windows(model: Model, raw_windows: np.ndarray) -> list[np.ndarray]:
    batch = Batch(model)
    columns = [
        batch.transform_column(feature.column, raw_windows[:, :, index]) for index, feature in enumerate(model.features)
    ]
    batch = batch.predict(np.stack(columns, axis=-1))
    return batch.decode_with_interval(batch.outputs, batch.half_widths)


def _write_notes(model: Model, outputs: list[str], has_interval: bool) -> list[str]:
    features = model.features
    if model.window is None:
        notes = [f"Inputs [rows, {len(features)}], in this order: {', '.join(map(_name_feature, features))}."]
    else:
        newest = ", ".join(f"{_name_feature(feature)} at {format_row(feature.lag)}" for feature in features)
        notes = [
            f"Inputs [rows, {model.ensemble.length}, {len(features)}]: for each forecast, a window with its oldest row "
            "first.",
            f"To predict row t, the window's newest row holds, in this order: {newest}.",
        ]
    notes.append(f"Outputs [rows, {len(outputs)}], in the data's units: {', '.join(outputs)}.")
    if has_interval:
        notes.append(f"lo and hi bound the {model.level * 100:g} % prediction interval.")
    if any(feature.category is not None for feature in features):
        notes.append("An input `column=value` is 1 where the column has that value, else 0.")
    if any(feature.wave for feature in features):
        notes.append(
            "The angle of a calendar input is 2 pi times the time's phase in its cycle, which is "
            "(hour of the day) / 24, (whole days since Monday) / 7, (day of the month - 1) / (days in the month), "
            "or (whole days since 1 January) / 365.25."
        )
    return [*notes, "A window must be complete: NaN gives NaN. Only the step function adapts to earlier rows."]


def _name_feature(feature: Feature) -> str:
    if feature.step:
        return f"{_name_feature(feature.model_copy(update={'step': 0}))} of step {feature.step + 1}"
    if feature.wave:
        cycle, function = feature.wave
        return f"{function}({cycle})"
    return feature.column if feature.category is None else f"{feature.column}={feature.category}"


def format_row(lag: int) -> str:
    return f"t{-lag:+}" if lag else "t"
