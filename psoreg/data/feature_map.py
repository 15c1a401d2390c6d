"""Letting one set of weights serve all steps of a forecast."""

from typing import Self

import numpy as np
from pydantic import Field, model_validator

from psoreg.config.base import StoredModel


class HorizonFeatureMap(StoredModel):
    """Which features each step reads."""

    feature_count: int = Field(ge=1)
    indices: list[list[int]]
    """[steps, inputs]: an input is this feature times its gain."""
    gains: list[list[float]]

    @model_validator(mode="after")
    def _check_shapes(self) -> Self:
        indices = np.array(self.indices)
        is_in_range = np.isin(indices, range(self.feature_count)).all()
        if not indices.size or indices.shape != np.shape(self.gains) or not is_in_range:
            raise ValueError("expected a feature and a gain for each step and input")
        return self

    @property
    def step_count(self) -> int:
        return len(self.indices)

    @property
    def input_count(self) -> int:
        return len(self.indices[0])

    def expand_windows(self, windows: np.ndarray) -> np.ndarray:
        """Turn windows [rows, length, features] into one for each row and step: [rows * steps, length, inputs]."""
        inputs = windows[:, :, np.array(self.indices)] * np.array(self.gains, windows.dtype)
        return inputs.swapaxes(1, 2).reshape(-1, windows.shape[1], inputs.shape[-1])
