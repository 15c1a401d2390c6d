"""Training a gated network by AdamW (Loshchilov and Hutter 2019), on mini-batches in float32."""

from dataclasses import dataclass

import numpy as np

from psoreg.network.gated import GatedLayout, Layers, run_layers

BATCH_SIZE = 128
_LEARNING_RATE = 3e-3
_WARM_UP_FRACTION = 0.05
_DECAY_FRACTION = 0.8
_MOMENTUM_DECAY = 0.9
_VARIANCE_DECAY = 0.99


@dataclass(frozen=True, slots=True, eq=False)
class GatedSamples:
    inputs: np.ndarray
    components: np.ndarray
    labels: np.ndarray
    """[samples, steps], finite."""
    label_weights: np.ndarray
    """0 where a label is missing, or must not be used."""

    def select_samples(self, indices: np.ndarray) -> "GatedSamples":
        arrays = self.inputs, self.components, self.labels, self.label_weights
        return GatedSamples(*(array[indices] for array in arrays))


def initialize_weights(layout: GatedLayout, rng: np.random.Generator) -> np.ndarray:
    """Return weights with which the output is 0, so that training starts from the baseline forecast."""
    weights = np.zeros(layout.weight_count, np.float32)
    layers = layout.split_layers(weights)
    layers.first[:] = rng.normal(0, (1 / layout.input_count) ** 0.5, layers.first.shape)
    layers.second[:] = rng.normal(0, (2 / layout.hidden) ** 0.5, layers.second.shape)
    return weights


def compute_gradient(layers: Layers, batch: GatedSamples, huber_delta: float, gradient: Layers) -> None:
    """Write into `gradient` the derivative of the weighted sum of Huber losses, each with a maximum slope of 1."""
    outputs, first, second = run_layers(layers, batch.inputs, batch.components)
    by_output = np.clip((outputs - batch.labels) / huber_delta, -1, 1) * batch.label_weights
    by_head = np.hstack([by_output, (batch.components @ by_output[:, :, None])[:, :, 0]])
    by_second = (by_head @ layers.output.T) * (second > 0)
    by_first = (by_second @ layers.second.T) * (first > 0)
    np.matmul(batch.inputs.T, by_first, out=gradient.first)
    np.matmul(first.T, by_second, out=gradient.second)
    np.matmul(second.T, by_head, out=gradient.output)
    np.matmul(batch.inputs.T, by_output, out=gradient.linear_path)
    by_first.sum(axis=0, out=gradient.first_bias)
    by_second.sum(axis=0, out=gradient.second_bias)
    by_head.sum(axis=0, out=gradient.output_bias)


def train_network(
    layout: GatedLayout,
    samples: GatedSamples,
    initial_weights: np.ndarray,
    rng: np.random.Generator,
    *,
    update_count: int,
    weight_decay: float,
    huber_delta: float,
) -> np.ndarray:
    """Return the weights after `update_count` updates. The learning rate rises, stays, and falls linearly to 0."""
    weights = initial_weights.copy()
    gradient, momentum, variance, change = np.zeros((4, len(weights)), weights.dtype)
    layers = layout.split_layers(weights)
    gradient_layers = layout.split_layers(gradient)
    matrices = weights[: sum(layer.size for layer in layers if layer.ndim == 2)]
    labelled_indices = np.flatnonzero(samples.label_weights.any(axis=1))
    batches = rng.choice(labelled_indices, (update_count if len(labelled_indices) else 0, BATCH_SIZE))
    for count, indices in enumerate(batches, 1):
        compute_gradient(layers, samples.select_samples(indices), huber_delta, gradient_layers)
        rising = count / update_count / _WARM_UP_FRACTION
        falling = (1 - (count - 1) / update_count) / _DECAY_FRACTION
        rate = _LEARNING_RATE * min(1, rising, falling)
        # The moments are plain sums, and their normalisation is in `factor`. That saves passes over the weights.
        momentum *= _MOMENTUM_DECAY
        momentum += gradient
        variance *= _VARIANCE_DECAY
        gradient *= gradient
        variance += gradient
        factor = (1 - _MOMENTUM_DECAY) / (1 - _MOMENTUM_DECAY**count)
        factor *= ((1 - _VARIANCE_DECAY**count) / (1 - _VARIANCE_DECAY)) ** 0.5
        np.sqrt(variance, out=change)
        change += 1e-7
        np.divide(momentum, change, out=change)
        change *= rate * factor
        matrices *= 1 - rate * weight_decay
        weights -= change
        if count % 256 == 0:  # the moments of a dead unit would become denormal, and so very slow
            momentum[np.abs(momentum) < 1e-20] = 0
            variance[variance < 1e-30] = 0
    return weights
