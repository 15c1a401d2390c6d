"""Everything that a model is judged on. It is predicted by the code that `predict` runs."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from psoreg.config.plan import Plan
from psoreg.data.series_sample import compute_sampling_keys
from psoreg.evaluation.baselines import predict_baselines
from psoreg.evaluation.forecasts import Forecasts
from psoreg.evaluation.metrics import compute_coverage
from psoreg.model.fit_result import FitResult
from psoreg.model.forecast import Forecast
from psoreg.model.model import Model
from psoreg.model.trained import TrainedModel
from psoreg.pipeline.dataset import Dataset
from psoreg.pipeline.signals import Predictions, Signals

_MAX_TABLE_LENGTH = 170_000  # about 20 MB, unless the data itself has more rows
_SIMULATED_SEGMENT_LENGTH = 500  # of the training rows, so that their segments are simulated in parallel


@dataclass(frozen=True, slots=True, eq=False)
class Evaluation:
    plan: Plan
    dataset: Dataset
    fit: FitResult
    model: Model
    parts: dict[str, Forecasts]
    """`train`, `validation` (out of fold) and, if there are test rows, `test`."""
    baselines: dict[str, Forecasts]
    """On the same rows as `held_out`."""
    margins: np.ndarray
    """How far each interval of `held_out` reaches below and above its prediction: [2, rows, steps, targets], or NaN."""
    forecast: Forecast
    outputs: Predictions
    """For all the rows of `forecast`."""

    @property
    def scored_on(self) -> str:
        return "test" if "test" in self.parts else "validation"

    @property
    def held_out(self) -> Forecasts:
        """The rows that stand for new data."""
        return self.parts[self.scored_on]

    @property
    def signals(self) -> Signals:
        """The model's, on the dataset's rows."""
        return self.dataset.signals.with_pipeline(self.model)

    @property
    def half_widths(self) -> np.ndarray:
        """The mean half-width of the intervals of `held_out`, as [steps, targets]; NaN where there is none."""
        is_predicted = ~np.isnan(self.held_out.predicted)
        return np.where(is_predicted, self.margins, 0).mean(axis=0).sum(axis=0) / is_predicted.sum(axis=0).clip(1)

    def compute_target_coverage(self, target: int) -> float | None:
        return compute_coverage(self.held_out.residuals[..., target], *self.margins[..., target])

    def build_prediction_table(self) -> pd.DataFrame:
        """Return the content of `predictions.csv`. Of very many overlapping forecasts, only a sample has all steps."""
        forecast = self.forecast
        rows = np.flatnonzero(forecast.is_predictable)
        max_count = max(_MAX_TABLE_LENGTH, len(rows)) // self.model.steps
        origins = None
        if len(rows) > max_count:  # the newest forecast comes first, then those of the test rows
            keys = compute_sampling_keys(rows) - np.isin(rows, forecast.record_rows[self.dataset.split.test_rows])
            origins = np.union1d(rows[np.argsort(keys)[: max_count - 1]], rows[-1:])
        return forecast.build_table(self.outputs, self.model.level, split=self.dataset.split, sampled_origins=origins)


def evaluate_model(
    plan: Plan, dataset: Dataset, fit: FitResult, trained: TrainedModel, ridge: TrainedModel | None = None
) -> Evaluation:
    """Predict every row, and without `ridge` no baseline. No step before this reads a test label."""
    plan = plan.get_fitted_plan(fit.selected_settings)
    model = trained.model
    split = dataset.split
    forecast = Forecast(model, dataset.records, select_simulated_rows(plan, dataset))
    outputs = scored = forecast.predict(np.flatnonzero(forecast.is_in_horizon))
    if model.corrects_bias and any(target.spacing > 1 for target in model.target_columns):
        scored = forecast.predict(
            forecast.record_rows[np.union1d(split.train_rows, split.test_rows)], is_worst_case=True
        )

    fitted_rows = _get_fitted_rows(dataset)
    fitted = forecast.signals.select(forecast.record_rows[fitted_rows]).decode(
        scored.outputs[forecast.record_rows[fitted_rows]]
    )
    rows = trained.validation_rows
    predicted, *limits = trained.validation_predictions
    parts = {
        "train": Forecasts.from_predictions(dataset, fitted_rows, fitted),
        "validation": Forecasts.from_predictions(dataset, rows, predicted),
    }
    if len(split.test_rows):
        rows = split.test_rows
        predicted, *limits = scored.decode(forecast.record_rows[rows])
        parts["test"] = Forecasts.from_predictions(dataset, rows, predicted)
    if model.window and not model.is_binary:
        scored_part = "test" if "test" in parts else "validation"
        parts[scored_part] = parts[scored_part].with_interval(limits, model.level)
    margins = np.array([predicted - limits[0], limits[1] - predicted]).reshape(2, len(rows), model.steps, -1)
    baselines = predict_baselines(plan, dataset, rows, ridge) if ridge else {}
    return Evaluation(plan, dataset, fit, model, parts, baselines, margins, forecast, outputs)


def _get_fitted_rows(dataset: Dataset) -> np.ndarray:
    """Return the training rows, less those whose window holds an outlier that the fit did not see."""
    offsets = np.arange(dataset.split.max_window_length + dataset.pipeline.lag)
    affected = [(cells.row_indices[:, None] + offsets).ravel() for cells in dataset.source.take_cells(dataset.outliers)]
    rows = np.setdiff1d(dataset.split.train_rows, np.concatenate(affected)) if affected else dataset.split.train_rows
    return rows if len(rows) else dataset.split.train_rows


def select_simulated_rows(plan: Plan, dataset: Dataset) -> np.ndarray | None:
    """Return the rows whose targets a simulation is not shown: the test rows, and segments of the training rows."""
    if not plan.task.is_simulation:
        return None
    split = dataset.split
    period = _SIMULATED_SEGMENT_LENGTH + split.max_window_length + dataset.pipeline.lag
    return np.union1d(
        split.train_rows[np.arange(len(split.train_rows)) % period < _SIMULATED_SEGMENT_LENGTH], split.test_rows
    )
