"""One experiment, from a config to a finished run directory."""

import platform
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pandas as pd

from psoreg.config import Config
from psoreg.config.plan import Plan
from psoreg.errors import UsageError
from psoreg.evaluation.data_summary import summarize_data
from psoreg.evaluation.document import build_metrics_document
from psoreg.evaluation.evaluation import Evaluation, evaluate_model
from psoreg.files.loader import load_records
from psoreg.files.writer import write_table
from psoreg.fitting.budget import CostEstimate, estimate_cost
from psoreg.fitting.fit import fit_ensemble
from psoreg.fitting.search_log import Progress
from psoreg.formatting import format_count
from psoreg.model.model import Model
from psoreg.model.unidentified_gain import list_unidentified_gains
from psoreg.network.cache import is_cache_empty
from psoreg.pipeline.dataset import Dataset
from psoreg.store.experiment import check_name_ownership, delete_old_runs, get_origin, review_retraining
from psoreg.store.files import attribute_errors_to, to_plain_document, write_text
from psoreg.store.journal import open_run
from psoreg.store.model_file import save_model
from psoreg.store.profiles import build_profile
from psoreg.store.run_directories import CONFIG_FILE, MODEL_FILE, PREDICTIONS_FILE, describe_rejection
from psoreg.training.assembly import assemble_model, train_ridge
from psoreg.training.prepare import prepare_dataset
from psoreg.training.stage_selection import select_transforms
from psoreg.workers import Workers
from psoreg.workers.machine import get_available_memory
from psoreg.workflows.report_check import check_report_settings


@dataclass(frozen=True, slots=True)
class Run:
    """A finished run."""

    folder: Path
    metrics: dict[str, Any] = field(repr=False)
    """The content of `metrics.json`. Its `missed` and `held_back` say why the run is not served, if it is not."""
    model: Model = field(repr=False)

    @property
    def served(self) -> bool:
        """Whether the model became the live one."""
        return not describe_rejection(self.metrics)

    def _repr_html_(self) -> str:
        from psoreg.report.notebook import render_run_summary

        return render_run_summary(self.metrics, self.folder)


def run_experiment(
    config: Config,
    workers: Workers,
    out: Path,
    *,
    frame: pd.DataFrame | None = None,
    config_file: Path | None = None,
    resume: bool = False,
    accept: bool = False,
    keep: int | None = None,
    log_message: Callable[[str], None] = lambda text: None,
    on_progress: Callable[[Progress], None] = lambda progress: None,
) -> Run:
    """Search, train, evaluate, and write a run directory under `out`. `frame` replaces `data.path`."""
    if keep is not None and keep < 1:
        raise UsageError(f"--keep must be 1 or more, not {keep}.")
    check_report_settings(config.report)
    experiment_directory = out / config.name
    origin = get_origin(config, config_file, experiment_directory)
    if not accept:
        check_name_ownership(config, origin, experiment_directory)
    records = load_records(config.data, frame)
    plan, dataset = prepare_dataset(config, records)  # the split and the transforms
    cost = estimate_and_check_cost(plan, dataset, workers)
    run_identity = {"data": records.sha256, "settings": plan.config_yaml, "software": get_versions()}
    with open_run(experiment_directory, run_identity, resume) as (run, remark):

        def log_and_show(text: str) -> None:
            run.log_message(text)
            log_message(text)

        def report_progress(progress: Progress) -> None:
            on_progress(progress)
            import_module("psoreg.report.run")  # slow the first time, and this process now only waits for its workers

        if remark:
            log_and_show(remark)
        write_text(run.directory / CONFIG_FILE, plan.config_yaml)
        for label, sentence in summarize_data(plan, dataset):
            run.log_message(f"{label}: {sentence}")
        log_cost(cost, workers, log_and_show)
        dataset = select_transforms(plan, dataset, workers)
        fit_result = fit_ensemble(
            plan,
            dataset.training,
            workers,
            completed_rounds=run.rounds,
            record_round=run.record_round,
            on_progress=report_progress,
        )  # the swarm
        ridge = train_ridge(plan, dataset, workers)
        trained = assemble_model(plan, dataset, fit_result.ensemble, fit_result.out_of_fold, workers=workers)
        workers.release_memory()
        evaluation = evaluate_model(plan, dataset, fit_result, trained, ridge)
        metrics = build_metrics_document(evaluation)
        metrics["cost"]["seconds"] = round(run.elapsed_seconds, 2)
        finish_time = datetime.now(UTC).isoformat(timespec="milliseconds")
        metrics.update(versions=get_versions(), finished=finish_time, origin=origin)
        metrics["live_comparison"] = None
        hold_back_reasons = review_retraining(config, evaluation, metrics, experiment_directory, frame)
        metrics["held_back"] = [] if accept else hold_back_reasons
        if (comparison := metrics["live_comparison"]) and comparison["targets"] and not metrics["held_back"]:
            log_and_show(f"The new model was compared with the live one. {comparison['message']}")
        for finding in metrics["findings"]:
            run.log_message(f"{finding['level']}: {finding['message']}")
        if rejection := describe_rejection(metrics):
            run.log_message(f"The model {rejection}")
        model = evaluation.model.model_copy(update={"profile": build_profile(evaluation, metrics)})
        model = model.model_copy(update={"unidentified_gains": list_unidentified_gains(metrics["effects"])})
        with attribute_errors_to(run.directory):
            save_model(model, run.directory / MODEL_FILE)
            _write_results(run.directory, evaluation, metrics, log_and_show)
            run.mark_finished(metrics)
    if keep:
        delete_old_runs(experiment_directory, keep, [run.directory, *filter(None, [config_file]), *config.data.path])
    return Run(run.directory, to_plain_document(metrics), model)


def _write_results(
    directory: Path, evaluation: Evaluation, metrics: dict[str, Any], log_message: Callable[[str], None]
) -> None:
    from psoreg.report.run import write_report

    write_table(evaluation.fit.history, directory / "history.csv")
    write_table(evaluation.fit.trials, directory / "trials.csv")
    write_table(evaluation.build_prediction_table(), directory / PREDICTIONS_FILE)
    for remark in write_report(directory, evaluation, metrics):
        log_message(remark)


def preview_run(config: Config, workers: Workers) -> tuple[str, list[tuple[str, str]], CostEstimate]:
    """Check the config and the data, and return the task, the data summary and the cost estimate."""
    check_report_settings(config.report)
    plan, dataset = prepare_dataset(config, load_records(config.data), searches_inputs=False)
    return dataset.pipeline.task, summarize_data(plan, dataset), estimate_and_check_cost(plan, dataset, workers)


def estimate_and_check_cost(plan: Plan, dataset: Dataset, workers: Workers) -> CostEstimate:
    cost = estimate_cost(plan, dataset.training, len(dataset.records), workers.worker_count)
    check_memory(cost, workers)
    return cost


def get_versions() -> dict[str, str]:
    libraries = {name: version(name) for name in ("psoreg", "numpy", "scipy", "numba", "pandas")}
    return libraries | {"python": platform.python_version()}


def log_cost(cost: CostEstimate, workers: Workers, log_message: Callable[[str], None]) -> None:
    log_message(describe_cost(cost, workers.worker_count))
    if is_cache_empty():
        log_message("Compiling the network kernel first. This takes some seconds, once after each install.")


def describe_cost(cost: CostEstimate, worker_count: int) -> str:
    seconds = cost.seconds
    time_text = f"{max(seconds, 1):.0f} s" if seconds < 120 else f"{seconds / 60:,.0f} min"
    memory_text = f"{cost.memory / 1e9:,.1f} GB of memory"
    trainings_text = format_count(cost.trainings, "training")
    return f"At most {trainings_text}, {time_text} and {memory_text} on {format_count(worker_count, 'worker')}."


def check_memory(cost: CostEstimate, workers: Workers) -> None:
    """Refuse a job that needs more memory than is available."""
    required_bytes = cost.memory / workers.worker_count if workers.is_remote else cost.memory
    if required_bytes > (available_bytes := get_available_memory()):
        raise UsageError(
            f"This job needs up to {required_bytes / 1e9:,.1f} GB of memory, "
            f"and {available_bytes / 1e9:,.1f} GB are available. "
            "Lower --jobs, network.hidden, window.length or pso.swarm; lm and br need far more than lbfgs."
        )
