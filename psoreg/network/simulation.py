"""A closed-loop model's error over segments of rows, and its gradient."""

from dataclasses import dataclass, replace

import numpy as np

from psoreg.config.schema import Metric
from psoreg.network.batches import FeatureColumns
from psoreg.network.closed_loop import ClosedLoop, simulate_segments
from psoreg.network.layout import Layout
from psoreg.network.loss import SmoothedAbsoluteLoss, compute_loss
from psoreg.network.simd import TILE
from psoreg.network.wiring import ACTIVATION_CODES, allocate_aligned_zeros


@dataclass(frozen=True, slots=True, eq=False)
class Preconditioner:
    """A preconditioner for the weights. Adjacent rows are highly correlated, so raw weights would converge slowly.

    The trainer's vector holds the network's weights, then the linear path's [window + 1, outputs].
    """

    layout: Layout
    network_transform: np.ndarray
    """[window + 1, window + 1]: this times the trainer's first layer gives the raw first layer."""
    linear_transform: np.ndarray
    scale: np.ndarray
    """[outputs]: the residual SD of a linear model, which is the unit of the outputs under the trainer's weights."""

    def to_raw_weights(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the first layer, the second without its biases, and the linear path with them."""
        first_layer, second_layer = self.layout.split_layers(weights[: self.layout.weight_count])
        linear = self.linear_transform @ weights[self.layout.weight_count :].reshape(len(first_layer), -1)
        linear[-1] += second_layer[-1]
        return self.network_transform @ first_layer, second_layer[:-1] * self.scale, linear * self.scale

    def transform_gradient(self, first_layer: np.ndarray, second_layer: np.ndarray, linear: np.ndarray) -> np.ndarray:
        """Return the gradient for the trainer's weights, given the gradient for each result of `to_raw_weights`."""
        linear = linear * self.scale
        parts = (
            self.network_transform.T @ first_layer,
            second_layer * self.scale,
            linear[-1],
            self.linear_transform.T @ linear,
        )
        return np.concatenate([part.ravel() for part in parts]).astype(np.float32)


class SimulationObjective:
    """E = loss(e) / mean(scale²) + decay · sum(w²) over the network's weights. Segments start from measured rows."""

    def __init__(
        self,
        coordinates: Preconditioner,
        columns: FeatureColumns,
        row_indices: np.ndarray,
        labels: np.ndarray,
        feedback: tuple[list[int], int],
        segment_length: int,
        decay: float = 0,
        metric: Metric = "rmse",
    ) -> None:
        """`feedback` holds the index of the feature that each output is fed back to, and the lag in rows."""
        layout = coordinates.layout
        feedback_features, lag = feedback
        self._coordinates = coordinates
        self._decay = decay
        self._metric = metric
        self._absolute_loss: SmoothedAbsoluteLoss | None = None
        self._batch, self._label_indices = columns.build_batch(
            replace(layout, delays=(1,)), row_indices, labels, segment_length
        )
        self.label_count = max(1, int(np.isfinite(labels).sum()))
        self._loss_unit = float(np.mean(coordinates.scale**2))
        unit_count = layout.hidden + layout.outputs
        buffer_sizes = [(self._batch.steps + lag) * layout.features] * 2 + [segment_length * unit_count] * 2
        buffer_sizes.append((layout.input_count + 1) * unit_count + layout.hidden * layout.outputs)
        feedback_offsets = (layout.length - 1 + lag) * layout.features + np.array(feedback_features)
        buffers = [allocate_aligned_zeros(size * TILE) for size in buffer_sizes]
        self._loop = ClosedLoop(
            layout.features,
            layout.input_count,
            layout.hidden,
            ACTIVATION_CODES[layout.activation],
            feedback_offsets,
            *buffers,
        )

    def _run_simulation(self, weights: np.ndarray, backward: bool, huber_delta: float = np.inf) -> float:
        first_layer, second_layer, linear = self._coordinates.to_raw_weights(weights)
        first_layer = np.hstack([first_layer, linear]).astype(np.float32)
        second_layer = second_layer.astype(np.float32)
        batch = self._batch._replace(huber_delta=huber_delta)
        return simulate_segments(self._loop, batch, first_layer, second_layer, backward) / self.label_count

    def compute_penalty(self, weights: np.ndarray) -> tuple[float, np.ndarray]:
        effective_decays = (self._decay * (np.arange(len(weights)) < self._coordinates.layout.weight_count)).astype(
            np.float32
        )
        return float(effective_decays @ weights**2), effective_decays

    def compute_mse(self, weights: np.ndarray) -> float:
        loss = self._run_simulation(weights, False)
        if self._metric == "mae":
            loss = compute_loss(self._batch.errors, self._metric, self.label_count)
        return loss / self._loss_unit

    def compute_errors(self, weights: np.ndarray) -> np.ndarray:
        self.compute_mse(weights)
        return self._batch.errors[self._label_indices]

    def compute_gradient(self, weights: np.ndarray) -> tuple[float, np.ndarray]:
        loop = self._loop
        loop.sums[:] = 0
        if self._metric == "mae" and not self._absolute_loss:
            self._absolute_loss = SmoothedAbsoluteLoss((self.compute_mse(weights) * self._loss_unit) ** 0.5)
        absolute_loss = self._absolute_loss
        error = self._run_simulation(weights, True, absolute_loss.delta if absolute_loss else np.inf)
        error, derivative = absolute_loss.convert_huber_loss(error) if absolute_loss else (error, 1)
        penalty, effective_decays = self.compute_penalty(weights)
        sums = loop.sums.reshape(-1, TILE) @ np.full(TILE, 2 * derivative / (self.label_count * self._loss_unit))
        hidden_count = loop.hidden_count
        second_layer_size = hidden_count * len(loop.feedback_offsets)
        first_gradient = sums[:-second_layer_size].reshape(loop.window_size + 1, -1)
        second_gradient = sums[-second_layer_size:].reshape(hidden_count, -1)
        gradient = self._coordinates.transform_gradient(
            first_gradient[:, :hidden_count], second_gradient, first_gradient[:, hidden_count:]
        )
        return error / self._loss_unit + penalty, gradient + 2 * effective_decays * weights
