"""The sparrow search algorithm (Xue and Shen 2020).

Two deviations from the paper give it the same number of parallel evaluations as the other methods. A scout's move
replaces its other move instead of following it, and scroungers follow the best point so far instead of waiting for
the producers' new losses.
"""

import numpy as np

from psoreg.swarm.population import Population, center_positions, uncenter_positions

_PRODUCER_FRACTION = 0.2
_SCOUT_FRACTION = 0.2
_SAFETY_THRESHOLD = 0.8


class SparrowSearch(Population):
    def _compute_next_positions(self) -> np.ndarray:
        positions = center_positions(self.best_positions)
        losses = self.best_losses.clip(max=1e300)
        rng = self._rng
        population_size = len(positions)
        best = positions[losses.argmin()]
        worst = positions[losses.argmax()]
        rank = 1 + losses.argsort(kind="stable").argsort()[:, None]
        alpha, k, scout_draws = rng.random((3, population_size, 1))
        q = rng.standard_normal((population_size, 1))
        signs = np.where(rng.random(positions.shape) < 0.5, -1, 1)

        is_safe = rng.random(1) < _SAFETY_THRESHOLD
        producer_positions = np.where(
            is_safe, positions * np.exp(-rank / ((1 - alpha) * self._iteration_count)), positions + q
        )
        worse_half_positions = q * np.exp((worst - positions) / rank**2)
        scrounger_positions = best + np.mean(np.abs(positions - best) * signs, axis=1, keepdims=True)
        is_producer = rank <= max(1, round(_PRODUCER_FRACTION * population_size))
        next_positions = np.select(
            [is_producer, rank > population_size / 2], [producer_positions, worse_half_positions], scrounger_positions
        )

        toward_best_positions = best + rng.standard_normal(positions.shape) * np.abs(positions - best)
        best_scout_positions = positions + (2 * k - 1) * np.abs(positions - worst) / (np.ptp(losses) + 1e-50)
        scout_positions = np.where(rank > 1, toward_best_positions, best_scout_positions)
        return uncenter_positions(np.where(scout_draws < _SCOUT_FRACTION, scout_positions, next_positions))
