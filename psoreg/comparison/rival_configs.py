"""`--with config:OTHER.yaml`: another config, trained and tested on the rows of the first."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import pandas as pd

from psoreg.config import Config, load_config
from psoreg.config.plan import Plan
from psoreg.data.samples import Fold
from psoreg.errors import UsageError
from psoreg.files.loader import load_records
from psoreg.files.records import Records
from psoreg.formatting import format_list
from psoreg.pipeline.dataset import Dataset
from psoreg.planning.task import resolve_task
from psoreg.report.comparison_tables import CONFIG_PREFIX
from psoreg.training.prepare import prepare_dataset


@dataclass(frozen=True, eq=False)
class RivalConfig:
    name: str
    """As `--with` gave it."""
    config: Config
    records: Records

    def prepare_fold(self, outer_fold: Fold, reference: Dataset) -> tuple[Plan, Dataset]:
        """`reference` is the first config's dataset for the same fold."""
        with _attribute_errors_to(self.name):
            plan, dataset = prepare_dataset(self.config, self.records, outer_fold)
            if not np.isin(dataset.split.test_rows, reference.split.test_rows).any():
                raise UsageError("the two configs can predict no test row in common. Use fewer --folds.")
        return plan, dataset


def load_rival_config(name: str, config: Config, records: Records, frame: pd.DataFrame | None) -> RivalConfig:
    """Read a rival's config and data, and refuse it unless it predicts the values that `config` does."""
    with _attribute_errors_to(name):
        if not (path := name.removeprefix(CONFIG_PREFIX).strip()):
            raise UsageError(f"name a YAML file, as in {CONFIG_PREFIX}other.yaml.")
        rival_config = load_config(path, has_frame=frame is not None)
        rival = RivalConfig(name, rival_config, load_records(rival_config.data, frame))
        _check_same_rows(rival.records, records)
        _check_same_outputs(rival, config, records)
    return rival


@contextmanager
def _attribute_errors_to(name: str) -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        raise type(error)(f"--with {name}: {error}") from None


def _check_same_rows(rival: Records, records: Records) -> None:
    if rival.targets != records.targets:
        raise UsageError(
            f"it predicts {format_list(rival.targets)}, but the first config predicts {format_list(records.targets)}. "
            "Give both the same data.target."
        )
    advice = "so the test rows cannot be matched. Give both the same data, and read it in the same way."
    if len(rival) != len(records):
        raise UsageError(f"it has {len(rival):,} rows and the first config {len(records):,}, {advice}")
    if not (
        np.array_equal(rival.row_numbers, records.row_numbers)
        and np.array_equal(rival.files.codes, records.files.codes)
    ):
        raise UsageError(f"its rows are in another order (data.time, data.group), {advice}")
    for name in records.targets:
        values = np.array([rival.frame[name], records.frame[name]])
        # A value that only one config masks, as by data.limits, is still the same row's.
        is_different = ~np.isclose(values[0], values[1], rtol=1e-9, atol=0) & ~np.isnan(values).any(axis=0)
        if is_different.any():
            row = is_different.argmax()
            raise UsageError(
                f"its {name} in data row {records.row_numbers[row]} is {values[0, row]:.10g} and the first config's "
                f"{values[1, row]:.10g}, {advice}"
            )


def _check_same_outputs(rival: RivalConfig, config: Config, records: Records) -> None:
    tasks = resolve_task(rival.config, rival.records), resolve_task(config, records)
    rival_steps, steps = (task.window.steps if task.window else 1 for task in tasks)
    if rival_steps != steps:
        raise UsageError(f"its window.steps is {rival_steps} and the first config's {steps}. Give both the same.")
    if steps > 1 and not np.array_equal(rival.records.get_series_start_mask(), records.get_series_start_mask()):
        raise UsageError("its series are other ones, so its steps predict other rows. Give both the same data.group.")
    if tasks[0].is_chronological and not tasks[1].is_chronological:
        raise UsageError(
            "it needs test rows that follow its training rows, but the first config's split is shuffled. "
            "Add --set split.mode=chronological."
        )
