"""Free-run training: a network and its linear path are trained jointly on their fed-back predictions."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

import numpy as np

from psoreg.data.samples import gather_windows, subsample_rows
from psoreg.fitting.trainer import FinalNetwork, Job, Trainer
from psoreg.network.ensemble import Linear, Member
from psoreg.network.initialization import INITIALIZERS
from psoreg.network.training import Checkpoint, TrainingResult, train_network

_SEGMENT_LENGTHS: tuple[int, ...] = (1, 16, 64)
"""Rows simulated at a time, each for an equal fraction of the epochs.

Long segments are hard to learn from random weights.
"""
_VALIDATION_SEGMENT_LENGTH = 250
_MAX_VALIDATION_ROWS = 16_000
_SCORING_SEGMENT_LENGTH = 1000


@dataclass(eq=False)
class FreeRunTrainer(Trainer):
    _moments: dict[tuple[int, int], tuple[np.ndarray, ...]] = field(default_factory=dict)

    def _fit_least_squares(self, fold: int, length: int) -> tuple[np.ndarray, ...]:
        """Return the windows' mean and covariance on a fold's training rows, the one-step linear model, and its error
        SD.
        """
        if (fold, length) not in self._moments:
            row_indices = subsample_rows(self.folds[fold].train_rows, self.plan.max_search_row_count)
            x = gather_windows(self.data.x, row_indices, length).reshape(len(row_indices), -1).astype(float)
            y = self.data.y[row_indices]
            mean = x.mean(axis=0)
            label_mean = np.nanmean(y, axis=0)
            x = x - mean
            y = np.nan_to_num(y - label_mean)
            covariance = x.T @ x / len(x)
            slopes = np.linalg.solve(covariance + 1e-6 * np.eye(len(mean)), x.T @ y / len(x))
            linear = np.vstack([slopes, label_mean - mean @ slopes])
            self._moments[fold, length] = mean, covariance, linear, np.std(y - x @ slopes, axis=0) + 1e-3
        return self._moments[fold, length]

    def _build_coordinates(self, job: Job) -> Any:
        """Return the whitened weight coordinates. All folds share them, so that a refit can continue from any fold."""
        from psoreg.network.simulation import Preconditioner

        layout = self.get_layout(job)
        mean, covariance, _, scale = self._fit_least_squares(len(self.folds) - 1, layout.length)
        eigenvalues, eigenvectors = np.linalg.eigh(covariance)

        def build_whitening(regularization: float) -> np.ndarray:
            transform = (
                eigenvectors
                / np.sqrt(eigenvalues.clip(0) + regularization * eigenvalues.mean() + 1e-12)
                @ eigenvectors.T
            )
            return np.block([[transform, np.zeros((len(mean), 1))], [-mean @ transform, 1]])

        return Preconditioner(layout, build_whitening(0.1), build_whitening(1e-4), scale)

    def _build_simulation(self, job: Job, row_indices: np.ndarray, segment_length: int, decay: float = 0) -> Any:
        from psoreg.network.simulation import SimulationObjective

        assert self.data.persistence_weights is not None and self.plan.task.window
        feedback = self.data.persistence_weights.argmax(axis=0).tolist(), self.plan.task.window.target_lag
        labels = self.data.bands[0, row_indices]
        return SimulationObjective(
            self._build_coordinates(job),
            self._columns,
            row_indices,
            labels,
            feedback,
            segment_length,
            decay,
            self.plan.task.metric,
        )

    def train_network(self, job: Job, epochs: int, max_rows: int) -> TrainingResult:
        from psoreg.network.trainers import TRAINERS, TrainerOptions

        settings = job.candidate.settings
        fold = self.folds[job.fold]
        coordinates = self._build_coordinates(job)
        rng = np.random.default_rng([self.plan.seed, job.candidate.number, job.fold])
        initial_weights = job.start
        segment_lengths = _SEGMENT_LENGTHS[-1:]
        if initial_weights is None:
            linear = self._fit_least_squares(job.fold, coordinates.layout.length)[2] / coordinates.scale
            parts = (
                INITIALIZERS[self.plan.initializer](coordinates.layout, rng),
                np.linalg.solve(coordinates.linear_transform, linear),
            )
            initial_weights = np.append(*parts).astype(np.float32)
            segment_lengths = _SEGMENT_LENGTHS
        row_indices = subsample_rows(fold.train_rows, max_rows)
        decay = settings["trainer.weight_decay"]
        objectives = [
            self._build_simulation(job, row_indices, segment_length, decay) for segment_length in segment_lengths
        ]
        held_out = fold.held_out_rows[-_MAX_VALIDATION_ROWS:]
        validation = (
            self._build_simulation(job, held_out, _VALIDATION_SEGMENT_LENGTH) if len(held_out) else objectives[-1]
        )

        def iterate_epochs(weights: np.ndarray) -> Iterator[tuple[np.ndarray, float]]:
            options = TrainerOptions(settings.get("trainer.learning_rate", 0.0), epochs, rng)
            for objective in objectives:
                iterates = TRAINERS[settings["trainer.algorithm"]](objective, weights, options)
                for weights, error in islice(iterates, math.ceil(epochs / len(objectives))):
                    # Cap the error: longer segments have larger errors, which must not count as divergence.
                    yield weights, min(error, 1e3)

        trained = train_network(iterate_epochs(initial_weights), objectives[-1], validation, initial_weights, epochs, 0)
        return trained.scale_errors(np.mean(coordinates.scale**2))

    def compute_errors(self, job: Job, checkpoint: Checkpoint) -> np.ndarray:
        return self._build_simulation(job, self.folds[job.fold].held_out_rows, _SCORING_SEGMENT_LENGTH).compute_errors(
            checkpoint.weights
        )

    def finalize_network(self, job: Job, checkpoint: Checkpoint) -> FinalNetwork:
        weights = checkpoint.weights
        epochs = 0
        layout = self.get_layout(job)
        if self.plan.refit:
            refit_job = replace(job, fold=len(self.folds) - 1, start=weights)
            last_checkpoint = self.train_network(
                refit_job, self.compute_refit_epochs(checkpoint), self.plan.max_final_row_count
            ).last_checkpoint
            weights = last_checkpoint.weights
            epochs = last_checkpoint.epoch
        hidden_weights, output_weights, linear = self._build_coordinates(job).to_raw_weights(weights.astype(float))
        member = Member(
            layout=layout, weights=np.r_[hidden_weights.ravel(), output_weights.ravel(), np.zeros(layout.outputs)]
        )
        linear_path = Linear(slopes=linear[:-1].reshape(layout.length, layout.features, -1), intercept=linear[-1])
        return FinalNetwork(member, epochs, linear_path)
