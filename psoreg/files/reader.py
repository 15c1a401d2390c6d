"""Conversion of a file or a DataFrame to a `Table`. The file type is detected from the content, not the suffix."""

import hashlib
import io
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd

from psoreg.errors import DataError
from psoreg.files import limits
from psoreg.files.read_options import ReadOptions, ReadRequest
from psoreg.files.table import Table, make_unique_names
from psoreg.files.text import read_text
from psoreg.messages import Message
from psoreg.threads import get_thread_limit

_ZIP_SIGNATURE = b"PK\x03\x04"
_WORKBOOK_SIGNATURES = (
    _ZIP_SIGNATURE,
    b"\xd0\xcf\x11\xe0",
    b"\t\0\4\0",
    b"\t\2\6\0",
    b"\t\4\6\0",
    b"\t\x08",
)  # the last four: raw BIFF xls
_UNSUPPORTED_SIGNATURES = (b"\x1f\x8b", b"Rar!", b"7z\xbc\xaf", b"PAR1", b"\x89PNG", b"\xff\xd8\xff")


def read_table(path: Path, options: ReadOptions, request: ReadRequest) -> tuple[Table, str]:
    """Return a file's table and the SHA-256 of its bytes."""
    try:
        limits.check_limit(path.name, path.stat().st_size, limits.MAX_FILE_BYTES, "bytes")
        with _open_seekable(path) as file, ThreadPoolExecutor(1) as pool:
            digest = pool.submit(
                _compute_sha256, io.BytesIO(file.getvalue()) if isinstance(file, io.BytesIO) else _open_seekable(path)
            )
            if get_thread_limit() == 1:
                digest.result()  # hash before parsing, not concurrently
            signature = file.read(8)
            file.seek(0)
            # The libraries for workbooks and MAT files are slow to import, and a CSV file needs neither.
            if signature.startswith(_WORKBOOK_SIGNATURES):
                from psoreg.files.workbook import read_workbook

                table = read_workbook(file, path.name, options, request, signature.startswith(_ZIP_SIGNATURE))
            elif signature.startswith(b"MATLAB ") and path.suffix.lower() not in (".csv", ".txt"):
                from psoreg.files.matlab import read_matlab

                table = read_matlab(path, options, request)
            elif signature.startswith(_UNSUPPORTED_SIGNATURES):
                raise DataError(f"{path.name} is not text, a workbook or a MAT file. Save the table as CSV or xlsx.")
            else:
                table = read_text(file, path.name, options, request)
            return table, digest.result()
    except OSError as error:
        raise DataError(f"{path}: {error.strerror or error}. Give the path of a data file.") from None


def _open_seekable(path: Path) -> io.BufferedReader | io.BytesIO:
    if path.is_file():
        return path.open("rb")
    with path.open("rb") as pipe:  # it can be read only once, so it is kept in memory
        content = pipe.read(limits.MAX_PIPE_BYTES + 1)
    limits.check_limit(path.name, len(content), limits.MAX_PIPE_BYTES, "bytes")
    return io.BytesIO(content)


def _compute_sha256(file: io.BufferedReader | io.BytesIO) -> str:
    with file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def convert_frame_to_table(frame: pd.DataFrame, time_name: str | None = None) -> Table:
    """Wrap `frame` in a `Table`. A DatetimeIndex or a named index becomes a column, by default `time_name`."""
    if frame.empty:
        raise DataError("The DataFrame has no data rows.")
    has_header = not frame.columns.equals(pd.RangeIndex(frame.shape[1]))
    if isinstance(frame.index, pd.PeriodIndex):
        frame = frame.to_timestamp()
    if isinstance(frame.index, pd.DatetimeIndex) or any(name and name not in frame for name in frame.index.names):
        default_name = time_name if time_name and time_name not in frame else "time"
        frame = frame.reset_index(names=[name or default_name for name in frame.index.names], allow_duplicates=True)
    names = make_unique_names([" ".join(str(name).split()) if has_header else "" for name in frame.columns])
    cells = frame.set_axis(names, axis=1).set_axis(pd.RangeIndex(1, len(frame) + 1))
    return Table(Message("the DataFrame"), cells, [], has_header)
