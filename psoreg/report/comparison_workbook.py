"""The sheets of `comparison.xlsx`: the comparison as numbers, under headings in the report's language."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from psoreg.formatting import format_number
from psoreg.report.comparison_tables import get_display_name, get_ranking
from psoreg.report.label import Labeler
from psoreg.report.tables import METRIC_HEADINGS, Document, get_setting_heading

_MAX_SHEET_ROW_COUNT = 100_000  # larger workbooks are slow to write and to open


@dataclass(frozen=True, slots=True)
class WorkbookBuilder:
    comparison: Document
    label: Labeler

    def build_sheets(
        self,
        verdict: list[str],
        predictions: pd.DataFrame,
        losses: dict[str, pd.DataFrame],
        curves: dict[str, dict[str, np.ndarray]],
    ) -> dict[str, pd.DataFrame]:
        translate = self.label.translate
        summary, fold_scores = self._build_score_sheets()
        is_truncated = len(predictions) > _MAX_SHEET_ROW_COUNT
        predictions_title = (
            translate("First {count} predictions", count=_MAX_SHEET_ROW_COUNT)
            if is_truncated
            else translate("Predictions")
        )
        predictions = predictions.iloc[:_MAX_SHEET_ROW_COUNT]
        if self.label.language != "en":
            predictions = predictions.assign(target=predictions["target"].map(self.label.get_full_name))
        convergence_tables = [
            pd.DataFrame({"stage": translate(stage), "candidate": np.arange(len(curve)) + 1, "best": curve}).assign(
                contender=self._get_contender_name(name)
            )
            for stage, stage_curves in curves.items()
            for name, curve in stage_curves.items()
        ]
        sheets = {
            translate("Train and test"): summary,
            translate("Each fold"): fold_scores,
            translate("Verdict"): pd.DataFrame({translate("Summary"): verdict}),
            predictions_title: predictions.rename(columns=self._translate_heading),
            translate("Loss (scaled MSE)"): pd.concat(
                [curve.assign(contender=self._get_contender_name(name)) for name, curve in losses.items()]
            ).rename(columns=translate),
            translate("Significance tests"): self._build_test_sheet(),
            translate("Tuning"): self._build_tuning_sheet(),
            translate("Convergence"): pd.concat(convergence_tables or [pd.DataFrame()])
            .iloc[:_MAX_SHEET_ROW_COUNT]
            .rename(columns=translate),
        }
        return {name: sheet for name, sheet in sheets.items() if len(sheet)}

    def _get_contender_name(self, name: str) -> str:
        """An English workbook names contenders as `comparison.json` does, for programs that read both."""
        return name if self.label.language == "en" else get_display_name(self.comparison, name, self.label)

    def _translate_heading(self, column: str) -> str:
        return (
            self._get_contender_name(column)
            if column in self.comparison["contenders"]
            else self.label.translate(column)
        )

    def _build_contender_cell(self, name: str) -> dict[str, Any]:
        return {self.label.translate("Contender"): self._get_contender_name(name)}

    def _build_score_sheets(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        translate = self.label.translate
        summary_rows = []
        fold_rows = []
        for name in get_ranking(self.comparison):
            contender = self.comparison["contenders"][name]
            for part, by_target in contender["scores"].items():
                for target, scores in by_target.items():
                    headings = {key: translate(heading) for key, heading in METRIC_HEADINGS.items() if key in scores}
                    row_labels = self._build_contender_cell(name) | {
                        translate("Target"): self.label.get_full_name(target),
                        translate("Rows"): translate(part),
                    }
                    statistics = {}
                    for key, heading in headings.items():
                        statistics[heading], statistics[translate("{metric} SD", metric=heading)] = scores[key].values()
                    # In other languages, the "Contender" column already holds the display name.
                    model_cell = (
                        {"Model": get_display_name(self.comparison, name, self.label)}
                        if self.label.language == "en"
                        else {}
                    )
                    summary_rows.append(
                        row_labels | statistics | {translate("Seconds"): contender["cost"]["seconds"]} | model_cell
                    )
                    for result in contender["results"]:
                        fold_labels = {translate(key.capitalize()): result[key] for key in ("fold", "repeat", "seed")}
                        fold_scores = result[part][target]
                        fold_rows.append(
                            row_labels
                            | fold_labels
                            | {translate("n"): fold_scores["n"]}
                            | {headings[key]: fold_scores[key] for key in headings}
                        )
        return pd.DataFrame(summary_rows), pd.DataFrame(fold_rows)

    def _build_test_sheet(self) -> pd.DataFrame:
        translate = self.label.translate
        return pd.DataFrame(
            self._build_contender_cell(name)
            | {
                translate("Verdict"): translate(test_result["verdict"]),
                translate("Change in RMSE with PSO"): test_result["pooled_rmse_change"],
                translate("95% interval, from"): test_result["pooled_rmse_interval"][0],
                translate("95% interval, to"): test_result["pooled_rmse_interval"][1],
                translate("p"): test_result["p_value"],
                translate("Holm p"): test_result["p_holm"],
                translate("PSO won"): test_result["wins"],
                translate("Pairs"): test_result["pairs"],
                translate("R² gain of PSO"): test_result["r2_gain"],
                translate("Test"): translate(", ").join(map(translate, test_result["test"].split(", "))),
            }
            for name, test_result in self.comparison.get("against", {}).items()
        )

    def _build_tuning_sheet(self) -> pd.DataFrame:
        translate = self.label.translate

        def format_values(values: Any) -> str:
            if isinstance(values, dict):
                return translate("{low} to {high}", low=format_number(values["min"]), high=format_number(values["max"]))
            return "; ".join(translate(format_number(value, 3)) for value in values)

        return pd.DataFrame(
            self._build_contender_cell(name)
            | {
                translate("Setting"): translate(get_setting_heading(key)),
                translate("Tried"): format_values(search_space),
                translate("Chosen in each fold"): format_values(
                    [result["selected"].get(key) for result in contender["results"]]
                ),
            }
            for name, contender in self.comparison["contenders"].items()
            for key, search_space in contender["searched"].items()
        )
