"""The tables of a comparison, made from `comparison.json`. The terminal and the page show the same ones."""

from psoreg.formatting import format_number
from psoreg.messages import Message, join_messages
from psoreg.report.label import Labeler
from psoreg.report.tables import (
    METRIC_HEADINGS,
    Document,
    TextTable,
    format_metric,
    get_displayed_metrics,
    get_setting_heading,
)

COLUMN_PREFIX = "column:"
"""The name prefix of a contender whose predictions are a column of the data file."""
CONFIG_PREFIX = "config:"
"""The name prefix of a contender that is another config."""
_PART_HEADINGS = {"train": "Train {metric}", "validation": "Validation {metric}", "test": "Test {metric}"}
_ENGLISH = Labeler()


def get_display_name(comparison: Document, name: str, label: Labeler, short: bool = False) -> str:
    """Return a contender's display name. With `short`, it is truncated to fit a figure."""
    if name.startswith(COLUMN_PREFIX):
        return (label if short else label.get_full_name)(name.removeprefix(COLUMN_PREFIX))
    if name.startswith(CONFIG_PREFIX):
        return (label if short else label.get_full_name)(name.removeprefix(CONFIG_PREFIX))
    if "vary" in comparison:
        key, _, value = name.partition("=")
        return (label if short else label.get_full_name)(f"{label.translate(get_setting_heading(key))}={value}")
    return label.translate(comparison["contenders"][name]["label"])


def get_ranking(comparison: Document) -> list[str]:
    """Return the contenders, best first."""
    return comparison.get("vary", comparison)["ranking"]


def build_score_tables(comparison: Document, label: Labeler = _ENGLISH) -> list[TextTable]:
    contenders = comparison["contenders"]
    names = get_ranking(comparison)
    is_sweep = "vary" in comparison
    notes = [Message("Mean ± SD over folds and repeats.")] * (comparison["folds"] * comparison["repeats"] > 1)
    notes.append(
        Message("Best first, by the validation rows alone.")
        if is_sweep
        else Message("Best first, by the pooled test error.")
    )
    tables = []
    for target, target_scores in contenders[names[0]]["scores"]["test"].items():
        primary_metric, *secondary_metrics = get_displayed_metrics(target_scores)[:3]
        leading_columns = (
            [("validation", primary_metric), ("validation", secondary_metrics[0])]
            if is_sweep
            else [("train", primary_metric)]
        )
        columns = [
            *leading_columns,
            *(("test", key) for key in [primary_metric, *secondary_metrics][: 2 if is_sweep else 3]),
        ]
        rows = [
            [
                name if is_sweep else get_display_name(comparison, name, label),
                *(_format_mean_and_sd(key, contenders[name]["scores"][part][target][key]) for part, key in columns),
                format_number(contenders[name]["cost"]["trainings"]),
                f"{contenders[name]['cost']['seconds']:,.1f}",
            ]
            for name in names
        ]
        header = [
            "",
            *(Message(_PART_HEADINGS[part], metric=METRIC_HEADINGS[key]) for part, key in columns),
            Message("Trainings"),
            Message("Seconds"),
        ]
        tables.append(
            TextTable(target, header, rows, 1, (0 if is_sweep else names.index("pso"),), join_messages(" ", notes))
        )
    return tables


def build_verdict_tables(comparison: Document, label: Labeler = _ENGLISH) -> list[TextTable]:
    tables = []
    if against := comparison.get("against"):
        header = [
            Message("Against"),
            Message("Verdict"),
            "RMSE",
            Message("95% interval"),
            Message("p"),
            Message("Holm p"),
            Message("R² gain"),
            Message("PSO won"),
            Message("SD of RMSE"),
        ]
        rows = [
            [
                get_display_name(comparison, name, label),
                Message(test_result["verdict"]),
                format_percent_change(test_result["pooled_rmse_change"]),
                join_messages(" to ", map(format_percent_change, test_result["pooled_rmse_interval"])),
                *(format_number(test_result[key], 2) for key in ("p_value", "p_holm", "r2_gain")),
                Message("{wins} of {pairs}", wins=test_result["wins"], pairs=test_result["pairs"]),
                format_percent_change(test_result["rmse_sd_change"]),
            ]
            for name in get_ranking(comparison)
            if (test_result := against.get(name))
        ]
        test_names = join_messages(
            "; ",
            dict.fromkeys(
                join_messages(", ", map(Message, test_result["test"].split(", "))) for test_result in against.values()
            ),
        )
        note = Message(
            "Two-sided test: {test_names}. The verdict follows p after Holm's correction for {count} tests; "
            "the interval is not corrected. Percentages say how PSO differs from the contender.",
            test_names=test_names,
            count=len(rows),
        )
        tables.append(TextTable(Message("Did PSO help?"), header, rows, 2, note=note))
    if shuffled := comparison.get("shuffled"):
        rows = [
            [target, *(format_metric("r2", r2) for r2 in r2_values.values())] for target, r2_values in shuffled.items()
        ]
        note = Message("Shuffled test rows have their neighbours in the training rows. Report the chronological R².")
        header = [Message("Target"), Message("Chronological R²"), Message("Shuffled R²"), Message("Optimism")]
        tables.append(TextTable(Message("Optimism of a shuffled split"), header, rows, note=note))
    return tables


def format_percent_change(change: float | None) -> str:
    """Format a relative change as a percentage, with one decimal if it is near 0% or -100%."""
    if change is None:
        return "–"
    return f"{change:+z.1%}" if abs(change) < 0.1 or change < -0.9 else f"{change:+,.0%}"


def _format_mean_and_sd(key: str, moments: Document) -> str:
    mean = format_metric(key, moments["mean"])
    sd = moments["sd"]
    if sd is None:
        return mean
    return f"{mean} ± " + (format_number(sd, 2) if "e" in mean else f"{sd:,.{len(mean.partition('.')[2])}f}")
