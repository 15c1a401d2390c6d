"""`psoreg backtest`, from a config to a finished backtest directory."""

import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from psoreg.config import Config, dump_config
from psoreg.config.plan import Plan, Task
from psoreg.errors import ConfigError, DataError, UsageError
from psoreg.evaluation import backtest
from psoreg.evaluation.document import build_document_header
from psoreg.evaluation.findings.data import check_data
from psoreg.evaluation.metrics import to_strict_json
from psoreg.evaluation.naive_errors import compute_naive_errors, get_mase_period
from psoreg.evaluation.origins import OriginSchedule, describe_origin, plan_origins
from psoreg.files.loader import load_records
from psoreg.files.writer import write_table
from psoreg.fitting.fit import fit_ensemble
from psoreg.fitting.search_log import Progress
from psoreg.pipeline.dataset import Dataset
from psoreg.planning.task import resolve_task
from psoreg.report.backtest import write_backtest_report
from psoreg.report.backtest_tables import describe_schedule, summarize_backtest
from psoreg.report.label import Labeler
from psoreg.report.notebook import render_backtest_summary
from psoreg.store.files import attribute_errors_to, to_json, to_plain_document, write_text
from psoreg.store.run_directories import CONFIG_FILE, PREDICTIONS_FILE, create_run_directory
from psoreg.training.assembly import assemble_model
from psoreg.training.prepare import prepare_dataset
from psoreg.training.stage_selection import select_transforms
from psoreg.workers import Workers
from psoreg.workflows.report_check import check_report_settings
from psoreg.workflows.run import estimate_and_check_cost, get_versions

_TRAIN_ON_ALL_ROWS: dict[str, Any] = {
    "split.mode": "chronological",
    "split.test": 0,
    "split.test_from": None,
    "split.test_groups": [],
    "data.test_path": [],
}
_SECONDS_PER_PASS = 0.1  # only divides the progress bar between training and forecasting


@dataclass(frozen=True, slots=True)
class Backtest:
    folder: Path
    results: dict[str, Any] = field(repr=False)
    """The content of `backtest.json`."""
    predictions: pd.DataFrame = field(repr=False)
    """The content of `predictions.csv`."""

    def _repr_html_(self) -> str:
        return render_backtest_summary(self.results, self.folder)


def run_backtest(
    config: Config,
    workers: Workers,
    out: Path,
    *,
    frame: pd.DataFrame | None = None,
    start: str | None = None,
    stride: int | None = None,
    refit: int = 0,
    isolate: bool = False,
    log_message: Callable[[str], None] = lambda text: None,
    on_progress: Callable[[Progress], None] = lambda progress: None,
) -> Backtest:
    """Forecast from `start` and then every `stride` rows, retrain every `refit` origins, and write under `out`.

    The data is cut for each fit, and the stages are causal. With `isolate` it is also cut at each origin.
    """
    start_time = time.monotonic()
    if (stride is not None and stride < 1) or refit < 0:
        raise UsageError("--stride must be 1 or more, and --refit 0 or more.")
    check_report_settings(config.report)
    records = load_records(config.data, frame)
    if start is not None:  # like split.test_from, it says that the rows are in order
        config = config.fill_defaults({"split.mode": "chronological"})
    task = resolve_task(config, records)
    _check_task(task)
    stride = stride or (task.window.steps if task.window else 1)
    schedule = plan_origins(records, task, start, stride)
    origins = schedule.origins
    origins_by_fit = _group_origins(schedule, refit)
    document: dict[str, Any] = {
        "start": describe_origin(records, origins[0][0]),
        "end": describe_origin(records, origins[-1][0]),
        "origins": len(origins),
        "stride": stride,
        "refit": refit,
        "metric": task.metric,
    }
    log_message(describe_schedule(document | {"fits": origins_by_fit}, Labeler()))

    blocks: list[backtest.ForecastBlock] = []
    references = []
    fits: list[dict[str, Any]] = []
    for index, fit_origins in enumerate(origins_by_fit):
        plan, dataset = _prepare_fit(config, schedule, fit_origins[0])
        cost = estimate_and_check_cost(plan, dataset, workers)
        if not index:
            directory = create_run_directory(out / config.name, prefix="backtest-")
            write_text(directory / CONFIG_FILE, dump_config(config))
            naive_errors = compute_naive_errors(dataset, records)
            document["mase_period"] = None if naive_errors is None else get_mase_period(dataset)
        # In one pass, a forecast would end at a later row that data.where excludes.
        passes = [[rows] for rows in fit_origins] if isolate or config.data.where else [fit_origins]
        split = cost.seconds / (cost.seconds + _SECONDS_PER_PASS * len(passes))
        report_progress = partial(_report_progress, on_progress, index, len(origins_by_fit))
        dataset = select_transforms(plan, dataset, workers)
        on_fit_progress = partial(report_progress, "Training", (0, split))
        fit_result = fit_ensemble(plan, dataset.training, workers, on_progress=on_fit_progress)
        model = assemble_model(plan, dataset, fit_result.ensemble, fit_result.out_of_fold, workers=workers).model

        model_records = backtest.prepare_records(model, records)
        for count, block in enumerate(workers.map(backtest.forecast_origins, (model, model_records), passes), 1):
            blocks.append(block)
            report_progress("Forecasting", (split, 1), Progress("", count / len(passes), None))
        references.append(backtest.compute_references(dataset, model, model_records, np.concatenate(fit_origins)))
        fits.append(
            {
                "origin": describe_origin(records, fit_origins[0][0]),
                "rows": len(dataset.source.records),
                "selected": fit_result.selected_settings,
                "trainings": fit_result.training_count,
                "epochs": fit_result.epoch_count,
            }
        )

    forecasts = backtest.collect_forecasts(blocks, references, model, naive_errors)
    table = backtest.concatenate_tables([block.table for block in blocks])
    if np.isnan(forecasts["model"].actual).all():
        reason = next(filter(None, table["note"]), "the predicted rows have no measured target")
        raise DataError(f"No forecast from {document['start']} on can be scored: {reason}. Change --start or --stride.")
    cost_totals = {key: sum(fit[key] for fit in fits) for key in ("trainings", "epochs")}
    document = to_strict_json(
        build_document_header(plan, dataset)
        | document
        | {
            "task": model.task,
            "fits": fits,
            "unpredicted": int(np.isnan(forecasts["model"].predicted).all(axis=(1, 2)).sum()),
            "interval": {"level": model.level},
            **backtest.compute_backtest_metrics(forecasts, records),
            "findings": [asdict(finding) for finding in check_data(plan, dataset)],
            "cost": cost_totals | {"seconds": round(time.monotonic() - start_time, 2)},
            "versions": get_versions(),
        }
    )
    document["summary"] = summarize_backtest(document, Labeler())
    with attribute_errors_to(directory):
        write_table(table, directory / PREDICTIONS_FILE)
        for remark in write_backtest_report(directory, document, plan, dataset, model_records, forecasts):
            log_message(remark)
    write_text(directory / "backtest.json", to_json(document))
    return Backtest(directory, to_plain_document(document), table)


def _check_task(task: Task) -> None:
    if task.is_simulation:
        raise UsageError(
            "A backtest forecasts from measured targets, and window.free_run simulates without them. "
            "Score the simulation with `psoreg run` or `psoreg compare`."
        )
    if not task.is_chronological:
        raise UsageError(
            "A backtest needs rows in time order, and this config's split is shuffled. "
            "Set split.mode to chronological, or cross-validate with `psoreg compare`."
        )


def _group_origins(schedule: OriginSchedule, refit: int) -> list[list[np.ndarray]]:
    """Return the origins that each fit serves. Series whose clocks differ by less than a step share an origin."""
    origin_numbers = pd.factorize(schedule.slots[[rows[0] for rows in schedule.origins]])[0]
    origins_by_fit: dict[int, list[np.ndarray]] = {}
    for number, rows in zip(origin_numbers, schedule.origins, strict=True):
        origins_by_fit.setdefault(number // refit if refit else 0, []).append(rows)
    return list(origins_by_fit.values())


def _prepare_fit(config: Config, schedule: OriginSchedule, origin_rows: np.ndarray) -> tuple[Plan, Dataset]:
    """Prepare what `psoreg run` with `split.test: 0` would have trained on at the origin."""
    known = schedule.get_training_records(origin_rows)
    origin = describe_origin(schedule.records, origin_rows[0])
    try:
        if not len(known):
            raise DataError("there are none. Give a later --start.")
        return prepare_dataset(config.replace_values(_TRAIN_ON_ALL_ROWS), known)
    except (ConfigError, DataError) as error:
        raise type(error)(f"Training on the rows before {origin} (--start): {error}") from None


def _report_progress(
    on_progress: Callable[[Progress], None],
    fit_index: int,
    fit_count: int,
    stage: str,
    span: tuple[float, float],
    progress: Progress,
) -> None:
    """`span` is the part of one fit's time that `stage` takes."""
    fraction = (fit_index + span[0] + (span[1] - span[0]) * progress.completed_fraction) / fit_count
    stage = f"Fit {fit_index + 1} of {fit_count}, {stage.lower()}" if fit_count > 1 else stage
    on_progress(Progress(stage, fraction, progress.best_fitness))
