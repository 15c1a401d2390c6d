"""Removal of rows that were exported twice. A duplicate would leak the target of its original."""

from dataclasses import replace

import numpy as np
import pandas as pd

from psoreg.files.records import Records

_MIN_SEGMENT_LENGTH = 10  # single rows of a rounded signal recur by chance, but not this many consecutive rows
_MAX_OCCURRENCE_COUNT = 4  # rows that occur more often belong to a periodic signal


def drop_duplicate_rows(records: Records, test_file_count: int = 0) -> Records:
    """Keep the first of each set of duplicates. A test file's row never counts as a duplicate of a training row."""
    if records.times is not None and (records.times[1:] > records.times[:-1]).all():
        return records
    keys = {"is_test": records.get_test_file_mask(test_file_count)}
    if records.groups is not None:
        keys["group"] = records.groups.codes
    if records.times is None:
        is_duplicate = _find_duplicate_segments(records, pd.DataFrame(keys))
    else:
        keys |= {"time": records.times, "file": records.files.codes * (not records.has_dates)}
        is_duplicate = _find_timestamp_duplicates(records, pd.DataFrame(keys))
    return (
        replace(records.take_rows(~is_duplicate), duplicate_count=int(is_duplicate.sum()))
        if is_duplicate.any()
        else records
    )


def compute_row_codes(frame: pd.DataFrame) -> np.ndarray:
    """Return an integer code for each row, in order of first appearance. Equal rows have equal codes."""
    return pd.factorize(pd.util.hash_pandas_object(frame, index=False).to_numpy())[0]


def _compute_content_codes(records: Records, keys: pd.DataFrame) -> np.ndarray:
    """Return the row codes, ignoring row counter columns, in which even duplicates differ."""
    differences = records.frame[:100].drop(columns=records.targets).select_dtypes("number").diff()
    counter_columns = differences.columns[(differences == 1).mean() > 0.9]
    return compute_row_codes(pd.concat([records.frame.drop(columns=counter_columns), keys], axis=1, ignore_index=True))


def _find_timestamp_duplicates(records: Records, keys: pd.DataFrame) -> np.ndarray:
    """Return a mask of the rows that repeat both the timestamp and the values of an earlier row.

    If distinct rows often share a timestamp, as samples of one day do, equal rows may be valid and none is marked.
    """
    is_duplicate = keys.duplicated().to_numpy() & records.get_has_time_mask()
    if is_duplicate.any():
        is_duplicate &= pd.Index(_compute_content_codes(records, keys)).duplicated()
    return is_duplicate & (keys[~is_duplicate].duplicated().mean() < 1 / 3)


def _find_repeated_segment_ends(targets: pd.DataFrame) -> np.ndarray:
    """Return a mask of the rows that end a segment whose `targets` equal those of an earlier segment."""
    hashes = pd.util.hash_pandas_object(targets, index=False).to_numpy()
    return pd.Index(sum(np.roll(hashes, lag) * np.uint64(3**lag) for lag in range(_MIN_SEGMENT_LENGTH))).duplicated()


def _find_duplicate_segments(records: Records, keys: pd.DataFrame) -> np.ndarray:
    """Return a mask of long segments that repeat earlier ones. A noise-free signal, such as a sine, is exempt."""
    targets = records.frame[records.targets]
    is_noisy = (targets.diff().diff().abs().mean() > 0.4 * targets.diff().abs().mean()).any()
    is_duplicate = np.zeros(len(records), bool)
    # Hashing only the targets is a fast precheck.
    if not (is_noisy or records.frame.shape[1] > 3) or not _find_repeated_segment_ends(targets).any():
        return is_duplicate
    codes = pd.Series(_compute_content_codes(records, keys))
    is_duplicate = (codes.duplicated() & (codes.groupby(codes).transform("size") <= _MAX_OCCURRENCE_COUNT)).to_numpy()
    segments = pd.Series(is_duplicate).groupby(np.cumsum(~is_duplicate | (codes.diff() != 1)))
    return is_duplicate & (segments.transform("sum") >= _MIN_SEGMENT_LENGTH).to_numpy()
