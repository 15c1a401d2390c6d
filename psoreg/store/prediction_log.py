"""A CSV log of predictions that grows with each call of `predict --append`, also once Excel has saved it."""

import io
import os
import re
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from psoreg.config.loading import ENCODINGS, find_encoding
from psoreg.errors import UsageError
from psoreg.files.records import Records
from psoreg.files.writer import write_table
from psoreg.pipeline.pipeline import Pipeline
from psoreg.store.files import attribute_errors_to, replace_atomically, retry_if_locked
from psoreg.store.log_matching import find_logged_rows

_TAIL_BYTES = 1 << 16


@dataclass(frozen=True, slots=True)
class _CsvDialect:
    """The CSV dialect of a log. Excel saves it with the separator, decimal mark and encoding of its locale."""

    header: bytes
    encoding: str
    separator: str

    @classmethod
    def detect(cls, header: bytes, tail: bytes, known_cells: list[str]) -> "_CsvDialect":
        encoding = _match_encoding(header + tail, known_cells) or find_encoding(header + tail)
        encoding = encoding.lower().removesuffix("-sig")
        if "16" in encoding:
            raise ValueError("it is UTF-16 text, not CSV")
        unquoted_header = header.replace(b'"', b"")
        separator = next((candidate for candidate in ";\t" if f"row{candidate}".encode() in unquoted_header), ",")
        return cls(header.removeprefix("\ufeff".encode()), encoding, separator)

    def parse_lines(self, lines: bytes) -> pd.DataFrame:
        options: Any = {"sep": self.separator, "encoding": self.encoding, "dtype": str, "keep_default_na": False}
        return pd.read_csv(io.BytesIO(self.header + lines), **options).fillna("")

    def encode_rows(self, rows: pd.DataFrame, float_columns: list[str]) -> bytes:
        if self.separator == ";":
            rows = rows.assign(**{name: rows[name].str.replace(".", ",") for name in float_columns})
        newline = "\r\n" if self.header.endswith(b"\r\n") else "\n"
        text = rows.to_csv(sep=self.separator, header=False, index=False, lineterminator=newline)
        return text.encode(self.encoding, "replace")


def _match_encoding(content: bytes, known_cells: list[str]) -> str | None:
    """Return the encoding in which one of `known_cells` is a cell of `content`. chardet misreads a few short names."""
    cells = set(re.split(rb'[,;\t\r\n"]', content))
    for text in known_cells:
        for encoding in () if text.isascii() else ENCODINGS:
            with suppress(UnicodeEncodeError):
                if text.encode(encoding) in cells:
                    return encoding
    return None


def _list_known_cells(pipeline: Pipeline, group_labels: Iterable[str]) -> list[str]:
    names = [f"{target}_pred" for target in pipeline.targets]
    return [*names, *filter(None, [pipeline.time_name, pipeline.group]), *group_labels]


def get_sidecar_path(log_path: Path, suffix: str) -> Path:
    resolved_path = log_path.resolve()
    return resolved_path.with_name(f".{resolved_path.name}.{suffix}")


@contextmanager
def lock_log(log_path: Path) -> Iterator[None]:
    """Hold an exclusive inter-process lock on the log."""
    from filelock import FileLock  # slow to import, and most calls of `predict` keep no log

    with FileLock(get_sidecar_path(log_path, "lock")):
        yield


def append_new_predictions(
    table: pd.DataFrame, log_path: Path, pipeline: Pipeline, records: Records, run: str
) -> list[tuple[int, bytes]]:
    """Append the rows of `table` that are not yet logged, with `run`. Return the `row` and the bytes of each."""
    run_column = "model_run" if "run" in table else "run"
    table = table.assign(**{run_column: run})
    header, tail, is_whole_log = _read_header_and_tail(log_path, _TAIL_BYTES + 300 * len(table))
    if not (header + tail).strip():
        with replace_atomically(log_path) as temporary_path:
            write_table(table, temporary_path)
        return list(zip(table["row"], log_path.read_bytes().splitlines(keepends=True)[1:], strict=False))
    buffer = io.StringIO()
    write_table(table, buffer)
    new_texts = pd.read_csv(io.StringIO(buffer.getvalue()), dtype=str, keep_default_na=False)
    float_columns = [name for name, dtype in zip(new_texts, table.dtypes, strict=True) if dtype.kind == "f"]
    with _translate_parse_errors(log_path, "Append to another file"):
        new_values = _parse_columns(new_texts, pipeline)
        dialect = _CsvDialect.detect(header, tail, _list_known_cells(pipeline, new_values["group"].unique()))
        last_line = tail[tail.rfind(b"\n") + 1 :]
        separator = dialect.separator.encode()
        # A killed process may have left a partial last line.
        partial_byte_count = len(last_line) if last_line.count(separator) < header.count(separator) else 0
        logged_texts = dialect.parse_lines(tail[: len(tail) - partial_byte_count])
        new_texts = _match_status_column(new_texts, logged_texts.columns)
        if missing_columns := [column for column in new_texts if column not in logged_texts]:
            raise ValueError(f"it has no column {missing_columns[0]!r}")
        logged_values = _parse_columns(logged_texts, pipeline, reference_time=new_values["time"].max())
        order_column = "time" if pipeline.time_name and new_values["time"].notna().any() else "row"
        logged_order = logged_values[order_column]
        if not is_whole_log and not (
            logged_order.notna().any() and logged_order.min() < new_values[order_column].min()
        ):
            logged_texts = dialect.parse_lines(log_path.read_bytes()[len(header) :])
            logged_values = _parse_columns(logged_texts, pipeline, reference_time=new_values["time"].max())
        is_logged = find_logged_rows(
            _select_for_matching(new_values, new_texts, run_column, pipeline.targets[0]),
            _select_for_matching(logged_values, logged_texts, run_column, pipeline.targets[0]),
            _list_file_rows(pipeline, records),
        )
        new_texts = new_texts[~is_logged]
    lines = dialect.encode_rows(new_texts.reindex(columns=logged_texts.columns), float_columns)
    if lines:
        is_terminated = partial_byte_count or (header + tail).endswith(b"\n")
        _append_bytes(log_path, lines if is_terminated else b"\n" + lines, partial_byte_count)
    return list(zip(map(int, new_texts["row"]), lines.splitlines(keepends=True), strict=False))


def _match_status_column(new_texts: pd.DataFrame, logged_columns: pd.Index) -> pd.DataFrame:
    """A log that was begun without `status` goes on without it. There, the name may be that of a user's column."""
    if "status_" in new_texts and "status_" not in logged_columns:
        return new_texts.drop(columns="status").rename(columns={"status_": "status"})
    return new_texts if "status" in logged_columns else new_texts.drop(columns="status")


def remove_lines(log_path: Path, lines: list[bytes]) -> None:
    """Remove `lines` that `append_new_predictions` added."""
    if lines and log_path.is_file():
        content = log_path.read_bytes()
        for line in lines:
            before, match, after = content.rpartition(b"\n" + line)
            content = before + match[:1] + after
        with replace_atomically(log_path) as temporary_path:
            temporary_path.write_bytes(content)


def read_log(
    log_path: Path, pipeline: Pipeline, reference_time: Any = None, group_labels: Iterable[str] = ()
) -> pd.DataFrame:
    """Return a log, or any CSV file of predictions, with the columns of `_parse_columns`."""
    if not log_path.is_file():
        raise UsageError(f"{log_path}: there is no such file. Give the log that `psoreg predict --append` writes.")
    header, lines, _ = _read_header_and_tail(log_path, log_path.stat().st_size)
    with _translate_parse_errors(log_path, "Give the log that `psoreg predict --append` writes"):
        tail = lines[-_TAIL_BYTES:].partition(b"\n")[2]
        dialect = _CsvDialect.detect(header, tail, _list_known_cells(pipeline, group_labels))
        return _parse_columns(dialect.parse_lines(lines), pipeline, reference_time)


@contextmanager
def _translate_parse_errors(log_path: Path, advice: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, KeyError, TypeError) as error:
        cause = (
            f"it has no column {error}" if isinstance(error, KeyError) else str(error).splitlines()[0].split(". ")[0]
        )
        raise UsageError(f"{log_path} is not a log of these predictions: {cause}. {advice}.") from None


def _read_header_and_tail(log_path: Path, byte_count: int) -> tuple[bytes, bytes, bool]:
    """Return the header, the lines in about the last `byte_count` bytes, and whether those are all lines."""
    if not log_path.is_file():
        return b"", b"", True
    with retry_if_locked(log_path, lambda: log_path.open("rb")) as file:
        header = file.readline()
        is_whole_log = (start := log_path.stat().st_size - byte_count) <= len(header)
        if not is_whole_log:
            file.seek(start)
            file.readline()
        return header, file.read(), is_whole_log


def _append_bytes(log_path: Path, lines: bytes, partial_byte_count: int) -> None:
    with attribute_errors_to(log_path), retry_if_locked(log_path, lambda: log_path.open("r+b", buffering=0)) as file:
        original_size = file.truncate(file.seek(-partial_byte_count, os.SEEK_END))
        try:
            while lines:
                lines = lines[file.write(lines) :]
            os.fsync(file.fileno())
        except BaseException:  # such as a full disk
            file.truncate(original_size)
            raise


def _parse_columns(texts: pd.DataFrame, pipeline: Pipeline, reference_time: Any = None) -> pd.DataFrame:
    """Return `row`, `time`, `group`, `step`, `split`, and each target's `_measured`, `_pred`, `_lo` and `_hi`."""
    # The writer renames a column that looks like a formula, or whose name collides with a built-in column.
    written_names = {name.removeprefix("'"): name for name in texts}

    def get_user_column(name: str | None) -> pd.Series:
        written_name = written_names.get(f"{name}_", written_names.get(name)) if name else None
        return texts[written_name] if written_name else pd.Series("", texts.index)

    columns = {
        "row": _parse_numbers(texts["row"]),
        "time": _parse_times(get_user_column(pipeline.time_name), reference_time),
        "group": get_user_column(pipeline.group).str.removeprefix("'"),
        "step": _parse_numbers(texts["step"]) if pipeline.steps > 1 else 1,
        "split": texts.get("split", ""),
    }
    for name in pipeline.targets:
        columns[f"{name}_measured"] = _parse_numbers(get_user_column(name))
        columns |= {
            f"{name}_{suffix}": _parse_numbers(texts[written_names[f"{name}_{suffix}"]])
            for suffix in ("pred", "lo", "hi")
        }
    return pd.DataFrame(columns)


def _parse_numbers(texts: pd.Series) -> pd.Series:
    return pd.to_numeric(texts.str.replace(",", "."), errors="coerce").astype(float)


def _parse_times(texts: pd.Series, reference_time: Any) -> pd.Series:
    """Return numbers, or naive UTC dates. An ambiguous 1/2/2025 gets the reading nearest to `reference_time`."""
    numbers = _parse_numbers(texts.where(~texts.str.contains(":"), ""))
    if not isinstance(reference_time, pd.Timestamp) and (numbers.notna() | (texts == "")).all():
        return numbers
    times = pd.to_datetime(texts[numbers.isna()], format="ISO8601", utc=True, errors="coerce").dt.tz_localize(None)
    # Excel's serial dates count days from this origin.
    serial_dates = pd.to_datetime(numbers, unit="D", origin="1899-12-30", errors="coerce").dt.round("s")
    times = serial_dates.dt.as_unit("us").fillna(times)
    if (localized_texts := texts[times.isna() & (texts != "")]).empty:
        return times
    day_first_options = [False] if localized_texts.iloc[0][:4].isdigit() else [False, True]
    # pandas warns if one of the date orders does not match.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        candidates = [
            pd.to_datetime(localized_texts, dayfirst=day_first, errors="coerce") for day_first in day_first_options
        ]
    reference_time = reference_time if isinstance(reference_time, pd.Timestamp) else pd.Timestamp.now()
    return times.fillna(
        min(candidates, key=lambda dates: (dates.isna().sum(), (dates - reference_time).dt.days.abs().sum()))
    )


def _select_for_matching(values: pd.DataFrame, texts: pd.DataFrame, run_column: str, target: str) -> pd.DataFrame:
    return values[["time", "group", "step", "row"]].assign(
        run=texts[run_column], predicted=values[f"{target}_pred"], measured=values[f"{target}_measured"]
    )


def _list_file_rows(pipeline: Pipeline, records: Records) -> pd.DataFrame | None:
    """Return None if a time identifies one sample of a group, as in a series."""
    if pipeline.window or pipeline.reading.resample or records.times is None:
        return None
    groups = "" if records.groups is None else records.groups.astype(str)
    return pd.DataFrame({"time": records.times, "group": groups, "row": records.row_numbers.astype(float)})
