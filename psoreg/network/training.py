"""Run a trainer, monitor the validation error, and stop early."""

from dataclasses import dataclass
from itertools import islice
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from psoreg.network.objective import Objective
    from psoreg.network.trainers import Epochs

_MIN_PATIENCE = 40
_CONVERGENCE_TOLERANCE = 0.002  # the relative change of E between consecutive checkpoints


class Checkpoint(NamedTuple):
    epoch: int
    training_error: float
    """The training E."""
    validation_mse: float
    """The validation MSE."""
    weights: np.ndarray


@dataclass(frozen=True, slots=True, eq=False)
class TrainingResult:
    checkpoints: list[Checkpoint]
    """From epoch 0 to the last. Trainings with the same patience and epochs have them at the same epochs."""
    stopped_by: Literal["patience", "epochs", "convergence", "divergence"]

    def get_checkpoint(self, index: int) -> Checkpoint:
        """Return the checkpoint at `index`, or the last one if training ended before it."""
        return self.checkpoints[min(index, len(self.checkpoints) - 1)]

    @property
    def last_checkpoint(self) -> Checkpoint:
        return self.checkpoints[-1]

    def scale_errors(self, factor: float) -> "TrainingResult":
        """Return a copy whose errors are multiplied by `factor`."""
        scaled = [
            checkpoint._replace(
                training_error=checkpoint.training_error * factor, validation_mse=checkpoint.validation_mse * factor
            )
            for checkpoint in self.checkpoints
        ]
        return TrainingResult(scaled, self.stopped_by)


def train_network(
    steps: "Epochs",
    objective: "Objective",
    validation: "Objective",
    weights: np.ndarray,
    epochs: int,
    patience: int | Literal["auto"],
) -> TrainingResult:
    """Take a trainer's steps until `patience` epochs have had a validation error above the best; 0 never stops.

    A `patience` above `epochs` never stops either, but is meant to select the best epoch, so it validates more often.
    `auto` waits for as many epochs as it took to reach the best, and for at least a tenth of `epochs`. After that tenth
    it also stops once the training error has converged.
    """
    is_auto = patience == "auto"
    current_patience = min_patience = max(_MIN_PATIENCE, epochs // 10) if is_auto else int(patience)
    max_interval = (epochs if is_auto or not current_patience else current_patience) // 4
    spacing_divisor = 10 if current_patience > epochs else 2
    with np.errstate(all="ignore"):
        error = objective.compute_mse(weights) + objective.compute_penalty(weights)[0]
        divergence_threshold = 1000 * (error + 1)
        best_mse = validation.compute_mse(weights)
        checkpoints = [Checkpoint(0, error, best_mse, weights)]
        epoch = stalled_epoch_count = 0
        for epoch, (weights, error) in enumerate(islice(steps, epochs), start=1):
            if not error < divergence_threshold:
                return TrainingResult([*checkpoints, Checkpoint(epoch, np.inf, np.inf, weights)], "divergence")
            # Validation can cost more than an epoch, so its interval grows with the epoch number.
            epochs_since_checkpoint = epoch - checkpoints[-1].epoch
            interval = max(3, epoch // 3) if is_auto else epoch // spacing_divisor
            if epochs_since_checkpoint < min(interval, max_interval):
                continue
            validation_mse = validation.compute_mse(weights)
            checkpoints.append(Checkpoint(epoch, error, validation_mse, weights))
            if validation_mse < best_mse:
                best_mse = validation_mse
                stalled_epoch_count = 0
                current_patience = max(current_patience, epoch * is_auto)
            elif validation_mse != best_mse:
                stalled_epoch_count += epochs_since_checkpoint
            if 0 < current_patience <= stalled_epoch_count:
                return TrainingResult(checkpoints, "patience")
            previous_error = checkpoints[-2].training_error
            if is_auto and epoch > min_patience and abs(error / (previous_error + 1e-30) - 1) < _CONVERGENCE_TOLERANCE:
                return TrainingResult(checkpoints, "convergence")
        if epoch > checkpoints[-1].epoch:
            checkpoints.append(Checkpoint(epoch, error, validation.compute_mse(weights), weights))
    return TrainingResult(checkpoints, "epochs" if epoch == epochs else "convergence")
