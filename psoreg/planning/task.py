"""The defaults that say what is predicted from what, and which rows are held out."""

from dataclasses import asdict, replace

from psoreg.config import Config, SearchDomain
from psoreg.config.conflicts import resolve_state_space
from psoreg.config.plan import Task
from psoreg.config.split import Dependence, SplitRule
from psoreg.config.window import Window
from psoreg.data.dependence import find_dependence
from psoreg.data.leakage_groups import ALL_INPUTS
from psoreg.data.usefulness import is_descriptive
from psoreg.errors import ConfigError, suggest_name
from psoreg.files.records import Records
from psoreg.pipeline.dataset import Dataset
from psoreg.planning.window import build_window_config, resolve_framing


def resolve_task(config: Config, records: Records) -> Task:
    dependence = find_dependence(records, _count_test_files(config, records))
    is_univariate = _is_univariate(records)
    # Samples that merely carry dates are a table, and so is a time series unless the config asks for a window.
    is_series = dependence.is_time_ordered and not dependence.has_repeated_times
    has_regular_times = (
        is_series
        and records.times is not None
        and not (dependence.suggested_max_gap and "max_gap" not in config.data.model_fields_set)
    )
    network = config.network.type or ("elman" if config.window or has_regular_times or is_univariate else "bp")
    window = config.window or (Window() if network == "elman" and (is_series or is_univariate) else None)
    if window and config.network.monotonic:  # a bias correction could reverse a direction
        window = window.model_copy(update={"adapt": False})
    is_searched = config.pso.optimize in ("hyperparameters", "both")
    state_space = resolve_state_space(config)
    if window and window.free_run:
        network = "elman" if state_space == "always" else "bp"
    return Task(
        network=network,
        state_space=state_space,
        output=config.network.output,
        window=resolve_framing(window) if window else None,
        wavelet=window.wavelet if window else None,
        calendar=config.data.calendar,
        holidays=config.data.holidays,
        known_ahead=records.roles.known_ahead,
        manipulated=records.roles.manipulated,
        responses=records.roles.responses,
        monotonic=config.network.monotonic,
        logarithm="always" if config.logarithm else "try" if config.logarithm is None and is_searched else "never",
        normalize=config.normalize,
        split=_build_split_rule(config, records, dependence, window is not None),
        metric=config.metric,
        input_delays=window.delays if window else {},
    )


def _is_univariate(records: Records) -> bool:
    """Whether the targets have no inputs beside them, such as one column with its row numbers."""
    input_columns = [column for name, column in records.frame.items() if name not in records.targets]
    if records.roles.inputs is not None or records.roles.categorical:
        return not input_columns
    return not any(is_descriptive(column, records.row_numbers) for column in input_columns)


def _count_test_files(config: Config, records: Records) -> int:
    """A MAT file's own test pair joins the training rows if the config asks for another test."""
    has_explicit_test = config.split.test is not None or config.split.test_groups or config.split.test_from
    return records.test_file_count if config.data.test_path or not has_explicit_test else 0


def apply_default_max_gap(config: Config, task: Task, records: Records) -> Records:
    """Let windows span the usual steps of a series whose times are uneven."""
    if not task.window or not task.split.dependence.suggested_max_gap or "max_gap" in config.data.model_fields_set:
        return records
    return replace(
        records,
        read_options=records.read_options.model_copy(update={"max_gap": task.split.dependence.suggested_max_gap}),
    )


def _build_split_rule(config: Config, records: Records, dependence: Dependence, has_window: bool) -> SplitRule:
    split_config = config.split
    test_file_count = _count_test_files(config, records)
    is_ordered = dependence.is_time_ordered or has_window or split_config.test_from
    mode = split_config.mode or ("chronological" if is_ordered else "shuffled")
    if has_window:  # rows with equal inputs still have different pasts
        dependence = replace(dependence, together=[name for name in dependence.together if name != ALL_INPUTS])
    names = [ALL_INPUTS, *records.frame, *records.auxiliary_frame]
    for name in split_config.together or []:
        if name not in names:
            raise ConfigError(f"split.together: the data has no column {name!r} to use. {suggest_name(name, names)}")
    default_test_fraction, default_fold_count = (0.3, 4) if mode == "chronological" else (0.2, 5)
    return SplitRule(
        mode=mode,
        together=dependence.together if split_config.together is None else split_config.together,
        test=0
        if test_file_count or split_config.test_groups or split_config.test_from
        else default_test_fraction
        if split_config.test is None
        else split_config.test,
        test_from=split_config.test_from,
        test_groups=split_config.test_groups,
        test_file_count=test_file_count,
        folds=split_config.folds or (1 if config.pso.optimize == "weights" else default_fold_count),
        validation=split_config.validation,
        seed=config.seed,
        dependence=dependence,
    )


def resolve_split_gap(config: Config, task: Task, overlap_length: int) -> int:
    """Return the samples left out between blocks, given the distance up to which two windows overlap."""
    if config.split.gap is not None:
        return config.split.gap
    return overlap_length if task.window and task.is_chronological else 0


def apply_task_to_config(config: Config, task: Task, dataset: Dataset, length: int | SearchDomain) -> Config:
    """Return the config that resolves to this task again, whatever the defaults."""
    records = dataset.records
    rule = task.split
    columns = asdict(records.roles) | {"time": records.read_options.time, "group": records.read_options.group}
    settings = {f"data.{key}": names for key, names in columns.items()} | {
        "data.max_gap": records.read_options.max_gap,
        "data.inputs": dataset.pipeline.inputs,
        "window": build_window_config(task, length),
        "network.type": None if task.state_space == "try" else task.network,
        "split.mode": rule.mode,
        "split.together": rule.together,
        "split.test": None if rule.test_file_count or rule.test_groups or rule.test_from else rule.test,
        "split.folds": rule.folds,
        "split.gap": dataset.split.gap,
    }
    if config.window:
        settings["window.max_delay"] = config.window.max_delay
    return config.replace_values(settings)
