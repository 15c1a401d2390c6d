"""The values that a target's predictions do not pass: `data.limits`, or else bounds inferred from the training rows."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np
import pandas as pd

from psoreg.messages import Message, join_messages
from psoreg.pipeline.memory import Memory
from psoreg.pipeline.pipeline import Pipeline
from psoreg.pipeline.signals import Batch, Signals
from psoreg.pipeline.stage import Stage
from psoreg.pipeline.transforms import map_targets

_MIN_SKEWNESS = 0.7
_RELAXATION = 2  # a passed bound moves this many times the excess: a trend can go on, and sensor noise moves it little


class OutputBounds(Stage):
    """In a model that reads measured targets, a bound gives way once two measurements have passed it."""

    target: str
    floor: float | None = None
    """None is open. Before `fit`, it is the floor to use if the training rows show none."""
    ceiling: float | None = None

    def fit(self, signals: Signals, is_training: np.ndarray) -> Self:
        pipeline = signals.pipeline
        inferred = (0, 1) if pipeline.is_binary else find_bounds(signals.get_training_values(self.target, is_training))
        choices = zip(pipeline.reading.limits.get(self.target, (None, None)), inferred, self._ends, strict=True)
        floor, ceiling = (next((float(bound) for bound in side if bound is not None), None) for side in choices)
        return self.model_copy(update={"floor": floor, "ceiling": ceiling})

    @property
    def _ends(self) -> tuple[float | None, float | None]:
        return self.floor, self.ceiling

    def decode_outputs(self, values: np.ndarray, batch: Batch) -> np.ndarray:
        def clip(name: str, part: np.ndarray) -> np.ndarray:
            if name == self.target and self.floor is not None:
                part = np.maximum(part, -self._get_ceiling(-self.floor, -1, batch))
            if name == self.target and self.ceiling is not None:
                part = np.minimum(part, self._get_ceiling(self.ceiling, 1, batch))
            return part

        return values if self._ends == (None, None) else map_targets(clip, values, batch.pipeline.targets)

    def _get_ceiling(self, ceiling: float, sign: int, batch: Batch) -> np.ndarray | float:
        """Return the ceiling of `sign` times the target, at the batch's rows."""
        signals = batch.signals
        stream = batch.stream
        key = self.kind, self.target, sign
        if stream and batch.pipeline.reads_measured_targets:
            excess = sign * stream.get_measured(self.target) - ceiling
            return ceiling + _RELAXATION * stream.get_cached(key, lambda: _track_step_excess(excess, stream.memory))
        if signals is None or not batch.pipeline.reads_measured_targets:
            return ceiling
        excess = signals.get_cached(
            key, lambda: _track_excess(sign * signals.get_measured(self.target) - ceiling, signals)
        )
        return ceiling if excess is None else ceiling + _RELAXATION * excess[batch.rows, None]

    def _can_give_way(self, pipeline: Pipeline) -> bool:
        return pipeline.reads_measured_targets and pipeline.reading.limits.get(self.target, (None, None)) != self._ends

    def describe(self, pipeline: Pipeline) -> Iterator[str]:
        sides = [
            Message("{side} {end:g}", side=side, end=end)
            for side, end in zip((Message("below"), Message("above")), self._ends, strict=True)
            if end is not None
        ]
        if sides and not pipeline.is_binary:
            bounds = join_messages(" or ", sides)
            yield (
                Message(
                    "{target} is not predicted {bounds} until measurements are (data.limits)",
                    target=self.target,
                    bounds=bounds,
                )
                if self._can_give_way(pipeline)
                else Message("{target} is not predicted {bounds} (data.limits)", target=self.target, bounds=bounds)
            )

    def add_export_parameters(self, parameters: dict[str, Any], pipeline: Pipeline) -> None:
        bounds = parameters.setdefault("bounds", np.repeat([[-np.inf], [np.inf]], pipeline.output_count, axis=1))
        for side, end in zip(bounds, self._ends, strict=True):
            if end is not None:
                side[pipeline.targets.index(self.target) :: len(pipeline.targets)] = end


def _track_excess(excess: np.ndarray, signals: Signals) -> np.ndarray | None:
    """Return for each row the second largest `excess` among the measurements that it may use; None if all are 0.

    The largest may be a mistyped value, and would release the bound for good.
    """
    if not (excess > 0).any():
        return None
    series_ids = signals.timeline.series_ids
    values = pd.Series(np.fmax(excess, 0))
    previous_largest = values.groupby(series_ids).cummax().groupby(series_ids).shift(1, fill_value=0)
    second_largest = values.clip(upper=previous_largest).groupby(series_ids).cummax()
    return second_largest.groupby(series_ids).shift(signals.pipeline.target_lag, fill_value=0).to_numpy()


def _track_step_excess(excess: np.ndarray, memory: Memory) -> np.ndarray:
    excess = np.nan_to_num(excess)
    return memory.track_maximum(np.minimum(excess, memory.delay(memory.track_maximum(excess, 0), 1, 0)), 0)


def find_bounds(values: np.ndarray) -> tuple[float | None, float | None]:
    """Return the floor and the ceiling of a target, given its values in order. None is open."""
    floor = float(values.min()) if _is_censored_below(values) else 0.0 if is_positive_and_skewed(values) else None
    return floor, float(values.max()) if _is_censored_below(-values) else None


def is_positive_and_skewed(values: np.ndarray) -> bool:
    """Tell an amount, whose density rises towards 0, from a quantity that merely has not been negative yet."""
    return bool(values.min() >= 0 and np.mean((values - values.mean()) ** 3) > _MIN_SKEWNESS * values.std() ** 3)


def _is_censored_below(values: np.ndarray) -> bool:
    """Whether the minimum is a point mass. A rounded signal repeats it too, but no more than the levels above it."""
    levels, counts = np.unique(values, return_counts=True)
    visit_count = np.sum(np.diff(values == levels[0], prepend=False) & (values == levels[0]))
    is_point_mass = counts[0] >= max(3, 0.01 * len(values), 2 * np.median(counts[1:6]))
    return bool(is_point_mass and (visit_count >= 3 or levels[0] == 0))  # a plant that starts from rest has one visit
