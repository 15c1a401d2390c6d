"""Widening the interval while a target's newest measurement is overdue."""

import numpy as np

from psoreg.pipeline.curve import Curve
from psoreg.pipeline.pipeline import Pipeline
from psoreg.pipeline.signals import Batch, Predictions
from psoreg.pipeline.stage import Stage
from psoreg.pipeline.stream import Stream


class StalenessInflation(Stage):
    curves: list[Curve]
    """For each target, the factor by the rows that its measurement is overdue."""

    def check(self, pipeline: Pipeline) -> None:
        if len(self.curves) != len(pipeline.targets):
            raise ValueError(f"expected {len(pipeline.targets)} curves, found {len(self.curves)}")

    def apply(self, predictions: Predictions, rows: np.ndarray) -> None:
        signals = predictions.signals
        predictions.is_stale = np.zeros((len(predictions.features), len(self.curves)), bool)
        for index, (target, curve) in enumerate(zip(signals.pipeline.target_columns, self.curves, strict=True)):
            factors = curve.interpolate(signals.compute_staleness(target)[rows])
            predictions.half_widths[rows, index :: len(self.curves)] *= factors[:, None]
            predictions.is_stale[rows, index] = factors > 1

    def predict(self, batch: Batch) -> None:
        if batch.staleness is not None:
            factors = [curve.interpolate(batch.staleness) for curve in self.curves]
            batch.half_widths = batch.half_widths * np.tile(factors, batch.pipeline.steps)

    def step(self, batch: Batch, stream: Stream) -> None:
        pairs = zip(self.curves, batch.pipeline.target_columns, strict=True)
        by_target = np.column_stack([curve.interpolate(stream.compute_staleness(target)) for curve, target in pairs])
        factors = np.tile(by_target, batch.pipeline.steps)
        batch.half_widths = batch.half_widths * factors
        batch.is_stale = factors > 1
