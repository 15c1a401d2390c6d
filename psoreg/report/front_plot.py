"""The Pareto front of `psoreg optimize`: a panel for each pair of goals."""

from itertools import combinations

import numpy as np
from matplotlib.figure import Figure

from psoreg.report.figure import BLACK, BLUE, FIGURE_WIDTH, ORANGE, add_legend, create_panel_grid
from psoreg.report.label import Labeler
from psoreg.report.tables import Document

_MAX_PANEL_COUNT = 6


def plot_front(result: Document, label: Labeler) -> Figure:
    pairs = list(combinations(result["goals"], 2))[:_MAX_PANEL_COUNT]
    is_single = len(pairs) == 1
    figure, panels = create_panel_grid(
        len(pairs), 1 if is_single else 3, width=5 if is_single else FIGURE_WIDTH, height=3 if is_single else 1.6
    )
    present_text = "Present" if result["present"]["source"] else "Typical"
    for panel, pair in zip(panels, pairs, strict=True):
        front, compromise, present = (
            np.array(
                [[solution["predicted"][goal["target"]]["pred"] for solution in solutions] for goal in pair], float
            )
            for solutions in (result["front"], [result], [result["present"]])
        )
        panel.plot(*front, "o", color=BLUE, label=label.translate("Pareto front"))
        panel.plot(*compromise, "o", color=ORANGE, markersize=9, fillstyle="none", label=label.translate("Compromise"))
        panel.plot(*present, "x", color=BLACK, markersize=6, label=label.translate(present_text))
        panel.margins(0.05)
        panel.locator_params(nbins=6 if is_single else 4)
        panel.set(xlabel=_describe_goal(pair[0], label), ylabel=_describe_goal(pair[1], label))
    add_legend(figure, panels)
    return figure


def _describe_goal(goal: Document, label: Labeler) -> str:
    aim = {"lowest": "min", "highest": "max"}.get(goal["goal"]) or f"→ {goal['value']:g}"
    return f"{label(goal['target'])} ({aim})"
