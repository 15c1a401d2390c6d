"""Metadata of a zipped workbook that calamine omits: its size in memory, hidden columns and uncomputed formulas.

The size is found before a sheet is loaded, since calamine allocates every cell between two distant cells.
openpyxl shows hidden columns only if it loads every cell, and needs a second load for the formulas.
"""

import posixpath
import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from string import digits
from typing import Any
from xml.parsers import expat
from zipfile import ZipFile

from psoreg.config.data import parse_column_letters
from psoreg.files import limits

Attributes = dict[str, str]
_TRUE_VALUES = ("1", "true")


@dataclass
class SheetMetadata:
    """The fields of a `Sheet` other than `cells`."""

    merged_ranges: list[tuple[int, int, int, int]] = field(default_factory=list)
    hidden_columns: set[int] = field(default_factory=set)
    uncomputed_formulas: dict[int, list[int]] = field(default_factory=dict)


def _parse_xml(
    archive: ZipFile,
    part: str,
    handle_start: Callable[[str, Attributes], Any],
    handle_text: Callable[[str], Any] | None = None,
) -> None:
    parser = expat.ParserCreate()
    parser.StartElementHandler = handle_start
    parser.CharacterDataHandler = handle_text
    parser.buffer_text = True
    with archive.open(part) as content:  # reading to the end also checks the size that the part declares
        parser.ParseFile(content)


def _find_entries(archive: ZipFile, part: str) -> list[str]:
    """Return the archive entries that match the xlsx `part`, ignoring case."""
    return [name for name in archive.namelist() if name.replace("\\", "/").lower() == part.lower()]


def _find_elements(archive: ZipFile, part: str, tag: str) -> list[Attributes]:
    """Return the attributes of each `tag` element in `part`, without namespace prefixes."""
    elements: list[Attributes] = []

    def handle_start(name: str, attributes: Attributes) -> None:
        if name.rpartition(":")[2] == tag:
            elements.append(attributes)

    for entry in _find_entries(archive, part):
        _parse_xml(archive, entry, handle_start)
    return [{key.rpartition(":")[2]: value for key, value in attributes.items()} for attributes in elements]


def check_unpacked_size(archive: ZipFile, source: str) -> None:
    parts = archive.infolist()
    # Real sheets have a compression ratio of about 10.
    max_bytes = min(limits.MAX_UNPACKED_BYTES, max(50_000_000, 100 * sum(part.compress_size for part in parts)))
    limits.check_limit(source, sum(part.file_size for part in parts), max_bytes, "bytes when unpacked")


def scan_xlsx(archive: ZipFile, sheet_name: str, source: str) -> SheetMetadata:
    """Check the size of one sheet, and return its metadata."""
    relationships = {
        relationship["Id"]: relationship["Target"]
        for relationship in _find_elements(archive, "xl/_rels/workbook.xml.rels", "Relationship")
    }
    parts = [
        relationships[element["id"]]
        for element in _find_elements(archive, "xl/workbook.xml", "sheet")
        if element["name"] == sheet_name
    ]
    # Programs that cannot compute a formula store no result, or store 0 and set fullCalcOnLoad.
    needs_recalculation = any(
        element.get("fullCalcOnLoad") in _TRUE_VALUES
        for element in _find_elements(archive, "xl/workbook.xml", "calcPr")
    )
    string_lengths = _measure_long_strings(archive)
    metadata = SheetMetadata()
    formula_rows = defaultdict(list)
    computed_columns = set()
    column_letters = set()
    cell: Attributes = {}
    tag = ""
    has_formula = False
    row_count = 0
    text_bytes = 0

    def handle_start(name: str, attributes: Attributes) -> None:
        nonlocal cell, tag, has_formula, row_count
        tag = name.rpartition(":")[2]
        if tag == "c":
            cell = attributes
            has_formula = False
        elif tag in ("v", "is") and (cell_reference := cell.get("r")):
            column_letters.add(column := cell_reference.rstrip(digits))
            row_count = max(row_count, int(cell_reference[len(column) :]))
        elif tag == "f" and cell.get("t") != "str" and (cell_reference := cell.get("r")):
            has_formula = True
            formula_rows[column := cell_reference.rstrip(digits)].append(int(cell_reference[len(column) :]))
        elif tag == "col" and attributes.get("hidden") in _TRUE_VALUES:
            metadata.hidden_columns.update(
                range(int(attributes["min"]) - 1, min(int(attributes["max"]), limits.MAX_COLUMN_COUNT))
            )
        elif tag == "row" and row_count * len(column_letters) > limits.MAX_SHEET_CELL_COUNT:
            limits.check_shape(source, row_count, len(column_letters), limits.MAX_SHEET_CELL_COUNT)
        elif tag == "extLst":
            cell = {}  # validation and conditional formatting rules also have formulas

    def handle_text(value: str) -> None:
        nonlocal text_bytes
        if tag == "v" and cell.get("t") == "s" and value.isdigit():
            text_bytes += string_lengths[int(value)]
        elif tag == "v" and has_formula and value.strip() and not (needs_recalculation and value == "0"):
            computed_columns.add(cell.get("r", "").rstrip(digits))

    for part in (posixpath.normpath(posixpath.join("/xl", part))[1:] for part in parts):
        for entry in _find_entries(archive, part):
            if string_lengths or not _can_skip_scan(archive, entry):
                _parse_xml(archive, entry, handle_start, handle_text)
    limits.check_shape(
        source, row_count, max(map(parse_column_letters, column_letters), default=0), limits.MAX_SHEET_CELL_COUNT
    )
    limits.check_limit(source, text_bytes, limits.MAX_SHEET_TEXT_BYTES, "bytes of long texts")
    metadata.uncomputed_formulas = {
        parse_column_letters(column) - 1: formula_rows[column] for column in formula_rows.keys() - computed_columns
    }
    return metadata


def _can_skip_scan(archive: ZipFile, part: str) -> bool:
    """Whether a sheet certainly has no formula, no hidden column and no cell beyond the limit.

    Most have none, and parsing them here would take three times as long as reading them does.
    """
    content = archive.read(part)
    columns = re.findall(rb'<c r="([A-Z]+)', content)
    if not 0 < len(columns) == content.count(b"<c "):  # the cells use another XML syntax
        return False
    max_row_count = limits.MAX_SHEET_CELL_COUNT // max(
        parse_column_letters(letters.decode()) for letters in set(columns)
    )
    distant_cell_pattern = rb'c r="[A-Z]+\d{%d}' % len(str(max_row_count))
    return not re.search(rb"<(?:f[\s/>]|col [^>]*hidden=.[1t]|%b)" % distant_cell_pattern, content)


def _measure_long_strings(archive: ZipFile) -> dict[int, int]:
    """Return the lengths of the long shared strings by index. Each is stored once, but every cell gets a copy."""
    lengths: list[int] = [0]

    def add_length(text: str) -> None:
        lengths[-1] += len(text)

    def handle_start(name: str, attributes: Attributes) -> None:
        if name.rpartition(":")[2] == "si":
            lengths.append(0)

    for entry in _find_entries(archive, "xl/sharedStrings.xml"):
        _parse_xml(archive, entry, handle_start, add_length)
    return defaultdict(int, {index: length for index, length in enumerate(lengths[1:]) if length > 200})


def scan_ods(archive: ZipFile, source: str) -> dict[str, SheetMetadata]:
    """Check the size of every sheet, in which one element may represent a million rows, and return their metadata."""
    sheets: dict[str, SheetMetadata] = defaultdict(SheetMetadata)
    metadata = SheetMetadata()
    row_index = 0
    next_row_index = 0
    column_index = 0
    max_width = 0

    def handle_start(name: str, attributes: Attributes) -> None:
        nonlocal metadata, row_index, next_row_index, column_index, max_width
        repeat_count = int(attributes.get("table:number-columns-repeated", 1))
        if name == "table:table":
            metadata = sheets[attributes.get("table:name", "")]
            next_row_index = 0
            column_index = 0
            max_width = 0
        elif name == "table:table-row":
            row_index = next_row_index
            next_row_index = next_row_index + int(attributes.get("table:number-rows-repeated", 1))
            column_index = 0
        elif name in ("table:table-column", "table:table-cell", "table:covered-table-cell"):
            if name == "table:table-column" and attributes.get("table:visibility") == "collapse":
                metadata.hidden_columns.update(
                    range(column_index, min(column_index + repeat_count, limits.MAX_COLUMN_COUNT))
                )
            if "office:value-type" in attributes:
                max_width = max(max_width, column_index + repeat_count)
                limits.check_shape(source, next_row_index, max_width, limits.MAX_SHEET_CELL_COUNT)
                row_span, column_span = (
                    int(attributes.get(f"table:number-{kind}-spanned", 1)) for kind in ("rows", "columns")
                )
                metadata.merged_ranges += [
                    (row_index, row_index + row_span, column_index, column_index + column_span)
                ] * (row_span * column_span > 1)
            column_index += repeat_count

    _parse_xml(archive, "content.xml", handle_start)
    return sheets
