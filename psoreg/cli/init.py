"""`psoreg init`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from psoreg.cli.options import Settings
from psoreg.cli.terminal import create_console, quote_argument, warn
from psoreg.errors import UsageError
from psoreg.formatting import format_list

if TYPE_CHECKING:
    from psoreg.config.plan import Plan
    from psoreg.pipeline.dataset import Dataset

_MAX_SHOWN_COLUMN_COUNT = 40


def init(
    file: Annotated[Path, Argument(metavar="FILE", help="A CSV, text, Excel, ods or MAT file.")],
    target: Annotated[
        list[str] | None,
        Option("--target", metavar="COL", help="What to predict: a name or a number. Default: the last column."),
    ] = None,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="CONFIG", help="Default: the file's name with .yaml, here.")
    ] = None,
    settings: Settings = None,
    force: Annotated[bool, Option("--force", help="Replace CONFIG if it exists.")] = False,
) -> None:
    """Show how a file is read, and write a commented config for it."""
    from psoreg.config import load_config, parse_settings
    from psoreg.config.overrides import check_key_not_set
    from psoreg.files.loader import load_records
    from psoreg.files.read_options import AmbiguousDataError
    from psoreg.store.files import check_output_path, write_text
    from psoreg.training.prepare import prepare_dataset
    from psoreg.workflows.init import find_future_inputs, generate_config

    output = output or Path(f"{file.stem}.yaml")
    check_output_path(output, [file])
    overrides = parse_settings(settings or [])
    check_key_not_set("data.path", overrides, "FILE")
    explicit_settings: dict[str, Any] = {"data.path": file} | overrides
    if target:
        check_key_not_set("data.target", overrides, "--target")
        explicit_settings["data.target"] = [int(column) if column.isdecimal() else column for column in target]
    while True:
        config = load_config({}, explicit_settings)
        try:
            plan, dataset = prepare_dataset(config, load_records(config.data), searches_inputs=False)
            break
        except (
            AmbiguousDataError
        ) as ambiguity:  # the most likely settings suffice, since the user sees their result next
            if ambiguity.suggested_settings.keys() <= explicit_settings.keys():
                raise
            explicit_settings |= ambiguity.suggested_settings
            assignments = " and ".join(f"{key} to {value}" for key, value in ambiguity.suggested_settings.items())
            warn(f"{ambiguity} The config now sets {assignments}.")
    _show_overview(plan, dataset)
    _show_task_options(plan, dataset)
    # If the target is only delayed, treating these columns as known ahead would leak future values into the score.
    if future_columns := find_future_inputs(dataset):
        warn(
            f"The last rows have no target, but do have {format_list(future_columns)}. "
            "If those are plans for the rows to "
            "forecast, list them in data.known_ahead; otherwise the forecast begins after the last row."
        )
    config_text = generate_config(plan, dataset, output, explicit_settings)
    if output.is_file() and not force and output.read_text("utf-8", "replace") != config_text:
        raise UsageError(f"{output} exists, and may hold your changes. Give another name with -o, or add --force.")
    write_text(output, config_text)
    create_console().print(f"\nWrote {output}. Next: psoreg run {quote_argument(output)}", soft_wrap=True)


def _show_overview(plan: "Plan", dataset: "Dataset") -> None:
    from psoreg.cli.summary import show_facts, show_table
    from psoreg.evaluation.data_summary import summarize_data
    from psoreg.report.tables import TextTable
    from psoreg.workflows.init import summarize_columns

    facts = [("Task", dataset.pipeline.task), *summarize_data(plan, dataset)]
    show_facts(create_console(), [(label, sentence) for label, sentence in facts if label != "Inputs"])
    rows = summarize_columns(dataset)
    note = f"And {len(rows) - _MAX_SHOWN_COLUMN_COUNT:,} more." if len(rows) > _MAX_SHOWN_COLUMN_COUNT else ""
    show_table(
        create_console(),
        TextTable("Columns", ["column", "role", "values", "empty"], rows[:_MAX_SHOWN_COLUMN_COUNT], 3, note=note),
    )


def _show_task_options(plan: "Plan", dataset: "Dataset") -> None:
    from psoreg.workflows.task_options import list_task_options

    console = create_console()
    if options := list_task_options(plan, dataset):
        console.print("\nTasks that fit this file; * is the chosen one. For another, run init with its options.")
    for option in options:
        arguments = " ".join(f"--set {key}={str(value).lower()}" for key, value in option.settings.items())
        label = f"{option.name}: {option.description}"
        console.print(f"{'*' if option.is_selected else ' '} {label:<43} {arguments}", soft_wrap=True)
