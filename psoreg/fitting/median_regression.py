"""Working labels that make least squares approximate a regression on the absolute error."""

from collections.abc import Callable

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from psoreg.network.loss import HUBER_DELTA_RATIO

_ITERATION_COUNT = 12
_STEP_SIZES = 2.0 ** np.arange(-3, 2)


def compute_working_labels(
    x: np.ndarray, y: np.ndarray, gram: np.ndarray, whiten: Callable[[np.ndarray], np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """Return whitened labels whose squared error is the quadratic model of the smoothed MAE at its minimum.

    These are Huber's (1981) pseudo-observations. Ridge solves all its penalties and variants on them at the cost of
    least squares. `x` and `y` are centred, and `gram` is x'x after whitening. The residuals of the minimum, which are
    not whitened, are returned too.
    """
    factor = cho_factor(gram + (1e-6 * np.trace(gram) / len(gram) + 1e-12) * np.eye(len(gram)))
    whitened_x = whiten(x)
    whitened_y = whiten(y)
    slopes = cho_solve(factor, whitened_x.T @ whitened_y)
    fitted = whitened_x @ slopes
    for _ in range(_ITERATION_COUNT):
        residuals = whitened_y - fitted
        residuals -= np.median(residuals, axis=0)
        direction = cho_solve(factor, whitened_x.T @ _compute_newton_residuals(residuals))
        change = whitened_x @ direction
        losses = [np.abs(residuals - step_size * change).sum(axis=0) for step_size in _STEP_SIZES]
        step_sizes = _STEP_SIZES[np.argmin(losses, axis=0)]
        slopes += step_sizes * direction
        fitted += step_sizes * change
    residuals = whitened_y - fitted
    return fitted + _compute_newton_residuals(residuals - np.median(residuals, axis=0)), y - x @ slopes


def _compute_newton_residuals(residuals: np.ndarray) -> np.ndarray:
    """Return the first derivative of the Huber loss over the mean of its second derivative."""
    delta = HUBER_DELTA_RATIO * np.abs(residuals).mean(axis=0)
    inlier_fraction = (np.abs(residuals) <= delta).mean(axis=0)
    return residuals.clip(-delta, delta) / inlier_fraction.clip(HUBER_DELTA_RATIO / 2)
