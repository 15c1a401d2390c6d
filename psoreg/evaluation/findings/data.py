"""Findings about the data: what makes a score look better or worse than the model is."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from psoreg.config.plan import Plan
from psoreg.evaluation.data_summary import describe_cells, get_sentinel_cells
from psoreg.evaluation.findings.finding import MIN_TEST_ROW_COUNT, Finding, make_warning
from psoreg.evaluation.findings.optimism import check_split
from psoreg.evaluation.forecasts import count_cases
from psoreg.formatting import format_list
from psoreg.messages import Message
from psoreg.pipeline.dataset import Dataset

_MAX_CELL_COUNT = 1_000_000


def check_data(plan: Plan, dataset: Dataset) -> Iterator[Finding]:
    pipeline = dataset.pipeline
    numeric_columns = dataset.records.frame[[*pipeline.inputs, *pipeline.targets]].select_dtypes("number")
    train = _sample_rows(numeric_columns, dataset.split.train_rows)
    inputs = train.drop(columns=pipeline.targets)
    yield from _check_cells(dataset)
    for target in pipeline.targets:
        yield from _check_target_leak(dataset, inputs, train[target])
        yield from _check_joint_missingness(dataset, target)
    yield from check_split(plan, dataset)
    if count_cases(dataset, dataset.split.test_rows) >= MIN_TEST_ROW_COUNT:
        yield from _check_distribution_shift(
            train, _sample_rows(numeric_columns, dataset.split.test_rows), pipeline.targets
        )


def _sample_rows(frame: pd.DataFrame, row_indices: np.ndarray) -> pd.DataFrame:
    """Return the rows at `row_indices` in order, randomly subsampled to at most `_MAX_CELL_COUNT` cells."""
    sample_size = min(len(row_indices), _MAX_CELL_COUNT // max(frame.shape[1], 50))
    return frame.iloc[np.sort(np.random.default_rng(0).choice(row_indices, sample_size, replace=False))]


def _check_cells(dataset: Dataset) -> Iterator[Finding]:
    if sentinel_cells := get_sentinel_cells(dataset):
        values = ", ".join(f"{value:g}" for value in sorted({cells.value for cells in sentinel_cells}))
        cell_descriptions = format_list([describe_cells(dataset, cells) for cells in sentinel_cells], 5)
        yield make_warning(
            "missing-marker",
            Message("Read as a sentinel for an empty cell: {cell_descriptions}.", cell_descriptions=cell_descriptions),
            Message(
                "Confirm that with data.missing: [{values}], or give data.limits that include the value.", values=values
            ),
        )
    if outliers := [describe_cells(dataset, cells) for cells in dataset.outliers]:
        yield make_warning(
            "bad-cell",
            Message(
                "Outliers, far beyond all other training values, get no weight in the fit or in its scores: "
                "{outliers}.",
                outliers=format_list(outliers),
            ),
            Message(
                "Correct any that are mistyped. Several real ones are fitted if the column's data.limits include them."
            ),
        )


def _check_target_leak(dataset: Dataset, inputs: pd.DataFrame, target: pd.Series) -> Iterator[Finding]:
    """Report a target that is an exact linear combination of the inputs in the same row."""
    inputs = inputs[target.notna()]
    y = target.dropna().to_numpy()
    # This many columns would fit any target, so use only the most correlated ones.
    if inputs.shape[1] > len(y) - 5:
        with np.errstate(all="ignore"):
            inputs = inputs[inputs.corrwith(target).abs().nlargest(len(y) // 4).index]
    # Columns with empty cells remove rows, so also test the complete columns alone.
    for columns in [inputs, inputs.dropna(axis=1)] if inputs.isna().any(axis=None) else [inputs]:
        is_complete = columns.notna().all(axis=1).to_numpy()
        if leaking_names := _find_exact_predictors(columns[is_complete], y[is_complete]):
            window = dataset.pipeline.window
            is_lagged = window and window.horizon and not set(leaking_names) <= set(dataset.records.roles.known_ahead)
            effect = (
                Message("This forecast reads earlier rows only, but such columns are seldom known before the target.")
                if is_lagged
                else Message(
                    "That is target leakage. The score says little, and such columns are seldom known before the "
                    "target."
                )
            )
            yield make_warning(
                "leak",
                Message(
                    "{name} can be computed exactly from {leaking_names} in the same row.",
                    name=target.name,
                    leaking_names=format_list(leaking_names),
                ),
                Message("{effect} If so, add them to data.exclude.", effect=effect),
            )
            return


def _find_exact_predictors(inputs: pd.DataFrame, y: np.ndarray) -> list[str]:
    if not 0 < inputs.shape[1] <= len(y) - 5 or not np.ptp(y):
        return []
    x = inputs.to_numpy() - inputs.to_numpy().mean(axis=0)
    x /= x.std(axis=0) + 1e-300
    y = (y - y.mean()) / y.std()
    slopes = np.linalg.lstsq(x, y, rcond=1e-9)[0]
    return list(inputs.columns[np.abs(slopes) > 1e-3]) if np.std(y - x @ slopes) < 1e-4 else []


def _check_joint_missingness(dataset: Dataset, target: str) -> Iterator[Finding]:
    frame = dataset.records.frame
    is_unlabeled = frame[target].isna().to_numpy() & ~dataset.records.get_excluded_mask()
    unlabeled_inputs = frame.loc[is_unlabeled, dataset.pipeline.inputs]
    missing_fractions = unlabeled_inputs.isna().mean()
    if len(unlabeled_inputs) >= max(10, 0.01 * len(frame)) and (
        missing_names := list(missing_fractions.index[missing_fractions > 0.5])
    ):
        usable_fraction = np.mean(dataset.samples.history_lengths[is_unlabeled] >= dataset.split.max_window_length)
        overlap = (
            Message(
                "Where {target} is missing, {missing_names} mostly is too.",
                target=target,
                missing_names=format_list(missing_names),
            )
            if len(missing_names) == 1
            else Message(
                "Where {target} is missing, {missing_names} mostly are too.",
                target=target,
                missing_names=format_list(missing_names),
            )
        )
        yield make_warning(
            "input-missing-with-target",
            Message(
                "{overlap} Of those {count:,} rows, {usable_fraction:.0%} can be predicted.",
                overlap=overlap,
                count=len(unlabeled_inputs),
                usable_fraction=usable_fraction,
            ),
            Message("To fill the target's gaps from inputs that are there, add the others to data.exclude."),
        )


def _check_distribution_shift(train: pd.DataFrame, test: pd.DataFrame, targets: list[str]) -> Iterator[Finding]:
    sampling_margin = 3 * np.sqrt(1 / train.count().clip(1) + 1 / test.count().clip(1))
    shifts = (test.mean() - train.mean()).abs() / train.std()
    outside_fractions = (test.lt(train.min()) | test.gt(train.max())).sum() / test.count().clip(1)
    descriptions = {
        name: Message(
            "{name} (mean moved by {shift:.1f} SD, {fraction:.0%} outside the training range)",
            name=name,
            shift=shifts[name],
            fraction=outside_fractions[name],
        )
        for name in shifts.sort_values(ascending=False).index
        if shifts[name] > 1 + sampling_margin[name] or outside_fractions[name] > 0.15 + sampling_margin[name] / 3
    }
    advice = Message("The data drifts, and the model has to extrapolate. Train on rows that cover these conditions.")
    if columns := [text for name, text in descriptions.items() if name not in targets]:
        yield make_warning(
            "input-drift",
            Message("The test rows are unlike the training rows in {columns}.", columns=format_list(columns, 5)),
            advice,
        )
    if columns := [text for name, text in descriptions.items() if name in targets]:
        yield make_warning(
            "target-drift",
            Message("The test rows are unlike the training rows in {columns}.", columns=format_list(columns, 5)),
            advice,
        )
