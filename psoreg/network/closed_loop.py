"""The compiled sweep of a BP network with a linear path, whose outputs are fed back as inputs (a NARX model).

As in `kernels.py`, each lane of a tile runs its own segment of rows. `rows` holds a row of TILE floats for each feature
of each row, so that a window is a contiguous slice and a fed-back output overwrites a later one.
"""

from typing import Any, NamedTuple

import numpy as np

from psoreg.network.cache import compile_kernel
from psoreg.network.kernels import Array, activate, multiply_by_derivative
from psoreg.network.simd import (
    PARTS,
    TILE,
    WIDTH,
    broadcast,
    load,
    maximum,
    minimum,
    register_sum,
    store,
    where_not_nan,
)

_MAX_ABS_OUTPUT = 50.0  # a diverging simulation is clipped to this, so that its error stays finite


class ClosedLoop(NamedTuple):
    """The dimensions of the model, and the kernel's buffers."""

    feature_count: int
    window_size: int
    """The values in a window: its rows times `feature_count`."""
    hidden_count: int
    activation_code: int
    feedback_offsets: np.ndarray
    """For each output, the offset of the value that it replaces, from the start of its window."""
    rows: np.ndarray
    row_deltas: np.ndarray
    units: np.ndarray
    """[step, hidden units and then outputs, lane]"""
    deltas: np.ndarray
    sums: np.ndarray
    """A row of TILE floats for each weight."""


@compile_kernel(_nrt=False)
def simulate_segments(loop: Any, batch: Any, first_layer: Array, second_layer: Array, backward: bool) -> float:
    """Simulate every segment, set `batch.errors` to output minus label, and return the sum of their squares.

    `first_layer` [window + 1, hidden + outputs] maps the window and a bias to the hidden units and, as the linear
    path, to the outputs. `second_layer` is [hidden, outputs]. With `backward`, half the gradient with respect to
    both is added to `loop.sums`. With a finite `batch.huber_delta`, the Huber loss replaces the square.
    """
    hidden_count = loop.hidden_count
    output_count = len(loop.feedback_offsets)
    window_size = loop.window_size
    unit_count = hidden_count + output_count
    step_count = batch.steps - batch.warmup_steps
    rows = loop.rows
    units = loop.units
    deltas = loop.deltas
    sums = loop.sums
    squared_error_sum = 0.0
    for tile in range(len(batch.starts)):
        for row in range(batch.steps):
            for feature in range(loop.feature_count):
                value = load(batch.x, batch.starts[tile] + row * batch.stride + batch.input_offsets[feature])
                store(rows, (row * loop.feature_count + feature) * TILE, value)
        squared_errors = broadcast(0.0)
        for step in range(step_count):
            window_offset = step * loop.feature_count * TILE
            unit_offset = step * unit_count * TILE
            for unit in range(unit_count):
                value = broadcast(first_layer[window_size, unit])
                for source in range(window_size):
                    value = value + load(rows, window_offset + source * TILE) * first_layer[source, unit]
                store(units, unit_offset + unit * TILE, value)
            activate(units, unit_offset, hidden_count, loop.activation_code)
            for output in range(output_count):
                value = load(units, unit_offset + (hidden_count + output) * TILE)
                for unit in range(hidden_count):
                    value = value + load(units, unit_offset + unit * TILE) * second_layer[unit, output]
                value = minimum(maximum(value, -_MAX_ABS_OUTPUT), _MAX_ABS_OUTPUT)
                store(rows, window_offset + loop.feedback_offsets[output] * TILE, value)
                offset = ((tile * step_count + step) * output_count + output) * TILE
                error = where_not_nan(value - load(batch.y, offset), load(batch.y, offset))
                store(batch.errors, offset, error)
                clipped_error = minimum(maximum(error, -batch.huber_delta), batch.huber_delta)
                squared_errors = squared_errors + clipped_error * (error + (error - clipped_error))
        store(deltas, 0, squared_errors)
        for part in range(PARTS):
            squared_error_sum += register_sum(deltas, part * WIDTH)
        if not backward:
            continue

        for offset in range(0, len(rows), TILE):
            store(loop.row_deltas, offset, 0.0)
        for step in range(step_count - 1, -1, -1):
            window_offset = step * loop.feature_count * TILE
            unit_offset = step * unit_count * TILE
            for output in range(output_count):
                error = load(batch.errors, ((tile * step_count + step) * output_count + output) * TILE)
                error = minimum(maximum(error, -batch.huber_delta), batch.huber_delta)
                store(
                    deltas,
                    unit_offset + (hidden_count + output) * TILE,
                    error + load(loop.row_deltas, window_offset + loop.feedback_offsets[output] * TILE),
                )
            for unit in range(hidden_count):
                value = broadcast(0.0)
                for output in range(output_count):
                    output_delta = load(deltas, unit_offset + (hidden_count + output) * TILE)
                    value = value + output_delta * second_layer[unit, output]
                store(deltas, unit_offset + unit * TILE, value)
            multiply_by_derivative(deltas, units, unit_offset, hidden_count, loop.activation_code)
            for feedback_offset in loop.feedback_offsets:
                for source in range(feedback_offset % loop.feature_count, window_size, loop.feature_count):
                    value = load(loop.row_deltas, window_offset + source * TILE)
                    for unit in range(unit_count):
                        value = value + load(deltas, unit_offset + unit * TILE) * first_layer[source, unit]
                    store(loop.row_deltas, window_offset + source * TILE, value)
        for source in range(window_size + 1):
            for unit in range(unit_count):
                offset = (source * unit_count + unit) * TILE
                value = load(sums, offset)
                for step in range(step_count):
                    factor = (
                        load(rows, (step * loop.feature_count + source) * TILE)
                        if source < window_size
                        else broadcast(1.0)
                    )
                    value = value + factor * load(deltas, (step * unit_count + unit) * TILE)
                store(sums, offset, value)
        for weight in range(hidden_count * output_count):
            offset = ((window_size + 1) * unit_count + weight) * TILE
            value = load(sums, offset)
            for unit_offset in range(0, step_count * unit_count, unit_count):
                delta = load(deltas, (unit_offset + hidden_count + weight % output_count) * TILE)
                value = value + load(units, (unit_offset + weight // output_count) * TILE) * delta
            store(sums, offset, value)
    return squared_error_sum
