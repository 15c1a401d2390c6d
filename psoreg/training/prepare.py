"""From the user's config and records to a plan, and the dataset that it will run on."""

from dataclasses import replace

import numpy as np

from psoreg.config import Config, get_bounding_values
from psoreg.config.conflicts import check_conflicts
from psoreg.config.plan import Plan
from psoreg.data.held import check_held_targets
from psoreg.data.outliers import find_outliers
from psoreg.data.samples import Fold
from psoreg.data.seasonal_periods import get_calendar_periods
from psoreg.data.selection import UNSELECTED_REASON
from psoreg.data.sentinels import choose_sentinels, find_sentinel_cells, mask_cells
from psoreg.data.series_sample import SeriesSample, sample_series
from psoreg.data.split import MIN_TRAINING_SAMPLE_COUNT, find_labelled_rows, split_train_test
from psoreg.errors import DataError
from psoreg.files.derived import apply_expressions
from psoreg.files.records import Records
from psoreg.files.resampling import fit_holds
from psoreg.formatting import format_count
from psoreg.pipeline.dataset import Dataset, build_samples
from psoreg.pipeline.signals import Signals
from psoreg.planning.angles import restrict_to_angle_target
from psoreg.planning.inactive import check_inactive_settings
from psoreg.planning.inputs import check_input_delays
from psoreg.planning.search import make_plan
from psoreg.planning.seasons import fill_correction_defaults, has_period_search, resolve_seasonal_periods
from psoreg.planning.task import apply_default_max_gap, apply_task_to_config, resolve_split_gap, resolve_task
from psoreg.planning.window import resolve_window_length
from psoreg.training.build import build_pipeline
from psoreg.training.input_selection import select_inputs
from psoreg.training.recipe import fit_transforms
from psoreg.training.sample_split import split_samples
from psoreg.training.schema import fit_schema
from psoreg.training.stage_selection import MIN_GAIN, validates_better


def prepare_dataset(
    config: Config,
    records: Records,
    outer_fold: Fold | None = None,
    min_window_length: int = 1,
    searches_inputs: bool = True,
) -> tuple[Plan, Dataset]:
    """Split the rows as the config says, or as `outer_fold` does; then fit the transforms and plan the search.

    All that is learnt or chosen here comes from the training rows. `min_window_length` makes room for a longer window
    than the config's own, so that several configs can use the same rows. Without `searches_inputs`, inputs and
    delays are left as the config gives them, and no network is trained.
    """
    if angles := [name for name in records.targets if name in records.read_options.angles]:
        return _prepare(restrict_to_angle_target(config, angles[0]), records, outer_fold, min_window_length)
    prepared = _prepare_with_periods(config, records, outer_fold, min_window_length)
    if not searches_inputs:
        return prepared
    if window := prepared[0].task.window:
        config = config.replace_values({"window.seasons": window.seasons}) if config.window else config
    return select_inputs(
        config, prepared, lambda trial, inputs: _prepare(trial, records, outer_fold, min_window_length, inputs)
    )


def _prepare_with_periods(
    config: Config, records: Records, outer_fold: Fold | None, min_window_length: int
) -> tuple[Plan, Dataset]:
    """Prepare the dataset with all its inputs.

    Seasonal periods that were not asked for are dropped where they do not help: plain windows suit a plant's response
    to its inputs, oscillations without a fixed period, and very short series.
    """
    if not has_period_search(config) or config.get_value("window.direct"):
        return _prepare(config, records, outer_fold, min_window_length)
    plain_config = config.replace_values({"window.seasons": []})
    try:
        seasonal = _prepare(config, records, outer_fold, min_window_length)
    except DataError:
        return _prepare(plain_config, records, outer_fold, min_window_length)
    pipeline = seasonal[1].pipeline
    periods = set(pipeline.window.seasons if pipeline.window else ())
    if not periods or (periods <= set(get_calendar_periods(pipeline.step).values()) and not pipeline.inputs):
        return seasonal
    try:
        plain = _prepare(plain_config, records, outer_fold, min_window_length)
    except DataError:
        return seasonal
    # Folds lie among the training rows, so they flatter a plain model, which reverts to the training mean.
    is_plant = periods == {1} and pipeline.get_columns_by_role("input")
    return plain if is_plant or validates_better(plain, seasonal, MIN_GAIN) else seasonal


def _prepare(
    config: Config,
    records: Records,
    outer_fold: Fold | None,
    min_window_length: int,
    selected_inputs: list[str] | None = None,
) -> tuple[Plan, Dataset]:
    check_conflicts(config)  # `compare` derives configs that were never read
    task = resolve_task(config, records)
    check_inactive_settings(config, task)
    rows = outer_fold or split_train_test(records, task)
    is_training = np.zeros(len(records), bool)
    is_training[rows.train_rows] = ~records.get_excluded_mask()[rows.train_rows]
    if (row_count := is_training[find_labelled_rows(records)].sum()) < MIN_TRAINING_SAMPLE_COUNT:
        raise DataError(
            f"The split leaves {format_count(row_count, 'row')} to train on. Hold out fewer, in split.test."
        )
    records = apply_default_max_gap(config, task, fit_holds(records, is_training))

    sentinels = choose_sentinels(records, is_training)
    sentinel_cells = find_sentinel_cells(records, sentinels)
    records = apply_expressions(mask_cells(records, sentinel_cells))
    # In a table of subjects, a target that is constant for several rows belongs to the subject.
    is_recorded = task.window or (records.times is not None and not task.split.dependence.together)
    if config.data.held is None and is_recorded and not task.split.dependence.has_repeated_times:
        check_held_targets(records, is_training)
    is_series = task.window is not None or task.is_chronological
    outliers = find_outliers(records, is_training, is_series)
    inliers = mask_cells(records, outliers)

    task = resolve_seasonal_periods(config, task, inliers, is_training)
    schema, left_out = fit_schema(inliers, task, is_training, sentinels)
    if selected_inputs is not None:
        left_out |= {name: UNSELECTED_REASON for name in schema.inputs if name not in selected_inputs}
        input_columns = [column for column in schema.input_columns if column.name in selected_inputs]
        schema = schema.model_copy(update={"input_columns": input_columns})
    check_input_delays(task, schema)
    pipeline = fit_transforms(schema, build_pipeline(task, schema).get_transforms(), inliers, is_training)
    outliers = [cells for cells in outliers if cells.column not in left_out]
    source = SeriesSample(records, is_training, np.arange(len(records)))
    if task.has_direct_network and not len(rows.held_out_rows):  # a test covers every series
        source = replace(source, row_indices=sample_series(records, pipeline.output_count))
        is_training = is_training[source.row_indices]
        rows = Fold(np.flatnonzero(np.isin(source.row_indices, rows.train_rows)), rows.held_out_rows)
    signals = Signals(pipeline, source.take_records())
    samples, labels = build_samples(signals, source.take_cells(outliers))

    length = resolve_window_length(
        config, task, samples.history_lengths[is_training & ~np.isnan(samples.y).all(axis=1)]
    )
    max_length = max(min_window_length, *get_bounding_values(length))
    gap = resolve_split_gap(config, task, max_length + pipeline.lag + pipeline.steps - 2)
    split = split_samples(signals, samples, task, rows, max_length, gap)
    min_fold_size = min((len(fold.train_rows) for fold in split.folds), default=0)
    if (
        config.split.folds is None
        and task.split.folds > 1
        and min_fold_size < max(MIN_TRAINING_SAMPLE_COUNT, len(split.train_rows) // 4)
    ):
        task = replace(task, split=replace(task.split, folds=1))  # folds would leave too little to train on
        split = split_samples(signals, samples, task, rows, max_length, gap)
    if min((len(fold.train_rows) for fold in split.folds), default=0) < 2:
        raise DataError(
            f"{len(split.train_rows):,} training samples are too few for split.folds {task.split.folds} with gaps of "
            f"{gap}. Add rows, or lower split.folds, split.gap, window.length or window.horizon."
        )

    dataset = Dataset(
        signals, samples, labels, split, is_training, left_out, is_series, sentinel_cells, outliers, source
    )
    config = apply_task_to_config(config, task, dataset, length)
    config = fill_correction_defaults(config, dataset.training, int(records.get_series_start_mask().sum()))
    return make_plan(config, task, dataset.training.regressor_set), dataset
