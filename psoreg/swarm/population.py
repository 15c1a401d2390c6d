"""The base class of the optimisers: a population in the unit cube. The caller evaluates it and runs the loop."""

import numpy as np


class Population:
    """Random search: the same initial positions and budget as the subclasses, then uniform samples."""

    is_elitist = False
    """Whether `best_positions` holds the best points overall, sorted by loss, instead of each member's best."""

    def __init__(
        self, dimension_count: int, population_size: int, iteration_count: int, rng: np.random.Generator
    ) -> None:
        self._rng = rng
        self._iteration_count = iteration_count
        self._iteration = 0
        # A Latin hypercube: even a few members cover every dimension.
        strata = rng.permuted(np.tile(np.arange(population_size)[:, None], dimension_count), axis=0)
        self.positions = (strata + rng.random(strata.shape)) / population_size
        self.best_positions = self.positions.copy()
        self.best_losses = np.full(population_size, np.inf)
        self.out_of_bounds_fraction = 0.0
        """The fraction of coordinates that hit a bound in the last move."""

    @property
    def best_position(self) -> np.ndarray:
        return self.best_positions[self.best_losses.argmin()]

    def align_on_diagonal(self, directions: np.ndarray) -> None:
        """Before the first move, put every fourth member on the diagonal given by the signs of `directions`.

        Members only swap coordinates, so the start is still a Latin hypercube.
        """
        for dimension in np.flatnonzero(directions):
            column = self.positions[:, dimension]
            for member in range(1, len(column), 4):
                swap_index = np.argsort(-directions[dimension] * column)[member]
                column[[member, swap_index]] = column[[swap_index, member]]
        self.best_positions = self.positions.copy()

    def ask(self) -> np.ndarray:
        """Return a copy of the positions, shape (members, dimensions)."""
        return self.positions.copy()

    def tell(self, losses: np.ndarray) -> None:
        """Take one loss per member and move, if an iteration is left. Non-finite losses rank last."""
        losses = np.where(np.isfinite(losses), losses, np.inf)
        if self.is_elitist:
            points = np.vstack([self.best_positions, self.positions])
            losses = np.append(self.best_losses, losses)
            survivor_indices = losses.argsort(kind="stable")[: len(self.positions)]
            self.best_positions = points[survivor_indices]
            self.best_losses = losses[survivor_indices]
        else:
            is_improved = losses < self.best_losses
            self.best_positions[is_improved] = self.positions[is_improved]
            self.best_losses[is_improved] = losses[is_improved]
        if self._iteration < self._iteration_count:
            next_positions = self._compute_next_positions()
            self.out_of_bounds_fraction = float(np.mean((next_positions < 0) | (next_positions > 1)))
            self.positions = self._apply_bounds(next_positions)
            self._iteration += 1

    def _compute_next_positions(self) -> np.ndarray:
        """Return the next positions, which may lie outside the cube."""
        return self._rng.random(self.positions.shape)

    def _apply_bounds(self, next_positions: np.ndarray) -> np.ndarray:
        return next_positions.clip(0, 1)

    @property
    def _remaining_fraction(self) -> float:
        """The fraction of the iterations that remains: 1 in the first."""
        return 1 - self._iteration / self._iteration_count


def center_positions(positions: np.ndarray) -> np.ndarray:
    """Map the cube to -1..1, for methods biased towards the origin, which is then zero weights and not a corner."""
    return 2 * positions - 1


def uncenter_positions(positions: np.ndarray) -> np.ndarray:
    return (positions + 1) / 2
