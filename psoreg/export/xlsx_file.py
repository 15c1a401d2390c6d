"""A table's model as a workbook of live formulas, without a macro."""

from math import floor, isnan, log10
from pathlib import Path
from typing import Any

import pandas as pd
from openpyxl.cell import WriteOnlyCell
from openpyxl.styles import Alignment, Font, PatternFill
from openpyxl.utils import get_column_letter
from openpyxl.worksheet.datavalidation import DataValidation

from psoreg.data.schema import Target
from psoreg.export.formulas import CONSTANTS_SHEET, ROW_PLACEHOLDER, Formulas, translate_program
from psoreg.export.portable import Portable
from psoreg.export.vectors import OUTPUT_SUFFIXES, Vectors, list_result_names
from psoreg.files.cells import normalize_label
from psoreg.files.civil_time import SECONDS_PER_DAY
from psoreg.files.writer import create_workbook, make_cell
from psoreg.model.model import Model
from psoreg.model.notes import STATUS_NAMES
from psoreg.pipeline.stream import StreamColumn, list_stream_columns

ROW_COUNT = 50
"""The rows that have formulas. Users fill them down for more."""
_UNIX_EPOCH_SERIAL = 25569
"""1970-01-01 as a spreadsheet's date."""
_DATE_FORMAT = "yyyy-mm-dd hh:mm:ss"
_INPUT_FILL = PatternFill("solid", fgColor="FFF9E5")
_RIGHT_ALIGNMENT = Alignment(horizontal="right")
_INSTRUCTIONS = (
    "Type or paste inputs into the shaded cells of the sheet Predict. Each row is one prediction.",
    "An empty cell is treated as psoreg predict treats it. Text in place of a number makes the row bad.",
    "The status is good, suspect (predicted, but doubtful) or bad (no prediction).",
    "Rows are independent here, so a frozen input does not make a row suspect.",
    "For more rows, copy the last row down on both Predict and Calculation.",
    "To check this workbook, paste the inputs from the sheet Test vectors. Its other columns are the expected results.",
    "The sheets Calculation, Weights and Labels hold the model. Do not edit them.",
)


def write_xlsx(model: Model, portable: Portable, vectors: Vectors, path: Path) -> None:
    columns = list_stream_columns(model)
    formulas = translate_program(
        portable.step, [_build_input_expression(columns, index) for index in range(len(columns))]
    )
    names = [*(column.name for column in columns), *list_result_names(portable)]
    examples = [[_decode_value(*pair) for pair in zip(columns, row, strict=True)] for row in vectors.rows.tolist()]
    summary = f"This psoreg model {model.task}."
    if not model.is_binary:
        summary += f" The columns _lo and _hi are the limits of the {model.level * 100:g} % prediction interval."
    with create_workbook(path) as workbook:
        _add_prediction_sheet(_create_sheet(workbook, "Predict", names), model, formulas, examples[0])

        sheet = workbook.create_sheet("About")
        for line in (summary, *_INSTRUCTIONS):
            sheet.append([make_cell(sheet, line)])

        sheet = _create_sheet(workbook, "Test vectors", names)
        for inputs, outputs, status in zip(examples, vectors.outputs.tolist(), vectors.statuses, strict=True):
            sheet.append([make_cell(sheet, value) for value in (*inputs, *outputs, STATUS_NAMES[status])])

        sheet = _create_sheet(workbook, "Calculation", [kind for kind, _ in formulas.cells])
        for row_number in range(2, ROW_COUNT + 2):
            sheet.append([formula.replace(ROW_PLACEHOLDER, str(row_number)) for _, formula in formulas.cells])

        sheet = workbook.create_sheet(CONSTANTS_SHEET)
        for row in formulas.constant_rows:
            sheet.append(row)

        sheet = _create_sheet(workbook, "Labels", ["column", "label", "normalised label", "code"])
        for column in columns:
            for code, label in enumerate(column.labels or ()):
                sheet.append([make_cell(sheet, value) for value in (column.name, label, normalize_label(label), code)])


def _create_sheet(workbook: Any, title: str, names: list[str]) -> Any:
    sheet = workbook.create_sheet(title)
    sheet.freeze_panes = "A2"
    cells = [make_cell(sheet, name) for name in names]
    for number, (name, cell) in enumerate(zip(names, cells, strict=True), 1):
        sheet.column_dimensions[get_column_letter(number)].width = min(40, max(19, len(name.encode()) + 4))
        if cell is not None:
            cell.font = Font(name="Calibri", size=11, bold=True)
            cell.alignment = _RIGHT_ALIGNMENT
    sheet.append(cells)
    return sheet


def _refer_to_row(sheet_name: str, letter: str) -> str:
    """Unlike a plain reference, this one survives when the user cuts, inserts or deletes rows."""
    return f"INDEX({sheet_name}!${letter}:${letter},ROW())"


def _refer_to_labels(columns: list[StreamColumn], index: int, letter: str) -> str:
    """Return the range of the sheet Labels, in its column `letter`, that belongs to `columns[index]`."""
    first_row = 2 + sum(len(column.labels or ()) for column in columns[:index])
    return f"Labels!${letter}${first_row}:${letter}${first_row + len(columns[index].labels or ()) - 1}"


def _build_input_expression(columns: list[StreamColumn], index: int) -> str:
    """Return an expression for the step's value of `columns[index]`, from the cell that the user fills."""
    cell = _refer_to_row("Predict", get_column_letter(index + 1))
    if columns[index].role == "time":
        return f"IF(ISNUMBER({cell}),ROUND(({cell}-{_UNIX_EPOCH_SERIAL})*{SECONDS_PER_DAY},3),NA())"
    if not columns[index].labels:
        return f"IF(ISNUMBER({cell}),{cell},NA())"
    # MATCH would take * and ? in a label for wildcards.
    labels, normalized_labels, codes = (_refer_to_labels(columns, index, letter) for letter in "BCD")
    text = f"TRIM({cell})"
    matches = f"EXACT({text},TRIM({labels}))+EXACT(IF(LEN({text})>2,LOWER({text}),{text}),{normalized_labels})"
    return f'IF({text}="",NA(),SUMPRODUCT(({matches}>0)*({codes}+1))-1)'  # -1 is an unknown label


def _decode_value(column: StreamColumn, value: float) -> Any:
    """Return what a user would type for a value of the step's row."""
    if isnan(value):
        return None
    if column.role == "time":
        return pd.Timestamp(value, unit="s")
    return column.labels[int(value)] if column.labels else value


def _choose_number_format(target: Target) -> str:
    """Show four digits of the target's range."""
    decimal_count = max(0, 3 - floor(log10(target.high - target.low or 1)))
    return f"{0:.{decimal_count}f}" if decimal_count < 10 else "0.0000E+00"


def _add_prediction_sheet(sheet: Any, model: Model, formulas: Formulas, first_row: list[Any]) -> None:
    columns = list_stream_columns(model)
    number_formats = [_choose_number_format(target) for target in model.target_columns for _ in OUTPUT_SUFFIXES]
    letters = [get_column_letter(number) for number in range(1, len(columns) + 1)]
    for index, (column, letter) in enumerate(zip(columns, letters, strict=True)):
        if column.labels:  # a drop-down list, which accepts other labels too
            validation = DataValidation("list", _refer_to_labels(columns, index, "B"), allow_blank=True)
        else:
            validation = DataValidation("custom", f"ISNUMBER({letter}2)", showErrorMessage=True, allow_blank=True)
            validation.error = "Type a date." if column.role == "time" else "Type a number, or leave the cell empty."
        validation.add(f"{letter}2:{letter}{ROW_COUNT + 1}")
        sheet.data_validations.append(validation)

    output_letters, [status_letter] = formulas.result_columns
    status_cell = f"${get_column_letter(len(columns) + len(output_letters) + 1)}{ROW_PLACEHOLDER}"
    result_formulas = [
        *(
            f'=IF(OR({status_cell}="",{status_cell}="bad"),"",IFERROR({_refer_to_row("Calculation", letter)},""))'
            for letter in output_letters
        ),
        _build_status_formula(columns, status_letter),
    ]
    for row_number in range(2, ROW_COUNT + 2):
        cells = []
        for column, value in zip(columns, first_row, strict=True):
            cell = WriteOnlyCell(sheet)
            if row_number == 2:
                cell = make_cell(sheet, value) if isinstance(value, str) else WriteOnlyCell(sheet, value)
            cell.fill = _INPUT_FILL
            cell.number_format = "@" if column.labels else _DATE_FORMAT if column.role == "time" else "General"
            cells.append(cell)
        cells += [WriteOnlyCell(sheet, each.replace(ROW_PLACEHOLDER, str(row_number))) for each in result_formulas]
        for cell, number_format in zip(cells[len(columns) : -1], number_formats, strict=True):
            cell.number_format = number_format
        for cell in cells:
            cell.alignment = _RIGHT_ALIGNMENT
        sheet.append(cells)


def _build_status_formula(columns: list[StreamColumn], status_letter: str) -> str:
    """The status is blank for a row without inputs, and bad for one with text in a numeric column."""
    inputs = f"$A{ROW_PLACEHOLDER}:${get_column_letter(len(columns))}{ROW_PLACEHOLDER}"
    is_numeric = "{" + ",".join("0" if column.labels else "1" for column in columns) + "}"
    text_count = f'SUMPRODUCT(ISTEXT({inputs})*(TRIM({inputs})<>"")*{is_numeric})'
    names = ",".join(f'"{name}"' for name in STATUS_NAMES)
    status = f"CHOOSE({_refer_to_row('Calculation', status_letter)}+1,{names})"
    return f'=IF(COUNTA({inputs})=0,"",IFERROR(IF({text_count}>0,"bad",{status}),"bad"))'
