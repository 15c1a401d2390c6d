"""Samples arranged in tiles for the kernel: one pass through a window per lane."""

from typing import NamedTuple

import numpy as np

from psoreg.network.kernels import TILE
from psoreg.network.layout import Layout
from psoreg.network.wiring import allocate_aligned_zeros

_MAX_COPIED_VALUE_COUNT = 1 << 24  # above this, windows are read in place even if many lanes stay idle


class Batch(NamedTuple):
    x: np.ndarray
    """Input i at a step of a tile is the TILE values from `starts[tile] + step * stride + input_offsets[i]`."""
    starts: np.ndarray
    input_offsets: np.ndarray
    stride: int
    steps: int
    warmup_steps: int
    """The number of steps before the first step whose output is scored."""
    y: np.ndarray
    """[tile, scored step, output, lane], flat. NaN where there is no label."""
    errors: np.ndarray
    huber_delta: float = np.inf
    """The threshold of the Huber loss: a larger error contributes linearly, not quadratically."""


class FeatureColumns:
    """The features as float32 in column-major order, so that consecutive windows are adjacent in memory."""

    def __init__(self, x: np.ndarray, has_label: np.ndarray, depth: np.ndarray) -> None:
        self.columns = np.zeros((x.shape[1], len(x) + TILE), np.float32)
        self.columns[:, : len(x)] = np.clip(x, -1e15, 1e15).T
        self.cumulative_label_counts = np.cumsum(has_label)
        self.depth = depth

    def build_batch(
        self, layout: Layout, row_indices: np.ndarray, labels: np.ndarray, chunk_size: int = 1
    ) -> tuple[Batch, np.ndarray]:
        """Return a batch of the windows that end at `row_indices`, and each label's index in its `y` and `errors`.

        With `chunk_size` above 1, a pass continues past its window and predicts up to `chunk_size` rows.
        """
        chunk_size = chunk_size if layout.delays else 1
        window_ends, pass_indices, pass_offsets = self._assign_passes(row_indices, layout.length, chunk_size)
        tile_count = -(-len(window_ends) // TILE)
        rows_per_pass = layout.length + chunk_size - 1
        blocks, block_indices = np.unique((row_indices - row_indices[0]) // TILE, return_inverse=True)
        copied_value_count = len(row_indices) * (rows_per_pass - 1) * layout.features
        if chunk_size == 1 and (len(blocks) <= 1.05 * tile_count or copied_value_count > _MAX_COPIED_VALUE_COUNT):
            x = self.columns
            stride = 1
            starts = row_indices[0] + blocks * TILE - (layout.length - 1)
            pass_indices = block_indices * TILE + (row_indices - row_indices[0]) % TILE
        else:
            row_offsets = np.arange(1 - layout.length, chunk_size)[:, None]
            source_rows = np.resize(window_ends, (tile_count, 1, TILE)) + row_offsets
            x = allocate_aligned_zeros(layout.features * source_rows.size).reshape(layout.features, -1)
            stride = TILE
            self.columns.take(source_rows.ravel(), axis=1, out=x, mode="clip")
            starts = np.arange(tile_count) * rows_per_pass * TILE
        rows_per_step = layout.length // layout.step_count
        input_offsets = np.arange(rows_per_step)[:, None] * stride + np.arange(layout.features) * x.shape[1]
        tile_indices, lane_indices = np.divmod(pass_indices, TILE)
        first_outputs = (tile_indices * chunk_size + pass_offsets) * layout.outputs
        label_indices = (first_outputs[:, None] + np.arange(layout.outputs)) * TILE + lane_indices[:, None]
        y = np.full(len(starts) * chunk_size * layout.outputs * TILE, np.nan, np.float32)
        y[label_indices] = labels
        warmup_steps = layout.step_count - 1
        step_count = warmup_steps + chunk_size
        batch = Batch(x.ravel(), starts, input_offsets.ravel(), stride, step_count, warmup_steps, y, np.zeros_like(y))
        return batch, label_indices

    def _assign_passes(
        self, row_indices: np.ndarray, window_length: int, chunk_size: int
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the last row of each pass's first window, and each row's pass index and offset in that pass.

        A pass stays within a contiguous segment: it crosses no gap in the data and no held-out row.
        """
        if chunk_size == 1:
            return row_indices, np.arange(len(row_indices)), np.zeros_like(row_indices)
        skips_no_label = np.diff(self.cumulative_label_counts[row_indices]) == 1
        crosses_no_gap = self.depth[row_indices[1:]] >= np.diff(row_indices) + window_length
        is_contiguous = skips_no_label & crosses_no_gap
        segment_starts = np.maximum.accumulate(np.where(np.append(False, is_contiguous), 0, row_indices))
        pass_offsets = (row_indices - segment_starts) % chunk_size
        window_ends, pass_indices = np.unique(row_indices - pass_offsets, return_inverse=True)
        return window_ends, pass_indices, pass_offsets
