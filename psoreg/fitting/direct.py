"""Fitting the direct network: a short search, a network for each fold, and a refit of each on all samples."""

from dataclasses import dataclass, replace

import numpy as np

from psoreg.config.plan import Plan
from psoreg.network.gated import GatedEnsemble, GatedLayout
from psoreg.network.gated_training import GatedSamples, initialize_weights, train_network
from psoreg.network.loss import compute_loss
from psoreg.pipeline.window_encoder import InputKind
from psoreg.swarm.methods import create_optimizer
from psoreg.workers import Workers

_HUBER_DELTAS = {"rmse": 2.0, "mae": 0.02}
"""In window scales. Under rmse, as for the seasonal model, errors beyond it count in proportion."""
_SEARCH_RANGES = {
    "weight_decay": (0.2, 3),
    "lag_memory": (0.15, 1.5),
    "profile_gain": (0.2, 1),
    "known_gain": (0.05, 2),
}
"""Each is searched on a logarithmic scale. `lag_memory` is the fraction of the lags in which their gain falls by e."""
_MAX_PARTICLE_COUNT = 4
_MAX_SEARCH_UPDATE_COUNT = 400
_MAX_SEARCH_SAMPLE_COUNT = 2000
_UPDATE_COUNT_RANGE = (250, 1500)
_REFERENCE_EPOCH_COUNT = 60  # the default of `trainer.epochs` for a seasonal model
_MIN_WIDE_ROW_COUNT = 120_000


@dataclass(frozen=True, eq=False)
class DirectTrainingSet:
    samples: GatedSamples
    input_kinds: list[InputKind]
    fold_masks: list[np.ndarray]
    """For each fold, the labels [samples, steps] that it may train on."""
    validation: GatedSamples
    """The forecasts that the last fold holds out."""
    row_count: int
    """The measured values from which the samples were drawn."""

    @property
    def layout(self) -> GatedLayout:
        _, component_count, step_count = self.samples.components.shape
        return GatedLayout(
            input_count=len(self.input_kinds),
            hidden=128 if self.row_count >= _MIN_WIDE_ROW_COUNT else 64,
            step_count=step_count,
            component_count=component_count,
        )


@dataclass(frozen=True, eq=False)
class DirectJob:
    """The settings of one training, and after it the network's weights."""

    position: np.ndarray
    """In the unit cube of `_SEARCH_RANGES`."""
    fold_index: int | None
    """None trains on all labels."""
    update_count: int
    huber_delta: float
    seed: tuple[int, ...]
    weights: np.ndarray | None = None

    @property
    def settings(self) -> dict[str, float]:
        pairs = zip(_SEARCH_RANGES.items(), self.position.tolist(), strict=True)
        return {name: low * (high / low) ** fraction for (name, (low, high)), fraction in pairs}

    def compute_input_gains(self, input_kinds: list[InputKind]) -> np.ndarray:
        settings = self.settings
        gains = np.array([settings.get(f"{kind}_gain", 1) for kind in input_kinds], np.float32)
        is_lag = np.array(input_kinds) == "lag"
        gains[is_lag] = np.exp(-np.linspace(0, 1, is_lag.sum()) / settings["lag_memory"])
        return gains


def _run_job(training: DirectTrainingSet, job: DirectJob) -> DirectJob:
    rng = np.random.default_rng(job.seed)
    samples = training.samples
    mask = True if job.fold_index is None else training.fold_masks[job.fold_index]
    gains = job.compute_input_gains(training.input_kinds)
    weights = train_network(
        training.layout,
        replace(samples, inputs=samples.inputs * gains, label_weights=samples.label_weights * mask),
        initialize_weights(training.layout, rng) if job.weights is None else job.weights,
        rng,
        update_count=job.update_count,
        weight_decay=job.settings["weight_decay"],
        huber_delta=job.huber_delta,
    )
    return replace(job, weights=weights)


def build_ensemble(training: DirectTrainingSet, jobs: list[DirectJob]) -> GatedEnsemble:
    """`jobs` are trained, and share their settings. Rounding makes the stored model a third as large."""
    gains = jobs[0].compute_input_gains(training.input_kinds)
    weights = np.array([job.weights for job in jobs], float).round(5)
    return GatedEnsemble(layout=training.layout, input_gains=gains, weights=weights)


def train_folds(plan: Plan, training: DirectTrainingSet, workers: Workers) -> list[DirectJob]:
    """Return a trained network for each fold."""
    update_count = np.clip(3.5 * training.row_count**0.5, *_UPDATE_COUNT_RANGE)
    job = DirectJob(
        position=np.full(len(_SEARCH_RANGES), 0.5),
        fold_index=len(training.fold_masks) - 1,
        update_count=int(np.ceil(update_count * min(1, plan.epochs / _REFERENCE_EPOCH_COUNT))),
        huber_delta=_HUBER_DELTAS[plan.task.metric],
        seed=(plan.seed,),
    )
    if plan.optimize in ("hyperparameters", "both"):
        job = replace(job, position=_search_settings(plan, training, workers, job))
    jobs = [replace(job, fold_index=index, seed=(plan.seed, index)) for index in range(len(training.fold_masks))]
    return list(workers.map(_run_job, training, jobs))


def _search_settings(plan: Plan, training: DirectTrainingSet, workers: Workers, job: DirectJob) -> np.ndarray:
    """Return the best position. All candidates see the same batches, so that their losses differ less by chance."""
    rng = np.random.default_rng(plan.seed)
    particle_count = min(plan.particle_count, _MAX_PARTICLE_COUNT)
    iteration_count = min(plan.iteration_count, 1)
    swarm = create_optimizer(plan.method, len(job.position), particle_count, iteration_count, plan.swarm_rules, rng)
    job = replace(job, update_count=min(job.update_count, _MAX_SEARCH_UPDATE_COUNT))
    validation = training.validation
    validation = validation.select_samples(rng.permutation(len(validation.labels))[:_MAX_SEARCH_SAMPLE_COUNT])
    for _ in range(1 + iteration_count):
        losses = []
        for trained in workers.map(_run_job, training, [replace(job, position=each) for each in swarm.ask()]):
            outputs = build_ensemble(training, [trained]).predict(validation.inputs, validation.components)
            losses.append(compute_loss((outputs - validation.labels) * validation.label_weights, plan.task.metric))
        swarm.tell(np.array(losses))
    return swarm.best_position


def refit_networks(training: DirectTrainingSet, workers: Workers, jobs: list[DirectJob]) -> list[DirectJob]:
    """Go on training each fold's network, now on all labels."""
    return list(workers.map(_run_job, training, [replace(job, fold_index=None, seed=(*job.seed, 1)) for job in jobs]))
