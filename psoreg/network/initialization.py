"""Random weight initialisation."""

import numpy as np

from psoreg.network.layout import Layout


def init_nguyen_widrow(layout: Layout, rng: np.random.Generator) -> np.ndarray:
    """Spread the units' active regions over sources in [-1, 1] (Nguyen and Widrow 1990)."""
    weights = rng.uniform(-1, 1, layout.weight_count)
    *hidden_layers, output_layer = layout.split_layers(weights)
    for layer in hidden_layers:
        source_count = len(layer) - 1
        unit_count = layer.shape[1]
        magnitude = 0.7 * unit_count ** (1 / source_count)
        layer[:-1] *= magnitude / np.linalg.norm(layer[:-1], axis=0)
        layer[-1] = magnitude * np.linspace(-1, 1, unit_count) * np.sign(layer[0])
    output_layer /= np.sqrt(len(output_layer))
    return weights.astype(np.float32)


def init_small_weights(layout: Layout, rng: np.random.Generator) -> np.ndarray:
    """Start near a linear network with a small output, whose state decays slowly so that gradients do not vanish."""
    weights = np.zeros(layout.weight_count, np.float32)
    layers = layout.split_layers(weights)
    for layer in layers:
        layer[:-1] = rng.normal(size=layer[:-1].shape) / np.sqrt(len(layer) - 1)
        layer[-1] = rng.uniform(-0.5, 0.5, layer.shape[1])
    layers[-1][:-1] *= 0.3
    layers[-1][-1] = 0
    if layout.delays:
        first_layer = layers[0]
        input_count = layout.input_count
        hidden_count = layout.hidden
        first_layer[:input_count] *= 0.5 * np.sqrt((len(first_layer) - 1) / input_count)
        first_layer[input_count:-1] = 0
        rotation = np.linalg.qr(rng.normal(size=(hidden_count, hidden_count)))[0]
        first_layer[input_count : input_count + hidden_count] = 0.5 * np.eye(hidden_count) + 0.35 * rotation
        first_layer[-1] *= 0.3
    return weights


INITIALIZERS = {"gentle": init_small_weights, "nguyen-widrow": init_nguyen_widrow}
