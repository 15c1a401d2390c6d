"""Training a state-space Elman network by multiple shooting with the Levenberg-Marquardt algorithm.

The rows are cut into segments, each simulated from an initial state that is a free parameter. Those parameters are
eliminated from the normal equations by a Schur complement, so a step costs little more than one for the weights alone.
"""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import LinAlgError, cho_factor, cho_solve

from psoreg.network.sequences import Sequences
from psoreg.network.simd import TILE
from psoreg.network.state_space import Transition
from psoreg.network.state_space_kernel import propagate_sensitivities, simulate_segments
from psoreg.network.subspace import estimate_states, fit_linear_dynamics
from psoreg.network.wiring import allocate_aligned_zeros

_MAX_OUTPUT = 1e6  # a simulation that overflows is clipped to this
_MIN_MSE = 1e-12
_DAMPING_RANGE = (1e-9, 1e8)
_CONVERGENCE_TOLERANCE = 1e-4  # the decrease of the loss in each of three consecutive steps
_STEPS_PER_JACOBIAN = 2
_BARRIER_WEIGHT = 0.01
_INITIAL_STATE_PENALTY = 10.0
"""On the squared distance from the encoder's state. Free initial states would let a short record be overfitted."""
_LINEAR_PENALTY_FACTOR = 0.1
_RECURRENT_SCALE = 0.2
"""Of the hidden units' weights into the state, whose errors add up, relative to their weights into the outputs."""


@dataclass(frozen=True, slots=True, eq=False)
class Parameterization:
    """The weights are `origin + scales * parameters`, so that all parameters are of order 1. A scale of 0 fixes one."""

    hidden_shape: tuple[int, int]
    origin: np.ndarray
    scales: np.ndarray
    penalty_factors: np.ndarray
    dynamic_states: slice
    """The states after those that hold the levels of integrating targets."""

    def to_transition(self, parameters: np.ndarray) -> Transition:
        """The vector holds the hidden weights source by source, then the output weights result by result."""
        weights = self.origin + self.scales * parameters
        size = math.prod(self.hidden_shape)
        return Transition(
            weights[:size].reshape(self.hidden_shape), weights[size:].reshape(-1, sum(self.hidden_shape)).T
        )

    def to_parameters(self, transition: Transition) -> np.ndarray:
        weights = np.append(transition.hidden_weights, transition.output_weights.T)
        return (weights - self.origin) / np.where(self.scales, self.scales, 1)


class Simulation(NamedTuple):
    activations: np.ndarray
    """[rows, states + inputs + 1 + hidden units]"""
    errors: np.ndarray
    """[rows, targets]; NaN where there is no label."""


class Iterate(NamedTuple):
    parameters: np.ndarray
    initial_states: np.ndarray
    loss: float
    mse: float
    simulation: Simulation
    barrier_gradient: np.ndarray


def simulate_sequences(transition: Transition, sequences: Sequences, initial_states: np.ndarray) -> Simulation:
    state_count = initial_states.shape[1]
    activations = np.ones((len(sequences.inputs), len(transition.output_weights)))
    activations[:, state_count : state_count + sequences.inputs.shape[1]] = sequences.inputs
    outputs = np.empty(sequences.labels.shape)
    weights = _get_kernel_weights(transition)
    simulate_segments(*weights, np.ascontiguousarray(initial_states), sequences.bounds, activations, outputs)
    return Simulation(activations, np.fmax(np.fmin(outputs, _MAX_OUTPUT), -_MAX_OUTPUT) - sequences.labels)


def _get_kernel_weights(transition: Transition) -> tuple[np.ndarray, np.ndarray]:
    return np.ascontiguousarray(transition.hidden_weights), np.ascontiguousarray(transition.output_weights.T)


class Linearization:
    """The Jacobian J of a simulation's errors, by the weights and by each segment's initial state."""

    def __init__(self, transition: Transition, bounds: np.ndarray, simulation: Simulation) -> None:
        target_count = simulation.errors.shape[1]
        state_count = transition.output_weights.shape[1] - target_count
        weight_count = sum(weights.size for weights in transition)
        column_count = weight_count + state_count
        stride = -(-column_count // TILE) * TILE
        sizes = 2 * (state_count + target_count), simulation.errors.size, (len(bounds) - 1) * state_count
        buffers = [allocate_aligned_zeros(size * stride) for size in sizes]
        propagate_sensitivities(*_get_kernel_weights(transition), bounds, *simulation, stride, *buffers)
        jacobian = buffers[1].reshape(-1, stride)
        products = buffers[2].reshape(-1, state_count, stride).astype(float)
        self._segment_starts = bounds[:-1] * target_count
        self._by_weights = jacobian[:, :weight_count]
        self._by_states = jacobian[:, weight_count:column_count].copy()
        self.weight_block = (self._by_weights.T @ self._by_weights).astype(float)
        """This and the next two, which have a matrix for each segment, are the blocks of JᵀJ."""
        self.coupling_blocks = products[..., :weight_count]
        self.state_blocks = products[..., weight_count:column_count]

    def multiply_transposed(self, errors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return Jᵀe, which is half the gradient of sum(e²): for the weights, and as [segments, states]."""
        errors = np.where(np.isnan(errors), 0, errors).astype(np.float32).ravel()
        return errors @ self._by_weights, np.add.reduceat(errors[:, None] * self._by_states, self._segment_starts)


def compute_stability_barrier(matrix: np.ndarray) -> tuple[float, np.ndarray]:
    """Return log(sum over k of |matrix^k|²) and its gradient. It is infinite for a pole outside the unit circle."""
    count = len(matrix)
    if not np.isfinite(matrix).all() or np.abs(np.linalg.eigvals(matrix)).max() >= 1:
        return np.inf, np.zeros(matrix.shape)
    identity = np.eye(count).ravel()
    kronecker_square = (matrix[:, None, :, None] * matrix[:, None]).reshape(count**2, -1)
    lyapunov_inverse = np.linalg.inv(np.eye(count**2) - kronecker_square)
    gramian = (lyapunov_inverse @ identity).reshape(count, count)
    dual_gramian = (identity @ lyapunov_inverse).reshape(count, count)
    return float(np.log(gramian.trace())), 2 * dual_gramian @ matrix @ gramian / gramian.trace()


class ShootingProblem:
    """Minimize log(MSE) + decay · sum(w²), with a penalty on the initial states and a barrier for stability.

    The barrier keeps the linear part stable. As tanh is bounded, bounded inputs then always give a bounded state.
    """

    def __init__(
        self, parameterization: Parameterization, segments: Sequences, prior_states: np.ndarray, decay: float
    ) -> None:
        """`prior_states` [segments, states] are the expected initial states."""
        self._parameterization = parameterization
        self._segments = segments
        self._prior_states = prior_states
        self._decays = decay * parameterization.penalty_factors
        self._state_decay = _INITIAL_STATE_PENALTY / len(prior_states)
        self._label_count = max(1, int(np.count_nonzero(~np.isnan(segments.labels))))

    def evaluate_loss(self, parameters: np.ndarray, initial_states: np.ndarray) -> Iterate:
        transition = self._parameterization.to_transition(parameters)
        simulation = simulate_sequences(transition, self._segments, initial_states)
        mse = float(np.nansum(simulation.errors**2)) / self._label_count + _MIN_MSE
        dynamic = self._parameterization.dynamic_states
        slopes = np.zeros(transition.output_weights.shape)
        barrier, slopes[dynamic, dynamic] = compute_stability_barrier(transition.output_weights[dynamic, dynamic])
        barrier_gradient = np.append(0 * transition.hidden_weights, slopes.T) * self._parameterization.scales
        penalty = self._decays @ parameters**2 + self._state_decay * np.sum((initial_states - self._prior_states) ** 2)
        loss = np.log(mse) + penalty + _BARRIER_WEIGHT * barrier
        return Iterate(parameters, initial_states, loss, mse, simulation, barrier_gradient)

    def _take_step(self, start: Iterate, linearization: Linearization, damping: float) -> Iterate:
        """Return the best of a few steps with one Jacobian. The later ones follow the curvature of a narrow valley."""
        scales = self._parameterization.scales
        divisor = self._label_count * start.mse
        coupling = linearization.coupling_blocks * (scales / divisor)
        state_damping = (self._state_decay + damping / len(coupling)) * np.eye(coupling.shape[1])
        inverses = np.linalg.inv(linearization.state_blocks / divisor + state_damping)
        eliminated = (inverses @ coupling).reshape(-1, len(scales))
        hessian = linearization.weight_block * np.outer(scales, scales / divisor) + np.diag(self._decays + damping)
        hessian += _BARRIER_WEIGHT / 2 * np.outer(start.barrier_gradient, start.barrier_gradient)
        factor = cho_factor(hessian - coupling.reshape(eliminated.shape).T @ eliminated, check_finite=False)
        trials = [start]
        for _ in range(_STEPS_PER_JACOBIAN):
            trial = trials[-1]
            gradient, state_gradients = linearization.multiply_transposed(trial.simulation.errors)
            gradient = gradient * scales / divisor + self._decays * trial.parameters
            gradient += _BARRIER_WEIGHT / 2 * start.barrier_gradient + damping * (trial.parameters - start.parameters)
            state_gradients = state_gradients / divisor + self._state_decay * (
                trial.initial_states - self._prior_states
            )
            step = cho_solve(factor, state_gradients.ravel() @ eliminated - gradient, check_finite=False)
            state_steps = inverses @ (state_gradients + coupling @ step)[..., None]
            trials.append(self.evaluate_loss(trial.parameters + step, trial.initial_states - state_steps[..., 0]))
        return min(trials, key=lambda trial: trial.loss)  # NaN never compares as smaller

    def iterate_steps(self, parameters: np.ndarray) -> Iterator[Iterate]:
        """Yield the start, and then each Levenberg-Marquardt step until the loss stops falling."""
        current = self.evaluate_loss(parameters, self._prior_states)
        damping = 1.0
        stalled_count = 0
        yield current
        while stalled_count < 3:
            previous = current
            transition = self._parameterization.to_transition(current.parameters)
            linearization = Linearization(transition, self._segments.bounds, current.simulation)
            damping = max(damping / 3, _DAMPING_RANGE[0])
            while True:
                with suppress(LinAlgError):  # not positive definite at this precision; more damping makes it so
                    current = self._take_step(previous, linearization, damping)
                if current is not previous:
                    break
                damping *= 4
                if damping > _DAMPING_RANGE[1]:
                    return
            stalled_count = stalled_count + 1 if previous.loss - current.loss < _CONVERGENCE_TOLERANCE else 0
            yield current


def initialize_network(
    sequences: Sequences, state_count: int, hidden_count: int, is_integrating: np.ndarray, rng: np.random.Generator
) -> tuple[Parameterization, np.ndarray, np.ndarray]:
    """Return a network that equals a linear subspace model: its parameterization, its parameters and each row's state.

    An integrating target gets a further state for its level, which only that target and the level itself read.
    """
    labels = sequences.interpolate_labels()
    previous_labels = np.roll(labels, 1, axis=0)
    previous_labels[sequences.bounds[:-1]] = labels[sequences.bounds[:-1]]
    outputs = labels - is_integrating * previous_labels
    output_scales = np.where(is_integrating, outputs.std(axis=0) + 1e-9, 1)
    states = estimate_states(sequences.inputs, outputs / output_scales, sequences.bounds, state_count)
    linear = fit_linear_dynamics(states, sequences.inputs, outputs, sequences.bounds)
    # A plant that is sampled fast changes little in a row, and so must each weight's effect.
    increments = np.delete(np.diff(states, axis=0), sequences.bounds[1:-1] - 1, axis=0)
    state_scales = np.sqrt(np.sum(increments**2, axis=0) / max(1, len(increments))).clip(1e-3, 1)

    integrating = np.flatnonzero(is_integrating)
    levels = np.arange(len(integrating))
    result_indices = np.r_[state_count + integrating, : len(linear)]
    origin = np.pad(linear[result_indices], ((0, 0), (len(levels), hidden_count)))
    origin[levels, levels] = 1
    origin[len(levels) + state_count + integrating, levels] = 1
    source_count = origin.shape[1] - hidden_count
    is_free = np.arange(origin.shape[1]) >= len(levels)
    hidden_scales = np.repeat(is_free[:source_count], hidden_count)
    scales = np.r_[state_scales, output_scales][result_indices, None] * is_free
    scales[: len(levels) + state_count, source_count:] *= _RECURRENT_SCALE
    penalty_factors = np.tile(np.r_[np.full(source_count, _LINEAR_PENALTY_FACTOR), np.ones(hidden_count)], len(origin))
    parameterization = Parameterization(
        (source_count, hidden_count),
        np.append(np.zeros(len(hidden_scales)), origin),
        np.append(hidden_scales, scales),
        np.append(np.ones(len(hidden_scales)), penalty_factors),
        slice(len(levels), len(levels) + state_count),
    )
    hidden_weights = rng.normal(size=(source_count, hidden_count)) / np.sqrt(source_count - 1)
    hidden_weights[-1] = rng.uniform(-1, 1, hidden_count)
    parameters = np.append(hidden_weights.ravel() * hidden_scales, np.zeros(scales.size))
    return parameterization, parameters, np.hstack([previous_labels[:, integrating], states])
