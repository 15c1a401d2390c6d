"""Tuning a rival model on the validation folds, and fitting it. Like `fit_ensemble`, it sees no test label."""

import math
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from itertools import product
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import ThreadpoolController

from psoreg.comparison.rivals import RIVALS
from psoreg.config import Choices, get_bounding_values
from psoreg.config.plan import Plan
from psoreg.data.samples import Fold, TrainingSet, gather_windows, subsample_rows
from psoreg.fitting.budget import CostEstimate
from psoreg.fitting.fitness import compute_fitness
from psoreg.fitting.space import Settings
from psoreg.network.ensemble import Array, Ensemble
from psoreg.network.loss import compute_loss
from psoreg.workers import Workers

_MAX_TUNED_OUTPUT_COUNT = 4  # where each output needs its own model, tuning uses only this many
_MAX_INPUT_COUNT = 600  # as for ridge, a longer window is tried only while it stays below this
_MAX_VALUE_COUNT = 50_000_000
_MAX_SECONDS = 4 * 3600
_PROCESS_BYTES = 600_000_000


@dataclass(frozen=True, slots=True, eq=False)
class _ScaledModel:
    """One fitted model, with the scaling of its inputs and outputs."""

    model: Callable[[np.ndarray], np.ndarray]
    outputs: list[int]
    x_scaling: tuple[np.ndarray, np.ndarray]
    y_scaling: tuple[np.ndarray, np.ndarray]


class RivalModel(Ensemble):
    """An ensemble with a rival's fitted `parts` instead of networks. Parts that share an output are averaged."""

    parts: list[Any]
    is_flat: bool
    window: int
    persistence: Array
    """[features, outputs]: the parts learn the labels minus the newest row times this matrix."""

    def _get_part_shapes(self) -> list[tuple[int, ...]]:
        return [(self.window, *self.persistence.shape)]

    def _sum_parts(self, windows: np.ndarray, dtype: type) -> tuple[np.ndarray, np.ndarray]:
        total = np.zeros((len(windows), self.persistence.shape[1]))
        count = np.zeros(self.persistence.shape[1])
        with _import_backend(not self.is_flat)[1].limit(limits=1):
            for part in self.parts:
                inputs = _standardize_windows(windows, part.x_scaling, self.is_flat)
                outputs = part.model(inputs).reshape(len(windows), -1)
                total[:, part.outputs] += part.y_scaling[0] + part.y_scaling[1] * outputs
                count[part.outputs] += 1
        total = windows[:, -1] @ self.persistence + total / count.clip(1)
        return total, np.zeros(total.shape)


class TunedRival(NamedTuple):
    model: RivalModel
    out_of_fold: np.ndarray
    """As in `FitResult`; filled only where measurements may correct the model, whose filters are chosen on it."""
    selected: Settings
    trainings: int


@dataclass(frozen=True, slots=True, eq=False)
class RivalTuner:
    """One rival on one training set."""

    name: str
    plan: Plan
    data: TrainingSet
    needs_out_of_fold: bool = False
    """Whether out-of-fold predictions are needed, to correct by measurements or to find the mean of a logarithm."""

    @property
    def grids(self) -> list[dict[str, list[Any]]]:
        """The rival's own grids, after those for the window and for learning the change from the newest target."""
        rival = RIVALS[self.name]
        setting = self.plan.search_space.get("window.length", 1)
        bounds = get_bounding_values(setting)
        lengths = (
            np.array(bounds) if isinstance(setting, Choices) else np.geomspace(min(bounds), max(bounds), 6).round()
        )
        max_length = (
            self.data.max_window_length
            if rival.is_recurrent
            else max(min(bounds), _MAX_INPUT_COUNT // self.data.x.shape[1])
        )
        candidate_lengths = sorted({min(int(length), max_length) for length in lengths})
        median_length = candidate_lengths[len(candidate_lengths) // 2]
        length_grid = {"window.length": sorted(candidate_lengths, key=lambda length: length != median_length)}
        return [
            {"from_newest": [False] if self.data.persistence_weights is None else [False, True]},
            length_grid,
            *rival.grids,
        ]

    @property
    def folds(self) -> list[Fold]:
        return self.data.folds[-RIVALS[self.name].max_tuning_fold_count :]

    @property
    def final_folds(self) -> list[Fold]:
        """The rows that the chosen settings are fitted on: each validation fold's if needed, and then all."""
        if RIVALS[self.name].stops_early:
            return self.data.folds
        return [
            *(self.data.folds if self.needs_out_of_fold else ()),
            Fold(self.data.row_indices, self.data.row_indices[:1]),
        ]

    def get_output_groups(self, is_tuning: bool) -> list[list[int]]:
        """Return the outputs that each model of a candidate learns."""
        rival = RIVALS[self.name]
        is_valid = ~np.isnan(self.data.bands[0, self.data.row_indices])
        outputs = list(range(is_valid.shape[1]))
        if rival.is_recurrent or (
            rival.is_multi_output and (is_valid.all(axis=1).sum() >= 0.9 * is_valid.sum(axis=0)).all()
        ):
            return [outputs]
        if is_tuning:
            outputs = np.unique(np.linspace(0, outputs[-1], _MAX_TUNED_OUTPUT_COUNT).astype(int)).tolist()
        return [[output] for output in outputs]

    def estimate_cost(self) -> CostEstimate:
        """Return the cost on one worker."""
        rival = RIVALS[self.name]
        row_count, input_count = self._get_problem_size()
        candidate_count = 1 + sum(math.prod(map(len, grid.values())) - 1 for grid in self.grids)
        tuning_fit_count = candidate_count * len(self.folds) * len(self.get_output_groups(is_tuning=True))
        final_fit_count = len(self.final_folds) * len(self.get_output_groups(is_tuning=False))
        tuning_seconds = rival.estimate_seconds(min(row_count, rival.max_tuning_row_count), input_count)
        final_seconds = rival.estimate_seconds(row_count, input_count)
        seconds = tuning_fit_count * tuning_seconds + final_fit_count * final_seconds
        memory_bytes = _PROCESS_BYTES + 32 * row_count * (input_count + row_count * rival.has_kernel_matrix)
        return CostEstimate(tuning_fit_count + final_fit_count, seconds, memory_bytes)

    def get_skip_reason(self) -> dict[str, Any] | None:
        """Return why the rival cannot take part, if so: a `reason`, and the size of the task."""
        row_count, input_count = self._get_problem_size()
        size = {"samples": row_count, "inputs": input_count, "outputs": self.data.bands.shape[2]}
        if self.plan.task.is_simulation:
            return {"reason": "free-run", **size}
        max_row_count = min(RIVALS[self.name].max_row_count, _MAX_VALUE_COUNT // input_count)
        if row_count > max_row_count or self.estimate_cost().seconds > _MAX_SECONDS:
            return {"reason": "size", **size}
        return None

    def _get_problem_size(self) -> tuple[int, int]:
        length = max(self.grids[1]["window.length"])
        return min(len(self.data.row_indices), self.plan.max_final_row_count), length * self.data.x.shape[1]


def fit_rival(tuning: RivalTuner, workers: Workers, on_progress: Callable[[float], None]) -> TunedRival:
    """Search the grids one after the other, and fit the best settings. `on_progress` gets the completed fraction."""
    best_settings = {key: values[0] for grid in tuning.grids for key, values in grid.items()}
    output_groups = tuning.get_output_groups(is_tuning=True)
    max_training_count = tuning.estimate_cost().trainings
    training_count = 0

    def run_jobs(function: Callable, jobs: list) -> Iterator:
        nonlocal training_count
        for result in workers.map(function, tuning, jobs):
            training_count += 1
            on_progress(training_count / max_training_count)
            yield result

    trials: list[tuple[float, Settings]] = []
    for grid in tuning.grids:
        candidates = [best_settings | dict(zip(grid, values, strict=True)) for values in product(*grid.values())]
        if len(candidates) > 1:
            new_candidates = [settings for settings in candidates if not trials or settings != best_settings]
            jobs = list(product(new_candidates, tuning.folds, output_groups))
            shape = len(new_candidates), -1, len(output_groups)
            errors = np.reshape(list(run_jobs(_compute_validation_loss, jobs)), shape)
            losses = np.fmin(errors.mean(axis=2), np.inf).tolist()
            trials += [
                (compute_fitness(loss, tuning.plan), settings)
                for loss, settings in zip(losses, new_candidates, strict=True)
            ]
            best_settings = min(trials, key=lambda pair: pair[0])[1]
    data = tuning.data
    output_groups = tuning.get_output_groups(is_tuning=False)
    parts = list(run_jobs(_fit_final, list(product([best_settings], tuning.final_folds, output_groups))))
    out_of_fold = np.full(data.y.shape, np.nan)
    for fold_index, fold in enumerate(data.folds if tuning.needs_out_of_fold else ()):
        fold_parts = parts[fold_index * len(output_groups) : (fold_index + 1) * len(output_groups)]
        out_of_fold[fold.held_out_rows] = _build_model(tuning, best_settings, fold_parts).predict(
            data.x, fold.held_out_rows
        )
    final_parts = parts if RIVALS[tuning.name].stops_early else parts[-len(output_groups) :]
    return TunedRival(_build_model(tuning, best_settings, final_parts), out_of_fold, best_settings, training_count)


_Job = tuple[Settings, Fold, list[int]]


def _compute_validation_loss(tuning: RivalTuner, job: _Job) -> float:
    settings, fold, outputs = job
    model = _build_model(tuning, settings, [_fit_part(tuning, job, RIVALS[tuning.name].max_tuning_row_count)])
    row_indices = subsample_rows(fold.held_out_rows, 4096)
    errors = (model.predict(tuning.data.x, row_indices) - tuning.data.y[row_indices])[:, outputs]
    is_valid = ~np.isnan(tuning.data.y[row_indices][:, outputs])
    return compute_loss(errors[is_valid], tuning.plan.task.metric)


def _fit_final(tuning: RivalTuner, job: _Job) -> _ScaledModel:
    return _fit_part(tuning, job, tuning.plan.max_final_row_count)


def _build_model(tuning: RivalTuner, settings: Settings, parts: list[_ScaledModel]) -> RivalModel:
    data = tuning.data
    persistence = (
        data.persistence_weights if settings["from_newest"] else np.zeros((data.x.shape[1], data.bands.shape[2]))
    )
    is_flat = not RIVALS[tuning.name].is_recurrent
    return RivalModel(parts=parts, is_flat=is_flat, window=settings["window.length"], persistence=persistence)


def _fit_part(tuning: RivalTuner, job: _Job, max_row_count: int) -> _ScaledModel:
    settings, fold, outputs = job
    rival = RIVALS[tuning.name]
    data = tuning.data
    template = _build_model(tuning, settings, [])
    labels = (data.y - data.x @ template.persistence)[:, outputs]
    is_usable = (np.any if rival.is_recurrent else np.all)(~np.isnan(labels), axis=1)
    train_indices = subsample_rows(fold.train_rows[is_usable[fold.train_rows]], max_row_count)
    if len(train_indices) < 2:  # a rare target may have no value in this fold
        train_indices = subsample_rows(np.flatnonzero(is_usable), max_row_count).repeat(2)
    validation_indices = (
        subsample_rows(fold.held_out_rows[is_usable[fold.held_out_rows]], 1024)
        if is_usable[fold.held_out_rows].any()
        else train_indices[:1024]
    )
    x_scaling = _fit_scaling(data.x[train_indices])
    y_scaling = _fit_scaling(labels[train_indices])

    def build_arrays(row_indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        y = (labels[row_indices] - y_scaling[0]) / y_scaling[1]
        x = _standardize_windows(gather_windows(data.x, row_indices, template.length), x_scaling, template.is_flat)
        return x, y[:, 0] if template.is_flat and len(outputs) == 1 else y

    backend, thread_controller = _import_backend(rival.is_recurrent)
    fit_model = getattr(backend, f"fit_{tuning.name}")
    hyperparameters = {key: settings[key] for grid in rival.grids for key in grid}
    seed = tuning.plan.seed % 2**32
    # Warnings are ignored, since the validation error shows a poor fit.
    with thread_controller.limit(limits=1), warnings.catch_warnings(action="ignore"):
        model = fit_model(*build_arrays(train_indices), build_arrays(validation_indices), seed, **hyperparameters)
    return _ScaledModel(model, outputs, x_scaling, y_scaling)


@cache
def _import_backend(is_recurrent: bool) -> tuple[ModuleType, ThreadpoolController]:
    """Import the models, and then find the thread pools that came with them: each worker has one core."""
    return import_module(f"psoreg.comparison.{'recurrent' if is_recurrent else 'regressors'}"), ThreadpoolController()


def _fit_scaling(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The grids are meant for z-scores, regardless of `normalize`."""
    masked_values = np.ma.masked_invalid(values.astype(float))
    sd = masked_values.std(axis=0).filled(0)
    return masked_values.mean(axis=0).filled(0), np.where(sd > 1e-9, sd, 1)


def _standardize_windows(rows: np.ndarray, scaling: tuple[np.ndarray, np.ndarray], is_flat: bool) -> np.ndarray:
    rows = (rows - scaling[0]) / scaling[1]
    return rows.reshape(len(rows), -1) if is_flat else rows
