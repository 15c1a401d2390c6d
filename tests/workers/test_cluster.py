"""Against a real scheduler and real workers on loopback."""

import json
import os
import socket
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from psoreg.errors import PsoregError
from psoreg.workers import open_workers

distributed = pytest.importorskip("distributed")

LOOPBACK_OPTIONS = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


class DaskCluster:
    def __init__(self, stack, directory, tasks):
        self.stack = stack
        self.directory = directory
        self.tasks = tasks
        self.workers = []
        scheduler_file = directory / "scheduler.json"
        self.scheduler = self.start_process("scheduler", "--port", "0", "--scheduler-file", scheduler_file)
        while not (scheduler_file.exists() and scheduler_file.read_text().endswith("}")):
            assert self.scheduler.poll() is None
            time.sleep(0.05)
        self.address = json.loads(scheduler_file.read_text())["address"]
        self.client = stack.enter_context(distributed.Client(self.address, set_as_default=False))

    def start_process(self, *arguments):
        env = os.environ | {"PYTHONPATH": str(Path(self.tasks.__file__).parent), "TMPDIR": str(self.directory)}
        command = [sys.executable, "-m", "dask", *arguments, *LOOPBACK_OPTIONS]
        process = self.stack.enter_context(subprocess.Popen(command, env=env, stderr=subprocess.DEVNULL))
        self.stack.callback(process.kill)
        return process

    def scale_to(self, count):
        while len(self.workers) < count:
            self.workers.append(self.start_process("worker", self.address, "--nthreads", "1", "--no-nanny"))
        self.client.wait_for_workers(count, timeout=120)

    def kill_worker(self):
        self.workers.pop().kill()


@pytest.fixture(scope="module")
def dask(tmp_path_factory, tasks):
    with ExitStack() as stack:
        yield DaskCluster(stack, tmp_path_factory.mktemp("dask"), tasks)


def test_a_cluster_without_workers_is_an_error(dask, monkeypatch):
    monkeypatch.setattr("psoreg.workers.cluster._WORKER_TIMEOUT_SECONDS", 0.1)
    with pytest.raises(PsoregError, match="has no workers"), open_workers(cluster=dask.address):
        pass


def test_shared_object_is_sent_once_to_each_worker_and_removed_on_close(dask, tasks):
    dask.scale_to(2)
    shared = {"calls": 0}
    with open_workers(cluster=dask.address) as workers:
        results = [
            *workers.map(tasks.count_calls, shared, range(10)),
            *workers.map(tasks.count_calls, shared, range(10)),
        ]
        assert (
            sum(call_count == 1 for _, call_count in results)
            == len({pid for pid, _ in results})
            == workers.worker_count
            == 2
        )
        assert list(workers.map(tasks.scale_item, {"factor": 2, "delay": 0.01}, range(4))) == [0, 2, 4, 6]
        assert list(workers.map(tasks.get_blas_thread_counts, shared, [0])) == [{1}]
    assert "psoreg" not in str(dask.client.run(lambda dask_worker: list(dask_worker.plugins)))


def test_a_run_is_the_same_as_a_local_one_even_if_a_worker_is_killed(dask, run_cli, write_config, monkeypatch):
    from psoreg.store.journal import OpenRun

    def record_then_kill(run, entry, record=OpenRun.record_round):
        record(run, entry)
        if len(dask.workers) == 2:
            dask.kill_worker()

    x = np.random.default_rng(0).normal(size=200)
    config = write_config(pd.DataFrame({"x": x, "y": np.tanh(np.roll(x, 1))}), window={}, pso={"iterations": 3})
    local = run_cli("run", config, "--jobs", 1, "--json")
    dask.scale_to(2)
    monkeypatch.setattr(OpenRun, "record_round", record_then_kill)
    remote = run_cli("run", config, "--cluster", dask.address, "--json")
    assert (remote.exit_code, len(dask.workers)) == (0, 1), remote.stderr
    for name in ("model.json", "trials.csv"):
        expected, actual = (Path(json.loads(call.stdout)["run_dir"], name).read_bytes() for call in (local, remote))
        assert expected == actual


def test_a_comparison_is_the_same_as_a_local_one(dask, run_cli, write_config):
    x = np.random.default_rng(0).normal(size=80)
    arguments = ["compare", write_config(pd.DataFrame({"x": x, "y": np.tanh(x)})), "--folds", 1, "--json"]
    dask.scale_to(1)
    run_directories = [
        json.loads(run_cli(*arguments, *worker_options).stdout)["run_dir"]
        for worker_options in (["--jobs", 1], ["--cluster", dask.address])
    ]
    assert len({Path(directory, "predictions.csv").read_bytes() for directory in run_directories}) == 1


def test_calls_that_a_killed_worker_was_running_are_run_again(dask, tasks):
    dask.scale_to(2)
    with open_workers(cluster=dask.address) as workers:
        results = workers.map(tasks.scale_item, {"factor": 2, "delay": 0.03}, range(20))
        first_result = next(results)
        dask.kill_worker()
        assert [first_result, *results] == list(range(0, 40, 2))


def test_a_scheduler_that_dies_is_an_error(dask, tasks):
    dask.scale_to(1)
    with pytest.raises(PsoregError, match="--resume"), open_workers(cluster=dask.address) as workers:
        results = workers.map(tasks.scale_item, {"factor": 2, "delay": 1}, range(20))
        next(results)
        dask.client.close()
        dask.scheduler.kill()
        list(results)


@pytest.mark.parametrize("listening", [False, True])
def test_an_unreachable_or_silent_scheduler_is_an_error(listening, run_cli, write_config, monkeypatch):
    monkeypatch.setattr("psoreg.workers.cluster._CONNECT_TIMEOUT_SECONDS", 0.3)
    with socket.socket() as server_socket:
        server_socket.bind(("127.0.0.1", 0))
        if listening:
            server_socket.listen()
        address = f"tcp://127.0.0.1:{server_socket.getsockname()[1]}"
        call = run_cli("run", write_config(pd.DataFrame({"x": [1], "y": [2]})), "--cluster", address)
    assert call.exit_code == 2
    assert f"No Dask scheduler answers at {address}" in call.stderr
