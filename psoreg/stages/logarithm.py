"""The logarithm of a target."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from pydantic import Field

from psoreg.errors import ConfigError
from psoreg.messages import Message
from psoreg.pipeline.pipeline import Pipeline
from psoreg.pipeline.transforms import TargetTransform

_LOWER_MARGIN = 10
_UPPER_MARGIN = 3


class Logarithm(TargetTransform):
    """Outside `low` to `high` it goes on as a straight line, so that it and its inverse are finite everywhere."""

    low: float = Field(1, gt=0)
    high: float = Field(1, gt=0)

    def fit_values(self, values: np.ndarray) -> Self:
        if values.min() <= 0:
            raise ConfigError(f"logarithm: {self.target!r} is not always above 0, so it has none. Set it to false.")
        return self.model_copy(update={"low": values.min() / _LOWER_MARGIN, "high": values.max() * _UPPER_MARGIN})

    def transform(self, values: np.ndarray) -> np.ndarray:
        nearest = np.clip(values, self.low, self.high)
        return np.log(nearest) + (values - nearest) / nearest

    def inverse_transform(self, values: np.ndarray) -> np.ndarray:
        nearest = np.clip(values, np.log(self.low), np.log(self.high))
        return np.exp(nearest) * (1 + (values - nearest))

    def describe(self, pipeline: Pipeline) -> Iterator[str]:
        return (Message("{clause} (logarithm)", clause=clause) for clause in super().describe(pipeline))

    def add_export_parameters(self, parameters: dict[str, Any], pipeline: Pipeline) -> None:
        parameters["log_from"][np.array(pipeline.sources) == self.target] = self.low
        parameters["output_log"][np.array(pipeline.targets * pipeline.steps) == self.target] = 1
