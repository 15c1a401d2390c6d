"""From a fitted regressor to a whole model. The networks, ridge and the rival models all become one here."""

from dataclasses import replace

import numpy as np

from psoreg.config.plan import Plan
from psoreg.fitting.ridge import fit_ridge_baseline
from psoreg.model.model import Model
from psoreg.model.trained import TrainedModel
from psoreg.network.ensemble import Ensemble, OutputClipper
from psoreg.pipeline.dataset import Dataset
from psoreg.training.build import build_pipeline
from psoreg.training.calibration import Calibration
from psoreg.workers import Workers


def assemble_model(
    plan: Plan,
    dataset: Dataset,
    ensemble: Ensemble,
    out_of_fold: np.ndarray,
    has_intervals: bool = True,
    workers: Workers | None = None,
) -> TrainedModel:
    """Fit the stages after the regressor. They see only its `out_of_fold` outputs and the training labels."""
    recipe = build_pipeline(plan.task, dataset.pipeline)
    calibration = Calibration(dataset, ensemble, out_of_fold, plan.interval_level)
    for add_forecaster in recipe.forecasters:
        add_forecaster(calibration, plan, workers or Workers())
    for calibrate in recipe.correctors + recipe.interval_models * has_intervals:
        calibrate(calibration)
    pipeline = calibration.pipeline
    window = pipeline.window and pipeline.window.model_copy(update={"adapt": pipeline.corrects_bias})
    model = Model(**dict(pipeline) | {"window": window}, level=plan.interval_level)
    rows = calibration.rows
    predicted = calibration.signals.select(rows).decode_with_interval(
        calibration.outputs[rows], calibration.half_widths[rows]
    )
    return TrainedModel(model, rows, predicted)


def assemble_rival(plan: Plan, dataset: Dataset, ensemble: Ensemble, out_of_fold: np.ndarray) -> TrainedModel:
    """Give another regressor all that improves the networks' predictions, so that none is favoured."""
    training = dataset.training.regressor_set
    plan = replace(plan, task=replace(plan.task, has_direct_network=False))
    clipper = OutputClipper.fit(training.x[training.row_indices], training.y)
    return assemble_model(plan, dataset, ensemble.model_copy(update={"clipper": clipper}), out_of_fold, False)


def train_ridge(plan: Plan, dataset: Dataset, workers: Workers) -> TrainedModel:
    return assemble_rival(plan, dataset, *fit_ridge_baseline(plan, dataset.training, workers))
