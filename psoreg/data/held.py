"""Recognising a target that a historian repeats until its next measurement."""

import numpy as np
import pandas as pd

from psoreg.files.read_options import AmbiguousDataError
from psoreg.files.records import Records

_MIN_CHANGE_COUNT = 10


def check_held_targets(records: Records, is_training: np.ndarray) -> None:
    """Raise `AmbiguousDataError` if a target is stepwise while the inputs vary. It may be held, or a real step."""
    frame = records.frame[is_training]
    is_continued = ~records.get_series_start_mask()[is_training]
    inputs = frame.drop(columns=records.targets).select_dtypes("number")
    for name in records.targets:
        is_known = frame[name].notna().to_numpy()
        values = frame[name].to_numpy()[is_known]
        jumps = np.abs(np.diff(values, prepend=np.nan))
        is_repeat = (jumps == 0) & is_continued[is_known]
        is_change = (jumps > 0) & is_continued[is_known]
        run_starts = np.flatnonzero(~is_repeat)
        # By runs, not by rows: a few long runs are a stopped plant, or the nights of a solar plant.
        run_length = np.median(np.diff(run_starts, append=len(values))) if len(values) else 0
        levels = np.unique(values)
        if run_length < 2 or min(is_change.sum(), len(levels)) < _MIN_CHANGE_COUNT:
            continue
        is_coarse_sensor = np.median(jumps[is_change]) < 1.5 * np.median(np.diff(levels))  # it moves a level at a time
        if not is_coarse_sensor and _inputs_move(inputs[is_known], is_repeat):
            example = values[run_starts[np.argmax(np.diff(run_starts, append=len(values)) >= run_length)]]
            raise AmbiguousDataError(
                f"The target {name!r} repeats each value, such as {example:.6g}, for about {run_length:,.0f} rows "
                f"while the inputs change. If the last measurement is repeated until the next, set data.held: [{name}]."
                " If every row is a measurement, set data.held: [].",
                {"data.held": [name]},
            )


def _inputs_move(inputs: pd.DataFrame, is_repeat: np.ndarray) -> bool:
    return any((column.diff().abs()[is_repeat] > 0).mean() > 0.5 for _, column in inputs.items())
