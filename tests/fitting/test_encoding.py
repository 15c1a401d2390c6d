"""Piecewise-linear encoding, against NumPy's interpolation and finite differences."""

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose

from psoreg.network.encoding import PiecewiseEncoder
from psoreg.network.ensemble import Ensemble, Member
from psoreg.network.layout import Layout
from psoreg.network.slopes import compute_input_jacobian


def test_ramps_run_between_quantiles_and_skip_indicators():
    features = np.column_stack([np.arange(81) % 2, np.arange(81.0) ** 2])
    encoded = PiecewiseEncoder.fit(features).encode_features(features)
    knots = np.arange(0, 81, 10) ** 2
    expected = [np.interp(features[:, 1], knots[index : index + 2], [-0.5, 0.5]) for index in range(8)]
    assert_allclose(encoded, np.column_stack([features, *expected]), atol=1e-12)
    assert PiecewiseEncoder.fit(features[:, :1]) is None


def test_jacobian_matches_finite_differences():
    rng = np.random.default_rng(0)
    encoder = PiecewiseEncoder.fit(rng.normal(size=(200, 2)))
    layout = Layout(length=2, features=2 + encoder.ramp_count, hidden=3, outputs=1)
    member = Member(layout=layout, weights=rng.normal(0, 0.3, layout.weight_count), encoder=encoder)
    ensemble = Ensemble.model_validate_json(Ensemble(members=[member]).model_dump_json())
    windows = rng.normal(size=(20, 2, 2))
    direction = rng.normal(size=(2, 2))
    jacobian = compute_input_jacobian(layout, member.weights, member.encode_windows(windows), 1)
    expected = (ensemble.evaluate(windows + 1e-7 * direction)[0] - ensemble.evaluate(windows)[0]) / 1e-7
    assert_allclose(np.sum(encoder.backpropagate(jacobian, windows) * direction, axis=(2, 3)), expected, atol=1e-5)


def test_search_selects_encoding_for_zigzag_target(make_fit):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 8, (400, 2))
    y = np.abs(x % 2 - 1).sum(axis=1) + 0.02 * rng.normal(size=400)
    fit_result = make_fit(pd.DataFrame({"a": x[:, 0], "b": x[:, 1], "y": y}), logarithm=False)
    assert fit_result.selected_settings["network.encoding"] == "piecewise"


def test_default_search_makes_ten_moves(make_plan_and_dataset):
    plan, _ = make_plan_and_dataset(pd.DataFrame(np.random.default_rng(0).normal(size=(300, 4))).add_prefix("x"))
    assert plan.iteration_count == 10
