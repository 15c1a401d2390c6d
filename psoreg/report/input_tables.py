"""Tables of the input analysis: the MIV table of a page, and the sheets of a workbook."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from psoreg.evaluation.contributions import Contributions, ShapValues
from psoreg.evaluation.correlation import Correlations
from psoreg.evaluation.forecasts import get_row_locations
from psoreg.formatting import format_number
from psoreg.pipeline.dataset import Dataset
from psoreg.report.label import Labeler
from psoreg.report.tables import PAST_SUFFIX, TextTable

_MAX_PAGE_ROW_COUNT = 30
_NEGLIGIBLE_FRACTION = 1e-9  # of the largest SHAP value: the rounding error of a player that the model does not read


def list_shap_players(
    shap: ShapValues, targets: list[str], label: Labeler, get_name: Callable[[str], str]
) -> list[str]:
    """Return the display names of the players. The last, for all other features, is left out if it has no effect."""
    names = [get_name(name) + label.translate(PAST_SUFFIX) * (name in targets) for name in shap.columns]
    magnitudes = np.abs(shap.values).max(axis=0)
    has_others = (magnitudes[-1] > _NEGLIGIBLE_FRACTION * magnitudes.max(axis=0)).any()
    return [*names, label.translate("All other features")] if has_others else names


def build_miv_sheet(contributions: Contributions, label: Labeler) -> pd.DataFrame:
    """Return a row for each target and input, the largest absolute MIV of each target first."""
    header = [label.translate("Target"), label.translate("Input"), "MIV", label.translate("Share of |MIV| (%)")]
    rows = [
        [label.get_full_name(target), label.get_full_name(name), value, 100 * abs(value) / (miv.abs().sum() or np.nan)]
        for target, miv in zip(contributions.targets, map(contributions.miv.get, contributions.targets), strict=True)
        for name, value in miv.sort_values(key=np.abs, ascending=False, kind="stable").items()
    ]
    return pd.DataFrame(rows, columns=header)


def build_miv_table(contributions: Contributions | None, label: Labeler) -> TextTable | None:
    if contributions is None or contributions.miv.empty:
        return None
    sheet = build_miv_sheet(contributions, label)
    shown_rows = sheet.groupby(sheet.columns[0], sort=False).head(
        max(3, _MAX_PAGE_ROW_COUNT // len(contributions.targets))
    )
    rows = [
        [target, name, format_number(miv), f"{np.nan_to_num(share):.1f}"]
        for target, name, miv, share in shown_rows.to_numpy()
    ]
    note = label.translate(
        "The mean change in the prediction of the training rows, from an input 10 % lower to the same input 10 % "
        "higher. The workbook has every row."
    )
    return TextTable(label.translate("Mean impact value (MIV)"), list(sheet.columns), rows, 2, note=note)


def build_input_sheets(
    dataset: Dataset, correlations: Correlations, contributions: Contributions | None, label: Labeler
) -> dict[str, pd.DataFrame]:
    translate = label.translate
    get_name = label.get_full_name
    matrix = correlations.matrix.rename(index=get_name, columns=get_name)
    sheets = {translate("Correlations"): matrix.reset_index(names=translate("Column"), allow_duplicates=True)}
    if correlations.by_lag:
        by_lag = pd.concat(correlations.by_lag).rename(
            index=get_name, columns=lambda lag: translate("Lag {lag}", lag=lag)
        )
        sheets[translate("Correlations by lag")] = by_lag.reset_index(names=[translate("Target"), translate("Column")])
    if contributions:
        sheets["MIV"] = build_miv_sheet(contributions, label)
    if contributions and contributions.shap:
        sheets |= _build_shap_sheets(dataset, contributions.shap, contributions.targets, label)
    return {name: sheet for name, sheet in sheets.items() if len(sheet)}


def _build_shap_sheets(
    dataset: Dataset, shap: ShapValues, targets: list[str], label: Labeler
) -> dict[str, pd.DataFrame]:
    translate = label.translate
    names = list_shap_players(shap, targets, label, label.get_full_name)
    locations = get_row_locations(dataset, shap.row_indices).rename(columns=translate)
    summaries = []
    blocks = []
    for index, target in enumerate(targets):
        values = shap.values[:, : len(names), index]
        target_cell = {translate("Target"): label.get_full_name(target)}
        importances = {translate("Input"): names, translate("Mean |SHAP|"): np.abs(values).mean(axis=0)}
        summaries.append(pd.DataFrame(target_cell | importances).sort_values(translate("Mean |SHAP|"), ascending=False))
        base_value = shap.base_values[index]
        totals = {translate("Base value"): base_value, translate("Predicted"): base_value + values.sum(axis=1)}
        parts = [locations, pd.DataFrame(target_cell | totals), pd.DataFrame(values, columns=names)]
        blocks.append(pd.concat(parts, axis=1))
    return {translate("SHAP importance"): pd.concat(summaries), translate("SHAP values"): pd.concat(blocks)}
