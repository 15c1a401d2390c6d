from dataclasses import fields

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from psoreg.config.search import Pso, SwarmRules
from psoreg.swarm.methods import create_optimizer
from psoreg.swarm.pso import Swarm


class ConstantGenerator:
    """A mock random generator that always returns 0.5."""

    def random(self, shape):
        return np.full(shape, 0.5)


def make_rules(**settings):
    pso = Pso(**settings)
    return SwarmRules((pso.w.start, pso.w.end), *(getattr(pso, field.name) for field in fields(SwarmRules)[1:]))


def make_swarm(positions, velocities, iterations=2, **rules):
    swarm = Swarm(
        1, len(positions), iterations, make_rules(**{"w": 0.7, "vmax": 0.3} | rules), np.random.default_rng(0)
    )
    swarm.positions = np.c_[positions]
    swarm.velocities = np.c_[velocities]
    swarm._rng = ConstantGenerator()
    return swarm


def test_two_steps_match_manual_calculation():
    swarm = make_swarm([0.2, 0.8], [0.1, -0.1], w={"start": 0.6, "end": 0.2}, c1=1, c2=2, vmax=0.3)
    swarm.tell(np.array([1.0, 2.0]))
    # 0.6 * 0.1 = 0.06; 0.6 * -0.1 + 2 * 0.5 * (0.2 - 0.8) = -0.66, clipped to -0.3.
    assert_allclose(swarm.ask()[:, 0], [0.26, 0.5])
    swarm.tell(np.array([3.0, 0.5]))
    # 0.2 * 0.06 + 0.5 * (0.2 - 0.26) + (0.5 - 0.26) = 0.222; 0.2 * -0.3 = -0.06.
    assert_allclose(swarm.ask()[:, 0], [0.482, 0.44])


@pytest.mark.parametrize("boundary, position, velocity", [("clip", 1.0, 0.3), ("bounce", 0.8, -0.3)])
def test_boundary_rule_sets_position_and_velocity(boundary, position, velocity):
    swarm = make_swarm([0.9], [0.3], w=1, boundary=boundary)
    swarm.tell(np.ones(1))
    assert_allclose(
        [swarm.positions[0, 0], swarm.velocities[0, 0], swarm.out_of_bounds_fraction], [position, velocity, 1]
    )


def test_greedy_reverts_a_move_without_improvement():
    swarm = make_swarm([0.5], [0.2], w=0.5, greedy=True)
    swarm.tell(np.array([1.0]))
    swarm.tell(np.array([2.0]))
    assert_allclose(swarm.ask(), [[0.55]])


@pytest.mark.parametrize("iterations, expected", [(5, 0.2), (6, 0.8)])
def test_gather_acts_in_the_last_five_iterations(iterations, expected):
    swarm = make_swarm([0.2, 0.8], [0.0, 0.0], iterations, c2=0, gather=True)
    swarm.tell(np.array([1.0, 2.0]))
    assert_allclose(swarm.ask()[1], expected)


def test_non_finite_losses_rank_last():
    swarm = make_swarm([0.1, 0.5, 0.7, 0.9], [0.0] * 4)
    swarm.tell(np.array([np.nan, 1e30, np.inf, -np.inf]))
    assert swarm.best_position == [0.5]


def sphere(x):
    return (x**2).sum(axis=1)


def rosenbrock(x):
    return (100 * (x[:, 1:] - x[:, :-1] ** 2) ** 2 + (1 - x[:, :-1]) ** 2).sum(axis=1)


def rastrigin(x):
    return (x**2 + 10 - 10 * np.cos(2 * np.pi * x)).sum(axis=1)


def find_minimum(method, function, dimensions, seed=0):
    swarm = create_optimizer(
        method, dimensions, 40, 200, make_rules(w={"start": 0.9, "end": 0.4}, vmax=0.3), np.random.default_rng(seed)
    )
    for _ in range(201):
        swarm.tell(function(swarm.ask() * 7 - 3))
    return swarm.best_losses.min()


@pytest.mark.parametrize("function, dimensions", [(sphere, 8), (rosenbrock, 2), (rastrigin, 3)])
def test_converges_where_random_search_does_not(function, dimensions):
    assert find_minimum("pso", function, dimensions) < 1e-6 < find_minimum("random", function, dimensions)


def test_equal_seeds_give_equal_results():
    assert (
        find_minimum("pso", rosenbrock, 6)
        == find_minimum("pso", rosenbrock, 6)
        != find_minimum("pso", rosenbrock, 6, seed=1)
    )


@given(st.floats(0, 2), st.floats(0.01, 5), st.sampled_from(["clip", "bounce"]), st.booleans())
def test_particles_stay_in_the_cube_and_below_vmax(w, vmax, boundary, greedy):
    rng = np.random.default_rng(0)
    swarm = Swarm(3, 5, 10, make_rules(w=w, vmax=vmax, start_velocity="random", boundary=boundary, greedy=greedy), rng)
    for _ in range(10):
        swarm.tell(rng.random(5))
        assert np.abs(swarm.ask() - 0.5).max() <= 0.5
        assert np.abs(swarm.velocities).max() <= vmax


@given(st.integers(1, 30), st.integers(0, 99))
def test_diagonal_alignment_keeps_the_latin_hypercube_and_reaches_both_corners(size, seed):
    swarm = Swarm(4, size, 3, make_rules(w=0.5, vmax=0.5), np.random.default_rng(seed))
    initial_positions = swarm.ask()
    swarm.align_on_diagonal(np.array([1, 0, -1, 1]))
    assert_allclose(np.sort(swarm.ask(), axis=0), np.sort(initial_positions, axis=0))
    assert_allclose(swarm.ask()[:, 1], initial_positions[:, 1])
    expected_strata = [[size - 1 - member, member, size - 1 - member] for member in range(1, size, 4)]
    assert (swarm.ask()[1::4, [0, 2, 3]] * size).astype(int).tolist() == expected_strata
