"""Feeding predictions back where the target's history is missing, as in a planned run or after a sensor failure."""

from typing import ClassVar

import numpy as np

from psoreg.data.samples import compute_segment_offsets
from psoreg.network.ensemble import Ensemble
from psoreg.pipeline.pipeline import Pipeline
from psoreg.pipeline.signals import Batch, Predictions
from psoreg.pipeline.stage import Stage
from psoreg.pipeline.stream import Stream

_MAX_EXCURSION = 2  # in training ranges, beyond that range and the last measured value
_MAX_SHORT_GAP = 2  # rows; after so short a gap, the next gap does not wait for its predictions


class Feedback(Stage):
    fills_missing_targets: ClassVar[bool] = True

    def check(self, pipeline: Pipeline) -> None:
        if not pipeline.window or len(pipeline.autoregressive_indices) != len(pipeline.targets):
            raise ValueError("feedback needs the history of each target as a feature")

    def apply(self, predictions: Predictions, rows: np.ndarray) -> None:
        signals = predictions.signals
        is_missing = np.isnan([signals.get_measured(name) for name in signals.pipeline.targets]).T
        first_row = rows.min(initial=len(is_missing))
        predictions.features = feed_back(
            signals.pipeline, signals.features, signals.history_lengths, is_missing, first_row
        )

    def step(self, batch: Batch, stream: Stream) -> None:
        """The row whose target is due now is predicted again, from the fed-back values of earlier passes."""
        pipeline = stream.pipeline
        memory = stream.memory
        lag = pipeline.target_lag
        length = pipeline.ensemble.length
        indices = pipeline.autoregressive_indices
        is_missing = np.isnan(np.concatenate([stream.get_measured(name) for name in pipeline.targets]))
        depth = stream.history_lengths
        is_fed = np.any(is_missing) & (memory.delay(depth, lag, 0) >= length) & (depth > lag)
        current_pass = _assign_step_pass(is_fed, stream)

        windows = memory.keep_window(batch.features[0], length + lag, 0)[None, :length]
        history = memory.create_state(np.zeros((length + lag - 1, len(indices) + 1)))  # the values and their pass
        fed = history.read()[:length]
        limits = _compute_limits(pipeline.ensemble, windows[:, -1, indices])
        windows[0, :, indices] = np.where(fed[:, -1:] < current_pass, fed[:, :-1], windows[0][:, indices]).T
        predicted = pipeline.ensemble.evaluate(windows)[0][:, : len(indices)].clip(*limits)
        batch.features = batch.features.copy()
        batch.features[:, indices] = np.where(is_fed & is_missing, predicted, batch.features[:, indices])
        history.write(np.vstack([history.read()[1:], np.append(batch.features[:, indices], current_pass)]))


def feed_back(
    pipeline: Pipeline,
    features: np.ndarray,
    depth: np.ndarray,
    is_missing: np.ndarray,
    first_row: int = 0,
    disturbances: np.ndarray | None = None,
) -> np.ndarray:
    """Return the features from `first_row` on, with a prediction for each target that `is_missing` [rows, targets].

    `disturbances` are added to those predictions, to measure how errors propagate.
    """
    ensemble = pipeline.ensemble
    indices = pipeline.autoregressive_indices
    lag = pipeline.target_lag
    is_read_later = np.r_[depth[lag:], np.zeros(lag)][: len(depth)] > lag
    rows = np.flatnonzero(is_missing.any(axis=1) & (depth >= ensemble.length) & is_read_later)
    reach = ensemble.length + lag
    chain_starts = rows[np.diff(rows, prepend=-reach - 1) > reach]  # no earlier prediction reaches these rows
    rows = rows[rows >= chain_starts[chain_starts <= first_row - lag].max(initial=0)]
    if not len(rows):
        return features
    limits = np.array(_compute_limits(ensemble, features[:, indices]))
    features = features.copy()
    passes = _assign_passes(rows, lag, reach)
    order = np.argsort(passes, kind="stable")
    for pass_rows in np.split(rows[order], np.flatnonzero(np.diff(passes[order])) + 1):
        cells = pass_rows[:, None] + lag, indices
        predicted = ensemble.predict(features, pass_rows)[:, : len(indices)]
        if disturbances is not None:
            predicted += disturbances[pass_rows]
        features[cells] = np.where(is_missing[pass_rows], predicted.clip(*limits[:, pass_rows]), features[cells])
    return features


def _compute_limits(ensemble: Ensemble, carried: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Fed-back values leave the training range too, so the clipper alone would let a loop diverge."""
    if not ensemble.clipper:
        return np.full(carried.shape, -np.inf), np.full(carried.shape, np.inf)
    low, high = ensemble.clipper.output_range[:, : carried.shape[1]]
    margin = _MAX_EXCURSION * (high - low)
    return np.minimum(carried, low) - margin, np.maximum(carried, high) + margin


def _assign_passes(rows: np.ndarray, lag: int, reach: int) -> np.ndarray:
    """Number the rows so that each comes after those it depends on. Gaps that lie apart are filled in parallel."""
    is_gap_start = np.diff(rows, prepend=-2) > 1
    passes = compute_segment_offsets(is_gap_start) // lag
    starts = np.flatnonzero(is_gap_start)
    awaited_row = -reach - 1
    awaited_pass = 0
    for start, end in zip(starts, np.append(starts[1:], len(rows)), strict=True):
        if rows[start] - awaited_row <= reach:
            passes[start:end] += awaited_pass + 1
        if end - start > _MAX_SHORT_GAP:
            awaited_row = rows[end - 1]
            awaited_pass = passes[end - 1]
    return passes


def _assign_step_pass(is_fed: np.ndarray, stream: Stream) -> np.ndarray:
    """Do what `_assign_passes` does."""
    memory = stream.memory
    lag = stream.pipeline.target_lag
    run_length = memory.count_run(is_fed)
    is_awaited = run_length > _MAX_SHORT_GAP
    distance = memory.count_run(~is_awaited, np.inf)
    is_waiting = distance <= np.minimum(stream.pipeline.ensemble.length + lag, stream.clock.count_rows(lag))
    awaited_pass = memory.create_state([0.0])
    first_pass = memory.hold(np.where(is_waiting, awaited_pass.read() + 1, 0), run_length == 1, 0)
    current_pass = first_pass + (run_length - 1) // lag
    awaited_pass.write(np.where(is_awaited, current_pass, awaited_pass.read()))
    return current_pass
