"""The distribution of each target's errors, in half-widths. It gives the quantiles, and the limits of the interval."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from pydantic import Field

from psoreg.pipeline.curve import Curve
from psoreg.pipeline.pipeline import Pipeline
from psoreg.pipeline.stage import Stage


class ErrorQuantiles(Stage):
    curves: list[Curve]
    """For each target, from the log-odds of a probability to that quantile."""
    level: float = Field(gt=0, lt=1)
    """The interval lies between the two quantiles that leave equal tails outside this level."""

    def check(self, pipeline: Pipeline) -> None:
        is_increasing = all((np.diff([curve.x, curve.y]) >= 0).all() for curve in self.curves)
        if len(self.curves) != len(pipeline.targets) or not is_increasing:
            raise ValueError(f"expected {len(pipeline.targets)} increasing curves of quantiles")

    def compute_factors(self, probabilities: Sequence[float], step_count: int) -> np.ndarray:
        """Return [probabilities, outputs]: each quantile's offset from the regressor's output, in half-widths."""
        log_odds = compute_log_odds(np.array(probabilities))
        return np.tile(np.column_stack([curve.interpolate(log_odds) for curve in self.curves]), step_count)

    def get_limit_factors(self, pipeline: Pipeline) -> np.ndarray:
        return self.compute_factors([(1 - self.level) / 2, (1 + self.level) / 2], pipeline.steps)

    def add_export_parameters(self, parameters: dict[str, Any], pipeline: Pipeline) -> None:
        parameters["limit_factors"] = self.get_limit_factors(pipeline)


def compute_log_odds(probabilities: np.ndarray) -> np.ndarray:
    return np.log(probabilities / (1 - probabilities))
