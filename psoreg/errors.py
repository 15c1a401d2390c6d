"""Errors meant for users. Each says where, what and how to fix it."""

from collections.abc import Iterable
from difflib import get_close_matches


class PsoregError(Exception):
    """A failure that the command line prints without a traceback."""

    exit_status = 1


class UsageError(PsoregError, ValueError):
    """A bad call, config or data file."""

    exit_status = 2


class ConfigError(UsageError):
    """A setting is unknown, out of range or in conflict with another."""


class DataError(UsageError):
    """A data file cannot be read, or does not suit the task."""


class NotGoodEnoughError(PsoregError):
    """The command ran, and its result is not good enough to use."""

    exit_status = 3


def suggest_name(unknown_name: str, valid_names: Iterable[str], max_count: int = 12) -> str:
    """Return a sentence with the closest of `valid_names` to `unknown_name`, or else up to `max_count` of them."""
    names = list(valid_names)
    name_by_casefold = {name.casefold(): name for name in names}
    if matches := get_close_matches(unknown_name.casefold(), name_by_casefold, n=1):
        return f"Did you mean {name_by_casefold[matches[0]]!r}?"
    suffix = f" and {len(names) - max_count} more" if len(names) > max_count else ""
    return f"Choose from {', '.join(map(repr, names[:max_count]))}{suffix}."
