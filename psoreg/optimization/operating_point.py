"""The operating point: where the process is, or typically is. A search starts there, and holds what is not varied."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from psoreg.data.schema import Input, Target
from psoreg.data.timeline import append_future_rows
from psoreg.errors import DataError, UsageError, suggest_name
from psoreg.files.records import ColumnRoles, Records
from psoreg.model.forecast import Forecast
from psoreg.model.model import Model
from psoreg.model.prediction_input import DataSource, read_prediction_input
from psoreg.pipeline.signals import Batch, Signals

_TYPICAL_TIME = np.datetime64("2001-07-05T12:00", "us")  # noon of a Thursday in the middle of a year
_TYPICAL_SCALED_RANGE = (-2, 2)  # in SDs


@dataclass(frozen=True, slots=True, eq=False)
class OperatingPoint:
    pipeline: Model
    """The model, with the columns' ranges of the present group."""
    batch: Batch
    """The one row whose group, level and bounds apply."""
    inputs: np.ndarray
    """In the data's units. A label is its index among the column's known ones."""
    targets: np.ndarray
    """NaN where unknown."""
    features: np.ndarray
    bias: np.ndarray
    """What recent measurements add to each target's output."""
    source: str | None = None
    """Names the row; None for typical values."""
    imputed_inputs: tuple[str, ...] = ()
    """The inputs that are empty in that row."""


def build_typical_point(model: Model, group: str | None) -> OperatingPoint:
    """Return the end of a history in which every column stays at its typical value."""
    if known_groups := next((groups for groups in model.group_scales.values() if group not in groups), None):
        raise UsageError(
            f"This model has a scale for each {model.group}, so name one with --fix {model.group}=LABEL, or give its "
            f"rows with --at. {suggest_name(group or '', known_groups)}"
        )
    row = np.array([model.get_required_history(model.ensemble.length)])
    model = _with_group_ranges(model, Signals(model, _build_constant_records(model, group, 1)).select(0 * row))
    signals = Signals(model, _build_constant_records(model, group, row[0] + model.steps))
    signals.predict(row)
    features = signals.features[row[0]].astype(float)
    for index, feature in enumerate(model.features):
        if feature.wave:  # midway through each cycle
            features[index] = -float(feature.wave[1] == "cos")
    medians = np.array([column.median for column in model.input_columns])
    unknown_targets = np.full(len(model.targets), np.nan)
    return OperatingPoint(model, signals.select(row), medians, unknown_targets, features, np.zeros(len(model.targets)))


def _build_constant_records(model: Model, group: str | None, row_count: int) -> Records:
    values: dict[str, Any] = {target.name: [(target.low + target.high) / 2] for target in model.target_columns}
    for column in model.input_columns:
        values[column.name] = pd.Categorical(column.categories[:1]) if column.categories else [column.median]
    is_numbered = model.step is not None and model.step.unit == "number"
    first_row = Records(
        frame=pd.DataFrame(values),
        auxiliary_frame=pd.DataFrame(index=[0]),
        row_numbers=np.ones(1, int),
        files=pd.Categorical(["typical"]),
        groups=None if group is None else pd.Categorical([group]),
        times=np.zeros(1) if is_numbered else np.array([_TYPICAL_TIME]),
        utc_offsets=None,
        read_options=model.reading,
        column_errors={},
        roles=ColumnRoles(model.targets, model.inputs),
        columns=model.columns,
        has_header=True,
        format_descriptions=[],
        out_of_range_cells=pd.DataFrame(),
    )
    repeated = first_row.take_rows(np.zeros(row_count, int))
    return replace(repeated, times=append_future_rows(first_row, model.step, row_count - 1)[0].times)


def read_newest_point(
    model: Model, source: DataSource, group: str | None, settings: Mapping[str, Any]
) -> OperatingPoint:
    """Return the newest row that has every input: of this group, if one is named."""
    records, source_name = read_prediction_input(model, source, settings)
    forecast = Forecast(model, model.mask_sentinels(records))
    signals = forecast.signals
    records = forecast.records
    inputs = np.column_stack([signals.get_filled(name) for name in model.inputs])
    is_usable = (forecast.rows_past_end == 0) & ~np.isnan(inputs).any(axis=1)
    if group is not None:
        is_usable &= records.groups is not None and records.groups == group
    if not len(rows := np.flatnonzero(is_usable)):
        of_group = "" if group is None else f" of {model.group} {group!r}"
        raise DataError(f"{source_name} has no row{of_group} with a value for every input. Add one, or leave out --at.")
    if not model.has_steady_state:  # the level that the forecast follows must be known too
        forecast.check_predictable(rows, source_name)
        rows = rows[forecast.is_predictable[rows]]
    times = [] if records.times is None else [records.times[rows], records.get_has_time_mask()[rows]]
    row = rows[np.lexsort((records.row_numbers[rows], *times))[-1]]

    batch = signals.select(np.array([row]))
    targets = np.full(len(model.targets), np.nan)
    bias = np.zeros(len(model.targets))
    if model.autoregressive_indices:
        targets = np.array([signals.get_filled(name)[row] for name in model.targets])
    elif forecast.is_predictable[row]:
        corrected = forecast.predict(batch.rows).outputs[row]
        bias = model.corrects_bias * (corrected - model.ensemble.predict(signals.features, batch.rows)[0])[: len(bias)]
    filled = tuple(name for name in model.inputs if np.isnan(signals.get_measured(name)[row]))
    features = signals.features[row].astype(float)
    row_name = f"row {records.row_numbers[row]} of {source_name}"
    return OperatingPoint(
        _with_group_ranges(model, batch), batch, inputs[row], targets, features, bias, row_name, filled
    )


def _with_group_ranges(model: Model, batch: Batch) -> Model:
    """Only the scaled range of all groups together is stored, so that stands for the batch's group."""
    clipper = model.ensemble.clipper
    if not (model.group_scales and clipper):
        return model
    scaled_ranges = {}
    if model.has_steady_state:  # else the regressor sees only deviations from a level
        scaled_ranges = dict(zip(model.sources, clipper.feature_range.T, strict=True))
        scaled_ranges |= dict(zip(model.targets, clipper.output_range.T, strict=False))

    def update_range(column: Input | Target) -> Input | Target:
        if column.name not in model.group_scales:
            return column
        scaled_low, scaled_high = scaled_ranges.get(column.name, _TYPICAL_SCALED_RANGE)
        low, center, high = batch.invert_column(column.name, np.array([scaled_low, 0, scaled_high])).tolist()
        median = {"median": min(max(center, low), high)} if isinstance(column, Input) else {}
        return column.model_copy(update={"low": low, "high": high} | median)

    columns = {
        key: [update_range(column) for column in getattr(model, key)] for key in ("input_columns", "target_columns")
    }
    return model.model_copy(update=columns)
