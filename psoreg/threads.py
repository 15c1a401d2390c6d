"""Threads for long NumPy computations, which release the GIL. `--jobs` limits them."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from numbers import Integral
from typing import TypeVar

from psoreg.errors import UsageError

T = TypeVar("T")
_THREAD_LIMIT: ContextVar[int | None] = ContextVar("jobs", default=None)


def check_jobs(jobs: int | None) -> None:
    if jobs is not None and not (isinstance(jobs, Integral) and jobs >= 1):
        raise UsageError(f"jobs must be an integer of 1 or more, or None for one per core, not {jobs!r}.")


def get_thread_limit() -> int | None:
    return _THREAD_LIMIT.get()


@contextmanager
def limit_threads(jobs: int | None) -> Iterator[None]:
    """Limit psoreg's own threads. None allows a thread for each usable core."""
    token = _THREAD_LIMIT.set(jobs)
    try:
        yield
    finally:
        _THREAD_LIMIT.reset(token)


@contextmanager
def limit_all_threads(jobs: int | None) -> Iterator[None]:
    """Apply a command's `--jobs` to psoreg's threads and to the process-wide pools of BLAS and pandas' CSV reader."""
    check_jobs(jobs)
    with ExitStack() as stack:
        stack.enter_context(limit_threads(jobs))
        if jobs is not None:
            import pandas as pd
            from threadpoolctl import threadpool_limits

            stack.enter_context(threadpool_limits(1))
            if hasattr(pd.options.mode, "max_threads"):  # before pandas 3.1 the reader is serial
                stack.enter_context(pd.option_context("mode.max_threads", int(jobs)))
        yield


def run_in_threads(action: Callable[[T], None], items: Sequence[T], min_item_count: int = 2) -> None:
    """Call `action` on independent `items` in threads, or serially if there are fewer than `min_item_count`."""
    if len(items) < min_item_count:
        for item in items:
            action(item)
        return
    from loky import cpu_count
    from threadpoolctl import threadpool_limits

    with threadpool_limits(1), ThreadPoolExecutor(_THREAD_LIMIT.get() or cpu_count()) as executor:
        list(executor.map(action, items))
