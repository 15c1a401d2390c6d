"""Fitting what each input that is known ahead adds to the target in the same row.

The fit is on changes from one seasonal period to the next, which hold neither the level nor the seasonal profile.
"""

import numpy as np

from psoreg.pipeline.curve import Curve

_KNOT_QUANTILES = [0.03, 0.15, 0.35, 0.65, 0.85, 0.97]
_HINGE_GAIN = 0.3  # relative to the linear and the quadratic term, so that ridge prefers a smooth curve
_POINT_COUNT = 25
_PENALTIES = np.append(1e9, np.geomspace(3, 1e-4, 10))
"""Per pair of rows. The first means no effect, and wins a tie."""
_BLOCK_COUNT = 5
_MAX_PAIR_COUNT = 20_000


def fit_input_effects(target: np.ndarray, inputs: list[np.ndarray], pairs: np.ndarray) -> list[Curve]:
    """`pairs` [2, count] holds the indices of values that lie one period apart. Cross-validation sets the penalty."""
    is_complete = np.isfinite(np.vstack([target, *inputs])).sum(axis=0) > len(inputs)
    pairs = pairs[:, is_complete[pairs[0]] & is_complete[pairs[1]]]
    pairs = pairs[:, :: 1 + pairs.shape[1] // _MAX_PAIR_COUNT]
    if not inputs or pairs.shape[1] < 2 * _BLOCK_COUNT:
        return [Curve(x=[0], y=[0])] * len(inputs)
    bases = [_build_basis(values[pairs].ravel()) for values in inputs]
    columns = [
        np.diff(curve.interpolate(values[pairs]), axis=0)[0]
        for values, basis in zip(inputs, bases, strict=True)
        for curve in basis
    ]
    design = np.column_stack(columns)
    changes = np.diff(target[pairs], axis=0)[0]
    coefficients = iter(_solve_ridge(design - design.mean(axis=0), changes - changes.mean()))
    return [Curve(x=basis[0].x, y=np.sum([next(coefficients) * curve.y for curve in basis], axis=0)) for basis in bases]


def _build_basis(values: np.ndarray) -> list[Curve]:
    """Return standardised curves with common points. Each goes on straight for one range beyond the `values`."""
    low = values.min()
    high = values.max()
    span = (high - low) or 1
    knots = np.unique(np.quantile(values, _KNOT_QUANTILES))
    x = np.unique(np.hstack([low - span, np.linspace(low, high, _POINT_COUNT), knots, high + span]).round(9))
    terms = [(1.0, x)]
    if len(np.unique(values)) > 2:
        centered = x - values.mean()
        nearest = x.clip(low, high) - values.mean()
        terms.append((1, nearest * (2 * centered - nearest)))
        terms += [(_HINGE_GAIN, np.abs(x - knot)) for knot in knots if low < knot < high]
    basis = []
    for gain, y in terms:
        sampled = np.interp(values, x, y)
        basis.append(Curve(x=x, y=gain * (y - sampled.mean()) / (sampled.std() if sampled.std() > 1e-9 else np.inf)))
    return basis


def _solve_ridge(design: np.ndarray, labels: np.ndarray) -> np.ndarray:
    def solve(rows: np.ndarray) -> np.ndarray:
        """Return the coefficients [columns, penalties]."""
        eigenvalues, vectors = np.linalg.eigh(design[rows].T @ design[rows] / len(rows))
        moments = vectors.T @ (design[rows].T @ labels[rows]) / len(rows)
        return vectors @ (moments[:, None] / (eigenvalues[:, None] + _PENALTIES))

    all_rows = np.arange(len(labels))
    losses = np.zeros(len(_PENALTIES))
    for block in np.array_split(all_rows, _BLOCK_COUNT):
        losses += np.sum((design[block] @ solve(np.delete(all_rows, block)) - labels[block, None]) ** 2, axis=0)
    return solve(all_rows)[:, losses.argmin()]
