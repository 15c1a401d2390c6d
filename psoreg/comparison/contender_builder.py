"""The contenders of a comparison, and their folds. Each contender is a config for the code that `run` uses."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from psoreg.comparison.columns import build_column_forecasts
from psoreg.comparison.contenders import Contender
from psoreg.comparison.rival_configs import RivalConfig
from psoreg.comparison.rivals import RIVALS, check_installed
from psoreg.comparison.univariate import UNIVARIATE_LABELS, check_univariate_rival
from psoreg.config import Config, SearchDomain, get_bounding_values, load_config
from psoreg.config.plan import Plan, Task
from psoreg.config.search import METHODS
from psoreg.config.yaml_text import parse_yaml
from psoreg.data.samples import Fold
from psoreg.data.split import Split, build_outer_folds, split_train_test
from psoreg.errors import ConfigError, DataError, UsageError, suggest_name
from psoreg.evaluation.baselines import predict_naive
from psoreg.files.records import Records
from psoreg.fitting.budget import has_settings_search
from psoreg.pipeline.dataset import Dataset
from psoreg.planning.task import resolve_task
from psoreg.report.comparison_tables import COLUMN_PREFIX, CONFIG_PREFIX
from psoreg.training.prepare import prepare_dataset
from psoreg.training.sample_split import split_samples

_PLAIN_NETWORK_SETTINGS = {
    "network.hidden": 10,
    "network.hidden2": 0,
    "network.activation": "tanh",
    "network.encoding": "none",
}
_NON_VARIABLE_KEY_PREFIXES = ("data.", "split.", "require.", "report.", "window.steps", "name", "seed", "interval")

TransformSelector = Callable[[Plan, Dataset], Dataset]
"""Chooses a dataset's logarithms and group scales. That requires training, so the planning pass skips it."""


def skip_transform_selection(plan: Plan, dataset: Dataset) -> Dataset:
    return dataset


def _has_fixed_test(task: Task) -> bool:
    return bool(task.split.test_file_count or task.split.test_groups or task.split.test_from)


def resolve_outer_folds(
    config: Config, records: Records, fold_count: int | None, default_fold_count: int = 5
) -> list[Fold]:
    """Return the test folds. `fold_count` is the value of `--folds`, or None if that was not given."""
    task = resolve_task(config, records)
    if fold_count is None:
        fold_count = 1 if _has_fixed_test(task) else default_fold_count
    if fold_count > 1 and _has_fixed_test(task):
        source = "split.test_groups" if task.split.test_groups else "data.test_path, or a MAT file's own test set,"
        source = "split.test_from" if task.split.test_from else source
        raise UsageError(
            f"--folds {fold_count}: {source} fixes the test rows, so there is one split. Leave out --folds."
        )
    if fold_count > 1:
        return build_outer_folds(records, task, fold_count)
    if task.split.test == 0 and not _has_fixed_test(task):
        raise ConfigError("split.test is 0, so the split of `run` has no rows to compare on. Use --folds 5.")
    return [split_train_test(records, task)]


def validate_rivals(config: Config, names: Sequence[str]) -> list[str]:
    """Return the names of `--with`, each once. The config's own `pso.method` always takes part."""
    valid_names = [*RIVALS, *UNIVARIATE_LABELS, *METHODS]
    prefixes = COLUMN_PREFIX, CONFIG_PREFIX
    names = [name if name.startswith(prefixes) else name.lower() for name in map(str.strip, names)]
    for name in names:
        if name not in valid_names and not name.startswith(prefixes):
            hint = suggest_name(name, [*valid_names, f"{COLUMN_PREFIX}NAME", f"{CONFIG_PREFIX}FILE"], 20)
            raise UsageError(f"--with {name!r}: no such contender. {hint}")
        if name in METHODS and config.pso.optimize == "none":
            raise UsageError(f"--with {name}: pso.optimize is none, so no optimiser has anything to search.")
    check_installed(names)
    return [name for name in dict.fromkeys([*names, config.pso.method]) if name != "pso"]


def generate_contenders(
    config: Config,
    records: Records,
    outer_splits: list[Fold],
    rivals: Sequence[str] = (),
    columns: Mapping[str, np.ndarray] = {},
    select_transforms: TransformSelector = skip_transform_selection,
    rival_configs: Sequence[RivalConfig] = (),
) -> Iterator[Contender]:
    """Yield every contender of every fold. Those of one fold share the dataset from `select_transforms`."""
    for fold, outer_fold in enumerate(outer_splits, 1):
        plan, dataset = prepare_dataset(config, records, outer_fold)
        single_fold_split = _build_single_fold_split(plan, dataset, outer_fold)
        dataset = select_transforms(plan, dataset)
        _check_search_space(plan, rivals)
        network_label = "Elman" if plan.task.network == "elman" else "BP"
        for name in [*predict_naive(dataset, dataset.split.test_rows[:1]), "ridge"]:
            yield Contender(name, fold, plan, dataset, "baseline", name.capitalize())
        for name, values in columns.items():
            if not len(build_column_forecasts(dataset, dataset.split.test_rows, values).row_indices):
                raise DataError(
                    f"--with {COLUMN_PREFIX}{name}: it is empty in all test rows of fold {fold}. Use fewer --folds, "
                    "or a file with only the rows that have it."
                )
            yield Contender(COLUMN_PREFIX + name, fold, plan, dataset, "column", name, values)
        for name in filter(RIVALS.__contains__, rivals):
            yield Contender(name, fold, plan, dataset, "rival", RIVALS[name].label)
        for name in filter(UNIVARIATE_LABELS.__contains__, rivals):
            check_univariate_rival(name, plan, dataset)
            yield Contender(name, fold, plan, dataset, "univariate", UNIVARIATE_LABELS[name])
        for rival in rival_configs:
            rival_plan, rival_dataset = rival.prepare_fold(outer_fold, dataset)
            rival_dataset = select_transforms(rival_plan, rival_dataset)
            label = rival.name.removeprefix(CONFIG_PREFIX)
            yield Contender(rival.name, fold, rival_plan, rival_dataset, "search", label, reference=dataset)
        # The network that one would train without psoreg: once, with one block of rows to select the epoch.
        plain_settings = {
            key: value
            for key, value in _PLAIN_NETWORK_SETTINGS.items()
            if isinstance(plan.search_space.get(key), SearchDomain)
        }
        plain_plan = _disable_early_stop(
            replace(plan, search_space=plan.search_space | plain_settings).disable_search()
        )
        yield Contender("plain", fold, plain_plan, replace(dataset, split=single_fold_split), "plain", network_label)
        network_label = "Elman or BP" if plan.state_space else network_label
        control_label = "Multistart" if plan.optimize == "weights" else "RS"
        # Random starts need more epochs than the swarm's before their error falls. A search over settings is symmetric.
        control_plan = _disable_early_stop(plan) if plan.optimize == "weights" else plan
        yield Contender("random-search", fold, control_plan, dataset, "random", f"{control_label}-{network_label}")
        for method in (*METHODS[1:], "pso"):
            if method in rivals or method == "pso":
                label = f"{'Random' if method == 'random' else method.upper()}-{network_label}"
                yield Contender(method, fold, replace(plan, method=method), dataset, "search", label)


def _check_search_space(plan: Plan, rivals: Sequence[str]) -> None:
    optimizers = [name for name in rivals if name in METHODS and name != plan.method]
    if optimizers and plan.optimize == "hyperparameters" and not has_settings_search(plan):
        raise UsageError(
            f"--with {optimizers[0]}: the config fixes every setting, so no optimiser has anything to search. "
            "Give a range, as with --set 'network.hidden={min: 2, max: 20}'."
        )


def _disable_early_stop(plan: Plan) -> Plan:
    """Return a plan that trains for all its epochs, and keeps the one with the lowest validation error.

    A search selects the candidates that tolerate a short `trainer.patience`. A baseline has a single attempt, which an
    early plateau would end. `auto` already tolerates such a plateau, and 0 never stops.
    """
    return plan if plan.patience in ("auto", 0) else replace(plan, patience=plan.final_epochs + 1)


def _build_single_fold_split(plan: Plan, dataset: Dataset, outer_fold: Fold) -> Split:
    task = replace(plan.task, split=replace(plan.task.split, folds=1))
    return split_samples(
        dataset.signals, dataset.samples, task, outer_fold, dataset.split.max_window_length, dataset.split.gap
    )


def build_shuffled_contender(config: Config, records: Records, select_transforms: TransformSelector) -> Contender:
    task = resolve_task(config, records)
    if not task.is_chronological or _has_fixed_test(task):
        raise UsageError("--shuffled needs a series that is split chronologically, with no fixed test set.")
    if task.is_simulation:
        raise UsageError("--shuffled does not go with window.free_run: a simulation needs consecutive test rows.")
    # A gap around every scattered test row would leave almost no training rows, and adaptation needs time order.
    settings: dict[str, Any] = {"split.mode": "shuffled", "split.test": task.split.test or None, "split.gap": 0}
    if config.window:
        settings["window.adapt"] = None
    plan, dataset = prepare_dataset(config.replace_values(settings | {"pso.method": "pso"}), records)
    return Contender("shuffled", 1, plan, select_transforms(plan, dataset))


def parse_vary_option(argument: str) -> tuple[str, list[Any]]:
    """Turn `KEY=A,B,C` into the key and its values."""
    key, _, values = argument.partition("=")
    return key.strip(), parse_yaml(f"[{values}]", f"--vary {key}")


def build_variant_configs(config: Config, key: str, values: list[Any]) -> dict[str, Config]:
    """Return for each value, under its name in the tables, the config that holds it."""
    if key.startswith(_NON_VARIABLE_KEY_PREFIXES) or f"{key}." in _NON_VARIABLE_KEY_PREFIXES:
        raise UsageError(f"--vary {key}: vary a setting of the model, such as window.length or network.hidden.")
    if key == "window.length" and None in values:
        raise UsageError("--vary window.length: give each length as a number or a range, not as null.")
    tree = config.model_dump(mode="json", exclude_none=True, exclude_unset=True)
    configs = {f"{key}={_format_value(value)}": load_config(tree, {key: value}) for value in values}
    if len(configs) < 2:
        raise UsageError(f"--vary {key}: give two or more different values, as in --vary network.hidden=4,8,15.")
    return configs


def _format_value(value: Any) -> str:
    return json.dumps(value, default=str).replace('"', "")


def check_same_task(records: Records, key: str, configs: dict[str, Config]) -> None:
    """A key can turn a table into a series, whose split is another."""
    if len({resolve_task(config, records).window is None for config in configs.values()}) > 1:
        raise UsageError(
            f"--vary {key}: only some values have a window, so their tasks differ. "
            "Give all the same one, as with --set window.length=5."
        )


def generate_variants(
    records: Records,
    outer_splits: list[Fold],
    key: str,
    configs: dict[str, Config],
    select_transforms: TransformSelector,
) -> Iterator[Contender]:
    # The longest window decides which rows can be used, so it is the same for all lengths.
    max_window_length = (
        max(max(get_bounding_values(config.get_value(key))) for config in configs.values())
        if key == "window.length"
        else 1
    )
    for fold, outer_fold in enumerate(outer_splits, 1):
        for name, config in configs.items():
            plan, dataset = prepare_dataset(config, records, outer_fold, max_window_length)
            yield Contender(name, fold, plan, select_transforms(plan, dataset))
