"""Matching new predictions to the rows of a prediction log.

The frames have the columns `time`, `group`, `step`, `row`, `run`, `predicted` and `measured`.
"""

import numpy as np
import pandas as pd

_KEY_COLUMNS = ["time", "group", "step"]
_RELATIVE_TOLERANCE = 1e-6  # long files are predicted in float32, and Excel saves about ten digits


def find_logged_rows(new: pd.DataFrame, logged: pd.DataFrame, file_rows: pd.DataFrame | None) -> np.ndarray:
    """Return a mask of the rows of `new` that are logged. An empty logged prediction matches only an empty one.

    `file_rows` has the `time`, `group` and `row` of every input row. It is None if a time identifies one sample.
    """
    if logged.empty:
        return np.zeros(len(new), bool)
    new, logged = _add_key([new, logged], _KEY_COLUMNS)
    # Without a time the row number is the key. A rolling file repeats those, so the prediction has to match too.
    has_time = new["time"].notna().to_numpy()
    logged = logged[logged["key"].isin(new["key"])]
    has_prediction = logged["predicted"].notna()
    is_logged = new["key"].isin(logged["key"][has_prediction]) | (
        new["key"].isin(logged["key"]) & new["predicted"].isna()
    )
    is_logged = is_logged.to_numpy(copy=True)
    if not has_time.all():
        untimed = new[~has_time]
        pairs = untimed.reset_index().merge(logged, on=["key", "row"], suffixes=("", "_logged"))
        is_equal = np.isclose(pairs["predicted"], pairs["predicted_logged"], _RELATIVE_TOLERANCE, 0)
        is_logged[~has_time] = untimed.index.isin(pairs["index"][is_equal | pairs["predicted"].isna()])
    if file_rows is not None:
        is_shared = is_logged & has_time & _has_shared_time(new, logged[has_prediction], file_rows)
        if is_shared.any():
            logged = _drop_other_rows(logged, new, file_rows)
            is_logged[is_shared] = _match_samples(new[is_shared], logged)
    return is_logged


def _add_key(frames: list[pd.DataFrame], columns: list[str]) -> list[pd.DataFrame]:
    """Return the frames with an integer `key` that is equal where `columns` are."""
    combined = pd.concat([frame[columns] for frame in frames], ignore_index=True)
    keys = combined.groupby(columns, dropna=False, sort=False).ngroup().to_numpy()
    offsets = np.cumsum([len(frame) for frame in frames])[:-1]
    return [frame.assign(key=key) for frame, key in zip(frames, np.split(keys, offsets), strict=True)]


def _has_shared_time(new: pd.DataFrame, logged: pd.DataFrame, file_rows: pd.DataFrame) -> np.ndarray:
    """Return a mask of the rows whose time may belong to several samples: it repeats, or has no time of day."""
    times = file_rows["time"].dropna()
    if times.dtype.kind == "M" and times.eq(times.dt.normalize()).all():
        return np.ones(len(new), bool)
    is_repeated_in_log = new["key"].isin(logged["key"][logged["key"].duplicated()])
    is_repeated_in_file = new["time"].isin(file_rows["time"][file_rows.duplicated(["time", "group"])])
    return (is_repeated_in_log | is_repeated_in_file).to_numpy()


def _drop_other_rows(logged: pd.DataFrame, new: pd.DataFrame, file_rows: pd.DataFrame) -> pd.DataFrame:
    """Drop the logged lines of input rows that `--last` left out of `new`, so that no new line is matched to them."""
    other_rows = file_rows[file_rows["time"].isin(new["time"]) & ~file_rows["row"].isin(new["row"])]
    logged_keys, other_keys = _add_key([logged, other_rows], ["time", "group", "row"])
    return logged[~logged_keys["key"].isin(other_keys["key"])]


def _match_samples(new: pd.DataFrame, logged: pd.DataFrame) -> np.ndarray:
    """Pair samples that share a time with logged lines, one to one, and return a mask of those that were paired."""
    all_indices = new.index
    logged = _snap_predictions(logged, new)
    # One run gives a sample the same prediction, wherever the sample has moved in the file.
    for columns in (["row", "predicted"], ["predicted"]):
        new, logged = _remove_pairs(new, logged, columns)
    # The predictions of another run are not comparable, so only a different measurement shows another sample.
    logged = logged[logged["predicted"].notna() & ~logged["run"].isin(new["run"])]
    for columns in (["row", "measured"], ["measured"]):
        new, logged = _remove_pairs(new, logged, columns)
    new, logged = _remove_pairs(new, logged[logged["measured"].isna()], [])  # measured since it was logged
    return ~all_indices.isin(new.index)


def _snap_predictions(logged: pd.DataFrame, new: pd.DataFrame) -> pd.DataFrame:
    """Replace each logged prediction by the new one of the same key that it equals within the tolerance."""
    candidates = new[["key", "predicted"]].dropna().sort_values("predicted")
    if candidates.empty:
        return logged
    predicted = logged[["key", "predicted"]].dropna().sort_values("predicted")
    nearest = pd.merge_asof(
        predicted, candidates.assign(nearest=candidates["predicted"]), on="predicted", by="key", direction="nearest"
    )["nearest"].set_axis(predicted.index)
    is_equal = np.isclose(nearest, predicted["predicted"], _RELATIVE_TOLERANCE, 0)
    return logged.assign(predicted=nearest[is_equal].reindex(logged.index).fillna(logged["predicted"]))


def _remove_pairs(new: pd.DataFrame, logged: pd.DataFrame, columns: list[str]) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Pair lines with equal `key` and `columns` in order, and return the unpaired lines of each frame."""
    new_ids, logged_ids = (
        pd.MultiIndex.from_arrays([frame["key"], frame.groupby("key").cumcount()])
        for frame in _add_key([new, logged], ["key", *columns])
    )
    return new[~new_ids.isin(logged_ids)], logged[~logged_ids.isin(new_ids)]
