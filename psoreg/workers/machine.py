"""The cores and memory that a run may use, given CPU affinity and the cgroup limits of containers, systemd or Slurm."""

import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil
from loky import cpu_count

_PROCESS_CGROUP_FILE = Path("/proc/self/cgroup")
_CGROUP_ROOT = Path("/sys/fs/cgroup")
_BYTES_PER_PROCESS = 300_000_000


def get_available_memory() -> int:
    """Return the bytes that are free, or that this process and its workers already hold."""
    available_bytes = psutil.virtual_memory().available
    current_process = psutil.Process()
    for process in (current_process, *current_process.children()):
        with suppress(psutil.Error):
            available_bytes += process.memory_info().rss
    memory_limits = [*_read_cgroup_limits("memory.max"), *_read_cgroup_limits("memory.limit_in_bytes")]
    return min([available_bytes, *(size for [size] in memory_limits)])


def get_default_job_count() -> int:
    """Return the default worker count: one for each usable core, limited by the available memory."""
    quotas = [*_read_cgroup_limits("cpu.max"), *_read_cgroup_limits("cpu.cfs_quota_us", "cpu.cfs_period_us")]
    core_limits = [math.ceil(quota / period) for quota, period in quotas if quota > 0]
    return max(1, min(cpu_count(), *core_limits, get_available_memory() // _BYTES_PER_PROCESS - 1))


def _read_cgroup_limits(*file_names: str) -> Iterator[list[int]]:
    """Yield the integers in `file_names` for this process's cgroup and each ancestor, since all their limits apply."""
    controller = file_names[0].partition(".")[0]
    if not _PROCESS_CGROUP_FILE.exists():
        return
    for line in _PROCESS_CGROUP_FILE.read_text("utf-8", "replace").splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers and controller not in controllers.split(","):  # cgroup v2 lists no controllers
            continue
        hierarchy_root = _CGROUP_ROOT / controller if controllers else _CGROUP_ROOT
        cgroup_path = Path(group.lstrip("/"))
        for directory in (cgroup_path, *cgroup_path.parents):
            with suppress(OSError, ValueError):  # absent, or "max"
                yield [
                    int(token)
                    for file_name in file_names
                    for token in (hierarchy_root / directory / file_name).read_bytes().split()
                ]
