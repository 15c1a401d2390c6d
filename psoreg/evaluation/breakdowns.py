"""The metrics of a model and its baselines for each step, group and file."""

from collections.abc import Callable, Mapping
from typing import Any

from psoreg.evaluation.forecasts import Forecasts, get_row_locations
from psoreg.evaluation.metrics import Scores
from psoreg.files.records import Records

_MAX_GROUP_COUNT = 1000  # with more, groups have very few rows, and predictions.csv is more useful


def compute_breakdowns(
    forecasts_by_model: Mapping[str, Forecasts],
    records: Records,
    score_forecasts: Callable[[Forecasts], dict[str, Scores]] = Forecasts.compute_all_metrics,
    max_group_count: int = _MAX_GROUP_COUNT,
) -> dict[str, Any]:
    """Return `by_step`, `by_group` and `by_file`, where there are several. All forecasts are of the same rows."""
    reference = forecasts_by_model["model"]
    full_slice = slice(None)
    steps = range(reference.actual.shape[1])
    selections_by_kind: dict[str, dict[str, Any]] = {
        "step": {str(step + 1): (full_slice, slice(step, step + 1)) for step in steps}
    }
    locations = get_row_locations(records, reference.row_indices)
    for kind in locations.columns.intersection(["group", "file"]):
        indices_by_label = locations.groupby(kind, observed=True, sort=False).indices
        selections_by_kind[kind] = {str(label): (indices, full_slice) for label, indices in indices_by_label.items()}
    return {
        f"by_{kind}": {
            label: {
                name: score_forecasts(forecasts.take_rows(*selection)) for name, forecasts in forecasts_by_model.items()
            }
            for label, selection in selections.items()
        }
        for kind, selections in selections_by_kind.items()
        if len(selections) > 1 and (kind == "step" or len(selections) <= max_group_count)
    }
