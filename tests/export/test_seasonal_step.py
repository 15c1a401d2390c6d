"""The recursive smoother of the exports equals that of `predict` where the combinations of stages do not reach."""

import numpy as np
import pandas as pd
import pytest
from export_checks import add_faults, check_step_exports

import psoreg
from psoreg.stages.seasonal_baseline import SeasonalBaseline

SETTINGS = {"network.hidden": 2, "pso.optimize": "none", "trainer.epochs": 5, "split.folds": 2, "split.test": 0}


@pytest.mark.parametrize(("step", "periods", "uses_earlier_years"), [("D", [7], True), ("4h", [6, 42], False)])
def test_earlier_years_and_two_periods(step, periods, uses_earlier_years, tmp_path, monkeypatch):
    monkeypatch.setattr("psoreg.report.run.write_report", lambda *arguments: [])
    flow, noise = np.random.default_rng(0).normal(size=(2, 2100))
    waves = sum(10 * np.sin(2 * np.pi * np.arange(2100) / period) for period in [*periods, 365])
    times = pd.date_range("2019-06-01", periods=2100, freq=step)
    frame = pd.DataFrame({"time": times, "flow": flow, "y": 100 + waves + flow + noise})
    config = {"data": {"target": "y", "inputs": ["flow"]}, "window": {"steps": 5, "horizon": 2, "seasons": periods}}
    model = psoreg.run(config, SETTINGS, data=frame[:500], out=tmp_path, jobs=1).model
    assert model.find_stage(SeasonalBaseline).uses_earlier_years == uses_earlier_years
    check_step_exports(model, add_faults(frame, "flow", "y").drop(index=[2, 3, 40, 41, 42]), tmp_path)
