"""Deciding by validation whether a model gets the inputs and delays that the search chose."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd

from psoreg.config import Config
from psoreg.config.plan import Plan
from psoreg.config.window import Window
from psoreg.data.samples import Fold
from psoreg.errors import ConfigError, DataError
from psoreg.fitting.fit import fit_ensemble
from psoreg.fitting.inputs.problem import InputProblem
from psoreg.fitting.inputs.screening import Proposal, propose_inputs
from psoreg.fitting.inputs.search import Choice, InputSpace, search_inputs
from psoreg.fitting.inputs.surrogate import Surrogate
from psoreg.fitting.prewhitening import Prewhitener
from psoreg.network.loss import ERROR_EXPONENTS
from psoreg.pipeline.dataset import Dataset
from psoreg.planning.inputs import get_required_inputs, resolve_input_selection, resolve_max_delay
from psoreg.training.stage_selection import MIN_GAIN, PROBE_SETTINGS
from psoreg.workers import Workers
from psoreg.workers.base import limit_blas_threads

_BLOCK_COUNT = 8
_MAX_SURROGATE_FEATURE_COUNT = 150
_MAX_SURROGATE_LOSS_RATIO = 0.85  # the surrogate cannot prune its weights, so it overstates the gain of a network
_MIN_FOLD_SIZE = 10

Prepared = tuple[Plan, Dataset]


def select_inputs(config: Config, prepared: Prepared, prepare: Callable[[Config, list[str]], Prepared]) -> Prepared:
    """Return the plan and the dataset with the chosen inputs and delays, or `prepared` if they gain too little.

    `prepare` builds them for a config and a subset of the inputs.
    """
    plan, dataset = prepared
    may_drop = resolve_input_selection(config, plan.task)
    max_delay = resolve_max_delay(config, plan.task, dataset)
    problem = build_problem(dataset, max_delay, plan.task.is_chronological)
    if max_delay and not problem and config.window and config.window.max_delay:
        raise ConfigError(
            f"window.max_delay needs an input, and more training rows that have "
            f"{max_delay + dataset.split.max_window_length:,} earlier rows without a gap. Lower or remove it."
        )
    if not (problem and (may_drop or problem.max_delay)):
        return prepared
    is_forced = bool(config.network.select_inputs)
    pipeline = dataset.pipeline
    required_inputs = get_required_inputs(config, plan.task) | (set(pipeline.inputs) - set(problem.input_features))
    with limit_blas_threads():
        choice = _choose_inputs(plan, problem, may_drop, is_forced)
        if choice is None:
            return prepared
        delays = {name: [pipeline.horizon + delay for delay in choice[name]] for name in choice if any(choice[name])}
        chosen_inputs = [name for name in pipeline.inputs if name in choice or name in required_inputs]
        alternatives = [chosen_inputs] if may_drop and chosen_inputs != pipeline.inputs else []
        alternatives += [pipeline.inputs] * _has_long_delay(problem, [max(values) for values in choice.values()])
        errors = None
        for inputs in alternatives:
            try:
                trial = prepare(_pin_delays(config, delays), inputs)
            except DataError:  # the delays leave too few rows, as in a short test file
                continue
            errors = _run_probe(plan, dataset) if errors is None else errors
            gain, standard_error = _compute_gain(plan, errors, _run_probe(*trial))
            is_nearly_equal = is_forced and inputs is chosen_inputs and gain + standard_error > -MIN_GAIN
            if is_nearly_equal or gain - 2 * standard_error > MIN_GAIN:
                return trial
    return prepared


def _pin_delays(config: Config, delays: Choice) -> Config:
    """Return the config that uses these delays, so that the run's saved config repeats it without a search."""
    config = config.replace_values({"network.select_inputs": None})
    if delays:
        config = config.fill_defaults({"window": Window()}).replace_values({"window.delays": delays})
    return config.replace_values({"window.max_delay": None}) if config.window else config


def build_problem(dataset: Dataset, max_delay: int, is_chronological: bool) -> InputProblem | None:
    """Return None if there is no input to choose, or too few rows. No test label is passed on."""
    pipeline = dataset.pipeline
    input_features: dict[str, list[int]] = {}
    for index, feature in enumerate(pipeline.features):
        if feature.role == "input":
            input_features.setdefault(feature.column, []).append(index)
    length = dataset.split.max_window_length
    has_history = dataset.samples.history_lengths >= max_delay + length
    folds = [
        Fold(fold.train_rows[has_history[fold.train_rows]], fold.held_out_rows[has_history[fold.held_out_rows]])
        for fold in dataset.split.folds
    ]
    folds = [fold for fold in folds if len(fold.train_rows) >= _MIN_FOLD_SIZE and len(fold.held_out_rows)]
    if not (input_features and folds):
        return None
    labels = dataset.training.y[:, : len(pipeline.targets)]
    return InputProblem(dataset.samples.x, labels, folds, input_features, max_delay, length, is_chronological)


def _has_long_delay(problem: InputProblem, delays: list[int]) -> bool:
    """A network learns a delay within the first quarter of its longest window by itself."""
    return max(delays, default=0) > problem.window_length // 4


def _choose_inputs(plan: Plan, problem: InputProblem, may_drop: bool, is_forced: bool) -> Choice | None:
    """Return the swarm's choice, or None if the surrogate shows that it is not worth training networks on."""
    proposals = propose_inputs(problem)
    if not (proposals or (may_drop and problem.fixed_features)):
        return None
    drops_inputs = may_drop and len({proposal.column for proposal in proposals}) < len(problem.input_features)
    if not (is_forced or drops_inputs or _has_long_delay(problem, [proposal.delay for proposal in proposals])):
        return None
    if not is_forced and problem.x.shape[1] <= _MAX_SURROGATE_FEATURE_COUNT:
        all_folds = dict.fromkeys(range(len(problem.folds)), 0)
        proposed_columns = {proposal.column for proposal in proposals}
        undelayed = [Proposal(column, all_folds) for column in problem.input_features]
        kept = [proposal for proposal in undelayed if not may_drop and proposal.column not in proposed_columns]
        losses = [
            Surrogate(plan, problem, terms, 0).compute_fitness(dict.fromkeys(range(len(terms)), 0))
            for terms in (proposals + kept, undelayed)
        ]
        if losses[0] > _MAX_SURROGATE_LOSS_RATIO * losses[1]:
            return None
    if not proposals:
        return {}
    space = InputSpace(plan, problem, proposals)
    choice = space.decode_position(search_inputs(plan, space))
    return choice if choice or problem.fixed_features else None


def _run_probe(plan: Plan, dataset: Dataset) -> pd.DataFrame:
    """Return the out-of-fold errors, by row, of a small network and a linear path that may use the longest window."""
    search_space = PROBE_SETTINGS | {"network.linear_path": plan.task.output == "linear"}
    if plan.task.window:
        search_space["window.length"] = plan.search_space["window.length"]
    probe = replace(
        plan.disable_search(),
        search_space=search_space,
        initializer="gentle",
        sparse=True,
        max_final_row_count=2000,
        final_epochs=200,
        patience="auto",
    )
    training = dataset.training
    return pd.DataFrame(fit_ensemble(probe, training, Workers()).out_of_fold - training.y).dropna(how="all")


def _compute_gain(plan: Plan, errors: pd.DataFrame, trial_errors: pd.DataFrame) -> tuple[float, float]:
    """Return the mean log ratio of the errors over blocks of the shared rows, and its standard error."""
    rows = errors.index.intersection(trial_errors.index).to_numpy()
    values = np.nan_to_num([errors.loc[rows], trial_errors.loc[rows]])
    if plan.task.allows_bias_correction:  # the corrector will remove slow drift
        values = Prewhitener.from_errors(values[1], rows).whiten_values(values, rows)
    exponent = ERROR_EXPONENTS[plan.task.metric]
    blocks = np.array_split(np.abs(values) ** exponent, min(_BLOCK_COUNT, len(rows)), axis=1)
    log_losses = np.log([block.sum(axis=1) + 1e-30 for block in blocks]).mean(axis=2) / exponent
    gains = pd.Series(log_losses[:, 0] - log_losses[:, 1])
    return gains.mean(), gains.sem()
