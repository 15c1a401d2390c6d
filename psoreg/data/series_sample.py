"""Choosing some of a large number of series, so that the arrays of all forecasts and steps stay small."""

from dataclasses import dataclass, replace

import numpy as np

from psoreg.data.sentinels import Cells
from psoreg.files.records import Records

MAX_FORECAST_VALUE_COUNT = 2_000_000
"""Rows times outputs. The seasonal model trains on far fewer, so more series would only cost time and memory."""
_MIN_SERIES_COUNT = 30


@dataclass(frozen=True, eq=False)
class SeriesSample:
    """All records of a run, and the rows of those series that its dataset holds."""

    records: Records
    is_training: np.ndarray
    row_indices: np.ndarray

    @property
    def is_complete(self) -> bool:
        return len(self.row_indices) == len(self.records)

    def take_records(self) -> Records:
        return self.records if self.is_complete else self.records.take_rows(self.row_indices)

    def take_cells(self, all_cells: list[Cells]) -> list[Cells]:
        """Return those that lie in the sample, with their indices there."""
        parts = [np.flatnonzero(np.isin(self.row_indices, cells.row_indices)) for cells in all_cells]
        return [replace(cells, row_indices=part) for cells, part in zip(all_cells, parts, strict=True) if len(part)]


def sample_series(records: Records, output_count: int) -> np.ndarray:
    """Return the rows of evenly spaced series. The spacing is irregular, so that it follows no pattern in the file."""
    series_ids = np.cumsum(records.get_series_start_mask()) - 1
    fraction = max(MAX_FORECAST_VALUE_COUNT / (len(records) * output_count), _MIN_SERIES_COUNT / (series_ids[-1] + 1))
    return np.flatnonzero(compute_sampling_keys(series_ids) < fraction)


def compute_sampling_keys(indices: np.ndarray) -> np.ndarray:
    """Return the golden-ratio sequence in [0, 1). Those below a threshold are spread evenly over every cycle."""
    return indices * (5**0.5 - 1) / 2 % 1
