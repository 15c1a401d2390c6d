"""The raw cell grid of a workbook sheet or text file, and extraction of the table from it."""

from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from psoreg.config.data import parse_cell_range
from psoreg.errors import DataError
from psoreg.files import limits
from psoreg.files.cells import detect_decimal_separator, format_cell
from psoreg.files.footer import find_total_columns
from psoreg.files.header import HEAD_ROW_COUNT, detect_header_layout
from psoreg.files.read_options import ReadOptions, ReadRequest
from psoreg.files.table import Table, build_table, find_blank_rows
from psoreg.messages import Message

_UNCOMPUTED_MESSAGE = "holds formulas that were never computed. Open the file in Excel or LibreOffice, and save it."


@dataclass(frozen=True, eq=False)
class Sheet:
    """Row and column indices are 0-based."""

    cells: np.ndarray
    """Objects, None where a cell is empty."""
    merged_ranges: list[tuple[int, int, int, int]] = field(default_factory=list)
    """Half-open ranges, as (row start, row stop, column start, column stop)."""
    hidden_columns: set[int] = field(default_factory=set)
    uncomputed_formulas: dict[int, list[int]] = field(default_factory=dict)
    """For each column whose formulas have no cached result, the 1-based row numbers of those formulas."""


def extract_table(source: str, sheet: Sheet, options: ReadOptions, request: ReadRequest) -> Table:
    top, bottom, left, right = parse_cell_range(options.range) if options.range else (0, None, 0, None)
    is_transposed = options.layout == "transposed"
    cells = sheet.cells[:bottom, :right].copy()
    # Cleared rather than sliced, so that the row numbers are preserved.
    cells[:top] = None
    cells[:, :left] = None
    if is_transposed:
        if sum(column in range(left, cells.shape[1]) for column in sheet.uncomputed_formulas) > 1:
            raise DataError(f"{source} {_UNCOMPUTED_MESSAGE}")
        _fill_merged_ranges(cells, [cell_range for cell_range in sheet.merged_ranges if cell_range[2] > left])
        non_null_counts = pd.notna(cells).sum(axis=1)
        cells = cells[non_null_counts > (non_null_counts.max(initial=0) > 1)].T  # a single cell is a title or a remark
        source = Message("{source}, transposed", source=source)
        top = 0
        sheet = Sheet(cells)
    limits.check_shape(source, *cells.shape)
    head = [[format_cell(cell) for cell in row] for row in cells[: top + HEAD_ROW_COUNT].tolist()]
    if not any(map(any, head)):
        raise DataError(
            f"{source} is empty{' in data.range' * bool(options.range)}. It needs a table with a row for each sample."
        )
    layout = detect_header_layout(head, options)
    _fill_merged_ranges(
        cells,
        [
            cell_range
            for cell_range in sheet.merged_ranges
            if cell_range[0] >= layout.data_start and cell_range[2] >= left
        ],
    )
    body = pd.DataFrame(cells[layout.data_start :], dtype=object).infer_objects()
    table = build_table(source, head, layout, body, find_blank_rows(body), options, request)

    names = dict(enumerate(table.names, table.column_offset))
    uncomputed_columns = [
        names[column]
        for column, rows in sheet.uncomputed_formulas.items()
        if column in names and table.cells.index.isin(rows).any()
    ]
    text_cells = (
        cell.strip() for cell in cells[layout.data_start : top + HEAD_ROW_COUNT].flat if isinstance(cell, str)
    )
    skipped_columns: dict[str, str] = {
        name: Message("hidden in the sheet") for column, name in names.items() if column in sheet.hidden_columns
    }
    if is_transposed:  # the sheet's rows of totals are now columns
        skipped_columns = dict.fromkeys(find_total_columns(table.cells, options), Message("a row of totals"))
    return replace(
        table,
        format_notes=[Message("cells {range}", range=options.range)] * bool(options.range) + table.format_notes,
        decimal=detect_decimal_separator(text_cells) or options.decimal,
        skipped_columns=skipped_columns,
        column_errors={name: f"{source}, column {name!r} {_UNCOMPUTED_MESSAGE}" for name in uncomputed_columns},
    )


def _fill_merged_ranges(cells: np.ndarray, merged_ranges: list[tuple[int, int, int, int]]) -> None:
    """Fill each merged range with its value. Text that spans columns is a remark, so it fills only the first."""
    for top, bottom, left, right in merged_ranges:
        if (block := cells[top:bottom, left:right]).size:
            block[:, : 1 if isinstance(block[0, 0], str) else None] = block[0, 0]
