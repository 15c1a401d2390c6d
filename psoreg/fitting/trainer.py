"""How one of a candidate's networks is trained.

Nothing here imports Numba until it trains, so the process that only coordinates the search never loads it.
"""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from psoreg.config.plan import Plan
from psoreg.data.samples import Fold, TrainingSet, subsample_rows
from psoreg.fitting.prewhitening import Prewhitener
from psoreg.fitting.space import Settings, build_layout, fit_encoder, get_chunk_length, has_encoding_search, is_encoded
from psoreg.network.encoding import PiecewiseEncoder
from psoreg.network.ensemble import Linear, Member
from psoreg.network.initialization import INITIALIZERS
from psoreg.network.layout import Layout
from psoreg.network.sign_constraints import (
    apply_signs,
    build_weight_signs,
    constrain_algorithm,
    shrink_initial_weights,
)
from psoreg.network.training import Checkpoint, TrainingResult, train_network

if TYPE_CHECKING:
    from psoreg.network.batches import FeatureColumns
    from psoreg.network.objective import Objective

REFIT_EPOCH_RATIOS = (2.0, 0.25)
"""A refit's epochs relative to the selected checkpoint's epoch: after a close fit, and after a poor one."""
MAX_VALIDATION_ROWS = 4096
"""The maximum number of held-out rows on which a fold is validated during training."""
# The robust loss threshold, in units of the labels' RMS. Under squared error, outliers such as holidays and storms
# would dominate a correction model.
_ROBUST_LOSS_THRESHOLD = 0.5


@dataclass(frozen=True, slots=True)
class Candidate:
    settings: Settings
    number: int
    """Seeds its networks, so that training it again gives the same result."""


@dataclass(frozen=True, slots=True, eq=False)
class Job:
    """One network of a candidate."""

    candidate: Candidate
    fold: int
    band: int = 0
    start: np.ndarray | None = None
    """Weights from a swarm, instead of random ones."""


class FinalNetwork(NamedTuple):
    member: Member
    refit_epochs: int
    linear: Linear | None = None
    """A linear path that was trained with it."""


@dataclass(eq=False)
class Trainer:
    """All that a worker needs to train any candidate."""

    plan: Plan
    data: TrainingSet
    folds: list[Fold]
    """The validation folds and then, for `network.refit`, all training rows with none held out."""
    linear_models: list[list[Linear]]
    """The linear path by band and fold, or nothing if no candidate has one."""
    prewhitener: Prewhitener = field(default_factory=Prewhitener)
    _residuals: dict[tuple[int, int, int], np.ndarray] = field(default_factory=dict)
    _derived_columns: dict[tuple[bool, bool], "FeatureColumns"] = field(default_factory=dict)

    @property
    def validation_fold_indices(self) -> list[int]:
        return [index for index, fold in enumerate(self.folds) if len(fold.held_out_rows)]

    @cached_property
    def label_variance(self) -> float:
        return float(np.nanvar(self.data.bands, axis=1).sum(axis=0).mean())

    @cached_property
    def _columns(self) -> "FeatureColumns":
        return self._build_columns(self.data.x)

    @cached_property
    def _encoder(self) -> PiecewiseEncoder | None:
        return fit_encoder(self.data)

    def _get_encoder(self, job: Job) -> PiecewiseEncoder | None:
        return self._encoder if is_encoded(job.candidate.settings) else None

    def _get_columns(self, job: Job, noisy: bool) -> "FeatureColumns":
        """Validation uses `noisy` features, so that no network is kept that amplifies small changes."""
        noisy = noisy and self.data.max_window_length > 1 and self.plan.input_noise > 0
        encoder = self._get_encoder(job)
        if not (noisy or encoder):
            return self._columns
        key = noisy, bool(encoder)
        if key not in self._derived_columns:
            x = self.data.x
            if noisy:
                noise = np.random.default_rng([self.plan.seed, 2]).standard_normal(x.shape, np.float32)
                x = x + noise * self.data.compute_noise_sd(self.plan.input_noise).astype(np.float32)
            self._derived_columns[key] = self._build_columns(encoder.encode_features(x) if encoder else x)
        return self._derived_columns[key]

    def _build_columns(self, x: np.ndarray) -> "FeatureColumns":
        from psoreg.network.batches import FeatureColumns

        return FeatureColumns(x, np.isfinite(self.data.bands[0]).any(axis=1), self.data.history_lengths)

    def get_layout(self, job: Job) -> Layout:
        return build_layout(
            self.plan, job.candidate.settings, self.data.x.shape[1], self.data.bands.shape[2], self._get_encoder(job)
        )

    def scale_epochs(self, candidate: Candidate, epochs: int) -> int:
        """Where the encoding is searched, give an encoded candidate fewer epochs, so that both kinds cost the same."""
        if not (is_encoded(candidate.settings) and has_encoding_search(self.plan)):
            return epochs
        plain = replace(candidate, settings=candidate.settings | {"network.encoding": "none"})
        # An epoch has a fixed cost too, so its time grows more slowly than the number of weights.
        return math.ceil(epochs * (self.estimate_epoch_cost(plain) / self.estimate_epoch_cost(candidate)) ** 0.6)

    def build_signs(self, job: Job) -> np.ndarray | None:
        """Return the weights' signs for `network.monotonic`. A ramp has the direction of its feature."""
        if (directions := self.data.directions) is None:
            return None
        if encoder := self._get_encoder(job):
            directions = np.append(directions, directions[encoder.feature_indices])
        return build_weight_signs(self.get_layout(job), directions)

    def estimate_epoch_cost(self, candidate: Candidate) -> float:
        """Return a relative cost of one epoch, so that long jobs can be scheduled first."""
        layout = self.get_layout(Job(candidate, 0))
        return layout.weight_count * (1 + (layout.step_count - 1) / get_chunk_length(self.plan, candidate.settings))

    def _get_labels(self, job: Job, row_indices: np.ndarray) -> np.ndarray:
        """Return the network's training labels: the labels minus the linear path, if the candidate has one."""
        if not job.candidate.settings["network.linear_path"]:
            return self.data.bands[job.band, row_indices]
        key = job.band, job.fold, hash(row_indices.tobytes())
        if key not in self._residuals:
            linear = self.linear_models[job.band][job.fold].predict(self.data.x, row_indices)
            self._residuals[key] = self.data.bands[job.band, row_indices] - linear
        return self._residuals[key]

    def compute_label_scale(self, job: Job) -> np.ndarray:
        """Return the divisor of each output's labels, which gives residuals and bands the same scale as targets."""
        if len(self.data.bands) == 1 and not (
            job.candidate.settings["network.linear_path"] or self.data.has_residual_labels
        ):
            return np.ones(1)
        labels = self._get_labels(job, subsample_rows(self.folds[job.fold].train_rows, self.plan.max_search_row_count))
        return np.sqrt(np.nansum(labels**2, axis=0) / np.isfinite(labels).sum(axis=0).clip(1)) + 1e-6

    def build_objective(
        self, job: Job, row_indices: np.ndarray, training: bool = False, noisy: bool = False
    ) -> "Objective":
        from psoreg.network.objective import DriftingObjective, Objective

        settings = job.candidate.settings
        labels = self._get_labels(job, row_indices) / self.compute_label_scale(job)
        # The mean residual is a trend of the training period, and does not generalize.
        if training and self.data.has_residual_labels:
            labels = labels - np.nanmean(labels, axis=0)
        common_arguments = self.get_layout(job), self._get_columns(job, noisy), row_indices, labels
        decay = settings["trainer.weight_decay"] if training else 0
        chunk_length = get_chunk_length(self.plan, settings) if training else 1
        metric = self.plan.task.metric
        # These three algorithms need uncoupled per-row errors.
        if not self.prewhitener.autocorrelation or (training and settings["trainer.algorithm"] in ("lm", "br", "adam")):
            loss_threshold = _ROBUST_LOSS_THRESHOLD if self.data.has_residual_labels else np.inf
            return Objective(*common_arguments, decay, self.plan.sparse, chunk_length, loss_threshold, metric)
        objective = DriftingObjective(*common_arguments, decay, self.plan.sparse, chunk_length, metric=metric)
        objective.ar_coefficients = self.prewhitener.get_row_coefficients(row_indices)
        objective.initial_error_scale = (1 - self.prewhitener.autocorrelation**2) ** 0.5
        return objective

    def train_network(self, job: Job, epochs: int, max_rows: int) -> TrainingResult:
        """Train on at most `max_rows` of the fold's rows. The checkpoints' errors are in the units of the labels."""
        from psoreg.network.trainers import TRAINERS, TrainerOptions

        plan = self.plan
        settings = job.candidate.settings
        fold = self.folds[job.fold]
        rng = np.random.default_rng([plan.seed, job.candidate.number, job.fold, job.band])
        initial_weights = INITIALIZERS[plan.initializer](self.get_layout(job), rng) if job.start is None else job.start
        objective = self.build_objective(job, subsample_rows(fold.train_rows, max_rows), training=True)
        validation = objective
        if len(fold.held_out_rows):
            validation = self.build_objective(job, subsample_rows(fold.held_out_rows, MAX_VALIDATION_ROWS), noisy=True)
        patience = plan.patience if len(fold.held_out_rows) else 0
        options = TrainerOptions(settings.get("trainer.learning_rate", 0.0), epochs, rng)
        algorithm = TRAINERS[settings["trainer.algorithm"]]
        if (signs := self.build_signs(job)) is not None:
            if job.start is None:
                initial_weights = shrink_initial_weights(self.get_layout(job), initial_weights, signs)
            initial_weights = apply_signs(initial_weights, signs)
            algorithm = constrain_algorithm(algorithm, signs)
        steps = algorithm(objective, initial_weights, options)
        trained = train_network(steps, objective, validation, initial_weights, epochs, patience)
        return trained.scale_errors(float(np.mean(self.compute_label_scale(job) ** 2)))

    def compute_refit_epochs(self, checkpoint: Checkpoint) -> int:
        """Return the epochs of a refit.

        It has no validation rows, so it is long only if little noise is left to overfit.
        """
        unexplained_fraction = checkpoint.validation_mse / (self.label_variance + 1e-30)
        return math.ceil(np.interp(unexplained_fraction, [0.02, 0.1], REFIT_EPOCH_RATIOS) * checkpoint.epoch)

    def compute_errors(self, job: Job, checkpoint: Checkpoint) -> np.ndarray:
        """Return a network's errors on all the rows that its fold holds out."""
        objective = self.build_objective(job, self.folds[job.fold].held_out_rows)
        return objective.compute_errors(checkpoint.weights) * self.compute_label_scale(job)

    def finalize_network(self, job: Job, checkpoint: Checkpoint) -> FinalNetwork:
        """Refit a fold's network from `checkpoint`, and make it a member of the model."""
        layout = self.get_layout(job)
        epochs = 0
        weights = _scale_output_weights(layout, checkpoint.weights, self.compute_label_scale(job))
        if self.plan.refit:
            # Warm start: a refit has no validation rows, and a random initialization can fail.
            refit_job = replace(job, fold=len(self.folds) - 1)
            initial_weights = _scale_output_weights(layout, weights, 1 / self.compute_label_scale(refit_job))
            refit_job = replace(refit_job, start=initial_weights.astype(np.float32))
            trained = self.train_network(
                refit_job, self.compute_refit_epochs(checkpoint), self.plan.max_final_row_count
            )
            best_checkpoint = min(trained.checkpoints, key=lambda entry: entry.training_error)
            epochs = trained.last_checkpoint.epoch
            weights = _scale_output_weights(layout, best_checkpoint.weights, self.compute_label_scale(refit_job))
        return FinalNetwork(
            Member(layout=layout, weights=weights, particle=job.start, encoder=self._get_encoder(job)), epochs
        )


def _scale_output_weights(layout: Layout, weights: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """Return the weights of a network whose outputs are multiplied by `factors`."""
    weights = weights.astype(np.float64)
    layout.split_layers(weights)[-1] *= factors
    return weights
