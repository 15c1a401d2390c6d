from itertools import islice
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from psoreg.network.batches import FeatureColumns
from psoreg.network.initialization import INITIALIZERS, init_nguyen_widrow
from psoreg.network.layout import Layout
from psoreg.network.objective import Objective
from psoreg.network.trainers import TRAINERS, TrainerOptions
from psoreg.network.training import train_network
from psoreg.network.updates import append_lbfgs_pair, compute_lbfgs_direction


def make_objective(layout, x, y, decay=0):
    row_indices = np.arange(layout.length - 1, len(x))
    columns = FeatureColumns(x[:, None], np.ones(len(x), bool), np.arange(1, len(x) + 1))
    return Objective(layout, columns, row_indices, y[row_indices, None], decay)


def make_options(epochs, rate=0.05):
    return TrainerOptions(rate, epochs, np.random.default_rng(0))


def run_trainer(algorithm, objective, start, options, validation=None, patience=0):
    steps = TRAINERS[algorithm](objective, start, options)
    return train_network(steps, objective, validation or objective, start, options.epochs, patience)


def make_demo_curve():
    x = np.linspace(-2, 2, 80)
    truth = 1.2 * np.sin(2 * x) + 0.3 * x
    return x, truth, truth + np.random.default_rng(1).normal(0, 0.05, 80)


@pytest.mark.parametrize("algorithm", TRAINERS)
def test_every_trainer_learns_the_demo_curve(algorithm):
    x, truth, noisy = make_demo_curve()
    layout = Layout(1, 1, 6, 1)
    objective = make_objective(layout, x, noisy)
    epochs = 2000 if algorithm in ("gdx", "adam") else 200
    trained = run_trainer(
        algorithm, objective, init_nguyen_widrow(layout, np.random.default_rng(2)), make_options(epochs)
    ).last_checkpoint
    assert layout.weight_count == 19
    assert make_objective(layout, x, truth).compute_mse(trained.weights) < 0.04**2  # below the noise variance, 0.05**2


@pytest.mark.parametrize("start", INITIALIZERS)
@pytest.mark.parametrize("algorithm", TRAINERS)
def test_every_trainer_fits_an_elman_network_to_a_lagged_input(algorithm, start):
    x = np.random.default_rng(0).uniform(-1, 1, 400)
    y = np.roll(x, 2)
    layout = Layout(4, 1, 6, 1, delays=(1,))
    objective = make_objective(layout, x, y)
    weights = INITIALIZERS[start](layout, np.random.default_rng(0))
    assert (
        objective.compute_mse(run_trainer(algorithm, objective, weights, make_options(300)).last_checkpoint.weights)
        < 0.02 * y.var()
    )


@pytest.mark.parametrize("algorithm", ["lm", "scg", "lbfgs"])
def test_with_weight_decay_trainers_reach_the_minimum_that_scipy_finds(algorithm):
    from scipy.optimize import minimize

    x, _, y = make_demo_curve()
    layout = Layout(1, 1, 2, 1)
    objective = make_objective(layout, x, y, decay=0.01)

    def compute_loss(w):
        return np.mean((np.tanh(np.outer(x, w[:2]) + w[2:4]) @ w[4:6] + w[6] - y) ** 2) + 0.01 * w @ w

    checkpoint = run_trainer(
        algorithm, objective, init_nguyen_widrow(layout, np.random.default_rng(0)), make_options(500)
    ).last_checkpoint
    assert compute_loss(checkpoint.weights) == pytest.approx(
        minimize(compute_loss, checkpoint.weights.astype(float)).fun, rel=1e-4
    )


def test_br_prevents_overfitting_of_a_large_network():
    x = np.linspace(-2, 2, 40)
    noisy = np.sin(x) + np.random.default_rng(0).normal(0, 0.3, 40)
    layout = Layout(1, 1, 10, 1)
    objective = make_objective(layout, x, noisy)
    truth = make_objective(layout, x, np.sin(x))
    start = init_nguyen_widrow(layout, np.random.default_rng(0))
    lm_mse, br_mse = (
        truth.compute_mse(run_trainer(name, objective, start, make_options(300)).last_checkpoint.weights)
        for name in ("lm", "br")
    )
    assert br_mse < lm_mse / 2


class QuadraticObjective:
    """E = w²."""

    def compute_gradient(self, weights):
        return float(weights @ weights), 2 * weights


def test_gdx_steps_match_manual_calculation():
    # D = -0.2, so w = 0.8 and the rate grows to 0.105; then D = 0.9 * -0.2 - 0.1 * 0.105 * 1.6 = -0.1968.
    steps = islice(TRAINERS["gdx"](QuadraticObjective(), np.ones(1), make_options(2, rate=0.1)), 2)
    assert_allclose([weights[0] for weights, _ in steps], [0.8, 0.6032])
    # Rates 2 and 1.4 overshoot and are rejected; 0.98 gives 1 - 1.96.
    steps = islice(TRAINERS["gdx"](QuadraticObjective(), np.ones(1), make_options(3, rate=2)), 3)
    assert_allclose([weights[0] for weights, _ in steps], [1, 1, -0.96])


def test_lbfgs_direction_matches_the_dense_bfgs_update():
    rng = np.random.default_rng(0)
    steps = rng.normal(size=(5, 6))
    changes = steps * rng.uniform(1, 3, 6)
    gradient = rng.normal(size=6)
    inverse = np.eye(6) * (steps[-1] @ changes[-1]) / (changes[-1] @ changes[-1])
    for step, change in zip(steps[2:], changes[2:], strict=True):
        left = np.eye(6) - np.outer(step, change) / (step @ change)
        inverse = left @ inverse @ left.T + np.outer(step, step) / (step @ change)
    pairs = np.empty((3, 2, 6), np.float32)
    curvatures = np.empty(3, np.float32)
    pair_count = 0
    zero, direction = np.zeros((2, 6), np.float32)
    for step, change in zip(np.float32(steps), np.float32(changes), strict=True):
        pair_count = append_lbfgs_pair(step, zero, change, zero, pairs, curvatures, pair_count)
        pair_count = append_lbfgs_pair(
            step, zero, -change, zero, pairs, curvatures, pair_count
        )  # negative curvature is skipped
    slope = compute_lbfgs_direction(np.float32(gradient), pairs, curvatures, pair_count, direction)
    assert_allclose(direction, -inverse @ gradient, rtol=1e-4)
    assert (pair_count, slope) == (5, pytest.approx(-gradient @ inverse @ gradient, rel=1e-4))


@pytest.mark.parametrize(
    "best_epoch, converged_epoch, last_epoch, expected_reason",
    [(5, 999, 61, "patience"), (120, 999, 303, "patience"), (999, 100, 203, "convergence"), (999, 999, 400, "epochs")],
)
def test_auto_patience_grows_with_best_epoch_and_stops_on_convergence(
    best_epoch, converged_epoch, last_epoch, expected_reason
):
    # Validation is measured at epochs 3, 6, 9, 13, 19, 28, 41, 61, 91, 136, 203, 303 and 400.
    training = SimpleNamespace(
        compute_mse=lambda epoch: 1 / (1 + min(epoch, converged_epoch)), compute_penalty=lambda epoch: (0, None)
    )
    validation = SimpleNamespace(compute_mse=lambda epoch: 1 + abs(epoch - best_epoch))
    steps = ((epoch, training.compute_mse(epoch)) for epoch in range(1, 999))
    trained = train_network(steps, training, validation, 0, 400, "auto")
    assert (trained.last_checkpoint.epoch, trained.stopped_by) == (last_epoch, expected_reason)


def test_early_stopping_waits_for_its_patience_and_keeps_the_best_weights():
    x, _, y = make_demo_curve()
    layout = Layout(1, 1, 20, 1)
    noisy = y + np.random.default_rng(3).normal(0, 0.5, 80)
    objective = make_objective(layout, x[::2], noisy[::2])
    validation = make_objective(layout, x[1::2], noisy[1::2])
    trained = run_trainer(
        "lm", objective, init_nguyen_widrow(layout, np.random.default_rng(0)), make_options(200), validation, 6
    )
    best = min(trained.checkpoints, key=lambda checkpoint: checkpoint.validation_mse)
    assert (trained.stopped_by, trained.last_checkpoint.epoch) == ("patience", best.epoch + 6)
    assert validation.compute_mse(best.weights) == best.validation_mse


def test_divergence_is_reported():
    x, _, y = make_demo_curve()
    layout = Layout(1, 1, 6, 1)
    objective = make_objective(layout, x, y)
    start = init_nguyen_widrow(layout, np.random.default_rng(0))
    assert run_trainer("adam", objective, start, make_options(50, rate=1e5)).stopped_by == "divergence"


def test_nguyen_widrow_lengths_and_biases():
    layout = Layout(1, 3, 8, 1)
    first_layer = layout.split_layers(init_nguyen_widrow(layout, np.random.default_rng(0)))[0]
    assert_allclose(np.linalg.norm(first_layer[:-1], axis=0), 1.4, rtol=1e-6)
    assert_allclose(np.abs(first_layer[-1]), np.abs(np.linspace(-1.4, 1.4, 8)), rtol=1e-6)
