"""Detection of table rows that are not samples: subtotals, totals and remarks."""

import numpy as np
import pandas as pd

from psoreg.config.data import parse_cell_range
from psoreg.files.cells import format_cell, parse_numbers
from psoreg.files.header import HeaderLayout, is_plain_text, is_value
from psoreg.files.read_options import AmbiguousDataError, ReadOptions
from psoreg.files.totals import is_statistic_label, is_statistic_row, is_unconfirmed_total

_SUBTOTAL_LABELS = ["subtotal", "Subtotal", "SUBTOTAL", "Zwischensumme", "小计"]
_MAX_FOOTER_ROW_COUNT = 30


def find_subtotals(rows: pd.DataFrame) -> pd.Index:
    """Return the index of the subtotal rows. They occur in reports, so long logs are not searched."""
    if len(rows) > 100_000:
        return rows.index[:0]
    return rows.index[rows.iloc[:, :3].select_dtypes(exclude=["number", "datetime"]).isin(_SUBTOTAL_LABELS).any(axis=1)]


def count_footer_rows(
    source: str, rows: pd.DataFrame, layout: HeaderLayout, options: ReadOptions, use_heuristics: bool
) -> int:
    """Count the trailing rows that are totals or remarks. A sample with one non-numeric cell is neither.

    Without `use_heuristics`, a row counts only if it cannot be a sample: it has text in a numeric column.
    """
    if not layout.numeric_columns:
        return 0
    # Both contain offsets from the end of the table.
    footer_offsets = []
    labels = {}
    for end_offset in range(1, min(_MAX_FOOTER_ROW_COUNT, len(rows)) + 1):
        row = [format_cell(cell) for cell in rows.iloc[-end_offset]]
        non_empty_columns = [column for column, text in enumerate(row) if text]
        if not non_empty_columns or not is_plain_text(row[non_empty_columns[0]], options):
            break
        first_column = non_empty_columns[0]
        has_values = any(is_value(row[column], options) for column in layout.numeric_columns)
        if first_column in layout.numeric_columns:
            is_remark = not has_values or (len(non_empty_columns) == 2 and len(layout.numeric_columns) > 3)
            if is_remark or is_statistic_label(row[first_column]):  # else it may be one more statistic, below a total
                footer_offsets.append(end_offset)
        elif use_heuristics and not has_values:
            footer_offsets.append(end_offset)
        elif (
            use_heuristics
            and is_statistic_label(row[first_column])
            and (rows[first_column] == rows[first_column].iloc[-end_offset]).sum() == 1
        ):
            labels[end_offset] = row[first_column]
        else:
            break
    statistic_row_count = _count_statistic_rows(source, rows, layout, labels, options) if labels else 0
    last_sample_offset = min((end_offset for end_offset in labels if end_offset > statistic_row_count), default=np.inf)
    return max([statistic_row_count, *(end_offset for end_offset in footer_offsets if end_offset < last_sample_offset)])


def _count_statistic_rows(
    source: str, rows: pd.DataFrame, layout: HeaderLayout, labels: dict[int, str], options: ReadOptions
) -> int:
    """Count the rows from the first of `labels` whose values confirm it. SD may also be South Dakota."""
    values = _convert_to_numbers(rows[layout.numeric_columns], options)
    is_sample = ~rows.index.isin(find_subtotals(rows))
    has_last_row = bool(options.range and parse_cell_range(options.range)[1] is not None)
    for end_offset, label in sorted(labels.items(), reverse=True):
        samples = values[:-end_offset][is_sample[:-end_offset]]
        if is_statistic_row(label, values[-end_offset], samples):
            return end_offset
        if not has_last_row and is_unconfirmed_total(label, values[-end_offset], samples):
            cell_range = f"A1:{format_column_letters(rows.dropna(axis=1, how='all').columns[-1])}"
            raise AmbiguousDataError(
                f"{source}, row {rows.index[-end_offset]:,} is labelled {label!r}, "
                "but is not the sum of the rows above. "
                f"Delete it, or set data.range to {cell_range}{rows.index[-end_offset] - 1} to leave it out, "
                f"or to {cell_range}{rows.index[-end_offset]} if it is a sample."
            )
    return 0


def has_unlabelled_total_row(rows: pd.DataFrame) -> bool:
    """Whether the last row contains unlabelled column sums, or column means below a blank row."""
    if len(rows) < 5:
        return False
    summed_column_count = 0
    for _, column in rows.items():
        if column.dtype.kind in "fi" and column.iloc[-1] and not pd.isna(column.iloc[-1]):
            preceding_values = column.iloc[:-1]
            statistics = (
                [preceding_values.sum(), preceding_values.mean()]
                if rows.index[-1] - rows.index[-2] > 1
                else [preceding_values.sum()]
            )
            if not np.isclose(column.iloc[-1], statistics, rtol=1e-9, atol=0).any():
                return False
            summed_column_count += preceding_values.nunique() > 2
    return summed_column_count > 1


def find_total_columns(cells: pd.DataFrame, options: ReadOptions) -> list[str]:
    """Return the columns of a transposed table that contain a statistic of the variables before them."""
    if not any(map(is_statistic_label, cells.columns)):
        return []
    variables = _convert_to_numbers(cells, options).T
    total_columns: list[str] = []
    for index, name in enumerate(cells.columns):
        if is_statistic_label(name):
            preceding_variables = variables[
                [position for position in range(index) if cells.columns[position] not in total_columns]
            ]
            # The first column may be a year or a sample number.
            if any(
                is_statistic_row(name, variables[index], samples)
                for samples in (preceding_variables, preceding_variables[1:])
            ):
                total_columns.append(name)
    return total_columns


def _convert_to_numbers(cells: pd.DataFrame, options: ReadOptions) -> np.ndarray:
    columns = [parse_numbers(column, options.missing, options.decimal or ".")[0] for _, column in cells.items()]
    return np.column_stack(columns)


def format_column_letters(column_index: int) -> str:
    return (format_column_letters(column_index // 26 - 1) if column_index >= 26 else "") + chr(
        ord("A") + column_index % 26
    )
