"""A model before training: its stages in order, without their parameters."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from psoreg.config.plan import Plan
from psoreg.data.schema import Schema
from psoreg.files.records import Records
from psoreg.pipeline.dataset import Dataset
from psoreg.pipeline.pipeline import Pipeline
from psoreg.pipeline.signals import Signals
from psoreg.pipeline.stage import Stage
from psoreg.training.calibration import Calibration, Calibrator
from psoreg.workers import Workers


@dataclass(frozen=True, eq=False)
class Candidate:
    """A transform that is kept only if the validation rows are predicted better with it."""

    stage: Stage
    precondition: Callable[[Dataset], bool] = lambda dataset: True
    """Whether it is worth a trial."""
    is_judged_by_likelihood: bool = False
    """Else by a small network's validation error."""


@dataclass(frozen=True, eq=False)
class Recipe:
    transforms: list[Stage | Candidate]
    """The stages before the regressor."""
    correctors: list[Calibrator]
    """Each adds a stage that changes the prediction, from the regressor's out-of-fold errors."""
    interval_models: list[Calibrator]
    forecasters: Sequence[Callable[[Calibration, Plan, Workers], None]] = ()
    """Each trains a further model and averages it with the regressor, before the correctors. Rivals get none."""

    def get_transforms(self, selected: Iterable[Candidate] = ()) -> list[Stage]:
        """Return the transforms with just these of the candidates."""
        selected = list(selected)
        return [
            entry.stage if isinstance(entry, Candidate) else entry
            for entry in self.transforms
            if not isinstance(entry, Candidate) or entry in selected
        ]


def fit_transforms(schema: Schema, stages: list[Stage], records: Records, is_training: np.ndarray) -> Pipeline:
    """Fit each stage to what the stages before it make of the training rows."""
    pipeline = Pipeline(**{name: getattr(schema, name) for name in Schema.model_fields})
    signals = Signals(pipeline, records)
    for stage in stages:
        fitted = stage.fit(signals.with_pipeline(pipeline), is_training)
        if not fitted.is_identity:
            pipeline = pipeline.with_stages([*pipeline.stages, fitted])
    return pipeline
