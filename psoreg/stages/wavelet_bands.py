"""The targets' history as frequency bands, by the causal à trous transform. Each band gets networks of its own."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby
from typing import ClassVar, Self

import numpy as np
from pydantic import Field

from psoreg.data.samples import Samples, compute_segment_offsets
from psoreg.errors import ConfigError, suggest_name
from psoreg.pipeline.pipeline import Pipeline
from psoreg.pipeline.signals import Signals
from psoreg.pipeline.stage import Feature, Stage
from psoreg.pipeline.stream import Stream


class WaveletBands(Stage):
    is_window_function: ClassVar[bool] = False

    name: str
    levels: int = Field(ge=1, le=10)
    low_pass_filter: list[float] = Field([0.5, 0.5], min_length=2)
    """Newest row first. It adds up to 1."""
    features: list[Feature]
    """Empty if only the labels are split."""

    def fit(self, signals: Signals, is_training: np.ndarray) -> Self:
        import pywt  # only training needs it: the model stores the filter

        known_names = pywt.wavelist(kind="discrete")
        if self.name not in known_names:
            raise ConfigError(f"window.wavelet.name: {self.name!r} is unknown. {suggest_name(self.name, known_names)}")
        # Of a filter's two directions, this one has its weight early, and so lags least.
        coefficients = np.trim_zeros(np.array(pywt.Wavelet(self.name).rec_lo))
        return self.model_copy(update={"low_pass_filter": (coefficients / coefficients.sum()).tolist()})

    def check(self, pipeline: Pipeline) -> None:
        for feature in self.features:
            if feature.column not in pipeline.targets or feature.band not in range(self.levels + 1):
                raise ValueError(f"a band of {feature.column!r} does not fit the targets and levels")

    @property
    def memory(self) -> int:
        """How many earlier rows a band's value depends on."""
        return (len(self.low_pass_filter) - 1) * (2**self.levels - 1)

    @property
    def max_lag(self) -> int:
        return max((feature.lag + self.memory for feature in self.features), default=0)

    def get_features(self) -> list[Feature]:
        return self.features

    def compute_features(self, signals: Signals) -> Iterator[np.ndarray]:
        for name, features in groupby(self.features, key=lambda feature: feature.column):
            bands, history_lengths = self._split_column(name, signals)
            for feature in features:
                # Only with its whole memory is a band the same wherever the file begins.
                yield np.where(history_lengths >= self.memory, bands[feature.band], np.nan)

    def compute_step_features(self, stream: Stream) -> Iterator[np.ndarray]:
        for name, features in groupby(self.features, key=lambda feature: feature.column):
            value = stream.select().transform_column(name, stream.get_filled(name))
            newest_first = stream.memory.keep_window(value, self.memory + 1)[::-1].T
            for feature in features:
                yield newest_first @ stream.pipeline.get_impulse_response(feature)

    def get_impulse_response(self, feature: Feature) -> np.ndarray | None:
        if feature.band is None:
            return None
        impulse = 1.0 * (np.arange(self.memory + 2) == 1)
        return self.split_bands(impulse, np.arange(len(impulse)))[feature.band, 1:]

    def extend_samples(self, samples: Samples, signals: Signals) -> Samples:
        by_target = [self._split_column(name, signals)[0] for name in signals.pipeline.targets]
        bands = np.array([signals.stack_steps(list(columns)) for columns in zip(*by_target, strict=True)])
        return replace(samples, bands=np.where(np.isnan(samples.y), np.nan, bands))

    def _split_column(self, name: str, signals: Signals) -> tuple[np.ndarray, np.ndarray]:
        values = signals.select().transform_column(name, signals.get_filled(name))
        history_lengths = compute_segment_offsets((signals.timeline.rows_before == 0) | np.isnan(np.roll(values, 1)))
        return self.split_bands(values, history_lengths), history_lengths

    def split_bands(self, values: np.ndarray, history_lengths: np.ndarray) -> np.ndarray:
        """Return [levels + 1, rows], fastest first, which add up to `values`.

        `history_lengths` counts the earlier rows that each row may use; the oldest stands in for any before it.
        """
        rows = np.arange(len(values))
        details = []
        for level in range(self.levels):
            smoothed = sum(
                coefficient * values[rows - np.minimum(index << level, history_lengths)]
                for index, coefficient in enumerate(self.low_pass_filter)
            )
            details.append(values - smoothed)
            values = np.asarray(smoothed)
        return np.array([*details, values])
