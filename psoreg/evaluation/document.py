"""The results of a run: metrics, findings and the `require` check."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from psoreg.config.plan import Plan
from psoreg.config.schema import Require
from psoreg.evaluation.breakdowns import compute_breakdowns
from psoreg.evaluation.data_summary import summarize_data
from psoreg.evaluation.effects.document import compute_effects
from psoreg.evaluation.evaluation import Evaluation
from psoreg.evaluation.findings.rules import diagnose_run
from psoreg.evaluation.importance import compute_permutation_importance
from psoreg.evaluation.metrics import Scores, to_strict_json
from psoreg.evaluation.naive_errors import get_mase_period
from psoreg.evaluation.verdict import summarize_run
from psoreg.files.derived import collapse_angle_components
from psoreg.messages import Message
from psoreg.pipeline.dataset import Dataset


def build_metrics_document(evaluation: Evaluation) -> dict[str, Any]:
    """Return the content of `metrics.json`."""
    plan = evaluation.plan
    dataset = evaluation.dataset
    fit = evaluation.fit
    importance = compute_permutation_importance(evaluation)
    held_out = evaluation.held_out
    half_widths = evaluation.half_widths

    scores = {name: forecasts.compute_all_metrics() for name, forecasts in evaluation.parts.items()}
    for target, target_metrics in enumerate(scores.setdefault("test", {}).values()):
        target_metrics["coverage"] = evaluation.compute_target_coverage(target)
    metrics = build_document_header(plan, dataset) | {
        "task": evaluation.model.task,
        "inputs": collapse_angle_components(evaluation.model.inputs, evaluation.model.reading),
        "rows": {
            "read": len(dataset.source.records),
            "train": len(dataset.split.train_rows),
            "test": len(dataset.split.test_rows),
        },
        "selected": fit.selected_settings,
        "ensemble": {
            "type": plan.task.network,
            "networks": fit.ensemble.network_count,
            "bands": dataset.samples.band_count,
            "linear_path": fit.ensemble.linear is not None,
            "adapts": evaluation.model.corrects_bias,
            "direct_weights": evaluation.model.direct_weights,
        },
        "verdict": list(summarize_run(evaluation)),
        "scored_on": evaluation.scored_on,
        "metrics": scores,
        "mase_period": None if held_out.naive_errors is None else get_mase_period(dataset),
        "baselines": {name: forecasts.compute_all_metrics() for name, forecasts in evaluation.baselines.items()},
        **compute_breakdowns({"model": held_out} | evaluation.baselines, dataset.records),
        "interval": {
            "level": plan.interval_level,
            "half_widths": dict(zip(held_out.targets, half_widths.T.tolist(), strict=True)),
        },
        "importance": importance,
        "effects": compute_effects(evaluation, list(importance["r2_drop"])),
        "findings": [asdict(finding) for finding in diagnose_run(evaluation)],
        "cost": {"trainings": fit.training_count, "epochs": fit.epoch_count, "timed_out": fit.timed_out},
        "missed": list(check_require(plan.require, held_out.compute_all_metrics(), evaluation.scored_on)),
    }
    return to_strict_json(metrics)


def build_document_header(plan: Plan, dataset: Dataset) -> dict[str, Any]:
    """Return the keys with which `metrics.json` and `comparison.json` begin."""
    return {
        "format": 1,
        "name": plan.name,
        "seed": plan.seed,
        "data_sha256": dataset.records.sha256,
        "task": dataset.pipeline.task,
        "data": summarize_data(plan, dataset),
    }


def check_require(require: Require, scores: dict[str, Scores], part: str) -> Iterator[str]:
    """Yield a sentence for each limit in `require` that is not met. An undefined metric meets no limit."""
    for key, limit in require.model_dump(exclude_none=True).items():
        for target, target_metrics in scores.items():
            value = target_metrics[key]
            if value is None or not (value >= limit if key == "r2" else value <= limit):
                value_text = Message("undefined") if value is None else f"{value:.6g}"
                relation = Message("at least") if key == "r2" else Message("at most")
                yield Message(
                    "The {part} {key} of {target} is {value}, and require.{key} asks for {relation} {limit:g}.",
                    part=Message(part),
                    key=key,
                    target=target,
                    value=value_text,
                    relation=relation,
                    limit=limit,
                )
