"""The defaults of `network.select_inputs` and `window.max_delay`, and the checks of `window.delays`."""

import numpy as np

from psoreg.config import Config
from psoreg.config.plan import Task
from psoreg.data.schema import Schema
from psoreg.errors import ConfigError, suggest_name
from psoreg.pipeline.dataset import Dataset

_DEFAULT_MAX_DELAY = 300
_ROWS_PER_DELAY = 8


def resolve_input_selection(config: Config, task: Task) -> bool:
    """Return whether inputs may be dropped."""
    if config.network.select_inputs is not None:
        return config.network.select_inputs and _check_searchable(task, "network.select_inputs")
    return config.data.inputs is None and _is_searched_by_default(config, task)


def resolve_max_delay(config: Config, task: Task, dataset: Dataset) -> int:
    """Return the longest delay to search, in rows beyond the horizon."""
    window = config.window
    if not task.window:
        return 0
    if window and window.max_delay is not None:
        max_delay = max(0, window.max_delay - task.window.horizon)
        return max_delay if max_delay and _check_searchable(task, "window.max_delay") else 0
    if (window and (window.length or window.delays)) or not _is_searched_by_default(config, task):
        return 0
    rows = dataset.split.train_rows
    # Most rows must have that much history, also between gaps and in short groups.
    history_length = int(np.quantile(dataset.samples.history_lengths[rows], 0.25)) - dataset.split.max_window_length
    return max(0, min(_DEFAULT_MAX_DELAY, len(rows) // _ROWS_PER_DELAY, history_length))


def get_required_inputs(config: Config, task: Task) -> set[str]:
    """Return the inputs that another key names, which are therefore never dropped."""
    named_inputs = {*map(str, config.data.categorical), *(config.window.delays if config.window else ())}
    return named_inputs | {*task.manipulated, *task.responses, *task.monotonic}


def check_input_delays(task: Task, schema: Schema) -> None:
    for name in task.input_delays:
        if name in task.known_ahead:
            raise ConfigError(f"window.delays: {name!r} is in data.known_ahead. Remove it from one of them.")
        if name not in schema.inputs:
            raise ConfigError(f"window.delays: {name!r} is no input. {suggest_name(name, schema.inputs)}")


def _is_searched_by_default(config: Config, task: Task) -> bool:
    """The screening scores one step from measured rows, which says little about a simulation or later steps."""
    is_one_step = not task.window or not (task.window.seasons or task.window.free_run or task.window.steps > 1)
    return is_one_step and config.pso.optimize in ("hyperparameters", "both")


def _check_searchable(task: Task, key: str) -> bool:
    if task.window and task.window.seasons:
        raise ConfigError(f"{key} cannot be combined with window.seasons. Remove it, or set window.seasons to [].")
    return True
