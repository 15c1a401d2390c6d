import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import psoreg

pytest.importorskip("sklearn")

from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

X = pd.DataFrame(np.random.default_rng(0).uniform(-2, 2, (150, 3)), columns=["curved", "straight", "idle"])
Y = 100 + 3 * np.sin(1.5 * X.curved) + X.straight


def make_tiny_regressor(**parameters):
    return psoreg.PSORegressor(**{"swarm": 2, "iterations": 0, "epochs": 10, "final_epochs": 20} | parameters)


def make_accurate_regressor():
    return make_tiny_regressor(hidden=6, final_epochs=200, settings={"trainer.weight_decay": 1e-6})


@parametrize_with_checks([make_tiny_regressor()])
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)


def test_in_a_pipeline_and_cross_validation():
    assert cross_val_score(make_pipeline(StandardScaler(), make_accurate_regressor()), X, Y, cv=3).min() > 0.95


def test_the_regressor_equals_a_run_on_the_same_rows(tmp_path, monkeypatch):
    monkeypatch.setattr("psoreg.report.run.write_report", lambda *_: [])
    X.round(3).assign(y=Y.round(3)).to_csv(tmp_path / "rows.csv", index=False)
    settings = {"pso.swarm": 2, "pso.iterations": 0, "trainer.epochs": 10, "trainer.final_epochs": 20, "split.test": 0}
    run = psoreg.run({"data": {"path": tmp_path / "rows.csv"}}, settings, out=tmp_path, jobs=1)
    regressor = make_tiny_regressor(n_jobs=2).fit(X.round(3), Y.round(3))
    assert_allclose(regressor.predict(X), run.model.predict(X).y_pred)
    assert regressor.best_params_ == run.metrics["selected"]


def test_a_window_is_refused():
    with pytest.raises(psoreg.PsoregError, match=r"psoreg\.run"):
        make_tiny_regressor(settings={"window.length": 3}).fit(X, Y)


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_shap_explains_the_regressor():
    shap = pytest.importorskip("shap")
    regressor = make_accurate_regressor().fit(X, Y)
    explanation = shap.Explainer(regressor.predict, X[:30])(X[:10])
    assert_allclose(explanation.values.sum(axis=1) + explanation.base_values, regressor.predict(X[:10]))
    assert_array_equal(np.abs(explanation.values).mean(axis=0).argsort(), [2, 1, 0])
