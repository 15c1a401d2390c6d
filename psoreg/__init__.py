"""Elman and BP networks tuned by particle swarm optimisation.

Each name below is imported when it is first used, so `import psoreg` is quick.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from psoreg.api import backtest, compare, load, monitor, optimize, predict, run
    from psoreg.errors import PsoregError
    from psoreg.estimator import PSORegressor as PSORegressor
    from psoreg.workflows.export import export_model

# PSORegressor is left out, since it needs an extra.
__all__ = ["PsoregError", "backtest", "compare", "export_model", "load", "monitor", "optimize", "predict", "run"]

_MODULE_BY_NAME = {
    "run": "api",
    "compare": "api",
    "backtest": "api",
    "load": "api",
    "predict": "api",
    "monitor": "api",
    "optimize": "api",
    "export_model": "workflows.export",
    "PSORegressor": "estimator",
    "PsoregError": "errors",
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("psoreg")
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module 'psoreg' has no attribute {name!r}")
    return getattr(import_module(f"psoreg.{_MODULE_BY_NAME[name]}"), name)
