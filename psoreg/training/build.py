"""The one function that chooses a model's stages. No code after it asks which they are."""

from functools import partial

import numpy as np

from psoreg.config.plan import Task
from psoreg.data.schema import Schema
from psoreg.pipeline.dataset import Dataset
from psoreg.pipeline.stage import Feature, Stage
from psoreg.stages.angle_baseline import AngleBaseline
from psoreg.stages.calendar_effects import CalendarEffects
from psoreg.stages.calendar_features import CalendarFeatures, list_calendar_features
from psoreg.stages.frozen_input_detector import FrozenInputDetector
from psoreg.stages.group_scaler import GroupScaler, find_heterogeneous_columns
from psoreg.stages.imputer import Imputer
from psoreg.stages.input_roles import InputRoles
from psoreg.stages.lag_features import LagFeatures
from psoreg.stages.logarithm import Logarithm
from psoreg.stages.monotonic_inputs import MonotonicInputs
from psoreg.stages.output_bounds import OutputBounds, is_positive_and_skewed
from psoreg.stages.scaler import Scaler
from psoreg.stages.seasonal_baseline import SeasonalBaseline
from psoreg.stages.wavelet_bands import WaveletBands
from psoreg.training import calibration, direct, intervals, staleness
from psoreg.training.error_quantiles import add_error_quantiles
from psoreg.training.recipe import Candidate, Recipe

_MIN_RECURRING_FRACTION = 0.9


def build_pipeline(task: Task, schema: Schema) -> Recipe:
    window = task.window
    periods = window.seasons if window else []
    numeric_inputs = [column.name for column in schema.input_columns if column.categories is None]
    linear_targets = [name for name in schema.targets if name not in schema.angle_targets]
    scaled_targets = [] if schema.is_binary else linear_targets
    is_rare = min(target.spacing for target in schema.target_columns) > 1
    # A rare target is only ever labelled at one age of its last value, so networks would misuse it at all other ages.
    is_only_corrected = task.allows_bias_correction and is_rare and schema.inputs and not (task.wavelet or periods)
    history = _list_target_features(schema) if window and window.target_history and not is_only_corrected else []
    # Predictions can stand in for missing targets if each target is itself a feature, and is measured in every row.
    is_plain_history = history and not (task.wavelet or periods or schema.angle_targets)
    feeds_back = is_plain_history and (task.is_simulation or all(t.spacing == 1 for t in schema.target_columns))

    transforms: list[Stage | Candidate] = [Imputer()]
    if numeric_inputs and (window or schema.time_name):
        transforms.append(FrozenInputDetector())
    floor = 0 if task.logarithm == "always" else None
    transforms += [OutputBounds(target=name, floor=floor) for name in linear_targets]
    for name in scaled_targets:
        if task.logarithm == "always":
            transforms.append(Logarithm(target=name))
        elif task.logarithm == "try":
            precondition = partial(_is_positive if periods else _is_skewed_amount, name)
            transforms.append(Candidate(Logarithm(target=name), precondition, is_judged_by_likelihood=bool(periods)))
    transforms.append(Scaler(method=task.normalize, columns=dict.fromkeys([*numeric_inputs, *scaled_targets], (0, 1))))
    is_scale_free = periods and not schema.inputs  # a seasonal forecast scales each series itself
    for names in (scaled_targets, numeric_inputs) if schema.group and not (schema.is_binary or is_scale_free) else ():
        scaler = GroupScaler(method=task.normalize, columns={name: {} for name in names})
        transforms.append(Candidate(scaler, partial(_differs_by_group, names)))
    # A forecast's history must be free of the calendar's effects. Other models get the holidays as features.
    is_adjusted = (
        history and schema.horizon and not task.is_simulation and schema.step and schema.step.is_daily_or_finer
    )
    adjusted_targets = scaled_targets if is_adjusted else []
    transforms += [CalendarEffects(target=name) for name in adjusted_targets]
    if task.monotonic:
        transforms.append(MonotonicInputs(directions=task.monotonic))
    if task.manipulated or task.responses:
        transforms.append(InputRoles(manipulated=task.manipulated, responses=task.responses))
    transforms.append(LagFeatures(features=_list_input_features(task, schema) + ([] if task.wavelet else history)))
    if task.wavelet:
        bands = range(task.wavelet.levels + 1)
        features = [feature.model_copy(update={"band": band}) for feature in history for band in bands]
        transforms.append(WaveletBands(name=task.wavelet.name, levels=task.wavelet.levels, features=features))
    has_indicators = bool(task.holidays and not adjusted_targets)
    transforms.append(CalendarFeatures(features=list_calendar_features(task.calendar, has_indicators, schema)))
    if periods:
        transforms.append(SeasonalBaseline(periods=periods))
    transforms += [AngleBaseline(target=name) for name in schema.angle_targets]

    correctors: list[calibration.Calibrator] = []
    if feeds_back:
        correctors.append(calibration.add_feedback)
    if task.allows_bias_correction:
        correctors.append(
            partial(calibration.add_bias_corrector, is_required=bool(window and window.adapt), metric=task.metric)
        )
    if task.metric == "rmse":  # the median needs no factor: it commutes with an increasing transform
        correctors.append(calibration.fit_mean_factors)

    interval_models: list[calibration.Calibrator] = [intervals.add_novelty_detector]
    if not schema.is_binary:
        allows_for_drift = task.is_chronological and not (task.receives_measurements or task.is_simulation)
        interval_models.append(partial(intervals.add_conformal_interval, allows_for_drift=allows_for_drift))
        if feeds_back:
            interval_models.append(partial(staleness.add_feedback_inflation, is_simulation=task.is_simulation))
        elif periods:
            interval_models.append(staleness.add_horizon_inflation)
        else:
            interval_models.append(staleness.add_corrector_inflation)
        if task.receives_measurements:
            interval_models.append(intervals.add_adaptive_scale)
        interval_models.append(add_error_quantiles)
    return Recipe(transforms, correctors, interval_models, [direct.add_direct_forecast] * task.has_direct_network)


def _list_input_features(task: Task, schema: Schema) -> list[Feature]:
    features = []
    for column in schema.input_columns:
        is_known = schema.window and column.name in task.known_ahead
        categories: list[str | None] = [*(column.categories or ())] or [None]
        for lag in range(0, -schema.steps, -1) if is_known else task.input_delays.get(column.name, [schema.horizon]):
            features += [
                Feature(column=column.name, role="known" if is_known else "input", lag=lag, category=category)
                for category in categories
            ]
    return features


def _list_target_features(schema: Schema) -> list[Feature]:
    return [
        Feature(column=name, role="target", lag=schema.target_lag, component=component)
        for name in schema.targets
        for component in (("sin", "cos") if name in schema.angle_targets else (None,))
    ]


def _is_positive(name: str, dataset: Dataset) -> bool:
    return dataset.pipeline.target_columns[dataset.pipeline.targets.index(name)].low > 0


def _is_skewed_amount(name: str, dataset: Dataset) -> bool:
    values = dataset.labels[dataset.split.train_rows, dataset.pipeline.targets.index(name)]
    return _is_positive(name, dataset) and is_positive_and_skewed(values[~np.isnan(values)])


def _differs_by_group(names: list[str], dataset: Dataset) -> bool:
    return groups_recur(dataset) and bool(find_heterogeneous_columns(dataset.signals, names, dataset.is_training))


def groups_recur(dataset: Dataset) -> bool:
    """Whether held-out rows come from groups that also train. Else a group's own scale would leak its labels."""
    groups = dataset.records.groups
    return groups is not None and all(
        np.isin(groups.codes[fold.held_out_rows], groups.codes[fold.train_rows]).mean() > _MIN_RECURRING_FRACTION
        for fold in dataset.split.folds
    )
