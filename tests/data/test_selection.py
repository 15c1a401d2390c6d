"""A counter, identifier or sparse column is an input exactly if the target depends on it."""

import numpy as np
import pandas as pd
import pytest

ROW_COUNT = 160
ROWS = np.arange(ROW_COUNT)
A, B, NOISE = np.random.default_rng(0).normal(size=(3, ROW_COUNT))
TOTALS = np.random.default_rng(1).random((2, ROW_COUNT)).cumsum(axis=1)
SERIES_SETTINGS = {"window.horizon": 0}
COLUMNS = {
    "cycle": (ROWS + 1, None),
    "sweep": (ROWS + 300, None),
    "customers": (np.random.default_rng(2).choice(9000, ROW_COUNT, replace=False), None),
    "rare": (np.where(ROWS % 5 < 2, B, np.nan), None),
    "cycle in a series": (ROWS + 1, SERIES_SETTINGS),
    "total": (TOTALS[0], SERIES_SETTINGS),
    "analyzer": (np.where(ROWS % 3 == 0, B, np.nan), SERIES_SETTINGS),
}


def make_frame(effect, **columns):
    return pd.DataFrame({"a": A, **columns, "y": A + effect + 0.2 * NOISE})


@pytest.mark.parametrize("kind", COLUMNS)
@pytest.mark.parametrize(("slope", "expected"), [(2, ["a", "x"]), (0, ["a"])])
def test_suspect_column_is_an_input_only_if_it_has_an_effect(make_dataset, kind, slope, expected):
    values, settings = COLUMNS[kind]
    effect = slope * np.nan_to_num((values - np.nanmean(values)) / np.nanstd(values))
    assert make_dataset(make_frame(effect, x=values), settings).pipeline.inputs == expected


def test_a_sweep_with_a_peak_is_an_input(make_dataset):
    frame = make_frame(3 * np.exp(-(((ROWS - 80) / 15) ** 2)), x=ROWS + 300)
    assert make_dataset(frame).pipeline.inputs == ["a", "x"]


def test_totals_with_an_informative_difference_are_kept_without_the_counter(make_dataset):
    frame = make_frame(TOTALS[0] - TOTALS[1], n=ROWS, charged=TOTALS[0], discharged=TOTALS[1])
    assert make_dataset(frame, SERIES_SETTINGS).pipeline.inputs == ["a", "charged", "discharged"]


@pytest.mark.parametrize("first_number", [1, 5001])
def test_row_numbers_of_a_table_sorted_by_its_target_are_left_out(make_dataset, first_number):
    frame = make_frame(B).sort_values("y").assign(n=ROWS + first_number)
    assert make_dataset(frame, target="y").pipeline.inputs == ["a"]


def test_a_counter_is_kept_if_the_target_is_a_smooth_monotonic_function_of_it(make_dataset):
    assert "x" in make_dataset(pd.DataFrame({"a": A, "x": ROWS, "y": np.exp(-ROWS / 300)})).pipeline.inputs


def test_selection_ignores_test_rows(make_dataset):
    frame = make_frame(np.maximum(ROWS - 112, 0), x=ROWS)
    dataset = make_dataset(frame, SERIES_SETTINGS)
    assert (dataset.split.test_rows[0], dataset.pipeline.inputs) == (112, ["a"])


def test_column_with_unfillable_gaps_is_excluded_from_a_series(make_dataset):
    frame = make_frame(3 * B * (ROWS % 20 == 0), x=np.where(ROWS % 20, np.nan, B))
    assert "data.max_fill" in make_dataset(frame, SERIES_SETTINGS).left_out["x"]
