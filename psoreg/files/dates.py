"""Parsing of dates and clock times in common formats, and of dates that are stored as numbers."""

import re
from dataclasses import dataclass
from datetime import date, datetime
from functools import lru_cache

import numpy as np
import pandas as pd

from psoreg.config.data import DateOrder
from psoreg.files.cells import factorize_cells, format_cell

_MONTH_REGEX = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE_PATTERN = re.compile(
    rf"""\d{{1,4}}(?P<sep>[-/.])\ ?\d\d?(?P=sep)\ ?\d{{1,4}} | \d{{4}}年(?:\d\d?月(?:\d\d?日)?)?
    | \d{{8}}(?=[\ T:_]\d) | \d\d?\ \d\d?\ \d{{4}}(?=\ \d\d?:)
    | \d{{4}}-?W\d\d | \d{{4}}[-/M]\d\d? | \d\d?[-/]\d{{4}} | \d{{4}}[-\ ]?Q[1-4]
    | \d{{4}}[-/\ ]{_MONTH_REGEX}(?:[-/\ ]\d\d?)?
    | \d\d?(?:st|nd|rd|th|\.)?[-/\ ]?{_MONTH_REGEX}[-/\ ,]*(?:\d{{4}}|\d\d)
    | {_MONTH_REGEX}[-/\ ](?:\d\d?(?:st|nd|rd|th)?[-/\ ,]+)?(?:\d{{4}}|\d\d)""",
    re.I | re.X,
)
"""Matches the date before the clock time. The formats below apply to the output of `_normalize_date_text`."""
_UNAMBIGUOUS_FORMATS = (
    "%Y %m %d|%Y %m|%Y|%Y%m%d|%m %Y|%Y %b %d|%Y %b|%d %b %Y|%d %b %y|%b %d %Y|%b %d %y|%b %Y|%b %y|%G W %V %u"
)
_FORMATS_BY_ORDER: dict[DateOrder, str] = {
    "day-first": "%d %m %Y|%d %m %y",
    "month-first": "%m %d %Y|%m %d %y",
    "year-first": "%y %m %d",
}
_WEEKDAY_PATTERN = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*,? ", re.I)
_YEAR_LAST_PATTERN = re.compile(rf"({_MONTH_REGEX} +\d\d?) (\d\d?:\d\d.*) (\d{{4}})", re.I)  # Mar 15 08:30:00 2024
_COMPACT_CLOCK_PATTERN = re.compile(
    r"(?:[ T_:]|(?<=日))(\d\d?)(?:[时点]|-?(\d\d)(?:-?(\d\d))?)?(Z?)"
)  # 08, 083000, 08-30-00
# pandas parses neither 24:00 nor 下午 3:05 nor an interval, whose start is used. A spreadsheet shows 24:00 as
# 1900-01-01. Time zone abbreviations are ignored, since they are ambiguous.
_CLOCK_PATTERN = re.compile(
    r"""(?:1900-01-(?P<d>\d\d)\ )?(?P<chinese_meridiem>上午|下午)?
    \ ?(?P<h>\d\d?)(?:[:：时]|\.(?=\d\d\.\d\d))(?P<m>\d\d?)分?
    (?:[:：.]?(?P<s>\d\d?(?:[.,:]\d+)?)秒?)?
    \ ?(?P<meridiem>am|pm)?\ ?(?P<utc>z|utc|gmt)?(?:(?P<sign>[-+])(?P<zh>\d\d?):?(?P<zm>\d\d)?)?
    (?:(?:\ [-–]\ |\ ?~)[-\d./:\ ]+)?\ ?(?-i:\(?[A-Z]{2,3}[TZ]\)?)?""",
    re.I | re.X,
)
_LAST_UTC_OFFSET = r".*(Z|[-+]\d\d(?::?\d\d)?)"
_COMPONENT_NAMES = ["year", "month", "day", "hour", "minute", "second"]
_EPOCH_SERIAL_DAYS = (25569, 719529)  # 1 January 1970 as a spreadsheet's serial date and as a MATLAB datenum
_MIN_UNIX_DAY = 7305  # 1990, in days since 1970
_MAX_UNIX_DAY = 29220  # 2050


@dataclass(frozen=True)
class ParsedTimes:
    local_times: np.ndarray
    """Local time as datetime64[us]; NaT for an empty or unparsable cell."""
    offsets: np.ndarray | None = None
    """UTC offsets in seconds, if the cells contain them."""
    order: DateOrder | None = None
    """The order of day, month and year, if the result depends on it."""


class AmbiguousDateOrderError(Exception):
    """The dates are valid in more than one order. The argument is the index of an ambiguous cell."""


class InconsistentDateFormatsError(Exception):
    """Dates in two formats imply different row orders. The arguments are the indices of two such cells."""


def is_clock_time(text: str) -> bool:
    return bool(_CLOCK_PATTERN.fullmatch(text))


def is_date(text: str) -> bool:
    """Whether `text` has the syntax of a date. `count_dates` also checks that the date exists."""
    day, clock = _split_date_and_clock(text)
    return bool(day) and (not clock or is_clock_time(clock))


@lru_cache(64)
def count_dates(texts: tuple[str, ...]) -> int:
    days = [_split_date_and_clock(text)[0] for text in texts if is_date(text)]
    return int(np.any(~np.isnat(list(_parse_in_each_order(days).values())), axis=0).sum()) if days else 0


def _split_date_and_clock(text: str) -> tuple[str, str]:
    text = _WEEKDAY_PATTERN.sub("", text)
    if year_last_match := _YEAR_LAST_PATTERN.fullmatch(text):
        return f"{year_last_match[1]} {year_last_match[3]}", year_last_match[2]
    if not (match := _DATE_PATTERN.match(text)):
        return "", text
    if compact_match := _COMPACT_CLOCK_PATTERN.fullmatch(text, match.end()):
        return match[0], "{}:{}:{}{}".format(*compact_match.groups("00"))
    return match[0], text[match.end() :].lstrip(" Tt,_-:")


def _normalize_date_text(day: str) -> str:
    """Convert 15th March, 2024 to 15 MAR 2024, and a quarter or a week to its start."""
    day = re.sub(r"Q(\d)", lambda match: f" {3 * int(match[1]) - 2}", day.upper())
    return " ".join(
        part[:3] if part.isalpha() else part for part in re.findall(r"\d+|[A-Z]{3,}|W", day) + ["1"] * ("W" in day)
    )


def _parse_in_each_order(days: list[str]) -> dict[DateOrder, np.ndarray]:
    """Parse `days` in each date order. The results differ only where the format is ambiguous."""
    texts = np.array([_normalize_date_text(day) for day in days], object)
    field_counts = np.array([len(text.split()) for text in texts])

    def parse_remaining(formats: str, parsed_dates: np.ndarray) -> np.ndarray:
        for date_format in formats.split("|"):
            if (is_pending := np.isnat(parsed_dates) & (field_counts == len(date_format.split()))).any():
                dates = pd.to_datetime(texts[is_pending], format=date_format, errors="coerce")
                if "%y" in date_format:
                    dates = dates.where(dates.year < 2050, dates - pd.DateOffset(years=100))
                parsed_dates[is_pending] = dates.to_numpy("datetime64[us]")
        return parsed_dates

    unambiguous_dates = parse_remaining(_UNAMBIGUOUS_FORMATS, np.full(len(texts), "NaT", "datetime64[us]"))
    return {order: parse_remaining(formats, unambiguous_dates.copy()) for order, formats in _FORMATS_BY_ORDER.items()}


def _parse_clock_time(text: str) -> tuple[float, float]:
    """Return the seconds since midnight and the UTC offset in seconds; NaN for a value that `text` lacks."""
    match = _CLOCK_PATTERN.fullmatch("24:00" if text == "1900-01-01" else text)
    if not match or int(match["m"]) > 59:
        return np.nan, np.nan
    hours = int(match["h"]) + 24 * int(match["d"] or 0)
    if meridiem := match["meridiem"] or match["chinese_meridiem"]:
        hours = hours % 12 + 12 * (meridiem.lower() in ("pm", "下午"))
    seconds = 3600 * hours + 60 * int(match["m"]) + float(re.sub("[,:]", ".", match["s"] or "0"))
    if match["sign"]:
        return seconds, int(match["sign"] + "1") * (3600 * int(match["zh"]) + 60 * int(match["zm"] or 0))
    return seconds, 0 if match["utc"] else np.nan


def parse_clock_times(cells: pd.Series, default_text: str = "") -> tuple[np.ndarray, np.ndarray]:
    """Return each cell's seconds since midnight and UTC offset. `default_text` replaces empty cells."""
    codes, texts = factorize_cells(cells)
    seconds, offsets = np.array([_parse_clock_time(text or default_text) for text in texts], float).reshape(-1, 2).T
    has_offset = np.isfinite(offsets)
    if len(np.unique(offsets[has_offset])) > 1 and np.ptp((seconds + offsets)[has_offset] % 86400) == 0:
        offsets[:] = np.nan  # 08:00-08:15, 08:15-08:30 ... are intervals, not UTC offsets
    return seconds[codes], offsets[codes]


def parse_dates(cells: pd.Series, order: DateOrder | None, strict: bool = True) -> ParsedTimes:
    """Parse a column of dates, with or without a clock time. `order` applies if the column is ambiguous.

    If `strict` is false, ambiguous or inconsistent dates are parsed on a best-effort basis and raise no error.
    """
    if (iso_dates := _parse_iso_dates(cells)) is not None:
        return ParsedTimes(iso_dates)
    days, clocks = _split_date_column(cells)
    codes, texts = factorize_cells(days)
    (order, parsed_days), *alternatives = _select_date_orders(_parse_in_each_order(texts), order, texts).items()
    for _, alternative_days in alternatives if strict else ():
        if not np.array_equal(parsed_days, alternative_days, equal_nan=True):
            raise AmbiguousDateOrderError(
                np.argmax((parsed_days.view(np.int64) != alternative_days.view(np.int64))[codes])
            )
    seconds, offsets = parse_clock_times(clocks, default_text="0:00")
    local_times = add_seconds(parsed_days[codes], seconds)
    if cells.dtype == object:
        local_times = _undo_day_month_swap(local_times, np.array([isinstance(cell, date) for cell in cells]))
    depends_on_order = np.array([bool(re.match(r"\d\d?[-/. ]+\d\d?[-/. ]", text)) for text in texts])
    if strict:
        _check_format_consistency(local_times, depends_on_order[codes])
    if (has_offset := np.isfinite(offsets)).any():
        local_times[~has_offset] = np.datetime64("NaT", "us")  # not comparable with times that have an offset
    return ParsedTimes(
        local_times,
        offsets if has_offset.any() else None,
        order if depends_on_order.any() and not alternatives else None,
    )


def _check_format_consistency(times: np.ndarray, format_flags: np.ndarray) -> None:
    """Raise if `times` are monotonic within each format, but reverse direction where `format_flags` changes."""
    valid_indices = np.flatnonzero(~np.isnat(times))
    step_signs = np.sign(np.diff(times[valid_indices].view(np.int64)))
    format_changes = np.diff(format_flags[valid_indices])
    is_reversal = step_signs * (np.sign(step_signs[~format_changes].sum()) or 1) < 0
    if (is_reversal & format_changes).any() and is_reversal[format_changes].mean() > 3 * is_reversal[
        ~format_changes
    ].sum() / max(1, np.sum(~format_changes)):
        raise InconsistentDateFormatsError(*valid_indices[np.argmax(is_reversal & format_changes) :][:2])


def _undo_day_month_swap(times: np.ndarray, is_date_cell: np.ndarray) -> np.ndarray:
    """Undo a spreadsheet's import in the wrong locale, which swaps day and month and leaves 13/01 as text.

    `is_date_cell` marks the cells that it converted. They are swapped only if that makes `times` monotonic.
    """
    index = pd.DatetimeIndex(times[is_date_cell])
    if is_date_cell.all() or index.empty or index.hasnans or index.day.max() > 12 or is_monotonic(times):
        return times
    swapped = times.copy()
    swapped[is_date_cell] = assemble_dates([index.year, index.day, index.month]) + (index - index.normalize())
    return swapped if is_monotonic(swapped) else times


def is_monotonic(times: np.ndarray) -> bool:
    index = pd.Index(times).dropna()
    return index.is_monotonic_increasing or index.is_monotonic_decreasing


def _split_date_column(cells: pd.Series) -> tuple[pd.Series, pd.Series]:
    """Return each cell's date and clock time. Splitting at the first space is a fast path for the common case."""
    if cells.dtype == "str" and ":" in format_cell(cells.iloc[0]):
        texts = cells.to_numpy(object, na_value="")
        days = pd.Series([text.partition(" ")[0] for text in texts], dtype=object)
        if all(_DATE_PATTERN.fullmatch(day) for day in days.unique() if day):
            return days, pd.Series([text.partition(" ")[2] for text in texts], dtype=object)
    codes, unique_texts = factorize_cells(cells)
    parts = np.array([_split_date_and_clock(text) for text in unique_texts], object)[codes]
    return pd.Series(parts[:, 0], dtype=object), pd.Series(parts[:, 1], dtype=object)


def _parse_iso_dates(cells: pd.Series) -> np.ndarray | None:
    """Parse a column of ISO dates, such as 2024-03-01 08:00, in one call. Return None for any other column."""
    if not re.fullmatch(r"\d{4}[-/]\d\d?[-/]\d\d?([ T][\d:.]+)?", format_cell(cells.iloc[0])):
        return None
    try:
        timestamps = pd.to_datetime(cells, format="ISO8601", cache=False)
    except (ValueError, TypeError):
        return None
    return timestamps.to_numpy("datetime64[us]") if timestamps.dt.tz is None else None


def _select_date_orders(
    dates_by_order: dict[DateOrder, np.ndarray], preferred_order: DateOrder | None, texts: list[str]
) -> dict[DateOrder, np.ndarray]:
    """Select the orders that parse the most dates, or only `preferred_order` if it is among them."""
    max_parsed_count = max(np.sum(~np.isnat(days)) for days in dates_by_order.values())
    candidates = {order: days for order, days in dates_by_order.items() if np.sum(~np.isnat(days)) == max_parsed_count}
    if preferred_order and preferred_order in candidates:
        return {preferred_order: candidates[preferred_order]}
    if "year-first" in candidates and len(candidates) > 1 and max_parsed_count > 1:
        # 24/03/10, 24/03/11 ... are days of one month, not one day of many years.
        spans = {order: np.ptp(days[~np.isnat(days)]) for order, days in candidates.items()}
        if spans.pop("year-first") < min(spans.values()):
            return {"year-first": candidates["year-first"]}
        del candidates["year-first"]
    if "day-first" in candidates and any("." in text for text in texts):  # dotted dates are never month-first
        return {"day-first": candidates["day-first"]}
    return candidates


def parse_formatted_dates(columns: list[pd.Series], date_format: str, keep_offsets: bool = True) -> ParsedTimes:
    """Parse dates with the `strptime` format `date_format`. The cells of several `columns` are joined by spaces.

    Without `keep_offsets`, times with an offset become UTC.
    """
    parts = [cells.map(format_cell).astype(object) for cells in columns]
    first_part, *remaining_parts = parts
    examples = datetime(2000, 11, 22).strftime(date_format).split(" ")
    for cells, part, example in zip(columns, parts, examples, strict=True) if len(examples) == len(parts) else ():
        if cells.dtype.kind in "fi":  # as numbers, 01022024 and 2024.10 have lost a zero
            part[:] = [text and (text.ljust if "." in text else text.rjust)(len(example), "0") for text in part]
    texts = first_part.str.cat([part.to_numpy() for part in remaining_parts], " ") if remaining_parts else first_part
    dates = pd.to_datetime(texts, format=date_format, errors="coerce", utc=True).to_numpy("datetime64[us]")
    if keep_offsets and "%z" in date_format:  # pandas parses mixed offsets only by converting them to UTC
        zones = texts.str.extract(_LAST_UTC_OFFSET, expand=False).fillna("Z")
        offsets = parse_clock_times("0:00" + zones)[1]
        return ParsedTimes(add_seconds(dates, offsets), offsets)
    return ParsedTimes(dates, np.zeros(len(dates)) if "%z" in date_format.lower() else None)


def parse_digit_dates(values: np.ndarray) -> np.ndarray | None:
    """Parse integers from 202403 to 20240301083000 as dates. Return None unless all of them are valid."""
    finite_values = values[np.isfinite(values)]
    for pair_count in range(1, len(_COMPONENT_NAMES) * bool(len(finite_values))):  # the pairs of digits after the year
        if (
            1900 * 100**pair_count <= finite_values.min()
            and finite_values.max() < 2101 * 100**pair_count
            and not (finite_values % 1).any()
        ):
            dates = assemble_dates(
                [
                    values // 100**pair_count,
                    *(values // 100**exponent % 100 for exponent in reversed(range(pair_count))),
                ]
            )
            return dates if np.sum(~np.isnat(dates)) == len(finite_values) else None
    return None


def parse_serial_dates(values: np.ndarray, allow_serial_days: bool = True) -> np.ndarray | None:
    """Parse Unix time or, with `allow_serial_days`, spreadsheet and MATLAB dates, if all lie in 1990 to 2050."""
    finite_values = values[np.isfinite(values)]
    unix_epoch = np.datetime64(0, "us")
    encodings = [(epoch, 1 / 86400) for epoch in _EPOCH_SERIAL_DAYS * allow_serial_days] + [
        (0, units_per_second) for units_per_second in (1, 1e3, 1e6, 1e9)
    ]
    for epoch, units_per_second in encodings * bool(len(finite_values)):
        if (finite_values.min() - epoch) / units_per_second >= _MIN_UNIX_DAY * 86400 and (
            finite_values.max() - epoch
        ) / units_per_second <= _MAX_UNIX_DAY * 86400:
            return add_seconds(unix_epoch, np.round((values - epoch) / units_per_second, 0 if epoch else 6))
    return None


def add_seconds(times: np.ndarray | np.datetime64, seconds: np.ndarray) -> np.ndarray:
    """Return `times` plus `seconds`. NaN gives NaT."""
    return times + np.round(np.where(np.abs(seconds) < 2e11, seconds, np.nan) * 1e6).astype("timedelta64[us]")


def assemble_dates(parts: list[np.ndarray]) -> np.ndarray:
    """Assemble dates from `parts`: year, month and optional smaller units. An invalid date gives NaT."""
    frame = pd.DataFrame(dict(zip(_COMPONENT_NAMES, parts, strict=False)))
    is_in_range = ((frame >= 0) & (frame <= [9999, 12, 31, 24, 60, 60][: frame.shape[1]])).all(axis=1)
    frame = frame.assign(day=frame.get("day", 1)).where(is_in_range, axis=0)
    return pd.to_datetime(frame, errors="coerce").to_numpy("datetime64[us]")
