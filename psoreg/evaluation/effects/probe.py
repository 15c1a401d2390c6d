"""A run's model, evaluated on changed copies of its training windows. Results are in the data's units."""

from dataclasses import dataclass

import numpy as np

from psoreg.data.samples import gather_windows
from psoreg.evaluation.effects.state_space import compute_state_space_slopes
from psoreg.evaluation.evaluation import Evaluation
from psoreg.files.derived import find_sources
from psoreg.network.slopes import compute_input_jacobian


@dataclass(frozen=True, slots=True, eq=False)
class Effect:
    """What one input does to every target. Each array has the targets on its last axis."""

    x: list
    """The input's values, its labels, or the rows after a step."""
    curves: np.ndarray
    """[1 + networks, x, targets]: the model's curve, then each network's."""
    band: np.ndarray
    """[2, x, targets]: the curve's spread over operating points."""
    gains: np.ndarray
    """[1 + networks, targets]; NaN where there is none."""
    local_gains: np.ndarray
    """[operating points, targets]"""
    caveat: str = ""


def compute_spread(values: np.ndarray, axis: int = 0) -> np.ndarray:
    """Return the ends of the middle 80 %."""
    return np.quantile(values, [0.1, 0.9], axis=axis, method="nearest")


class Probe:
    """Its results have a first axis of variants: the model, then the model as each of its networks would have it."""

    def __init__(self, evaluation: Evaluation) -> None:
        self.model = evaluation.model
        self.ensemble = evaluation.model.ensemble
        self.signals = evaluation.signals
        self.features = evaluation.dataset.samples.x
        self.rows = evaluation.dataset.split.train_rows
        self.target_count = len(self.model.targets)
        self.outputs = evaluation.outputs.outputs[evaluation.forecast.record_rows]
        self.rng = np.random.default_rng(evaluation.plan.seed)
        self._deviations = self._compute_deviations(evaluation.dataset.samples.band_count)

    def _compute_deviations(self, band_count: int) -> np.ndarray:
        """Return [variants, members]: the weight with which each member's output is added to the model's.

        A network may have learnt only one band, or the residual of a linear path. So it is compared with its siblings,
        which had the same job on other folds, and a variant is the model plus one network's deviation from them.
        """
        members = self.ensemble.members
        jobs = [(member.layout, member.ensemble_weight) for member in members[::band_count]]
        is_sibling = np.array([[job == other for other in jobs] for job in jobs], float).reshape(len(jobs), len(jobs))
        counts = is_sibling.sum(axis=0)
        bessel_correction = np.sqrt(counts / (counts - 1).clip(1))
        deviations = ((np.eye(len(jobs)) - is_sibling / counts) * bessel_correction)[counts > 1]
        return np.vstack([np.zeros(len(members)), deviations.repeat(band_count, axis=1)])

    def sample_rows(self, rows: np.ndarray, count: int) -> np.ndarray:
        """Return `count` of these rows, repeating some only if there are too few."""
        return np.resize(self.rng.permutation(rows), count)

    def get_windows(self, rows: np.ndarray) -> np.ndarray:
        return gather_windows(self.features, rows, self.ensemble.length)

    def find_features(self, name: str) -> list[int]:
        return [index for index, feature in enumerate(self.model.features) if feature.column == name]

    def encode_input(self, name: str, values: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return self.signals.select(rows).transform_column(name, values)

    def get_feature_values(self, name: str, rows: np.ndarray) -> np.ndarray:
        """Return the input's first feature. A column that only derived inputs read has none, and is not transformed."""
        indices = self.find_features(name)
        return self.features[rows, indices[0]] if indices else self.get_source_values(name, rows)

    def get_source_values(self, name: str, rows: np.ndarray) -> np.ndarray:
        """Return the newest values or label indices that these rows read of a column, or else its median."""

        def read_column() -> np.ndarray:
            column = next(column for column in self.model.independent_columns if column.name == name)
            values = self.signals.get_measured(name, column.categories)
            is_known = name in find_sources(self.model.get_columns_by_role("known"), self.model.reading.derived)
            values = self.signals.timeline.delay(values, 0 if is_known else self.model.horizon)
            return np.where(np.isnan(values), column.median, values)

        return self.signals.get_cached(("source", name), read_column)[rows]

    def get_input_values(self, name: str, rows: np.ndarray) -> np.ndarray:
        return self.signals.select(rows).invert_column(name, self.get_feature_values(name, rows))

    def get_input_scales(self, name: str, rows: np.ndarray) -> np.ndarray:
        """Return for each row the change of the input that moves its feature by 1."""
        batch = self.signals.select(rows)
        return batch.invert_column(name, np.ones(len(rows))) - batch.invert_column(name, np.zeros(len(rows)))

    def predict(self, changed_windows: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Return [variants, rows, steps * targets], from windows that stand in for those of `rows`."""
        batch = self.signals.select(rows).predict(changed_windows)
        deviations = np.tensordot(self._deviations, self.ensemble.evaluate_members(batch.windows), 1)
        return np.array([batch.decode(batch.outputs + deviation) for deviation in deviations])

    def compute_slopes(self, changed_windows: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return the derivatives of the first step's outputs, as [variants + rows, targets, length, features].

        Each variant's are averaged over the rows, and the model's at each row follow. All are multiplied by
        `weights` [rows, targets, features].
        """
        if dynamics := self.ensemble.get_dynamics():
            return compute_state_space_slopes(dynamics, changed_windows[:, -1], weights)
        row_count = len(changed_windows)
        local = np.zeros((row_count, self.target_count, *changed_windows.shape[1:]))
        member_means = np.zeros((len(self.ensemble.members), *local.shape[1:]))
        for mean, member in zip(member_means, self.ensemble.members, strict=True):
            length = member.layout.length
            jacobian = compute_input_jacobian(
                member.layout, member.weights, member.encode_windows(changed_windows), self.target_count
            )
            if member.encoder:
                jacobian = member.encoder.backpropagate(jacobian, changed_windows[:, -length:])
            local[:, :, -length:] += member.ensemble_weight * jacobian
            mean[:, -length:] = np.einsum("ntf,ntlf->tlf", weights, jacobian) / row_count
        if linear := self.ensemble.linear:
            local[:, :, -len(linear.slopes) :] += linear.slopes[..., : self.target_count].transpose(2, 0, 1)
        local *= weights[:, :, None]
        return np.concatenate([local.mean(axis=0) + np.tensordot(self._deviations, member_means, 1), local])

    def get_predictions(self, rows: np.ndarray, offset: float = 0) -> np.ndarray:
        """Return the model's predictions [rows, targets], with `offset` added to its outputs."""
        return self.signals.select(rows).decode(self.outputs[rows] + offset)[:, : self.target_count]
