"""The compiled kernel against the NumPy forward pass, finite differences and PyTorch."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from psoreg.fitting.prewhitening import Prewhitener
from psoreg.network.batches import FeatureColumns
from psoreg.network.kernels import FORWARD, GRADIENT, JACOBIAN, run_sweep
from psoreg.network.layout import Layout
from psoreg.network.objective import DriftingObjective, Objective
from psoreg.network.reference import forward
from psoreg.network.wiring import build_wiring

layouts = st.builds(
    Layout,
    length=st.integers(1, 14),
    features=st.integers(1, 3),
    hidden=st.integers(1, 6),
    outputs=st.sampled_from([1, 2, 5]),
    hidden2=st.sampled_from([0, 1, 5]),
    delays=st.sampled_from([(), (1,), (1, 2), (3,), (1, 20)]),
    activation=st.sampled_from(["tanh", "logistic", "relu"]),
    output=st.sampled_from(["linear", "logistic"]),
)


def make_columns(x):
    return FeatureColumns(x, np.ones(len(x), bool), np.arange(1, len(x) + 1))


def make_case(layout, row_count=90, row_fraction=1.0):
    """Return random features, row indices, labels (some NaN) and weights."""
    rng = np.random.default_rng(layout.weight_count)
    x = rng.normal(size=(row_count + layout.length - 1, layout.features))
    row_indices = np.sort(
        rng.choice(np.arange(layout.length - 1, len(x)), max(1, int(row_fraction * row_count)), replace=False)
    )
    labels = rng.normal(size=(len(row_indices), layout.outputs))
    labels[1:][rng.random(labels[1:].shape) < 0.2] = np.nan
    return x, row_indices, labels, rng.normal(0, 0.4, layout.weight_count).astype(np.float32)


def extract_windows(x, row_indices, length):
    return x[row_indices[:, None] + np.arange(1 - length, 1)]


def compute_finite_differences(function, weights):
    return np.array(
        [(function(weights + step) - function(weights - step)) / 2e-7 for step in 1e-7 * np.eye(len(weights))]
    )


@given(layouts, st.sampled_from([1, 64, 65, 200]), st.sampled_from([1.0, 0.3]))
def test_outputs_match_numpy(layout, row_count, row_fraction):
    x, row_indices, labels, weights = make_case(layout, row_count, row_fraction)
    expected = forward(layout, weights, extract_windows(x, row_indices, layout.length)) - labels
    objective = Objective(layout, make_columns(x), row_indices, labels)
    assert_allclose(objective.compute_errors(weights), np.nan_to_num(expected), rtol=1e-4, atol=1e-5)
    assert objective.compute_mse(weights) == pytest.approx(np.nanmean(expected**2), rel=1e-4)


@given(layouts, st.sampled_from([0, 0.01]), st.sampled_from([1.0, 0.3]))
def test_gradient_matches_finite_differences(layout, decay, row_fraction):
    x, row_indices, labels, weights = make_case(layout, row_fraction=row_fraction)

    def compute_loss(w):
        return (
            np.nanmean((forward(layout, w, extract_windows(x, row_indices, layout.length)) - labels) ** 2)
            + decay * w @ w
        )

    error, gradient = Objective(layout, make_columns(x), row_indices, labels, decay).compute_gradient(weights)
    assert error == pytest.approx(compute_loss(weights), rel=1e-4)
    assert_allclose(gradient, compute_finite_differences(compute_loss, weights), rtol=1e-3, atol=1e-4)


@given(layouts)
def test_normal_equations_match_finite_differences(layout):
    x, row_indices, labels, weights = make_case(layout)
    has_label = np.isfinite(labels)

    def compute_outputs(w):
        return forward(layout, w, extract_windows(x, row_indices, layout.length))[has_label]

    jacobian_transposed = compute_finite_differences(compute_outputs, weights) / np.sqrt(has_label.sum())
    objective = Objective(layout, make_columns(x), row_indices, labels)
    gauss_newton_matrix, right_hand_side = objective.compute_normal_equations(weights)
    assert_allclose(gauss_newton_matrix, jacobian_transposed @ jacobian_transposed.T, rtol=1e-3, atol=1e-4)
    assert_allclose(
        right_hand_side,
        jacobian_transposed @ (labels[has_label] - compute_outputs(weights)) / np.sqrt(has_label.sum()),
        rtol=1e-3,
        atol=1e-4,
    )


def test_sparse_penalty_matches_its_formula_and_finite_differences():
    layout = Layout(1, 2, 3, 1)
    x, row_indices, labels, weights = make_case(layout)
    decay_factors = np.array([1] * 6 + [0.01] * 3 + [1] * 3 + [0.01])

    def compute_loss(w):
        penalty = 0.5 * 0.1 * decay_factors @ np.log1p(w**2 / 0.1)
        return np.nanmean((forward(layout, w, x[:, None]) - labels) ** 2) + penalty

    error, gradient = Objective(layout, make_columns(x), row_indices, labels, 0.5, sparse=True).compute_gradient(
        weights
    )
    assert error == pytest.approx(compute_loss(weights), rel=1e-5)
    assert_allclose(gradient, compute_finite_differences(compute_loss, weights), atol=1e-5)


def test_chunk_keeps_state_but_resets_after_held_out_rows_and_gaps():
    layout = Layout(3, 2, 4, 1, hidden2=3, delays=(1, 2))
    rng = np.random.default_rng(0)
    x = rng.normal(size=(24, 2))
    weights = rng.normal(0, 0.5, layout.weight_count).astype(np.float32)
    has_label = np.arange(24) != 4
    depth = np.r_[1:17, 1:9]  # a gap before row 16
    row_indices = np.array([2, 3, 5, 6, 7, 9, 10, 18, 19])  # 4 has no label and is passed through; 8 is held out
    pass_lengths = [3, 4, 6, 3, 4, 3, 4, 3, 4]
    labels = rng.normal(size=(len(row_indices), 1))

    def compute_loss(w):
        pass_layouts = (Layout(n, 2, 4, 1, hidden2=3, delays=(1, 2)) for n in pass_lengths)
        outputs = [
            forward(pass_layout, w, x[None, t + 1 - pass_layout.length : t + 1])[0]
            for pass_layout, t in zip(pass_layouts, row_indices, strict=True)
        ]
        return np.mean((outputs - labels) ** 2)

    objective = Objective(layout, FeatureColumns(x, has_label, depth), row_indices, labels, chunk_size=4)
    error, gradient = objective.compute_gradient(weights)
    assert error == pytest.approx(compute_loss(weights), rel=1e-5)
    assert_allclose(gradient, compute_finite_differences(compute_loss, weights), atol=1e-5)


def test_elman_matches_pytorch():
    torch = pytest.importorskip("torch", reason="PyTorch comes with the dev extra")
    layout = Layout(9, 3, 7, 2, delays=(1,))
    x, row_indices, labels, weights = make_case(layout)
    labels = np.nan_to_num(labels)
    rnn = torch.nn.RNN(3, 7, batch_first=True)
    head = torch.nn.Linear(7, 2)
    torch_parameters = [rnn.weight_ih_l0, rnn.weight_hh_l0, rnn.bias_ih_l0, head.weight, head.bias]
    first_layer, output_layer = layout.split_layers(weights)
    for parameter, layer_weights in zip(
        torch_parameters,
        [first_layer[:3].T, first_layer[3:-1].T, first_layer[-1], output_layer[:-1].T, output_layer[-1]],
        strict=True,
    ):
        parameter.data = torch.tensor(layer_weights.copy())
    rnn.bias_hh_l0.data.zero_()
    outputs = head(rnn(torch.tensor(extract_windows(x, row_indices, 9), dtype=torch.float32))[0][:, -1])
    ((outputs - torch.tensor(labels)) ** 2).mean().backward()

    assert_allclose(forward(layout, weights, extract_windows(x, row_indices, 9)), outputs.detach(), atol=1e-5)
    gradient = Objective(layout, make_columns(x), row_indices, labels).compute_gradient(weights)[1]
    assert_allclose(
        gradient, np.concatenate([parameter.grad.numpy().T.ravel() for parameter in torch_parameters]), atol=1e-5
    )


def test_tanh_has_float32_precision():
    x = np.r_[np.linspace(-12, 12, 5001), 1e12, -1e12][:, None]
    objective = Objective(Layout(1, 1, 1, 1), make_columns(x), np.arange(len(x)), np.zeros_like(x))
    assert_allclose(objective.compute_errors(np.float32([1, 0, 1, 0])), np.tanh(x), atol=5e-7)


@pytest.mark.parametrize("activation", ["tanh", "logistic", "relu"])
def test_nan_weight_gives_nan_error_and_does_not_affect_later_calls(activation):
    layout = Layout(4, 2, 3, 1, delays=(1,), activation=activation)
    x, row_indices, labels, weights = make_case(layout)
    objective = Objective(layout, make_columns(x), row_indices, labels)
    expected_gradient = objective.compute_gradient(weights)[1]
    assert np.isnan(objective.compute_gradient(np.r_[np.nan, weights[1:]].astype(np.float32))[0])
    assert (objective.compute_gradient(weights)[1] == expected_gradient).all()


def test_weights_are_in_matlab_order():
    w1 = np.array([[1, 2], [3, 4], [5, 6]]) / 10
    b1 = np.array([0.1, 0.2, 0.3])
    w2 = np.array([[1, -2, 3]])
    b2 = [0.5]
    flat = np.concatenate([w1.ravel("F"), b1, w2.ravel("F"), b2])
    x = np.array([0.7, -0.2])
    assert_allclose(forward(Layout(1, 2, 3, 1), flat, x[None, None])[0], w2 @ np.tanh(w1 @ x + b1) + b2)


@given(layouts, st.sampled_from([1, 47, 65]), st.sampled_from([1, 3]), st.sampled_from([1.0, 0.3]))
def test_kernel_has_no_out_of_bounds_access(layout, row_count, chunk, row_fraction):
    """The kernel uses raw pointers. Each array is padded with NaN, which exposes an out-of-bounds read or write."""
    x, row_indices, labels, weights = make_case(layout, row_count, row_fraction)
    batch, _ = make_columns(x).build_batch(layout, row_indices, labels, chunk)
    tiles = np.arange(len(batch.starts))
    guards = []

    def pad_with_nan(array):
        if not isinstance(array, np.ndarray) or array.dtype != np.float32:
            return array
        padded = np.pad(array, 4096, constant_values=np.nan)
        guards.extend([padded[:4096], padded[-4096:]])
        return padded[4096:-4096]

    modes = {FORWARD: 1, GRADIENT: layout.weight_count} | (
        {JACOBIAN: layout.weight_count * len(batch.y)} if chunk == 1 else {}
    )
    for mode, size in modes.items():
        wiring = build_wiring(layout, batch.steps)
        expected = np.zeros(size, np.float32)
        total = run_sweep(wiring, batch, weights, tiles, mode, expected)
        actual = pad_with_nan(np.zeros(size, np.float32))
        padded_arguments = [type(argument)(*map(pad_with_nan, argument)) for argument in (wiring, batch)]
        assert run_sweep(*padded_arguments, pad_with_nan(weights), tiles, mode, actual) == total
        assert np.array_equal(actual, expected)
    assert np.isnan(guards).all()


@given(layouts)
def test_drifting_objective_matches_whitened_errors(layout):
    x, row_indices, labels, weights = make_case(layout, row_fraction=0.6)
    drift = Prewhitener(0.8, 1)
    objective = DriftingObjective(layout, make_columns(x), row_indices, labels)
    objective.ar_coefficients = drift.get_row_coefficients(row_indices)
    objective.initial_error_scale = 0.6

    def compute_loss(w):
        errors = np.nan_to_num(forward(layout, w, extract_windows(x, row_indices, layout.length)) - labels)
        return np.sum(drift.whiten_values(errors, row_indices) ** 2) / np.isfinite(labels).sum()

    error, gradient = objective.compute_gradient(weights)
    assert error == pytest.approx(compute_loss(weights), rel=1e-4) == objective.compute_mse(weights)
    assert_allclose(gradient, compute_finite_differences(compute_loss, weights), rtol=1e-3, atol=1e-4)
