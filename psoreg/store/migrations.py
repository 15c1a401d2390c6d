"""Turning the document of an earlier `model.json` into one of the present format. No other module knows those formats.

A key that an old document has lost raises `KeyError` here, or is still missing afterwards.
"""

from collections.abc import Iterator
from typing import Any

from psoreg.data.constant_runs import get_fault_run_length
from psoreg.data.sentinels import list_unreachable_codes

Document = dict[str, Any]
FIRST_FORMAT_WITH_CHECKSUM = 2


def migrate_format_1(document: Document) -> Document:
    """Add the keys that came with format 2, each with the value that means what format 1 did."""
    old = document["preparation"]
    reading: Document = {
        "range": None,
        "layout": None,
        "resample": None,
        "holds": {},
        "date_format": None,
        "limits": {},
    }
    preparation = old | {
        "reading": old["reading"] | reading,
        "input_columns": [column | {"whole": False} for column in old["input_columns"]],
        "target_columns": [column | {"log": False, "floor": None, "ceiling": None} for column in old["target_columns"]],
        "window": old["window"] and old["window"] | {"free_run": False, "adapt": False, "seasons": []},
        "group_scales": {},
        "yearly": False,
    }
    ensemble = document["ensemble"] | {"guard": None, "taps": None}
    later_parts: Document = {
        "widening": None,
        "familiarity": None,
        "feedback": False,
        "adaptations": [],
        "profile": None,
    }
    return document | later_parts | {"format": 2, "preparation": preparation, "ensemble": ensemble}


def migrate_format_2(document: Document) -> Document:
    """Lay the parts of format 2 out as a list of stages."""
    old = document["preparation"]
    limits = old["reading"]["limits"]

    def add_sentinels(column: Document) -> Document:
        """Format 2 decided them anew in each `predict`."""
        has_none = column.get("categories") or column["name"] in limits
        return column | {"sentinels": [] if has_none else list_unreachable_codes(column["low"], column["high"])}

    inputs = [_rename_keys(column, whole="is_integer") for column in old["input_columns"]]
    targets = [{key: column[key] for key in ("name", "low", "high", "spacing")} for column in old["target_columns"]]
    reading = _rename_keys(old["reading"], holds="max_value_ages")
    reading |= {"join": [], "where": None, "keeps_undecided_rows": False, "derived": {}, "angles": []}
    stages = [*_migrate_transforms(old), *_migrate_features(old), *_migrate_predictor(document)]
    if document["profile"] and (old["window"] or reading["time"]):
        habits = document["profile"]["habits"]
        usual_lengths = {column["name"]: habits.get(column["name"], {}).get("frozen") for column in inputs}
        fault_lengths = {name: get_fault_run_length(length) for name, length in usual_lengths.items() if length}
        stages.insert(1, ("frozen_input_detector", {"fault_run_lengths": fault_lengths}))
    return {
        "format": 3,
        "reading": reading | {"held": [], "format_keeps_offsets": False, "value_column": None},
        "columns": old["columns"],
        "has_header": old["named"],
        "input_columns": [add_sentinels(column) for column in inputs],
        "target_columns": [add_sentinels(column) | {"angle_center": None} for column in targets],
        "source_columns": [],
        "window": old["window"] and old["window"] | {"adapt": bool(document["adaptations"])},
        "step": old["step"] and _migrate_time_step(old["step"]),
        "holidays": None,
        "is_binary": old["logistic"],
        "stages": [{"kind": kind} | parameters for kind, parameters in stages],
        "level": document["level"],
        "unidentified_gains": [],
        "profile": document["profile"] and _migrate_profile(document["profile"]),
    }


MIGRATIONS = [migrate_format_1, migrate_format_2]
"""Each turns a document of one format into the next, from format 1 on."""


def _rename_keys(part: Document, **new_keys: str) -> Document:
    return {new_keys.get(key, key): value for key, value in part.items()}


def _migrate_time_step(old: Document) -> Document:
    if old["unit"] != "business day":
        return old | {"working_week": None}
    week = {"slot_seconds": 86400, "slot_offset": 0, "open_slots": [[0, 5]], "closed_days": [], "extra_days": []}
    return old | {"unit": "second", "size": 86400, "slack": 0, "working_week": week}


def _migrate_transforms(old: Document) -> Iterator[tuple[str, Document]]:
    yield "imputer", {}
    for target in old["target_columns"]:
        inferred = (0, 1) if old["logistic"] else (target["floor"], target["ceiling"])
        limits = old["reading"]["limits"].get(target["name"], (None, None))
        floor, ceiling = (end if limit is None else limit for end, limit in zip(inferred, limits, strict=True))
        floor = 0 if floor is None and target["log"] else floor
        yield "output_bounds", {"target": target["name"], "floor": floor, "ceiling": ceiling}
    for target in old["target_columns"]:
        if target["log"]:
            exact_range = {"low": target["low"] / 10, "high": target["high"] * 3}
            yield "logarithm", {"target": target["name"], "mean_factors": []} | exact_range
    scaling = {}
    for feature in old["features"]:
        offset_and_scale = [feature["offset"], feature["scale"]]
        if feature["role"] in ("input", "known") and feature["category"] is None:
            scaling[feature["column"]] = offset_and_scale
    scaling |= {target["name"]: [target["offset"], target["scale"]] for target in old["target_columns"]}
    yield "scaler", {"method": None, "columns": scaling}
    # A group's offset and scale took the place of the column's own. Now they follow it.
    by_group = {
        name: {
            group: [(offset - scaling[name][0]) / scaling[name][1], scale / scaling[name][1]]
            for group, (offset, scale) in groups.items()
        }
        for name, groups in old["group_scales"].items()
    }
    if by_group:
        yield "group_scaler", {"method": None, "columns": by_group}


def _migrate_features(old: Document) -> Iterator[tuple[str, Document]]:
    """The features were ordered as these stages are."""
    features = [
        {key: each[key] for key in ("column", "role", "lag", "category", "wave", "band")}
        | {"step": 0, "component": None}
        for each in old["features"]
    ]
    yield "lag_features", {"features": [each for each in features if each["wave"] is each["band"] is None]}
    if bands := old["bands"]:
        band_features = [each for each in features if each["band"] is not None]
        yield "wavelet_bands", _rename_keys(bands, taps="low_pass_filter") | {"features": band_features}
    if waves := [each for each in features if each["wave"] is not None]:
        yield "calendar_features", {"features": waves}
    if old["window"] and old["window"]["seasons"]:
        parameters = {"periods": old["window"]["seasons"], "uses_earlier_years": old["yearly"]}
        yield "seasonal_baseline", parameters | {"uses_year_median": False, "requires_warm_up": True}


def _migrate_predictor(document: Document) -> Iterator[tuple[str, Document]]:
    if document["feedback"]:
        yield "feedback", {}
    old = document["ensemble"]
    ensemble = {
        "members": [_rename_keys(member, share="ensemble_weight") | {"encoder": None} for member in old["members"]],
        "linear": old["linear"],
        "clipper": old["guard"]
        and _rename_keys(old["guard"], features="feature_range", outputs="output_range") | {"directions": []},
        "feature_map": old["taps"] and _rename_keys(old["taps"], width="feature_count", columns="indices"),
    }
    yield "regressor", {"ensemble": ensemble}
    if document["adaptations"]:
        yield "kalman_bias_corrector", {"banks": [bank and _migrate_filters(bank) for bank in document["adaptations"]]}
    if familiarity := document["familiarity"]:
        yield "novelty_detector", _migrate_familiarity(familiarity)

    scales = [target["scale"] for target in document["preparation"]["target_columns"]]
    half_widths = [width and width / scales[index % len(scales)] for index, width in enumerate(document["half_widths"])]
    yield "conformal_interval", {"half_widths": half_widths}
    if widening := document["widening"]:
        yield (
            "interval_scale_model",
            {"noise_models": widening["noise"], "usual_variance": widening["usual_disagreement"]},
        )
        if any(len(curve["x"]) > 1 for curve in widening["overdue"]):
            yield "staleness_inflation", {"curves": widening["overdue"]}
        if widening["memory"]:
            parameters = {"window_size": widening["memory"], "mean_relative_errors": widening["usual_error"]}
            yield "adaptive_interval_scale", parameters


def _migrate_profile(old: Document) -> Document:
    return {
        "last_measured_row": old["end"] and _rename_keys(old["end"], row="row_number", values="last_target_values"),
        "column_statistics": {name: _migrate_column_statistics(habit) for name, habit in old["habits"].items()},
        "active_groups": old["groups"],
        "reference_metrics": {name: _migrate_reference_metrics(promise) for name, promise in old["promises"].items()},
        "warnings": old["cautions"],
    }


def _migrate_column_statistics(old: Document) -> Document:
    return _rename_keys(
        old,
        frozen="max_constant_run_length",
        empty="max_missing_run_length",
        tiny="max_near_zero_run_length",
        wander="rolling_mean_range",
    )


def _migrate_reference_metrics(old: Document) -> Document:
    return _rename_keys(old, jumps="error_differences") | {
        "errors": _migrate_error_statistics(old["errors"]),
        "error_differences": old["jumps"] and _migrate_error_statistics(old["jumps"]),
    }


def _migrate_error_statistics(old: Document) -> Document:
    return _rename_keys(
        old,
        n="error_count",
        size="mean_absolute_error",
        spread="coefficient_of_variation",
        memory="autocorrelation_time",
    )


def _migrate_filters(bank: Document) -> Document:
    return _rename_keys(
        bank | {"outlier_thresholds": None, "noise_mean": 0},
        features="feature_indices",
        memories="time_constants",
        shares="filter_weights",
        start="initial_state",
        usual_error="uncorrected_rmse",
        corrected_error="corrected_rmse",
    )


def _migrate_familiarity(familiarity: Document) -> Document:
    detector = _rename_keys(
        familiarity,
        features="feature_indices",
        region="ellipsoids",
        limit="threshold",
        median="median_score",
        outermost="extreme_score",
    )
    ellipsoids = _rename_keys(detector["ellipsoids"], width="residual_radius", centres="centers", shapes="whitening")
    return detector | {"ellipsoids": ellipsoids}
