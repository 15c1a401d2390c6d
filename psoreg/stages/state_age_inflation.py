"""Widening a state-space simulation's interval with the rows since its state was set."""

import numpy as np

from psoreg.pipeline.signals import Batch, Predictions
from psoreg.pipeline.stream import Stream
from psoreg.stages.staleness_inflation import StalenessInflation
from psoreg.stages.state_space import compute_state_ages, compute_step_state_age


class StateAgeInflation(StalenessInflation):
    """Its curves are by that age. A single measurement does not set the state, so it must not narrow the interval."""

    def apply(self, predictions: Predictions, rows: np.ndarray) -> None:
        factors = self._compute_factors(compute_state_ages(predictions.signals)[rows])
        predictions.half_widths[rows] *= factors
        predictions.is_stale = np.zeros(predictions.half_widths.shape, bool)
        predictions.is_stale[rows] = factors > 1

    def step(self, batch: Batch, stream: Stream) -> None:
        factors = self._compute_factors(compute_step_state_age(stream))
        batch.half_widths = batch.half_widths * factors
        batch.is_stale = factors > 1

    def _compute_factors(self, ages: np.ndarray) -> np.ndarray:
        return np.column_stack([curve.interpolate(ages) for curve in self.curves])
