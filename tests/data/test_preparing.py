import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.preprocessing import MinMaxScaler

from psoreg.errors import DataError, UsageError
from psoreg.evaluation.data_summary import summarize_data
from psoreg.files.loader import load_records
from psoreg.stages.scaler import Scaler, fit_scaling
from psoreg.training.prepare import prepare_dataset


def get_unscaled_features(dataset):
    """Return the features in the data's units."""
    pipeline = dataset.pipeline
    scalings = pipeline.find_stage(Scaler).columns
    offsets, scales = np.transpose([scalings.get(feature.column, (0, 1)) for feature in pipeline.features])
    # Detail bands of a wavelet have a DC gain of 0, so they carry no offset.
    dc_gains = [pipeline.get_impulse_response(feature).sum() for feature in pipeline.features]
    return dataset.samples.x * scales + offsets * dc_gains


def test_scaling_methods_match_their_formulas():
    values = np.array([-250.0, 10, 40, 1000])

    def scale_values(method):
        offset, scale = fit_scaling(values, method)
        return (values - offset) / scale

    assert_allclose(scale_values("zscore"), (values - 200) / np.sqrt((450**2 + 190**2 + 160**2 + 800**2) / 3))
    assert_allclose(scale_values("minmax"), MinMaxScaler().fit_transform(values[:, None])[:, 0])
    assert_allclose(scale_values("minmax-symmetric"), MinMaxScaler((-1, 1)).fit_transform(values[:, None])[:, 0])
    assert_allclose(scale_values("decimal"), [-0.025, 0.001, 0.004, 0.1])


def test_each_feature_has_the_configured_lag(make_dataset):
    rows = np.arange(60.0)
    frame = pd.DataFrame({"a": 100 + rows, "plan": 200 + rows, "y": 300 + rows})
    window = {"horizon": 2, "steps": 3, "target_delay": 4, "length": 2}
    dataset = make_dataset(frame, {"window": window}, inputs="a", known_ahead="plan")
    assert_allclose(get_unscaled_features(dataset)[10], [108, 210, 211, 212, 306])
    assert_array_equal(dataset.labels[[10, 58]], [[310, 311, 312], [358, 359, np.nan]])
    assert_allclose(
        dataset.signals.select().decode(dataset.samples.x @ dataset.samples.persistence_weights)[10], [306] * 3
    )
    assert dataset.samples.history_lengths[[3, 4, 5, 57, 58]].tolist() == [0, 1, 2, 54, 0]
    assert dataset.pipeline.task == (
        "predicts y at t to t + 2 from 1 input up to t - 2 and plan known up to t + 2, and needs measured y up to t - 4"
    )


def test_a_soft_sensor_uses_the_same_row_and_no_target(make_dataset, make_series):
    dataset = make_dataset(make_series(), {"window.horizon": 0, "network.select_inputs": False})
    assert_allclose(get_unscaled_features(dataset), make_series()[["a", "b"]], atol=1e-12)
    assert dataset.samples.persistence_weights is None


def test_calendar_features_are_sine_and_cosine_of_the_phase(make_dataset, make_series):
    dataset = make_dataset(make_series(start="2024-01-01"), calendar=["hour", "weekday", "season"])  # a Monday
    phases = np.array([6 / 24, 2 / 7, 2 / 365.25])  # Wednesday 3 January, 06:00
    assert_allclose(dataset.samples.x[54, 3::2], np.sin(2 * np.pi * phases))
    assert_allclose(dataset.samples.x[54, 4::2], np.cos(2 * np.pi * phases))


def test_uninformative_columns_are_excluded_and_reported(make_dataset, make_plan_and_dataset, table_frame):
    row_count = len(table_frame)
    extra_columns = {
        "n": range(1, row_count + 1),
        "sample": [f"S{i}" for i in range(row_count)],
        "Part ID": np.random.default_rng(0).choice(9999, row_count, replace=False),
        "fixed": 7,
        "rare": [*[None] * 50, *range(0, 30, 3)],
    }
    plan, dataset = make_plan_and_dataset(table_frame.assign(**extra_columns), target="y")
    assert dataset.pipeline.inputs == ["a", "b"]
    summary = dict(summarize_data(plan, dataset))["Left out"]
    for phrase in (
        "n (a counter;",
        "sample (an identifier",
        "Part ID (a different whole number in each row;",
        "fixed (constant)",
        "rare (mostly",
    ):
        assert phrase in summary
    assert make_dataset(table_frame.assign(**extra_columns), target="y", inputs=["n", "fixed"]).pipeline.inputs == [
        "n",
        "fixed",
    ]


def test_one_column_beside_a_counter_is_a_series_unless_the_network_is_bp(make_dataset):
    frame = pd.DataFrame({"x": range(20), "y": np.sin(range(20))})
    assert make_dataset(frame).pipeline.sources == ["y"]
    assert make_dataset(frame, {"network.type": "bp"}).pipeline.sources == ["x"]


def test_monotonic_columns_are_excluded_from_a_series_unless_listed(make_dataset, make_series):
    frame = make_series().assign(elapsed=np.arange(200) * 3600.5, wear=np.sqrt(range(200)))
    assert make_dataset(frame, target="y").left_out.keys() == {"elapsed", "wear"}
    assert make_dataset(frame, target="y", inputs=["a", "wear"]).pipeline.inputs == ["a", "wear"]


@pytest.mark.parametrize(("value", "reason"), [(7, "is constant"), ("done", "holds text")])
def test_unusable_target_is_an_error_that_lists_alternatives(make_dataset, table_frame, value, reason):
    with pytest.raises(DataError, match=f"'last' {reason}.*Choose from 'a', 'b', 'y'"):
        make_dataset(table_frame.assign(last=value))


def test_the_default_target_is_the_last_column_with_data(read_records, table_frame):
    assert read_records(table_frame.assign(predicted=None)).targets == ["y"]


def test_the_target_cannot_be_its_own_input(read_records, table_frame):
    with pytest.raises(UsageError, match="cannot also be an input"):
        read_records(table_frame, inputs=["a", "y"], target="y")


def test_labels_are_encoded_most_frequent_first(make_dataset, table_frame):
    table_frame.insert(0, "additive", ["None", "None", "lime", None] * 15)
    table_frame.insert(1, "line", [7, 7, 7, 12] * 15)
    dataset = make_dataset(table_frame, categorical="line")
    assert [feature.category for feature in dataset.pipeline.features[:4]] == ["None", "lime", "7", "12"]
    assert_array_equal(dataset.samples.x[1:4, :4], [[1, 0, 1, 0], [0, 1, 1, 0], [1, 0, 0, 1]])


def test_a_table_is_filled_from_its_training_rows_or_not_at_all(make_dataset, table_frame):
    table_frame.loc[:5, "a"] = np.nan
    dataset = make_dataset(table_frame)
    assert_allclose(get_unscaled_features(dataset)[:6, 0], table_frame["a"][dataset.split.train_rows].median())
    assert make_dataset(table_frame, fill=False).split.dropped_row_counts == {
        "with empty cells that are not filled (data.fill)": 6
    }


def test_series_is_forward_filled_up_to_max_fill(make_plan_and_dataset, make_series):
    frame = make_series()
    frame.loc[[*range(6), *range(50, 54)], "a"] = np.nan
    plan, dataset = make_plan_and_dataset(frame, {"window.horizon": 0, "window.length": 1}, max_fill=2)
    assert_allclose(get_unscaled_features(dataset)[50:52, 0], frame["a"][49])
    assert np.flatnonzero(dataset.samples.history_lengths == 0).tolist() == [*range(6), 52, 53]
    assert np.isfinite(dataset.samples.x).all()
    summary = dict(summarize_data(plan, dataset))
    assert summary["Empty inputs"].startswith("10 cells in a")
    assert summary["Rows lost"] == "8 with empty cells that are not filled (data.max_fill)"


def test_a_missing_target_is_carried_as_history_but_is_never_a_label(make_dataset, make_series):
    frame = make_series()
    frame.loc[frame.index % 10 > 0, "y"] = np.nan
    dataset = make_dataset(frame, {"window.length": 2, "window.adapt": False, "network.select_inputs": False})
    assert (np.r_[dataset.split.train_rows, dataset.split.test_rows] % 10 == 0).all()
    assert_allclose(get_unscaled_features(dataset)[21:31, 2], frame["y"][20])
    assert dataset.split.dropped_row_counts["without a target"] == 180


def test_a_logistic_output_needs_zeros_and_ones_and_leaves_them_unscaled(
    build_predictions_table, make_dataset, fit_linear_model, table_frame
):
    with pytest.raises(DataError, match="needs targets of 0 and 1"):
        make_dataset(table_frame, {"network.output": "logistic"})
    dataset = make_dataset(table_frame.assign(y=table_frame["y"] > 0), {"network.output": "logistic"})
    assert_array_equal(dataset.samples.y[:, 0], table_frame["y"] > 0)
    predicted = build_predictions_table(fit_linear_model(dataset), dataset)[["y_pred", "y_lo", "y_hi"]].to_numpy()
    assert (predicted.min(), predicted.max()) == (0, 1)


@pytest.mark.parametrize(
    ("has_time", "network", "has_window"), [(True, None, True), (False, None, False), (True, "bp", False)]
)
def test_a_time_makes_a_series_unless_the_network_is_bp(
    make_plan_and_dataset, make_series, has_time, network, has_window
):
    task = make_plan_and_dataset(make_series().iloc[:, 1 - has_time :], {"network.type": network})[0].task
    assert task.network == ("elman" if has_window else "bp")
    assert (task.window is not None) == has_window
    assert task.is_chronological  # y follows the row before, with a time column or without


@pytest.mark.parametrize("rows", [12, 200])
@pytest.mark.parametrize("network", ["elman", "bp"])
def test_resolved_config_reproduces_the_plan(
    make_plan_and_dataset, prepare_config, make_series, write_file, rows, network
):
    plan, first = make_plan_and_dataset(
        make_series(rows).assign(fixed=1, n=range(rows)), {"network.type": network}, target=4
    )
    same_plan, second = prepare_config(write_file(plan.config_yaml, "config.yaml"))
    assert (same_plan, second.pipeline) == (plan, first.pipeline)
    assert [fold.train_rows.tolist() for fold in second.split.folds] == [
        fold.train_rows.tolist() for fold in first.split.folds
    ]


def test_a_dataframe_reads_like_its_file(make_dataset, make_config, make_series):
    from_file = make_dataset(make_series())
    config = make_config(make_series())
    _, from_frame = prepare_dataset(config, load_records(config.data, make_series().set_index("time")))
    assert_array_equal(from_frame.samples.x, from_file.samples.x)


def test_haar_bands_match_manual_computation(make_dataset):
    y = np.random.default_rng(0).normal(size=80)
    dataset = make_dataset(pd.DataFrame({"y": y}), {"window.wavelet": {"name": "haar", "levels": 2}})
    assert_allclose(
        get_unscaled_features(dataset)[10], [y[9] - y[8:10].mean(), y[8:10].mean() - y[6:10].mean(), y[6:10].mean()]
    )
    assert dataset.samples.history_lengths[3:6].tolist() == [0, 1, 2]


@pytest.mark.parametrize("name", ["db2", "bior2.2"])
def test_bands_add_up_to_the_labels_and_to_persistence(make_dataset, make_series, name):
    frame = make_series().drop([80, 81])
    frame.loc[[0, 1, 40, 82], "y"] = np.nan
    plain = make_dataset(frame, {"window.steps": 2}, target=["y", "b"]).samples
    banded = make_dataset(frame, {"window.steps": 2, "window.wavelet.name": name}, target=["y", "b"]).samples
    assert_allclose(banded.bands.sum(axis=0), plain.y, atol=1e-12)
    assert (np.isnan(banded.bands) == np.isnan(plain.y)).all()
    is_usable = banded.history_lengths > 0
    assert_allclose(
        (banded.x @ banded.persistence_weights)[is_usable], (plain.x @ plain.persistence_weights)[is_usable], atol=1e-12
    )


def test_annual_data_keeps_monotonic_inputs(make_dataset, make_series):
    frame = make_series(40, "YS", "1980").assign(people=1.02 ** np.arange(40), number=range(40))
    assert make_dataset(frame, {"network.select_inputs": False}, target="y").left_out.keys() == {"number"}


def test_an_hour_of_the_day_is_no_counter(make_dataset, table_frame):
    assert make_dataset(table_frame.assign(hour=np.arange(60) % 24), target="y").pipeline.inputs == ["a", "b", "hour"]


def test_text_columns_are_never_the_default_target(read_records, table_frame):
    assert read_records(table_frame.assign(Quality="Good", seen=["by Li", *[None] * 59])).targets == ["y"]


def test_row_numbers_without_a_name_are_no_input(make_dataset, table_frame):
    assert make_dataset(table_frame.sample(20, random_state=0).to_csv()).left_out.keys() == {"column 1"}
