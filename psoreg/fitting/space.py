"""The mapping from the swarm's positions in the unit cube to the settings of a candidate."""

import math
from typing import Any

import numpy as np

from psoreg.config import Choices, Range, SearchDomain, get_bounding_values
from psoreg.config.plan import Plan
from psoreg.data.samples import TrainingSet, subsample_rows
from psoreg.network.encoding import PiecewiseEncoder
from psoreg.network.layout import Layout

Settings = dict[str, Any]
"""A value for each tunable key that applies."""

TUNABLE_KEYS = (
    "window.length",
    "network.states",
    "network.hidden",
    "network.hidden2",
    "network.activation",
    "network.encoding",
    "network.linear_path",
    "trainer.algorithm",
    "trainer.learning_rate",
    "trainer.weight_decay",
)
_CAPACITY_DIRECTIONS = {"window.length": 1, "network.states": 1, "network.hidden": 1, "trainer.weight_decay": -1}
_PLAIN_CHOICES = {"network.activation": "tanh", "network.encoding": "none", "network.linear_path": False}


class SearchSpace:
    def __init__(self, specification: Settings) -> None:
        self._specification = specification
        self.keys = [key for key, setting in self._specification.items() if isinstance(setting, SearchDomain)]
        """The searched keys, one for each dimension."""

    def decode_position(self, position: np.ndarray) -> Settings:
        coordinates = zip(self.keys, position.tolist(), strict=True)
        return self._specification | {
            key: _decode_coordinate(self._specification[key], coordinate) for key, coordinate in coordinates
        }

    @property
    def capacity_directions(self) -> np.ndarray:
        """For each dimension: 1 if model capacity increases with it, -1 if capacity decreases, and else 0."""
        return np.array(
            [_CAPACITY_DIRECTIONS.get(key, 0) * isinstance(self._specification[key], Range) for key in self.keys]
        )

    @property
    def diagonal_directions(self) -> np.ndarray:
        """The direction towards a large, plain tanh network, which is what data with little noise needs."""
        is_plain_first = [
            isinstance(setting := self._specification[key], Choices)
            and key in _PLAIN_CHOICES
            and setting.choices[0] == _PLAIN_CHOICES[key]
            for key in self.keys
        ]
        return self.capacity_directions - np.array(is_plain_first, int)

    def get_default_settings(self) -> Settings:
        """Return the settings for when no swarm picks them: the middle of each range, and each first choice."""
        return self.decode_position(np.array([0.5 * isinstance(self._specification[key], Range) for key in self.keys]))


def _decode_coordinate(setting: SearchDomain, coordinate: float) -> Any:
    if isinstance(setting, Choices):
        return setting.choices[min(int(coordinate * len(setting.choices)), len(setting.choices) - 1)]
    is_integer = isinstance(setting.min, int)
    low = setting.min
    high = setting.max + is_integer  # so that the end points are as likely as the integers between
    value = low * (high / low) ** coordinate if setting.log else low + (high - low) * coordinate
    return min(math.floor(value) if is_integer else value, setting.max)


def round_significant(value: float) -> float:
    return float(f"{value:.2g}")


def is_encoded(settings: Settings) -> bool:
    return settings.get("network.encoding") == "piecewise"


def has_encoding_search(plan: Plan) -> bool:
    return len(set(get_bounding_values(plan.search_space.get("network.encoding", "none")))) > 1


def fit_encoder(training: TrainingSet) -> PiecewiseEncoder | None:
    """All candidates and folds share one encoder, which like the scaler is fitted on the training rows' inputs."""
    return PiecewiseEncoder.fit(training.x[subsample_rows(training.row_indices, 4096)])


def build_layout(
    plan: Plan, settings: Settings, feature_count: int, output_count: int, encoder: PiecewiseEncoder | None = None
) -> Layout:
    """`encoder` applies only if the settings select it."""
    return Layout(
        length=settings.get("window.length", 1),
        features=feature_count + (encoder.ramp_count if encoder and is_encoded(settings) else 0),
        hidden=settings["network.hidden"],
        outputs=output_count,
        hidden2=settings["network.hidden2"],
        delays=plan.delays,
        activation=settings["network.activation"],
        output=plan.task.output,
    )


def get_chunk_length(plan: Plan, settings: Settings) -> int:
    if not plan.delays or settings["trainer.algorithm"] in ("lm", "br"):
        return 1
    if plan.chunk != "auto":
        return plan.chunk
    # Within a chunk the state has seen more rows than at prediction time, which is harmless only for a long window.
    length = settings.get("window.length", 1)
    return length // 2 if length > 6 else 1
