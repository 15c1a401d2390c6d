"""When each measurement of a target becomes available to a prediction."""

from dataclasses import dataclass

import numpy as np

from psoreg.pipeline.timeline import select_ranges


@dataclass(frozen=True, eq=False)
class MeasurementSchedule:
    """A row may use the measurements of its own series that lie `lag` or more rows before it."""

    measured_rows: np.ndarray
    """The rows that have both a label and a prediction for one output."""
    series_ids: np.ndarray
    lag: np.ndarray
    """For each row."""
    missed_count: int = 0
    """How many of the newest measurements are withheld from each row."""

    def locate(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return for each row the range of `measured_rows` that it may use: its start, and one past its end."""
        series_starts = np.searchsorted(self.series_ids, np.arange(self.series_ids[-1] + 1))
        starts = np.searchsorted(self.measured_rows, series_starts)[self.series_ids[rows]]
        ends = np.searchsorted(self.measured_rows, rows - self.lag[rows], "right")
        return starts, np.maximum(ends - self.missed_count, starts)

    def get_rows_in(self, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        return self.measured_rows[select_ranges(starts, ends, len(self.measured_rows))]


def build_schedule(
    is_measured: np.ndarray, series_ids: np.ndarray, lag: int, spacing: int, is_worst_case: bool
) -> MeasurementSchedule:
    """A rare target is only ever measured at one age of the value before it, but is predicted at all ages.

    With `is_worst_case`, its values arrive late by 0 to `spacing` - 1 rows in turn, so that the errors at the measured
    rows are about those at the oldest age.
    """
    lags = lag + np.cumsum(is_measured) % spacing if is_worst_case else np.broadcast_to(lag, is_measured.shape)
    return MeasurementSchedule(np.flatnonzero(is_measured), series_ids, lags)
