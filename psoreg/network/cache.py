"""The cache directory of the compiled kernels. Importing this module does not import Numba."""

import atexit
import hashlib
import os
import pickle
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

_PACKAGE_DIRECTORY = Path(__file__).parent
_KERNEL_SOURCE_FILES = ("kernels.py", "simd.py", "closed_loop.py", "updates.py", "state_space_kernel.py")


def compile_kernel(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Return a decorator like `njit` that caches in a writable directory, also with a read-only install."""

    def decorate(function: Callable[..., Any]) -> Any:
        from numba import config, njit

        # Numba reads CACHE_DIR when a kernel is defined, so the importing program's value can be restored afterwards.
        previous_cache_directory = config.CACHE_DIR
        config.CACHE_DIR = str(_get_cache_directory())
        try:
            return njit(cache=True, error_model="numpy", **options)(function)
        finally:
            config.CACHE_DIR = previous_cache_directory

    return decorate


def is_cache_empty() -> bool:
    """Whether the next training has to compile first."""
    return not any(_get_cache_directory().glob("*/kernels.*.nbc"))


@cache
def _get_cache_directory() -> Path:
    from psoreg.network.vector_width import WIDTH  # loads LLVM

    # One directory for each version of the source: Numba updates its index before the object code that it points to,
    # so in a reused directory a second process could load stale code.
    source_code = b"".join((_PACKAGE_DIRECTORY / source).read_bytes() for source in _KERNEL_SOURCE_FILES)
    digest = hashlib.sha256(source_code + ascii([_PACKAGE_DIRECTORY, version("numba"), sys.version]).encode())
    # WIDTH is compiled in. Numba's own key does not imply it once NUMBA_CPU_NAME or NUMBA_CPU_FEATURES is set.
    directory_name = f"psoreg-{digest.hexdigest()[:12]}-simd{WIDTH}"
    for parent_directory in _iter_parent_directories():
        directory = parent_directory / directory_name
        with suppress(OSError):
            directory.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=directory).close()
            _delete_truncated_files(directory)
            return directory
    directory = Path(tempfile.mkdtemp(prefix="psoreg-"))
    atexit.register(shutil.rmtree, directory, ignore_errors=True)
    return directory


def _delete_truncated_files(directory: Path) -> None:
    """Delete cache files that a power failure truncated. Numba would fail on them, but rebuilds missing ones."""
    for file in directory.glob("*/*.nb[ci]"):
        with suppress(OSError):
            content = file.read_bytes()
            if not (content.startswith(pickle.PROTO) and content.endswith(pickle.STOP)):
                file.unlink()


def _iter_parent_directories() -> Iterator[Path]:
    if configured_directory := os.environ.get("NUMBA_CACHE_DIR"):
        yield Path(configured_directory).absolute()
    yield _PACKAGE_DIRECTORY / "__pycache__"
    with suppress(RuntimeError):
        yield Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "psoreg"
    # The cache holds executable code, so a directory in the shared temporary directory must belong to this user.
    with suppress(OSError), tempfile.TemporaryFile() as probe_file:
        user_id = os.fstat(probe_file.fileno()).st_uid
        private_directory = Path(tempfile.gettempdir(), f"psoreg-cache-{user_id}")
        private_directory.mkdir(mode=0o700, exist_ok=True)
        if private_directory.lstat().st_uid == user_id:
            yield private_directory
