"""Global search by particle swarm, then local refinement by sequential quadratic programming."""

from dataclasses import dataclass, fields, replace

import numpy as np

from psoreg.config.search import SwarmRules
from psoreg.optimization.descent import minimize_locally
from psoreg.optimization.movable_inputs import apply_responses
from psoreg.optimization.problem import OptimizationProblem
from psoreg.optimization.space import InputSpace
from psoreg.optimization.surface import Surface
from psoreg.swarm.pso import Swarm

# An alternative's loss may exceed the best by the interval's half-width, clipped to these fractions of the range.
_MIN_LOSS_TOLERANCE = 0.03
_MAX_LOSS_TOLERANCE = 0.08
# The fraction of its range by which at least one input of an alternative differs.
_MIN_DISTANCE = 0.1
_PREFERRED_DISTANCE = 0.3
_SWARM_RULES = SwarmRules((0.7, 0.4), 1.5, 1.5, 0.3, "zero", "clip", greedy=False, gather=False)
_SEED_COUNT = 256
_PARTICLE_COUNT = 24
_ITERATION_COUNT = 16
_VIOLATION_PENALTY = 10
# The fraction of its range by which a condition on inputs, or an equality on a target, may be violated.
_LINEAR_TOLERANCE = 1e-11
_TARGET_TOLERANCE = 0.002
_EXTRAPOLATION_MARGIN = 0.1  # of the target's range
_SAFETY_MARGIN = 1e-5  # a descent stops this far inside a limit, so that rounding does not violate it
_DISAGREEMENT_WEIGHT = 0.2  # in the loss, so that the more certain of two similar predictions wins

UNCERTAINTY_COLUMN = -2
NOVELTY_COLUMN = -1
"""The last two columns of `Trials.excess`, which `Search._compute_guards` fills."""


@dataclass(frozen=True, slots=True, eq=False)
class Trials:
    """Evaluated positions. Each array has a row for each."""

    positions: np.ndarray
    states: np.ndarray
    costs: np.ndarray
    """Of each goal, as a fraction of its target's range."""
    loss: np.ndarray
    excess: np.ndarray
    """The violation of each condition, as a fraction of its range; then the two of `Search._compute_guards`."""
    is_feasible: np.ndarray
    score: np.ndarray
    """The loss and a penalty for any excess."""

    def __getitem__(self, indices: np.ndarray | slice | list[int]) -> "Trials":
        return Trials(*(getattr(self, field.name)[indices] for field in fields(self)))

    def __add__(self, other: "Trials") -> "Trials":
        return Trials(*(np.concatenate([getattr(self, f.name), getattr(other, f.name)]) for f in fields(self)))

    @property
    def best_trial(self) -> "Trials":
        """The trial with the lowest `score`, which may be slightly infeasible."""
        return self[[int(self.score.argmin())]]

    def sort_by_score(self) -> "Trials":
        return self[np.lexsort((self.score, ~self.is_feasible))]


class Search:
    def __init__(self, surface: Surface, problem: OptimizationProblem) -> None:
        self.surface = surface
        self.problem = problem
        self.space = InputSpace(problem)
        self.rng = np.random.default_rng(0)
        conditions = problem.conditions
        self.target_indices = [goal.target_index for goal in problem.goals]
        self.target_ranges = problem.training_ranges[len(problem.low) :][self.target_indices]
        weights = np.array([condition.weights for condition in conditions], float).reshape(
            -1, len(problem.training_ranges)
        )
        condition_ranges = np.abs(weights) @ problem.training_ranges
        self.weights = weights / condition_ranges[:, None]
        self.limits = [condition.limit for condition in conditions] / condition_ranges
        self.is_equality = np.array([*(condition.is_equality for condition in conditions), False, False])
        self.is_nonlinear = np.append(weights[:, problem.is_predicted].any(axis=1), [True, True])
        self.tolerances = np.where(self.is_nonlinear, _TARGET_TOLERANCE * self.is_equality, _LINEAR_TOLERANCE)
        self.initial_position = self.space.encode_points(surface.operating_point.inputs[None])

    def run(self, stop_when_feasible: bool = False) -> Trials:
        """Return all trials, the best feasible one first. With `stop_when_feasible`, stop once a seed is feasible."""
        space = self.space
        dimension_count = len(self.space.free_indices)
        familiar_positions = space.encode_points(self.surface.sample_familiar_points(self.rng, 3 * _SEED_COUNT // 4))
        random_positions = self.rng.random((_SEED_COUNT - len(familiar_positions), dimension_count))
        seeds = np.vstack([self.initial_position, familiar_positions, random_positions])
        trials = self.evaluate_positions(space.repair_positions(seeds))
        if not dimension_count or (stop_when_feasible and trials.is_feasible.any()):
            return trials.sort_by_score()
        swarm = Swarm(dimension_count, _PARTICLE_COUNT, _ITERATION_COUNT, _SWARM_RULES, self.rng)
        swarm.positions = trials.positions[trials.score.argsort(kind="stable")[:_PARTICLE_COUNT]]
        for _ in range(_ITERATION_COUNT):
            latest = self.evaluate_positions(space.repair_positions(swarm.ask()))
            swarm.tell(latest.score)
            trials += latest
        trials += self.refine_trial(trials.best_trial)
        # The swarm may have converged to a local optimum, so also refine the best seed that is distant from it.
        is_distant = self._compute_distances(trials[:_SEED_COUNT], trials.sort_by_score()[:1]) > _PREFERRED_DISTANCE
        if is_distant.any():
            trials += self.refine_trial(trials[:_SEED_COUNT][is_distant].best_trial)
        for index in np.flatnonzero(space.is_categorical):  # a descent cannot change a label
            best = trials.sort_by_score()[:1]
            label_count = round(space.widths[index]) + 1
            label_variants = best.positions.repeat(label_count, axis=0)
            label_variants[:, index] = np.linspace(0, 1, label_count)
            if (best_variant := self.evaluate_positions(label_variants).best_trial).score[0] < best.score[
                0
            ] - _SAFETY_MARGIN:
                trials += best_variant + self.refine_trial(best_variant)
        return trials.sort_by_score()

    def select_alternatives(self, trials: Trials, count: int) -> Trials:
        """Return the best of the sorted `trials`, and up to `count` mutually distant ones with a similar loss."""
        selected = trials[:1]
        used_waypoints = trials[:1]
        intervals = self.surface.predict_intervals(self.decode_points(selected.positions), selected.states)
        _, low, high = intervals[:, 0, self.target_indices[0]]
        relative_half_width = np.nan_to_num(high - low) / 2 / self.target_ranges[0]
        max_loss = trials.loss[0] + np.clip(relative_half_width, _MIN_LOSS_TOLERANCE, _MAX_LOSS_TOLERANCE)
        waypoints = trials[: len(trials.loss) * 9 // 10]
        acceptable = trials[trials.is_feasible & (trials.loss <= max_loss)]
        for _ in range(count + 1):
            if self._compute_distances(acceptable, selected).max() < _PREFERRED_DISTANCE:
                waypoint = waypoints[[int(self._compute_distances(waypoints, used_waypoints).argmax())]]
                used_waypoints = used_waypoints + waypoint
                new_trials = self._approach_waypoint(selected[:1], waypoint, max_loss)
                acceptable += new_trials[new_trials.is_feasible & (new_trials.loss <= max_loss)]
            if (distances := self._compute_distances(acceptable, selected)).max() >= _MIN_DISTANCE:
                selected += acceptable[[int(distances.argmax())]]
            if len(selected.loss) > count:
                break
        return selected[:1] + selected[1:].sort_by_score()

    def decode_points(self, positions: np.ndarray) -> np.ndarray:
        return apply_responses(self.surface.operating_point, self.space.decode_positions(positions))

    def evaluate_positions(self, positions: np.ndarray, start: np.ndarray | None = None) -> Trials:
        problem = self.problem
        points = self.decode_points(positions)
        states, disagreements, is_converged = self.surface.solve_steady_state(points, start)
        predicted = self.surface.decode_states(states)
        disagreements = disagreements[:, self.target_indices]
        costs = np.column_stack([goal.compute_costs(predicted) for goal in problem.goals]) / self.target_ranges
        if problem.scalarize:
            loss = problem.scalarize(costs + _DISAGREEMENT_WEIGHT * disagreements.clip(0))
        else:
            squared_distances = np.square(positions - self.initial_position).sum(axis=1)
            loss = _MIN_LOSS_TOLERANCE * squared_distances / max(1, positions.shape[1])
        guards = self._compute_guards(points, states, predicted[:, self.target_indices], disagreements)
        loss += problem.novelty_penalty * guards[NOVELTY_COLUMN]
        excess = np.column_stack([np.hstack([points, predicted]) @ self.weights.T - self.limits, *guards])
        violations = np.where(self.is_equality, np.abs(excess), excess.clip(0))
        allowed = is_converged & self.get_satisfied_mask(excess).all(axis=1)
        score = loss + _VIOLATION_PENALTY * (violations.sum(axis=1) + ~is_converged)
        return Trials(positions, states, costs, loss, excess, allowed, score)

    def get_satisfied_mask(self, excess: np.ndarray) -> np.ndarray:
        return np.where(self.is_equality, np.abs(excess), excess) <= self.tolerances

    def _compute_guards(
        self, points: np.ndarray, states: np.ndarray, predicted: np.ndarray, disagreements: np.ndarray
    ) -> np.ndarray:
        """Return each point's violation of the uncertainty limit and of the novelty limit.

        An optimizer exploits model errors. So a prediction outside the measured range violates the uncertainty limit,
        unless the networks agree on it or the novelty score is below the training median.
        """
        detector = self.surface.detector
        novelty_limit = self.problem.max_novelty_score
        if not (detector and novelty_limit):
            return np.full((2, len(points)), -1.0)
        targets = [self.surface.model.target_columns[index] for index in self.target_indices]
        low, high = np.transpose([(target.low, target.high) for target in targets])
        novelty_score = detector.compute_scores(self.surface.build_features(points, states))
        extrapolation = np.maximum(predicted - high, low - predicted) / (high - low)
        uncertainty = 10 * disagreements
        # A value that is fed back is an input too, and agreement on one step does not bound the steady-state error.
        if self.surface.history_indices:
            uncertainty = np.maximum(uncertainty, extrapolation - _EXTRAPOLATION_MARGIN)
        uncertainty_violation = np.minimum(
            np.minimum(extrapolation, uncertainty).max(axis=1), novelty_score - detector.median_score
        )
        return np.array([uncertainty_violation, novelty_score - novelty_limit])

    def _compute_distances(self, trials: Trials, references: Trials) -> np.ndarray:
        """Return for each trial the largest difference in any input from the nearest of `references`."""
        differences = np.abs(trials.positions[:, None] - references.positions)
        return np.where(self.space.is_categorical, differences > 0, differences).max(axis=2, initial=0).min(axis=1)

    def refine_trial(self, start: Trials) -> Trials:
        """Solve the continuous relaxation, try nearby multiples of the steps, and descend again from the best."""
        space = self.space
        step_sizes = self.space.steps * ~self.space.is_categorical
        end = self._run_descent(start, ~space.is_categorical)
        if not step_sizes.any():
            return self._evaluate_segment(start, end)
        perturbations = self.rng.uniform(-1, 1, (48, len(step_sizes))) * np.linspace(0, 1.5, 48)[:, None]
        rounded = self.evaluate_positions(space.repair_positions(end + perturbations * step_sizes))
        end = self._run_descent(rounded.best_trial, space.steps == 0)
        return rounded + self._evaluate_segment(rounded.best_trial, end)

    def _approach_waypoint(self, best: Trials, waypoint: Trials, max_loss: float) -> Trials:
        """Minimize the distance to `waypoint`, subject to the conditions and a loss below `max_loss`."""
        start = replace(best, positions=np.where(self.space.is_categorical, waypoint.positions, best.positions))
        end = self._run_descent(start, ~self.space.is_categorical, (waypoint.positions, max_loss))
        return self._evaluate_segment(start, end)

    def _evaluate_segment(self, start: Trials, end: np.ndarray) -> Trials:
        """Evaluate `end` and points between it and `start`, since `end` may be slightly infeasible."""
        fractions = np.append(0, np.geomspace(1e-3, 0.7, 7))[:, None]
        return self.evaluate_positions(self.space.repair_positions(end + fractions * (start.positions - end)))

    def _run_descent(
        self, start: Trials, is_variable: np.ndarray, waypoint: tuple[np.ndarray, float] | None = None
    ) -> np.ndarray:
        """Return the local optimum; or, if `waypoint` is (position, maximum loss), the nearest feasible position."""
        state = start.states[0]
        safety_margins = _SAFETY_MARGIN * (self.is_nonlinear & ~self.is_equality) * (200 if waypoint else 1)
        is_used = np.abs(self.weights[:, self.space.free_indices[is_variable]]).sum(axis=1) > 0
        is_used = np.append(is_used, [True, True]) | self.is_nonlinear

        def build_positions(values: np.ndarray) -> np.ndarray:
            positions = start.positions.repeat(len(values), axis=0)
            positions[:, is_variable] = values
            return positions

        def evaluate_objective(values: np.ndarray) -> np.ndarray:
            nonlocal state
            trials = self.evaluate_positions(build_positions(values), state)
            state = trials.states[0]
            excess = (trials.excess + safety_margins)[:, is_used]
            if waypoint:
                distance = np.square(trials.positions - waypoint[0]).sum(axis=1) / 2
                return np.column_stack([distance, excess, 10 * (trials.loss - waypoint[1] + _MIN_LOSS_TOLERANCE / 10)])
            # The method first assumes a curvature of 1.
            loss_scale = 1 if self.problem.scalarize else len(is_variable) / _MIN_LOSS_TOLERANCE / 2
            return np.column_stack([loss_scale * trials.loss, excess])

        is_equality = np.append(self.is_equality[is_used], [False] * bool(waypoint)).astype(bool)
        stopping_limits = (1e-3, 12) if waypoint else (1e-6, 30)
        optimum = minimize_locally(evaluate_objective, start.positions[0, is_variable], is_equality, *stopping_limits)
        return build_positions(optimum[None])
