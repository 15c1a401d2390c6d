"""The gated network of a direct forecast, and its training."""

from dataclasses import astuple

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import approx_fprime
from scipy.special import huber

from psoreg.network.gated import GatedLayout, run_layers
from psoreg.network.gated_training import GatedSamples, compute_gradient, initialize_weights, train_network


def test_gradient_matches_finite_differences():
    rng = np.random.default_rng(0)
    layout = GatedLayout(input_count=3, hidden=4, step_count=5, component_count=2)
    weights = rng.normal(size=layout.weight_count)
    batch = GatedSamples(rng.normal(size=(9, 3)), rng.normal(size=(9, 2, 5)), *rng.random((2, 9, 5)))

    def compute_huber_loss(weights):
        outputs = run_layers(layout.split_layers(weights), batch.inputs, batch.components)[0]
        return np.sum(batch.label_weights * huber(2, outputs - batch.labels) / 2)

    gradient = np.zeros_like(weights)
    compute_gradient(layout.split_layers(weights), batch, 2, layout.split_layers(gradient))
    assert_allclose(gradient, approx_fprime(weights, compute_huber_loss, 1e-7), atol=1e-4)


@pytest.mark.parametrize(("huber_delta", "expected"), [(0.02, np.log(2)), (100, 1)])
def test_huber_delta_selects_the_median_or_the_mean_and_masked_labels_are_ignored(huber_delta, expected):
    rng = np.random.default_rng(0)
    layout = GatedLayout(input_count=1, hidden=8, step_count=2, component_count=1)
    is_used = rng.random((5000, 2)) < 0.7
    labels = np.where(is_used, rng.exponential(size=is_used.shape), 50)
    samples = GatedSamples(np.ones((5000, 1)), np.zeros((5000, 1, 2)), labels, 1.0 * is_used)
    options = {"update_count": 400, "weight_decay": 0, "huber_delta": huber_delta}
    weights = train_network(layout, samples, initialize_weights(layout, rng), rng, **options)
    outputs = run_layers(layout.split_layers(weights), *astuple(samples)[:2])[0]
    assert_allclose(outputs[0], expected, atol=0.07)
