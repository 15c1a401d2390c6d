"""Runs of indices with a constant stride, which a runtime copies without a table."""

from collections.abc import Iterator

import numpy as np


def find_stride(indices: np.ndarray) -> int | None:
    """Return the constant stride of `indices`, or None. A single index has the stride 0."""
    if len(indices) == 1:
        return 0
    strides = indices[1:] - indices[:-1]
    return int(strides[0]) if (strides == strides[0]).all() else None


def split_runs(indices: np.ndarray, min_length: int) -> Iterator[tuple[int, int]]:
    """Yield the start and stop of each constant-stride run of `min_length` or more, and of the parts between them."""
    if len(indices) <= min_length:
        yield 0, len(indices)
        return
    edges = np.r_[0, np.flatnonzero(np.diff(indices, 2)) + 1, len(indices) - 1]
    position = 0
    for index in np.flatnonzero(np.diff(edges) >= min_length):
        start = max(position, int(edges[index]))
        if start > position:
            yield position, start
        position = int(edges[index + 1]) + 1
        yield start, position
    if position < len(indices):
        yield position, len(indices)
