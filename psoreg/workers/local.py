"""Workers that are child processes of this one."""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from typing import Any

from psoreg.errors import PsoregError
from psoreg.workers.base import R, S, T, Workers

_SINGLE_THREAD_ENVIRONMENT = {f"{library}_NUM_THREADS": "1" for library in ("OMP", "OPENBLAS", "MKL")}
# Ctrl-C reaches the whole process group, but only the parent may terminate its workers.
_STARTUP_SCRIPT = """import signal, sys
signal.signal(signal.SIGINT, signal.SIG_IGN)
sys.path[:] = sys.argv[2:]
from psoreg.workers.process import serve_requests
serve_requests(int(sys.argv[1]))"""


class _WorkerProcess:
    """One local worker, which exchanges pickled messages over its standard input and output."""

    def __init__(self) -> None:
        command = [sys.executable, "-P", "-c", _STARTUP_SCRIPT, str(os.getpid()), *map(str, sys.path)]
        self.child: Any = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=os.environ | _SINGLE_THREAD_ENVIRONMENT
        )
        self.sent_shared: Any = None

    def call_function(self, function: Callable[[S, T], R], shared: S, item: T) -> R:
        shared_update = [] if shared is self.sent_shared else [shared]
        try:
            pickle.dump((function, shared_update, item), self.child.stdin, protocol=5)  # streams arrays without a copy
            self.child.stdin.flush()
            self.sent_shared = shared
            result, error = pickle.load(self.child.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            raise PsoregError(
                "A worker process was killed, perhaps because memory ran out. Try again with fewer --jobs."
            ) from None
        if error:
            raise error
        return result


class ProcessWorkers(Workers):
    """Plain child processes, which need no `__main__` guard in a user's script and leave no helper process behind."""

    def __init__(self, count: int) -> None:
        self.worker_count = count
        self._start_processes()

    def _start_processes(self) -> None:
        self.processes = [_WorkerProcess() for _ in range(self.worker_count)]
        self.idle_processes: SimpleQueue[_WorkerProcess] = SimpleQueue()
        for process in self.processes:
            self.idle_processes.put(process)
        self.executor = ThreadPoolExecutor(self.worker_count)

    def map(self, function: Callable[[S, T], R], shared: S, items: Iterable[T]) -> Iterator[R]:
        if not self.processes:
            self._start_processes()
        return self.executor.map(partial(self._call_idle_process, function, shared), items)

    def _call_idle_process(self, function: Callable[[S, T], R], shared: S, item: T) -> R:
        process = self.idle_processes.get()
        try:
            return process.call_function(function, shared, item)
        finally:
            self.idle_processes.put(process)

    def close(self) -> None:
        for process in self.processes:
            process.child.kill()
        self.executor.shutdown(cancel_futures=True)
        for process in self.processes:
            with suppress(OSError), process.child:  # closes its pipes and reaps it
                pass
        self.processes = []

    release_memory = close
