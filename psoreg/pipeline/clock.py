"""Where a step's row lies in its segment and on the time grid. `Clock` is to one row what `Timeline` is to a file."""

from functools import cached_property
from itertools import islice

import numpy as np

from psoreg.data.schema import Schema, TimeStep
from psoreg.data.seasonal_periods import MAX_GAP_STEPS
from psoreg.data.time_grid import (
    compute_grid_offsets,
    compute_max_elapsed_steps,
    count_elapsed_steps,
    generate_future_times,
)
from psoreg.pipeline.memory import Memory


class Clock:
    """A lag counts back from the first predicted row, so the step's own row has the lag `horizon`."""

    def __init__(
        self,
        schema: Schema,
        memory: Memory,
        any_value: np.ndarray,
        times: list[np.ndarray],
        lead: int,
        is_excluded: np.ndarray | None = None,
    ):
        """`times` holds the row's time and, if a column comes from `lead` rows later, that row's. It may be empty."""
        self._schema = schema
        self._memory = memory
        self._lead = lead
        self._step = schema.step or TimeStep(unit="number", size=1, shortest=1, longest=1)
        self.times = times or [any_value * np.nan]
        self._rows_before = self._count_since_gap(self.times[0], -1)
        if is_excluded is not None:  # a row that `data.where` excludes is a gap
            self._rows_before = np.minimum(self._rows_before, memory.count_run(~is_excluded, np.inf) - 1)
        self._rows_before_lead = self._count_since_gap(self.times[-1], np.inf)
        self._row_counts: dict[int, np.ndarray] = {}

    def _count_since_gap(self, time: np.ndarray, initial: float) -> np.ndarray:
        """Return the earlier rows in the segment, or -1 without a time. Until a time is given, none is due."""
        has_time = ~np.isnan(time)
        if not self._schema.window:
            return 0 * has_time
        has_had_time = self._memory.track_maximum(has_time, 0) * bool(self._schema.step)
        previous_time = self._memory.delay(time, 1)
        elapsed = count_elapsed_steps(previous_time, time, self._step)
        max_elapsed = compute_max_elapsed_steps(self._step, self._schema.reading.max_gap)
        is_joined = ~np.isnan(time - previous_time) & (elapsed <= max_elapsed)
        if np.isinf(initial):  # the rows before the first are those that the caller did not pass
            is_joined |= has_time & ~self._memory.delay(has_had_time, 1, 0)
        return self._memory.count_run(is_joined | ~has_had_time, initial) - (has_had_time & ~has_time)

    def count_rows(self, lag: int) -> np.ndarray:
        """Return how many earlier rows the segment of the row at `lag` has; -1 if there is no such row."""
        steps = lag - self._schema.horizon
        if lag not in self._row_counts:
            self._row_counts[lag] = (
                self._memory.delay(self._rows_before, steps, -1)
                if steps >= 0
                else self._memory.delay(self._rows_before_lead, steps + self._lead, np.inf)
            )
        return self._row_counts[lag]

    def is_joined(self, lag: int) -> np.ndarray:
        """Whether no gap lies between the row at `lag` and the newest row that the step knows of."""
        is_joined = self._rows_before >= max(lag - self._schema.horizon, 0)
        return is_joined & (self._rows_before_lead >= self._lead) if self._lead else is_joined

    @cached_property
    def _grid(self) -> np.ndarray:
        """[3, 1]: as `get_slot` returns them, for the step's own row."""
        has_time = ~np.isnan(self.times[0]) * bool(self._schema.step)
        time = self._memory.hold(self.times[0], has_time)
        previous_time = self._memory.delay(time, 1)
        is_near = np.abs(compute_grid_offsets(previous_time, time, self._step)) <= MAX_GAP_STEPS
        is_start = has_time & (np.isnan(previous_time) | ~is_near)
        start_time = self._memory.hold(time, is_start)
        state = self._memory.create_state([-1.0])
        previous = np.where(is_start, -1, state.read())
        slot = state.write(self._locate(time, start_time, previous, previous + 1))
        return np.stack([slot, np.where(previous < 0, np.inf, slot - previous), start_time])

    def _locate(self, time: np.ndarray, start_time: np.ndarray, lowest: np.ndarray, untimed: np.ndarray) -> np.ndarray:
        slots = np.floor(compute_grid_offsets(start_time, time, self._step) + 0.5)
        return np.where(np.isnan(start_time), untimed, np.maximum(slots, lowest))

    @cached_property
    def _future_times(self) -> list[np.ndarray]:
        """From the step's own row to the last predicted one. Later rows are taken to arrive on time."""
        count = self._schema.horizon + self._schema.steps - 1
        return [self.times[0], *islice(generate_future_times(self.times[0], self._step), count)]

    def get_time(self, lag: int) -> np.ndarray:
        steps = lag - self._schema.horizon
        return self._memory.delay(self.times[0], steps) if steps > 0 else self._future_times[-steps]

    @cached_property
    def target_slots(self) -> np.ndarray:
        """The slot of each predicted row."""
        slot, _, start_time = self._grid
        horizon = self._schema.horizon
        times = np.concatenate(self._future_times[horizon:])
        return self._locate(times, start_time, slot, slot + horizon + np.arange(len(times)))

    def get_slot(self, lag: int) -> np.ndarray:
        """Return for the row at `lag` its slot, the slots since the row before, and its grid's start time.

        The second is infinite where a grid begins. Before the first row, the slot is -1 and does not advance.
        """
        grid = self._memory.delay(self._grid, lag - self._schema.horizon)
        return np.where(np.isnan(grid[:1]), np.array([[-1], [0], [np.nan]]), grid)
