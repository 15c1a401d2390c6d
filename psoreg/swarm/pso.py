"""Particle swarm optimisation in the unit cube (Shi and Eberhart 1998)."""

import numpy as np

from psoreg.config.search import SwarmRules
from psoreg.swarm.population import Population


class Swarm(Population):
    def __init__(
        self,
        dimension_count: int,
        population_size: int,
        iteration_count: int,
        rules: SwarmRules,
        rng: np.random.Generator,
    ) -> None:
        super().__init__(dimension_count, population_size, iteration_count, rng)
        self._rules = rules
        self._inertias = np.linspace(*rules.inertia, iteration_count)
        random_velocities = rng.uniform(-rules.vmax, rules.vmax, (population_size, dimension_count))
        self.velocities = random_velocities * (rules.start_velocity == "random")

    def _compute_next_positions(self) -> np.ndarray:
        rules = self._rules
        if rules.greedy:
            self.positions = self.best_positions.copy()
        cognitive_factors, social_factors = self._rng.random((2, *self.positions.shape))
        self.velocities = (
            self._inertias[self._iteration] * self.velocities
            + rules.c1 * cognitive_factors * (self.best_positions - self.positions)
            + rules.c2 * social_factors * (self.best_position - self.positions)
        ).clip(-rules.vmax, rules.vmax)
        return self.positions + self.velocities

    def _apply_bounds(self, next_positions: np.ndarray) -> np.ndarray:
        if self._rules.boundary == "bounce":
            self.velocities[(next_positions < 0) | (next_positions > 1)] *= -1
            next_positions = 1 - np.abs(1 - np.abs(next_positions))
        next_positions = next_positions.clip(0, 1)
        if self._rules.gather and self._iteration_count - self._iteration <= 5:
            next_positions[np.linalg.norm(next_positions - self.positions, axis=1) < 1e-4] = self.best_position
        return next_positions
