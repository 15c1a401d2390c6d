import re
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from matplotlib import font_manager
from matplotlib.image import imread

from psoreg.config.schema import Report
from psoreg.report.figure import PlotWriter, create_panel_grid

# Chinese papers write these in Latin letters too.
UNTRANSLATED_TERMS = {
    "RMSE",
    "MSE",
    "MAE",
    "MAPE",
    "MBE",
    "RPD",
    "PSO",
    "GWO",
    "BP",
    "Elman",
    "PLS",
    "Holm",
    "tanh",
    "relu",
}
UNTRANSLATED_TERMS |= {"Diebold", "Mariano", "Nadeau", "Bengio", "MIV", "SHAP"}


def test_chinese_figures_and_tables_hold_no_english(run_cli, write_config):
    u, noise = np.random.default_rng(0).normal(size=(2, 150))
    frame = pd.DataFrame({"时间": pd.date_range("2024-01-01", periods=150), "风量": u, "y": np.roll(u, 2) + noise / 9})
    report = {"language": "zh", "formats": ["svg"], "labels": {"y": "含氧量 (%)"}}
    config = write_config(frame, report=report, window={"length": 2, "steps": 2}, split={"folds": 1})
    for arguments in (["run"], ["compare", "--folds", 2, "--with", "pls,gwo"]):
        assert run_cli(*arguments, config, "--jobs", 1).exit_code == 0
    figures = list(Path("runs").glob("*/*/*.svg"))
    assert len(figures) == 9 + 8
    texts = [text for path in figures for text in re.findall(r">([^<]*)</text>", path.read_text("utf-8"))]
    assert {"含氧量 (%)", "GWO-Elman", "真实值"} <= set(texts)
    workbook = openpyxl.load_workbook(next(Path("runs").glob("*/*/comparison.xlsx")))
    cells = [cell for sheet in workbook for row in sheet.values for cell in row if isinstance(cell, str)]
    prose = re.sub(r"`.*?`|--\w+|[a-z]+\.[a-z_]+(=\w+)?", "", " ".join([*texts, *workbook.sheetnames, *cells]))
    assert set(re.findall("[A-Za-z]{2,}", prose)) - UNTRANSLATED_TERMS == set()


@pytest.mark.filterwarnings("error:Glyph")
def test_missing_font_falls_back_to_english_with_a_warning(monkeypatch, tmp_path):
    def draw(label):
        figure, [panel] = create_panel_grid(1, width=2, height=0.5)
        panel.set(title=label.translate("Measured"), xlabel=label("y"))
        return figure

    monkeypatch.setattr(font_manager, "findSystemFonts", list)
    report = Report(language="zh", formats=["png", "pdf"], labels={"y": "氧量", "yy": "typo"})
    with PlotWriter(tmp_path, {"y": "target 1"}, report) as chinese_writer, PlotWriter(tmp_path, {}) as english_writer:
        assert ">真实值</text>" in chinese_writer.save("chinese", draw)
        english_writer.save("english", draw)
    assert np.array_equal(imread(tmp_path / "chinese.png"), imread(tmp_path / "english.png"))
    assert (tmp_path / "chinese.pdf").read_bytes().startswith(b"%PDF")
    font_warning, typo_warning = chinese_writer.warnings
    assert "fonts-wqy-microhei" in font_warning
    assert "'yy'. Did you mean 'y'?" in typo_warning
