"""Where candidates are trained: in this process, in local processes, or on a Dask cluster."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from psoreg.threads import check_jobs, limit_all_threads
from psoreg.workers.base import Workers, limit_blas_threads

__all__ = ["Workers", "open_workers"]


@contextmanager
def open_workers(jobs: int | None = None, cluster: str | None = None) -> Iterator[Workers]:
    """Start `jobs` workers (default: one per usable core) without waiting for them, or join a cluster."""
    check_jobs(jobs)
    with ExitStack() as stack:
        if cluster:
            from psoreg.workers.cluster import ClusterWorkers

            workers: Workers = ClusterWorkers(cluster)
        else:
            from psoreg.workers.local import ProcessWorkers
            from psoreg.workers.machine import get_default_job_count

            worker_count = jobs or get_default_job_count()
            workers = ProcessWorkers(worker_count) if worker_count > 1 else Workers()
        stack.callback(workers.close)
        stack.enter_context(limit_blas_threads())
        stack.enter_context(limit_all_threads(jobs))
        yield workers
