"""Fitting the stages after the regressor, on its out-of-fold predictions."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from psoreg.config.schema import Metric
from psoreg.errors import ConfigError
from psoreg.network.ensemble import Ensemble
from psoreg.pipeline.dataset import Dataset
from psoreg.pipeline.pipeline import Pipeline
from psoreg.pipeline.schedule import MeasurementSchedule
from psoreg.pipeline.signals import Signals
from psoreg.pipeline.stage import Stage
from psoreg.pipeline.transforms import TargetTransform
from psoreg.stages.feedback import Feedback
from psoreg.stages.kalman_bias_corrector import FilterBank, KalmanBiasCorrector
from psoreg.stages.regressor import Regressor
from psoreg.stages.state_space import StateSpace
from psoreg.training.bias_correction import MIN_MEASUREMENT_COUNT, fit_filter_bank

_MAX_RESIDUAL_IN_SD = 4  # one gross residual must not decide a mean factor
_INITIAL_STATE_MEASUREMENT_COUNT = 500


class Calibration:
    """A model as it grows, and its out-of-fold results so far. Arrays are [rows, outputs], and NaN outside `rows`."""

    def __init__(self, dataset: Dataset, ensemble: Ensemble, out_of_fold: np.ndarray, level: float) -> None:
        self.dataset = dataset
        self.level = level
        self.pipeline = dataset.pipeline.with_stages([*dataset.pipeline.stages, Regressor(ensemble=ensemble)])
        self.uncorrected, self.labels = np.full((2, *dataset.samples.y.shape), np.nan)
        self.uncorrected[: len(out_of_fold)] = out_of_fold
        self.labels[: len(out_of_fold)] = dataset.training.y
        self.rows = np.flatnonzero(~np.isnan(self.uncorrected).all(axis=1))
        self.outputs = self.uncorrected
        self.half_widths = np.broadcast_to(np.nan, self.outputs.shape)
        self.absolute_errors = self.half_widths
        """Those that the interval is to cover."""
        self.residuals = self.half_widths
        """The same with their sign."""

    @property
    def signals(self) -> Signals:
        return self.dataset.signals.with_pipeline(self.pipeline)

    @cached_property
    def schedules(self) -> list[MeasurementSchedule]:
        is_measured = ~np.isnan(self.labels - self.uncorrected)
        return [self.signals.build_schedule(output, mask, True) for output, mask in enumerate(is_measured.T)]

    def append_stage(self, stage: Stage) -> None:
        self.pipeline = self.pipeline.with_stages([*self.pipeline.stages, stage])

    def replace_stage(self, old: Stage, new: Stage) -> None:
        self.pipeline = self.pipeline.with_stages([new if stage is old else stage for stage in self.pipeline.stages])


Calibrator = Callable[[Calibration], None]


def add_feedback(calibration: Calibration) -> None:
    """A state-space network carries its state forward, and any other regressor reads its own predictions."""
    *transforms, regressor = calibration.pipeline.stages
    dynamics = calibration.pipeline.ensemble.get_dynamics()
    simulator = [StateSpace(ensemble=dynamics)] if dynamics else [Feedback(), regressor]
    calibration.pipeline = calibration.pipeline.with_stages([*transforms, *simulator])


def add_bias_corrector(calibration: Calibration, is_required: bool, metric: Metric) -> None:
    """Add filters for those outputs whose validation error they lower, or with `is_required` for all."""
    features = calibration.dataset.samples.x
    rows = calibration.rows
    calibration.outputs = calibration.uncorrected.copy()
    banks: list[FilterBank | None] = []
    for output, schedule in enumerate(calibration.schedules):
        outputs = calibration.uncorrected[:, output]
        labels = calibration.labels[:, output]
        if bank := fit_filter_bank(features, outputs, labels, schedule, is_required, metric):
            calibration.outputs[rows, output] += bank.compute_corrections(schedule, features, outputs, labels, rows)
        banks.append(bank and _with_initial_state(bank, calibration, output))
    if is_required and not all(banks):
        raise ConfigError(
            f"window.adapt: true needs {MIN_MEASUREMENT_COUNT} measured values of each target in the validation rows. "
            "Add rows, or remove it."
        )
    if any(banks):
        calibration.append_stage(KalmanBiasCorrector(banks=banks))


def _with_initial_state(bank: FilterBank, calibration: Calibration, output: int) -> FilterBank:
    """Return the filters with the state that the last training rows leave. Groups have no one such state."""
    if calibration.dataset.records.groups is not None:
        return bank
    features = calibration.dataset.samples.x
    labels = calibration.labels[:, output]
    rows = np.flatnonzero(~np.isnan(labels))[-_INITIAL_STATE_MEASUREMENT_COUNT:]
    outputs = np.full(len(labels), np.nan)
    outputs[rows] = calibration.pipeline.ensemble.predict(features, rows)[:, output]
    state = bank.filter_states(features, outputs, labels, rows[None])[0, -1].astype(float)
    state[:, :2] = 0  # the smooth offset decays within a few measurements
    return bank.model_copy(update={"initial_state": state})


def fit_mean_factors(calibration: Calibration) -> None:
    rows = calibration.rows
    calibration.pipeline = with_mean_factors(
        calibration.signals, rows, calibration.outputs[rows], calibration.labels[rows]
    )


def with_mean_factors(signals: Signals, rows: np.ndarray, outputs: np.ndarray, labels: np.ndarray) -> Pipeline:
    """Return the pipeline in which each transformed target is predicted by its mean, not its median.

    This is Duan's (1983) smearing estimate from out-of-fold `outputs`, as a ratio of totals. The residuals' own mean
    is taken out first: it belongs to the folds' models, not to the final one.
    """
    pipeline = signals.pipeline
    first_transforms = {
        stage.target: stage for stage in reversed(pipeline.stages) if isinstance(stage, TargetTransform)
    }
    if not first_transforms:
        return pipeline
    batch = signals.select(rows)
    is_known = ~np.isnan(outputs + labels)
    outputs = np.nan_to_num(outputs)
    residuals = np.where(is_known, labels - outputs, 0)
    medians = batch.decode(outputs)
    slopes = is_known * (batch.decode(outputs + 1e-4) - medians)
    weights = slopes / (slopes.sum(axis=0) + 1e-300)
    residuals -= np.sum(weights * residuals, axis=0)
    limit = _MAX_RESIDUAL_IN_SD * np.sqrt(np.sum(weights * residuals**2, axis=0))
    smeared = batch.decode(outputs + residuals.clip(-limit, limit))
    factors = np.sum(is_known * np.sign(medians) * smeared, axis=0) / (
        np.sum(is_known * np.abs(medians), axis=0) + 1e-300
    )
    by_target = dict(zip(pipeline.targets, factors.clip(1).reshape(pipeline.steps, -1).T.tolist(), strict=True))
    updated = {
        id(stage): stage.model_copy(update={"mean_factors": by_target[name]})
        for name, stage in first_transforms.items()
    }
    return pipeline.with_stages([updated.get(id(stage), stage) for stage in pipeline.stages])
