"""A baseline for a target in degrees. The regressor learns the turn from it, which has no jump where 360 meets 0.

The baseline is the direction of a vector: a ridge regression of the target's cosine and sine on the newest features.
"""

from collections.abc import Iterator
from typing import ClassVar, Self

import numpy as np
from pydantic import Field

from psoreg.data.angles import align_angles
from psoreg.data.samples import subsample_rows
from psoreg.messages import Message
from psoreg.network.ensemble import Array
from psoreg.pipeline.pipeline import Pipeline
from psoreg.pipeline.signals import Batch, Signals
from psoreg.pipeline.stage import Stage

_MAX_ROW_COUNT = 5000
_KNOT_QUANTILES = (0.25, 0.5, 0.75)
_PENALTIES = np.logspace(-6, 1, 15)  # relative to the mean eigenvalue
_MAX_HINGE_LOSS_RATIO = 0.8  # hinges are fitted to the validation rows too, so they need a clear gain
_MIN_SCALE = 0.1  # degrees


class AngleBaseline(Stage):
    has_steady_state: ClassVar[bool] = False

    target: str
    knots: Array = np.zeros((0, 0))
    """[hinges, features]. The design holds 1, the features, and then each feature's excess over each knot."""
    weights: Array = np.zeros((0, 0, 0))
    """[2, design, steps]: for the cosine and the sine."""
    scale: float = Field(1, gt=0)
    """The degrees in one unit of the regressor's output."""

    def fit(self, signals: Signals, is_training: np.ndarray) -> Self:
        values = np.where(is_training, signals.get_measured(self.target), np.nan)
        labels = signals.stack_steps([values])
        rows = np.flatnonzero(is_training & (signals.history_lengths > 0) & ~np.isnan(labels).all(axis=1))
        rows = rows if len(rows) else np.arange(len(labels))  # the split then reports why no row can train
        rows = subsample_rows(rows, _MAX_ROW_COUNT)
        features = signals.features[rows]
        vectors = np.nan_to_num(np.hstack([np.cos(np.radians(labels[rows])), np.sin(np.radians(labels[rows]))]))
        hinge_knots = np.quantile(features, _KNOT_QUANTILES, axis=0)
        linear, linear_loss = _fit_ridge(_build_design(features, hinge_knots[:0]), vectors)
        hinged, hinged_loss = _fit_ridge(_build_design(features, hinge_knots), vectors)
        knots, weights = (
            (hinge_knots, hinged) if hinged_loss < _MAX_HINGE_LOSS_RATIO * linear_loss else (hinge_knots[:0], linear)
        )
        stage = self.model_copy(update={"knots": knots, "weights": np.stack(np.hsplit(weights, 2))})
        turns = align_angles(labels[rows] - stage._compute_baseline(features), 0)
        return stage.model_copy(update={"scale": max(_MIN_SCALE, float(np.sqrt(np.nanmean(turns**2))))})

    def check(self, pipeline: Pipeline) -> None:
        feature_count = len(pipeline.features)
        shape = 2, 1 + feature_count + self.knots.size, pipeline.steps
        if self.target not in pipeline.targets or self.weights.shape != shape or self.knots.size % feature_count:
            raise ValueError(f"angle_baseline needs one of the targets, and weights of shape {shape}")

    def _compute_baseline(self, features: np.ndarray) -> np.ndarray:
        """Return [rows, steps] in degrees."""
        design = _build_design(features, self.knots)
        return np.arctan2(design @ self.weights[1], design @ self.weights[0]) * (180 / np.pi)

    def _get_baseline(self, batch: Batch) -> np.ndarray:
        """Return [rows, steps * targets], with this target's baseline for each."""
        target_count = len(batch.pipeline.targets)
        step_indices = np.arange(batch.pipeline.steps).repeat(target_count)
        if stream := batch.stream:
            key = self.kind, self.target
            baseline = stream.get_cached(key, lambda: self._compute_baseline(stream.features)[:, step_indices])
            return stream.recall_outputs(baseline) if batch.is_recalled else baseline
        features = batch.signals.features[batch.rows] if batch.features is None and batch.signals else batch.features
        return self._compute_baseline(features)[:, step_indices]

    def _select_target(self, angles: np.ndarray, others: np.ndarray, pipeline: Pipeline) -> np.ndarray:
        return np.where(np.array(pipeline.targets * pipeline.steps) == self.target, angles, others)

    def encode_outputs(self, values: np.ndarray, batch: Batch) -> np.ndarray:
        turns = align_angles(values - self._get_baseline(batch), 0)
        return self._select_target(turns / self.scale, values, batch.pipeline)

    def decode_outputs(self, values: np.ndarray, batch: Batch) -> np.ndarray:
        return self._select_target(self._get_baseline(batch) + values * self.scale, values, batch.pipeline)

    def describe(self, pipeline: Pipeline) -> Iterator[str]:
        yield Message("{target} is an angle, so its errors wrap around (data.angles)", target=self.target)


def _build_design(features: np.ndarray, knots: np.ndarray) -> np.ndarray:
    hinges = [np.maximum(features - knot, 0) for knot in knots]
    return np.concatenate([np.ones((len(features), 1)), features, *hinges], axis=1)


def _fit_ridge(design: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the weights at the penalty with the least generalised cross-validation error, and that error."""
    left, singular_values, right = np.linalg.svd(design, full_matrices=False)
    eigenvalues = singular_values**2
    projected = left.T @ labels
    shrinkages = eigenvalues / (eigenvalues + _PENALTIES[:, None] * eigenvalues.mean())
    squared_errors = np.sum(labels**2) - (shrinkages * (2 - shrinkages)) @ np.sum(projected**2, axis=1)
    losses = squared_errors / np.maximum(1 - shrinkages.sum(axis=1) / len(design), 1e-6) ** 2
    factors = singular_values / (eigenvalues + _PENALTIES[losses.argmin()] * eigenvalues.mean())
    return right.T @ (factors[:, None] * projected), float(losses.min())
