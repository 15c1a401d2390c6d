"""Correcting the regressor as measured targets arrive, by Kalman filters on its error.

The error is modelled as a smooth offset, a rough offset, a gain on the output and a slope for each feature, plus noise.
Each is a mean-reverting process. Times count rows, and sizes are in the regressor's units.
"""

from typing import Annotated, ClassVar, Self

import numpy as np
from pydantic import Field, model_validator

from psoreg.config.base import StoredModel
from psoreg.network.ensemble import Array
from psoreg.pipeline.memory import Memory
from psoreg.pipeline.pipeline import Pipeline
from psoreg.pipeline.schedule import MeasurementSchedule
from psoreg.pipeline.signals import Batch, Predictions
from psoreg.pipeline.stage import Stage
from psoreg.pipeline.stream import Stream
from psoreg.pipeline.timeline import merge_rows
from psoreg.threads import run_in_threads

CHUNK_SIZE = 3072
WARM_UP_SIZE = 1024
"""A long series is filtered in parallel chunks of measurements. Each is preceded by a warm-up on the chunk before."""
_MAX_COVARIANCE_VALUES = 60_000  # at a time, so that they stay in cache
_MAX_INNOVATION = 10  # in validation RMSEs, so that one outlier cannot ruin the state
_MAX_REGRESSOR = 5  # in SDs
_FIXED_STATE_COUNT = 4


class FilterBank(StoredModel):
    """One output's filters. The states are the smooth offset, its rate, the rough offset, the gain and the slopes."""

    feature_indices: list[Annotated[int, Field(ge=0)]]
    center: Array
    """[states]: a regressor is its value less this, over `scale`."""
    scale: Array
    variances: Array
    """[filters, states], as multiples of the noise's."""
    time_constants: Array
    """[filters, states]: the rows in which a state decays to 1/e of itself."""
    filter_weights: Array
    initial_state: Array
    """[filters, states] at the end of training."""
    uncorrected_rmse: float = Field(gt=0)
    corrected_rmse: float = Field(gt=0)
    noise_mean: float = 0
    """The error that is not corrected: the mean of skewed noise, if the outputs are medians."""
    outlier_thresholds: Array | None = None
    """[filters]: the standardised innovation above which a measurement is skipped, unless the one before it agrees."""

    @model_validator(mode="after")
    def _check_shapes(self) -> Self:
        shape = (self.filter_weights.size, _FIXED_STATE_COUNT + len(self.feature_indices))
        table_shapes = {self.variances.shape, self.time_constants.shape, self.initial_state.shape}
        vector_shapes = {self.center.shape, self.scale.shape}
        if table_shapes != {shape} or vector_shapes != {shape[1:]} or self.filter_weights.ndim != 1:
            raise ValueError("expected a value for each filter and state")
        if (self.time_constants <= 0).any() or (self.scale <= 0).any() or (self.variances < 0).any():
            raise ValueError("expected positive time constants, scales and variances")
        if self.outlier_thresholds is not None and self.outlier_thresholds.shape != shape[:1]:
            raise ValueError("expected an outlier threshold for each filter")
        return self

    def build_regressors(self, features: np.ndarray, outputs: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return self._scale_regressors(outputs[rows], [features[:, index][rows] for index in self.feature_indices])

    def _scale_regressors(self, outputs: np.ndarray, features: list[np.ndarray]) -> np.ndarray:
        values = [*(np.full(outputs.shape, constant) for constant in (1.0, 0.0, 1.0)), outputs, *features]
        regressors = [(value - self.center[state]) / self.scale[state] for state, value in enumerate(values)]
        return np.moveaxis(np.stack(regressors).clip(-_MAX_REGRESSOR, _MAX_REGRESSOR), 0, -1)

    def filter_states(
        self, features: np.ndarray, outputs: np.ndarray, labels: np.ndarray, rows: np.ndarray
    ) -> np.ndarray:
        """Return the states after each of the measured `rows` [chunks, count], as [chunks, count, filters, states]."""
        return self.run_filters(features, outputs, labels, rows)[0]

    def run_filters(
        self, features: np.ndarray, outputs: np.ndarray, labels: np.ndarray, rows: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return `filter_states`, and the standardised innovations [count, chunks * filters]."""
        chunk_count, measurement_count = rows.shape
        filter_count, state_count = self.initial_state.shape
        all_regressors = self.build_regressors(features, outputs, rows).transpose(1, 2, 0)
        errors = (labels[rows] - outputs[rows]).T
        intervals = np.diff(rows, prepend=rows[:, :1]).T
        is_new_interval = np.append(True, (intervals[1:] != intervals[:-1]).any(axis=1))
        filters = _Filters(self, chunk_count)
        z_scores = np.empty((measurement_count, chunk_count * filter_count))
        states = np.empty((measurement_count, state_count, chunk_count * filter_count), np.float32)
        for step in range(measurement_count):
            if is_new_interval[step]:
                filters.set_interval(intervals[step].repeat(filter_count))
            regressors = all_regressors[step].repeat(filter_count, axis=1)
            z_scores[step] = filters.update(regressors, errors[step].repeat(filter_count))
            states[step] = filters.augmented[-1]
        states = states.reshape(measurement_count, state_count, chunk_count, filter_count)
        return states.transpose(2, 0, 3, 1), z_scores

    def extrapolate(self, regressors: np.ndarray, states: np.ndarray, ages: np.ndarray) -> np.ndarray:
        """Return each filter's correction [rows, filters], given its state `ages` rows before each row."""
        ages, age_indices = np.unique(ages, return_inverse=True) if len(ages) > 1 else (ages, slice(None))
        elapsed = ages[:, None, None] / self.time_constants
        decay = np.exp(-elapsed)
        drift = (elapsed * decay)[age_indices, :, 0] * (states[..., 0] + states[..., 1]) * regressors[:, :1]
        return drift + np.matmul(states * decay[age_indices], regressors[..., None])[..., 0]

    def compute_corrections(
        self,
        schedule: MeasurementSchedule,
        features: np.ndarray,
        outputs: np.ndarray,
        labels: np.ndarray,
        rows: np.ndarray,
    ) -> np.ndarray:
        """Return what to add to one output at `rows`. `outputs` must also hold the measured rows that those use."""
        corrections = np.empty(len(rows))
        starts, ends = schedule.locate(rows)
        has_measurement = ends > starts
        initial_regressors = self.build_regressors(features, outputs, rows[~has_measurement])
        corrections[~has_measurement] = initial_regressors @ (self.filter_weights @ self.initial_state)
        informed = np.flatnonzero(has_measurement)
        chunk_starts, chunk_indices = np.unique(_find_chunk_starts(starts, ends)[informed], return_inverse=True)
        batch_size = max(1, _MAX_COVARIANCE_VALUES // (self.initial_state.size * len(self.center)))

        def correct_chunks(first_chunk: int) -> None:
            is_selected = (chunk_indices >= first_chunk) & (chunk_indices < first_chunk + batch_size)
            positions = informed[is_selected]
            chunks = chunk_indices[is_selected] - first_chunk
            first_measurements = chunk_starts[first_chunk : first_chunk + batch_size]
            newest = ends[positions] - 1
            last_measurements = np.zeros(len(first_measurements), int)
            np.maximum.at(last_measurements, chunks, newest)
            offsets = np.arange((last_measurements - first_measurements).max() + 1)
            measurements = np.minimum(first_measurements[:, None] + offsets, last_measurements[:, None])
            states = self.filter_states(features, outputs, labels, schedule.measured_rows[measurements])
            for part in np.array_split(np.arange(len(positions)), 1 + len(positions) // 2048):
                part_rows = rows[positions[part]]
                part_states = states[chunks[part], newest[part] - first_measurements[chunks[part]]]
                ages = part_rows - schedule.measured_rows[newest[part]]
                by_filter = self.extrapolate(self.build_regressors(features, outputs, part_rows), part_states, ages)
                corrections[positions[part]] = by_filter @ self.filter_weights

        run_in_threads(correct_chunks, range(0, len(chunk_starts), batch_size))
        return corrections

    def compute_step_correction(
        self, memory: Memory, features: np.ndarray, output: np.ndarray, error: np.ndarray, lag: int
    ) -> np.ndarray:
        """Do what `compute_corrections` does for one row. `error` is that of `lag` steps ago, or NaN.

        Two copies of the filters take turns, as the chunks do: one warms up while the other is in use.
        """
        filter_count = len(self.filter_weights)
        regressors = self._scale_regressors(output, [features[:, index] for index in self.feature_indices])
        is_measured = ~np.isnan(error)
        counter = memory.create_state([-1.0])
        newest = counter.write(counter.read() + is_measured)
        age = memory.count_run(~is_measured)
        copies = np.arange(2).repeat(filter_count)
        is_restart = newest % (2 * CHUNK_SIZE) == copies * CHUNK_SIZE

        filters = _Filters(self, 2)
        augmented = memory.create_state(filters.augmented)
        outlier_signs = memory.create_state(filters.outlier_signs)
        filters.augmented = np.where(is_restart, filters.augmented, augmented.read())
        filters.outlier_signs = np.where(is_restart, 0, outlier_signs.read())
        filters.set_interval(np.where(is_restart, 0, memory.delay(age, 1, 0) + 1))
        filters.update(memory.delay(regressors, lag, 0).T.repeat(len(copies), axis=1), error)
        outlier_signs.write(np.where(is_measured, filters.outlier_signs, outlier_signs.read()))
        states = augmented.write(np.where(is_measured, filters.augmented, augmented.read()))[-1].T
        is_first_copy = _find_chunk_starts(0, newest + 1) % (2 * CHUNK_SIZE) == 0
        states = np.where(is_first_copy, states[:filter_count], states[filter_count:])
        return self.extrapolate(regressors, states[None], np.where(newest < 0, 0, age + lag)) @ self.filter_weights


class _Filters:
    """Copies of a bank's filters as they run. All lie on the last axis, so that NumPy works on long vectors."""

    def __init__(self, bank: FilterBank, copy_count: int) -> None:
        filter_count, state_count = bank.initial_state.shape
        self.augmented = np.zeros((state_count + 1, state_count, copy_count * filter_count))
        """The covariance less the stationary one, with the state as a further row."""
        self.augmented[-1] = np.tile(bank.initial_state.T, copy_count)
        self.outlier_signs = np.zeros(copy_count * filter_count)
        """Of the last innovation, or 0 if it was no outlier."""
        self._stationary_variances = np.tile(bank.variances.T, copy_count)
        self._decay_rates = np.tile(1 / bank.time_constants.T, copy_count)
        self._thresholds = np.inf if bank.outlier_thresholds is None else np.tile(bank.outlier_thresholds, copy_count)
        self._limit = _MAX_INNOVATION * bank.uncorrected_rmse
        self._noise_mean = bank.noise_mean

    def set_interval(self, row_counts: np.ndarray) -> None:
        """Set the rows from the last measurement to the next."""
        self._elapsed = self._decay_rates * row_counts
        decay = np.exp(-self._elapsed)
        self._decay = np.vstack([decay, np.ones(len(decay[0]))])[:, None] * decay

    def update(self, regressors: np.ndarray, errors: np.ndarray) -> np.ndarray:
        """Take one measurement, and return its standardised innovations."""
        augmented = self.augmented
        # The smooth offset and its rate are a Matérn process of order 3/2 (Hartikainen and Särkkä 2010).
        for offset, rate in ((np.s_[0], np.s_[1]), (np.s_[:, 0], np.s_[:, 1])):
            change = self._elapsed[0] * (augmented[offset] + augmented[rate])
            augmented[offset] += change
            augmented[rate] -= change
        augmented *= self._decay
        projection = np.einsum("ijk,jk->ik", augmented, regressors)
        projection[:-1] += self._stationary_variances * regressors
        innovations = errors - self._noise_mean - projection[-1]
        variances = 1 + np.einsum("jk,jk->k", projection[:-1], regressors)
        z_scores = innovations / np.sqrt(variances)
        # One outlier is a mistyped value. A second on the same side shows a shift, which is then followed.
        is_outlier = (np.abs(innovations) > self._limit) | (np.abs(z_scores) > self._thresholds)
        outlier_signs = np.sign(innovations) * is_outlier
        is_used = ~is_outlier | (outlier_signs == self.outlier_signs)
        projection[-1] = -np.minimum(np.maximum(innovations, -self._limit), self._limit)
        augmented -= projection[:, None] * (projection[:-1] * (is_used / variances))
        self.augmented = augmented
        self.outlier_signs = outlier_signs
        return z_scores


def _find_chunk_starts(starts: np.ndarray | int, ends: np.ndarray) -> np.ndarray:
    """Return the measurement at which filtering begins for each range. It does not depend on later rows."""
    return starts + CHUNK_SIZE * np.maximum((ends - 1 - starts - WARM_UP_SIZE) // CHUNK_SIZE, 0)


class KalmanBiasCorrector(Stage):
    corrects_bias: ClassVar[bool] = True
    is_window_function: ClassVar[bool] = False

    banks: list[FilterBank | None]
    """For each output."""

    def check(self, pipeline: Pipeline) -> None:
        indices = [index for bank in self.banks if bank for index in bank.feature_indices]
        if not pipeline.window or len(self.banks) != pipeline.output_count:
            raise ValueError(f"expected a series, and {pipeline.output_count} filter banks")
        if max(indices, default=0) >= len(pipeline.sources):
            raise ValueError(f"a filter reads feature {max(indices)}, but there are {len(pipeline.sources)}")

    def get_required_rows(self, predictions: Predictions, rows: np.ndarray) -> np.ndarray:
        measured_rows = []
        for bank, schedule in zip(self.banks, predictions.schedules, strict=True):
            if bank:
                starts, ends = schedule.locate(rows)
                measured_rows.append(schedule.get_rows_in(_find_chunk_starts(starts, ends), ends))
        return merge_rows(rows, measured_rows)

    def apply(self, predictions: Predictions, rows: np.ndarray) -> None:
        labels = predictions.encoded_labels
        for output, (bank, schedule) in enumerate(zip(self.banks, predictions.schedules, strict=True)):
            if bank:
                outputs = predictions.outputs[:, output]
                outputs[rows] += bank.compute_corrections(
                    schedule, predictions.features, outputs, labels[:, output], rows
                )

    def step(self, batch: Batch, stream: Stream) -> None:
        errors = stream.encoded_labels - stream.recall_outputs(batch.outputs)
        corrections = [
            bank.compute_step_correction(
                stream.memory, batch.features, batch.outputs[:, output], errors[:, output], lag
            )
            if bank
            else np.zeros(1)
            for output, (bank, lag) in enumerate(zip(self.banks, stream.arrival_lags, strict=True))
        ]
        batch.outputs = batch.outputs + np.column_stack(corrections)
