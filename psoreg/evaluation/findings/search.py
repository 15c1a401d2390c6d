"""Findings about the training and the swarm."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from psoreg.config import Range
from psoreg.config.plan import Plan
from psoreg.evaluation.findings.finding import Finding, make_info, make_warning
from psoreg.formatting import format_list
from psoreg.messages import Message
from psoreg.model.fit_result import FitResult

_MIN_ITERATION_COUNT = 10  # a shorter search shows nothing about the swarm's behaviour


def check_training(fit: FitResult, train_r2: float) -> Iterator[Finding]:
    errors = fit.learning_curve["train"].to_numpy()
    # Beside a good linear path, or after a search over weights, there may be nothing left to learn.
    if len(errors) > 1 and not errors.min() < 0.99 * errors[0] and train_r2 < 0.1:
        yield make_warning(
            "no-learning",
            Message(
                "The training error did not fall: {first:.3g} at first and {last:.3g} at the end (scaled MSE).",
                first=errors[0],
                last=errors[-1],
            ),
            Message("Check network.output and trainer.learning_rate, or lower trainer.weight_decay."),
        )


def check_search(fit: FitResult, plan: Plan) -> Iterator[Finding]:
    if fit.timed_out:
        yield make_info(
            "time-limit",
            Message(
                "The search was ended by its limit of {time_limit:g} s, so it will not repeat exactly.",
                time_limit=plan.time_limit,
            ),
            Message("Raise pso.time_limit, or lower pso.iterations."),
        )
    if fit.history.empty:
        return
    for stage, history in fit.history.groupby("stage", sort=False):
        fitness = fit.trials.loc[fit.trials["stage"] == stage, "fitness"].to_numpy(float)
        if len(fitness) >= 10 and np.isfinite(fitness).all() and fitness.max() <= 1.02 * fitness.min():
            yield make_info(
                "nothing-to-tune",
                Message("All {count} candidates scored within 2 % of each other.", count=len(fitness)),
                Message("These settings hardly matter here; pso.optimize: none would save the time."),
            )
            continue
        if stage == "settings":
            yield from _check_best_on_bound(fit, plan)
        yield from _check_convergence(str(stage), history["best"].to_numpy(), plan.method == "pso")
        if len(history) > _MIN_ITERATION_COUNT and plan.method == "pso":
            yield from _check_swarm_dynamics(str(stage), history)


def _check_best_on_bound(fit: FitResult, plan: Plan) -> Iterator[Finding]:
    descriptions = []
    for key, value in fit.selected_settings.items() if fit.ensemble.network_count else ():
        limits = plan.search_space[key]
        if not isinstance(limits, Range) or limits.min == limits.max:
            continue
        scale = np.log if limits.log else np.float64
        relative_position = (scale(value) - scale(limits.min)) / (scale(limits.max) - scale(limits.min)) if value else 0
        can_go_lower = limits.min > (1 if isinstance(value, int) else 0)
        if relative_position > 0.99 or (relative_position < 0.01 and can_go_lower):
            descriptions.append(
                Message(
                    "{key} = {value:.3g} (searched from {min:g} to {max:g})",
                    key=key,
                    value=value,
                    min=limits.min,
                    max=limits.max,
                )
            )
    if descriptions:
        yield make_info(
            "best-on-bound",
            Message(
                "The best value is at the end of its range: {descriptions}.", descriptions=format_list(descriptions)
            ),
            Message("Widen that range."),
        )


def _check_convergence(stage: str, best_fitness: np.ndarray, is_pso: bool) -> Iterator[Finding]:
    iteration_count = len(best_fitness) - 1
    recent_count = max(2, iteration_count // 10)
    if iteration_count >= 2 * _MIN_ITERATION_COUNT and best_fitness[-1] >= 0.999 * best_fitness[5]:
        yield make_info(
            "search-flat",
            Message(
                "The search over {stage} found nothing better after iteration 5 of {iteration_count}.",
                stage=Message(stage),
                iteration_count=iteration_count,
            ),
            Message("Raise pso.swarm: more particles explore more than further iterations would."),
        )
    elif iteration_count >= 5 and best_fitness[-1] < 0.95 * best_fitness[-1 - recent_count]:
        yield make_info(
            "search-unfinished",
            Message(
                "The best fitness over {stage} still fell by {fraction:.0%} in the last {recent_count} iterations.",
                stage=Message(stage),
                fraction=1 - best_fitness[-1] / best_fitness[-1 - recent_count],
                recent_count=recent_count,
            ),
            Message("Raise pso.iterations, or hold pso.w at 0.7.") if is_pso else Message("Raise pso.iterations."),
        )


def _check_swarm_dynamics(stage: str, history: pd.DataFrame) -> Iterator[Finding]:
    spread = history["spread"].to_numpy()
    iteration_count = len(history) - 1
    if (spread_ratio := spread[iteration_count // 4] / (spread[0] or np.nan)) < 0.05:
        yield make_info(
            "swarm-collapsed",
            Message(
                "By iteration {iteration} of {iteration_count}, the swarm over {stage} had shrunk to "
                "{spread_ratio:.1%} of its spread.",
                iteration=iteration_count // 4,
                iteration_count=iteration_count,
                stage=Message(stage),
                spread_ratio=spread_ratio,
            ),
            Message("Raise pso.c1, so that particles follow their own best for longer."),
        )
    if (spread_ratio := spread[-1] / (spread[0] or np.nan)) > 0.8:
        yield make_info(
            "swarm-unsettled",
            Message(
                "After {iteration_count} iterations, the swarm over {stage} still had {spread_ratio:.0%} of its "
                "first spread.",
                iteration_count=iteration_count,
                stage=Message(stage),
                spread_ratio=spread_ratio,
            ),
            Message("Lower the final inertia, pso.w.end."),
        )
    if (on_bounds_fraction := history["on_bounds"].iloc[1:].mean()) > 0.3:
        yield make_info(
            "swarm-on-bounds",
            Message(
                "In the search over {stage}, {on_bounds_fraction:.0%} of the particles' moves hit a bound.",
                stage=Message(stage),
                on_bounds_fraction=on_bounds_fraction,
            ),
            Message("Lower pso.vmax."),
        )
