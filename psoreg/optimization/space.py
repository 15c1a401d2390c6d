"""The search space: a unit cube, its mapping to input values, and projection onto the linear conditions."""

import numpy as np

from psoreg.optimization.problem import OptimizationProblem

_MAX_PROJECTION_ITERATIONS = 12


class InputSpace:
    """The unit cube with a dimension for each free input, scaled from its `low` to its `high`."""

    def __init__(self, problem: OptimizationProblem) -> None:
        self.problem = problem
        input_count = len(problem.low)
        self.free_indices = np.flatnonzero(problem.high > problem.low)
        self.widths = (problem.high - problem.low)[self.free_indices]
        self.steps = problem.step[self.free_indices] / self.widths
        self.is_categorical = np.isin(self.free_indices, list(problem.category_indices))
        input_conditions = [
            condition for condition in problem.conditions if not condition.weights[problem.is_predicted].any()
        ]
        weights = np.array([condition.weights[:input_count] for condition in input_conditions]).reshape(-1, input_count)
        scales = np.abs(weights) @ problem.training_ranges[:input_count]
        self.weights = weights[:, self.free_indices] * self.widths / scales[:, None]
        self.limits = ([condition.limit for condition in input_conditions] - weights @ problem.low) / scales
        self.is_equality = np.array([condition.is_equality for condition in input_conditions], bool)

    def decode_positions(self, positions: np.ndarray) -> np.ndarray:
        problem = self.problem
        points = np.tile(problem.low, (len(positions), 1))
        points[:, self.free_indices] += positions * self.widths
        for index, labels in problem.category_indices.items():
            points[:, index] = np.take(labels, points[:, index].round().astype(int))
        return points

    def encode_points(self, points: np.ndarray) -> np.ndarray:
        """Return the nearest positions in the cube."""
        points = points.copy()
        for index, labels in self.problem.category_indices.items():
            points[:, index] = (points[:, index, None] == labels).argmax(axis=1)
        return ((points - self.problem.low)[:, self.free_indices] / self.widths).clip(0, 1)

    def repair_positions(self, positions: np.ndarray) -> np.ndarray:
        """Return nearby positions that lie on the step grid and, where possible, satisfy the linear conditions.

        Inputs that share a condition are rounded one at a time while the others compensate, so a sum stays exact.
        """
        is_adjustable = np.ones(len(self.free_indices), bool)
        positions = np.where(np.abs(positions - 0.5) > 0.5 - 1e-9, positions > 0.5, positions)
        positions = self._project_onto_conditions(positions, is_adjustable)
        is_constrained = self.weights.any(axis=0)
        for dimension in sorted(
            np.flatnonzero(self.steps), key=lambda dimension: -self.steps[dimension] * self.widths[dimension]
        ):
            positions[:, dimension] = (positions[:, dimension] / self.steps[dimension]).round() * self.steps[dimension]
            is_adjustable[dimension] = False
            if is_constrained[dimension]:
                positions = self._project_onto_conditions(positions, is_adjustable)
        return positions

    def _project_onto_conditions(self, positions: np.ndarray, is_adjustable: np.ndarray) -> np.ndarray:
        """Project `positions` onto the violated conditions. A coordinate that is clipped to a bound stays fixed."""
        is_movable = np.tile(is_adjustable, (len(positions), 1))
        is_active = np.tile(self.is_equality, (len(positions), 1))
        for _ in range(_MAX_PROJECTION_ITERATIONS):
            residuals = positions @ self.weights.T - self.limits
            is_active |= residuals > 1e-13
            if not (np.abs(residuals * is_active) > 1e-13).any():
                break
            jacobian = self.weights * is_active[..., None] * is_movable[:, None]
            projected = positions - (np.linalg.pinv(jacobian, 1e-10) @ residuals[..., None])[..., 0] * is_movable
            positions = projected.clip(0, 1)
            is_movable &= projected == positions
        return positions
