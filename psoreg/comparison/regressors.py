"""The rival models from scikit-learn. Each function fits one, and returns its `predict`.

`x` is [rows, inputs] and `y` is one output, both standardised. `validation` is the validation set, as `(x, y)`.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.optimize import minimize
from sklearn.cross_decomposition import PLSRegression
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestRegressor
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, Matern, WhiteKernel
from sklearn.svm import SVR

Predict = Callable[[np.ndarray], np.ndarray]
ValidationSet = tuple[np.ndarray, np.ndarray]

_MAX_KERNEL_ROW_COUNT = 500  # a Gaussian process learns its kernel from this many rows, and then predicts from all
_MAX_LENGTH_SCALE_COUNT = 30  # beyond this many inputs, they share one length scale


def fit_svr(
    x: np.ndarray, y: np.ndarray, validation: ValidationSet, seed: int, cost: float, gamma: float, epsilon: float
) -> Predict:
    return SVR(C=cost, gamma=gamma / x.shape[1], epsilon=epsilon, max_iter=100_000 + 20 * len(x)).fit(x, y).predict


def fit_forest(x: np.ndarray, y: np.ndarray, validation: ValidationSet, seed: int, inputs: float, leaf: int) -> Predict:
    leaf = max(leaf, y.size // 20_000)  # which bounds the trees' memory
    return RandomForestRegressor(100, max_features=inputs, min_samples_leaf=leaf, random_state=seed).fit(x, y).predict


def fit_boosting(
    x: np.ndarray, y: np.ndarray, validation: ValidationSet, seed: int, inputs: float, leaves: int, leaf: int
) -> Predict:
    model = HistGradientBoostingRegressor(
        learning_rate=0.08,
        max_iter=1500,
        max_leaf_nodes=leaves,
        min_samples_leaf=leaf,
        max_features=inputs,
        early_stopping=True,
        n_iter_no_change=80,
        random_state=seed,
    )
    return model.fit(x, y, X_val=validation[0], y_val=validation[1]).predict


def fit_pls(x: np.ndarray, y: np.ndarray, validation: ValidationSet, seed: int, components: int) -> Predict:
    rank = int(np.linalg.matrix_rank(np.atleast_2d(np.cov(x.T)), hermitian=True, rtol=1e-10))
    return PLSRegression(max(1, min(components, rank)), scale=False).fit(x, y).predict


def fit_gp(x: np.ndarray, y: np.ndarray, validation: ValidationSet, seed: int, smoothness: float) -> Predict:
    input_count = x.shape[1]
    length_scales = np.full(input_count if input_count <= _MAX_LENGTH_SCALE_COUNT else 1, input_count**0.5)
    kernel = ConstantKernel() * Matern(length_scales, (0.01, 1e4), smoothness) + WhiteKernel(0.05, (1e-6, 10))
    subsample_indices = np.random.default_rng(seed).permutation(len(x))[:_MAX_KERNEL_ROW_COUNT]
    fitted_kernel = (
        GaussianProcessRegressor(kernel, optimizer=_maximize_likelihood)
        .fit(x[subsample_indices], y[subsample_indices])
        .kernel_
    )
    return partial(
        _compute_posterior_mean,
        fitted_kernel,
        x,
        GaussianProcessRegressor(fitted_kernel, optimizer=None).fit(x, y).alpha_,
    )


def _maximize_likelihood(objective: Callable, start: np.ndarray, bounds: np.ndarray) -> tuple[np.ndarray, float]:
    result = minimize(objective, start, method="L-BFGS-B", jac=True, bounds=bounds, tol=1e-5, options={"maxfun": 50})
    return result.x, result.fun


def _compute_posterior_mean(kernel: Callable, training_x: np.ndarray, weights: np.ndarray, x: np.ndarray) -> np.ndarray:
    """The fitted regressor would carry a matrix of rows by rows back from the worker."""
    return kernel(x, training_x) @ weights
