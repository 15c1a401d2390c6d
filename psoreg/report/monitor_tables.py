"""The verdict and tables of `monitor`, shared by the terminal and the page."""

from psoreg.formatting import format_number
from psoreg.messages import Message
from psoreg.report.tables import Document, TextTable

_MAX_INPUT_COUNT = 12


def describe_health(document: Document) -> str:
    codes = {finding["code"] for finding in document["findings"]}
    if not document["healthy"]:
        return Message("The model has clearly declined.")
    if codes & {"few-values", "no-target", "no-promise"}:
        return Message("It cannot be told yet whether the model is still good.")
    return Message("The model shows no clear decline.")


def build_health_tables(document: Document) -> list[TextTable]:
    tables = []
    for name, periods in document["periods"].items():
        period_scores = [{"period": Message("Expected"), **document["expected"][name]}]
        period_scores += [
            {"period": Message("Since training"), **document["metrics"][name]},
            *(periods if len(periods) > 1 else []),
        ]
        rows = [
            [
                scores["period"],
                *(format_number(scores[key], 3) for key in ("n", "rmse", "mbe")),
                _format_fraction(scores["coverage"]),
            ]
            for scores in period_scores
        ]
        header = ["", Message("Values"), "RMSE", Message("Bias"), Message("Coverage")]
        tables.append(TextTable(Message("Errors of {name}", name=name), header, rows, bold_row_indices=(0, 1)))
    inputs = sorted(document["inputs"].items(), key=lambda item: -abs(item[1]["shift"] or 0))
    rows = []
    for name, drift in inputs:
        shift = drift["shift"] and round(drift["shift"], 1) + 0  # + 0 turns -0 into 0
        statistics = (drift["training"], drift["now"], shift)
        rows.append(
            [name, *map(format_number, statistics), _format_fraction(drift["outside"]), format_number(drift["drifted"])]
        )
    header = [
        Message("Input"),
        Message("Training mean"),
        Message("Newest mean"),
        Message("Shift in SDs"),
        Message("Out of range"),
        Message("Drifted"),
    ]
    note = (
        Message("The {count} that moved most; --json has all.", count=_MAX_INPUT_COUNT)
        if len(rows) > _MAX_INPUT_COUNT
        else ""
    )
    if rows:
        tables.append(TextTable(Message("The inputs' newest values"), header, rows[:_MAX_INPUT_COUNT], note=note))
    return tables


def _format_fraction(fraction: float | None) -> str:
    return format_number(None) if fraction is None else f"{fraction:.0%}"
