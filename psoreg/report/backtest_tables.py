"""The tables and sentences of a backtest, made from `backtest.json`. The terminal and the page show the same ones."""

import numpy as np

from psoreg.messages import Message, join_messages
from psoreg.report.comparison_tables import format_percent_change
from psoreg.report.label import Labeler
from psoreg.report.tables import METRIC_HEADINGS, Document, TextTable, format_metric

BREAKDOWN_HEADINGS = {"by_step": "Step ahead", "by_period": "Period", "by_group": "Series", "by_file": "File"}
_HEADINGS = METRIC_HEADINGS | {
    "n": "n",
    "mase": "MASE",
    "smape": "sMAPE %",
    "coverage": "Coverage",
    "pinball": "Pinball loss",
    "winkler": "Winkler score",
}
_TOTAL_KEYS = ["n", "accuracy", "log_loss", "rmse", "mae", "mase", "smape", "mbe", "coverage", "pinball", "winkler"]
_BREAKDOWN_KEYS = ["n", "rmse", "mae", "mase", "coverage"]


def get_reference_baseline(document: Document) -> str:
    """Return the seasonal baseline or, where there is none, persistence or else the mean."""
    return next(name for name in ("seasonal", "persistence", "mean") if name in document["baselines"])


def describe_schedule(document: Document, label: Labeler) -> str:
    fields = {key: document[key] for key in ("origins", "start", "end", "stride")}
    origins = Message("{origins:,} origins from {start} to {end}, with a stride of {stride:,}.", **fields)
    if document["origins"] == 1:
        origins = Message("One origin, at {start}.", **fields)
    fits = Message("The model is trained {count:,} times, on all earlier rows.", count=len(document["fits"]))
    if len(document["fits"]) == 1:
        fits = Message("The model is trained once, on all earlier rows.")
    return label.render(join_messages(" ", [origins, fits]))


def summarize_backtest(document: Document, label: Labeler) -> list[str]:
    metric = document["metric"]
    sentences = []
    for target, scores in document["metrics"].items():
        if not scores["n"]:
            continue
        errors = {name: baseline[target][metric] for name, baseline in document["baselines"].items()}
        baseline = min(reversed(errors), key=errors.__getitem__)
        sentences.append(
            label.translate(
                "{target}: {metric} {error}, against {baseline_error} for the best baseline, {baseline} ({change}).",
                target=label.get_full_name(target),
                metric=metric.upper(),
                error=format_metric(metric, scores[metric]),
                baseline=Message(baseline),
                baseline_error=format_metric(metric, errors[baseline]),
                change=_format_change(scores[metric], errors[baseline]),
            )
        )
        if scores.get("coverage") is not None:
            coverage = Message(
                "The {level:g}% interval holds {coverage:.0%} of the values.",
                level=100 * document["interval"]["level"],
                coverage=scores["coverage"],
            )
            sentences[-1] = label.render(join_messages(" ", [sentences[-1], coverage]))
    if document["unpredicted"]:
        sentences.append(
            label.translate(
                "Forecasts that could not be made, and are not scored: {count:,}. The notes in predictions.csv say "
                "why.",
                count=document["unpredicted"],
            )
        )
    return sentences


def build_total_tables(document: Document, label: Labeler) -> list[TextTable]:
    """Return a table for each target: the model, then the baselines."""
    tables = []
    for target, model_scores in document["metrics"].items():
        keys = [key for key in _TOTAL_KEYS if model_scores.get(key) is not None]
        entries = {"model": model_scores} | {name: scores[target] for name, scores in document["baselines"].items()}
        rows = [[label.translate(name.capitalize()), *_format_scores(scores, keys)] for name, scores in entries.items()]
        header = ["", *(label.translate(_HEADINGS[key]) for key in keys)]
        note = ""
        if "mase" in keys:
            phrase = "MASE is the MAE over that of the naive forecast with period {period:,} before the first origin."
            note = label.translate(phrase, period=document["mase_period"])
        tables.append(TextTable(label.get_full_name(target), header, rows, 1, (0,), note))
    return tables


def build_breakdown_tables(document: Document, label: Labeler, max_row_count: int) -> list[TextTable]:
    """Return a table for each target by step, period, series and file, where there are several."""
    return [
        _build_breakdown_table(document, kind, target, label, max_row_count)
        for kind in BREAKDOWN_HEADINGS
        if len(document.get(kind, ())) > 1
        for target in document["metrics"]
    ]


def _build_breakdown_table(document: Document, kind: str, target: str, label: Labeler, max_row_count: int) -> TextTable:
    metric = document["metric"]
    baseline = get_reference_baseline(document)
    keys = [key for key in _BREAKDOWN_KEYS if document["metrics"][target].get(key) is not None]
    parts = [(name, part["model"][target], part[baseline][target][metric]) for name, part in document[kind].items()]
    note = ""
    if (count := len(parts)) > max_row_count:
        if kind in ("by_step", "by_period"):
            parts = [parts[index] for index in np.linspace(0, count - 1, max_row_count).round().astype(int)]
            phrase = "{shown} of {count:,}, evenly spaced; backtest.json has all."
        else:
            parts.sort(key=lambda part: -(part[1][metric] or 0) / (part[2] or np.inf))
            phrase = "The {shown} of {count:,} that do worst against the baseline; backtest.json has all."
        note = label.translate(phrase, shown=max_row_count, count=count)
    rows = [
        [name, *_format_scores(scores, keys), format_metric(metric, error), _format_change(scores[metric], error)]
        for name, scores, error in parts[:max_row_count]
    ]
    heading = label.translate(BREAKDOWN_HEADINGS[kind])
    header = [
        heading,
        *(label.translate(_HEADINGS[key]) for key in keys),
        label.translate("{metric}, {baseline}", metric=metric.upper(), baseline=Message(baseline)),
        label.translate("Change in {metric}", metric=metric.upper()),
    ]
    title = label.translate("{target}, by {kind}", target=label.get_full_name(target), kind=heading.lower())
    return TextTable(title, header, rows, note=note)


def _format_scores(scores: Document, keys: list[str]) -> list[str]:
    return [
        f"{value:.0%}" if (value := scores.get(key)) is not None and key == "coverage" else format_metric(key, value)
        for key in keys
    ]


def _format_change(error: float | None, baseline_error: float | None) -> str:
    return format_percent_change(error / baseline_error - 1 if error is not None and baseline_error else None)
