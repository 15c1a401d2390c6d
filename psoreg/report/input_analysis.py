"""The input analysis of a run or a comparison: what is computed, and which plots and sheets show it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import pandas as pd
from matplotlib.figure import Figure

from psoreg.config.plan import Plan
from psoreg.evaluation.contributions import Contributions, compute_contributions, is_shap_installed
from psoreg.evaluation.correlation import Correlations, compute_correlations
from psoreg.model.model import Model
from psoreg.pipeline.dataset import Dataset
from psoreg.report.input_plots import plot_correlations, plot_shap
from psoreg.report.input_tables import build_input_sheets
from psoreg.report.label import Labeler


@dataclass(frozen=True, slots=True, eq=False)
class InputAnalysis:
    dataset: Dataset
    correlations: Correlations
    contributions: Contributions | None
    warnings: list[str]

    def get_plot_functions(self) -> dict[str, Callable[[Labeler], Figure]]:
        functions: dict[str, Callable[[Labeler], Figure]] = {
            "correlation": partial(plot_correlations, self.correlations)
        }
        if self.contributions and self.contributions.shap:
            functions["shap"] = partial(plot_shap, self.contributions.shap, self.contributions.targets)
        return functions

    def build_sheets(self, label: Labeler) -> dict[str, pd.DataFrame]:
        return build_input_sheets(self.dataset, self.correlations, self.contributions, label)


def analyze_inputs(plan: Plan, dataset: Dataset, model: Model | None) -> InputAnalysis:
    """Compute the correlations, and the contributions to `model` if one is given."""
    contributions = None
    warnings = []
    if model:
        with_shap = plan.report.shap is not False
        if with_shap and not is_shap_installed():
            with_shap = False
            warnings.append("For the SHAP summary plot, run `pip install shap` and compare again.")
        contributions = compute_contributions(dataset, model, plan.seed, with_shap)
    return InputAnalysis(dataset, compute_correlations(dataset), contributions, warnings)
