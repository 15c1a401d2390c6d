"""Features that are a column's value, or an indicator of one of its labels, at a lag."""

from collections.abc import Iterator
from itertools import groupby

import numpy as np

from psoreg.pipeline.pipeline import Pipeline
from psoreg.pipeline.signals import Signals
from psoreg.pipeline.stage import Feature, Stage


class LagFeatures(Stage):
    features: list[Feature]

    def check(self, pipeline: Pipeline) -> None:
        categories = {column.name: column.categories or (None,) for column in pipeline.input_columns}
        categories |= dict.fromkeys(pipeline.targets, (None,))
        for feature in self.features:
            is_target = feature.column in pipeline.targets
            if feature.category not in categories.get(feature.column, []) or is_target != (feature.role == "target"):
                raise ValueError(f"a feature of {feature.column!r} does not fit the columns")

    def get_features(self) -> list[Feature]:
        return self.features

    def compute_features(self, signals: Signals) -> Iterator[np.ndarray]:
        for name, features in groupby(self.features, key=lambda feature: feature.column):
            values = signals.select().transform_column(name, signals.get_filled(name))
            for feature in features:
                if feature.component:
                    yield getattr(np, feature.component)(np.radians(values))
                else:
                    yield encode_category(feature, values, signals)


def encode_category(feature: Feature, values: np.ndarray, signals: Signals) -> np.ndarray:
    """Return the feature's indicator for a column of label indices, or the numbers as they are."""
    if feature.category is None:
        return values
    index = (signals.inputs[feature.column].categories or []).index(feature.category)
    return np.where(np.isnan(values), np.nan, values == index)
