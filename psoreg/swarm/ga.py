"""A real-coded genetic algorithm: tournaments of two, blend crossover (BLX-0.5), and Gaussian mutation."""

import numpy as np

from psoreg.swarm.population import Population

_MUTATION_SD = 0.2  # in the first iteration; it then decays linearly


class GeneticAlgorithm(Population):
    is_elitist = True  # the best of parents and children survive

    def _compute_next_positions(self) -> np.ndarray:
        population_size, dimension_count = shape = self.positions.shape
        # Survivors are sorted by loss, so the lower index wins a tournament.
        parent_indices = self._rng.integers(population_size, size=(2, 2, population_size)).min(axis=0)
        first_parents, second_parents = self.best_positions[parent_indices]
        children = first_parents + (2 * self._rng.random(shape) - 0.5) * (second_parents - first_parents)
        mutation_mask = self._rng.random(shape) < max(0.1, 1 / dimension_count)
        return children + mutation_mask * _MUTATION_SD * self._remaining_fraction * self._rng.standard_normal(shape)
