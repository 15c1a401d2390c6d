"""Measuring how a model's error grows while its target's newest measurement is overdue."""

from dataclasses import replace

import numpy as np

from psoreg.data.samples import compute_segment_offsets, gather_windows
from psoreg.network.state_space import StateSpaceEnsemble
from psoreg.pipeline.curve import Curve
from psoreg.stages.feedback import feed_back
from psoreg.stages.kalman_bias_corrector import FilterBank, KalmanBiasCorrector
from psoreg.stages.staleness_inflation import StalenessInflation
from psoreg.stages.state_age_inflation import StateAgeInflation
from psoreg.training.calibration import Calibration
from psoreg.training.intervals import compute_conformal_quantile

_CONSTANT = Curve(x=[0], y=[1])
_FEEDBACK_STEP_COUNT = 32
_SEGMENT_COUNT = 64
_MAX_SIMULATED_ROW_COUNT = 1000
_AGE_BIN_COUNT = 7
_MIN_SHRINKAGE_FACTOR = 0.4
_EXTRAPOLATED_MULTIPLES = np.array([2, 4, 16, 256])


def add_corrector_inflation(calibration: Calibration) -> None:
    """The bias correction, if there is one, decays until the error is the uncorrected one."""
    if corrector := calibration.pipeline.find_stage(KalmanBiasCorrector):
        banks = corrector.banks[: len(calibration.pipeline.targets)]
        curves = [_measure_decay(bank, calibration, output) if bank else _CONSTANT for output, bank in enumerate(banks)]
        calibration.append_stage(StalenessInflation(curves=curves))


def _measure_decay(bank: FilterBank, calibration: Calibration, output: int) -> Curve:
    schedule = calibration.schedules[output]
    features = calibration.dataset.samples.x
    outputs = calibration.uncorrected[:, output]
    labels = calibration.labels[:, output]
    rows = schedule.measured_rows[-1000:]
    errors = labels[rows] - outputs[rows]
    missed_counts = [0, 1, 4, 16]
    norms = []
    for count in missed_counts:
        corrections = bank.compute_corrections(replace(schedule, missed_count=count), features, outputs, labels, rows)
        norms.append(np.linalg.norm(errors - corrections))
    growth = np.maximum.accumulate([*norms, np.linalg.norm(errors)]) / (norms[0] + 1e-12)
    return Curve(x=np.append(missed_counts, 64) * np.median(np.diff(rows)), y=growth)


def add_horizon_inflation(calibration: Calibration) -> None:
    """A forecast from older values has a longer horizon. Its error goes on growing as it did over its steps."""
    pipeline = calibration.pipeline
    errors = calibration.absolute_errors[calibration.rows]
    mean_errors = np.nansum(errors, axis=0) / np.isfinite(errors).sum(axis=0).clip(1) + 1e-9
    horizons = pipeline.target_lag + np.arange(pipeline.steps)
    delays = np.append(0, 2 ** np.arange(15))
    curves = []
    for by_step in mean_errors.reshape(pipeline.steps, -1).T:
        exponent = np.clip(np.polyfit(np.log(horizons), np.log(by_step), 1)[0], 0.15, 0.5) if len(by_step) > 1 else 0.3
        curves.append(Curve(x=delays, y=np.mean((1 + delays[:, None] / horizons) ** exponent, axis=1)))
    calibration.append_stage(StalenessInflation(curves=curves))


def add_feedback_inflation(calibration: Calibration, is_simulation: bool) -> None:
    """Fed-back errors add up. Measure by how much, on segments of the training rows."""
    if dynamics := calibration.pipeline.ensemble.get_dynamics():
        _add_state_space_inflation(calibration, dynamics)
        return
    training = calibration.dataset.training
    pipeline = calibration.pipeline
    ensemble = pipeline.ensemble
    lag = pipeline.target_lag
    target_count = len(pipeline.targets)
    fed_count = min(_FEEDBACK_STEP_COUNT * lag, len(training.row_indices) // 4)
    segment_length = ensemble.length + lag + fed_count
    ends = calibration.rows[training.history_lengths[calibration.rows] >= segment_length]
    if fed_count < 2 or not len(ends):
        return
    # Each segment is a copy of its rows, so that all are simulated in parallel.
    ends = ends[np.linspace(0, len(ends) - 1, _SEGMENT_COUNT).astype(int)]
    rows = (ends[:, None] + np.arange(1 - segment_length, 1)).ravel()
    positions = np.arange(len(rows)) % segment_length
    features = calibration.dataset.samples.x[rows]
    is_fed = positions >= ensemble.length
    one_step, disturbances = np.zeros((2, len(rows), target_count))
    one_step[is_fed] = ensemble.predict(features, np.flatnonzero(is_fed))[:, :target_count]
    if not is_simulation:  # the errors of new rows are the out-of-fold ones, which persist longer and so add up more
        disturbances[is_fed] = np.nan_to_num(calibration.uncorrected[rows, :target_count] - one_step)[is_fed]
    is_missing = np.tile(is_fed[:, None], target_count)
    features = feed_back(pipeline, features, positions + 1, is_missing, disturbances=disturbances)

    # What feedback changes in a prediction adds to its error. That varies less by chance than the error itself.
    ages = np.unique(np.geomspace(1, fed_count, 6).astype(int))
    scored = np.concatenate([np.flatnonzero(positions == ensemble.length + lag - 1 + age) for age in ages])
    changes = ensemble.predict(features, scored)[:, :target_count] - one_step[scored]
    added_variance = np.mean(changes.reshape(len(ages), -1, target_count) ** 2, axis=1)
    errors = np.nan_to_num(one_step + disturbances - training.y[rows, :target_count])[is_fed]
    variances = np.mean(errors**2, axis=0) + np.vstack([np.zeros(target_count), added_variance])
    curves = []
    for rmses, sd in zip(
        np.maximum.accumulate(np.sqrt(variances) + 1e-9).T, np.nanstd(training.y, axis=0), strict=False
    ):
        # Beyond that, it grows as it last did, up to the error of an independent draw.
        exponent = min(1, np.log(rmses[-1] / rmses[-2]) / np.log(ages[-1] / ages[-2]))
        rmses = np.append(rmses, np.minimum(rmses[-1] * _EXTRAPOLATED_MULTIPLES**exponent, max(1.4 * sd, rmses[-1])))
        # A simulation's validation errors are already those far ahead.
        growth = np.minimum(rmses / rmses[-len(_EXTRAPOLATED_MULTIPLES)], 1) if is_simulation else rmses / rmses[0]
        curves.append(Curve(x=[0, *ages, *(fed_count * _EXTRAPOLATED_MULTIPLES)], y=growth))
    calibration.append_stage(StalenessInflation(curves=curves))


def _add_state_space_inflation(calibration: Calibration, dynamics: StateSpaceEnsemble) -> None:
    """Measure how the error grows with the rows since the state was set, on runs of the training rows."""
    training = calibration.dataset.training
    features = calibration.dataset.samples.x
    rows = training.row_indices
    # A run may pass rows that have no label, but no gap.
    spans = np.minimum(training.history_lengths[rows] - dynamics.length, rows - rows[0]) + 1
    length = int(np.clip(np.median(spans) / 2, 1, _MAX_SIMULATED_ROW_COUNT))
    ends = rows[spans >= length]
    starts = ends[np.linspace(0, len(ends) - 1, _SEGMENT_COUNT).astype(int)] + 1 - length
    states = dynamics.encode_states(gather_windows(features, starts, dynamics.length))
    outputs = dynamics.combine_outputs(dynamics.simulate(states, features, starts, np.full(len(starts), length)))[0]
    squares = (outputs.reshape(len(starts), length, -1) - training.y[starts[:, None] + np.arange(length)]) ** 2
    edges = np.unique(np.append(0, np.geomspace(1, length, _AGE_BIN_COUNT).round().astype(int)))
    ages = (edges[:-1] + edges[1:] - 1) / 2
    sums = np.add.reduceat(np.nansum(squares, axis=0), edges[:-1])
    rmses = np.sqrt(sums / np.add.reduceat(np.isfinite(squares).sum(axis=0), edges[:-1]).clip(1)) + 1e-9
    # On a short record, a fold's networks must extrapolate into the held-out block, and the final ones have seen it.
    # New rows lie between the two, so the interval is for the geometric mean of the validation and the training error.
    error_ratios = np.nanmean(squares, axis=(0, 1)) / (np.nanmean(calibration.absolute_errors**2, axis=0) + 1e-30)
    factors = np.clip(np.nan_to_num(error_ratios, nan=1) ** 0.25, _MIN_SHRINKAGE_FACTOR, 1)
    curves = []
    for target, by_age in enumerate(rmses.T):
        if dynamics.is_integrating[target]:
            curves.append(_extrapolate_drift(calibration, target, ages, by_age))
        else:
            curves.append(Curve(x=ages, y=factors[target] * np.minimum(np.maximum.accumulate(by_age) / by_age[-1], 1)))
    calibration.append_stage(StateAgeInflation(curves=curves))


def _extrapolate_drift(calibration: Calibration, target: int, ages: np.ndarray, rmses: np.ndarray) -> Curve:
    """An integrator's error grows without end: as a random walk's, as a constant bias's, or in between."""
    earlier = max(0, len(ages) - 3)
    exponent = np.log(rmses[-1] / rmses[earlier]) / (np.log1p(ages[-1]) - np.log1p(ages[earlier]) + 1e-9)
    exponent = np.clip(exponent, 0.5, 1)
    all_ages = np.append(ages, (ages[-1] + 1) * 2.0 ** np.arange(1, 24))
    growth = np.append(np.maximum.accumulate(rmses), rmses.max() * (all_ages[len(ages) :] / (ages[-1] + 1)) ** exponent)
    # Each fold's validation rows were one simulation. Scale the curve so that the interval covers them by their age.
    rows = calibration.rows
    training = calibration.dataset.training
    is_start = np.isin(rows, [fold.held_out_rows[0] for fold in training.folds])
    is_start |= np.diff(rows, prepend=-1) >= training.history_lengths[rows]
    validation_ages = rows - rows[np.arange(len(rows)) - compute_segment_offsets(is_start)]
    relative_errors = (calibration.absolute_errors / calibration.half_widths)[rows, target]
    scale = compute_conformal_quantile(
        relative_errors / np.interp(validation_ages, all_ages, growth), calibration.level
    )
    return Curve(x=all_ages, y=growth * (scale or 1 / rmses.max()))
