"""A second forecast, by one network for all steps and series, which is averaged with the seasonal model's.

It reads a finite window that may be almost empty, so it also serves a series that is too short for the seasonal model.
"""

from dataclasses import dataclass
from typing import ClassVar, cast

import numpy as np
from pydantic import Field

from psoreg.config.base import StoredModel
from psoreg.network.gated import GatedEnsemble
from psoreg.pipeline.curve import Curve
from psoreg.pipeline.pipeline import Pipeline
from psoreg.pipeline.seasonal_smoother import mask_spikes
from psoreg.pipeline.seasonal_step import step_grid
from psoreg.pipeline.signals import Batch, Predictions, Signals
from psoreg.pipeline.stage import Feature, Stage
from psoreg.pipeline.stream import Stream
from psoreg.pipeline.window_encoder import EncodedWindows, KnownWindows, WindowEncoder
from psoreg.stages.lag_features import encode_category
from psoreg.stages.seasonal_baseline import SeasonalBaseline, get_plan_indices

_BLOCK_VALUE_COUNT = 1 << 16  # so that a block of windows stays in cache


class DirectTarget(StoredModel):
    """Sizes are in the target's transformed units."""

    weight: float = Field(0, ge=0, le=1)
    """Of the direct forecast. The seasonal model has the rest."""
    typical_spread: float = Field(1, gt=0)
    """The usual change over half a period."""
    input_effects: list[Curve] = []
    """For each of `list_known_features`, what it adds to the target in the same row."""
    max_correction: float = Field(1, gt=0)
    """The most by which the regressor moved a validation forecast from its baseline, as a mean over the steps."""
    short_error: Curve = Curve(x=[1], y=[1])
    """For a short series, the unit of the error in window scales, by the number of measured values."""

    def compute_effects(self, known_values: list[np.ndarray]) -> np.ndarray | float:
        pairs = zip(self.input_effects, known_values, strict=True)
        return sum((np.where(values == values, curve.interpolate(values), 0) for curve, values in pairs), 0.0)


@dataclass(frozen=True, slots=True, eq=False)
class History:
    """Series of transformed values: whole columns, or the windows [rows, slots] of some forecasts."""

    targets: list[np.ndarray]
    """Less the effects of the inputs, and without spikes."""
    known: list[np.ndarray]


class DirectForecast(Stage):
    is_window_function: ClassVar[bool] = False
    sets_outputs: ClassVar[bool] = True

    targets: list[DirectTarget]
    ensemble: GatedEnsemble

    def check(self, pipeline: Pipeline) -> None:
        known_counts = [len(list_known_features(pipeline))] * len(pipeline.targets)
        if not pipeline.find_stage(SeasonalBaseline) or [len(t.input_effects) for t in self.targets] != known_counts:
            raise ValueError("expected a seasonal baseline, and for each target an effect of each known input")
        encoded = encode_empty_window(pipeline, self.targets)
        layout = self.ensemble.layout
        expected = encoded.inputs.shape[1], *encoded.components.shape[1:]
        if expected != (layout.input_count, layout.component_count, layout.step_count):
            raise ValueError("expected a network with {} inputs, {} components and {} steps".format(*expected))

    def apply(self, predictions: Predictions, rows: np.ndarray) -> None:
        signals = predictions.signals
        encoder = build_encoder(signals.pipeline)
        for block in split_into_blocks(rows, encoder) if len(rows) else ():
            batch = signals.select(block)
            batch.features = predictions.features[block]
            batch.outputs = predictions.outputs[block]
            batch.variance = predictions.variance[block]
            self._get_error_units(signals)[block] = self._blend_file_rows(batch, encoder, has_error_units=False)
            predictions.outputs[block] = batch.outputs
            predictions.variance[block] = batch.variance

    def predict(self, batch: Batch) -> None:
        self._blend_file_rows(batch, build_encoder(batch.pipeline), has_error_units=True)

    def _blend_file_rows(self, batch: Batch, encoder: WindowEncoder, has_error_units: bool) -> np.ndarray:
        signals = batch.signals
        assert signals
        rows = np.arange(*batch.rows.indices(len(signals.records))) if isinstance(batch.rows, slice) else batch.rows
        rows = np.broadcast_to(rows, len(batch.features))
        columns = signals.get_cached((self.kind, "history"), lambda: read_history(signals, self.targets))
        origin_slots = signals.timeline.grid[1][rows - encoder.lag]
        error_units = self._blend(batch, encoder, gather_history(columns, signals, rows, encoder), origin_slots)
        batch.outputs = batch.outputs / (self._look_up(batch) if has_error_units else self._tile(error_units, batch))
        return error_units

    def step(self, batch: Batch, stream: Stream) -> None:
        pipeline = stream.pipeline
        encoder = build_encoder(pipeline)
        seasonal = get_seasonal_baseline(pipeline)
        known_values = [
            stream.delay_column(
                each.column, seasonal.prepare_smoothing(each, cast(Signals, stream))[1], pipeline.target_lag
            )
            for each in list_known_features(pipeline)
        ]
        windows = []
        for feature, target in zip(_list_target_features(pipeline), self.targets, strict=True):
            _, value, training_range = seasonal.prepare_smoothing(feature, cast(Signals, stream))
            value = value - target.compute_effects(known_values)
            grid, _, value = step_grid(value, training_range, stream, encoder.lag)
            windows.append(grid.push(value, encoder.length)[None, ::-1])
        known_windows = [grid.push(value, encoder.periods[-1])[None, ::-1] for value in known_values]
        error_units = self._tile(self._blend(batch, encoder, History(windows, known_windows), grid.slot), batch)
        batch.outputs = batch.outputs / stream.get_cached(self.kind, lambda: error_units)

    def _blend(self, batch: Batch, encoder: WindowEncoder, history: History, origin_slots: np.ndarray) -> np.ndarray:
        """Update the batch's outputs and variance. Return the unit of the errors [rows, targets]: 1 unless short."""
        pipeline = batch.pipeline
        seasonal = get_seasonal_baseline(pipeline)
        baselines, recent_errors = seasonal.look_up(batch)
        oldest_slots = origin_slots - (pipeline.ensemble.length - 1)  # of the rows that the regressor reads
        is_short = (oldest_slots < seasonal.build_smoother(pipeline).warm_up - 1)[:, None]
        outputs = []
        variances = []
        error_units = []
        for index, target in enumerate(self.targets):
            steps = slice(index, None, len(self.targets))
            encoded = encode_history(pipeline, encoder, self.targets, index, history, batch.features)
            forecast = encoded.baseline + encoded.scale * self.ensemble.predict(encoded.inputs, encoded.components)
            recent_error = recent_errors[:, index : index + 1]
            # A correction beyond all that validation saw is an extrapolation, as after a lasting change of level.
            correction = np.mean(np.abs(batch.outputs[:, steps]), axis=1, keepdims=True) * recent_error
            weight = np.clip(correction / target.max_correction - 1, target.weight, 1)
            weight = np.where(is_short, 1, weight * (encoded.count > 0))
            direct = (forecast - baselines[:, steps]) / recent_error
            outputs.append(weight * direct + (1 - weight) * batch.outputs[:, steps])
            variances.append(np.square(1 - weight) * batch.variance[:, steps])
            short_unit = target.short_error.interpolate(encoded.count) * encoded.scale / recent_error
            error_units.append(np.where(is_short, short_unit, 1))
        batch.outputs = np.stack(outputs, axis=-1).reshape(batch.outputs.shape)
        batch.variance = np.stack(variances, axis=-1).reshape(batch.outputs.shape)
        return np.hstack(error_units)

    def _tile(self, by_target: np.ndarray, batch: Batch) -> np.ndarray:
        return by_target if len(self.targets) == 1 else np.tile(by_target, batch.pipeline.steps)

    def _get_error_units(self, signals: Signals) -> np.ndarray:
        """Return [rows, targets], as `apply` fills it."""
        return signals.get_cached(self.kind, lambda: np.ones((len(signals.records), len(self.targets))))

    def _look_up(self, batch: Batch) -> np.ndarray:
        if stream := batch.stream:
            error_units = stream.get_cached(self.kind, tuple)
            return stream.recall_outputs(error_units) if batch.is_recalled else error_units
        assert batch.signals
        return self._tile(self._get_error_units(batch.signals)[batch.rows], batch)

    def encode_outputs(self, values: np.ndarray, batch: Batch) -> np.ndarray:
        return values / self._look_up(batch)

    def decode_outputs(self, values: np.ndarray, batch: Batch) -> np.ndarray:
        return values * self._look_up(batch)

    def get_direct_weights(self, pipeline: Pipeline) -> dict[str, float]:
        return {name: target.weight for name, target in zip(pipeline.targets, self.targets, strict=True)}


def get_seasonal_baseline(pipeline: Pipeline) -> SeasonalBaseline:
    seasonal = pipeline.find_stage(SeasonalBaseline)
    assert seasonal
    return seasonal


def build_encoder(pipeline: Pipeline) -> WindowEncoder:
    return WindowEncoder(get_seasonal_baseline(pipeline).periods, pipeline.target_lag, pipeline.steps)


def list_known_features(pipeline: Pipeline) -> list[Feature]:
    """Return a feature for each numeric input and each label that is known ahead."""
    return [feature for feature in pipeline.features if feature.role == "known" and feature.lag == 0]


def _list_target_features(pipeline: Pipeline) -> list[Feature]:
    return [feature for feature in pipeline.features if feature.role == "target"]


def split_into_blocks(rows: np.ndarray, encoder: WindowEncoder) -> list[np.ndarray]:
    return np.array_split(rows, 1 + len(rows) // max(32, _BLOCK_VALUE_COUNT // encoder.length))


def read_known_values(signals: Signals) -> list[np.ndarray]:
    return [
        encode_category(
            each, signals.select().transform_column(each.column, signals.get_measured(each.column)), signals
        )
        for each in list_known_features(signals.pipeline)
    ]


def read_history(signals: Signals, targets: list[DirectTarget]) -> History:
    """Return the columns by position on the time grid."""
    seasonal = get_seasonal_baseline(signals.pipeline)
    known_values = read_known_values(signals)
    is_start = signals.timeline.grid[0]
    columns = []
    for feature, target in zip(_list_target_features(signals.pipeline), targets, strict=True):
        _, values, training_range = seasonal.prepare_smoothing(feature, signals)
        columns.append(mask_spikes(values - target.compute_effects(known_values), training_range, is_start))
    return History(*([spread_over_grid(values, signals) for values in part] for part in (columns, known_values)))


def get_grid_positions(signals: Signals) -> np.ndarray:
    """Return each row's position if all time grids are laid end to end."""
    is_start, slots = signals.timeline.grid
    return signals.get_cached("grid positions", lambda: np.cumsum(np.where(is_start, 1, np.diff(slots, prepend=0))) - 1)


def spread_over_grid(values: np.ndarray, signals: Signals) -> np.ndarray:
    positions = get_grid_positions(signals)
    grid = np.full(positions[-1] + 1, np.nan)
    grid[positions[::-1]] = values[::-1]  # of rows that share a slot, the first counts
    return grid


def gather_history(columns: History, signals: Signals, rows: np.ndarray, encoder: WindowEncoder) -> History:
    """Return the windows of the forecasts whose first steps are `rows`."""
    origins = rows[:, None] - encoder.lag

    def gather_windows(values: np.ndarray, length: int) -> np.ndarray:
        ages = np.arange(length)[::-1]
        windows = values.take(get_grid_positions(signals)[origins] - ages, mode="clip")
        windows[ages > signals.timeline.grid[1][origins]] = np.nan
        return windows

    return History(
        [gather_windows(values, encoder.length) for values in columns.targets],
        [gather_windows(values, encoder.periods[-1]) for values in columns.known],
    )


def encode_history(
    pipeline: Pipeline,
    encoder: WindowEncoder,
    targets: list[DirectTarget],
    index: int,
    history: History,
    features: np.ndarray,
) -> EncodedWindows:
    """Encode the windows of the target at `index`. The plain `features` give the calendar and the known inputs."""
    series = []
    numeric_series = []
    for feature, past in zip(list_known_features(pipeline), history.known, strict=True):
        future = features[:, get_plan_indices(pipeline, feature)]
        series.append(np.hstack([np.where(past == past, past, np.mean(future, axis=1, keepdims=True)), future]))
        numeric_series += series[-1:] * (feature.category is None)
    known = KnownWindows(cast(np.ndarray, targets[index].compute_effects(series)), numeric_series) if series else None
    calendar_indices = [i for i, each in enumerate(pipeline.features) if each.wave and not each.step]
    calendar = features[:, calendar_indices]
    if len(targets) > 1:
        calendar = np.hstack([calendar, np.tile(np.eye(len(targets))[index], (len(features), 1))])
    return encoder.encode(history.targets[index], targets[index].typical_spread, calendar, known)


def encode_empty_window(pipeline: Pipeline, targets: list[DirectTarget]) -> EncodedWindows:
    """The result shows the sizes and the kinds of the network's inputs."""
    encoder = build_encoder(pipeline)
    known = [np.zeros((1, encoder.periods[-1]))] * len(list_known_features(pipeline))
    history = History([np.zeros((1, encoder.length))], known)
    return encode_history(pipeline, encoder, targets, 0, history, np.zeros((1, len(pipeline.features))))
