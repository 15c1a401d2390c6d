"""Compiled arithmetic on weight vectors. For a small network, NumPy's calls would take longer than the sweep."""

import math

import numpy as np

from psoreg.network.cache import compile_kernel

Array = np.ndarray


@compile_kernel()
def apply_penalty(
    weights: Array, decays: Array, sparsity: float, effective_decays: Array, gradient: Array, scale: float
) -> float:
    """Return the sum of decay · log(1 + sparsity · w²) / sparsity, or of decay · w² if `sparsity` is 0.

    Also multiply `gradient` by `scale` and add the penalty's gradient, which is 2 · `effective_decays` · w.
    """
    for k in range(len(weights)):
        effective_decays[k] = decays[k] / (np.float32(1) + np.float32(sparsity) * weights[k] * weights[k])
        gradient[k] = np.float32(scale) * gradient[k] + np.float32(2) * effective_decays[k] * weights[k]
    penalty = 0.0
    product = 1.0
    for k in range(len(weights)):
        square = np.float64(weights[k]) ** 2
        if not sparsity:
            penalty += decays[k] * square
            continue
        product *= 1 + sparsity * square  # a run of equal decays shares one logarithm
        if k == len(weights) - 1 or decays[k + 1] != decays[k] or product > 1e100:
            penalty += decays[k] * math.log(product) / sparsity
            product = 1.0
    return penalty


@compile_kernel(fastmath={"reassoc", "contract"})
def append_lbfgs_pair(
    weights: Array,
    old_weights: Array,
    gradient: Array,
    old_gradient: Array,
    pairs: Array,
    curvatures: Array,
    pair_count: int,
) -> int:
    """Append the L-BFGS pair (weight step, gradient change) to `pairs`. Return the new `pair_count`.

    Pair i is in row i modulo the memory of `pairs` [memory, 2, weights]; `curvatures` holds step · change.
    """
    curvature = np.float32(0)
    row = pair_count % len(pairs)
    for k in range(len(weights)):
        curvature += (weights[k] - old_weights[k]) * (gradient[k] - old_gradient[k])
    if not curvature > 1e-20:
        return pair_count
    curvatures[row] = curvature
    for k in range(len(weights)):
        pairs[row, 0, k] = weights[k] - old_weights[k]
        pairs[row, 1, k] = gradient[k] - old_gradient[k]
    return pair_count + 1


@compile_kernel(fastmath={"reassoc", "contract"})
def compute_lbfgs_direction(
    gradient: Array, pairs: Array, curvatures: Array, pair_count: int, direction: Array
) -> float:
    """Set `direction` to minus the inverse Hessian times the gradient, and return the slope along it.

    This is algorithm 7.4 of Nocedal and Wright.
    """
    max_pair_count, _, weight_count = pairs.shape
    oldest_pair = max(0, pair_count - max_pair_count)
    alphas = np.empty(max_pair_count, np.float32)
    change_squared_norm = np.float32(0)
    for k in range(weight_count):
        direction[k] = -gradient[k]
    # No loop both sums and stores: LLVM would select its variant, and so its rounding, by the arrays' addresses.
    for k in range(weight_count):
        change_squared_norm += pairs[(pair_count - 1) % max_pair_count, 1, k] ** 2
    for pair in range(pair_count - 1, oldest_pair - 1, -1):
        row = pair % max_pair_count
        dot = np.float32(0)
        for k in range(weight_count):
            dot += pairs[row, 0, k] * direction[k]
        alphas[row] = alpha = dot / curvatures[row]
        for k in range(weight_count):
            direction[k] -= alpha * pairs[row, 1, k]
    scale = curvatures[(pair_count - 1) % max_pair_count] / change_squared_norm
    for k in range(weight_count):
        direction[k] *= scale
    for pair in range(oldest_pair, pair_count):
        row = pair % max_pair_count
        dot = np.float32(0)
        for k in range(weight_count):
            dot += pairs[row, 1, k] * direction[k]
        step = alphas[row] - dot / curvatures[row]
        for k in range(weight_count):
            direction[k] += step * pairs[row, 0, k]
    slope = np.float32(0)
    for k in range(weight_count):
        slope += gradient[k] * direction[k]
    return float(slope)
