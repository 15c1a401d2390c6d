"""A fitted regressor, and the log of its search."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from psoreg.config.schema import Metric
from psoreg.network.ensemble import Ensemble


@dataclass(frozen=True, slots=True, eq=False)
class FitResult:
    ensemble: Ensemble
    out_of_fold: np.ndarray
    """Shaped like the training labels: each validation row's out-of-fold prediction, else NaN."""
    selected_settings: dict[str, Any]
    """The best candidate's settings, by dotted key."""
    history: pd.DataFrame
    """A row per iteration: `stage`, `iteration`, `best`, `mean`, `spread`, `on_bounds`, then the best settings so far.

    `spread` is the particles' mean SD in the unit cube (0.29 at a random start), and `on_bounds` the fraction of
    coordinates that hit a bound in the last move. Empty with `pso.optimize: none`.
    """
    trials: pd.DataFrame
    """A row per candidate: `stage`, `iteration`, `particle`, `fitness`, `status`, `epochs`, then its settings."""
    learning_curve: pd.DataFrame
    """The best candidate's final training on the first fold: `epoch`, and scaled `train` and `validation` MSE."""
    training_count: int
    epoch_count: int
    timed_out: bool
    """Whether `pso.time_limit` ended the search."""
    metric: Metric = "rmse"
    """With mae, the fitness and the learning curve are the squared MAE in place of the MSE."""
