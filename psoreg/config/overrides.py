"""Dotted settings that override a config. Two that contradict each other are an error, so none is ignored."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import combinations
from typing import Any

from psoreg.errors import ConfigError


def merge_settings(assignments: Iterable[tuple[str, str, Any]]) -> dict[str, Any]:
    """Return one mapping of dotted keys from (source, key, value) triples. `source` names the option in an error."""
    assignments = list(assignments)
    for (first_source, first_key, first_value), (source, key, value) in combinations(assignments, 2):
        if not (_is_within(key, first_key) or _is_within(first_key, key)):
            continue
        # A later key inside an earlier block adds to that block. Any other overlap replaces the earlier value.
        replaced = {
            leaf_key: leaf_value
            for leaf_key, leaf_value in _flatten(first_key, first_value)
            if _is_within(leaf_key, key) or _is_within(key, leaf_key)
        }
        if not replaced.items() <= dict(_flatten(key, value)).items():
            raise ConfigError(f"{first_source} and {source} give different values for {first_key}. Keep one.")
    return {key: value for _, key, value in assignments}


def check_key_not_set(key: str, settings: Mapping[str, Any], source: str) -> None:
    """Reject `settings` that assign `key`, which `source` would override."""
    for setting_key, value in settings.items():
        if any(_is_within(leaf_key, key) for leaf_key, _ in _flatten(setting_key, value)):
            raise ConfigError(f"{source} and --set {setting_key} both set {key}. Keep one.")


def _is_within(key: str, block_key: str) -> bool:
    return f"{key}.".startswith(f"{block_key}.")


def _flatten(key: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, Mapping):
        for child_key, child_value in value.items():
            yield from _flatten(f"{key}.{child_key}", child_value)
    else:
        yield key, value
