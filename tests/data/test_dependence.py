"""Data without signal must show no skill, and independent rows must not be treated as a time series."""

import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import Phase, given, settings
from hypothesis import seed as hypothesis_seed
from hypothesis import strategies as st
from sklearn.metrics import r2_score
from sklearn.neighbors import KNeighborsRegressor

from psoreg.config import load_config
from psoreg.data.split import build_outer_folds
from psoreg.errors import ConfigError
from psoreg.evaluation.data_summary import summarize_data
from psoreg.evaluation.forecasts import aggregate_by_case
from psoreg.files.loader import load_records
from psoreg.training.prepare import prepare_dataset

COLUMN_NAMES = ["a", "b", "c", "d", "y"]


def prepare_frame(frame, settings=None):
    config = load_config({"data": {"path": "unused.csv", "target": "y"}}, settings)
    return prepare_dataset(config, load_records(config.data, frame.reset_index(drop=True)))


def make_noise(row_count, seed=0):
    return pd.DataFrame(np.random.default_rng(seed).normal(size=(row_count, 5)), columns=COLUMN_NAMES)


def list_index_pairs(dataset):
    return [
        (dataset.split.train_rows, dataset.split.test_rows),
        *((fold.train_rows, fold.held_out_rows) for fold in dataset.split.folds),
    ]


def make_data_without_signal(seed, drift, replicates, copies, sites, subjects, dated, stacked, named=True):
    """Draw each column independently, so that no input predicts y for a new case."""
    rng = np.random.default_rng(seed)
    days = 600 // (max(sites, 1) * replicates) + 60
    day, site, _ = np.array(list(np.ndindex(days, max(sites, 1), replicates))).T
    values = rng.normal(size=(days, 5))
    values = (values.cumsum(axis=0) if drift else values)[day]
    if sites:
        values += 0.1 * rng.normal(size=(days, sites, 5))[day, site]
    frame = pd.DataFrame(values, columns=COLUMN_NAMES)
    if subjects:
        subject = rng.integers(40, size=days)[day]
        frame += 3 * values.std() * rng.normal(size=(40, 5))[subject]
        frame["subject"] = subject
    frame["y"] += 0.05 * rng.normal(size=len(frame))
    settings = {}
    if sites:
        frame["site"] = [f"site {k}" for k in site]
        settings["data.group"] = "site" if named else None
    if dated:
        frame["date"] = pd.Timestamp("2024") + pd.to_timedelta(day, "D")
        settings["network.type"] = "bp"
    if stacked:
        frame = frame.iloc[np.argsort(site, kind="stable")]
    return pd.concat([frame] * copies), settings


def score_nearest_neighbor(dataset):
    """Return the R² of a 1-nearest-neighbour model on the test rows, and its median over the folds."""
    x = dataset.samples.x
    y = dataset.samples.y[:, 0]
    actual_and_predicted = [
        (y[held_out], KNeighborsRegressor(1).fit(x[train], y[train]).predict(x[held_out]))
        for train, held_out in list_index_pairs(dataset)
    ]
    return r2_score(*actual_and_predicted[0]), np.median([r2_score(*pair) for pair in actual_and_predicted[1:]])


@settings(max_examples=40, phases=[Phase.generate])  # shrinking would take minutes
@given(
    seed=st.integers(0, 1000),
    drift=st.booleans(),
    replicates=st.sampled_from([1, 3]),
    copies=st.sampled_from([1, 2]),
    sites=st.sampled_from([0, 4, 8]),
    subjects=st.booleans(),
    dated=st.booleans(),
    stacked=st.booleans(),
    named=st.booleans(),
)
def test_data_without_signal_shows_no_skill(**options):
    """Leakage gives this model an R² of 0.6 or more. On a small test set, chance can give a small positive R²."""
    assert max(score_nearest_neighbor(prepare_frame(*make_data_without_signal(**options))[1])) < 0.45


def test_subjects_whose_effects_look_smooth_by_chance_stay_together():
    options = {"drift": True, "replicates": 1, "copies": 1, "sites": 0, "dated": True, "stacked": False}
    plan, _ = prepare_frame(*make_data_without_signal(seed=0, subjects=True, **options))
    assert plan.task.split.together == ["subject"]


def test_nearest_neighbor_score_detects_a_leaking_split():
    assert min(score_nearest_neighbor(prepare_frame(make_noise(600).cumsum(), {"split.mode": "shuffled"})[1])) > 0.8
    assert (
        min(
            score_nearest_neighbor(prepare_frame(make_noise(60).loc[np.arange(180) // 3], {"split.together": False})[1])
        )
        > 0.6
    )


def make_table(row_count, seed, noise_sd=0.05):
    frame = make_noise(row_count, seed)
    frame["b"] += frame["a"]
    return frame.assign(y=2 * frame["a"] + np.sin(2 * frame["b"]) + noise_sd * frame["y"])


@hypothesis_seed(0)  # by default the examples change with the source text of the test
@given(
    st.integers(0, 1000), st.sampled_from([30, 100, 1000]), st.sampled_from(COLUMN_NAMES), st.booleans(), st.booleans()
)
def test_a_sorted_table_is_shuffled_and_loses_no_row(seed, rows, key, rising, numbered):
    frame = make_table(rows, seed).sort_values(key, ascending=rising)
    plan, dataset = prepare_frame(frame.assign(n=range(1, rows + 1)) if numbered else frame)
    assert (plan.task.split.mode, plan.task.split.together) == ("shuffled", [])
    assert (len(dataset.split.train_rows), dataset.pipeline.inputs) == (0.8 * rows, COLUMN_NAMES[:4])


@pytest.mark.xfail(strict=True, reason="about 2 % of sorted tables with 30 rows are detected as time series")
def test_a_small_sorted_table_with_a_chance_trend_is_shuffled():
    plan, _ = prepare_frame(make_table(30, 336).sort_values("a", ascending=False))
    assert plan.task.split.mode == "shuffled"


@pytest.mark.parametrize("levels", [(3, 3, 3, 3), (30, 30), (2, 50), (12, 4, 6), (200,)])
@pytest.mark.parametrize("replicates", [1, 2])
def test_a_designed_experiment_is_shuffled(levels, replicates):
    grid = np.repeat(list(itertools.product(*(np.linspace(0.5, 3, count) for count in levels))), replicates, axis=0)
    frame = pd.DataFrame(grid, columns=COLUMN_NAMES[: len(levels)])
    frame["y"] = 5 * grid[:, 0] + np.sin(grid.sum(axis=1)) + 0.01 * make_noise(len(grid))["y"]
    plan, dataset = prepare_frame(frame, {"network.type": "elman"})
    assert (plan.task.split.mode, plan.task.window, dataset.split.dropped_row_counts) == ("shuffled", None, {})


def test_a_design_whose_factors_are_the_targets_is_shuffled():
    factor, y = np.array(list(np.ndindex(20, 30))).T + 1.0
    frame = pd.DataFrame({"a": np.sqrt(factor + y * 1.1), "b": np.log(factor / (y + 0.3)), "factor": factor, "y": y})
    assert not prepare_frame(frame, {"data.target": ["factor", "y"]})[0].task.is_chronological


def test_a_table_that_is_sorted_by_a_label_is_shuffled():
    frame = make_table(300, 0).assign(kind=np.repeat(["oak", "ash", "elm"], 100))
    frame[COLUMN_NAMES] += np.repeat([0, 9, 4], 100)[:, None]
    assert not prepare_frame(frame)[0].task.is_chronological


@pytest.mark.parametrize(
    "extra", [{}, {"time": np.arange(400) / 2}, {"run hours": make_noise(400)["a"].abs().cumsum()}]
)
def test_a_time_series_keeps_its_task_and_is_split_in_file_order(extra):
    plan, dataset = prepare_frame(make_noise(400).cumsum().assign(**extra))
    assert (plan.task.network, plan.task.window, dataset.pipeline.inputs) == ("bp", None, COLUMN_NAMES[:4])
    assert dataset.split.test_rows.tolist() == list(range(280, 400))
    assert "a recording in which neighbours are alike (split.mode)" in dict(summarize_data(plan, dataset))["Kept apart"]


@pytest.mark.parametrize(("hold", "levels"), [(1, 1000), (2, 2), (5, 2), (20, 1000)])
def test_elman_on_a_step_test_is_a_series(hold, levels):
    u = pd.Series(np.random.default_rng(0).integers(levels, size=600 // hold).repeat(hold) / levels)
    frame = pd.DataFrame({"u": u, "y": u.ewm(alpha=0.3).mean().shift(fill_value=0) + 0.005 * make_noise(600)["y"]})
    assert prepare_frame(frame, {"network.type": "elman"})[0].task.window


def make_site_panel(count, **times):
    shock = make_noise(150).loc[np.tile(np.arange(150), count)].reset_index(drop=True)
    columns = {name: np.tile(values, count) for name, values in times.items()}
    return (shock + 0.2 * make_noise(150 * count, 1)).assign(site=np.arange(150 * count) // 150, **columns)


@pytest.mark.parametrize("count", [4, 8])
@pytest.mark.parametrize("time", [pd.date_range("2024", periods=150), np.arange(150.0)])
def test_sites_are_split_by_date_in_test_set_folds_and_compare(count, time):
    plan, dataset = prepare_frame(make_site_panel(count, day=time), {"data.group": "site", "data.time": "day"})
    outer_pairs = [(fold.train_rows, fold.held_out_rows) for fold in build_outer_folds(dataset.records, plan.task, 5)]
    times = dataset.records.times
    for train, held_out in list_index_pairs(dataset) + outer_pairs:
        assert not set(times[train]) & set(times[held_out])
    assert len(aggregate_by_case(dataset, dataset.split.test_rows, np.ones(45 * count))) == 45


def test_batches_on_one_curve_are_split_by_group_and_keep_the_age_input():
    age = np.tile(np.arange(50.0) / 2, 10)
    frame = make_noise(500).assign(age=age, batch=np.arange(500) // 50, y=lambda f: np.sin(age / 8) + 0.01 * f["y"])
    _, dataset = prepare_frame(frame, {"data.group": "batch"})
    assert "age" in dataset.pipeline.inputs
    for train, held_out in list_index_pairs(dataset):
        assert not set(frame["batch"][train]) & set(frame["batch"][held_out])


@pytest.mark.parametrize("label", ["S{}", "{}", None])
@pytest.mark.parametrize("listed", [None, COLUMN_NAMES[:4]])
def test_no_subject_spans_training_and_held_out_rows(label, listed):
    subject = np.random.default_rng(0).permutation(320) // 8
    frame = make_noise(40).loc[subject].reset_index(drop=True) + (0.3 if label else 0.03) * make_noise(320, 1)
    if label:
        frame["subject"] = [label.format(number) for number in subject]
    plan, dataset = prepare_frame(frame, {"data.inputs": listed})
    outer_pairs = [(fold.train_rows, fold.held_out_rows) for fold in build_outer_folds(dataset.records, plan.task, 5)]
    assert (dataset.pipeline.inputs, len(dataset.split.test_rows)) == (COLUMN_NAMES[:4], 64)
    for train, held_out in list_index_pairs(dataset) + outer_pairs:
        assert not set(subject[train]) & set(subject[held_out])


@pytest.mark.parametrize("label", ["R{}", "{}", None])
@pytest.mark.parametrize("layout", ["sorted", "shuffled", "dated"])
@pytest.mark.parametrize(("subject_count", "row_count"), [(60, 8), (14, 20)])
def test_subjects_are_found_by_content(label, layout, subject_count, row_count):
    subject = np.arange(subject_count).repeat(row_count)
    if layout != "sorted":
        subject = np.random.default_rng(0).permutation(subject)
    frame = make_noise(len(subject), 1)
    frame[["a", "b", "y"]] = make_noise(subject_count)[["a", "b", "y"]].to_numpy()[subject]
    frame["y"] += 0.1 * make_noise(len(subject), 2)["y"]
    if label:
        frame["rabbit"] = [label.format(number + 101) for number in subject]
    if layout == "dated":
        frame["date"] = pd.date_range("2024", periods=len(frame))
    _, dataset = prepare_frame(frame, {"network.type": "bp"})
    assert dataset.pipeline.inputs == COLUMN_NAMES[:4]
    for train, held_out in list_index_pairs(dataset):
        assert not set(subject[train]) & set(subject[held_out])


@pytest.mark.parametrize("name", ["Pipe ID", "batch"])
@pytest.mark.parametrize("level_count", [6, 20])
def test_a_repeated_size_with_a_smooth_effect_is_an_input_and_no_subject(name, level_count):
    size = 25 * np.random.default_rng(1).integers(1, level_count + 1, 200)
    plan, dataset = prepare_frame(make_noise(200).assign(**{name: size}, y=lambda frame: 500 / size + 0.3 * frame["y"]))
    assert (plan.task.split.together, dataset.left_out) == ([], {})


def test_specimens_whose_target_follows_from_their_inputs_are_not_grouped():
    specimen = np.random.default_rng(0).permutation(320) // 8
    frame = make_table(40, 0).loc[specimen].assign(d=make_noise(320, 1)["d"].to_numpy())
    assert prepare_frame(frame.assign(y=frame["y"] + frame["d"]))[0].task.split.together == []


def test_a_step_test_with_a_running_total_is_a_time_series():
    rng = np.random.default_rng(0)
    u = pd.Series(rng.integers(2, size=120).repeat(5))
    frame = pd.DataFrame({"meter": rng.random(600).cumsum(), "u": u, "y": u.ewm(alpha=0.3).mean()})
    plan, dataset = prepare_frame(frame)
    assert (plan.task.is_chronological, dataset.pipeline.inputs) == (True, ["u"])


@pytest.mark.parametrize(("name", "order"), [("subject", np.arange(240)), ("rabbit", np.arange(240) * 77 % 240)])
def test_subjects_who_all_get_the_same_doses_are_held_out_whole(name, order):
    subject, dose = np.array(list(np.ndindex(20, 12)))[order].T
    y = dose / 4 + make_noise(20)["y"].to_numpy()[subject] + 0.1 * make_noise(240)["y"]
    plan, dataset = prepare_frame(pd.DataFrame({name: subject, "dose": dose, "y": y}))
    assert (plan.task.split.together, len(dataset.split.train_rows), len(dataset.split.test_rows)) == ([name], 192, 48)


def test_an_unknown_column_in_together_is_refused():
    with pytest.raises(ConfigError, match=r"split\.together.*'subjct'"):
        prepare_frame(make_noise(50), {"split.together": "subjct"})


@pytest.mark.parametrize("timed", [True, False])
def test_a_file_that_was_exported_twice_is_read_as_once(timed):
    original = make_noise(200).assign(time=pd.date_range("2024", periods=200, freq="h")).iloc[:, : 5 + timed]
    plan, dataset = prepare_frame(pd.concat([original, original]), {"window.length": 3})
    assert np.array_equal(dataset.samples.x, prepare_frame(original, {"window.length": 3})[1].samples.x)
    assert dict(summarize_data(plan, dataset))["Duplicates"].startswith("200 rows dropped")


def test_no_row_is_forecast_from_a_row_with_the_same_time():
    original = make_noise(200).assign(time=pd.date_range("2024", periods=200, freq="h"))
    _, dataset = prepare_frame(pd.concat([original, original.assign(y=original["y"].round(2))]), {"window.length": 3})
    row_indices = np.r_[dataset.split.train_rows, dataset.split.test_rows]
    times = dataset.records.times
    assert (times[row_indices] > times[row_indices - 1]).all()


@pytest.mark.parametrize("kind", [None, "elman"])
def test_unnamed_stations_are_a_table_that_is_split_by_date(kind):
    frame = make_noise(400).assign(date=pd.date_range("2024", periods=10).repeat(40))
    plan, dataset = prepare_frame(frame, {"network.type": kind})
    assert (plan.task.window, dataset.split.test_rows.tolist()) == (None, list(range(280, 400)))


@pytest.mark.parametrize("kind", [None, "elman"])
def test_samples_at_uneven_times_keep_their_test_rows(kind):
    steps = np.r_[[2] * 210, np.random.default_rng(0).choice([3, 4, 7], 90)]
    frame = make_noise(300).assign(date=pd.Timestamp("2022") + pd.to_timedelta(steps.cumsum(), "D"))
    plan, dataset = prepare_frame(frame, {"network.type": kind})
    assert (len(dataset.split.test_rows), plan.task.window is None) == (90, kind is None)


@pytest.mark.parametrize("degrees", [np.random.default_rng(0).permutation(100)[:80], np.arange(80)])
def test_distinct_whole_numbers_that_drive_the_target_are_an_input(degrees):
    frame = make_noise(80).assign(temperature=300 + degrees, y=lambda f: degrees / 10 + 0.3 * f["y"])
    plan, dataset = prepare_frame(frame)
    assert "temperature" in dataset.pipeline.inputs
    assert not plan.task.is_chronological
