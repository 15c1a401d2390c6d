"""The `data` block: which file, how it is read, and the role of each column."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field

from psoreg.config.base import Section

T = TypeVar("T")
_SECONDS_BY_UNIT = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}


def _wrap_in_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _convert_false_to_empty(value: Any) -> Any:
    return [] if value == [False] or value is False else value


def _check_limit_order(limits: tuple[float | None, float | None]) -> tuple[float | None, float | None]:
    low, high = limits
    if low is not None and high is not None and low >= high:
        raise ValueError(f"{low:g} is not below {high:g}; write the lower limit first")
    return limits


def _check_limit_pair(value: Any) -> Any:
    if not isinstance(value, list | tuple) or len(value) != 2:
        raise ValueError("write a lower and an upper limit, such as [0, 500] or [0, null]")
    return value


def parse_column_letters(letters: str) -> int:
    return sum((ord(letter) - ord("A") + 1) * 26**position for position, letter in enumerate(reversed(letters.upper())))


def parse_cell_range(cells: str) -> tuple[int, int | None, int, int]:
    """Return the 0-based (start row, end row, start column, end column) of a range such as A1:I20, ends exclusive."""
    if match := re.fullmatch(r"([a-z]{1,3})([1-9]\d{0,7})?:([a-z]{1,3})([1-9]\d{0,7})?", cells.replace("$", ""), re.I):
        top = int(match[2] or 1) - 1
        bottom = int(match[4]) if match[4] else None
        left = parse_column_letters(match[1]) - 1
        right = parse_column_letters(match[3])
        if left < right and top < (bottom or top + 1):
            return top, bottom, left, right
    raise ValueError(f"write the first and the last cell, such as A1:I20, or A1:I for any length, not {cells[:60]!r}")


def parse_step_seconds(step: str) -> float:
    match = re.fullmatch(r"(\d{1,9}(?:\.\d+)?)? ?(ms|s|sec|second|min|minute|h|hr|hour|d|day|w|week)s?", step.lower())
    unit = match and (match[2] if match[2] == "ms" else match[2][0])
    if not match or not 1e-6 <= (seconds := float(match[1] or 1) * _SECONDS_BY_UNIT[str(unit)]) < 1e10:
        raise ValueError(f"write a step such as 30s, 15min, 1h or 1d, not {step[:60]!r}")
    return seconds


def _make_string_validator(check: Callable[[str], Any]) -> AfterValidator:
    def validate(value: Any) -> Any:
        if isinstance(value, str):
            check(value)
        return value

    return AfterValidator(validate)


def _check_date_format(date_format: str) -> None:
    directives = re.findall("%(.?)", date_format.replace("%%", ""))
    if (
        len(set(directives)) < len(directives)
        or not set(directives) <= set("YyGmbBdjVWUuwaAHIpMSfzZ")
        or not set(directives) & set("YyG")
    ):
        raise ValueError(f'write a format with a year, such as "%Y%m%d:%H%M" or "%d/%m/%Y", not {date_format[:60]!r}')


Layout = Literal["rows", "transposed", "day-per-row", "long"]
CellRange = Annotated[str, _make_string_validator(parse_cell_range)]
Step = Annotated[str | Annotated[float, Field(gt=0)], _make_string_validator(parse_step_seconds)]
DateFormat = Annotated[str, _make_string_validator(_check_date_format)]
Limits = Annotated[
    tuple[float | None, float | None], BeforeValidator(_check_limit_pair), AfterValidator(_check_limit_order)
]
OneOrMore = Annotated[list[T], BeforeValidator(_wrap_in_list)]
Column = int | str
DateOrder = Literal["day-first", "month-first", "year-first"]
CalendarPeriod = Literal["hour", "weekday", "monthday", "season"]


def _wrap_path(value: Any) -> Any:
    return {"path": value} if isinstance(value, str | Path) else value


HeaderRows = OneOrMore[Annotated[int, Field(ge=0, le=400)]]
ColumnName = Annotated[str, Field(pattern=r"^[^`\x00-\x1f]+$")]


class JoinFile(Section):
    """A file of `data.join`. Each key means for this file what the `data` key of that name means for the main one."""

    path: Path
    time: OneOrMore[Column] | None = None
    sheet: int | str | None = None
    range: CellRange | None = None
    header: HeaderRows | None = None
    encoding: str | None = None
    decimal: Literal[".", ","] | None = None
    date_order: DateOrder | None = None
    date_format: DateFormat | None = None


class Data(Section):
    path: OneOrMore[Path]
    """The data file, relative to the config. A list of files is read as separate time series. Leave it out to
    [train on a DataFrame](python.md#dataframes)."""
    target: OneOrMore[Column] | None = None
    """What to predict: a name, a 1-based column number, or a list. Default: the last with data, remarks aside."""
    inputs: OneOrMore[Column] | None = None
    """Columns to predict from. Default: every other usable column."""
    exclude: OneOrMore[Column] = []
    """Columns to leave out of the default inputs."""
    test_path: OneOrMore[Path] = []
    """Separate test files, instead of `split.test`."""
    join: OneOrMore[Annotated[JoinFile, BeforeValidator(_wrap_path)]] = []
    """Further files, such as a lab's, whose columns are matched to the rows by time. An entry is a path, or a block
    with `path` and any of `time`, `sheet`, `range`, `header`, `encoding`, `decimal`, `date_order`, `date_format`."""
    where: str | None = None
    """A condition, such as `load > 50`. Other rows are not trained on, scored, predicted or read by a window."""
    derived: dict[ColumnName, str] = {}
    """Columns that are computed from others, such as `{ratio: air / coal}`."""
    angles: OneOrMore[Column] = []
    """Inputs or targets in degrees, for which 359 lies next to 0."""
    time: Annotated[OneOrMore[Column], BeforeValidator(_convert_false_to_empty)] | None = None
    """The column of dates or numbers that orders the rows; also `[date, clock]` or `[year, month, day, hour]`.
    Default: the date column or columns, if there are any. `false` keeps the file's order."""
    max_gap: float = Field(1.5, ge=1)
    """A longer jump in time, in median steps, is a gap, which no window spans."""
    group: Column | None = None
    """The column that names each row's batch or site. Windows never cross a change in it."""
    known_ahead: OneOrMore[Column] = []
    """Inputs whose future values are known: plans, holidays, weather forecasts."""
    manipulated: OneOrMore[Column] = []
    """Inputs that the operator sets. `optimize` varies these by default."""
    responses: OneOrMore[Column] = []
    """Inputs that react to the other inputs. Gains and `optimize` include what a move does through them."""
    calendar: OneOrMore[CalendarPeriod] = []
    """Inputs made from the date: any of hour, weekday, monthday and season."""
    holidays: str | None = None
    """The country whose public holidays the model learns, such as CN, or US-CA for a subdivision."""
    categorical: OneOrMore[Column] = []
    """Inputs whose values are labels even where they look like numbers. Text columns need not be listed."""
    missing: OneOrMore[float | str] = []
    """Further sentinels for an empty cell, such as -200 or Bad."""
    held: Annotated[OneOrMore[Column], BeforeValidator(_convert_false_to_empty)] | None = None
    """Columns whose value is repeated until the next measurement, so that only a change is one. `[]` is none.
    Default: none, but a target that looks held is refused."""
    limits: dict[Column, Limits] = {}
    """Physical limits, such as `{power: [0, 500]}`; null is open. A value outside them counts as missing, and
    predictions stay inside them."""
    fill: bool = True
    """Fill an empty input from the past (series) or from the training rows (tables); `false` drops its row."""
    max_fill: int = Field(5, ge=0)
    """In a series, the most rows over which an input's last value is carried forward."""
    sheet: int | str | None = None
    """The name or 1-based number of the sheet. Default: the first that holds a table."""
    range: CellRange | None = None
    """The only cells to read, such as A1:I20. `A1:I` reads to the end of that table, however long it grows."""
    layout: Layout | None = None
    """rows (a sample in each row), transposed (a sample in each column), day-per-row, or long (tag, time and value).
    Default: rows, but a file that looks like one of the others is refused."""
    resample: Step | None = None
    """Put the rows on an even grid, such as 15min or 1h. Each time gets the newest values up to that time."""
    header: HeaderRows | None = None
    """The row or rows with the column names, counted as a spreadsheet does; 0 is none. Default: detected."""
    encoding: str | None = None
    """The encoding of a text file, such as cp1251. Default: UTF-8, UTF-16, GB18030, Windows-1252, Shift-JIS or Big5."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark, where the file is ambiguous (1,234)."""
    date_order: DateOrder | None = None
    """day-first, month-first or year-first, where the file is ambiguous (01/02/2024)."""
    date_format: DateFormat | None = None
    """How the dates are spelt, in the codes of `strptime`, such as "%d%m%Y". Default: detected."""
