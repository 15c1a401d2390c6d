"""A further offset and scale for each group, for columns whose size differs from group to group."""

from collections.abc import Iterator
from typing import ClassVar, Self

import numpy as np
import pandas as pd

from psoreg.config.schema import Scaling
from psoreg.files.civil_time import look_up
from psoreg.formatting import format_list
from psoreg.messages import Message
from psoreg.pipeline.pipeline import Pipeline
from psoreg.pipeline.signals import Batch, Signals
from psoreg.pipeline.transforms import ColumnTransform
from psoreg.stages.scaler import OffsetAndScale, fit_scaling

_MIN_SD_RATIO = 3  # of a column's SD over all groups to one group's
_MIN_VALUE_COUNT = 10


class GroupScaler(ColumnTransform):
    is_window_function: ClassVar[bool] = False

    method: Scaling | None = None
    columns: dict[str, dict[str, OffsetAndScale]]
    """By column and group. A group that is not listed stays as it is."""

    def fit(self, signals: Signals, is_training: np.ndarray) -> Self:
        """Keep only those of `columns` whose size differs by group."""
        assert self.method
        fitted = {}
        for name in find_heterogeneous_columns(signals, list(self.columns), is_training):
            values = signals.select().transform_column(name, signals.get_measured(name))
            parts = _split_by_group(values, signals, is_training)
            fitted[name] = {group: fit_scaling(part, self.method) for group, part in parts.items()}
        return self.model_copy(update={"columns": fitted})

    def get_group_scales(self) -> dict[str, list[str]]:
        return {name: list(by_group) for name, by_group in self.columns.items()}

    def transform_column(self, name: str, values: np.ndarray, batch: Batch) -> np.ndarray:
        if name not in self.columns:
            return values
        offsets, scales = self._look_up(name, values.ndim, batch)
        return (values - offsets) / scales

    def invert_column(self, name: str, values: np.ndarray, batch: Batch) -> np.ndarray:
        if name not in self.columns:
            return values
        offsets, scales = self._look_up(name, values.ndim, batch)
        return values * scales + offsets

    def _look_up(self, name: str, dimension_count: int, batch: Batch) -> np.ndarray:
        """Return the offset and the scale of each of the batch's rows, along the first of its dimensions."""
        if stream := batch.stream:
            group = str(batch.pipeline.group)
            table = [(0, 1), *(self.columns[name].get(label, (0, 1)) for label in stream.columns[group].labels or ())]
            return look_up(np.array(table), stream.get_measured(group) + 1)[0]
        signals = batch.signals
        assert signals
        groups = signals.records.groups
        if groups is None:
            return np.array([0.0, 1.0])
        table = signals.get_cached(
            (self.kind, name),
            lambda: np.array([self.columns[name].get(group, (0, 1)) for group in groups.categories]).T,
        )
        return table[:, groups.codes[batch.rows]].reshape(2, -1, *[1] * (dimension_count - 1))

    def describe(self, pipeline: Pipeline) -> Iterator[str]:
        if self.columns:
            yield Message("each group has its own scale for {columns}", columns=format_list(list(self.columns)))

    def get_notes(self, signals: Signals) -> Iterator[tuple[np.ndarray, str]]:
        for name, by_group in self.columns.items():
            is_unknown = ~signals.is_in_groups(list(by_group))
            yield is_unknown, f"the size of {name} is not known for this {signals.pipeline.group}"


def find_heterogeneous_columns(signals: Signals, names: list[str], is_training: np.ndarray) -> list[str]:
    """Return the columns that vary far more over all groups than within one."""
    heterogeneous = []
    for name in names:
        values = signals.get_measured(name)
        overall_sd = np.nanstd(values[is_training], ddof=1)
        if any(
            overall_sd > _MIN_SD_RATIO * part.std() for part in _split_by_group(values, signals, is_training).values()
        ):
            heterogeneous.append(name)
    return heterogeneous


def _split_by_group(values: np.ndarray, signals: Signals, is_training: np.ndarray) -> dict[str, np.ndarray]:
    assert signals.records.groups is not None
    rows = np.flatnonzero(is_training & ~np.isnan(values))
    indices = pd.Series(rows).groupby(signals.records.groups[rows], observed=True).indices
    parts = {str(group): values[rows[positions]] for group, positions in indices.items()}
    return {group: part for group, part in parts.items() if len(part) >= _MIN_VALUE_COUNT and np.ptp(part) > 0}
