"""Findings about patterns in the held-out residuals, at the first step.

A pattern is reported only if it is significant and large relative to the target's variance: the tiny residuals of a
near-perfect fit are entirely systematic.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from psoreg.evaluation.evaluation import Evaluation
from psoreg.evaluation.findings.finding import MIN_TEST_ROW_COUNT, Finding, make_warning
from psoreg.evaluation.forecasts import count_cases, get_row_locations
from psoreg.formatting import format_number
from psoreg.messages import Message

_MIN_VARIANCE_FRACTION = 0.01  # the fraction of the target's variance that a pattern must account for


def check_residuals(evaluation: Evaluation, target_index: int) -> Iterator[Finding]:
    row_indices, actual, predicted = evaluation.held_out.get_observed_pairs(0, target_index)
    if count_cases(evaluation.dataset, row_indices) < MIN_TEST_ROW_COUNT or not np.ptp(actual):
        return
    name = evaluation.held_out.targets[target_index]
    residuals = actual - predicted
    min_variance = _MIN_VARIANCE_FRACTION * actual.var()
    if evaluation.held_out.actual.shape[1] > 1:
        name = Message("{name} at step 1", name=name)
    mse = np.mean(residuals**2)
    bias = -residuals.mean()
    window = evaluation.plan.task.window
    history_advice = "" if window and window.target_history else Message(", or give the model the target's history")
    if window and window.target_history and not evaluation.model.corrects_bias:
        history_advice = Message(", or set window.adapt: true")
    if bias**2 > max(mse / 4, min_variance):
        size = format_number(abs(bias), 3)
        rmse = format_number(np.sqrt(mse), 3)
        yield make_warning(
            "bias",
            Message(
                "Predictions of {name} are too high by {size} on average, with an RMSE of {rmse}.",
                name=name,
                size=size,
                rmse=rmse,
            )
            if bias > 0
            else Message(
                "Predictions of {name} are too low by {size} on average, with an RMSE of {rmse}.",
                name=name,
                size=size,
                rmse=rmse,
            ),
            Message("That is bias or drift: retrain on recent rows{history_advice}.", history_advice=history_advice)
            if evaluation.dataset.is_series
            else Message(
                "The held-out rows differ from the training rows in a way that no input shows. Add one that does."
            ),
        )
    validation_mse = np.mean(np.subtract(*evaluation.parts["validation"].get_observed_pairs(0, target_index)[1:]) ** 2)
    if mse > 4 * validation_mse and mse - validation_mse > 2 * min_variance:
        yield make_warning(
            "residual-drift",
            Message(
                "The RMSE of {name} grew from {validation_rmse} on validation rows to {test_rmse} on test rows.",
                name=name,
                validation_rmse=format_number(validation_mse**0.5, 3),
                test_rmse=format_number(mse**0.5, 3),
            ),
            Message("The process may have drifted: retrain on recent rows, and do so regularly.")
            if evaluation.dataset.is_series
            else Message("Look in predictions.csv for a few test rows with large errors."),
        )
    yield from _check_residual_trend(name, residuals + bias, predicted, min_variance)
    if evaluation.dataset.is_series:
        by_time = pd.Series(residuals + bias).groupby(evaluation.dataset.split.case_ids[row_indices]).mean()
        yield from _check_periodicity(
            name, by_time.to_numpy(), by_time.index.to_numpy() - by_time.index[0], min_variance, bool(window)
        )
        if segment := _find_high_error_segment(residuals, min_variance):
            row_numbers = get_row_locations(evaluation.dataset, row_indices[segment])["row"]
            segment_error, overall_error = (
                format_number(np.median(np.abs(part)), 3) for part in (residuals[segment], residuals)
            )
            yield make_warning(
                "bad-stretch",
                Message(
                    "From data row {first} to {last}, the errors of {name} are typically {segment_error}, against "
                    "{overall_error} overall.",
                    first=row_numbers.iloc[0],
                    last=row_numbers.iloc[-1],
                    name=name,
                    segment_error=segment_error,
                    overall_error=overall_error,
                ),
                Message(
                    "That may be an operating condition that training never saw, or a faulty sensor. Look at "
                    "those rows."
                ),
            )


def _check_residual_trend(
    name: str, centered_residuals: np.ndarray, predicted: np.ndarray, min_variance: float
) -> Iterator[Finding]:
    if not np.ptp(predicted):
        return
    powers = np.vander((predicted - predicted.mean()) / predicted.std(), 3)
    explained_variance = np.var(powers @ np.linalg.lstsq(powers, centered_residuals)[0])
    if explained_variance > max(centered_residuals.var() * max(0.25, 15 / len(centered_residuals)), min_variance):
        explained_fraction = explained_variance / centered_residuals.var()
        yield make_warning(
            "residual-trend",
            Message(
                "The residuals of {name} follow the prediction, which explains {explained_fraction:.0%} of them.",
                name=name,
                explained_fraction=explained_fraction,
            ),
            Message(
                "The model's response is too weak or too strong there. Train on rows like these, or raise "
                "network.hidden."
            ),
        )


def _check_periodicity(
    name: str, centered_residuals: np.ndarray, offsets: np.ndarray, min_variance: float, has_window: bool
) -> Iterator[Finding]:
    """Report a spectral peak of at least six periods that is well above the power at adjacent frequencies."""
    span = offsets[-1] + 1
    row_count = len(centered_residuals)
    signal = np.zeros(1 << int(2 * span).bit_length())  # padded, so that no period falls between two frequencies
    signal[offsets] = centered_residuals
    power = 2 * np.abs(np.fft.rfft(signal) / row_count) ** 2
    bins_per_cycle = -(-len(signal) // span)
    # Above the Nyquist frequency of the target's measurements, low frequencies would appear as aliases.
    band = power[6 * bins_per_cycle : int(len(power) / np.median(np.diff(offsets))) + 1]
    peak_index = 6 * bins_per_cycle + int(band.argmax()) if len(band) else 0
    background_power = np.median(power[max(0, peak_index - 6 * bins_per_cycle) : peak_index + 6 * bins_per_cycle])
    if peak_index and power[peak_index] > max(
        centered_residuals.var() * max(0.2, 24 / row_count), 15 * background_power, min_variance
    ):
        period = len(signal) / peak_index
        window_advice = (
            Message(", or set window.length to {length:.0f} or more", length=np.ceil(period - 0.1))
            if has_window
            else ""
        )
        yield make_warning(
            "periodic-residuals",
            Message("The residuals of {name} repeat about every {period:.1f} rows.", name=name, period=period),
            Message("Add an input that carries this seasonal period{window_advice}.", window_advice=window_advice),
        )


def _find_high_error_segment(residuals: np.ndarray, min_variance: float) -> slice | None:
    """Return the segment around the largest rolling median error, if that is many times the overall median."""
    absolute_errors = pd.Series(np.abs(residuals))
    rolling_median = (
        absolute_errors.rolling(max(11, len(absolute_errors) // 50), center=True, min_periods=6).median().to_numpy()
    )
    threshold = max(5 * absolute_errors.median(), 3 * np.sqrt(min_variance))
    peak_index = int(rolling_median.argmax())
    if rolling_median[peak_index] <= threshold:
        return None
    normal_indices = np.flatnonzero(rolling_median <= threshold)
    return slice(
        normal_indices[normal_indices < peak_index].max(initial=-1) + 1,
        normal_indices[normal_indices > peak_index].min(initial=len(absolute_errors)),
    )
