"""One pass of a model over some records, and the table of predictions that comes of it."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, timedelta, timezone
from typing import Any

import numpy as np
import pandas as pd

from psoreg.data.samples import compute_segment_offsets
from psoreg.data.split import Split
from psoreg.data.time_grid import compute_grid_offsets
from psoreg.data.timeline import append_future_rows
from psoreg.errors import DataError
from psoreg.files.civil_time import SECONDS_PER_DAY, SECONDS_PER_WEEK
from psoreg.files.records import Records
from psoreg.formatting import format_count
from psoreg.model.notes import BAD, EXCLUSION_REMARK, STATUS_NAMES, build_notes, note_novelty
from psoreg.model.quantiles import compute_quantiles
from psoreg.pipeline.pipeline import Pipeline
from psoreg.pipeline.signals import Predictions, Signals

_MAX_LATE_STEP_COUNT = 3  # as for the warning of a silent group


class Forecast:
    """Its rows are the records' own and their future rows. Row t holds the forecast whose first step is row t."""

    def __init__(self, pipeline: Pipeline, records: Records, hidden_rows: np.ndarray | None = None) -> None:
        """The model is not shown the targets of the records' `hidden_rows`."""
        self.pipeline = pipeline
        self.records, self.rows_past_end = append_future_rows(
            records, pipeline.step, pipeline.horizon + pipeline.steps - 1
        )
        self.record_rows = np.flatnonzero(self.rows_past_end == 0)
        """The index here of each of the records' own rows."""
        visible = self.records
        if hidden_rows is not None:
            visible = replace(visible, frame=visible.frame.copy())
            visible.frame.loc[self.record_rows[hidden_rows], pipeline.targets] = np.nan
        self.signals = Signals(pipeline, visible, self.rows_past_end > 0)
        self.is_in_horizon = self.rows_past_end <= pipeline.horizon
        """The rows whose forecast origin lies in the file."""
        self.is_predictable = self.is_in_horizon & (self.signals.history_lengths >= pipeline.ensemble.length)

    def find_newest_rows(self, count: int) -> np.ndarray:
        """Return the rows of the newest forecasts, oldest first. Groups that share a date count as one."""
        records = self.records
        is_current = self.is_in_horizon & records.get_has_time_mask()
        if self.pipeline.get_columns_by_role("known"):
            # The file ends in rows that hold only plans, and the newest origin is the last row before them.
            past = [*self.pipeline.get_columns_by_role("input"), *self.pipeline.get_columns_by_role("target")]
            is_measured = records.frame[past].notna().any(axis=1) if past else pd.Series(self.is_predictable)
            indices = pd.Series(np.arange(len(records)))
            origins = indices.where(is_measured).groupby(self.signals.timeline.series_ids).transform("max")
            is_current &= ~(indices > origins + (self.pipeline.horizon if past else 0)).to_numpy()
        rows = np.flatnonzero(is_current if is_current.any() else self.is_in_horizon)
        if records.times is None or not records.has_dates or records.get_series_start_mask().sum() == 1:
            return rows[-count:]
        rows = rows[np.argsort(records.times[rows], kind="stable")]
        is_newest = records.times[rows] >= np.unique(records.times[rows])[-count:][0]
        return rows[is_newest | self._find_newest_of_late_series(rows, count)]

    def _find_newest_of_late_series(self, rows: np.ndarray, count: int) -> np.ndarray:
        """Return a mask of `rows`, which are in time order: the last `count` of each series that still reports.

        A series has ended if it stopped long ago or, like a batch, before the newest ones began.
        """
        step = self.pipeline.step
        if step is None:
            return np.zeros(len(rows), bool)
        times = pd.Series(self.signals.get_local_seconds()[rows])
        by_series = times.groupby(self.signals.timeline.series_ids[rows])
        end_times = by_series.transform("last").to_numpy()
        newest_time = np.array(times.iloc[-1])
        max_step_count = max(_MAX_LATE_STEP_COUNT, self.pipeline.horizon + self.pipeline.steps - 1)
        is_recent = compute_grid_offsets(end_times, newest_time, step) <= max_step_count
        is_recent |= newest_time - end_times <= SECONDS_PER_WEEK
        newest_start = by_series.transform("first")[end_times == newest_time].min()
        is_concurrent = end_times > newest_start + self.pipeline.horizon * step.longest
        return is_recent & is_concurrent & (by_series.cumcount(ascending=False) < count).to_numpy()

    def check_predictable(self, rows: np.ndarray, source_name: str) -> None:
        """Raise an error that says why, unless one of these rows can be predicted."""
        if self.is_predictable[rows].any():
            return
        obstacles = self.signals.find_obstacles(self.pipeline.ensemble.length)
        if (obstacles["excluded"] | obstacles["restart"])[rows].any():  # a shutdown is no error: its rows are bad
            return
        needed_count = self.pipeline.get_required_history(self.pipeline.ensemble.length) + 1 - self.pipeline.horizon
        if (row_count := len(self.record_rows)) < needed_count:
            raise DataError(
                f"{source_name} has {format_count(row_count, 'row')}, but the model needs {needed_count:,} rows for a "
                "prediction."
            )
        row = rows[np.argmax(self.signals.timeline.rows_before[rows])]
        notes = build_notes(self.signals, self.is_predictable, np.array([row]))
        problem = "the newest row cannot be predicted" if len(rows) == 1 else "no row can be predicted"
        raise DataError(
            f"{source_name}: {problem}. Row {self.records.row_numbers[row]}: {notes.texts[notes.codes[0]]}."
        )

    def predict(self, rows: np.ndarray, is_worst_case: bool = False) -> Predictions:
        return self.signals.predict(np.sort(rows[self.is_predictable[rows]]), is_worst_case)

    def build_table(
        self,
        predictions: Predictions,
        level: float,
        origins: np.ndarray | None = None,
        split: Split | None = None,
        quantiles: Mapping[str, float] | None = None,
        sampled_origins: np.ndarray | None = None,
    ) -> pd.DataFrame:
        """Return a row for each predicted row and step, in the files' order; or only the forecasts at `origins`.

        `quantiles` are as `name_quantiles` returns them. With `sampled_origins`, other forecasts show only step 1.
        """
        records = self.records
        pipeline = self.pipeline
        rows, steps = self._list_rows_and_steps(origins if sampled_origins is None else sampled_origins)
        if sampled_origins is not None:
            other_rows = np.setdiff1d(np.flatnonzero(self.is_in_horizon), sampled_origins)
            rows, steps = self._sort_lines(np.append(rows, other_rows), np.append(steps, 0 * other_rows))
        first_rows = np.maximum(rows - steps, 0)
        is_joined = self.signals.timeline.rows_before[rows] >= steps  # else it would span a gap or two groups

        keys: dict[str, Any] = {}
        if records.times is not None:
            keys[pipeline.time_name or str(records.time_name)] = _format_times(records, rows)
        if records.groups is not None:
            keys[pipeline.group or str(records.read_options.group)] = records.groups[rows]
        columns: dict[str, Any] = {"file": records.files[rows]} if len(records.files.categories) > 1 else {}
        if pipeline.steps > 1:
            columns["step"] = steps + 1
        decoded_rows = slice(None) if origins is None else np.sort(origins)
        indices = first_rows if origins is None else np.searchsorted(np.sort(origins), first_rows)
        decoded = dict(zip(("pred", "lo", "hi"), predictions.decode(decoded_rows), strict=True))
        if quantiles:
            arrays = predictions.outputs[decoded_rows], predictions.half_widths[decoded_rows]
            values = compute_quantiles(self.signals.select(decoded_rows), *arrays, list(quantiles.values()))
            decoded |= zip(quantiles, values, strict=True)
        reserved_names = {"row", "note", "split", "status", *columns}
        is_excluded = records.get_excluded_mask()[rows] & (self.rows_past_end[rows] == 0)
        for index, name in enumerate(pipeline.targets):
            if name in records.frame:
                measured = records.frame[name].to_numpy()[rows]
                if records.unfiltered_frame is not None:
                    measured = np.where(is_excluded, records.unfiltered_frame[name].to_numpy()[rows], measured)
                columns[_make_unique(name, reserved_names)] = measured
            outputs = steps * len(pipeline.targets) + index
            for suffix, array in decoded.items():
                columns[f"{name}_{suffix}"] = np.where(is_joined, array[indices, outputs], np.nan)

        notes = build_notes(self.signals, self.is_predictable, decoded_rows)
        note_novelty(notes, predictions)
        if not pipeline.is_binary:
            lacks_interval = self.is_predictable & np.isnan(predictions.half_widths).any(axis=1)
            notes.add_remark(lacks_interval, f"too few validation rows for a {100 * level:g} % interval")
        codes, texts = pd.factorize(np.array([*notes.texts, EXCLUSION_REMARK, "needs earlier rows"], object))
        unjoined_codes = np.where(is_excluded, -2, -1)
        columns["note"] = pd.Categorical.from_codes(
            codes[np.where(is_joined, notes.codes[indices], unjoined_codes)], texts
        )
        if split is not None:
            parts = np.zeros(len(records), np.int8)
            parts[self.record_rows[split.train_rows]] = 1
            parts[self.record_rows[split.test_rows]] = 2
            columns["split"] = pd.Categorical.from_codes(parts[first_rows] * is_joined, ["", "train", "test"])
        columns["status"] = pd.Categorical.from_codes(np.where(is_joined, notes.statuses[indices], BAD), STATUS_NAMES)
        keys = {_make_unique(name, {"row", *columns}): values for name, values in keys.items()}
        table = pd.DataFrame({"row": records.row_numbers[rows], **keys, **columns}, copy=False)
        step = pipeline.step if records.has_dates and records.utc_offsets is None else None
        if step and step.unit == "second" and step.size % SECONDS_PER_DAY and step.size % 1 == 0:
            # Left alone, pandas would write a lone midnight as a date, unlike the other rows of a log.
            table.attrs["date_format"] = None if table.iloc[:, 1].dt.microsecond.any() else "%Y-%m-%d %H:%M:%S"
        return table

    def _list_rows_and_steps(self, origins: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        records = self.records
        indices = np.arange(len(records)) if origins is None else origins
        rows = np.repeat(indices, self.pipeline.steps)
        steps = np.tile(np.arange(self.pipeline.steps), len(indices))
        if origins is None:
            is_listed = self.rows_past_end[rows] - steps <= self.pipeline.horizon
        else:
            is_listed = steps <= compute_segment_offsets(np.roll(records.get_series_start_mask(), -1)[::-1])[::-1][rows]
            rows = rows + steps
        return self._sort_lines(rows[is_listed], steps[is_listed])

    def _sort_lines(self, rows: np.ndarray, steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        order = np.lexsort((steps, self.records.row_numbers[rows], self.records.files.codes[rows]))
        return rows[order], steps[order]


def _make_unique(name: str, reserved_names: set[str]) -> str:
    """Keep a user's column apart from the table's own of the same name."""
    return _make_unique(f"{name}_", reserved_names) if name in reserved_names else name


def _format_times(records: Records, rows: np.ndarray) -> Any:
    assert records.times is not None
    times = records.times[rows]
    if not records.has_dates:
        whole = np.isnan(times) | ((times % 1 == 0) & (np.abs(times) < 2**53))
        return pd.array(times, "Int64") if whole.all() else times
    if records.utc_offsets is None:
        return times
    offsets = records.utc_offsets[rows]
    timed = ~np.isnat(times)
    zones = {offset: timezone(timedelta(seconds=int(offset))) for offset in np.unique(offsets[timed])}
    instants = pd.DatetimeIndex(times, tz=UTC)
    if len(zones) <= 1:
        return instants.tz_convert(next(iter(zones.values()), UTC))
    local_times = np.full(len(times), pd.NaT, object)  # a datetime column can have only one fixed offset
    for offset, zone in zones.items():
        selected = timed & (offsets == offset)
        local_times[selected] = instants[selected].tz_convert(zone).astype(object)
    return local_times
