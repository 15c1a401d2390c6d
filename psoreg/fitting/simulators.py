"""Choosing by validation between the two models of a simulation: the state-space Elman network and the NARX model."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from psoreg.config.plan import Plan
from psoreg.data.samples import TrainingSet
from psoreg.fitting.budget import estimate_stage_seconds
from psoreg.fitting.search_log import Progress
from psoreg.fitting.state_space import select_folds
from psoreg.model.fit_result import FitResult
from psoreg.network.loss import compute_loss


def fit_best_simulator(
    plan: Plan,
    training: TrainingSet,
    fit_plan: Callable[..., FitResult],
    on_progress: Callable[[Progress], None] | None,
) -> FitResult:
    """`fit_plan` takes a plan and `on_progress`. The result has the better model's tables, and the cost of both."""
    plans = plan.list_alternatives()
    seconds = np.cumsum([0, *(sum(estimate_stage_seconds(each, training).values()) for each in plans)])

    def fit_alternative(index: int, **options: None) -> FitResult:
        def report_progress(progress: Progress) -> None:
            if on_progress:
                fraction = np.interp(index + progress.completed_fraction, range(len(seconds)), seconds / seconds[-1])
                on_progress(replace(progress, completed_fraction=float(fraction)))

        return fit_plan(plans[index], on_progress=report_progress, **options)

    state_space = fit_alternative(0)
    dynamics = state_space.ensemble.get_dynamics()
    if dynamics and any(dynamics.is_integrating):  # a NARX model cannot hold a level exactly
        return state_space
    # The journal lacks a round that the time limit interrupted, so later rounds would be replayed in its place.
    results = [state_space, fit_alternative(1, record_round=None) if state_space.timed_out else fit_alternative(1)]

    def compute_log_loss(result: FitResult) -> float:
        errors = np.nan_to_num(result.out_of_fold - training.y)
        losses = [compute_loss(errors[fold.held_out_rows], plan.task.metric) for fold in select_folds(training)]
        return float(np.log(np.array(losses) + 1e-30).mean())

    return replace(
        min(results, key=compute_log_loss),
        training_count=sum(result.training_count for result in results),
        epoch_count=sum(result.epoch_count for result in results),
        timed_out=any(result.timed_out for result in results),
    )
