import subprocess
import sys
from datetime import timedelta

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import psoreg

X = np.linspace(-2, 2, 80)
CURVE = pd.DataFrame({"x": np.random.default_rng(0).permutation(X)}).assign(y=lambda rows: rows.x**2)


def test_run_load_and_predict_silently(write_config, tmp_path, capfd):
    run = psoreg.run(write_config(CURVE), {"network.hidden": 5}, out=tmp_path / "runs", jobs=1)
    assert run.metrics["metrics"]["test"]["y"]["r2"] > 0.9
    predicted = psoreg.load(tmp_path / "runs/task").predict(CURVE[["x"]])
    assert_allclose(predicted.y_pred, pd.read_csv(run.folder / "predictions.csv").y_pred, rtol=1e-7)
    assert capfd.readouterr() == ("", "")
    with pytest.raises(psoreg.PsoregError, match="stale"):
        psoreg.load(run.folder, max_age=timedelta(0))


def test_compare(write_config, tmp_path):
    comparison = psoreg.compare(write_config(CURVE), folds=1, out=tmp_path / "runs", jobs=1)
    assert {"ridge", "plain", "random-search", "pso"} <= set(comparison.results["contenders"])
    with pytest.raises(psoreg.PsoregError, match="no finished run"):
        psoreg.load(comparison.folder.parent)


def test_a_bad_config_raises_the_commands_message():
    with pytest.raises(psoreg.PsoregError, match="Did you mean 'swarm'"):
        psoreg.run({"data": {"path": "rows.csv"}, "pso": {"swarn": 3}})


def test_importing_changes_no_global_get_state():
    script = """
import logging, os
import matplotlib, numba, pandas, scipy.linalg, scipy.special, sklearn
def get_state():
    return dict(os.environ), numba.config.CACHE_DIR, dict(matplotlib.rcParams.items()), logging.root.handlers[:]
before = get_state()
import psoreg.api, psoreg.network.trainers, psoreg.workflows.compare
assert get_state() == before
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_optimize_finds_the_maximum_of_a_paraboloid(write_config, tmp_path):
    a, b = np.random.default_rng(0).uniform(-1, 1, (2, 300))
    config = write_config(pd.DataFrame({"a": a, "b": b, "y": -((a - 0.3) ** 2) - (b + 0.2) ** 2}))
    run = psoreg.run(config, {"trainer.final_epochs": 300}, out=tmp_path, jobs=1)
    assert psoreg.optimize(run.folder, max="y")["inputs"] == pytest.approx({"a": 0.3, "b": -0.2}, abs=0.15)
    assert psoreg.optimize(run.folder, max="y", fix={"a": 0}, where="b >= 0")["inputs"] == pytest.approx(
        {"a": 0, "b": 0}, abs=1e-3
    )
