"""A BP network with an output for each forecast step, and further outputs that weight some simple forecasts.

Those gates are shared by all steps, so they need far fewer samples than a weight for each lag and step does.
"""

from math import prod
from typing import NamedTuple, Self

import numpy as np
from pydantic import Field, model_validator

from psoreg.config.base import StoredModel
from psoreg.network.ensemble import Array


class Layers(NamedTuple):
    """Views of one network's flat weights. The matrices are [sources, units]."""

    first: np.ndarray
    second: np.ndarray
    output: np.ndarray
    """The steps, then the gates."""
    linear_path: np.ndarray
    first_bias: np.ndarray
    second_bias: np.ndarray
    output_bias: np.ndarray


class GatedLayout(StoredModel):
    input_count: int = Field(ge=1)
    hidden: int = Field(ge=1)
    """The ReLU units in each of the two hidden layers."""
    step_count: int = Field(ge=1)
    component_count: int = Field(ge=1)

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        hidden = self.hidden
        output_count = self.step_count + self.component_count
        matrices = [(self.input_count, hidden), (hidden, hidden), (hidden, output_count)]
        return [*matrices, (self.input_count, self.step_count), (hidden,), (hidden,), (output_count,)]

    @property
    def weight_count(self) -> int:
        return sum(map(prod, self.shapes))

    def split_layers(self, weights: np.ndarray) -> Layers:
        parts = np.split(weights, np.cumsum([prod(shape) for shape in self.shapes[:-1]]))
        return Layers(*(part.reshape(shape) for part, shape in zip(parts, self.shapes, strict=True)))


def run_layers(layers: Layers, inputs: np.ndarray, components: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Map `inputs` [rows, inputs] and `components` [rows, components, steps] to the outputs and both activations."""
    first = np.maximum(inputs @ layers.first + layers.first_bias, 0)
    second = np.maximum(first @ layers.second + layers.second_bias, 0)
    heads = second @ layers.output + layers.output_bias
    step_count = components.shape[2]
    gated = (heads[:, None, step_count:] @ components)[:, 0]
    return heads[:, :step_count] + gated + inputs @ layers.linear_path, first, second


class GatedEnsemble(StoredModel):
    layout: GatedLayout
    input_gains: Array
    weights: Array
    """[networks, weights], in the order of `Layers`."""

    @model_validator(mode="after")
    def _check_shapes(self) -> Self:
        layout = self.layout
        if self.weights.shape[1:] != (layout.weight_count,) or self.input_gains.shape != (layout.input_count,):
            raise ValueError(f"expected {layout.input_count} gains, and {layout.weight_count} weights for each network")
        return self

    def predict(self, inputs: np.ndarray, components: np.ndarray) -> np.ndarray:
        """Return the mean of the networks' outputs [rows, steps]."""
        inputs = inputs * self.input_gains
        outputs = [run_layers(self.layout.split_layers(weights), inputs, components)[0] for weights in self.weights]
        return sum(outputs[1:], outputs[0]) / len(outputs)
