"""The state-space kernel and its trainer against NumPy, finite differences, PyTorch and a known plant."""

from itertools import islice

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.signal import lfilter

from psoreg.network.sequences import Sequences
from psoreg.network.shooting import (
    Linearization,
    ShootingProblem,
    compute_stability_barrier,
    initialize_network,
    simulate_sequences,
)
from psoreg.network.state_space import Transition

BOUNDS = np.array([0, 1, 9, 30])


def make_problem(state_count, hidden_count, target_count):
    rng = np.random.default_rng(state_count)
    labels = np.where(rng.random((30, target_count)) < 0.2, np.nan, rng.normal(size=(30, target_count)))
    sequences = Sequences(np.arange(30), rng.normal(size=(30, 2)), labels, BOUNDS)
    transition = Transition(
        rng.normal(0, 0.5, (state_count + 3, hidden_count)),
        rng.normal(0, 0.2, (state_count + 3 + hidden_count, state_count + target_count)),
    )
    return transition, sequences, rng.normal(size=(3, state_count))


def simulate_reference(transition, sequences, initial_states):
    outputs = []
    for state, start, end in zip(initial_states, BOUNDS[:-1], BOUNDS[1:], strict=True):
        for inputs in sequences.inputs[start:end]:
            state, output = np.split(transition.evaluate(state, np.append(inputs, 1)), [len(state)])
            outputs.append(output)
    return np.array(outputs) - sequences.labels


@pytest.mark.parametrize("sizes", [(1, 1, 1), (3, 5, 2), (6, 7, 1)])
def test_errors_and_normal_equations_match_finite_differences(sizes):
    transition, sequences, initial_states = make_problem(*sizes)
    simulation = simulate_sequences(transition, sequences, initial_states)
    assert_allclose(simulation.errors, simulate_reference(transition, sequences, initial_states), atol=1e-12)

    columns = []
    for array in (transition.hidden_weights, transition.output_weights.T, initial_states):
        for index in np.ndindex(array.shape):
            array[index] += 1e-7
            columns.append(
                (simulate_sequences(transition, sequences, initial_states).errors - simulation.errors) / 1e-7
            )
            array[index] -= 1e-7
    jacobian = np.nan_to_num(np.reshape(columns, (len(columns), -1))).T
    by_weights, by_states = np.split(jacobian, [-initial_states.size], axis=1)
    linearization = Linearization(transition, BOUNDS, simulation)
    gradient = np.append(*linearization.multiply_transposed(simulation.errors))
    assert_allclose(gradient, np.nan_to_num(simulation.errors).ravel() @ jacobian, rtol=1e-3, atol=1e-3)
    assert_allclose(linearization.weight_block, by_weights.T @ by_weights, rtol=1e-3, atol=1e-3)
    assert_allclose(np.vstack(linearization.coupling_blocks), by_states.T @ by_weights, rtol=1e-3, atol=1e-3)
    assert_allclose(linearization.state_blocks[-1], (by_states.T @ by_states)[-sizes[0] :, -sizes[0] :], atol=1e-3)


def test_gradient_matches_pytorch():
    torch = pytest.importorskip("torch")
    transition, sequences, initial_states = make_problem(3, 5, 2)
    tensors = [torch.tensor(array, requires_grad=True) for array in (*transition, initial_states)]
    outputs = []
    for state, start, end in zip(tensors[2], BOUNDS[:-1], BOUNDS[1:], strict=True):
        for inputs in sequences.inputs[start:end]:
            sources = torch.cat([state, torch.tensor(np.append(inputs, 1))])
            state, output = (torch.cat([sources, torch.tanh(sources @ tensors[0])]) @ tensors[1]).split([3, 2])
            outputs.append(output)
    errors = (torch.stack(outputs) - torch.tensor(sequences.labels))[~np.isnan(sequences.labels)]
    (errors.square().sum() / 2).backward()
    expected = np.concatenate([tensors[0].grad.ravel(), tensors[1].grad.T.ravel(), tensors[2].grad.ravel()])
    simulation = simulate_sequences(transition, sequences, initial_states)
    actual = np.append(*Linearization(transition, BOUNDS, simulation).multiply_transposed(simulation.errors))
    assert_allclose(actual, expected, rtol=1e-4, atol=1e-4)


def test_stability_barrier_matches_its_series_and_finite_differences():
    matrix = np.array([[0.5, 0.7], [-0.4, 0.8]])
    barrier, gradient = compute_stability_barrier(matrix)
    assert barrier == pytest.approx(np.log(sum(np.sum(np.linalg.matrix_power(matrix, k) ** 2) for k in range(300))))
    step = 1e-7 * np.array([[1, -2], [3, 0.5]])
    assert compute_stability_barrier(matrix + step)[0] - barrier == pytest.approx(np.sum(gradient * step), rel=1e-4)
    assert compute_stability_barrier(1.3 * matrix)[0] == np.inf


def train_on_filter(denominator):
    """Return the MSE and the poles of a network that is fitted to a simulated linear plant."""
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(400, 1))
    labels = lfilter([0, 1], denominator, inputs, axis=0)
    sequences = Sequences(
        np.arange(400), inputs, labels / labels.std() + rng.normal(0, 0.01, (400, 1)), np.array([0, 400])
    )
    parameterization, parameters, states = initialize_network(sequences, 2, 2, np.array([False]), rng)
    segments = sequences.cut_segments(50)
    problem = ShootingProblem(parameterization, segments, states[segments.bounds[:-1]], 0.01)
    iterates = list(islice(problem.iterate_steps(parameters), 15))
    assert (np.diff([iterate.loss for iterate in iterates]) < 0).all()
    transition = parameterization.to_transition(iterates[-1].parameters)
    return iterates[-1].mse, np.linalg.eigvals(transition.output_weights[:2, :2])


def test_training_reaches_the_noise_and_the_poles_of_a_resonant_plant():
    mse, poles = train_on_filter([1, -1.5, 0.8])
    assert mse < 1.2e-4
    assert_allclose(np.sort(poles), np.sort(np.roots([1, -1.5, 0.8])), atol=0.02)


def test_poles_stay_inside_the_unit_circle_for_an_unstable_plant():
    assert np.abs(train_on_filter([1, -1.01])[1]).max() < 1


@pytest.mark.parametrize("overlap", [1, 3])
def test_segments_stay_within_their_runs_and_cover_all_rows(overlap):
    segments = make_problem(1, 1, 1)[1].cut_segments(6, overlap)
    assert set(segments.rows) == set(range(30))
    assert np.bincount(segments.rows).max() == overlap
    for rows in np.split(segments.rows, segments.bounds[1:-1]):
        assert len(rows) <= 6
        assert (np.diff(rows) == 1).all()
        assert not set(rows[1:]) & set(BOUNDS)
