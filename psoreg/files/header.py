"""Detection of the header rows, the first data row and the column names in the first rows of a sheet."""

import re
from collections import Counter
from dataclasses import dataclass
from functools import cache
from itertools import accumulate, pairwise
from statistics import median

from psoreg.files.cells import is_missing_token, is_number
from psoreg.files.dates import is_clock_time, is_date
from psoreg.files.read_options import ReadOptions

HEAD_ROW_COUNT = 500
TextRows = list[list[str]]


@dataclass(frozen=True)
class HeaderLayout:
    data_start: int
    """The index of the first data row."""
    header_indices: list[int]
    """The indices of the header rows. The row with the column names comes first."""
    numeric_columns: list[int]
    """The columns that contain numbers or dates."""


def is_value(text: str, options: ReadOptions) -> bool:
    return not is_missing_token(text, options.missing) and (is_number(text) or is_date(text) or is_clock_time(text))


def _is_time(text: str) -> bool:
    return not text.replace(".", "", 1).lstrip("-").isdigit() and (is_date(text) or is_clock_time(text))


def is_plain_text(text: str, options: ReadOptions) -> bool:
    return not is_missing_token(text, options.missing) and not is_value(text, options)


def detect_header_layout(rows: TextRows, options: ReadOptions) -> HeaderLayout:
    """Find the header and the first data row. `rows` must have equal lengths and must not all be blank."""
    non_empty_indices = [index for index, row in enumerate(rows) if any(row)]
    value_row_indices = [index for index in non_empty_indices if any(is_value(text, options) for text in rows[index])]
    second_half_indices = value_row_indices[len(value_row_indices) // 2 :]
    sample_rows = [rows[index] for index in second_half_indices[:: len(second_half_indices) // 20 + 1]]
    numeric_columns = [
        column
        for column, texts in enumerate(zip(*sample_rows, strict=True))
        if sum(is_value(text, options) - is_plain_text(text, options) for text in texts) > 0
    ]
    if options.header and any(options.header):
        return HeaderLayout(
            max(options.header), [row - 1 for row in options.header if 0 < row <= len(rows)], numeric_columns
        )
    if options.header:
        return HeaderLayout((value_row_indices or non_empty_indices)[0], [], numeric_columns)
    if not numeric_columns:
        return HeaderLayout(non_empty_indices[0] + 1, non_empty_indices[:1], numeric_columns)

    non_time_columns = [column for column in numeric_columns if not any(_is_time(row[column]) for row in sample_rows)]

    @cache
    def count_values_and_texts(index: int) -> tuple[int, int]:
        """Return the counts of value cells and of plain text cells in a row's numeric columns."""
        texts = [rows[index][column] for column in numeric_columns]
        # Above a numeric column, a clock time or a date is a column name.
        time_count = sum(_is_time(rows[index][column]) for column in non_time_columns)
        unique_texts = {text for text in texts if is_plain_text(text, options)}
        text_count = sum(text in unique_texts for text in texts) + time_count
        # 1 is also a unit.
        value_count = sum(is_value(text, options) for text in texts if text != "1" or text_count < 2) - time_count
        # In a row of mostly names, a number is also a name, such as the 0 of a failed lookup.
        are_values_names = text_count >= 4 * value_count and len(unique_texts) > 2 and not any(map(_is_time, texts))
        return 0 if are_values_names else value_count, text_count

    median_value_count = median(
        sum(is_value(row[column], options) for column in numeric_columns) for row in sample_rows
    )
    first_data_index = next(
        (
            index
            for index in value_row_indices
            if count_values_and_texts(index)[0] > max(count_values_and_texts(index)[1], median_value_count / 2)
        ),
        second_half_indices[0],
    )
    for index in non_empty_indices:
        # A few rows of export metadata may look like data, but then a full header follows them.
        if index > value_row_indices[min(15, len(value_row_indices) // 2)]:
            break
        names = {rows[index][column] for column in numeric_columns}
        if (
            index > first_data_index
            and count_values_and_texts(index)[1] == len(names) == len(numeric_columns) > 1
            and rows[index] not in rows[:index]
        ):
            first_data_index = index + 1
    text_row_indices = [
        index
        for index in non_empty_indices
        if index < first_data_index and count_values_and_texts(index)[1] and not count_values_and_texts(index)[0]
    ]
    if (
        len(text_row_indices) > 1
        and len(numeric_columns) == 1
        and re.search(r"\d[.,]\d", rows[text_row_indices[-1]][numeric_columns[0]])
    ):
        text_row_indices.pop()  # "about 3.5" under a name is an invalid data cell
    start_candidates = [
        index
        for index in non_empty_indices
        if index > max(text_row_indices, default=-1)
        and (text_row_indices or index in value_row_indices or count_values_and_texts(index) == (0, 0))
    ]
    # Skip a horizontal rule, or a unit row that contains only dashes.
    data_start = next((index for index in start_candidates if "".join(rows[index]).strip("-–—=")), first_data_index)
    data_columns = [column for column in range(len(rows[0])) if any(row[column] for row in sample_rows)]
    header_indices = _select_header_rows(rows, text_row_indices[-5:], data_columns)
    if not header_indices and _is_numeric_header(
        [[row[column] for column in numeric_columns] for row in (rows[data_start], sample_rows[-1])], options
    ):
        return HeaderLayout(data_start + 1, [data_start], numeric_columns)
    return HeaderLayout(data_start, header_indices, numeric_columns)


def _select_header_rows(rows: TextRows, text_row_indices: list[int], columns: list[int]) -> list[int]:
    """Select from `text_row_indices` the row that names the most `columns`, then the other header rows."""
    named_columns = {index: {column for column in columns if rows[index][column]} for index in text_row_indices}
    unique_name_counts = {
        index: len({rows[index][column] for column in named_columns[index]}) for index in text_row_indices
    }
    # A single cell is a title, unless it is above the only column or next to an index column.
    single_cell_headers = [{columns[-1]}] if len(columns) <= 2 else []
    candidates = [
        index
        for index in text_row_indices
        if len(named_columns[index]) > 1 or named_columns[index] in single_cell_headers
    ]
    if not candidates:
        return []
    name_row_index = max(candidates, key=lambda index: (len(named_columns[index]), unique_name_counts[index], index))
    while (
        name_row_index - 1 in candidates
        and named_columns[name_row_index - 1] >= named_columns[name_row_index]
        and unique_name_counts[name_row_index - 1] >= unique_name_counts[name_row_index]
    ):
        # Names precede units and translations. Above a narrow table, a title or export metadata looks the same.
        is_unit_row = all(re.fullmatch(r"[(\[（].*|", text) for text in rows[name_row_index])
        is_metadata = (
            len(columns) == 1
            or name_row_index - 2 in text_row_indices
            or re.match(r"#|.*[:：]$", rows[name_row_index - 1][columns[0]])
        )
        if len(columns) <= 2 and is_metadata and not is_unit_row:
            break
        name_row_index -= 1
    return [name_row_index, *(index for index in candidates if index != name_row_index and index >= name_row_index - 1)]


def _is_numeric_header(rows: TextRows, options: ReadOptions) -> bool:
    """Whether the first of two `rows` is a header of numbers: 0, 1, 2 ..., wavelengths or years."""
    first_row, later_row = rows
    if len(first_row) > 2 and first_row == [str(number) for number in range(len(first_row))]:
        return True
    first_numbers = _parse_unsigned_numbers(first_row)
    text_count = sum(is_plain_text(text, options) for text in first_row)
    if len(first_numbers) + text_count < len(first_row):
        return False
    if (
        len(first_numbers) >= 10
        and _is_evenly_spaced(first_numbers)
        and not _is_evenly_spaced(_parse_unsigned_numbers(later_row))
    ):
        return True
    return text_count > 0 and first_numbers == sorted(set(first_numbers))


def _parse_unsigned_numbers(texts: list[str]) -> list[float]:
    return [float(text) for text in texts if re.fullmatch(r"\d+(\.\d+)?", text)]


def _is_evenly_spaced(values: list[float]) -> bool:
    """Whether `values` increase or decrease in nearly equal steps."""
    steps = [after - before for before, after in pairwise(values)]
    return bool(steps) and all(abs(step - steps[0]) < abs(steps[0]) / 4 for step in steps)


def build_column_names(
    header: TextRows, width: int, is_second_row_below: bool
) -> tuple[list[str], dict[str, list[int]]]:
    """Return a name for each column ("" if it has none), and a map from aliases to column indices."""
    header = [[" ".join(text.removeprefix("# ").split()) for text in [*row, *[""] * width][:width]] for row in header]
    if not header:
        return [""] * width, {}
    names = [next(filter(None, texts), "") for texts in zip(*header, strict=True)]
    aliases: dict[str, list[int]] = {}
    for row in header[1:]:
        for column, text in enumerate(row):
            for alias in {text, f"{text} {names[column]}", f"{names[column]} {text}"} if text else ():
                aliases.setdefault(alias, []).append(column)
    aliases = {alias: columns for alias, columns in aliases.items() if len(columns) == 1}
    if len(header) > 1 and is_second_row_below:  # a label that spans columns prefixes their subheadings
        labels = forward_fill_labels(header[0])
        subcolumn_counts = Counter(
            label for label, subheading in zip(labels, header[1], strict=True) if label and subheading
        )
        spanning_labels = {
            label
            for label, text, subheading in zip(labels, header[0], header[1], strict=True)
            if subheading and not text
        }
        names = [
            f"{label} {subheading}" if subheading and label in spanning_labels and subcolumn_counts[label] > 1 else name
            for label, subheading, name in zip(labels, header[1], names, strict=True)
        ]
    if len(header) > 1:
        name_counts = Counter(names)
        names = [
            f"{label} {name}".strip() if name and name_counts[name] > 1 else name
            for label, name in zip(forward_fill_labels(header[1]), names, strict=True)
        ]
    return names, aliases


def forward_fill_labels(texts: list[str]) -> list[str]:
    """Copy each label into the empty cells to its right, as merged cells display it."""
    return list(accumulate(texts, lambda label, text: str(text or label)))
