"""Filling empty cells: with the training median in a table, and with the last value in a series."""

import numpy as np

from psoreg.pipeline.signals import Signals
from psoreg.pipeline.stage import Stage
from psoreg.pipeline.stream import Stream


class Imputer(Stage):
    """Its parameters are `fill` and `max_fill` of the reading, which `predict --set` can change, and the medians."""

    def fill_column(self, name: str, values: np.ndarray, signals: Signals) -> np.ndarray:
        records = signals.records
        is_input = name in signals.inputs
        is_empty = np.isnan(values)
        if not is_empty.any() or (is_input and not records.read_options.fill):
            return values
        if not signals.pipeline.window:
            # A row without any input would be predicted from filled values alone.
            has_input = signals.get_cached(self.kind, lambda: records.frame[list(signals.inputs)].notna().any(axis=1))
            fill_value = signals.inputs[name].median  # for labels 0, the most frequent
            return np.where(is_empty & has_input.to_numpy(), fill_value, values)
        empty_rows = np.flatnonzero(is_empty)
        known_rows = np.flatnonzero(~is_empty)
        ages = empty_rows - np.append(-len(values), known_rows)[np.searchsorted(known_rows, empty_rows)]
        max_age = records.read_options.max_fill if is_input else len(values)
        is_carried = ages <= np.minimum(signals.timeline.rows_before[empty_rows], max_age)
        if signals.is_future is not None:
            is_carried &= ~signals.is_future[empty_rows]
        filled = values.copy()
        filled[empty_rows[is_carried]] = values[(empty_rows - ages)[is_carried]]
        return filled

    def fill_step(self, name: str, value: np.ndarray, stream: Stream) -> np.ndarray:
        reading = stream.pipeline.reading
        is_input = name in stream.inputs
        if is_input and not reading.fill:
            return value
        if not stream.pipeline.window:
            has_input = np.any(~np.isnan(np.concatenate([stream.get_measured(each) for each in stream.inputs])))
            return np.where(np.isnan(value) & has_input, stream.inputs[name].median, value)
        is_carried = stream.compute_age(name) < (reading.max_fill + 1 if is_input else np.inf)
        return np.where(is_carried, stream.memory.hold(value, ~np.isnan(value)), value)
