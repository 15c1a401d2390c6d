"""The numeric arrays that regressors are trained on, in time order."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from psoreg.data.feature_map import HorizonFeatureMap

_MAX_STEP_SAMPLE_COUNT = 50_000
"""The limit on (origin, step) pairs at 100 inputs. Neighbouring forecasts overlap, so more pairs add little."""


@dataclass(frozen=True, slots=True, eq=False)
class Samples:
    """One sample per row t, aligned so that the window of a forecast for t is `x[t - length + 1 : t + 1]`.

    Windows are never materialized. A table is the case of length 1.
    """

    x: np.ndarray
    """[rows, features], scaled: inputs of row t - horizon, the newest usable targets, known-ahead values.

    Finite everywhere; an unusable row has depth 0.
    """
    y: np.ndarray
    """[rows, steps * targets], scaled: the targets of rows t .. t + steps - 1, step by step. NaN if not observed."""
    history_lengths: np.ndarray
    """[rows]: the longest window that ends at this row and spans no gap, group, file or unfilled cell."""
    persistence_weights: np.ndarray | None = None
    """[features, steps * targets]: `x[t] @ newest` is the persistence forecast. None without target history."""
    bands: np.ndarray | None = None
    """[bands, rows, steps * targets]: wavelet bands that add up to `y`, each learnt by its own network."""
    feature_map: HorizonFeatureMap | None = None
    """The features that each step reads from a row, if all steps share their weights."""
    directions: np.ndarray | None = None
    """[features]: 1 where the outputs must increase with the feature, -1 where they must decrease, else 0."""

    @property
    def band_count(self) -> int:
        return 1 if self.bands is None else len(self.bands)


@dataclass(frozen=True, slots=True, eq=False)
class Fold:
    """Ascending row indices into `Samples`, for training and held out."""

    train_rows: np.ndarray
    held_out_rows: np.ndarray


@dataclass(frozen=True, eq=False)
class TrainingSet:
    """The only data available to fitting: the training rows' labels, and the features in their windows."""

    x: np.ndarray
    history_lengths: np.ndarray
    bands: np.ndarray
    """The labels as [bands, rows, outputs], NaN outside `row_indices`. Without wavelets there is one band."""
    persistence_weights: np.ndarray | None
    row_indices: np.ndarray
    folds: list[Fold]
    max_window_length: int
    """The maximum window length of any candidate."""
    feature_map: HorizonFeatureMap | None = None
    has_residual_labels: bool = False
    """Whether the labels are residuals of a baseline forecast, so that an output of 0 is already reasonable."""
    validation_uncertainty: float = 0
    """For residual labels, 1 / the number of non-overlapping forecasts. The higher, the noisier the validation."""
    directions: np.ndarray | None = None

    @classmethod
    def from_samples(
        cls, samples: Samples, row_indices: np.ndarray, folds: list[Fold], max_window_length: int
    ) -> "TrainingSet":
        end = row_indices[-1] + 1
        labels = samples.y[None] if samples.bands is None else samples.bands
        bands = np.full((len(labels), end, labels.shape[2]), np.nan)
        bands[:, row_indices] = labels[:, row_indices]
        x = samples.x[:end].astype(np.float32)
        x[_compute_distances_to_next(row_indices) >= max_window_length] = 0
        return cls(
            x,
            samples.history_lengths[:end],
            bands,
            samples.persistence_weights,
            row_indices,
            folds,
            max_window_length,
            samples.feature_map,
            directions=samples.directions,
        )

    @property
    def y(self) -> np.ndarray:
        return self.bands.sum(axis=0)

    def compute_noise_sd(self, fraction: float) -> np.ndarray:
        """Return `fraction` of each feature's SD. Past targets get a tenth of that: their noise is in the labels."""
        is_past_target = 0 if self.persistence_weights is None else self.persistence_weights.any(axis=1)
        return (
            fraction * self.x[subsample_rows(self.row_indices, 10_000)].std(axis=0) * np.where(is_past_target, 0.1, 1)
        )

    def subsample_rows(self, max_count: int) -> tuple["TrainingSet", np.ndarray]:
        """Return a set of at most `max_count` samples, in long segments, and the indices of its rows in this set."""
        sample_rows = subsample_rows(self.row_indices, max_count, min(2048, max_count // (16 * len(self.folds))))
        window_rows = np.flatnonzero(_compute_distances_to_next(sample_rows) < self.max_window_length)
        bands = np.where(np.isin(window_rows, sample_rows)[:, None], self.bands[:, window_rows], np.nan)
        depth = np.minimum(
            self.history_lengths[window_rows], compute_segment_offsets(np.diff(window_rows, prepend=-2) > 1) + 1
        )

        def reindex_rows(row_indices: np.ndarray) -> np.ndarray:
            return np.searchsorted(window_rows, row_indices[np.isin(row_indices, sample_rows)])

        folds = [Fold(reindex_rows(fold.train_rows), reindex_rows(fold.held_out_rows)) for fold in self.folds]
        x = self.x[window_rows]
        return replace(
            self, x=x, history_lengths=depth, bands=bands, row_indices=reindex_rows(sample_rows), folds=folds
        ), window_rows

    @cached_property
    def per_step_set(self) -> "PerStepTrainingSet | None":
        return PerStepTrainingSet.from_training_set(self) if self.feature_map else None

    @property
    def regressor_set(self) -> "TrainingSet":
        """The samples that weights are fitted to."""
        return self.per_step_set.training if self.per_step_set else self


@dataclass(frozen=True, slots=True, eq=False)
class PerStepTrainingSet:
    """A training set with one sample per origin and step, and the mapping back to the original rows."""

    training: TrainingSet
    origin_rows: np.ndarray
    """The row indices of the forecasts that were sampled."""
    sample_order: np.ndarray
    """Each sample's index into the flattened [origins, steps]."""
    feature_map: HorizonFeatureMap
    label_shape: tuple[int, ...]
    """[rows, outputs] of the original set."""

    @classmethod
    def from_training_set(cls, source: TrainingSet) -> "PerStepTrainingSet":
        assert source.feature_map
        step_count = source.feature_map.step_count
        length = source.max_window_length
        relative_size = max(1, length * source.feature_map.input_count / 100)
        max_origin_count = max(200, int(_MAX_STEP_SAMPLE_COUNT / step_count / relative_size))
        origins = np.sort(np.random.default_rng(0).permutation(source.row_indices)[:max_origin_count])
        # Samples stay roughly in time order, but neighbours have different origins, so subsampling keeps many origins.
        origin_indices, steps = np.divmod(np.arange(len(origins) * step_count), step_count)
        order = np.lexsort((steps, origin_indices // max(1, len(origins) // 64)))
        x = source.feature_map.expand_windows(gather_windows(source.x, origins, length))[order].reshape(
            len(order) * length, -1
        )
        # Inputs with an RMS below 1 are not scaled up, because they carry little information.
        scales = np.sqrt(np.einsum("ij,ij->j", x, x) / len(x)).clip(1)
        x /= scales
        feature_map = source.feature_map.model_copy(update={"gains": (source.feature_map.gains / scales).tolist()})
        labels = np.full((1, len(x), source.bands.shape[2] // step_count), np.nan)
        labels[0, length - 1 :: length] = source.y[origins].reshape(len(order), -1)[order]
        labelled_rows = np.flatnonzero(np.isfinite(labels[0]).any(axis=1))

        def select_step_samples(row_indices: np.ndarray) -> np.ndarray:
            return labelled_rows[np.isin(origins, row_indices)[origin_indices[order[labelled_rows // length]]]]

        folds = [
            Fold(select_step_samples(fold.train_rows), select_step_samples(fold.held_out_rows)) for fold in source.folds
        ]
        depth = np.arange(len(x)) % length + 1
        uncertainty = step_count / len(source.row_indices)
        training = TrainingSet(
            x,
            depth,
            labels,
            None,
            labelled_rows,
            folds,
            length,
            has_residual_labels=True,
            validation_uncertainty=uncertainty,
        )
        return cls(training, origins, order, feature_map, source.bands.shape[1:])

    def reshape_outputs(self, outputs: np.ndarray) -> np.ndarray:
        """Return the per-step `outputs` in `label_shape`, with NaN at the rows that are not in `origin_rows`."""
        length = self.training.max_window_length
        sample_outputs = outputs[length - 1 :: length][np.argsort(self.sample_order)]
        row_outputs = np.full(self.label_shape, np.nan)
        row_outputs[self.origin_rows] = sample_outputs.reshape(len(self.origin_rows), -1)
        return row_outputs


def gather_windows(x: np.ndarray, row_indices: np.ndarray, length: int) -> np.ndarray:
    """Return the windows of `x` that end at `row_indices`, as [rows, length, features]."""
    return x[row_indices[:, None] + np.arange(1 - length, 1)]


def subsample_rows(row_indices: np.ndarray, max_count: int, block_size: int = 64) -> np.ndarray:
    """Return at most `max_count` of `row_indices`, in evenly spaced blocks, as adjacent rows share a forward pass."""
    if len(row_indices) <= max_count:
        return row_indices
    block_size = block_size if max_count >= 1024 else 1
    starts = np.linspace(0, len(row_indices) - block_size, max_count // block_size).astype(int)
    return row_indices[(starts[:, None] + np.arange(block_size)).ravel()]


def compute_segment_offsets(is_start: np.ndarray) -> np.ndarray:
    """Return each row's offset from the start of its segment. Row 0 always starts a segment."""
    row_indices = np.arange(len(is_start))
    return row_indices - np.maximum.accumulate(np.where(is_start, row_indices, 0))


def _compute_distances_to_next(row_indices: np.ndarray) -> np.ndarray:
    """Return, for each row up to the last of the ascending `row_indices`, the distance to the next of them."""
    all_rows = np.arange(row_indices[-1] + 1)
    return row_indices[np.searchsorted(row_indices, all_rows)] - all_rows
