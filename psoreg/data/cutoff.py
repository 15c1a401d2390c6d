"""The rows from a given time on, for `split.test_from` and `backtest --start`."""

from contextlib import suppress

import numpy as np
import pandas as pd

from psoreg.errors import ConfigError
from psoreg.files.dates import AmbiguousDateOrderError, parse_dates
from psoreg.files.records import Records


def find_rows_from(records: Records, cutoff: str, source: str) -> np.ndarray:
    """Return a mask of the rows at or after `cutoff`. `source` names the key or option in an error.

    `cutoff` is a value of the time column or, if there is none, a 1-based data row.
    """
    prefix = f"{source}: {cutoff!r:.60}"
    if records.has_dates:
        values = records.get_local_times()
        timestamp = _parse_timestamp(records, cutoff, prefix)
        if timestamp.tzinfo is None:
            is_later = values >= timestamp.as_unit("us").to_datetime64()
        elif records.times is None or records.utc_offsets is None:
            raise ConfigError(f"{prefix} has a UTC offset, but {records.time_name!r} has none. Leave out the offset.")
        else:
            is_later = records.times >= timestamp.as_unit("us").to_datetime64()
    else:
        if records.times is None and len(records.files.categories) > 1:
            raise ConfigError(f"{prefix} is ambiguous for several files without times. Name a column in data.time.")
        values = records.row_numbers if records.times is None else records.times
        try:
            is_later = values >= float(cutoff)
        except ValueError:
            advice = f"{records.time_name!r} holds numbers, so give one of those."
            if records.times is None:
                advice = "The data has no time column, so give a data row, or name the column in data.time."
            raise ConfigError(f"{prefix} is not a number. {advice}") from None
    has_time = records.get_has_time_mask()
    if not is_later.any() or is_later[has_time].all():
        first, last = pd.Series(values[has_time]).agg(["min", "max"])
        raise ConfigError(
            f"{prefix} leaves no {'earlier row to train' if is_later.any() else 'row to test'} on. "
            f"Give a value after {first} and up to {last}."
        )
    return is_later


def _parse_timestamp(records: Records, text: str, prefix: str) -> pd.Timestamp:
    timestamp = pd.to_datetime(text, format="ISO8601", errors="coerce")
    if pd.isna(timestamp):
        with suppress(AmbiguousDateOrderError):
            parsed = parse_dates(pd.Series([text]), records.read_options.date_order)
            timestamp = pd.Timestamp(parsed.local_times[0]) if parsed.offsets is None else timestamp
    if pd.isna(timestamp):
        raise ConfigError(f"{prefix} is not an unambiguous date. Write it as 2024-06-01 or 2024-06-01T08:00.")
    return timestamp
