import sys

import pytest

TASKS_SOURCE = """
import os, time
from pathlib import Path
import threadpoolctl

def scale_item(shared, item):
    time.sleep(shared["delay"] * (item % 3))
    return shared["factor"] * item

def count_calls(shared, item):
    shared["calls"] += 1
    time.sleep(0.01)
    return os.getpid(), shared["calls"]

def get_blas_thread_counts(shared, item):
    import scipy.linalg
    return {pool["num_threads"] for pool in threadpoolctl.threadpool_info()}

def touch_and_sleep(directory, item):
    Path(directory, f"{item}-{os.getpid()}").touch()
    time.sleep(item)

def raise_key_error(shared, item):
    print("unrelated output")
    raise KeyError(item)

def exit_process(shared, item):
    os._exit(1)
"""


@pytest.fixture(scope="module")
def tasks(tmp_path_factory):
    """A module of small functions that workers can import."""
    directory = tmp_path_factory.mktemp("tasks")
    (directory / "worker_tasks.py").write_text(TASKS_SOURCE)
    sys.path.append(str(directory))
    yield __import__("worker_tasks")
    sys.path.remove(str(directory))
    del sys.modules["worker_tasks"]
