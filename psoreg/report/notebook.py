"""The summary that a result shows in a notebook: an HTML fragment, which takes the notebook's own style."""

from pathlib import Path

from psoreg.report import backtest_tables, comparison_tables, tables
from psoreg.report.label import Labeler
from psoreg.report.page import render_template
from psoreg.report.tables import Document, TextTable
from psoreg.store.run_directories import describe_rejection


def render_run_summary(metrics: Document, directory: Path) -> str:
    sentences = [*metrics["verdict"], tables.describe_selected_model(metrics)]
    if rejection := describe_rejection(dict(metrics)):
        sentences.append(f"The model {rejection}")
    return _render_summary(metrics, directory, sentences, tables.build_accuracy_tables(metrics))


def render_comparison_summary(comparison: Document, directory: Path) -> str:
    summary_tables = comparison_tables.build_score_tables(comparison) + comparison_tables.build_verdict_tables(
        comparison
    )
    return _render_summary(comparison, directory, [comparison["method"], *comparison["summary"]], summary_tables)


def render_backtest_summary(document: Document, directory: Path) -> str:
    sentences = [backtest_tables.describe_schedule(document, Labeler()), *document["summary"]]
    return _render_summary(document, directory, sentences, backtest_tables.build_total_tables(document, Labeler()))


def _render_summary(document: Document, directory: Path, sentences: list[str], summary_tables: list[TextTable]) -> str:
    return render_template(
        "notebook.html", document=document, report=directory / "report.html", sentences=sentences, tables=summary_tables
    )
