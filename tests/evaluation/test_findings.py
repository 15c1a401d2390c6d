"""Each rule is tested on a fault of two sizes: one that must raise it, and a near miss that must not."""

import re
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import r2_score

import psoreg
from psoreg.evaluation.findings.rules import diagnose_run
from psoreg.evaluation.forecasts import Forecasts
from psoreg.evaluation.verdict import summarize_run
from psoreg.network.ensemble import Ensemble, Member
from psoreg.network.layout import Layout

ROW_COUNT = 1000
ROWS = np.arange(ROW_COUNT)
IS_TEST = ROWS >= 700
A, B, NOISE, SECOND_NOISE = np.random.default_rng(0).normal(size=(4, ROW_COUNT))
SIGNAL = (A + A * B) / np.sqrt(2)
TABLE = {"window": None, "network.type": "bp", "split.mode": "shuffled"}


@dataclass
class Case:
    """A healthy soft sensor for y, and the changes to apply to it."""

    columns: dict = field(default_factory=dict)
    predicted: np.ndarray = field(default_factory=lambda: SIGNAL)
    settings: dict = field(default_factory=dict)
    fit: dict = field(default_factory=dict)
    rows: np.ndarray = field(default_factory=lambda: ROWS)


@pytest.fixture
def diagnose_case(make_linear_fit, fit_and_evaluate):
    def run_diagnosis(case):
        frame = pd.DataFrame({"a": A, "b": B, "y": SIGNAL + 0.2 * NOISE} | case.columns)
        settings = {"data.target": "y", "data.inputs": list(frame.columns.drop("y"))}
        settings |= {"window": {"horizon": 0, "length": 1}} | case.settings
        plan, dataset, fit = make_linear_fit(frame.iloc[case.rows].reset_index(drop=True), settings)
        predicted = case.predicted[case.rows, None]
        outputs = dataset.signals.select().encode(predicted[: len(dataset.records)])
        fit = replace(
            fit, out_of_fold=np.where(np.isnan(fit.out_of_fold), np.nan, outputs[: len(fit.out_of_fold)]), **case.fit
        )
        evaluation = fit_and_evaluate(plan, dataset, fit)
        parts = {
            name: Forecasts.from_predictions(dataset, forecasts.row_indices, predicted[forecasts.row_indices])
            for name, forecasts in evaluation.parts.items()
        }
        return {finding.code: finding for finding in diagnose_run(replace(evaluation, parts=parts))}

    return run_diagnosis


def make_r2_case(r2):
    return Case({"y": SIGNAL + NOISE * np.sqrt(1 / r2 - 1)})


def make_error_case(error):
    return Case(predicted=SIGNAL + error)


def make_random_walk(skill):
    y = np.cumsum(NOISE)
    predicted = np.roll(y, 1) + skill * NOISE + 0.3 * SECOND_NOISE
    return Case({"y": y}, predicted, {"window": {"horizon": 1, "length": 1}})


def make_gap_case(shift):
    is_missing = ROWS % 100 < 20
    return Case({"y": np.where(is_missing, np.nan, SIGNAL), "b": np.where(np.roll(is_missing, shift), np.nan, B)})


def make_search_case(best=None, spread=None, on_bounds=0.0, worst=2.0, hidden=10):
    best = np.maximum(1 - np.arange(31) / 40, 0.5) if best is None else best
    spread = np.linspace(0.29, 0.05, 31) if spread is None else spread
    layout = Layout(length=1, features=2, hidden=hidden, outputs=1)
    fit = {
        "history": pd.DataFrame({"stage": "settings", "best": best, "spread": spread, "on_bounds": on_bounds}),
        "trials": pd.DataFrame({"stage": "settings", "fitness": np.linspace(1, worst, 50)}),
        "selected_settings": {"network.hidden": hidden},
        "ensemble": Ensemble(members=[Member(layout=layout, weights=np.zeros(layout.weight_count))]),
    }
    return Case(settings={"network.hidden": {"min": 2, "max": 30}}, fit=fit)


def make_learning_curve_case(last):
    return Case(predicted=0 * A, fit={"learning_curve": pd.DataFrame({"train": np.linspace(1, last, 9)})})


def make_converging_search(iteration):
    return make_search_case(best=0.95 ** np.minimum(np.arange(31), iteration))


def make_shutdown(skill, stopped_value=0.0, stopped_noise=0.0):
    """A plant that is stopped in every tenth row. `skill` is the fraction of its running signal that is predicted."""
    is_running = ROWS % 10 > 0
    y = np.where(is_running, 95 + SIGNAL + 0.2 * NOISE, stopped_value + stopped_noise * SECOND_NOISE)
    predicted = np.where(is_running, 95 + skill * SIGNAL, stopped_value)
    return Case({"a": A * is_running, "b": B * is_running, "y": y}, predicted)


def make_whole_target(is_stepwise):
    """A score from 1 to 5, predicted either as the quantity that it rounds or as the whole number itself."""
    latent = (3 + SIGNAL).clip(1, 5)
    return Case({"y": latent.round()}, latent.round() + 0.05 * NOISE if is_stepwise else latent)


# code: (case factory, an argument that raises the finding, an argument that does not, expected text)
RULES = {
    "worse-than-mean": (lambda size: make_error_case(size * SECOND_NOISE), 1.3, 0.7, "R² of y is -1."),
    "r2-trend-only": (make_r2_case, 0.55, 0.8, "57% of the variance"),
    "r2-soft-sensor": (make_r2_case, 0.8, 0.95, "most of the variance"),
    "r2-high": (make_r2_case, 0.95, 0.8, "nine tenths"),
    "few-test-rows": (lambda fraction: Case(settings={"split.test": fraction}), 0.029, 0.03, "29 rows"),
    "few-validation-rows": (lambda n: Case(rows=ROWS[:n], settings={"split.test": 0}), 99, 100, "99 validation"),
    "flat-target": (lambda size: Case({"y": np.where(IS_TEST, size, 1) * SIGNAL}), 0.05, 0.3, "MAE"),
    "two-regimes": (make_shutdown, 0, 1, "In the others: n = 30"),
    "class-target": (make_whole_target, True, False, "only the values 1, 2, 3, 4 and 5"),
    "overfit": (lambda size: make_error_case(IS_TEST * size * SECOND_NOISE), 0.6, 0.2, "network.hidden"),
    "no-skill": (make_random_walk, 0, 0.3, "persistence"),
    "linear-would-do": (lambda c: Case({"y": A + c * A * B + 0.2 * NOISE}, A + c * A * B), 0, 0.3, "ridge"),
    "no-interval": (lambda level: Case(settings={"interval": level}), 0.999, 0.99, "needs 999"),
    "low-coverage": (lambda size: make_error_case(IS_TEST * size * SECOND_NOISE), 0.3, 0.1, "90% interval"),
    "missing-marker": (lambda v: Case({"c": np.where(ROWS % 50, SECOND_NOISE, v)}), -200, -2, "data.missing: [-200]"),
    "leak": (lambda size: Case({"c": SIGNAL + 0.2 * NOISE - A + size * SECOND_NOISE}), 0, 0.01, "from a and c in"),
    "bad-cell": (lambda v: Case({"c": np.where(ROWS == 9, v, SECOND_NOISE)}), 5312, 6, "5312 in c (data row 10)"),
    "input-missing-with-target": (make_gap_case, 0, 50, "b mostly is too. Of those 200 rows, 22%"),
    "repeated-rows": (lambda n: Case(rows=ROWS // n, settings=TABLE | {"split.together": False}), 3, 1, "equal inputs"),
    "shuffled-rows": (lambda size: Case({"y": SIGNAL + size * np.cumsum(NOISE)}, settings=TABLE), 1, 0, "optimistic"),
    "shuffled-windows": (lambda n: Case(settings={"split.mode": "shuffled", "window.length": n}), 5, 1, "optimistic"),
    "input-drift": (lambda size: Case({"c": SECOND_NOISE + size * IS_TEST}), 1.6, 0.7, "in c (mean moved by 1."),
    "target-drift": (lambda size: Case({"y": SIGNAL + size * IS_TEST}), 1.6, 0.7, "in y (mean moved by 1."),
    "residual-drift": (lambda size: make_error_case(IS_TEST * size * SECOND_NOISE), 0.5, 0.2, "grew from 0.197"),
    "bias": (make_error_case, 0.25, 0.05, "too high by 0.2"),
    "bad-stretch": (lambda size: make_error_case(size * (abs(ROWS - 819) <= 20)), 2, 0.3, "row 800 to 840"),
    "residual-trend": (lambda size: make_error_case(size * SIGNAL**2), 0.1, 0.01, "follow the prediction"),
    "periodic-residuals": (lambda size: make_error_case(size * np.sin(ROWS * np.pi / 6)), 0.3, 0.05, "every 12.0 rows"),
    "no-learning": (make_learning_curve_case, 0.999, 0.9, "trainer.learning_rate"),
    "time-limit": (
        lambda is_timed_out: Case(settings={"pso.time_limit": 5}, fit={"timed_out": is_timed_out}),
        True,
        False,
        "5 s",
    ),
    "nothing-to-tune": (lambda worst: make_search_case(worst=worst), 1.01, 1.1, "All 50"),
    "best-on-bound": (lambda hidden: make_search_case(hidden=hidden), 30, 28, "network.hidden = 30"),
    "search-flat": (make_converging_search, 4, 12, "pso.swarm"),
    "search-unfinished": (make_converging_search, 30, 25, "pso.iterations"),
    "swarm-collapsed": (lambda rate: make_search_case(spread=0.29 * rate ** np.arange(31)), 0.5, 0.9, "pso.c1"),
    "swarm-unsettled": (lambda last: make_search_case(spread=np.linspace(0.29, last, 31)), 0.28, 0.1, "pso.w.end"),
    "swarm-on-bounds": (lambda fraction: make_search_case(on_bounds=fraction), 0.4, 0.1, "pso.vmax"),
}


@pytest.mark.parametrize("code", RULES)
def test_the_fault_raises_its_finding(diagnose_case, code):
    make_case, amount, _, expected_text = RULES[code]
    finding = diagnose_case(make_case(amount))[code]
    assert expected_text in f"{finding.message} {finding.advice}"


@pytest.mark.parametrize("code", RULES)
def test_a_near_miss_raises_no_finding(diagnose_case, code):
    make_case, _, amount, _ = RULES[code]
    assert code not in diagnose_case(make_case(amount))


def test_every_rule_is_tested_and_documented_with_its_level():
    package = Path(psoreg.__file__).parent
    source = "".join(path.read_text("utf-8") for path in (package / "evaluation/findings").glob("*.py"))
    levels = {code: level for level, code in re.findall(r'\bmake_(warning|info)\(\s*"([a-z0-9-]+)"', source)}
    page = (Path(__file__).parents[2] / "docs/findings.md").read_text("utf-8")
    assert levels.keys() == RULES.keys()
    assert levels == dict(re.findall(r"^\| `([a-z0-9-]+)` \| (warning|info) ", page, re.MULTILINE))


@pytest.mark.parametrize("case", [Case(), Case(settings=TABLE), Case(settings={"split.test": 0}), make_search_case()])
def test_a_healthy_run_has_only_its_grade(diagnose_case, case):
    assert list(diagnose_case(case)) == ["r2-high"]


def test_noise_has_no_skill_against_the_mean_and_gets_no_grade(diagnose_case):
    assert "training mean" in diagnose_case(Case({"y": NOISE}, 0.05 * SECOND_NOISE))["no-skill"].message
    assert "r2-high" not in diagnose_case(make_random_walk(0))


def test_a_leak_is_found_among_more_columns_than_rows_and_beside_empty_cells(diagnose_case):
    noise_columns = dict(enumerate(np.random.default_rng(1).normal(size=(60, ROW_COUNT))))
    wide = Case(
        {f"x{i}": column for i, column in noise_columns.items()} | {"y": 1.8 * A + 32}, settings=TABLE, rows=ROWS[:50]
    )
    incomplete = Case({"c": np.where(ROWS % 200, np.nan, SECOND_NOISE), "y": A + B}, settings=TABLE)
    assert "from a in" in diagnose_case(wide)["leak"].message
    assert "from a and b in" in diagnose_case(incomplete)["leak"].message
    assert "leak" not in diagnose_case(replace(wide, columns=wide.columns | {"y": NOISE}))


@pytest.mark.parametrize(("stopped_value", "stopped_noise"), [(0, 0), (20, 2), (150, 0.1)])
@pytest.mark.parametrize(("skill", "grade"), [(-0.1, "worse-than-mean"), (0.3, "r2-trend-only"), (1, "r2-high")])
def test_the_grade_follows_the_running_rows(diagnose_case, stopped_value, stopped_noise, skill, grade):
    case = make_shutdown(skill, stopped_value, stopped_noise)
    codes = diagnose_case(case)
    assert codes.keys() & {"worse-than-mean", "r2-trend-only", "r2-soft-sensor", "r2-high"} == {grade}
    if skill < 1:
        is_scored = IS_TEST & (ROWS % 10 > 0)
        expected = r2_score(case.columns["y"][is_scored], case.predicted[is_scored])
        assert f"R² {expected:.4f}" in codes["two-regimes"].message


def test_the_verdict_gives_the_score_of_the_running_rows(make_linear_fit, fit_and_evaluate):
    frame = pd.DataFrame({"feed": (ROWS % 10 > 0) * (100 + A), "y": (ROWS % 10 > 0) * (95 + NOISE)})
    (sentence,) = summarize_run(fit_and_evaluate(*make_linear_fit(frame)))
    assert re.search(r"R² 0\.99.*rows with y above [\d.]+: R² -", sentence), sentence


def test_a_daily_cycle_is_not_two_regimes(diagnose_case):
    cycle = np.tanh(2 * np.sin(ROWS / 4))
    assert "two-regimes" not in diagnose_case(Case({"y": cycle + 0.2 * NOISE}, cycle))


def test_class_numbers_get_no_grade_but_a_score_does(diagnose_case):
    assert "r2-high" not in diagnose_case(make_whole_target(True))
    assert "r2-high" in diagnose_case(make_whole_target(False))


@pytest.mark.parametrize(("centers", "is_reported"), [([0, 4, 1, 5, 2, 3], True), ([0, 1, 2, 3, 4, 5], False)])
def test_classes_in_arbitrary_order_are_reported_despite_imprecise_predictions(diagnose_case, centers, is_reported):
    y = ROWS % 6
    codes = diagnose_case(Case({"a": np.array(centers)[y] + 0.3 * A, "y": y}, y + 0.3 * NOISE))
    assert ("class-target" in codes, "r2-high" in codes) == (is_reported, not is_reported)


def test_an_optimistic_split_gets_no_grade(diagnose_case):
    findings = diagnose_case(Case(settings={"split.mode": "shuffled", "window.length": 5}))
    assert list(findings) == ["shuffled-windows"]


def test_test_groups_that_repeat_the_training_rows_are_named(diagnose_case):
    def make_case(has_repeats):
        settings = TABLE | {"data.group": "g", "data.inputs": ["a", "b"], "split.test_groups": [1]}
        rows = np.where(IS_TEST, 999 - ROWS, ROWS) if has_repeats else ROWS
        return Case({"a": A[rows], "b": B[rows], "y": SIGNAL[rows], "g": IS_TEST * 1}, settings=settings)

    assert "100% of the test rows repeat" in diagnose_case(make_case(True))["repeated-rows"].message
    assert "repeated-rows" not in diagnose_case(make_case(False))


def test_the_grade_follows_the_worst_group(diagnose_case):
    is_small = ROWS >= 500
    columns = {
        "time": pd.Timestamp("2024") + pd.to_timedelta(ROWS % 500, "h"),
        "site": np.where(is_small, "small", "big"),
    }
    y = np.where(is_small, SIGNAL, 1000 * SIGNAL)
    settings = {"data.group": "site", "data.inputs": ["a", "b"]}
    findings = diagnose_case(Case(columns | {"y": y}, y + 10 * NOISE, settings))
    assert re.search(r"0\.999\d+ over all rows, and -\d+.* in site small", findings["worse-than-mean"].message)
    assert "r2-high" not in findings
    assert "r2-high" in diagnose_case(Case(columns | {"y": y}, y + 0.1 * NOISE, settings))


def test_replicates_count_once(diagnose_case):
    findings = diagnose_case(Case(rows=ROWS // 10, settings=TABLE))
    assert "20 independent cases in its 200 rows" in findings["few-test-rows"].message
    assert "r2-high" not in findings


def test_advice_fits_the_data(diagnose_case):
    assert "linear-would-do" not in diagnose_case(Case({"y": NOISE}, 0.05 * SECOND_NOISE))
    assert "history" in diagnose_case(make_error_case(0.25))["bias"].advice
    with_history = replace(make_error_case(0.25), settings={"window": {"horizon": 1, "length": 1}})
    assert "history" not in diagnose_case(with_history)["bias"].advice


def test_a_large_improvement_on_few_rows_is_unproven_rather_than_absent(diagnose_case):
    assert "too few to rule out chance" in diagnose_case(Case(settings={"split.test": 0.003}))["no-skill"].advice
    assert "persistence does about as well" in diagnose_case(make_random_walk(0))["no-skill"].advice


@pytest.mark.parametrize("folds", [1, 4])
def test_more_folds_are_advised_only_where_there_is_one(diagnose_case, folds):
    advice = diagnose_case(Case(rows=ROWS[:90], settings={"split.folds": folds}))["few-validation-rows"].advice
    assert ("split.folds" in advice) == (folds == 1)


@pytest.mark.parametrize("period", [25, 31.4, 200, 400])
def test_a_clean_sine_raises_no_warning(run_cli, write_config, period):
    frame = pd.DataFrame({"y": np.sin(2 * np.pi * np.arange(500) / period).round(5)})
    call = run_cli("run", write_config(frame, window={"horizon": 6}), "--jobs", 1, "--quiet")
    assert (call.exit_code, call.stdout, call.stderr) == (0, "", "")


def test_a_random_walk_shows_persistence_and_no_skill(run_cli, write_config):
    config = write_config(pd.DataFrame({"y": np.cumsum(NOISE[:500])}), window={"horizon": 6})
    call = run_cli("run", config, "--jobs", 1)
    assert re.search(r"persistence +test +150 ", call.stdout)
    assert "no-skill" in call.stdout
    assert "no-skill" in call.stderr
    assert "no-skill" in next(Path("runs").glob("*/*/report.html")).read_text("utf-8")
