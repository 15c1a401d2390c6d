import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from psoreg.errors import PsoregError
from psoreg.workers import machine, open_workers


@pytest.fixture(scope="module", params=[1, 2])
def workers(request, tasks):
    with open_workers(request.param) as workers:
        yield workers


def test_results_come_in_the_order_of_the_items(workers, tasks):
    assert list(workers.map(tasks.scale_item, {"factor": 2, "delay": 0.01}, range(7))) == [0, 2, 4, 6, 8, 10, 12]
    assert list(workers.map(tasks.scale_item, {"factor": 3, "delay": 0}, range(3))) == [0, 3, 6]


def test_the_shared_object_stays_in_each_worker_between_maps(workers, tasks):
    shared = {"calls": 0}
    results = [*workers.map(tasks.count_calls, shared, range(6)), *workers.map(tasks.count_calls, shared, range(6))]
    assert sum(call_count == 1 for _, call_count in results) == len({pid for pid, _ in results}) == workers.worker_count


def test_blas_has_one_thread(workers, tasks):
    assert list(workers.map(tasks.get_blas_thread_counts, None, [0])) == [{1}]


def test_exception_propagates_and_workers_remain_usable(workers, tasks):
    with pytest.raises(KeyError, match="7"):
        list(workers.map(tasks.raise_key_error, None, [7]))
    assert list(workers.map(tasks.scale_item, {"factor": 2, "delay": 0}, [1, 2, 3])) == [2, 4, 6]


def test_dropping_the_results_cancels_the_rest(workers, tasks):
    shared = {"calls": 0}
    next(workers.map(tasks.count_calls, shared, range(1000)))
    assert max(call_count for _, call_count in workers.map(tasks.count_calls, shared, range(2))) < 400


def test_dead_worker_raises_and_leaves_no_child_process(tasks):
    initial_children = set(psutil.Process().children())
    with pytest.raises(PsoregError, match="killed"), open_workers(2) as workers:
        list(workers.map(tasks.exit_process, None, [0]))
    assert set(psutil.Process().children()) <= initial_children


def test_busy_workers_end_with_a_killed_parent_that_has_no_main_guard(tasks, tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        f"import sys; sys.path.append({str(Path(tasks.__file__).parent)!r})\n"
        "import worker_tasks\n"
        "from psoreg.workers import open_workers\n"
        "with open_workers(2) as workers:\n"
        f"    list(workers.map(worker_tasks.touch_and_sleep, {str(tmp_path)!r}, [600, 600]))\n"
    )
    with subprocess.Popen([sys.executable, script]) as parent:
        while len(list(tmp_path.glob("600-*"))) < 2:
            assert parent.poll() is None
            time.sleep(0.05)
        children = psutil.Process(parent.pid).children(recursive=True)
        parent.kill()
    assert children
    deadline = time.monotonic() + 30
    while any(map(is_alive, children)):
        assert time.monotonic() < deadline
        time.sleep(0.05)


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize(("core_count", "gigabytes", "expected_jobs"), [(2, 16, 2), (64, 2, 5), (8, 0.4, 1)])
def test_by_default_there_is_a_worker_for_each_core_that_memory_allows(
    core_count, gigabytes, expected_jobs, monkeypatch, tmp_path
):
    (tmp_path / "memory.max").write_text(f"{gigabytes * 1e9:.0f}\n")
    (tmp_path / "cgroup").write_text("0::/\n")
    monkeypatch.setattr(machine, "_PROCESS_CGROUP_FILE", tmp_path / "cgroup")
    monkeypatch.setattr(machine, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(machine, "cpu_count", lambda: core_count)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=10**12))
    assert machine.get_default_job_count() == expected_jobs


CGROUP_V2_FILES = {
    "cgroup": "0::/slurm/job/step",
    "slurm/job/step/memory.max": "max",
    "slurm/job/step/cpu.max": "max 100000",
}
CGROUP_V1_FILES = {"cgroup": "4:memory:/slurm/job\n3:cpu,cpuacct:/slurm/job\n1:pids:/", "cpu/cpu.cfs_quota_us": "-1"}
CGROUP_V1_FILES |= {"cpu/cpu.cfs_period_us": "100000", "cpu/slurm/cpu.cfs_period_us": "100000"}


@pytest.mark.parametrize(
    ("files", "expected_jobs"),
    [
        (CGROUP_V2_FILES, 8),
        (CGROUP_V2_FILES | {"slurm/job/memory.max": "1000000000", "slurm/memory.max": "2000000000"}, 2),
        (CGROUP_V2_FILES | {"slurm/cpu.max": "250000 100000", "other/cpu.max": "100000 100000"}, 3),
        (CGROUP_V1_FILES | {"memory/slurm/job/memory.limit_in_bytes": "1000000000"}, 2),
        (CGROUP_V1_FILES | {"cpu/slurm/cpu.cfs_quota_us": "400000"}, 4),
    ],
)
def test_limit_on_any_ancestor_cgroup_applies(files, expected_jobs, tmp_path, monkeypatch):
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content + "\n")
    monkeypatch.setattr(machine, "_PROCESS_CGROUP_FILE", tmp_path / "cgroup")
    monkeypatch.setattr(machine, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(machine, "cpu_count", lambda: 8)
    monkeypatch.setattr(machine.psutil, "virtual_memory", lambda: SimpleNamespace(available=10**11))
    assert machine.get_default_job_count() == expected_jobs


def test_suspended_workers_have_no_processes_and_restart(tasks):
    with open_workers(2) as workers:
        pids = {pid for pid, _ in workers.map(tasks.count_calls, {"calls": 0}, range(4))}
        workers.release_memory()
        assert not any(map(psutil.pid_exists, pids))
        assert list(workers.map(tasks.scale_item, {"factor": 2, "delay": 0}, [1, 2, 3])) == [2, 4, 6]
