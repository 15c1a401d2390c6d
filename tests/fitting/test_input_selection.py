"""The search over inputs and delays, on simulated plants whose true inputs and dead times are known."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.signal import lfilter

import psoreg
from psoreg.config import load_config
from psoreg.errors import ConfigError
from psoreg.fitting.fit import fit_ensemble
from psoreg.fitting.inputs.screening import Proposal, propose_inputs
from psoreg.fitting.inputs.surrogate import Surrogate
from psoreg.training.input_selection import build_problem
from psoreg.workers import Workers

SHORT_WINDOW = {"horizon": 0, "length": {"min": 1, "max": 4}, "max_delay": 50}


def simulate_plant(row_count=700, tag_count=8, seed=0):
    """`tag1` acts after 40 rows, and `tag3` through its square after 12."""
    rng = np.random.default_rng(seed)
    tags = lfilter([0.3], [1, -0.95], rng.normal(size=(row_count + 40, tag_count)), axis=0)
    y = np.tanh(tags[:-40, 1]) + 0.5 * tags[28:-12, 3] ** 2 + 0.05 * rng.normal(size=row_count)
    return pd.DataFrame(tags[40:]).add_prefix("tag").assign(y=y)


def test_run_finds_inputs_and_dead_times(write_config, prepare_config, tmp_path, monkeypatch):
    monkeypatch.setattr("psoreg.report.run.write_report", lambda *arguments: [])
    frame = simulate_plant()
    run = psoreg.run(write_config(frame, window=SHORT_WINDOW), out=tmp_path, jobs=1)
    assert run.metrics["inputs"] == ["tag1", "tag3"]
    assert dict(run.metrics["data"])["Inputs"] == "tag1 (delay 40) and tag3 (delay 12)"
    assert run.metrics["metrics"]["test"]["y"]["r2"] > 0.9
    assert_allclose(run.model.predict(frame[["tag1", "tag3"]])["y_pred"], run.model.predict(frame)["y_pred"])
    saved_plan, saved_dataset = prepare_config(run.folder / "config.yaml")
    assert saved_dataset.pipeline.features == run.model.features
    assert saved_plan.config_yaml == (run.folder / "config.yaml").read_text(encoding="utf-8")


@pytest.mark.parametrize(("select_inputs", "expected_count"), [(None, 4), (True, 2)])
def test_listed_input_is_dropped_only_on_request(make_job, select_inputs, expected_count):
    data = {"inputs": ["tag0", "tag1", "tag2", "tag3"]}
    plan, dataset = make_job(simulate_plant(), window=SHORT_WINDOW, data=data, network={"select_inputs": select_inputs})
    assert len(dataset.pipeline.inputs) == expected_count
    assert plan.task.input_delays == {"tag1": [40], "tag3": [12]}


@pytest.mark.parametrize("seed", range(3))
def test_screening_finds_true_pairs_from_rare_labels(make_job, seed):
    frame = simulate_plant(2000, 20, seed)
    frame.loc[frame.index % 3 > 0, "y"] = np.nan
    _, dataset = make_job(frame, window={"horizon": 0, "length": 4}, network={"select_inputs": False})
    proposals = propose_inputs(build_problem(dataset, 60, True))
    assert {proposal.column: proposal.delay for proposal in proposals} == {"tag1": 40, "tag3": 12}


def test_noise_inputs_do_not_inflate_validation_score(make_job):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 201))).add_prefix("x")
    plan, dataset = make_job(frame, network={"select_inputs": True, "hidden": 4})
    errors = fit_ensemble(plan, dataset.training, Workers()).out_of_fold - dataset.training.y
    assert 1 - np.nanmean(errors**2) / np.nanvar(dataset.training.y) < 0.05


def test_fold_does_not_use_proposal_of_other_folds(make_job):
    plan, dataset = make_job(simulate_plant(), window={"horizon": 0, "length": 1}, network={"select_inputs": False})
    problem = build_problem(dataset, 50, True)
    surrogate = Surrogate(plan, replace(problem, folds=problem.folds[:1]), [Proposal("tag1", {1: 40, 2: 40})], 0)
    assert surrogate.compute_fitness({0: 0}) == surrogate.compute_fitness({})


def test_given_delays_become_feature_lags(make_job):
    window = {"horizon": 1, "length": 1, "target_history": False, "delays": {"tag1": [3, 40]}}
    _, dataset = make_job(simulate_plant(200, 4), window=window, network={"select_inputs": False})
    assert [feature.lag for feature in dataset.pipeline.features] == [1, 3, 40, 1, 1]


@pytest.mark.parametrize(
    ("window", "message"),
    [
        ({"delays": {"tag11": 5}}, "Did you mean 'tag1'"),
        ({"delays": {"tag1": 0}}, "at least window.horizon"),
        ({"delays": {"tag1": 5}, "max_delay": 9}, "cannot be combined"),
        ({"max_delay": 5000}, "more training rows"),
        ({"max_delay": 20, "seasons": [12]}, "cannot be combined with window.seasons"),
    ],
)
def test_impossible_delay_is_refused(write_config, prepare_config, window, message):
    with pytest.raises(ConfigError, match=message):
        prepare_config(load_config(write_config(simulate_plant(200, 4), window=window)))
