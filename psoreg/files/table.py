"""One file's table: named columns of unparsed cells, without titles, blank rows and footer."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise

import numpy as np
import pandas as pd

from psoreg.config.data import parse_cell_range
from psoreg.errors import DataError, suggest_name
from psoreg.files.cells import escape_control_characters, find_first_non_null, format_cell
from psoreg.files.dates import is_date
from psoreg.files.footer import count_footer_rows, find_subtotals, format_column_letters, has_unlabelled_total_row
from psoreg.files.header import HeaderLayout, TextRows, build_column_names, forward_fill_labels, is_plain_text, is_value
from psoreg.files.read_options import AmbiguousDataError, ReadOptions, ReadRequest
from psoreg.files.totals import is_statistic_label
from psoreg.formatting import format_count, format_list
from psoreg.messages import Message, join_messages

RANGE_ADVICE = "If the table begins or ends elsewhere, set data.header or data.range."


@dataclass(frozen=True, eq=False)
class Table:
    source: str
    """The file, and its sheet, for messages."""
    cells: pd.DataFrame
    """Indexed by 1-based sheet row number. The column names are unique."""
    format_notes: list[str]
    """Phrases that describe the detected format."""
    has_header: bool = True
    """Whether the file has a header."""
    aliases: dict[str, list[int]] = field(default_factory=dict)
    """Column indices by alias: a name in a second header row, a label that spans columns, or a matrix name."""
    sheet: str | None = None
    decimal: str | None = None
    targets: list[str] = field(default_factory=list)
    """The columns that the file itself marks as outputs."""
    column_offset: int = 0
    """The number of file columns before the table's first column."""
    time: list[str] = field(default_factory=list)
    """The time columns, if reshaping has determined them."""
    source_rows: dict[str, np.ndarray] = field(default_factory=dict)
    """For each pivoted column, the sheet row numbers of its cells, which differ from the index."""
    value_column: str | None = None
    """The column that held the values, if the table was reshaped from the long layout."""
    skipped_columns: dict[str, str] = field(default_factory=dict)
    """The columns that are used only if the config names them, with the reason for each."""
    column_errors: dict[str, str] = field(default_factory=dict)
    """For a column that cannot be read, the error message to raise if it is used."""
    test_table: "Table | None" = None
    """The rows that the file itself marks as the test set."""

    @cached_property
    def names(self) -> list[str]:
        return list(self.cells.columns)

    @property
    def description(self) -> str:
        size = Message(
            "{rows}, {columns}",
            rows=format_count(len(self.cells), "row"),
            columns=format_count(len(self.names), "column"),
        )
        return join_messages("; ", [Message("{source}: {size}", source=self.source, size=size), *self.format_notes])

    @cached_property
    def _indices_by_normalized_name(self) -> dict[str, list[int]]:
        indices_by_name: dict[str, list[int]] = {}
        for index, name in enumerate(self.names):
            indices_by_name.setdefault(_normalize_name(name), []).append(index)
        return indices_by_name

    def match_column(self, name: str) -> str | None:
        """Return the only column that matches `name`, ignoring case, whitespace and underscores, or None."""
        if name in self.cells:
            return name
        indices = self._indices_by_normalized_name.get(_normalize_name(name)) or self._find_alias_indices(name)
        return self.names[indices[0]] if len(indices) == 1 else None

    def match_columns(self, columns: Sequence[int | str]) -> set[str]:
        """Return the names of the `columns` that exist in the table."""
        names_by_number = dict(enumerate(self.names, 1))
        return {
            name
            for column in columns
            if (name := (isinstance(column, int) and names_by_number.get(column)) or self.match_column(str(column)))
        }

    def resolve_columns(self, columns: list[int | str], key: str) -> list[str]:
        """Resolve the names or 1-based numbers in `columns`. `key` is the config key for error messages."""
        names = []
        for column in columns:
            if isinstance(column, int) and 1 <= column <= len(self.names):
                names.append(self.names[column - 1])
            elif name := self.match_column(str(column)):
                names.append(name)
            elif alias_indices := self._find_alias_indices(str(column)):
                names += [self.names[index] for index in alias_indices]
            elif isinstance(column, int):
                raise DataError(f"{key}: {self.source} has columns 1 to {len(self.names)}, and no column {column}.")
            else:
                raise DataError(f"{key}: {self.describe_missing_column(column)}")
        return list(dict.fromkeys(names))

    def describe_missing_column(self, name: str) -> str:
        return f"{self.source} has no column {name!r}. {suggest_name(name, self.names)}"

    def _find_alias_indices(self, name: str) -> list[int]:
        return next(
            (columns for alias, columns in self.aliases.items() if _normalize_name(alias) == _normalize_name(name)), []
        )

    def rename_by_position(self, layouts: list[list[str]]) -> "Table":
        """Name the columns from the first of `layouts` of equal length. If none fits, retry without empty columns."""
        for cells in (self.cells, self.cells.dropna(axis=1, how="all")):
            for names in layouts:
                if len(names) == cells.shape[1]:
                    return replace(self, cells=cells.set_axis(names, axis=1), aliases={})
        raise DataError(
            f"{self.source} has {len(self.names)} columns and no header, so they cannot be matched to the "
            f"{len(layouts[0])} of the training file. Add a header row. {suggest_name('', layouts[0])}"
        )


def _normalize_name(name: str) -> str:
    return re.sub(r"[\s_]", "", unicodedata.normalize("NFKC", escape_control_characters(name))).casefold()


def make_unique_names(names: list[str]) -> list[str]:
    """Add a numeric suffix to repeated names, and name an unnamed column by its 1-based number."""
    names = list(map(escape_control_characters, names))
    name_counts = Counter(names)
    unique_names: dict[str, None] = {}
    occurrence_counts: Counter[str] = Counter()
    for column_number, name in enumerate(names, 1):
        occurrence_counts[name] += 1
        name = (
            f"column {column_number}"
            if not name
            else f"{name}_{occurrence_counts[name]}"
            if name_counts[name] > 1
            else name
        )
        while name in unique_names:
            name += "_"
        unique_names[name] = None
    return list(unique_names)


def is_unnamed(name: str) -> bool:
    return bool(re.fullmatch(r"column \d+", name))


def find_blank_rows(cells: pd.DataFrame) -> np.ndarray:
    """Return the indices of the rows whose cells are all empty."""
    blank_indices = np.arange(len(cells))
    for column in sorted(cells, key=lambda column: cells[column].dtype.kind == "O"):  # numeric columns are faster
        candidate_cells = cells[column] if len(blank_indices) == len(cells) else cells[column].iloc[blank_indices]
        is_empty = (
            candidate_cells.map(format_cell) == "" if candidate_cells.dtype.kind == "O" else candidate_cells.isna()
        )
        blank_indices = blank_indices[is_empty.to_numpy(bool)]
        if not len(blank_indices):
            break
    return blank_indices


def build_table(
    source: str,
    head: TextRows,
    layout: HeaderLayout,
    cells: pd.DataFrame,
    blank_indices: np.ndarray,
    options: ReadOptions,
    request: ReadRequest,
) -> Table:
    """Build a table from `cells`, the rows from `layout.data_start` on. `blank_indices` are its blank rows."""
    cells.index = pd.RangeIndex(layout.data_start + 1, layout.data_start + 1 + len(cells))
    header = [head[index] for index in layout.header_indices]
    rows = cells.drop(index=cells.index[blank_indices]) if len(blank_indices) else cells
    use_heuristics = not request.keep_all_rows
    if (second_table_row := _find_second_table(rows, header, layout, options, use_heuristics)) and options.range:
        if parse_cell_range(options.range)[1] is None:
            rows = rows.loc[: second_table_row - 1]
    elif second_table_row:
        first_table_columns = [column for column in rows if rows[column].loc[: second_table_row - 1].notna().any()]
        first_letters = format_column_letters(first_table_columns[0])
        last_letters = format_column_letters(first_table_columns[-1])
        cell_range = f"{first_letters}{min([*layout.header_indices, layout.data_start]) + 1}:{last_letters}"
        raise AmbiguousDataError(
            f"{source} has a second table from row {second_table_row:,} on. "
            f"Set data.range to {cell_range} to read the first alone, "
            f"or to {cell_range}{rows.index[-1]} to read on through the headers that repeat.",
            {"data.range": cell_range},
        )
    footer_row_count = count_footer_rows(source, rows, layout, options, use_heuristics) or int(
        use_heuristics and has_unlabelled_total_row(rows)
    )
    rows = rows.iloc[: len(rows) - footer_row_count]
    if header and layout.numeric_columns and all(rows[column].dtype.kind == "O" for column in layout.numeric_columns):
        for names in header:  # concatenated logs repeat their header
            rows = rows[
                ~np.all([rows[column].map(format_cell) == names[column] for column in layout.numeric_columns], axis=0)
            ]
    subtotals = find_subtotals(rows if use_heuristics else rows[layout.numeric_columns])
    rows = rows.drop(index=subtotals) if len(subtotals) else rows
    if rows.empty:
        raise DataError(f"{source} has no data rows. It needs a table with a row for each sample. {RANGE_ADVICE}")

    names, aliases = build_column_names(header, cells.shape[1], layout.header_indices[1:2] > layout.header_indices[:1])
    non_empty_flags = [find_first_non_null(rows[column]) is not None for column in rows]
    used_columns = [column for column in range(len(names)) if names[column] or non_empty_flags[column]] or [0]
    column_slice = slice(used_columns[0], used_columns[-1] + 1)
    if len(used_columns) == 1:
        _check_unsplit_column(source, rows[used_columns[0]], options)
        if not (len(rows) > 3 and (np.diff(rows.index) == 2).all()):  # blank rows are missing, unless double-spaced
            rows = rows.reindex(pd.RangeIndex(rows.index[0], rows.index[-1] + 1))
    unnamed_count = sum(has_values and not name for name, has_values in zip(names, non_empty_flags, strict=True))
    if header and unnamed_count > 1 and 2 * unnamed_count >= sum(non_empty_flags):  # labels over groups of columns
        names = [
            label * has_values for label, has_values in zip(forward_fill_labels(names), non_empty_flags, strict=True)
        ]
        aliases = {label: [index for index, name in enumerate(names) if name == label] for label in names if label}
    aliases = {alias: [column - used_columns[0] for column in indices] for alias, indices in aliases.items()}
    if (
        layout.header_indices[1:2] > layout.header_indices[:1]
    ):  # format 1 models use other names for columns under a label
        legacy_names = make_unique_names(build_column_names(header, cells.shape[1], False)[0][column_slice])
        aliases = {name: [column] for column, name in enumerate(legacy_names)} | aliases

    format_notes: list[str] = [Message("no header")]
    if header:
        header_numbers = [str(row + 1) for row in sorted(layout.header_indices)]
        format_notes = [
            Message(
                "header in row{s} {header_numbers}",
                s="s" * (len(header) > 1),
                header_numbers=format_list(header_numbers),
            )
        ]
    format_notes.append(Message("data in rows {first:,} to {last:,}", first=rows.index[0], last=rows.index[-1]))
    if footer_row_count:
        format_notes.append(Message("{rows} skipped", rows=format_count(footer_row_count, "footer row")))
    if len(subtotals):
        format_notes.append(Message("{rows} skipped", rows=format_count(len(subtotals), "subtotal")))
    named_cells = rows.iloc[:, column_slice].set_axis(make_unique_names(names[column_slice]), axis=1)
    return Table(source, named_cells, format_notes, bool(header), aliases, column_offset=used_columns[0])


def _find_second_table(
    rows: pd.DataFrame, header: TextRows, layout: HeaderLayout, options: ReadOptions, use_heuristics: bool
) -> int | None:
    """Return the number of the row, after a blank row, where a second table starts: optional title, header, values."""
    if not any(rows[column].dtype.kind == "O" for column in layout.numeric_columns):
        return None
    for row_index in np.flatnonzero(np.diff(rows.index) > 1)[:200] + 1:
        block = [[format_cell(cell) for cell in row] for row in rows.iloc[row_index : row_index + 4].to_numpy(object)]
        for names, values in pairwise(block):
            if any(is_value(names[column], options) for column in layout.numeric_columns):
                break
            header_texts = {names[column] for column in layout.numeric_columns if is_plain_text(names[column], options)}
            first_text = next(filter(None, values), "")
            if (
                len(header_texts) > 1
                and any(is_value(text, options) for text in values)
                and not is_statistic_label(first_text)
            ):
                is_concatenated_log = names in header and (
                    not (use_heuristics or options.range) or any(map(is_date, values))
                )
                if not is_concatenated_log:
                    return int(rows.index[row_index])
    return None


def _check_unsplit_column(source: str, column: pd.Series, options: ReadOptions) -> None:
    """Raise if each cell of `column` is an entire CSV line that a spreadsheet did not split."""
    text = format_cell(column.iloc[len(column) // 2])
    if is_plain_text(text, options) and sum(is_value(part, options) for part in re.split(r"[,;，；\s]+", text)) > 1:
        raise DataError(
            f"{source} has one column, with several values in each cell, such as {text[:60]!r}. "
            "Split it, as a spreadsheet's Text to Columns does, and save it again."
        )
