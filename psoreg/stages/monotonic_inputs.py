"""The directions of `network.monotonic`. They constrain the regressor's fit, and change no value."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Self

import numpy as np

from psoreg.config.search import Direction
from psoreg.data.samples import Samples
from psoreg.errors import ConfigError, suggest_name
from psoreg.files.derived import find_sources
from psoreg.messages import Message
from psoreg.pipeline.pipeline import Pipeline
from psoreg.pipeline.signals import Signals
from psoreg.pipeline.stage import Stage

_SIGNS = {"increasing": 1, "decreasing": -1}


class MonotonicInputs(Stage):
    directions: dict[str, Direction]

    def fit(self, signals: Signals, is_training: np.ndarray) -> Self:
        pipeline = signals.pipeline
        derived = pipeline.reading.derived
        for name in self.directions:
            if name in pipeline.reading.angles or pipeline.angle_targets:
                raise ConfigError(f"network.monotonic: {name!r} or the target is in data.angles, which have no order.")
            for other in pipeline.inputs:
                if other != name and name in find_sources([other], derived):
                    raise ConfigError(
                        f"network.monotonic: the input {other!r} is derived from {name!r}, and could reverse its "
                        "direction. Remove one of them."
                    )
            if name not in pipeline.inputs:
                raise ConfigError(f"network.monotonic: {name!r} is not an input. {suggest_name(name, pipeline.inputs)}")
            if signals.inputs[name].categories:
                raise ConfigError(f"network.monotonic: {name!r} holds labels, which have no order. Remove it.")
        return self

    def extend_samples(self, samples: Samples, signals: Signals) -> Samples:
        """Past targets are increasing too, since a prediction may be fed back in place of one."""
        signs = {name: _SIGNS[direction] for name, direction in self.directions.items()}
        signs |= dict.fromkeys(signals.pipeline.targets, 1)
        return replace(samples, directions=np.array([signs.get(name, 0) for name in signals.pipeline.sources]))

    def describe(self, pipeline: Pipeline) -> Iterator[str]:
        for name, direction in self.directions.items():
            yield Message(
                "predictions are {direction} in {name} (network.monotonic)", direction=Message(direction), name=name
            )
