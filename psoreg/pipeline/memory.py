"""What a model that runs one row at a time keeps from step to step."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np


class State(Protocol):
    def read(self) -> np.ndarray:
        """Return what the step before wrote, or else the initial values."""

    def write(self, values: Any) -> np.ndarray:
        """Keep `values` for the next step, and return them."""


@dataclass(frozen=True)
class Memory:
    create_state: Callable[[Any], State]
    """Takes the initial values."""

    def keep_window(self, values: np.ndarray, length: int, initial: float = np.nan) -> np.ndarray:
        """Return [length, ...]: the `values` of the last steps, oldest first, with those of this step."""
        if length == 1:
            return values[None]
        state = self.create_state(np.full((length - 1, *values.shape), initial))
        window = np.concatenate([state.read(), values[None]])
        state.write(window[1:])
        return window

    def delay(self, values: np.ndarray, lag: int, initial: float = np.nan) -> np.ndarray:
        return self.keep_window(values, lag + 1, initial)[0]

    def delay_each(self, values: np.ndarray, lags: np.ndarray) -> np.ndarray:
        """Delay each element of a vector by its own lag of 1 or more. Each has a queue of just that length."""
        ends = np.cumsum(lags)
        state = self.create_state(np.full(ends[-1], np.nan))
        sources = np.arange(ends[-1]) + 1
        sources[ends - 1] = ends[-1] + np.arange(len(lags))
        state.write(np.concatenate([state.read(), values])[sources])
        return state.read()[ends - lags]

    def hold(self, values: np.ndarray, is_new: Any, initial: Any = np.nan) -> np.ndarray:
        """Return the newest `values` for which `is_new` held."""
        state = self.create_state(np.full(values.shape, initial))
        return state.write(np.where(is_new, values, state.read()))

    def count_run(self, is_running: np.ndarray, initial: float = 0) -> np.ndarray:
        """Return for how many steps `is_running` has held without a break, this one included."""
        state = self.create_state(np.full(is_running.shape, initial))
        return state.write(np.where(is_running, state.read() + 1, 0))

    def track_maximum(self, values: np.ndarray, initial: float) -> np.ndarray:
        """Return the largest of `values` so far, apart from NaN."""
        state = self.create_state(np.full(values.shape, initial))
        return state.write(np.where(values > state.read(), values, state.read()))
