"""Marking the predictions that read an input which has been constant for far longer than it was in training."""

from collections.abc import Iterator
from typing import Annotated, Self

import numpy as np
from pydantic import Field

from psoreg.data.constant_runs import find_usual_run_length, get_fault_run_length
from psoreg.files.derived import find_sources
from psoreg.pipeline.signals import Signals
from psoreg.pipeline.stage import Stage


class FrozenInputDetector(Stage):
    fault_run_lengths: dict[str, Annotated[int, Field(ge=2)]] = {}
    """For each input that is checked, the number of equal values from which it counts as frozen."""

    def fit(self, signals: Signals, is_training: np.ndarray) -> Self:
        fault_run_lengths = {}
        for column in signals.pipeline.independent_columns:
            name = column.name
            if not column.categories and (length := find_usual_run_length(signals.get_measured(name)[is_training])):
                fault_run_lengths[name] = get_fault_run_length(length)
        return self.model_copy(update={"fault_run_lengths": fault_run_lengths})

    def get_notes(self, signals: Signals) -> Iterator[tuple[np.ndarray, str]]:
        derived = signals.pipeline.reading.derived
        feature_columns = list(dict.fromkeys(feature.column for feature in signals.pipeline.features))
        readers = {source: name for name in feature_columns for source in find_sources([name], derived)}
        readers |= {name: name for name in feature_columns}
        for name, length in self.fault_run_lengths.items():
            if name in readers:
                mask = signals.find_reading_rows(readers[name], signals.count_repeats(name) >= length)
                yield mask, f"{name} is frozen: {length:,} or more equal values"
