"""Reading of workbooks, regardless of suffix: calamine reads xlsx and ods, and xlrd reads legacy xls."""

import io
import re
from collections.abc import Callable
from dataclasses import replace
from datetime import timedelta
from typing import Any, BinaryIO
from zipfile import ZipFile

import numpy as np
from python_calamine import CalamineWorkbook, PasswordError, SheetTypeEnum, SheetVisibleEnum

from psoreg.errors import DataError, suggest_name
from psoreg.files import limits
from psoreg.files.cells import format_cell
from psoreg.files.header import HEAD_ROW_COUNT, is_value
from psoreg.files.read_options import ReadOptions, ReadRequest
from psoreg.files.sheet import Sheet, extract_table
from psoreg.files.table import Table
from psoreg.files.workbook_xml import check_unpacked_size, scan_ods, scan_xlsx
from psoreg.messages import Message

_MIN_VALUE_ROW_COUNT = 8  # a sheet with fewer rows of numbers is treated as a cover page or a report
_ELAPSED_TIME_FORMAT = re.compile(r"\[(h+|m+|s+)\]", re.I)  # as in [h]:mm:ss
OpenWorkbook = tuple[dict[str, bool], Callable[[str], Sheet]]
"""A map from sheet name to whether it is a visible worksheet, and a function that loads a sheet by name."""


def read_workbook(file: BinaryIO, source: str, options: ReadOptions, request: ReadRequest, is_zipped: bool) -> Table:
    """Read `reading.sheet`, or else the first sheet that contains a table."""
    best_candidate = None
    try:
        visibility, load_sheet = _open_zipped(file, source) if is_zipped else _open_xls(file, options)
        for name in _list_candidate_sheets(visibility, source, options.sheet, request.allow_any_sheet):
            sheet = load_sheet(name)
            rows = (sheet.cells.T if options.layout == "transposed" else sheet.cells)[:HEAD_ROW_COUNT].tolist()
            value_row_count = sum(any(is_value(format_cell(cell), options) for cell in row) for row in rows)
            if sheet.cells.size and (best_candidate is None or value_row_count > best_candidate[0]):
                best_candidate = value_row_count, name, sheet
            if value_row_count >= _MIN_VALUE_ROW_COUNT:
                break
    except (DataError, MemoryError):
        raise
    except PasswordError:
        raise DataError(f"{source} is protected by a password. Save a copy without one.") from None
    except Exception as error:  # the libraries raise many exception types for a corrupt file
        raise DataError(f"{source} is damaged or is no workbook ({error}). Save it again as xlsx or CSV.") from None
    if best_candidate is None:
        raise DataError(f"{source} is empty. It needs a table with a row for each sample.")
    _, name, sheet = best_candidate
    sheet_source = Message("{source}, sheet {name}", source=source, name=repr(name))
    return replace(extract_table(sheet_source, sheet, options, request), sheet=name)


def _open_zipped(file: BinaryIO, source: str) -> OpenWorkbook:
    archive = ZipFile(io.BytesIO(file.read()))
    check_unpacked_size(archive, source)
    ods_metadata = scan_ods(archive, source) if "content.xml" in archive.namelist() else None
    file.seek(0)
    workbook = CalamineWorkbook.from_filelike(file)

    def load_sheet(name: str) -> Sheet:
        metadata = scan_xlsx(archive, name, source) if ods_metadata is None else ods_metadata[name]
        sheet = workbook.get_sheet_by_name(name, load_merged_cells=ods_metadata is None)
        limits.check_shape(source, sheet.total_height + 1, sheet.total_width + 1, limits.MAX_SHEET_CELL_COUNT)
        if ods_metadata is None:
            metadata.merged_ranges = [
                (top, bottom + 1, left, right + 1) for (top, left), (bottom, right) in sheet.merged_cell_ranges
            ]
        return Sheet(np.array(sheet.to_python(False, empty_as_none=True), object, ndmin=2), **vars(metadata))

    visible_worksheet = SheetTypeEnum.WorkSheet, SheetVisibleEnum.Visible
    return {
        sheet.name: (sheet.typ, sheet.visible) == visible_worksheet for sheet in workbook.sheets_metadata
    }, load_sheet


def _open_xls(file: BinaryIO, options: ReadOptions) -> OpenWorkbook:
    import xlrd

    content = file.read()
    if "EncryptedPackage".encode("utf-16-le") in content:  # an xlsx with a password is wrapped like an xls
        raise PasswordError
    workbook = xlrd.open_workbook(
        file_contents=content,
        logfile=io.StringIO(),
        encoding_override=options.encoding,
        formatting_info=True,
        ignore_workbook_corruption=True,
    )

    formats = {key: entry.format_str or "" for key, entry in workbook.format_map.items()}
    duration_styles = {
        index
        for index, style in enumerate(workbook.xf_list)
        if _ELAPSED_TIME_FORMAT.search(formats.get(style.format_key, ""))
    }

    def convert_cell(cell: xlrd.sheet.Cell) -> Any:
        cell_type = cell.ctype
        raw_value = cell.value
        is_duration = cell_type in (xlrd.XL_CELL_DATE, xlrd.XL_CELL_NUMBER) and cell.xf_index in duration_styles
        if is_duration or (cell_type == xlrd.XL_CELL_DATE and raw_value <= 60):  # serial dates up to 60 are clock times
            return timedelta(seconds=round(raw_value * 86400, 3))
        if cell_type == xlrd.XL_CELL_DATE:
            return xlrd.xldate_as_datetime(raw_value, workbook.datemode)
        if cell_type == xlrd.XL_CELL_BOOLEAN:
            return bool(raw_value)
        return None if cell_type == xlrd.XL_CELL_ERROR or raw_value == "" else raw_value

    def load_sheet(name: str) -> Sheet:
        sheet = workbook.sheet_by_name(name)
        rows = [list(map(convert_cell, row)) for row in sheet.get_rows()]
        hidden_columns = {column for column, column_info in sheet.colinfo_map.items() if column_info.hidden}
        return Sheet(np.array(rows, object, ndmin=2), sheet.merged_cells, hidden_columns)

    return {sheet.name: not sheet.visibility for sheet in workbook.sheets()}, load_sheet


def _list_candidate_sheets(
    visibility: dict[str, bool], source: str, requested_sheet: int | str | None, allow_any_sheet: bool
) -> list[str]:
    if requested_sheet is not None:
        matches = [name for name in visibility if name.strip().casefold() == str(requested_sheet).strip().casefold()]
        if not matches and isinstance(requested_sheet, int) and requested_sheet > 0:
            matches = list(visibility)[requested_sheet - 1 : requested_sheet]
        if matches:
            return matches[:1]
        if not allow_any_sheet:
            raise DataError(
                f"data.sheet: {source} has no sheet {requested_sheet!r}. "
                f"{suggest_name(str(requested_sheet), visibility)}"
            )
    return [name for name in visibility if visibility[name]]
