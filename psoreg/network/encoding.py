"""Piecewise-linear encoding (Gorishniy et al. 2022), which lets a small network follow steps and kinks."""

from itertools import pairwise
from typing import Annotated, Self

import numpy as np
from pydantic import Field, model_validator

from psoreg.config.base import StoredModel

_RAMP_COUNT = 8
_MIN_RAMP_WIDTH = 1e-3  # in SDs: a narrower ramp would amplify rounding errors


class PiecewiseEncoder(StoredModel):
    """Appends ramps to the features. Each rises from -0.5 to 0.5 between two quantiles of one feature."""

    feature_indices: list[Annotated[int, Field(ge=0)]] = Field(min_length=1)
    centers: list[float]
    widths: list[Annotated[float, Field(gt=0)]]

    @model_validator(mode="after")
    def _check_lengths(self) -> Self:
        if not len(self.feature_indices) == len(self.centers) == len(self.widths):
            raise ValueError("expected a feature, a center and a width for each ramp")
        return self

    @classmethod
    def fit(cls, features: np.ndarray) -> Self | None:
        """Return None if no column of `features` has more than two distinct quantiles."""
        ramps = []
        quantiles = np.quantile(features, np.linspace(0, 1, _RAMP_COUNT + 1), axis=0, method="nearest").astype(float)
        for index, (knots, sd) in enumerate(zip(quantiles.T, features.std(axis=0), strict=True)):
            knots = knots[np.append(True, np.diff(knots) > _MIN_RAMP_WIDTH * sd)]
            if len(knots) > 2:
                ramps += [(index, (low + high) / 2, high - low) for low, high in pairwise(knots)]
        if not ramps:
            return None
        feature_indices, centers, widths = map(list, zip(*ramps, strict=True))
        return cls(feature_indices=feature_indices, centers=centers, widths=widths)

    @property
    def ramp_count(self) -> int:
        return len(self.widths)

    def _compute_unclipped_ramps(self, features: np.ndarray) -> np.ndarray:
        return (features[..., np.array(self.feature_indices)] - np.array(self.centers)) / np.array(self.widths)

    def encode_features(self, features: np.ndarray) -> np.ndarray:
        """Map [..., features] to [..., features + ramps]."""
        return np.concatenate([features, np.clip(self._compute_unclipped_ramps(features), -0.5, 0.5)], axis=-1)

    def backpropagate(self, jacobian: np.ndarray, windows: np.ndarray) -> np.ndarray:
        """Map derivatives [samples, outputs, length, features + ramps] to those by the features of `windows`."""
        feature_count = windows.shape[-1]
        ramps = self._compute_unclipped_ramps(windows)
        # A value on a knot, as in a designed experiment, gets the mean of the slopes on both sides.
        slopes = np.heaviside(np.round(0.5 - np.abs(ramps), 4), 0.5) / np.array(self.widths)
        ramp_sources = np.equal.outer(self.feature_indices, np.arange(feature_count))
        return jacobian[..., :feature_count] + (jacobian[..., feature_count:] * slopes[:, None]) @ ramp_sources
