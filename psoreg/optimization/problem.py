"""The optimization problem: its objective, the bounds of the inputs, and the constraints."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from psoreg.data.schema import Input
from psoreg.errors import NotGoodEnoughError, UsageError, suggest_name
from psoreg.files.cells import normalize_label
from psoreg.formatting import format_list, format_number
from psoreg.optimization.conditions import Condition, parse_condition
from psoreg.optimization.movable_inputs import select_varied_inputs
from psoreg.optimization.operating_point import OperatingPoint

_MAX_VARIED_INPUT_COUNT = 100
_EXTRAPOLATION_MARGIN = 0.1  # the fraction of its training range by which a fixed input may lie outside that range


class OptimizationOptions:
    """The options of `psoreg optimize`.

    `vary` lists inputs, or gives each None, (low, high), (low, high, step) or its labels. A bound may be None or "".
    """

    def __init__(
        self,
        min: Sequence[str] | str | None = None,
        max: Sequence[str] | str | None = None,
        hit: Mapping[str, Any] | tuple[str, Any] | None = None,
        vary: Mapping[str, Sequence[Any] | None] | Sequence[str] = (),
        fix: Mapping[str, Any] | None = None,
        where: Sequence[str] | str = (),
    ) -> None:
        self.hit = dict([hit] if isinstance(hit, tuple) else hit or {})
        self.goals = [
            (direction, option, name)
            for direction, option, names in ((1, "--min", min), (-1, "--max", max), (0, "--hit", list(self.hit)))
            for name in ([names] if isinstance(names, str) else names or [])
        ]
        self.vary = vary if isinstance(vary, Mapping) else dict.fromkeys([vary] if isinstance(vary, str) else vary)
        self.fix = fix or {}
        self.where = [where] if isinstance(where, str) else where


class Goal(NamedTuple):
    target_index: int
    direction: int
    """1 minimizes, -1 maximizes, and 0 minimizes the distance from `value`."""
    value: float | None = None

    def compute_costs(self, predicted: np.ndarray) -> np.ndarray:
        """Return what is minimized, given `predicted` [points, targets]."""
        values = predicted[:, self.target_index]
        return self.direction * values if self.value is None else np.abs(values - self.value)


@dataclass(frozen=True, eq=False)
class OptimizationProblem:
    """Arrays have a value for each input, in the data's units. A fixed input has `low` equal to `high`."""

    goals: list[Goal]
    scalarize: Callable[[np.ndarray], np.ndarray] | None
    """Maps the costs [points, goals], in training ranges, to the loss. With None, the input change is minimized."""
    low: np.ndarray
    high: np.ndarray
    step: np.ndarray
    """The input is `low` plus an integer multiple of this; 0 for a continuous input."""
    category_indices: dict[int, list[int]]
    """The allowed category indices of each categorical input, by input index."""
    training_ranges: np.ndarray
    """The training range of each input, and then of each target."""
    conditions: list[Condition]
    is_predicted: np.ndarray
    """For each input and then each target, whether a model gives it: the targets and `data.responses`."""
    notes: list[str]
    max_novelty_score: float | None = None
    """The maximum novelty score of a solution. With None, only the bounds limit the search."""
    novelty_penalty: float = 0
    """The penalty per unit of novelty score, as a fraction of the target's range."""


def build_problem(
    present: OperatingPoint, options: OptimizationOptions, sum_conditions: list[Condition]
) -> OptimizationProblem:
    """Build the problem. Each of `sum_conditions` applies if one of its inputs varies and --where omits it."""
    pipeline = present.pipeline
    inputs = pipeline.inputs
    targets = pipeline.targets
    goals = _resolve_goals(options, targets)
    for option, names in (("--vary", options.vary), ("--fix", options.fix.keys() - {pipeline.group})):
        for name in sorted(set(names) - set(inputs)):
            raise UsageError(f"{option}: the model has no input {name!r}. {suggest_name(str(name), inputs)}")
    if conflicting_names := [name for name in options.vary if name in options.fix]:
        raise UsageError(f"{conflicting_names[0]!r} is given to both --vary and --fix. Keep one.")
    columns = [*inputs, *targets]
    conditions = [condition for text in options.where for condition in parse_condition(text, columns)]
    used_targets = {targets[goal.target_index] for goal in goals}
    used_targets |= {name for name in targets if any(each.weights[columns.index(name)] for each in conditions)}
    varied_inputs, notes = select_varied_inputs(present, list(options.vary), options.fix, used_targets)
    if not 0 < len(varied_inputs) <= _MAX_VARIED_INPUT_COUNT:
        raise UsageError(
            f"From 1 to {_MAX_VARIED_INPUT_COUNT} inputs can be varied, not {len(varied_inputs):,}. "
            "Name them with --vary."
        )

    spans = []
    is_predicted = np.isin(columns, [*targets, *(model.name for model in pipeline.response_models)])
    is_predicted |= np.isin(columns, list(pipeline.reading.derived))
    stated_weights = [condition.weights / condition.weights[condition.weights != 0][0] for condition in conditions]
    for sum_condition in sum_conditions:
        is_stated = any(np.array_equal(sum_condition.weights, weights) for weights in stated_weights)
        is_implied = sum_condition.weights @ is_predicted  # a response keeps its sum by itself
        if sum_condition.weights @ np.isin(columns, varied_inputs) and not (is_stated or is_implied):
            conditions.append(sum_condition)
            notes.append(f"The answer keeps {sum_condition.text}.")
    ranges = []
    labels = {}
    for index, column in enumerate(pipeline.input_columns):
        name = column.name
        current_value = present.inputs[index]
        if column.categories:
            if any(condition.weights[index] for condition in conditions):
                raise UsageError(f"--where: {name!r} holds labels. Choose among them with --vary {name}=A,B or --fix.")
            if name in options.fix:
                labels[index] = _resolve_labels(column, [options.fix[name]])
            elif name in varied_inputs:
                labels[index] = _resolve_labels(column, options.vary.get(name) or column.categories)
            else:
                labels[index] = _resolve_current_label(column, current_value)
            ranges.append((0.0, len(labels[index]) - 1.0, 1.0))
        elif is_predicted[index]:
            ranges.append((column.median, column.median, 0))  # `apply_responses` replaces it
        elif name in varied_inputs:
            ranges.append(_resolve_range(column, options.vary.get(name) or (None, None)))
        else:
            fixed_value = _parse_number(options.fix[name], f"--fix {name}") if name in options.fix else current_value
            ranges.append(_resolve_fixed_value(column, fixed_value))
        spans.append(column.high - column.low or 1)
    spans += [column.high - column.low for column in pipeline.target_columns]
    low, high, step = np.array(ranges).T
    return OptimizationProblem(
        goals, partial(np.sum, axis=1), low, high, step, labels, np.array(spans), conditions, is_predicted, notes
    )


def constrain_setpoints(problem: OptimizationProblem, targets: list[str]) -> OptimizationProblem:
    """Return the problem of reaching the value of every `--hit` goal with the least change of the inputs."""
    target_weights = np.eye(len(problem.training_ranges))[len(problem.low) :]
    setpoints = [
        Condition(f"--hit {targets[index]}={value:g}", target_weights[index], value, True)
        for index, _, value in problem.goals
        if value is not None
    ]
    return replace(problem, scalarize=None, conditions=[*problem.conditions, *setpoints])


def _resolve_goals(options: OptimizationOptions, targets: list[str]) -> list[Goal]:
    if not options.goals:
        raise UsageError(
            f"Give at least one goal: --min TARGET, --max TARGET or --hit TARGET=VALUE. {suggest_name('', targets)}"
        )
    goals: dict[str, Goal] = {}
    for direction, option, target in options.goals:
        if target not in targets:
            raise UsageError(f"{option}: the model has no target {target!r}. {suggest_name(str(target), targets)}")
        if target in goals:
            raise UsageError(f"{option}: {target!r} already has a goal. Give one goal for each target.")
        value = None if direction else _parse_number(options.hit[target], f"--hit {target}")
        goals[target] = Goal(targets.index(target), direction, value)
    return list(goals.values())


def _resolve_range(column: Input, requested: Sequence[Any]) -> tuple[float, float, float]:
    """Return the intersection of the `requested` range with the training range, and its step."""
    option = f"--vary {column.name}"
    if len(requested) not in (2, 3):
        raise UsageError(f"{option}: write a range as LOW:HIGH, or LOW:HIGH:STEP.")
    low, high, step = (
        None if bound in (None, "") else _parse_number(bound, option) for bound in (*requested, None)[:3]
    )
    if (low is not None and high is not None and low > high) or (step or 0) < 0:
        raise UsageError(f"{option}: LOW must not be above HIGH, nor STEP below 0.")
    origin = low or 0 if step else 0
    low = column.low if low is None else max(low, column.low)
    high = column.high if high is None else min(high, column.high)
    if step is None:
        step = float(column.is_integer and math.ceil(low) <= high)
    step = step if step > 1e-9 * (high - low) else 0
    if step:
        low = origin + step * math.ceil((low - origin) / step - 1e-9)
        high = origin + step * math.floor((high - origin) / step + 1e-9)
    if low > high:
        raise NotGoodEnoughError(
            f"No allowed solution: {option} leaves no value within {_describe_training_range(column)}."
        )
    return low, high, step


def _resolve_fixed_value(column: Input, value: float) -> tuple[float, float, float]:
    margin = _EXTRAPOLATION_MARGIN * (column.high - column.low)
    if not column.low - margin <= value <= column.high + margin:
        raise NotGoodEnoughError(
            f"No allowed solution: {column.name} is held at {format_number(float(value))}, far outside "
            f"{_describe_training_range(column)}. Give it another value with --fix, or retrain on such rows."
        )
    return value, value, 0


def _describe_training_range(column: Input) -> str:
    return f"its training range of {format_number(column.low)} to {format_number(column.high)}"


def _resolve_labels(column: Input, requested_labels: Sequence[Any]) -> list[int]:
    label_indices = {normalize_label(label): index for index, label in enumerate(column.categories or [])}
    for label in map(str, requested_labels):
        if normalize_label(label) not in label_indices:
            raise UsageError(
                f"{column.name!r} was never {label!r} in training. {suggest_name(label, column.categories or [])}"
            )
    return sorted({label_indices[normalize_label(str(label))] for label in requested_labels})


def _resolve_current_label(column: Input, label_index: float) -> list[int]:
    if label_index < 0:
        raise NotGoodEnoughError(
            f"No allowed solution: {column.name} is held at a label that training never saw. Give it one of "
            f"{format_list(column.categories or [])} with --fix, or retrain on such rows."
        )
    return [int(label_index)]


def _parse_number(raw_value: Any, option: str) -> float:
    with suppress(TypeError, ValueError):
        if math.isfinite(value := float(raw_value)):
            return value
    raise UsageError(f"{option}: {raw_value!r} is not a number. Write one such as 12.5.")
