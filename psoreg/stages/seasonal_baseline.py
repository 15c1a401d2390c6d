"""A baseline forecast from the level and the seasonal periods. The regressor learns its error, one step at a time."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Annotated, ClassVar, Self, cast

import numpy as np
from pydantic import Field

from psoreg.data.feature_map import HorizonFeatureMap
from psoreg.data.samples import Samples
from psoreg.data.seasonal_periods import compute_span_years
from psoreg.data.timeline import SECONDS_PER_DAY
from psoreg.pipeline.pipeline import Pipeline
from psoreg.pipeline.seasonal_smoother import SeasonalFeatures, SeasonalSmoother
from psoreg.pipeline.seasonal_step import step_smoother
from psoreg.pipeline.signals import Batch, Predictions, Signals
from psoreg.pipeline.stage import Feature, Stage
from psoreg.pipeline.stream import Stream
from psoreg.stages.calendar_features import compute_phase_advance
from psoreg.stages.lag_features import encode_category

_MAX_SCALED_ERROR = 50  # in recent errors, which are tiny after a constant segment
_MAX_SCALED_INPUT = 1e6
_MIN_YEAR_COUNT = 1.1
_RECOMMENDED_PERIOD_COUNT = 4  # with fewer, a forecast is clearly less accurate
_INPUT_LEVEL_COUNT = 4  # the first shared features: four smoothed levels, relative to the middle one


@dataclass(frozen=True)
class _Block:
    """The derived features of one plain feature: `step_kind_count` times `steps`, and then the shared ones."""

    index: int
    feature: Feature
    start: int
    step_kind_count: int
    shared_count: int


class SeasonalBaseline(Stage):
    has_steady_state: ClassVar[bool] = False
    is_window_function: ClassVar[bool] = False

    periods: list[Annotated[int, Field(ge=1, le=1_000_000)]] = Field(min_length=1)
    """In rows, the shortest first. A period of 1 follows the level alone."""
    uses_earlier_years: bool = False
    uses_year_median: bool = False
    """Whether earlier years are combined by their median, which ignores a one-off event, or by their mean."""
    requires_warm_up: bool = True
    """False if a later stage forecasts the rows before the end of the longest period."""

    def fit(self, signals: Signals, is_training: np.ndarray) -> Self:
        year_count = compute_span_years(signals.records, signals.pipeline.step, is_training)
        return self.model_copy(
            update={"uses_earlier_years": bool(year_count > _MIN_YEAR_COUNT), "uses_year_median": True}
        )

    def check(self, pipeline: Pipeline) -> None:
        if pipeline.get_columns_by_role("target") != pipeline.targets:
            raise ValueError("a seasonal baseline needs the history of each target")

    def build_smoother(self, pipeline: Pipeline) -> SeasonalSmoother:
        rows_per_day = round(SECONDS_PER_DAY / pipeline.step.size) if self.uses_earlier_years and pipeline.step else 0
        return SeasonalSmoother(self.periods, pipeline.target_lag, pipeline.steps, rows_per_day, self.uses_year_median)

    def _get_blocks(self, pipeline: Pipeline) -> list[_Block]:
        """Targets come first. A constant 1 stands between the plain features and these."""
        smoother = self.build_smoother(pipeline)
        shared_count = len(smoother.step_profiles)
        sizes = {
            "target": (smoother.step_kind_count, shared_count),
            "known": (1, shared_count),
            "input": (0, _INPUT_LEVEL_COUNT),
        }
        features = pipeline.features
        blocks = []
        start = len(features) + 1
        for role, size in sizes.items():
            for index, feature in enumerate(features):
                if feature.role == role and feature.lag >= 0:
                    blocks.append(_Block(index, feature, start, *size))
                    start += size[0] * pipeline.steps + size[1]
        return blocks

    def get_derived_sources(self, pipeline: Pipeline) -> list[str]:
        sources = []
        for block in self._get_blocks(pipeline):
            sources += [block.feature.column] * (block.step_kind_count * pipeline.steps + block.shared_count)
        return sources[:1] + sources

    def get_required_history(self, pipeline: Pipeline) -> int:
        return pipeline.target_lag + self._get_first_slot(pipeline)

    def _get_first_slot(self, pipeline: Pipeline) -> int:
        return self.build_smoother(pipeline).warm_up - 1 if self.requires_warm_up else 0

    def has_history(self, signals: Signals) -> np.ndarray:
        """The whole of the longest period must have passed, gaps included."""
        origin_slots = signals.timeline.delay(signals.timeline.grid[1], signals.pipeline.target_lag)
        return origin_slots >= self._get_first_slot(signals.pipeline)

    def _get_baseline(self, signals: Signals) -> tuple[np.ndarray, np.ndarray]:
        """Return the baseline [rows, steps * targets] and its recent error [rows, targets], as `apply` fills them."""
        row_count = len(signals.records)
        shapes = (row_count, signals.pipeline.output_count), (row_count, len(signals.pipeline.targets))
        return signals.get_cached(self.kind, lambda: (np.zeros(shapes[0]), np.ones(shapes[1])))

    def apply(self, predictions: Predictions, rows: np.ndarray) -> None:
        signals = predictions.signals
        pipeline = signals.pipeline
        is_done = signals.get_cached((self.kind, "done"), lambda: np.zeros(len(signals.records), bool))
        if not len(rows := rows[~is_done[rows]]):
            return
        is_done[rows] = True
        matrix = signals.features
        matrix[rows, len(pipeline.features)] = 1
        baseline, recent_errors = self._get_baseline(signals)
        times = signals.records.get_local_times() if signals.records.has_dates else None
        for position, block in enumerate(self._get_blocks(pipeline)):
            smoother, values, training_range = self.prepare_smoothing(block.feature, signals)
            ranges = np.broadcast_to(training_range, values.shape)
            seasonal = smoother.forecast(values, ranges, signals.timeline, times, rows)
            if block.feature.role == "target":
                baseline[rows, position :: len(pipeline.targets)] = np.nan_to_num(seasonal.baseline)
                recent_errors[rows, position] = seasonal.recent_error
            plan = matrix[rows[:, None], get_plan_indices(pipeline, block.feature)]
            start = block.start
            for part in _scale_features(block, seasonal, plan, recent_errors[rows]):
                matrix[rows, start : start + part.shape[1]] = part
                start += part.shape[1]

    def has_step_history(self, stream: Stream) -> np.ndarray:
        slot = stream.clock.get_slot(stream.pipeline.target_lag)[0]
        return slot >= self._get_first_slot(stream.pipeline)

    def step(self, batch: Batch, stream: Stream) -> None:
        pipeline = stream.pipeline
        blocks = self._get_blocks(pipeline)
        smoothed = []
        for block in blocks:
            smoother, value, training_range = self.prepare_smoothing(block.feature, cast(Signals, stream))
            value = stream.delay_column(block.feature.column, value, smoother.lag)
            smoothed.append(step_smoother(smoother, value, training_range, stream))
        by_target = smoothed[: len(pipeline.targets)]
        baseline = np.nan_to_num(np.stack([each.baseline for each in by_target], axis=-1)).reshape(1, -1)
        recent_errors = np.column_stack([each.recent_error for each in by_target])
        stream.get_cached(self.kind, lambda: (baseline, np.tile(recent_errors, pipeline.steps)))
        parts = [batch.features, np.ones((1, 1))]
        for block, seasonal in zip(blocks, smoothed, strict=True):
            plan = batch.features[:, get_plan_indices(pipeline, block.feature)]
            parts += _scale_features(block, seasonal, plan, recent_errors)
        batch.features = np.hstack(parts)

    def prepare_smoothing(self, feature: Feature, signals: Signals) -> tuple[SeasonalSmoother, np.ndarray, np.ndarray]:
        """Return the feature's smoother, its values, and the width of their training range."""
        pipeline = signals.pipeline
        batch = signals.select()
        values = batch.transform_column(feature.column, signals.get_measured(feature.column))
        training_range = np.array([np.inf])
        if feature.category is None:
            column = next(column for column in pipeline.numeric_columns if column.name == feature.column)
            low, high = (batch.transform_column(column.name, np.array([end])) for end in (column.low, column.high))
            training_range = high - low
        smoother = self.build_smoother(pipeline)
        if feature.role != "target":
            lag = smoother.lag if feature.role == "known" else max(1, feature.lag)
            smoother = replace(smoother, lag=lag, rows_per_day=0)
        return smoother, encode_category(feature, values, signals), training_range

    def look_up(self, batch: Batch) -> tuple[np.ndarray, np.ndarray]:
        if stream := batch.stream:
            baseline, errors = stream.get_cached(self.kind, tuple)
            if batch.is_recalled:
                return stream.recall_outputs(baseline), stream.recall_outputs(errors)
            return baseline, errors
        signals = batch.signals
        assert signals
        baseline, recent_errors = self._get_baseline(signals)
        errors = recent_errors[batch.rows]
        return baseline[batch.rows], errors if errors.shape[1] == 1 else np.tile(errors, batch.pipeline.steps)

    def encode_outputs(self, values: np.ndarray, batch: Batch) -> np.ndarray:
        baseline, recent_errors = self.look_up(batch)
        return (values - baseline) / recent_errors

    def decode_outputs(self, values: np.ndarray, batch: Batch) -> np.ndarray:
        baseline, recent_errors = self.look_up(batch)
        return values * recent_errors + baseline

    def predict(self, batch: Batch) -> None:
        """Carry a change in the newest plain features, from those of the batch's rows, into the derived ones."""
        pipeline = batch.pipeline
        unit = self.look_up(batch)[1].mean(axis=1, keepdims=True)
        assert batch.signals
        change = (batch.features - batch.signals.features[batch.rows]) / unit
        windows = batch.windows.copy()
        level_weights = 1 / np.array(self.build_smoother(pipeline).spans)  # of the newest row in each level
        for block in self._get_blocks(pipeline):
            derived = windows[:, -1, block.start :]
            if block.feature.role == "known":
                derived[:, : pipeline.steps] += change[:, get_plan_indices(pipeline, block.feature)]
            elif block.feature.role == "input":
                relative_weights = np.delete(level_weights, 2) - level_weights[2]
                derived[:, :_INPUT_LEVEL_COUNT] += change[:, [block.index]] * relative_weights
        batch.windows = windows
        batch.features = windows[:, -1]

    def extend_samples(self, samples: Samples, signals: Signals) -> Samples:
        labels = samples.y.clip(-_MAX_SCALED_ERROR, _MAX_SCALED_ERROR)
        return replace(samples, y=labels, feature_map=self._build_feature_map(signals.pipeline))

    def _build_feature_map(self, pipeline: Pipeline) -> HorizonFeatureMap:
        step_count = pipeline.steps
        steps = np.arange(step_count)
        constant = len(pipeline.features)
        inputs: list[tuple] = [(constant, (2 * steps + 1) / step_count - 1), (constant, np.exp(-steps / 3))]
        for index, feature in enumerate(pipeline.features):
            if feature.wave and (advance := compute_phase_advance(feature.wave[0], pipeline.step)):
                angles = 2 * np.pi * steps * advance
                inputs += [(index, np.cos(angles)), (index, np.sin(angles))]  # they add up to the predicted row's wave
            elif feature.role == "calendar" and not feature.step:  # the features of the later steps follow it
                inputs.append((index + steps, 1))
            elif feature.role == "input":
                inputs.append((index, 1))
        step_profiles = self.build_smoother(pipeline).step_profiles
        for block in self._get_blocks(pipeline):
            if block.feature.role == "known":
                inputs += [
                    (get_plan_indices(pipeline, block.feature), 1),
                    (block.start + (steps - 1).clip(0), steps > 0),
                ]
            inputs += [(block.start + kind * step_count + steps, 1) for kind in range(block.step_kind_count)]
            shared_start = block.start + block.step_kind_count * step_count
            for kind, profiles in enumerate(step_profiles[: block.shared_count]):
                inputs += [(shared_start + kind, profile) for profile in profiles]
        indices, gains = (np.column_stack(np.broadcast_arrays(*part)) for part in zip(*inputs, strict=True))
        return HorizonFeatureMap(feature_count=len(pipeline.sources), indices=indices.tolist(), gains=gains.tolist())

    def get_remarks(self, signals: Signals) -> Iterator[tuple[np.ndarray, str]]:
        row_count = _RECOMMENDED_PERIOD_COUNT * self.build_smoother(signals.pipeline).warm_up
        yield signals.timeline.grid[1] < row_count, f"rests on fewer than {row_count:,} earlier rows"


def _scale_features(
    block: _Block, seasonal: SeasonalFeatures, plan: np.ndarray, recent_errors: np.ndarray
) -> Iterator[np.ndarray]:
    """Yield a block's derived features [rows, count], in units of the targets' recent errors."""
    is_target = block.feature.role == "target"
    unit = seasonal.recent_error if is_target else recent_errors.mean(axis=1)
    limit = _MAX_SCALED_ERROR if is_target else _MAX_SCALED_INPUT
    by_step = [plan - seasonal.baseline] if block.feature.role == "known" else seasonal.by_step.swapaxes(0, 1)
    for part in [*by_step[: block.step_kind_count], seasonal.shared[:, : block.shared_count]]:
        yield np.nan_to_num(part / unit[:, None], copy=False).clip(-limit, limit)


def get_plan_indices(pipeline: Pipeline, known: Feature) -> list[int]:
    """Return the features that hold a known-ahead feature at each step."""
    key = known.column, known.category
    return [index for index, feature in enumerate(pipeline.features) if (feature.column, feature.category) == key]
