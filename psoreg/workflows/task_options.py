"""The tasks that a file allows, each with the settings that select it."""

from dataclasses import dataclass
from typing import Any

from psoreg.config.plan import Plan
from psoreg.data.seasonal_periods import get_calendar_periods
from psoreg.pipeline.dataset import Dataset

_DEFAULT_STEP_COUNT = 10
_MAX_SUGGESTED_STEP_COUNT = 96


@dataclass(frozen=True)
class TaskOption:
    name: str
    description: str
    settings: dict[str, Any]
    is_selected: bool


def list_task_options(plan: Plan, dataset: Dataset) -> list[TaskOption]:
    """Return nothing for rows without an order, which can only be a table."""
    pipeline = dataset.pipeline
    window = plan.task.window
    dependence = plan.task.split.dependence
    if not window and (not dependence.is_time_ordered or dependence.has_repeated_times):
        return []
    selected = _name_task(plan)
    periods = [period for period in get_calendar_periods(pipeline.step).values() if period <= _MAX_SUGGESTED_STEP_COUNT]
    step_count = pipeline.steps if pipeline.steps > 1 else min(periods, default=_DEFAULT_STEP_COUNT)
    horizon = max(pipeline.horizon, 1)
    has_inputs = bool(pipeline.inputs)
    is_dense = all(target.spacing == 1 for target in pipeline.target_columns)
    soft_sensor = {"window.horizon": 0}
    candidates: list[tuple[str, bool, str, dict[str, Any]]] = [
        ("Soft sensor", has_inputs, "now, from the inputs", soft_sensor),
        ("Lab sensor", has_inputs, "now, with earlier measurements", soft_sensor | {"window.target_history": True}),
        ("One-step forecast", True, f"the row at t + {horizon}", {"window.horizon": horizon}),
        ("Forecast", is_dense, f"the next {step_count} rows", {"window.steps": step_count}),
        ("Simulation", has_inputs and is_dense, "from planned inputs", soft_sensor | {"window.free_run": True}),
        ("Table", has_inputs, "each row on its own", {"network.type": "bp"}),
    ]
    return [TaskOption(name, text, settings, name == selected) for name, fits, text, settings in candidates if fits]


def _name_task(plan: Plan) -> str:
    window = plan.task.window
    if not window:
        return "Table"
    if window.free_run:
        return "Simulation"
    if window.steps > 1:
        return "Forecast"
    if window.horizon:
        return "One-step forecast"
    return "Lab sensor" if window.expects_targets else "Soft sensor"
