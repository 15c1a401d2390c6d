"""Where each row lies in its segment, a run of rows without a gap. Stages reach other rows only through this."""

from functools import cached_property
from itertools import islice

import numpy as np

from psoreg.data.samples import compute_segment_offsets
from psoreg.data.schema import Schema
from psoreg.data.seasonal_periods import compute_step_offsets
from psoreg.data.time_grid import generate_future_times
from psoreg.data.timeline import compute_local_seconds, find_segment_starts
from psoreg.files.records import Records

_ALL_ROWS = slice(None)


class Timeline:
    def __init__(self, schema: Schema, records: Records) -> None:
        self._records = records
        self._step = schema.step
        starts = find_segment_starts(records, schema.step) if schema.window else np.ones(len(records), bool)
        if records.is_excluded is not None:
            starts = starts | records.is_excluded | np.roll(records.is_excluded, 1)
        self.rows_before = compute_segment_offsets(starts)
        """The number of earlier rows in the same segment."""
        self.rows_after = compute_segment_offsets(np.roll(starts, -1)[::-1])[::-1]
        self._future_count = schema.steps - 1

    @cached_property
    def series_ids(self) -> np.ndarray:
        """Numbers each row's file or group. A series goes on across its gaps."""
        return np.cumsum(self._records.get_series_start_mask())

    @cached_property
    def grid(self) -> tuple[np.ndarray, np.ndarray]:
        """Which rows begin a time grid, and each row's slot on it. A missing row leaves its slot empty."""
        return compute_step_offsets(self._records, self._step)

    @cached_property
    def _local_seconds(self) -> np.ndarray:
        return compute_local_seconds(self._records)

    @cached_property
    def _extended_seconds(self) -> tuple[np.ndarray, np.ndarray]:
        """The times with each segment continued on its grid for a forecast's steps, and each row's index in them."""
        assert self._step
        ends = np.flatnonzero(self.rows_after == 0)
        future = islice(generate_future_times(self._local_seconds[ends], self._step), self._future_count)
        extended = np.insert(self._local_seconds, (ends + 1).repeat(self._future_count), np.ravel(list(future), "F"))
        segment_indices = np.cumsum(self.rows_before == 0) - 1
        return extended, np.arange(len(segment_indices)) + self._future_count * segment_indices

    def get_local_seconds(self, lag: int = 0, rows: np.ndarray | slice = _ALL_ROWS) -> np.ndarray:
        """Return the time `lag` rows before each of `rows`. A negative lag gives that of a later step of a forecast."""
        if lag >= 0:
            return self.delay(self._local_seconds, lag)[rows]
        extended, indices = self._extended_seconds
        return extended[indices[rows] - lag]

    def delay(self, values: np.ndarray, lag: int) -> np.ndarray:
        """Return for each row the value `lag` rows earlier in its segment, or NaN. A negative lag reads ahead."""
        if lag == 0:
            return values
        delayed = np.roll(values, lag).astype(float, copy=False)
        delayed[self.rows_before < lag if lag > 0 else self.rows_after < -lag] = np.nan
        return delayed

    def compute_age(self, values: np.ndarray) -> np.ndarray:
        """Return how many rows ago each row's segment last had a value; infinite if it has had none."""
        is_known = ~np.isnan(values)
        age = compute_segment_offsets(is_known)
        return np.where((age <= self.rows_before) & is_known[np.arange(len(age)) - age], age, np.inf)

    def get_target_slots(self, rows: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """Return [rows, steps]: the slot of the row that each step predicts, also beyond the segment's end."""
        inside = np.minimum(steps, self.rows_after[rows, None])
        return self.grid[1][rows[:, None] + inside] + steps - inside


def select_ranges(starts: np.ndarray, ends: np.ndarray, size: int) -> np.ndarray:
    """Return a mask of the `size` indices that lie in any range from one of `starts` up to its `ends`."""
    changes = np.bincount(starts, minlength=size + 1) - np.bincount(ends, minlength=size + 1)
    return np.cumsum(changes[:size]) > 0


def merge_rows(rows: np.ndarray, other_rows: list[np.ndarray]) -> np.ndarray:
    """Return the sorted union, in linear time. No other row lies after the last of `rows`."""
    is_selected = np.zeros(rows.max(initial=0) + 1, bool)
    for part in (rows, *other_rows):
        is_selected[part] = True
    return np.flatnonzero(is_selected)
