"""A stored model as a function of its inputs alone. For a series, that is its steady state with the inputs held."""

from dataclasses import replace
from statistics import NormalDist

import numpy as np

from psoreg.optimization.operating_point import OperatingPoint
from psoreg.pipeline.signals import Batch
from psoreg.stages.interval_scale_model import IntervalScaleModel
from psoreg.stages.novelty_detector import NoveltyDetector

_DIFFERENCE_STEP = 1e-4  # of an output
_TOLERANCE = 3e-3  # a Newton step so small leaves an error of about its square
_MIN_DISAGREEMENT = 0.005  # of the target's range: networks that differ by less agree, however alike they usually are
_MAX_ITERATION_COUNT = 15
_STEADY_STATE_STALENESS = 128  # rows on its own predictions, whose errors stand for those of a steady state


class Surface:
    """Points are [count, inputs], like `OperatingPoint.inputs`. A state is the targets' outputs in the history."""

    def __init__(self, present: OperatingPoint) -> None:
        self.operating_point = present
        self.model = model = present.pipeline
        self.detector = model.find_stage(NoveltyDetector)
        self.target_count = len(model.targets)
        self.history_indices = model.autoregressive_indices
        self._batch = present.batch
        self._search_batch = replace(present.batch, pipeline=model.without_intervals())
        scale_model = model.find_stage(IntervalScaleModel)
        self._usual_sd = scale_model.usual_variance[: self.target_count] ** 0.5 if scale_model else np.inf

        self._input_features = {
            index: feature for index, feature in enumerate(model.features) if feature.role in ("input", "known")
        }
        self._sources = np.array([model.inputs.index(feature.column) for feature in self._input_features.values()])
        self._label_indices = np.full(len(self._sources), -1)
        for position, feature in enumerate(self._input_features.values()):
            if categories := model.input_columns[self._sources[position]].categories:
                self._label_indices[position] = categories.index(str(feature.category))
        ends = [
            self._batch.invert_column(feature.column, np.array([0.0, 1])) for feature in self._input_features.values()
        ]
        self._offsets = np.array(ends)[:, 0]
        self._scales = np.diff(ends)[:, 0]

        self._fixed_features = present.features.copy()
        for index, feature in enumerate(model.features if model.has_steady_state else []):
            # A series never rests at one hour or weekday, so those waves take their mean. A constant has no fast bands.
            is_fast_wave = feature.wave and feature.wave[0] != "season" and model.window
            if is_fast_wave or feature.role == "target":
                self._fixed_features[index] = 0
        target_range = self._encode(np.array([[target.low, target.high] for target in model.target_columns]).T)
        self._span = np.ptp(target_range, axis=0)
        present_state = self._encode(present.targets[None])[0]
        self._initial_state = np.where(np.isfinite(present_state), present_state, target_range.mean(axis=0))

    def solve_steady_state(
        self, points: np.ndarray, start: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the states at which the predictions equal their own history, the networks' disagreement there, and
        which points converged.

        Newton's method takes a few steps. It is damped so that it only moves the way that the process would.
        """
        if not self.history_indices:
            outputs, disagreements = self._evaluate(points, np.empty((len(points), 0)))
            return outputs, disagreements, np.ones(len(points), bool)
        states = np.tile(self._initial_state if start is None else start, (len(points), 1))
        disagreements = np.empty(states.shape)
        active = np.arange(len(points))
        identity = np.eye(self.target_count)
        offsets = _DIFFERENCE_STEP * np.vstack([np.zeros(self.target_count), identity])
        for _ in range(_MAX_ITERATION_COUNT):
            nearby_states = (states[active, None] + offsets).reshape(-1, self.target_count)
            results = self._evaluate(points[active].repeat(len(offsets), axis=0), nearby_states)
            outputs, nearby = results.reshape(2, len(active), len(offsets), -1)
            jacobian = (outputs[:, 1:] - outputs[:, :1]).mT / _DIFFERENCE_STEP
            damping = np.maximum(np.linalg.eigvals(jacobian).real.max(axis=1) - 0.999, 0)[:, None, None]
            residuals = (outputs[:, 0] - states[active])[..., None]
            step = np.linalg.solve((1 + damping) * identity - jacobian, residuals)[..., 0]
            step = step.clip(-self._span / 2, self._span / 2)
            states[active] += step
            disagreements[active] = (
                nearby[:, 0] + (step[:, None] @ (nearby[:, 1:] - nearby[:, :1]))[:, 0] / _DIFFERENCE_STEP
            )
            if not len(active := active[np.abs(step).max(axis=1) > _TOLERANCE]):
                break
        return states, disagreements, ~np.isin(np.arange(len(points)), active)

    def decode_states(self, states: np.ndarray) -> np.ndarray:
        """Return the targets in the data's units."""
        return self._batch.decode(np.tile(states + self.operating_point.bias, self.model.steps))[:, : self.target_count]

    def predict_intervals(self, points: np.ndarray, states: np.ndarray) -> np.ndarray:
        """Return the predictions and their lower and upper limits, as [3, points, targets]."""
        staleness = _STEADY_STATE_STALENESS if self.history_indices else None
        batch = self._run(replace(self._batch, staleness=staleness), points, states)
        outputs = np.tile(states + self.operating_point.bias, self.model.steps)
        half_widths = np.hypot(
            batch.half_widths, np.tile(self._compute_response_spread(points, states), self.model.steps)
        )
        return np.array(batch.decode_with_interval(outputs, half_widths))[..., : self.target_count]

    def _compute_response_spread(self, points: np.ndarray, states: np.ndarray) -> np.ndarray:
        """Return the half-width of the states' interval that is due to the residuals of `data.responses`."""
        variance = np.zeros(states.shape)
        for response in self.model.response_models:
            shifted = points.copy()
            (shift,) = np.diff(self._batch.invert_column(response.name, np.array([0, response.residual_sd])))
            shifted[:, self.model.inputs.index(response.name)] += shift
            variance += np.square(self.solve_steady_state(shifted)[0] - states)
        return NormalDist().inv_cdf((1 + self.model.level) / 2) * np.sqrt(variance)

    def sample_familiar_points(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """Return points that are distributed as the training rows were; none if the model does not know how."""
        if not self.detector:
            return np.empty((0, len(self.operating_point.inputs)))
        features = np.zeros((count, len(self._fixed_features)))
        features[:, self.detector.feature_indices] = self.detector.sample_features(rng, count)
        values = features[:, list(self._input_features)] * self._scales + self._offsets
        points = np.empty((count, len(self.operating_point.inputs)))
        for column, coordinates in enumerate(points.T):
            indices = np.flatnonzero(self._sources == column)
            labels = self._label_indices[indices]
            if len(indices):
                coordinates[:] = values[:, indices[0]] if labels[0] < 0 else labels[values[:, indices].argmax(axis=1)]
            else:  # only derived inputs read it
                source = self.model.input_columns[column]
                coordinates[:] = rng.uniform(source.low, source.high, count)
        return points

    def build_features(self, points: np.ndarray, states: np.ndarray) -> np.ndarray:
        """Return the features as a real row would hold them: a past 0/1 target is never a probability."""
        return self._assemble_features(points, states.round() if self.model.is_binary else states)

    def _assemble_features(self, points: np.ndarray, states: np.ndarray) -> np.ndarray:
        features = np.tile(self._fixed_features, (len(points), 1))
        values = points[:, self._sources]
        values = np.where(self._label_indices < 0, values, values == self._label_indices)
        features[:, list(self._input_features)] = (values - self._offsets) / self._scales
        features[:, self.history_indices] = states[:, : len(self.history_indices)]
        return features

    def _run(self, batch: Batch, points: np.ndarray, states: np.ndarray) -> Batch:
        features = self._assemble_features(points, states)
        shape = len(features), self.model.ensemble.length, features.shape[1]
        return batch.predict(np.broadcast_to(features[:, None], shape))

    def _evaluate(self, points: np.ndarray, states: np.ndarray) -> np.ndarray:
        """Return the outputs, and by how much of the target's range the networks differ more than usual."""
        batch = self._run(self._search_batch, points, states)
        usual_sd = np.maximum(self._usual_sd, _MIN_DISAGREEMENT * self._span)
        excess = (batch.variance[:, : self.target_count] ** 0.5 - usual_sd) / self._span
        return np.array([batch.outputs[:, : self.target_count], excess.clip(-1)])

    def _encode(self, targets: np.ndarray) -> np.ndarray:
        return self._batch.encode(np.tile(targets, self.model.steps))[:, : self.target_count]
