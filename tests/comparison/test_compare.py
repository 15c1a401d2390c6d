import json
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from pytest import approx
from scipy import stats
from scipy.signal import lfilter
from sklearn.metrics import r2_score

from psoreg.comparison import contender_builder
from psoreg.config import load_config
from psoreg.files.loader import load_records
from psoreg.workflows import compare as compare_workflow

A, B, NOISE = np.random.default_rng(0).normal(size=(3, 300))
CURVED = pd.DataFrame({"a": A, "b": B, "=y": A * B + 0.1 * NOISE})
SERIES = pd.DataFrame({"u": A, "y": np.convolve(np.tanh(2 * A), [0, 1, 1, 1, 1])[:300] + 0.1 * NOISE})
FIGURES = ("scores", "predictions", "errors", "loss", "boxplot", "taylor", "convergence")
SMALL_SETTINGS = {"network": {"ensemble": 1}, "split": {"folds": 2}}
FIXED_NETWORK = "network={hidden: 3, hidden2: 0, activation: tanh, linear_path: false}"
FIXED_SETTINGS = ["--set", FIXED_NETWORK, "--set", "trainer.weight_decay=0"]


@pytest.fixture
def compare(run_cli, write_config):
    def run_compare(frame, *arguments, **sections):
        result = run_cli("compare", write_config(frame, **SMALL_SETTINGS | sections), *arguments, "--jobs", 1, "--json")
        assert result.exit_code == 0, result.stderr
        return json.loads(result.stdout)

    return run_compare


@pytest.fixture
def no_files(monkeypatch):
    monkeypatch.setattr(compare_workflow, "write_comparison", lambda *_: [])


def test_a_table_is_cross_validated_and_all_files_agree(compare):
    results = compare(CURVED, "--repeats", 2)
    directory = Path(results.pop("run_dir"))
    pso = results["contenders"]["pso"]
    assert json.loads((directory / "comparison.json").read_bytes()) == results
    assert list(results["contenders"]) == ["mean", "ridge", "plain", "random-search", "pso"]
    plots = {f"{name}.{suffix}" for name in FIGURES for suffix in ("png", "svg")}
    assert plots | {"report.html"} <= {path.name for path in directory.iterdir()}

    seeds = [[result["seed"] for result in contender["results"]] for contender in results["contenders"].values()]
    assert seeds == [seeds[0]] * 5
    assert len(set(seeds[0])) == 10
    assert results["contenders"]["plain"]["cost"]["trainings"] == 10

    sheets = pd.read_excel(directory / "comparison.xlsx", sheet_name=None, engine="openpyxl")
    rows = sheets["Predictions"]
    assert sorted(rows["row"]) == sorted([*range(1, 301)] * 2)
    r2 = [r2_score(part["measured"], part["pso"]) for _, part in rows.groupby(["fold", "repeat"])]
    assert pso["scores"]["test"]["=y"]["r2"] == approx({"mean": np.mean(r2), "sd": np.std(r2, ddof=1)})
    table = sheets["Train and test"].query("Contender == 'pso'").set_index("Rows")
    assert (list(table.index), table.loc["test", "R²"]) == (["train", "test"], approx(np.mean(r2)))
    workbook = openpyxl.load_workbook(directory / "comparison.xlsx")
    assert not [cell for sheet in workbook for row in sheet for cell in row if cell.data_type == "f"]

    # Nadeau and Bengio's test, from the saved predictions alone.
    deviations = rows["measured"] - rows.groupby("fold")["measured"].transform("mean")
    gains = ((rows["ridge"] - rows["measured"]) ** 2 - (rows["pso"] - rows["measured"]) ** 2) / np.mean(deviations**2)
    by_fold = gains.groupby(rows["fold"]).mean()
    against = results["against"]["ridge"]
    margin = stats.t.ppf(0.975, 4) * np.sqrt((1 / 5 + 1 / 4) * by_fold.var())
    assert against["interval"] == approx([by_fold.mean() - margin, by_fold.mean() + margin])
    assert (against["verdict"], against["wins"]) == ("pso-helps", 10)


def test_a_series_is_backtested_forwards_and_shuffling_is_labelled(run_cli, write_config):
    frame = SERIES.assign(y=np.cumsum(NOISE))
    result = run_cli(
        "compare", write_config(frame, **SMALL_SETTINGS, window={"length": 3}), "--folds", 3, "--shuffled", "--jobs", 1
    )
    [directory] = Path("runs/task").iterdir()
    results = json.loads((directory / "comparison.json").read_bytes())
    assert result.stderr.startswith("At most")
    assert "Optimism of a shuffled split" in result.stdout
    assert results["shuffled"]["y"]["optimism"] > 0.05
    assert results["against"]["ridge"]["verdict"] == "no-clear-gain"
    assert "no clear gain over ridge" in result.stdout
    rows = pd.read_csv(directory / "predictions.csv")
    assert rows["row"].to_list() == list(range(151, 301))
    assert rows["persistence"].to_numpy() == approx(frame["y"].to_numpy()[149:299])
    assert (
        run_cli("predict", "runs/task", "task.csv").exit_code
        == run_cli("predict", directory, "task.csv").exit_code
        == 2
    )


def test_one_fold_repeats_the_newest_run_exactly(run_cli, write_config, no_files):
    run = json.loads(run_cli("run", write_config(SERIES, **SMALL_SETTINGS, window={}), "--jobs", 1, "--json").stdout)
    contenders = json.loads(run_cli("compare", "--folds", 1, "--jobs", 1, "--json").stdout)["contenders"]
    for name, scores in {"pso": run["metrics"]["test"], **run["baselines"]}.items():
        assert contenders[name]["scores"]["test"]["y"]["rmse"] == {"mean": approx(scores["y"]["rmse"]), "sd": None}


def test_a_fixed_test_set_is_kept(compare, no_files):
    frame = CURVED.assign(batch=np.arange(300) // 30)
    results = compare(frame, data={"target": "=y", "group": "batch"}, split={"test_groups": [2], "folds": 2})
    assert (results["folds"], results["contenders"]["pso"]["results"][0]["test"]["=y"]["n"]) == (1, 30)


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_identical_contenders_do_not_differ(compare, no_files):
    against = compare(CURVED, "--folds", 2, pso={"optimize": "none"})["against"]["random-search"]
    assert (against["verdict"], against["r2_gain"], against["p_value"]) == ("no-clear-gain", 0, 1)


def test_a_search_over_weights_is_compared_with_random_restarts(compare, no_files):
    results = compare(CURVED, "--folds", 1, pso={"optimize": "weights"}, split={})
    assert "random restarts" in results["against"]["random-search"]["sentence"]
    assert results["contenders"]["random-search"]["cost"]["trainings"] > 1


@pytest.mark.parametrize("optimize", ["hyperparameters", "weights"])
def test_the_cost_estimate_is_an_upper_bound(run_cli, write_config, no_files, optimize):
    result = run_cli("compare", write_config(CURVED, pso={"optimize": optimize}), "--folds", 2, "--jobs", 1, "--json")
    estimated_count = int(result.stderr.split()[2].replace(",", ""))
    assert estimated_count / 2 < json.loads(result.stdout)["cost"]["trainings"] <= estimated_count


@pytest.mark.parametrize("hidden, expected", [({"min": 2, "max": 6}, 10), (4, 4)])
@pytest.mark.parametrize("folds", [1, 3])
def test_no_contender_trains_on_a_test_row_and_the_plain_network_is_untuned(write_config, hidden, expected, folds):
    frame = SERIES.assign(batch=np.arange(300) // 60)
    sections = {"data": {"target": "y", "group": "batch"}, "network": {"hidden": hidden}, "window": {}}
    config = load_config(write_config(frame, **sections))
    records = load_records(config.data)
    for contender in contender_builder.generate_contenders(
        config, records, contender_builder.resolve_outer_folds(config, records, folds)
    ):
        dataset = contender.dataset
        assert (
            max(max(fold.train_rows[-1], fold.held_out_rows[-1]) for fold in dataset.split.folds)
            < dataset.split.test_rows[0]
        )
        if contender.name == "plain":
            assert (contender.plan.search_space["network.hidden"], len(dataset.split.folds)) == (expected, 1)


def test_vary_ranks_on_the_same_validation_rows_whatever_the_test_rows_hold(compare):
    arguments = ["--vary", "window.length=1,2,6", "--repeats", 2]
    results = compare(SERIES, *arguments, window={"target_history": False})
    assert results["vary"]["ranking"] == ["window.length=6", "window.length=2", "window.length=1"]
    validation = [contender["scores"]["validation"]["y"] for contender in results["contenders"].values()]
    assert len({scores["ss_tot"]["mean"] for scores in validation}) == 1
    assert validation[2]["rmse"]["sd"] > 0
    perturbed = compare(
        SERIES.assign(y=SERIES["y"].where(SERIES.index < 210, A)), *arguments, window={"target_history": False}
    )
    assert [contender["scores"]["validation"]["y"] for contender in perturbed["contenders"].values()] == validation


def test_vary_scores_only_the_rows_that_all_values_can_predict(compare, no_files):
    results = compare(SERIES, "--vary", "window.horizon=1,9", window={"length": 2})
    first, second = (contender["scores"]["validation"]["y"] for contender in results["contenders"].values())
    assert first["ss_tot"] == second["ss_tot"]


@pytest.mark.parametrize(
    "arguments, message",
    [
        (["--vary", "network.hiden=4,8"], "Did you mean 'hidden'"),
        (["--vary", "network.hidden=4"], "two or more"),
        (["--vary", "network.hidden"], "two or more"),
        (["--vary", "network.hidden=4,many"], "network.hidden"),
        (["--vary", "split.test=0.2,0.3"], "a setting of the model"),
        (["--vary", "window=null,{length: 2}"], "their tasks differ"),
        (["--vary", "window.length=null,3"], "not as null"),
        (["--with", "svr,forrest"], "Did you mean 'forest'"),
        (["--with", "gwo", "--set", "pso.optimize=none"], "anything to search"),
        (["--with", "svr", "--vary", "network.hidden=4,8"], "two comparisons"),
        (["--with", "column:c"], "no such column"),
        (["--with", "column:=y"], "that is the target"),
        (["--shuffled"], "needs a series"),
        (["--folds", 1, "--set", "split.test=0"], "--folds 5"),
        (["--folds", 400], "fewer folds"),
        (["--folds", 3, "--set", "data.test_path=test.csv"], "Leave out --folds"),
        (["--shuffled", "--set", "window.free_run=true"], "window.free_run"),
        (["--with", "gwo", *FIXED_SETTINGS], "fixes every setting"),
    ],
)
def test_a_bad_call_names_the_cause_and_creates_no_directory(run_cli, write_config, arguments, message):
    CURVED[:20].add(1).to_csv("test.csv", index=False)
    result = run_cli("compare", write_config(CURVED), *arguments, "--jobs", 1)
    assert (result.exit_code, Path("runs").exists()) == (2, False)
    assert message in result.stderr


def test_a_varied_window_makes_a_series_and_is_tested_on_its_last_rows(compare):
    results = compare(SERIES, "--vary", "window.length=2,3")
    assert pd.read_csv(Path(results["run_dir"], "predictions.csv"))["row"].to_list() == list(range(211, 301))


def test_a_key_in_a_block_that_the_config_lacks_can_be_varied(compare, no_files):
    contenders = compare(SERIES, "--vary", "window.wavelet.levels=1,2", window={"length": 2})["contenders"]
    one_level_count, two_level_count = (contender["cost"]["trainings"] for contender in contenders.values())
    assert one_level_count < two_level_count


def test_vary_without_test_rows_cross_validates(compare, no_files):
    results = compare(CURVED, "--vary", "network.linear_path=true,false", split={"test": 0, "folds": 2})
    assert (results["folds"], list(results["contenders"])) == (
        5,
        ["network.linear_path=true", "network.linear_path=false"],
    )


def test_one_validation_row_gives_a_ranking_but_no_r2(compare, no_files):
    results = compare(CURVED[:7], "--vary", "network.hidden=2,3", split={"folds": 1, "validation": 0.1})
    assert results["contenders"]["network.hidden=2"]["results"][0]["validation"]["=y"]["n"] == 1
    assert "R²" not in results["summary"][0]


def test_a_value_that_diverges_is_named(run_cli, write_config):
    config = write_config(CURVED, trainer={"algorithm": "adam"}, **SMALL_SETTINGS)
    result = run_cli("compare", config, "--vary", "trainer.learning_rate=0.01,1000000", "--jobs", 1, "--quiet")
    assert result.exit_code == 2
    assert "learning_rate=1000000: Every candidate diverged" in result.stderr


def test_leave_one_out_still_has_a_gain(compare, no_files):
    results = compare(CURVED[:8], "--folds", 8)
    assert results["contenders"]["pso"]["scores"]["test"]["=y"]["r2"]["mean"] is None
    assert abs(results["against"]["ridge"]["r2_gain"]) > 1e-6


def test_the_plain_network_of_a_simulation_keeps_the_linear_path_that_it_was_trained_with(compare, no_files):
    frame = pd.DataFrame({"u": A, "y": lfilter([0, 1], [1, -0.8], A) + 0.01 * NOISE})
    results = compare(frame, "--folds", 1, window={"free_run": True, "length": 2})
    assert results["contenders"]["plain"]["scores"]["test"]["y"]["r2"]["mean"] > 0.99


def test_a_short_patience_does_not_stop_the_plain_network(compare, no_files):
    trainer = {"algorithm": "gdx", "learning_rate": 0.3, "patience": 1, "final_epochs": 150}
    results = compare(CURVED, "--folds", 1, trainer=trainer, pso={"optimize": "none"})
    plain = results["contenders"]["plain"]
    assert "trainer.patience: 1 may have stopped" in " ".join(results["summary"])
    assert plain["cost"]["epochs"] == 150
    assert plain["scores"]["test"]["=y"]["r2"]["mean"] > 0.5


def test_the_shuffled_split_drops_the_chronological_gap(write_config):
    config = load_config(write_config(SERIES, window={"length": 3, "adapt": True}, split={"gap": 5}))
    split = contender_builder.build_shuffled_contender(
        config, load_records(config.data), contender_builder.skip_transform_selection
    ).dataset.split
    assert len(split.train_rows) + len(split.test_rows) == 300 - 3


def test_a_varied_key_without_effect_is_not_ranked(compare, no_files):
    results = compare(CURVED, "--vary", "pso.c1=1,2", pso={"optimize": "none"})
    assert results["summary"] == ["All values give the same scores, so pso.c1 has no effect here."]
