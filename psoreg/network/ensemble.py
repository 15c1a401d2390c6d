"""The fitted function from windows of features to outputs: a linear path plus a weighted sum of networks."""

from collections.abc import Iterator
from itertools import groupby
from typing import Annotated, Any, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from pydantic import PlainSerializer, PlainValidator, model_validator

from psoreg.config.base import StoredModel
from psoreg.data.feature_map import HorizonFeatureMap
from psoreg.data.samples import gather_windows
from psoreg.network.encoding import PiecewiseEncoder
from psoreg.network.layout import Layout
from psoreg.network.reference import forward
from psoreg.threads import limit_threads, run_in_threads

_BLOCK_VALUE_COUNT = 1 << 21  # windows are gathered a block at a time, so memory does not grow with rows times length
_MAX_FEATURE = 1e30  # so that it fits into float32
_MAX_FLOAT64_SAMPLES = 100_000
"""For more samples than this at a time, the networks run in float32, as in training. That takes a third as long."""
CLIP_MARGIN = 0.5
CLIP_SLOPE = 2.0
"""Outputs may leave their range by the margin, plus the slope times as far as a feature has, each in ranges."""


def _parse_finite_array(value: Any) -> np.ndarray:
    array = np.asarray(value)
    if array.dtype.kind not in "fi" or not np.isfinite(array).all():
        raise ValueError("expected finite numbers")
    return array.astype(np.float64)


Array = Annotated[np.ndarray, PlainValidator(_parse_finite_array), PlainSerializer(lambda array: array.tolist())]


class Member(StoredModel):
    layout: Layout
    weights: Array
    ensemble_weight: float = 1.0
    particle: Array | None = None
    """The swarm's best particle, from which training started, after a search over weights."""
    encoder: PiecewiseEncoder | None = None
    """If given, the layout's features include its ramps."""

    @model_validator(mode="after")
    def _check_size(self) -> Self:
        if self.weights.shape != (self.layout.weight_count,):
            raise ValueError(f"expected {self.layout.weight_count} weights, found {self.weights.size}")
        if self.encoder and max(self.encoder.feature_indices) >= self.feature_count:
            raise ValueError(f"expected ramps of the network's {self.feature_count} features")
        return self

    @property
    def feature_count(self) -> int:
        return self.layout.features - (self.encoder.ramp_count if self.encoder else 0)

    def encode_windows(self, windows: np.ndarray) -> np.ndarray:
        """Return what the network reads of the ensemble's windows."""
        windows = windows[:, -self.layout.length :]
        return self.encoder.encode_features(windows) if self.encoder else windows


class Linear(StoredModel):
    slopes: Array
    """[length, features, outputs], oldest row first."""
    intercept: Array

    @model_validator(mode="after")
    def _check_shape(self) -> Self:
        if self.slopes.ndim != 3 or self.intercept.shape != self.slopes.shape[2:]:
            raise ValueError("expected slopes [length, features, outputs] and an intercept for each output")
        return self

    def predict(self, features: np.ndarray, rows: np.ndarray) -> np.ndarray:
        with limit_threads(1):  # workers call this
            return Ensemble(linear=self).predict(features, rows)


class OutputClipper(StoredModel):
    """Keeps outputs near their training range. The further the features leave theirs, the further the outputs may."""

    feature_range: Array
    """[2, features]: the lowest and the highest value in training."""
    output_range: Array
    directions: list[int] = []
    """Empty, or as `Samples.directions`. A monotonic feature widens only the limit on its own side."""

    @classmethod
    def fit(cls, features: np.ndarray, labels: np.ndarray, directions: np.ndarray | None = None) -> Self:
        return cls(
            directions=[] if directions is None else directions.tolist(),
            feature_range=[features.min(axis=0), features.max(axis=0)],
            output_range=[np.nanmin(labels, axis=0), np.nanmax(labels, axis=0)],
        )

    @property
    def spans(self) -> np.ndarray:
        low, high = self.feature_range
        return np.where(high > low, high - low, 1)

    def clip_outputs(self, outputs: np.ndarray, windows: np.ndarray) -> np.ndarray:
        low, high = self.output_range
        if isinstance(outputs, np.ndarray):  # a traced array has no values, so it takes the general path
            excess = np.maximum(low - outputs, outputs - high)
            if not (excess > CLIP_MARGIN * (high - low)).any():
                return outputs
        below = self.feature_range[0] - np.min(windows, axis=1)
        above = np.max(windows, axis=1) - self.feature_range[1]

        def compute_margin(excess: np.ndarray) -> np.ndarray:
            extrapolation = np.maximum(np.max(excess / self.spans, axis=1), 0)
            return (CLIP_MARGIN + CLIP_SLOPE * extrapolation[:, None]) * (high - low)

        if not self.directions:
            margin = compute_margin(np.maximum(below, above))
            return np.clip(outputs, low - margin, high + margin)
        can_increase = 1.0 * (np.array(self.directions) >= 0)
        can_decrease = 1.0 * (np.array(self.directions) <= 0)
        lower_margin = compute_margin(np.maximum(below * can_increase, above * can_decrease))
        upper_margin = compute_margin(np.maximum(below * can_decrease, above * can_increase))
        return np.clip(outputs, low - lower_margin, high + upper_margin)


class Ensemble(StoredModel):
    members: list[Member] = []
    linear: Linear | None = None
    clipper: OutputClipper | None = None
    feature_map: HorizonFeatureMap | None = None
    """If given, the networks and the linear path forecast one step at a time."""

    @model_validator(mode="after")
    def _check_parts(self) -> Self:
        if len({shape[1:] for shape in self._get_part_shapes()}) != 1:
            raise ValueError("expected networks or a linear path, all with the same features and outputs")
        _, feature_count, output_count = self._get_part_shapes()[0]
        if self.clipper:
            shapes = self.clipper.feature_range.shape, self.clipper.output_range.shape
            has_valid_directions = len(self.clipper.directions) in (0, feature_count)
            if shapes != ((2, feature_count), (2, output_count)) or not has_valid_directions:
                raise ValueError("expected a range for each feature and output")
        if self.feature_map and self.feature_map.input_count != feature_count:
            raise ValueError(f"the feature map gives {self.feature_map.input_count} inputs, not {feature_count}")
        return self

    def _get_part_shapes(self) -> list[tuple[int, ...]]:
        shapes = [(member.layout.length, member.feature_count, member.layout.outputs) for member in self.members]
        return [*shapes, self.linear.slopes.shape] if self.linear else [*shapes]

    @property
    def step_count(self) -> int:
        """How often the networks run for one row."""
        return self.feature_map.step_count if self.feature_map else 1

    @property
    def shape(self) -> tuple[int, ...]:
        """(length, features, outputs). A part with a shorter window reads the newest rows."""
        length, feature_count, output_count = max(self._get_part_shapes())
        feature_count = self.feature_map.feature_count if self.feature_map else feature_count
        return length, feature_count, output_count * self.step_count

    @property
    def length(self) -> int:
        return self.shape[0]

    @property
    def network_count(self) -> int:
        return len(self.members)

    def get_dynamics(self) -> Any:
        """Return the `StateSpaceEnsemble` if the networks carry a state from row to row, and else None."""
        return None

    def _expand(self, windows: np.ndarray) -> np.ndarray:
        return self.feature_map.expand_windows(windows) if self.feature_map else windows

    def _run_members(self, windows: np.ndarray, dtype: type) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the ensemble weights and the outputs [members, samples, outputs] of each run of equal layouts."""
        for (layout, _), group in groupby(self.members, key=lambda member: (member.layout, member.encoder)):
            members = list(group)
            outputs = forward(
                layout, np.array([member.weights for member in members], dtype), members[0].encode_windows(windows)
            )
            yield np.array([member.ensemble_weight for member in members]), outputs

    def _sum_parts(self, windows: np.ndarray, dtype: type) -> tuple[np.ndarray, np.ndarray]:
        total = variance = np.zeros((len(windows), self._get_part_shapes()[0][2]))
        if self.linear:
            slopes = self.linear.slopes
            total = np.sum(windows[:, -len(slopes) :].swapaxes(0, 1) @ slopes, axis=0) + self.linear.intercept
        for weights, outputs in self._run_members(windows, dtype):
            total = total + (weights[None] @ outputs.reshape(len(weights), -1)).reshape(total.shape)
            variance = variance + weights.sum() * np.var(outputs, axis=0)
        return total, variance

    def evaluate(self, windows: np.ndarray, dtype: type = float) -> tuple[np.ndarray, np.ndarray]:
        """Map windows [rows, length, features] to outputs, and to their variance among networks of one layout."""
        windows = self._expand(windows)
        outputs, variance = self._sum_parts(windows, dtype)
        if self.clipper:
            outputs = self.clipper.clip_outputs(outputs, windows)
        return outputs.reshape(-1, self.shape[2]), variance.reshape(-1, self.shape[2])

    def evaluate_members(self, windows: np.ndarray) -> np.ndarray:
        """Return each member's own outputs, as [members, rows, outputs]."""
        shape = (-1, len(windows), self.shape[2])
        parts = [outputs.reshape(shape) for _, outputs in self._run_members(self._expand(windows), float)]
        return np.concatenate([np.empty((0, *shape[1:])), *parts])

    def predict(self, features: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Return outputs [rows, outputs] for the windows of `features` that end at `rows`."""
        return self.predict_with_variance(features, rows)[0]

    def predict_with_variance(self, features: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Return what `evaluate` does, as [2, rows, outputs]."""
        length, feature_count, output_count = self.shape
        block_size = int(np.clip(_BLOCK_VALUE_COUNT // (length * feature_count), 16, 4096))
        block_size = max(1, 2048 // self.step_count) if self.feature_map else block_size
        dtype = float if len(rows) * self.step_count <= _MAX_FLOAT64_SAMPLES else np.float32
        result = np.empty((2, len(rows), output_count))

        def evaluate_block(start: int) -> None:
            block_windows, indices = _gather_windows(features, rows[start : start + block_size], length)
            result[:, start : start + block_size] = np.array(self.evaluate(block_windows, dtype))[:, indices]

        run_in_threads(evaluate_block, range(0, len(rows), block_size), 3)
        return result


def _gather_windows(features: np.ndarray, rows: np.ndarray, length: int) -> tuple[np.ndarray, np.ndarray | slice]:
    """Return windows, and the index of each row's among them. Those of close rows are a view of their shared rows."""
    first_row = rows.min()
    last_row = rows.max()
    if length == 1 or len(rows) < 64 or last_row - first_row > 2 * len(rows) or first_row < length - 1:
        return gather_windows(features, rows, length).astype(float, copy=False).clip(
            -_MAX_FEATURE, _MAX_FEATURE
        ), slice(None)
    block = np.asfortranarray(features[first_row + 1 - length : last_row + 1].clip(-_MAX_FEATURE, _MAX_FEATURE), float)
    return sliding_window_view(block, length, axis=0).mT, rows - first_row
