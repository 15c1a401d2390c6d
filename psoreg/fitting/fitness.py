"""The fitness of a candidate. `score_trial` and `score_initial_weights` run in the workers."""

import math
import time
from dataclasses import dataclass
from statistics import fmean
from typing import Literal, TypedDict

import numpy as np

from psoreg.config.plan import Plan
from psoreg.data.samples import subsample_rows
from psoreg.fitting.trainer import Candidate, Job, Trainer
from psoreg.network.sign_constraints import apply_signs
from psoreg.network.training import TrainingResult


@dataclass(frozen=True, slots=True)
class Trial:
    """A candidate in one round of the search."""

    candidate: Candidate
    reference_losses: list[float]
    """For racing: the validation loss, fold by fold, of the candidate to beat. Empty if there is none."""
    deadline: float
    """It is skipped if it has not begun by this time."""


class Score(TypedDict):
    status: Literal["finished", "abandoned", "diverged", "skipped"]
    losses: list[float]
    """The validation loss of each fold that was trained."""
    trainings: int
    epochs: int


def compute_fitness(losses: list[float], plan: Plan) -> float:
    """Return a mean of the folds' losses that is less sensitive to one bad fold than the arithmetic mean."""
    if plan.task.is_chronological:  # a fold that extrapolates can be ten times worse
        return math.exp(fmean([math.log(loss + 1e-30) for loss in losses]))
    return fmean([math.sqrt(loss) for loss in losses]) ** 2


def compute_fitness_ratio(losses: list[float], reference_losses: list[float], plan: Plan) -> float:
    """Return the ratio of a candidate's fitness to the reference fitness, on the folds that it has run."""
    return compute_fitness(losses, plan) / max(compute_fitness(reference_losses[: len(losses)], plan), 1e-30)


def select_checkpoint(folds: list[list[TrainingResult]], plan: Plan) -> tuple[int, list[float]]:
    """Return the index of the best checkpoint of a candidate's networks [fold][band], and each fold's loss there.

    All folds use the same epoch. Selecting one per fold would overfit the held-out rows, and make the validation error
    and the intervals optimistic.
    """
    checkpoint_count = max(len(trained.checkpoints) for bands in folds for trained in bands)
    curve = [
        [sum(trained.get_checkpoint(index).validation_mse for trained in bands) for bands in folds]
        for index in range(checkpoint_count)
    ]
    best_index = (
        int(np.fmin([compute_fitness(losses, plan) for losses in curve], np.inf).argmin())
        if plan.patience
        else checkpoint_count - 1
    )
    return best_index, curve[best_index]


def score_trial(trainer: Trainer, trial: Trial) -> Score:
    plan = trainer.plan
    score = Score(status="skipped", losses=[], trainings=0, epochs=0)
    if time.time() > trial.deadline:
        return score
    epochs = trainer.scale_epochs(trial.candidate, plan.epochs)
    max_rows = plan.max_search_row_count
    folds: list[list[TrainingResult]] = []
    validated_row_count = 0
    for fold in trainer.validation_fold_indices[-(plan.search_fold_count or 0) :]:
        # The fewer rows have been validated, the larger the loss ratio that may be due to chance.
        if (
            folds
            and trial.reference_losses
            and compute_fitness_ratio(score["losses"], trial.reference_losses, plan)
            > 1.05 + 2 / validated_row_count**0.5
        ):
            return score | {"status": "abandoned"}
        folds.append(
            [
                trainer.train_network(Job(trial.candidate, fold, band), epochs, max_rows)
                for band in range(len(trainer.data.bands))
            ]
        )
        validated_row_count += len(trainer.folds[fold].held_out_rows)
        score["trainings"] += len(folds[-1])
        score["epochs"] += sum(trained.last_checkpoint.epoch for trained in folds[-1])
        losses = select_checkpoint(folds, plan)[1]
        if not np.isfinite(losses).all() or any(trained.stopped_by == "divergence" for trained in folds[-1]):
            return score | {"status": "diverged"}
        score["losses"] = losses
    return score | {"status": "finished"}


def score_initial_weights(trainer: Trainer, job: Job) -> list[float | None]:
    """Return the loss of each row of `job.start` as a network's weights, in one pass over the training rows."""
    weight_search = trainer.plan.weight_search
    objective = trainer.build_objective(
        job, subsample_rows(trainer.folds[job.fold].train_rows, trainer.plan.max_search_row_count)
    )

    def compute_loss(weights: np.ndarray) -> float | None:
        if weight_search.loss == "mse":
            error = objective.compute_mse(weights)
        else:
            error = float(np.abs(objective.compute_errors(weights)).sum()) / objective.label_count
        return error + weight_search.penalty * float(weights @ weights) if np.isfinite(error) else None

    particles = np.asarray(job.start)
    if (signs := trainer.build_signs(job)) is not None:
        particles = apply_signs(particles, signs)
    return [compute_loss(weights) for weights in particles]
