"""A linear state-space model by subspace identification (N4SID; Van Overschee and De Moor 1994)."""

import numpy as np

_MAX_HORIZON = 20  # rows of past and of future
_ROWS_PER_REGRESSOR = 6
_MAX_SAMPLE_COUNT = 5000
_MAX_INITIAL_POLE = 0.999


def solve_ridge(regressors: np.ndarray, labels: np.ndarray, penalty: float) -> np.ndarray:
    """Return the coefficients that minimize mean(e²) + penalty · sum(w²)."""
    gram = regressors.T @ regressors / len(regressors)
    return np.linalg.solve(gram + penalty * np.eye(len(gram)), regressors.T @ labels / len(regressors))


def estimate_states(inputs: np.ndarray, outputs: np.ndarray, bounds: np.ndarray, state_count: int) -> np.ndarray:
    """Return [rows, states]: the combinations of past rows that best predict future outputs, with unit variance.

    Run r holds the consecutive rows `bounds[r]` to `bounds[r + 1]`. Beyond its ends, its first and last row repeat.
    """
    row_count, output_count = outputs.shape
    signals = np.hstack([inputs, outputs])
    horizon = min(_MAX_HORIZON, row_count // (_ROWS_PER_REGRESSOR * (signals.shape[1] + inputs.shape[1])))
    horizon = max(horizon, state_count // output_count + 1)
    first_rows = np.repeat(bounds[:-1], np.diff(bounds))
    last_rows = np.repeat(bounds[1:] - 1, np.diff(bounds))

    def gather_rows(values: np.ndarray, rows: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        indices = np.clip(rows[:, None] + offsets, first_rows[rows, None], last_rows[rows, None])
        return values[indices].reshape(len(rows), -1)

    all_rows = np.arange(row_count)
    rows = all_rows[(all_rows - horizon >= first_rows) & (all_rows + horizon <= last_rows)]
    rows = rows[:: 1 + len(rows) // _MAX_SAMPLE_COUNT] if 2 * len(rows) > row_count else all_rows
    steps = np.arange(horizon)
    past = gather_rows(signals, rows, steps - horizon)
    regressors = np.hstack([past, gather_rows(inputs, rows, steps), np.ones((len(rows), 1))])
    projection = solve_ridge(regressors, gather_rows(outputs, rows, steps), 1e-7)[: past.shape[1]]
    directions = np.linalg.eigh(np.cov(past @ projection, rowvar=False))[1][:, ::-1][:, :state_count]
    directions *= np.where(directions[0] < 0, -1, 1)  # so that every fold gets about the same basis
    states = gather_rows(signals, all_rows, steps - horizon) @ (projection @ directions)
    return (states - states[rows].mean(axis=0)) / (states.std(axis=0) + 1e-12)


def fit_linear_dynamics(states: np.ndarray, inputs: np.ndarray, outputs: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """Return the stable least-squares map [states + outputs, states + inputs + 1] to the next state and the outputs."""
    state_count = states.shape[1]
    rows = np.setdiff1d(np.arange(len(states)), bounds[1:] - 1)
    rows = rows if len(rows) else np.arange(len(states) - 1)
    sources = np.hstack([states, inputs, np.ones((len(states), 1))])[rows]
    weights = solve_ridge(sources, np.hstack([states[rows + 1], outputs[rows]]), 1e-6).T
    weights[:state_count, :state_count] = limit_poles(weights[:state_count, :state_count], _MAX_INITIAL_POLE)
    return weights


def limit_poles(transition: np.ndarray, max_radius: float) -> np.ndarray:
    """Return the matrix with its eigenvalues beyond `max_radius` moved onto that circle."""
    poles, vectors = np.linalg.eig(transition)
    if np.abs(poles).max() <= max_radius:
        return transition
    limited = poles * (max_radius / np.maximum(np.abs(poles), max_radius))
    return (vectors * limited @ np.linalg.pinv(vectors)).real
