"""What training hands to the evaluation and the report."""

from dataclasses import dataclass

import numpy as np

from psoreg.model.model import Model


@dataclass(frozen=True, slots=True, eq=False)
class TrainedModel:
    model: Model
    validation_rows: np.ndarray
    validation_predictions: list[np.ndarray]
    """The out-of-fold predictions and their lower and upper limits, each [rows, outputs] in the data's units."""
