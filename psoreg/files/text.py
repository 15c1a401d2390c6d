"""Delimited text: CSV, TSV and space-aligned columns."""

import csv
import io
import re
import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, BinaryIO

import numpy as np
import pandas as pd

from psoreg.config.loading import MAX_DETECTION_BYTES, find_encoding
from psoreg.errors import DataError
from psoreg.files import limits
from psoreg.files.cells import MISSING_VALUE_TOKENS, detect_decimal_separator, format_cell
from psoreg.files.header import HEAD_ROW_COUNT, TextRows, detect_header_layout, is_value
from psoreg.files.read_options import ReadOptions, ReadRequest
from psoreg.files.sheet import Sheet, extract_table
from psoreg.files.table import RANGE_ADVICE, Table, build_table, find_blank_rows
from psoreg.messages import Message

_SINGLE_COLUMN_SEPARATOR = "\x1f"  # a separator that no line contains
_SEPARATOR_NAMES = {
    ";": "semicolons",
    "\t": "tabs",
    "|": "bars",
    ",": "commas",
    " ": "spaces",
    _SINGLE_COLUMN_SEPARATOR: "lines",
}
_MAX_HEAD_CHARACTER_COUNT = 8 << 20
_FAST_PATH_LINE_THRESHOLD = 20_000
_ISO_TIME_PATTERN = re.compile(r"\d{4}-\d\d-\d\d[ T]\d\d:\d\d(:[\d.]+)?")


def read_text(file: BinaryIO, source: str, options: ReadOptions, request: ReadRequest) -> Table:
    encoding = options.encoding or find_encoding(file.read(MAX_DETECTION_BYTES) + file.readline(MAX_DETECTION_BYTES))
    line_count = _count_lines(file)
    limits.check_limit(source, line_count, limits.MAX_ROW_COUNT, "rows")
    try:
        with io.TextIOWrapper(file, encoding) as text:
            return _parse_table(text, source, options, request, line_count)
    except LookupError as error:
        if type(error) is not LookupError:
            raise
        raise DataError(f"data.encoding: {encoding!r} is unknown. Write one such as utf-8, gb18030 or big5.") from None
    except UnicodeError:
        raise DataError(
            f"{source} is not {encoding} text. Save it as CSV in UTF-8, or name its encoding in data.encoding."
        ) from None
    except (csv.Error, pd.errors.ParserError) as error:
        cause = str(error).rpartition("C error: ")[2].strip()
        raise DataError(f"{source} is not a regular table: {cause}. Check the separators and quotes there.") from None


def _count_lines(file: BinaryIO) -> int:
    file.seek(0)
    line_count = 0
    while chunk := file.read(1 << 18):
        line_count += int(np.count_nonzero(np.frombuffer(chunk, np.uint8) == ord("\n"))) or chunk.count(b"\r")
    file.seek(0)
    return line_count


def _parse_table(
    stream: io.TextIOWrapper, source: str, options: ReadOptions, request: ReadRequest, line_count: int
) -> Table:
    text_lines = _read_head_lines(stream, source)
    separator = _find_separator(text_lines, options)
    head, end_line_numbers = _split_lines(text_lines, separator)
    if not any(map(any, head)):
        raise DataError(f"{source} is empty. It needs a table with a row for each sample.")
    modal_width = _find_modal_width(head)
    format_note = Message(
        "{encoding} text separated by {separator}",
        encoding=stream.encoding.upper().removesuffix("-SIG"),
        separator=Message(_SEPARATOR_NAMES[separator]),
    )
    if options.range or options.layout == "transposed":
        limits.check_limit(source, line_count * modal_width, limits.MAX_SHEET_CELL_COUNT, "cells")
        stream.seek(0)
        all_rows = _split_lines(stream.readlines(), separator)[0]
        limits.check_limit(
            source, len(all_rows) * (width := max(map(len, all_rows))), limits.MAX_SHEET_CELL_COUNT, "cells"
        )
        grid = np.array([[cell or None for cell in row] + [None] * (width - len(row)) for row in all_rows], object)
        table = extract_table(source, Sheet(grid), options, request)
        return replace(
            table,
            format_notes=[format_note, *table.format_notes],
            decimal="." if separator == "," and not table.decimal else table.decimal,
        )
    # Above rows that begin with a value, a line of another length is a title, though it may hold numbers.
    first_data_index = next(
        (index for index, row in enumerate(head) if len(row) == modal_width and row and is_value(row[0], options)), 0
    )
    title_indices = [
        index
        for index, row in enumerate(head[:first_data_index])
        if abs(len(row) - modal_width) > 1 and any(is_value(cell, options) for cell in row[1:])
    ]
    if (
        title_indices
        and not options.header
        and not any(row and is_value(row[0], options) for row in head[:first_data_index])
    ):
        head[: title_indices[-1] + 1] = [["title"]] * (title_indices[-1] + 1)
    if separator == " ":
        head = [_align_header_row(row, line, modal_width) for row, line in zip(head, text_lines, strict=False)]
    row_lengths = [len(row) for row in head]
    limits.check_shape(source, line_count, max(row_lengths))
    width = max(row_lengths) + 1  # an extra column, so that a longer row is detected and not truncated
    head = [row + [""] * (width - len(row)) for row in head]
    layout = detect_header_layout(head, options)
    if layout.data_start >= len(head):
        raise DataError(f"{source} has no data rows. It needs a table with a row for each sample.")
    for index in layout.header_indices[:1]:
        names = head[index][: row_lengths[index]]
        row = head[layout.data_start]
        if all(names) and len(names) < modal_width and row[modal_width - 1]:
            if len(names) < modal_width - 1 or not text_lines[end_line_numbers[layout.data_start] - 1].startswith('"'):
                raise _build_row_length_error(source, layout.data_start + 1, "more", separator)
            head[index] = ["", *head[index][:-1]]  # R writes no header for its row names
    decimal = detect_decimal_separator(
        cell for row in head[layout.data_start : layout.data_start + 10**5 // width + 5] for cell in row
    )
    decimal = decimal or ("." if separator == "," else options.decimal)
    is_padded = any(
        f"{separator} " in line for line in text_lines[end_line_numbers[layout.data_start] - 1 :]
    )  # skipinitialspace slows pandas
    parse_cells = partial(
        _parse_cells, stream, layout.data_start, separator, width, decimal=decimal or ".", skipinitialspace=is_padded
    )

    # parse_dates avoids creating a string per ISO time. If one cell is invalid, the whole column stays text.
    iso_time_columns = [
        column for column, cell in enumerate(head[layout.data_start]) if _ISO_TIME_PATTERN.fullmatch(cell)
    ]
    use_fast_path = line_count > _FAST_PATH_LINE_THRESHOLD and iso_time_columns and not options.date_format

    try:
        cells = parse_cells(parse_dates=iso_time_columns, date_format="ISO8601") if use_fast_path else parse_cells()
    except pd.errors.ParserError as error:
        if match := re.search(r"Expected \d+ fields in line (\d+)", str(error)):
            raise _build_row_length_error(source, int(match[1]), "more", separator) from None
        raise
    blank_indices = find_blank_rows(cells)
    if len(blank_indices) and blank_indices[0] < len(cells) - len(blank_indices):  # a row of NA cells is not blank
        blank_indices = blank_indices[parse_cells(verbatim_columns=[0])[0].iloc[blank_indices].map(format_cell) == ""]
    table = build_table(source, head, layout, cells, blank_indices, options, request)

    row_numbers = table.cells.index
    for column in range(max([modal_width, *(row_lengths[index] for index in layout.header_indices)]), width):
        if len(long_rows := row_numbers.intersection(cells[column].dropna().index)):
            raise _build_row_length_error(source, long_rows[0], "more", separator)
    if separator == " " and modal_width > 1 and cells[modal_width - 1].hasnans:
        short_rows = cells.index[parse_cells(verbatim_columns=[modal_width - 1])[modal_width - 1] == ""].intersection(
            row_numbers
        )
        if len(short_rows):  # with space separators, the missing cell cannot be identified
            raise _build_row_length_error(source, short_rows[0], "fewer", separator)
    label_columns = table.match_columns(request.label_columns)
    verbatim_names = [
        name
        for name, column in table.cells.items()
        if (column.dtype == "str" and column.hasnans) or (column.dtype != "str" and name in label_columns)
    ]
    if verbatim_names := [
        name for name in verbatim_names if table.cells[name].notna().any()
    ]:  # pandas reads 007 as 7, NA as NaN
        verbatim_indices = [table.column_offset + table.names.index(name) for name in verbatim_names]
        table.cells[verbatim_names] = (
            parse_cells(verbatim_columns=verbatim_indices)[verbatim_indices]
            .iloc[row_numbers - layout.data_start - 1]
            .set_axis(row_numbers)
            .replace("", None)
        )
    return replace(
        table,
        format_notes=[format_note, *[Message("decimal commas")] * (decimal == ","), *table.format_notes],
        decimal=decimal,
    )


def _read_head_lines(stream: io.TextIOWrapper, source: str) -> list[str]:
    text_lines: list[str] = []
    remaining_characters = _MAX_HEAD_CHARACTER_COUNT
    while len(text_lines) < HEAD_ROW_COUNT and (line := stream.readline(remaining_characters)):
        text_lines.append(line)
        remaining_characters -= len(line)
    prefix = "".join(text_lines[:20])[:4096]
    if control_match := re.search(r"[\x00-\x08]", prefix):
        line_number = prefix.count("\n", 0, control_match.start()) + 1
        raise DataError(
            f"{source} is not text, a workbook or a MAT file: line {line_number} holds the control character "
            f"{control_match[0]!r}. Save the table as CSV or xlsx."
        )
    if re.match(r"""\s*(<(!doctype|html|\?xml|table|meta)\b|(\[\s*)?\{\s*"|\[\s*\[|%PDF)""", prefix, re.I):
        raise DataError(f"{source} holds HTML, XML, JSON or PDF, not a table. Save the table as CSV or xlsx.")
    return text_lines


def _parse_cells(
    stream: io.TextIOWrapper,
    skip_row_count: int,
    separator: str,
    width: int,
    verbatim_columns: Sequence[int] = (),
    **csv_options: Any,
) -> pd.DataFrame:
    """Parse the cells after the first `skip_row_count` rows. `verbatim_columns` are read as unmodified text."""
    # With a path, pandas reads on several cores. `stream` is needed to normalize other encodings and line endings.
    is_plain_utf8 = stream.encoding.lower() in ("utf-8", "ascii") and stream.newlines in ("\n", "\r\n")
    path = getattr(stream, "name", None) if is_plain_utf8 else None
    stream.seek(0)
    with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
        return pd.read_csv(
            path or stream,
            sep=r"\s+" if separator == " " else separator,
            names=range(width),
            skiprows=skip_row_count,
            skip_blank_lines=False,
            keep_default_na=False,
            na_values={column: () if column in verbatim_columns else MISSING_VALUE_TOKENS for column in range(width)},
            dtype=dict.fromkeys(verbatim_columns, "str") or None,
            compression=None,
            **csv_options,
        )


def _build_row_length_error(source: str, row_number: int, comparison: str, separator: str) -> DataError:
    advice = (
        "Write NA for an empty cell."
        if comparison == "fewer"
        else f"Quote any cell that holds {_SEPARATOR_NAMES[separator]}."
    )
    return DataError(
        f"{source}, row {row_number} has {comparison} cells than the table has columns. {advice} {RANGE_ADVICE}"
    )


def _split_lines(text_lines: list[str], separator: str) -> tuple[TextRows, list[int]]:
    """Return the rows, and the number of lines read at the end of each: a quoted cell may span lines."""
    if separator == " ":
        text_lines = [line.replace("\t", " ").strip() + "\n" for line in text_lines]
    reader = csv.reader(text_lines, delimiter=separator, skipinitialspace=True)
    parsed_rows = [([cell.strip() for cell in row], reader.line_num) for row in reader]
    return [row for row, _ in parsed_rows], [line_number for _, line_number in parsed_rows]


def _find_modal_width(rows: TextRows) -> int:
    widths = [len(row) for row in rows if any(cell[-1:].isdigit() for cell in row)] or [len(row) for row in rows]
    return Counter(reversed(widths[len(widths) // 3 :])).most_common(1)[0][0]


def _align_header_row(row: list[str], line: str, width: int) -> list[str]:
    """Split a space-separated text line into `width` names if possible; otherwise it is a title, in one cell."""
    if not row or re.match(r"[-+.\d]", row[0]) or re.fullmatch(r"[-+.,\deE]+", row[-1]):
        return row
    if len(row) == width - 1 > 1:  # no name over row names, or one for both date and clock
        return ["", *row]
    candidates = (row, line.lstrip("#% ").split(), re.split(r"\s{2,}|\t", line.strip()))
    return next((names for names in candidates if len(names) == width), [line.strip()])


def _find_separator(text_lines: list[str], options: ReadOptions) -> str:
    """Return the separator that splits most `text_lines` and yields the most numbers and dates."""
    non_blank_lines = [line for line in text_lines if line.strip()]
    digit_lines = [line for line in non_blank_lines if re.search(r"\d", line)] or non_blank_lines
    sample_lines = digit_lines[len(digit_lines) // 2 :]
    sample_lines = sample_lines[:: len(sample_lines) // 20 + 1]
    scores: dict[str, tuple[bool, int]] = {}
    for separator in _SEPARATOR_NAMES:
        rows = [_split_lines([line[:20_000]], separator)[0][0] for line in sample_lines]
        if 2 * sum(len(row) > 1 for row in rows) > len(rows):
            texts = [text for row in rows for text in row[:50] if text]
            value_count = sum(is_value(text, options) for text in texts)
            if separator != " " or value_count == len(texts) or (value_count and not any(map(any, scores.values()))):
                scores[separator] = (value_count == len(texts), 0 if value_count == len(texts) else value_count)
    best_separator = max(scores, key=scores.__getitem__, default=_SINGLE_COLUMN_SEPARATOR)
    # One column with decimal commas looks like two integer columns, except for its header or a value like 7 or 7,05.
    is_single_number = all(re.fullmatch(r"[-+]?\d+(,\d+)?([eE][-+]?\d+)?", line.strip()) for line in sample_lines)
    if best_separator == "," and is_single_number:
        header_lines = [line for line in non_blank_lines if re.match(r'"?[^\W\d]', line) and line not in sample_lines]
        implies_decimal_comma = any(re.fullmatch(r"-?\d+(,0\d+)?\s*", line) for line in non_blank_lines)
        if "," not in header_lines[-1] if header_lines else implies_decimal_comma or options.decimal == ",":
            return _SINGLE_COLUMN_SEPARATOR
    return best_separator
