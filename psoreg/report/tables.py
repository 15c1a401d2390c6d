"""The tables of a run, made from its metrics. The terminal and the page show the same ones."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from psoreg.formatting import format_count, format_list, format_number, format_r2
from psoreg.messages import Message, join_messages

Document = Mapping[str, Any]

METRIC_HEADINGS = {
    "r2": "R²",
    "rmse": "RMSE",
    "mae": "MAE",
    "mape": "MAPE %",
    "mbe": "MBE",
    "rpd": "RPD",
    "accuracy": Message("Accuracy"),
    "log_loss": Message("Log loss"),
}
PART_LABELS = {"train": "training rows", "validation": "validation rows", "test": "test rows"}
PAST_SUFFIX = " (past)"
"""The suffix of a target's name where it is used as an input."""
_BINARY_METRICS = ["accuracy", "log_loss", "r2", "rmse"]
_REGRESSION_METRICS = ["r2", "rmse", "mae", "mape", "mbe", "rpd"]


@dataclass(frozen=True, slots=True)
class TextTable:
    title: str
    header: Sequence[str]
    rows: list[list[str]]
    text_column_count: int = 1
    """The number of leading columns that hold text."""
    bold_row_indices: tuple[int, ...] = ()
    """The indices of the rows shown in bold."""
    note: str = ""

    def truncate_rows(self, max_row_count: int) -> "TextTable":
        """Return the first `max_row_count` rows, with a note if any were dropped."""
        if len(self.rows) <= max_row_count:
            return self
        note = Message(
            "The first {max_row_count} of {count:,}; metrics.json has all.",
            max_row_count=max_row_count,
            count=len(self.rows),
        )
        return replace(self, rows=self.rows[:max_row_count], note=join_messages(" ", [note, self.note]))


def format_metric(key: str, value: float | None) -> str:
    """Format one metric."""
    if key in ("r2", "accuracy") and value is not None:
        return format_r2(value)
    return f"{value:#.4g}".rstrip(".") if isinstance(value, float) and 0 < abs(value) < 1000 else format_number(value)


def get_setting_heading(key: str) -> str:
    """Return the short name of a setting."""
    return "window" if key == "window.length" else key.rpartition(".")[2]


def get_displayed_metrics(scores: Document) -> list[str]:
    return _BINARY_METRICS if "accuracy" in scores else _REGRESSION_METRICS


def build_accuracy_tables(run: Document) -> list[TextTable]:
    """Return a table for each target: the model on each part of the rows, then the baselines."""
    held_out_part = run["scored_on"]
    tables = []
    for target, train_scores in run["metrics"]["train"].items():
        entries = [("model", part, scores[target]) for part, scores in run["metrics"].items() if scores]
        bold_row_index = len(entries) - 1
        entries += [(name, held_out_part, scores[target]) for name, scores in run["baselines"].items()]
        keys = get_displayed_metrics(train_scores)
        rows = [
            [Message(name), Message(part), *(format_metric(key, scores[key]) for key in ["n", *keys])]
            for name, part, scores in entries
        ]
        header = ["", Message("Rows"), Message("n"), *(METRIC_HEADINGS[key] for key in keys)]
        note = join_messages(" ", _generate_notes(run, target, "mape" in keys))
        tables.append(TextTable(target, header, rows, 2, (bold_row_index,), note))
    return tables


def build_breakdown_tables(run: Document) -> list[TextTable]:
    """Return the held-out metrics of each step, group and file, where there are several."""
    tables = []
    for kind in ("step", "group", "file"):
        parts = run.get(f"by_{kind}", {})
        for target in run["metrics"]["train"] if parts else ():
            keys = ["n", *get_displayed_metrics(run["metrics"]["train"][target])[:3]]
            baseline_names = [name for name in run["baselines"] if name != "mean"]
            header = [
                Message(kind.capitalize()),
                *(METRIC_HEADINGS.get(key) or Message(key) for key in keys),
                *(
                    Message("{metric}, {baseline}", metric="RMSE", baseline=Message(baseline))
                    for baseline in baseline_names
                ),
            ]
            cells = [("model", key) for key in keys] + [(baseline, "rmse") for baseline in baseline_names]
            rows = [
                [label, *(format_metric(key, part[name][target][key]) for name, key in cells)]
                for label, part in parts.items()
            ]
            tables.append(
                TextTable(
                    Message(
                        "{target}, {part} rows by {kind}",
                        target=target,
                        part=Message(run["scored_on"]),
                        kind=Message(kind),
                    ),
                    header,
                    rows,
                )
            )
    return tables


def build_importance_table(run: Document) -> TextTable:
    importance = run["importance"]
    targets = list(run["metrics"]["train"])
    rows = [
        [
            Message("{name} (past)", name=name) if name in targets else name,
            *("–" if drops[target] is None else f"{drops[target]:z.4f}" for target in targets),
        ]
        for name, drops in importance["r2_drop"].items()
    ]
    header = [
        Message("Input"),
        *(
            Message("R² lost, {target}", target=target) if len(targets) > 1 else Message("R² lost")
            for target in targets
        ),
    ]
    return TextTable(Message("Permutation importance"), header, rows, note=importance["method"])


def describe_selected_model(run: Document) -> str:
    ensemble = run["ensemble"]
    correction = Message(", corrected as measurements arrive (window.adapt)") if ensemble["adapts"] else ""
    if weights := [f"{weight:.0%}" for weight in ensemble.get("direct_weights", {}).values()]:
        correction = Message(
            ", and a direct network with an ensemble weight of {weights} (window.direct)", weights=format_list(weights)
        )
    if not ensemble["networks"]:
        return Message(
            "Ridge regression alone{correction}: no network did better on the validation rows.", correction=correction
        )
    networks = format_count(ensemble["networks"], "Elman network" if ensemble["type"] == "elman" else "BP network")
    if ensemble["bands"] > 1:
        networks = Message("{networks} for {bands} wavelet bands", networks=networks, bands=ensemble["bands"])
    if ensemble["linear_path"]:
        networks = Message("{networks} and a linear path", networks=networks)
    if settings := join_messages(", ", (f"{key}={format_number(value, 3)}" for key, value in run["selected"].items())):
        return Message(
            "{networks}{correction}. The best candidate has {settings}.",
            networks=networks,
            correction=correction,
            settings=settings,
        )
    return Message("{networks}{correction}.", networks=networks, correction=correction)


def describe_baselines(run: Document, may_adapt: bool) -> str:
    definitions = {
        "mean": Message("the training rows' mean"),
        "persistence": Message("persistence (the newest value that the model may use)"),
        "seasonal": Message("seasonal (the newest seasonal period, repeated)"),
        "ridge": Message("ridge regression on the same inputs"),
    }
    baselines = format_list([text for name, text in definitions.items() if name in run["baselines"]])
    if may_adapt:
        return Message(
            "The baselines are {baselines}, which arriving measurements may correct too.", baselines=baselines
        )
    return Message("The baselines are {baselines}.", baselines=baselines)


def describe_cost(cost: Document) -> str:
    trainings = format_count(cost["trainings"], "training")
    epochs = format_count(cost["epochs"], "epoch")
    return (
        Message(
            "{trainings} and {epochs} in {seconds:,.1f} s.", trainings=trainings, epochs=epochs, seconds=cost["seconds"]
        )
        if "seconds" in cost
        else Message("{trainings} and {epochs}.", trainings=trainings, epochs=epochs)
    )


def _generate_notes(run: Document, target: str, with_mape: bool) -> Iterable[str]:
    scores = run["metrics"][run["scored_on"]][target]
    if widths := [width for width in run["interval"]["half_widths"][target] if width is not None]:
        width_range = join_messages(
            " to ", dict.fromkeys(f"±{format_number(width, 3)}" for width in (min(widths), max(widths)))
        )
        coverage_note = (
            Message(", and holds {coverage:.0%} of the test values", coverage=scores["coverage"])
            if scores.get("coverage") is not None
            else ""
        )
        yield Message(
            "The {level:g}% interval is {width_range} on average{coverage_note}.",
            level=run["interval"]["level"] * 100,
            width_range=width_range,
            coverage_note=coverage_note,
        )
    if with_mape and scores["mape_left_out"]:
        yield Message(
            "MAPE leaves out zero targets: {mape_left_out:,} in the {part} rows.",
            mape_left_out=scores["mape_left_out"],
            part=Message(run["scored_on"]),
        )
