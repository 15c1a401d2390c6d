"""A cost model based on the sizes of the networks and the data, in seconds on one reference core.

Defaults are budgeted with it, never with wall-clock time, so that a config gives the same model under any load.
"""

from dataclasses import dataclass

import numpy as np

from psoreg.config.plan import Plan
from psoreg.data.samples import TrainingSet
from psoreg.fitting.averaging import count_refitted_networks
from psoreg.fitting.space import (
    SearchSpace,
    Settings,
    build_layout,
    fit_encoder,
    get_chunk_length,
    has_encoding_search,
    is_encoded,
)
from psoreg.fitting.state_space import REFIT_EPOCH_FRACTION, estimate_step_seconds, select_folds
from psoreg.fitting.trainer import REFIT_EPOCH_RATIOS
from psoreg.network.layout import Layout

_KERNEL_FLOPS = 150e9  # floating-point operations a second
_BLAS_FLOPS = 35e9
_PROCESS_BYTES = 250_000_000
_SLOW_MACHINE_FACTOR = 3
STARTUP_SECONDS = 10
"""Allowed for imports, compiling and plots."""


@dataclass(frozen=True, slots=True)
class CostEstimate:
    """Upper estimates, made before any training."""

    trainings: int
    seconds: float
    memory: int
    """Bytes, over all processes."""


def _sample_settings(plan: Plan) -> list[Settings]:
    """Return settings sampled uniformly from the search space."""
    space = SearchSpace(plan.search_space)
    if not has_settings_search(plan):
        return [space.get_default_settings()]
    return [space.decode_position(position) for position in np.random.default_rng(0).random((32, len(space.keys)))]


def has_settings_search(plan: Plan) -> bool:
    return plan.optimize in ("hyperparameters", "both") and bool(SearchSpace(plan.search_space).keys)


def _build_layouts(plan: Plan, training: TrainingSet, all_settings: list[Settings]) -> list[Layout]:
    encoder = fit_encoder(training) if any(map(is_encoded, all_settings)) else None
    return [
        build_layout(plan, settings, training.x.shape[1], training.bands.shape[2], encoder) for settings in all_settings
    ]


def _estimate_pass_seconds(layout: Layout, row_count: int, chunk_length: int = 1, spacing: float = 1) -> float:
    """Estimate the time of one forward pass over `row_count` samples that lie `spacing` rows apart."""
    steps = (row_count * min(1, spacing / chunk_length) + 32) * (layout.step_count + chunk_length - 1)
    return 3e-6 + steps * (2 * layout.weight_count + 30 * (layout.hidden + layout.hidden2 + 4)) / _KERNEL_FLOPS


def estimate_epoch_seconds(plan: Plan, training: TrainingSet, final: bool = False) -> float:
    """Estimate the time of one epoch of all of a candidate's networks, at the 75th percentile of candidates."""
    row_count = min(len(training.folds[0].train_rows), plan.max_final_row_count)
    row_count = row_count if final else min(row_count, plan.max_search_row_count)
    if plan.has_states:
        step_costs = [estimate_step_seconds(settings, training, row_count) for settings in _sample_settings(plan)]
        return float(np.mean(step_costs)) * len(select_folds(training)) * (1 + final * 2 * REFIT_EPOCH_FRACTION)
    costs = []
    spacing = float(np.median(np.diff(training.row_indices)))
    all_settings = _sample_settings(plan)
    if has_encoding_search(plan):  # `Trainer.scale_epochs` equalises the costs
        all_settings = [settings | {"network.encoding": "none"} for settings in all_settings]
    for settings, layout in zip(all_settings, _build_layouts(plan, training, all_settings), strict=True):
        algorithm = settings["trainer.algorithm"]
        seconds = (
            3 * _estimate_pass_seconds(layout, row_count, get_chunk_length(plan, settings), spacing)
            + 1e-5
            + 1e-8 * layout.weight_count
        )
        if plan.task.is_simulation:  # a simpler kernel, and whole tiles of long segments
            seconds = 6 * _estimate_pass_seconds(layout, row_count + 2000) + 6e-5
        if algorithm in ("lm", "br"):
            seconds += (
                1e-4 + (row_count * layout.outputs + 3 * layout.weight_count) * layout.weight_count**2 / _BLAS_FLOPS
            )
        if algorithm == "adam":
            seconds += row_count / 128 * (2e-5 + 1e-8 * layout.weight_count)
        validation_seconds = _estimate_pass_seconds(layout, min(len(training.folds[0].held_out_rows), 4096)) / 10
        costs.append(seconds * (2 if algorithm == "scg" else 1) + validation_seconds)
    fold_count = len(training.folds)
    refitted_fraction = count_refitted_networks(1 / plan.ensemble_size, fold_count) / fold_count if plan.refit else 0
    refit_ratio = (
        refitted_fraction
        * max(REFIT_EPOCH_RATIOS)
        * min(len(training.row_indices), plan.max_final_row_count)
        / row_count
    )
    return float(np.quantile(costs, 0.75)) * _count_networks(training) * (1 + final * refit_ratio)


def _count_networks(training: TrainingSet) -> int:
    return len(training.folds) * len(training.bands)


def count_search_folds(plan: Plan, training: TrainingSet) -> int:
    return min(plan.search_fold_count or len(training.folds), len(training.folds))


def _count_candidates(plan: Plan) -> int:
    return plan.particle_count * (plan.iteration_count + 1)


def estimate_stage_seconds(plan: Plan, training: TrainingSet) -> dict[str, float]:
    """Return the estimated seconds of each stage of the fit, assuming no early stopping."""
    finalist_count = plan.ensemble_size
    stages = {}
    if has_settings_search(plan):
        epochs = (plan.epochs + 5) * count_search_folds(plan, training) / len(training.folds)
        stages["settings"] = _count_candidates(plan) * epochs * estimate_epoch_seconds(plan, training)
    if plan.optimize in ("weights", "both"):
        row_count = min(len(training.folds[0].train_rows), plan.max_search_row_count)
        pass_count = _count_candidates(plan) * finalist_count * _count_networks(training)
        stages["weights"] = pass_count * max(
            _estimate_pass_seconds(layout, row_count) + 1e-4
            for layout in _build_layouts(plan, training, _sample_settings(plan))
        )
    stages["final"] = finalist_count * (plan.final_epochs + 5) * estimate_epoch_seconds(plan, training, final=True)
    return stages


def count_training_starts(stages: dict[str, float], random: bool) -> int:
    """Return how often each finalist is trained. With `random`, restarts replace the search over weights."""
    return 1 + max(1, round(stages["weights"] / stages["final"])) if random and "weights" in stages else 1


def estimate_cost(plan: Plan, training: TrainingSet, row_count: int, jobs: int, random: bool = False) -> CostEstimate:
    """Estimate the cost of a fit. `row_count` is the number of rows that the run loads and predicts."""
    if plan.state_space:
        first, second = (estimate_cost(each, training, row_count, jobs, random) for each in plan.list_alternatives())
        seconds = first.seconds + second.seconds - STARTUP_SECONDS
        return CostEstimate(first.trainings + second.trainings, seconds, max(first.memory, second.memory))
    data_bytes = 8 * row_count * (training.x.shape[1] + 3 * training.bands.shape[2])
    row_count = row_count * training.bands.shape[2] // training.regressor_set.bands.shape[2]
    training = training.regressor_set
    stages = estimate_stage_seconds(plan, training)
    start_count = count_training_starts(stages, random)
    final_seconds = stages.pop("final")
    search_seconds = sum(stages.values()) * _SLOW_MACHINE_FACTOR / min(jobs, plan.particle_count)
    network_count = plan.ensemble_size * _count_networks(training)
    space = SearchSpace(plan.search_space)
    settings = (
        [*_sample_settings(plan), space.decode_position(np.ones(len(space.keys)))]
        if "settings" in stages
        else _sample_settings(plan)
    )
    layouts = _build_layouts(plan, training, settings)
    largest_layout = max(layouts, key=lambda layout: layout.weight_count * layout.step_count)
    scoring_seconds = row_count * (
        2e-5 + network_count * largest_layout.step_count * largest_layout.weight_count * 2 / _BLAS_FLOPS
    )
    seconds = (
        min(search_seconds, plan.time_limit)
        + final_seconds * _SLOW_MACHINE_FACTOR / min(jobs, network_count)
        + scoring_seconds
    )

    training_bytes = max(_estimate_training_bytes(plan, *pair) for pair in zip(settings, layouts, strict=True))
    particle_bytes = (
        64 * plan.particle_count * largest_layout.weight_count * network_count if "weights" in stages else 0
    )
    return CostEstimate(
        trainings=network_count * start_count
        + ("settings" in stages) * _count_candidates(plan) * count_search_folds(plan, training) * len(training.bands),
        seconds=STARTUP_SECONDS + seconds,
        memory=(jobs + 1) * _PROCESS_BYTES
        + 8 * data_bytes
        + jobs * (2 * data_bytes + training_bytes)
        + particle_bytes
        + 200 * network_count * largest_layout.weight_count,
    )


def _estimate_training_bytes(plan: Plan, settings: Settings, layout: Layout) -> int:
    steps = layout.step_count + get_chunk_length(plan, settings)
    activation_bytes = 3 * steps * (layout.input_count + layout.hidden + layout.hidden2 + layout.outputs) * 1024
    hessian_bytes = 40 * layout.weight_count**2 if settings["trainer.algorithm"] in ("lm", "br") else 0
    return activation_bytes + hessian_bytes + 600 * layout.weight_count
