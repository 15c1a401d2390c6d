"""One contender on one fold with one seed: its execution and its result."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any, Literal

import numpy as np

from psoreg.comparison.columns import build_column_forecasts
from psoreg.comparison.rivals import RIVALS
from psoreg.comparison.tuning import RivalTuner, fit_rival
from psoreg.comparison.univariate import predict_univariate
from psoreg.config.plan import Plan
from psoreg.data.samples import TrainingSet
from psoreg.evaluation.baselines import predict_naive, predict_rival
from psoreg.evaluation.evaluation import evaluate_model
from psoreg.evaluation.forecasts import Forecasts
from psoreg.evaluation.metrics import Scores
from psoreg.fitting.budget import has_settings_search
from psoreg.fitting.fit import fit_ensemble
from psoreg.fitting.ridge import fit_ridge_baseline
from psoreg.fitting.search_log import Progress
from psoreg.fitting.space import SearchSpace, Settings
from psoreg.model.fit_result import FitResult
from psoreg.model.model import Model
from psoreg.network.ensemble import Ensemble
from psoreg.pipeline.dataset import Dataset
from psoreg.pipeline.transforms import TargetTransform
from psoreg.training.assembly import assemble_model, assemble_rival
from psoreg.workers import Workers


@dataclass(frozen=True, slots=True, eq=False)
class Contender:
    name: str
    fold: int
    plan: Plan
    dataset: Dataset
    kind: Literal["search", "random", "plain", "baseline", "rival", "univariate", "column"] = "search"
    """The first three are networks; `random` is random search with the same budget."""
    label: str = ""
    """The display name, such as PSO-BP."""
    values: np.ndarray | None = None
    """A column's value in each row."""
    reference: Dataset | None = None
    """For a rival config, the first config's dataset, whose labels it is scored on."""

    @property
    def is_stochastic(self) -> bool:
        if self.kind == "rival":
            return RIVALS[self.name].is_stochastic
        return self.kind in ("search", "random", "plain")

    @property
    def tuning(self) -> RivalTuner:
        has_transform = self.dataset.pipeline.find_stage(TargetTransform) is not None
        return RivalTuner(
            self.name,
            self.plan,
            self.dataset.training.regressor_set,
            self.plan.task.allows_bias_correction or has_transform,
        )

    def describe(self) -> dict[str, Any]:
        """Return its label, and the values or the range that are tried for each searched setting."""
        searched: dict[str, Any] = {}
        if self.kind == "rival":
            searched = {
                key: sorted(values) for grid in self.tuning.grids for key, values in grid.items() if len(values) > 1
            }
        elif self.kind in ("search", "random") and has_settings_search(self.plan):
            domains = {
                key: self.plan.search_space[key].model_dump() for key in SearchSpace(self.plan.search_space).keys
            }
            searched = {key: setting.get("choices", setting) for key, setting in domains.items()}
        return {"label": self.label or self.name, "searched": searched} | (
            {"task": self.dataset.pipeline.task} if self.reference else {}
        )


@dataclass(frozen=True, slots=True, eq=False)
class ContenderResult:
    name: str
    fold: int
    repeat: int
    seed: int
    test: Forecasts
    validation: Forecasts | None
    train: dict[str, Scores]
    fit: FitResult | None
    seconds: float
    selected: Settings
    trainings: int
    is_bias_corrected: bool
    """Whether its bias was corrected online from measured targets."""
    model: Model | None = None
    """Kept only for PSO, whose inputs the report analyses."""

    @property
    def scores(self) -> dict[str, dict[str, Scores]]:
        validation = {"validation": self.validation.compute_all_metrics()} if self.validation else {}
        return {"train": self.train, **validation, "test": self.test.compute_all_metrics()}


def warm_up_workers(plan: Plan, training: TrainingSet, workers: Workers) -> None:
    """Start the workers and compile the kernel, so that the first contender's time excludes both."""
    one_epoch_plan = replace(plan.disable_search(workers.worker_count), final_epochs=1)
    fit_ensemble(one_epoch_plan, replace(training, folds=training.folds[:1]), workers)


def run_contender(
    contender: Contender, seeds: range, workers: Workers, on_progress: Callable[[int, Progress], None]
) -> list[ContenderResult]:
    """Return a result for each seed. The seed changes the search and the training, not the rows."""
    results: list[ContenderResult] = []
    for repeat, seed in enumerate(seeds, 1):
        if results and not contender.is_stochastic:
            results.append(replace(results[0], repeat=repeat, seed=seed, seconds=0, trainings=0))
        else:
            seeded_contender = replace(contender, plan=replace(contender.plan, seed=seed))
            results.append(_run_repeat(seeded_contender, repeat, workers, partial(on_progress, repeat)))
    return results


def _run_repeat(
    contender: Contender, repeat: int, workers: Workers, on_progress: Callable[[Progress], None]
) -> ContenderResult:
    name = contender.name
    kind = contender.kind
    plan = contender.plan
    dataset = contender.dataset
    start_time = time.perf_counter()
    fit_result = None
    training_count = 0
    selected: Settings = {}
    regressor: tuple[Ensemble, np.ndarray] | None = None
    if kind == "rival":
        rival, out_of_fold, selected, training_count = fit_rival(
            contender.tuning, workers, lambda completed_fraction: on_progress(Progress(name, completed_fraction, None))
        )
        regressor = rival, out_of_fold
        if by_step := dataset.training.per_step_set:
            regressor = (
                rival.model_copy(update={"feature_map": by_step.feature_map}),
                by_step.reshape_outputs(out_of_fold),
            )
    elif kind == "univariate":
        univariate, training_count = predict_univariate(
            name, dataset, workers, lambda completed_fraction: on_progress(Progress(name, completed_fraction, None))
        )
    elif name == "ridge":
        regressor = fit_ridge_baseline(plan, dataset.training, workers)
    elif kind in ("search", "random", "plain"):
        fit_result = fit_ensemble(plan, dataset.training, workers, random=kind == "random", on_progress=on_progress)
        selected = fit_result.selected_settings
        training_count = fit_result.training_count
    model = assemble_rival(plan, dataset, *regressor).model if regressor else None
    seconds = time.perf_counter() - start_time

    def build_forecasts(row_indices: np.ndarray) -> Forecasts:
        if contender.values is not None:
            return build_column_forecasts(dataset, row_indices, contender.values)
        if kind == "univariate":
            return Forecasts.from_predictions(dataset, row_indices, univariate[row_indices])
        predicted = (
            predict_rival(plan, dataset, model, row_indices) if model else predict_naive(dataset, row_indices)[name]
        )
        return Forecasts.from_predictions(dataset, row_indices, predicted)

    if fit_result:  # a network is scored as `run` scores it
        trained = assemble_model(
            plan, dataset, fit_result.ensemble, fit_result.out_of_fold, has_intervals=False, workers=workers
        )
        model = trained.model
        parts = evaluate_model(plan, dataset, fit_result, trained).parts
    else:
        parts = {"train": build_forecasts(dataset.split.train_rows), "test": build_forecasts(dataset.split.test_rows)}
    if contender.reference:
        parts = {
            part: Forecasts.from_predictions(contender.reference, forecasts.row_indices, forecasts.predicted)
            for part, forecasts in parts.items()
        }
    # No contender is given intervals, so that all have the same metrics.
    parts = {part: replace(forecasts, limits=None) for part, forecasts in parts.items()}
    scored = parts["test"], parts.get("validation"), parts["train"].compute_all_metrics()
    is_bias_corrected = bool(model and model.corrects_bias)
    return ContenderResult(
        name,
        contender.fold,
        repeat,
        plan.seed,
        *scored,
        fit_result,
        seconds,
        selected,
        training_count,
        is_bias_corrected,
        model if name == "pso" else None,
    )


def fill_missing_folds(results: dict[str, list[ContenderResult]]) -> dict[str, list[ContenderResult]]:
    """Use the simplest baseline as the seasonal forecast of each fold in which no seasonal period was detected."""
    if "mean" not in results:
        return results
    fallback_results = {
        (result.fold, result.repeat): result for result in [*results["mean"], *results.get("persistence", [])]
    }
    return {
        name: [
            replace(result, name=name)
            for result in (
                fallback_results | {(result.fold, result.repeat): result for result in contender_results}
            ).values()
        ]
        for name, contender_results in results.items()
    }


def restrict_to_common_rows(
    results: dict[str, list[ContenderResult]], with_validation: bool
) -> dict[str, list[ContenderResult]]:
    """Keep the rows that every contender could predict. A key such as window.horizon changes which those are."""
    aligned: dict[str, list[ContenderResult]] = {name: [] for name in results}
    for paired_results in zip(*results.values(), strict=True):
        tests = _intersect_rows([result.test for result in paired_results])
        validations = (
            _intersect_rows([result.validation for result in paired_results if result.validation])
            if with_validation
            else [None] * len(paired_results)
        )
        for result, test, validation in zip(paired_results, tests, validations, strict=True):
            aligned[result.name].append(replace(result, test=test, validation=validation))
    return aligned


def _intersect_rows(parts: list[Forecasts]) -> list[Forecasts]:
    row_indices = reduce(np.intersect1d, (part.row_indices for part in parts))
    return [
        part if len(part.row_indices) == len(row_indices) else part.take_rows(np.isin(part.row_indices, row_indices))
        for part in parts
    ]


def summarize_results(results: list[ContenderResult]) -> dict[str, Any]:
    """Return a contender's entry in `comparison.json`: mean and SD of each metric, its cost, and each result."""
    result_scores = [result.scores for result in results]
    fits = [result.fit for result in results if result.fit]
    return {
        "scores": {
            part: {
                target: {
                    key: dict(
                        zip(
                            ("mean", "sd"),
                            compute_mean_and_sd(scores[part][target][key] for scores in result_scores),
                            strict=True,
                        )
                    )
                    for key in metrics
                }
                for target, metrics in by_target.items()
            }
            for part, by_target in result_scores[0].items()
        },
        "adapted": any(result.is_bias_corrected for result in results),
        "cost": {
            "trainings": sum(result.trainings for result in results),
            "epochs": sum(fit_result.epoch_count for fit_result in fits),
            "seconds": round(sum(result.seconds for result in results), 3),
            "timed_out": any(fit_result.timed_out for fit_result in fits),
        },
        "results": [
            {"fold": result.fold, "repeat": result.repeat, "seed": result.seed, "selected": result.selected, **scores}
            for result, scores in zip(results, result_scores, strict=True)
        ],
    }


def compute_mean_and_sd(values: Iterable[float | None]) -> tuple[float | None, float | None]:
    valid_values = [value for value in values if value is not None]
    return float(np.mean(valid_values)) if valid_values else None, float(np.std(valid_values, ddof=1)) if len(
        valid_values
    ) > 1 else None
