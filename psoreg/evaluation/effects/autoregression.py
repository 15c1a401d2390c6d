"""Tests for feedback and for an integrator, on a vector autoregression of the inputs and targets."""

from typing import Self

import numpy as np
from numpy.polynomial.polynomial import polyval
from scipy.special import fdtrc

from psoreg.data.distributed_lags import compute_nested_aic
from psoreg.data.lag_blocks import build_block_edges, compute_block_means, expand_blocks

_MAX_LAG = 128
_BLOCK_GROWTH = 1.6
_MIN_BLOCK_COUNT = 3
_MIN_ROWS_PER_COEFFICIENT = 8
_MAX_DESIGN_SIZE = 1_000_000
_JITTER = 1e-9  # of a variance; a noise-free controller makes the lags exactly collinear
# benchmarks/identifiability.py measures the false alarms and misses of the thresholds below.
_SIGNIFICANCE_LEVEL = 1e-5
_MIN_PARTIAL_R2 = 0.02
_MIN_LOOP_GAIN = 0.3
_LOOP_DISCOUNT = 0.95  # per row; it keeps the gain of integral action finite
_LASTING_DISCOUNT = 0.99
_MIN_DOMINANT_R2 = 0.5
_MIN_NOISE_FREE_R2 = 0.99
_MAX_INTEGRAL_PERSISTENCE = 0.3
_MAX_PROPORTIONAL_PERSISTENCE = 1.1
_UNIT_ROOT_T = 3.5  # the 1 % critical value of the Dickey-Fuller test with a constant is 3.43
_MIN_RATE_T = 4.5


class VectorAutoregression:
    """The covariance of the columns and of their lag blocks: the columns at lag 0 first, then block after block."""

    def __init__(self, covariance: np.ndarray, edges: np.ndarray, row_count: int, input_count: int) -> None:
        self.covariance = covariance + _JITTER * np.eye(len(covariance))
        self.edges = edges
        self.row_count = row_count
        self.input_count = input_count
        self.column_count = len(covariance) // len(edges)
        self._lag_indices = np.arange(len(covariance)).reshape(len(edges), -1)[1:]
        columns = np.arange(self.column_count)
        self._block_count = self._select_block_count(self._lag_indices, columns)
        lagged = self._lag_indices[: self._block_count].ravel()
        self._precision = np.linalg.inv(self.covariance[np.ix_(lagged, lagged)])
        cross = self.covariance[np.ix_(lagged, columns)]
        coefficients = self._precision @ cross
        self._residual_covariance = self.covariance[np.ix_(columns, columns)] - cross.T @ coefficients
        self._coefficients = coefficients.reshape(self._block_count, self.column_count, -1)
        """[blocks, regressor column, predicted column]"""

    @classmethod
    def fit(cls, series: np.ndarray, history: np.ndarray, input_count: int) -> Self | None:
        """Fit standardised `series` [rows, inputs + targets]; None with too few rows. See `compute_valid_history`."""
        depths = history[history >= 0]
        max_lag = int(min(_MAX_LAG, len(depths) // 10, np.median(depths))) if len(depths) else 0
        edges = build_block_edges(1, max_lag, _BLOCK_GROWTH)
        edges = edges[: 1 + len(depths) // (_MIN_ROWS_PER_COEFFICIENT * series.shape[1])]
        if len(edges) <= _MIN_BLOCK_COUNT:
            return None
        rows = np.flatnonzero(history >= edges[-1] - 1)[-_MAX_DESIGN_SIZE // (len(edges) * series.shape[1]) :]
        design = compute_block_means(series, rows, np.append(0, edges)).reshape(len(rows), -1)
        return cls(np.cov(design.T), edges, len(rows), input_count)

    def _select_block_count(self, lag_indices: np.ndarray, predicted_columns: np.ndarray) -> int:
        """Return the largest number of blocks that AIC selects for any of `predicted_columns`."""
        regressors = lag_indices.ravel()
        indices = np.append(regressors, predicted_columns)
        aic = compute_nested_aic(
            self.covariance[np.ix_(indices, indices)], len(regressors), lag_indices.shape[1], self.row_count
        )
        return max(_MIN_BLOCK_COUNT, 1 + int(aic.argmin(axis=1).max()))

    def has_delayed_feedback(self, input_index: int, target_index: int) -> bool:
        """Whether the target Granger-causes the input, and the loop that they form is negative.

        The sign matters: the target also helps to predict an input that is measured with noise, but with a positive
        loop gain.
        """
        if not self._is_granger_cause(target_index, input_index):
            return False
        others = self._list_other_inputs(input_index)
        controller = self._compute_gain(target_index, input_index, [*others, target_index], _LOOP_DISCOUNT)
        plant = self._compute_gain(input_index, target_index, others, _LOOP_DISCOUNT)
        return controller * plant < -_MIN_LOOP_GAIN

    def has_same_row_feedback(self, input_index: int, target_index: int, allows_static_plant: bool) -> bool:
        """Whether the input and the target move in the same row in a way that a lagging plant does not explain.

        A fast controller shows as its own inverse: a jump of the target that fades (integral action), reverses (as the
        plant answers) or stays (proportional action alone). A plant without lag also gives the last.
        """
        partial_r2 = self._compute_same_row_r2(input_index, target_index)
        if not self._is_significant(partial_r2, 1):
            return False
        inputs = list(range(self.input_count))
        jump = self._compute_gain(input_index, target_index, inputs, 0)
        persistence = self._compute_gain(input_index, target_index, inputs, _LASTING_DISCOUNT) / jump
        if partial_r2 < _MIN_DOMINANT_R2:
            return persistence < 0
        is_static = allows_static_plant or not (
            partial_r2 > _MIN_NOISE_FREE_R2 or self._is_granger_cause(target_index, input_index)
        )
        return persistence < (_MAX_INTEGRAL_PERSISTENCE if is_static else _MAX_PROPORTIONAL_PERSISTENCE)

    def _is_granger_cause(self, source: int, predicted: int) -> bool:
        indices = self._lag_indices[: self._block_count, source] - self.column_count
        coefficients = self._coefficients[:, source, predicted]
        explained = coefficients @ np.linalg.solve(self._precision[np.ix_(indices, indices)], coefficients)
        partial_r2 = explained / (explained + self._residual_covariance[predicted, predicted])
        return self._is_significant(partial_r2, self._block_count)

    def _is_significant(self, partial_r2: float, tested_count: int) -> bool:
        degrees_of_freedom = self.row_count - len(self._precision) - self.column_count
        statistic = partial_r2 / max(1 - partial_r2, _JITTER) * degrees_of_freedom / tested_count
        return partial_r2 > _MIN_PARTIAL_R2 and fdtrc(tested_count, degrees_of_freedom, statistic) < _SIGNIFICANCE_LEVEL

    def _list_other_inputs(self, input_index: int) -> list[int]:
        return [index for index in range(self.input_count) if index != input_index]

    def _compute_same_row_r2(self, input_index: int, target_index: int) -> float:
        """Return the squared partial correlation of the two innovations, given those of the other inputs."""
        indices = [*range(self.input_count), target_index]
        precision = np.linalg.inv(self._residual_covariance[np.ix_(indices, indices)])
        return precision[input_index, -1] ** 2 / precision[input_index, input_index] / precision[-1, -1]

    def _compute_gain(self, source: int, predicted: int, same_row_columns: list[int], discount: float) -> float:
        """Return the discounted sum of the impulse response from `source` to `predicted`; NaN if it diverges.

        The regression has all lags, and `same_row_columns` at lag 0.
        """
        covariance = self._residual_covariance
        same_row = np.zeros(self.column_count)
        same_row[same_row_columns] = np.linalg.solve(
            covariance[np.ix_(same_row_columns, same_row_columns)], covariance[same_row_columns, predicted]
        )
        coefficients = self._coefficients[..., predicted] - self._coefficients @ same_row
        numerator, feedback = (
            polyval(discount, expand_blocks(coefficients[:, index], self.edges)) for index in (source, predicted)
        )
        return float((same_row[source] + numerator) / (1 - feedback)) if feedback < 1 else np.nan

    def estimate_rates(self, target_index: int) -> np.ndarray | None:
        """Return the target's change per row for a unit of each input; None unless it integrates.

        In A(q) y = B(q) u an integrator has A(1) = 0 and B(1) != 0. A drifting disturbance has both at 0.
        """
        input_count = self.input_count
        lag_indices = self._lag_indices[:, [*range(input_count), target_index]]
        block_count = self._select_block_count(lag_indices, np.array([target_index]))
        regressors = np.append(np.arange(input_count), lag_indices[:block_count])
        precision = np.linalg.inv(self.covariance[np.ix_(regressors, regressors)])
        cross = self.covariance[regressors, target_index]
        coefficients = precision @ cross
        variance = max(self.covariance[target_index, target_index] - cross @ coefficients, _JITTER)
        selector = 1.0 * (regressors % self.column_count == np.array([*range(input_count), target_index])[:, None])
        sums = selector @ coefficients - (np.arange(input_count + 1) == input_count)
        sum_variances = np.diag(selector @ precision @ selector.T) * variance / (self.row_count - len(regressors))
        t_values = np.abs(sums) / np.sqrt(sum_variances)
        feedback = expand_blocks(coefficients[selector[-1] > 0], self.edges)
        mean_lag = feedback @ np.arange(len(feedback))  # -A'(1), so the time constant is mean_lag / A(1)
        has_unit_root = t_values[-1] < _UNIT_ROOT_T or abs(sums[-1]) * self.row_count / 2 < mean_lag
        if has_unit_root and mean_lag > 0 and t_values[:-1].max() > max(_MIN_RATE_T, 1.5 * t_values[-1]):
            return sums[:-1] / mean_lag
        return None
