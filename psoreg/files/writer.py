"""Writing of tables as CSV or xlsx. Text is escaped, so that a spreadsheet never evaluates it as a formula."""

import errno
import io
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pandas as pd
from pydantic_core import to_json

from psoreg.errors import UsageError

_FORMULA_PATTERN = re.compile(r"(?![-+]\d+(\.\d+)?$)\s*[=+\-@]|[\t\r]")
_NEEDS_ESCAPING_PATTERN = re.compile(r'[,"\r\n]|\0[\s=+\-@]')
_CHUNK_ROW_COUNT = 50_000
_MAX_SHEET_ROW_COUNT = 1_048_576
MAX_SHEET_COLUMN_COUNT = 16_384


def write_table(frame: pd.DataFrame, destination: Path | TextIO) -> None:
    """Write xlsx to a path with that suffix, else CSV. `frame.attrs["date_format"]` sets the CSV date format."""
    if not isinstance(destination, Path):
        _write_csv(frame, destination)
    elif destination.suffix.lower() == ".xlsx":
        write_sheets({"predictions": frame}, destination)
    else:
        texts = [frame.columns, *(column.unique() for _, column in frame.items() if column.dtype.kind == "O")]
        # Without a byte order mark, Excel reads UTF-8 in the system's own encoding.
        encoding = "utf-8" if all(str(text).isascii() for part in texts for text in part) else "utf-8-sig"
        with destination.open("w", encoding=encoding, newline="") as file:
            _write_csv(frame, file)


def _write_csv(frame: pd.DataFrame, file: TextIO) -> None:
    """Join the cells directly: `to_csv` takes several times as long over a million predictions."""
    file.write(",".join(map(format_field, frame.columns)) + "\n")
    date_format = frame.attrs.get("date_format")
    columns = [
        # Dates are formatted for the whole column at once, so that all have the same components.
        (column.dt.strftime(date_format) if date_format else column.astype(str)) if column.dtype.kind == "M" else column
        for _, column in frame.items()
    ]
    for start in range(0, len(frame), _CHUNK_ROW_COUNT):
        fields = [_format_column(column.iloc[start : start + _CHUNK_ROW_COUNT]) for column in columns]
        file.write("\n".join(map(",".join, zip(*fields, strict=True))) + "\n")


def _format_column(column: pd.Series) -> list[str]:
    if column.dtype in (float, int):  # as exact as str, and four times as fast
        fields = to_json(column.tolist()).decode()[1:-1].split(",")
    elif isinstance(column.dtype, pd.CategoricalDtype):
        return np.array([*map(format_field, column.cat.categories), ""], object)[column.cat.codes].tolist()
    else:
        fields = list(map(str, column.tolist()))
    # Numbers and dates need no escaping, and one search shows whether any text does.
    if column.dtype.kind == "O" and _NEEDS_ESCAPING_PATTERN.search("\0".join(["", *fields])):
        escaped_fields = {value: format_field(value) for value in column.dropna().unique()}
        return [escaped_fields.get(value, "") for value in column.tolist()]
    for row_index in column.isna().to_numpy().nonzero()[0]:
        fields[row_index] = ""
    return fields


def format_field(value: Any) -> str:
    text = f"'{value}" if isinstance(value, str) and _FORMULA_PATTERN.match(value) else str(value)
    return '"' + text.replace('"', '""') + '"' if re.search(r'[,"\r\n]', text) else text


def make_cell(sheet: Any, value: Any) -> Any:
    """Return what a write-only sheet appends for `value`. Text stays text, also if it starts with `=`."""
    if isinstance(value, pd.Timestamp) and value.tzinfo:  # a workbook has no time zones
        value = value.isoformat(" ")
    if not isinstance(value, str):
        return None if pd.isna(value) else value
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell

    text_cell = WriteOnlyCell(sheet, ILLEGAL_CHARACTERS_RE.sub(" ", value))
    text_cell.data_type = "s"
    return text_cell if value else None


def write_sheets(sheets: Mapping[str, pd.DataFrame], path: Path) -> None:
    from openpyxl.utils import get_column_letter

    for frame in sheets.values():
        if len(frame) >= _MAX_SHEET_ROW_COUNT or frame.shape[1] > MAX_SHEET_COLUMN_COUNT:
            raise UsageError(
                f"{len(frame):,} rows by {frame.shape[1]:,} columns do not fit on a sheet. Write a CSV file."
            )
    with create_workbook(path) as workbook:
        for title, frame in sheets.items():
            sheet = workbook.create_sheet(title)
            sheet.freeze_panes = "A2"
            for index, (name, column) in enumerate(frame.items()):
                width = 20 if column.dtype.kind == "M" else min(40, max(12, len(str(name)) + 2))
                sheet.column_dimensions[get_column_letter(index + 1)].width = width
            sheet.append([make_cell(sheet, str(name)) for name in frame.columns])
            for row in frame.itertuples(index=False, name=None):
                sheet.append([make_cell(sheet, value) for value in row])


@contextmanager
def create_workbook(path: Path) -> Iterator[Any]:
    """Yield a write-only workbook, which is saved to `path` if the block succeeds."""
    from openpyxl import Workbook  # slow to import, and CSV needs none of it

    workbook = Workbook(write_only=True)
    content = io.BytesIO()  # a ZipFile that failed on a full disk would fail again when it is garbage-collected
    with _close_sheets_on_error(workbook):
        yield workbook
        workbook.save(content)
    path.write_bytes(content.getbuffer())


@contextmanager
def _close_sheets_on_error(workbook: Any) -> Iterator[None]:
    """Close the sheets' temporary files after a failure. Left to the garbage collector, each prints a traceback."""
    try:
        yield
    except BaseException as error:
        for sheet in workbook.worksheets:
            for stream in (sheet._rows, sheet._writer):  # sheet.close() stops at the first failed write
                with suppress(Exception):
                    stream.close()
        # Where lxml is installed, openpyxl writes through it, and ENOSPC arrives as SerialisationError("IO_ENOSPC").
        if type(error).__name__ == "SerialisationError":
            code = getattr(errno, str(error).removeprefix("IO_"), errno.EIO)
            raise OSError(code, os.strerror(code)) from error
        raise
