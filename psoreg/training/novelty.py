"""Fitting the novelty detector. Its ellipsoids are sized on held-out rows, and their number needs the least volume."""

import warnings
from collections.abc import Iterator

import numpy as np
from scipy.cluster.vq import kmeans2

from psoreg.pipeline.pipeline import Pipeline
from psoreg.stages.novelty_detector import Ellipsoids, NoveltyDetector, sum_squares

_FALSE_ALARM_RATE = 0.004  # low enough that chance seldom takes one model past 1 %
_MAX_ROW_COUNT = 4000
_MAX_AXIS_COUNT = 24
_CLUSTER_COUNTS = (1, 2, 4, 8, 16)
_FOLD_COUNT = 5
_MIN_VARIANCE = 0.02**2  # relative to a column's, so that rounding never makes a row novel
_MIN_LABEL_VARIANCE = 0.05  # a label that is merely rare is not far away
_MAX_THRESHOLD_RATIO = 3  # beyond this, held-out rows were another regime rather than ordinary new rows


def fit_novelty_detector(pipeline: Pipeline, features: np.ndarray) -> NoveltyDetector | None:
    """`features` are those of the training rows, in their order. None if no feature is to be judged."""
    judged = {
        index: feature
        for index, feature in enumerate(pipeline.features)
        if feature.role != "calendar" and len(pipeline.get_impulse_response(feature)) == 1
    }
    if not judged or len(features) < _FOLD_COUNT:
        return None
    rows = np.sort(np.random.default_rng(0).permutation(len(features))[:_MAX_ROW_COUNT])
    values = features[rows][:, list(judged)].astype(float)
    is_label = np.array([feature.category is not None for feature in judged.values()])
    mean = values.mean(axis=0)
    sd = values.std(axis=0)
    scale = np.where(is_label | (sd < 1e-9), 1, sd)
    # Neighbours in a series are correlated, so rows are held out in long blocks.
    block_count = _FOLD_COUNT * (1 if pipeline.window else 4)
    folds = np.arange(len(rows)) * min(block_count, len(rows)) // len(rows) % _FOLD_COUNT
    z_scores = (values - mean) / scale
    ellipsoids, threshold = _select_ellipsoids(z_scores, np.where(is_label, _MIN_LABEL_VARIANCE, _MIN_VARIANCE), folds)
    threshold *= _compute_sampling_margin(z_scores)
    distances = ellipsoids.compute_distances(z_scores)
    return NoveltyDetector(
        feature_indices=list(judged),
        columns=[feature.column for feature in judged.values()],
        mean=mean,
        scale=scale,
        ellipsoids=ellipsoids,
        threshold=threshold,
        median_score=np.median(distances) / threshold,
        extreme_score=_estimate_tail_quantile(distances) / threshold,
    )


def _select_ellipsoids(z_scores: np.ndarray, min_variances: np.ndarray, folds: np.ndarray) -> tuple[Ellipsoids, float]:
    """Return the ellipsoids that hold nearly all held-out rows in the least volume, and the distance that does so."""
    row_count, feature_count = z_scores.shape
    axis_count = min(feature_count, _MAX_AXIS_COUNT, row_count // 2)
    counts = [count for count in _CLUSTER_COUNTS if count == 1 or count * 5 * (axis_count + 4) <= row_count]
    held_out_distances = np.empty((len(counts), row_count))
    for fold in range(_FOLD_COUNT):
        fits = _fit_ellipsoids(z_scores[folds != fold], min_variances, axis_count, counts)
        held_out_distances[:, folds == fold] = [fit.compute_distances(z_scores[folds == fold]) for fit in fits]
    candidates = list(_fit_ellipsoids(z_scores, min_variances, axis_count, counts))
    thresholds = [_estimate_tail_quantile(distances) for distances in held_out_distances]
    log_volumes = [
        np.logaddexp.reduce(-np.linalg.slogdet(candidate.whitening)[1]) + feature_count * np.log(threshold)
        for candidate, threshold in zip(candidates, thresholds, strict=True)
    ]
    best = int(np.argmin(log_volumes))
    in_sample_threshold = _estimate_tail_quantile(candidates[best].compute_distances(z_scores))
    return candidates[best], min(thresholds[best], _MAX_THRESHOLD_RATIO * in_sample_threshold)


def _compute_sampling_margin(z_scores: np.ndarray) -> float:
    """Return a factor for how little a sample shows of its source, when its rows are few or autocorrelated."""
    autocorrelation = np.median((z_scores[1:] * z_scores[:-1]).sum(axis=0) / (sum_squares(z_scores.T) + 1e-12))
    effective_row_count = len(z_scores) * (1 - autocorrelation**2) / (1 + autocorrelation**2)
    return float(1 + min(1, 6 / effective_row_count))


def _estimate_tail_quantile(distances: np.ndarray) -> float:
    """Return the distance that few new rows exceed. For a small sample, an exponential tail is extrapolated."""
    tail = np.sort(distances**2)[-max(5, len(distances) // 20) :]
    extrapolated = tail[0] + (tail[1:] - tail[0]).mean() * np.log(len(tail) / len(distances) / _FALSE_ALARM_RATE)
    empirical = np.quantile(distances, 1 - _FALSE_ALARM_RATE)
    return float(max(1, empirical, np.sqrt(extrapolated) if len(distances) * _FALSE_ALARM_RATE < 4 else 0))


def _fit_ellipsoids(
    z_scores: np.ndarray, min_variances: np.ndarray, axis_count: int, counts: list[int]
) -> Iterator[Ellipsoids]:
    """Yield a fit for each number of ellipsoids, splitting the clusters of one to get the next."""
    axes = np.random.default_rng(0).normal(size=(z_scores.shape[1], axis_count))
    for _ in range(3):  # subspace iteration: a full decomposition of thousands of columns would take seconds
        axes = np.linalg.qr(z_scores.T @ (z_scores @ axes) + 1e-6 * axes)[0]
    points = z_scores @ axes
    residual_variance = sum_squares(z_scores - points @ axes.T).mean() / max(1, z_scores.shape[1] - axis_count)
    residual_radius = np.sqrt(residual_variance + min_variances.mean())
    min_covariance = (axes.T * min_variances) @ axes
    labels = np.zeros(len(points), int)
    for count in counts:
        if count > 1:
            labels = _bisect_clusters(points, labels)
        clusters = [points[labels == label] for label in np.unique(labels)]
        centers = np.array([cluster.mean(axis=0) for cluster in clusters])
        scatters = [
            (cluster - center).T @ (cluster - center) for cluster, center in zip(clusters, centers, strict=True)
        ]
        pooled = sum(scatters) / len(points)  # a small cluster's covariance is shrunk towards this
        covariances = [
            (scatter + axis_count * pooled) / (len(cluster) + axis_count)
            for scatter, cluster in zip(scatters, clusters, strict=True)
        ]
        whitening = np.linalg.cholesky(np.linalg.inv(np.array(covariances) + min_covariance))
        yield Ellipsoids(axes=axes, residual_radius=residual_radius, centers=centers, whitening=whitening)


def _bisect_clusters(points: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Cut each cluster across its longest axis, then refine the borders by k-means."""
    halves = 2 * labels
    for label in np.unique(labels):
        centered = points[labels == label] - points[labels == label].mean(axis=0)
        halves[labels == label] += centered @ np.linalg.eigh(centered.T @ centered)[1][:, -1] > 0
    centers = np.array([points[halves == label].mean(axis=0) for label in np.unique(halves)])
    with warnings.catch_warnings(action="ignore"):  # a cluster may lose all its rows, and then has no ellipsoid
        return kmeans2(points, centers, iter=6, minit="matrix")[1]
