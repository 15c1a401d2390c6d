import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from psoreg.errors import ConfigError
from psoreg.stages.group_scaler import GroupScaler
from psoreg.stages.logarithm import Logarithm
from psoreg.stages.output_bounds import find_bounds
from psoreg.stages.scaler import Scaler
from psoreg.training.stage_selection import select_transforms
from psoreg.workers import Workers

A, B, NOISE = np.random.default_rng(0).normal(size=(3, 400))
WAVE = np.sin(np.arange(400) / 4)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ((WAVE + 0.1 * A).clip(0), (0, None)),
        ((90 + 10 * A).clip(max=100), (None, 100)),
        (np.exp(A), (0, None)),
        (14 + 11 * WAVE + 0.1 * A, (None, None)),
        ((14 + 3 * A).round(), (None, None)),
        (np.r_[np.full(50, 20.0), 30 - 10 * np.exp(-np.arange(350) / 300)], (None, None)),
    ],
    ids=["night", "saturated", "amount", "temperature", "rounded", "from rest"],
)
def test_bounds_are_inferred_from_the_values(values, expected):
    assert find_bounds(values) == expected


def select_dataset_transforms(make_job, frame, **sections):
    return select_transforms(*make_job(frame, **sections), Workers())


def test_a_logarithm_is_taken_only_where_it_validates_better(make_job):
    product = select_dataset_transforms(make_job, pd.DataFrame({"a": A, "b": B, "y": np.exp(A + B + 0.01 * NOISE)}))
    assert product.pipeline.find_stage(Logarithm)
    assert_allclose(product.signals.select().decode(product.samples.y), product.labels)
    linear = pd.DataFrame({"a": np.exp(A / 2), "b": B, "y": 10 * np.exp(A / 2) + B / 3 + 0.01 * NOISE})
    assert not select_dataset_transforms(make_job, linear).pipeline.find_stage(Logarithm)


def test_a_logarithm_that_is_asked_for_needs_positive_values(make_job):
    with pytest.raises(ConfigError, match="not always above 0"):
        select_dataset_transforms(make_job, pd.DataFrame({"a": A, "y": B}), logarithm=True)


def test_sites_of_different_size_get_their_own_scales(make_job, fit_linear_model):
    size = np.repeat([1, 1000], 200)
    times = np.tile(pd.date_range("2024", periods=200, freq="h"), 2)
    frame = pd.DataFrame({"time": times, "site": size, "a": A, "y": size * (10 + A + 0.1 * NOISE)})
    dataset = select_dataset_transforms(make_job, frame, data={"group": "site"}, window={"horizon": 0}, logarithm=False)
    offset, scale = dataset.pipeline.find_stage(Scaler).columns["y"]  # GroupScaler follows Scaler
    group_scales = np.array(list(dataset.pipeline.find_stage(GroupScaler).columns["y"].values()))
    assert_allclose(group_scales * scale + [offset, 0], [(10, 1), (10_000, 1000)], rtol=0.15)
    assert_allclose(dataset.signals.select().decode(dataset.samples.y), dataset.labels)
    notes = fit_linear_model(dataset).predict(frame.assign(site=np.repeat([1, 7], 200)))["note"]
    assert notes.str.contains("the size of y is not known for this site")[[199, 399]].tolist() == [False, True]
