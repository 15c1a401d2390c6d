"""The Pareto front of several goals, by a smooth Tchebycheff scalarisation from evenly spaced reference points.

The scalarisation increases strictly with each cost, so its minima are Pareto-optimal. Unlike a weighted sum, it also
reaches the non-convex parts of a front (Lin et al. 2024).
"""

from dataclasses import replace
from functools import partial
from itertools import combinations_with_replacement
from math import comb

import numpy as np

from psoreg.optimization.search import Search, Trials

_REFERENCE_COUNT_PER_DIMENSION = 21
_MAX_REFERENCE_COUNT = 60
_GLOBAL_SEARCH_COUNT = 4  # the other reference points start from the best trial so far
_NEIGHBOR_COUNT = 8
_SHARPNESS = 100
_TIE_BREAK_WEIGHT = 1e-3
_COST_TOLERANCE = 1e-3  # as a fraction of a target's range; points that differ by less are one point
_POOL_TOLERANCE = 5e-3  # the same for the pool of starting points


def find_front(search: Search, trials: Trials) -> tuple[Trials, int]:
    """Return the front, sorted by the first goal, and the index of its compromise. `trials` has a feasible one.

    The compromise is nearest to the best value of every goal, measured in the front's extent along each goal.
    """
    goal_count = len(search.problem.goals)
    solutions = []
    for weights in np.eye(goal_count) + _TIE_BREAK_WEIGHT:
        anchor_search = Search(search.surface, replace(search.problem, scalarize=partial(np.inner, weights)))
        trials += anchor_search.run()
        solutions.append(trials[[int(np.where(trials.is_feasible, trials.costs @ weights, np.inf).argmin())]])
    anchors = np.vstack([solution.costs for solution in solutions])
    extents = np.ptp(anchors, axis=0).clip(10 * _COST_TOLERANCE)
    references = _list_simplex_points(goal_count) @ anchors
    candidates = _select_nondominated(trials, _POOL_TOLERANCE)
    for index, reference in enumerate(references):
        scalarize = partial(_compute_smooth_maximum, reference, extents)
        reference_search = Search(search.surface, replace(search.problem, scalarize=scalarize))
        # The best candidate may be a stationary end of the front, so start between it and its neighbours.
        neighbors = candidates.positions[scalarize(candidates.costs).argsort()[:_NEIGHBOR_COUNT]]
        starts = np.concatenate(np.linspace(neighbors[0], neighbors, 4, endpoint=False))
        start = reference_search.evaluate_positions(search.space.repair_positions(starts)).best_trial
        trials = start + reference_search.refine_trial(start)
        if index % -(-len(references) // _GLOBAL_SEARCH_COUNT) == 2:
            trials += reference_search.run()
        solutions.append(trials.sort_by_score()[:1])
        candidates = _select_nondominated(candidates + trials, _POOL_TOLERANCE)
    front = _select_nondominated(sum(solutions[1:], solutions[0]), _COST_TOLERANCE)
    distances = np.linalg.norm((front.costs - front.costs.min(axis=0)) / extents, axis=1)
    return front, int(distances.argmin())


def _compute_smooth_maximum(reference: np.ndarray, extents: np.ndarray, costs: np.ndarray) -> np.ndarray:
    excess = (costs - reference) / extents
    return np.logaddexp.reduce(_SHARPNESS * excess, axis=1) / _SHARPNESS + _TIE_BREAK_WEIGHT * excess.sum(axis=1)


def _list_simplex_points(goal_count: int) -> np.ndarray:
    """Return an even grid of weights that sum to 1 (Das and Dennis 1998), without the vertices."""
    max_count = min(_MAX_REFERENCE_COUNT, _REFERENCE_COUNT_PER_DIMENSION * (goal_count - 1))
    division_count = 2
    while comb(division_count + goal_count, goal_count - 1) <= max_count:
        division_count += 1
    choices = combinations_with_replacement(range(goal_count), division_count)
    weights = np.array([np.bincount(choice, minlength=goal_count) for choice in choices]) / division_count
    return weights[weights.max(axis=1) < 1]


def _select_nondominated(trials: Trials, tolerance: float) -> Trials:
    """Return the feasible trials that no other dominates, by ascending first cost.

    Each is better than every other one by more than `tolerance` in some goal.
    """
    remaining = np.flatnonzero(trials.is_feasible)
    remaining = remaining[trials.costs[remaining].sum(axis=1).argsort(kind="stable")]
    selected = []
    while len(remaining):
        selected.append(int(remaining[0]))
        remaining = remaining[(trials.costs[remaining] < trials.costs[remaining[0]] - tolerance).any(axis=1)]
    return trials[sorted(selected, key=lambda index: trials.costs[index, 0])]
