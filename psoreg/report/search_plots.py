"""Plots of the search: convergence of the fitness, and the candidates' hyperparameters."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from psoreg.config import Choices, Range, SearchDomain
from psoreg.config.plan import Plan
from psoreg.formatting import format_number
from psoreg.messages import Message, join_messages
from psoreg.model.fit_result import FitResult
from psoreg.report.figure import (
    BLUE,
    GREEN,
    GREY,
    ORANGE,
    add_legend,
    create_panel_grid,
    limit_x_ticks,
    set_log_scale_if_wide,
    subsample_scatter,
)
from psoreg.report.label import Labeler
from psoreg.report.tables import TextTable, get_setting_heading

_MAX_CANDIDATE_COUNT = 200
_TEXT_BACKGROUND = {"fc": "w", "lw": 0, "pad": 1, "alpha": 0.8}


def list_stages(fit: FitResult) -> list[str]:
    return list(dict.fromkeys(fit.trials["stage"]))


def compute_running_best(fit: FitResult, stage: str) -> np.ndarray:
    """Return the best fitness after each candidate of a stage, or NaN until there is one."""
    trials, history = (table[table["stage"] == stage] for table in (fit.trials, fit.history))
    best = np.array(trials["fitness"], float)
    # Several networks have a swarm each, and the mean of their bests lies below that of any one candidate.
    last_trial_indices = np.searchsorted(trials["iteration"], history["iteration"], "right") - 1
    np.fmin.at(best, last_trial_indices, history["best"].to_numpy(float))
    return np.fmin.accumulate(np.where(np.isfinite(best), best, np.nan))


def format_loss_title(fit: FitResult, label: Labeler) -> str:
    return label.translate("Scaled MAE²") if fit.metric == "mae" else label.translate("Scaled MSE")


def label_search_axes(panel: Axes, fit: FitResult, stage: str, label: Labeler) -> None:
    title = label.translate("Search over weights") if stage == "weights" else label.translate("Search over settings")
    y_label = (
        label.translate("Fitness (scaled training error)")
        if stage == "weights"
        else label.translate("Fitness (scaled MAE²)")
        if fit.metric == "mae"
        else label.translate("Fitness (scaled MSE)")
    )
    panel.set(title=title, xlabel=label.translate("Candidates evaluated"), ylabel=y_label)
    limit_x_ticks(panel, 6, integer_ticks=True)


def plot_convergence(fit: FitResult, label: Labeler) -> Figure:
    """Draw the search and the final training, in the unit of the progress bar and of `trials.csv`."""
    stages = list_stages(fit)
    panel_count = len(stages) + 1
    figure, panels = create_panel_grid(
        panel_count, min(panel_count, 2), width=7 if panel_count > 1 else 4.5, height=2.2, top=0.55
    )
    for panel, stage in zip(panels, stages, strict=False):
        trials = fit.trials[fit.trials["stage"] == stage]
        best = compute_running_best(fit, stage)
        x = np.arange(1, len(trials) + 1)
        y = trials["fitness"].to_numpy(float)
        is_abandoned = (trials["status"] == "abandoned").to_numpy()
        marker_style: dict[str, Any] = {"color": GREY, "markersize": 3 if len(x) < 200 else 1.5}
        for mask, marker, text in (
            (~is_abandoned, "o", label.translate("Candidate")),
            (is_abandoned, "x", label.translate("Abandoned early")),
        ):
            if len(indices := np.flatnonzero(mask & np.isfinite(y))):
                indices = indices[subsample_scatter(y[indices])]
                panel.plot(x[indices], y[indices], marker, label=text, **marker_style)
        panel.step(x, best, where="post", color=BLUE, linewidth=1.3, label=label.translate("Best so far"))
        set_log_scale_if_wide(panel, np.append(y, best))
        label_search_axes(panel, fit, stage, label)
    weight_decay = fit.selected_settings.get("trainer.weight_decay")
    train_label = label.translate("Training, with weight decay") if weight_decay else label.translate("Training")
    for part, color, text in (("train", GREEN, train_label), ("validation", ORANGE, label.translate("Validation"))):
        finite_epochs = fit.learning_curve[np.isfinite(fit.learning_curve[part].to_numpy(float))]
        panels[-1].plot(
            finite_epochs["epoch"],
            finite_epochs[part],
            "o-" if len(finite_epochs) < 25 else "-",
            color=color,
            label=text,
        )
    set_log_scale_if_wide(panels[-1], fit.learning_curve[["train", "validation"]])
    title = label.translate("Final training, first fold")
    panels[-1].set(title=title, xlabel=label.translate("Epoch"), ylabel=format_loss_title(fit, label))
    limit_x_ticks(panels[-1], 6, integer_ticks=True)
    add_legend(figure, panels)
    return figure


def list_searched_keys(fit: FitResult, plan: Plan) -> list[str]:
    return [key for key in fit.trials.columns if "." in key and isinstance(plan.search_space.get(key), SearchDomain)]


def plot_swarm(fit: FitResult, plan: Plan, label: Labeler) -> Figure:
    """Plot the candidates in parallel coordinates, with an axis for each searched setting."""
    keys = list_searched_keys(fit, plan)
    trials = fit.trials[fit.trials["stage"] == "settings"].dropna(subset=keys)
    sampled_trials = trials.iloc[np.unique(np.linspace(0, len(trials) - 1, _MAX_CANDIDATE_COUNT).astype(int))]
    figure, [panel] = create_panel_grid(1, height=2.4, left=0.2)
    # A single setting gets two x values, so that a candidate is still a line.
    x = np.arange(len(keys)) if len(keys) > 1 else np.array([-0.3, 0.3])
    coordinates = np.column_stack([_normalize_values(sampled_trials[key], plan.search_space[key]) for key in keys])
    polylines = [np.column_stack([x, np.resize(y, len(x))]) for y in coordinates]
    opacity = 0.1 + 0.4 * sampled_trials["iteration"].to_numpy(float) / max(trials["iteration"].max(), 1)
    panel.add_collection(LineCollection(polylines, colors=BLUE, alpha=opacity))
    best_trial = trials.loc[[trials["fitness"].fillna(np.inf).idxmin()]]
    y = np.concatenate([_normalize_values(best_trial[key], plan.search_space[key]) for key in keys])
    panel.plot(x, np.resize(y, len(x)), "o-", color=ORANGE, linewidth=2, label=label.translate("Best of the search"))
    for index, key in enumerate(keys):
        tick_values = _get_tick_values(plan.search_space[key])
        panel.plot([index, index], [0, 1], color=GREY, linewidth=0.8)
        for height, tick_value in zip(
            _normalize_values(pd.Series(tick_values, dtype=object), plan.search_space[key]), tick_values, strict=True
        ):
            panel.text(
                index + 0.04, height, label.translate(format_number(tick_value, 3)), va="center", bbox=_TEXT_BACKGROUND
            )
    panel.set_xticks(range(len(keys)), [label.translate(get_setting_heading(key)) for key in keys])
    panel.set(yticks=[], xlim=(-0.5, len(keys) - 0.5))
    panel.spines[:].set_visible(False)
    figure.legend(loc="upper center")
    return figure


def build_improvement_table(fit: FitResult, plan: Plan) -> TextTable:
    """Return the iterations at which the search over settings found a new best."""
    keys = list_searched_keys(fit, plan)
    rows = []
    if keys:
        history = fit.history[fit.history["stage"] == "settings"].drop_duplicates("best").astype(object)
        rows = [[format_number(value, 3) for value in row] for row in history[["iteration", "best", *keys]].to_numpy()]
    header = [Message("Iteration"), Message("Fitness"), *(Message(get_setting_heading(key)) for key in keys)]
    notes = [
        Message("Fitness is the geometric mean of the folds' validation MSEs, for the scaled targets.")
        if plan.task.is_chronological
        else Message("Fitness is the square of the mean of the folds' validation RMSEs, for the scaled targets.")
    ]
    if plan.ensemble_size > 1:
        notes.append(Message("The best few are then trained to the end and ranked again, so another may come first."))
    return TextTable(Message("Best fitness by iteration"), header, rows, 0, note=join_messages(" ", notes))


def _get_tick_values(setting: SearchDomain) -> list:
    return setting.choices if isinstance(setting, Choices) else [setting.min, setting.max]


def _normalize_values(values: pd.Series, setting: SearchDomain) -> np.ndarray:
    """Map `values` to [0, 1] by their position in the range or choices of `setting`."""
    if isinstance(setting, Range):
        transform = np.log if setting.log else np.asarray
        bounds = np.array([setting.min, setting.max], float)
        return np.interp(transform(values.to_numpy(float).clip(*bounds)), transform(bounds), [0, 1])
    choice_indices = {choice: index for index, choice in enumerate(setting.choices)}
    return np.array([choice_indices.get(value, np.nan) for value in values]) / max(len(choice_indices) - 1, 1)
