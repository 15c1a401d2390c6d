import os
import subprocess
import sys
from pathlib import Path

import pytest

from psoreg.network import cache
from psoreg.network.simd import WIDTH

MOCK_WIDTH_SCRIPT = """
import sys, pytest, numba
from llvmlite import binding
original = binding.get_host_cpu_features
binding.get_host_cpu_features = lambda: {{"avx": {width} == 8}}
from psoreg.network import simd
binding.get_host_cpu_features = original
assert simd.WIDTH == {width}
sys.exit(pytest.main(["-q", "-p", "no:cacheprovider", "-k", "not pytorch", sys.argv[1]]))
"""


@pytest.mark.parametrize("width", [width for width in (8, 4) if width < WIDTH])  # AVX2 and NEON
def test_kernel_is_correct_with_narrower_registers(width, tmp_path):
    command = [sys.executable, "-c", MOCK_WIDTH_SCRIPT.format(width=width), Path(__file__).with_name("test_kernel.py")]
    result = subprocess.run(
        command, env=os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr


def test_each_vector_width_has_its_own_cache_directory(monkeypatch, tmp_path):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    directories = []
    for width in (16, 8, 4, 16):
        monkeypatch.setattr("psoreg.network.vector_width.WIDTH", width)
        directories.append(cache._get_cache_directory.__wrapped__())
    assert len(set(directories)) == 3
    assert directories[0] == directories[-1]
