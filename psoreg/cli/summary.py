"""What the commands print when they are done: facts, tables and findings."""

import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from psoreg.cli import terminal
from psoreg.cli.terminal import replace_control_characters, warn
from psoreg.report.comparison_tables import build_score_tables, build_verdict_tables
from psoreg.report.effects_table import build_effects_table
from psoreg.report.solution_table import build_solution_table
from psoreg.report.tables import (
    Document,
    TextTable,
    build_accuracy_tables,
    build_breakdown_tables,
    build_importance_table,
    describe_cost,
    describe_selected_model,
)
from psoreg.store.files import to_json


def print_result(
    document: Document,
    output_directory: Path,
    show_summary: Callable[[Document, Path, Console], None],
    quiet: bool,
    as_json: bool,
) -> None:
    """Print the JSON document or the summary, and then the warnings, unless the terminal has just shown them."""
    if as_json:
        print(to_json({**document, "run_dir": str(output_directory.absolute())}), end="")
    elif not quiet:
        show_summary(document, output_directory, terminal.create_console())
        if sys.stdout.isatty() and sys.stderr.isatty():
            return
    print_warnings(document["findings"])


def print_warnings(findings: Iterable[Document]) -> None:
    for finding in findings:
        if finding["level"] == "warning":
            warn(replace_control_characters(f"{finding['message']} {finding['advice']} [{finding['code']}]"))


def show_run(metrics: Document, run_dir: Path, console: Console) -> None:
    outcome = {
        "Task": metrics["task"],
        "Chosen": describe_selected_model(metrics),
        "Cost": describe_cost(metrics["cost"]),
    }
    show_facts(console, [*metrics["data"], *outcome.items()])
    for table in build_accuracy_tables(metrics):
        show_table(console, table)
    for table in build_breakdown_tables(metrics):
        show_table(console, table.truncate_rows(12))
    if len((importance := build_importance_table(metrics)).rows) > 1:
        show_table(console, importance.truncate_rows(5))
    if (effects := build_effects_table(metrics)).rows:
        show_table(console, effects.truncate_rows(8))
    show_findings(console, metrics["findings"])
    show_ending(console, metrics["verdict"], f"Run folder: {run_dir}")


def show_comparison(comparison: Document, output_directory: Path, console: Console) -> None:
    facts = [
        ("Task", comparison["task"]),
        ("Method", comparison["method"]),
        ("Cost", describe_cost(comparison["cost"])),
    ]
    show_facts(console, facts)
    for table in [*build_score_tables(comparison), *build_verdict_tables(comparison)]:
        show_table(console, table)
    show_findings(console, comparison["findings"])
    show_ending(console, comparison["summary"], f"Comparison folder: {output_directory}")


def show_solution(solution: Document, console: Console) -> None:
    show_table(console, build_solution_table(solution))
    console.print()
    for note in solution["notes"]:
        show_line(console, note)


def show_findings(console: Console, findings: Sequence[Document]) -> None:
    if findings:
        console.print()
        show_facts(
            console,
            [
                (f"{finding['level']}: {finding['code']}", f"{finding['message']} {finding['advice']}")
                for finding in findings
            ],
        )


def show_facts(console: Console, facts: Sequence[tuple[str, str]]) -> None:
    if not console.is_terminal:
        width = max(len(label) for label, _ in facts)
        for label, sentence in facts:
            show_line(console, f"{label:{width}}  {sentence}")
        return
    grid = RichTable.grid(padding=(0, 2))
    grid.add_column(no_wrap=True)
    grid.add_column(overflow="fold")
    for label, sentence in facts:
        grid.add_row(_make_text(label, "yellow" if label.startswith("warning") else "cyan"), _make_text(sentence))
    console.print(grid)


def show_table(console: Console, table: TextTable) -> None:
    console.print()
    show_line(console, table.title, "bold cyan")
    groups_by_gap = {gap: _split_columns(table, console.width, gap) for gap in (2, 1)}
    gap = min(groups_by_gap, key=lambda gap: len(groups_by_gap[gap]))
    for columns in groups_by_gap[gap]:
        rich_table = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 0, 0, gap - 1))
        for column_index in columns:
            rich_table.add_column(
                _make_text(table.header[column_index]),
                justify="left" if column_index < table.text_column_count else "right",
                overflow="fold",
            )
        for index, row in enumerate(table.rows):
            rich_table.add_row(
                *(_make_text(row[column_index]) for column_index in columns),
                style="bold" if index in table.bold_row_indices else None,
            )
        console.print(rich_table)
    if table.note:
        show_line(console, table.note, "dim")


def _split_columns(table: TextTable, max_width: int, gap: int) -> list[list[int]]:
    """Group the column indices into tables that fit `max_width` without wrapping. Each repeats the label columns."""
    widths = [max(map(cell_len, column)) + gap for column in zip(table.header, *table.rows, strict=True)]
    label_indices = list(range(table.text_column_count))
    column_groups = [[*label_indices, table.text_column_count]]
    for column in range(table.text_column_count + 1, len(widths)):
        if sum(widths[column_index] for column_index in [*column_groups[-1], column]) - gap > max_width:
            column_groups.append([*label_indices])
        column_groups[-1].append(column)
    return column_groups


def show_ending(console: Console, sentences: Iterable[str], directory_line: str) -> None:
    console.print()
    for sentence in sentences:
        show_line(console, sentence, "bold")
    console.print(_make_text(directory_line), soft_wrap=True)  # unwrapped, so that the path can be copied


def show_line(console: Console, text: str, style: str = "") -> None:
    """In a file or a pipe a sentence stays on one line, for grep."""
    console.print(_make_text(text, style), soft_wrap=not console.is_terminal)


def _make_text(text: str, style: str = "") -> Text:
    return Text(replace_control_characters(text), style)
