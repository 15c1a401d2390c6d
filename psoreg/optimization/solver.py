"""Solving an optimization problem, with notes on the constraints that are active at the solution."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np

from psoreg.errors import NotGoodEnoughError, UsageError
from psoreg.evaluation.metrics import to_strict_json
from psoreg.files.derived import collapse_angle_components
from psoreg.formatting import format_list, format_number
from psoreg.model.model import Model
from psoreg.model.prediction_input import DataSource
from psoreg.optimization.derived_inputs import add_source_inputs
from psoreg.optimization.front import find_front
from psoreg.optimization.infeasibility import describe_infeasibility
from psoreg.optimization.mixtures import find_constant_sums
from psoreg.optimization.movable_inputs import apply_responses
from psoreg.optimization.operating_point import build_typical_point, read_newest_point
from psoreg.optimization.problem import OptimizationOptions, OptimizationProblem, build_problem, constrain_setpoints
from psoreg.optimization.search import NOVELTY_COLUMN, UNCERTAINTY_COLUMN, Search, Trials
from psoreg.optimization.surface import Surface
from psoreg.stages.novelty_detector import NoveltyDetector

_ALTERNATIVE_COUNT = 3
_ACTIVE_TOLERANCE = 0.002  # a constraint is active if the solution is within this fraction of its range
_GOAL_NAMES = {1: "lowest", -1: "highest", 0: "wanted"}
_NO_ALTERNATIVE_NOTE = "No clearly different inputs were found that are nearly as good."
_NO_CONFLICT_NOTE = "The goals do not conflict here, so the front is a single point."


def solve_problem(
    model: Model, options: OptimizationOptions, at: DataSource | None = None, settings: Mapping[str, Any] = {}
) -> dict[str, Any]:
    """Return what `psoreg optimize --json` prints. `settings` control how `at` is read."""
    if not model.inputs:
        raise UsageError(f"The model {model.task}, so it has no input to optimize.")
    if model.angle_targets:
        raise UsageError(f"The target {model.angle_targets[0]!r} is an angle (data.angles), which cannot be optimized.")
    model = add_source_inputs(model)
    group = str(options.fix[model.group]) if model.group and model.group in options.fix else None
    present = build_typical_point(model, group) if at is None else read_newest_point(model, at, group, settings)
    surface = Surface(present)
    problem = build_problem(present, options, find_constant_sums(present))
    goals = problem.goals
    is_setpoint = not any(goal.direction for goal in goals)
    search, trials = _run_search(surface, constrain_setpoints(problem, model.targets) if is_setpoint else problem)
    if is_setpoint and len(goals) > 1 and not trials.is_feasible[0]:  # the setpoints conflict, so trade them off
        search, trials = _run_search(surface, problem)
    if not trials.is_feasible[0]:
        raise NotGoodEnoughError(describe_infeasibility(surface, search.problem, options))
    best_index = 0
    if len(goals) == 1:
        search, trials = _prefer_familiar_solution(search, trials)
        selected = search.select_alternatives(trials, _ALTERNATIVE_COUNT)
    elif search.problem.scalarize:
        selected, best_index = find_front(search, trials)
    else:
        selected = trials[:1]

    points = apply_responses(present, _round_points(problem, search.space.decode_positions(selected.positions)))
    present_point = apply_responses(present, present.inputs[None])
    points = np.vstack([points, present_point])
    states = np.vstack([selected.states, surface.solve_steady_state(present_point)[0]])
    limits = surface.predict_intervals(points, states).swapaxes(0, 1)
    if present.source:  # show the measured responses, beside the prediction for when they have settled
        points[-1] = present.inputs
    *solutions, current = (_format_solution(model, *pair) for pair in zip(points, limits, strict=True))
    notes = [*problem.notes, *_generate_notes(search, selected[[best_index]], solutions[best_index])]
    if len(solutions) == 1:
        notes.append(_NO_ALTERNATIVE_NOTE if len(goals) == 1 else _NO_CONFLICT_NOTE)
    goal_entries = [
        {"target": model.targets[index], "goal": _GOAL_NAMES[direction], "value": value}
        for index, direction, value in goals
    ]
    return to_strict_json(
        solutions[best_index]
        | ({"alternatives": solutions[1:]} if len(goals) == 1 else {"alternatives": [], "front": solutions})
        | {
            "notes": notes,
            "goal": goal_entries[0]["goal"],
            "target": goal_entries[0]["target"],
            "goals": goal_entries,
            "varied": [model.inputs[index] for index in search.space.free_indices],
            "responses": [response.name for response in model.response_models],
            "derived": [name for name in current["inputs"] if name in model.reading.derived],
            "level": model.level,
            "present": current | {"source": present.source},
        }
    )


def _run_search(surface: Surface, problem: OptimizationProblem) -> tuple[Search, Trials]:
    """Search under the strictest novelty limit that is feasible, or else under the last."""
    for novelty_limit in get_novelty_limits(surface.detector):
        search = Search(surface, replace(problem, max_novelty_score=novelty_limit))
        if (trials := search.run()).is_feasible[0]:
            break
    return search, trials


def _prefer_familiar_solution(search: Search, trials: Trials) -> tuple[Search, Trials]:
    """If many points reach the extrapolation limit, select the one with the lowest novelty score."""
    if search.problem.scalarize and trials.excess[0, UNCERTAINTY_COLUMN] > -_ACTIVE_TOLERANCE:
        penalized_search = Search(search.surface, replace(search.problem, novelty_penalty=0.05))
        penalized_trials = penalized_search.run()
        if penalized_trials.is_feasible[0] and penalized_trials.excess[0, UNCERTAINTY_COLUMN] > -_ACTIVE_TOLERANCE:
            return penalized_search, penalized_trials
    return search, trials


def get_novelty_limits(detector: NoveltyDetector | None) -> list[float | None]:
    """Return the limit on the novelty score, and the fallback limit for when the first is infeasible.

    `predict` flags a row above a score of 1. If the data drifted, that is far beyond the scores of the training rows.
    """
    return list(dict.fromkeys([min(0.999, 1.1 * detector.extreme_score), 0.999])) if detector else [None]


def _round_points(problem: OptimizationProblem, points: np.ndarray) -> np.ndarray:
    """Remove floating-point error from multiples of a step and from values at a bound."""
    is_numeric = ~np.isin(np.arange(len(problem.low)), list(problem.category_indices))
    points = np.where(np.abs(points - problem.low) < 1e-13 * (problem.high - problem.low), problem.low, points)
    points = np.where(is_numeric, points.clip(problem.low, problem.high), points)
    return np.where(problem.step > 0, np.vectorize(lambda value: float(f"{value:.12g}") + 0)(points.round(12)), points)


def _format_solution(model: Model, point: np.ndarray, limits: np.ndarray) -> dict[str, Any]:
    inputs = {
        column.name: [*column.categories, None][int(value)] if column.categories else float(value)
        for column, value in zip(model.input_columns, point, strict=True)
        if collapse_angle_components([column.name], model.reading) == [column.name]
    }
    predictions = [dict(zip(("pred", "lo", "hi"), target_limits, strict=True)) for target_limits in limits.T.tolist()]
    return {"inputs": inputs, "predicted": dict(zip(model.targets, predictions, strict=True))}


def _generate_notes(search: Search, selected: Trials, best: dict[str, Any]) -> Iterator[str]:
    surface = search.surface
    problem = search.problem
    model = search.surface.model
    targets = [model.target_columns[index] for index in search.target_indices]
    is_active = selected.excess[0] > -_ACTIVE_TOLERANCE
    if is_active[NOVELTY_COLUMN]:
        yield (
            "The edge of the data stops the search: any further, and the inputs together would be unlike the training "
            "rows. Better values may lie beyond it, and only new measurements can show that."
        )
    elif is_active[UNCERTAINTY_COLUMN]:
        names = " or ".join(target.name for target in targets)
        yield (
            f"The edge of the data stops the search. The model promises more further out, but no {names} like "
            "that was ever measured, and its networks disagree there."
        )
    columns = [model.input_columns[index] for index in search.space.free_indices[~search.space.is_categorical]]
    boundary_distances = {
        column.name: np.abs(best["inputs"][column.name] - np.array([column.low, column.high])).min()
        / (column.high - column.low)
        for column in columns
    }
    if boundary_names := [name for name, distance in boundary_distances.items() if distance <= _ACTIVE_TOLERANCE]:
        yield f"At the edge of the range that the training data covers: {format_list(boundary_names)}."
    active_texts = [
        condition.text for condition in compress(problem.conditions, is_active) if not condition.is_equality
    ]
    if active_texts:
        yield f"The answer is at the limit of {format_list(active_texts)}."
    for target in targets:
        if not target.low <= best["predicted"][target.name]["pred"] <= target.high:
            yield (
                f"No training row had such a value: {target.name} lay between {format_number(target.low)} and "
                f"{format_number(target.high)}. Confirm it by a trial."
            )
    if not surface.detector:
        yield (
            "This model knows only the range of each input and not which combinations occurred. "
            "The answer may lie far from the data; retrain the model to rule that out."
        )
    if not model.has_steady_state:
        history = (
            "the recent level" if surface.operating_point.source else "a constant history; --at gives the real one"
        )
        yield f"This forecast has no steady state. The answer is for its first step, from {history}."
    elif model.window:
        yield "This is the steady state that the model reaches with the inputs held."
    if surface.history_indices and not model.fills_missing_targets:
        yield "The interval is that of one forecast, and a steady state is less sure."
    if surface.operating_point.imputed_inputs:
        imputed_names = format_list(surface.operating_point.imputed_inputs)
        yield f"Empty in {surface.operating_point.source}, and filled as `predict` would: {imputed_names}."
    if surface.operating_point.bias.any():
        yield "The predictions include the correction that the newest measured values call for."
    if model.get_columns_by_role("calendar"):
        date_text = (
            "that of the present row"
            if surface.operating_point.source
            else "midway through each cycle; --at gives another"
        )
        is_averaged = bool(model.window and model.has_steady_state)
        yield f"The date is {date_text}.{' Daily and weekly swings are averaged out.' * is_averaged}"
