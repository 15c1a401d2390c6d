"""The kernel's representation of a layout: the links between rows, the weights in access order, and buffers."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from psoreg.network import kernels
from psoreg.network.kernels import BLOCK, PARTS, TILE, WIDTH
from psoreg.network.layout import Layout

ACTIVATION_CODES = {"tanh": kernels.TANH, "logistic": kernels.LOGISTIC, "relu": kernels.RELU, "linear": kernels.LINEAR}
_LAYER = np.dtype([("start", np.intp), ("units", np.intp), ("function", np.intp)], align=True)
_LINKS = np.dtype([("sources", np.intp), ("count", np.intp), ("weights", np.intp)], align=True)


class Wiring(NamedTuple):
    layers: np.ndarray
    """Each layer's start in a frame, units and activation."""
    forward: np.ndarray
    """Each layer's incoming links: their offset in `sources`, their count, and their offset in `order`."""
    backward: np.ndarray
    """The same for the deltas that flow back into each hidden layer."""
    delays: np.ndarray
    sources: np.ndarray
    """The offset of each link's source row, from the start of the current frame."""
    order: np.ndarray
    """The index of the network weight for each entry of `weights`, or -1 for padding."""
    slots: np.ndarray
    """For each network weight, the index of its register in `sums`."""
    frame: int
    origin: int
    """The offset of step 0. The frames before it, and those after the last step, stay zero."""
    weights: np.ndarray
    sums: np.ndarray
    values: np.ndarray
    deltas: np.ndarray
    scratch: np.ndarray


def allocate_aligned_zeros(size: int) -> np.ndarray:
    """Return float32 zeros that start on a cache line; a load across two lines costs double."""
    buffer = np.zeros(size + 16, np.float32)
    offset = -buffer.ctypes.data % 64 // 4
    return buffer[offset : offset + size]


def _round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


@lru_cache(maxsize=2)  # a candidate's training and validation batches, over all its folds
def build_wiring(layout: Layout, step_count: int) -> Wiring:
    """Return the wiring for passes of `step_count` steps. A frame holds the inputs, a row of ones, then each layer."""
    weight_indices = layout.split_layers(np.arange(layout.weight_count))
    unit_counts = [layer.shape[1] for layer in weight_indices]
    *starts, frame_size = np.cumsum([layout.input_count + 1, *(_round_up(count, BLOCK) for count in unit_counts)])
    rows = [start + np.arange(count) for start, count in zip(starts, unit_counts, strict=True)]
    delays = [min(delay, step_count) for delay in layout.delays]
    contexts = weight_indices[0][layout.input_count : -1].reshape(-1, layout.hidden, layout.hidden)

    # Each product is a list of source rows and a matrix [sources, units] of weight indices.
    layer_sources = [
        np.concatenate([np.arange(layout.input_count), *(rows[0] - delay * frame_size for delay in delays)]),
        *rows[:-1],
    ]
    products = [
        (np.append(layout.input_count, source_indices), np.roll(layer, 1, axis=0))
        for source_indices, layer in zip(layer_sources, weight_indices, strict=True)
    ]
    products.append(
        (
            np.concatenate([rows[1], *(rows[0] + delay * frame_size for delay in delays)]),
            np.vstack([weight_indices[1][:-1].T, *(context.T for context in contexts)]),
        )
    )
    if layout.hidden2:
        products.append((rows[2], weight_indices[2][:-1].T))

    links = []
    sources: list[np.ndarray] = []
    order: list[np.ndarray] = []
    slots = np.empty(layout.weight_count, np.intp)
    for index, (source_rows, matrix) in enumerate(products):
        count = _round_up(len(source_rows), PARTS)
        padded = np.full((count, _round_up(matrix.shape[1], BLOCK)), -1)
        padded[: len(matrix), : matrix.shape[1]] = matrix
        offset = sum(map(len, order))
        links.append((sum(map(len, sources)), count, offset))
        sources.append(np.resize(source_rows, count) * TILE)
        order.append(padded.reshape(count, -1, BLOCK).transpose(1, 0, 2).ravel())
        if index < len(weight_indices):
            sum_order = padded.reshape(-1, PARTS, padded.shape[1] // BLOCK, BLOCK).transpose(2, 0, 3, 1).ravel()
            slots[sum_order[sum_order >= 0]] = offset + np.flatnonzero(sum_order >= 0)

    margin_frames = max(delays, default=0)
    values = allocate_aligned_zeros((step_count + 2 * margin_frames) * frame_size * TILE)
    values.reshape(-1, frame_size, TILE)[:, layout.input_count] = 1
    activation_codes = [ACTIVATION_CODES[layout.activation]] * (len(unit_counts) - 1)
    activation_codes.append(ACTIVATION_CODES[layout.output])
    return Wiring(
        layers=np.array(list(zip(np.multiply(starts, TILE), unit_counts, activation_codes, strict=True)), _LAYER),
        forward=np.array(links[: len(weight_indices)], _LINKS),
        backward=np.array(links[len(weight_indices) :], _LINKS),
        delays=np.array(delays, np.intp),
        sources=np.concatenate(sources).astype(np.intp),
        order=np.concatenate(order).astype(np.intp),
        slots=slots,
        frame=int(frame_size * TILE),
        origin=int(margin_frames * frame_size * TILE),
        weights=allocate_aligned_zeros(sum(map(len, order))),
        sums=allocate_aligned_zeros(links[len(weight_indices)][2] * WIDTH),
        values=values,
        deltas=allocate_aligned_zeros(len(values)),
        scratch=allocate_aligned_zeros(TILE),
    )
