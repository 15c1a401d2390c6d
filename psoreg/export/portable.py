"""A model as every export carries it: traced programs, and what their arguments and results mean."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from psoreg.data.timeline import compute_local_seconds
from psoreg.export.graph import Graph, Program
from psoreg.export.tracing import TracedState, add_traced, materialize
from psoreg.export.window_function import WindowFunction, format_row, trace_window_function
from psoreg.files.records import Records
from psoreg.model.model import Model
from psoreg.model.notes import compute_step_status
from psoreg.pipeline.memory import Memory
from psoreg.pipeline.signals import encode_labels
from psoreg.pipeline.stream import Stream, StreamColumn, list_stream_columns


@dataclass(frozen=True, slots=True)
class Column:
    name: str
    lag: int
    """A step for row t takes the value of row t - `lag`."""
    labels: list[str] | None
    """A value is the index of its label here, from 0. Any other number stands for an unknown label."""
    description: str


@dataclass(frozen=True, slots=True, eq=False)
class Portable:
    step: Program
    """The whole model. Its input is one row of `columns`, with NaN for an empty cell. It has two results: the
    prediction, lower and upper limit of each of `outputs` in turn, and the status (0 good, 1 suspect, 2 bad)."""
    columns: list[Column]
    outputs: list[str]
    is_series: bool
    notes: list[str]
    window: WindowFunction | None
    """None unless the prediction is a function of a window of rows."""


def trace_model(model: Model) -> Portable:
    columns = list_stream_columns(model)
    graph = Graph()
    row = add_traced(graph, "input", (), (len(columns),))
    stream = Stream(model, row, Memory(partial(TracedState, graph)))  # type: ignore[arg-type]
    batch = stream.predict()
    outputs = np.stack(batch.decode_with_interval(batch.outputs, batch.half_widths), axis=-1)
    # A runtime's maximum may turn a NaN into a number, so an absent interval is set here.
    has_interval = ~np.isnan(batch.half_widths + 0 * batch.outputs)[..., None] | (np.arange(3) == 0)
    results = np.where(stream.is_predictable & has_interval, outputs, np.nan), compute_step_status(stream, batch)
    names = [
        f"{name} at {format_row(-step - model.horizon)}" if model.steps > 1 else name
        for step in range(model.steps)
        for name in model.targets
    ]
    has_expressions = bool(model.reading.derived or model.reading.where or model.reading.angles)
    is_window_function = not has_expressions and all(stage.is_window_function for stage in model.stages)
    return Portable(
        step=graph.extract_program([materialize(graph, result) for result in results]),
        columns=[
            Column(column.name, column.lag - model.horizon, column.labels, _describe_column(model, column))
            for column in columns
        ],
        outputs=names,
        is_series=model.window is not None,
        notes=_write_notes(model, names),
        window=trace_window_function(model) if is_window_function else None,
    )


def build_rows(model: Model, records: Records) -> np.ndarray:
    """Return [steps, columns]: what a caller passes for the records of one series, oldest first.

    Where a column has a negative lag, that many steps come before the one for the first record, so that the model sees
    the column's first values too. The last `len(records)` steps always belong to the records.
    """
    columns = list_stream_columns(model)
    lead = max(0, model.horizon - min(column.lag for column in columns))
    series = [pd.Series(np.append(np.full(lead, np.nan), _get_values(column, records))) for column in columns]
    return np.column_stack([each.shift(c.lag - model.horizon) for each, c in zip(series, columns, strict=True)])


def _get_values(column: StreamColumn, records: Records) -> np.ndarray:
    if column.role == "time" and records.times is not None:
        return compute_local_seconds(records)
    frame = records.frame if records.unfiltered_frame is None else records.unfiltered_frame
    values = records.groups if column.role == "group" else frame.get(column.name)
    if values is None:
        return np.full(len(records), np.nan)
    return encode_labels(pd.Categorical(values), column.labels) if column.labels else np.asarray(values)


def _describe_column(model: Model, column: StreamColumn) -> str:
    if column.role == "time":
        is_number = model.step and model.step.unit == "number"
        return "the time, as a number" if is_number else "the time, in seconds since 1970 on the local clock"
    subject = {"group": "the group", "input": "an input", "target": "the measured target"}[column.role]
    return f"{subject}, as the index of its label" if column.labels else subject


def _write_notes(model: Model, outputs: list[str]) -> list[str]:
    notes = [f"The model {model.task}."]
    if model.window:
        notes = [
            "Run one step for each new row t, oldest first. Each column's value is that of row t less its lag.",
            f"A step predicts from row {format_row(-model.horizon)} on.",
        ]
        notes += [f"Keep a state for each {model.group}."] * bool(model.group)
    return [
        *notes,
        "Values are raw, in the data's units. NaN is an empty cell.",
        f"Outputs: the prediction and the limits of its {model.level * 100:g} % interval for {', '.join(outputs)}.",
        "The status is 0 (good), 1 (suspect) or 2 (bad, and the outputs are NaN).",
    ]
