"""Forward selection over all pairs of an input and a delay, on the training rows of each fold."""

from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy import fft
from scipy.special import chdtri

from psoreg.data.samples import Fold
from psoreg.fitting.inputs.problem import InputProblem, list_history_rows
from psoreg.fitting.prewhitening import Prewhitener

_FALSE_POSITIVE_RATE = 0.05  # for a fold, over all pairs
_MAX_STEP_COUNT = 40
_MAX_ROW_COUNT = 4096
_MAX_VALUE_COUNT = 8_000_000
_TESTED_PAIR_COUNT = 3
_MAX_WHITENING = 0.9
_FIXED_LAG_COUNT = 4
_SMOOTHING_LENGTHS = (3, 8, 24)


@dataclass(frozen=True, eq=False)
class Proposal:
    column: str
    fold_delays: dict[int, int]
    """The delay by fold index, for the folds whose own training rows show it."""

    @property
    def delay(self) -> int:
        return int(np.quantile(list(self.fold_delays.values()), 0.5, method="lower"))


def propose_inputs(problem: InputProblem) -> list[Proposal]:
    """Return the pairs that most folds find. Delays that one window covers count as one, the shortest."""
    fold_count = len(problem.folds)
    matches = sorted(
        (column, delay, fold_index)
        for fold_index, target in product(range(fold_count), range(problem.y.shape[1]))
        for column, delay in _screen_fold(problem, problem.folds[fold_index], target)
    )
    proposals: list[Proposal] = []
    for column, delay, fold_index in matches:
        previous = proposals[-1] if proposals and proposals[-1].column == column else None
        if previous and delay - min(previous.fold_delays.values()) <= problem.window_length // 2:
            previous.fold_delays.setdefault(fold_index, delay)
        else:
            proposals.append(Proposal(column, {fold_index: delay}))
    proposals = [proposal for proposal in proposals if 2 * len(proposal.fold_delays) > fold_count]
    # Folds share rows, so most of them can agree on a chance correlation. Require one pair that all find.
    return proposals if any(len(proposal.fold_delays) == fold_count for proposal in proposals) else []


def _screen_fold(problem: InputProblem, fold: Fold, target: int) -> list[tuple[str, int]]:
    length = problem.max_delay + problem.window_length
    rows = problem.select_labelled_rows(fold.train_rows, target, _MAX_ROW_COUNT)
    if len(rows) < 10:
        return []
    while len(rows) > 1024 and len(list_history_rows(rows, length)) * problem.x.shape[1] > _MAX_VALUE_COUNT:
        rows = problem.select_labelled_rows(rows, target, len(rows) // 2)
    selection = _ForwardSelection(problem, fold, rows, problem.y[rows, target])
    # Smooth signals correlate by chance, so both sides are whitened. The residuals lose their autocorrelation as inputs
    # explain them, and less whitening then finds weaker inputs.
    step_count = min(_MAX_STEP_COUNT, 2 * len(problem.input_features) + 1)
    while selection.update_whitening():
        while len(selection.pairs) < step_count and selection.add_best_pair():
            pass
    return selection.pairs


class _ForwardSelection:
    """Orthogonal matching pursuit, in which a cross-correlation ranks all pairs and least squares tests the best."""

    def __init__(self, problem: InputProblem, fold: Fold, rows: np.ndarray, labels: np.ndarray) -> None:
        self.pairs: list[tuple[str, int]] = []
        self._problem = problem
        self._rows = rows
        self._labels = labels[:, None]
        history_rows = list_history_rows(rows, problem.max_delay + problem.window_length)
        self._positions = np.searchsorted(history_rows, rows)
        self._basis = problem.compute_basis(fold, list(range(problem.x.shape[1])), history_rows, 2)
        self._fft_size = fft.next_fast_len(len(history_rows), real=True)
        self._spectra = fft.rfft(self._basis.astype(np.float32), self._fft_size, axis=1) if problem.max_delay else None
        lags = range(min(_FIXED_LAG_COUNT, problem.window_length))
        fixed_values = [self._basis[0][:, problem.fixed_features][self._positions - lag] for lag in lags]
        self._design = np.hstack([np.ones((len(rows), 1)), *fixed_values])
        self._whitener: Prewhitener | None = None

    def update_whitening(self) -> bool:
        """Whiten by the residuals' autocorrelation. Return False if that has hardly fallen since the last call."""
        if self._whitener and not self._whitener.autocorrelation:
            return False
        whitener = Prewhitener()
        if self._problem.is_series:
            whitener = Prewhitener.from_errors(_project_out(_orthonormalize(self._design), self._labels), self._rows)
            whitener = Prewhitener(min(whitener.autocorrelation, _MAX_WHITENING), whitener.spacing)
        if self._whitener and whitener.autocorrelation > self._whitener.autocorrelation - 0.1:
            return False
        self._whitener = whitener
        self._orthonormal_design = _orthonormalize(self._whiten(self._design))
        self._residuals = _project_out(self._orthonormal_design, self._whiten(self._labels))
        self._squared_norms = np.square(self._whiten(self._basis[:, self._positions])).sum(axis=1)[:, None] + 1e-9
        return True

    def add_best_pair(self) -> bool:
        """Add the pair that lowers the residuals most, if that is significant among all pairs."""
        problem = self._problem
        residual_sum = float(np.sum(self._residuals**2))
        degrees_of_freedom = len(self._rows) - self._orthonormal_design.shape[1] - 2
        if degrees_of_freedom < 5 or residual_sum < 1e-9 * len(self._rows):
            return False
        p_value = _FALSE_POSITIVE_RATE / (len(problem.input_features) * (problem.max_delay + 1))
        margins = {}
        for column, delay in self._rank_pairs()[:_TESTED_PAIR_COUNT]:
            directions = self._find_new_directions(self._get_values(column, delay))
            explained_fraction = min(float(np.sum((directions.T @ self._residuals) ** 2)) / residual_sum, 1 - 1e-12)
            statistic = -degrees_of_freedom * np.log1p(-explained_fraction)
            margins[column, delay] = statistic - chdtri(max(1, directions.shape[1]), p_value)
        column, delay = max(margins, key=margins.__getitem__)
        if margins[column, delay] <= 0:
            return False
        self.pairs.append((column, delay))
        # Moving averages absorb the lag that follows a dead time, which would otherwise take a step for each row.
        lengths = {min(length, problem.window_length) for length in (1, *_SMOOTHING_LENGTHS)}
        values = np.array([self._get_values(column, delay + lag) for lag in range(max(lengths))])
        averages = np.hstack([values[:length].mean(axis=0) for length in sorted(lengths)])
        directions = self._find_new_directions(averages)
        self._design = np.hstack([self._design, averages])
        self._orthonormal_design = np.hstack([self._orthonormal_design, directions])
        self._residuals = _project_out(directions, self._residuals)
        return True

    def _rank_pairs(self) -> list[tuple[str, int]]:
        """Return each input with its best delay, the strongest correlation with the residuals first."""
        assert self._whitener
        # The product of two whitened series is that of one raw series with the transposed filter of the other.
        filtered = self._residuals.copy()
        filtered[:-1] -= self._whitener.get_row_coefficients(self._rows) * self._residuals[1:]
        series = np.zeros(self._basis.shape[1], np.float32)
        series[self._positions] = filtered[:, 0]
        if self._spectra is None:
            products = (series @ self._basis)[:, None]
        else:
            spectrum = fft.rfft(series, self._fft_size)[:, None]
            products = fft.irfft(spectrum * self._spectra.conj(), self._fft_size, axis=1)
        scores = np.sum(products[:, : self._problem.max_delay + 1] ** 2 / self._squared_norms, axis=0)
        ranked = []
        for column, features in self._problem.input_features.items():
            delay = int(scores[:, features[0]].argmax()) if len(features) == 1 else 0
            ranked.append((-scores[delay, features].max(), column, delay))
        return [(column, delay) for _, column, delay in sorted(ranked)]

    def _get_values(self, column: str, delay: int) -> np.ndarray:
        values = self._basis[:, (self._positions - delay)[:, None], self._problem.input_features[column]]
        return np.hstack(list(values))

    def _whiten(self, values: np.ndarray) -> np.ndarray:
        assert self._whitener
        return self._whitener.whiten_values(values, self._rows)

    def _find_new_directions(self, values: np.ndarray) -> np.ndarray:
        return _orthonormalize(_project_out(self._orthonormal_design, self._whiten(values)))


def _orthonormalize(values: np.ndarray) -> np.ndarray:
    """Return an orthonormal basis of the columns, without the directions whose RMS is below 1e-4."""
    eigenvalues, eigenvectors = np.linalg.eigh(values.T @ values)
    is_kept = eigenvalues > 1e-8 * len(values)
    return values @ (eigenvectors[:, is_kept] / np.sqrt(eigenvalues[is_kept]))


def _project_out(orthonormal_basis: np.ndarray, values: np.ndarray) -> np.ndarray:
    return values - orthonormal_basis @ (orthonormal_basis.T @ values)
