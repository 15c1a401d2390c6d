"""Monotonic networks, by a fixed sign for each weight on a path from a constrained feature (Archer and Wang 1993).

Every activation is increasing. So if each hidden unit has a sign, and each weight has the product of the signs at its
two ends, then every path from a feature to an output has that feature's direction. Training runs on unconstrained
parameters, which a smooth map turns into such weights.
"""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, cast

import numpy as np

from psoreg.network.layout import Layout

if TYPE_CHECKING:
    from psoreg.network.objective import Objective
    from psoreg.network.trainers import Epochs, TrainerOptions

    Algorithm = Callable[[Objective, np.ndarray, TrainerOptions], Epochs]

_SMOOTHING = 0.3  # a weight's magnitude is quadratic in its parameter below this, and linear above
_MIN_INITIAL_MAGNITUDE = 1e-4  # the parameter of a weight of 0 has no gradient


def build_weight_signs(layout: Layout, directions: np.ndarray) -> np.ndarray:
    """Return each weight's sign, or 0 if it is free. `directions` is 1, -1 or 0 for each of the layout's features."""
    signs = np.zeros(layout.weight_count, np.float32)
    layers = layout.split_layers(signs)
    # Units of both signs let ReLU networks bend both ways.
    unit_signs = [(-1) ** np.arange(layer.shape[1]) for layer in layers[:-1]] + [np.ones(layout.outputs)]
    input_signs = np.tile(directions, layout.input_count // layout.features)
    first_sources = np.append(input_signs, np.tile(unit_signs[0], len(layout.delays)))
    for layer, sources, units in zip(layers, [first_sources, *unit_signs[:-1]], unit_signs, strict=True):
        layer[:-1] = np.outer(sources, units)
    return signs


def apply_signs(weights: np.ndarray, signs: np.ndarray) -> np.ndarray:
    return np.where(signs == 0, weights, signs * np.abs(weights))


def shrink_initial_weights(layout: Layout, weights: np.ndarray, signs: np.ndarray) -> np.ndarray:
    """Rescale random weights for their signs: n terms of one sign add up to n, whereas random signs give sqrt(n)."""
    weights = weights.copy()
    for layer, layer_signs in zip(layout.split_layers(weights), layout.split_layers(signs), strict=True):
        layer /= np.where(layer_signs, np.sqrt(np.count_nonzero(layer_signs, axis=0)), 1)
    return weights


def constrain_algorithm(algorithm: "Algorithm", signs: np.ndarray) -> "Algorithm":
    """Return a training algorithm that yields only weights with these signs."""

    def train_with_signs(objective: "Objective", weights: np.ndarray, options: "TrainerOptions") -> "Epochs":
        constrained = SignConstrainedObjective(objective, signs)
        for parameters, error in algorithm(cast("Objective", constrained), constrained.encode(weights), options):
            yield constrained.decode(parameters)[0], error

    return train_with_signs


class SignConstrainedObjective:
    """An `Objective` as a function of the unconstrained parameters."""

    def __init__(self, objective: "Objective", signs: np.ndarray) -> None:
        self._objective = objective
        self._signs = signs
        self._is_free = signs == 0
        self.label_count = objective.label_count

    def encode(self, weights: np.ndarray) -> np.ndarray:
        magnitudes = np.abs(weights).clip(_MIN_INITIAL_MAGNITUDE)
        return np.where(self._is_free, weights, np.sqrt(magnitudes * (magnitudes + 2 * _SMOOTHING)))

    def decode(self, parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the weights, and the derivative of each by its parameter."""
        squares = parameters * parameters
        roots = np.sqrt(squares + _SMOOTHING**2)
        weights = np.where(self._is_free, parameters, self._signs * squares / (roots + _SMOOTHING))
        return weights, np.where(self._is_free, 1, self._signs * parameters / roots)

    def compute_mse(self, parameters: np.ndarray) -> float:
        return self._objective.compute_mse(self.decode(parameters)[0])

    def compute_penalty(self, parameters: np.ndarray) -> tuple[float, np.ndarray]:
        weights, derivatives = self.decode(parameters)
        penalty, decays = self._objective.compute_penalty(weights)
        return penalty, decays * np.divide(weights * derivatives, parameters, np.ones_like(weights), where=weights != 0)

    def compute_gradient(self, parameters: np.ndarray, minibatch: np.ndarray | None = None) -> tuple[float, np.ndarray]:
        weights, derivatives = self.decode(parameters)
        error, gradient = self._objective.compute_gradient(weights, minibatch)
        return error, gradient * derivatives

    def compute_normal_equations(self, parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        weights, derivatives = self.decode(parameters)
        matrix, right_hand_side = self._objective.compute_normal_equations(weights)
        return matrix * np.outer(derivatives, derivatives), right_hand_side * derivatives

    def sample_minibatches(self, pass_count: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
        return self._objective.sample_minibatches(pass_count, rng)
