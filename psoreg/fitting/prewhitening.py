"""Prewhitening of AR(1) errors, for a model whose slowly varying bias will be corrected by measurements."""

from dataclasses import dataclass

import numpy as np

_MAX_AUTOCORRELATION = 0.95


@dataclass(frozen=True, slots=True)
class Prewhitener:
    """AR(1) errors with `autocorrelation` between measurements `spacing` rows apart (Cochrane and Orcutt 1949)."""

    autocorrelation: float = 0
    spacing: int = 1

    @classmethod
    def from_errors(cls, errors: np.ndarray, row_indices: np.ndarray) -> "Prewhitener":
        """Estimate the coefficient and the spacing from out-of-fold `errors` [rows, outputs]."""
        errors = np.nan_to_num(errors)
        autocorrelation = np.sum(errors[1:] * errors[:-1]) / (np.sum(errors**2) + 1e-30)
        return cls(float(np.clip(autocorrelation, 0, _MAX_AUTOCORRELATION)), int(np.median(np.diff(row_indices))))

    def get_row_coefficients(self, row_indices: np.ndarray) -> np.ndarray:
        """Return the AR(1) coefficient of each row but the first, as a column; 0 after a gap."""
        return self.autocorrelation * (np.diff(row_indices) < 2 * self.spacing)[:, None]

    def whiten_values(self, values: np.ndarray, row_indices: np.ndarray) -> np.ndarray:
        """Return the innovations of `values` [..., rows, columns]."""
        if not self.autocorrelation or not len(row_indices):
            return values
        coefficients = self.get_row_coefficients(row_indices)
        innovations = values.copy()
        innovations[..., 1:, :] -= coefficients * values[..., :-1, :]
        # Scale the first row of each segment to the variance of the innovations (Prais and Winsten).
        innovations[..., np.append(True, coefficients == 0), :] *= np.sqrt(1 - self.autocorrelation**2)
        return innovations
