"""Adding the direct network to a seasonal model, with the weight that validation gives it."""

import numpy as np

from psoreg.config.plan import Plan
from psoreg.config.schema import Metric
from psoreg.config.split import Dependence
from psoreg.data.dependence import compute_time_ranks
from psoreg.data.samples import Fold
from psoreg.fitting.averaging import compute_shrinkage_factor
from psoreg.fitting.direct import DirectTrainingSet, build_ensemble, refit_networks, train_folds
from psoreg.network.gated import GatedEnsemble
from psoreg.network.loss import compute_loss
from psoreg.pipeline.curve import Curve
from psoreg.pipeline.dataset import Dataset
from psoreg.pipeline.timeline import select_ranges
from psoreg.stages.direct_forecast import DirectForecast, DirectTarget, encode_empty_window, get_seasonal_baseline
from psoreg.training.calibration import Calibration
from psoreg.training.direct_samples import DirectSampler, DirectSamples
from psoreg.workers import Workers

_MAX_VALUE_COUNT = 25_000_000  # in all samples, of which every worker holds a copy
_MAX_SAMPLE_COUNT = 60_000
_MIN_SAMPLE_COUNT = 4000  # fewer origins are repeated, so that enough windows are cut short or shifted
_WEIGHTS = np.linspace(0, 1, 21)
_SHORT_SAMPLE_COUNT = 300
_SHORT_LENGTH_COUNT = 6


def add_direct_forecast(calibration: Calibration, plan: Plan, workers: Workers) -> None:
    dataset = calibration.dataset
    sampler = DirectSampler(dataset)
    targets = sampler.fit_targets()
    target_count = len(targets)
    columns = sampler.read_history(targets)
    source_rows = dataset.source.row_indices
    rows = source_rows[calibration.rows]
    fold_rows = []
    fold_samples = []
    fold_masks = []
    for fold in dataset.split.folds:
        if len(held_out := np.intersect1d(rows, source_rows[fold.held_out_rows])):
            is_allowed = ~_find_held_out_labels(dataset, fold, plan.task.split.dependence)
            fold_targets = sampler.fit_targets(is_allowed) if columns.known else targets
            fold_columns = sampler.read_history(fold_targets) if columns.known else columns
            fold_rows.append(held_out)
            fold_samples.append(sampler.build_samples(fold_targets, fold_columns, held_out))
            fold_masks.append(is_allowed)

    rng = np.random.default_rng(plan.seed)
    example = encode_empty_window(dataset.pipeline, targets)
    sample_size = example.inputs.size + example.components.size + 2 * dataset.pipeline.steps
    origins = sampler.list_origin_rows()
    max_origin_count = min(_MAX_VALUE_COUNT // sample_size, _MAX_SAMPLE_COUNT) // target_count
    origin_count = max(1, min(max_origin_count, max(len(origins), _MIN_SAMPLE_COUNT)))
    sampled = np.sort(np.resize(rng.permutation(origins), origin_count))
    label_rows = np.tile(sampler.get_label_rows(sampled), (target_count, 1))
    training = DirectTrainingSet(
        samples=sampler.build_samples(targets, columns, sampled, sampler.draw_lengths(len(sampled), rng), rng).network,
        input_kinds=[kind for kind, values in example.parts for _ in range(values.shape[1])],
        fold_masks=[is_allowed[label_rows] for is_allowed in fold_masks],
        validation=fold_samples[-1].network,
        row_count=len(origins) * target_count,
    )
    jobs = train_folds(plan, training, workers)
    ensembles = [build_ensemble(training, [job]) for job in jobs]

    forecasts = np.empty((target_count, len(rows), dataset.pipeline.steps))
    for held_out, samples, ensemble in zip(fold_rows, fold_samples, ensembles, strict=True):
        forecasts[:, np.searchsorted(rows, held_out)] = _predict_samples(ensemble, samples, target_count)
    short_errors = _measure_short_errors(sampler, targets, ensembles[-1], fold_rows[-1], rng)
    targets = [
        _blend_forecasts(calibration, sampler, index, target, forecasts[index], short_errors[index], plan.task.metric)
        for index, target in enumerate(targets)
    ]
    # Without a weight it serves only short series, and one network is enough for those.
    jobs = jobs if any(target.weight for target in targets) else jobs[-1:]
    jobs = refit_networks(training, workers, jobs) if plan.refit else jobs
    seasonal = get_seasonal_baseline(calibration.pipeline)
    calibration.replace_stage(seasonal, seasonal.model_copy(update={"requires_warm_up": False}))
    calibration.append_stage(DirectForecast(targets=targets, ensemble=build_ensemble(training, jobs)))


def _find_held_out_labels(dataset: Dataset, fold: Fold, dependence: Dependence) -> np.ndarray:
    """Mark the rows that the fold's forecasts predict. They neither train its network nor shape its input effects.

    The series that the dataset lacks lose the same span of time, since all series may move together.
    """
    source = dataset.source
    starts = fold.held_out_rows
    ends = starts + 1 + dataset.signals.timeline.rows_after[starts].clip(max=dataset.pipeline.steps - 1)
    is_predicted = select_ranges(starts, ends, len(dataset.records))
    if source.is_complete:
        return is_predicted
    ranks = compute_time_ranks(source.records, dependence)
    is_held_out = np.isin(ranks, ranks[source.row_indices[is_predicted]])
    is_held_out[source.row_indices] = is_predicted
    return is_held_out


def _predict_samples(ensemble: GatedEnsemble, samples: DirectSamples, target_count: int) -> np.ndarray:
    """Return [targets, rows, steps], in transformed units."""
    outputs = ensemble.predict(samples.network.inputs, samples.network.components)
    return (samples.baseline + samples.scale * outputs).reshape(target_count, -1, outputs.shape[1])


def _measure_short_errors(
    sampler: DirectSampler,
    targets: list[DirectTarget],
    ensemble: GatedEnsemble,
    held_out: np.ndarray,
    rng: np.random.Generator,
) -> list[dict[int, np.ndarray]]:
    """Return for each target and length of history the absolute errors [rows, steps] in window scales, or NaN."""
    rows = np.sort(rng.permutation(held_out)[:_SHORT_SAMPLE_COUNT])
    warm_up = get_seasonal_baseline(sampler.pipeline).build_smoother(sampler.pipeline).warm_up
    columns = sampler.read_history(targets)
    results: list[dict[int, np.ndarray]] = [{} for _ in targets]
    for length in np.unique(np.geomspace(1, warm_up - 1, _SHORT_LENGTH_COUNT).round().astype(int)):
        samples = sampler.build_samples(targets, columns, rows, np.full(len(rows), length)).network
        errors = np.abs(ensemble.predict(samples.inputs, samples.components) - samples.labels)
        errors[samples.label_weights == 0] = np.nan
        for result, part in zip(results, np.split(errors, len(targets)), strict=True):
            result[length] = part
    return results


def _blend_forecasts(
    calibration: Calibration,
    sampler: DirectSampler,
    index: int,
    target: DirectTarget,
    forecasts: np.ndarray,
    short_errors: dict[int, np.ndarray],
    metric: Metric,
) -> DirectTarget:
    """Weigh one target's out-of-fold `forecasts` against the seasonal model's, and store the blend in `calibration`."""
    rows = calibration.rows
    steps = slice(index, None, len(calibration.pipeline.targets))
    baselines, recent_errors = get_seasonal_baseline(calibration.pipeline).look_up(calibration.signals.select(rows))
    recent_error = recent_errors[:, index, None]
    seasonal = calibration.outputs[rows, steps]
    direct = (forecasts - baselines[:, steps]) / recent_error
    labels = calibration.labels[rows, steps]
    error_weights = recent_error / sampler.series_scales[index][calibration.dataset.source.row_indices[rows], None]
    losses = [
        compute_loss(np.nan_to_num((seasonal + weight * (direct - seasonal) - labels) * error_weights), metric)
        for weight in _WEIGHTS
    ]
    # A short series has few independent forecasts, all from one regime, so they prove less than they seem to.
    uncertainty = calibration.dataset.training.regressor_set.validation_uncertainty
    shrinkage_factor = compute_shrinkage_factor(uncertainty, min(losses) / (losses[0] + 1e-30))
    weight = round(_WEIGHTS[np.argmin(losses)] * shrinkage_factor, 2)
    calibration.outputs[rows, steps] = blended = seasonal + weight * (direct - seasonal)

    # The intervals will be calibrated on the blend. This unit makes a short series' errors as large at their level.
    errors = np.abs(blended - labels)
    step_sizes = np.nansum(errors, axis=0) / np.isfinite(errors).sum(axis=0).clip(1) + 1e-9
    usual, *short = (
        _compute_quantile(each / step_sizes, calibration.level) for each in (errors, *short_errors.values())
    )
    fitted = {
        "weight": weight,
        "max_correction": np.max(np.mean(np.nan_to_num(np.abs(seasonal)), axis=1) * recent_error[:, 0]) + 1e-9,
        "short_error": Curve(x=list(short_errors), y=np.array(short) / usual),
    }
    return DirectTarget(**dict(target) | fitted)


def _compute_quantile(errors: np.ndarray, level: float) -> float:
    errors = errors[np.isfinite(errors)]
    return float(np.quantile(errors, level)) + 1e-9 if len(errors) else 1
