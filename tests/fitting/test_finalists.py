from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from psoreg.data.samples import subsample_rows
from psoreg.fitting.fit import fit_ensemble
from psoreg.fitting.fitness import select_checkpoint
from psoreg.fitting.trainer import Trainer
from psoreg.network.training import Checkpoint, TrainingResult
from psoreg.workers import Workers

A, B, NOISE = np.random.default_rng(0).normal(size=(3, 300))
FRAME = pd.DataFrame({"a": A, "b": B, "y": 3 * A + np.tanh(3 * B) + 0.02 * NOISE})


def make_learning_curve(*losses):
    return [TrainingResult([Checkpoint(epoch, 0, loss, np.zeros(1)) for epoch, loss in enumerate(losses)], "epochs")]


def test_all_folds_keep_the_checkpoint_that_is_best_over_them_all(make_job):
    plan, _ = make_job(FRAME)
    # Separately, the folds would select 1 and 3. The sums of their RMSEs are 6, 4, 3.5 and 5.
    folds = [make_learning_curve(9, 1, 2.25, 16), make_learning_curve(9, 9, 4, 1)]
    assert select_checkpoint(folds, plan) == (2, [2.25, 4])
    assert select_checkpoint(folds, replace(plan, patience=0)) == (3, [16, 1])


def test_a_stopped_fold_keeps_its_last_checkpoint_and_a_diverged_checkpoint_is_skipped(make_job):
    plan, _ = make_job(FRAME)
    assert select_checkpoint([make_learning_curve(9, 4), make_learning_curve(9, 4, 1, np.nan)], plan) == (2, [4, 1])


def test_a_refit_of_no_epochs_predicts_as_its_fold_did(make_job, monkeypatch):
    """Beside a linear path each fold scales its labels differently, and the refit must undo that."""
    monkeypatch.setattr("psoreg.fitting.trainer.REFIT_EPOCH_RATIOS", (0, 0))
    plan, dataset = make_job(FRAME, network={"linear_path": True}, pso={"optimize": "none"})
    refitted, unrefitted = (
        fit_ensemble(replace(plan, refit=refit), dataset.training, Workers()).ensemble for refit in (True, False)
    )
    for actual, expected in zip(refitted.members, unrefitted.members, strict=True):
        assert_allclose(actual.weights, expected.weights, rtol=1e-5)


@given(st.integers(1, 5000), st.sampled_from([100, 1024, 1500]))
def test_subsampled_rows_are_distinct_and_spread_from_first_to_last(row_count, max_row_count):
    row_indices = 3 * np.arange(row_count)
    subsample = subsample_rows(row_indices, max_row_count)
    assert min(row_count, max_row_count - 63) <= len(subsample) <= max_row_count
    assert (np.diff(subsample) > 0).all() and np.isin(subsample, row_indices).all()
    assert (subsample[0], subsample[-1]) == (row_indices[0], row_indices[-1])
    assert np.diff(subsample // 3).max(initial=0) <= 1 + 70 * row_count / max_row_count


@pytest.mark.parametrize(("key", "stage"), [("pso", 0), ("trainer", -1)])
def test_no_network_trains_on_more_than_max_rows(make_job, monkeypatch, key, stage):
    row_counts = []
    build_objective = Trainer.build_objective

    def record_row_count(self, job, row_indices, training=False, noisy=False):
        row_counts.extend([len(row_indices)] * training)
        return build_objective(self, job, row_indices, training, noisy)

    monkeypatch.setattr(Trainer, "build_objective", record_row_count)
    plan, dataset = make_job(FRAME, **{key: {"max_rows": 100}})
    fit_ensemble(plan, dataset.training, Workers())
    assert (row_counts[stage], max(row_counts)) == (100, 240 if key == "pso" else 100)
