"""Ablate each default on simulated tasks: test RMSE and CPU time without it, relative to the full defaults."""

import tempfile
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from pathlib import Path
from time import process_time

import numpy as np
import pandas as pd
from simulated import TASKS, write_task
from timing import compute_geometric_mean, print_table

from psoreg.config import load_config
from psoreg.files.loader import load_records
from psoreg.fitting.fit import fit_ensemble
from psoreg.training.prepare import prepare_dataset
from psoreg.workers import open_workers

SEED = 7  # not the data on which the defaults were chosen
ABLATIONS = {
    "nothing": {},
    "any search": {"pso.optimize": "none", "network.ensemble": 6},
    "averaging": {"network.ensemble": 1},
    "folds": {"split.folds": 1},
    "the linear path": {"network.linear_path": False},
    "the sparse penalty": {"trainer.sparse": False},
    "chunks": {"trainer.chunk": 1},
    "racing": {"pso.racing": False},
}


def measure_ablation(task_name, ablation_name):
    with tempfile.TemporaryDirectory() as directory, open_workers(1) as workers:
        config = load_config(write_task(task_name, Path(directory), SEED), ABLATIONS[ablation_name])
        plan, dataset = prepare_dataset(config, load_records(config.data))
        start_time = process_time()
        errors = (
            fit_ensemble(plan, dataset.training, workers).ensemble.predict(dataset.samples.x, dataset.split.test_rows)
            - dataset.samples.y[dataset.split.test_rows]
        )
    task_kind = "series" if plan.task.window else "tables"
    return {
        "without": ablation_name,
        "kind": task_kind,
        "task": task_name,
        "RMSE": np.sqrt(np.mean(errors**2)),
        "time": process_time() - start_time,
    }


if __name__ == "__main__":
    with ProcessPoolExecutor() as pool:
        results = pd.DataFrame(pool.map(measure_ablation, *zip(*product(TASKS, ABLATIONS), strict=True)))
    results = results.set_index(["without", "kind", "task"])
    ratios = (results / results.loc["nothing"]).groupby(["without", "kind"]).agg(compute_geometric_mean).unstack()
    print_table("Relative to the full defaults, without each feature", ratios.loc[list(ABLATIONS)[1:]].reset_index())
