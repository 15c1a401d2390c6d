"""Test vectors: rows for a model's step, with what `predict` gives for them. No traced program has a part in them."""

import warnings
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd

from psoreg.data.time_grid import generate_future_times
from psoreg.export.portable import Portable, build_rows
from psoreg.files.writer import format_field
from psoreg.model.model import Model
from psoreg.model.notes import BAD, STATUS_NAMES
from psoreg.model.prediction_input import read_prediction_input
from psoreg.pipeline.stream import StreamColumn, list_stream_columns

OUTPUT_SUFFIXES = ("pred", "lo", "hi")
_TABLE_ROW_COUNT = 50
_SERIES_ROW_COUNT = 200
"""The rows of a series that follow the history which its first prediction needs."""
_EMPTY_CELL_PROBABILITY = 0.05
"""For each row, that one of its cells is empty."""
_START_TIME = pd.Timestamp("2023-12-31")
"""The end of a month, a quarter and a year, so that it lies on any monthly grid."""


@dataclass(frozen=True, eq=False)
class Vectors:
    rows: np.ndarray
    """[steps, columns], to be passed in order from the initial state."""
    outputs: np.ndarray
    """[steps, 3 * outputs]"""
    statuses: np.ndarray


def compute_vectors(model: Model, frame: pd.DataFrame, settings: dict | None = None) -> Vectors:
    """Return the steps for the rows of one series, oldest first, or of a table. `settings` are those of `predict`."""
    records, source_name = read_prediction_input(model, frame, settings or {})
    rows = build_rows(model, records)
    table = model.predict_records(records, source_name)
    lead_count = len(rows) - len(records)
    # A table's records are ordered by group, and `table` by row number. Rows past the end have larger numbers.
    row_numbers = np.append(records.row_numbers, np.setdiff1d(table["row"], records.row_numbers))
    forecast_steps = table["step"].to_numpy() - 1 if model.steps > 1 else np.zeros(len(table), int)
    step_indices = pd.Index(row_numbers).get_indexer(table["row"]) - forecast_steps - model.horizon + lead_count
    is_listed = step_indices >= lead_count

    outputs = np.full((len(rows), model.steps, 3 * len(model.targets)), np.nan)
    values = table[[f"{name}_{suffix}" for name in model.targets for suffix in OUTPUT_SUFFIXES]].to_numpy()
    outputs[step_indices[is_listed], forecast_steps[is_listed]] = values[is_listed]
    statuses = np.full(len(rows), BAD)
    is_first = is_listed & (forecast_steps == 0)
    statuses[step_indices[is_first]] = pd.Index(STATUS_NAMES).get_indexer(table["status"][is_first])
    step_count = len(rows) - lead_count  # the steps that are left out lack values from beyond the frame's end
    return Vectors(rows[:step_count], outputs.reshape(len(rows), -1)[:step_count], statuses[:step_count])


def simulate_vectors(model: Model) -> Vectors:
    """Return vectors for simulated rows, so that an export discloses none of the training rows."""
    rng = np.random.default_rng(0)
    columns = {column.name: column for column in list_stream_columns(model)}
    row_count = _TABLE_ROW_COUNT
    if model.window:
        row_count = _SERIES_ROW_COUNT + model.get_required_history(model.ensemble.length) + model.steps
    frame = pd.DataFrame({name: _simulate_column(model, each, row_count, rng) for name, each in columns.items()})
    value_names = [name for name, column in columns.items() if column.role in ("input", "target")]
    for row_index in np.flatnonzero(rng.random(row_count) < _EMPTY_CELL_PROBABILITY):
        frame.loc[row_index, value_names[rng.integers(len(value_names))]] = np.nan
    roles = {column.role: name for name, column in columns.items()}
    settings: dict = {"data.time": roles.get("time", False), "data.group": roles.get("group"), "data.join": []}
    with warnings.catch_warnings(action="ignore"):  # they would concern the simulated rows
        if model.reading.where:
            frame = _replace_excluded_rows(model, frame, value_names, settings)
        return compute_vectors(model, frame, settings)


def _replace_excluded_rows(model: Model, frame: pd.DataFrame, names: list[str], settings: dict) -> pd.DataFrame:
    """Give the rows that `data.where` excludes the values of a neighbour, since a step cannot foresee an exclusion."""
    records = read_prediction_input(model, frame, settings)[0]
    indices = frame.index.to_series()
    excluded_indices = records.row_numbers[records.get_excluded_mask()] - 1
    donors = indices.mask(indices.isin(excluded_indices)).ffill().bfill().fillna(indices)
    if model.horizon + model.steps == 1:  # the step predicts its own row, so one such row stays to be tested
        donors[excluded_indices[-1:]] = excluded_indices[-1:]
    return frame.assign(**{name: frame[name].to_numpy()[donors.astype(int)] for name in names})


def _simulate_column(model: Model, column: StreamColumn, row_count: int, rng: np.random.Generator) -> np.ndarray:
    if column.role == "time":
        return _simulate_times(model, row_count)
    if column.labels:
        is_constant = column.role == "group" and model.window
        return np.array(column.labels, object)[rng.integers(1 if is_constant else len(column.labels), size=row_count)]
    known = next(each for each in [*model.numeric_columns, *model.source_columns] if each.name == column.name)
    center = getattr(known, "median", (known.low + known.high) / 2)
    # The amplitude grows, so that the first rows are typical and the last ones leave the training range.
    noise = pd.Series(rng.normal(size=row_count)).ewm(alpha=0.3 if model.window else 1).mean().to_numpy()
    deviations = noise / noise.std() * np.geomspace(0.05, 0.7, row_count)
    values = center + deviations * np.where(deviations > 0, known.high - center, center - known.low)
    return np.where(np.arange(row_count) % getattr(known, "spacing", 1) == 0, values, np.nan)


def _simulate_times(model: Model, row_count: int) -> np.ndarray:
    if model.step is None:
        return pd.date_range(_START_TIME, periods=row_count, freq="173h").to_numpy()
    is_number = model.step.unit == "number"
    start_time = np.array([0.0 if is_number else _START_TIME.timestamp()])
    times = np.concatenate(list(islice(generate_future_times(start_time, model.step), row_count)))
    return times if is_number else np.round(times * 1e6).astype(np.int64).astype("datetime64[us]")


def list_result_names(model: Portable) -> list[str]:
    return [*(f"{name}_{suffix}" for name in model.outputs for suffix in OUTPUT_SUFFIXES), "status"]


def write_vectors(model: Portable, vectors: Vectors, path: Path) -> None:
    """Write one line of names, and then only numbers and `NaN`, which C's `scanf` and MATLAB both read."""
    names = [*(column.name for column in model.columns), *list_result_names(model)]
    with path.open("w", encoding="utf-8", newline="") as file:
        file.write(",".join(format_field(" ".join(name.split())) for name in names) + "\n")
        frame = pd.DataFrame(np.hstack([vectors.rows, vectors.outputs])).assign(status=vectors.statuses)
        frame.to_csv(file, header=False, index=False, na_rep="NaN", lineterminator="\n")
