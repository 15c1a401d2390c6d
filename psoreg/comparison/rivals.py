"""The rival models of `--with`: the search grids and the cost estimate of each."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import version
from importlib.util import find_spec
from typing import Any

from packaging.version import Version

from psoreg.errors import UsageError


@dataclass(frozen=True, slots=True)
class Rival:
    label: str
    grids: list[dict[str, list[Any]]]
    """Grids that are searched one after the other, each from the best so far. A key starts at its first value."""
    estimate_seconds: Callable[[int, int], float]
    """An upper estimate for one fit, given its row count and input count."""
    max_tuning_row_count: int = 2000
    """A candidate trains on at most this many samples, spread evenly over its training rows."""
    max_tuning_fold_count: int = 5
    """Candidates are scored on at most this many validation folds, the last ones."""
    max_row_count: int = 100_000
    has_kernel_matrix: bool = False
    """It holds a matrix of rows by rows."""
    stops_early: bool = False
    """It needs validation rows, so the final model is the mean of one for each fold."""
    is_multi_output: bool = False
    """One model serves all outputs that are known on the same rows."""
    is_recurrent: bool = False
    is_stochastic: bool = True
    """Whether the seed changes its result."""


def _make_recurrent_rival(label: str) -> Rival:
    return Rival(
        label,
        [{"hidden": [32, 64], "rate": [0.003, 0.01]}],
        lambda row_count, input_count: 8 + 0.1 * min(input_count, 300),
        max_tuning_row_count=10_000,
        max_tuning_fold_count=1,
        stops_early=True,
        is_multi_output=True,
        is_recurrent=True,
    )


RIVALS = {
    "svr": Rival(
        "SVR",
        [{"cost": [10, 1, 100, 1000], "gamma": [0.3, 0.01, 0.03, 0.1, 1, 3]}, {"epsilon": [0.05, 0.01, 0.2]}],
        lambda row_count, input_count: 0.02 + 3e-9 * row_count**2 * (input_count + 100),
        max_tuning_row_count=1000,
        max_row_count=20_000,
        is_stochastic=False,
    ),
    "forest": Rival(
        "RF",
        [{"inputs": [0.6, 0.33, 1.0]}, {"leaf": [1, 5]}],
        lambda row_count, input_count: 0.2 + 1.5e-4 * row_count * input_count,
        is_multi_output=True,
    ),
    "boosting": Rival(
        "GBDT",
        [{"inputs": [0.5, 1.0]}, {"leaves": [8, 4, 31]}, {"leaf": [3, 1, 20]}],
        lambda row_count, input_count: 1 + 1e-3 * min(row_count, 3000) + 1e-5 * row_count * input_count,
        stops_early=True,
    ),
    "pls": Rival(
        "PLS",
        [{"components": [6, 1, 2, 3, 4, 5, 8, 10, 15, 20, 30]}],
        lambda row_count, input_count: 0.02 + 1e-9 * row_count * input_count * (input_count + 300),
        max_tuning_row_count=10_000,
        is_stochastic=False,
    ),
    "gp": Rival(
        "GPR",
        [{"smoothness": [2.5, 1.5]}],
        lambda row_count, input_count: (
            0.2 + 1e-6 * min(row_count, 500) ** 2 * (min(input_count, 30) + 5) + 1e-10 * row_count**3
        ),
        max_tuning_row_count=250,
        max_row_count=5000,
        has_kernel_matrix=True,
    ),
    "lstm": _make_recurrent_rival("LSTM"),
    "gru": _make_recurrent_rival("GRU"),
}


_MIN_SKLEARN_FOR_BOOSTING = "1.7"  # the first whose `fit` takes validation rows


def check_installed(names: list[str]) -> None:
    """Refuse at once, in one message, the rivals whose library is missing or too old."""
    needs_torch = {name: RIVALS[name].is_recurrent for name in names if name in RIVALS}
    if missing := [
        name for name, is_torch_model in needs_torch.items() if not find_spec("torch" if is_torch_model else "sklearn")
    ]:
        packages = " ".join(sorted({"torch" if needs_torch[name] else "scikit-learn" for name in missing}))
        raise UsageError(f"--with {','.join(missing)} needs a package that is missing. Run `pip install {packages}`.")
    if "boosting" in names and Version(installed_version := version("scikit-learn")) < Version(
        _MIN_SKLEARN_FOR_BOOSTING
    ):
        raise UsageError(
            f"--with boosting needs scikit-learn {_MIN_SKLEARN_FOR_BOOSTING} or later, "
            f"but {installed_version} is installed. Run `pip install -U scikit-learn`."
        )
