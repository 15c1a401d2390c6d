"""Formatting of lists, counts and numbers for messages, tables and plots."""

from collections.abc import Sequence
from typing import Any

from psoreg.messages import Message, join_messages


def format_list(names: Sequence[str], max_count: int = 8) -> str:
    """Return "a, b and c"."""
    *leading_names, last_name = (
        names
        if len(names) <= max_count
        else [*names[: max_count - 1], Message("{count:,} more", count=len(names) - max_count + 1)]
    )
    if not leading_names:
        return last_name
    return Message("{leading} and {last}", leading=join_messages(", ", leading_names), last=last_name)


def format_count(count: int, noun: str) -> str:
    """Return "1 row" or "2 rows". The catalogue has a template for each `noun`, since Chinese needs a classifier."""
    return Message("{count:,} " + noun + "{s}", count=count, s="s" * int(count != 1))


def format_number(value: Any, digits: int = 4) -> str:
    if value is None:
        return "–"
    if isinstance(value, bool):
        return Message("yes") if value else Message("no")
    if isinstance(value, int) or (isinstance(value, float) and 10 ** min(digits, 3) - 0.5 <= abs(value) < 1e9):
        return f"{value:,.0f}"
    return f"{value:.{digits}g}" if isinstance(value, float) else str(value)


def format_r2(r2: float) -> str:
    """Format `r2`, with more decimals near 1 so that close fits can be distinguished."""
    if 0.9999 < r2 < 1:
        return f"{r2:.6f}"
    return f"{r2:z.4f}" if abs(r2) < 100 else format_number(r2)
