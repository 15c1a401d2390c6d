"""Explaining why an optimization problem is infeasible."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from psoreg.formatting import format_list, format_number
from psoreg.optimization.problem import OptimizationOptions, OptimizationProblem
from psoreg.optimization.search import NOVELTY_COLUMN, UNCERTAINTY_COLUMN, Search
from psoreg.optimization.surface import Surface


def describe_infeasibility(surface: Surface, problem: OptimizationProblem, options: OptimizationOptions) -> str:
    """Describe a minimal infeasible set of constraints: drop each in turn if the rest stay infeasible."""

    def is_feasible(problem: OptimizationProblem) -> bool:
        return bool(Search(surface, problem).run(stop_when_feasible=True).is_feasible[0])

    novelty_limit = problem.max_novelty_score
    input_count = len(problem.low)
    if not is_feasible(relaxed := replace(problem, max_novelty_score=None)):
        problem = relaxed
    for condition in problem.conditions:
        remaining_conditions = [candidate for candidate in problem.conditions if candidate is not condition]
        if not is_feasible(relaxed := replace(problem, conditions=remaining_conditions)):
            problem = relaxed
    constraint_texts = list(dict.fromkeys(condition.text for condition in problem.conditions))
    constraint_texts += ["staying within the region that the training data covers"] * (
        problem.max_novelty_score is not None
    )
    if not constraint_texts:
        return "No allowed solution: with its inputs held, the model reaches no steady state."

    search = Search(surface, replace(problem, scalarize=None, max_novelty_score=novelty_limit))
    is_used = search.weights.any(axis=0)
    include_all = problem.max_novelty_score is not None or is_used[problem.is_predicted].any()
    if bound_texts := list(_describe_bounds(surface, problem, options, is_used[:input_count], include_all)):
        constraint_texts.append(format_list(bound_texts, 12))
    lines = ["No allowed solution. These cannot all hold:", *(f"  {text}" for text in constraint_texts)]
    trials = search.run()
    nearest = trials[np.lexsort((trials.score, (trials.excess[:, UNCERTAINTY_COLUMN:] > 0).any(axis=1)))][:1]
    if is_used[problem.is_predicted].any():
        solution = np.append(search.decode_points(nearest.positions), surface.decode_states(nearest.states))
        names = [*surface.model.inputs, *surface.model.targets]
        values = zip(names, solution, is_used & problem.is_predicted, strict=True)
        value_texts = [f"{name} = {format_number(value)}" for name, value, is_constrained in values if is_constrained]
        lines.append(f"The nearest that was found is {format_list(value_texts)}.")
    elif problem.max_novelty_score and surface.detector:
        is_violated = ~search.get_satisfied_mask(trials.excess)[:, :UNCERTAINTY_COLUMN].all(axis=1)
        nearest = trials[np.lexsort((trials.excess[:, NOVELTY_COLUMN], is_violated))][:1]
        features = surface.build_features(search.decode_points(nearest.positions), nearest.states)
        lines.append(f"Unlike the training rows: {format_list(surface.detector.find_novel_columns(features)[1][0])}.")
    return "\n".join([*lines, "Loosen one of them, let more inputs vary, or retrain on more varied data."])


def _describe_bounds(
    surface: Surface, problem: OptimizationProblem, options: OptimizationOptions, is_used: np.ndarray, include_all: bool
) -> Iterator[str]:
    """Yield the bounds of each input that `is_used` and, if `include_all`, of fixed or limited inputs."""
    for index, column in enumerate(surface.model.input_columns):
        low = problem.low[index]
        high = problem.high[index]
        step = problem.step[index]
        is_limited = include_all and (low == high or options.vary.get(column.name))
        if problem.is_predicted[index] or not (is_used[index] or is_limited):
            continue
        if column.categories:
            labels = [column.categories[label_index] for label_index in problem.category_indices[index]]
            yield f"{column.name} = {' or '.join(labels)}"
        elif low == high:
            yield f"{column.name} = {format_number(low)}"
        else:
            yield f"{column.name} from {format_number(low)} to {format_number(high)}" + f" in steps of {step:g}" * bool(
                step
            )
