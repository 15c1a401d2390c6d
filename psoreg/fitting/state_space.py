"""Training the state-space Elman networks of a simulation, and making an ensemble of them."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from psoreg.config.plan import Plan
from psoreg.data.samples import Fold, TrainingSet, gather_windows, subsample_rows
from psoreg.fitting.finalists import Finalist, Network
from psoreg.fitting.search_log import SearchLog
from psoreg.fitting.trainer import Candidate, Job, Trainer
from psoreg.network.ensemble import OutputClipper
from psoreg.network.loss import compute_loss
from psoreg.network.sequences import Sequences
from psoreg.network.state_encoder import fit_encoder
from psoreg.network.state_space import StateSpaceEnsemble, StateSpaceNetwork, Transition
from psoreg.network.training import Checkpoint, TrainingResult
from psoreg.workers import Workers

if TYPE_CHECKING:
    from psoreg.network.shooting import Parameterization

MIN_TRAINING_ROWS = 3000
"""Segments overlap until they hold about so many rows, which shows a short record from many initial states."""
MAX_OVERLAP = 4
REFIT_EPOCH_FRACTION = 0.25
_MIN_SEGMENT_LENGTH = 16
_MAX_SEGMENT_LENGTH = 1000
_MIN_SEGMENT_COUNT = 6
_MIN_SINGLE_FOLD_ROWS = 4000
_MAX_VALIDATION_ROWS = 16_000
_MAX_ENCODER_ROWS = 4000
_ENCODER_PENALTY_RATIO = 0.1  # to the MSE: the less exact the model, the less the encoder may amplify its windows
_MAX_LOSS_RATIO = 4
"""A network is dropped if it simulates all training rows with so many times the loss of the best."""


class TrainedWeights(NamedTuple):
    """A network on standardized features."""

    transition: Transition
    encoder: np.ndarray


def select_folds(training: TrainingSet) -> list[Fold]:
    """Return only the last fold if it is long enough to rank the candidates. The search can then try more of them."""
    return training.folds[-1:] if len(training.folds[-1].held_out_rows) >= _MIN_SINGLE_FOLD_ROWS else training.folds


def count_weights(settings: dict, feature_count: int, target_count: int) -> int:
    state_count = settings["network.states"]
    hidden_count = settings["network.hidden"]
    source_count = state_count + feature_count - target_count + 1
    return source_count * hidden_count + (source_count + hidden_count) * (state_count + target_count)


def estimate_step_seconds(settings: dict, training: TrainingSet, row_count: int) -> float:
    """Estimate the time of one Levenberg-Marquardt step on one reference core."""
    target_count = training.bands.shape[2]
    weight_count = count_weights(settings, training.x.shape[1], target_count)
    row_count *= int(np.clip(MIN_TRAINING_ROWS // row_count, 1, MAX_OVERLAP))
    row_seconds = 4e-7 + weight_count * (1e-8 + 2e-11 * weight_count * target_count)
    return 1.5e-3 + row_count * row_seconds + 3e-11 * weight_count**3


@dataclass(eq=False)
class StateSpaceTrainer(Trainer):
    """A checkpoint's `weights` are the matrices of `TrainedWeights`, as an array of objects."""

    is_integrating: np.ndarray = field(default_factory=lambda: np.zeros(0, bool))

    @cached_property
    def target_indices(self) -> np.ndarray:
        assert self.data.persistence_weights is not None
        return self.data.persistence_weights.argmax(axis=0)

    @cached_property
    def input_indices(self) -> np.ndarray:
        return np.setdiff1d(np.arange(self.data.x.shape[1]), self.target_indices)

    @cached_property
    def _moments(self) -> tuple[np.ndarray, np.ndarray]:
        features = self.data.x[self.data.row_indices].astype(float)
        sd = features.std(axis=0)
        return features.mean(axis=0), np.where(sd > 1e-9, sd, 1)

    @cached_property
    def _features(self) -> np.ndarray:
        return (self.data.x - self._moments[0]) / self._moments[1]

    @property
    def _window_length(self) -> int:
        return self.plan.search_space["window.length"]

    @property
    def _max_segment_length(self) -> int:
        """An integrator's errors add up without end, so only a long simulation shows them."""
        return _MAX_VALIDATION_ROWS if self.is_integrating.any() else _MAX_SEGMENT_LENGTH

    def build_sequences(self, row_indices: np.ndarray) -> Sequences:
        """Return the runs of `row_indices`. A run goes on over a few rows between them, which have no label."""
        distances = np.diff(row_indices, prepend=-self.data.max_window_length - 1)
        is_start = (distances > self.data.max_window_length) | (distances >= self.data.history_lengths[row_indices])
        counts = np.where(is_start, 1, distances)
        positions = counts.cumsum() - 1
        rows = np.arange(positions[-1] + 1) + np.repeat(row_indices - positions, counts)
        mean, sd = (moment[self.target_indices] for moment in self._moments)
        labels = np.full((len(rows), len(mean)), np.nan)
        labels[positions] = (self.data.bands[0, row_indices] - mean) / sd
        inputs = self._features[rows][:, self.input_indices]
        return Sequences(rows, inputs, labels, np.append(positions[is_start], len(rows)))

    def _sample_sequences(self, row_indices: np.ndarray, max_rows: int) -> Sequences:
        block_size = max(1, min(self._max_segment_length, max_rows // (2 if self.is_integrating.any() else 8)))
        return self.build_sequences(subsample_rows(row_indices, max_rows, block_size))

    def estimate_epoch_cost(self, candidate: Candidate) -> float:
        return count_weights(candidate.settings, self.data.x.shape[1], len(self.target_indices))

    def _encode_states(self, encoder: np.ndarray, segments: Sequences) -> np.ndarray:
        windows = gather_windows(self._features, segments.rows[segments.bounds[:-1]], self._window_length)
        return windows.reshape(len(windows), -1) @ encoder[:-1] + encoder[-1]

    def _fit_encoder(self, rows: np.ndarray, states: np.ndarray, mse: float) -> np.ndarray:
        indices = slice(None, None, 1 + len(rows) // _MAX_ENCODER_ROWS)
        windows = gather_windows(self._features, rows[indices], self._window_length)
        level_indices = self.target_indices[self.is_integrating]
        return fit_encoder(windows, states[indices], level_indices, _ENCODER_PENALTY_RATIO * mse)

    def _initialize(self, job: Job) -> tuple["Parameterization", TrainedWeights]:
        from psoreg.network.shooting import initialize_network

        settings = job.candidate.settings
        sequences = self._sample_sequences(self.folds[job.fold].train_rows, self.plan.max_search_row_count)
        rng = np.random.default_rng([self.plan.seed, job.candidate.number])
        parameterization, parameters, states = initialize_network(
            sequences, settings["network.states"], settings["network.hidden"], self.is_integrating, rng
        )
        encoder = self._fit_encoder(sequences.rows, states, 1e-3)
        return parameterization, TrainedWeights(parameterization.to_transition(parameters), encoder)

    def _train_stage(
        self,
        job: Job,
        parameterization: "Parameterization",
        weights: TrainedWeights,
        sequences: Sequences,
        epochs: int,
        progress: float = 1,
    ) -> tuple[TrainedWeights, int, float]:
        """Train the transition, and fit the encoder to its states. Return them, the epochs taken, and the MSE.

        Segments grow geometrically with `progress` from 0 to 1: long ones are hard to learn from a poor start.
        """
        from psoreg.network.shooting import ShootingProblem

        row_count = len(sequences.rows)
        segment_count = 2 if self.is_integrating.any() else _MIN_SEGMENT_COUNT
        max_length = np.clip(row_count / segment_count, _MIN_SEGMENT_LENGTH, self._max_segment_length)
        length = round(_MIN_SEGMENT_LENGTH * (max_length / _MIN_SEGMENT_LENGTH) ** progress)
        segments = sequences.cut_segments(length, int(np.clip(MIN_TRAINING_ROWS // row_count, 1, MAX_OVERLAP)))
        decay = job.candidate.settings["trainer.weight_decay"]
        problem = ShootingProblem(parameterization, segments, self._encode_states(weights.encoder, segments), decay)
        steps = problem.iterate_steps(parameterization.to_parameters(weights.transition))
        epoch_count = -1
        for iterate in islice(steps, epochs + 1):  # noqa: B007
            epoch_count += 1
        transition = parameterization.to_transition(iterate.parameters)
        states = iterate.simulation.activations[:, : iterate.initial_states.shape[1]]
        encoder = self._fit_encoder(segments.rows, states, iterate.mse)
        return TrainedWeights(transition, encoder), epoch_count, iterate.mse

    def _simulate_errors(self, weights: TrainedWeights, row_indices: np.ndarray) -> np.ndarray:
        """Return the errors at `row_indices` in the labels' units; 0 where there is no label."""
        from psoreg.network.shooting import simulate_sequences

        segments = self.build_sequences(row_indices).cut_segments(_MAX_VALIDATION_ROWS)
        errors = simulate_sequences(weights.transition, segments, self._encode_states(weights.encoder, segments)).errors
        return (
            np.nan_to_num(errors[np.searchsorted(segments.rows, row_indices)]) * self._moments[1][self.target_indices]
        )

    def _compute_loss(self, weights: TrainedWeights, row_indices: np.ndarray) -> float:
        label_count = int(np.isfinite(self.data.bands[0, row_indices]).sum())
        return compute_loss(self._simulate_errors(weights, row_indices), self.plan.task.metric, label_count)

    def compute_order_penalty(self, job: Job) -> float:
        """Return the factor on the validation loss.

        An integrator's loss is mostly one draw of its drift, which hides an overfitted model. So each further state
        must halve the RMSE.
        """
        return 4.0 ** (job.candidate.settings["network.states"] - 1) if self.is_integrating.any() else 1

    def train_network(self, job: Job, epochs: int, max_rows: int) -> TrainingResult:
        """A finalist first repeats its training in the search, so that it keeps the local minimum it was chosen for."""
        fold = self.folds[job.fold]
        search_epochs = min(epochs, self.plan.epochs)
        search_rows = self._sample_sequences(fold.train_rows, self.plan.max_search_row_count)
        stage_count = 5 if self.is_integrating.any() else 3  # an integrator's segments grow much longer
        stages = [(search_rows, -(-search_epochs // stage_count), part) for part in np.linspace(0, 1, stage_count)]
        if epochs > search_epochs:
            stages += [(self._sample_sequences(fold.train_rows, max_rows), -((search_epochs - epochs) // 2), 1)] * 2
        label_variance = float(np.mean(self._moments[1][self.target_indices] ** 2))
        checkpoints = []
        epoch = 0
        with np.errstate(all="ignore"):
            parameterization, weights = self._initialize(job)
            for stage in stages:
                weights, epoch_count, mse = self._train_stage(job, parameterization, weights, *stage)
                epoch += epoch_count
                loss = self._compute_loss(weights, fold.held_out_rows[-_MAX_VALIDATION_ROWS:])
                loss *= self.compute_order_penalty(job)
                checkpoints.append(Checkpoint(epoch, mse * label_variance, loss, _pack_weights(weights)))
        return TrainingResult(checkpoints, "epochs")

    def compute_errors(self, job: Job, checkpoint: Checkpoint) -> np.ndarray:
        return self._simulate_errors(_unpack_weights(checkpoint), self.folds[job.fold].held_out_rows)

    def refit_network(self, network: Network) -> tuple[StateSpaceNetwork, int, float]:
        """Return the network for the model, the epochs of its refit, and its loss on all training rows."""
        job, checkpoint = network
        weights = _unpack_weights(checkpoint)
        epoch_count = 0
        with np.errstate(all="ignore"):
            if self.plan.refit:
                sequences = self._sample_sequences(self.data.row_indices, 2 * self.plan.max_final_row_count)
                epochs = int(np.ceil(REFIT_EPOCH_FRACTION * checkpoint.epoch))
                weights, epoch_count, _ = self._train_stage(job, self._initialize(job)[0], weights, sequences, epochs)
            return self._undo_standardization(weights), epoch_count, self._compute_loss(weights, self.data.row_indices)

    def _undo_standardization(self, weights: TrainedWeights) -> StateSpaceNetwork:
        mean, sd = self._moments
        state_count = weights.encoder.shape[1]

        def extend_moments(indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            return np.r_[np.zeros(state_count), mean[indices]], np.r_[np.ones(state_count), sd[indices]]

        source_moments = extend_moments(self.input_indices)
        hidden_weights, output_weights = (_rescale_sources(matrix, *source_moments) for matrix in weights.transition)
        result_mean, result_sd = extend_moments(self.target_indices)
        output_weights *= result_sd
        output_weights[len(hidden_weights) - 1] += result_mean
        return StateSpaceNetwork(
            hidden_weights=hidden_weights,
            output_weights=output_weights,
            encoder_weights=_rescale_sources(weights.encoder, *np.tile([mean, sd], self._window_length)),
        )

    def build_ensemble(
        self, workers: Workers, log: SearchLog, finalists: list[Finalist], weights: np.ndarray
    ) -> StateSpaceEnsemble:
        """Refit the networks of the finalists that have an ensemble weight, and keep those that simulate well."""
        weighted = [
            (weight, network)
            for weight, finalist in zip(weights, finalists, strict=True)
            for network in finalist.networks
            if weight
        ]
        refits = workers.map(StateSpaceTrainer.refit_network, self, [network for _, network in weighted])
        networks, epoch_counts, losses = zip(*refits, strict=True)
        log.epoch_count += sum(epoch_counts)
        log.report_progress("final", 1)
        # Of integrators, those that drift least on the training rows are the most overfitted.
        is_kept = (np.array(losses) <= _MAX_LOSS_RATIO * min(losses)) | self.is_integrating.any()
        kept_weights = np.array([weight for weight, _ in weighted]) * is_kept
        return StateSpaceEnsemble(
            networks=[
                network.model_copy(update={"ensemble_weight": float(weight)})
                for network, weight in zip(networks, kept_weights / kept_weights.sum(), strict=True)
                if weight
            ],
            window_length=self._window_length,
            input_indices=self.input_indices.tolist(),
            is_integrating=self.is_integrating.tolist(),
            clipper=OutputClipper.fit(self.data.x[self.data.row_indices], self.data.y),
        )


def make_state_space_trainer(plan: Plan, training: TrainingSet) -> StateSpaceTrainer:
    """Return a trainer for which no target integrates."""
    folds = select_folds(training)
    is_integrating = np.zeros(training.bands.shape[2], bool)
    return StateSpaceTrainer(plan, replace(training, folds=folds), folds, [], is_integrating=is_integrating)


def _rescale_sources(weights: np.ndarray, mean: np.ndarray, sd: np.ndarray) -> np.ndarray:
    """Return weights for raw sources, given those for standardized ones. The biases follow the sources' rows."""
    weights = np.array(weights, order="C")
    weights[: len(sd)] /= sd[:, None]
    weights[len(sd)] -= mean @ weights[: len(sd)]
    return weights


def _pack_weights(weights: TrainedWeights) -> np.ndarray:
    return np.fromiter([*weights.transition, weights.encoder], object)


def _unpack_weights(checkpoint: Checkpoint) -> TrainedWeights:
    return TrainedWeights(Transition(*checkpoint.weights[:2]), checkpoint.weights[2])
