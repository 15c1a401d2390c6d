"""A table loads identically from every supported file format."""

import io
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from psoreg.config import load_config
from psoreg.files.loader import load_records

NUMBER_STRATEGY = st.one_of(st.integers(-9999, 9999), st.floats(-1e6, 1e6).map(lambda value: round(value, 4)))
DATE_FORMATS = [
    "%Y-%m-%d %H:%M:%S",
    "%Y/%m/%d %H:%M",
    "%d.%m.%Y %H:%M",
    "%m/%d/%Y %I:%M %p",
    "%d-%b-%y %H:%M",
    "%Y%m%dT%H:%M",
]


@st.composite
def draw_table(draw):
    row_count = draw(st.integers(6, 12))
    column_strategy = st.lists(NUMBER_STRATEGY, min_size=row_count, max_size=row_count)
    frame = pd.DataFrame({"time": pd.date_range("2024-03-13 22:00", periods=row_count, freq="30min")})
    for name in ["温度", "air flow", "含氧量"]:
        frame[name] = np.array(draw(column_strategy), float)
    frame.insert(
        1, "fuel", draw(st.lists(st.sampled_from(["gas", "coal, wet", "oil"]), min_size=row_count, max_size=row_count))
    )
    frame.loc[0, "含氧量"] = 0.5  # without one such number, the comma in 1,234 is ambiguous
    frame.loc[draw(st.integers(1, row_count - 1)), "温度"] = np.nan
    return frame


@st.composite
def draw_serializer(draw):
    """Return a function from a table to the bytes of a file."""
    newest_first, has_title, has_footer, has_units = (draw(st.booleans()) for _ in range(4))
    if draw(st.integers(0, 4)) == 0:

        def serialize_workbook(frame):
            file = io.BytesIO()
            frame[:: -1 if newest_first else 1].to_excel(
                file, index=False, startrow=2 * has_title, startcol=has_footer * 1
            )
            return file.getvalue()

        return serialize_workbook
    separator, decimal = draw(
        st.sampled_from([(",", "."), (";", "."), (";", ","), ("\t", "."), ("\t", ","), ("|", ".")])
    )
    options = {
        "sep": separator,
        "decimal": decimal,
        "date_format": draw(st.sampled_from(DATE_FORMATS)),
        "na_rep": draw(st.sampled_from(["", "NA", "?", "#N/A", "-"])),
    }
    line_end = draw(st.sampled_from(["\n", "\r\n", "\r"]))
    encoding = draw(st.sampled_from(["utf-8", "utf-8-sig", "gb18030", "utf-16"]))

    def serialize_text(frame):
        header, *rows = frame[:: -1 if newest_first else 1].to_csv(index=False, **options).splitlines()
        header_lines = [*["锅炉 3", ""] * has_title, header, *[separator.join(["", "", "K", "m3/h", "%"])] * has_units]
        return line_end.join([*header_lines, *rows, *["", "End of report"] * has_footer]).encode(encoding)

    return serialize_text


@settings(max_examples=80)
@given(draw_table(), draw_serializer())
def test_table_loads_identically_from_every_format(frame, serialize):
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "table")
        path.write_bytes(serialize(frame))
        records = load_records(load_config({"data": {"path": path}}).data)
    assert records.column_errors == {}
    assert records.targets == ["含氧量"]
    assert_array_equal(records.times, frame["time"])
    assert records.frame["fuel"].tolist() == frame["fuel"].tolist()
    assert_array_equal(records.frame.iloc[:, 1:], frame.iloc[:, 2:])
