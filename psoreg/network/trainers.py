"""The trainers. Each is a generator that yields its weights and their E after every epoch, and returns if it stalls.

They depend only on an objective and its derivatives. The caller handles early stopping. A non-finite E fails every
comparison below, so it counts as a rejected step.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import count

import numpy as np

from psoreg.network.objective import Objective
from psoreg.network.updates import append_lbfgs_pair, compute_lbfgs_direction

Epochs = Iterator[tuple[np.ndarray, float]]


@dataclass(frozen=True, slots=True)
class TrainerOptions:
    learning_rate: float
    epochs: int
    rng: np.random.Generator


def train_gdx(objective: Objective, weights: np.ndarray, options: TrainerOptions) -> Epochs:
    """Gradient descent with momentum 0.9 and an adaptive rate."""
    learning_rate = options.learning_rate
    error, gradient = objective.compute_gradient(weights)
    step = -learning_rate * gradient
    while True:
        step = 0.9 * step - (0.1 * learning_rate) * gradient
        trial_weights = weights + step
        new_error, new_gradient = objective.compute_gradient(trial_weights)
        if new_error <= 1.04 * error:
            learning_rate *= 1.05 if new_error < error else 1
            weights = trial_weights
            error = new_error
            gradient = new_gradient
        else:
            learning_rate *= 0.7
            step = -learning_rate * gradient
        yield weights, error


def train_adam(objective: Objective, weights: np.ndarray, options: TrainerOptions) -> Epochs:
    """Kingma and Ba 2015, on minibatches of about 128 samples, with cosine decay of the learning rate to zero."""
    first_moment = np.zeros_like(weights)
    second_moment = np.zeros_like(weights)
    step_count = 0
    for epoch in range(options.epochs):
        learning_rate = options.learning_rate * float(1 + np.cos(np.pi * epoch / options.epochs)) / 2
        errors = []
        for minibatch in objective.sample_minibatches(128, options.rng):
            error, gradient = objective.compute_gradient(weights, minibatch)
            errors.append(error)
            step_count += 1
            first_moment += 0.1 * (gradient - first_moment)
            second_moment += 0.001 * (gradient * gradient - second_moment)
            step_size = learning_rate * (1 - 0.999**step_count) ** 0.5 / (1 - 0.9**step_count)
            weights = weights - step_size * first_moment / (np.sqrt(second_moment) + 1e-8)
        yield weights, sum(errors) / len(errors)


def train_scg(objective: Objective, weights: np.ndarray, options: TrainerOptions) -> Epochs:
    """Scaled conjugate gradient, Møller 1993."""
    error, gradient = objective.compute_gradient(weights)
    direction = -gradient
    damping = 5e-7
    applied_damping = 0.0
    curvature = 0.0
    is_accepted = True
    for epoch in count(1):
        squared_norm = float(direction @ direction)
        slope = -float(direction @ gradient)
        if not (squared_norm > 1e-30 and slope**2 > 0 and damping < 1e30):
            return
        if is_accepted:
            probe_step = 1e-3 / squared_norm**0.5  # Møller's 5e-5 is below float32 rounding error
            probe_gradient = objective.compute_gradient(weights + probe_step * direction)[1]
            curvature = float(direction @ (probe_gradient - gradient)) / probe_step
        curvature += (damping - applied_damping) * squared_norm
        if curvature <= 0:
            applied_damping = 2 * (damping - curvature / squared_norm)
            curvature = damping * squared_norm - curvature
            damping = applied_damping
        trial_weights = weights + slope / curvature * direction
        new_error, new_gradient = objective.compute_gradient(trial_weights)
        gain_ratio = 2 * curvature * (error - new_error) / slope**2 if np.isfinite(new_error) else -1
        if is_accepted := gain_ratio >= 0:
            beta = float(new_gradient @ (new_gradient - gradient)) / slope if epoch % len(weights) else 0
            direction = beta * direction - new_gradient
            weights = trial_weights
            error = new_error
            gradient = new_gradient
            applied_damping = 0
            damping /= 4 if gain_ratio >= 0.75 else 1
        else:
            applied_damping = damping
        if gain_ratio < 0.25:
            damping += curvature * (1 - gain_ratio) / squared_norm
        yield weights, error


def train_lbfgs(objective: Objective, weights: np.ndarray, options: TrainerOptions) -> Epochs:
    """Limited-memory BFGS. The overhead of SciPy's exceeds the kernel's time for the gradient."""
    # More pairs converge in fewer epochs. With many samples their cost is negligible while they fit in cache.
    max_pair_count = int(np.clip(min(objective.label_count // 8, 100_000 // len(weights)), 30, 300))
    pairs = np.empty((max_pair_count, 2, len(weights)), np.float32)
    curvatures = np.empty(max_pair_count, np.float32)
    pair_count = 0
    direction = np.empty_like(weights)
    error, gradient = objective.compute_gradient(weights)
    while True:
        if pair_count:
            slope = compute_lbfgs_direction(gradient, pairs, curvatures, pair_count, direction)
        else:
            direction = -gradient / max(1, float(np.linalg.norm(gradient)))
            slope = float(gradient @ direction)
        if accepted_step := _search_line(objective, weights, error, direction, slope):
            new_weights, error, new_gradient = accepted_step
            pair_count = append_lbfgs_pair(new_weights, weights, new_gradient, gradient, pairs, curvatures, pair_count)
            weights = new_weights
            gradient = new_gradient
            yield weights, error
        elif pair_count:
            pair_count = 0
        else:
            return


def _search_line(
    objective: Objective, weights: np.ndarray, error: float, direction: np.ndarray, slope: float
) -> tuple[np.ndarray, float, np.ndarray] | None:
    """Bracket a step that meets the weak Wolfe conditions, which suit nonsmooth ReLU (Lewis and Overton 2013)."""
    accepted_step = None
    min_step = 0.0
    step = 1.0
    max_step = np.inf
    for _ in range(12):
        trial_weights = weights + (direction if step == 1 else step * direction)
        new_error, gradient = objective.compute_gradient(trial_weights)
        if new_error < error + 1e-4 * step * min(slope, 0):
            accepted_step = (trial_weights, new_error, gradient)
            min_step = step
            if float(gradient.dot(direction)) >= 0.9 * slope:
                break
        else:
            max_step = step
        step = 3 * step if max_step == np.inf else min_step + 0.35 * (max_step - min_step)
    return accepted_step


def train_lm(objective: Objective, weights: np.ndarray, options: TrainerOptions) -> Epochs:
    """Levenberg-Marquardt, Hagan and Menhaj 1994."""
    damping = 1e-3
    mse = objective.compute_mse(weights)
    while step := _take_damped_step(objective, weights, mse, objective.compute_penalty, damping):
        weights, mse, damping, _ = step
        yield weights, mse + objective.compute_penalty(weights)[0]


def train_br(objective: Objective, weights: np.ndarray, options: TrainerOptions) -> Epochs:
    """Bayesian regularisation, Foresee and Hagan 1997: `train_lm` that estimates the weight decay each step."""
    damping = 5e-3
    mse = objective.compute_mse(weights)  # as trainbr starts
    decays = np.zeros(len(weights))  # alpha / (beta N)

    def compute_penalty(weights: np.ndarray) -> tuple[float, np.ndarray]:
        return float(decays @ (weights * weights)), decays

    while step := _take_damped_step(objective, weights, mse, compute_penalty, damping):
        weights, mse, damping, gauss_newton_matrix = step
        yield weights, mse + compute_penalty(weights)[0]
        gamma = len(weights)  # the effective number of parameters
        if decays[0]:
            gamma -= decays[0] * np.trace(np.linalg.inv(gauss_newton_matrix + np.diag(decays)))
        decays[:] = max(gamma * mse / (max(objective.label_count - gamma, 1) * (weights @ weights)), 1e-12)


def _take_damped_step(
    objective: Objective,
    weights: np.ndarray,
    mse: float,
    compute_penalty: Callable[[np.ndarray], tuple[float, np.ndarray]],
    damping: float,
) -> tuple[np.ndarray, float, float, np.ndarray] | None:
    """Increase `damping` until a step lowers E. Return its weights, their MSE, the next damping and J'J / N."""
    gauss_newton_matrix, right_hand_side = objective.compute_normal_equations(weights)
    current_penalty, effective_decays = compute_penalty(weights)
    while damping <= 1e10:
        with suppress(np.linalg.LinAlgError):
            step = np.linalg.solve(
                gauss_newton_matrix + np.diag(effective_decays + damping), right_hand_side - effective_decays * weights
            )
            trial_weights = weights + step.astype(np.float32)
            if (new_mse := objective.compute_mse(trial_weights)) + compute_penalty(trial_weights)[
                0
            ] < mse + current_penalty:
                return trial_weights, new_mse, max(damping / 10, 1e-12), gauss_newton_matrix
        damping *= 10
    return None


TRAINERS: dict[str, Callable[[Objective, np.ndarray, TrainerOptions], Epochs]] = {
    "gdx": train_gdx,
    "adam": train_adam,
    "scg": train_scg,
    "lbfgs": train_lbfgs,
    "lm": train_lm,
    "br": train_br,
}
