"""The interface of all worker pools."""

from collections.abc import Callable, Iterable, Iterator
from importlib import import_module
from typing import TypeVar

from threadpoolctl import threadpool_limits

S = TypeVar("S")
T = TypeVar("T")
R = TypeVar("R")


class Workers:
    """Runs everything in this process. Subclasses run it elsewhere, with the same results."""

    worker_count = 1
    is_remote = False

    def map(self, function: Callable[[S, T], R], shared: S, items: Iterable[T]) -> Iterator[R]:
        """Yield `function(shared, item)` in the order of `items`. Dropping the iterator cancels what has not begun.

        `shared` is sent once to each worker and kept there until another object replaces it, so it may hold a cache.
        """
        return (function(shared, item) for item in items)

    def release_memory(self) -> None:
        """Release the local workers' memory until the next `map`."""

    def close(self) -> None:
        """Terminate the workers, including busy ones."""


def limit_blas_threads() -> threadpool_limits:
    """Limit BLAS to one thread, since its summation order depends on the thread count."""
    import_module("scipy.linalg")  # SciPy has a BLAS of its own, and only loaded ones can be limited
    return threadpool_limits(1)
