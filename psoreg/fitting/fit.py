"""From a training set to a fitted ensemble: search, train the best candidates to the end, and average them."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np
import pandas as pd

from psoreg.config import get_bounding_values
from psoreg.config.plan import Plan
from psoreg.config.schema import Metric
from psoreg.data.samples import Fold, TrainingSet
from psoreg.errors import ConfigError
from psoreg.fitting import averaging, budget, ridge
from psoreg.fitting.finalists import Finalist, Network, refit_networks, train_finalists
from psoreg.fitting.free_run import FreeRunTrainer
from psoreg.fitting.integrators import find_integrating_targets
from psoreg.fitting.monotonic_linear import constrain_slopes
from psoreg.fitting.prewhitening import Prewhitener
from psoreg.fitting.search import search_settings, search_weights
from psoreg.fitting.search_log import Progress, Round, SearchLog
from psoreg.fitting.simulators import fit_best_simulator
from psoreg.fitting.space import SearchSpace
from psoreg.fitting.state_space import StateSpaceTrainer, make_state_space_trainer
from psoreg.fitting.trainer import Candidate, Job, Trainer
from psoreg.model.fit_result import FitResult
from psoreg.network.ensemble import Ensemble, OutputClipper
from psoreg.network.loss import compute_loss
from psoreg.workers import Workers

_MAX_ROW_COUNT = 150_000  # every worker holds a copy, and no network trains on so many
_HISTORY_COLUMNS = ["iteration", "best", "mean", "spread", "on_bounds", "stage"]
_TRIAL_COLUMNS = ["iteration", "particle", "fitness", "status", "epochs", "stage"]


def fit_ensemble(
    plan: Plan,
    training: TrainingSet,
    workers: Workers,
    *,
    random: bool = False,
    completed_rounds: Iterable[Round] = (),
    record_round: Callable[[Round], None] | None = None,
    on_progress: Callable[[Progress], None] | None = None,
) -> FitResult:
    """With `random`, random search and random restarts replace the swarm at equal cost.

    `record_round` gets each iteration's results; passing those back as `completed_rounds` resumes the fit.
    """
    completed_rounds = iter(completed_rounds)  # consecutive fits share one journal
    fit_plan = partial(
        fit_ensemble,
        workers=workers,
        random=random,
        completed_rounds=completed_rounds,
        record_round=record_round,
        on_progress=on_progress,
    )
    if plan.state_space:
        return fit_best_simulator(plan, training, partial(fit_plan, training=training), on_progress)
    fit_training_set = partial(fit_plan, plan)
    if by_step := training.per_step_set:
        fit_result = fit_training_set(by_step.training)
        ensemble = fit_result.ensemble.model_copy(update={"feature_map": by_step.feature_map})
        return replace(fit_result, ensemble=ensemble, out_of_fold=by_step.reshape_outputs(fit_result.out_of_fold))
    if len(training.row_indices) > (max_row_count := max(_MAX_ROW_COUNT, 3 * plan.max_final_row_count // 2)):
        subsample, source_indices = training.subsample_rows(max_row_count)
        fit_result = fit_training_set(subsample)
        out_of_fold = np.full(training.bands.shape[1:], np.nan)
        out_of_fold[source_indices] = fit_result.out_of_fold
        clipper = OutputClipper.fit(training.x[training.row_indices], training.y, training.directions)
        return replace(
            fit_result, ensemble=fit_result.ensemble.model_copy(update={"clipper": clipper}), out_of_fold=out_of_fold
        )
    seconds_by_stage = budget.estimate_stage_seconds(plan, training)
    log = SearchLog(
        plan.time_limit,
        {stage: part / sum(seconds_by_stage.values()) for stage, part in seconds_by_stage.items()},
        completed_rounds,
        record_round,
        on_progress,
    )
    trainer = make_trainer(plan, training, workers)

    if "settings" in seconds_by_stage:
        candidates = search_settings(trainer, workers, log, random)[: plan.ensemble_size]
    else:
        candidates = [
            Candidate(SearchSpace(plan.search_space).get_default_settings(), index)
            for index in range(plan.ensemble_size)
        ]
    if (restart_count := budget.count_training_starts(seconds_by_stage, random)) > 1:
        candidates = [
            Candidate(candidate.settings, index) for index, candidate in enumerate(candidates * restart_count)
        ]
    jobs = [Job(*job) for job in product(candidates, trainer.validation_fold_indices, range(len(training.bands)))]
    if jobs and "weights" in seconds_by_stage and not random:
        jobs = search_weights(trainer, workers, log, jobs)

    finalists = train_finalists(trainer, workers, log, jobs)
    if not finalists:
        raise ConfigError("Every candidate diverged. Lower trainer.learning_rate, or use trainer.algorithm: lbfgs.")
    weights, out_of_fold = _compute_weights(trainer, finalists)
    build_ensemble = (
        trainer.build_ensemble if isinstance(trainer, StateSpaceTrainer) else partial(_build_ensemble, trainer)
    )
    ensemble = build_ensemble(workers, log, finalists, weights)
    return FitResult(
        ensemble=ensemble,
        out_of_fold=out_of_fold,
        selected_settings=finalists[0].candidate.settings,
        history=pd.DataFrame(log.history, columns=None if log.history else _HISTORY_COLUMNS),
        trials=pd.DataFrame(log.trials, columns=None if log.trials else _TRIAL_COLUMNS),
        learning_curve=pd.DataFrame(
            [checkpoint[:3] for checkpoint in finalists[0].learning_curve], columns=["epoch", "train", "validation"]
        ),
        training_count=log.training_count,
        epoch_count=log.epoch_count,
        timed_out=log.timed_out,
        metric=plan.task.metric,
    )


def make_trainer(plan: Plan, training: TrainingSet, workers: Workers) -> Trainer:
    """Fit the linear paths, which all candidates share."""
    folds = [*training.folds, Fold(training.row_indices, training.row_indices[:0])] if plan.refit else training.folds
    if plan.has_states:
        trainer = make_state_space_trainer(plan, training)
        return replace(trainer, is_integrating=find_integrating_targets(trainer, workers))
    if plan.task.is_simulation:
        return FreeRunTrainer(plan, training, folds, [])
    bands = list(training.bands) if True in get_bounding_values(plan.search_space["network.linear_path"]) else []
    prewhitener = Prewhitener()
    if plan.task.allows_bias_correction and training.persistence_weights is None and not training.has_residual_labels:
        row_indices = np.concatenate([fold.held_out_rows for fold in training.folds])
        prewhitener = Prewhitener.from_errors(
            (ridge.fit_ridge_baseline(plan, training, workers).out_of_fold - training.y)[row_indices], row_indices
        )
    linear = [ridge.fit_linear_paths(plan, training, y, folds, workers, prewhitener) for y in bands]
    linear = [
        [constrain_slopes(path, training, fold.train_rows) for path, fold in zip(paths, folds, strict=True)]
        for paths in linear
    ]
    return Trainer(plan, training, folds, linear, prewhitener)


def _compute_weights(trainer: Trainer, finalists: list[Finalist]) -> tuple[np.ndarray, np.ndarray]:
    """Return the ensemble weights (the finalists', then ridge's if it competes), and the out-of-fold predictions."""
    folds = trainer.data.folds
    y = trainer.data.y
    held_out = np.concatenate([fold.held_out_rows for fold in folds])
    errors = [finalist.errors for finalist in finalists]
    if len(finalists) > 1 and set(get_bounding_values(trainer.plan.search_space["network.linear_path"])) == {
        False,
        True,
    }:
        ridge_predictions = [
            sum(band[fold_index].predict(trainer.data.x, fold.held_out_rows) for band in trainer.linear_models)
            for fold_index, fold in enumerate(folds)
        ]
        errors.append(np.nan_to_num(np.concatenate(ridge_predictions) - y[held_out]))
        errors += [
            np.nan_to_num(-y[held_out])
        ] * trainer.data.has_residual_labels  # the uncorrected forecast competes too
    whitened_errors = trainer.prewhitener.whiten_values(np.array(errors), held_out)
    weights = averaging.compute_ensemble_weights(whitened_errors, trainer.plan.task.metric)
    if isinstance(trainer, StateSpaceTrainer) and trainer.is_integrating.any():
        weights = np.full(len(errors), 1 / len(errors))  # one draw of each model's drift cannot weight them
    if len(errors) == len(finalists) + 2:
        weights = _shrink_weights(
            weights, np.array(errors), trainer.data.validation_uncertainty, trainer.plan.task.metric
        )
    out_of_fold = np.full(y.shape, np.nan)
    out_of_fold[held_out] = y[held_out] + np.tensordot(weights, errors, 1)
    return weights, out_of_fold


def _build_ensemble(
    trainer: Trainer, workers: Workers, log: SearchLog, finalists: list[Finalist], weights: np.ndarray
) -> Ensemble:
    """Refit the networks that have a nonzero ensemble weight, and sum the linear paths."""
    fold_count = len(trainer.data.folds)
    band_count = len(trainer.data.bands)
    networks: list[Network] = []
    network_weights = []
    linear_weight = weights[len(finalists) :][:1].sum()
    for weight, finalist in zip(weights, finalists, strict=False):
        network_count = averaging.count_refitted_networks(weight, fold_count) if trainer.plan.refit else fold_count
        offset = len(networks) % (fold_count * band_count)  # round-robin over the folds
        for network in (2 * finalist.networks)[offset : offset + network_count * band_count] if weight else ():
            networks.append(network)
            network_weights.append(weight / network_count)
        linear_weight += weight * finalist.candidate.settings["network.linear_path"]
    refitted = list(zip(network_weights, refit_networks(trainer, workers, log, networks), strict=True))
    members = [refit.member.model_copy(update={"ensemble_weight": weight}) for weight, refit in refitted]
    paths = [band[-1:] if trainer.plan.refit else band for band in trainer.linear_models]
    parts = [(linear_weight / len(band), linear) for band in paths for linear in band]
    parts += [(weight, refit.linear) for weight, refit in refitted if refit.linear]
    linear = averaging.sum_linear_models(parts) if parts and (linear_weight or not members) else None
    clipper = OutputClipper.fit(trainer.data.x[trainer.data.row_indices], trainer.data.y, trainer.data.directions)
    return Ensemble(members=members, linear=linear, clipper=clipper)


def _shrink_weights(weights: np.ndarray, errors: np.ndarray, uncertainty: float, metric: Metric) -> np.ndarray:
    """Give the last model, the uncorrected forecast, more weight where a short series shows little gain."""
    error_ratio = compute_loss(np.tensordot(weights, errors, 1), metric) / (compute_loss(errors[-1], metric) + 1e-30)
    shrinkage_factor = averaging.compute_shrinkage_factor(uncertainty, error_ratio)
    return np.append(shrinkage_factor * weights[:-1], 1 - shrinkage_factor * weights[:-1].sum())
