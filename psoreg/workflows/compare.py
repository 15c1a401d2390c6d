"""`psoreg compare`, from a config to a finished comparison directory."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from psoreg.comparison import contender_builder, summary
from psoreg.comparison.columns import load_with_columns
from psoreg.comparison.contenders import (
    Contender,
    ContenderResult,
    fill_missing_folds,
    restrict_to_common_rows,
    run_contender,
    summarize_results,
    warm_up_workers,
)
from psoreg.comparison.rival_configs import load_rival_config
from psoreg.comparison.significance_tests import compare_with_rivals, compute_optimism, rank_variants
from psoreg.comparison.univariate import estimate_univariate_cost
from psoreg.config import Config, dump_config
from psoreg.errors import ConfigError, UsageError
from psoreg.evaluation.document import build_document_header
from psoreg.evaluation.findings.data import check_data
from psoreg.evaluation.metrics import to_strict_json
from psoreg.fitting.budget import STARTUP_SECONDS, CostEstimate, estimate_cost
from psoreg.fitting.search_log import Progress
from psoreg.report.comparison import write_comparison
from psoreg.report.comparison_tables import COLUMN_PREFIX, CONFIG_PREFIX
from psoreg.report.label import Labeler
from psoreg.report.notebook import render_comparison_summary
from psoreg.store.files import attribute_errors_to, to_json, to_plain_document, write_text
from psoreg.store.run_directories import CONFIG_FILE, create_run_directory
from psoreg.training.stage_selection import select_transforms
from psoreg.workers import Workers
from psoreg.workflows.report_check import check_report_settings
from psoreg.workflows.run import check_memory, get_versions, log_cost


@dataclass(frozen=True, slots=True)
class Comparison:
    folder: Path
    results: dict[str, Any] = field(repr=False)
    """The content of `comparison.json`."""

    def _repr_html_(self) -> str:
        return render_comparison_summary(self.results, self.folder)


def run_comparison(
    config: Config,
    workers: Workers,
    out: Path,
    *,
    frame: pd.DataFrame | None = None,
    rivals: Sequence[str] = (),
    repeats: int = 1,
    folds: int | None = None,
    vary: tuple[str, list[Any]] | None = None,
    shuffled: bool = False,
    log_message: Callable[[str], None] = lambda text: None,
    on_progress: Callable[[Progress], None] = lambda progress: None,
) -> Comparison:
    """Compare PSO with its rivals, or with `vary` the values of one key, and write a directory under `out`.

    `rivals` are the names of `--with`. `folds` defaults to 5, and with `vary` to 1, which is
    the split of `run`, if that has test rows.
    """
    start_time = time.monotonic()
    if repeats < 1 or (folds is not None and folds < 1):
        raise UsageError("--repeats and --folds must be 1 or more.")
    if vary and (shuffled or rivals):
        raise UsageError(f"{'--shuffled' if shuffled else '--with'} does not go with --vary. Make two comparisons.")
    check_report_settings(config.report)
    rivals = contender_builder.validate_rivals(config, rivals.split(",") if isinstance(rivals, str) else rivals)
    variant_configs = contender_builder.build_variant_configs(config, *vary) if vary else {}
    column_names = [name.removeprefix(COLUMN_PREFIX) for name in rivals if name.startswith(COLUMN_PREFIX)]
    records, columns = load_with_columns(config.data, column_names, frame)
    rival_configs = [
        load_rival_config(name, config, records, frame) for name in rivals if name.startswith(CONFIG_PREFIX)
    ]
    if vary:
        contender_builder.check_same_task(records, vary[0], variant_configs)
    default_folds = 1 if vary and config.split.test != 0 else 5
    splits = contender_builder.resolve_outer_folds(
        next(iter(variant_configs.values()), config), records, folds, default_folds
    )

    def generate_entries(
        transform_selector: contender_builder.TransformSelector,
    ) -> Iterator[Contender]:  # lazy, so that one fold is in memory at a time
        if shuffled:
            yield contender_builder.build_shuffled_contender(config, records, transform_selector)
        if vary:
            yield from contender_builder.generate_variants(
                records, splits, vary[0], variant_configs, transform_selector
            )
        else:
            yield from contender_builder.generate_contenders(
                config, records, splits, rivals, columns, transform_selector, rival_configs
            )

    planned_costs = []
    skipped = {}
    descriptions = {}
    for contender in generate_entries(contender_builder.skip_transform_selection):
        planned_costs.append((contender.name, _estimate_contender_cost(contender, workers)))
        descriptions[contender.name] = contender.describe()
        if contender.kind == "rival" and (skip_reason := contender.tuning.get_skip_reason()):
            skipped[contender.name] = skip_reason
    rivals = [name for name in rivals if name not in skipped]
    costs = [cost for name, cost in planned_costs if name not in skipped]
    seconds = repeats * sum(cost.seconds for cost in costs)
    total_cost = CostEstimate(
        repeats * sum(cost.trainings for cost in costs), STARTUP_SECONDS + seconds, max(cost.memory for cost in costs)
    )
    check_memory(total_cost, workers)
    directory = create_run_directory(out / config.name, prefix="compare-")
    write_text(directory / CONFIG_FILE, dump_config(config))
    log_cost(total_cost, workers, log_message)
    for name, skip_reason in skipped.items():
        log_message(summary.describe_skip_reason(name, skip_reason, Labeler()))

    results: dict[str, list[ContenderResult]] = {}
    time_fractions = np.array([cost.seconds for cost in costs]) / seconds
    for index, contender in enumerate(generate_entries(partial(select_transforms, workers=workers))):
        stage = f"Fold {contender.fold} of {len(splits)}, {contender.name}" if len(splits) > 1 else contender.name
        report_progress = partial(
            _report_progress, on_progress, stage, repeats * time_fractions[:index].sum(), time_fractions[index]
        )
        # Each fold has its own seeds: with one seed, all would try the same candidates and have correlated results.
        seeds = range(config.seed + contender.fold - 1, config.seed + repeats * len(splits), len(splits))
        if not index:
            warm_up_workers(contender.plan, contender.dataset.training, workers)
        try:
            results.setdefault(contender.name, []).extend(run_contender(contender, seeds, workers, report_progress))
        except ConfigError as error:
            raise ConfigError(f"{stage}: {error}") from None
    plan = contender.plan
    dataset = contender.dataset
    shuffled_results = results.pop("shuffled", [])
    empty_row_counts = {
        name: _count_test_rows(results["pso"]) - _count_test_rows(results[COLUMN_PREFIX + name]) for name in columns
    }
    results = restrict_to_common_rows(fill_missing_folds(results), with_validation=vary is not None)

    document = build_document_header(plan, dataset) | {
        "method": summary.describe_method(plan, len(splits), repeats, Labeler()),
        "folds": len(splits),
        "repeats": repeats,
        "contenders": {
            name: descriptions[name] | summarize_results(contender_results)
            for name, contender_results in results.items()
        },
        "skipped": skipped,
        "columns": {
            name: {"is_input": name in records.frame, "empty_rows": row_count}
            for name, row_count in empty_row_counts.items()
        },
        **(rank_variants(vary[0], results) if vary else compare_with_rivals(plan, dataset, results)),
        # Cross-validation averages over differences between folds, so drift is reported only for a single split.
        "findings": [
            asdict(finding)
            for finding in check_data(plan, dataset)
            if len(splits) == 1 or not finding.code.endswith("-drift")
        ],
        "versions": get_versions(),
    }
    if shuffled_results:
        document["shuffled"] = compute_optimism(shuffled_results, results["pso"])
    actual_costs = [
        summarize_results(contender_results)["cost"]
        for contender_results in [*results.values(), shuffled_results]
        if contender_results
    ]
    work_totals = {key: sum(cost[key] for cost in actual_costs) for key in ("trainings", "epochs")}
    document = to_strict_json(document | {"cost": work_totals | {"seconds": round(time.monotonic() - start_time, 2)}})
    for name, test_result in document.get("against", {}).items():
        test_result["sentence"] = summary.describe_difference(plan, document, name, Labeler())
    document["summary"] = summary.summarize_comparison(plan, document, Labeler())
    label = Labeler(plan.report.labels, plan.report.language)
    verdict = [
        summary.describe_method(plan, len(splits), repeats, label),
        *summary.summarize_comparison(plan, document, label),
    ]
    tests = {
        name: {(result.repeat, result.fold): result.test for result in contender_results}
        for name, contender_results in results.items()
    }
    fits = {
        name: [result.fit for result in contender_results if result.fit]
        for name, contender_results in results.items()
        if contender_results[0].fit
    }
    model = None if vary else results["pso"][-repeats].model  # of the last fold's first repeat
    with attribute_errors_to(directory):
        for remark in write_comparison(directory, document, verdict, plan, dataset, tests, fits, model):
            log_message(remark)
    write_text(directory / "comparison.json", to_json(document))
    return Comparison(directory, to_plain_document(document))


def _estimate_contender_cost(contender: Contender, workers: Workers) -> CostEstimate:
    """Return the cost without the start-up time, which all contenders share."""
    if contender.kind in ("baseline", "column"):
        return CostEstimate(0, 0, 0)
    if contender.kind == "univariate":
        return estimate_univariate_cost(contender.name, contender.dataset, workers.worker_count)
    if contender.kind == "rival":
        cost = contender.tuning.estimate_cost()
        busy_worker_count = min(workers.worker_count, len(contender.tuning.folds))
        return replace(cost, seconds=cost.seconds / busy_worker_count, memory=cost.memory * workers.worker_count)
    dataset = contender.dataset
    random = contender.kind == "random"
    cost = estimate_cost(contender.plan, dataset.training, len(dataset.records), workers.worker_count, random=random)
    return replace(cost, seconds=cost.seconds - STARTUP_SECONDS)


def _report_progress(
    on_progress: Callable[[Progress], None],
    stage: str,
    start_fraction: float,
    time_fraction: float,
    repeat: int,
    progress: Progress,
) -> None:
    on_progress(
        Progress(
            stage, start_fraction + time_fraction * (repeat - 1 + progress.completed_fraction), progress.best_fitness
        )
    )


def _count_test_rows(results: list[ContenderResult]) -> int:
    return sum(len(result.test.row_indices) for result in results if result.repeat == 1)
