import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from psoreg.data.split import build_outer_folds
from psoreg.errors import UsageError
from psoreg.evaluation.data_summary import summarize_data
from psoreg.files.loader import load_records
from psoreg.planning.task import resolve_task
from psoreg.stages.scaler import Scaler
from psoreg.training.prepare import prepare_dataset


def expand_rows(row_indices, rows_before, rows_after):
    return set((row_indices[:, None] + np.arange(-rows_before, rows_after + 1)).ravel())


def prepare_outer_datasets(config, fold_count):
    records = load_records(config.data)
    return [
        prepare_dataset(config, records, outer_fold)[1]
        for outer_fold in build_outer_folds(records, resolve_task(config, records), fold_count)
    ]


def list_train_test_pairs(dataset):
    return [
        (dataset.split.train_rows, dataset.split.test_rows),
        *((fold.train_rows, fold.held_out_rows) for fold in dataset.split.folds),
    ]


def test_chronological_split_matches_manual_computation(make_dataset, make_series):
    dataset = make_dataset(make_series(100), {"window.length": 5, "window.target_history": False, "split.folds": 1})
    assert dataset.split.gap == 5
    assert dataset.split.test_rows.tolist() == list(range(70, 100))
    assert dataset.split.train_rows.tolist() == list(range(5, 65))
    assert dataset.split.folds[0].held_out_rows.tolist() == list(range(53, 65))
    assert dataset.split.folds[0].train_rows.tolist() == list(range(5, 48))


def test_default_gap_keeps_training_and_held_out_windows_disjoint(make_dataset, make_series):
    dataset = make_dataset(make_series(300), {"window": {"length": 4, "horizon": 2, "steps": 3, "target_delay": 5}})
    assert_array_equal(np.concatenate([fold.held_out_rows for fold in dataset.split.folds]), dataset.split.train_rows)
    for train, held_out in list_train_test_pairs(dataset):
        assert not expand_rows(train, 8, 2) & expand_rows(held_out, 8, 2)
        assert expand_rows(train, 9, 3) & expand_rows(held_out, 8, 2)  # the gap is minimal


@pytest.mark.parametrize("mode", ["chronological", "shuffled"])
def test_no_training_label_lies_in_a_held_out_row(make_dataset, make_series, mode):
    dataset = make_dataset(make_series(400), {"window.steps": 3, "split.gap": 0, "split.mode": mode})
    for train, held_out in list_train_test_pairs(dataset):
        assert len(train) > 100
        assert not expand_rows(train, 0, 2) & expand_rows(held_out, 0, 2)


def test_the_test_rows_do_not_depend_on_the_window(make_dataset, make_series):
    assert_array_equal(
        make_dataset(make_series(), {"window.length": 2}).split.test_rows,
        make_dataset(make_series(), {"window.length": 12}).split.test_rows,
    )


@pytest.mark.parametrize(
    "settings", [{}, {"window.wavelet.levels": 1}, {"network.type": "bp", "split.mode": "shuffled"}]
)
def test_test_values_do_not_affect_training_data(make_plan_and_dataset, make_series, settings):
    frame = make_series().assign(fuel=["gas", "oil"] * 100, fixed=1.0)
    frame.loc[::7, "b"] = np.nan
    plan, first = make_plan_and_dataset(frame, settings, target="y")
    frame.loc[first.split.test_rows, ["a", "y", "fixed"]] *= 1000
    frame.loc[first.split.test_rows, ["b", "fuel"]] = [5, "wood"]
    same_plan, second = make_plan_and_dataset(frame, settings, target="y")
    assert (second.pipeline, same_plan) == (first.pipeline, plan)
    assert_array_equal(second.split.train_rows, first.split.train_rows)
    row_indices = sorted(expand_rows(first.split.train_rows, first.split.max_window_length - 1, 0))
    assert_array_equal(second.samples.x[row_indices], first.samples.x[row_indices])
    assert_array_equal(second.samples.y[first.split.train_rows], first.samples.y[first.split.train_rows])


def test_a_shuffled_split_follows_the_seed(make_dataset, table_frame):
    first, repeated, reseeded = (make_dataset(table_frame, {"seed": seed}) for seed in (1, 1, 2))
    assert (len(first.split.train_rows), len(first.split.test_rows), len(first.split.folds)) == (48, 12, 5)
    assert first.split.test_rows.tolist() == repeated.split.test_rows.tolist() != reseeded.split.test_rows.tolist()


def test_with_no_test_every_row_trains(make_dataset, table_frame):
    dataset = make_dataset(table_frame, {"split.test": 0, "pso.optimize": "weights"})
    assert (len(dataset.split.train_rows), len(dataset.split.test_rows), len(dataset.split.folds)) == (60, 0, 1)


@pytest.mark.parametrize("network", ["elman", "bp"])
def test_groups_are_never_split(make_dataset, make_series, network):
    frame = make_series().drop(columns="time").assign(batch=np.repeat(range(10), 20))
    dataset = make_dataset(frame, {"network.type": network}, group="batch")
    for train, held_out in list_train_test_pairs(dataset):
        assert not set(frame["batch"][train]) & set(frame["batch"][held_out])


def test_concurrent_sites_are_split_at_the_same_time(make_dataset, make_series):
    frame = pd.concat([make_series(100).assign(site=site) for site in "AB"]).sort_values("time")
    dataset = make_dataset(frame, group="site")
    assert dataset.records.times[dataset.split.train_rows].max() < dataset.records.times[dataset.split.test_rows].min()
    assert len(dataset.split.test_rows) == 60


def test_named_groups_or_files_are_the_test_set(make_plan_and_dataset, make_series, write_file):
    frame = make_series().assign(batch=np.repeat([7, 8, 9, 10], [60, 3, 77, 60]))
    plan, dataset = make_plan_and_dataset(frame, {"split.test_groups": [7, 8], "window.length": 4}, group="batch")
    assert dataset.split.test_rows.tolist() == list(range(4, 60))
    assert "test groups: 7; no sample comes from group 8" in dict(summarize_data(plan, dataset))["Split"]

    plan, dataset = make_plan_and_dataset(
        make_series()[100:], {"window.length": 4}, test_path=write_file(make_series()[:100], "earlier.csv")
    )
    assert set(dataset.records.files[dataset.split.test_rows]) == {"earlier.csv"}
    assert len(dataset.split.train_rows) == len(dataset.split.test_rows) == 96


def test_outer_folds_of_a_table_test_each_row_once(make_config, table_frame):
    test_rows = [dataset.split.test_rows for dataset in prepare_outer_datasets(make_config(table_frame), 5)]
    assert sorted(np.concatenate(test_rows)) == list(range(60))


def test_outer_folds_of_a_series_roll_forward(make_config, make_series):
    datasets = prepare_outer_datasets(make_config(make_series()), 4)
    assert np.concatenate([dataset.split.test_rows for dataset in datasets]).tolist() == list(range(100, 200))
    for dataset in datasets:
        assert dataset.split.train_rows.max() < dataset.split.test_rows.min()
        offset, _ = dataset.pipeline.find_stage(Scaler).columns["y"]
        assert offset == pytest.approx(make_series()["y"][: dataset.split.test_rows[0]].mean())


@pytest.mark.parametrize("rows", [10, 11, 16, 30])
@pytest.mark.parametrize("network", ["elman", "bp"])
def test_the_defaults_shrink_to_small_data(make_dataset, make_series, rows, network):
    for train, held_out in list_train_test_pairs(make_dataset(make_series(rows), {"network.type": network})):
        assert len(train) >= 2
        assert len(held_out) >= 1


@pytest.mark.parametrize(
    ("settings", "expected_key"),
    [
        ({"split.test": 0.99}, "split.test"),
        ({"split.folds": 500}, "split.folds"),
        ({"split.gap": 500}, "split.gap"),
        ({"window.length": 150}, "window.length"),
        ({"window.horizon": 10**9}, "window.horizon"),
        ({"split.test_groups": [1]}, "data.group"),
    ],
)
def test_an_impossible_split_names_its_key(make_dataset, make_series, settings, expected_key):
    with pytest.raises(UsageError, match=expected_key):
        make_dataset(make_series(), settings)
