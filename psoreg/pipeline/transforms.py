"""Base classes for stages that map each value of a column by an invertible function."""

from collections.abc import Callable, Iterator
from typing import Self

import numpy as np

from psoreg.messages import Message
from psoreg.pipeline.pipeline import Pipeline
from psoreg.pipeline.signals import Batch, Signals
from psoreg.pipeline.stage import Stage


def map_targets(
    function: Callable[[str, np.ndarray], np.ndarray], values: np.ndarray, targets: list[str]
) -> np.ndarray:
    """Apply `function` to the [rows, steps] of each target in `values` [rows, steps * targets]."""
    if len(targets) == 1:
        return function(targets[0], values)
    parts = [function(name, values[:, index :: len(targets)]) for index, name in enumerate(targets)]
    return np.stack(parts, axis=-1).reshape(values.shape)


class ColumnTransform(Stage):
    """A subclass gives `transform_column` and `invert_column`. They then act on history, labels and outputs alike."""

    def encode_outputs(self, values: np.ndarray, batch: Batch) -> np.ndarray:
        return map_targets(lambda name, part: self.transform_column(name, part, batch), values, batch.pipeline.targets)

    def decode_outputs(self, values: np.ndarray, batch: Batch) -> np.ndarray:
        return map_targets(lambda name, part: self.invert_column(name, part, batch), values, batch.pipeline.targets)


class TargetTransform(ColumnTransform):
    """An increasing function of one target. A subclass gives `transform`, `inverse_transform` and `fit_values`."""

    target: str
    mean_factors: list[float] = []
    """For each step, the ratio of the target's mean to the inverse transform of the output. Empty means 1."""

    def fit_values(self, values: np.ndarray) -> Self:
        """Return the stage with its parameters, given the target's training values."""
        return self

    def transform(self, values: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def inverse_transform(self, values: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def fit(self, signals: Signals, is_training: np.ndarray) -> Self:
        return self.fit_values(signals.get_training_values(self.target, is_training))

    def check(self, pipeline: Pipeline) -> None:
        if self.target not in pipeline.targets or len(self.mean_factors) not in (0, pipeline.steps):
            raise ValueError(f"{self.kind} needs one of the targets, and a mean factor for each step")

    def transform_column(self, name: str, values: np.ndarray, batch: Batch) -> np.ndarray:
        return self.transform(values) if name == self.target else values

    def invert_column(self, name: str, values: np.ndarray, batch: Batch) -> np.ndarray:
        return self.inverse_transform(values) if name == self.target else values

    def decode_outputs(self, values: np.ndarray, batch: Batch) -> np.ndarray:
        values = super().decode_outputs(values, batch)
        if batch.is_quantile or not self.mean_factors:
            return values
        targets = batch.pipeline.targets
        return values * np.array([mean if name == self.target else 1 for mean in self.mean_factors for name in targets])

    def describe(self, pipeline: Pipeline) -> Iterator[str]:
        yield Message("{target} is learnt as its {kind}", target=self.target, kind=Message(self.kind))
