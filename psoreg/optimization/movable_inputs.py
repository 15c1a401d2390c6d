"""Which inputs a search may move, given their roles and the gains that the data cannot identify."""

from collections.abc import Collection

import numpy as np

from psoreg.errors import NotGoodEnoughError, UsageError
from psoreg.files.derived import find_sources
from psoreg.formatting import format_list
from psoreg.model.unidentified_gain import UnidentifiedGain
from psoreg.optimization.derived_inputs import derive_inputs
from psoreg.optimization.operating_point import OperatingPoint
from psoreg.stages.input_roles import InputRoles


def select_varied_inputs(
    present: OperatingPoint, requested: list[str], fixed: Collection[str], targets: Collection[str]
) -> tuple[list[str], list[str]]:
    """Return the inputs to vary and notes on them. `targets` are those in a goal or a condition."""
    model = present.pipeline
    roles = model.find_stage(InputRoles) or InputRoles(manipulated=[], responses=[])
    derived = model.reading.derived
    for option, names in (("--vary", requested), ("--fix", fixed)):
        for name in sorted(set(names) & set(roles.responses)):
            raise UsageError(
                f"{option}: {name!r} is in data.responses, so the other inputs set it. Limit it with --where instead."
            )
        for name in sorted(set(names) & set(derived)):
            raise UsageError(
                f"{option}: {name!r} is computed from {format_list(find_sources([name], derived))}. "
                "Name those, or limit it with --where."
            )
    gains = {gain.input: gain for gain in model.unidentified_gains if gain.target in targets}
    for gain in model.unidentified_gains:
        if gain.cause == "integrator" and gain.target in targets:
            raise NotGoodEnoughError(
                f"No allowed solution. {gain.reason} Use each input's rate from the run's effects, or try a planned "
                "move with `psoreg predict`."
            )
    blocked = {
        name: gain for name, gain in gains.items() if not (gain.cause == "feedback" and name in roles.manipulated)
    }
    candidates = requested or [
        name for name in roles.manipulated or model.inputs if name not in {*fixed, *roles.responses, *derived}
    ]
    followers = [] if requested else [name for gain in blocked.values() for name in gain.followers]
    varied = [name for name in candidates if name not in blocked and name not in followers]
    if varied != candidates and (requested or not varied):
        reasons = [_explain_block(gain) for name, gain in blocked.items() if name in candidates or not requested]
        raise NotGoodEnoughError("\n".join(["No allowed solution: the data cannot identify the gain.", *reasons]))
    notes = [f"{name} is not varied. {_explain_block(gain)}" for name, gain in blocked.items() if not requested]
    notes += [
        f"{gains[name].reason} It is varied because data.manipulated lists it, but even the direction of the move may "
        "be wrong. Confirm it by a step test."
        for name in varied
        if name in gains
    ]
    if roles.responses:
        notes.append(f"The answer includes the reaction of {format_list(roles.responses)} to the other inputs.")
    return varied, notes


def _explain_block(gain: UnidentifiedGain) -> str:
    if gain.cause == "mediator":
        return (
            f"{gain.reason} List {gain.input} in data.manipulated and {format_list(gain.followers)} in data.responses, "
            "and train again."
        )
    return f"{gain.reason} Train on a step test in open loop, or list it in data.manipulated to vary it anyway."


def apply_responses(present: OperatingPoint, points: np.ndarray) -> np.ndarray:
    """Return `points` [count, inputs] with each of `data.responses` at its steady state, and the derived inputs."""
    model = present.pipeline
    points = derive_inputs(model, points)
    if not (response_models := model.response_models):
        return points
    batch = present.batch
    columns = {name: batch.transform_column(name, values) for name, values in zip(model.inputs, points.T, strict=True)}
    points = points.copy()
    for response in response_models:
        steady_state = response.compute_steady_state(columns)
        points[:, model.inputs.index(response.name)] = batch.invert_column(response.name, steady_state)
    return points
