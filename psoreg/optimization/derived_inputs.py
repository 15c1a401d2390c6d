"""A search moves the sources of a derived input, and computes that input from them."""

import numpy as np

from psoreg.files.derived import derive_columns
from psoreg.model.model import Model

_UNDEFINED_DISTANCE = 10  # in training ranges, so that the novelty limit rejects a point where an input is undefined


def add_source_inputs(model: Model) -> Model:
    """Return the model with the sources of its derived inputs among its inputs. Those have no feature."""
    sources = [column for column in model.independent_columns if column.name not in model.inputs]
    return model.model_copy(update={"input_columns": [*model.input_columns, *sources]}) if sources else model


def derive_inputs(model: Model, points: np.ndarray) -> np.ndarray:
    """Return `points` [count, inputs] with each derived input computed from its sources."""
    if not model.reading.derived:
        return points
    sources = dict(zip(model.inputs, points.T, strict=True))
    categories = {column.name: column.categories for column in model.input_columns if column.categories}
    columns = derive_columns(sources, categories, model.reading)
    points = np.column_stack([columns[name] for name in model.inputs])
    far_values = [column.high + _UNDEFINED_DISTANCE * (column.high - column.low) for column in model.input_columns]
    return np.where(np.isnan(points), far_values, points)
