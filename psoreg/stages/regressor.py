"""The stage that maps windows of features to outputs."""

from itertools import groupby
from typing import Any, ClassVar

import numpy as np

from psoreg.network.ensemble import CLIP_MARGIN, CLIP_SLOPE, Ensemble, Member
from psoreg.pipeline.pipeline import Pipeline
from psoreg.pipeline.signals import Batch, Predictions
from psoreg.pipeline.stage import Stage
from psoreg.pipeline.stream import Stream
from psoreg.pipeline.timeline import select_ranges


class Regressor(Stage):
    sets_outputs: ClassVar[bool] = True

    ensemble: Ensemble

    def check(self, pipeline: Pipeline) -> None:
        _, feature_count, output_count = self.ensemble.shape
        if (feature_count, output_count) != (len(pipeline.sources), pipeline.output_count):
            raise ValueError(
                f"the ensemble has {feature_count} features and {output_count} outputs, but the other stages have "
                f"{len(pipeline.sources)} and {pipeline.output_count}"
            )

    def get_ensemble(self) -> Ensemble:
        return self.ensemble

    def get_required_rows(self, predictions: Predictions, rows: np.ndarray) -> np.ndarray:
        if self.ensemble.length == 1:
            return rows
        starts = np.maximum(rows + 1 - self.ensemble.length, 0)
        return np.flatnonzero(select_ranges(starts, rows + 1, len(predictions.features)))

    def apply(self, predictions: Predictions, rows: np.ndarray) -> None:
        predictions.outputs[rows], predictions.variance[rows] = self.ensemble.predict_with_variance(
            predictions.features, rows
        )

    def predict(self, batch: Batch) -> None:
        batch.outputs, batch.variance = self.ensemble.evaluate(batch.windows)

    def step(self, batch: Batch, stream: Stream) -> None:
        batch.windows = stream.memory.keep_window(batch.features[0], self.ensemble.length, 0)[None]
        self.predict(batch)

    def add_export_parameters(self, parameters: dict[str, Any], pipeline: Pipeline) -> None:
        """Matrices are in MATLAB's orientation: units by sources."""
        layouts = enumerate(groupby(self.ensemble.members, key=lambda member: member.layout), 1)
        parameters["networks"] = [
            _describe_member(member) | {"kind": float(kind)} for kind, (_, members) in layouts for member in members
        ]
        if clipper := self.ensemble.clipper:
            ranges = {"inputs": clipper.feature_range, "spans": clipper.spans, "outputs": clipper.output_range}
            parameters["guard"] = ranges | {"margin": CLIP_MARGIN, "slope": CLIP_SLOPE}
        if linear := self.ensemble.linear:
            slopes = linear.slopes.reshape(-1, len(linear.intercept))
            parameters["linear"] = {"window": float(len(linear.slopes)), "W": slopes.T, "b": linear.intercept[:, None]}


def _describe_member(member: Member) -> dict[str, Any]:
    layout = member.layout
    layers = layout.split_layers(member.weights)
    contexts = layers[0][layout.input_count : -1].reshape(-1, layout.hidden, layout.hidden)
    network = {
        "window": float(layout.length),
        "share": member.ensemble_weight,
        "activation": layout.activation,
        "output": layout.output,
        "delays": np.array(layout.delays, dtype=float),
        "W": [layers[0][: layout.input_count].T, *(layer[:-1].T for layer in layers[1:])],
        "b": [layer[-1:].T for layer in layers],
        "U": [context.T for context in contexts],
    }
    if encoder := member.encoder:
        network["ramps"] = np.array([np.add(encoder.feature_indices, 1), encoder.centers, encoder.widths]).T
    return network if member.particle is None else network | {"particle": member.particle}
