"""Compare the swarm with random search and Optuna's TPE on simulated tasks: `python searchers.py [SEED_COUNT]`.

All search the same space from the same first round, with the same number of candidates. Racing is off, so they train
equally often. TPE sees each result before its next candidate, and the others only after each round.
"""

import sys
import tempfile
from dataclasses import replace
from itertools import product
from pathlib import Path
from unittest.mock import patch

import numpy as np
import optuna
import pandas as pd
from scipy.stats import wilcoxon
from simulated import simulate_delayed_plant, write_task
from timing import compute_geometric_mean, print_table

from psoreg.config import load_config
from psoreg.files.loader import load_records
from psoreg.fitting.fit import fit_ensemble
from psoreg.fitting.fitness import Trial, compute_fitness, score_trial
from psoreg.fitting.inputs import search as input_search
from psoreg.fitting.inputs.screening import propose_inputs
from psoreg.fitting.search import rank_candidates
from psoreg.fitting.space import SearchSpace
from psoreg.fitting.trainer import Candidate
from psoreg.swarm.population import Population
from psoreg.training.input_selection import build_problem
from psoreg.training.prepare import prepare_dataset
from psoreg.workers import Workers

TASKS = ("narx", "seasonal", "friedman-600", "friedman-70", "thresholds", "response-surface")
SETTINGS = {"pso.racing": False, "trainer.epochs": 100, "trainer.final_epochs": 400}


def minimize_by_tpe(compute_loss, initial_positions, evaluation_count, seed):
    """Return the lowest value of `compute_loss(position, number)` in the unit cube."""
    keys = [str(dimension) for dimension in range(initial_positions.shape[1])]
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed))
    for position in initial_positions:
        study.enqueue_trial(dict(zip(keys, position.tolist(), strict=True)))
    study.optimize(
        lambda trial: compute_loss(np.array([trial.suggest_float(key, 0, 1) for key in keys]), trial.number),
        evaluation_count,
    )
    return study.best_value


def search_settings_by_tpe(trainer, workers, log, random):
    plan = trainer.plan
    space = SearchSpace(plan.search_space)
    scored_candidates = []

    def compute_loss(position, number):
        candidate = Candidate(space.decode_position(position), number)
        score = score_trial(trainer, Trial(candidate, [], np.inf))
        if score["status"] != "finished":
            return np.inf
        scored_candidates.append((compute_fitness(score["losses"], plan), candidate))
        return scored_candidates[-1][0]

    population = Population(len(space.keys), plan.particle_count, 0, np.random.default_rng([plan.seed, 0]))
    population.align_on_diagonal(space.diagonal_directions)
    evaluation_count = plan.particle_count * (plan.iteration_count + 1)
    log.history.append({"best": minimize_by_tpe(compute_loss, population.ask(), evaluation_count, plan.seed)})
    return rank_candidates(trainer, scored_candidates)


def compare_on_settings(task, seed):
    """Return, by searcher, the best validation loss and the test MSE of the final ensemble."""
    with tempfile.TemporaryDirectory() as directory:
        config = load_config(write_task(task, Path(directory), seed), SETTINGS | {"seed": seed})
        plan, dataset = prepare_dataset(config, load_records(config.data), searches_inputs=False)

    def fit_and_score(random=False):
        fit_result = fit_ensemble(plan, dataset.training, Workers(), random=random)
        rows = dataset.split.test_rows
        errors = fit_result.ensemble.predict(dataset.samples.x, rows) - dataset.samples.y[rows]
        return {"validation": fit_result.history["best"].iloc[-1], "test": np.mean(errors**2)}

    losses = {"swarm": fit_and_score(), "random search": fit_and_score(random=True)}
    with patch("psoreg.fitting.fit.search_settings", search_settings_by_tpe):
        return losses | {"TPE": fit_and_score()}


def compare_on_inputs(seed):
    """Return, by searcher, the best validation loss over the proposals of a plant with 40 tags."""
    config = load_config({"data": {"path": "plant.csv"}, "window": {"horizon": 0}, "seed": seed})
    records = load_records(config.data, simulate_delayed_plant(np.random.default_rng(seed), 2000))
    plan, dataset = prepare_dataset(config, records, searches_inputs=False)
    problem = build_problem(dataset, 100, True)
    space = input_search.InputSpace(plan, problem, propose_inputs(problem))
    losses = {
        name: space.compute_fitness(input_search.search_inputs(replace(plan, method=method), space))
        for name, method in (("swarm", "pso"), ("random search", "random"))
    }
    positions = Population(len(space.center), input_search.PARTICLE_COUNT, 0, np.random.default_rng([seed, 3])).ask()
    positions[0] = space.center
    evaluation_count = len(positions) * (input_search.ITERATION_COUNT + 1)
    losses["TPE"] = minimize_by_tpe(
        lambda position, _: space.compute_fitness(position), positions, evaluation_count, seed
    )
    return {name: {"validation": loss} for name, loss in losses.items()}


def print_ratios(title, results):
    """`results` holds pairs of a task and its losses."""
    ratios = pd.DataFrame(
        {"task": task}
        | {
            f"{rival}, {part}": losses["swarm"][part] / losses[rival][part]
            for rival, part in product(("random search", "TPE"), losses["swarm"])
        }
        for task, losses in results
    ).set_index("task")
    print_table(title, ratios.groupby("task").agg(compute_geometric_mean).reset_index())
    for name, ratio in ratios.items():
        win_summary = f"lower in {(ratio < 1).sum()} and higher in {(ratio > 1).sum()} of {len(ratio)}"
        p_value = wilcoxon(np.log(ratio)).pvalue if (ratio != 1).any() else 1
        print(f"{name}: {compute_geometric_mean(ratio):.3f}, {win_summary}, Wilcoxon p = {p_value:.2g}", flush=True)


if __name__ == "__main__":
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    seeds = range(int(sys.argv[1]) if sys.argv[1:] else 5)
    print_ratios("Inputs: the swarm's loss over its rival's", [("plant", compare_on_inputs(seed)) for seed in seeds])
    settings_results = [(task, compare_on_settings(task, seed)) for task, seed in product(TASKS, seeds)]
    print_ratios("Settings: the swarm's loss over its rival's", settings_results)
