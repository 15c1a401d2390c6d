"""The processor's SIMD width. Importing this module does not import Numba."""

from llvmlite import binding

_FEATURES = binding.get_host_cpu_features()
WIDTH = 16 if _FEATURES.get("avx512f") else 8 if _FEATURES.get("avx") else 4
"""The number of float32 values in a vector register."""
