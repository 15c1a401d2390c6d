import datetime
import struct
import sys
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from openpyxl import Workbook
from scipy import sparse
from scipy.io import savemat

from psoreg.errors import DataError
from psoreg.files import limits

X = np.random.default_rng(0).normal(size=(20, 3))
Y = X.sum(axis=1, keepdims=True)
ROWS = [["a", "b", "y"], *([i * 1.5, i * i, -i] for i in range(10))]
ODS_TEMPLATE = """<?xml version="1.0"?>
<office:document-content xmlns:office="urn:oasis:names:tc:opendocument:xmlns:office:1.0"
xmlns:table="urn:oasis:names:tc:opendocument:xmlns:table:1.0"><office:body><office:spreadsheet>
<table:table table:name="S">{}</table:table></office:spreadsheet></office:body></office:document-content>"""


@pytest.fixture
def make_ods_file(tmp_path):
    def write_ods_file(rows):
        with zipfile.ZipFile(tmp_path / "book.ods", "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
            archive.writestr("META-INF/manifest.xml", "<manifest/>")
            archive.writestr("content.xml", ODS_TEMPLATE.format(rows))
        return tmp_path / "book.ods"

    return write_ods_file


def test_first_sheet_with_a_table_is_read_regardless_of_suffix(read_records, make_workbook):
    path = make_workbook("book.xls", Empty=[], Report=[["Test report"], ["channel", "range"], [8, 2]], Data=ROWS)
    assert_array_equal(read_records(path).frame, ROWS[1:])
    assert len(read_records(path, sheet="report")) == len(read_records(path, sheet=2)) == 1
    with pytest.raises(DataError, match=r"no sheet 'Dta'. Did you mean 'Data'"):
        read_records(path, sheet="Dta")


def test_titles_captions_and_totals_are_skipped(read_records, make_workbook):
    rows = [[], [None, "Trial 7"], *([None, *row] for row in ROWS), [], [None, "合计", 285, -45]]
    rows[4] += [None, "checked twice"]
    rows[5][1:] = ["3.0", " 4 ", -2]  # numbers stored as text
    records = read_records(make_workbook(Data=rows))
    assert records.targets == ["y"]
    assert_array_equal(records.frame[["a", "b", "y"]], ROWS[1:])


def test_group_label_selects_its_columns(read_records, make_workbook):
    path = make_workbook(Data=[["in", None, None, None, "out", None], *([*x, None, x[0], x[1]] for x in X.tolist())])
    assert read_records(path, target=[5, 6]).targets == read_records(path, target="out").targets == ["out_1", "out_2"]


def test_date_and_time_cells_are_combined(read_records, make_workbook):
    rows = [[datetime.date(2024, 3, 1 + i // 2), datetime.time(12 * (i % 2)), i] for i in range(4)]
    records = read_records(make_workbook(Data=[["day", "clock", "y"], *rows]))
    assert_array_equal(records.times, pd.date_range("2024-03-01", periods=4, freq="12h"))


def test_xls_is_read(read_records):
    records = read_records(Path(__file__).with_name("old_excel.xls"))
    assert_array_equal(records.times, pd.date_range("2024-03-01", periods=6, freq="h"))
    assert records.frame.to_dict("list") == {"温度": [20.5 + i for i in range(6)], "y": [i * i for i in range(6)]}


def test_ods_is_read(read_records, make_ods_file):
    format_cell = '<table:table-cell office:value-type="float" office:value="{}"/>'.format
    rows = "".join(f"<table:table-row>{''.join(map(format_cell, row))}</table:table-row>" for row in ROWS[1:])
    assert_array_equal(read_records(make_ods_file(rows)).frame, ROWS[1:])


@pytest.mark.parametrize(("x", "y"), [("input", "output"), ("P_train", "T_train"), ("X", "y")])
@pytest.mark.parametrize("transpose", [np.asarray, np.transpose])
def test_standard_variable_pairs_are_detected_in_either_orientation(read_records, make_mat_file, x, y, transpose):
    records = read_records(
        make_mat_file(**{x: transpose(X), y: transpose(Y), "ans": 3, "errors": Y * 2, "title": "text"})
    )
    assert records.targets == [y]
    assert_array_equal(records.frame, np.c_[X, Y])


def test_other_variables_are_named_in_the_config(read_records, make_mat_file):
    path = make_mat_file(mix={"parts": X.T}, strength=Y, guess=Y + 1, grid=np.ones((4, 5)))
    for settings in ({}, {"target": "strength"}, {"target": "strenght"}):
        with pytest.raises(DataError, match=r"mix\.parts \(3 x 20\), strength \(20 x 1\)"):
            read_records(path, **settings)
    assert_array_equal(read_records(path, inputs="mix.parts", target="strength").frame, np.c_[X, Y])
    assert_array_equal(read_records(make_mat_file(parts=X, strength=Y), target="strength").frame, np.c_[X, Y])
    assert_array_equal(read_records(make_mat_file(data=np.c_[X, Y].T)).frame, np.c_[X, Y])


def test_mat_v73_is_read(read_records, tmp_path):
    h5py = pytest.importorskip("h5py")
    path = tmp_path / "data.mat"
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, array in {"input": X, "output": Y, "d": Y, "c": Y, "b": Y, "a": Y}.items():
            file.create_dataset(name, data=array.T).attrs["MATLAB_class"] = np.bytes_("double")
        file.create_dataset("results", data=np.ones((1, 6), np.uint32)).attrs["MATLAB_class"] = np.bytes_("table")
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")
    assert (
        read_records(path)
        .format_descriptions[0]
        .endswith("not read: a, b, c and d; not plain numbers, so not read: results")
    )
    assert_array_equal(read_records(path).frame, np.c_[X, Y])


@pytest.mark.parametrize("sample_count", [1, 2, 5])
def test_a_model_predicts_a_mat_file_of_few_samples(make_dataset, fit_linear_model, make_mat_file, sample_count):
    model = fit_linear_model(make_dataset(make_mat_file(input=X, output=Y)))
    assert model.predict(make_mat_file(input=X[:sample_count]))["output_pred"].tolist() == pytest.approx(
        Y[:sample_count, 0]
    )


@pytest.mark.parametrize("kind", ["xlsx", "xls", "mat"])
def test_truncated_file_is_reported_as_damaged(read_records, make_workbook, make_mat_file, write_file, kind):
    intact_path = {
        "xlsx": make_workbook(Data=ROWS),
        "xls": Path(__file__).with_name("old_excel.xls"),
        "mat": make_mat_file(x=X, y=Y),
    }[kind]
    with pytest.raises(DataError, match="damaged"):
        read_records(write_file(intact_path.read_bytes()[:400], f"cut.{kind}"))


def test_zip_bomb_is_rejected(read_records, make_workbook):
    path = make_workbook(Data=ROWS)
    with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/worksheets/sheet2.xml", b" " * 60_000_000)
    with pytest.raises(DataError, match=r"limit of .* bytes when unpacked"):
        read_records(path)


def test_distant_cell_exceeds_the_cell_limit(read_records, tmp_path):
    book = Workbook()
    book.active["A1"] = book.active["ZZ1000000"] = 1
    book.save(tmp_path / "far.xlsx")
    with pytest.raises(DataError, match=r"limit of .* cells"):
        read_records(tmp_path / "far.xlsx")


def test_repeated_cells_count_towards_the_limit(read_records, make_ods_file):
    cell = '<table:table-cell table:number-columns-repeated="9000" office:value-type="float" office:value="1"/>'
    with pytest.raises(DataError, match=r"limit of .* cells"):
        read_records(make_ods_file(f'<table:table-row table:number-rows-repeated="10000">{cell}</table:table-row>'))


@pytest.mark.parametrize(
    ("limit", "unit"), [("MAX_FILE_BYTES", "bytes"), ("MAX_ROW_COUNT", "rows"), ("MAX_COLUMN_COUNT", "columns")]
)
def test_text_file_over_a_limit_is_rejected(read_records, table_frame, monkeypatch, limit, unit):
    monkeypatch.setattr(limits, limit, 2)
    with pytest.raises(DataError, match=f"limit of 2 {unit}"):
        read_records(table_frame)


def test_a_named_note_beside_the_table_is_not_the_target(read_records, make_workbook):
    rows = [[*ROWS[0], None, "mean"], [*ROWS[1], None, -4.5], *ROWS[2:]]
    assert read_records(make_workbook(Data=rows)).targets == ["y"]


def test_cell_array_is_read_as_one_cell_per_time_step(read_records, make_mat_file):
    cells = np.empty((2, 1, 20), object)
    for step in range(20):
        cells[0, 0, step] = X[step, :, None]
        cells[1, 0, step] = Y[step, :, None]
    assert_array_equal(read_records(make_mat_file(phInputs=cells[0], phTargets=cells[1])).frame, np.c_[X, Y])


def test_evenly_spaced_t_is_not_the_target(read_records, make_mat_file):
    assert read_records(make_mat_file(x=X, t=Y)).targets == ["t"]
    with pytest.raises(DataError, match="name the variables"):
        read_records(make_mat_file(x=X, t=np.arange(20) / 10, out=Y))


def test_struct_fields_count_towards_the_limit(read_records, tmp_path, monkeypatch):
    savemat(tmp_path / "packed.mat", {"a": Y, "s": {"x": X}}, do_compression=True)
    monkeypatch.setattr(limits, "MAX_UNPACKED_BYTES", X.nbytes)
    with pytest.raises(DataError, match="bytes when unpacked"):
        read_records(tmp_path / "packed.mat")


def test_long_shared_string_counts_once_per_cell(read_records, make_workbook, monkeypatch):
    path = make_workbook(Data=ROWS)
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    cells = "".join(f'<row><c r="A{row}" t="s"><v>0</v></c></row>' for row in range(1, 21))
    parts["xl/worksheets/sheet1.xml"] = f"<worksheet><sheetData>{cells}</sheetData></worksheet>"
    parts["xl/sharedStrings.xml"] = f"<sst><si><t>{'x' * 1000}</t></si></sst>"
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in parts.items():
            archive.writestr(name, content)
    monkeypatch.setattr(limits, "MAX_SHEET_TEXT_BYTES", 10_000)
    with pytest.raises(DataError, match="bytes of long texts"):
        read_records(path)


def test_day_month_swap_by_a_spreadsheet_is_undone(read_records, make_workbook):
    days = pd.date_range("2024-01-01", periods=50)
    cells = [datetime.datetime(2024, day.day, day.month) if day.day <= 12 else f"{day:%d/%m/%Y}" for day in days]
    assert_array_equal(
        read_records(make_workbook(Data=[["day", "y"], *zip(cells, range(50), strict=True)])).times, days
    )


def test_merged_ranges_are_filled_with_their_value(read_records, make_workbook):
    rows = [
        ["Trial"],
        ["day", "heat", "a", "y"],
        *([datetime.date(2024, 3, 1 + i // 3), i // 2, i * i, -i] for i in range(6)),
    ]
    records = read_records(make_workbook(Data=rows, merged=["A1:D1", "A3:A5", "A6:A8", "B3:B4", "B7:B8"]))
    assert_array_equal(records.times, pd.date_range("2024-03-01", periods=2).repeat(3))
    assert records.frame["heat"].tolist() == [0, 0, 1, 1, 2, 2]


def test_ods_merged_ranges_and_hidden_columns_are_applied(read_records, make_ods_file):
    def format_cell(value, extra_attributes=""):
        return f'<table:table-cell office:value-type="float" office:value="{value}" {extra_attributes}/>'

    first_cells = [format_cell(7, 'table:number-rows-spanned="2"'), "<table:covered-table-cell/>", format_cell(8)]
    rows = "".join(
        f"<table:table-row>{first_cell}{format_cell(i * i)}{format_cell(-i)}</table:table-row>"
        for i, first_cell in enumerate(first_cells)
    )
    columns = '<table:table-column table:number-columns-repeated="2"/><table:table-column table:visibility="collapse"/>'
    assert read_records(make_ods_file(columns + rows)).frame.to_numpy().tolist() == [[7, 0], [7, 1], [8, 4]]


@pytest.mark.parametrize("last_subheading", ["压力", 0])
def test_spanning_labels_prefix_their_subheadings(read_records, make_workbook, tmp_path, last_subheading):
    header = [
        ["编号", "炉号", "进料", None, "出料", None, "FT1", "PT2"],
        [None, None, *["含量", "黏度"] * 2, "流量", last_subheading],
    ]
    records = read_records(
        make_workbook(Data=[*header, *np.tile(X, 3)[:, :8].tolist()], merged=["A1:A2", "C1:D1", "E1:F1"])
    )
    assert records.columns == ["编号", "炉号", "进料 含量", "进料 黏度", "出料 含量", "出料 黏度", "FT1", "PT2"]
    assert len(records) == len(X)
    assert read_records(tmp_path / "book.xlsx", target="黏度 黏度_2").targets == [
        "出料 黏度"
    ]  # the name in format 1 models


def test_clock_times_can_name_columns(read_records, make_workbook):
    days = pd.date_range("2024-03-01", periods=20)
    rows = [
        ["day", *map(datetime.time, (8, 9, 10)), "y"],
        *([day, *x, y] for day, x, y in zip(days, X, Y[:, 0], strict=True)),
    ]
    assert read_records(make_workbook(Data=rows)).frame.to_numpy() == pytest.approx(np.c_[X, Y])


def test_a_hidden_column_is_used_only_if_it_is_named(read_records, make_workbook):
    path = make_workbook(Data=[[*ROWS[0], "old"], *([*row, 2 * row[2]] for row in ROWS[1:])], hidden="D")
    records = read_records(path)
    assert (list(records.frame), records.unused_columns) == (["a", "b", "y"], {"old": "hidden in the sheet"})
    assert "old" in read_records(path, inputs=["a", "old"], target="y").frame


def test_uncomputed_formulas_are_reported(read_records, make_dataset, make_workbook):
    path = make_workbook(Data=[[*ROWS[0], "sum"], *([*row, "=A2+B2"] for row in ROWS[1:])])
    for settings in ({}, {"target": "y"}):
        with pytest.raises(DataError, match=r"column 'sum' holds formulas that were never computed\. Open .* save"):
            make_dataset(path, **settings)
    assert read_records(path, exclude="sum").targets == ["y"]
    assert_array_equal(
        read_records(make_workbook(Data=[*ROWS, ["Total", "=SUM(B2:B11)", "=SUM(C2:C11)"]])).frame, ROWS[1:]
    )


@pytest.mark.parametrize("midnight", [datetime.datetime(1900, 1, 1), datetime.timedelta(1)])
def test_clock_time_24_00_is_the_next_midnight(read_records, make_workbook, midnight):
    day = datetime.date(2024, 3, 1)
    rows = [["day", "clock", "y"], [day, datetime.time(22), 1], [day, datetime.time(23), 2], [day, midnight, 3]]
    assert_array_equal(
        read_records(make_workbook(Data=rows)).times, pd.date_range("2024-03-01 22:00", periods=3, freq="h")
    )


def test_a_duration_is_an_input_in_seconds(read_records, make_workbook):
    seconds = [90, 30, 100_000, 61, 7]
    rows = [[datetime.date(2024, 3, 1 + i), datetime.timedelta(0, duration), i] for i, duration in enumerate(seconds)]
    assert read_records(make_workbook(Data=[["day", "soak", "y"], *rows])).frame["soak"].tolist() == seconds
    assert read_records("soak,y\n0:01:30,1\n27:46:40,2\n0:00:07,3\n").frame["soak"].tolist() == [90, 100_000, 7]


def test_xls_from_a_database_export_is_read(read_records):
    records = read_records(Path(__file__).with_name("exported_by_database.xls"))
    assert records.frame.shape == (60, 3) and records.frame.iloc[0].tolist() == [0.126, -0.132, 0.109]


def test_non_numeric_variables_are_reported_and_skipped(read_records, make_mat_file):
    records = read_records(Path(__file__).with_name("workspace_with_object.mat"), target="load")
    assert records.frame.shape == (300, 2) and records.format_descriptions[0].endswith("so not read: stamp")
    path = make_mat_file(x=X, y=Y, waves=X * 1j, links=sparse.eye(20).tocsc())
    assert read_records(path).format_descriptions[0].endswith("so not read: waves and links")
    with pytest.raises(DataError, match="writetable"):
        read_records(make_mat_file(waves=X * 1j))


@pytest.mark.parametrize("test_row_count", [2, 3, 6])
def test_the_test_pair_of_a_mat_file_is_the_test_set(make_dataset, fit_linear_model, make_mat_file, test_row_count):
    pair = {"P_test": X[-test_row_count:].T, "T_test": Y[-test_row_count:].T}
    dataset = make_dataset(make_mat_file(P_train=X[:-test_row_count].T, T_train=Y[:-test_row_count].T, **pair))
    assert_array_equal(dataset.records.frame, np.c_[X, Y])
    assert dataset.split.test_rows.tolist() == list(range(20 - test_row_count, 20))
    if test_row_count != 3:  # a square matrix has an ambiguous orientation
        assert fit_linear_model(dataset).predict(make_mat_file(**pair))["T_train_pred"].tolist() == pytest.approx(
            Y[-test_row_count:, 0]
        )


def test_without_h5py_only_version_7_3_is_rejected(read_records, make_mat_file, write_file, monkeypatch):
    monkeypatch.setitem(sys.modules, "h5py", None)
    assert len(read_records(make_mat_file(x=X, y=Y))) == 20
    with pytest.raises(DataError, match="pip install h5py"):
        read_records(write_file(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM", "new.mat"))


def test_a_struct_with_a_mixed_cell_array_is_skipped(read_records, make_mat_file):
    mixed = np.array([{"rate": 0.1}, np.ones(3), "text"], object)
    ragged = np.array([np.ones(2), np.ones(3)], object)
    records = read_records(make_mat_file(x=X, y=Y, options={"mixed": mixed, "ragged": ragged}))
    assert_array_equal(records.frame, np.c_[X, Y])
    assert records.format_descriptions[0].endswith("so not read: options.mixed and options.ragged")


def test_a_function_handle_is_skipped(read_records, make_mat_file, write_file):
    def pack_element(data_type, content):
        return struct.pack("<II", data_type, len(content)) + content + bytes(-len(content) % 8)

    # A handle is an array of class 16 that wraps one unnamed struct.
    wrapped_struct = make_mat_file(s={"function": "sin", "type": "simple"}).read_bytes()[128:]
    header = [(6, struct.pack("<II", 16, 0)), (5, struct.pack("<ii", 1, 1)), (1, b"handle")]
    handle = pack_element(14, b"".join(pack_element(*element) for element in header) + wrapped_struct)
    records = read_records(write_file(make_mat_file(x=X, y=Y).read_bytes() + handle, "workspace.mat"))
    assert_array_equal(records.frame, np.c_[X, Y])
    assert records.format_descriptions[0].endswith("so not read: handle")


@pytest.mark.parametrize("transpose", [np.asarray, np.transpose])
def test_a_two_dimensional_cell_array_keeps_its_shape(read_records, make_mat_file, tmp_path, transpose):
    h5py = pytest.importorskip("h5py")
    cells = transpose(X)
    path = tmp_path / "cells.mat"
    with h5py.File(path, "w", userblock_size=512) as file:
        references = file.create_dataset("data", cells.T.shape, h5py.ref_dtype)
        references.attrs["MATLAB_class"] = np.bytes_("cell")
        for index, value in np.ndenumerate(cells.T):
            cell = file.create_dataset(f"#refs#/{index}", data=[[value]])
            cell.attrs["MATLAB_class"] = np.bytes_("double")
            references[index] = cell.ref
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")
    assert_array_equal(read_records(path).frame, X)
    assert_array_equal(read_records(make_mat_file(data=cells.astype(object))).frame, X)


def test_long_durations_in_xls_are_seconds(read_records):
    records = read_records(Path(__file__).with_name("durations.xls"))  # simulated; the formats are [h]:mm:ss and [mm]
    expected = [3600 * hours for hours in (1.5, 30, 1440, 1500, 2400, 20_000)]
    assert records.times is None
    assert records.frame["run time"].tolist() == records.frame["soak"].tolist() == expected


@pytest.mark.parametrize("part", ["xl/workbook.xml", "xl/_rels/workbook.xml.rels", "xl/worksheets/sheet1.xml"])
def test_workbook_part_names_are_case_insensitive(read_records, make_workbook, part):
    path = make_workbook(Data=[[*ROWS[0], "old"], *([*row, 2 * row[2]] for row in ROWS[1:])], hidden="D")
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in parts.items():
            archive.writestr(name.title() if name == part else name, content)
    records = read_records(path)
    assert_array_equal(records.frame, ROWS[1:])
    assert records.unused_columns == {"old": "hidden in the sheet"}
