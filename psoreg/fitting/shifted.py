"""Solving one symmetric system for many ridge penalties at once."""

import numpy as np
from scipy.linalg import lapack


def solve_shifted(matrix: np.ndarray, right_side: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    """Return x [size, shifts, columns] with (matrix + shift · I) x = right_side.

    The matrix is reduced to a tridiagonal one (Eldén 1977), which takes a quarter of the time of diagonalizing it.
    """
    size = len(matrix)
    if size == 1:
        return right_side[:, None] / (matrix + shifts)[..., None]
    reduced, diagonal, off_diagonal, factors, _ = lapack.dsytrd(matrix.T, lower=True, lwork=32 * size)
    reflectors = np.asfortranarray(reduced[1:, :-1])

    def apply_reflectors(values: np.ndarray, transpose: str) -> np.ndarray:
        transformed = lapack.dormqr("L", transpose, reflectors, factors, values[1:], 64 * (values.shape[1] + 65))[0]
        return np.vstack([values[:1], transformed])

    # Solve all shifts as one block-diagonal tridiagonal system.
    off_diagonal = np.tile(np.append(off_diagonal, 0), len(shifts))[:-1]
    right_sides = np.tile(apply_reflectors(right_side, "T"), (len(shifts), 1))
    solutions = lapack.dgtsv(off_diagonal, (diagonal + shifts[:, None]).ravel(), off_diagonal, right_sides)[3]
    return apply_reflectors(np.hstack(solutions.reshape(len(shifts), size, -1)), "N").reshape(size, len(shifts), -1)
