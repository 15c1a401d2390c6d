"""Size limits for input files. A larger input is rejected before it exhausts the memory."""

from psoreg.errors import DataError

MAX_FILE_BYTES = 2_000_000_000
MAX_PIPE_BYTES = 500_000_000
MAX_UNPACKED_BYTES = 1_000_000_000  # of a workbook or a MAT file
MAX_SHEET_TEXT_BYTES = 200_000_000  # bytes of long texts, counted in every cell that shows one
MAX_ROW_COUNT = 20_000_000
MAX_COLUMN_COUNT = 10_000
MAX_CELL_COUNT = 250_000_000
MAX_SHEET_CELL_COUNT = 25_000_000  # a workbook's cell takes ten times the memory of a CSV's


def check_limit(source: str, count: int, limit: int, unit: str) -> None:
    if count > limit:
        raise DataError(
            f"{source} has more than the limit of {limit:,} {unit}. Keep only the rows and columns that you need."
        )


def check_shape(source: str, row_count: int, column_count: int, max_cell_count: int = MAX_CELL_COUNT) -> None:
    check_limit(source, row_count, MAX_ROW_COUNT, "rows")
    check_limit(source, column_count, MAX_COLUMN_COUNT, "columns")
    check_limit(source, row_count * column_count, max_cell_count, "cells")
