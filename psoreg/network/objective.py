"""A network's error on a set of samples, and its derivatives. This is a trainer's only interface to a network."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from psoreg.config.schema import Metric
from psoreg.network.batches import FeatureColumns
from psoreg.network.kernels import FORWARD, GRADIENT, JACOBIAN, TILE, run_sweep
from psoreg.network.layout import Layout
from psoreg.network.loss import SmoothedAbsoluteLoss, compute_loss
from psoreg.network.updates import apply_penalty
from psoreg.network.wiring import build_wiring

_JACOBIAN_BLOCK_ROW_COUNT = 1024
_SPARSITY = 10.0  # the sparse penalty turns from quadratic to logarithmic at w² = 1 / this


class Objective:
    """E = loss(e) + penalty(w), over the labels that are not NaN. Weights are float32."""

    def __init__(
        self,
        layout: Layout,
        columns: FeatureColumns,
        row_indices: np.ndarray,
        labels: np.ndarray,
        decay: float = 0,
        sparse: bool = False,
        chunk_size: int = 1,
        huber_delta: float = np.inf,
        metric: Metric = "rmse",
    ) -> None:
        """With a finite `huber_delta`, `compute_gradient` uses the Huber loss with that threshold, not the MSE."""
        self._metric = metric
        self._absolute_loss: SmoothedAbsoluteLoss | None = None
        self._decays = np.full(layout.weight_count, decay, np.float32)
        self._sparsity = _SPARSITY * sparse
        self._effective_decays = np.empty_like(self._decays)
        for layer in layout.split_layers(self._decays) if sparse else ():
            layer[-1] /= 100  # biases set the units' active regions, so they are hardly penalised
        self._batch, self._label_indices = columns.build_batch(layout, row_indices, labels, chunk_size)
        self._huber_batch = self._batch._replace(huber_delta=huber_delta)
        self._wiring = build_wiring(layout, self._batch.steps)
        self._tiles = np.arange(len(self._batch.starts))
        self._label_counts = np.isfinite(self._batch.y).reshape(len(self._tiles), -1).sum(axis=1)
        self.label_count = max(1, int(self._label_counts.sum()))

    def compute_penalty(self, weights: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the penalty, and each weight's effective decay: the penalty's gradient is 2 · effective decay · w.

        The penalty is decay · sum(w²). The sparse penalty equals it near zero, but grows only with log(w²), so it
        prunes small weights and hardly shrinks large ones.
        """
        effective_decays, unused_gradient = np.zeros((2, len(weights)), np.float32)
        return apply_penalty(
            weights, self._decays, self._sparsity, effective_decays, unused_gradient, 0.0
        ), effective_decays

    def compute_mse(self, weights: np.ndarray) -> float:
        """Return the loss: the MSE, or the squared MAE."""
        squared_error_sum = self._run_forward(weights)
        if self._metric == "rmse":
            return squared_error_sum / self.label_count
        return compute_loss(self._batch.errors, self._metric, self.label_count)

    def _run_forward(self, weights: np.ndarray) -> float:
        return run_sweep(self._wiring, self._batch, weights, self._tiles, FORWARD, weights)

    def _get_absolute_loss(self, weights: np.ndarray) -> SmoothedAbsoluteLoss:
        """Return the smoothed loss, which starts from the errors at the first `weights`."""
        self._absolute_loss = self._absolute_loss or SmoothedAbsoluteLoss(self.compute_mse(weights) ** 0.5)
        return self._absolute_loss

    def compute_errors(self, weights: np.ndarray) -> np.ndarray:
        """Return output minus label as [rows, outputs], with 0 where there is no label."""
        self._run_forward(weights)
        return self._batch.errors[self._label_indices]

    def compute_gradient(self, weights: np.ndarray, minibatch: np.ndarray | None = None) -> tuple[float, np.ndarray]:
        """Return E and its gradient, on all samples or on a `minibatch` from `sample_minibatches`."""
        tiles = self._tiles if minibatch is None else minibatch
        label_count = self.label_count if minibatch is None else max(1, int(self._label_counts[minibatch].sum()))
        gradient = np.empty_like(weights)
        absolute_loss = self._get_absolute_loss(weights) if self._metric == "mae" else None
        batch = self._batch._replace(huber_delta=absolute_loss.delta) if absolute_loss else self._huber_batch
        error = run_sweep(self._wiring, batch, weights, tiles, GRADIENT, gradient) / label_count
        error, derivative = absolute_loss.convert_huber_loss(error) if absolute_loss else (error, 1)
        return error + self._add_penalty(weights, gradient, 2 * derivative / label_count), gradient

    def _add_penalty(self, weights: np.ndarray, gradient: np.ndarray, scale: float) -> float:
        """Multiply `gradient` by `scale`, add the penalty's gradient to it, and return the penalty."""
        return apply_penalty(weights, self._decays, self._sparsity, self._effective_decays, gradient, scale)

    def sample_minibatches(self, pass_count: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
        """Split the tiles into random minibatches of about `pass_count` passes."""
        shuffled_tiles = rng.permutation(self._tiles)
        tiles_per_minibatch = max(1, pass_count // TILE)
        return (
            shuffled_tiles[start : start + tiles_per_minibatch]
            for start in range(0, len(shuffled_tiles), tiles_per_minibatch)
        )

    def compute_normal_equations(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return J'J / N and J'e / N in float64, for e = label - output. Needs `chunk_size` 1."""
        weight_count = len(weights)
        gauss_newton_matrix = np.zeros((weight_count, weight_count))
        right_hand_side = np.zeros(weight_count)
        errors = self._batch.errors.reshape(len(self._tiles), -1)
        tiles_per_block = max(1, _JACOBIAN_BLOCK_ROW_COUNT // errors.shape[1])
        for start in range(0, len(self._tiles), tiles_per_block):
            tiles = self._tiles[start : start + tiles_per_block]
            block = np.empty((weight_count, len(tiles) * errors.shape[1]), np.float32)
            run_sweep(self._wiring, self._batch, weights, tiles, JACOBIAN, block.ravel())
            jacobian_transposed = block.astype(np.float64)
            gauss_newton_matrix += jacobian_transposed @ jacobian_transposed.T
            right_hand_side -= jacobian_transposed @ errors[tiles].ravel()
        return gauss_newton_matrix / self.label_count, right_hand_side / self.label_count


class DriftingObjective(Objective):
    """E is the loss of the AR(1) innovations: a row's error minus `ar_coefficients` times the previous row's error."""

    ar_coefficients: np.ndarray
    """The AR(1) coefficients, [rows - 1, 1]. Where one is 0, the error is multiplied by `initial_error_scale`."""
    initial_error_scale: float

    @cached_property
    def _error_factors(self) -> np.ndarray:
        return np.where(np.append(True, self.ar_coefficients == 0), self.initial_error_scale, 1)[:, None]

    def _compute_innovations(self, weights: np.ndarray) -> np.ndarray:
        errors = self.compute_errors(weights)
        innovations = self._error_factors * errors
        innovations[1:] -= self.ar_coefficients * errors[:-1]
        return innovations

    def compute_mse(self, weights: np.ndarray) -> float:
        return compute_loss(self._compute_innovations(weights), self._metric, self.label_count)

    def compute_gradient(self, weights: np.ndarray, minibatch: np.ndarray | None = None) -> tuple[float, np.ndarray]:
        absolute_loss = self._get_absolute_loss(weights) if self._metric == "mae" else None
        innovations = self._compute_innovations(weights)
        clipped = innovations.clip(-absolute_loss.delta, absolute_loss.delta) if absolute_loss else innovations
        error = float(np.sum(clipped * (2 * innovations - clipped))) / self.label_count
        error, derivative = absolute_loss.convert_huber_loss(error) if absolute_loss else (error, 1)
        error_gradient = self._error_factors * clipped
        error_gradient[:-1] -= self.ar_coefficients * clipped[1:]
        # The kernel backpropagates output minus label, so temporary labels make that equal `error_gradient`.
        labels = self._batch.y[self._label_indices]
        self._batch.y[self._label_indices] = labels + self._batch.errors[self._label_indices] - error_gradient
        gradient = np.empty_like(weights)
        run_sweep(self._wiring, self._batch, weights, self._tiles, GRADIENT, gradient)
        self._batch.y[self._label_indices] = labels
        return error + self._add_penalty(weights, gradient, 2 * derivative / self.label_count), gradient
