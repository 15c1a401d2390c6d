"""Matching the rows of new data to those in a run's `predictions.csv`, by time or else by content."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from psoreg.errors import UsageError
from psoreg.files.records import Records
from psoreg.pipeline.pipeline import Pipeline
from psoreg.store.prediction_log import read_log

_CONTEXT_LENGTH = 8  # successive target values that identify a row of an undated series
_ROUNDING_TOLERANCE = 1e-5  # SDs by which float32 predictions for equal inputs differ between batches
_REVISION_TOLERANCE = 0.01  # SDs beyond which a value was revised, and not merely rounded in another way


def read_run_rows(predictions_file: Path, pipeline: Pipeline) -> pd.DataFrame | None:
    """Return a run's rows, with `is_fitted` for those whose target trained it. None if the file is unreadable."""
    try:
        log = read_log(predictions_file, pipeline)
    except UsageError:
        return None
    # The steps of a row are adjacent, and start at 1.
    is_fitted = (log["split"] == "train").groupby((log["step"] == 1).cumsum()).transform("any")
    return log.assign(is_fitted=is_fitted)[log["step"] == 1]


def match_rows(
    records: Records, predictions: np.ndarray, run_rows: pd.DataFrame | None, target: str, has_window: bool
) -> tuple[pd.DataFrame, bool]:
    """Compare `records`, and the run's first-step `predictions` for them, with the rows that the run had.

    Return for each record with a measured `target` whether it `is_unseen` (the run was not fitted to it) and whether it
    `is_unchanged` (the run had it, with these values). Also return whether the records are truncated: they add no
    row to the run's, and lack its newest one.
    """
    rows = pd.DataFrame({"measured": records.frame[target], "predicted": predictions})
    rows["time"] = np.nan if records.times is None else records.times
    rows["group"] = "" if records.groups is None else records.groups.astype(str)
    rows = rows.iloc[np.lexsort((records.row_numbers, records.files.codes))].dropna(subset="measured")
    if run_rows is None:
        return pd.DataFrame({"is_unseen": False, "is_unchanged": False}, rows.index), False
    stored = run_rows.rename(columns={f"{target}_measured": "measured", f"{target}_pred": "predicted"})
    stored = stored.dropna(subset="measured")
    stored = stored.assign(position=np.arange(len(stored)))
    target_sd = float(stored["measured"].std())

    if records.has_dates and stored["time"].dtype.kind == "M":
        stored["position"] = stored["time"].rank(method="dense")
        is_identifiable = rows["time"].notna()
        matches = _match_keys(*(table[["group"]].assign(key=table["time"].dt.round("ms")) for table in (rows, stored)))
    elif has_window:
        is_identifiable = pd.Series(np.arange(len(rows)) >= _CONTEXT_LENGTH - 1, rows.index)
        matches = _match_keys(_build_context(rows), _build_context(stored))
    else:  # a row of a table is identified by its inputs, for which the run's prediction is a fingerprint
        is_identifiable = rows["predicted"].notna()
        matches = _match_nearest(rows["predicted"], stored["predicted"], _ROUNDING_TOLERANCE * target_sd)

    stored["is_fitted"] = stored["is_fitted"].groupby(matches.stored_keys).transform("any")
    matched = stored.set_axis(matches.stored_keys)
    matched = matched[~matched.index.duplicated(keep="last")].reindex(matches.keys).set_axis(rows.index)
    is_known = matched["position"].notna()
    revisions = (rows[["measured", "predicted"]] - matched[["measured", "predicted"]]).abs().max(axis=1)
    flags = pd.DataFrame(
        {
            "is_unseen": is_identifiable & ~matched["is_fitted"].eq(True),
            "is_unchanged": is_known & (revisions <= _REVISION_TOLERANCE * target_sd),
        }
    )
    is_truncated = is_known[is_identifiable].all() and matched["position"].max() < stored["position"].max()
    return flags, bool(is_truncated)


class _Matches(NamedTuple):
    """Integer keys that are equal for matching rows."""

    keys: np.ndarray
    stored_keys: np.ndarray


def _build_context(rows: pd.DataFrame) -> pd.DataFrame:
    measured = rows["measured"].astype(np.float32)
    return pd.DataFrame({lag: measured.shift(lag) for lag in range(_CONTEXT_LENGTH)})


def _match_keys(keys: pd.DataFrame, stored_keys: pd.DataFrame) -> _Matches:
    combined = pd.concat([keys, stored_keys], ignore_index=True)
    codes = combined.groupby(list(combined), dropna=False).ngroup().to_numpy()
    return _Matches(codes[: len(keys)], codes[len(keys) :])


def _match_nearest(values: pd.Series, stored_values: pd.Series, tolerance: float) -> _Matches:
    levels = pd.Index(np.unique(stored_values.dropna()))
    keys = levels.get_indexer(pd.Index(values.fillna(np.inf)), method="nearest", tolerance=tolerance)
    # Both lookups give -1 for no match, which must not count as a shared key.
    return _Matches(np.where(keys < 0, len(levels), keys), levels.get_indexer(pd.Index(stored_values)))
