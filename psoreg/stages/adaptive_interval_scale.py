"""Scaling the interval by the size of the recent errors."""

import numpy as np
from pydantic import Field

from psoreg.network.ensemble import Array
from psoreg.pipeline.pipeline import Pipeline
from psoreg.pipeline.schedule import MeasurementSchedule
from psoreg.pipeline.signals import Batch, Predictions
from psoreg.pipeline.stage import Stage
from psoreg.pipeline.stream import Stream
from psoreg.pipeline.timeline import merge_rows

_WINDOW_WEIGHTS = {1: 0.25, 3: 0.3, 12: 0.3}
"""The weight of the mean error over this many times `window_size` measurements. The rest stays as calibrated."""
_MAX_RELATIVE_ERROR = 4  # in half-widths, so that one outlier does not inflate the intervals after it


class AdaptiveIntervalScale(Stage):
    window_size: int = Field(ge=1)
    """In measurements."""
    mean_relative_errors: Array
    """For each output, its mean validation error in half-widths, before this stage."""

    def check(self, pipeline: Pipeline) -> None:
        if not pipeline.window or self.mean_relative_errors.shape != (pipeline.output_count,):
            raise ValueError(f"expected a series, and {pipeline.output_count} mean errors")

    def get_required_rows(self, predictions: Predictions, rows: np.ndarray) -> np.ndarray:
        measured_rows = []
        for schedule in predictions.schedules:
            starts, ends = schedule.locate(rows)
            window_starts = np.maximum(ends - max(_WINDOW_WEIGHTS) * self.window_size, starts)
            measured_rows.append(schedule.get_rows_in(window_starts, ends))
        return merge_rows(rows, measured_rows)

    def apply(self, predictions: Predictions, rows: np.ndarray) -> None:
        labels = predictions.encoded_labels
        for output, schedule in enumerate(predictions.schedules):
            half_widths = predictions.half_widths[:, output]
            relative_errors = np.abs(labels[:, output] - predictions.outputs[:, output]) / half_widths
            factors = self.compute_factors(schedule, relative_errors, output, rows)
            if predictions.is_stale is not None:  # do not shrink the interval while the target is overdue
                factors = factors.clip(predictions.is_stale[rows, output % predictions.is_stale.shape[1]])
            half_widths[rows] *= factors

    def compute_factors(
        self, schedule: MeasurementSchedule, relative_errors: np.ndarray, output: int, rows: np.ndarray
    ) -> np.ndarray:
        """`relative_errors` are in half-widths, and are needed at the measured rows that `rows` use."""
        excess = _compute_excess(relative_errors[schedule.measured_rows], self.mean_relative_errors[output])
        totals = np.append(0, np.cumsum(excess))
        starts, ends = schedule.locate(rows)
        factors = np.ones(len(rows))
        for multiple, weight in _WINDOW_WEIGHTS.items():
            size = multiple * self.window_size
            factors += weight * (totals[ends] - totals[np.maximum(ends - size, starts)]) / size
        return factors

    def step(self, batch: Batch, stream: Stream) -> None:
        errors = np.abs(stream.encoded_labels - stream.recall_outputs(batch.outputs))
        excess = _compute_excess(errors / stream.recall_outputs(batch.half_widths), self.mean_relative_errors)
        ages = np.arange(max(_WINDOW_WEIGHTS) * self.window_size)
        state = stream.memory.create_state(np.zeros((len(ages), excess.shape[1])))
        newest_first = state.write(np.where(np.isnan(errors), state.read(), np.vstack([excess, state.read()[:-1]])))
        sizes = np.array(list(_WINDOW_WEIGHTS))[:, None] * self.window_size
        weights = np.array(list(_WINDOW_WEIGHTS.values())) @ ((ages < sizes) / sizes)
        batch.half_widths = batch.half_widths * np.maximum(1 + weights @ newest_first, batch.is_stale)


def _compute_excess(relative_errors: np.ndarray, mean: np.ndarray) -> np.ndarray:
    """Return by what fraction each error exceeds the calibrated mean, or 0 where it is NaN."""
    excess = np.minimum(relative_errors, _MAX_RELATIVE_ERROR) / mean - 1
    return np.where(np.isnan(relative_errors / mean), 0, excess)
