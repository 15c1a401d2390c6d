"""The grey wolf optimiser (Mirjalili, Mirjalili and Lewis 2014)."""

import numpy as np

from psoreg.swarm.population import Population, center_positions, uncenter_positions


class GreyWolfOptimiser(Population):
    is_elitist = True  # alpha, beta and delta are the three best points so far

    def _compute_next_positions(self) -> np.ndarray:
        positions = center_positions(self.positions)
        leaders = center_positions(self.best_positions[:3, None])
        r1, r2 = self._rng.random((2, len(leaders), *positions.shape))
        a = 2 * self._remaining_fraction * (2 * r1 - 1)
        c = 2 * r2
        return uncenter_positions(np.mean(leaders - a * np.abs(c * leaders - positions), axis=0))
