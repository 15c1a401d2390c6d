"""Defaults for the network, the trainer and the swarm. They depend on the size of the training data alone."""

import math
from dataclasses import replace

import numpy as np

from psoreg.config import Choices, Config, Range, dump_config, get_bounding_values
from psoreg.config.plan import Plan, Task
from psoreg.config.search import Inertia, SwarmRules
from psoreg.data.samples import TrainingSet
from psoreg.fitting.budget import (
    count_search_folds,
    estimate_epoch_seconds,
    estimate_stage_seconds,
    has_settings_search,
)
from psoreg.fitting.space import TUNABLE_KEYS, fit_encoder, has_encoding_search, round_significant
from psoreg.planning.inactive import find_inactive_settings
from psoreg.planning.simulation import fill_state_space_defaults

_MIN_MOVE_COUNT = 3
_MAX_MOVE_COUNT = 10
_MAX_PARTICLE_COUNT = 14
_BUDGET_RANGES = [(7, 12), (10, 20), (6, 5), (5, 4)]
"""For (small, large) data: search seconds, final training seconds, particles for ten moves, maximum finalist count."""
_MIN_SEARCH_EPOCH_COUNT = 30
_MAX_SEARCH_EPOCH_COUNT = 300
_SEARCH_FOLD_COUNT = 3
_MAX_ENCODED_FEATURE_COUNT = 40
_MAX_STATE_SPACE_SECONDS = 60  # with many inputs it is too slow to be tried unasked


def make_plan(config: Config, task: Task, training: TrainingSet) -> Plan:
    """Fill in the search space and the budget, and return the plan."""
    if task.state_space == "never":
        return _make_window_plan(config, task, training)
    state_space = _build_plan(fill_state_space_defaults(config, training), replace(task, network="elman"))
    if task.state_space == "always":
        return state_space
    if sum(estimate_stage_seconds(state_space, training).values()) > _MAX_STATE_SPACE_SECONDS:
        return _make_window_plan(config, replace(task, state_space="never"), training)
    # The two models have different defaults, so the saved config leaves those keys empty.
    return replace(_make_window_plan(config, task, training), state_space=state_space, config_yaml=dump_config(config))


def _make_window_plan(config: Config, task: Task, training: TrainingSet) -> Plan:
    config = _fill_search_space(config, task, training)
    plan = _build_plan(_fill_fixed_budget(config), task)
    return _build_plan(_fill_search_budget(config, plan, training), task) if has_settings_search(plan) else plan


def _build_plan(config: Config, task: Task) -> Plan:
    network = config.network
    trainer = config.trainer
    pso = config.pso
    return Plan(
        name=config.name,
        seed=config.seed,
        task=task,
        search_space={key: config.get_value(key) for key in TUNABLE_KEYS if config.get_value(key) is not None},
        delays=tuple(network.context_delays) if task.network == "elman" and not task.is_simulation else (),
        initializer=network.start,
        ensemble_size=config.get_value("network.ensemble"),
        refit=bool(network.refit),
        sparse=bool(trainer.sparse),
        input_noise=trainer.input_noise,
        chunk=trainer.chunk,
        epochs=config.get_value("trainer.epochs"),
        final_epochs=config.get_value("trainer.final_epochs"),
        patience=config.get_value("trainer.patience"),
        max_search_row_count=min(pso.max_rows, trainer.max_rows),
        max_final_row_count=trainer.max_rows,
        optimize=pso.optimize,
        method=pso.method,
        particle_count=config.get_value("pso.swarm"),
        iteration_count=config.get_value("pso.iterations"),
        search_fold_count=pso.folds,
        swarm_rules=SwarmRules(
            inertia=(config.get_value("pso.w.start"), config.get_value("pso.w.end")),
            **pso.model_dump(include={"c1", "c2", "vmax", "start_velocity", "boundary", "greedy", "gather"}),
        ),
        weight_search=pso.weights.model_copy(
            update={"loss": pso.weights.loss or ("mae" if task.metric == "mae" else "mse")}
        ),
        racing=pso.racing,
        time_limit=pso.time_limit or math.inf,
        interval_level=config.interval,
        require=config.require,
        report=config.report,
        inactive_settings={
            key: " ".join(requirement) for key, requirement in find_inactive_settings(config, task).items()
        },
        config_yaml=dump_config(config),
    )


def _fill_search_space(config: Config, task: Task, training: TrainingSet) -> Config:
    config = config.fill_defaults({"trainer.algorithm": "lbfgs"})
    if task.is_simulation:  # a simulation is trained as one hidden layer with a linear path
        config = config.replace_values({"network.hidden2": 0, "network.linear_path": True})
    row_count = len(training.row_indices)
    is_recurrent = task.network == "elman" or task.is_simulation
    algorithms = set(get_bounding_values(config.trainer.algorithm))
    is_searched = config.pso.optimize in ("hyperparameters", "both")
    is_logistic = config.network.output == "logistic"
    config = config.fill_defaults(
        {"trainer.sparse": config.trainer.weight_decay is None, "network.refit": len(training.folds) > 1}
    )
    if algorithms & {"gdx", "adam"}:
        config = config.fill_defaults(
            {"trainer.learning_rate": Range(min=0.001, max=0.3, log=True) if is_searched else 0.01}
        )
    if algorithms == {"br"}:
        config = config.fill_defaults({"trainer.weight_decay": 0.0})
    if is_logistic:
        config = config.replace_values({"network.linear_path": False})
    if not is_searched:
        plain_settings = {"hidden": 10, "hidden2": 0, "activation": "tanh", "linear_path": False}
        return config.fill_defaults(
            {f"network.{key}": value for key, value in plain_settings.items()} | {"trainer.weight_decay": 0.0}
        )

    is_second_order = bool(algorithms & {"lm", "br"})
    is_narrow_table = not task.window and training.x.shape[1] <= _MAX_ENCODED_FEATURE_COUNT
    if is_narrow_table and config.network.hidden is None and not is_second_order and fit_encoder(training):
        config = config.fill_defaults({"network.encoding": Choices(choices=["none", "piecewise"])})
    max_hidden_count = 12 if is_second_order else 24 if is_recurrent else int(np.clip(1.5 * row_count**0.5, 16, 64))
    second_layer_sizes = (
        0
        if is_second_order
        else Choices(choices=[0, 8] if is_recurrent else [0, max_hidden_count // 2, 3 * max_hidden_count // 4])
    )
    return config.fill_defaults(
        {
            "network.hidden": Range(min=max(2, max_hidden_count // 6), max=max_hidden_count, log=True),
            "network.hidden2": second_layer_sizes,
            "network.activation": "tanh" if is_recurrent else Choices(choices=["tanh", "relu"]),
            "network.linear_path": Choices(choices=[False, True]),
            "trainer.weight_decay": Range(
                min=round_significant(0.02 / row_count),
                max=0.1 if is_recurrent else round_significant(min(0.3, 100 / row_count)),
                log=True,
            ),
        }
    )


def _fill_fixed_budget(config: Config) -> Config:
    """Fill in the budget of a run that searches no settings."""
    config = config.fill_defaults({"pso.swarm": 20, "pso.iterations": 40, "network.ensemble": 1, "trainer.epochs": 500})
    config = config.fill_defaults({"pso.w": Inertia(start=0.9, end=0.4), "pso.vmax": 0.2, "pso.start_velocity": "zero"})
    return config.fill_defaults({"trainer.final_epochs": config.trainer.epochs, "trainer.patience": 50})


def _fill_search_budget(config: Config, draft: Plan, training: TrainingSet) -> Config:
    """Divide a budget of work, which grows with the data up to a limit, between the search and the final training."""
    search_budget, final_budget, max_particle_count, max_finalist_count = (
        float(np.interp(len(training.row_indices), [1000, 2500], bounds)) for bounds in _BUDGET_RANGES
    )
    if draft.task.is_chronological:  # with ten moves of fewer particles, series were less accurate
        config = config.fill_defaults({"pso.iterations": _MIN_MOVE_COUNT})
    elif config.pso.iterations is None and len(training.folds) > _SEARCH_FOLD_COUNT:
        config = config.fill_defaults({"pso.folds": _SEARCH_FOLD_COUNT})
    draft = replace(draft, ensemble_size=int(max_finalist_count), search_fold_count=config.pso.folds)
    search_budget *= len(training.folds) / count_search_folds(draft, training)
    max_particle_count += 2 * has_encoding_search(draft)  # which doubles the kinds of network
    final_budget *= 1.5 if draft.task.is_simulation else 1  # its epochs are shared among three stages
    if draft.task.state_space == "try":  # the state-space network takes the rest
        search_budget /= 3
        final_budget /= 3
        max_finalist_count = 3
    search_budget = search_budget / estimate_epoch_seconds(draft, training)
    final_budget = final_budget / estimate_epoch_seconds(draft, training, final=True)
    # What does not fit at 30 epochs, such as thousands of columns, gets fewer candidates.
    candidate_count = np.clip(
        search_budget / _MIN_SEARCH_EPOCH_COUNT, 16, round(max_particle_count) * (_MAX_MOVE_COUNT + 1)
    )
    round_count = 1 + int(np.clip(config.pso.iterations or _MAX_MOVE_COUNT, _MIN_MOVE_COUNT, _MAX_MOVE_COUNT))
    particle_count = int(np.clip(candidate_count / round_count, 4, _MAX_PARTICLE_COUNT))
    candidate_count = min(candidate_count, particle_count * round_count)
    move_count = round(candidate_count / (config.pso.swarm or particle_count)) - 1
    finalist_count = int(np.clip(final_budget / 150, 2, max_finalist_count))
    epochs = config.trainer.epochs
    max_final_epochs = 10 * (epochs or 0)
    if epochs is None:
        affordable_epochs = np.clip(search_budget / candidate_count, _MIN_SEARCH_EPOCH_COUNT, _MAX_SEARCH_EPOCH_COUNT)
        epochs = int(round_significant(affordable_epochs))
        max_final_epochs = 13 * epochs
    config = config.fill_defaults({"pso.iterations": int(np.clip(move_count, _MIN_MOVE_COUNT, _MAX_MOVE_COUNT))})
    # With few moves, particles must converge quickly. With more, a small swarm must keep exploring.
    is_short = config.get_value("pso.iterations") <= _MAX_MOVE_COUNT // 2
    return config.fill_defaults(
        {
            "pso.swarm": particle_count,
            "pso.w": Inertia(start=0.5, end=0.2) if is_short else Inertia(start=0.7, end=0.4),
            "pso.start_velocity": "zero" if is_short else "random",
            "pso.vmax": 0.5,
            "network.ensemble": finalist_count,
            "trainer.epochs": epochs,
            "trainer.final_epochs": max(
                epochs, min(int(round_significant(final_budget / finalist_count)), max_final_epochs)
            ),
            "trainer.patience": "auto",
        }
    )
