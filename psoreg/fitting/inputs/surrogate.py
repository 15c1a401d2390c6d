"""The validation loss of a choice of inputs and delays under an additive model, which takes a millisecond to fit."""

from itertools import product

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from psoreg.config.plan import Plan
from psoreg.fitting.fitness import compute_fitness
from psoreg.fitting.inputs.problem import InputProblem, list_history_rows
from psoreg.fitting.inputs.screening import Proposal
from psoreg.network.loss import compute_loss

_MAX_ROW_COUNT = 2048
_MAX_LINEAR_TERM_COUNT = 200
_MAX_LENGTH = 32
_CURVED_LAG_COUNT = 2
_DEGREE = 3
_PENALTY = 1e-3
_Term = tuple[int, int, int]
"""The index of a polynomial, a feature and a lag."""


class Surrogate:
    """Ridge regression on a window of each input, and on polynomials of the newest rows of that window.

    A fold uses only the proposals, and the delays, that its own training rows gave. So its held-out rows are unseen.
    """

    def __init__(self, plan: Plan, problem: InputProblem, proposals: list[Proposal], max_offset: int) -> None:
        """`max_offset` is the number of rows by which a delay may differ from its proposal."""
        self._plan = plan
        self._problem = problem
        self._proposals = proposals
        feature_count = len(problem.fixed_features) + sum(len(problem.input_features[p.column]) for p in proposals)
        self._length = min(problem.window_length, _MAX_LENGTH, max(1, _MAX_LINEAR_TERM_COUNT // max(1, feature_count)))
        all_offsets = list(product(range(len(proposals)), range(-max_offset, max_offset + 1)))
        self._folds = [
            _FoldRegression(problem, fold_index, target, self._list_terms(fold_index, all_offsets))
            for fold_index, target in product(range(len(problem.folds)), range(problem.y.shape[1]))
        ]

    def compute_fitness(self, offsets: dict[int, int]) -> float:
        """`offsets` holds the index of each proposal that is used, with the rows that are added to its delay."""
        losses = np.zeros(len(self._problem.folds))
        for fold in self._folds:
            errors = fold.compute_errors(self._list_terms(fold.fold_index, list(offsets.items())))
            losses[fold.fold_index] += compute_loss(errors, self._plan.task.metric)
        return compute_fitness(losses.tolist(), self._plan)

    def _list_terms(self, fold_index: int, offsets: list[tuple[int, int]]) -> list[_Term]:
        problem = self._problem
        delayed_features = [(feature, 0) for feature in problem.fixed_features]
        for index, offset in offsets:
            proposal = self._proposals[index]
            if fold_index in proposal.fold_delays:
                features = problem.input_features[proposal.column]
                delay = min(max(proposal.fold_delays[fold_index] + offset, 0), problem.max_delay * (len(features) == 1))
                delayed_features += [(feature, delay) for feature in features]
        shapes = [(0, lag) for lag in range(self._length)]
        shapes += product(range(1, _DEGREE), range(min(_CURVED_LAG_COUNT, self._length)))
        return sorted({(order, feature, delay + lag) for feature, delay in delayed_features for order, lag in shapes})


class _FoldRegression:
    """The normal equations of all terms, from which any subset of them is solved."""

    def __init__(self, problem: InputProblem, fold_index: int, target: int, terms: list[_Term]) -> None:
        self.fold_index = fold_index
        self._term_indices = {term: index for index, term in enumerate(terms)}
        fold = problem.folds[fold_index]
        orders, features, lags = np.array(terms, int).reshape(-1, 3).T
        features, feature_indices = np.unique(features, return_inverse=True)

        def build_design(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            rows = problem.select_labelled_rows(rows, target, _MAX_ROW_COUNT)
            history_rows = list_history_rows(rows, lags.max(initial=0) + 1) if len(rows) else rows
            basis = problem.compute_basis(fold, features.tolist(), history_rows, _DEGREE)
            values = basis[orders, np.searchsorted(history_rows, rows)[:, None] - lags, feature_indices]
            return np.column_stack([values, np.ones(len(rows))]), problem.y[rows, target]

        design, labels = build_design(fold.train_rows)
        self._gram = design.T @ design + _PENALTY * max(1, len(labels)) * np.eye(len(terms) + 1)
        self._cross = design.T @ labels
        self._held_out_design, self._held_out_labels = build_design(fold.held_out_rows)

    def compute_errors(self, terms: list[_Term]) -> np.ndarray:
        indices = [*(self._term_indices[term] for term in terms), len(self._cross) - 1]
        slopes = np.zeros(len(self._cross))
        slopes[indices] = cho_solve(cho_factor(self._gram[np.ix_(indices, indices)]), self._cross[indices])
        return self._held_out_design @ slopes - self._held_out_labels
