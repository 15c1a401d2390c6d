"""The loss that `metric` selects. It is in squared units under either metric: the MSE, or the square of the MAE.

So a weight decay, a tolerance or a ratio of two losses has the same meaning under both.
"""

import numpy as np

from psoreg.config.schema import Metric

ERROR_EXPONENTS: dict[Metric, int] = {"rmse": 2, "mae": 1}
HUBER_DELTA_RATIO = 0.2
"""The absolute error is smoothed below this fraction of the MAE. On exponential noise, that moves its minimum from the
median by 1 % of the distance to the mean."""


def compute_loss(errors: np.ndarray, metric: Metric, label_count: int | None = None) -> float:
    """Return the loss of `errors`. If missing labels have an error of 0, `label_count` counts the others."""
    label_count = max(1, errors.size if label_count is None else label_count)
    if metric == "mae":
        return (float(np.abs(errors).sum(dtype=float)) / label_count) ** 2
    return float(np.square(errors).sum(dtype=float)) / label_count


class SmoothedAbsoluteLoss:
    """The squared MAE as a differentiable function of a Huber loss, whose `delta` shrinks with the errors.

    It is an upper bound that falls with `delta`, so a smaller `delta` never invalidates a line search.
    """

    def __init__(self, mae: float) -> None:
        self.delta = HUBER_DELTA_RATIO * mae + 1e-7

    def convert_huber_loss(self, huber_loss: float) -> tuple[float, float]:
        """Return the loss and its derivative by `huber_loss`, a mean of e² or 2·delta·|e| - delta². Update `delta`."""
        mae = huber_loss / (2 * self.delta) + self.delta / 2
        derivative = mae / self.delta
        if HUBER_DELTA_RATIO * mae < 0.95 * self.delta:
            self.delta = HUBER_DELTA_RATIO * mae + 1e-7
        return mae * mae, derivative
