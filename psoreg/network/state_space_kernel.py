"""The compiled simulation of a state-space Elman network, and the forward sensitivities of its errors.

With sources z = [state, inputs, 1] and hidden units h = tanh(z @ hidden_weights), a row computes
[next state, outputs] = output_weights @ [z, h]. Segment s holds the rows `bounds[s]` to `bounds[s + 1]`.
"""

import numpy as np

from psoreg.network.cache import compile_kernel
from psoreg.network.simd import TILE, load, store

_ROUNDING = 1e-9  # adding and subtracting it rounds a vanishing sensitivity to 0; denormal numbers are very slow


@compile_kernel(fastmath={"contract", "reassoc"})
def simulate_segments(
    hidden_weights: np.ndarray,
    output_weights: np.ndarray,
    initial_states: np.ndarray,
    bounds: np.ndarray,
    activations: np.ndarray,
    outputs: np.ndarray,
) -> None:
    """Fill `outputs` [rows, targets] and `activations` [rows, sources + hidden], which holds the inputs and the 1."""
    source_count, hidden_count = hidden_weights.shape
    state_count = initial_states.shape[1]
    results = np.empty(len(output_weights))
    sums = np.empty(hidden_count)
    for segment in range(len(initial_states)):
        for state in range(state_count):
            results[state] = initial_states[segment, state]
        for row in range(bounds[segment], bounds[segment + 1]):
            for state in range(state_count):
                activations[row, state] = results[state]
            for unit in range(hidden_count):
                sums[unit] = 0.0
            for source in range(source_count):
                value = activations[row, source]
                for unit in range(hidden_count):
                    sums[unit] += value * hidden_weights[source, unit]
            for unit in range(hidden_count):
                activations[row, source_count + unit] = 1 - 2 / (np.exp(2 * sums[unit]) + 1)  # faster than tanh
            for result in range(len(results)):
                total = 0.0
                for source in range(source_count + hidden_count):
                    total += output_weights[result, source] * activations[row, source]
                results[result] = total
            for target in range(outputs.shape[1]):
                outputs[row, target] = results[state_count + target]


@compile_kernel()
def propagate_sensitivities(
    hidden_weights: np.ndarray,
    output_weights: np.ndarray,
    bounds: np.ndarray,
    activations: np.ndarray,
    errors: np.ndarray,
    stride: int,
    workspace: np.ndarray,
    jacobian: np.ndarray,
    state_products: np.ndarray,
) -> None:
    """Fill `jacobian` [rows, targets, stride], and add to `state_products` [segments, states, stride].

    Both are flat float32, and `stride` is a multiple of TILE. The columns are the derivatives by each weight and by the
    segment's initial state. They are 0 where the error is NaN. `state_products` sums the
    initial state's columns times all columns. `workspace` has 2 * results * stride elements.
    """
    source_count, hidden_count = hidden_weights.shape
    result_count, activation_count = output_weights.shape
    target_count = errors.shape[1]
    state_count = result_count - target_count
    weight_count = hidden_weights.size + output_weights.size
    # A result's direct derivative by a weight is a constant of the network times a factor of the row. Its derivative
    # by a state is a constant plus a sum over the units. Both are laid out flat, so that they are computed in vectors.
    constants = np.zeros(result_count * stride, np.float32)
    factors = np.zeros(stride, np.float32)
    pair_stride = -(-result_count * state_count // TILE) * TILE
    pair_terms = np.zeros((hidden_count + 1) * pair_stride, np.float32)
    by_state = np.zeros(pair_stride, np.float32)
    slopes = np.zeros(hidden_count, np.float32)
    for result in range(result_count):
        for unit in range(hidden_count):
            weight = output_weights[result, source_count + unit]
            for source in range(source_count):
                constants[result * stride + source * hidden_count + unit] = weight
            for state in range(state_count):
                pair_terms[unit * pair_stride + result * state_count + state] = weight * hidden_weights[state, unit]
        for source in range(activation_count):
            constants[result * stride + hidden_weights.size + result * activation_count + source] = 1
        for state in range(state_count):
            pair_terms[hidden_count * pair_stride + result * state_count + state] = output_weights[result, state]

    current = 0
    following = result_count * stride
    for segment in range(len(bounds) - 1):
        for index in range(len(workspace)):
            workspace[index] = 0
        for state in range(state_count):
            workspace[current + state * stride + weight_count + state] = 1
        for row in range(bounds[segment], bounds[segment + 1]):
            for unit in range(hidden_count):
                slopes[unit] = 1 - activations[row, np.uintp(source_count + unit)] ** 2
            for source in range(activation_count):
                value = np.float32(activations[row, source])
                for unit in range(hidden_count if source < source_count else 0):
                    factors[np.uintp(source * hidden_count + unit)] = value * slopes[unit]
                for result in range(result_count):
                    factors[np.uintp(hidden_weights.size + result * activation_count + source)] = value
            for pair in range(0, pair_stride, TILE):
                sums = load(pair_terms, hidden_count * pair_stride + pair)
                for unit in range(hidden_count):
                    sums = sums + load(pair_terms, unit * pair_stride + pair) * slopes[unit]
                store(by_state, pair, sums)
            for result in range(result_count):
                for column in range(0, stride, TILE):
                    sums = load(constants, result * stride + column) * load(factors, column)
                    for state in range(state_count):
                        slope = by_state[np.uintp(result * state_count + state)]
                        sums = sums + load(workspace, current + state * stride + column) * slope
                    store(workspace, following + result * stride + column, (sums + _ROUNDING) - _ROUNDING)
            for target in range(target_count):
                offset = following + (state_count + target) * stride
                if np.isnan(errors[row, target]):
                    for column in range(0, stride, TILE):
                        store(workspace, offset + column, 0.0)
                for column in range(0, stride, TILE):
                    derivatives = load(workspace, offset + column)
                    store(jacobian, (row * target_count + target) * stride + column, derivatives)
                    for state in range(state_count):
                        index = (segment * state_count + state) * stride + column
                        product = derivatives * workspace[offset + weight_count + state]
                        store(state_products, index, load(state_products, index) + product)
            current, following = following, current
