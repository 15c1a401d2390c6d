"""Arithmetic on angles in degrees."""

from typing import Any

import numpy as np

FULL_TURN = 360
HALF_TURN = 180


def count_turns(angles: Any, low: Any) -> Any:
    """Return the whole turns to subtract from `angles`, so that they lie from `low` up to `low` + 360."""
    return np.floor((angles - low) / FULL_TURN)


def align_angles(angles: Any, reference: Any) -> Any:
    """Return the equivalents of `angles` that lie nearest to `reference`."""
    return angles - FULL_TURN * count_turns(angles, reference - HALF_TURN)


def compute_circular_mean(angles: np.ndarray) -> float:
    return float(np.degrees(np.angle(np.mean(np.exp(1j * np.radians(angles))))))
