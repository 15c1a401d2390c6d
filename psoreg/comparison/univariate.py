"""`--with ets,theta`: a model for each series and target, which reads only that target's past."""

from collections.abc import Callable, Iterator
from importlib.util import find_spec

import numpy as np

from psoreg.comparison.exponential_smoothing import MIN_TRAINING_VALUE_COUNT, SeriesJob, forecast_series
from psoreg.config.plan import Plan
from psoreg.errors import UsageError
from psoreg.evaluation.baselines import predict_naive, select_seasonal_period
from psoreg.evaluation.naive_errors import detect_training_periods
from psoreg.fitting.budget import CostEstimate
from psoreg.pipeline.dataset import Dataset
from psoreg.workers import Workers

UNIVARIATE_LABELS = {"ets": "ETS", "theta": "Theta"}
_MAX_TRAINING_VALUE_COUNT = 10_000  # the newest ones
_SECONDS_PER_SERIES = {"ets": 3.0, "theta": 0.05}


def check_univariate_rival(name: str, plan: Plan, dataset: Dataset) -> None:
    window = plan.task.window
    if not find_spec("statsmodels"):
        raise UsageError(f"--with {name} needs a package that is missing. Run `pip install statsmodels`.")
    if not (window and window.expects_targets and plan.task.is_chronological) or dataset.pipeline.is_binary:
        raise UsageError(
            f"--with {name} forecasts a number from its own past. It needs a series with window.target_history and a "
            "chronological split."
        )
    if not any(_generate_jobs(dataset, dataset.split.test_rows, 1)):
        raise UsageError(
            f"--with {name} is fitted to each series' own earlier rows, and no test series has "
            f"{MIN_TRAINING_VALUE_COUNT} training rows. Hold out the end of each series, as with split.test_from."
        )


def estimate_univariate_cost(name: str, dataset: Dataset, worker_count: int) -> CostEstimate:
    job_count = sum(1 for _ in _generate_jobs(dataset, _list_rows(dataset), 1))
    return CostEstimate(job_count, job_count * _SECONDS_PER_SERIES[name] / min(worker_count, job_count), 0)


def predict_univariate(
    name: str, dataset: Dataset, workers: Workers, on_progress: Callable[[float], None]
) -> tuple[np.ndarray, int]:
    """Return the forecasts, shaped like the labels, and the number of fitted series.

    A series with too few training rows gets the seasonal naive forecast, or else persistence.
    """
    pipeline = dataset.pipeline
    rows = _list_rows(dataset)
    naive = predict_naive(dataset, rows)
    predicted = np.full(dataset.labels.shape, np.nan)
    predicted[rows] = naive.get("seasonal", naive["persistence"])
    periods = [period for period in (pipeline.window.seasons if pipeline.window else []) if period > 1]
    period = select_seasonal_period(dataset, periods or detect_training_periods(dataset)) or 1
    jobs = list(_generate_jobs(dataset, rows, period))
    results = workers.map(forecast_series, name, [job for _, _, job in jobs])
    for count, ((job_rows, target, _), forecasts) in enumerate(zip(jobs, results, strict=True), 1):
        cells = job_rows, slice(target, None, len(pipeline.targets))
        predicted[cells] = np.where(np.isfinite(forecasts), forecasts, predicted[cells])
        on_progress(count / len(jobs))
    return predicted, len(jobs)


def _list_rows(dataset: Dataset) -> np.ndarray:
    return np.union1d(dataset.split.train_rows, dataset.split.test_rows)


def _generate_jobs(dataset: Dataset, rows: np.ndarray, period: int) -> Iterator[tuple[np.ndarray, int, SeriesJob]]:
    """Yield the part of `rows`, the target's index and the job, for each series that has enough training rows."""
    pipeline = dataset.pipeline
    timeline = dataset.signals.timeline
    is_start, slots = timeline.grid
    starts = np.flatnonzero(is_start)
    for target, name in enumerate(pipeline.targets):
        measured = dataset.signals.get_measured(name)
        for start, end in zip(starts, [*starts[1:], len(slots)], strict=True):
            known_rows = start + np.flatnonzero(~np.isnan(measured[start:end]))
            training_rows = known_rows[dataset.is_training[known_rows]][-_MAX_TRAINING_VALUE_COUNT:]
            if len(np.unique(slots[training_rows])) < MIN_TRAINING_VALUE_COUNT:
                continue
            first_row = training_rows[0]
            job_rows = rows[slice(*np.searchsorted(rows, [first_row + pipeline.target_lag, end]))]
            if not len(job_rows):
                continue
            values = np.full(slots[end - 1] - slots[first_row] + 1, np.nan)
            known_rows = known_rows[known_rows >= first_row][::-1]  # of rows that share a slot, the first counts
            values[slots[known_rows] - slots[first_row]] = measured[known_rows]
            origins = slots[job_rows - pipeline.target_lag, None]
            leads = (timeline.get_target_slots(job_rows, np.arange(pipeline.steps)) - origins).clip(1)
            training_count = slots[training_rows[-1]] - slots[first_row] + 1
            yield job_rows, target, SeriesJob(values, training_count, period, origins - slots[first_row], leads)
