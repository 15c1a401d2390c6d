"""Predicted and measured values, and the locations of their rows in the data."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from psoreg.data.angles import align_angles
from psoreg.evaluation.metrics import Scores, compute_forecast_metrics, compute_interval_metrics, compute_metrics
from psoreg.evaluation.naive_errors import compute_naive_errors
from psoreg.files.records import Records
from psoreg.pipeline.dataset import Dataset
from psoreg.pipeline.pipeline import Pipeline


@dataclass(frozen=True, slots=True, eq=False)
class Forecasts:
    row_indices: np.ndarray
    actual: np.ndarray
    """[rows, steps, targets], in the data's units; NaN where nothing was measured."""
    predicted: np.ndarray
    targets: list[str]
    is_binary: bool
    naive_errors: np.ndarray | None = None
    """[all rows of the data, targets]: the denominators of MASE. None unless the model is a regression on a series."""
    limits: np.ndarray | None = None
    """[2, rows, steps, targets]: the lower and upper limits of the intervals, if these are scored."""
    level: float = np.nan
    is_angle: np.ndarray | None = None
    """[targets], if any is in degrees. Its predictions are then the equivalents nearest to the measured values."""

    @classmethod
    def from_predictions(cls, dataset: Dataset, row_indices: np.ndarray, predicted: np.ndarray) -> "Forecasts":
        """Pair `predicted` [rows, steps * targets], in the data's units, with the labels."""
        actual = dataset.labels[row_indices]
        return cls.from_arrays(dataset.pipeline, row_indices, actual, predicted, compute_naive_errors(dataset))

    @classmethod
    def from_arrays(
        cls,
        pipeline: Pipeline,
        row_indices: np.ndarray,
        actual: np.ndarray,
        predicted: np.ndarray,
        naive_errors: np.ndarray | None,
    ) -> "Forecasts":
        shape = len(row_indices), pipeline.steps, len(pipeline.targets)
        return cls(
            row_indices,
            actual.reshape(shape),
            predicted.reshape(shape),
            pipeline.targets,
            pipeline.is_binary,
            naive_errors,
            is_angle=np.isin(pipeline.targets, pipeline.angle_targets) if pipeline.angle_targets else None,
        ).with_predictions(predicted.reshape(shape))

    def with_predictions(self, predicted: np.ndarray) -> "Forecasts":
        if self.is_angle is not None:
            predicted = np.where(
                self.is_angle & ~np.isnan(self.actual), align_angles(predicted, self.actual), predicted
            )
        return replace(self, predicted=predicted)

    def with_interval(self, limits: list[np.ndarray], level: float) -> "Forecasts":
        """Add the lower and upper `limits`, each [rows, steps * targets]."""
        ends = np.reshape(limits, (2, *self.predicted.shape))
        if self.is_angle is not None:
            centers = ends.mean(axis=0)
            ends = ends + self.is_angle * (align_angles(centers, self.predicted) - centers)
        return replace(self, limits=ends, level=level)

    @property
    def residuals(self) -> np.ndarray:
        return self.actual - self.predicted

    def take_rows(self, indices: np.ndarray | slice, steps: slice = slice(None)) -> "Forecasts":
        return replace(
            self,
            row_indices=self.row_indices[indices],
            actual=self.actual[indices, steps],
            predicted=self.predicted[indices, steps],
            limits=None if self.limits is None else self.limits[:, indices, steps],
        )

    def get_observed_pairs(self, step: int, target: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the indices, measured values and predicted values of the predicted rows that have a measurement."""
        actual = self.actual[:, step, target]
        predicted = self.predicted[:, step, target]
        is_measured = ~np.isnan(actual)
        return self.row_indices[is_measured] + step, actual[is_measured], predicted[is_measured]

    def get_measured_mask(self, target: int) -> np.ndarray:
        """Return a mask of the rows that have a measurement at any step."""
        return ~np.isnan(self.actual[..., target]).all(axis=1)

    def compute_losses(self, target: int) -> np.ndarray:
        """Return each row's squared errors, summed over its measured steps."""
        return np.nansum(self.residuals[..., target] ** 2, axis=1)

    def compute_target_metrics(self, target: int) -> Scores:
        return compute_metrics(
            self.actual[..., target].ravel(), self.predicted[..., target].ravel(), binary=self.is_binary
        )

    def compute_all_metrics(self) -> dict[str, Scores]:
        """Return each target's metrics, with the forecast metrics that apply."""
        return {
            name: self.compute_target_metrics(target) | self._compute_forecast_metrics(target)
            for target, name in enumerate(self.targets)
        }

    def _compute_forecast_metrics(self, target: int) -> Scores:
        scores: Scores = {}
        actual = self.actual[..., target]
        predicted = self.predicted[..., target]
        if self.naive_errors is not None:
            naive_errors = np.broadcast_to(self.naive_errors[self.row_indices, target, None], actual.shape)
            scores |= compute_forecast_metrics(actual, predicted, naive_errors)
        if self.limits is not None:
            lower, upper = self.limits[..., target]
            scores |= compute_interval_metrics(actual, predicted, lower, upper, self.level)
        return scores


def get_error_overlap(dataset: Dataset) -> int | None:
    """Return the number of rows over which forecast errors overlap, or None if the rows are independent."""
    if window := dataset.pipeline.window:
        return max(1, window.horizon + window.steps - 1)
    return 1 if dataset.is_series or dataset.records.groups is not None else None


def count_cases(dataset: Dataset, row_indices: np.ndarray) -> int:
    return len(pd.unique(dataset.split.case_ids[row_indices]))


def aggregate_by_case(dataset: Dataset, row_indices: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Aggregate `values`, one per row, to one per independent case, in time order and with the same mean.

    Replicates, or sites on one day, would otherwise count as separate evidence in a significance test.
    """
    totals = pd.Series(values).groupby(dataset.split.case_ids[row_indices]).sum().to_numpy()
    return totals * len(totals) / len(values)


def get_row_locations(source: Dataset | Records, row_indices: np.ndarray) -> pd.DataFrame:
    """Return the data `row` of each index, and its `time`, `group` and `file` where the data has them."""
    records = source if isinstance(source, Records) else source.records
    files = records.files if len(records.files.categories) > 1 else None
    times = None if records.times is None else records.get_local_times()
    columns = {"row": records.row_numbers, "time": times, "group": records.groups, "file": files}
    return pd.DataFrame({name: values[row_indices] for name, values in columns.items() if values is not None})
