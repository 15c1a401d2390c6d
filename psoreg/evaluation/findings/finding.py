"""A finding: a stable code, a message with the value that triggered it, and advice."""

from dataclasses import dataclass
from typing import Literal

MIN_TEST_ROW_COUNT = 30


@dataclass(frozen=True, slots=True)
class Finding:
    code: str
    level: Literal["warning", "info"]
    message: str
    advice: str


def make_warning(code: str, message: str, advice: str) -> Finding:
    return Finding(code, "warning", message, advice)


def make_info(code: str, message: str, advice: str) -> Finding:
    return Finding(code, "info", message, advice)
