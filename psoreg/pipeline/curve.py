"""A stored piecewise-linear function."""

from typing import Self

import numpy as np
from pydantic import model_validator

from psoreg.config.base import StoredModel
from psoreg.network.ensemble import Array


class Curve(StoredModel):
    """It is constant beyond its first and last point."""

    x: Array
    y: Array

    @model_validator(mode="after")
    def _check_shape(self) -> Self:
        if self.x.ndim != 1 or self.x.shape != self.y.shape or not self.x.size:
            raise ValueError("expected as many x as y")
        return self

    def interpolate(self, x: np.ndarray | float) -> np.ndarray:
        return np.interp(x, self.x, self.y)
