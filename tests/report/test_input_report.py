"""What `run` and `compare` write for the input analysis, and the rows, signs and contenders of their plots."""

import re
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from psoreg.report.fit_plots import plot_prediction, plot_residuals
from psoreg.report.label import Labeler


def test_table_is_plotted_in_file_order_with_errors_in_the_sign_of_mbe(
    make_plan_and_dataset, fit_and_evaluate, table_frame
):
    frame = table_frame.assign(y=table_frame["y"] ** 3)
    evaluation = fit_and_evaluate(*make_plan_and_dataset(frame, {"pso.optimize": "none", "trainer.final_epochs": 5}))
    measured, predicted, _ = plot_prediction(evaluation, "test", Labeler()).axes[0].lines
    assert np.allclose(measured.get_ydata(), frame["y"][np.sort(evaluation.dataset.split.test_rows)])
    panel = plot_residuals(evaluation, Labeler()).axes[0]
    errors = panel.lines[0].get_ydata()
    assert panel.get_ylabel() == "Predicted − measured"
    assert np.allclose(errors, predicted.get_ydata() - measured.get_ydata())
    assert errors.mean() == pytest.approx(evaluation.held_out.compute_all_metrics()["y"]["mbe"])


def test_comparison_plots_every_rival_and_says_how_to_get_shap(run_cli, write_config, table_frame, monkeypatch):
    monkeypatch.setitem(sys.modules, "shap", None)
    config = write_config(
        table_frame, report={"formats": ["svg"], "shap": None}, split={"folds": 1}, network={"ensemble": 1}
    )
    result = run_cli("compare", config, "--folds", 1, "--with", "ga,de,gwo,woa", "--jobs", 1)
    assert "pip install shap" in " ".join(result.stderr.split())
    [directory] = Path("runs").glob("*/compare-*")
    for name in ("scores", "predictions", "errors", "boxplot", "taylor", "loss", "convergence"):
        labels = set(re.findall(r">([A-Z]+)-BP", (directory / f"{name}.svg").read_text("utf-8")))
        assert {"PSO", "GA", "DE", "GWO", "WOA"} <= labels, name
    sheets = pd.read_excel(directory / "comparison.xlsx", sheet_name=None, engine="openpyxl")
    assert sheets["Correlations"]["Column"].tolist() == ["a", "b", "y"]
    assert np.sign(sheets["MIV"].set_index("Input")["MIV"]).to_dict() == {"a": 1, "b": -1}
    assert "SHAP values" not in sheets

    result = run_cli("run", config, "--set", "report.shap=true")
    assert (result.exit_code, "pip install shap" in " ".join(result.stderr.split())) == (2, True)


def test_shap_values_of_a_run_add_up_to_its_predictions(run_cli, write_config, table_frame):
    pytest.importorskip("shap")
    config = write_config(table_frame, report={"formats": ["svg"], "shap": True}, pso={"optimize": "none"})
    assert run_cli("run", config, "--jobs", 1).exit_code == 0
    directory = next(Path("runs").glob("*/*/shap.svg")).parent
    values = pd.read_excel(directory / "inputs.xlsx", "SHAP values", engine="openpyxl", index_col="row")
    predictions = pd.read_csv(directory / "predictions.csv", index_col="row")
    assert np.allclose(values[["Base value", "a", "b"]].sum(axis=1), predictions["y_pred"][values.index], atol=1e-4)
