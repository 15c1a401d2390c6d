"""The defaults of the `window` block."""

import numpy as np

from psoreg.config import Config, Range, SearchDomain
from psoreg.config.plan import Task
from psoreg.config.window import Window, WindowSpec
from psoreg.planning.simulation import choose_encoder_length


def resolve_framing(window: Window) -> WindowSpec:
    has_target_history = (
        window.horizon > 0 or window.free_run if window.target_history is None else window.target_history
    )
    return WindowSpec(
        **window.model_dump(include=set(WindowSpec.model_fields) - {"seasons"}) | {"target_history": has_target_history}
    )


def resolve_window_length(config: Config, task: Task, depths: np.ndarray) -> int | SearchDomain:
    """Return the lengths to search, given the longest window that each labelled training row allows."""
    depths = depths[depths > 0]
    if config.window and config.window.length:
        return config.window.length
    if not task.window or not len(depths):
        return 1
    max_length = 64 if task.network == "elman" else 24  # a BP network has weights for every row of its window
    if task.state_space == "always":
        max_length = choose_encoder_length(len(depths))
    if task.window.seasons:  # the seasonal features summarize the history
        max_length = 4 if task.network == "elman" else 1
    max_length = min(max_length, max(2 if len(depths) >= 10 else 1, len(depths) // 8))
    max_length = min(
        max_length, int(np.quantile(depths, 0.15, method="higher"))
    )  # gaps and short groups cost few samples
    return Range(min=1, max=max_length, log=True) if max_length > 1 else 1


def build_window_config(task: Task, length: int | SearchDomain) -> Window | None:
    """Return the block that resolves to this task's window again."""
    if not task.window:
        return None
    direct = task.has_direct_network if task.window.seasons else None
    return Window(
        **task.window.model_dump(), length=length, wavelet=task.wavelet, delays=task.input_delays, direct=direct
    )
