"""Time the whole classic PSO-Elman search beside pyswarms with PyTorch, and with jitted JAX.

So that the work is the same, the rivals' objective trains psoreg's own 1,230 candidates (size, rate and epochs) by the
same gdx, with a validation pass after each epoch. All use every core. nn.RNN has one context delay, so all have one.
"""

import multiprocessing
import os
import tempfile
import time
from contextlib import chdir
from pathlib import Path

import numpy as np
import psutil
from rivals import Jax, Torch, build_windows
from timing import print_table

CONFIG = Path(__file__).resolve().parents[1] / "configs/elman-classic.yaml"
_worker_state = {}


def init_rival_worker(rival_class, data, core_queue):
    psutil.Process().cpu_affinity([core_queue.get()])
    os.environ["XLA_FLAGS"] = "--xla_cpu_multi_thread_eigen=false"
    _worker_state.update(rival=rival_class(*data), inputs=data[0].shape[2])


def train_candidate(hidden_count, learning_rate, epoch_count):
    rival = _worker_state["rival"]
    weight_count = (_worker_state["inputs"] + hidden_count + 2) * hidden_count + 1
    weights = np.random.default_rng(0).uniform(-0.5, 0.5, weight_count).astype(np.float32)
    error, gradient = rival.compute_gradient(hidden_count, weights)
    step = -learning_rate * gradient
    best_validation_mse = rival.compute_validation_mse(hidden_count, weights)
    for _ in range(epoch_count):
        step = 0.9 * step - 0.1 * learning_rate * gradient
        new_error, new_gradient = rival.compute_gradient(hidden_count, weights + step)
        if new_error <= 1.04 * error:
            learning_rate *= 1.05 if new_error < error else 1
            weights = weights + step
            error = new_error
            gradient = new_gradient
        else:
            learning_rate *= 0.7
            step = -learning_rate * gradient
        best_validation_mse = min(best_validation_mse, rival.compute_validation_mse(hidden_count, weights))
    return best_validation_mse


def time_rival(rival_class, data, rounds):
    """Return the seconds of a search with a cold JIT cache, and of one with a warm cache."""
    from pyswarms.single import GlobalBestPSO

    context = multiprocessing.get_context("spawn")
    core_ids = psutil.Process().cpu_affinity()
    core_queue = context.Queue()
    for core_id in core_ids:
        core_queue.put(core_id)
    with context.Pool(len(core_ids), init_rival_worker, (rival_class, data, core_queue)) as pool:
        pool.starmap(train_candidate, [(2, 0.1, 1)] * 20, chunksize=1)

        def time_search():
            remaining_rounds = iter(rounds)
            start_time = time.perf_counter()
            swarm = GlobalBestPSO(len(rounds[0]), 2, {"c1": 1.5, "c2": 1.5, "w": 0.4}, (np.zeros(2), np.ones(2)))
            swarm.optimize(
                lambda _: np.array(pool.starmap(train_candidate, next(remaining_rounds), chunksize=1)),
                len(rounds),
                verbose=False,
            )
            return time.perf_counter() - start_time

        cold_seconds = time_search()
        return cold_seconds, time_search() if rival_class is Jax else cold_seconds


def main():
    from psoreg.config import load_config
    from psoreg.files.loader import load_records
    from psoreg.fitting.fit import fit_ensemble
    from psoreg.training.prepare import prepare_dataset
    from psoreg.workers import open_workers

    with open_workers() as workers:
        config = load_config(CONFIG, {"network.context_delays": [1]})
        plan, dataset = prepare_dataset(config, load_records(config.data))
        fit_ensemble(plan, dataset.training, workers)
        start_time = time.perf_counter()
        trials = fit_ensemble(plan, dataset.training, workers).trials
        psoreg_seconds = time.perf_counter() - start_time
    samples = dataset.samples
    (fold,) = dataset.split.folds
    data = [
        array
        for row_indices in (fold.train_rows, fold.held_out_rows)
        for array in (build_windows(samples.x, row_indices, 5), samples.y[row_indices, 0])
    ]
    trials_by_iteration = trials[["iteration", "network.hidden", "trainer.learning_rate", "epochs"]].groupby(
        "iteration"
    )
    rounds = [[row[1:] for row in group.itertuples(index=False, name=None)] for _, group in trials_by_iteration]
    table_rows = [{"engine": "psoreg", "seconds": psoreg_seconds, "times as long": 1, "compiling, apart": np.nan}]
    with tempfile.TemporaryDirectory() as directory, chdir(directory):  # pyswarms writes a log where it is imported
        for rival_class in (Torch, Jax):
            cold_seconds, warm_seconds = time_rival(rival_class, data, rounds)
            table_rows.append(
                dict(
                    zip(
                        table_rows[0],
                        (rival_class.name, warm_seconds, warm_seconds / psoreg_seconds, cold_seconds - warm_seconds),
                        strict=True,
                    )
                )
            )
    print_table(f"The classic search: {len(trials):,} candidates, {trials.epochs.sum():,} epochs", table_rows)


if __name__ == "__main__":
    main()
