"""Huber's loss against SciPy's, and its gradient against finite differences."""

import numpy as np
from numpy.testing import assert_allclose
from scipy.optimize import approx_fprime
from scipy.special import huber

from psoreg.network.batches import FeatureColumns
from psoreg.network.layout import Layout
from psoreg.network.objective import Objective
from psoreg.network.reference import forward


def test_objective_with_huber_delta_matches_huber_loss():
    rng = np.random.default_rng(0)
    layout = Layout(length=1, features=3, hidden=4, outputs=2)
    x = rng.normal(size=(90, 3))
    labels = rng.standard_t(2, (90, 2))
    weights = rng.normal(0, 0.4, layout.weight_count)
    labels[::7, 1] = np.nan

    def compute_loss(weights):
        return 2 * np.nanmean(huber(0.8, forward(layout, weights, x[:, None]) - labels))

    columns = FeatureColumns(x, np.ones(90, bool), np.ones(90, int))
    error, gradient = Objective(layout, columns, np.arange(90), labels, huber_delta=0.8).compute_gradient(
        weights.astype(np.float32)
    )
    assert_allclose(error, compute_loss(weights), rtol=1e-4)
    assert_allclose(gradient, approx_fprime(weights, compute_loss), atol=1e-4)
