"""Final training of the best candidates."""

from dataclasses import dataclass
from itertools import groupby

import numpy as np

from psoreg.fitting.fitness import compute_fitness, select_checkpoint
from psoreg.fitting.search_log import SearchLog
from psoreg.fitting.trainer import Candidate, FinalNetwork, Job, Trainer
from psoreg.network.training import Checkpoint, TrainingResult
from psoreg.workers import Workers

Network = tuple[Job, Checkpoint]


@dataclass(frozen=True, slots=True, eq=False)
class Finalist:
    candidate: Candidate
    networks: list[Network]
    """One for each fold and band, at the selected checkpoint."""
    errors: np.ndarray
    """Prediction minus label [rows, outputs] on the held-out rows, fold after fold; 0 where there is no label."""
    learning_curve: list[Checkpoint]
    """The learning curve of its first network."""


def train_finalists(trainer: Trainer, workers: Workers, log: SearchLog, jobs: list[Job]) -> list[Finalist]:
    """Train `jobs`, which are ordered by candidate, fold and band. Return the best candidates that did not diverge."""
    plan = trainer.plan
    trained: dict[Job, TrainingResult] = {}
    queue = sorted(jobs, key=lambda job: -trainer.estimate_epoch_cost(job.candidate))
    for job, result in zip(queue, workers.map(_train_job, trainer, queue), strict=True):
        trained[job] = result
        log.training_count += 1
        log.epoch_count += result.last_checkpoint.epoch
        log.report_progress("final", 0.85 * len(trained) / len(jobs))

    ranked = []
    for _, group in groupby(jobs, key=lambda job: job.candidate.number):
        candidate_jobs = list(group)
        folds = [
            [trained[job] for job in candidate_jobs if job.fold == fold] for fold in trainer.validation_fold_indices
        ]
        best_index, losses = select_checkpoint(folds, plan)
        if np.isfinite(losses).all() and all(trained[job].stopped_by != "divergence" for job in candidate_jobs):
            ranked.append(
                (
                    compute_fitness(losses, plan),
                    [(job, trained[job].get_checkpoint(best_index)) for job in candidate_jobs],
                )
            )
    best_networks = [networks for _, networks in sorted(ranked, key=lambda pair: pair[0])[: plan.ensemble_size]]
    return [
        Finalist(networks[0][0].candidate, networks, errors, trained[networks[0][0]].checkpoints)
        for networks, errors in zip(
            best_networks, workers.map(_compute_fold_errors, trainer, best_networks), strict=True
        )
        if np.isfinite(errors).all()
    ]


def refit_networks(trainer: Trainer, workers: Workers, log: SearchLog, networks: list[Network]) -> list[FinalNetwork]:
    """Refit the networks that the model will hold."""
    final_networks = list(workers.map(_finalize_network, trainer, networks))
    log.epoch_count += sum(network.refit_epochs for network in final_networks)
    log.report_progress("final", 1)
    return final_networks


def _train_job(trainer: Trainer, job: Job) -> TrainingResult:
    epochs = trainer.scale_epochs(job.candidate, trainer.plan.final_epochs)
    return trainer.train_network(job, epochs, trainer.plan.max_final_row_count)


def _compute_fold_errors(trainer: Trainer, networks: list[Network]) -> np.ndarray:
    folds = groupby(networks, key=lambda network: network[0].fold)
    return np.concatenate(
        [np.sum([trainer.compute_errors(*band) for band in bands], axis=0, dtype=float) for _, bands in folds]
    )


def _finalize_network(trainer: Trainer, network: Network) -> FinalNetwork:
    return trainer.finalize_network(*network)
