"""Detection of a forecast's seasonal periods: the default of `window.seasons`."""

from dataclasses import replace

import numpy as np

from psoreg.config import Choices, Config, Range, get_bounding_values
from psoreg.config.plan import Task
from psoreg.data.samples import TrainingSet
from psoreg.data.seasonal_periods import (
    compute_span_years,
    compute_step_offsets,
    detect_seasonal_periods,
    get_calendar_periods,
)
from psoreg.data.timeline import infer_time_step
from psoreg.errors import ConfigError
from psoreg.files.records import Records

_MANY_SERIES_COUNT = 30
"""With so many, the direct network usually gets most of the weight."""


def resolve_seasonal_periods(config: Config, task: Task, records: Records, is_training: np.ndarray) -> Task:
    """Return the task with its seasonal periods, and with the calendar and the network that go with them."""
    if not (config.window and task.window):
        return task
    configured_periods = config.window.seasons
    window = task.window
    is_possible = window.target_history and not (window.free_run or window.adapt or task.wavelet)
    if not (configured_periods or (is_possible and task.output == "linear" and has_period_search(config))):
        if config.window.direct:
            raise ConfigError(
                "window.direct: true needs window.seasons. Name the seasonal periods, or [1] if there is none."
            )
        return task
    step = infer_time_step(records, is_training) if records.times is not None else None
    periods = sorted(set(configured_periods or detect_seasonal_periods(records, step, is_training))) or [1]
    if periods[-1] * 1.5 > (row_count := compute_step_offsets(records, step)[1][is_training].max() + 1):
        raise ConfigError(
            f"window.seasons: a period of {periods[-1]:,} rows cannot be learnt from a series of {row_count:,} "
            "training rows. Add rows, or leave that period out."
        )
    is_calendar_used = {name: period in periods for name, period in get_calendar_periods(step).items()}
    is_calendar_used["season"] = compute_span_years(records, step, is_training) > 2
    is_direct = config.pso.optimize in ("hyperparameters", "both") and not window.adapt
    return replace(
        task,
        has_direct_network=is_direct if config.window.direct is None else config.window.direct,
        network=config.network.type or "bp",
        window=window.model_copy(update={"seasons": periods}),
        calendar=[*task.calendar, *filter(is_calendar_used.get, is_calendar_used)],
    )


def fill_correction_defaults(config: Config, training: TrainingSet, series_count: int) -> Config:
    """Fill in the search for networks that correct a baseline. They overfit early, so sizes and epochs are low."""
    second_order_algorithms = {"lm", "br"} & set(
        get_bounding_values(config.trainer.algorithm)
    )  # those have smaller defaults of their own
    if not training.per_step_set or second_order_algorithms or config.pso.optimize not in ("hyperparameters", "both"):
        return config
    origin_count = len(training.per_step_set.origin_rows)
    is_long_series = len(training.regressor_set.row_indices) > 20_000
    if config.get_value("window.direct"):  # it gains more from the same time than a longer search does
        config = config.fill_defaults({"pso.iterations": 1})
        if series_count >= _MANY_SERIES_COUNT:
            config = config.fill_defaults({"pso.swarm": 4, "network.ensemble": 2})
    config = config.fill_defaults({"trainer.sparse": config.trainer.weight_decay is None, "trainer.epochs": 60})
    return config.fill_defaults(
        {
            "network.hidden": Range(min=10, max=32, log=True),
            "network.activation": "relu",
            "network.hidden2": Choices(choices=[0, 8]),
            "trainer.weight_decay": Range(
                min=float(f"{2 / origin_count:.1g}"), max=float(f"{60 / origin_count:.1g}"), log=True
            ),
            "trainer.final_epochs": 2 * config.get_value("trainer.epochs"),
            "pso.swarm": 6 if is_long_series else 8,
            "pso.iterations": 2 if is_long_series else 3,
            "network.ensemble": 3 if is_long_series else 4,
        }
    )


def has_period_search(config: Config) -> bool:
    window = None if config.network.monotonic else config.window
    return window is not None and window.seasons is None and window.length is None and window.steps > 1
