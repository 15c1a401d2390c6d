"""SciPy's SLSQP in the unit cube, for a vectorized function that evaluates a batch of positions in one call."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np
from scipy.optimize import minimize

_FINITE_DIFFERENCE_STEP = 1e-5


def minimize_locally(
    function: Callable[[np.ndarray], np.ndarray],
    start: np.ndarray,
    is_equality: np.ndarray,
    tolerance: float,
    max_iterations: int,
) -> np.ndarray:
    """Return a local minimum. `function` returns each position's loss, followed by its constraint residuals.

    A residual must be at most 0, or exactly 0 where `is_equality` is true.
    """

    @lru_cache(maxsize=1)
    def compute_values_and_jacobian(position: tuple[float, ...]) -> tuple[np.ndarray, np.ndarray]:
        values = function(position + _FINITE_DIFFERENCE_STEP * np.eye(1 + len(position), len(position), -1))
        return values[0], (values[1:] - values[0]).T / _FINITE_DIFFERENCE_STEP

    def make_component(
        derivative_order: int, output_indices: int | list[int], sign: int = -1
    ) -> Callable[[np.ndarray], np.ndarray]:
        return lambda position: sign * compute_values_and_jacobian(tuple(position))[derivative_order][output_indices]

    if not len(start):
        return start
    # SLSQP fails on linearly dependent equality constraints, so keep only those that raise the Jacobian's rank.
    constraint_indices: dict[str, list[int]] = {"eq": [], "ineq": list(1 + np.flatnonzero(~is_equality))}
    for constraint_index in map(int, 1 + np.flatnonzero(is_equality)):
        _, jacobian = compute_values_and_jacobian(tuple(start))
        rank = np.linalg.matrix_rank(jacobian[[*constraint_indices["eq"], constraint_index]], 1e-8)
        if rank > len(constraint_indices["eq"]):
            constraint_indices["eq"].append(constraint_index)
    result = minimize(
        make_component(0, 0, 1),
        start,
        method="SLSQP",
        jac=make_component(1, 0, 1),
        bounds=[(0, 1)] * len(start),
        constraints=[
            {"type": kind, "fun": make_component(0, indices), "jac": make_component(1, indices)}
            for kind, indices in constraint_indices.items()
            if indices
        ],
        options={"maxiter": max_iterations, "ftol": tolerance},
    )
    return np.nan_to_num(result.x)
