"""The whale optimisation algorithm (Mirjalili and Lewis 2016), with a spiral of b = 1.

Its random factors are vectors. With scalars, as in the reference code, members move only along diagonals.
"""

import numpy as np

from psoreg.swarm.population import Population, center_positions, uncenter_positions


class WhaleOptimiser(Population):
    def _compute_next_positions(self) -> np.ndarray:
        positions = center_positions(self.positions)
        best = center_positions(self.best_position)
        r1, r2, r3, branch_draws = self._rng.random((4, *positions.shape))
        a = 2 * self._remaining_fraction * (2 * r1 - 1)
        c = 2 * r2
        spiral_parameter = 2 * r3 - 1
        random_members = positions[self._rng.integers(len(positions), size=len(positions))]
        targets = np.where(np.abs(a) < 1, best, random_members)
        encircling = targets - a * np.abs(c * targets - positions)
        spiral = best + np.abs(best - positions) * np.exp(spiral_parameter) * np.cos(2 * np.pi * spiral_parameter)
        return uncenter_positions(np.where(branch_draws[:, :1] < 0.5, encircling, spiral))
