"""Running a pipeline: over the rows of a file (`Signals`), or on windows that are given (`Batch`)."""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from psoreg.data.angles import FULL_TURN, HALF_TURN, align_angles, count_turns
from psoreg.data.constant_runs import count_repeats
from psoreg.data.samples import Samples, compute_segment_offsets
from psoreg.data.schema import Target
from psoreg.files.cells import normalize_label
from psoreg.files.records import Records
from psoreg.pipeline.pipeline import Pipeline
from psoreg.pipeline.schedule import MeasurementSchedule, build_schedule
from psoreg.pipeline.timeline import Timeline
from psoreg.pipeline.windows import get_lag_range, is_in_window

if TYPE_CHECKING:
    from psoreg.pipeline.stream import Stream

UNSEEN_LABEL = -1.0
"""The code of a label that the training rows did not have."""
_BLOCK_ROW_COUNT = 1 << 14
_ALL_ROWS = slice(None)


def encode_labels(values: pd.Categorical, known_labels: list[str]) -> np.ndarray:
    """Return each value's index among `known_labels`, or else `UNSEEN_LABEL`; NaN where it is empty."""
    known_indices = {normalize_label(label): index for index, label in enumerate(known_labels)}
    indices = [known_indices.get(normalize_label(label), UNSEEN_LABEL) for label in values.categories]
    return np.array([*indices, np.nan])[values.codes]


@dataclass(eq=False)
class Batch:
    """Some rows on their way through the stages. The first axis of each array is theirs."""

    pipeline: Pipeline
    signals: "Signals | None" = None
    """None in an export, which has no file."""
    stream: "Stream | None" = None
    """Takes the place of `signals` in the step of an export."""
    rows: Any = None
    """Indices or a slice into `signals`. One index stands for all rows of the batch."""
    windows: Any = None
    features: Any = None
    """The newest row of each window."""
    outputs: Any = None
    variance: Any = None
    """Of the outputs, among the networks of one layout."""
    half_widths: Any = np.nan
    novelty: Any = 0.0
    """Above 1 where the features are unlike the training rows."""
    is_stale: Any = False
    """In a step, [1, outputs]: where the interval was widened because the target is overdue."""
    staleness: int | None = None
    """The rows for which the target is taken not to have been measured."""
    is_quantile: bool = False
    """Whether `decode` returns a quantile, not a mean."""
    is_recalled: bool = False
    """In a step, whether each output stands for the earlier step whose label arrives now."""

    def transform_column(self, name: str, values: np.ndarray) -> np.ndarray:
        for stage in self.pipeline.stages:
            values = stage.transform_column(name, values, self)
        return values

    def invert_column(self, name: str, values: np.ndarray) -> np.ndarray:
        for stage in reversed(self.pipeline.stages):
            values = stage.invert_column(name, values, self)
        return values

    def encode(self, values: np.ndarray) -> np.ndarray:
        """Map targets [rows, steps * targets] from the data's units to the regressor's."""
        for stage in self.pipeline.stages:
            values = stage.encode_outputs(values, self)
        return values

    def decode(self, outputs: np.ndarray) -> np.ndarray:
        for stage in reversed(self.pipeline.stages):
            outputs = stage.decode_outputs(outputs, self)
        return outputs

    def apply_bounds(self, outputs: np.ndarray) -> np.ndarray:
        """Return the outputs, in the regressor's units, as the bounds of the targets leave them."""
        quantiles = replace(self, is_quantile=True)
        return quantiles.encode(quantiles.decode(outputs))

    def decode_with_interval(self, outputs: np.ndarray, half_widths: np.ndarray) -> list[np.ndarray]:
        """Return the prediction and its lower and upper limit."""
        return self.decode_with_quantiles(outputs, half_widths, self.pipeline.limit_factors)

    def decode_with_quantiles(
        self, outputs: np.ndarray, half_widths: np.ndarray, factors: np.ndarray
    ) -> list[np.ndarray]:
        """Return the prediction, then the values that lie each of `factors` half-widths from the bounded outputs."""
        center = self.apply_bounds(outputs)
        quantiles = replace(self, is_quantile=True)
        results = [self.decode(outputs), *(quantiles.decode(center + factor * half_widths) for factor in factors)]
        return self._wrap_angles(results) if self.pipeline.angle_targets else results

    def _wrap_angles(self, results: list[np.ndarray]) -> list[np.ndarray]:
        """Bring each angle into its range. Its quantiles stay on either side of it, at most half a turn away."""
        predicted = results[0]
        targets = self.pipeline.target_columns * self.pipeline.steps
        is_angle = np.array([target.angle_center is not None for target in targets])
        wrapped = predicted - FULL_TURN * count_turns(predicted, np.array([target.low for target in targets]))
        angles = [wrapped + np.clip(values - predicted, -HALF_TURN, HALF_TURN) for values in results]
        return [np.where(is_angle, *pair) for pair in zip(angles, results, strict=True)]

    def predict(self, windows: np.ndarray) -> "Batch":
        """Return the batch that all stages make of `windows` [rows, length, features]."""
        batch = replace(self, windows=windows, features=windows[:, -1])
        for stage in self.pipeline.stages:
            stage.predict(batch)
        return batch


class Signals:
    """What a pipeline makes of some records. Row t holds the sample whose first predicted row is t."""

    def __init__(self, pipeline: Pipeline, records: Records, is_future: np.ndarray | None = None) -> None:
        """`is_future` marks rows past the file's end, into which no input is carried."""
        self.pipeline = pipeline
        self.records = records
        self.is_future = is_future
        self.timeline = Timeline(pipeline, records)
        self.inputs = {column.name: column for column in pipeline.input_columns}
        self._cache: dict[Any, Any] = {}

    def with_pipeline(self, pipeline: Pipeline) -> "Signals":
        """Return the signals of a pipeline that begins with the same stages. Work that is done is shared."""
        signals = copy(self)
        signals.pipeline = pipeline
        return signals

    def get_cached(self, key: Any, compute: Callable[[], Any]) -> Any:
        """Return what a stage keeps for these records."""
        if key not in self._cache:
            self._cache[key] = compute()
        return self._cache[key]

    def select(self, rows: np.ndarray | slice = _ALL_ROWS) -> Batch:
        return Batch(self.pipeline, self, rows=rows)

    def get_local_seconds(self, lag: int = 0) -> np.ndarray:
        return self.timeline.get_local_seconds(lag)

    def get_measured(self, name: str, categories: list[str] | None = None) -> np.ndarray:
        """Return a column's numbers, or its labels' indices among `categories` or the known ones; NaN if empty."""
        if name not in self.records.frame:  # a new file need not hold the target
            return np.full(len(self.records), np.nan)
        column = self.records.frame[name]
        categories = self.inputs[name].categories if name in self.inputs else categories
        if categories is None:
            return column.to_numpy()
        return encode_labels(column.array, categories)

    def get_filled(self, name: str) -> np.ndarray:
        values = self.get_measured(name)
        for stage in self.pipeline.stages:
            values = stage.fill_column(name, values, self)
        return values

    def get_transformed(self, name: str, is_selected: np.ndarray) -> np.ndarray:
        """Return a column's filled and transformed values, with NaN outside the rows that `is_selected` marks."""
        return np.where(is_selected, self.select().transform_column(name, self.get_filled(name)), np.nan)

    def get_training_values(self, name: str, is_training: np.ndarray) -> np.ndarray:
        """Return a column's transformed values in the training rows that have one."""
        values = self.get_measured(name)
        rows = np.flatnonzero(is_training & ~np.isnan(values))
        return self.select(rows).transform_column(name, values[rows])

    def stack_steps(self, columns: list[np.ndarray]) -> np.ndarray:
        """Return [rows, steps * targets]: for each row, a series of each target at the rows that it predicts."""
        steps = range(self.pipeline.steps)
        return np.column_stack([self.timeline.delay(values, -step) for step in steps for values in columns])

    def get_labels(self) -> np.ndarray:
        """Return [rows, steps * targets] in the data's units. An angle lies within half a turn of its mean."""
        columns = []
        for target in self.pipeline.target_columns:
            values = self.get_measured(target.name)
            columns.append(values if target.angle_center is None else align_angles(values, target.angle_center))
        return self.stack_steps(columns)

    def find_reading_rows(self, name: str, mask: np.ndarray, window_length: int | None = None) -> np.ndarray:
        """Return a mask of the rows whose prediction reads column `name` in any row of `mask`."""
        return is_in_window(mask, *get_lag_range(self.pipeline, name, window_length)) if mask.any() else mask

    def is_in_groups(self, labels: list[str]) -> np.ndarray:
        groups = self.records.groups
        return np.zeros(len(self.records), bool) if groups is None else groups.isin(labels)

    def count_repeats(self, name: str) -> np.ndarray:
        """Return the length of the column's constant run that ends at each row. An undated table has no order."""
        if not self.pipeline.window and self.records.times is None:
            return np.zeros(len(self.records))
        return count_repeats(self.get_measured(name), self.records.get_series_start_mask())

    def compute_staleness(self, target: Target) -> np.ndarray:
        """Return the rows by which each row's newest usable measurement is overdue; infinite if there is none."""
        age = self.timeline.delay(self.timeline.compute_age(self.get_measured(target.name)), self.pipeline.target_lag)
        return np.maximum(np.where(np.isnan(age), np.inf, age) - (target.spacing - 1), 0)

    @cached_property
    def _has_history(self) -> np.ndarray:
        has_history = np.ones(len(self.records), bool)
        for stage in self.pipeline.stages:
            has_history &= stage.has_history(self)
        return has_history

    @cached_property
    def _features_and_depth(self) -> tuple[np.ndarray, np.ndarray]:
        pipeline = self.pipeline
        features = pipeline.features
        width = len(pipeline.sources)
        # Derived features are many, and only the rows that are written take memory.
        matrix = np.zeros((len(self.records), width), np.float32 if width > len(features) else float)
        is_usable = (self.timeline.rows_before >= pipeline.horizon) & self._has_history
        is_usable &= ~self.records.get_excluded_mask()
        if pipeline.step or pipeline.get_columns_by_role("calendar"):
            is_usable &= self.records.get_has_time_mask()
        series = (values for stage in pipeline.stages for values in stage.compute_features(self))
        for index, (feature, values) in enumerate(zip(features, series, strict=True)):
            lagged = self.timeline.delay(values, feature.lag)
            is_finite = np.isfinite(lagged)
            is_usable &= is_finite
            np.copyto(matrix[:, index], lagged, where=is_finite)
        depth = np.where(
            is_usable, compute_segment_offsets((self.timeline.rows_before == 0) | ~np.roll(is_usable, 1)) + 1, 0
        )
        return matrix, depth

    @property
    def features(self) -> np.ndarray:
        """As `Samples.x`. A row's derived features are 0 until `predict` has needed them."""
        return self._features_and_depth[0]

    @property
    def history_lengths(self) -> np.ndarray:
        return self._features_and_depth[1]

    def find_obstacles(self, window_length: int) -> dict[str, np.ndarray]:
        """Return the rows at which no window can end, under their first cause.

        The row is `excluded`, has no `time`, or is too near a `start`, a `restart` after excluded rows, or a `gap`.
        """
        is_excluded = self.records.get_excluded_mask()
        is_untimed = ~self.records.get_has_time_mask() & ~is_excluded
        is_short = self.timeline.rows_before < window_length - 1 + self.pipeline.lag
        is_short |= ~np.roll(self._has_history, window_length - 1)
        is_early = is_short & (
            compute_segment_offsets(self.records.get_series_start_mask())
            < self.pipeline.get_required_history(window_length)
        )
        is_short &= ~is_untimed & ~is_excluded
        follows_exclusion = np.roll(is_excluded, 1) & ~self.records.get_series_start_mask()
        is_restart = follows_exclusion[np.arange(len(is_short)) - self.timeline.rows_before]
        return {
            "excluded": is_excluded,
            "time": is_untimed,
            "start": is_short & is_early & ~is_restart,
            "restart": is_short & is_restart,
            "gap": is_short & ~is_early & ~is_restart,
        }

    def build_schedule(self, output: int, is_measured: np.ndarray, is_worst_case: bool) -> MeasurementSchedule:
        step, target = divmod(output, len(self.pipeline.targets))
        spacing = self.pipeline.target_columns[target].spacing
        lag = self.pipeline.target_lag + step
        return build_schedule(is_measured, self.timeline.series_ids, lag, spacing, is_worst_case)

    def predict(self, rows: np.ndarray, is_worst_case: bool = False) -> "Predictions":
        """Run the stages for these rows, and for just those earlier rows that they depend on.

        So a row's result is the same whichever other rows are asked for. `is_worst_case` is as in `build_schedule`.
        """
        predictions = Predictions(self, is_worst_case)
        required_rows = [rows]
        for stage in reversed(self.pipeline.stages[1:]):
            required_rows.append(stage.get_required_rows(predictions, required_rows[-1]))
        for stage in self.pipeline.stages:
            stage.apply(predictions, required_rows.pop())
        return predictions

    def build_samples(self) -> Samples:
        """Return what a regressor is trained on, for a pipeline that has none yet."""
        features = self.predict(np.arange(len(self.records))).features
        outputs = self.pipeline.targets * self.pipeline.steps
        is_history = [
            [f.role == "target" and f.column == name and not f.component for name in outputs]
            for f in self.pipeline.features
        ]
        persistence = np.array(is_history, float) if np.any(is_history) else None
        samples = Samples(features, self.select().encode(self.get_labels()), self.history_lengths, persistence)
        for stage in self.pipeline.stages:
            samples = stage.extend_samples(samples, self)
        return samples


class Predictions:
    """The results of one run of the stages. Each array has all rows, and is NaN at those that were not needed."""

    def __init__(self, signals: Signals, is_worst_case: bool) -> None:
        self.signals = signals
        self.features = signals.features
        self.is_stale: np.ndarray | None = None
        """[rows, targets]: where the interval was widened because the target is overdue."""
        self._is_worst_case = is_worst_case

    def _allocate(self) -> np.ndarray:
        return np.full((len(self.features), self.signals.pipeline.output_count), np.nan)

    @cached_property
    def outputs(self) -> np.ndarray:
        return self._allocate()

    @cached_property
    def variance(self) -> np.ndarray:
        return self._allocate()

    @cached_property
    def half_widths(self) -> np.ndarray:
        return self._allocate()

    @cached_property
    def novelty(self) -> np.ndarray:
        return np.zeros(len(self.features))

    @cached_property
    def labels(self) -> np.ndarray:
        """In the data's units."""
        return self.signals.get_labels()

    @cached_property
    def schedules(self) -> list[MeasurementSchedule]:
        """For each output."""
        is_predictable = self.signals.history_lengths >= self.signals.pipeline.ensemble.length
        return [
            self.signals.build_schedule(output, ~np.isnan(labels) & is_predictable, self._is_worst_case)
            for output, labels in enumerate(self.labels.T)
        ]

    @cached_property
    def encoded_labels(self) -> np.ndarray:
        """In the regressor's units, at the rows for which it has run."""
        rows = np.flatnonzero(~np.isnan(self.outputs[:, 0]))
        labels = self._allocate()
        labels[rows] = self.signals.select(rows).encode(self.labels[rows])
        return labels

    def update(self, rows: np.ndarray, field: str, predict: Callable[[Batch], None]) -> None:
        """Set one array at the ascending `rows` by a stage's `predict`, which needs no history."""
        for start in range(0, len(rows), _BLOCK_ROW_COUNT):
            block: Any = rows[start : start + _BLOCK_ROW_COUNT]
            if block[-1] - block[0] == len(block) - 1:
                block = slice(block[0], block[-1] + 1)  # which spares the copies
            arrays = {name: getattr(self, name)[block] for name in ("outputs", "variance", "half_widths", "novelty")}
            batch = replace(self.signals.select(block), features=self.features[block], **arrays)
            predict(batch)
            getattr(self, field)[block] = getattr(batch, field)

    def decode(self, rows: np.ndarray | slice) -> list[np.ndarray]:
        """Return the predictions and their lower and upper limits, in the data's units."""
        return self.signals.select(rows).decode_with_interval(self.outputs[rows], self.half_widths[rows])
