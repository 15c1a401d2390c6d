"""A network's dimensions, and the index of each weight in its flat vector."""

from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Annotated

import numpy as np
from pydantic import Field

from psoreg.config.search import Activation, Output

Count = Annotated[int, Field(ge=1)]


@dataclass(frozen=True)
class Layout:
    """An Elman network reads its window row by row. Without `delays` it is a BP network, which reads it all at once."""

    length: Count
    features: Count
    hidden: Count
    outputs: Count
    hidden2: Annotated[int, Field(ge=0)] = 0
    delays: tuple[Count, ...] = ()
    activation: Activation = "tanh"
    output: Output = "linear"

    @property
    def step_count(self) -> int:
        return self.length if self.delays else 1

    @property
    def input_count(self) -> int:
        """Values read in one step. For BP that is the whole window, oldest row first."""
        return self.features * self.length // self.step_count

    @cached_property
    def shapes(self) -> list[tuple[int, int]]:
        """Each layer's (sources, units). The first layer's sources are the inputs, then the state at each delay."""
        units = [self.hidden, self.hidden2, self.outputs] if self.hidden2 else [self.hidden, self.outputs]
        return list(zip([self.input_count + self.hidden * len(self.delays), *units[:-1]], units, strict=True))

    @cached_property
    def weight_count(self) -> int:
        return sum((sources + 1) * units for sources, units in self.shapes)

    def split_layers(self, weights: np.ndarray) -> list[np.ndarray]:
        """Return a view of each layer as [sources + 1, units], with the biases last.

        That is MATLAB's order: W1, b1, W2, b2, each column-major.
        """
        ends = accumulate((sources + 1) * units for sources, units in self.shapes)
        return [
            weights[..., end - (sources + 1) * units : end].reshape(*weights.shape[:-1], -1, units)
            for end, (sources, units) in zip(ends, self.shapes, strict=True)
        ]
