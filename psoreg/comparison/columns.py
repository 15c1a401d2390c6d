"""`--with column:NAME`: predictions that the file already holds, such as those of a plant's own estimator."""

from dataclasses import replace

import numpy as np
import pandas as pd

from psoreg.config.data import Data
from psoreg.errors import DataError, UsageError, suggest_name
from psoreg.evaluation.forecasts import Forecasts
from psoreg.files.loader import load_records
from psoreg.files.records import Records
from psoreg.pipeline.dataset import Dataset


def load_with_columns(
    data: Data, names: list[str], frame: pd.DataFrame | None
) -> tuple[Records, dict[str, np.ndarray]]:
    """Return the records, and each column's value in every row. A column is an input only if the config lists it."""
    records = load_records(data, frame)
    if not names:
        return records, {}
    roles = records.roles
    names_by_casefold = {name.casefold(): name for name in records.columns}
    names = [
        name if name in records.columns else names_by_casefold.get(name.strip().casefold(), name) for name in names
    ]
    for name in names:
        if name not in records.columns:
            raise UsageError(
                f"--with column:{name}: the file has no such column. {suggest_name(name, records.columns)}"
            )
        if name in roles.target:
            raise UsageError(f"--with column:{name}: that is the target. Name the measured column in data.target.")
        if len(roles.target) > 1:
            raise UsageError(f"--with column:{name}: a column predicts one target. Name only that in data.target.")
    non_input_names = [name for name in names if name not in {*(roles.inputs or []), *roles.known_ahead}]
    data_overrides = {
        "target": roles.target,
        "inputs": None if roles.inputs is None else [*roles.inputs, *non_input_names],
        "exclude": [name for name in roles.exclude if name not in names],
    }
    records = load_records(data.model_copy(update=data_overrides), frame)
    records.require_columns(names)
    for name in names:
        if name not in records.frame or records.frame[name].dtype != float:
            raise DataError(f"--with column:{name}: it holds no numbers. Name a column of predictions.")
    values = {name: records.frame[name].to_numpy() for name in names}
    roles = replace(roles, exclude=list(dict.fromkeys([*roles.exclude, *non_input_names])))
    return replace(records, frame=records.frame.drop(columns=non_input_names), roles=roles), values


def build_column_forecasts(dataset: Dataset, row_indices: np.ndarray, values: np.ndarray) -> Forecasts:
    """Take each row's value as the prediction of that row, at every step. Rows with an empty cell are dropped."""
    placeholder = Forecasts.from_predictions(
        dataset, row_indices, np.zeros((len(row_indices), dataset.labels.shape[1]))
    )
    step_indices = (row_indices[:, None] + np.arange(placeholder.actual.shape[1])).clip(max=len(values) - 1)
    predicted = values[step_indices][..., None]
    return replace(placeholder, predicted=predicted).take_rows(
        ~(np.isnan(predicted) & ~np.isnan(placeholder.actual)).any(axis=(1, 2))
    )
