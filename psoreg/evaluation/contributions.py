"""The signed contribution of each input to the first step's prediction: mean impact values and SHAP values."""

from dataclasses import dataclass
from importlib.util import find_spec

import numpy as np
import pandas as pd

from psoreg.data.samples import gather_windows
from psoreg.evaluation.correlation import correlate_columns
from psoreg.evaluation.importance import estimate_row_cost
from psoreg.model.model import Model
from psoreg.pipeline.dataset import Dataset

_MIV_STEP = 0.1  # the conventional ±10 %
_MAX_COLUMN_COUNT = 100
_MAX_SHAP_COLUMN_COUNT = 15
_MAX_COALITION_COUNT = 256  # all coalitions of up to 8 players, which makes their SHAP values exact
_MIV_BUDGET = 2e9  # multiplications: counted, not timed, so that the result repeats
_SHAP_BUDGET = 1e10
_BLOCK_CELL_COUNT = 2_000_000
_BACKGROUND_DRAW_COUNT = 100


@dataclass(frozen=True, slots=True, eq=False)
class ShapValues:
    """For each row and target, `base_values` plus the sum of `values` is the prediction before any bias correction."""

    columns: list[str]
    row_indices: np.ndarray
    background_rows: np.ndarray
    base_values: np.ndarray
    """[targets]: the mean prediction of the `background_rows`."""
    values: np.ndarray
    """[rows, columns + 1, targets], in the data's units. The last player is all other features together."""
    feature_values: np.ndarray
    """[rows, columns, targets]: a column's scaled value at the lag that best matches `values`; NaN for categories."""


@dataclass(frozen=True, slots=True, eq=False)
class Contributions:
    targets: list[str]
    miv: pd.DataFrame
    """[numeric inputs, targets], in the targets' units."""
    shap: ShapValues | None


def is_shap_installed() -> bool:
    return find_spec("shap") is not None


def compute_contributions(dataset: Dataset, model: Model, seed: int, with_shap: bool) -> Contributions:
    explainer = _Explainer(dataset, model, seed)
    return Contributions(model.targets, explainer.compute_miv(), explainer.compute_shap() if with_shap else None)


class _Explainer:
    """Runs a model on changed copies of its windows. A column changes in the whole window at once."""

    def __init__(self, dataset: Dataset, model: Model, seed: int) -> None:
        self.model = model
        self.signals = dataset.signals.with_pipeline(model)
        self.features = dataset.samples.x
        self.split = dataset.split
        self.seed = seed
        self.rng = np.random.default_rng(seed)
        self.length = model.ensemble.length
        self.row_cost = estimate_row_cost(model.ensemble)
        # A seasonal baseline or a state reads the past targets by itself, so changing their features would not do.
        has_target_features = model.has_steady_state and not model.ensemble.get_dynamics()
        self.feature_indices: dict[str, list[int]] = {}
        for index, feature in enumerate(model.features):
            if feature.role in ("input", "known") or (feature.role == "target" and has_target_features):
                self.feature_indices.setdefault(feature.column, []).append(index)
        self.categorical_names = {column.name for column in model.input_columns if column.categories is not None}
        self.names = self._screen_columns()

    def compute_miv(self) -> pd.DataFrame:
        """Return the mean difference between the predictions with an input raised and lowered by 10 % of its size."""
        names = [name for name in self.names if name in self.model.inputs and name not in self.categorical_names]
        row_count = np.clip(_MIV_BUDGET / self.row_cost / max(1, 2 * len(names)), 64, 5000)
        row_indices = self._sample_rows(self.split.train_rows, int(row_count))
        impacts = [
            (self._predict_shifted(row_indices, name, 1) - self._predict_shifted(row_indices, name, -1)).mean(axis=0)
            for name in names
        ]
        return pd.DataFrame(np.reshape(impacts, (len(names), len(self.model.targets))), names, self.model.targets)

    def compute_shap(self) -> ShapValues | None:
        """Explain test rows, or else training rows, by Kernel SHAP. Return None if the model has no input."""
        from shap import KernelExplainer  # takes seconds

        if not (names := self._select_players()):
            return None
        player_count = len(names) + 1
        coalition_count = min(2**player_count, _MAX_COALITION_COUNT)
        pair_count = _SHAP_BUDGET / self.row_cost / coalition_count
        candidate_rows = self.split.test_rows if len(self.split.test_rows) else self.split.train_rows
        row_indices = self._sample_rows(candidate_rows, int(np.clip(pair_count / 16, 30, 200)))
        background_rows = self._select_background(int(np.clip(pair_count / len(row_indices), 5, 32)))
        # shap rounds values below 1e-10 to 0, so it explains predictions of the order of 1.
        scales = np.abs(self._predict_mixed(background_rows[:, None], [])).max(axis=0)
        scales[scales == 0] = 1

        def predict_coalitions(coalitions: np.ndarray) -> np.ndarray:
            """A player holds the 1-based position of the explained row, or 0 if it takes the background's values."""
            positions = coalitions.astype(int)[:, None]
            source_rows = np.where(positions > 0, row_indices[positions - 1], background_rows[:, None])
            predicted = self._predict_mixed(source_rows.reshape(-1, player_count), names)
            return predicted.reshape(len(coalitions), len(background_rows), -1).mean(axis=1) / scales

        explainer = KernelExplainer(predict_coalitions, np.zeros((1, player_count)))
        samples = np.tile(np.arange(1.0, len(row_indices) + 1)[:, None], player_count)
        random_state = np.random.get_state()  # noqa: NPY002, since shap samples from NumPy's global generator
        np.random.seed(self.seed % 2**32)  # noqa: NPY002
        try:
            values = explainer.shap_values(samples, nsamples=coalition_count, l1_reg=False, silent=True)
        finally:
            np.random.set_state(random_state)  # noqa: NPY002
        values = scales * np.reshape(values, (len(row_indices), player_count, -1))
        feature_values = np.stack(
            [self._get_feature_values(name, row_indices, values[:, index]) for index, name in enumerate(names)], axis=1
        )
        base_values = scales * np.atleast_1d(explainer.expected_value)
        return ShapValues(names, row_indices, background_rows, base_values, values, feature_values)

    def _sample_rows(self, row_indices: np.ndarray, max_count: int) -> np.ndarray:
        return np.sort(self.rng.permutation(row_indices)[:max_count])

    def _screen_columns(self) -> list[str]:
        """Return the columns, or of very many those whose newest features correlate most with the predictions."""
        names = list(self.feature_indices)
        if len(names) <= _MAX_COLUMN_COUNT:
            return names
        row_indices = self._sample_rows(self.split.train_rows, 500)
        correlations = correlate_columns(self.features[row_indices], self._predict_mixed(row_indices[:, None], []))
        strengths = np.nan_to_num(np.abs(correlations)).max(axis=1)
        return sorted(names, key=lambda name: -strengths[self.feature_indices[name]].max())[:_MAX_COLUMN_COUNT]

    def _select_players(self) -> list[str]:
        """Return the columns whose permutation changes the predictions most."""
        if len(self.names) <= _MAX_SHAP_COLUMN_COUNT:
            return self.names
        source_rows = self.rng.choice(self.split.train_rows, (64, 2))
        reference = self._predict_mixed(source_rows[:, 1:], [])
        changes = np.array([np.abs(self._predict_mixed(source_rows, [name]) - reference) for name in self.names])
        shares = changes.mean(axis=1) / np.maximum(changes.mean(axis=1).sum(axis=0), np.finfo(float).tiny)
        return [self.names[index] for index in np.sort(np.argsort(-shares.sum(axis=1))[:_MAX_SHAP_COLUMN_COUNT])]

    def _select_background(self, row_count: int) -> np.ndarray:
        """Return the draw of training rows whose mean is most typical. An offset would shift all SHAP values."""
        indices = [index for name in self.names for index in self.feature_indices[name]]
        candidates = self._sample_rows(self.split.train_rows, 2000)
        features = self.features[candidates][:, indices]
        z_scores = (features - features.mean(axis=0)) / np.maximum(features.std(axis=0), 1e-12)
        draws = [self._sample_rows(np.arange(len(candidates)), row_count) for _ in range(_BACKGROUND_DRAW_COUNT)]
        return candidates[min(draws, key=lambda draw: np.sum(z_scores[draw].mean(axis=0) ** 2))]

    def _get_feature_values(self, name: str, row_indices: np.ndarray, shap_values: np.ndarray) -> np.ndarray:
        if name in self.categorical_names:
            return np.full(shap_values.shape, np.nan)
        windows = gather_windows(self.features[:, self.feature_indices[name]], row_indices, self.length)
        lagged_values = windows.reshape(len(row_indices), -1)
        return lagged_values[:, np.nan_to_num(np.abs(correlate_columns(lagged_values, shap_values))).argmax(axis=0)]

    def _split_blocks(self, rows: np.ndarray) -> list[np.ndarray]:
        block_count = 1 + len(rows) * self.length * self.features.shape[1] // _BLOCK_CELL_COUNT
        return np.array_split(rows, min(block_count, len(rows)))

    def _predict_windows(self, windows: np.ndarray, row_indices: np.ndarray) -> np.ndarray:
        batch = self.signals.select(row_indices).predict(windows)
        return batch.decode(batch.outputs)[:, : len(self.model.targets)]

    def _predict_mixed(self, source_rows: np.ndarray, names: list[str]) -> np.ndarray:
        """Predict samples that take each of `names`, and last all other features, from its row in `source_rows`."""
        predictions = []
        for block in self._split_blocks(source_rows):
            windows = gather_windows(self.features, block[:, -1], self.length)
            for row_indices, name in zip(block.T, names, strict=False):
                indices = self.feature_indices[name]
                window_rows = row_indices[:, None, None] + np.arange(1 - self.length, 1)[:, None]
                windows[:, :, indices] = self.features[window_rows, indices]
            predictions.append(self._predict_windows(windows, block[:, -1]))
        return np.concatenate(predictions)

    def _predict_shifted(self, row_indices: np.ndarray, name: str, direction: int) -> np.ndarray:
        indices = self.feature_indices[name]
        predictions = []
        for block in self._split_blocks(row_indices):
            windows = gather_windows(self.features, block, self.length).astype(float)
            batch = self.signals.select(block.repeat(self.length * len(indices)))
            values = batch.invert_column(name, windows[:, :, indices].ravel())
            shifted = batch.transform_column(name, values + direction * _MIV_STEP * np.abs(values))
            windows[:, :, indices] = shifted.reshape(len(block), self.length, -1)
            predictions.append(self._predict_windows(windows, block))
        return np.concatenate(predictions)
