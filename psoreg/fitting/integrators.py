"""Deciding which targets of a simulation integrate their inputs, as a level or a position does."""

from dataclasses import replace

import numpy as np

from psoreg.data.samples import TrainingSet, gather_windows, subsample_rows
from psoreg.fitting.state_space import StateSpaceTrainer
from psoreg.fitting.trainer import Candidate, Job
from psoreg.network.subspace import solve_ridge
from psoreg.workers import Workers

_MAX_DECAY_STATISTIC = 30
"""Rows divided by the time constant. For a random walk, Dickey and Fuller's (1979) 1 % critical value is about 21."""
_MAX_WINDOW_VALUE_COUNT = 2_000_000
_MAX_INPUT_REGRESSOR_COUNT = 200
_PROBE_SETTINGS = {"network.states": 2, "network.hidden": 4, "trainer.weight_decay": 0.01}
_PROBE_EPOCHS = 24


def find_integrating_targets(trainer: StateSpaceTrainer, workers: Workers) -> np.ndarray:
    """Return which targets show no return to a level, and are also simulated better as integrators."""
    is_integrating = np.zeros(len(trainer.target_indices), bool)
    best_loss = None
    statistics = compute_decay_statistics(trainer.data, trainer.plan.search_space["window.length"])
    for target in np.flatnonzero(statistics < _MAX_DECAY_STATISTIC):
        trial = is_integrating | (np.arange(len(is_integrating)) == target)
        best_loss = _run_probe(trainer, is_integrating, workers) if best_loss is None else best_loss
        loss = _run_probe(trainer, trial, workers)
        if loss < best_loss:
            is_integrating = trial
            best_loss = loss
    return is_integrating


def compute_decay_statistics(data: TrainingSet, window_length: int) -> np.ndarray:
    """Return each target's augmented Dickey-Fuller statistic, with the inputs as covariates and the sign reversed."""
    assert data.persistence_weights is not None
    rows = subsample_rows(data.row_indices, max(1024, _MAX_WINDOW_VALUE_COUNT // (window_length * data.x.shape[1])))
    windows = gather_windows(data.x, rows, window_length).astype(float)
    inputs = windows[..., ~data.persistence_weights.any(axis=1)].reshape(len(rows), -1)
    inputs = inputs[:, -_MAX_INPUT_REGRESSOR_COUNT:]  # the newest rows
    statistics = []
    for labels, index in zip(data.bands[0, rows].T, data.persistence_weights.argmax(axis=0), strict=True):
        levels = windows[:, -1, index]
        past_changes = np.diff(windows[..., index])
        is_known = ~np.isnan(labels)
        regressors = np.column_stack([levels, past_changes, inputs])[is_known]
        scales = regressors.std(axis=0) + 1e-30
        standardized = (regressors - regressors.mean(axis=0)) / scales
        slopes = solve_ridge(standardized, (labels - levels)[is_known], 1e-10) / scales
        decay_rate = -slopes[0] / (abs(1 - slopes[1 : 1 + past_changes.shape[1]].sum()) + 1e-30)
        statistics.append(decay_rate * len(data.row_indices))
    return np.array(statistics)


def _run_probe(trainer: StateSpaceTrainer, is_integrating: np.ndarray, workers: Workers) -> float:
    """Return the mean logarithm of a small network's validation loss."""
    jobs = [Job(Candidate(_PROBE_SETTINGS, 0), fold) for fold in trainer.validation_fold_indices]
    losses = workers.map(_train_probe, replace(trainer, is_integrating=is_integrating), jobs)
    return float(np.mean(np.log(np.array(list(losses)) + 1e-30)))


def _train_probe(trainer: StateSpaceTrainer, job: Job) -> float:
    trained = trainer.train_network(job, min(_PROBE_EPOCHS, trainer.plan.epochs), trainer.plan.max_search_row_count)
    return min(checkpoint.validation_mse for checkpoint in trained.checkpoints) / trainer.compute_order_penalty(job)
