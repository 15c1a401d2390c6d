"""The records of one run, with their fitted transforms and their split."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from psoreg.data.samples import Samples, TrainingSet
from psoreg.data.sentinels import Cells, mask_cells
from psoreg.data.series_sample import SeriesSample
from psoreg.data.split import Split
from psoreg.files.records import Records
from psoreg.pipeline.pipeline import Pipeline
from psoreg.pipeline.signals import Signals

_MAX_SKIPPED_FRACTION = 0.1


@dataclass(frozen=True, eq=False)
class Dataset:
    """It holds the test labels, so the code that fits a regressor takes only `training`."""

    signals: Signals
    samples: Samples
    labels: np.ndarray
    """`samples.y` in the data's units."""
    split: Split
    is_training: np.ndarray
    """The rows that the transforms were fitted to, with or without a label."""
    left_out: dict[str, str]
    """Columns that are no inputs, and why."""
    is_series: bool
    """Whether the order of the rows matters, to the model or to the split."""
    sentinel_cells: list[Cells]
    """They are empty in the records. These indices and those of `outliers` refer to `source.records`."""
    outliers: list[Cells]
    """They stay in the records, but no sample that is fitted reads them."""
    source: SeriesSample
    """Of very many series, `records` may hold only some. The transforms and the direct network are fitted to all."""

    @property
    def records(self) -> Records:
        return self.signals.records

    @property
    def pipeline(self) -> Pipeline:
        """The stages before the regressor."""
        return self.signals.pipeline

    @cached_property
    def training(self) -> TrainingSet:
        return TrainingSet.from_samples(
            self.samples, self.split.train_rows, self.split.folds, self.split.max_window_length
        )


def build_samples(signals: Signals, outliers: list[Cells]) -> tuple[Samples, np.ndarray]:
    """Return the samples, and their labels in the data's units, with the `outliers` given no weight."""
    samples = signals.build_samples()
    if not outliers:
        return samples, signals.get_labels()
    masked = Signals(signals.pipeline, mask_cells(signals.records, outliers))
    labels = masked.get_labels()
    outlier_rows = np.unique(np.concatenate([cells.row_indices for cells in outliers]))
    # A series carries its last input forward. A table can only guess one, so it skips the row if it can spare it.
    if not signals.pipeline.window and len(outlier_rows) <= _MAX_SKIPPED_FRACTION * len(labels):
        labels[outlier_rows] = np.nan
    # Labels stay in the units of the unmasked history, in which the model will predict.
    return replace(masked.build_samples(), y=np.where(np.isnan(labels), np.nan, samples.y)), labels
