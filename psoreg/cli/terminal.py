"""Standard output and standard error, whatever they are connected to."""

import codecs
import errno
import io
import os
import re
import shlex
import sys
import unicodedata
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TextIO

if TYPE_CHECKING:
    from rich.console import Console


class _FailSafeFile(io.FileIO):
    """A file or pipe that discards writes after one fails. A broken pipe, as `head` causes, is not an error."""

    is_stdout = False
    has_failed = False

    def write(self, data: Any) -> int:
        try:
            return len(data) if self.has_failed else super().write(data)
        except OSError as error:
            self.has_failed = True
            if self.is_stdout and error.errno not in (errno.EPIPE, errno.EINVAL):  # Windows reports the second
                raise OSError(error.errno, error.strerror, "standard output") from None
            return len(data)


def prepare_streams() -> None:
    """Write UTF-8 to files and pipes in any locale, and keep a closed one from aborting a run."""
    if sys.stdout is sys.__stdout__:
        sys.stdout = _prepare_stream(sys.stdout, is_stdout=True)
    if sys.stderr is sys.__stderr__:
        sys.stderr = _prepare_stream(sys.stderr, is_stdout=False)


def _prepare_stream(stream: TextIO | None, is_stdout: bool) -> TextIO:
    if isinstance(stream, io.TextIOWrapper) and stream.isatty():  # Windows counts NUL as a terminal, in its code page
        codecs.register_error("psoreg.transliterate", _transliterate_characters)
        stream.reconfigure(errors="psoreg.transliterate")
        return stream
    raw = _FailSafeFile(stream.fileno(), "w", closefd=False) if stream else _FailSafeFile(os.devnull, "w")
    raw.is_stdout = is_stdout
    return io.TextIOWrapper(io.BufferedWriter(raw), "utf-8", "surrogateescape", "\n", line_buffering=not is_stdout)


def _transliterate_characters(error: UnicodeError) -> tuple[str, int]:
    """Replace unencodable characters with their NFKC form (R2 for R²), or with ? if that is not ASCII."""
    assert isinstance(error, UnicodeEncodeError)
    normalized = unicodedata.normalize("NFKC", error.object[error.start : error.end])
    return normalized.encode("ascii", "replace").decode(), error.end


def quote_argument(argument: object) -> str:
    """Quote a shell argument. Double quotes work in cmd.exe, PowerShell and sh alike; single ones do not."""
    text = str(argument)
    if os.name != "nt" and re.search(r'[$`"!\\]', text):
        return shlex.quote(text)
    return text if re.fullmatch(r"[\w./:\\-]+", text) else f'"{text}"'


def replace_control_characters(text: str) -> str:
    """Replace control characters with spaces, so that names from the user's file cannot act as escape sequences."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text)


def log_message(text: str) -> None:
    """Print progress or a note, on standard error."""
    print(*map(replace_control_characters, text.split("\n")), sep="\n", file=sys.stderr)


def make_logger(quiet: bool) -> Callable[[str], None]:
    return (lambda text: None) if quiet else log_message


def warn(text: str) -> None:
    log_message(f"Warning: {text}")


def create_console(stderr: bool = False) -> "Console":
    """Return a Rich console that prints users' text as it is, and has no colour without a terminal."""
    from rich.console import Console

    is_terminal = (sys.stderr if stderr else sys.stdout).isatty()
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, width=None if is_terminal else 120)
