"""Giving the slopes of a linear path the signs of `network.monotonic`."""

import numpy as np

from psoreg.data.samples import TrainingSet, gather_windows, subsample_rows
from psoreg.network.ensemble import Linear

_MAX_ROW_COUNT = 5000
_RIDGE_PENALTY = 1e-6  # of the mean variance; it only makes the solution unique


def constrain_slopes(linear: Linear, training: TrainingSet, row_indices: np.ndarray) -> Linear:
    """Return the path with the signs of `training.directions` whose outputs on these rows are nearest to `linear`'s."""
    if training.directions is None:
        return linear
    from scipy.optimize import nnls

    signs = np.tile(training.directions, len(linear.slopes))
    slopes = linear.slopes.reshape(len(signs), -1)
    if (signs[:, None] * slopes >= 0).all():
        return linear
    row_indices = subsample_rows(row_indices, _MAX_ROW_COUNT)
    # The free slopes come first, so that the last block of the Cholesky factor is the problem of the others alone.
    order = np.argsort(signs != 0, kind="stable")
    x = gather_windows(training.x, row_indices, len(linear.slopes)).reshape(len(row_indices), -1)[:, order]
    covariance = np.atleast_2d(np.cov(x.T))
    covariance += (_RIDGE_PENALTY * covariance.diagonal().mean() + 1e-30) * np.eye(len(signs))
    factor = np.linalg.cholesky(covariance).T
    free = slice(np.sum(signs == 0))
    signed = slice(free.stop, None)
    right_sides = factor @ slopes[order]
    design = factor[signed, signed] * signs[order][signed]
    solution = np.empty(slopes.shape)
    magnitudes = [nnls(design, right_side, maxiter=100 * len(design))[0] for right_side in right_sides[signed].T]
    solution[signed] = np.transpose(magnitudes) * signs[order][signed, None]
    solution[free] = np.linalg.solve(factor[free, free], right_sides[free] - factor[free, signed] @ solution[signed])
    intercept = linear.intercept + x.mean(axis=0, dtype=float) @ (slopes[order] - solution)
    return Linear(slopes=solution[np.argsort(order)].reshape(linear.slopes.shape), intercept=intercept)
