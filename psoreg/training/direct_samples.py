"""The direct network's samples, which are drawn from the training rows alone."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from psoreg.data.sentinels import mask_cells
from psoreg.network.gated_training import GatedSamples
from psoreg.pipeline.dataset import Dataset
from psoreg.pipeline.signals import Signals
from psoreg.stages.direct_forecast import (
    DirectTarget,
    History,
    build_encoder,
    encode_history,
    gather_history,
    get_grid_positions,
    get_seasonal_baseline,
    read_history,
    read_known_values,
    split_into_blocks,
    spread_over_grid,
)
from psoreg.training.input_effects import fit_input_effects

_TRUNCATED_FRACTION = 0.12
_SHIFTED_FRACTION = 0.04
_SHIFT_SD = 15  # in the series' mean absolute changes over one period
_MAX_RELATIVE_SCALE = 3
_MAX_SCALED_LABEL = 1000  # the scale is tiny after a constant segment


@dataclass(frozen=True, slots=True, eq=False)
class DirectSamples:
    """Forecasts from some rows, for each target in turn."""

    network: GatedSamples
    baseline: np.ndarray
    scale: np.ndarray
    count: np.ndarray


class DirectSampler:
    def __init__(self, dataset: Dataset) -> None:
        records = mask_cells(dataset.source.records, dataset.outliers)
        frame = records.frame.copy()
        frame.loc[~dataset.source.is_training] = np.nan
        self.signals = Signals(dataset.pipeline, replace(records, frame=frame))
        self.pipeline = dataset.pipeline
        seasonal = get_seasonal_baseline(self.pipeline)  # its many features are not needed
        plain_pipeline = self.pipeline.with_stages([stage for stage in self.pipeline.stages if stage is not seasonal])
        self._features = Signals(plain_pipeline, self.signals.records).features
        self.encoder = build_encoder(dataset.pipeline)
        batch = self.signals.select()
        self.columns = [batch.transform_column(name, self.signals.get_measured(name)) for name in self.pipeline.targets]

    def _find_pairs(self, period: int) -> np.ndarray:
        """Return [2, count]: the grid positions that lie `period` slots apart in one series."""
        later = get_grid_positions(self.signals)[self.signals.timeline.grid[1] >= period]
        return np.array([later - period, later])

    @cached_property
    def series_scales(self) -> list[np.ndarray]:
        """For each target and row, its series' mean absolute change over one period. All series then count alike."""
        return self._compute_mean_changes(self.encoder.periods[0])

    def _compute_mean_changes(self, period: int) -> list[np.ndarray]:
        is_start, slots = self.signals.timeline.grid
        scales = []
        for values in self.columns:
            earlier = spread_over_grid(values, self.signals).take(
                get_grid_positions(self.signals) - period, mode="clip"
            )
            changes = pd.Series(np.abs(values - earlier)).where(slots >= period)
            means = changes.groupby(np.cumsum(is_start)).transform("mean").to_numpy()
            scales.append(np.where(means > 1e-12, means, changes.mean() if changes.mean() > 1e-12 else 1))
        return scales

    def fit_targets(self, is_allowed: np.ndarray | bool = True) -> list[DirectTarget]:
        """Return each target's typical spread, and the effects of the inputs in the rows that `is_allowed` marks."""
        known = [spread_over_grid(values, self.signals) for values in read_known_values(self.signals)]
        pairs = self._find_pairs(self.encoder.periods[-1])
        grids = [spread_over_grid(np.where(is_allowed, values, np.nan), self.signals) for values in self.columns]
        return [
            DirectTarget(typical_spread=np.median(changes), input_effects=fit_input_effects(grid, known, pairs))
            for grid, changes in zip(grids, self._compute_mean_changes(-(-self.encoder.periods[0] // 2)), strict=True)
        ]

    def list_origin_rows(self) -> np.ndarray:
        """Return the rows from which a forecast has its features, some history and a measured first step."""
        timeline = self.signals.timeline
        is_usable = ~np.isnan(self.columns).all(axis=0) & (timeline.rows_before >= self.encoder.lag)
        for feature in self.pipeline.features:
            if feature.role == "known":
                is_usable &= np.isfinite(timeline.delay(self.signals.get_filled(feature.column), feature.lag))
        return np.flatnonzero(is_usable)

    def get_label_rows(self, rows: np.ndarray) -> np.ndarray:
        return np.minimum(rows[:, None] + np.arange(self.encoder.steps), len(self.signals.records) - 1)

    def read_history(self, targets: list[DirectTarget]) -> History:
        return read_history(self.signals, targets)

    def build_samples(
        self,
        targets: list[DirectTarget],
        columns: History,
        rows: np.ndarray,
        lengths: np.ndarray | None = None,
        rng: np.random.Generator | None = None,
    ) -> DirectSamples:
        """Keep only the newest `lengths` slots of each window. With `rng`, some windows get a change of level."""
        lengths = np.full(len(rows), self.encoder.length) if lengths is None else lengths
        arrays: list[np.ndarray] = []
        for block in split_into_blocks(np.arange(len(rows)), self.encoder):
            history = gather_history(columns, self.signals, rows[block], self.encoder)
            for windows in history.targets + history.known:
                windows[np.arange(windows.shape[1])[::-1] >= lengths[block, None]] = np.nan
            for index, windows in enumerate(history.targets):
                if rng:
                    _shift_levels(windows, self.series_scales[index][rows[block]], rng)
                parts = self._encode_block(targets, index, history, rows[block])
                size = len(targets) * len(rows)
                arrays = arrays or [np.empty((size, *part.shape[1:]), part.dtype) for part in parts]
                for array, part in zip(arrays, parts, strict=True):
                    array[index * len(rows) + block] = part
        return DirectSamples(GatedSamples(*arrays[:4]), *arrays[4:])

    def _encode_block(
        self, targets: list[DirectTarget], index: int, history: History, rows: np.ndarray
    ) -> list[np.ndarray]:
        encoded = encode_history(self.pipeline, self.encoder, targets, index, history, self._features[rows])
        labels = self.columns[index][self.get_label_rows(rows)]
        is_labelled = np.arange(self.encoder.steps) <= self.signals.timeline.rows_after[rows, None]
        is_labelled &= np.isfinite(labels) & (encoded.count > 0)
        errors = np.where(is_labelled, (labels - encoded.baseline) / encoded.scale, 0)
        weights = is_labelled * np.minimum(encoded.scale / self.series_scales[index][rows, None], _MAX_RELATIVE_SCALE)
        arrays = encoded.inputs, encoded.components, errors.clip(-_MAX_SCALED_LABEL, _MAX_SCALED_LABEL), weights
        return [*(array.astype(np.float32) for array in arrays), encoded.baseline, encoded.scale, encoded.count]

    def draw_lengths(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Cut some windows short, so that the network can forecast a new series even if all in training are long."""
        length = self.encoder.length
        return np.where(rng.random(count) < _TRUNCATED_FRACTION, length ** rng.random(count), length)


def _shift_levels(windows: np.ndarray, scales: np.ndarray, rng: np.random.Generator) -> None:
    """Move the older part of some windows, so that the network learns to follow a large change of level."""
    indices = np.flatnonzero(rng.random(len(windows)) < _SHIFTED_FRACTION)
    length = windows.shape[1]
    is_older = np.arange(length)[::-1] >= 1 + length ** rng.random((len(indices), 1))
    windows[indices] += is_older * rng.normal(0, _SHIFT_SD, (len(indices), 1)) * scales[indices, None]
