"""Differential evolution (Storn and Price 1997), as best/1/bin with F 0.5 and CR 0.7."""

import numpy as np

from psoreg.swarm.population import Population

_DIFFERENTIAL_WEIGHT = 0.5
_CROSSOVER_RATE = 0.7


class DifferentialEvolution(Population):
    def _compute_next_positions(self) -> np.ndarray:
        population_size, dimension_count = shape = self.positions.shape
        first_indices = self._rng.integers(population_size, size=population_size)
        index_offsets = 1 + self._rng.integers(max(population_size - 1, 1), size=population_size)
        second_indices = (first_indices + index_offsets) % population_size
        differences = self.best_positions[first_indices] - self.best_positions[second_indices]
        mutants = self.best_position + _DIFFERENTIAL_WEIGHT * differences
        crossover_mask = self._rng.random(shape) < _CROSSOVER_RATE
        crossover_mask[np.arange(population_size), self._rng.integers(dimension_count, size=population_size)] = True
        return np.where(crossover_mask, mutants, self.best_positions)
