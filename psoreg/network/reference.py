"""The forward pass in plain NumPy, as exact as its weights. Predictions, effects and exports all run this code."""

from collections import deque
from collections.abc import Callable, Iterator

import numpy as np

from psoreg.network.layout import Layout


def _apply_logistic(sums: np.ndarray) -> np.ndarray:
    return 0.5 + 0.5 * np.tanh(0.5 * sums)  # cannot overflow, unlike 1 / (1 + exp(-x))


ACTIVATIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "tanh": np.tanh,
    "logistic": _apply_logistic,
    "relu": lambda sums: np.maximum(sums, 0),
    "linear": lambda sums: sums,
}


def compute_activations(layout: Layout, weights: np.ndarray, windows: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the first layer's values at each step and then each later layer's, as [..., samples, units].

    `weights` is [size] or [networks, size], and `windows` [samples, length, features]. The state starts from zero.
    """
    first_layer, *later_layers = layout.split_layers(weights)
    activate = ACTIVATIONS[layout.activation]
    sample_count = len(windows)

    def get_shape(source_count: int) -> tuple[int, ...]:
        return *weights.shape[:-1], source_count, sample_count

    memory = max(layout.delays, default=1)
    states = deque([np.zeros(get_shape(layout.hidden), weights.dtype)] * memory, memory)
    steps = windows.transpose(1, 2, 0).reshape(layout.step_count, layout.input_count, sample_count)
    ones = np.ones(get_shape(1), weights.dtype)
    buffer = np.empty(get_shape(first_layer.shape[-2]), weights.dtype)
    for step in range(layout.step_count):
        inputs = np.broadcast_to(steps[step], get_shape(layout.input_count))
        sources = [inputs, *(states[-delay] for delay in layout.delays), ones]
        states.append(activate(first_layer.mT @ np.concatenate(sources, axis=-2, out=buffer)))
        yield states[-1].mT
    values = states[-1].mT
    for layer in later_layers:
        function = ACTIVATIONS[layout.output] if layer is later_layers[-1] else activate
        values = function(values @ layer[..., :-1, :] + layer[..., -1:, :])
        yield values


def forward(layout: Layout, weights: np.ndarray, windows: np.ndarray) -> np.ndarray:
    """Return the outputs [samples, outputs], or [networks, samples, outputs]."""
    return deque(compute_activations(layout, weights, windows), 1)[0]
