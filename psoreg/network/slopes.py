"""The derivatives of a network's outputs by each value in its window, by backpropagation through time."""

from collections.abc import Callable

import numpy as np

from psoreg.network.layout import Layout
from psoreg.network.reference import compute_activations

# Each function's derivative, in terms of its value.
_DERIVATIVES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "tanh": lambda value: 1 - value**2,
    "logistic": lambda value: value * (1 - value),
    "relu": np.sign,
    "linear": np.ones_like,
}


def compute_input_jacobian(layout: Layout, weights: np.ndarray, windows: np.ndarray, output_count: int) -> np.ndarray:
    """Return the derivatives of the first outputs as [samples, outputs, length, features]."""
    first_layer, *dense_layers, last_layer = layout.split_layers(weights)
    differentiate = _DERIVATIVES[layout.activation]
    contexts = first_layer[layout.input_count : -1].reshape(-1, layout.hidden, layout.hidden)
    *activations, outputs = compute_activations(layout, weights, windows)

    output_slopes = _DERIVATIVES[layout.output](outputs[:, :output_count])
    gradient = output_slopes.T[..., None] * last_layer[:-1, :output_count].T[:, None]
    for layer in reversed(dense_layers):
        gradient = (gradient * differentiate(activations.pop())) @ layer[:-1].T
    gradients = np.zeros((layout.step_count, *gradient.shape))  # [steps, outputs, samples, hidden]
    gradients[-1] = gradient
    for step in reversed(range(layout.step_count)):
        gradients[step] *= differentiate(activations[step])
        for delay, context in zip(layout.delays, contexts, strict=True):
            if delay <= step:
                gradients[step - delay] += gradients[step] @ context.T
    jacobian = (gradients @ first_layer[: layout.input_count].T).transpose(2, 1, 0, 3)
    return jacobian.reshape(len(windows), output_count, layout.length, layout.features)
