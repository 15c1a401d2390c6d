"""Scaling each numeric column to (value - offset) / scale."""

import math
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field

from psoreg.config.schema import Scaling
from psoreg.pipeline.pipeline import Pipeline
from psoreg.pipeline.signals import Batch, Signals
from psoreg.pipeline.transforms import ColumnTransform

OffsetAndScale = tuple[float, Annotated[float, Field(gt=0)]]


class Scaler(ColumnTransform):
    method: Scaling | None = None
    """None if the stored format did not record it."""
    columns: dict[str, OffsetAndScale]

    def fit(self, signals: Signals, is_training: np.ndarray) -> Self:
        assert self.method
        fitted = {
            name: fit_scaling(signals.get_training_values(name, is_training), self.method) for name in self.columns
        }
        return self.model_copy(update={"columns": fitted})

    def transform_column(self, name: str, values: np.ndarray, batch: Batch) -> np.ndarray:
        if name not in self.columns:
            return values
        offset, scale = self.columns[name]
        return (values - offset) / scale

    def invert_column(self, name: str, values: np.ndarray, batch: Batch) -> np.ndarray:
        if name not in self.columns:
            return values
        offset, scale = self.columns[name]
        return values * scale + offset

    def add_export_parameters(self, parameters: dict[str, Any], pipeline: Pipeline) -> None:
        for side, names in (("input", pipeline.sources), ("output", pipeline.targets * pipeline.steps)):
            offsets, scales = np.array([self.columns.get(name, (0, 1)) for name in names], float).T
            parameters |= {f"{side}_center": offsets, f"{side}_scale": scales}


def fit_scaling(values: np.ndarray, method: Scaling) -> tuple[float, float]:
    """Return the offset and the scale for these finite values. A constant becomes 0."""
    low = float(values.min())
    high = float(values.max())
    if high - low < 1e-150:
        return low, 1.0
    if method == "zscore":
        return float(values.mean()), float(values.std(ddof=1))
    if method == "minmax":
        return low, high - low
    if method == "minmax-symmetric":
        return (low + high) / 2, (high - low) / 2
    return 0.0, 10.0 ** (math.floor(math.log10(max(-low, high))) + 1)
