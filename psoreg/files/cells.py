"""Parsing of cells as missing values, numbers or labels."""

import re
import unicodedata
from collections.abc import Collection, Iterable
from datetime import timedelta
from typing import Any

import numpy as np
import pandas as pd

MISSING_VALUE_TOKENS = {
    "",
    "NA",
    "N/A",
    "n/a",
    "NaN",
    "nan",
    "NULL",
    "null",
    "?",
    "#N/A",
    "#DIV/0!",
    "#VALUE!",
    "#REF!",
    "#NUM!",
}
# In a column of text, these may be labels.
_MISSING_NUMBER_PATTERN = re.compile(
    r"[-–—/.?]*|n[./]?a\.?|-?nan|nat|null|none|missing|<na>|\\n|#[a-z/0]+[!?]?|无|空|缺失", re.I
)
_BOOLEAN_VALUES = {"true": 1.0, "false": 0.0}
_FORMATTED_NUMBER_PATTERN = re.compile(
    r"(?P<sign>[-+(]?)[$€£¥]? ?(?P<digits>[-\d.,' ]+?(?:e[-+]?\d+)?) ?(?P<unit>[$€£¥%]?)(?P<end>[-)]?)"
)
_DIGIT_PATTERNS = {
    ".": re.compile(r"-?(\d*|[1-9]\d{0,2}([,' ]\d{3})+)(\.\d*)?(e[-+]?\d+)?"),
    ",": re.compile(r"-?(\d*|[1-9]\d{0,2}([.' ]\d{3})+)(,\d*)?(e[-+]?\d+)?"),
}


def format_cell(cell: Any) -> str:
    """Return the text that a CSV file would contain for `cell`."""
    if isinstance(cell, str):
        return cell.strip()
    if pd.isna(cell) is True:
        return ""
    if isinstance(cell, timedelta):
        minutes, seconds = divmod(cell.total_seconds(), 60)
        return f"{minutes // 60:.0f}:{minutes % 60:02.0f}:{seconds:09.6f}"
    return str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell)


def parse_number(text: str, decimal: str) -> float | None:
    """Parse a formatted number, such as 1 234,5 or (12.5) or 45 %, with `decimal` as the decimal separator."""
    if "_" not in text and (decimal == "." or "." not in text):
        try:
            return float(text.replace(decimal, "."))
        except ValueError:
            pass
    text = unicodedata.normalize("NFKC", text).lower().replace("−", "-").replace("’", "'")
    match = _FORMATTED_NUMBER_PATTERN.fullmatch(text)
    if not match or not _DIGIT_PATTERNS[decimal].fullmatch(match["digits"]):
        return _BOOLEAN_VALUES.get(text)
    signs = match["sign"] + match["end"]
    digits = "".join(
        character for character in match["digits"] if character not in ".,' " or character == decimal
    ).replace(decimal, ".")
    try:
        value = float(digits + ("e-2" if match["unit"] == "%" else ""))
    except ValueError:
        return None
    return {"": value, "+": value, "-": -value, "()": -value}.get(signs)


def _parse_duration(text: str) -> float | None:
    """Parse a duration such as 1:30:00 as seconds. Text with only two fields is rejected: it may be a ratio."""
    match = ":" in text and re.fullmatch(r"(\d{1,6}):([0-5]\d):([0-5]\d(?:\.\d+)?)", text)
    return 3600 * int(match[1]) + 60 * int(match[2]) + float(match[3]) if match else None


def is_number(text: str) -> bool:
    return parse_number(text, ".") is not None or parse_number(text, ",") is not None


def is_missing_token(text: str, sentinels: Collection[float | str]) -> bool:
    return bool(_MISSING_NUMBER_PATTERN.fullmatch(text)) or any(
        text.casefold() == str(sentinel).casefold() for sentinel in sentinels
    )


def detect_decimal_separator(texts: Iterable[str]) -> str | None:
    """Return the decimal separator that `texts` imply, or None: 2,5 implies a comma, but 1,234 is ambiguous."""
    net_point_votes = 0
    for text in texts:
        if "," in text or "." in text:
            net_point_votes += (parse_number(text, ".") is not None) - (parse_number(text, ",") is not None)
            if abs(net_point_votes) > 50:
                break
    return None if net_point_votes == 0 else "." if net_point_votes > 0 else ","


def find_first_non_null(cells: pd.Series) -> int | None:
    """Return the index of the first non-null cell. The common case, index 0, needs no full scan."""
    for part in (cells.iloc[:1], cells):
        if (is_non_null := part.notna().to_numpy()).any():
            return int(is_non_null.argmax())
    return None


def factorize_cells(cells: pd.Series) -> tuple[np.ndarray, list[str]]:
    """Return each cell's code and the unique texts, so that each text is parsed only once."""
    codes, unique_cells = pd.factorize(cells, use_na_sentinel=False)
    return codes, [format_cell(cell) for cell in unique_cells.tolist()]


def parse_numbers(
    cells: pd.Series, sentinels: Collection[float | str], decimal: str | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the numeric values (NaN if missing or invalid) and a mask of the invalid cells.

    `decimal` applies if the column's own separator is ambiguous. If it is None, 1,234 is invalid.
    """
    if cells.dtype.kind in "fiub":
        values = cells.to_numpy(float, na_value=np.nan)
        is_invalid = np.zeros(len(cells), bool)
    else:
        codes, texts = factorize_cells(cells)
        # A workbook's numeric cells do not indicate the decimal separator of its text cells.
        float_texts = (
            {format_cell(cell) for cell in cells if isinstance(cell, float)} if cells.dtype == object else set()
        )
        decimal = detect_decimal_separator(text for text in texts if text not in float_texts) or decimal
        unique_values = [
            None if "," in text and not decimal else parse_number(text, "." if text in float_texts else decimal or ".")
            for text in texts
        ]
        unique_values = [
            _parse_duration(text) if value is None else value for text, value in zip(texts, unique_values, strict=True)
        ]
        is_invalid_text = [
            value is None and not is_missing_token(text, sentinels)
            for text, value in zip(texts, unique_values, strict=True)
        ]
        values = np.array(unique_values, float)[codes]
        is_invalid = np.array(is_invalid_text, bool)[codes]
    if numeric_sentinels := [
        value for sentinel in sentinels if (value := parse_number(str(sentinel), ".")) is not None
    ]:
        values = np.where(np.isin(values, numeric_sentinels), np.nan, values)
    if (is_too_large := np.abs(values) > 1e100).any():  # their squares would overflow
        values = np.where(is_too_large, np.nan, values)
        is_invalid = is_invalid | is_too_large
    return values, is_invalid


def escape_control_characters(text: str) -> str:
    """Escape control characters, so that a name or label from a file cannot control the terminal."""
    return re.sub(r"(?!\s)[\x00-\x1f\x7f-\x9f]", lambda match: f"\\x{ord(match[0]):02x}", text)


def canonicalize_label(text: str) -> str:
    """Return the canonical form of a label, which is the same for 7, 7.0 and 007, and for TRUE and True."""
    value = parse_number(text, ".") if re.fullmatch(r"[-+]?\d{1,15}(\.\d*)?([eE][-+]?\d+)?", text) else None
    if value is not None:
        return format_cell(value)
    return text.lower() if text.lower() in _BOOLEAN_VALUES else escape_control_characters(text)


def match_label(label: str, known_labels: Collection[str]) -> str:
    """Return the only equivalent of `label` in `known_labels`, or else `label`. Spreadsheets reformat labels."""
    equivalent_labels = (
        []
        if label in known_labels
        else [
            known_label for known_label in known_labels if canonicalize_label(known_label) == canonicalize_label(label)
        ]
    )
    return equivalent_labels[0] if len(equivalent_labels) == 1 else label


def normalize_label(label: str) -> str:
    """Return a key that is equal for "Gas", "gas" and "gas.". Codes of up to 2 characters keep their case."""
    normalized = " ".join(unicodedata.normalize("NFKC", label).split())
    return normalized.casefold().rstrip(".。") if len(normalized) > 2 else normalized


def parse_labels(
    cells: pd.Series, sentinels: Collection[float | str], known_labels: Collection[str] = ()
) -> pd.Categorical:
    """Return the cells as verbatim labels, or as their equivalents in a model's `known_labels`."""
    codes, texts = factorize_cells(cells)
    # NA may mean North America or Namibia, so it is missing only if a model's known_labels lack it.
    missing_labels = (MISSING_VALUE_TOKENS - set(known_labels or ["NA", "null"])) | {
        canonicalize_label(str(sentinel)) for sentinel in sentinels
    }
    unique_labels = [
        None
        if canonicalize_label(text) in missing_labels
        else match_label(escape_control_characters(text), known_labels)
        for text in texts
    ]
    merged_codes, categories = pd.factorize(np.array(unique_labels, object))
    return pd.Categorical.from_codes(merged_codes[codes], pd.Index(categories, dtype=object))
