"""Plots that overlay the contenders of a comparison."""

from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from psoreg.evaluation.forecasts import Forecasts
from psoreg.model.fit_result import FitResult
from psoreg.pipeline.dataset import Dataset
from psoreg.report.comparison_tables import get_display_name, get_ranking
from psoreg.report.figure import (
    BLACK,
    BLUE,
    GREEN,
    GREY,
    ORANGE,
    PINK,
    add_legend,
    create_panel_grid,
    limit_x_ticks,
    set_log_scale_if_wide,
)
from psoreg.report.fit_plots import (
    MAX_TARGET_COUNT,
    build_x_axis,
    format_panel_title,
    format_x_title,
    get_plot_order,
    insert_gap_breaks,
    select_panels,
)
from psoreg.report.label import Labeler
from psoreg.report.search_plots import compute_running_best, format_loss_title, label_search_axes, list_stages
from psoreg.report.tables import Document

_COLORS = [ORANGE, GREEN, PINK, "#E69F00", "#56B4E9", "#7B3294", "#8C6D31", "#666666"]
_LINE_STYLES = ["--", "-.", ":"]
_MARKERS = "s^Dv<>pPXh*d"
_SERIES_ROW_COUNT = 120
_TABLE_ROW_COUNT = 50
_PREFERRED_OVERLAY_COUNT = 5
_CONTROL_NAMES = ("random-search", "ridge", "seasonal", "persistence", "mean")
"""The contenders that take part unasked, besides PSO and the plain network."""


@dataclass(frozen=True, slots=True, eq=False)
class ComparisonPlotData:
    """The inputs of all comparison plots."""

    comparison: Document
    dataset: Dataset
    test_forecasts: dict[str, Forecasts]
    """Each contender's test rows of all folds, in the first repeat."""
    fits: dict[str, list[FitResult]]

    @property
    def ranking(self) -> list[str]:
        return get_ranking(self.comparison)

    @property
    def model_names(self) -> list[str]:
        """The ranking without the mean baseline, whose error would dominate the axis and which has no correlation."""
        return [name for name in self.ranking if name != "mean"]

    def select_overlaid(self, names: Any) -> list[str]:
        """Return the `names` to overlay: PSO, the plain network and every rival, then the best controls that fit."""
        ranked_names = [name for name in dict.fromkeys(["pso", "plain", *self.model_names]) if name in names]
        required_names = [name for name in ranked_names if name not in _CONTROL_NAMES]
        controls = [name for name in ranked_names if name in _CONTROL_NAMES]
        return required_names + controls[: max(0, _PREFERRED_OVERLAY_COUNT - len(required_names))]

    def get_style(self, name: str, label: Labeler) -> dict[str, Any]:
        """Return a contender's style, equal in all plots. Line styles and markers also work in grayscale."""
        label_option = {"label": get_display_name(self.comparison, name, label, short=True)}
        style_order = dict.fromkeys([*self.select_overlaid(self.test_forecasts), *self.fits, *self.test_forecasts])
        style_index = list(style_order).index(name) - 1
        if style_index < 0:
            return label_option | {"color": BLUE, "linestyle": "-", "marker": "o", "zorder": 3}
        style_cycles = {"color": _COLORS, "linestyle": _LINE_STYLES, "marker": _MARKERS}
        return label_option | {key: values[style_index % len(values)] for key, values in style_cycles.items()}

    def list_targets(self) -> list[tuple[int, str]]:
        reference = next(iter(self.test_forecasts.values()))
        return [
            (target_index, name)
            for target_index, name in enumerate(reference.targets)
            if reference.get_measured_mask(target_index).any()
        ][:MAX_TARGET_COUNT]

    def get_value_pairs(self, name: str, target_index: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the measured and the predicted values of all steps."""
        actual = self.test_forecasts[name].actual[..., target_index]
        predicted = self.test_forecasts[name].predicted[..., target_index]
        return actual[~np.isnan(actual)], predicted[~np.isnan(actual)]


def plot_overlay(plot_data: ComparisonPlotData, show_errors: bool, label: Labeler) -> Figure:
    """Plot predictions or errors of only the last test rows, so that the contenders stay distinguishable."""
    reference = next(iter(plot_data.test_forecasts.values()))
    dataset = plot_data.dataset
    row_count = _SERIES_ROW_COUNT if dataset.is_series else _TABLE_ROW_COUNT
    outputs = select_panels(reference)
    # Many contenders are divided among panels, each of which repeats the first for reference.
    first_name, *other_names = plot_data.select_overlaid(plot_data.test_forecasts)
    group_count = max(1, min(-(-len(other_names) // _PREFERRED_OVERLAY_COUNT), MAX_TARGET_COUNT // len(outputs)))
    views = list(product(outputs, (other_names[index::group_count] for index in range(group_count))))
    figure, panels = create_panel_grid(
        len(views), height=2.3 if len(views) == 1 else 1.5, top=0.5 if show_errors else 0.4
    )
    for panel, ((step, target), names) in zip(panels, views, strict=True):
        row_indices, actual, _ = reference.get_observed_pairs(step, target)
        last_rows = get_plot_order(dataset, row_indices)[-row_count:]
        x, x_title = build_x_axis(dataset, row_indices[last_rows], label)
        all_indices = np.arange(len(x))
        marker_spacing = 1 + len(x) // 51 * 5
        if show_errors:
            panel.axhline(0, color=BLACK, linewidth=0.6)
        else:
            panel.plot(
                *insert_gap_breaks(x, all_indices, actual[last_rows]),
                "o-",
                color=BLACK,
                markersize=2,
                label=label.translate("Measured"),
            )
        for name in (first_name, *names):
            predicted = plot_data.test_forecasts[name].get_observed_pairs(step, target)[2]
            y = (predicted - actual if show_errors else predicted)[last_rows]
            style = plot_data.get_style(name, label)
            panel.plot(
                *insert_gap_breaks(x, all_indices, y), **style, linewidth=0.9, markersize=2.5, markevery=marker_spacing
            )
        title = format_panel_title(reference, step, target, label)
        panel.set_xlabel(format_x_title(x_title, "test", label, len(x) if len(x) < len(row_indices) else 0))
        panel.set_ylabel(label.translate("Predicted − measured") if show_errors else title)
        panel.set_title(title if show_errors else "", loc="center")
        if x.dtype.kind == "i":
            limit_x_ticks(panel, 8, integer_ticks=True)
    add_legend(figure, panels)
    return figure


def plot_loss(plot_data: ComparisonPlotData, label: Labeler) -> Figure:
    figure, panels = create_panel_grid(2, 2, height=2.2, top=0.5)
    titles = {"train": label.translate("Training, with any weight decay"), "validation": label.translate("Validation")}
    for panel, (part, title) in zip(panels, titles.items(), strict=True):
        for name in plot_data.select_overlaid(plot_data.fits):
            curve = plot_data.fits[name][0].learning_curve
            if len(finite_epochs := curve[np.isfinite(curve[part].to_numpy(float))]):
                panel.plot(
                    finite_epochs["epoch"], finite_epochs[part], **plot_data.get_style(name, label), markevery=0.3
                )
        set_log_scale_if_wide(panel, [y for line in panel.lines for y in np.asarray(line.get_ydata())])
        y_title = format_loss_title(next(iter(plot_data.fits.values()))[0], label)
        panel.set(title=title, xlabel=label.translate("Epoch"), ylabel=y_title)
        limit_x_ticks(panel, 6, integer_ticks=True)
    add_legend(figure, panels)
    return figure


def compute_mean_curves(fits: dict[str, list[FitResult]]) -> dict[str, dict[str, np.ndarray]]:
    """Return by stage and contender the best fitness after each candidate, as a mean over folds and repeats."""
    curves: dict[str, dict[str, np.ndarray]] = {}
    for name, fold_fits in fits.items():
        for stage in list_stages(fold_fits[0]):
            fold_curves = [compute_running_best(fit, stage) for fit in fold_fits]
            curves.setdefault(stage, {})[name] = np.mean(
                [curve[: min(map(len, fold_curves))] for curve in fold_curves], axis=0
            )
    return curves


def plot_convergence(plot_data: ComparisonPlotData, label: Labeler) -> Figure:
    curves = compute_mean_curves(plot_data.fits)
    figure, panels = create_panel_grid(len(curves), len(curves), height=2.6, top=0.5)
    for panel, (stage, stage_curves) in zip(panels, curves.items(), strict=True):
        for index, (name, curve) in enumerate(reversed(stage_curves.items())):
            # The first iteration is the same for all, so a curve begins at its end.
            initial_trials = plot_data.fits[name][0].trials.query("stage == @stage and iteration == 0")
            x = np.arange(min(len(initial_trials), len(curve)), len(curve) + 1)
            marker_indices = list(range(len(x) * index // (6 * len(stage_curves)), len(x), max(1, len(x) // 6)))
            panel.plot(x, curve[x - 1], **plot_data.get_style(name, label), markevery=marker_indices, markersize=3.5)
        set_log_scale_if_wide(panel, np.concatenate([line.get_ydata() for line in panel.lines]))
        label_search_axes(panel, plot_data.fits[name][0], stage, label)
    add_legend(figure, panels)
    return figure


def plot_scores(plot_data: ComparisonPlotData, label: Labeler) -> Figure:
    """Draw each contender's RMSE: a dot for each fold and repeat, and their mean and SD."""
    is_sweep = "vary" in plot_data.comparison
    part = "validation" if is_sweep else "test"
    names = list(plot_data.comparison["contenders"]) if is_sweep else plot_data.ranking
    contenders = [plot_data.comparison["contenders"][name] for name in names]
    figure, panels = _create_contender_panels(plot_data, names, label, top_margin=0.55)
    for panel, (_, target) in zip(panels, plot_data.list_targets(), strict=True):
        rmses = np.array(
            [[result[part][target]["rmse"] for result in contender["results"]] for contender in contenders], float
        )
        y = np.arange(len(rmses))
        moments = [contender["scores"][part][target]["rmse"] for contender in contenders]
        point_label = label.translate("One fold and seed")
        panel.plot(
            rmses.ravel(), np.repeat(y + 0.27, rmses.shape[1]), "o", color=GREY, markersize=2.5, label=point_label
        )
        mean, sd = (np.array([moment[key] for moment in moments], float) for key in ("mean", "sd"))
        error_bar_label = label.translate("Mean ± SD")
        panel.errorbar(
            mean, y, xerr=np.nan_to_num(sd), fmt="D", color=BLUE, markersize=4, capsize=2, label=error_bar_label
        )
        panel.set_xlabel(label.translate("Validation RMSE") if is_sweep else label.translate("Test RMSE"))
        set_log_scale_if_wide(panel, rmses.ravel(), "x")
    add_legend(figure, panels)
    return figure


def plot_error_boxes(plot_data: ComparisonPlotData, label: Labeler) -> Figure:
    """Plot the errors' quartiles. Whiskers end at the 5th and 95th percentiles, so outliers do not set the scale."""
    figure, panels = _create_contender_panels(plot_data, plot_data.model_names, label, top_margin=0.3)
    for panel, (target_index, _) in zip(panels, plot_data.list_targets(), strict=True):
        for index, name in enumerate(plot_data.model_names):
            actual, predicted = plot_data.get_value_pairs(name, target_index)
            low, q1, median, q3, high = np.percentile(predicted - actual, [5, 25, 50, 75, 95])
            panel.plot([low, high], [index, index], "|-", color=BLACK, linewidth=0.7, markersize=5, zorder=1)
            color = "#9CCBE6" if name == "pso" else "#DDDDDD"
            panel.barh(index, q3 - q1, 0.6, q1, color=color, edgecolor=BLACK, linewidth=0.7, zorder=2)
            panel.plot([median, median], [index - 0.3, index + 0.3], color=ORANGE, zorder=3)
        panel.use_sticky_edges = False
        panel.axvline(0, color=GREY, linewidth=0.6, zorder=0)
        panel.set_xlabel(label.translate("Predicted − measured (box: quartiles; whiskers: 5% and 95%)"))
    return figure


def _create_contender_panels(
    plot_data: ComparisonPlotData, names: list[str], label: Labeler, top_margin: float
) -> tuple[Figure, list[Axes]]:
    """Return a panel for each target, with a row for each contender."""
    tick_labels = [get_display_name(plot_data.comparison, name, label, short=True) for name in names]
    figure, panels = create_panel_grid(len(plot_data.list_targets()), height=0.3 + 0.22 * len(names), top=top_margin)
    for panel, (_, target) in zip(panels, plot_data.list_targets(), strict=True):
        panel.set_yticks(range(len(names)), tick_labels)
        panel.tick_params(axis="y", length=0)
        panel.set_ylim(len(names) - 0.4, -0.6)
        panel.set_title(label(target), loc="center")
    return figure, panels
