"""The regressor of a simulation that keeps a state: set from a window of measured rows, and else carried forward."""

from typing import ClassVar

import numpy as np

from psoreg.data.samples import compute_segment_offsets, gather_windows
from psoreg.network.state_space import StateSpaceEnsemble
from psoreg.pipeline.pipeline import Pipeline
from psoreg.pipeline.signals import Batch, Predictions, Signals
from psoreg.pipeline.stream import Stream
from psoreg.stages.regressor import Regressor

_BLOCK_RUN_COUNT = 2048
_UNSETTLED_VARIANCE = 1.0  # as if the networks disagreed by the whole scale of the target


class StateSpace(Regressor):
    """Like `Feedback`, it puts its predictions in the features of missing targets, which later stages read."""

    fills_missing_targets: ClassVar[bool] = True
    is_window_function: ClassVar[bool] = False

    ensemble: StateSpaceEnsemble

    def check(self, pipeline: Pipeline) -> None:
        super().check(pipeline)
        indices = sorted([*self.ensemble.input_indices, *pipeline.autoregressive_indices])
        if not pipeline.window or indices != list(range(len(pipeline.sources))):
            raise ValueError("each feature must be either in input_indices or the history of a target")

    def get_required_rows(self, predictions: Predictions, rows: np.ndarray) -> np.ndarray:
        return rows  # it reads only plain features, which every row has

    def apply(self, predictions: Predictions, rows: np.ndarray) -> None:
        signals = predictions.signals
        pipeline = signals.pipeline
        length = self.ensemble.length
        lag = pipeline.target_lag
        depth = signals.history_lengths
        is_missing = _find_missing_targets(signals)
        fed_rows = rows[is_missing[rows].any(axis=1) & (depth[rows] >= length + lag)]

        required_rows = np.union1d(rows, fed_rows - lag)
        offsets = compute_state_ages(signals)[required_rows]
        is_last = np.diff(required_rows - offsets, append=len(depth)) > 0
        order = np.argsort(-offsets[is_last], kind="stable")
        all_starts = (required_rows - offsets)[is_last][order]
        all_lengths = offsets[is_last][order] + 1
        outputs, variance = np.empty((2, len(depth), len(pipeline.targets)))
        for index in range(0, len(order), _BLOCK_RUN_COUNT):
            starts = all_starts[index : index + _BLOCK_RUN_COUNT]
            lengths = all_lengths[index : index + _BLOCK_RUN_COUNT]
            states = self.ensemble.encode_states(gather_windows(signals.features, starts, length))
            simulated = self.ensemble.simulate(states, signals.features, starts, lengths)
            simulated_rows = np.arange(lengths.sum()) + np.repeat(starts + lengths - lengths.cumsum(), lengths)
            outputs[simulated_rows], variance[simulated_rows] = self.ensemble.combine_outputs(simulated)
        predictions.outputs[rows] = outputs[rows]
        predictions.variance[rows] = variance[rows]
        if len(fed_rows):
            cells = fed_rows[:, None], pipeline.autoregressive_indices
            predictions.features = signals.features.copy()
            predictions.features[cells] = np.where(
                is_missing[fed_rows], outputs[fed_rows - lag], signals.features[cells]
            )

    def predict(self, batch: Batch) -> None:
        """Give the steady state for the newest row's inputs, which is what effects and `optimize` ask of a series.

        An integrating target has none, and gives its next value.
        """
        ensemble = self.ensemble
        level_count = sum(ensemble.is_integrating)
        states, is_settled = ensemble.solve_steady_state(batch.features)
        states[..., :level_count] = ensemble.encode_states(batch.windows)[..., :level_count]
        outputs = ensemble.advance_states(states, ensemble.select_inputs(batch.features))[1]
        batch.outputs, variance = ensemble.combine_outputs(outputs)
        batch.variance = variance + _UNSETTLED_VARIANCE * ~is_settled[:, None]

    def step(self, batch: Batch, stream: Stream) -> None:
        pipeline = stream.pipeline
        memory = stream.memory
        ensemble = self.ensemble
        depth = stream.history_lengths

        batch.windows = memory.keep_window(batch.features[0], ensemble.length, 0)[None]
        carried = memory.create_state(np.zeros((ensemble.network_count, 1, ensemble.state_count)))
        states = np.where(compute_step_state_age(stream) == 0, ensemble.encode_states(batch.windows), carried.read())
        states, outputs = ensemble.advance_states(states, ensemble.select_inputs(batch.features))
        carried.write(states)
        batch.outputs, batch.variance = ensemble.combine_outputs(outputs)

        indices = pipeline.autoregressive_indices
        is_fed = _find_missing_step_targets(stream) & (depth >= ensemble.length + pipeline.target_lag)
        predicted = memory.delay(batch.outputs, pipeline.target_lag, 0)
        batch.features = batch.features.copy()
        batch.features[:, indices] = np.where(is_fed, predicted, batch.features[:, indices])

    def add_export_parameters(self, parameters: dict, pipeline: Pipeline) -> None:
        parameters["state_space"] = [dict(network) for network in self.ensemble.networks]


def compute_state_ages(signals: Signals) -> np.ndarray:
    """Return the rows since the state was set: at the first predictable row, or after a fully measured window."""
    length = signals.pipeline.ensemble.length
    measured_counts = compute_segment_offsets(_find_missing_targets(signals).sum(axis=1) > 0)
    return compute_segment_offsets((measured_counts >= length) | (signals.history_lengths <= length))


def compute_step_state_age(stream: Stream) -> np.ndarray:
    """Do what `compute_state_ages` does."""

    def count_rows() -> np.ndarray:
        length = stream.pipeline.ensemble.length
        measured_count = stream.memory.count_run(~np.any(_find_missing_step_targets(stream), keepdims=True))
        return stream.memory.count_run((measured_count < length) & (stream.history_lengths > length))

    return stream.get_cached("state age", count_rows)


def _find_missing_targets(signals: Signals) -> np.ndarray:
    """Return [rows, targets]: where a row's feature for the target is not a measurement."""
    pipeline = signals.pipeline
    lagged = [signals.timeline.delay(signals.get_measured(name), pipeline.target_lag) for name in pipeline.targets]
    return np.isnan(lagged).T


def _find_missing_step_targets(stream: Stream) -> np.ndarray:
    return np.isnan(np.concatenate([stream.get_measured(name) for name in stream.pipeline.targets]))
