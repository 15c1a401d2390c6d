import pytest
from openpyxl import Workbook
from scipy.io import savemat


@pytest.fixture
def make_workbook(tmp_path):
    """Return a function that writes sheets of rows. `merged` ranges and `hidden` columns apply to the last sheet."""

    def write_workbook(name="book.xlsx", merged=(), hidden=(), **sheets):
        book = Workbook()
        book.remove(book.active)
        for title, rows in sheets.items():
            sheet = book.create_sheet(title)
            for row in rows:
                sheet.append(list(row))
        for cell_range in merged:
            sheet.merge_cells(cell_range)
        for column in hidden:
            sheet.column_dimensions[column].hidden = True
        book.save(tmp_path / name)
        return tmp_path / name

    return write_workbook


@pytest.fixture
def make_mat_file(tmp_path):
    def write_mat_file(**variables):
        savemat(tmp_path / "data.mat", variables)
        return tmp_path / "data.mat"

    return write_mat_file
