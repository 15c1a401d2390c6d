"""The impulse responses of a state-space model, linearised at the steady state of each operating point."""

import numpy as np

from psoreg.network.state_space import StateSpaceEnsemble

_MAX_ROW_COUNT = 2000
_DECAY_TOLERANCE = 1e-3


def compute_state_space_slopes(dynamics: StateSpaceEnsemble, features: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return what `Probe.compute_slopes` does, for a window of inputs that is as long as their effect lasts.

    The variants are the model and then each of its networks. An equilibrium that is not stable has no weight.
    """
    count = dynamics.state_count
    level_count = sum(dynamics.is_integrating)
    states, is_settled = dynamics.solve_steady_state(features)
    jacobians = dynamics.compute_jacobians(states, dynamics.select_inputs(features))[..., :-1]
    radii = np.abs(np.linalg.eigvals(jacobians[..., level_count:count, level_count:count])).max(axis=-1)
    is_stable = (radii < 1) & is_settled
    jacobians = jacobians * is_stable[..., None, None]
    feature_weights = weights[..., dynamics.input_indices]
    by_network = is_stable / is_stable.sum(axis=1, keepdims=True).clip(1)
    by_row = is_stable * dynamics.ensemble_weights[:, None]
    has_equilibrium = is_stable.any(axis=0)
    by_row /= np.where(has_equilibrium, by_row.sum(axis=0), 1)

    def summarize_responses(responses: np.ndarray) -> np.ndarray:
        responses = responses * feature_weights
        local = np.einsum("nr,nrti->rti", by_row, responses)
        mean = local.sum(axis=0, keepdims=True) / max(1, has_equilibrium.sum())
        variants = np.einsum("nr,nrti->nti", by_network, responses) if len(responses) > 1 else mean[:0]
        return np.concatenate([mean, variants, np.where(has_equilibrium[:, None, None], local, mean)])

    slowest_radius = np.quantile(np.append(radii[is_stable], 0.5), 0.9)
    settling_time = np.log(_DECAY_TOLERANCE) / np.log(max(slowest_radius, 0.5))
    row_count = int(np.clip(settling_time * (2 if level_count else 1), 2 * count, _MAX_ROW_COUNT))  # to show the ramp
    results = jacobians[..., count:]
    impulse_responses = []
    for _ in range(row_count):
        impulse_responses.append(summarize_responses(results[..., count:, :]))
        results = jacobians[..., :count] @ results[..., :count, :]
    # The last row stands for all later ones, so that the sum is the exact gain. For an integrator it is the rate.
    decay = jacobians[..., :count, :count] * (np.arange(count) >= level_count)
    tail = jacobians[..., count:, :count] @ np.linalg.solve(np.eye(count) - decay, results[..., :count, :])
    impulse_responses.append(
        summarize_responses(results[..., count:, :] + np.where(np.array(dynamics.is_integrating)[:, None], 0, tail))
    )
    slopes = np.zeros((*impulse_responses[0].shape[:2], len(impulse_responses), features.shape[1]))
    slopes[..., dynamics.input_indices] = np.stack(impulse_responses[::-1], axis=2)
    return slopes
