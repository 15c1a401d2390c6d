"""Every rule, applied to one run."""

from dataclasses import replace

from psoreg.evaluation.evaluation import Evaluation
from psoreg.evaluation.findings.accuracy import check_intervals, check_row_counts, check_scores
from psoreg.evaluation.findings.classes import check_class_target
from psoreg.evaluation.findings.data import check_data
from psoreg.evaluation.findings.finding import Finding
from psoreg.evaluation.findings.residuals import check_residuals
from psoreg.evaluation.findings.search import check_search, check_training
from psoreg.messages import Message, join_messages

_MAX_MESSAGE_COUNT = 4
_FAILURE_CODES = ("worse-than-mean", "r2-trend-only", "no-skill", "flat-target", "class-target")
_GOOD_GRADE_CODES = ("r2-soft-sensor", "r2-high")


def diagnose_run(evaluation: Evaluation) -> list[Finding]:
    """Return one finding for each code, warnings first. Data findings come first, since they cause the others."""
    findings = [*check_data(evaluation.plan, evaluation.dataset), *check_row_counts(evaluation)]
    target_indices = range(len(evaluation.held_out.targets))
    for target_index in target_indices:
        if not evaluation.held_out.compute_target_metrics(target_index)["n"]:
            continue
        findings += check_class_target(evaluation, target_index)
        findings += check_scores(evaluation, target_index)
        if not evaluation.held_out.is_binary:
            findings += [*check_intervals(evaluation, target_index), *check_residuals(evaluation, target_index)]
    findings += check_training(
        evaluation.fit,
        max(evaluation.parts["train"].compute_target_metrics(index)["r2"] or 0 for index in target_indices),
    )
    findings += check_search(evaluation.fit, evaluation.plan)
    # The model gets the grade of its worst target: no good grade is reported together with a failure.
    if any(finding.code in _FAILURE_CODES for finding in findings):
        findings = [finding for finding in findings if finding.code not in _GOOD_GRADE_CODES]
    elif any(finding.code == "r2-soft-sensor" for finding in findings):
        findings = [finding for finding in findings if finding.code != "r2-high"]
    by_code: dict[str, list[Finding]] = {}
    for finding in findings:
        by_code.setdefault(finding.code, []).append(finding)
    return sorted(map(_merge_findings, by_code.values()), key=lambda finding: finding.level != "warning")


def _merge_findings(findings: list[Finding]) -> Finding:
    messages = [finding.message for finding in findings[:_MAX_MESSAGE_COUNT]]
    if omitted := findings[_MAX_MESSAGE_COUNT:]:
        messages.append(Message("The same holds for {count} more.", count=len(omitted)))
    return replace(findings[0], message=join_messages(" ", messages))
