import numpy as np
import pytest
from numpy.testing import assert_array_equal

from psoreg.errors import DataError
from psoreg.planning.task import resolve_task

CSV_BODY = "1.5,10,-3\n2.25,30,4\n3,20,5.5\n4.5,1250,6\n"
CLEAN_CSV = "a,b,y\n" + CSV_BODY
EXPECTED_VALUES = [[1.5, 10, -3], [2.25, 30, 4], [3, 20, 5.5], [4.5, 1250, 6]]
GERMAN_CSV = CLEAN_CSV.replace(",", ";").replace(".", ",")

EQUIVALENT_FILES = {
    "tabs": CLEAN_CSV.replace(",", "\t"),
    "bars": CLEAN_CSV.replace(",", "|"),
    "spaces": CLEAN_CSV.replace(",", "   "),
    "spaces and decimal commas": GERMAN_CSV.replace(";", " "),
    "commented header": "# a b y\n" + CSV_BODY.replace(",", " "),
    "space after comma": CLEAN_CSV.replace(",", ", "),
    "old Mac line ends": CLEAN_CSV.replace("\n", "\r"),
    "doubled line ends": CLEAN_CSV.replace("\n", "\r\r\n"),
    "decimal commas": GERMAN_CSV,
    "thousands points": GERMAN_CSV.replace("1250", "1.250"),
    "thousands spaces": GERMAN_CSV.replace("1250", "1\u00a0250"),
    "thousands commas": CLEAN_CSV.replace("1250", '"1,250"'),
    "typographic minus": CLEAN_CSV.replace("-3", "−3"),
    "accounting minus": CLEAN_CSV.replace("-3", "(3)"),
    "full-width digits": CLEAN_CSV.replace("2.25", "２．２５"),
    "percent and currency": CLEAN_CSV.replace("2.25", "225%").replace("30", "$30"),
    "title": "Boiler 3, March\n\n" + CLEAN_CSV,
    "export details": "Exported,2024-03-01\nRows,4\n\n" + CLEAN_CSV,
    "report above": "unit,channel,range\n7,16,2\n\n" + CLEAN_CSV,
    "sep line": "sep=;\n" + GERMAN_CSV,
    "units": "a,b,y\nkg,m,K\n" + CSV_BODY,
    "a unit of 1": "a,b,y\nkg,1,K\n" + CSV_BODY,
    "group labels": "inputs,,output\n" + CLEAN_CSV,
    "caption below the header": "a,b,y\nBatch one\n" + CSV_BODY,
    "totals": CLEAN_CSV + "Total,1310,12.5\n",
    "totals without a label": CLEAN_CSV + "11.25,1310,12.5\n",
    "means without a label": CLEAN_CSV + "\n2.8125,327.5,3.125\n",
    "subtotals": CLEAN_CSV.replace("3,20", "Subtotal,40,1\n3,20"),
    "no units": "a,b,y\n-,-,-\n" + CSV_BODY,
    "quoted decimal commas": "".join(f'"{line}"\n' for line in GERMAN_CSV.replace(";", '","').splitlines()),
    "a name over two lines": 'Title\n"a\n",b,y\n' + CSV_BODY,
    "a quote in the title": 'The 12" pipe\n' + CLEAN_CSV,
    "remarks": CLEAN_CSV + "\nSource: the lab\n4 rows exported\n",
    "blank rows": CLEAN_CSV.replace("3,20", "\n , ,\n3,20") + ",,\n,,\n",
    "empty columns around": "".join(f",{line},,\n" for line in CLEAN_CSV.splitlines()),
    "joined logs": CLEAN_CSV.replace("3,20", "a,b,y\n3,20"),
    "spaces around names": " a ,b  , y\n" + CSV_BODY,
}


@pytest.mark.parametrize("text", EQUIVALENT_FILES.values(), ids=EQUIVALENT_FILES)
def test_formatting_variant_reads_like_the_clean_file(read_records, text):
    records = read_records(text)
    assert list(records.frame) == ["a", "b", "y"]
    assert_array_equal(records.frame, EXPECTED_VALUES)
    assert_array_equal(records.row_numbers, [1, 2, 3, 4])


@pytest.mark.parametrize(
    "text", [CSV_BODY, "My data\n" + CSV_BODY, "Column data (u1, u2 and y) here\n\n" + CSV_BODY.replace(",", " ")]
)
def test_a_file_without_a_header_keeps_its_first_row(read_records, text):
    records = read_records(text)
    assert records.targets == ["column 3"]
    assert_array_equal(records.frame, EXPECTED_VALUES)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "gb18030", "utf-16"])
def test_chinese_headers_read_the_same_in_any_encoding(read_records, encoding):
    records = read_records(("温度,压力,含氧量\n" + CSV_BODY).encode(encoding), target="含氧量")
    assert list(records.frame) == ["温度", "压力", "含氧量"]
    assert_array_equal(records.frame, EXPECTED_VALUES)


def test_an_encoding_can_be_named(read_records):
    assert read_records(("溫度,壓力,產量\n" + CSV_BODY).encode("big5"), encoding="big5").targets == ["產量"]
    with pytest.raises(DataError, match=r"data\.encoding: 'klingon' is unknown"):
        read_records(CLEAN_CSV, encoding="klingon")


@pytest.mark.parametrize("sentinel", ["", "NA", "n/a", "?", "#N/A", "#DIV/0!", "NaN", "-", "None", "Bad", "-200.0"])
def test_sentinels_are_missing_values(read_records, sentinel):
    records = read_records(CLEAN_CSV.replace("30", sentinel), missing=["bad", -200])
    assert_array_equal(records.frame["b"], [10, np.nan, 20, 1250])


@pytest.mark.parametrize(("cell", "row"), [("1.5", 4), ("2.25", 5), ("4.5", 7)])
@pytest.mark.parametrize("invalid_text", ["oops", "inf", "12 kg"])
def test_an_invalid_cell_is_an_error_with_its_sheet_row(read_records, cell, row, invalid_text):
    records = read_records("Title\n\n" + CLEAN_CSV.replace(cell, invalid_text))
    with pytest.raises(DataError, match=f"row {row}, column 'a': '{invalid_text}' is not a finite number"):
        records.require_columns(["a"])


def test_an_invalid_cell_matters_only_in_a_column_that_is_used(make_dataset, table_frame):
    table_frame = table_frame.astype({"b": object})
    table_frame.loc[7, "b"] = "oops"
    with pytest.raises(DataError, match="row 9, column 'b'"):
        make_dataset(table_frame)
    assert make_dataset(table_frame, exclude="b").pipeline.inputs == ["a"]


def test_ambiguous_comma_error_names_data_decimal(read_records):
    text = "a;y\n1;1,250\n2;2,500\n3;7\n"
    with pytest.raises(DataError, match=r"row 2, column 'y': '1,250' .* data\.decimal"):
        read_records(text)
    assert read_records(text, decimal=",").frame["y"].tolist() == [1.25, 2.5, 7]
    assert read_records(text, decimal=".").frame["y"].tolist() == [1250, 2500, 7]


@pytest.mark.parametrize(
    "text", ["y\n1.5\n\n2\n3.5\n\n", "1.5\nNA\n2\n3.5", "y\n1,5\n\n2\n3,5\n", "Sales\ny\n1.5\n\n2\n3.5"]
)
def test_a_blank_line_in_one_column_is_a_missing_value(read_records, make_config, text):
    records = read_records(text)
    assert_array_equal(records.frame.iloc[:, 0], [1.5, np.nan, 2, 3.5])
    assert resolve_task(make_config(text), records).network == "elman"


def test_invalid_first_cell_of_a_single_column_is_not_a_header(read_records):
    with pytest.raises(DataError, match="row 2, column 'y'"):
        read_records("y\nabout 1.5\n2\n3\n4\n")


def test_r_row_names_are_supported(read_records):
    rows = "".join(f'"{index}",{line}\n' for index, line in enumerate(CSV_BODY.splitlines(), 1))
    assert_array_equal(read_records('"a","b","y"\n' + rows).frame[["a", "b", "y"]], EXPECTED_VALUES)


@pytest.mark.parametrize("name", ["<b>bold</b>", "[red]", "{x}", "=1+1"])
def test_a_name_may_look_like_markup(read_records, name):
    assert read_records(f"{name},b,y\n{CSV_BODY}").columns[0] == name


def test_a_row_of_missing_values_is_retained(read_records):
    assert len(read_records(CLEAN_CSV.replace("2.25,30,4", "NA,NA,NA"))) == 4


def test_names_match_regardless_of_case_and_spaces(read_records):
    records = read_records("Air Flow,b,CO (ppm)\n" + CSV_BODY, target="co(ppm)", inputs=["air_flow", 2])
    assert list(records.frame) == ["Air Flow", "b", "CO (ppm)"]
    with pytest.raises(DataError, match=r"data\.target: .* no column 'Air Flov'\. Did you mean 'Air Flow'"):
        read_records("Air Flow,b,y\n" + CSV_BODY, target="Air Flov")


def test_repeated_names_are_made_unique(read_records):
    assert list(read_records("T,T,y\n" + CSV_BODY).frame) == ["T_1", "T_2", "y"]
    assert list(read_records("in,out,\nT,T,y\n" + CSV_BODY).frame) == ["in T", "out T", "y"]


def test_either_of_two_header_rows_names_a_column(read_records):
    assert read_records("温度,压力,产量\nheat,pressure,yield\n" + CSV_BODY, target="pressure").targets == ["压力"]


@pytest.mark.parametrize(("header", "settings"), [("900,902,protein", {}), ("0,1,2", {}), ("7,5,3", {"header": 1})])
def test_numbers_can_be_names(read_records, header, settings):
    records = read_records(f"{header}\n{CSV_BODY}", **settings)
    assert list(records.frame) == header.split(",")
    assert_array_equal(records.frame, EXPECTED_VALUES)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "is empty"),
        ("\n \n", "is empty"),
        ("a,b,y\n", "no data rows"),
        (CLEAN_CSV.replace("2.25", "2,25"), "row 3 has more cells"),
        ("a,b,y\n" + CSV_BODY.replace(".", ",").replace("3,20", "3,0,20"), "row 2 has more cells"),
        (CLEAN_CSV + CSV_BODY * 200 + "1,2,3,4,5,6\n", "row 806 has more cells"),
        (CLEAN_CSV.replace(",", " ").replace(" 30", ""), "row 3 has fewer cells"),
        (CLEAN_CSV + '1,"2,3\n', "quotes"),
        (bytes(range(256)) * 9, "is not"),
        (b"PK\x03\x04" + bytes(99), "damaged"),
        (b"\x89PNG\r\n", "is not text"),
        ("<html><table></table></html>", "HTML"),
        ("".join(f'"{line}"\n' for line in CLEAN_CSV.splitlines()), "several values in each cell"),
    ],
    ids=range(13),
)
def test_malformed_file_error_names_the_cause(read_records, content, cause):
    with pytest.raises(DataError, match=cause):
        read_records(content)


def test_missing_file_error_names_the_path(read_records, tmp_path):
    with pytest.raises(DataError, match=r"absent\.csv: No such file"):
        read_records(tmp_path / "absent.csv")


def test_mixed_space_and_tab_separators_are_read(read_records):
    records = read_records(CSV_BODY.replace(",", "  ").replace("\n", '\t"ford pinto"\n'), target=3)
    assert_array_equal(records.frame.iloc[:, [0, 1, 3]], EXPECTED_VALUES)


def test_a_leading_zero_implies_a_decimal_comma_in_one_column(read_records):
    assert read_records("1,25\n3,05\n2,75\n").frame["column 1"].tolist() == [1.25, 3.05, 2.75]


def test_any_statistic_below_a_known_one_is_footer(read_records, table_frame):
    assert_array_equal(
        read_records(table_frame.to_csv(index=False) + "Std. Dev.,615,4\nCV,1.9,1.3\n").frame, table_frame
    )


@pytest.mark.parametrize(
    "format_name", [lambda index: f"{1700 - 2 * index}", lambda index: f"{index}:00"], ids=["wavelengths", "hours"]
)
def test_numeric_sequence_can_name_the_columns(read_records, format_name):
    names = [format_name(index) for index in range(12)]
    values = np.random.default_rng(0).integers(99, size=(5, 12))
    csv_rows = [["sample", *names], *([f"S{i}", *map(str, row)] for i, row in enumerate(values))]
    assert_array_equal(read_records("\n".join(map(",".join, csv_rows))).frame[names], values)


def test_title_lines_may_contain_more_numbers_than_the_rows(read_records):
    titles = "LOCATION,Simtown,50.0,5.0,1.0,10.0\nCONDITIONS" + ",0" * 30 + "\nCOMMENTS,none\nPERIODS,1,1,Data,Sunday\n"
    assert_array_equal(read_records(titles + CSV_BODY).frame, EXPECTED_VALUES)


@pytest.mark.parametrize("row", [0, 59])
def test_an_error_near_either_end_suggests_header_and_range(read_records, table_frame, row):
    table_frame = table_frame.astype({"y": object})
    table_frame.loc[row, "y"] = "oops"
    with pytest.raises(DataError, match=r"data\.header or data\.range"):
        read_records(table_frame)


NAMES_BY_ENCODING = {
    "utf-8": ["k (W/m²·°C)", "Korngröße", "η", "ρ (kg/m³)", "水位", "圧力"],
    "utf-16": ["Korngröße", "温度"],
    "gb18030": ["温度", "负荷", "流量", "炉温(℃)", "水位,压力"],
    "cp1252": ["Korngröße", "Größe", "T (°C)", "produção", "Preis (€)", "débit,humidité"],
    "cp932": ["温度", "圧力", "回転数", "トルク", "歩留まり"],
    "cp950": ["溫度", "壓力", "產量", "良率"],
}


@pytest.mark.parametrize(
    ("encoding", "header"), [(encoding, name) for encoding, names in NAMES_BY_ENCODING.items() for name in names]
)
def test_a_short_header_above_many_numbers_is_decoded_as_written(read_records, encoding, header):
    expected = ["a", "b", *header.split(",")][-3:]
    assert read_records((",".join(expected) + "\n" + CSV_BODY * 100).encode(encoding)).columns == expected


def test_a_character_at_the_end_of_the_examined_bytes_is_not_split(read_records, monkeypatch):
    monkeypatch.setattr("psoreg.files.text.MAX_DETECTION_BYTES", 8)
    assert read_records(f"a,b,温度\n{CSV_BODY}").targets == ["温度"]


def test_an_explicit_encoding_disambiguates_bytes_that_are_valid_in_two(read_records):
    content = f"a,b,水位\n{CSV_BODY}".encode("gb18030")
    assert read_records(content).targets == [content.decode("utf-8")[4:6]]
    assert read_records(content, encoding="gb18030").targets == ["水位"]
