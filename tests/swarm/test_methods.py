"""Each step is calculated manually on the scale -1..1, or 0..1 for the two evolutionary methods."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from psoreg.config.search import METHODS, SwarmRules
from psoreg.swarm.methods import create_optimizer

RULES = SwarmRules((0.9, 0.4), 1.5, 1.5, 0.3, "zero", "bounce", False, False)


class ScriptedGenerator:
    """A mock random generator that returns the next of `draws` on each call."""

    def __init__(self, *draws):
        self.draws = list(draws)

    def random(self, shape):
        return np.broadcast_to(self.draws.pop(0), shape)

    standard_normal = random

    def integers(self, high, size):
        return self.random(size)


def run_step(method, positions, losses, *draws, centred=True):
    positions = np.array(positions, float).reshape(len(losses), -1)
    population = create_optimizer(method, positions.shape[1], len(losses), 4, RULES, np.random.default_rng(0))
    population.positions = (positions + 1) / 2 if centred else positions
    population._rng = ScriptedGenerator(*draws)
    population.tell(np.array(losses, float))
    assert not population._rng.draws
    return (2 * population.ask() - 1 if centred else population.ask()).squeeze()


def stack_draws(*values):
    return np.reshape(values, (-1, 1, 1))


def test_a_genetic_step():
    # Indices 0, 1, 2 hold 0.4, 0.8, 0.2. The first parent is the best of indices 0 and 2, the second of 2 and 1.
    tournaments = np.array([[0, 2], [2, 1]])[..., None]
    actual = run_step(
        "ga", [[0.2, 0.2], [0.4, 0.4], [0.8, 0.8]], [3, 1, 2], tournaments, 0.6, [0.9, 0.1], -1, centred=False
    )
    # 0.4 + (2 * 0.6 - 0.5) * (0.8 - 0.4) = 0.68, and the second gene mutates by -1 * 0.2.
    assert_allclose(actual, [[0.68, 0.48]] * 3)


def test_a_differential_step():
    positions = [[0.2, 0.1, 0.3], [0.4, 0.5, 0.6], [0.6, 0.3, 0.7]]
    actual = run_step("de", positions, [3, 1, 2], 2, 0, [0.1, 0.9, 0.9], 1, centred=False)
    # The best plus 0.5 * (third - first) is 0.6, 0.6, 0.8. One crossover is random and one is forced.
    assert_allclose(actual, [[0.6, 0.6, 0.3], [0.6, 0.6, 0.6], [0.6, 0.6, 0.7]])


def test_a_grey_wolf_step():
    actual = run_step("gwo", [0.2, -0.4, 0.8, 0.0], [1, 2, 3, 4], stack_draws(0.625, 0.25)[..., None])
    # A = 0.5 and C = 0.5. The leaders' mean is 0.2, and C times them is 0.1, -0.2 and 0.4.
    distances = np.array([0.1 + 0.4 + 0.2, 0.5 + 0.2 + 0.8, 0.7 + 1.0 + 0.4, 0.1 + 0.2 + 0.4])
    assert_allclose(actual, 0.2 - 0.5 * distances / 3)


def test_a_whale_step():
    draws = np.array([[0.625, 0.875, 0.5], [0.25] * 3, [0.75] * 3, [0.1, 0.1, 0.9]])[..., None]
    actual = run_step("woa", [0.2, -0.4, 0.6], [1, 2, 3], draws, 2)
    # A = 0.5 encircles the best, A = 1.5 moves to the third whale, and the third spirals with l = 0.5.
    assert_allclose(actual, [0.2 - 0.5 * abs(0.1 - 0.2), 0.6 - 1.5 * abs(0.3 + 0.4), 0.2 - 0.4 * np.exp(0.5)])


@pytest.mark.parametrize(
    "scout_draw, alarm, expected",
    [
        (0.9, 0.1, [0.2 * np.exp(-1 / 2), 0.2 - 0.6, 0.3 * np.exp(0.2 / 9), 0.3]),
        (0.9, 0.9, [0.2 + 0.3, 0.2 - 0.6, 0.3 * np.exp(0.2 / 9), 0.3]),
        (0.1, 0.1, [0.2 + 0.5 * 0.6 / 3, 0.2 - 0.5 * 0.6, 0.2 - 0.5 * 0.4, 0.2 - 0.5 * 0.6]),
    ],
)
def test_a_sparrow_step(scout_draw, alarm, expected):
    """A producer, a scrounger and the worse half; then the same above the safety threshold; then all as scouts."""
    actual = run_step(
        "ssa", [0.2, -0.4, 0.6, 0.8], [1, 2, 3, 4], stack_draws(0.5, 0.75, scout_draw), 0.3, 0.1, alarm, -0.5
    )
    assert_allclose(actual, expected, atol=1e-12)


def find_minimum(method, function, dimensions, seed=0):
    population = create_optimizer(method, dimensions, 30, 150, RULES, np.random.default_rng(seed))
    for _ in range(151):
        population.tell(
            function(population.ask() * 7 - 2)
        )  # off centre, since three of the methods are biased towards the centre
    return population.best_losses.min()


def sphere(x):
    return (x**2).sum(axis=1)


def ackley(x):
    return 20 + np.e - 20 * np.exp(-0.2 * np.sqrt(np.mean(x**2, 1))) - np.exp(np.mean(np.cos(2 * np.pi * x), 1))


@pytest.mark.parametrize("method", [method for method in METHODS if method != "random"])
@pytest.mark.parametrize("function", [sphere, ackley])
def test_each_method_beats_random_search_tenfold(method, function):
    def evaluate_shifted(x):
        return function(x - [0, 1, -1, 2])

    method_loss, random_loss = (
        np.median([find_minimum(name, evaluate_shifted, 4, seed) for seed in range(3)]) for name in (method, "random")
    )
    assert method_loss < random_loss / 10


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("method", METHODS)
@given(st.integers(1, 6), st.integers(1, 3), st.sampled_from([0, 0.3, 1]))
def test_members_stay_in_bounds_track_the_best_and_are_deterministic(method, size, dimensions, failure_rate):
    rng = np.random.default_rng(size)
    population, duplicate = (
        create_optimizer(method, dimensions, size, 5, RULES, np.random.default_rng(1)) for _ in range(2)
    )
    position_by_loss = {}
    for _ in range(6):
        positions = population.ask()
        assert positions.shape == (size, dimensions)
        assert np.abs(positions - 0.5).max() <= 0.5
        assert np.array_equal(positions, duplicate.ask())
        losses = np.where(rng.random(size) < failure_rate, np.nan, rng.random(size))
        position_by_loss |= {loss: position for loss, position in zip(losses, positions, strict=True) if loss == loss}
        population.tell(losses)
        duplicate.tell(losses)
    assert not position_by_loss or np.array_equal(population.best_position, position_by_loss[min(position_by_loss)])


@pytest.mark.parametrize("optimize", ["hyperparameters", "weights"])
def test_a_run_uses_its_method_from_the_same_start_at_the_same_cost(
    make_plan_and_dataset, quick_settings, table_frame, optimize
):
    from psoreg.fitting.fit import fit_ensemble
    from psoreg.workers import Workers

    fitness_by_method = {}
    for method in ("pso", "gwo"):
        plan, dataset = make_plan_and_dataset(
            table_frame, quick_settings | {"pso.method": method, "pso.optimize": optimize, "split.folds": 1}
        )
        rounds = []
        trials = fit_ensemble(plan, dataset.training, Workers(), record_round=rounds.append).trials
        assert fit_ensemble(plan, dataset.training, Workers(), completed_rounds=rounds[:1]).trials.equals(trials)
        fitness_by_method[method] = trials["fitness"].to_list()
    assert len(fitness_by_method["pso"]) == len(fitness_by_method["gwo"]) == 6
    assert fitness_by_method["pso"][:3] == fitness_by_method["gwo"][:3]
    assert fitness_by_method["pso"][3:] != fitness_by_method["gwo"][3:]
