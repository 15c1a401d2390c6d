"""Significance tests of PSO against each rival."""

from dataclasses import replace
from typing import Any

import numpy as np

from psoreg.comparison.contenders import ContenderResult, compute_mean_and_sd
from psoreg.config.plan import Plan
from psoreg.evaluation.forecasts import aggregate_by_case, get_error_overlap
from psoreg.evaluation.metrics import Scores
from psoreg.evaluation.significance import (
    ALPHA,
    MeanDifference,
    add_independent_error,
    apply_holm_correction,
    linearize_log_ratio,
    run_nadeau_bengio_test,
    run_paired_t_test,
    run_row_test,
    select_most_conservative,
)
from psoreg.pipeline.dataset import Dataset

_TRAINING_NOISE_SD = 0.3
"""The SD of one fold's log MSE ratio from the seeds alone, if these move each contender's RMSE by about 10 %.
Requiring a gain in every fold keeps the false alarms low with more noise; see tests/comparison/test_false_alarms.py."""
_EVERY_FOLD_ALPHA_FRACTION = 0.2
_EVERY_FOLD_TEST = "intersection-union over folds"
_KNOWN_VARIANCE_DEGREES = 1e9  # effectively infinite


def compare_with_rivals(plan: Plan, dataset: Dataset, results: dict[str, list[ContenderResult]]) -> dict[str, Any]:
    """Test PSO against every other contender, and rank them all by their test error."""
    overlap = len(dataset.split.test_rows) / len(dataset.split.train_rows) if not plan.task.is_chronological else None
    rivals = [name for name in results if name != "pso"]
    against = {name: compare_with_rival(dataset, results["pso"], results[name], overlap) for name in rivals}
    for name, p_holm in zip(rivals, apply_holm_correction([against[name]["p_value"] for name in rivals]), strict=True):
        against[name] = {"verdict": get_verdict(against[name]["r2_gain"], p_holm), "p_holm": p_holm} | against[name]
    # In a tie, the simpler contender comes first.
    ranking = sorted(results, key=lambda name: against[name]["r2_gain"] if name in against else 0)
    return {"against": against, "ranking": ranking, "winner": ranking[0]}


def rank_variants(key: str, results: dict[str, list[ContenderResult]]) -> dict[str, Any]:
    """Order the values of a varied key by their fraction of unexplained variance on the validation rows."""

    def compute_unexplained_fraction(result: ContenderResult) -> float:
        pairs = zip(result.scores["validation"].values(), result.train.values(), strict=True)
        fractions = [
            scores["ss_res"] / (scores["ss_tot"] or _estimate_ss_tot(train, scores["n"])) for scores, train in pairs
        ]
        return float(np.mean(fractions))

    error_fractions = {
        name: np.array([compute_unexplained_fraction(result) for result in contender_results])
        for name, contender_results in results.items()
    }
    ranking = sorted(error_fractions, key=lambda name: error_fractions[name].mean())
    lead_test = run_paired_t_test(error_fractions[ranking[1]] - error_fractions[ranking[0]])
    return {"vary": {"key": key, "ranking": ranking, "p_value": lead_test.p_value}}


def compute_optimism(shuffled: list[ContenderResult], chronological: list[ContenderResult]) -> dict[str, Any]:
    """Return for each target the R² of a shuffled split and of the chronological one."""
    optimism_by_target = {}
    for target in shuffled[0].test.targets:
        shuffled_r2, chronological_r2 = (
            compute_mean_and_sd(result.scores["test"][target]["r2"] for result in results)[0]
            for results in (shuffled, chronological)
        )
        gap = None if shuffled_r2 is None or chronological_r2 is None else shuffled_r2 - chronological_r2
        optimism_by_target[target] = {"r2_chronological": chronological_r2, "r2_shuffled": shuffled_r2, "optimism": gap}
    return optimism_by_target


def run_paired_test(gains: list[np.ndarray], horizon: int | None, overlap: float | None) -> MeanDifference:
    """Test the mean of `gains`, which has an array [repeats, rows] for each fold.

    `horizon` is None for independent rows. `overlap` is test over training rows in cross-validation, else None.
    Repeats see the same rows, so they are averaged and never counted as further evidence.
    """
    row_gains = np.concatenate([fold.mean(axis=0) for fold in gains])
    if len(gains) == 1:
        return add_independent_error(
            run_row_test(row_gains, horizon), run_paired_t_test(gains[0].mean(axis=1), "with the seeds' variance")
        )
    fold_gains = np.array([fold.mean(axis=0).sum() for fold in gains]) * len(gains) / len(row_gains)
    if overlap is not None:
        return run_nadeau_bengio_test(fold_gains, overlap)
    # Training randomness shifts a whole backtest at once, which a test over rows would count as a difference.
    return select_most_conservative(
        run_row_test(row_gains, horizon), run_paired_t_test(fold_gains, "paired t over backtests")
    )


def run_error_test(
    pso_losses: list[np.ndarray], rival_losses: list[np.ndarray], horizon: int | None, overlap: float | None
) -> tuple[MeanDifference, np.ndarray]:
    """Test whether two contenders' squared errors differ. Also return PSO's MSE ratio, and its interval."""
    pso_mse, rival_mse = (np.hstack(losses).mean() for losses in (pso_losses, rival_losses))
    if len(pso_losses) == 1:
        test = run_paired_test([rival_losses[0] - pso_losses[0]], horizon, overlap)
        return test, (pso_mse + np.array([0, -test.margin, test.margin])).clip(0) / rival_mse
    # A far worse rival's error varies so much between a few folds that their differences would show no clear gain
    # even over the mean. So the logarithm of the ratio is tested, by the delta method; for close rivals both agree.
    terms = [
        linearize_log_ratio(rival_fold, pso_fold, rival_mse, pso_mse)
        for pso_fold, rival_fold in zip(pso_losses, rival_losses, strict=True)
    ]
    test = _combine_tests(run_paired_test(terms, horizon, overlap), _test_every_fold(pso_losses, rival_losses, horizon))
    with np.errstate(over="ignore"):
        return test, pso_mse / rival_mse * np.exp([0, -test.margin, test.margin])


def _test_every_fold(
    pso_losses: list[np.ndarray], rival_losses: list[np.ndarray], horizon: int | None
) -> list[MeanDifference]:
    """Test each fold's log MSE ratio on its own rows, with a known variance added for the seeds."""
    seed_noise = MeanDifference(0, _TRAINING_NOISE_SD, _KNOWN_VARIANCE_DEGREES, "seed noise")
    tests = []
    for pso_fold, rival_fold in zip(pso_losses, rival_losses, strict=True):
        terms = linearize_log_ratio(rival_fold, pso_fold, rival_fold.mean(), pso_fold.mean())
        tests.append(add_independent_error(run_row_test(terms.mean(axis=0), horizon), seed_noise))
    return tests


def _combine_tests(pooled_test: MeanDifference, fold_tests: list[MeanDifference]) -> MeanDifference:
    """Split ALPHA between `pooled_test` and an intersection-union test of `fold_tests`; return the more significant.

    A few folds give `pooled_test` so few degrees of freedom that even a fiftyfold gain may not be significant. A gain
    that every fold shows on its own needs no estimate of the variance between folds.
    """
    pooled_test = replace(pooled_test, alpha_fraction=1 - _EVERY_FOLD_ALPHA_FRACTION)
    least_significant = max(fold_tests, key=lambda test: test.p_value)
    if not all(test.mean * pooled_test.mean > 0 for test in fold_tests):
        return pooled_test
    # The weakest fold's t statistic is restated for the pooled mean, so that the interval agrees with the p-value.
    error = least_significant.standard_error * pooled_test.mean / least_significant.mean
    every_fold_test = MeanDifference(
        pooled_test.mean, error, least_significant.degrees_of_freedom, _EVERY_FOLD_TEST, _EVERY_FOLD_ALPHA_FRACTION
    )
    return min(pooled_test, every_fold_test, key=lambda test: test.p_value)


def get_verdict(gain: float, p_value: float) -> str:
    if p_value >= ALPHA:
        return "no-clear-gain"
    return "pso-helps" if gain > 0 else "pso-hurts"


def compare_with_rival(
    dataset: Dataset, pso_results: list[ContenderResult], rival_results: list[ContenderResult], overlap: float | None
) -> dict[str, Any]:
    """Compare PSO's results with a rival's, which are in the same order of folds and repeats."""
    losses = [
        _compute_losses(dataset, contender_results, pso_results[0].train)
        for contender_results in (pso_results, rival_results)
    ]
    horizon = get_error_overlap(dataset)
    gains = [rival_fold - pso_fold for pso_fold, rival_fold in zip(*losses, strict=True)]
    gain = run_paired_test(gains, horizon, overlap)
    test, ratios = run_error_test(losses[0], losses[1], horizon, overlap)
    targets = pso_results[0].test.targets
    rmse = np.array(
        [
            [compute_mean_and_sd(result.scores["test"][target]["rmse"] for result in results) for target in targets]
            for results in (pso_results, rival_results)
        ],
        float,
    )
    with np.errstate(all="ignore"):
        mean_change, sd_change = (rmse[0] / rmse[1]).mean(axis=0) - 1
    pooled_change, *interval = np.sqrt(ratios) - 1
    return {
        "p_value": test.p_value,
        "test": test.test_name,
        "pooled_rmse_change": pooled_change,
        "pooled_rmse_interval": interval,
        "r2_gain": gain.mean,
        "interval": [gain.mean - gain.margin, gain.mean + gain.margin],
        "wins": sum(int(np.sum(fold.mean(axis=1) > 0)) for fold in gains),
        "pairs": len(pso_results),
        "rmse_change": mean_change,
        "rmse_sd_change": sd_change,
    }


def _compute_losses(
    dataset: Dataset, results: list[ContenderResult], training_scores: dict[str, Scores]
) -> list[np.ndarray]:
    """Return each case's squared error, as [repeats, cases] for each fold. Their mean is 1 − R², over the targets."""
    first_repeats = [result.test for result in results if result.repeat == 1]
    row_count = sum(len(test.row_indices) for test in first_repeats)
    # Summed over the folds, since one fold in which the target hardly moves would otherwise decide everything.
    totals = [
        sum(test.compute_target_metrics(target_index)["ss_tot"] for test in first_repeats)
        or _estimate_ss_tot(train, row_count)
        for target_index, train in enumerate(training_scores.values())
    ]
    folds: dict[int, list[np.ndarray]] = {}
    for result in results:
        error_fractions = [
            result.test.compute_losses(target_index) * row_count / total for target_index, total in enumerate(totals)
        ]
        cases = aggregate_by_case(dataset, result.test.row_indices, np.mean(error_fractions, axis=0))
        folds.setdefault(result.fold, []).append(cases.round(12) + 1e-12)  # rounding errors are no gain
    return [np.array(repeats) for repeats in folds.values()]


def _estimate_ss_tot(train: Scores, row_count: int) -> float:
    """Return the training rows' variance as an `ss_tot` for rows with no variance, such as a single one."""
    return row_count * train["ss_tot"] / train["n"] or 1
