"""Deciding by validation which candidate transforms a model gets, and whether a forecast has a seasonal baseline."""

from dataclasses import replace

import numpy as np
import pandas as pd

from psoreg.config.plan import Plan
from psoreg.data.sentinels import mask_cells
from psoreg.fitting.fit import fit_ensemble
from psoreg.fitting.ridge import fit_ridge_baseline
from psoreg.network.loss import ERROR_EXPONENTS
from psoreg.pipeline.dataset import Dataset, build_samples
from psoreg.pipeline.signals import Signals
from psoreg.pipeline.stage import Stage
from psoreg.training.build import build_pipeline, groups_recur
from psoreg.training.calibration import with_mean_factors
from psoreg.training.recipe import Candidate, fit_transforms
from psoreg.workers import Workers

MIN_GAIN = 0.03
"""The fraction of the RMSE that a change must save."""
_BLOCK_COUNT = 6
PROBE_SETTINGS = {
    "network.hidden": 12,
    "network.hidden2": 0,
    "network.activation": "tanh",
    "network.linear_path": True,
    "trainer.algorithm": "lbfgs",
    "trainer.weight_decay": 1e-4,
}


def select_transforms(plan: Plan, dataset: Dataset, workers: Workers) -> Dataset:
    """Try the recipe's candidates one after the other, and return the dataset with those that help."""
    recipe = build_pipeline(plan.task, dataset.pipeline)
    selected: list[Candidate] = []
    errors = None
    for candidate in recipe.transforms:
        if not (isinstance(candidate, Candidate) and candidate.precondition(dataset)):
            continue
        trial = _refit_transforms(dataset, recipe.get_transforms([*selected, candidate]))
        trial_errors = None
        if candidate.is_judged_by_likelihood:
            # A long series must also show a gain.
            is_selected = _compute_deviance(trial) < _compute_deviance(dataset)
            is_selected = is_selected and not validates_better((plan, dataset), (plan, trial), -MIN_GAIN)
        else:
            errors = _run_probe(plan, dataset, workers) if errors is None else errors
            trial_errors = _run_probe(plan, trial, workers)
            gains = (errors - trial_errors).groupby(level=0).mean()
            is_selected = gains.mean() - gains.sem() > MIN_GAIN  # a gain in one block of rows alone is chance
        if is_selected:
            selected.append(candidate)
            dataset = trial
            errors = trial_errors
    return dataset


def _refit_transforms(dataset: Dataset, stages: list[Stage]) -> Dataset:
    source = dataset.source
    inliers = mask_cells(source.records, dataset.outliers)
    signals = Signals(fit_transforms(dataset.pipeline, stages, inliers, source.is_training), dataset.records)
    return replace(dataset, signals=signals, samples=build_samples(signals, source.take_cells(dataset.outliers))[0])


def _run_probe(plan: Plan, dataset: Dataset, workers: Workers) -> pd.Series:
    """Return the log of a small network's validation RMSE or MAE in the data's units, by block, group and output."""
    length = {"window.length": min(8, dataset.split.max_window_length)} if plan.task.window else {}
    probe = replace(
        plan.disable_search(),
        search_space=PROBE_SETTINGS | length,
        initializer="gentle",
        sparse=True,
        max_final_row_count=2000,
    )
    outputs = fit_ensemble(replace(probe, final_epochs=200, patience=200), dataset.training, workers).out_of_fold
    rows = np.flatnonzero(~np.isnan(outputs).all(axis=1))
    pipeline = dataset.pipeline
    if plan.task.metric == "rmse":
        pipeline = with_mean_factors(dataset.signals, rows, outputs[rows], dataset.samples.y[rows])
    predicted = dataset.signals.with_pipeline(pipeline).select(rows).decode(outputs[rows])
    exponent = ERROR_EXPONENTS[plan.task.metric]
    losses = pd.DataFrame(np.abs(predicted - dataset.labels[rows]) ** exponent)
    groups = dataset.records.groups if groups_recur(dataset) else None
    group_codes = 0 * rows if groups is None else groups.codes[rows]
    blocks = _BLOCK_COUNT * pd.Series(rows).groupby(group_codes).rank(pct=True).to_numpy() // (1 + 1e-9)
    return np.log(losses.groupby([blocks, group_codes]).mean() + 1e-300).stack() / exponent


def _compute_deviance(dataset: Dataset) -> float:
    """Return the negative log-likelihood of the baseline forecast's errors, in the data's units (Box and Cox 1964)."""
    rows = dataset.split.train_rows
    batch = dataset.signals.select(rows)
    labels = dataset.labels[rows]
    targets = dataset.pipeline.targets
    deviance = 0.0
    for index, name in enumerate(targets):
        values = labels[:, index :: len(targets)]
        step = 1e-6 * np.nanstd(values)
        slopes = (batch.transform_column(name, values + step) - batch.transform_column(name, values)) / step
        encoded_slopes = (batch.encode(labels + step) - batch.encode(labels))[:, index :: len(targets)] / step
        errors = dataset.samples.y[rows, index :: len(targets)] * slopes / encoded_slopes  # in transformed units
        spreads = np.nanmean(np.abs(errors - np.nanmean(errors, axis=0)), axis=0)
        deviance += float(np.sum(np.log(spreads + 1e-300) - np.nanmean(np.log(slopes), axis=0)))
    return deviance


def validates_better(first: tuple[Plan, Dataset], second: tuple[Plan, Dataset], min_gain: float) -> bool:
    """Whether ridge does better on the first dataset, on the rows that both forecast, beyond chance and `min_gain`."""
    errors = np.array([_compute_ridge_errors(*first), _compute_ridge_errors(*second)])
    is_shared = np.isfinite(errors).all(axis=0)
    first_totals, second_totals = np.where(is_shared, errors, 0).sum(axis=(1, 2)) + 1e-300
    chance = 2 * is_shared.shape[1] / max(1, is_shared.any(axis=(1, 2)).sum())  # overlapping forecasts are correlated
    error_ratios = (first_totals / second_totals) ** (1 / ERROR_EXPONENTS[first[0].task.metric])
    return bool(error_ratios.mean() < 1 - min_gain - chance)


def _compute_ridge_errors(plan: Plan, dataset: Dataset) -> np.ndarray:
    """Return ridge's squared or absolute out-of-fold errors [rows, steps, targets] in the data's units."""
    outputs = np.full(dataset.labels.shape, np.nan)
    outputs[: len(dataset.training.x)] = fit_ridge_baseline(plan, dataset.training).out_of_fold
    errors = dataset.signals.select().decode(outputs) - dataset.labels
    return np.abs(errors.reshape(len(errors), dataset.pipeline.steps, -1)) ** ERROR_EXPONENTS[plan.task.metric]
