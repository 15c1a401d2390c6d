"""Runs of consecutive rows, on which a state-space network is trained and validated."""

from dataclasses import dataclass
from typing import Self

import numpy as np


@dataclass(frozen=True, slots=True, eq=False)
class Sequences:
    """Run r holds the elements `bounds[r]` to `bounds[r + 1]`."""

    rows: np.ndarray
    """Each element's row in the training set."""
    inputs: np.ndarray
    labels: np.ndarray
    """NaN where there is none."""
    bounds: np.ndarray

    def cut_segments(self, max_length: int, overlap: int = 1) -> Self:
        """Return equal segments of at most `max_length` rows. With `overlap`, so many staggered ones cover each row."""
        starts = []
        ends = []
        for first, last in zip(self.bounds[:-1], self.bounds[1:], strict=True):
            edges = np.linspace(first, last, overlap * -((first - last) // max_length) + 1).astype(np.int64)
            starts.append(edges[:-1])
            ends.append(np.append(edges[overlap:], [last] * (overlap - 1)))
        lengths = (np.concatenate(ends) - np.concatenate(starts)).astype(np.int64)
        bounds = np.append(0, lengths.cumsum())
        indices = np.arange(bounds[-1]) + np.repeat(np.concatenate(starts) - bounds[:-1], lengths)
        return type(self)(self.rows[indices], self.inputs[indices], self.labels[indices], np.unique(bounds))

    def interpolate_labels(self) -> np.ndarray:
        indices = np.arange(len(self.labels))
        columns = []
        for values in self.labels.T:
            is_known = ~np.isnan(values)
            columns.append(np.interp(indices, indices[is_known], values[is_known]) if is_known.any() else 0.0 * indices)
        return np.column_stack(columns)
