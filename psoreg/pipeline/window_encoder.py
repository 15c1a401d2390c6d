"""Turning a finite window of one series into the direct network's inputs, whatever its level, size and length.

A window is split into a level, a seasonal profile and a remainder, which are divided by the mean absolute change from
one period to the next. Empty cells are masked. A stored model relies on these formulas.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

InputKind = Literal["lag", "profile", "summary", "known", "calendar"]

_MAX_PERIOD_COUNT = 8
_MAX_LONG_PERIOD_COUNT = 4
_PREFERRED_LENGTH = 2000  # periods that are long themselves are repeated less often
_MIN_LENGTH = 16
_LAGS_PER_DOUBLING = 8  # older lags are averaged in ever longer blocks
_PROFILE_DECAY = 0.8  # per period
_MISFIT_RATIO = 2  # a period with this many times the usual misfit has half the weight
_MAX_PROFILE_INPUT_COUNT = 24
_MAX_KNOWN_INPUT_COUNT = 12
_LINEAR_RANGE = 3  # in scales; beyond it an input grows only logarithmically
_PRIOR_COUNT = 0.3


@dataclass(frozen=True, slots=True, eq=False)
class EncodedWindows:
    """The forecast is `baseline + scale * network(inputs, components)`."""

    parts: list[tuple[InputKind, np.ndarray]]
    """The inputs, each [rows, any]."""
    components: np.ndarray
    """[rows, components, steps]: simple forecasts of the baseline's error, in scales."""
    baseline: np.ndarray
    scale: np.ndarray
    """[rows, 1]"""
    count: np.ndarray
    """[rows, 1]: the measured values in the window."""

    @property
    def inputs(self) -> np.ndarray:
        return np.hstack([values for _, values in self.parts])


@dataclass(frozen=True, slots=True, eq=False)
class KnownWindows:
    """What is known ahead. All values are finite."""

    effects: np.ndarray
    """[rows, longest period + steps]: the summed effect of the inputs on the target."""
    inputs: list[np.ndarray]
    """The same for each numeric input, scaled."""


@dataclass(frozen=True)
class WindowEncoder:
    """A window holds the slots of the time grid, oldest first, and NaN where one is empty."""

    periods: list[int]
    lag: int
    """Slots from the window's newest one to the first step."""
    steps: int

    @cached_property
    def length(self) -> int:
        period = self.periods[0]
        max_count = _MAX_LONG_PERIOD_COUNT if len(self.periods) > 1 else _MAX_PERIOD_COUNT
        repeat_count = min(max(_PREFERRED_LENGTH // self.periods[-1], 2), max_count)
        return period * -(-max(repeat_count * self.periods[-1], 2 * self.steps, _MIN_LENGTH) // period)

    @cached_property
    def _lag_averages(self) -> np.ndarray:
        """[length, blocks], the newest block first."""
        ends = [1]
        while ends[-1] < self.length:
            ends.append(ends[-1] + 1 + ends[-1] // _LAGS_PER_DOUBLING)
        return _build_averages(np.searchsorted(ends, np.arange(self.length)[::-1], side="right"))

    def _get_phases(self, period: int) -> np.ndarray:
        """Return for each step the index of its phase within the window's last period."""
        return (self.lag - 1 + np.arange(self.steps)) % period

    def encode(
        self, windows: np.ndarray, typical_spread: float, calendar: np.ndarray, known: KnownWindows | None
    ) -> EncodedWindows:
        """`windows` [rows, length] are less the effects in `known`. A very short one relies on `typical_spread`."""
        period = self.periods[0]
        is_measured = windows == windows
        mask = 1.0 * is_measured
        values = np.where(is_measured, windows, 0)
        count = np.sum(mask, axis=1, keepdims=True)
        level_weights = (np.exp(-2 * np.arange(self.length)[::-1] / period) + 1e-6)[:, None]
        weight_total = mask @ level_weights + 1e-30
        center = values @ level_weights / weight_total
        values = (values - center) * mask

        is_paired = mask[:, period:] * mask[:, :-period]
        changes = (values[:, period:] - values[:, :-period]) * is_paired
        pair_count = np.sum(is_paired, axis=1, keepdims=True)
        divisor = np.maximum(count, 1)
        spread = np.sum(np.abs(values), axis=1, keepdims=True) / divisor
        spread = spread + (typical_spread + 0.1 * np.abs(center)) * (np.exp(-count / 4) + 1e-6)
        scale = (np.sum(np.abs(changes), axis=1, keepdims=True) + _PRIOR_COUNT * spread) / (pair_count + _PRIOR_COUNT)

        profile = self._estimate_profile(values, mask, changes, is_paired, scale)
        adjusted = (_fold(values, period) - profile[:, None]).reshape(values.shape) * mask
        level = adjusted @ level_weights / weight_total
        remainder = (adjusted - level) * mask / scale
        baseline = center + level + profile[:, self._get_phases(period)]

        ramp = np.arange(1, self.steps + 1) / self.steps
        trend = np.sum(changes, axis=1, keepdims=True) / (pair_count + 1) / scale
        components = [
            trend * ramp * min(self.steps / period, 3),
            remainder[:, -1:] * np.exp(-np.arange(self.steps) / 4),
            np.sum(remainder, axis=1, keepdims=True) / divisor * ramp / 2,
        ]
        parts: list[tuple[InputKind, np.ndarray]] = [
            ("lag", _compress(remainder @ self._lag_averages)),
            ("summary", (mask @ self._lag_averages - 1)[:, ::2]),
            ("summary", np.log(scale / spread)),
        ]
        if period > 1:
            self._add_first_period(parts, components, profile / scale, remainder, mask)
        if len(self.periods) > 1:
            self._add_longest_period(parts, components, remainder, mask)
        if known:
            baseline = baseline + known.effects[:, -self.steps :]
            self._add_known(parts, components, known, scale)
        if calendar.shape[1]:
            parts.append(("calendar", calendar))
        return EncodedWindows(parts, _compress(np.stack(components, axis=1)), baseline, scale, count)

    def _estimate_profile(
        self, values: np.ndarray, mask: np.ndarray, changes: np.ndarray, is_paired: np.ndarray, scale: np.ndarray
    ) -> np.ndarray:
        """Return [rows, period]: each phase's mean deviation from its period's mean, without the trend.

        A second pass gives little weight to a period that fits badly, such as one with a change of level.
        """
        period = self.periods[0]
        if period == 1:
            return 0 * values[:, :1]
        deviations, completeness = _center_periods(values, mask, period)
        mask = _fold(mask, period)

        def average_periods(weights: np.ndarray) -> np.ndarray:
            return weights[:, None] @ deviations / (weights[:, None] @ mask + 1e-3)

        decay = _PROFILE_DECAY ** np.arange(self.length // period)[::-1]
        weights = decay * completeness**2
        misfits = np.mean(np.abs(deviations - average_periods(weights) * mask), axis=2) / (completeness + 1e-9)
        misfits = misfits + 0.1 * scale
        harmonic_total = np.sum(weights / misfits, axis=1, keepdims=True)
        usual_misfit = (np.sum(weights, axis=1, keepdims=True) + 1e-9) / (harmonic_total + 1e-9 / scale)
        profile = average_periods(weights / (1 + np.square(np.square(misfits / (_MISFIT_RATIO * usual_misfit)))))[:, 0]

        pair_counts = np.sum(_fold(is_paired, period), axis=2)
        rises = np.sum(_fold(changes, period), axis=2) / np.maximum(pair_counts, 1)
        weights = decay[1:] * pair_counts * scale / (np.abs(rises) + usual_misfit)
        slope = np.sum(weights * rises, axis=1, keepdims=True) / (np.sum(weights, axis=1, keepdims=True) + 1) / period
        return profile - slope * (np.arange(period) - (period - 1) / 2)

    def _add_first_period(
        self, parts: list, components: list, profile: np.ndarray, remainder: np.ndarray, mask: np.ndarray
    ) -> None:
        period = self.periods[0]
        phases = self._get_phases(period)
        deviations = _center_periods(remainder, mask, period)[0]
        components += [profile[:, phases], deviations[:, -1, phases], deviations[:, -2, phases]]
        parts += [
            ("profile", _compress(_average_blocks(profile, _MAX_PROFILE_INPUT_COUNT))),
            ("summary", np.log(np.mean(np.abs(profile), axis=1, keepdims=True) + 0.1)),
            ("summary", np.log(np.mean(np.abs(deviations).reshape(mask.shape), axis=1, keepdims=True) + 0.05) + 1),
        ]

    def _add_longest_period(self, parts: list, components: list, remainder: np.ndarray, mask: np.ndarray) -> None:
        """The remainder still holds this period's pattern, such as the weekend among days."""
        short_period = self.periods[0]
        period = self.periods[-1]
        deviations = _center_periods(remainder, mask, period)[0]
        limit = 2 * _LINEAR_RANGE
        profile = np.sum(np.clip(deviations, -limit, limit), axis=1) / (np.sum(_fold(mask, period), axis=1) + 0.1)
        level_weights = np.exp(-2 * np.arange(period)[::-1, None] / short_period)
        level_weights /= level_weights.sum()
        usual, newest = (
            each[:, self._get_phases(period)] - each @ level_weights for each in (profile, deviations[:, -1])
        )
        anomaly = (deviations[:, -1] - profile)[:, -short_period:]
        components += [usual, newest, anomaly[:, self._get_phases(short_period)]]
        parts += [("profile", _compress(_average_blocks(each, _MAX_PROFILE_INPUT_COUNT))) for each in (usual, anomaly)]

    def _add_known(self, parts: list, components: list, known: KnownWindows, scale: np.ndarray) -> None:
        """Each series is compared with its own past, whose effect the target's window already shows."""
        for values in [known.effects / scale, *known.inputs]:
            past = values[:, : -self.steps]
            future = values[:, -self.steps :]
            changes = [future - past[:, -period:][:, self._get_phases(period)] for period in self._known_periods]
            components += [*changes, future - np.mean(past, axis=1, keepdims=True)]
            parts.append(("known", _compress(_average_blocks(changes[0], _MAX_KNOWN_INPUT_COUNT))))
        parts += [("known", _average_blocks(values[:, -self.steps :], 4)) for values in known.inputs]

    @property
    def _known_periods(self) -> list[int]:
        return list(dict.fromkeys([self.periods[0], self.periods[-1], 1]))


def _compress(values: np.ndarray) -> np.ndarray:
    return _LINEAR_RANGE * np.arcsinh(values / _LINEAR_RANGE)


def _fold(values: np.ndarray, period: int) -> np.ndarray:
    """Return the newest whole periods, as [rows, periods, phases]."""
    return values[:, values.shape[1] % period :].reshape(len(values), -1, period)


def _center_periods(values: np.ndarray, mask: np.ndarray, period: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the deviations from each period's mean, and the measured fraction of each period."""
    values = _fold(values, period)
    mask = _fold(mask, period)
    counts = np.sum(mask, axis=2, keepdims=True)
    return (values - np.sum(values, axis=2, keepdims=True) / np.maximum(counts, 1)) * mask, counts[:, :, 0] / period


def _build_averages(block_indices: np.ndarray) -> np.ndarray:
    """Return the matrix [values, blocks] that averages the values in each block."""
    is_member = block_indices[:, None] == np.arange(block_indices.max() + 1)
    return is_member / is_member.sum(axis=0)


def _average_blocks(values: np.ndarray, max_count: int) -> np.ndarray:
    size = values.shape[1]
    return values if size <= max_count else values @ _build_averages(np.arange(size) * max_count // size)
