"""Ridge regression on whole windows, tuned on the folds: the linear path, and the baseline to beat."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np

from psoreg.config import Range, get_bounding_values
from psoreg.config.plan import Plan
from psoreg.config.schema import Metric
from psoreg.data.samples import Fold, TrainingSet, gather_windows, subsample_rows
from psoreg.fitting.averaging import BOOTSTRAP_BLOCK_COUNT, draw_bootstrap_weights
from psoreg.fitting.median_regression import compute_working_labels
from psoreg.fitting.prewhitening import Prewhitener
from psoreg.fitting.shifted import solve_shifted
from psoreg.network.ensemble import Ensemble, Linear
from psoreg.workers import Workers

_PENALTIES = 10 ** np.arange(-7, 4.1, 0.5)
_PILOT_PENALTY_INDEX = 11  # the penalty, 0.03, at which input relevance is estimated
_WINDOW_LENGTHS = (1, 2, 3, 5, 8, 12, 20, 32, 48)
_MAX_SLOPE_COUNT = 600  # the window is shortened to stay below this: the cost grows with its cube
_MAX_FEATURE_COUNT = 800
_MAX_DESIGN_SIZE = 12_000_000
_BATCH_SIZE = 2048
_NO_DRIFT = Prewhitener()
_IN_PROCESS_WORKERS = Workers()
# The weight of noise amplification relative to the error: with large errors, a small gain does not justify large
# slopes.
_NOISE_GAIN_PENALTY = 50


class Baseline(NamedTuple):
    """Textbook ridge regression."""

    ensemble: Ensemble
    """Fitted on all training rows."""
    out_of_fold: np.ndarray
    """Its predictions for the validation rows, shaped like the labels, and NaN elsewhere."""


class _Variant(NamedTuple):
    whitening: float
    """Fit on row t minus this times row t - 1 (Cochrane and Orcutt), so that drift is not attributed to an input."""
    length: int
    has_persistence_prior: bool
    """Shrink towards persistence instead of towards the mean."""
    reweight_count: int
    """Adaptive ridge iterations, each of which scales an input's penalty down by its estimated relevance."""


_Mixture = dict[_Variant, np.ndarray]
"""For each selected variant, the weight of each penalty."""


@dataclass(frozen=True, slots=True, eq=False)
class _Regression:
    x: np.ndarray
    y: np.ndarray
    newest: np.ndarray
    variants: list[_Variant]
    """Ordered by whitening, length and prior, then by the number of reweighting iterations."""
    noise_variance: np.ndarray
    """The assumed noise variance of each feature."""
    drift: Prewhitener
    fit_intercept: bool
    metric: Metric
    fits_median: bool
    """Whether the slopes minimise the absolute error. Textbook ridge uses `metric` only to validate."""

    @property
    def length(self) -> int:
        return max(variant.length for variant in self.variants)


def fit_linear_paths(
    plan: Plan, training: TrainingSet, y: np.ndarray, folds: list[Fold], workers: Workers, drift: Prewhitener
) -> list[Linear]:
    """Return a model of the labels `y` for each of `folds`: the same mixture of the variants that validate best."""
    return _tune_and_fit(
        plan, training, y, [fold.train_rows for fold in folds], workers, is_baseline=False, drift=drift
    )


def fit_ridge_baseline(plan: Plan, training: TrainingSet, workers: Workers = _IN_PROCESS_WORKERS) -> Baseline:
    if by_step := training.per_step_set:
        ensemble, out_of_fold = fit_ridge_baseline(plan, by_step.training, workers)
        return Baseline(
            Ensemble(linear=ensemble.linear, feature_map=by_step.feature_map), by_step.reshape_outputs(out_of_fold)
        )
    training_index_sets = [training.row_indices, *(fold.train_rows for fold in training.folds)]
    full_model, *fold_models = _tune_and_fit(plan, training, training.y, training_index_sets, workers, is_baseline=True)
    predicted = np.full(training.bands.shape[1:], np.nan)
    for fold, linear in zip(training.folds, fold_models, strict=True):
        predicted[fold.held_out_rows] = linear.predict(training.x, fold.held_out_rows)
    return Baseline(Ensemble(linear=full_model), predicted)


def _tune_and_fit(
    plan: Plan,
    training: TrainingSet,
    y: np.ndarray,
    training_index_sets: list[np.ndarray],
    workers: Workers,
    is_baseline: bool,
    drift: Prewhitener = _NO_DRIFT,
) -> list[Linear]:
    x = training.x
    variants = _list_variants(plan, training, is_baseline, drift)
    feature_count = x.shape[1]
    newest = training.persistence_weights
    newest = np.zeros((feature_count, y.shape[1])) if newest is None else newest
    slopes = np.zeros((len(training_index_sets), variants[-1].length * feature_count, y.shape[1]))
    intercepts = np.zeros((len(training_index_sets), y.shape[1]))
    used_length = 1
    noise_variance = training.compute_noise_sd(0 if is_baseline else plan.input_noise) ** 2
    for outputs in _group_outputs(y[training.row_indices]):
        regression = _Regression(
            x,
            y[:, outputs],
            newest[:, outputs],
            variants,
            noise_variance,
            drift,
            fit_intercept=not training.has_residual_labels,
            metric=plan.task.metric,
            fits_median=plan.task.metric == "mae" and not is_baseline,
        )
        losses = np.concatenate(list(workers.map(_validate_fold, regression, training.folds)))
        # A short series needs stronger evidence.
        losses *= 1 + 3 * training.validation_uncertainty * (3 * training.validation_uncertainty > _PENALTIES)
        mixture = _select_mixture(variants, losses, is_baseline, plan.task.metric)
        used_length = max(used_length, *(variant.length for variant in mixture))
        jobs = [(row_indices, mixture) for row_indices in training_index_sets]
        for index, solution in enumerate(workers.map(_fit_mixture, regression, jobs)):
            slopes[index][:, outputs], intercepts[index, outputs] = solution
    window_slopes = slopes.reshape(len(training_index_sets), -1, feature_count, y.shape[1])[:, -used_length:]
    return [
        Linear(slopes=model_slopes, intercept=intercept)
        for model_slopes, intercept in zip(window_slopes, intercepts, strict=True)
    ]


def _list_variants(plan: Plan, training: TrainingSet, is_baseline: bool, drift: Prewhitener) -> list[_Variant]:
    feature_count = training.x.shape[1]
    setting = plan.search_space.get("window.length", 1)
    requested_lengths = set(get_bounding_values(setting))
    if isinstance(setting, Range):
        requested_lengths |= {length for length in _WINDOW_LENGTHS if setting.min < length < setting.max}
    lengths = sorted(
        {
            min(length, max(1, _MAX_SLOPE_COUNT // feature_count), training.max_window_length)
            for length in requested_lengths
        }
    )
    if is_baseline:
        return [_Variant(0, length, False, 0) for length in lengths]
    is_sequential = plan.task.window and plan.task.is_chronological and not training.has_residual_labels
    whitenings = [0, 0.95] if is_sequential else [0]
    if drift.autocorrelation:
        whitenings = [drift.autocorrelation]
    prior_options = [False] if training.persistence_weights is None else [True, False]
    return [
        _Variant(*fields)
        for fields in product(whitenings, lengths, prior_options, range(3 if feature_count > 1 else 1))
    ]


def _group_outputs(y: np.ndarray) -> list[np.ndarray]:
    """Outputs are solved together if they are mostly observed together."""
    outputs = np.arange(y.shape[1])
    return [outputs] if np.isfinite(y).all(axis=1).mean() >= 0.7 else list(outputs[:, None])


def _validate_fold(regression: _Regression, fold: Fold) -> np.ndarray:
    """Return the held-out losses times their label counts, as [blocks, variants, penalties]."""
    paths = [path[1:] for path in _compute_ridge_paths(regression, fold.train_rows)]
    losses = np.zeros((BOOTSTRAP_BLOCK_COUNT // 4, len(paths), len(_PENALTIES)))
    held_out = _select_labeled_rows(regression, fold.held_out_rows)
    is_absolute = regression.metric == "mae"
    for block_losses, block in zip(losses, np.array_split(held_out, len(losses)), strict=True):
        for row_indices, x, y in _iterate_batches(regression, block):
            for variant_losses, (slopes, intercepts) in zip(block_losses, paths, strict=True):
                errors = (x[:, -len(slopes) :] @ slopes.reshape(len(slopes), -1)).reshape(len(x), *intercepts.shape)
                errors = regression.drift.whiten_values((errors + intercepts - y[:, None]).swapaxes(0, 1), row_indices)
                variant_losses += (
                    np.abs(errors).sum(axis=(1, 2)) if is_absolute else np.einsum("pij,pij->p", errors, errors)
                )
        if is_absolute:
            block_losses *= block_losses / max(1, len(block) * regression.y.shape[1])
    noise_gain = np.array(
        [np.resize(regression.noise_variance, len(slopes)) @ np.square(slopes).sum(axis=2) for slopes, _ in paths]
    )
    return (
        losses * (1 + _NOISE_GAIN_PENALTY * noise_gain / regression.y.shape[1])
        + len(held_out) / len(losses) * noise_gain
    )


def _select_mixture(variants: list[_Variant], losses: np.ndarray, is_baseline: bool, metric: Metric) -> _Mixture:
    # Each refinement adds a way to overfit, so it carries a small selection penalty.
    selection_penalties = np.array(
        [[1 + 0.02 * bool(variant.whitening) + 0.005 * variant.reweight_count] for variant in variants]
    )
    weights = np.ones((1, len(losses))) if is_baseline else draw_bootstrap_weights(50, len(losses))
    mixture: _Mixture = defaultdict(lambda: np.zeros(len(_PENALTIES)))
    losses = losses * selection_penalties
    for total_losses in np.tensordot(weights, np.sqrt(losses) if metric == "mae" else losses, 1):
        variant_index, penalty_index = np.unravel_index(total_losses.argmin(), total_losses.shape)
        mixture[variants[variant_index]][penalty_index] += 1 / len(weights)
    return dict(mixture)


def _fit_mixture(regression: _Regression, job: tuple[np.ndarray, _Mixture]) -> tuple[np.ndarray, np.ndarray]:
    """Return the slopes and intercepts of a mixture, fitted on the job's rows."""
    row_indices, mixture = job
    required_variants = [
        candidate
        for candidate in regression.variants
        if any(
            candidate[:3] == selected[:3] and candidate.reweight_count <= selected.reweight_count
            for selected in mixture
        )
    ]
    mean_slopes = np.zeros((regression.length * regression.x.shape[1], regression.y.shape[1]))
    intercept = np.zeros(regression.y.shape[1])
    for variant, slopes, intercepts in _compute_ridge_paths(
        replace(regression, variants=required_variants), row_indices
    ):
        if variant in mixture:
            mean_slopes[-len(slopes) :] += mixture[variant] @ slopes
            intercept += mixture[variant] @ intercepts
    return mean_slopes, intercept


def _select_labeled_rows(regression: _Regression, row_indices: np.ndarray) -> np.ndarray:
    max_row_count = min(100_000, _MAX_DESIGN_SIZE // (regression.length * regression.x.shape[1]))
    return subsample_rows(row_indices[np.isfinite(regression.y[row_indices]).all(axis=1)], max_row_count)


def _iterate_batches(
    regression: _Regression, row_indices: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Yield batches of `row_indices`, with their flattened windows and their labels."""
    for start in range(0, len(row_indices), _BATCH_SIZE):
        batch_indices = row_indices[start : start + _BATCH_SIZE]
        yield (
            batch_indices,
            gather_windows(regression.x, batch_indices, regression.length)
            .reshape(len(batch_indices), -1)
            .astype(float),
            regression.y[batch_indices],
        )


def _compute_ridge_paths(
    regression: _Regression, row_indices: np.ndarray
) -> Iterator[tuple[_Variant, np.ndarray, np.ndarray]]:
    """Yield variants with their slopes [window values, penalties, outputs] and intercepts [penalties, outputs]."""
    feature_count = regression.x.shape[1]
    variants = regression.variants
    pilot_slopes = np.empty(0)
    if feature_count > _MAX_FEATURE_COUNT:
        yield from _compute_screened_paths(regression, row_indices)
        return
    for whitening in sorted({variant.whitening for variant in variants}):
        gram, cross, x_mean, y_mean = _compute_moments(regression, row_indices, whitening)
        for variant in (variant for variant in variants if variant.whitening == whitening):
            size = variant.length * feature_count
            gram_block = gram[-size:, -size:]
            prior_slopes = np.zeros((size, len(y_mean)))
            prior_slopes[-feature_count:] = regression.newest * variant.has_persistence_prior
            scale = (
                np.tile(_compute_relevance(pilot_slopes, feature_count), variant.length)
                if variant.reweight_count
                else np.ones(size)
            )
            right_side = scale[:, None] * (
                cross[-size:] - gram_block[:, -feature_count:] @ prior_slopes[-feature_count:]
            )
            path = scale[:, None, None] * solve_shifted(gram_block * np.outer(scale, scale), right_side, _PENALTIES)
            slopes = path + prior_slopes[:, None]
            pilot_slopes = path[:, _PILOT_PENALTY_INDEX]
            yield variant, slopes, y_mean - np.tensordot(x_mean[-size:], slopes, 1)


def _compute_screened_paths(
    regression: _Regression, row_indices: np.ndarray
) -> Iterator[tuple[_Variant, np.ndarray, np.ndarray]]:
    """Fit only the features that correlate most with the labels. With this many features, the window length is 1."""
    row_indices = _select_labeled_rows(regression, row_indices)
    x = regression.x[row_indices].astype(float)
    y = regression.y[row_indices]
    x -= x.mean(axis=0)
    strength = np.square(x.T @ y).sum(axis=1) / (np.square(x).sum(axis=0) + 1e-30)
    selected_indices = np.argsort(-strength, kind="stable")[:_MAX_FEATURE_COUNT]
    screened = replace(
        regression,
        x=regression.x[:, selected_indices],
        newest=regression.newest[selected_indices],
        noise_variance=regression.noise_variance[selected_indices],
    )
    for variant, screened_slopes, intercepts in _compute_ridge_paths(screened, row_indices):
        slopes = np.zeros((len(strength), *screened_slopes.shape[1:]))
        slopes[selected_indices] = screened_slopes
        yield variant, slopes, intercepts


def _compute_moments(regression: _Regression, row_indices: np.ndarray, whitening: float) -> tuple[np.ndarray, ...]:
    """Return centred x'x and x'y, normalized so that the penalties are scale-invariant, and the means of x and y."""
    row_indices = _select_labeled_rows(regression, row_indices)
    width = regression.length * regression.x.shape[1]
    row_count = max(1, len(row_indices))
    size = width + regression.y.shape[1]
    products = np.zeros((size + 1, size + 1))
    sums = np.zeros(size + 1)
    for batch_indices, x, y in _iterate_batches(regression, row_indices):
        values = np.hstack([x, y, np.ones((len(batch_indices), 1))])
        sums += values.sum(axis=0)
        values = Prewhitener(whitening, regression.drift.spacing).whiten_values(values, batch_indices)
        products += values.T @ values
    means = regression.fit_intercept * sums[:-1] / row_count
    products = products[:-1] - np.outer(means, products[-1])  # each column less its mean times the column of ones
    products = products[:width, :-1] - np.outer(products[:width, -1], means)
    gram = products[:, :width] + np.diag(row_count * (1 + whitening**2) * np.resize(regression.noise_variance, width))
    normalizer = max(np.trace(gram) / len(gram), 1e-12)
    cross = products[:, width:]
    x_mean, y_mean = np.split(means, [width])
    if regression.fits_median and len(row_indices):
        whiten = partial(Prewhitener(whitening, regression.drift.spacing).whiten_values, row_indices=row_indices)
        x = gather_windows(regression.x, row_indices, regression.length).reshape(row_count, -1) - x_mean
        labels, residuals = compute_working_labels(x, regression.y[row_indices] - y_mean, gram, whiten)
        cross = whiten(x).T @ labels
        # Without an intercept this is only the skew: the mean residual is a trend of the training period.
        y_mean = y_mean + np.median(residuals, axis=0) - residuals.mean(axis=0)
    return gram / normalizer, cross / normalizer, x_mean, y_mean


def _compute_relevance(slopes: np.ndarray, feature_count: int) -> np.ndarray:
    power = np.square(slopes).reshape(-1, feature_count, slopes.shape[1]).sum(axis=(0, 2))
    return np.sqrt(power / max(power.mean(), 1e-30) + 1e-3)
