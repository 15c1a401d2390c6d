"""State-space Elman networks: their stored weights, their one-row transition, and their steady state."""

from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from pydantic import Field, model_validator

from psoreg.config.base import StoredModel
from psoreg.network.ensemble import Array, Ensemble

_MAX_NEWTON_STEP_COUNT = 24
_STEADY_STATE_TOLERANCE = 1e-6  # states have about unit variance


class Transition(NamedTuple):
    """From [state, inputs] to [next state, outputs]: a tanh layer beside a linear path. Leading axes are networks."""

    hidden_weights: np.ndarray
    """[states + inputs + 1, units], with the biases last."""
    output_weights: np.ndarray
    """[states + inputs + 1 + units, states + targets]: the linear path, the biases, then the units' weights."""

    def evaluate(self, states: np.ndarray, inputs: np.ndarray) -> np.ndarray:
        """The last of the `inputs` is the constant 1."""
        sources = np.concatenate([states, inputs], axis=-1)
        return np.concatenate([sources, np.tanh(sources @ self.hidden_weights)], axis=-1) @ self.output_weights


class StateSpaceNetwork(StoredModel):
    hidden_weights: Array
    output_weights: Array
    encoder_weights: Array
    """[length * features + 1, states]: from a flat window to the state at its newest row, with the biases last."""
    ensemble_weight: float = 1.0

    @model_validator(mode="after")
    def _check_shapes(self) -> Self:
        dimensions = {self.hidden_weights.ndim, self.output_weights.ndim, self.encoder_weights.ndim}
        if dimensions != {2} or len(self.output_weights) != sum(self.hidden_weights.shape):
            raise ValueError("expected matrices, with a row of output_weights for each source and hidden unit")
        return self

    @property
    def state_count(self) -> int:
        return self.encoder_weights.shape[1]


class StateSpaceEnsemble(Ensemble):
    """A weighted mean of networks that each keep a state of their own. States are [networks, rows, states]."""

    networks: list[StateSpaceNetwork] = Field(min_length=1)
    window_length: int = Field(ge=1)
    input_indices: list[int]
    """The features that the transition reads: all but the past targets."""
    is_integrating: list[bool]
    """For each target. The first states hold the levels of those that integrate, and no other state reads them."""

    @model_validator(mode="after")
    def _check_networks(self) -> Self:
        length, feature_count, output_count = self.shape
        if not set(self.input_indices) <= set(range(feature_count)):
            raise ValueError(f"expected input_indices below {feature_count}")
        for network in self.networks:
            count = network.state_count
            sizes = len(network.hidden_weights), network.output_weights.shape[1], len(network.encoder_weights)
            expected_sizes = count + len(self.input_indices) + 1, count + output_count, length * feature_count + 1
            if sizes != expected_sizes or count <= sum(self.is_integrating):
                raise ValueError("expected weights that fit the states, the inputs, the targets and the window")
        return self

    def _get_part_shapes(self) -> list[tuple[int, ...]]:
        target_count = len(self.is_integrating)
        return [(self.window_length, len(self.input_indices) + target_count, target_count)]

    @property
    def network_count(self) -> int:
        return len(self.networks)

    def get_dynamics(self) -> Self:
        return self

    @cached_property
    def ensemble_weights(self) -> np.ndarray:
        return np.array([network.ensemble_weight for network in self.networks])

    @cached_property
    def state_count(self) -> int:
        return max(network.state_count for network in self.networks)

    @cached_property
    def _transition(self) -> Transition:
        """Those of all networks, padded with zeros to one size."""
        hidden_matrices = []
        output_matrices = []
        for network in self.networks:
            padding = [network.state_count] * (self.state_count - network.state_count)
            hidden_matrices.append(np.insert(network.hidden_weights, padding, 0, axis=0))
            output_matrices.append(np.insert(np.insert(network.output_weights, padding, 0, axis=0), padding, 0, axis=1))
        return Transition(_stack_matrices(hidden_matrices), _stack_matrices(output_matrices))

    @cached_property
    def _encoder_weights(self) -> np.ndarray:
        return _stack_matrices([network.encoder_weights for network in self.networks])

    def encode_states(self, windows: np.ndarray) -> np.ndarray:
        """Return the states at the newest row of `windows` [rows, length, features]."""
        return self._repeat_sources(windows[:, -self.window_length :].reshape(len(windows), -1)) @ self._encoder_weights

    def select_inputs(self, features: np.ndarray) -> np.ndarray:
        """Return the `inputs` of `advance_states` for `features` [rows, features]."""
        return self._repeat_sources(features[:, np.array(self.input_indices, int)])

    def _repeat_sources(self, values: np.ndarray) -> np.ndarray:
        sources = np.concatenate([values, np.ones((len(values), 1))], axis=1)
        return np.broadcast_to(sources, (len(self.networks), *sources.shape))

    def advance_states(self, states: np.ndarray, inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the next states, and each network's outputs in this row."""
        results = self._transition.evaluate(states, inputs)
        return results[..., : self.state_count], results[..., self.state_count :]

    def combine_outputs(self, outputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the weighted mean and variance of `outputs` [networks, rows, targets]."""
        weights = self.ensemble_weights[:, None, None]
        mean = np.sum(weights * outputs, axis=0)
        return mean, np.sum(weights * np.square(outputs - mean), axis=0)

    def evaluate(self, windows: np.ndarray, dtype: type = float) -> tuple[np.ndarray, np.ndarray]:
        outputs = self.advance_states(self.encode_states(windows), self.select_inputs(windows[:, -1]))[1]
        return self.combine_outputs(outputs)

    def simulate(self, states: np.ndarray, features: np.ndarray, starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        """Run from each of `states` at its row in `starts`, for its number of rows in the descending `lengths`.

        Return the outputs [networks, sum(lengths), targets], one run after the other.
        """
        ends = np.cumsum(lengths)
        positions = ends - lengths
        inputs = self.select_inputs(features[np.arange(ends[-1]) + np.repeat(starts - positions, lengths)])
        outputs = np.empty((len(self.networks), ends[-1], len(self.is_integrating)))
        for offset, count in enumerate(np.searchsorted(-lengths, -np.arange(lengths[0])).tolist()):
            indices = positions[:count] + offset if count > 1 else slice(offset, offset + 1)  # a slice is faster
            states, outputs[:, indices] = self.advance_states(states[:, :count], inputs[:, indices])
        return outputs

    def solve_steady_state(self, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the states at which the inputs in `features` leave the networks at rest, and which rows reach one.

        Implicit Euler steps of growing length follow the process at first, and end as Newton's method. The levels of
        integrating targets stay 0.
        """
        dynamic = slice(sum(self.is_integrating), self.state_count)
        inputs = self.select_inputs(features)
        all_states = np.zeros((len(self.networks), len(features), self.state_count))
        active = np.arange(len(features))
        for step_length in np.geomspace(4, 1e12, _MAX_NEWTON_STEP_COUNT):
            states = all_states[:, active]
            changes = (self.advance_states(states, inputs[:, active])[0] - states)[..., dynamic, None]
            jacobians = self.compute_jacobians(states, inputs[:, active])[..., dynamic, dynamic]
            steps = np.linalg.solve((1 + 1 / step_length) * np.eye(jacobians.shape[-1]) - jacobians, changes)[..., 0]
            sizes = np.abs(steps).max(axis=-1, keepdims=True) / (1 + np.abs(states).max(axis=-1, keepdims=True))
            all_states[:, active, dynamic] += steps / np.maximum(sizes, 1)
            if not len(active := active[sizes.max(axis=(0, 2)) > _STEADY_STATE_TOLERANCE]):
                break
        return all_states, ~np.isin(np.arange(len(features)), active)

    def compute_jacobians(self, states: np.ndarray, inputs: np.ndarray) -> np.ndarray:
        """Return the transition's derivatives [networks, rows, next state and outputs, state and inputs]."""
        hidden_weights, output_weights = self._transition
        source_count = hidden_weights.shape[1]
        slopes = 1 - np.tanh(np.concatenate([states, inputs], axis=-1) @ hidden_weights) ** 2
        unit_terms = output_weights[:, source_count:, :, None] * hidden_weights.mT[:, :, None]
        nonlinear = slopes @ unit_terms.reshape(*unit_terms.shape[:2], -1)
        return output_weights.mT[:, None, :, :source_count] + nonlinear.reshape(*slopes.shape[:2], -1, source_count)


def _stack_matrices(matrices: list[np.ndarray]) -> np.ndarray:
    stacked = np.zeros((len(matrices), *np.max([matrix.shape for matrix in matrices], axis=0)))
    for padded, matrix in zip(stacked, matrices, strict=True):
        padded[: len(matrix), : matrix.shape[1]] = matrix
    return stacked
