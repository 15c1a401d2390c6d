"""The `effects` of `metrics.json`: each input's curve and gain, and their uncertainty."""

from dataclasses import replace
from typing import Any

import numpy as np

from psoreg.data.samples import subsample_rows
from psoreg.data.schema import TimeStep
from psoreg.evaluation.effects.identifiability import Diagnosis, describe_integrator, diagnose_gains
from psoreg.evaluation.effects.local import compute_curve_effect, compute_label_effect
from psoreg.evaluation.effects.probe import Effect, Probe, compute_spread
from psoreg.evaluation.effects.responses import compute_impulse_responses
from psoreg.evaluation.effects.steps import compute_forecast_effect, compute_step_effects, compute_step_times
from psoreg.evaluation.evaluation import Evaluation
from psoreg.evaluation.importance import estimate_row_cost
from psoreg.files.derived import find_sources
from psoreg.formatting import format_list

_MAX_INPUT_COUNT = 50
_MAX_TARGET_COUNT = 20
_MULTIPLICATION_BUDGET = 2e9  # counted, not timed, so that the result is reproducible
_MAX_POINT_COUNT = 400  # per curve
_COLLINEARITY_R2 = 0.95  # the R² of an input on the other inputs, above which their effects are confounded
_SIGN_NOTES = {"uncertain": "The sign is uncertain.", "mixed": "The sign depends on the operating point."}
_SECONDS_PER_UNIT = {"d": 86_400, "h": 3600, "min": 60, "s": 1}


def compute_effects(evaluation: Evaluation, ranked_columns: list[str]) -> dict[str, dict[str, Any]]:
    """Return the effects by target and input. `ranked_columns` is in descending order of importance."""
    probe = Probe(evaluation)
    pipeline = evaluation.model
    is_categorical = {column.name: column.categories is not None for column in pipeline.input_columns}
    is_varying = np.ptp(probe.features[probe.rows[:: 1 + len(probe.rows) // 20_000]], axis=0) > 0
    names = [name for name in ranked_columns if name in is_categorical and is_varying[probe.find_features(name)].any()]
    # A derived input cannot move on its own, so its sources stand in for it. A label needs features of its own.
    sources = {column.name: False for column in pipeline.independent_columns if not column.categories}
    is_categorical |= sources
    names = [name for name in find_sources(names, pipeline.reading.derived) if name in is_categorical]
    names = [name for name in names if name not in sources or np.ptp(probe.get_feature_values(name, probe.rows))]
    responses = [model.name for model in pipeline.response_models]
    names = [name for rank, name in enumerate(names) if rank < _MAX_INPUT_COUNT or name in responses]
    if not names or probe.target_count > _MAX_TARGET_COUNT or pipeline.angle_targets:
        return {target: {} for target in pipeline.targets}
    numeric_names = [name for name in names if not is_categorical[name]]
    row_budget = _MULTIPLICATION_BUDGET / estimate_row_cost(probe.ensemble)
    rows_per_input = int(np.clip(row_budget / 2 / len(names), 128, 1024))
    steady_state_matrix = np.eye(probe.target_count)
    if not pipeline.has_steady_state:
        rows_per_input = int(np.clip(row_budget / 2 / len(names), 32, 256))
        effects = {name: compute_forecast_effect(probe, name, rows_per_input) for name in numeric_names}
    elif pipeline.window:
        point_count = int(np.clip(row_budget / (2 + 2 * probe.target_count), 32, 256))
        effects, steady_state_matrix = compute_step_effects(probe, numeric_names, point_count)
    else:
        effects = {name: compute_curve_effect(probe, name, rows_per_input) for name in numeric_names}
    gains = np.array([effects[name].gains[0] for name in numeric_names]).reshape(-1, probe.target_count).T
    diagnoses = _add_response_rates(probe, numeric_names, diagnose_gains(evaluation.dataset, numeric_names, gains))
    diagnoses |= _diagnose_modelled_integrators(probe, effects)
    for (target, _), diagnosis in diagnoses.items():
        if diagnosis.cause == "integrator":
            steady_state_matrix[pipeline.targets.index(target)] = np.nan
    effects |= {
        name: compute_label_effect(probe, name, rows_per_input, steady_state_matrix)
        for name in names
        if is_categorical[name]
    }
    leverage, collinear_inputs = _compute_leverage(probe, numeric_names)
    standard_errors = np.abs(steady_state_matrix) @ _estimate_standard_errors(evaluation)
    if responses:  # a total effect does not have to be told apart from the responses, but has their errors
        driver_leverage, collinear_inputs = _compute_leverage(probe, [n for n in numeric_names if n not in responses])
        leverage |= driver_leverage
        for model in (model for model in pipeline.response_models if model.name in effects):
            scale = np.median(probe.get_input_scales(model.name, probe.rows))
            standard_errors = np.hypot(standard_errors, effects[model.name].gains[0] * scale * model.standard_error)
    return {
        target: {
            name: {"is_response": name in responses}
            | _build_entry(
                probe,
                effects[name],
                index,
                standard_errors[index] * leverage.get(name, np.nan),
                collinear_inputs.get(name, []),
                diagnoses.get((target, name)),
            )
            for name in names
        }
        for index, target in enumerate(pipeline.targets)
    }


def _diagnose_modelled_integrators(probe: Probe, effects: dict[str, Effect]) -> dict[tuple[str, str], Diagnosis]:
    """Return the rates of the targets that the model itself integrates: the slopes that their responses reach."""
    dynamics = probe.ensemble.get_dynamics()
    diagnoses = {}
    for index in np.flatnonzero(dynamics.is_integrating if dynamics else []):
        target = probe.model.targets[index]
        slopes = {name: np.diff(effect.curves[0, :, index]) for name, effect in effects.items()}
        for name in probe.model.inputs:
            rate = float(slopes[name][len(slopes[name]) // 2]) if name in slopes else None
            diagnoses[target, name] = Diagnosis("integrator", describe_integrator(target), rate=rate)
    return diagnoses


def _add_response_rates(
    probe: Probe, names: list[str], diagnoses: dict[tuple[str, str], Diagnosis]
) -> dict[tuple[str, str], Diagnosis]:
    """Return the diagnoses with each integrator's rate including the paths through `data.responses`."""
    totals = dict(diagnoses)
    for index, impulses in compute_impulse_responses(probe, names, subsample_rows(probe.rows, 256)).items():
        response_gains = dict(zip(names, impulses.sum(axis=1).mean(axis=0), strict=True))
        for (target, name), total in totals.items():
            if total.rate is not None and (response := diagnoses.get((target, names[index]))) and response.rate:
                totals[target, name] = total._replace(rate=total.rate + response.rate * response_gains[name])
    return totals


def _build_entry(
    probe: Probe,
    effect: Effect,
    target_index: int,
    standard_error: float,
    collinear_inputs: list[str],
    diagnosis: Diagnosis | None,
) -> dict[str, Any]:
    """Return one input's effect on one target. `standard_error` is that of the gain, due to noise in the data."""
    if diagnosis:
        effect = replace(effect, gains=effect.gains * np.nan, local_gains=effect.local_gains * np.nan)
    gains = effect.gains[:, target_index]
    curves = effect.curves[..., target_index]
    window = probe.model.window
    kind = "labels" if isinstance(effect.x[0], str) else "step" if window else "curve"
    dead_time, settling_time = compute_step_times(curves[0], gains[0]) if kind == "step" else (None, None)
    point_count = len(effect.x) if settling_time is None else min(len(effect.x), max(11, 2 * settling_time))
    point_indices = np.unique(np.linspace(0, point_count - 1, _MAX_POINT_COUNT).round().astype(int))

    def summarize_spread(values: np.ndarray, band: np.ndarray) -> dict[str, Any]:
        return {
            "gain": compute_spread(values).tolist(),
            "low": band[0, point_indices].tolist(),
            "high": band[1, point_indices].tolist(),
        }

    local_gains = effect.local_gains[:, target_index]
    network_slice = slice(1 if len(gains) > 1 else 0, None)
    sign = _classify_sign(gains[0], np.hypot(standard_error, gains[network_slice].std()), compute_spread(local_gains))
    notes = [_SIGN_NOTES[sign]] if sign in _SIGN_NOTES else []
    if diagnosis:
        notes.append(diagnosis.reason)
    if collinear_inputs:
        notes.append(f"Collinear with {format_list(collinear_inputs)}, so their effects cannot be told apart.")
    network_spread = None
    if len(gains) > 1:
        network_spread = summarize_spread(gains[network_slice], compute_spread(curves[network_slice]))
    return {
        "gain": float(gains[0]),
        "rate": diagnosis and diagnosis.rate,
        "unidentified": diagnosis
        and {"cause": diagnosis.cause, "reason": diagnosis.reason, "followers": list(diagnosis.followers)},
        "dead_time": dead_time,
        "settling_time": settling_time,
        "curve": {"x": [effect.x[index] for index in point_indices], "y": curves[0, point_indices].tolist()},
        "kind": kind,
        "real_time": _convert_to_real_time(probe.model.step, dead_time, settling_time) if kind == "step" else None,
        "operating_points": summarize_spread(local_gains, effect.band[..., target_index]),
        "networks": network_spread,
        "sign": sign,
        "alike": collinear_inputs,
        "note": " ".join(notes),
        "caveat": effect.caveat,
    }


def _classify_sign(gain: float, standard_error: float, local_gain_range: np.ndarray) -> str | None:
    if np.isnan(gain):
        return None
    # Each quantile depends on a tenth of the rows, so its error is several times that of the mean gain.
    if min(-local_gain_range[0], local_gain_range[1]) > max(8 * standard_error, 0.1 * np.abs(local_gain_range).max()):
        return "mixed"
    return "uncertain" if abs(gain) <= 2 * standard_error else "positive" if gain > 0 else "negative"


def _estimate_standard_errors(evaluation: Evaluation) -> np.ndarray:
    """Return the standard error of each target's mean residual, corrected for lag-1 autocorrelation."""
    standard_errors = []
    for target in range(len(evaluation.held_out.targets)):
        _, actual, predicted = evaluation.parts["validation"].get_observed_pairs(0, target)
        errors = actual - predicted
        train_count = evaluation.parts["train"].get_measured_mask(target).sum()
        autocorrelation = errors[1:] @ errors[:-1] / (errors @ errors + 1e-300) if evaluation.dataset.is_series else 0
        autocorrelation = np.clip(autocorrelation, 0, 0.99)
        standard_errors.append(
            np.sqrt(errors @ errors / max(1, len(errors) * train_count) * (1 + autocorrelation) / (1 - autocorrelation))
        )
    return np.array(standard_errors)


def _compute_leverage(probe: Probe, names: list[str]) -> tuple[dict[str, float], dict[str, list[str]]]:
    """Return for each input 1 / the SD of its residual on the other inputs, and the inputs collinear with it.

    A sustained change moves the mean of a window, so window means are compared.
    """
    if not names:
        return {}, {}
    row_indices = probe.sample_rows(probe.rows, min(len(probe.rows), 2000))
    lags = np.arange(probe.ensemble.length)
    means = np.column_stack(
        [probe.get_feature_values(name, row_indices[:, None] - lags).mean(axis=1) for name in names]
    )
    scales = np.array([np.median(probe.get_input_scales(name, row_indices)) for name in names])
    sd = means.std(axis=0) + 1e-150
    z_scores = (means - means.mean(axis=0)) / sd
    precision = np.linalg.inv(z_scores.T @ z_scores / len(z_scores) + 1e-6 * np.eye(len(names)))
    variance_inflation = precision.diagonal()
    collinear_inputs = {}
    for index in np.flatnonzero(variance_inflation > 1 / (1 - _COLLINEARITY_R2)):
        weights = np.abs(precision[index]) * (np.arange(len(names)) != index)
        collinear_inputs[names[index]] = [
            names[k] for k in np.argsort(-weights)[:3] if weights[k] > 0.25 * weights.max()
        ]
    return dict(zip(names, np.sqrt(variance_inflation) / sd / scales, strict=True)), collinear_inputs


def _convert_to_real_time(
    step: TimeStep | None, dead_time: int | None, settling_time: int | None
) -> dict[str, Any] | None:
    """Return the times in the largest unit that is at most one `step`. A time column of plain numbers has no unit."""
    if step is None:
        return None
    unit = "" if step.unit == "number" else "months"
    per_row = step.size
    if step.working_week and step.size >= _SECONDS_PER_UNIT["d"]:
        unit = "business days"
        per_row = 1.0
    elif step.unit == "second":
        unit = next((unit for unit, seconds in _SECONDS_PER_UNIT.items() if step.size >= seconds), "s")
        per_row /= _SECONDS_PER_UNIT[unit]
    row_counts = {"per_row": 1, "dead_time": dead_time, "settling_time": settling_time}
    return {"unit": unit} | {key: None if count is None else count * per_row for key, count in row_counts.items()}
