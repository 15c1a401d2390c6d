"""Score the rival models of `psoreg compare --with` beside the equivalent peer of a task directory.

A table is scored on its standard splits and a series on its last rows, as the peers were.
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np
import pandas as pd

from psoreg.comparison.tuning import RivalTuner, fit_rival
from psoreg.config import load_config
from psoreg.data.samples import Fold
from psoreg.evaluation.forecasts import Forecasts
from psoreg.files.loader import load_records
from psoreg.training.prepare import prepare_dataset
from psoreg.workers import open_workers

PEER_BY_RIVAL = {"boosting": "lightgbm", "gp": "gaussian-process", "pls": "ridge", "lstm": "lstm", "gru": "lstm"}


def prepare_splits(task: dict, directory: Path):
    data = {"path": directory / task["file"], "inputs": task["inputs"], "target": task["target"], "time": False}
    if task["kind"] == "series":
        blocks = {"window": {"horizon": task["horizon"], "target_history": task["target_history"]}}
        test_splits = [np.arange(task["train_rows"], len(pd.read_csv(data["path"])))]
    else:
        blocks = {"network": {"type": "bp"}, "split": {"mode": "shuffled"}}
        test_splits = json.loads((directory / task["splits"]).read_text())[: task["use_splits"]]
    config = load_config({"data": data, **blocks})
    records = load_records(config.data)
    for test_indices in test_splits:
        yield prepare_dataset(
            config, records, Fold(np.setdiff1d(np.arange(len(records)), test_indices), np.sort(test_indices))
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", type=Path, help="a directory with tasks.json, peers.json and the data")
    parser.add_argument("--only", nargs="+", default=["slump", "yacht", "furnace"], help="task names")
    parser.add_argument("--models", nargs="+", default=["boosting", "gp", "pls"])
    parser.add_argument("--jobs", type=int)
    args = parser.parse_args()
    peers = json.loads((args.tasks / "peers.json").read_text())
    tasks = [task for task in json.loads((args.tasks / "tasks.json").read_text()) if task["name"] in args.only]
    with open_workers(args.jobs) as workers:
        for task in tasks:
            for rival_name in args.models:
                errors = []
                start_time = time.process_time()
                for plan, dataset in prepare_splits(task, args.tasks):
                    tuning = RivalTuner(rival_name, plan, dataset.training)
                    test_indices = dataset.split.test_rows
                    if tuning.get_skip_reason():
                        continue
                    model, _, settings, _ = fit_rival(tuning, workers, lambda fraction: None)
                    outputs = model.predict(dataset.samples.x, test_indices)
                    predicted = dataset.signals.select(test_indices).decode(outputs)
                    errors.append(
                        Forecasts.from_predictions(dataset, test_indices, predicted).compute_target_metrics(0)["rmse"]
                    )
                if errors:
                    peer_rmse = peers[task["name"]].get(PEER_BY_RIVAL.get(rival_name), np.nan)
                    seconds = (time.process_time() - start_time) / len(errors)
                    print(
                        f"{task['name']:20} {rival_name:9} RMSE {np.mean(errors):<9.4g} "
                        f"{np.mean(errors) / peer_rmse:.2f} of the "
                        f"peer; {seconds:.1f} s in this process, estimate {tuning.estimate_cost().seconds:.0f}; "
                        f"{settings}",
                        flush=True,
                    )


if __name__ == "__main__":
    main()
