"""Running a pipeline one row at a time, as an export does. `Stream` is to one row what `Signals` is to a file.

A step receives row t, and predicts from row t + horizon on. As in `Feature`, a lag here counts back from that first
predicted row. A column's values have the shape [1].
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from psoreg.data.schema import Target
from psoreg.data.sentinels import OVERFLOW
from psoreg.files.civil_time import look_up
from psoreg.files.derived import (
    derive_columns,
    find_excluded_rows,
    find_measured_columns,
    find_sources,
    list_condition_columns,
)
from psoreg.pipeline.clock import Clock
from psoreg.pipeline.memory import Memory
from psoreg.pipeline.pipeline import Pipeline
from psoreg.pipeline.signals import UNSEEN_LABEL, Batch
from psoreg.pipeline.stage import Feature
from psoreg.pipeline.windows import get_lag_range

_FLOAT32_TOLERANCE = 2.0**-24


@dataclass(frozen=True)
class StreamColumn:
    name: str
    role: Literal["time", "group", "input", "target"]
    lag: int
    labels: list[str] | None = None
    """A value is the index of its label here. Any other number stands for an unknown label."""


def _get_column_lags(pipeline: Pipeline) -> dict[str, int]:
    """Return the lag of the newest value that a step knows of each input, and of each target that it reads."""
    lags = dict.fromkeys(pipeline.inputs, pipeline.horizon)
    for feature in pipeline.features:
        if feature.role == "known":
            lags[feature.column] = min(lags[feature.column], feature.lag)
    return lags | dict.fromkeys(pipeline.targets if pipeline.reads_measured_targets else (), pipeline.target_lag)


def list_stream_columns(pipeline: Pipeline) -> list[StreamColumn]:
    """Return the columns of a step's row. Each is passed as soon as it is known, and a derived one as its sources."""
    derived = pipeline.reading.derived
    lags: dict[str, int] = {}
    for name, lag in _get_column_lags(pipeline).items():
        lags |= {source: min(lag, lags.get(source, lag)) for source in find_sources([name], derived)}
    columns = []
    if pipeline.step or pipeline.get_columns_by_role("calendar"):
        # Values from later rows come with their own time, which shows a gap before them.
        time_lags = dict.fromkeys([pipeline.horizon, min([pipeline.horizon, *lags.values()])])
        columns += [StreamColumn(pipeline.time_name or "time", "time", lag) for lag in time_lags]
    if groups := sorted({group for groups in pipeline.group_scales.values() for group in groups}):
        columns.append(StreamColumn(str(pipeline.group), "group", pipeline.horizon, groups))
    # `data.where` is decided at the step's own row, also for a column whose value otherwise arrives later.
    condition_sources = find_sources(list_condition_columns(pipeline.reading), derived)
    further_names = [name for name in condition_sources if lags.get(name, np.inf) > pipeline.horizon]
    labels = {column.name: column.categories for column in [*pipeline.input_columns, *pipeline.source_columns]}
    for name, lag in [*lags.items(), *((name, pipeline.horizon) for name in further_names)]:
        columns.append(StreamColumn(name, "target" if name in pipeline.targets else "input", lag, labels.get(name)))
    return columns


def _get_series_key(feature: Feature) -> tuple:
    return feature.column, feature.category, feature.band, feature.component


class Stream:
    def __init__(self, pipeline: Pipeline, row: np.ndarray, memory: Memory) -> None:
        """`row` holds a value for each of `list_stream_columns`."""
        self.pipeline = pipeline
        self.memory = memory
        self.inputs = {column.name: column for column in pipeline.input_columns}
        self.columns: dict[str, StreamColumn] = {}
        self._values: dict[str, np.ndarray] = {}
        self._cache: dict[Any, Any] = {}
        newest_values = {}
        times = []
        for column, value in zip(list_stream_columns(pipeline), row[:, None], strict=True):
            if column.role == "time":
                times.append(value)
            else:
                self.columns.setdefault(column.name, column)
                self._values.setdefault(column.name, self._mask_empty_value(column, value))
                newest_values[column.name] = column, value
        for name, lag in _get_column_lags(pipeline).items():
            self.columns.setdefault(name, StreamColumn(name, "input", lag))
        self._is_excluded = self._find_exclusion(newest_values) if pipeline.reading.where else None
        lead = pipeline.horizon - min((column.lag for column in self.columns.values()), default=pipeline.horizon)
        self.clock = Clock(pipeline, memory, row[:1], times, max(lead, 0), self._is_excluded)

    def get_cached(self, key: Any, compute: Callable[[], Any]) -> Any:
        """Return what a stage keeps for this step. Code that creates a state must run only once."""
        if key not in self._cache:
            self._cache[key] = compute()
        return self._cache[key]

    def select(self) -> Batch:
        return Batch(self.pipeline, stream=self)

    def get_local_seconds(self, lag: int = 0) -> np.ndarray:
        return self.clock.get_time(lag)

    def get_measured(self, name: str) -> np.ndarray:
        """Return the column's value, or NaN where the reader would leave its cell empty."""
        return self.get_cached(("measured", name), lambda: self._compute_measured(name))

    def _compute_measured(self, name: str) -> np.ndarray:
        pipeline = self.pipeline
        reading = pipeline.reading
        lag = self.columns[name].lag
        if name in reading.derived:
            sources = find_sources([name], reading.derived)
            values = {source: self.delay_column(source, self._get_cell(source), lag) for source in sources}
            value = derive_columns(values, self._get_categories(), reading)[name]
        else:
            value = self._get_cell(name)
        if name in self.inputs and (categories := self.inputs[name].categories):  # an expression may know more labels
            value = np.where(value >= len(categories), UNSEEN_LABEL, value)
        if self._is_excluded is None or lag < pipeline.horizon:
            return value
        return np.where(self.memory.delay(self._is_excluded, lag - pipeline.horizon, 0), np.nan, value)

    def _get_cell(self, name: str) -> np.ndarray:
        pipeline = self.pipeline
        value = self._values[name]
        measured_columns = find_measured_columns(pipeline.targets, pipeline.inputs, pipeline.reading)
        if name in pipeline.reading.held and name in measured_columns:
            return self.get_cached(("held", name), lambda: self._mask_repeats(value, self.columns[name].lag))
        return value

    def _get_categories(self) -> dict[str, list[str]]:
        return {name: column.labels for name, column in self.columns.items() if column.labels}

    def _find_exclusion(self, cells: dict[str, tuple[StreamColumn, np.ndarray]]) -> np.ndarray:
        """Return whether `data.where` excludes the step's own row."""
        reading = self.pipeline.reading
        values = {}
        for name in find_sources(list_condition_columns(reading), reading.derived):
            column, value = cells[name]
            values[name] = self.memory.delay(self._mask_empty_value(column, value), self.pipeline.horizon - column.lag)
        categories = self._get_categories()
        return find_excluded_rows(derive_columns(values, categories, reading), categories, reading)

    def _mask_empty_value(self, stream_column: StreamColumn, value: np.ndarray) -> np.ndarray:
        name = stream_column.name
        if labels := stream_column.labels:
            is_known = np.any(value == np.arange(len(labels)), keepdims=True)
            return np.where(is_known | np.isnan(value), value, UNSEEN_LABEL)
        reading = self.pipeline.reading
        columns = [*self.pipeline.numeric_columns, *self.pipeline.source_columns]
        column = next(column for column in columns if column.name == name)
        is_empty = ~np.isfinite(value)
        if codes := [*column.sentinels, *(code for code in reading.missing if not isinstance(code, str))]:
            # The value lies in a code's range if more ranges start than end below it. Counts take few cells in Excel.
            margins = np.maximum(_FLOAT32_TOLERANCE * np.abs(codes), 1e-300)
            clipped = np.clip(value, -OVERFLOW, OVERFLOW)
            is_empty |= np.sum(codes - margins < clipped) > np.sum(codes + margins < clipped)
        for sign, limit in zip((-1, 1), reading.limits.get(name, (None, None)), strict=True):
            if limit is not None:
                is_empty |= sign * value > sign * limit
        return np.where(is_empty, np.nan, value)

    def _mask_repeats(self, value: np.ndarray, lag: int) -> np.ndarray:
        previous = self.memory.delay(self.memory.hold(value, ~np.isnan(value)), 1)
        has_started = self.memory.delay(self.clock.count_rows(lag) >= 0, 1, initial=0)
        return np.where(has_started & (value != previous), value, np.nan)

    def get_filled(self, name: str) -> np.ndarray:
        def fill_value() -> np.ndarray:
            value = self.get_measured(name)
            for stage in self.pipeline.stages:
                value = stage.fill_step(name, value, self)
            return value

        return self.get_cached(("filled", name), fill_value)

    def delay_column(self, name: str, value: np.ndarray, lag: int) -> np.ndarray:
        """Return what `value`, which belongs to the column's newest row, was at row `lag`."""
        return self.memory.delay(value, lag - self.columns[name].lag)

    def find_reading_rows(self, name: str, mask: np.ndarray, window_length: int | None = None) -> np.ndarray:
        """Whether this step's prediction reads a row in which `mask`, of the column's newest row, held."""
        min_lag, max_lag = get_lag_range(self.pipeline, name, window_length)
        mask = self.memory.delay(mask, min_lag - self.columns[name].lag, 0)
        return mask if min_lag == max_lag else self.memory.count_run(~mask, np.inf) <= max_lag - min_lag

    def is_in_groups(self, labels: list[str]) -> np.ndarray:
        group = str(self.pipeline.group)
        is_listed = np.isin(self.columns[group].labels or [], labels)
        return look_up(np.append(False, is_listed), self.get_measured(group) + 1)

    def count_repeats(self, name: str) -> np.ndarray:
        value = self.get_measured(name)
        has_value = ~np.isnan(value)
        is_repeat = value == self.memory.delay(self.memory.hold(value, has_value), 1)
        count = self.memory.create_state([0.0])
        return has_value * count.write(np.where(has_value, is_repeat * count.read() + 1, count.read()))

    def compute_age(self, name: str) -> np.ndarray:
        """Return how many rows before its newest one the column last had a value in this segment; else infinity."""

        def count_rows() -> np.ndarray:
            age = self.memory.count_run(np.isnan(self.get_measured(name)), np.inf)
            return np.where(age <= self.clock.count_rows(self.columns[name].lag), age, np.inf)

        return self.get_cached(("age", name), count_rows)

    def compute_staleness(self, target: Target) -> np.ndarray:
        """Return the rows by which the newest usable measurement is overdue; infinite if there is none."""
        is_joined = self.clock.is_joined(self.pipeline.target_lag)
        return np.maximum(np.where(is_joined, self.compute_age(target.name), np.inf) - (target.spacing - 1), 0)

    @cached_property
    def _features_and_depth(self) -> tuple[np.ndarray, np.ndarray]:
        pipeline = self.pipeline
        series = [values for stage in pipeline.stages for values in stage.compute_step_features(self)]
        windows: dict[tuple, np.ndarray] = {}
        lagged = []
        for feature, values in zip(pipeline.features, series, strict=True):
            if feature.role != "calendar":  # the features of one series share a queue
                key = _get_series_key(feature)
                max_lag = max(each.lag for each in pipeline.features if _get_series_key(each) == key)
                if key not in windows:
                    windows[key] = self.memory.keep_window(values, max_lag - self.columns[feature.column].lag + 1)
                values = windows[key][max_lag - feature.lag]
            lagged.append(values)
        features = np.column_stack(lagged)
        is_usable = np.all(np.isfinite(features), axis=1) & self.clock.is_joined(pipeline.lag)
        for stage in pipeline.stages:
            is_usable &= stage.has_step_history(self)
        depth = np.minimum(self.memory.count_run(is_usable), self.clock.count_rows(pipeline.horizon) + 1)
        return np.where(np.isfinite(features), features, 0), depth

    @property
    def features(self) -> np.ndarray:
        """[1, plain features]"""
        return self._features_and_depth[0]

    @property
    def history_lengths(self) -> np.ndarray:
        return self._features_and_depth[1]

    @property
    def is_predictable(self) -> np.ndarray:
        return self.history_lengths >= self.pipeline.ensemble.length

    @property
    def arrival_lags(self) -> np.ndarray:
        """For each output, the steps from a prediction until its label arrives."""
        return self.pipeline.target_lag + np.arange(self.pipeline.steps).repeat(len(self.pipeline.targets))

    def recall_outputs(self, values: np.ndarray) -> np.ndarray:
        """Return [1, outputs]: each output's `values` from the step whose label arrives now."""
        return self.memory.delay_each(np.broadcast_to(values, (1, len(self.arrival_lags)))[0], self.arrival_lags)[None]

    @cached_property
    def encoded_labels(self) -> np.ndarray:
        """[1, outputs]: the labels that arrive now, in the regressor's units. NaN unless their rows were predicted."""
        pipeline = self.pipeline
        labels = np.tile(np.column_stack([self.get_measured(name) for name in pipeline.targets]), pipeline.steps)
        steps = self.arrival_lags - pipeline.target_lag
        was_predictable = self.memory.keep_window(self.is_predictable, self.arrival_lags[-1] + 1, 0)[::-1, 0]
        is_joined = self.clock.count_rows(pipeline.target_lag) >= pipeline.horizon + steps
        encoded = replace(self.select(), is_recalled=True).encode(labels)
        return np.where(was_predictable[self.arrival_lags] & is_joined, encoded, np.nan)

    def predict(self) -> Batch:
        batch = replace(self.select(), features=self.features)
        for stage in self.pipeline.stages:
            stage.step(batch, self)
        return batch
