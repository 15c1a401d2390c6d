"""The swarm searches over a candidate's settings and over a network's initial weights."""

from collections import Counter
from dataclasses import replace
from functools import partial

import numpy as np

from psoreg.config import Range
from psoreg.config.plan import Plan
from psoreg.fitting.fitness import (
    Score,
    Trial,
    compute_fitness,
    compute_fitness_ratio,
    score_initial_weights,
    score_trial,
)
from psoreg.fitting.search_log import SearchLog
from psoreg.fitting.space import SearchSpace, is_encoded
from psoreg.fitting.trainer import Candidate, Job, Trainer
from psoreg.swarm.methods import create_optimizer
from psoreg.workers import Workers

_PARTICLES_PER_JOB = 5
_LOW_NOISE_FRACTION = 0.05  # of the labels' variance
_DECAY_DIVISOR = 10


def search_settings(trainer: Trainer, workers: Workers, log: SearchLog, random: bool) -> list[Candidate]:
    """Return the candidates that did not diverge, best first."""
    plan = trainer.plan
    space = SearchSpace(trainer.plan.search_space)
    particle_count = plan.particle_count
    iterations = plan.iteration_count
    rng = np.random.default_rng([plan.seed, 0])
    swarm = create_optimizer(
        "random" if random else plan.method, len(space.keys), particle_count, iterations, plan.swarm_rules, rng
    )
    # Low-noise data needs high capacity in all these keys at once, which random sampling rarely tries. The residuals of
    # a first forecast are always noisy.
    if np.count_nonzero(space.capacity_directions) > 1 and not trainer.data.has_residual_labels:
        swarm.align_on_diagonal(space.diagonal_directions)
    finished_losses: list[list[float]] = []  # each fold's loss, of the candidates that ran them all
    scored_candidates: list[tuple[float, Candidate]] = []
    for iteration in range(iterations + 1):
        # Race against the worst of the current finalists. It is fixed per iteration, so that no result depends on the
        # workers.
        finalist_count = plan.ensemble_size
        reference_losses = (
            finished_losses[finalist_count - 1] if plan.racing and len(finished_losses) >= finalist_count else []
        )
        trials = [
            Trial(
                Candidate(space.decode_position(position), iteration * particle_count + particle),
                reference_losses,
                log.deadline if iteration or particle else np.inf,
            )
            for particle, position in enumerate(swarm.ask())
        ]
        order = np.argsort([-trainer.estimate_epoch_cost(trial.candidate) for trial in trials], kind="stable")
        evaluate_round = partial(workers.map, score_trial, trainer, [trials[particle] for particle in order])
        round_results = log.run_round("settings", iteration, iterations, evaluate_round, particle_count)
        scores = [round_results[index] for index in np.argsort(order)]
        losses = np.array([_compute_trial_fitness(score, reference_losses, plan) for score in scores])
        for particle, (trial, score) in enumerate(zip(trials, scores, strict=True)):
            if score["status"] == "finished":
                finished_losses.append(score["losses"])
            if np.isfinite(losses[particle]):
                scored_candidates.append((losses[particle], trial.candidate))
            if score["status"] != "skipped":
                outcome = losses[particle], score["status"], score["epochs"]
                log.add_trial("settings", iteration, particle, *outcome, trial.candidate.settings)
                log.training_count += score["trainings"]
        finished_losses.sort(key=lambda fold_losses: compute_fitness(fold_losses, plan))
        log.update_swarms("settings", iteration, [swarm], losses[None])
        log.history[-1] |= space.decode_position(swarm.best_position)
        if log.timed_out:
            break
    return rank_candidates(trainer, scored_candidates)


def rank_candidates(trainer: Trainer, scored_candidates: list[tuple[float, Candidate]]) -> list[Candidate]:
    """Return the candidates in the order in which they become finalists.

    Short trainings understate what a small weight decay reaches on data with little noise. There, the best candidate
    also competes with a smaller decay.
    """
    ranked = _rank_with_diversity(scored_candidates)
    decay_range = trainer.plan.search_space["trainer.weight_decay"]
    if not (ranked and isinstance(decay_range, Range) and trainer.plan.ensemble_size > 2):
        return ranked
    if min(loss for loss, _ in scored_candidates) < _LOW_NOISE_FRACTION * trainer.label_variance:
        best = ranked[0]
        decay = max(decay_range.min, best.settings["trainer.weight_decay"] / _DECAY_DIVISOR)
        number = 1 + max(candidate.number for candidate in ranked)
        ranked.insert(1, Candidate(best.settings | {"trainer.weight_decay": decay}, number))
    return ranked


def _rank_with_diversity(scored_candidates: list[tuple[float, Candidate]]) -> list[Candidate]:
    """Rank the candidates with a penalty for each better one of the same kind: diverse networks average better."""
    kind_counts: Counter[tuple] = Counter()
    ranked = []
    for mse, candidate in sorted(scored_candidates, key=lambda pair: pair[0]):
        settings = candidate.settings
        window_class = settings.get("window.length", 1).bit_length() // 2  # 1, 2 to 7, 8 to 31, and so on
        kind = settings["network.linear_path"], settings["network.activation"], is_encoded(settings), window_class
        ranked.append((mse * 1.08 ** min(kind_counts[kind], 10), candidate))
        kind_counts[kind] += 1
    return [candidate for _, candidate in sorted(ranked, key=lambda pair: pair[0])]


def _compute_trial_fitness(score: Score, reference_losses: list[float], plan: Plan) -> float:
    """Return a trial's fitness. That of an abandoned candidate is extrapolated from its ratio to the reference."""
    losses = score["losses"]
    if score["status"] == "abandoned":
        return compute_fitness_ratio(losses, reference_losses, plan) * compute_fitness(reference_losses, plan)
    return compute_fitness(losses, plan) if score["status"] == "finished" else np.inf


def search_weights(trainer: Trainer, workers: Workers, log: SearchLog, jobs: list[Job]) -> list[Job]:
    """Return the jobs, each with the best initial weights that its own swarm found on its training rows."""
    plan = trainer.plan
    particle_count = plan.particle_count
    iterations = plan.iteration_count
    swarms = []
    for index, job in enumerate(jobs):
        rng = np.random.default_rng([plan.seed, 1, index])
        swarms.append(
            create_optimizer(
                plan.method, trainer.get_layout(job).weight_count, particle_count, iterations, plan.swarm_rules, rng
            )
        )

    def decode_weights(positions: np.ndarray) -> np.ndarray:
        return ((2 * positions - 1) * plan.weight_search.bound).astype(np.float32)

    for iteration in range(iterations + 1):
        batches = [
            replace(job, start=decode_weights(swarm.positions[start_index : start_index + _PARTICLES_PER_JOB]))
            for job, swarm in zip(jobs, swarms, strict=True)
            for start_index in range(0, particle_count, _PARTICLES_PER_JOB)
        ]
        evaluate_round = partial(workers.map, score_initial_weights, trainer, batches)
        round_results = log.run_round("weights", iteration, iterations, evaluate_round, len(batches))
        losses = np.array([loss for batch_losses in round_results for loss in batch_losses], float).reshape(
            len(jobs), particle_count
        )
        for particle, loss in enumerate(losses.mean(axis=0)):
            status = "finished" if np.isfinite(loss) else "diverged"
            log.add_trial("weights", iteration, particle, loss, status, len(jobs), jobs[0].candidate.settings)
        log.update_swarms("weights", iteration, swarms, losses)
        log.history[-1] |= jobs[0].candidate.settings
        if log.timed_out:
            break
    return [replace(job, start=decode_weights(swarm.best_position)) for job, swarm in zip(jobs, swarms, strict=True)]
