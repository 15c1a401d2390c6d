"""Finding the gains that a series cannot identify. The tests read the training rows, and not the model's errors."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np

from psoreg.data.lag_blocks import compute_valid_history
from psoreg.data.sentinels import mask_cells
from psoreg.data.timeline import find_segment_starts
from psoreg.evaluation.effects.autoregression import VectorAutoregression
from psoreg.evaluation.effects.lead_lag import estimate_delayed_gains
from psoreg.formatting import format_list
from psoreg.messages import Message
from psoreg.model.unidentified_gain import Cause
from psoreg.pipeline.dataset import Dataset
from psoreg.pipeline.signals import Signals

_MAX_INPUT_COUNT = 20
_MAX_PATH_LENGTH = 3
_MIN_COMPLETE_FRACTION = 0.8
# benchmarks/identifiability.py measures the false alarms and misses of the thresholds below.
_MIN_RELATIVE_BIAS = 0.5  # of the gain with the followers held
_MIN_BIAS = 0.15  # in SDs of the target per SD of the input


class Diagnosis(NamedTuple):
    cause: Cause
    reason: str
    followers: tuple[str, ...] = ()
    rate: float | None = None
    """For an integrator, the target's change per row for one unit of the input."""


def diagnose_gains(dataset: Dataset, names: list[str], gains: np.ndarray) -> dict[tuple[str, str], Diagnosis]:
    """Return the diagnoses by (target, input).

    `names` are numeric inputs in descending order of importance, and `gains` [targets, inputs] the model's.
    """
    pipeline = dataset.pipeline
    if not (dataset.is_series and pipeline.has_steady_state) or pipeline.is_binary:
        return {}
    signals = dataset.signals
    if dataset.outliers:
        signals = Signals(pipeline, mask_cells(dataset.records, dataset.outliers))
    training_rows = np.flatnonzero(dataset.is_training)
    columns = {name: _read_column(signals, name) for name in [*names[:_MAX_INPUT_COUNT], *pipeline.targets]}
    inputs = [name for name in names[:_MAX_INPUT_COUNT] if _is_usable(columns[name][training_rows])]
    inputs = [name for name in inputs if name not in pipeline.reading.angles]  # the tests are linear
    targets = [name for name in pipeline.targets if _is_usable(columns[name][training_rows])]
    if not (inputs and targets):
        return {}
    series = np.column_stack([columns[name] for name in [*inputs, *targets]])
    series[~dataset.is_training] = np.nan
    history = compute_valid_history(series, find_segment_starts(dataset.records, pipeline.step))
    gains = gains[np.ix_([pipeline.targets.index(name) for name in targets], [names.index(name) for name in inputs])]
    roles = dataset.records.roles
    rare_targets = [target.name for target in pipeline.target_columns if target.spacing > 1]
    diagnoses = diagnose_series(
        series, history, inputs, targets, gains, pipeline.horizon, roles.manipulated, roles.responses, rare_targets
    )
    for (target, _), diagnosis in list(diagnoses.items()):
        if diagnosis.cause == "integrator":  # also for the inputs that were not tested
            diagnoses = {(target, name): diagnosis._replace(rate=None) for name in pipeline.inputs} | diagnoses
    return diagnoses


def describe_integrator(target: str) -> str:
    return Message("{target} integrates: it has no steady state, and the inputs set its rate of change.", target=target)


def _read_column(signals: Signals, name: str) -> np.ndarray:
    """Return a column in the data's units. If each group has its own scale, all get that of the median row."""
    # A table's empty cells are filled with medians, which would look like moves.
    values = signals.get_filled(name) if signals.pipeline.window else signals.get_measured(name)
    if name not in signals.pipeline.group_scales:
        return values
    batch = signals.select()
    scales = batch.invert_column(name, np.ones(len(values))) - batch.invert_column(name, np.zeros(len(values)))
    return batch.transform_column(name, values) * np.median(scales)


def _is_usable(values: np.ndarray) -> bool:
    return bool(np.isfinite(values).mean() >= _MIN_COMPLETE_FRACTION and np.nanstd(values) > 0)


def diagnose_series(
    series: np.ndarray,
    history: np.ndarray,
    inputs: list[str],
    targets: list[str],
    gains: np.ndarray,
    horizon: int,
    manipulated: Collection[str] = (),
    responses: Collection[str] = (),
    rare_targets: Collection[str] = (),
) -> dict[tuple[str, str], Diagnosis]:
    """Do what `diagnose_gains` does, for `series` [rows, inputs + targets] in the data's units."""
    sd = np.nanstd(series, axis=0)
    series = (series - np.nanmean(series, axis=0)) / sd
    input_count = len(inputs)
    follower_indices = [index for index, name in enumerate(inputs) if name not in manipulated]
    delayed_gains = estimate_delayed_gains(series[:, :input_count], history, follower_indices)
    # A follower can lead another input in turn. The gains already include the paths through `responses`.
    path_lengths = range(1, _MAX_PATH_LENGTH + 1)
    delayed_gains = np.sum([np.linalg.matrix_power(delayed_gains, length) for length in path_lengths], axis=0)
    delayed_gains *= (1 - np.eye(input_count)) * np.isin(inputs, list(responses), invert=True)[:, None]
    autoregression = VectorAutoregression.fit(series, history, input_count)
    diagnoses: dict[tuple[str, str], Diagnosis] = {}
    for target_index, (target, target_gains) in enumerate(zip(targets, gains, strict=True), input_count):
        scales = sd[target_index] / sd[:input_count]
        if autoregression and (rates := autoregression.estimate_rates(target_index)) is not None:
            reason = describe_integrator(target)
            by_input = {
                name: Diagnosis("integrator", reason, rate=float(rate))
                for name, rate in zip(inputs, rates * scales, strict=True)
            }
        else:
            by_input = dict(_diagnose_mediators(inputs, delayed_gains, target_gains / scales))
        if autoregression:
            by_input |= _diagnose_feedback(
                autoregression, inputs, target, target_index, horizon, target in rare_targets
            )
        diagnoses |= {(target, name): diagnosis for name, diagnosis in by_input.items()}
    return diagnoses


def _diagnose_mediators(
    inputs: list[str], delayed_gains: np.ndarray, gains: np.ndarray
) -> Iterator[tuple[str, Diagnosis]]:
    """Yield the inputs whose gain would be materially different if their followers were not held."""
    for name, gain, biases in zip(inputs, gains, delayed_gains.T * gains, strict=True):
        if abs(biases.sum()) > max(_MIN_BIAS, _MIN_RELATIVE_BIAS * abs(gain)):
            followers = [inputs[index] for index in np.flatnonzero(np.abs(biases) > 0.25 * np.abs(biases).max())]
            reason = Message(
                "{followers} follow{s} {name}, so a gain with the other inputs held would mislead.",
                followers=format_list(followers),
                s="s" * (len(followers) == 1),
                name=name,
            )
            yield name, Diagnosis("mediator", reason, tuple(followers))


def _diagnose_feedback(
    autoregression: VectorAutoregression, inputs: list[str], target: str, target_index: int, horizon: int, is_rare: bool
) -> Iterator[tuple[str, Diagnosis]]:
    """A rare target is carried between its measurements, which hides how its jump in one row goes on."""
    for index, name in enumerate(inputs):
        if autoregression.has_delayed_feedback(index, target_index):
            yield (
                name,
                Diagnosis(
                    "feedback", Message("{name} reacts to {target}, as under a controller.", name=name, target=target)
                ),
            )
        elif not is_rare and autoregression.has_same_row_feedback(
            index, target_index, allows_static_plant=horizon == 0
        ):
            yield (
                name,
                Diagnosis(
                    "feedback",
                    Message(
                        "{name} moves in the same row as {target}, as under a controller.", name=name, target=target
                    ),
                ),
            )
