"""How far a row's features, taken together, lie from the training rows.

The training rows are summarised by a few ellipsoids, which follow correlations and leave the space between clusters
uncovered.
"""

from typing import Annotated, Self

import numpy as np
from pydantic import Field, model_validator

from psoreg.config.base import StoredModel
from psoreg.network.ensemble import Array
from psoreg.pipeline.pipeline import Pipeline
from psoreg.pipeline.signals import Batch, Predictions
from psoreg.pipeline.stage import Stage

_MAX_NAMED_COLUMNS = 3
_BLOCK_VALUE_COUNT = 1 << 17
_MAX_Z_SCORE = 1e15  # its square fits into float32


class Ellipsoids(StoredModel):
    """They lie along the leading principal axes of standardised rows, with one radius in all other directions."""

    axes: Array
    """[features, axes], orthonormal."""
    residual_radius: float
    centers: Array
    """[ellipsoids, axes]"""
    whitening: Array
    """[ellipsoids, axes, axes]: `(point - center) @ whitening` has length 1 on the ellipsoid's surface."""

    def compute_squared_distances(self, z_scores: np.ndarray) -> np.ndarray:
        """Return [ellipsoids, rows]."""
        projected = z_scores @ self.axes
        residual = sum_squares(z_scores - projected @ self.axes.T) / self.residual_radius**2
        pairs = zip(self.centers, self.whitening, strict=True)
        return np.stack([sum_squares((projected - center) @ whitening) + residual for center, whitening in pairs])

    def compute_distances(self, z_scores: np.ndarray) -> np.ndarray:
        return np.sqrt(np.min(self.compute_squared_distances(z_scores), axis=0))

    def compute_contributions(self, z_scores: np.ndarray) -> np.ndarray:
        """Return [rows, features]: how much of the squared distance would go if that feature alone could move."""
        nearest = self.compute_squared_distances(z_scores).argmin(axis=0)
        contributions = np.empty(z_scores.shape)
        for index in np.unique(nearest):
            points = z_scores[nearest == index]
            projected = points @ self.axes
            root = self.axes @ self.whitening[index]
            gradient = (projected - self.centers[index]) @ self.whitening[index] @ root.T
            gradient += (points - projected @ self.axes.T) / self.residual_radius**2
            curvature = sum_squares(root) + (1 - sum_squares(self.axes)) / self.residual_radius**2
            contributions[nearest == index] = gradient**2 / curvature
        return contributions


class NoveltyDetector(Stage):
    feature_indices: list[Annotated[int, Field(ge=0)]] = Field(min_length=1)
    columns: list[str]
    """The column behind each of those features."""
    mean: Array
    scale: Array
    ellipsoids: Ellipsoids
    threshold: float
    """The distance from the nearest center at which the novelty score is 1, and a row counts as unfamiliar."""
    median_score: float
    """Of the training rows."""
    extreme_score: float
    """The score that very few training rows exceed."""

    @model_validator(mode="after")
    def _check_shapes(self) -> Self:
        ellipsoids = self.ellipsoids
        feature_count = len(self.feature_indices)
        if not (
            ellipsoids.centers.ndim == 2
            and self.mean.shape == self.scale.shape == (len(self.columns),) == (feature_count,)
            and ellipsoids.axes.shape == (feature_count, ellipsoids.centers.shape[1])
            and ellipsoids.whitening.shape == (*ellipsoids.centers.shape, ellipsoids.centers.shape[1])
            and min(self.threshold, ellipsoids.residual_radius, *self.scale) > 0
        ):
            raise ValueError(f"expected positive scales, and arrays that fit {feature_count} features")
        return self

    def check(self, pipeline: Pipeline) -> None:
        if max(self.feature_indices) >= len(pipeline.features):
            raise ValueError(f"it reads feature {max(self.feature_indices)}, but there are {len(pipeline.features)}")

    def apply(self, predictions: Predictions, rows: np.ndarray) -> None:
        predictions.update(rows, "novelty", self.predict)

    def predict(self, batch: Batch) -> None:
        batch.novelty = self.compute_scores(batch.features)

    def compute_scores(self, features: np.ndarray) -> np.ndarray:
        blocks = self._standardize(features)
        return np.concatenate([self.ellipsoids.compute_distances(block) for block in blocks]) / self.threshold

    def find_novel_columns(self, features: np.ndarray) -> tuple[np.ndarray, list[list[str]]]:
        """Return a code for each row, and for each code the few columns that contribute most to its score."""
        names, column_indices = np.unique(self.columns, return_inverse=True)
        order = np.argsort(column_indices, kind="stable")
        starts = np.searchsorted(column_indices[order], np.arange(len(names)))
        base = len(names) + 1
        keys = []
        for block in self._standardize(features):
            by_column = np.maximum.reduceat(self.ellipsoids.compute_contributions(block)[:, order], starts, axis=1)
            largest = np.argsort(-by_column, axis=1)[:, :_MAX_NAMED_COLUMNS]
            contributions = np.take_along_axis(by_column, largest, axis=1)
            digits = np.sort(np.where(contributions >= contributions[:, :1] / 2, largest + 1, 0), axis=1)
            keys.append(digits @ base ** np.arange(digits.shape[1]))  # one number for each set of columns
        unique_keys, codes = np.unique(np.concatenate(keys), return_inverse=True)
        digit_sets = unique_keys[:, None] // base ** np.arange(_MAX_NAMED_COLUMNS) % base
        return codes, [[str(names[digit - 1]) for digit in digits if digit] for digits in digit_sets]

    def sample_features(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """Return values of `feature_indices` that are distributed about as the training rows were."""
        ellipsoids = self.ellipsoids
        indices = rng.integers(len(ellipsoids.centers), size=count)
        offsets = rng.normal(size=(count, 1, ellipsoids.axes.shape[1])) @ np.linalg.inv(ellipsoids.whitening)[indices]
        return (ellipsoids.centers[indices] + offsets[:, 0]) @ ellipsoids.axes.T * self.scale + self.mean

    def _standardize(self, features: np.ndarray) -> list[np.ndarray]:
        """Return z-scores in blocks that stay in cache."""
        size = max(64, _BLOCK_VALUE_COUNT // len(self.feature_indices))
        blocks = (features[start : start + size, self.feature_indices] for start in range(0, len(features) or 1, size))
        return [np.clip((block - self.mean) / self.scale, -_MAX_Z_SCORE, _MAX_Z_SCORE) for block in blocks]


def sum_squares(rows: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", rows, rows)
