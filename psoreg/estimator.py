"""A scikit-learn regressor for tables, on the same pipeline as `psoreg run`."""

from typing import Any, Self

import numpy as np
import pandas as pd

from psoreg.config import load_config
from psoreg.config.overrides import merge_settings
from psoreg.errors import ConfigError
from psoreg.files.loader import load_records
from psoreg.fitting.fit import fit_ensemble
from psoreg.threads import limit_all_threads
from psoreg.training.assembly import assemble_model
from psoreg.training.prepare import prepare_dataset
from psoreg.training.stage_selection import select_transforms
from psoreg.workers import open_workers
from psoreg.workers.machine import get_default_job_count

try:
    from sklearn.base import BaseEstimator, RegressorMixin
    from sklearn.utils import Tags, check_random_state
    from sklearn.utils.validation import check_is_fitted, validate_data
except ImportError as error:
    raise ImportError("PSORegressor needs scikit-learn 1.6 or later. Run `pip install -U scikit-learn`.") from error

_DEFAULT_SEED = 42
_CONFIG_KEYS = {
    "hidden": "network.hidden",
    "algorithm": "trainer.algorithm",
    "epochs": "trainer.epochs",
    "final_epochs": "trainer.final_epochs",
    "optimize": "pso.optimize",
    "swarm": "pso.swarm",
    "iterations": "pso.iterations",
}


class PSORegressor(RegressorMixin, BaseEstimator):
    """BP networks tuned by particle swarm. Each row is a sample of its own, so for series use `psoreg.run`.

    The first seven parameters are the config keys of the same name, and `None` leaves each at its default.
    `settings` holds any other keys, dotted. `n_jobs` is the number of worker processes; -1 is one for each core.

    Fitting sets `model_`, `best_params_` (the chosen settings) and `history_` (a row for each iteration).
    """

    def __init__(
        self,
        *,
        hidden: int | dict[str, Any] | None = None,
        algorithm: str | dict[str, Any] | None = None,
        epochs: int | None = None,
        final_epochs: int | None = None,
        optimize: str | None = None,
        swarm: int | None = None,
        iterations: int | None = None,
        settings: dict[str, Any] | None = None,
        random_state: int | np.random.RandomState | None = _DEFAULT_SEED,
        n_jobs: int | None = None,
    ) -> None:
        self.hidden = hidden
        self.algorithm = algorithm
        self.epochs = epochs
        self.final_epochs = final_epochs
        self.optimize = optimize
        self.swarm = swarm
        self.iterations = iterations
        self.settings = settings
        self.random_state = random_state
        self.n_jobs = n_jobs

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def fit(self, X: Any, y: Any) -> Self:
        X, y = validate_data(self, X, y, dtype=np.float64, multi_output=True, y_numeric=True, ensure_min_samples=2)
        self._is_target_1d = y.ndim == 1
        inputs = _build_frame(X, "x")
        targets = _build_frame(y.reshape(len(y), -1).astype(np.float64), "y")
        data = {"path": [], "inputs": list(inputs), "target": list(targets)}
        config = load_config({"data": data, "network": {"type": "bp"}, "split": {"test": 0}}, self._build_settings())
        if config.window or config.network.type != "bp":
            raise ConfigError("PSORegressor treats each row on its own. For windows and Elman, use psoreg.run.")
        with open_workers(self._get_job_count()) as workers:
            plan, dataset = prepare_dataset(config, load_records(config.data, pd.concat([inputs, targets], axis=1)))
            dataset = select_transforms(plan, dataset, workers)
            fit_result = fit_ensemble(plan, dataset.training, workers)
            self.model_ = assemble_model(plan, dataset, fit_result.ensemble, fit_result.out_of_fold).model
        self.best_params_ = fit_result.selected_settings
        self.history_ = fit_result.history
        return self

    def predict(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        inputs = _build_frame(validate_data(self, X, dtype=np.float64, reset=False), "x")
        with limit_all_threads(None if self.n_jobs is None else self._get_job_count()):
            table = self.model_.predict(inputs)
        predicted = table[[f"{target}_pred" for target in self.model_.targets]].to_numpy()
        return predicted[:, 0] if self._is_target_1d else predicted

    def _get_job_count(self) -> int:
        if self.n_jobs == 0:
            raise ConfigError("n_jobs=0 has no meaning. Give the number of worker processes, or -1 for one per core.")
        n_jobs = self.n_jobs or 1
        return n_jobs if n_jobs > 0 else max(1, get_default_job_count() + 1 + n_jobs)

    def _build_settings(self) -> dict[str, Any]:
        seed = self.random_state
        if not isinstance(seed, int | np.integer):
            seed = check_random_state(seed).randint(2**31 - 1)
        assignments = [
            (name, key, getattr(self, name)) for name, key in _CONFIG_KEYS.items() if getattr(self, name) is not None
        ]
        if self.random_state not in (_DEFAULT_SEED, None):
            assignments.append(("random_state", "seed", seed))
        assignments += [(f"settings[{key!r}]", key, value) for key, value in (self.settings or {}).items()]
        return {"seed": seed} | merge_settings(assignments)


def _build_frame(values: np.ndarray, prefix: str) -> pd.DataFrame:
    return pd.DataFrame(values, columns=[f"{prefix}{index}" for index in range(values.shape[1])])
