"""The usual half-width of each output's prediction interval. Later stages scale it row by row."""

from typing import Annotated, Any

import numpy as np
from pydantic import Field

from psoreg.pipeline.pipeline import Pipeline
from psoreg.pipeline.signals import Batch, Predictions
from psoreg.pipeline.stage import Stage


class ConformalInterval(Stage):
    half_widths: list[Annotated[float, Field(ge=0)] | None]
    """In the regressor's units; None where there were too few validation rows."""

    def check(self, pipeline: Pipeline) -> None:
        if len(self.half_widths) != pipeline.output_count:
            raise ValueError(f"expected {pipeline.output_count} half-widths, found {len(self.half_widths)}")

    def apply(self, predictions: Predictions, rows: np.ndarray) -> None:
        predictions.update(rows, "half_widths", self.predict)

    def predict(self, batch: Batch) -> None:
        batch.half_widths = np.broadcast_to(np.array(self.half_widths, float), batch.outputs.shape)

    def add_export_parameters(self, parameters: dict[str, Any], pipeline: Pipeline) -> None:
        parameters["half_width"] = np.array(self.half_widths, float) * parameters["output_scale"]
