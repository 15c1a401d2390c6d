"""The model of one of `data.responses`: a polynomial of the other inputs with a finite impulse response per term."""

from collections.abc import Mapping
from functools import reduce

import numpy as np
from pydantic import Field

from psoreg.config.base import StoredModel

Factor = tuple[str, int | None]
"""A column's transformed value; or, with a label index, 1 where the column holds that label and else 0."""
Columns = Mapping[str, np.ndarray]
_DIFFERENCE_STEP = 1e-5


def multiply_factors(factors: list[Factor], columns: Columns) -> np.ndarray:
    return reduce(
        np.multiply, (columns[name] if label is None else 1.0 * (columns[name] == label) for name, label in factors)
    )


class Term(StoredModel):
    factors: list[Factor] = Field(min_length=1)
    weights: list[float] = Field(min_length=1)
    """The impulse response from the product of the factors to the response, from lag 0 on."""


class ResponseModel(StoredModel):
    """All values are in transformed units."""

    name: str
    intercept: float
    terms: list[Term] = Field(min_length=1)
    residual_sd: float = Field(ge=0)
    """The SD of the part of the response that the other inputs do not explain."""
    standard_error: float = Field(ge=0)
    """The standard error of the mean residual, corrected for lag-1 autocorrelation."""

    def compute_steady_state(self, columns: Columns) -> np.ndarray:
        return self.intercept + np.sum(
            [sum(term.weights) * multiply_factors(term.factors, columns) for term in self.terms], axis=0
        )

    def compute_impulse_responses(self, columns: Columns, name: str) -> np.ndarray:
        """Return [rows, lags]: the impulse response to the numeric input `name`, linearised at each row."""
        shifted = {**columns, name: columns[name] + _DIFFERENCE_STEP}
        changes = [multiply_factors(t.factors, shifted) - multiply_factors(t.factors, columns) for t in self.terms]
        return np.transpose(changes) @ [term.weights for term in self.terms] / _DIFFERENCE_STEP
