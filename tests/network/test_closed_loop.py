"""The closed-loop kernel against a NumPy simulation and finite differences."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from psoreg.network.batches import FeatureColumns
from psoreg.network.layout import Layout
from psoreg.network.simulation import Preconditioner, SimulationObjective


def simulate_reference(coordinates, weights, x, row_indices, feedback_features, lag, segment_length):
    first_layer, second_layer, linear = coordinates.to_raw_weights(weights)
    outputs = []
    for position, row_index in enumerate(row_indices):
        if position % segment_length == 0:
            features = np.pad(x, ((0, lag), (0, 0)))
        window = np.append(features[row_index + 1 - coordinates.layout.length : row_index + 1], 1)
        outputs.append(np.tanh(window @ first_layer) @ second_layer + window @ linear)
        features[row_index + lag, feedback_features] = outputs[-1]
    return np.array(outputs)


@settings(max_examples=12)
@given(st.integers(1, 3), st.sampled_from([[2], [0, 2]]), st.integers(1, 2), st.sampled_from([1, 2, 9]))
def test_errors_and_gradient_match_reference(length, feedback_features, lag, segment_length):
    rng = np.random.default_rng(0)
    output_count = len(feedback_features)
    layout = Layout(length=length, features=3, hidden=3, outputs=output_count)
    x = rng.normal(size=(140, 3))
    row_indices = np.arange(5, 140)
    labels = np.where(
        rng.random((len(row_indices), output_count)) < 0.1, np.nan, rng.normal(size=(len(row_indices), output_count))
    )
    transforms = np.eye(layout.input_count + 1) + rng.normal(
        0, 0.1, (2, layout.input_count + 1, layout.input_count + 1)
    )
    coordinates = Preconditioner(layout, *transforms, np.full(output_count, 0.5))
    weights = rng.normal(0, 0.3, layout.weight_count + (layout.input_count + 1) * output_count).astype(np.float32)
    columns = FeatureColumns(x, np.ones(len(x), bool), np.arange(1, len(x) + 1))
    objective = SimulationObjective(
        coordinates, columns, row_indices, labels, (feedback_features, lag), segment_length, 0.01
    )

    def compute_errors(w):
        return simulate_reference(coordinates, w, x, row_indices, feedback_features, lag, segment_length) - labels

    def compute_loss(w):
        return np.nanmean(compute_errors(w) ** 2) / 0.25 + 0.01 * w[: layout.weight_count] @ w[: layout.weight_count]

    assert_allclose(objective.compute_errors(weights), np.nan_to_num(compute_errors(weights)), atol=1e-4)
    error, gradient = objective.compute_gradient(weights)
    assert error == pytest.approx(compute_loss(weights), rel=1e-4)
    for step in 1e-6 * rng.normal(size=(3, len(weights))):
        assert gradient @ step == pytest.approx(
            (compute_loss(weights + step) - compute_loss(weights - step)) / 2, rel=2e-3
        )
