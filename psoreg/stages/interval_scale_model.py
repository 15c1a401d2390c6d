"""Scaling each row's interval by the noise expected there, the networks' disagreement and the novelty score."""

from typing import Annotated, Any

import numpy as np
from pydantic import Field

from psoreg.config.base import StoredModel
from psoreg.network.ensemble import Array
from psoreg.pipeline.curve import Curve
from psoreg.pipeline.pipeline import Pipeline
from psoreg.pipeline.signals import Batch, Predictions
from psoreg.pipeline.stage import Stage
from psoreg.pipeline.transforms import map_targets

_VARIANCE_WEIGHT = 4  # of an unusual variance among the networks, in the square of a half-width
_MAX_NOVELTY_FACTOR = 10


class NoiseModel(StoredModel):
    """The relative size of one target's errors: the exponential of a sum of curves."""

    by_prediction: Curve
    by_feature: list[tuple[Annotated[int, Field(ge=0)], Curve]]

    def predict(self, predicted: np.ndarray, features: np.ndarray) -> np.ndarray:
        """`predicted` is [rows, steps], in the data's units."""
        feature_terms = sum(curve.interpolate(features[:, index : index + 1]) for index, curve in self.by_feature)
        return np.exp(self.by_prediction.interpolate(predicted) + feature_terms)


class IntervalScaleModel(Stage):
    noise_models: list[NoiseModel]
    """For each target."""
    usual_variance: Array
    """For each output, the variance among the networks that few training rows exceed."""

    def check(self, pipeline: Pipeline) -> None:
        indices = [index for noise in self.noise_models for index, _ in noise.by_feature]
        if len(self.noise_models) != len(pipeline.targets) or self.usual_variance.shape != (pipeline.output_count,):
            raise ValueError("expected a noise model for each target, and a variance for each output")
        if max(indices, default=0) >= len(pipeline.sources):
            raise ValueError(f"a noise model reads feature {max(indices)}, but there are {len(pipeline.sources)}")

    def apply(self, predictions: Predictions, rows: np.ndarray) -> None:
        predictions.update(rows, "half_widths", self.predict)

    def predict(self, batch: Batch) -> None:
        targets = batch.pipeline.targets
        models = dict(zip(targets, self.noise_models, strict=True))
        noise = map_targets(
            lambda name, part: models[name].predict(part, batch.features), batch.decode(batch.outputs), targets
        )
        excess_variance = _VARIANCE_WEIGHT * np.maximum(batch.variance - self.usual_variance, 0)
        novelty_factor = np.reshape(np.clip(batch.novelty, 1, _MAX_NOVELTY_FACTOR), (-1, 1))
        batch.half_widths = np.sqrt(np.square(batch.half_widths * noise) + excess_variance) * novelty_factor

    def add_export_parameters(self, parameters: dict[str, Any], pipeline: Pipeline) -> None:
        noise = [
            {
                "inputs": np.array([index + 1 for index, _ in model.by_feature], float),
                "curves": [np.array([c.x, c.y]) for c in (model.by_prediction, *(c for _, c in model.by_feature))],
            }
            for model in self.noise_models
        ]
        parameters["widening"] = {"noise": noise, "usual": self.usual_variance, "doubt": float(_VARIANCE_WEIGHT)}
