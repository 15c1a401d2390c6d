"""The times of the week at which a file has rows: business hours, or any working days. The other times are no gaps."""

import math
from functools import cached_property
from typing import Self

import numpy as np
from pydantic import Field, model_validator

from psoreg.config.base import StoredModel
from psoreg.files.civil_time import MAX_DAY_NUMBER, SECONDS_PER_DAY, SECONDS_PER_WEEK, compute_weekdays, look_up

_CLOSED = 7  # the day type after the seven weekdays, which has no open slot
_MAX_CLOSED_OCCUPANCY = 0.25  # admits overtime, and the weekend days that China works in exchange for holidays
_FALSE_DETECTION_RATE = 0.05
_STEP_DIVISIONS = 12  # a break may shift the rows after it by halves, thirds or quarters of a step
_MIN_USUAL_DELTA_FRACTION = 0.05


class WorkingWeek(StoredModel):
    """A week of equal slots from Monday 00:00, local time. A row is expected in each open slot.

    The methods take local seconds since 1970. Exports trace them.
    """

    slot_seconds: int = Field(ge=1, le=SECONDS_PER_DAY)
    slot_offset: float = 0
    """The seconds from Monday 00:00 to the start of slot 0, which put sub-daily rows in the middle of their slots."""
    open_slots: list[tuple[int, int]] = Field(min_length=1)
    """Ranges of slots, each without its end."""
    closed_days: list[int] = []
    """The day numbers of holidays without rows."""
    extra_days: list[int] = []
    """The day numbers of moved working days. They have the slots of the longest open day."""

    @model_validator(mode="after")
    def _check_ranges(self) -> Self:
        slot_count = SECONDS_PER_WEEK // self.slot_seconds
        if SECONDS_PER_DAY % self.slot_seconds or not all(0 <= a < b <= slot_count for a, b in self.open_slots):
            raise ValueError("expected slots that divide a day, and ranges of them within one week")
        if any(abs(day) > MAX_DAY_NUMBER for day in [*self.closed_days, *self.extra_days]):
            raise ValueError(f"expected day numbers within {MAX_DAY_NUMBER} of 1970")
        return self

    def with_holidays(self, closed_days: list[int], extra_days: list[int]) -> "WorkingWeek":
        """Unlike `model_copy`, this does not carry the cached tables over."""
        fields = self.model_dump() | {"closed_days": closed_days, "extra_days": extra_days}
        return WorkingWeek(**fields)

    @cached_property
    def _tables(self) -> "_Tables":
        return _Tables(self)

    @property
    def is_open(self) -> np.ndarray:
        """[weekdays, slots of a day]"""
        return self._tables.is_open[:_CLOSED]

    @property
    def rows_per_week(self) -> int:
        return int(self.is_open.sum())

    @property
    def rows_per_day(self) -> int:
        """The rows after which the time of day repeats; 0 if the open days have different hours."""
        slots = np.nonzero(self.is_open)[1]
        count = len(np.unique(slots))
        return count if (slots == np.roll(slots, count)).all() else 0

    def split_times(self, seconds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the day number, and the slot within that day."""
        slots = np.floor((seconds - self.slot_offset) / self.slot_seconds)
        days = np.floor(slots / self._tables.slots_per_day)
        return days, slots - days * self._tables.slots_per_day

    def contains(self, seconds: np.ndarray) -> np.ndarray:
        days, slots = self.split_times(seconds)
        return look_up(self._tables.is_open.ravel(), self._get_day_types(days) * self._tables.slots_per_day + slots)

    def compute_positions(self, seconds: np.ndarray) -> np.ndarray:
        """Count the open slots up to each time. A holiday keeps its slots, so that the week keeps its phase."""
        days, slots = self.split_times(seconds)
        return self._count_weekly_slots(days) + self._count_slots_in_day(compute_weekdays(days), slots)

    def count_steps(self, earlier: np.ndarray, later: np.ndarray) -> np.ndarray:
        """Count the open slots from `earlier` to `later`. One whole day without rows is taken to be a holiday."""
        first_days, first_slots = self.split_times(earlier)
        last_days, last_slots = self.split_times(later)
        last_day_start = self._count_earlier_slots(last_days)
        end = last_day_start + self._count_slots_in_day(self._get_day_types(last_days), last_slots)
        start = self._count_earlier_slots(first_days)
        start = start + self._count_slots_in_day(self._get_day_types(first_days), first_slots)
        in_whole_days = last_day_start - self._count_earlier_slots(first_days + 1)
        return end - start - np.clip(in_whole_days, 0, self._tables.day_totals.max())

    def find_next_times(self, seconds: np.ndarray) -> np.ndarray:
        """Return the time that has the same offset within the next open slot."""
        tables = self._tables
        days, slots = self.split_times(seconds)
        later_slots = look_up(tables.next_slots.ravel(), self._get_day_types(days) * tables.slots_per_day + slots)
        day_counts = look_up(tables.days_to_open, self._get_day_indices(days))
        first_slots = look_up(tables.is_open.argmax(axis=1), self._get_day_types(days + day_counts))
        next_slots = np.where(later_slots > slots, later_slots, day_counts * tables.slots_per_day + first_slots)
        return seconds + (next_slots - slots) * self.slot_seconds

    def _get_day_indices(self, days: np.ndarray) -> np.ndarray:
        """A day outside the tables by day gets its weekday in their first week, which is ordinary."""
        indices = days - self._tables.first_day
        return np.where(np.clip(indices, 0, len(self._tables.day_types) - 1) == indices, indices, np.mod(indices, 7))

    def _get_day_types(self, days: np.ndarray) -> np.ndarray:
        return look_up(self._tables.day_types, self._get_day_indices(days))

    def _count_slots_in_day(self, day_types: np.ndarray, slots: np.ndarray) -> np.ndarray:
        return look_up(self._tables.slot_counts.ravel(), day_types * self._tables.slots_per_day + slots)

    def _count_weekly_slots(self, days: np.ndarray) -> np.ndarray:
        """Count the open slots before each day, as if there were no holidays."""
        totals = self._tables.day_totals
        weekdays = compute_weekdays(days)
        return np.floor((days - weekdays) / 7) * totals.sum() + look_up(totals.cumsum() - totals, weekdays)

    def _count_earlier_slots(self, days: np.ndarray) -> np.ndarray:
        return self._count_weekly_slots(days) + look_up(self._tables.holiday_corrections, days - self._tables.first_day)


class _Tables:
    """The lookup tables of a working week: by day type and slot, and by day."""

    def __init__(self, week: WorkingWeek) -> None:
        self.slots_per_day = SECONDS_PER_DAY // week.slot_seconds
        self.is_open = np.zeros((_CLOSED + 1, self.slots_per_day), bool)
        for start, end in week.open_slots:
            self.is_open.flat[start:end] = True
        self.slot_counts = self.is_open.cumsum(axis=1)
        self.day_totals = self.slot_counts[:, -1]
        self.next_slots = _find_next_indices(self.is_open)

        special_days = [*week.closed_days, *week.extra_days]
        # Two ordinary weeks come first, so that no day of the first has a holiday before its next open day.
        first_special = min(special_days, default=0)
        self.first_day = first_special - int(compute_weekdays(np.array(first_special))) - 14
        day_count = max(special_days, default=0) - self.first_day + 15
        weekdays = np.arange(day_count) % 7
        day_types = weekdays.copy()
        day_types[np.array(week.closed_days, int) - self.first_day] = _CLOSED
        day_types[np.array(week.extra_days, int) - self.first_day] = self.day_totals.argmax()
        self.day_types = day_types[:-7]
        self.days_to_open = (_find_next_indices(self.day_totals[day_types] > 0) - np.arange(day_count))[:-7]
        self.holiday_corrections = np.append(0, np.cumsum(self.day_totals[day_types] - self.day_totals[weekdays]))

    def __eq__(self, other: object) -> bool:
        return True  # pydantic compares cached attributes too, and these follow from the fields


def _find_next_indices(mask: np.ndarray) -> np.ndarray:
    """Return the next index along the last axis at which `mask` holds, or -1."""
    size = mask.shape[-1]
    indices = np.where(mask, np.arange(size), size)
    following = np.minimum.accumulate(indices[..., ::-1], axis=-1)[..., ::-1]
    following = np.concatenate([following[..., 1:], np.full_like(following[..., :1], size)], axis=-1)
    return np.where(following < size, following, -1)


def detect_working_week(earlier: np.ndarray, later: np.ndarray, step_seconds: float) -> WorkingWeek | None:
    """Return the working week of pairs of consecutive rows, or None if no time of the week is regularly absent."""
    week = build_full_week(earlier, later, step_seconds)
    if week is None:
        return None
    starts, ends = (_compute_slot_numbers(seconds, week) for seconds in (earlier, later))
    slot_count = week.rows_per_week
    is_jump = (ends - starts > 1) & (ends - starts <= slot_count)  # a longer outage says nothing about the week
    if not is_jump.any():
        return None
    # Series that share a calendar also share their outages, so equal times count once.
    present_counts = np.bincount(np.unique(np.append(starts, ends)) % slot_count, minlength=slot_count)
    jump_starts, jump_ends = np.unique([starts[is_jump] + 1, ends[is_jump]], axis=1)
    first_slots = jump_starts % slot_count
    changes = np.bincount(first_slots, minlength=2 * slot_count)
    changes -= np.bincount(first_slots + jump_ends - jump_starts, minlength=2 * slot_count)
    counts = np.array([present_counts, changes.cumsum().reshape(2, -1).sum(axis=0)])

    is_closed = _find_closed_slots(counts, _MAX_CLOSED_OCCUPANCY)
    # Nights show after a few days. Hours that are open on one weekday only must not count as such.
    is_closed |= np.tile(_find_closed_slots(counts.reshape(2, 7, -1).sum(axis=1), 0), 7)
    if is_closed.all() or not is_closed.any():
        return None
    edges = np.flatnonzero(np.diff(~is_closed, prepend=False, append=False)).reshape(-1, 2)
    week = WorkingWeek(slot_seconds=week.slot_seconds, slot_offset=week.slot_offset, open_slots=edges.tolist())
    step_counts = (week.compute_positions(later) - week.compute_positions(earlier))[later > earlier]
    return week if np.mean(step_counts == 1) > 0.5 else None  # else the rows are irregular


def build_full_week(earlier: np.ndarray, later: np.ndarray, step_seconds: float) -> WorkingWeek | None:
    """Return a week that is always open, with slots that fit the rows; None if their step has no such slots."""
    if 0.9 * SECONDS_PER_DAY <= step_seconds < 0.9 * SECONDS_PER_WEEK:
        return WorkingWeek(slot_seconds=SECONDS_PER_DAY, open_slots=[(0, 7)])
    if step_seconds % 1 or SECONDS_PER_DAY % step_seconds:
        return None
    deltas, counts = np.unique(np.round(_STEP_DIVISIONS * (later - earlier) / step_seconds), return_counts=True)
    usual_deltas = deltas[counts >= _MIN_USUAL_DELTA_FRACTION * len(later)].astype(int)
    size = step_seconds * math.gcd(_STEP_DIVISIONS, *usual_deltas) / _STEP_DIVISIONS
    size = int(step_seconds if size % 1 else size)
    mean_angle = np.angle(np.exp(2j * np.pi * (later % size) / size).sum())
    offset = round(mean_angle / (2 * np.pi) * size) % size - size / 2
    return WorkingWeek(slot_seconds=size, slot_offset=offset, open_slots=[(0, SECONDS_PER_WEEK // size)])


def _compute_slot_numbers(seconds: np.ndarray, week: WorkingWeek) -> np.ndarray:
    """Number the slots from the start of a Monday."""
    monday_seconds = 4 * SECONDS_PER_DAY
    return np.floor((seconds - monday_seconds - week.slot_offset) / week.slot_seconds).astype(np.int64)


def _find_closed_slots(counts: np.ndarray, max_occupancy: float) -> np.ndarray:
    """Return the slots that are absent more often than rows that go missing at random can explain.

    `counts` holds how often each slot had a row, and how often it was skipped. The test is the Chernoff bound of the
    binomial tail, with Bonferroni's correction for the number of slots.
    """
    present_counts, absent_counts = counts
    totals = counts.sum(axis=0)
    is_rare = present_counts <= max_occupancy * totals
    missing_rate = (absent_counts[~is_rare].sum() + 1) / (totals[~is_rare].sum() + 2)
    expected = np.outer([1 - missing_rate, missing_rate], totals.clip(1))
    evidence = np.sum(counts * np.log(counts.clip(1) / expected), axis=0)
    return is_rare & (absent_counts > expected[1]) & (evidence > np.log(len(totals) / _FALSE_DETECTION_RATE))
