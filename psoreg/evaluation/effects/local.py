"""Accumulated local effects (Apley and Zhu 2020). Each row is perturbed locally, so it stays in distribution."""

from itertools import pairwise

import numpy as np

from psoreg.evaluation.effects.probe import Effect, Probe, compute_spread
from psoreg.evaluation.effects.responses import shift_responses

_BIN_COUNT = 16
_MAX_LABEL_COUNT = 30


def compute_curve_effect(probe: Probe, name: str, row_count: int) -> Effect:
    """Set input `name` to both edges of each row's bin, and accumulate the changes in prediction over the bins."""
    values = probe.get_input_values(name, probe.rows)
    quantiles = np.quantile(values, np.linspace(0, 1, _BIN_COUNT + 1), method="inverted_cdf")
    edges = np.unique(np.append(quantiles, np.quantile(values, [0.01, 0.99], method="inverted_cdf")))
    bin_masks = [(low <= values) & (values <= high) for low, high in pairwise(edges)]
    rows_per_bin = max(8, row_count // len(bin_masks))
    row_indices = np.concatenate([probe.sample_rows(probe.rows[mask], rows_per_bin) for mask in bin_masks])
    predictions = []
    for bin_edges in (edges[:-1], edges[1:]):
        changed_windows = probe.get_windows(row_indices)
        encoded = probe.encode_input(name, bin_edges.repeat(rows_per_bin), row_indices)
        changed_windows[:, -1, probe.find_features(name)] = encoded[:, None]
        shift_responses(probe, changed_windows, row_indices, name, encoded)
        predictions.append(
            probe.predict(changed_windows, row_indices).reshape(-1, len(bin_masks), rows_per_bin, probe.target_count)
        )
    changes = predictions[1] - predictions[0]  # [variants, bins, rows, targets]
    slopes = changes / np.diff(edges)[:, None, None]

    bin_fractions = (bin_masks / np.sum(bin_masks, axis=0)).mean(axis=1)  # a row on an edge counts half on either side
    origin_index = int(np.searchsorted(edges, np.median(values)))
    curves = _accumulate_changes(changes.mean(axis=2), origin_index)
    band = _accumulate_changes(compute_spread(changes[0], axis=1), origin_index)
    curve_means = np.array([np.interp(values, edges, curve).mean() for curve in curves[0].T])
    offset = probe.get_predictions(probe.rows).mean(axis=0) - curve_means
    resampled_indices = probe.rng.choice(len(row_indices), 1000, p=bin_fractions.repeat(rows_per_bin) / rows_per_bin)
    gains = np.einsum("b,vbt->vt", bin_fractions, slopes.mean(axis=2))
    local_gains = slopes[0].reshape(len(row_indices), -1)[resampled_indices]
    return Effect(edges.tolist(), curves + offset, np.sort(band, axis=0) + offset, gains, local_gains)


def _accumulate_changes(changes: np.ndarray, origin_index: int) -> np.ndarray:
    """Accumulate `changes` [any, bins, targets] to values at the bin edges, with 0 at edge `origin_index`."""
    sums = np.pad(changes, ((0, 0), (1, 0), (0, 0))).cumsum(axis=1)
    return sums - sums[:, origin_index, None]


def compute_label_effect(probe: Probe, name: str, row_count: int, steady_state_matrix: np.ndarray) -> Effect:
    """Swap each label with the most frequent one, in rows that have either.

    `steady_state_matrix` [targets, targets] maps a one-step change to the steady-state change under feedback.
    """
    features = probe.model.features
    feature_indices = probe.find_features(name)
    categories = np.array([features[index].category for index in feature_indices])
    known_labels = probe.signals.inputs[name].categories or []
    label_features = {label: feature_indices[list(categories).index(label)] for label in dict.fromkeys(categories)}
    rows_by_label = {
        label: probe.rows[probe.features[probe.rows, index] == 1] for label, index in label_features.items()
    }
    labels = [label for label, row_indices in rows_by_label.items() if len(row_indices)][:_MAX_LABEL_COUNT]
    rows_per_label = max(4, row_count // len(labels) // 2)
    row_indices = np.concatenate(
        [
            probe.sample_rows(rows_by_label[sampled_label], rows_per_label)
            for label in labels
            for sampled_label in (label, labels[0])
        ]
    )
    predictions = []
    for assigned_labels in (labels[:1] * len(labels), labels):
        changed_windows = probe.get_windows(row_indices)
        one_hot = np.repeat(assigned_labels, 2 * rows_per_label)[:, None] == categories
        changed_windows[:, :, feature_indices] = one_hot[:, None]
        label_indices = np.repeat([known_labels.index(label) for label in assigned_labels], 2 * rows_per_label)
        shift_responses(probe, changed_windows, row_indices, name, label_indices)
        first_step = probe.predict(changed_windows, row_indices)[..., : probe.target_count]
        predictions.append(first_step.reshape(-1, len(labels), 2 * rows_per_label, probe.target_count))
    changes = (predictions[1] - predictions[0]) @ steady_state_matrix.T
    offset = probe.get_predictions(rows_by_label[labels[0]]).mean(axis=0)
    curves = changes.mean(axis=2)
    band = compute_spread(changes[0], axis=1)
    undefined_gains = np.full((len(curves), probe.target_count), np.nan)
    return Effect([str(label) for label in labels], curves + offset, band + offset, undefined_gains, undefined_gains)
