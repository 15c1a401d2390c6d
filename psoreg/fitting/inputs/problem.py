"""The data from which inputs and delays are chosen."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from psoreg.data.samples import Fold, subsample_rows

_MAX_Z_SCORE = 3


@dataclass(frozen=True, eq=False)
class InputProblem:
    """Delays count from the rows of `x`. Every row of a fold has `max_delay` + `window_length` rows of history."""

    x: np.ndarray
    y: np.ndarray
    """[rows, targets], NaN outside the training rows."""
    folds: list[Fold]
    input_features: dict[str, list[int]]
    """The features of each input that may be dropped or delayed. Only an input with one feature is delayed."""
    max_delay: int
    window_length: int
    is_series: bool

    @cached_property
    def fixed_features(self) -> list[int]:
        """The features that every model has, such as past targets and the calendar."""
        optional_features = {index for indices in self.input_features.values() for index in indices}
        return [index for index in range(self.x.shape[1]) if index not in optional_features]

    def compute_basis(self, fold: Fold, features: list[int], rows: np.ndarray, degree: int) -> np.ndarray:
        """Return [degree, rows, features]: Hermite polynomials of the z-scores, so that a curved effect shows too."""
        columns = np.array(features, int)
        training_values = self.x[subsample_rows(fold.train_rows, 2000)[:, None], columns]
        z = (self.x[rows[:, None], columns] - training_values.mean(axis=0)) / (training_values.std(axis=0) + 1e-9)
        clipped = z.clip(-_MAX_Z_SCORE, _MAX_Z_SCORE)
        square = clipped * clipped
        return np.array([z, (square - 1) / 2**0.5, clipped * (square - 3) / 6**0.5][:degree])

    def select_labelled_rows(self, rows: np.ndarray, target: int, max_count: int) -> np.ndarray:
        """Return at most `max_count` of `rows`, in long blocks, so that few other rows lie in their history."""
        return subsample_rows(rows[np.isfinite(self.y[rows, target])], max_count, 256)


def list_history_rows(rows: np.ndarray, length: int) -> np.ndarray:
    """Return the rows that lie in a window of `length` which ends at one of the ascending `rows`."""
    all_rows = np.arange(max(0, rows[0] + 1 - length), rows[-1] + 1)
    return all_rows[rows[np.searchsorted(rows, all_rows)] - all_rows < length]
