"""The sentences that summarise a run. They name the worst group or the running rows, which a pooled R² would hide."""

from collections.abc import Iterator

from psoreg.evaluation.evaluation import Evaluation
from psoreg.evaluation.findings.accuracy import find_worst_subset
from psoreg.evaluation.findings.optimism import check_split
from psoreg.formatting import format_list, format_number, format_r2
from psoreg.messages import Message, join_messages


def summarize_run(evaluation: Evaluation) -> Iterator[str]:
    """Yield a sentence for each target, which names its worst group or its running rows."""
    held_out = evaluation.held_out
    for target_index, (name, scores) in enumerate(held_out.compute_all_metrics().items()):
        if not scores["n"]:
            yield Message("{name}: no {part} row has a measured value.", name=name, part=Message(evaluation.scored_on))
            continue
        metric_texts = [] if scores["r2"] is None else [f"R² {format_r2(scores['r2'])}"]
        if held_out.is_binary:
            metric_texts = [Message("accuracy {accuracy:.1%}", accuracy=scores["accuracy"])]
        metrics = join_messages(" and ", [*metric_texts, f"RMSE {format_number(scores['rmse'])}"])
        baseline_phrases = [
            Message(
                "{rmse} for {baseline}",
                rmse=format_number(forecasts.compute_target_metrics(target_index)["rmse"]),
                baseline=Message("the mean" if baseline == "mean" else baseline),
            )
            for baseline, forecasts in evaluation.baselines.items()
        ]
        count = int(held_out.get_measured_mask(target_index).sum())
        sentence = Message(
            "{name}, on {count:,} {part} row{s}: {metrics}, against {baselines}.",
            name=name,
            count=count,
            part=Message(evaluation.scored_on),
            s="s" * (count != 1),
            metrics=metrics,
            baselines=format_list(baseline_phrases),
        )
        if worst_subset := find_worst_subset(evaluation, target_index):
            subset_name, subset = worst_subset
            sentence = Message(
                "{sentence} Judge it by its worst, {subset_name}: R² {r2} and RMSE {rmse}.",
                sentence=sentence,
                subset_name=subset_name,
                r2=format_r2(subset["r2"]),
                rmse=format_number(subset["rmse"]),
            )
        yield sentence
    if any(check_split(evaluation.plan, evaluation.dataset)):
        yield Message("With the split that the config asks for, these figures are optimistic.")
