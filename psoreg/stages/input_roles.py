"""Which inputs the operator sets, and how other inputs respond. Effects and `optimize` use it; predictions do not."""

from itertools import product
from typing import Self

import numpy as np

from psoreg.data.distributed_lags import fit_distributed_lags
from psoreg.data.lag_blocks import compute_valid_history
from psoreg.errors import ConfigError, suggest_name
from psoreg.files.derived import find_sources
from psoreg.pipeline.pipeline import Pipeline
from psoreg.pipeline.response_model import Columns, Factor, ResponseModel, Term, multiply_factors
from psoreg.pipeline.signals import Signals
from psoreg.pipeline.stage import Stage

_MAX_POWER = 5
_MAX_FURTHER_TERM_COUNT = 60
_MIN_ROW_COUNT = 5


class InputRoles(Stage):
    manipulated: list[str]
    responses: list[str]
    response_models: list[ResponseModel] = []

    def fit(self, signals: Signals, is_training: np.ndarray) -> Self:
        self._check_roles(signals.pipeline)
        columns = {name: signals.get_transformed(name, is_training) for name in signals.inputs}
        drivers = {name: values for name, values in columns.items() if name not in self.responses}
        models = [self._fit_response(name, columns[name], drivers, signals) for name in self.responses]
        return self.model_copy(update={"response_models": models})

    def _check_roles(self, pipeline: Pipeline) -> None:
        derived = pipeline.reading.derived
        independent_names = [column.name for column in pipeline.independent_columns]
        for key, names in (("data.manipulated", self.manipulated), ("data.responses", self.responses)):
            for name in sorted(set(names) & set(derived)):
                raise ConfigError(f"{key}: {name!r} is derived, so it follows its sources. List those instead.")
            for name in sorted(set(names) - set(independent_names)):
                raise ConfigError(f"{key}: {name!r} is not an input. {suggest_name(name, independent_names)}")
        for name in sorted(set(self.responses) & set(find_sources(derived.keys() & pipeline.inputs, derived))):
            raise ConfigError(f"data.responses: an input is derived from {name!r}. Leave that input out.")
        for column in pipeline.input_columns:
            if column.name in self.responses and column.name in self.manipulated:
                raise ConfigError(f"{column.name!r} is in both data.manipulated and data.responses. Keep one.")
            if column.name in self.responses and column.categories:
                raise ConfigError(f"data.responses: {column.name!r} holds labels, but a response must be numeric.")
        if set(self.responses) == set(pipeline.inputs):
            raise ConfigError("data.responses lists every input. Leave out those that the responses react to.")

    def _fit_response(self, name: str, values: np.ndarray, drivers: Columns, signals: Signals) -> ResponseModel:
        linear_terms, squares, further_terms = self._list_terms(drivers, signals)
        candidates = linear_terms + squares + further_terms
        is_segment_start = signals.timeline.rows_before == 0
        history = compute_valid_history(np.column_stack([values, *drivers.values()]), is_segment_start)
        if np.sum(history >= 0) < _MIN_ROW_COUNT:
            raise ConfigError(
                f"data.responses: fewer than {_MIN_ROW_COUNT} training rows have {name!r} and all other inputs. "
                "Raise data.max_fill, or leave out the inputs that are mostly empty."
            )
        products = np.column_stack([multiply_factors(factors, drivers) for factors in candidates])
        # The squares help to select the length, as a response with a peak may have no linear part.
        fit = fit_distributed_lags(products, values, history, len(linear_terms), len(linear_terms + squares))
        terms = [
            Term(factors=candidates[index], weights=weights.tolist())
            for index, weights in zip(fit.term_indices, fit.weights, strict=True)
        ]
        return ResponseModel(
            name=name,
            intercept=fit.intercept,
            terms=terms,
            residual_sd=fit.residual_sd,
            standard_error=fit.standard_error,
        )

    def _list_terms(self, drivers: Columns, signals: Signals) -> tuple[list[list[Factor]], ...]:
        """Return the linear terms, the squares of the manipulated inputs, and further powers and interactions."""
        factors: list[Factor] = []
        for name in drivers:
            categories = signals.inputs[name].categories
            factors += [(name, label) for label in range(len(categories))] if categories else [(name, None)]
        # A polynomial's degree must stay below the input's number of distinct values.
        max_powers: dict[Factor, int] = {
            (name, label): min(_MAX_POWER, len(np.unique(drivers[name][np.isfinite(drivers[name])])) - 1)
            for name, label in factors
            if label is None and name in (self.manipulated or drivers)
        }
        powers = [[f] * power for power in range(2, _MAX_POWER + 1) for f in max_powers if power <= max_powers[f]]
        interactions = [
            [first, second]
            for first, second in product(max_powers, factors)
            if second not in max_powers or factors.index(first) < factors.index(second)
        ]
        squares = [term for term in powers if len(term) == 2 and self.manipulated]
        further_terms = sorted(powers[len(squares) :] + interactions, key=len)[:_MAX_FURTHER_TERM_COUNT]
        return [[factor] for factor in factors], squares, further_terms

    def check(self, pipeline: Pipeline) -> None:
        for model in self.response_models:
            names = {model.name, *(name for term in model.terms for name, _ in term.factors)}
            if not names <= set(pipeline.inputs) or len({len(term.weights) for term in model.terms}) > 1:
                raise ValueError(f"the model of {model.name!r} needs known inputs, and terms of equal length")

    def get_response_models(self) -> list[ResponseModel]:
        return self.response_models
