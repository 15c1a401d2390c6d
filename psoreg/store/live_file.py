"""Reading a file that another program is still appending to.

A last line without a newline may be complete or truncated (`4` of `48.73`). The two are indistinguishable, so the line
is predicted and saved in a state file. If it later proves truncated, its log lines are removed and predicted again.
"""

import json
import mmap
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from psoreg.store.files import write_text
from psoreg.store.prediction_log import get_sidecar_path, remove_lines

_TAIL_BYTES = 1 << 16
_BINARY_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods", ".mat")
_BYTE_ENCODING = "latin-1"  # maps any bytes to text for JSON


@dataclass
class Snapshot:
    path: Path
    """A copy of the file that no other program modifies."""
    pending_row_count: int = 0
    """The number of rows from a line that proved truncated to the end of the file, inclusive."""
    is_unterminated: bool = False
    """Whether the copy's last line has no newline."""
    provisional_lines: list[bytes] = field(default_factory=list)
    """The log lines that were predicted from the unterminated line. The caller adds them."""


@contextmanager
def take_snapshot(file: Path, log_path: Path) -> Iterator[Snapshot]:
    """Yield a copy of `file`, after removing from the log the predictions of a line that proved truncated."""
    if not file.is_file() or file.suffix.lower() in _BINARY_SUFFIXES or not file.stat().st_size:
        yield Snapshot(file)
        return
    state_path = get_sidecar_path(log_path, "open")
    key = str(file.resolve())
    state = {}
    with suppress(OSError, ValueError):
        state = json.loads(state_path.read_bytes())
    previous_fragment, *provisional_lines = (text.encode(_BYTE_ENCODING) for text in state.pop(key, [""]))
    with tempfile.TemporaryDirectory(prefix="psoreg-") as directory:
        copy = Snapshot(Path(shutil.copyfile(file, Path(directory, file.name))))
        with copy.path.open("r+b") as content:
            with mmap.mmap(content.fileno(), 0) as text:
                *lines, last_line = text[-_TAIL_BYTES:].split(b"\n")
                # Include the previous line, so that a short fragment does not match the start of another line.
                fragment = b"\n".join([lines[-1], last_line]) if lines and last_line.strip(b"\0\r ") else b""
                if previous_fragment and (offset := text.rfind(previous_fragment)) >= 0:
                    if (remainder := text[offset + len(previous_fragment) :]).split(b"\n")[0].strip(b"\0\r"):
                        remove_lines(log_path, provisional_lines)
                        copy.pending_row_count = len(remainder.splitlines())
                    elif fragment == previous_fragment:
                        copy.provisional_lines = provisional_lines
            lacks_cells = fragment and any(
                last_line.count(separator) < min(line.count(separator) for line in lines[-20:])
                for separator in b",;\t|"
            )
            if lacks_cells and b"\0" not in last_line:  # the line is certainly truncated
                content.truncate(copy.path.stat().st_size - len(last_line))
            else:
                copy.is_unterminated = bool(fragment)
        yield copy
    if fragment:
        state[key] = [part.decode(_BYTE_ENCODING) for part in (fragment, *copy.provisional_lines)]
    if state:
        write_text(state_path, json.dumps(state))
    else:
        state_path.unlink(missing_ok=True)
