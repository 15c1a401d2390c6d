"""Findings about the scores: how good they are, and how reliable they are."""

from collections.abc import Iterator

import numpy as np

from psoreg.evaluation.evaluation import Evaluation
from psoreg.evaluation.findings.finding import MIN_TEST_ROW_COUNT, Finding, make_info, make_warning
from psoreg.evaluation.findings.optimism import check_split
from psoreg.evaluation.forecasts import aggregate_by_case, count_cases, get_error_overlap, get_row_locations
from psoreg.evaluation.metrics import Scores
from psoreg.evaluation.regimes import Regimes, find_regimes
from psoreg.evaluation.significance import ALPHA, run_row_test
from psoreg.formatting import format_count, format_number, format_r2
from psoreg.messages import Message, join_messages

_MIN_GROUP_ROW_COUNT = 10  # for a meaningful R² of a group
_MORE_TEST_ROWS_ADVICE = Message(
    "The lead is wide, but these rows are too few to rule out chance. Test on more of them."
)
_MORE_DATA_ADVICE = Message("Add inputs that drive the target, or more rows.")


def check_row_counts(evaluation: Evaluation) -> Iterator[Finding]:
    if "test" in evaluation.parts and (count := _count_held_out_cases(evaluation)) < MIN_TEST_ROW_COUNT:
        row_count = len(evaluation.held_out.row_indices)
        size_text = (
            format_count(row_count, "row")
            if count == row_count
            else Message(
                "{cases} in its {row_count:,} rows", cases=format_count(count, "independent case"), row_count=row_count
            )
        )
        yield make_warning(
            "few-test-rows",
            Message("The test has only {size}, so R² means little.", size=size_text),
            Message("Read MAE instead, or let `psoreg compare` test on more of the rows."),
        )
    if (count := len(evaluation.parts["validation"].row_indices)) < 100:
        yield make_warning(
            "few-validation-rows",
            Message("With only {rows}, the selection is noisy.", rows=format_count(count, "validation row")),
            Message("Collect more rows, or set split.folds above 1 so that every training row also validates.")
            if len(evaluation.dataset.split.folds) == 1
            else Message("Collect more rows."),
        )


def check_scores(evaluation: Evaluation, target_index: int) -> Iterator[Finding]:
    name = evaluation.held_out.targets[target_index]
    part = evaluation.scored_on
    train_scores = evaluation.parts["train"].compute_target_metrics(target_index)
    held_scores = evaluation.held_out.compute_target_metrics(target_index)
    skill_findings = list(_check_skill(evaluation, target_index, held_scores))
    yield from skill_findings
    if (
        held_scores["n"] > 1
        and held_scores["ss_tot"] / held_scores["n"] < 0.01 * train_scores["ss_tot"] / train_scores["n"]
    ):
        held_sd, train_sd = (
            format_number(np.sqrt(scores["ss_tot"] / scores["n"]), 3) for scores in (held_scores, train_scores)
        )
        yield make_warning(
            "flat-target",
            Message(
                "{name} hardly varies in the {part} rows (SD {held_sd}, against {train_sd} in training), so R² "
                "means little.",
                name=name,
                part=Message(part),
                held_sd=held_sd,
                train_sd=train_sd,
            ),
            Message("Read MAE instead, or test on rows that cover more conditions."),
        )
    elif held_scores["r2"] is not None:
        if regimes := find_regimes(evaluation, target_index):
            yield _report_regimes(evaluation, target_index, regimes)
        yield from _grade_target(evaluation, target_index, held_scores, skilled=not skill_findings)
        if (
            train_scores["r2"] is not None
            and train_scores["r2"] - held_scores["r2"] > 0.15
            and held_scores["rmse"] > 1.5 * train_scores["rmse"]
        ):
            yield make_warning(
                "overfit",
                Message(
                    "{name} is fitted far better on training rows (R² {train_r2:.3f}) than on {part} rows "
                    "({held_r2:.3f}).",
                    name=name,
                    train_r2=train_scores["r2"],
                    part=Message(part),
                    held_r2=held_scores["r2"],
                ),
                Message(
                    "That is overfitting. Lower network.hidden or raise trainer.weight_decay, and check whether "
                    "the data drifts."
                ),
            )
    ridge_scores, naive_scores = (
        evaluation.baselines[baseline].compute_target_metrics(target_index)
        for baseline in ("ridge", _find_best_naive_baseline(evaluation, target_index))
    )
    if (
        ridge_scores["rmse"] < 0.9 * naive_scores["rmse"]
        and (ridge_scores["r2"] or 0) > 0
        and not _compare_with_baseline(evaluation, "ridge", target_index)[0]
    ):
        errors = Message(
            "RMSE {held_rmse} against {ridge_rmse}",
            held_rmse=format_number(held_scores["rmse"]),
            ridge_rmse=format_number(ridge_scores["rmse"]),
        )
        yield make_info(
            "linear-would-do",
            Message("For {name}, the model is worse than ridge regression ({errors}).", name=name, errors=errors)
            if held_scores["rmse"] > 1.05 * ridge_scores["rmse"]
            else Message(
                "For {name}, the model is not clearly better than ridge regression ({errors}).",
                name=name,
                errors=errors,
            ),
            _MORE_TEST_ROWS_ADVICE
            if _has_large_margin(held_scores, ridge_scores)
            else Message("A linear model would do, and is easier to explain."),
        )


def check_intervals(evaluation: Evaluation, target_index: int) -> Iterator[Finding]:
    name = evaluation.held_out.targets[target_index]
    level = evaluation.plan.interval_level
    if np.isnan(evaluation.half_widths[:, target_index]).any():
        yield make_info(
            "no-interval",
            Message(
                "{name} has too few validation rows for a {level:g}% interval, which needs {count:.0f}.",
                name=name,
                level=level * 100,
                count=np.ceil(round(level / (1 - level), 9)),
            ),
            Message("Collect more rows, or lower interval."),
        )
    held_scores = evaluation.held_out.compute_target_metrics(target_index)
    coverage = evaluation.compute_target_coverage(target_index)
    if coverage is None or held_scores["n"] < MIN_TEST_ROW_COUNT or (held_scores["r2"] or 0) > 0.9999:
        return
    if coverage < level - 0.1 - 2 * np.sqrt(
        level * (1 - level) / min(held_scores["n"], _count_held_out_cases(evaluation))
    ):
        yield make_warning(
            "low-coverage",
            Message(
                "The {level:g}% interval of {name} holds only {coverage:.0%} of the test values.",
                level=level * 100,
                name=name,
                coverage=coverage,
            ),
            Message("The test rows are harder than the training rows: retrain on data that includes their conditions."),
        )


def _report_regimes(evaluation: Evaluation, target_index: int, regimes: Regimes) -> Finding:
    running, stopped = (
        Message(
            "n = {n:,}, R² {r2} and RMSE {rmse}",
            n=scores["n"],
            r2=Message("undefined") if scores["r2"] is None else format_r2(scores["r2"]),
            rmse=format_number(scores["rmse"]),
        )
        for scores in (regimes.running, regimes.stopped)
    )
    return make_warning(
        "two-regimes",
        Message(
            "The {part} R² of {name} comes mostly from telling two states apart, such as running and stopped. In "
            "the {running_rows}: {running}. In the others: {stopped}.",
            part=Message(evaluation.scored_on),
            name=evaluation.held_out.targets[target_index],
            running_rows=regimes.running_rows,
            running=running,
            stopped=stopped,
        ),
        Message(
            "Judge the model by the running rows. To train on those alone, exclude the other values in data.limits."
        ),
    )


def _grade_target(evaluation: Evaluation, target_index: int, held_scores: Scores, skilled: bool) -> Iterator[Finding]:
    """Grade the target by its worst group or its running rows. An optimistic or uncertain score gets no good grade."""
    name = evaluation.held_out.targets[target_index]
    r2 = held_scores["r2"]
    rmse = held_scores["rmse"]
    message = Message(
        "The {part} R² of {name} is {r2}", part=Message(evaluation.scored_on), name=name, r2=format_r2(r2)
    )
    if worst_subset := find_worst_subset(evaluation, target_index):
        subset_name, subset_scores = worst_subset
        r2 = subset_scores["r2"]
        rmse = subset_scores["rmse"]
        message = Message(
            "{message} over all rows, and {r2} in {subset_name}",
            message=message,
            r2=format_r2(r2),
            subset_name=subset_name,
        )
    if r2 < 0:
        opening = (
            Message("Do not use this model there.") if held_scores["r2"] >= 0 else Message("Do not use this model.")
        )
        advice = join_messages(" ", [opening, _MORE_DATA_ADVICE])
        yield make_warning(
            "worse-than-mean", Message("{message}: worse than those rows' own mean.", message=message), advice
        )
    elif evaluation.held_out.is_binary or any(check_split(evaluation.plan, evaluation.dataset)):
        return
    elif r2 < 0.7:
        yield make_warning(
            "r2-trend-only",
            Message("{message}: {fraction:.0%} of the variance is left unexplained.", message=message, fraction=1 - r2),
            _MORE_DATA_ADVICE,
        )
    elif skilled and min(held_scores["n"], _count_held_out_cases(evaluation)) >= MIN_TEST_ROW_COUNT:
        advice = Message("Check that an RMSE of {rmse} is within your tolerance.", rmse=format_number(rmse))
        if r2 < 0.9:
            yield make_info(
                "r2-soft-sensor",
                Message("{message}: the model explains most of the variance.", message=message),
                advice,
            )
        else:
            yield make_info(
                "r2-high",
                Message("{message}: the model explains nine tenths of the variance or more.", message=message),
                advice,
            )


def _count_held_out_cases(evaluation: Evaluation) -> int:
    return count_cases(evaluation.dataset, evaluation.held_out.row_indices)


def _find_best_naive_baseline(evaluation: Evaluation, target_index: int) -> str:
    naive_names = [name for name in evaluation.baselines if name != "ridge"]
    return min(naive_names, key=lambda name: evaluation.baselines[name].compute_target_metrics(target_index)["rmse"])


def _check_skill(evaluation: Evaluation, target_index: int, held_scores: Scores) -> Iterator[Finding]:
    baseline = _find_best_naive_baseline(evaluation, target_index)
    is_better, p_value = _compare_with_baseline(evaluation, baseline, target_index)
    if is_better:
        return
    baseline_scores = evaluation.baselines[baseline].compute_target_metrics(target_index)
    baseline_text = _describe_baseline(baseline)
    advice = Message(
        "On these rows, {baseline} does about as well or better, whatever the R². {advice}",
        baseline=baseline_text,
        advice=_MORE_DATA_ADVICE,
    )
    yield make_warning(
        "no-skill",
        Message(
            "For {name}, the model is not significantly better than {baseline}: RMSE {held_rmse} against "
            "{baseline_rmse}, p = {p_value:.2f}.",
            name=evaluation.held_out.targets[target_index],
            baseline=baseline_text,
            held_rmse=format_number(held_scores["rmse"]),
            baseline_rmse=format_number(baseline_scores["rmse"]),
            p_value=p_value,
        ),
        _MORE_TEST_ROWS_ADVICE if _has_large_margin(held_scores, baseline_scores) else advice,
    )


def _has_large_margin(model_scores: Scores, baseline_scores: Scores) -> bool:
    """Whether the model's RMSE is so far below the baseline's that the gap matters even without significance."""
    return model_scores["rmse"] < 0.85 * baseline_scores["rmse"]


def _compare_with_baseline(evaluation: Evaluation, baseline: str, target_index: int) -> tuple[bool, float]:
    """Return whether the model is clearly better than that baseline, and the one-sided p-value."""
    is_measured = evaluation.held_out.get_measured_mask(target_index)
    model_losses, baseline_losses = (
        forecasts.take_rows(is_measured).compute_losses(target_index)
        for forecasts in (evaluation.held_out, evaluation.baselines[baseline])
    )
    gains = aggregate_by_case(
        evaluation.dataset, evaluation.held_out.row_indices[is_measured], baseline_losses - model_losses
    )
    p_value = run_row_test(gains, get_error_overlap(evaluation.dataset)).p_greater
    # Strong autocorrelation leaves the test almost no power, but half the RMSE on this many rows is conclusive.
    return bool(
        p_value < ALPHA
        or (len(model_losses) >= MIN_TEST_ROW_COUNT and model_losses.mean() < baseline_losses.mean() / 4)
    ), p_value


def find_worst_subset(evaluation: Evaluation, target_index: int) -> tuple[str, Scores] | None:
    """Return the name and the scores of the worst group or of the running rows, whichever has the lower R²."""
    subsets = [group] if (group := _find_worst_group(evaluation, target_index)) else []
    if regimes := find_regimes(evaluation, target_index):
        subsets.append((Message("the {running_rows}", running_rows=regimes.running_rows), regimes.running))
    return min(subsets, key=lambda subset: subset[1]["r2"], default=None)


def _find_worst_group(evaluation: Evaluation, target_index: int) -> tuple[str, Scores] | None:
    """Return the name and the scores of the group with the lowest R², if that is below the pooled one."""
    held_out = evaluation.held_out
    records = evaluation.dataset.records
    pooled_r2 = held_out.compute_target_metrics(target_index)["r2"]
    if records.groups is None or held_out.is_binary or pooled_r2 is None:
        return None
    row_keys = get_row_locations(evaluation.dataset, held_out.row_indices)
    group_scores = {
        label: held_out.take_rows(row_indices).compute_target_metrics(target_index)
        for label, row_indices in row_keys.groupby("group", observed=True).indices.items()
        if np.sum(~np.isnan(held_out.actual[row_indices, 0, target_index])) >= _MIN_GROUP_ROW_COUNT
    }
    worse_labels = [
        label for label, scores in group_scores.items() if scores["r2"] is not None and scores["r2"] < pooled_r2
    ]
    if not worse_labels:
        return None
    label = min(worse_labels, key=lambda label: group_scores[label]["r2"])
    return Message("{group} {label}", group=records.read_options.group, label=label), group_scores[label]


def _describe_baseline(baseline: str) -> str:
    return {"mean": Message("the training mean"), "persistence": "persistence"}.get(
        baseline, Message("the {baseline} baseline", baseline=Message(baseline))
    )
