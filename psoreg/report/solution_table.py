"""The result of `psoreg optimize` as a table."""

import math

from psoreg.formatting import format_list, format_number
from psoreg.report.tables import Document, TextTable

_MAX_FIXED_INPUT_COUNT = 20


def build_solution_table(result: Document) -> TextTable:
    """Return a column for the present inputs, the best, and each alternative; or a row for each point of a front."""
    if len(result.get("front", ())) > 1:
        return _build_front_table(result)
    present = result["present"]
    varied_inputs = result["varied"]
    solutions = [present, result, *result["alternatives"]]
    header = ["", "Present" if present["source"] else "Typical", "Best"]
    header += [f"Alternative {rank}" for rank in range(1, len(solutions) - 1)]
    responses = [*result["responses"], *result["derived"]]
    fixed_inputs = [name for name in result["inputs"] if name not in {*varied_inputs, *responses}]
    rows = [
        [
            name
            + " (held)" * (name in fixed_inputs)
            + " (responds)" * (name in result["responses"])
            + " (derived)" * (name in result["derived"]),
            *_format_aligned([solution["inputs"][name] for solution in solutions]),
        ]
        for name in [*varied_inputs, *responses, *fixed_inputs[:_MAX_FIXED_INPUT_COUNT]]
    ]
    bold_row_indices = []
    for target in result["predicted"]:
        predictions = [solution["predicted"][target] for solution in solutions]
        bold_row_indices += [len(rows)] * any(goal["target"] == target for goal in result["goals"])
        rows.append([f"{target}, predicted", *_format_aligned([prediction["pred"] for prediction in predictions])])
        if predictions[1]["lo"] is not None:
            lower_bounds = _format_aligned([prediction["lo"] for prediction in predictions])
            upper_bounds = _format_aligned([prediction["hi"] for prediction in predictions])
            rows.append([f"  {result['level'] * 100:g}% interval", *map("{} to {}".format, lower_bounds, upper_bounds)])
    note = f"Present: {present['source']}." if present["source"] else "Typical: each input's median in training."
    if len(fixed_inputs) > _MAX_FIXED_INPUT_COUNT:
        note += f" {len(fixed_inputs) - _MAX_FIXED_INPUT_COUNT:,} more inputs are held."
    return TextTable(f"The inputs for {_describe_goals(result)}", header, rows, 1, tuple(bold_row_indices), note)


def _build_front_table(result: Document) -> TextTable:
    present = result["present"]
    solutions = [present, *result["front"]]
    compromise_index = [solution["inputs"] for solution in result["front"]].index(result["inputs"]) + 1
    labels = ["Present" if present["source"] else "Typical", *map(str, range(1, len(solutions)))]
    labels[compromise_index] += " (compromise)"
    columns = {target: [each["predicted"][target]["pred"] for each in solutions] for target in result["predicted"]}
    columns |= {name: [each["inputs"][name] for each in solutions] for name in result["varied"] + result["responses"]}
    rows = [list(row) for row in zip(labels, *map(_format_aligned, columns.values()), strict=True)]
    note = "At each point, no goal can improve unless another gets worse. --json and -o also give the intervals."
    title = f"The Pareto front for {_describe_goals(result)}"
    return TextTable(title, ["Point", *columns], rows, 1, (compromise_index,), note)


def _describe_goals(result: Document) -> str:
    return format_list([f"the {goal['goal']} {goal['target']}" for goal in result["goals"]])


def _format_aligned(values: list) -> list[str]:
    """Format `values` with equal decimals: four significant digits, or more if needed to distinguish them."""
    if not all(isinstance(value, float) for value in values):
        return list(map(format_number, values))
    magnitude = max(map(abs, values))
    value_range = max(values) - min(values)
    if not 1e-6 < magnitude < 1e12:
        return list(map(format_number, values))
    scale = min(magnitude, max(10 * value_range, magnitude / 100)) if value_range else magnitude
    decimals = max(0, 3 - math.floor(math.log10(scale)))
    if not any(value % 1 for value in values):
        decimals = 0
    return [f"{value:z.{decimals}f}" for value in values]
