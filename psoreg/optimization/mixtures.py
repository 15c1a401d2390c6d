"""Inputs whose sum is constant in the training rows, such as a mixture's components. Solutions keep that sum."""

import numpy as np

from psoreg.optimization.conditions import Condition
from psoreg.optimization.operating_point import OperatingPoint
from psoreg.stages.novelty_detector import NoveltyDetector

_MAX_DEGENERATE_SD = 0.025  # in column SDs; the training region's SD is at least 0.02 in every direction


def find_constant_sums(present: OperatingPoint) -> list[Condition]:
    """Return an equality for each constant sum: a direction in which the training region has almost no variance."""
    pipeline = present.pipeline
    novelty_detector = pipeline.find_stage(NoveltyDetector)
    if not novelty_detector:
        return []
    region = novelty_detector.ellipsoids
    features = [pipeline.features[index] for index in novelty_detector.feature_indices]
    offset, end = np.array([present.batch.invert_column(feature.column, np.array([0.0, 1])) for feature in features]).T
    scale = end - offset
    means = novelty_detector.mean * scale + offset
    sds = novelty_detector.scale * scale
    covariance = np.linalg.inv(region.whitening @ region.whitening.mT).mean(axis=0) + np.cov(
        region.centers.T, bias=True
    )
    variances, directions = np.linalg.eigh(covariance)
    degenerate_basis = region.axes @ directions[:, variances < _MAX_DEGENERATE_SD**2]

    columns = [*pipeline.inputs, *pipeline.targets]
    conditions = {}
    for direction in degenerate_basis @ degenerate_basis.T:  # each feature axis, projected onto the degenerate subspace
        component_indices = np.flatnonzero(np.abs(direction) > 0.01 * np.abs(direction).max() + 1e-4)
        weights = direction[component_indices] / sds[component_indices]
        names = [features[index].column for index in component_indices]
        if len(set(names) & set(pipeline.inputs)) == len(names) > 1 and np.allclose(weights, weights[0], 0.05, 0):
            total = float(f"{means[component_indices].sum():.4g}")
            text = f"{' + '.join(names)} = {total:g}"
            conditions[text] = Condition(
                f"{text}, as in every training row", 1.0 * np.isin(columns, names), total, True
            )
    return list(conditions.values())
