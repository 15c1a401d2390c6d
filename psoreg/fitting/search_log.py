"""The state of a search: evaluation or replay of each round, swarm updates, and the history."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from psoreg.fitting.space import Settings
from psoreg.swarm.population import Population

Round = list[Any]
"""What the workers returned in one iteration, as JSON values."""


@dataclass(frozen=True, slots=True)
class Progress:
    stage: str
    """`settings`, `weights` or `final`."""
    completed_fraction: float
    """The fraction of the whole fit's work that is done, 0 to 1."""
    best_fitness: float | None
    """The best fitness of this stage so far."""


class SearchLog:
    """The deadline, the journal and the result tables of one fit.

    A fit depends only on its seed and its rounds' results, so replaying those resumes it exactly.
    """

    def __init__(
        self,
        time_limit: float,
        stage_fractions: dict[str, float],
        completed_rounds: Iterable[Round],
        record_round: Callable[[Round], None] | None,
        on_progress: Callable[[Progress], None] | None,
    ) -> None:
        """`stage_fractions` is each stage's fraction of the work, in the order of the stages."""
        self.deadline = time.time() + time_limit
        self.timed_out = False
        self.history: list[dict[str, Any]] = []
        self.trials: list[dict[str, Any]] = []
        self.training_count = 0
        self.epoch_count = 0
        self._stage_fractions = stage_fractions
        self._completed_rounds = iter(completed_rounds)
        self._record_round = record_round
        self._on_progress = on_progress

    def report_progress(self, stage: str, fraction: float) -> None:
        """Report that `fraction` of `stage` is complete."""
        if self._on_progress:
            stages = list(self._stage_fractions)
            completed_fraction = sum(self._stage_fractions[earlier] for earlier in stages[: stages.index(stage)])
            best = self.history[-1]["best"] if self.history else None
            self._on_progress(Progress(stage, completed_fraction + fraction * self._stage_fractions[stage], best))

    def run_round(
        self, stage: str, iteration: int, iterations: int, evaluate_round: Callable[[], Iterable], result_count: int
    ) -> Round:
        """Return the next round from the journal, or else the `result_count` values that `evaluate_round()` yields."""
        if (round_results := next(self._completed_rounds, None)) is not None:
            return round_results
        round_results = []
        for result in evaluate_round():
            round_results.append(result)
            self.report_progress(stage, (iteration + len(round_results) / result_count) / (iterations + 1))
        # A round that the time limit interrupted must not be replayed as complete.
        self.timed_out = time.time() > self.deadline
        if self._record_round and not self.timed_out:
            self._record_round(round_results)
        return round_results

    def update_swarms(self, stage: str, iteration: int, swarms: list[Population], losses: np.ndarray) -> None:
        """Move the swarms, given losses [swarms, particles], and add a row of their means to the history."""
        spread = np.mean([swarm.positions.std(axis=0).mean() for swarm in swarms])
        on_bounds = np.mean([swarm.out_of_bounds_fraction for swarm in swarms])
        for swarm, swarm_losses in zip(swarms, losses, strict=True):
            swarm.tell(swarm_losses)
        finite_losses = losses[np.isfinite(losses)]
        best = float(np.mean([swarm.best_losses.min() for swarm in swarms]))
        mean = float(finite_losses.mean()) if len(finite_losses) else np.nan
        row = {"iteration": iteration, "best": best, "mean": mean, "spread": spread, "on_bounds": on_bounds}
        self.history.append(row | {"stage": stage})

    def add_trial(
        self, stage: str, iteration: int, particle: int, fitness: float, status: str, epochs: int, settings: Settings
    ) -> None:
        row = {"iteration": iteration, "particle": particle, "fitness": fitness, "status": status, "epochs": epochs}
        self.trials.append(row | {"stage": stage} | settings)
        self.epoch_count += epochs
