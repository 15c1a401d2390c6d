"""Targets that a historian repeats until their next measurement (`data.held`)."""

from dataclasses import replace

import numpy as np

from psoreg.files.records import Records


def mask_held_values(records: Records) -> Records:
    """Mask the repeats of each held target. A held input is unchanged: its last value is the best estimate."""
    held_targets = [name for name in records.read_options.held if name in records.targets and name in records.frame]
    if not held_targets:
        return records
    frame = records.frame.copy(deep=False)
    is_series_start = records.get_series_start_mask()
    for name in held_targets:
        previous = frame[name].groupby(np.cumsum(is_series_start)).ffill().shift()
        # The value in a time series' first row was measured at an unknown earlier time.
        frame[name] = frame[name].mask((frame[name] == previous) | is_series_start)
    return replace(records, frame=frame)
