"""Workers on a Dask cluster. Dask reruns the calls of a worker that dies."""

import asyncio
import logging
import pickle
import threading
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from importlib.metadata import version
from typing import Any

from psoreg.errors import PsoregError, UsageError
from psoreg.workers.base import R, S, T, Workers, limit_blas_threads

try:
    import distributed
except ImportError:
    raise UsageError("--cluster needs Dask. Run `pip install distributed`.") from None

_CONNECT_TIMEOUT_SECONDS = 5
_WORKER_TIMEOUT_SECONDS = 30


class _SharedObjectPlugin(distributed.WorkerPlugin):
    """Holds the shared object. Dask sends a plugin once to every worker, also to one that joins later."""

    def __init__(self, shared: object) -> None:
        self.pickled = pickle.dumps(shared, protocol=5)
        self.version = version("psoreg")

    def setup(self, worker: distributed.Worker) -> None:
        if version("psoreg") != self.version:
            raise ImportError(f"a worker has psoreg {version('psoreg')}, not {self.version}")
        limit_blas_threads()
        self.thread_local = threading.local()  # it may hold a cache, so threads do not share it


def _call_with_shared(plugin_name: str, function: Callable[[Any, T], R], item: T) -> R:
    plugin: Any = distributed.get_worker().plugins[plugin_name]
    if not hasattr(plugin.thread_local, "shared"):
        plugin.thread_local.shared = pickle.loads(plugin.pickled)
    return function(plugin.thread_local.shared, item)


async def _check_handshake(address: str) -> None:
    """Perform the handshake. A client would hang on a port that accepts but never replies, such as the dashboard's."""
    connection = await distributed.comm.connect(address, **distributed.Security().get_connection_args("client"))
    connection.abort()


class ClusterWorkers(Workers):
    is_remote = True

    def __init__(self, address: str) -> None:
        logging.getLogger("distributed.client").setLevel(logging.CRITICAL)  # failures are raised as exceptions
        self.address = address
        self.plugin_name = f"psoreg-{uuid.uuid4().hex}"
        self.sent_shared: Any = None
        try:
            with ThreadPoolExecutor(1) as executor:  # a notebook's own thread already runs an event loop
                executor.submit(
                    asyncio.run, asyncio.wait_for(_check_handshake(address), _CONNECT_TIMEOUT_SECONDS)
                ).result()
            self.client = distributed.Client(address, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False)
        except Exception:  # another service on that port can cause any exception
            raise UsageError(
                f"No Dask scheduler answers at {address}. Give its address as tcp://HOST:PORT, or leave out --cluster."
            ) from None
        try:
            self.worker_count = self._wait_for_threads()
        except BaseException:
            self.client.close()
            raise

    def map(self, function: Callable[[S, T], R], shared: S, items: Iterable[T]) -> Iterator[R]:
        with self._translate_errors():
            if shared is not self.sent_shared:
                self.client.register_plugin(_SharedObjectPlugin(shared), name=self.plugin_name)
                self.sent_shared = shared
            # Pickled here, so that Dask does not look inside the items for keys and tasks of its own.
            pickled_calls = [
                pickle.dumps(partial(_call_with_shared, self.plugin_name, function, item)) for item in items
            ]
            futures = self.client.map(_run_pickled_call, pickled_calls, pure=False)  # dropping a future cancels it
            yield from map(self._wait_for_result, futures)

    def close(self) -> None:
        if self.sent_shared is not None and self.client.status == "running":
            with suppress(OSError, ValueError):
                self.client.unregister_worker_plugin(self.plugin_name)
        self.client.close()

    def _wait_for_result(self, future: distributed.Future) -> Any:
        while True:
            with suppress(TimeoutError):
                return future.result(timeout=_CONNECT_TIMEOUT_SECONDS)
            self._wait_for_threads()

    def _wait_for_threads(self) -> int:
        """Return the cluster's thread count, once it is above 0. Dask itself would wait without a timeout."""
        deadline = time.monotonic() + _WORKER_TIMEOUT_SECONDS
        while not (thread_count := sum(self.client.nthreads().values())):
            if time.monotonic() > deadline:
                raise PsoregError(f"The cluster has no workers. Start some with `dask worker {self.address}`.")
            time.sleep(0.2)
        return thread_count

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except ImportError as error:
            raise PsoregError(f"The scheduler and every worker need this release of psoreg: {error}.") from None
        except (OSError, CancelledError, distributed.KilledWorker, distributed.client.ClosedClientError) as error:
            raise PsoregError(
                f"The cluster at {self.address} failed ({type(error).__name__}). Check it, then run with --resume."
            ) from None


def _run_pickled_call(pickled_call: bytes) -> Any:
    return pickle.loads(pickled_call)()
