"""Atomic file writes: a reader sees the old content or the new, never a partial file."""

import json
import os
import shutil
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from psoreg.errors import PsoregError, UsageError

T = TypeVar("T")
_RETRY_DELAYS = (0.1, 0.2, 0.4, 0.8, 1.5)


def retry_if_locked(path: Path, action: Callable[[], T]) -> T:
    """Call `action`, and retry with backoff on PermissionError: Windows locks a file that a program has open."""
    for delay in (0, *_RETRY_DELAYS):
        time.sleep(delay)
        with suppress(PermissionError):
            return action()
    raise PsoregError(
        f"{path} cannot be written. If Excel or another program has it open, close it there and try again; "
        "if not, check its permissions."
    )


def sync_file(path: Path) -> None:
    """Flush `path` to the disk with fsync, so that it survives a power failure."""
    with path.open("ab") as file:
        os.fsync(file.fileno())


@contextmanager
def attribute_errors_to(path: Path) -> Iterator[None]:
    """Set `path` as the filename of an OSError. On a full disk it would have none, or that of a temporary file."""
    try:
        yield
    except OSError as error:
        if error.errno:
            error.filename = path
        raise


@contextmanager
def replace_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path with the same suffix, which atomically replaces `path` if the block succeeds."""
    if path.exists() and not path.is_file():  # a special file, such as /dev/null, must not be replaced
        yield path
        return
    target = path.resolve()  # follow a symbolic link instead of replacing it
    temporary_path = target.with_name(f".psoreg-{uuid.uuid4().hex[:12]}{path.suffix}")
    try:
        with attribute_errors_to(path):
            yield temporary_path
            sync_file(temporary_path)
            if target.exists():
                shutil.copymode(target, temporary_path)
            retry_if_locked(path, lambda: temporary_path.replace(target))
    finally:
        temporary_path.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replace_atomically(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8")


def to_plain_document(document: Any) -> Any:
    """Return `document` as its JSON file reads, with each `Message` as a plain `str`, which any library accepts."""
    return json.loads(to_json(document))


def to_json(document: Any) -> str:
    """Return strict JSON. NaN raises ValueError, since JSON parsers may reject it."""
    return json.dumps(document, indent=2, ensure_ascii=False, allow_nan=False) + "\n"


def check_output_path(path: Path, inputs: Iterable[Path]) -> None:
    """Raise UsageError if `path` cannot be written, or would overwrite one of `inputs`."""
    if path.is_dir():
        raise UsageError(f"{path} is a directory. Give a file name for the output.")
    if not path.parent.is_dir():
        raise UsageError(f"{path}: there is no directory {path.parent}. Create it first, or write elsewhere.")
    if path.exists() and any(file.exists() and path.samefile(file) for file in inputs):
        raise UsageError(f"{path} is also an input, and would be overwritten. Give the output another name.")
    if path.exists() and not os.access(path, os.W_OK):
        raise UsageError(f"{path} is read-only. Give the output another name.")
