"""Step responses. The model is linearised at real windows, and that linear model is run on its own predictions."""

from itertools import product

import numpy as np

from psoreg.evaluation.effects.derived_inputs import apply_chain_rule, list_derived_inputs
from psoreg.evaluation.effects.probe import Effect, Probe, compute_spread
from psoreg.evaluation.effects.responses import propagate_steps, shift_responses
from psoreg.messages import Message

_SETTLING_TOLERANCE = 0.05
"""The fraction of the gain that ends the dead time, and the tolerance that defines the settling time."""
_MAX_ROW_COUNT = 2000
_MAX_DISCRETE_LEVEL_COUNT = 5
_MAX_GROWTH_FACTOR = 1e6


def compute_step_effects(probe: Probe, names: list[str], point_count: int) -> tuple[dict[str, Effect], np.ndarray]:
    """Return each input's unit step response, and the matrix from a one-step change to the steady-state change."""
    features = probe.model.features
    source_names = names
    names = list(dict.fromkeys([*names, *(name for source in names for name in list_derived_inputs(probe, source))]))
    row_indices = probe.sample_rows(probe.rows, min(point_count, len(probe.rows)))
    # The derivative of each prediction, in the data's units, with respect to the scaled output.
    output_scales = (probe.get_predictions(row_indices, 1e-4) - probe.get_predictions(row_indices, -1e-4)) / 2e-4
    mean_output_scales = output_scales.mean(axis=0) + 1e-300
    feature_indices = {name: probe.find_features(name) for name in names}
    weights = np.ones((len(row_indices), probe.target_count, len(features)))
    for name in names:
        scale_ratios = output_scales / mean_output_scales / probe.get_input_scales(name, row_indices)[:, None]
        weights[..., feature_indices[name]] = scale_ratios[..., None]
    windows = _interpolate_discrete_inputs(probe, names, row_indices)
    slopes = probe.compute_slopes(windows, weights)[:, :, ::-1].swapaxes(1, 2)
    variant_count = len(slopes) - len(row_indices)
    feedback = _compute_feedback(probe, slopes)
    input_coefficients = np.zeros((*feedback.shape[:3], len(names)))  # [.., delay, target, input]
    for column, name in enumerate(names):
        for index, age in product(feature_indices[name], range(slopes.shape[1])):
            # A known-ahead input with a negative lag acts at delay 0.
            input_coefficients[:, max(0, age + features[index].lag), :, column] += slopes[:, age, :, index]

    steady_state_matrices = np.linalg.pinv(np.eye(probe.target_count) - feedback.sum(axis=1))
    gains = steady_state_matrices @ input_coefficients.sum(axis=1)
    responses = _simulate_responses(input_coefficients, feedback, gains[0])
    if probe.ensemble.get_dynamics():  # its slopes are the whole impulse response, and an integrator's goes on
        responses = responses[:, : input_coefficients.shape[1] - probe.model.lag]
    # A response that ends further from its fixed point than it began is unstable, and has no gain.
    is_stable = np.linalg.norm(responses[:, -1] - gains, axis=(1, 2)) <= np.linalg.norm(gains, axis=(1, 2))
    gains = np.where(is_stable[:, None, None], gains, responses[:, -1]) * mean_output_scales[:, None]
    responses = responses * mean_output_scales[:, None]
    responses, gains = propagate_steps(probe, names, row_indices, responses, gains)
    responses, gains = (apply_chain_rule(probe, names, row_indices, each) for each in (responses, gains))
    horizon = probe.model.horizon
    caveat = ""
    if horizon > 1 and probe.model.get_columns_by_role("input"):
        caveat = Message(
            "A forecast {horizon} rows ahead cannot show a quicker response, and may understate the gains.",
            horizon=horizon,
        )
    if not is_stable[0]:
        caveat = Message("Run on its own predictions the model does not come to rest, so it has no gains.")
        responses = responses[:, : 2 * input_coefficients.shape[1]]
        gains = gains * np.nan
        steady_state_matrices = steady_state_matrices * np.nan
    effects = {
        name: Effect(
            list(range(responses.shape[1])),
            responses[:variant_count, ..., column],
            compute_spread(responses[variant_count:, ..., column]),
            gains[:variant_count, :, column],
            gains[variant_count:, :, column],
            caveat,
        )
        for column, name in enumerate(source_names)
    }
    return effects, mean_output_scales[:, None] * steady_state_matrices[0] / mean_output_scales


def compute_forecast_effect(probe: Probe, name: str, row_count: int) -> Effect:
    """Return the change in each forecast step per unit of input `name`, for a model with no steady state."""
    feature_indices = probe.find_features(name)
    row_indices = probe.sample_rows(probe.rows, row_count)
    values = probe.get_feature_values(name, probe.rows)
    lag = probe.model.features[(feature_indices or probe.find_features(list_derived_inputs(probe, name)[0]))[0]].lag
    levels = np.unique(values)
    original_windows = probe.get_windows(row_indices)
    step_size = np.diff(levels).min() if len(levels) <= _MAX_DISCRETE_LEVEL_COUNT else values.std() / 4
    current_values = probe.get_feature_values(name, row_indices)
    is_increase = np.where(
        current_values + step_size > levels[-1] + step_size / 2,
        False,
        (current_values - step_size < levels[0] - step_size / 2) | (row_indices % 2 == 0),
    )
    signed_steps = np.where(is_increase, step_size, -step_size)
    changed_windows = original_windows.copy()
    changed_windows[:, -1, feature_indices] += signed_steps[:, None]
    shift_responses(probe, changed_windows, row_indices, name, current_values + signed_steps)
    input_changes = signed_steps * probe.get_input_scales(name, row_indices)
    differences = probe.predict(changed_windows, row_indices) - probe.predict(original_windows, row_indices)
    changes = (differences / input_changes[:, None]).reshape(len(differences), row_count, -1, probe.target_count)
    changes = np.pad(changes, ((0, 0), (0, 0), (lag, 0), (0, 0)))
    last_step_changes = changes[:, :, -1]
    caveat = Message(
        "This forecast follows the recent level, so a gain is the change at its last step, and need not last."
    )
    return Effect(
        list(range(changes.shape[2])),
        changes.mean(axis=1),
        compute_spread(changes[0]),
        last_step_changes.mean(axis=1),
        last_step_changes[0],
        caveat,
    )


def compute_step_times(response: np.ndarray, gain: float) -> tuple[int | None, int | None]:
    """Return the dead time and the settling time, in rows after the step."""
    if not abs(gain) > 0:
        return None, None
    started_indices = np.flatnonzero(response / gain >= _SETTLING_TOLERANCE)
    unsettled_indices = np.flatnonzero(np.abs(response / gain - 1) > _SETTLING_TOLERANCE)
    settling_time = int(unsettled_indices[-1]) + 1 if len(unsettled_indices) else 0
    dead_time = int(started_indices[0]) if len(started_indices) else None
    return dead_time, settling_time if settling_time < len(response) else None


def _interpolate_discrete_inputs(probe: Probe, names: list[str], row_indices: np.ndarray) -> np.ndarray:
    """Return the windows of `row_indices`, with each discrete input spread evenly over its range.

    The data does not determine the slope at a discrete level, but the mean slope between levels is their gain.
    """
    windows = probe.get_windows(row_indices)
    for name in names:
        feature_indices = probe.find_features(name)
        if len(levels := np.unique(probe.get_feature_values(name, probe.rows))) <= _MAX_DISCRETE_LEVEL_COUNT:
            fractions = (probe.rng.permutation(len(row_indices)) + 0.5) / len(row_indices)
            windows[:, :, feature_indices] = (levels[0] + fractions * np.ptp(levels))[:, None, None]
    return windows


def _compute_feedback(probe: Probe, slopes: np.ndarray) -> np.ndarray:
    """Convert `slopes` [.., age, target, feature] to feedback coefficients [.., delay, target, past target]."""
    pipeline = probe.model
    window_length = slopes.shape[1]
    feedback = np.zeros((len(slopes), window_length + pipeline.lag, probe.target_count, probe.target_count))
    for index, feature in enumerate(pipeline.features):
        if feature.role != "target":
            continue
        source_index = pipeline.targets.index(feature.column)
        for delay, tap in enumerate(pipeline.get_impulse_response(feature), feature.lag):
            feedback[:, delay : delay + window_length, :, source_index] += tap * slopes[..., index]
    return feedback


def _simulate_responses(input_coefficients: np.ndarray, feedback: np.ndarray, gains: np.ndarray) -> np.ndarray:
    """Return the responses [.., rows, target, input], until the first, which is the model's, has settled."""
    system_count, delay_count, target_count, input_count = input_coefficients.shape
    delays = np.flatnonzero(feedback.any(axis=(0, 2, 3)))
    forced_responses = input_coefficients.cumsum(axis=1)
    feedback_matrix = feedback[:, delays].swapaxes(1, 2).reshape(system_count, target_count, -1)
    # The first `delay_count` rows are the zero initial state.
    responses = np.zeros((2 * delay_count + _MAX_ROW_COUNT, system_count, target_count, input_count))
    max_response = _MAX_GROWTH_FACTOR * np.abs(forced_responses).max(initial=0)
    settled_count = 0
    for row in range(delay_count, len(responses)):
        past = responses[row - delays].swapaxes(0, 1).reshape(system_count, len(delays) * target_count, input_count)
        response = forced_responses[:, min(row - delay_count, delay_count - 1)] + feedback_matrix @ past
        responses[row] = response.clip(-max_response, max_response)
        is_settled = (np.abs(responses[row, 0] - gains) <= _SETTLING_TOLERANCE / 5 * np.abs(gains)).all()
        settled_count = settled_count + 1 if is_settled else 0
        if settled_count > delay_count + 10:
            break
    return responses[delay_count : row + 1].swapaxes(0, 1)
