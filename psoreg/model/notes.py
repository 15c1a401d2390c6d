"""The note and the status beside each prediction.

A row without a prediction is bad. A row with a reason for doubt is suspect. Each such reason depends only on the model,
the row and earlier rows, so that an export can find it a row at a time.
"""

from collections.abc import Iterator
from typing import cast

import numpy as np

from psoreg.formatting import format_count, format_list
from psoreg.pipeline.pipeline import Pipeline
from psoreg.pipeline.signals import UNSEEN_LABEL, Batch, Predictions, Signals
from psoreg.pipeline.stream import Stream
from psoreg.pipeline.windows import get_lag_range
from psoreg.stages.novelty_detector import NoveltyDetector

STATUS_NAMES = ["good", "suspect", "bad"]
GOOD, SUSPECT, BAD = range(3)
EXCLUSION_REMARK = "excluded by data.where"

_RANGE_MARGIN = 0.1  # of the training range: new rows pass its ends a little as a matter of course
_WINDOW_RANGE_MARGIN = 0.5  # the same for the older rows of a window, which have less weight in the prediction
_SUSPECT_NOVELTY_SCORE = 1.5  # a healthy plant drifts to scores a little above 1 for long periods
_MAX_REMARK_COUNT = 4


class Notes:
    """A text and a status for each of some rows. Rows share texts, so a million rows cost a million integers."""

    def __init__(self, rows: np.ndarray | slice, is_predictable: np.ndarray) -> None:
        self.rows = rows
        self.statuses = np.where(is_predictable[rows], GOOD, BAD).astype(np.int8)
        row_count = len(self.statuses)
        self.codes = np.zeros(row_count, np.int64)
        self.texts = [""]
        self._remark_counts = np.zeros(row_count, np.int8)

    def add_remark(self, mask: np.ndarray, remark: str, is_suspect: np.ndarray | bool = False) -> None:
        """The masks cover all the rows of the file. Where `is_suspect` is false, the remark is only information."""
        indices = np.flatnonzero(mask[self.rows])
        is_suspect = np.broadcast_to(is_suspect, mask.shape)[self.rows][indices]
        self.add_remarks(indices, np.zeros(len(indices), int), [remark], is_suspect)

    def add_remarks(self, indices: np.ndarray, codes: np.ndarray, remarks: list[str], is_suspect: np.ndarray) -> None:
        """Add to each of these notes the remark that its code selects."""
        is_first_doubt = is_suspect & (self.statuses[indices] == GOOD)
        self.statuses[indices[is_first_doubt]] = SUSPECT
        has_room = (self._remark_counts[indices] < _MAX_REMARK_COUNT) | is_first_doubt
        indices = indices[has_room]
        count = max(1, len(remarks))
        pairs, pair_indices = np.unique(self.codes[indices] * count + codes[has_room], return_inverse=True)
        self.codes[indices] = len(self.texts) + pair_indices
        self.texts += ["; ".join(filter(None, [self.texts[pair // count], remarks[pair % count]])) for pair in pairs]
        self._remark_counts[indices] += 1


def build_notes(signals: Signals, is_predictable: np.ndarray, rows: np.ndarray | slice) -> Notes:
    """Return the notes of `rows` that follow from the data alone."""
    pipeline = signals.pipeline
    length = pipeline.ensemble.length
    notes = Notes(rows, is_predictable)
    is_unexplained = ~is_predictable
    history = f"needs {format_count(pipeline.get_required_history(length), 'earlier row')}"
    can_span_gap = pipeline.get_required_history(1) > pipeline.lag
    remarks = {
        "excluded": EXCLUSION_REMARK,
        "time": "the time is missing" * bool(pipeline.step or pipeline.get_columns_by_role("calendar")),
        "start": history,
        "restart": f"{'needs earlier rows' if can_span_gap else history} since the excluded ones",
        "gap": f"{'needs earlier rows' if can_span_gap else history} since the gap in time",
    }
    for cause, mask in signals.find_obstacles(length).items() if is_unexplained[rows].any() else ():
        if remarks[cause]:
            notes.add_remark(is_unexplained & mask, remarks[cause])
            is_unexplained &= ~mask
    known_ahead = pipeline.get_columns_by_role("known")
    for name in _list_read_columns(pipeline) if is_unexplained[rows].any() else ():
        is_missing = signals.find_reading_rows(name, np.isnan(signals.get_filled(name)))
        is_missing = is_missing | (signals.timeline.rows_after < -get_lag_range(pipeline, name)[0])
        remark = f"needs {name} for the predicted rows" if name in known_ahead else f"{name} is missing"
        notes.add_remark(is_unexplained & is_missing, remark)
    for stage in pipeline.stages:
        for mask, remark in stage.get_remarks(signals):
            notes.add_remark(is_predictable & mask, remark)
    for mask, remark, is_suspect in _list_doubts(signals):
        notes.add_remark(is_predictable & mask, remark, is_suspect)
    return notes


def compute_step_status(stream: Stream, batch: Batch) -> np.ndarray:
    """Return the status of an export's step. A stream answers the same questions about a row as signals do."""
    is_doubtful = batch.novelty > _SUSPECT_NOVELTY_SCORE
    for mask, _, is_suspect in _list_doubts(cast(Signals, stream)):
        is_doubtful = is_doubtful | (mask & is_suspect)
    return np.where(stream.is_predictable, np.where(is_doubtful, SUSPECT, GOOD), BAD)


def _list_read_columns(pipeline: Pipeline) -> list[str]:
    return list(dict.fromkeys(feature.column for feature in pipeline.features if feature.role != "calendar"))


def _list_doubts(signals: Signals) -> Iterator[tuple[np.ndarray, str, np.ndarray | bool]]:
    """Yield the rows that get a remark, that remark, and where it makes them suspect."""
    pipeline = signals.pipeline
    for stage in pipeline.stages:
        for mask, remark in stage.get_notes(signals):
            yield mask, remark, True
    targets = {target.name: target for target in pipeline.target_columns}
    for name in _list_read_columns(pipeline):
        filled = signals.get_filled(name)
        if name not in targets:
            yield signals.find_reading_rows(name, np.isnan(signals.get_measured(name))), f"{name} was filled", True
        column = targets.get(name) or signals.inputs[name]
        if getattr(column, "categories", None):
            is_unseen = signals.find_reading_rows(name, filled == UNSEEN_LABEL)
            yield is_unseen, f"{name} has a value not seen in training", True
        else:
            excess = np.maximum(column.low - filled, filled - column.high)
            is_outside = excess > _RANGE_MARGIN * (column.high - column.low)
            is_far_outside = excess > _WINDOW_RANGE_MARGIN * (column.high - column.low)
            yield (
                signals.find_reading_rows(name, is_outside),
                f"{name} is outside the training range",
                signals.find_reading_rows(name, is_outside, 1) | signals.find_reading_rows(name, is_far_outside),
            )
    for target in pipeline.target_columns if pipeline.reads_measured_targets else ():
        remark = f"the last measured {target.name} is stale"
        if pipeline.fills_missing_targets:
            remark = f"predictions stand in for the missing {target.name}"
        staleness = signals.compute_staleness(target)
        # A lab value is often a little late, and a simulation is meant to run without measurements.
        is_simulation = bool(pipeline.window and pipeline.window.free_run)
        yield staleness > 0, remark, (staleness >= target.spacing) & (not is_simulation)


def note_novelty(notes: Notes, predictions: Predictions) -> None:
    indices = np.flatnonzero(predictions.novelty[notes.rows] > 1)
    detector = predictions.signals.pipeline.find_stage(NoveltyDetector)
    if detector and len(indices):
        rows = np.arange(len(predictions.novelty))[notes.rows][indices]
        codes, column_sets = detector.find_novel_columns(predictions.features[rows])
        remarks = [
            f"{format_list(names)} {'is' if len(names) == 1 else 'together are'} unlike the training rows"
            for names in column_sets
        ]
        notes.add_remarks(indices, codes, remarks, predictions.novelty[rows] > _SUSPECT_NOVELTY_SCORE)
