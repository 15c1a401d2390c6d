import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib import font_manager
from matplotlib.image import imread
from scipy.stats import pearsonr

from psoreg.fitting.fit import fit_ensemble
from psoreg.report.figure import MAX_POINT_COUNT, PlotWriter, create_panel_grid, subsample_line, subsample_scatter
from psoreg.report.fit_plots import insert_gap_breaks, plot_prediction
from psoreg.report.label import Labeler
from psoreg.report.search_plots import plot_convergence
from psoreg.report.taylor import compute_taylor_point
from psoreg.workers import Workers

EXPECTED_PLOTS = {"convergence.png", "prediction.png", "scatter.png", "residuals.png", "importance.png"}
EXPECTED_PLOTS |= {"training.png", "effects.png", "correlation.png"}
MISSING_GLYPH = "error:Glyph"


def make_title_plot(name):
    def draw(label):
        figure, [panel] = create_panel_grid(1, width=2, height=0.5)
        panel.set_title(label(name))
        return figure

    return draw


@pytest.fixture
def no_fonts(monkeypatch):
    monkeypatch.setattr(font_manager, "findSystemFonts", list)


def test_without_a_font_png_shows_the_fallback_label_and_svg_the_name(no_fonts, tmp_path):
    with PlotWriter(tmp_path, {"温度": "input 1"}) as chinese, PlotWriter(tmp_path, {}) as latin:
        svg = chinese.save("chinese", make_title_plot("温度"))
        latin.save("latin", make_title_plot("input 1"))
    assert ">温度</text>" in svg
    assert np.array_equal(imread(tmp_path / "chinese.png"), imread(tmp_path / "latin.png"))
    with pytest.warns(UserWarning, match="Glyph"):  # the other tests detect a missing glyph by this warning
        PlotWriter(tmp_path, {}).save("boxes", make_title_plot("温度"))


@pytest.mark.filterwarnings(MISSING_GLYPH)
def test_an_installed_cjk_font_draws_the_name(tmp_path):
    hints = ("wqy", "cjk", "msyh", "pingfang", "simhei")
    if not any(hint in path.lower() for path in font_manager.findSystemFonts() for hint in hints):
        pytest.skip("needs a CJK font, such as Debian's fonts-wqy-microhei")
    writer = PlotWriter(tmp_path, {"温度": "input 1"})
    writer.save("chinese", make_title_plot("温度"))
    assert (writer.fallback_label, writer.warnings) == (writer.label, [])


@pytest.mark.filterwarnings(MISSING_GLYPH)
def test_special_names_stay_text_and_have_no_missing_glyphs(run_cli, special_names_config, special_names, no_fonts):
    call = run_cli("run", special_names_config, "--jobs", 1)
    assert all(name in call.stdout for name in special_names)
    assert call.stderr.count("No installed font") == call.stderr.count("fonts-wqy-microhei") == 1
    assert {path.name for path in Path("runs").glob("*/*/*.png")} == EXPECTED_PLOTS


def test_control_characters_in_a_name_reach_neither_terminal_nor_plot(run_cli, write_config):
    a, noise = np.random.default_rng(0).normal(size=(2, 60))
    call = run_cli("run", write_config(pd.DataFrame({"a\x1b[31m": a, "y\x1b[2J": noise})), "--jobs", 1)
    assert call.exit_code == 0
    assert "\x1b" not in call.stdout + call.stderr


@pytest.mark.filterwarnings("error::RuntimeWarning", "error::UserWarning")
@pytest.mark.parametrize(
    "row_count, sections",
    [
        (8, {}),
        (200, {"data": {"target": ["c", "d", "e", "f", "y"]}, "pso": {"optimize": "none"}}),
        (300, {"window": {"steps": 30, "length": 3}, "split": {"test": 0}, "pso": {"optimize": "both"}}),
        (100, {"pso": {"optimize": "weights"}, "trainer": {"epochs": 0, "final_epochs": 0}}),
    ],
)
def test_every_kind_of_run_gets_its_plots(run_cli, write_config, row_count, sections):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(row_count, 7)), columns=list("abcdefy"))
    assert run_cli("run", write_config(frame, **sections), "--jobs", 1).exit_code == 0
    forecast_plots = {"forecast.png"} if "window" in sections else set()
    assert {path.name for path in Path("runs").glob("*/*/*.png")} == EXPECTED_PLOTS | forecast_plots


@pytest.fixture
def make_evaluation(make_plan_and_dataset, quick_settings, fit_and_evaluate):
    def evaluate_frame(frame, settings):
        plan, dataset = make_plan_and_dataset(
            frame, quick_settings | {"split.folds": 2, "network.ensemble": 1} | settings
        )
        return fit_and_evaluate(plan, dataset, fit_ensemble(plan, dataset.training, Workers()))

    return evaluate_frame


def test_prediction_is_plotted_between_sparse_measurements(make_evaluation, make_series):
    frame = make_series(300)
    evaluation = make_evaluation(frame.assign(y=frame["y"].where(frame.index % 10 == 0)), {"window.horizon": 0})
    table = evaluation.build_prediction_table().set_index("time")
    for part, row_indices in {
        "test": evaluation.dataset.split.test_rows,
        "train": evaluation.dataset.split.train_rows,
    }.items():
        measured, predicted = plot_prediction(evaluation, part, Labeler()).axes[0].lines
        assert np.array_equal(measured.get_ydata(), frame["y"][row_indices])
        assert np.array_equal(predicted.get_xdata(), frame["time"][row_indices[0] : row_indices[-1] + 1])
        assert np.allclose(predicted.get_ydata(), table.loc[predicted.get_xdata(), "y_pred"])


def test_the_convergence_curve_shows_every_candidate_in_the_unit_of_the_progress_bar(make_evaluation, table_frame):
    fit_result = make_evaluation(table_frame, {"pso.optimize": "both", "network.ensemble": 2, "pso.racing": False}).fit
    for panel, stage in zip(plot_convergence(fit_result, Labeler()).axes, ["settings", "weights"], strict=False):
        candidates, best = panel.lines
        assert np.array_equal(candidates.get_ydata(), fit_result.trials.set_index("stage").loc[stage, "fitness"])
        assert np.allclose(best.get_ydata()[2::3], fit_result.history.set_index("stage").loc[stage, "best"])


@given(st.integers(0, 1000))
def test_taylor_point_gives_sd_ratio_correlation_and_centred_rmse(seed):
    actual, noise = np.random.default_rng(seed).normal(3, 2, (2, 20))
    predicted = 0.7 * actual + noise
    x, y = compute_taylor_point(actual, predicted)
    expected = predicted.std() / actual.std(), pearsonr(actual, predicted)[0], (actual - predicted).std() / actual.std()
    assert np.allclose([np.hypot(x, y), x / np.hypot(x, y), np.hypot(x - 1, y)], expected)


@given(st.integers(1, 200_000))
def test_subsampling_is_bounded_and_keeps_endpoints_and_extrema(point_count):
    a, b = np.random.default_rng(point_count).normal(size=(2, point_count))
    line_indices = subsample_line(a, b)
    scatter_indices = subsample_scatter(a)
    assert max(len(line_indices), len(scatter_indices)) <= MAX_POINT_COUNT + 10
    assert {0, point_count - 1, a.argmax(), a.argmin(), b.argmax(), b.argmin()} <= set(line_indices)
    assert np.abs(a).argmax() in scatter_indices


def test_a_png_that_cannot_be_written_is_an_error(tmp_path):
    with pytest.raises(FileNotFoundError), PlotWriter(tmp_path / "absent", {}) as writer:
        writer.save("plot", make_title_plot("y"))


def test_no_line_crosses_a_gap():
    x = np.array([1, 2, 3, 4, 50, 51])
    _, y = insert_gap_breaks(x, np.array([0, 2, 5]), 10.0 * x)
    assert np.array_equal(y, [10, 30, np.nan, 510], equal_nan=True)


def test_plotting_is_silent_without_a_home_directory(tmp_path):
    (invalid_home := tmp_path / "file").touch()
    environment = {key: value for key, value in os.environ.items() if not key.startswith(("XDG_", "MPL"))}
    command = [sys.executable, "-c", "import psoreg.report.run"]
    result = subprocess.run(command, env=environment | {"HOME": str(invalid_home)}, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
