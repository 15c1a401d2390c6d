import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from psoreg.data.sentinels import list_unreachable_codes
from psoreg.errors import DataError

TABLE_SETTINGS = {"network.type": "bp"}


def get_masked_cells(dataset):
    return {(cells.column, cells.value): cells.row_indices.tolist() for cells in dataset.sentinel_cells}


@pytest.mark.parametrize(
    "codes", [[-9999], [-7999], [-9999, -7999], [-200], [-99], [9999], [-999.9], [-3.4028235e38], [9.96921e36]]
)
def test_sentinels_are_empty_in_training_and_in_predict(make_dataset, fit_linear_model, hourly_plant, codes):
    with_gaps = hourly_plant.copy()
    for offset, code in enumerate(codes):
        hourly_plant.loc[offset::9, "a"] = code
        with_gaps.loc[offset::9, "a"] = np.nan
    actual = fit_linear_model(make_dataset(hourly_plant, TABLE_SETTINGS)).predict(hourly_plant)
    expected = fit_linear_model(make_dataset(with_gaps, TABLE_SETTINGS)).predict(with_gaps)
    assert actual["y_pred"].tolist() == expected["y_pred"].tolist()


@pytest.mark.parametrize("limits", [{}, {"pressure": [900, 1100]}, {"pressure": [0, None]}])
def test_code_near_the_column_range_is_a_value(make_dataset, fit_linear_model, hourly_plant, limits):
    frame = hourly_plant.assign(pressure=1013 + hourly_plant["a"]).drop(columns=["a", "time"])
    model = fit_linear_model(make_dataset(frame, TABLE_SETTINGS, target="y", limits=limits))
    predicted = model.predict(pd.DataFrame({"pressure": [998, 999, 1000], "b": 0.5}))["y_pred"]
    assert np.diff(predicted) == pytest.approx([2, 2], abs=0.1)


def test_no_sentinel_lies_inside_the_limits(make_dataset, hourly_plant):
    hourly_plant.loc[::9, "a"] = 9999
    dataset = make_dataset(hourly_plant, TABLE_SETTINGS, limits={"a": [0, None]})
    assert (dataset.records.frame["a"] == 9999).sum() == 45


@pytest.mark.parametrize("value", [999, 9999, -9999, -200])
def test_a_prediction_does_not_depend_on_the_other_rows(make_dataset, fit_linear_model, hourly_plant, value):
    model = fit_linear_model(
        make_dataset(hourly_plant.assign(a=200 * hourly_plant["a"]).drop(columns="time"), TABLE_SETTINGS)
    )
    batch = pd.DataFrame({"a": value * np.array([1, 1.1, 1.2, 1.3, 1.4, 0.5]), "b": 0.5})
    assert model.predict(batch)["y_pred"][0] == pytest.approx(model.predict(batch[:1])["y_pred"][0], rel=1e-12)


def test_test_rows_do_not_affect_sentinels_and_keep_their_extreme_targets(make_dataset, hourly_plant):
    expected = make_dataset(hourly_plant, TABLE_SETTINGS).pipeline
    hourly_plant.loc[[300, 301, 302, 303, 310], "y"] = [612, -100, -100, -100, -9999]
    dataset = make_dataset(hourly_plant, TABLE_SETTINGS)
    assert dataset.pipeline == expected
    assert dataset.labels[300:304, 0].tolist() == [612, -100, -100, -100]
    assert set(range(300, 311)) - set(dataset.split.test_rows) == {310}


def test_a_total_loss_is_a_value(make_dataset, hourly_plant):
    returns = np.where(hourly_plant["a"] < 0.1, -100, 10 * hourly_plant["y"] - 40)
    dataset = make_dataset(hourly_plant.assign(y=returns), TABLE_SETTINGS)
    assert (dataset.labels == -100).sum() == (returns == -100).sum() > 30


@pytest.mark.parametrize(("column", "code"), [("y", 99), ("a", 99.9), ("y", -200)])
def test_ambiguous_code_requires_an_explicit_setting(make_dataset, hourly_plant, column, code):
    hourly_plant.loc[np.arange(400) % 6 > 2, column] = code
    with pytest.raises(DataError, match=rf"'{column}' is exactly {code} .*data.missing: \[{code}\].*data.limits"):
        make_dataset(hourly_plant, TABLE_SETTINGS)
    assert make_dataset(hourly_plant, TABLE_SETTINGS, missing=[code]).records.frame[column].isna().sum() == 199
    assert make_dataset(hourly_plant, TABLE_SETTINGS, limits={column: [-500, 500]}).records.frame[column].notna().all()


def test_sentinel_of_one_column_applies_to_columns_whose_range_excludes_it(make_dataset, hourly_plant):
    hourly_plant["b"] = (hourly_plant["b"] * 400 - 400).round()
    hourly_plant.loc[[5, 15, 25], ["a", "b", "y"]] = -200
    assert get_masked_cells(make_dataset(hourly_plant, TABLE_SETTINGS)) == {
        ("a", -200): [5, 15, 25],
        ("y", -200): [5, 15, 25],
    }


def test_real_levels_that_equal_sentinel_codes_are_kept(make_dataset, hourly_plant):
    rng = np.random.default_rng(0)
    columns = {
        "storm": (np.arange(400) == 77) * 99.9,
        "factor": rng.choice([-100, 0, 100], 400),
        "depth": rng.integers(-200, 0, 400),
        "price": rng.choice([49, 99, 199, 999], 400),
        "age": rng.integers(18, 100, 400),
    }
    assert not make_dataset(hourly_plant.assign(**columns), TABLE_SETTINGS, target="y").sentinel_cells


@given(st.floats(-1e7, 1e7), st.floats(0, 1e7))
def test_no_sentinel_lies_inside_the_training_range(low, span):
    assert not [code for code in list_unreachable_codes(low, low + span) if low <= code <= low + span]
