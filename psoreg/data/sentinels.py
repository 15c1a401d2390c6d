"""Sentinels: numbers such as -9999 that a logger writes for an empty cell.

They are chosen for each column once, from the training rows, and stored with the model. `predict` only looks them up.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from psoreg.files.read_options import AmbiguousDataError
from psoreg.files.records import Records

OVERFLOW = 1e30
"""As a sentinel, it stands for every number of this size or more: instruments write their largest float."""

_NINES = [float(f"{'9' * digits}.{'9' * decimals}") for digits in range(3, 8) for decimals in range(3)]
_UNSIGNED_CODES = [*_NINES, 8888.0, 32767.0, OVERFLOW]
_CODES = sorted([*_UNSIGNED_CODES, *(-code for code in _UNSIGNED_CODES), -999.25, -6999.0, -7999.0, -32768.0, 65535.0])
"""Conventional sentinels, which are seldom measured exactly."""
_SHORT_NINES = [-99.99, -99.9, -99.0, 99.0, 99.9, 99.99]
_ROUND_CODES = [-digit * 10.0**power for digit in range(1, 10) for power in range(2, 6)]
"""These and the short nines are ordinary numbers too, so they count only where the training rows repeat them."""

_REACH_IN_RANGES = 10
"""A column could plausibly move this many times its own range beyond that range."""
_NEGATIVE_REACH_IN_RANGES = 3  # -9999 is a rarer measurement than a price or a count of 9999
_MIN_REPEAT_COUNT = 3
_MIN_LEVEL_COUNT = 10  # among fewer distinct values, one that stands apart may be a level of a factor


@dataclass(frozen=True)
class Cells:
    """Cells of one column that a finding or the summary names."""

    column: str
    value: float
    row_indices: np.ndarray


@dataclass(frozen=True)
class _Candidate:
    """A code that the training rows of a column hold outside the range of its other values."""

    column: str
    code: float
    count: int
    low: float
    high: float
    level_count: int

    @property
    def gap_in_ranges(self) -> float:
        return max(self.low - self.code, self.code - self.high) / max(self.high - self.low, 1e-300)

    @property
    def is_unreachable(self) -> bool:
        return _is_unreachable(self.code, self.low, self.high)

    @property
    def is_point_mass(self) -> bool:
        """Whether a continuous column repeats this one value, further away than the column is wide."""
        return self.count >= _MIN_REPEAT_COUNT and self.level_count >= _MIN_LEVEL_COUNT and self.gap_in_ranges > 1


def list_unreachable_codes(low: float, high: float) -> list[float]:
    """Return the conventional sentinels that a column with values from `low` to `high` could not plausibly reach."""
    return [code for code in _CODES if _is_unreachable(code, low, high)]


def _is_unreachable(code: float, low: float, high: float) -> bool:
    is_conventional_negative = code < 0 and code in _CODES
    if is_conventional_negative and low >= 0:
        return True
    reach = (high - low) * (_NEGATIVE_REACH_IN_RANGES if is_conventional_negative else _REACH_IN_RANGES)
    # A narrow range says little: a pressure of 1013 +- 1 can reach 999. So the code must also differ by a factor of 2.
    return high > low and not min(low - reach, low / 2, low * 2) <= code <= max(high + reach, high / 2, high * 2)


def choose_sentinels(records: Records, is_training: np.ndarray) -> dict[str, list[float]]:
    """Return the sentinels of each numeric column. Raise `AmbiguousDataError` where only the user can tell."""
    sentinels = {}
    candidates = []
    all_codes = [*_CODES, *_SHORT_NINES, *_ROUND_CODES]
    for name, column in records.frame.select_dtypes("number").items():
        if (
            name in records.read_options.limits
        ):  # a number inside the limits is a value, and one outside is already empty
            continue
        if name in records.read_options.derived:  # it is computed anew once its sources are masked
            continue
        values = column.to_numpy()[is_training]
        levels, counts = np.unique(values[~np.isnan(values)], return_counts=True)
        other_levels = levels[~is_sentinel(levels, all_codes)]
        if not len(other_levels):
            continue
        low, high = other_levels[[0, -1]].tolist()
        sentinels[name] = list_unreachable_codes(low, high)
        is_outside = (levels < low) | (levels > high)
        for code in all_codes if is_outside.any() else ():
            count = int(counts[is_outside][is_sentinel(levels[is_outside], [code])].sum())
            if count:
                candidates.append(_Candidate(name, code, count, low, high, len(other_levels)))

    logger_codes = {candidate.code for candidate in candidates if _is_logger_code(candidate, records.targets)}
    for candidate in candidates:
        if candidate.code in sentinels[candidate.column]:
            continue
        is_apart = candidate.gap_in_ranges > 0.5 or candidate.code < 0 <= candidate.low
        if candidate.code in logger_codes and is_apart:
            sentinels[candidate.column].append(candidate.code)
        elif _is_ambiguous(candidate):
            raise _ask_about(candidate)
    return sentinels


def _is_logger_code(candidate: _Candidate, targets: list[str]) -> bool:
    """Whether this column shows beyond doubt that the file uses the code. Other columns then need less evidence."""
    if candidate.code in _CODES:
        return candidate.is_unreachable or (candidate.code < 0 and candidate.is_point_mass)
    # A wrong guess about a target would remove its hardest rows from the score.
    is_repeated = candidate.count >= _MIN_REPEAT_COUNT
    return candidate.code < 0 and is_repeated and candidate.is_unreachable and candidate.column not in targets


def _is_ambiguous(candidate: _Candidate) -> bool:
    if candidate.count >= _MIN_REPEAT_COUNT and candidate.is_unreachable:
        return True
    return candidate.is_point_mass and candidate.code not in _ROUND_CODES


def _ask_about(candidate: _Candidate) -> AmbiguousDataError:
    code = f"{candidate.code:.10g}"
    return AmbiguousDataError(
        f"{candidate.column!r} is exactly {code} in {candidate.count:,} training rows, and otherwise lies between "
        f"{candidate.low:.6g} and {candidate.high:.6g}. If {code} marks an empty cell, set data.missing: [{code}]. "
        "If it is a measured value, give the column data.limits that include it.",
        {"data.missing": [candidate.code]},
    )


def is_sentinel(values: np.ndarray, sentinels: list[float]) -> np.ndarray:
    """Return a mask. Values are compared in float32, in which many loggers store -999.9."""
    return np.isin(values.clip(-OVERFLOW, OVERFLOW).astype(np.float32), np.array(sentinels, np.float32))


def find_sentinel_cells(records: Records, sentinels: Mapping[str, list[float]]) -> list[Cells]:
    """Return the cells of each column and sentinel that the records hold."""
    cells = []
    for name in sentinels.keys() & set(records.frame):
        values = records.frame[name].to_numpy()
        # Most columns lie between their sentinels, which two comparisons show.
        low, high = np.fmin.reduce(values, initial=np.inf), np.fmax.reduce(values, initial=-np.inf)
        in_range = [code for code in sentinels[name] if low - 1e-6 * abs(code) <= code <= high + 1e-6 * abs(code)]
        in_range += [code for code in sentinels[name] if abs(code) == OVERFLOW and max(-low, high) > OVERFLOW]
        row_indices = np.flatnonzero(is_sentinel(values, in_range)) if in_range else np.empty(0, int)
        by_value = pd.Series(row_indices).groupby(values[row_indices])
        cells += [Cells(name, float(value), indices.to_numpy()) for value, indices in by_value]
    return sorted(cells, key=lambda cell: records.frame.columns.get_loc(cell.column))


def mask_cells(records: Records, cells: Iterable[Cells]) -> Records:
    """Return records in which these cells are empty."""
    masked: dict[str, np.ndarray] = {}
    for cell in cells:
        if cell.column not in masked:
            masked[cell.column] = records.frame[cell.column].to_numpy(copy=True)
        masked[cell.column][cell.row_indices] = np.nan
    if not masked:
        return records
    frame = records.frame.copy(deep=False)
    for name, values in masked.items():
        frame[name] = values
    return replace(records, frame=frame)
