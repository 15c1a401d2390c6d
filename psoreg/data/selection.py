"""The default inputs: every column that holds information, but a doubtful one only if it validates.

A row number and a battery's cycle number have the same values, as do an hours-run meter and a discharged capacity.
Only their effect on the target tells them apart.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from psoreg.config.plan import Task
from psoreg.data.dependence import compute_time_ranks, get_series_codes
from psoreg.data.leakage_groups import compute_leakage_groups, merge_groupings
from psoreg.data.probe import (
    MAX_PROBE_COLUMNS,
    MAX_PROBE_ROWS,
    add_hinges,
    compute_residuals,
    encode_columns,
    make_forward_folds,
    make_grouped_folds,
    select_correlated,
    standardize_columns,
)
from psoreg.data.subjects import has_subject_name, is_dense_code
from psoreg.data.usefulness import (
    describe_uninformative,
    has_even_steps,
    has_whole_numbers,
    is_counter,
    is_mostly_empty,
    is_unique_number,
)
from psoreg.files.records import Records
from psoreg.files.table import is_unnamed
from psoreg.messages import Message

UNSELECTED_REASON = "not selected"
"""Why a usable column is left out, after the search over inputs."""
_MIN_VALIDATION_ROWS = 10
_MIN_TREND_ROWS = 50  # over the few rows of a yearbook, real drivers such as a population rise without a break too
_MIN_TREND_STEPS = 20  # a setting that was raised a few times is no running total
_MIN_FILLED_FRACTION = 0.9  # a window needs every one of its rows filled
_INTERACTION_COUNT = 3
_SORTED_STEP_VARIATION = 1 / 3  # it is 1/2 between the gaps of a sorted random sample, and 0 along a smooth curve


class _Evidence(NamedTuple):
    """What validation must show for a column to be an input."""

    min_gain: float
    """The fraction of the RMSE that the column must save."""
    min_t_statistic: float


# Whatever rises with the row number also gains from drift, which does not carry over to new rows.
_STRONG_EVIDENCE = _Evidence(0.15, 2)
# Elsewhere, keeping a useless column costs less than dropping a real one.
_WEAK_EVIDENCE = _Evidence(0.03, 1)


class _Candidate(NamedTuple):
    """A column that is an input only if it validates."""

    description: str
    evidence: _Evidence = _WEAK_EVIDENCE


def choose_inputs(records: Records, task: Task, training: np.ndarray) -> tuple[list[str], dict[str, str]]:
    """Return the inputs, and the columns left out with the reason. Only the rows marked `training` are read."""
    names = [name for name in records.frame if name not in {*records.targets, *records.unused_columns}]
    if records.roles.inputs is not None:
        return names, {}
    records = records.take_rows(training)
    listed_names = {*records.roles.known_ahead, *records.roles.categorical}
    listed_names |= {*records.roles.manipulated, *records.roles.responses, *task.monotonic}
    exclusion_reasons = {}
    candidates = {}
    for name in (name for name in names if name not in listed_names):
        if reason := _describe_unusable(records, task, name):
            exclusion_reasons[name] = reason
        elif candidate := _find_candidate(records, task, name):
            candidates[name] = candidate
    if candidates:
        trusted_names = [name for name in names if name not in exclusion_reasons and name not in candidates]
        selected = _select_candidates(records, task, trusted_names, candidates)
        if not (trusted_names or selected or task.window):  # a curve over x = 1, 2, 3 ...
            selected = list(candidates)[-1:]
        for name in (name for name in candidates if name not in selected):
            exclusion_reasons[name] = Message(
                "{reason}; no clear gain in validation", reason=candidates[name].description
            )
    # A column may be empty only because its cells could not be read.
    records.require_columns(
        [name for name in exclusion_reasons if is_mostly_empty(records.frame[name]) and not is_unnamed(name)]
    )
    return [name for name in names if name not in exclusion_reasons], {
        name: exclusion_reasons[name] for name in names if name in exclusion_reasons
    }


def _describe_unusable(records: Records, task: Task, name: str) -> str | None:
    """Return the reason to leave out a column without validating it, or None."""
    column = records.frame[name]
    if reason := describe_uninformative(column):
        return reason
    if column.dtype == "category" and (name in task.split.dependence.together or has_subject_name(column)):
        return Message("an identifier")
    loses_rows = is_mostly_empty(column) and (task.window or not records.read_options.fill)
    if loses_rows and _fill_forward(column, records).notna().mean() < _MIN_FILLED_FRACTION:
        key = "data.max_fill" if records.read_options.fill else "data.fill"
        return Message(
            "mostly empty, {fraction:.0%}, which {key} does not fill", fraction=column.isna().mean(), key=key
        )
    return None


def _fill_forward(column: pd.Series, records: Records) -> pd.Series:
    return (
        column.ffill(limit=records.read_options.max_fill)
        if records.read_options.fill and records.read_options.max_fill
        else column
    )


def _find_candidate(records: Records, task: Task, name: str) -> _Candidate | None:
    column = records.frame[name]
    if is_mostly_empty(column):
        return _Candidate(Message("mostly empty, {fraction:.0%}", fraction=column.isna().mean()))
    if column.dtype == "category":
        return None
    is_series = task.split.dependence.is_time_ordered or task.window is not None
    # pandas and R write no header over their row numbers.
    if is_counter(column, records.row_numbers) or (records.has_header and name == "column 1" and _is_index(column)):
        is_row_number = is_series or is_unnamed(name) or 0 <= column.min() <= 10
        return _Candidate(Message("a counter"), _STRONG_EVIDENCE if is_row_number else _WEAK_EVIDENCE)
    if is_series and _is_running_total(column, records):
        has_history = task.window is not None and task.window.target_history  # which absorbs the drift
        return _Candidate(Message("only rises"), _WEAK_EVIDENCE if has_history else _STRONG_EVIDENCE)
    if has_subject_name(column) or (name in task.split.dependence.together and is_dense_code(column)):
        return _Candidate(Message("an identifier"), _STRONG_EVIDENCE)
    if not is_series and is_unique_number(column):
        return _Candidate(Message("a different whole number in each row"))
    return None


def _is_index(column: pd.Series) -> bool:
    return column.is_unique and has_whole_numbers(column)


def _is_running_total(column: pd.Series, records: Records) -> bool:
    """Whether the column never decreases over time. A batch's age restarts, but a site's operating hours do not."""
    if has_even_steps(column) and column.dropna().is_monotonic_increasing:
        return True
    values = column.dropna()
    steps = values.diff()
    if records.has_dates and get_series_codes(records).any() and _has_overlapping_series(records):
        steps = values.groupby(get_series_codes(records)[column.notna()]).diff()
    return bool(steps.min() >= 0 and (steps > 0).sum() >= _MIN_TREND_STEPS and steps.count() >= _MIN_TREND_ROWS)


def _has_overlapping_series(records: Records) -> bool:
    """Whether most series are in progress at the file's median time, as sites are and batches are not."""
    times = pd.Series(records.times)
    spans = times.groupby(get_series_codes(records)).agg(["min", "max"])
    return bool(((spans["min"] < times.median()) & (times.median() < spans["max"])).mean() > 0.5)


def _is_sort_key(column: pd.Series) -> bool:
    """Whether the rows were sorted by this column: it is monotonic, in steps too irregular for a smooth curve."""
    values = column.dropna()
    if len(values) < 3 or not (values.is_monotonic_increasing or values.is_monotonic_decreasing):
        return False
    steps = np.abs(np.diff(values.to_numpy()))
    sums = steps[1:] + steps[:-1]
    variation = np.divide(np.abs(np.diff(steps)), sums, out=np.ones(len(sums)), where=sums > 0)
    return bool(variation.mean() > _SORTED_STEP_VARIATION)


def _select_candidates(
    records: Records, task: Task, trusted_names: list[str], candidates: dict[str, _Candidate]
) -> list[str]:
    """Return the candidates that validate, by stepwise selection."""
    frame = records.frame
    remaining = list(candidates)
    # Numbers assigned after sorting are the sort key's ranks. A target's ranks would validate well, as any leak does.
    sort_key_names = [
        name for name in frame[trusted_names].select_dtypes("number") if 2 * frame[name].nunique() > len(frame)
    ]
    if records.times is None and any(_is_sort_key(frame[name]) for name in [*records.targets, *sort_key_names]):
        remaining = [name for name in remaining if not _is_row_ordered_number(frame[name], records)]
    if not remaining or frame[records.targets].notna().any(axis=1).sum() < _MIN_VALIDATION_ROWS:
        complete_names = [name for name in remaining if not is_mostly_empty(frame[name])]
        return [name for name in complete_names if candidates[name].evidence == _WEAK_EVIDENCE]
    validator = _Validator(records, task, trusted_names, remaining)
    remaining = sorted(remaining, key=lambda name: validator.compute_losses([name]).sum())[:MAX_PROBE_COLUMNS]
    selected: list[str] = []
    while remaining:
        # Two totals may matter only through their difference, so all remaining candidates are also tried at once.
        additions = [*([name] for name in remaining), remaining]
        useful_additions = [
            names
            for names in additions
            if validator.has_gain(selected, names, min(candidates[name].evidence for name in names))
        ]
        if not useful_additions:
            break
        selected += useful_additions[0]
        remaining = [name for name in remaining if name not in selected]
    for name in reversed(selected.copy()):
        other_names = [other_name for other_name in selected if other_name != name]
        if not validator.has_gain(other_names, [name], candidates[name].evidence):
            selected = other_names
    return selected


def _is_row_ordered_number(column: pd.Series, records: Records) -> bool:
    is_monotonic = column.is_monotonic_increasing or column.is_monotonic_decreasing
    return is_monotonic and (is_counter(column, records.row_numbers) or is_unique_number(column))


class _Validator:
    """Ridge regression on the trusted inputs and some candidates, with folds that are split like the test rows."""

    def __init__(self, records: Records, task: Task, trusted_names: list[str], candidates: list[str]) -> None:
        inputs = records.frame[[*trusted_names, *candidates]]
        targets = records.frame[records.targets]
        history = targets[[]]
        if window := task.window:
            inputs = inputs.ffill().shift(window.horizon)
            history = targets.ffill().shift(window.target_lag) if window.target_history else history
        is_usable = (targets.notna().any(axis=1) & history.notna().all(axis=1)).to_numpy()
        indices = np.flatnonzero(is_usable if is_usable.any() else targets.notna().any(axis=1))
        indices = indices[:: len(indices) // MAX_PROBE_ROWS + 1]
        self.targets = standardize_columns(targets.iloc[indices].to_numpy(float))
        features = encode_columns(pd.concat([inputs[trusted_names], history], axis=1).iloc[indices])
        self.features = select_correlated(features, self.targets)
        self.candidates = {name: encode_columns(inputs[[name]].iloc[indices]) for name in candidates}
        self.is_chronological = task.is_chronological
        if task.is_chronological:
            self.folds = make_forward_folds(compute_time_ranks(records, task.split.dependence)[indices])
        else:
            groups = np.arange(len(records)) if records.groups is None else get_series_codes(records)
            codes = merge_groupings(groups, compute_leakage_groups(records, task.split.together))[indices]
            self.group_codes = pd.factorize(codes if len(np.unique(codes)) > 1 else indices)[0]
            self.folds = make_grouped_folds(self.group_codes)
        self._losses: dict[frozenset[str], np.ndarray] = {}

    def compute_losses(self, names: list[str]) -> np.ndarray:
        """Return each row's out-of-fold squared error with these candidates as further inputs."""
        key = frozenset(names)
        if key not in self._losses:
            added = np.hstack([self.features[:, :0], *(self.candidates[name] for name in sorted(key))])
            linear = np.hstack([self.features, added])
            designs = [linear]
            if not self.is_chronological:  # only a straight line extrapolates
                products = (added[:, :, None] * self.features[:, None, :_INTERACTION_COUNT]).reshape(len(added), -1)
                designs += [add_hinges(linear), np.hstack([linear, products])]
            self._losses[key] = np.square(compute_residuals(designs, self.targets, self.folds)).sum(axis=1)
        return self._losses[key]

    def has_gain(self, selected: list[str], added: list[str], evidence: _Evidence) -> bool:
        """Whether `added` lowers the RMSE by `evidence.min_gain`, and passes a paired t-test."""
        losses_before = self.compute_losses(selected)
        losses_after = self.compute_losses([*selected, *added])
        is_exact = losses_before.mean() < 1e-8  # what remains is the penalty's bias, which a collinear column lowers
        if is_exact or losses_after.sum() >= (1 - evidence.min_gain) ** 2 * losses_before.sum():
            return False
        if self.is_chronological:  # neighbouring errors are correlated, so each fold counts once
            blocks = [fold.held_out_rows for fold in self.folds if len(fold.held_out_rows)]
            gains = np.array(
                [np.log((losses_before[rows].sum() + 1e-12) / (losses_after[rows].sum() + 1e-12)) for rows in blocks]
            )
        else:
            gains = np.bincount(self.group_codes, losses_before - losses_after)
        return bool(gains.mean() > evidence.min_t_statistic * gains.std(ddof=1) / np.sqrt(len(gains)))
