"""The compiled forward and backward sweep, shared by all network types.

The sweep works on a tile of samples at a time, forward and then backward while the tile is in cache. Each step of
the window has a frame in `values`, with a row of TILE floats for every input and unit, and one in `deltas` for the
derivatives with respect to the pre-activations. `wiring.py` connects the rows; BP has one step and no context.

A sweep holds the GIL and leaves no state in its buffers that the next one needs, so objectives may share a wiring.
"""

from typing import Any

import numpy as np
from numba import njit

from psoreg.network.cache import compile_kernel
from psoreg.network.simd import (
    PARTS,
    TILE,
    WIDTH,
    broadcast,
    load,
    load_repeated,
    load_scattered,
    maximum,
    minimum,
    register_sum,
    store,
    where_not_nan,
    where_positive,
)

Array = np.ndarray
TANH, LOGISTIC, RELU, LINEAR = range(4)
FORWARD, GRADIENT, JACOBIAN = range(3)
BLOCK = 4
"""The number of units whose sums are accumulated together."""
_STEPS_IN_CACHE = 6

# These only read and write arrays that their caller owns, so they need no reference counts.
_inline_kernel = njit(error_model="numpy", _nrt=False, no_cpython_wrapper=True, no_cfunc_wrapper=True, forceinline=True)


@_inline_kernel
def _tanh(x: Any) -> Any:
    """A rational minimax fit on [-8, 8], accurate to float32 precision."""
    x = minimum(maximum(x, -8.0), 8.0)
    z = x * x
    numerator = (((z * 1.52924474e-08 + 2.19391148e-05) * z + 0.00357431276) * z + 0.134467948) * z + 1.0
    denominator = (((z * 8.54768894e-07 + 0.000341571768) * z + 0.0261748017) * z + 0.467801242) * z + 1.0
    return x * numerator / denominator


@_inline_kernel
def activate(values: Array, start: int, unit_count: int, activation_code: int) -> None:
    for offset in range(start, start + unit_count * TILE, TILE):
        if activation_code == RELU:
            store(values, offset, maximum(load(values, offset), 0.0))
        elif activation_code == TANH:
            store(values, offset, _tanh(load(values, offset)))
        elif activation_code == LOGISTIC:
            store(values, offset, _tanh(load(values, offset) * 0.5) * 0.5 + 0.5)


@_inline_kernel
def multiply_by_derivative(deltas: Array, values: Array, start: int, unit_count: int, activation_code: int) -> None:
    for offset in range(start, start + unit_count * TILE, TILE):
        delta = load(deltas, offset)
        value = load(values, offset)
        if activation_code == RELU:
            delta = where_positive(delta, value)
        elif activation_code == TANH:
            delta = delta * (1.0 - value * value)
        elif activation_code == LOGISTIC:
            delta = delta * (value - value * value)
        store(deltas, offset, (delta + 1e-15) - 1e-15)  # rounds vanishing gradients to 0; denormals are very slow


@_inline_kernel
def _multiply_weights(
    rows: Array, frame: int, layer: Any, links: Any, first_link: int, end_link: int, sources: Array, weights: Array
) -> None:
    """Set a layer's rows to the weighted sums of the rows of links `first_link` to `end_link`."""
    for unit in range(0, layer.units, BLOCK):
        a = b = c = d = broadcast(0.0)
        offset = np.uintp(links.weights + unit * links.count + first_link * BLOCK)
        for link in range(links.sources + first_link, links.sources + end_link):
            source = load(rows, frame + sources[np.uintp(link)])
            a = a + source * weights[offset]
            b = b + source * weights[offset + np.uintp(1)]
            c = c + source * weights[offset + np.uintp(2)]
            d = d + source * weights[offset + np.uintp(3)]
            offset += np.uintp(BLOCK)
        target_offset = frame + layer.start + unit * TILE
        store(rows, target_offset, a)
        store(rows, target_offset + TILE, b)
        store(rows, target_offset + 2 * TILE, c)
        store(rows, target_offset + 3 * TILE, d)


@_inline_kernel
def _add_outer_products(wiring: Any, layer: Any, links: Any, first_step: int, end_step: int) -> None:
    """Add delta times source, from `first_step` to `end_step`, to `wiring.sums` (one register for each weight)."""
    values = wiring.values
    deltas = wiring.deltas
    sums = wiring.sums
    for unit in range(0, layer.units, BLOCK):
        for link in range(0, links.count, PARTS):
            target_offset = (links.weights + unit * links.count + link * BLOCK) * WIDTH
            a = load(sums, target_offset)
            b = load(sums, target_offset + TILE)
            c = load(sums, target_offset + 2 * TILE)
            d = load(sums, target_offset + 3 * TILE)
            for step in range(first_step, end_step):
                for part in range(PARTS):
                    offset = wiring.origin + step * wiring.frame + part * WIDTH
                    source = load_scattered(values, offset, wiring.sources, links.sources + link)
                    offset += layer.start + unit * TILE
                    a = a + source * load_repeated(deltas, offset)
                    b = b + source * load_repeated(deltas, offset + TILE)
                    c = c + source * load_repeated(deltas, offset + 2 * TILE)
                    d = d + source * load_repeated(deltas, offset + 3 * TILE)
            store(sums, target_offset, a)
            store(sums, target_offset + TILE, b)
            store(sums, target_offset + 2 * TILE, c)
            store(sums, target_offset + 3 * TILE, d)


@_inline_kernel
def _count_context_links(wiring: Any, max_delay: int) -> int:
    """Count the context links whose delay is at most `max_delay`; the others would only add zeros."""
    link_count = 0
    for delay in wiring.delays:
        link_count += wiring.layers[0].units if delay <= max_delay else 0
    return link_count


@_inline_kernel
def _run_forward(wiring: Any, batch: Any, tile: int) -> None:
    input_count = len(batch.input_offsets)
    for step in range(batch.steps):
        frame = wiring.origin + step * wiring.frame
        input_offset = batch.starts[tile] + step * batch.stride
        for tap in range(input_count):
            store(wiring.values, frame + tap * TILE, load(batch.x, input_offset + batch.input_offsets[tap]))
        for layer_index in range(len(wiring.layers) if step >= batch.warmup_steps else 1):
            layer = wiring.layers[layer_index]
            end_link = 1 + (
                wiring.layers[layer_index - 1].units
                if layer_index
                else input_count + _count_context_links(wiring, step)
            )
            _multiply_weights(
                wiring.values, frame, layer, wiring.forward[layer_index], 0, end_link, wiring.sources, wiring.weights
            )
            activate(wiring.values, frame + layer.start, layer.units, layer.function)


@_inline_kernel
def _run_backward(wiring: Any, batch: Any, accumulate: bool) -> None:
    """Backpropagate the output deltas through the layers and the whole window."""
    output_layer_index = len(wiring.layers) - 1
    for end_step in range(batch.steps, 0, -_STEPS_IN_CACHE):
        first_step = max(0, end_step - _STEPS_IN_CACHE)
        for step in range(end_step - 1, first_step - 1, -1):
            frame = wiring.origin + step * wiring.frame
            for layer_index in range(output_layer_index if step >= batch.warmup_steps else 0, -1, -1):
                layer = wiring.layers[layer_index]
                if layer_index < output_layer_index:
                    next_unit_count = wiring.layers[layer_index + 1].units
                    first_link = 0 if step >= batch.warmup_steps else next_unit_count
                    end_link = (
                        next_unit_count
                        if layer_index
                        else next_unit_count + _count_context_links(wiring, batch.steps - 1 - step)
                    )
                    _multiply_weights(
                        wiring.deltas,
                        frame,
                        layer,
                        wiring.backward[layer_index],
                        first_link,
                        end_link,
                        wiring.sources,
                        wiring.weights,
                    )
                multiply_by_derivative(wiring.deltas, wiring.values, frame + layer.start, layer.units, layer.function)
        if accumulate:
            for layer_index in range(output_layer_index + 1 if end_step > batch.warmup_steps else 1):
                _add_outer_products(
                    wiring,
                    wiring.layers[layer_index],
                    wiring.forward[layer_index],
                    max(first_step, batch.warmup_steps) if layer_index else first_step,
                    end_step,
                )


@_inline_kernel
def _write_jacobian(wiring: Any, step_count: int, out: Array, offset: int, stride: int) -> None:
    """Write each sample's derivative with respect to weight p to `out[at + p * stride]`."""
    for layer_index in range(len(wiring.layers)):
        layer = wiring.layers[layer_index]
        links = wiring.forward[layer_index]
        for link in range(links.count):
            for unit in range(layer.units):
                weight_index = wiring.order[
                    links.weights + unit // BLOCK * BLOCK * links.count + link * BLOCK + unit % BLOCK
                ]
                if weight_index >= 0:
                    derivative = broadcast(0.0)
                    for step in range(step_count - 1 if layer_index else 0, step_count):
                        frame = wiring.origin + step * wiring.frame
                        source = load(wiring.values, frame + wiring.sources[links.sources + link])
                        derivative = derivative + source * load(wiring.deltas, frame + layer.start + unit * TILE)
                    store(out, offset + weight_index * stride, derivative)


@compile_kernel(_nrt=False)
def run_sweep(wiring: Any, batch: Any, weights: Array, tiles: Array, mode: int, out: Array) -> float:
    """Run the tiles, set their `batch.errors` to output minus label, and return the sum of squared errors.

    GRADIENT also writes half of that sum's gradient to `out`. JACOBIAN, for a batch without chunks, writes
    [weight, tile, output, lane].
    """
    for slot in range(len(wiring.order)):
        wiring.weights[slot] = weights[wiring.order[slot]] if wiring.order[slot] >= 0 else 0.0
    if mode == GRADIENT:
        for offset in range(0, len(wiring.sums), TILE):
            store(wiring.sums, offset, 0.0)
    output_layer = wiring.layers[len(wiring.layers) - 1]
    scored_step_count = batch.steps - batch.warmup_steps
    squared_error_sum = 0.0
    for tile_index in range(len(tiles)):
        tile = tiles[tile_index]
        _run_forward(wiring, batch, tile)
        squared_errors = broadcast(0.0)
        label_offset = offset = tile * scored_step_count * output_layer.units * TILE
        for step in range(batch.warmup_steps, batch.steps):
            start = wiring.origin + step * wiring.frame + output_layer.start
            for row in range(start, start + output_layer.units * TILE, TILE):
                label = load(batch.y, offset)
                error = where_not_nan(load(wiring.values, row) - label, label)
                store(batch.errors, offset, error)
                clipped_error = minimum(maximum(error, -batch.huber_delta), batch.huber_delta)
                store(wiring.deltas, row, clipped_error)
                squared_errors = squared_errors + clipped_error * (error + (error - clipped_error))
                offset += TILE
        store(wiring.scratch, 0, squared_errors)
        for part in range(PARTS):
            squared_error_sum += register_sum(wiring.scratch, part * WIDTH)
        for output in range(
            output_layer.units if mode == JACOBIAN else mode
        ):  # one backward pass for GRADIENT, 0 for FORWARD
            if mode == JACOBIAN:
                start = wiring.origin + batch.warmup_steps * wiring.frame + output_layer.start
                for unit in range(output_layer.units):
                    seed = where_not_nan(broadcast(unit == output), load(batch.y, label_offset + unit * TILE))
                    store(wiring.deltas, start + unit * TILE, seed)
            _run_backward(wiring, batch, mode == GRADIENT)
            if mode == JACOBIAN:
                offset = (tile_index * output_layer.units + output) * TILE
                _write_jacobian(wiring, batch.steps, out, offset, len(tiles) * output_layer.units * TILE)
    if mode == GRADIENT:
        for weight in range(len(weights)):
            out[weight] = register_sum(wiring.sums, wiring.slots[weight] * WIDTH)
    return squared_error_sum
