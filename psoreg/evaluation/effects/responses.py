"""Adding to an input's effect what it does through the inputs in `data.responses`."""

import numpy as np

from psoreg.evaluation.effects.derived_inputs import shift_derived_inputs
from psoreg.evaluation.effects.probe import Probe


def propagate_steps(
    probe: Probe, names: list[str], row_indices: np.ndarray, step_responses: np.ndarray, gains: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the total `step_responses` [systems, rows, targets, inputs] and `gains` [systems, targets, inputs].

    The systems are the variants, and then the model at each of `row_indices`.
    """
    impulse_responses = compute_impulse_responses(probe, names, row_indices)
    if not impulse_responses:
        return step_responses, gains
    lag_count = max(impulses.shape[1] for impulses in impulse_responses.values())
    direct = np.pad(step_responses, ((0, 0), (0, lag_count - 1), (0, 0), (0, 0)), "edge")
    total = direct.copy()
    total_gains = gains.copy()
    size = direct.shape[1] + lag_count
    for index, impulses in impulse_responses.items():
        impulses = np.concatenate(
            [impulses.mean(axis=0, keepdims=True).repeat(len(gains) - len(impulses), 0), impulses]
        )
        spectra = np.fft.rfft(direct[..., index, None], size, 1) * np.fft.rfft(impulses[:, :, None], size, 1)
        total += np.fft.irfft(spectra, size, 1)[:, : direct.shape[1]]
        total_gains += gains[..., index, None] * impulses.sum(axis=1)[:, None]
    return total, total_gains


def compute_impulse_responses(probe: Probe, names: list[str], row_indices: np.ndarray) -> dict[int, np.ndarray]:
    """Return for each response's index in `names` its reaction [rows, lags, names] to them, in the data's units."""
    models = [model for model in probe.model.response_models if model.name in names]
    if not models:
        return {}
    columns = _read_columns(probe, row_indices)
    scales = np.column_stack([probe.get_input_scales(name, row_indices) for name in names])
    return {
        names.index(model.name): np.stack([model.compute_impulse_responses(columns, name) for name in names], axis=-1)
        * (scales[:, [names.index(model.name)]] / scales)[:, None]
        for model in models
    }


def shift_responses(probe: Probe, windows: np.ndarray, row_indices: np.ndarray, name: str, values: np.ndarray) -> None:
    """Add to the responses in `windows` their steady-state reaction to the transformed `values` of input `name`.

    The inputs that are derived from it move too.
    """
    changes = {name: values} | shift_derived_inputs(probe, windows, row_indices, name, values)
    for model in probe.model.response_models:
        columns = _read_columns(probe, row_indices)
        change = model.compute_steady_state(columns | changes) - model.compute_steady_state(columns)
        windows[:, :, probe.find_features(model.name)] += change[:, None, None]


def _read_columns(probe: Probe, row_indices: np.ndarray) -> dict[str, np.ndarray]:
    """Return each input's transformed values or label indices, as the newest row of these rows' windows has them."""
    columns = {}
    for column in probe.model.input_columns:
        feature_indices = probe.find_features(column.name)
        values = probe.features[row_indices[:, None], feature_indices].astype(float)
        if column.categories:
            categories = [str(probe.model.features[index].category) for index in feature_indices]
            columns[column.name] = np.take([*map(column.categories.index, categories)], values.argmax(axis=1))
        else:
            columns[column.name] = values[:, 0]
    return columns
