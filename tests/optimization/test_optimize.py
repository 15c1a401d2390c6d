import json
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy.optimize import Bounds, LinearConstraint, milp
from scipy.signal import lfilter

import psoreg
from psoreg.errors import NotGoodEnoughError, UsageError
from psoreg.optimization.problem import OptimizationOptions
from psoreg.optimization.solver import solve_problem
from psoreg.store.model_file import save_model
from psoreg.training.novelty import fit_novelty_detector

RNG = np.random.default_rng(0)
A, B, C, D = RNG.uniform(0, 10, (4, 600))
PLANE = pd.DataFrame({"a": A, "b": B, "n": C.round(), "m": D.round(), "grade": RNG.choice(["A", "B", "C"], 600)})
PLANE["cost"] = A + 3 * B + 0.5 * PLANE["n"]
PLANE["y"] = 2 * A + B + 3 * PLANE["n"] + 2.5 * PLANE["m"] + PLANE["grade"].map({"A": 0, "B": 4, "C": 1})


@pytest.fixture
def make_linear_model(make_dataset, fit_linear_model):
    """An exact model of a linear table. Without `has_detector`, it stores only each input's range, as in format 1."""

    def make_model(frame, settings=None, has_detector=False, **data):
        dataset = make_dataset(frame, settings, **data)
        model = fit_linear_model(dataset)
        if not has_detector:
            return model
        detector = fit_novelty_detector(dataset.pipeline, dataset.samples.x[dataset.split.train_rows])
        return model.with_stages([*model.stages[:-1], detector, model.stages[-1]])

    return make_model


@pytest.fixture
def plane(make_linear_model):
    return make_linear_model(PLANE, target=["y", "cost"])


def solve(model, at=None, **options):
    result = solve_problem(model, OptimizationOptions(**options), at)
    return result["inputs"], {name: interval["pred"] for name, interval in result["predicted"].items()}, result


@pytest.mark.parametrize("seed", range(6))
def test_the_optimum_matches_an_integer_program(plane, seed):
    rng = np.random.default_rng(seed)
    total = rng.uniform(12, 20)
    budget = rng.uniform(18, 25)
    ratio = rng.uniform(0.5, 2)
    where = [f"a + b + n + m = {total}", f"cost <= {budget}", f"n + m <= {ratio}*(a + b)"]
    inputs, predicted, result = solve(plane, max="y", where=where)
    rows = [[1, 1, 1, 1], [1, 3, 0.5, 0], [-ratio, -ratio, 1, 1]]
    limits = LinearConstraint(rows, [total, -np.inf, -np.inf], [total, budget, 0])
    bounds = Bounds(*np.transpose([(column.low, column.high) for column in plane.input_columns[:4]]))
    expected = 4 - milp([-2, -1, -3, -2.5], constraints=limits, bounds=bounds, integrality=[0, 0, 1, 1]).fun
    assert (predicted["y"], inputs["grade"]) == (approx(expected, abs=0.005 * np.ptp(PLANE["y"])), "B")
    for solution in [result, *result["alternatives"]]:
        a, b, n, m, _ = solution["inputs"].values()
        assert (a + b + n + m, n % 1, m % 1) == (approx(total, abs=1e-9), 0, 0)
        assert solution["predicted"]["cost"]["pred"] <= budget and n + m <= ratio * (a + b) + 1e-9
    assert any("only the range of each input" in note for note in result["notes"])


def test_ranges_steps_labels_and_fixed_inputs(plane):
    inputs, *_ = solve(plane, max="y", vary={"a": (1, 2.75, 0.1), "n": (None, 4.5), "grade": ["A", "C"]}, fix={"b": 3})
    assert inputs == {"a": 2.7, "b": 3, "n": 4, "m": plane.input_columns[3].median, "grade": "C"}


def test_integer_inputs_satisfy_a_redundant_equality(plane):
    inputs, *_ = solve(plane, max="y", vary=["n", "m"], where=["n + m = 13", "2*n + 2*m = 26"])
    assert (inputs["n"], inputs["m"]) == (10, 3)


def test_a_setpoint_is_reached_with_the_least_change(plane):
    current_rows = PLANE.iloc[:2].assign(a=4.0, b=5.0, n=2.0, m=[9.0, 2.0], grade="A")
    inputs, predicted, result = solve(plane, current_rows, hit=("y", 29), vary={"a": (1, 9), "b": (1, 9)})
    assert (inputs["a"], inputs["b"], inputs["m"], predicted["y"]) == approx((6, 6, 2, 29), abs=0.01)
    assert result["present"]["predicted"]["y"]["pred"] == approx(24)
    alternative_values = [alternative["inputs"]["b"] for alternative in result["alternatives"]]
    assert len(alternative_values) >= 2 and np.diff(sorted([6, *alternative_values])).min() > 0.5


@pytest.mark.parametrize(
    ("options", "expected_texts", "absent_text"),
    [
        ({"where": ["a + b >= 12", "n <= 3", "a + b <= 4"]}, ["a + b >= 12", "a + b <= 4"], "n <= 3"),
        ({"where": ["a + b = 15", "n >= 1"], "fix": {"a": 2}}, ["a + b = 15", "a = 2", "b from"], "n >= 1"),
        ({"where": ["cost <= 5", "b >= 4", "m <= 8"]}, ["cost <= 5", "b >= 4"], "m <= 8"),
        ({"where": ["n + m = 4.5"]}, ["n + m = 4.5", "steps of 1"], "a from"),
        ({"vary": {"a": (20, 30)}}, ["--vary a", "training range"], "--where"),
        ({"fix": {"a": 20}}, ["a is held at 20"], "--where"),
    ],
)
def test_an_infeasible_problem_names_the_conflicting_constraints(plane, options, expected_texts, absent_text):
    with pytest.raises(NotGoodEnoughError) as raised:
        solve(plane, max="y", **options)
    assert all(text in str(raised.value) for text in expected_texts) and absent_text not in str(raised.value)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, "one goal"),
        ({"min": "y", "max": "y"}, "already has a goal"),
        ({"min": "a"}, "no target 'a'"),
        ({"hit": ("y", "nan")}, "not a number"),
        ({"min": "y", "vary": ["A"]}, "Did you mean 'a'"),
        ({"min": "y", "vary": {"a": (3, 1)}}, "LOW must not"),
        ({"min": "y", "vary": ["a"], "fix": {"a": 1}}, "both"),
        ({"min": "y", "fix": {"grade": "Z"}}, "never 'Z'"),
        ({"min": "y", "where": "grade <= 1"}, "holds labels"),
    ],
)
def test_invalid_options_report_their_cause(plane, options, cause):
    with pytest.raises(UsageError, match=cause):
        solve(plane, **options)


def test_the_optimum_respects_correlated_inputs_and_reports_it(make_linear_model):
    frame = pd.DataFrame({"a": A, "b": A + 0.1 * RNG.normal(size=600)})
    model = make_linear_model(frame.assign(y=frame["a"] - frame["b"]), has_detector=True)
    inputs, predicted, result = solve(model, max="y")
    assert 0.2 < predicted["y"] < 0.5  # the ranges alone would allow 10
    assert "edge of the data" in result["notes"][0]
    assert model.predict(pd.DataFrame([inputs]))["note"].tolist() == [""]
    with pytest.raises(NotGoodEnoughError, match="Unlike the training rows: a and b"):
        solve(model, max="y", where="a >= b + 3")


@pytest.mark.parametrize("window", [{"horizon": 1, "length": 2}, {"horizon": 1, "length": 2, "wavelet": {"levels": 1}}])
def test_a_series_gets_its_steady_state(make_linear_model, window):
    frame = pd.DataFrame({"a": A, "b": B, "y": 7 + lfilter([0, 0.1], [1, -0.95], A - 0.5 * B)})
    model = make_linear_model(frame, {"window": window})
    inputs, predicted, _ = solve(model, frame, hit=("y", 12), vary=["a"])
    assert (inputs["a"], inputs["b"], predicted["y"]) == approx((2.5 + 0.5 * B[-1], B[-1], 12), abs=1e-3)


def test_networks_find_a_known_peak_and_the_result_is_reproducible(write_config, tmp_path):
    frame = pd.DataFrame({"a": A, "b": B, "y": 50 - (A - 3) ** 2 - (B - 6) ** 2 + 0.3 * RNG.normal(size=600)})
    run = psoreg.run(write_config(frame), {"trainer.final_epochs": 300}, out=tmp_path, jobs=1)
    result = psoreg.optimize(run.folder, max="y")
    assert list(result["inputs"].values()) == approx([3, 6], abs=0.5)
    assert result == psoreg.optimize(run.folder, max="y")
    row = run.model.predict(pd.DataFrame([result["inputs"]])).iloc[0]
    assert list(result["predicted"]["y"].values()) == approx([row["y_pred"], row["y_lo"], row["y_hi"]])


def test_the_command_prints_writes_and_exits_as_documented(plane, run_cli):
    save_model(plane, Path("model.json"))
    arguments = ["optimize", "model.json", "--max", "y", "--vary", "a=:4", "--vary", "grade=A,C", "--fix", "b=2"]
    result = json.loads(run_cli(*arguments, "--json").stdout)
    assert (result["inputs"]["a"], result["inputs"]["grade"]) == (4, "C")
    for name, read in (("best.csv", pd.read_csv), ("best.xlsx", partial(pd.read_excel, engine="openpyxl"))):
        assert "b (held)" in run_cli(*arguments, "-o", name).stdout
        assert read(name)["y_pred"][0] == approx(result["predicted"]["y"]["pred"])
    assert [
        run_cli(*arguments, *extra_arguments).exit_code
        for extra_arguments in (["--where", "a>5"], ["--where", "a>"], ["--fix", "n"])
    ] == [3, 2, 2]
    assert run_cli(*arguments, "--at", "best.csv", "-o", "best.csv").exit_code == 2


def test_each_site_is_searched_within_its_own_range(write_config, tmp_path):
    size = np.where(np.arange(600) % 2, 1000, 1)
    frame = pd.DataFrame({"time": np.arange(600) // 2, "site": size, "a": A, "y": size * (A + 0.05 * B)})
    config = write_config(frame, data={"group": "site", "time": "time"}, window={"horizon": 0, "length": 1})
    model = psoreg.run(config, out=tmp_path, jobs=1).model
    _, predicted, result = solve(model, hit=("y", 5), fix={"site": 1})
    assert (predicted["y"], result["inputs"]["a"]) == (approx(5, abs=1e-3), approx(4.75, abs=0.1))
    assert not result["alternatives"]
    with pytest.raises(UsageError, match="--fix site="):
        solve(model, max="y")


def test_a_daily_period_is_averaged_out_of_the_steady_state(make_linear_model):
    time = pd.date_range("2024-01-01", periods=600, freq="h")
    frame = pd.DataFrame({"time": time, "a": A, "y": lfilter([0, 0.2], [1, -0.8], A) + np.sin(time.hour * np.pi / 12)})
    model = make_linear_model(frame, {"window": {"horizon": 1, "length": 1}}, calendar=["hour"])
    assert solve(model, frame, hit=("y", 6))[0]["a"] == approx(6, abs=1e-3)


def test_the_present_row_is_read_as_predict_reads_it(make_linear_model, run_cli, write_file, tmp_path):
    save_model(make_linear_model(PLANE[["a", "b", "cost"]].assign(cost=A + 3 * B)), tmp_path / "plane.json")
    file = write_file("a;b\n1,234;-9999\n", "now.csv")
    arguments = ["optimize", "plane.json", "--min", "cost", "--vary", "b", "--at", file, "--json"]
    assert "data.decimal" in run_cli(*arguments).stderr
    result = json.loads(run_cli(*arguments, "--set", 'data.decimal=","').stdout)
    assert result["present"]["inputs"] == approx({"a": 1.234, "b": 5}, abs=0.3)  # the sentinel is filled by the median


def test_the_sum_of_a_mixture_is_preserved_unless_another_is_specified(make_linear_model):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame((100 * rng.dirichlet([4, 3, 2], 300)).round(2), columns=["a", "b", "c"])
    rows = rows.assign(heat=A[:300], p=B[:300] / 10, q=1 - B[:300] / 10, grade=PLANE["grade"][:300])
    model = make_linear_model(rows.assign(y=3 * rows.a + 2 * rows.b + rows.c + rows.heat + rows.p), has_detector=True)
    inputs, _, result = solve(model, max="y")
    for solution_inputs in (inputs, *(alternative["inputs"] for alternative in result["alternatives"])):
        assert (
            solution_inputs["a"] + solution_inputs["b"] + solution_inputs["c"],
            solution_inputs["p"] + solution_inputs["q"],
        ) == approx((100, 1))
    assert result["notes"][0] == "The answer keeps a + b + c = 100, as in every training row."
    inputs, *_ = solve(model, max="y", where="a + b + c = 100.1")
    assert inputs["a"] + inputs["b"] + inputs["c"] == approx(100.1)
    for model in (
        make_linear_model(PLANE, target=["y", "cost"], has_detector=True),
        make_linear_model(PLANE[["a", "y"]], has_detector=True),
    ):
        assert not any("keeps" in note for note in solve(model, max="y")[2]["notes"])
