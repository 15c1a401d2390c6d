"""Adding to a column's effect what it does through the inputs that are derived from it."""

import numpy as np

from psoreg.evaluation.effects.probe import Probe
from psoreg.files.derived import derive_columns, find_sources

_RELATIVE_STEP = 1e-4  # of a source's training range, for central differences


def list_derived_inputs(probe: Probe, source: str) -> list[str]:
    derived = probe.model.reading.derived
    return [name for name in probe.model.inputs if name in derived and source in find_sources([name], derived)]


def _derive_inputs(probe: Probe, row_indices: np.ndarray, source: str, values: np.ndarray) -> dict[str, np.ndarray]:
    """Return the inputs that are derived from `source`, in the data's units, if it has `values` in these rows."""
    columns = probe.model.independent_columns
    sources = {column.name: probe.get_source_values(column.name, row_indices) for column in columns}
    categories = {column.name: column.categories for column in columns if column.categories}
    derived = derive_columns(sources | {source: values}, categories, probe.model.reading)
    return {name: derived[name] for name in list_derived_inputs(probe, source)}


def shift_derived_inputs(
    probe: Probe, windows: np.ndarray, row_indices: np.ndarray, source: str, values: np.ndarray
) -> dict[str, np.ndarray]:
    """Add to the derived inputs in `windows` their change when `source` takes the transformed `values`.

    Return their new transformed values.
    """
    if not list_derived_inputs(probe, source):
        return {}
    shifted = {}
    before = _derive_inputs(probe, row_indices, source, probe.get_source_values(source, row_indices))
    after = _derive_inputs(probe, row_indices, source, probe.signals.select(row_indices).invert_column(source, values))
    for name in after:
        changes = np.nan_to_num(after[name] - before[name]) / probe.get_input_scales(name, row_indices)
        windows[:, :, probe.find_features(name)] += changes[:, None, None]
        shifted[name] = probe.get_feature_values(name, row_indices) + changes
    return shifted


def apply_chain_rule(probe: Probe, names: list[str], row_indices: np.ndarray, effects: np.ndarray) -> np.ndarray:
    """Return the total effects, given the partial `effects` [systems, ..., names].

    The systems are the variants, which get the mean derivatives, and then the model at each of `row_indices`.
    """
    totals = effects.copy()
    for column in probe.model.independent_columns:
        if column.name not in names or not list_derived_inputs(probe, column.name):
            continue
        step = _RELATIVE_STEP * (column.high - column.low) or _RELATIVE_STEP
        values = probe.get_source_values(column.name, row_indices)
        lower, upper = (_derive_inputs(probe, row_indices, column.name, values + sign * step) for sign in (-1, 1))
        for name in upper.keys() & names:
            derivatives = np.nan_to_num(upper[name] - lower[name]) / (2 * step)
            factors = np.append(np.full(len(effects) - len(row_indices), derivatives.mean()), derivatives)
            partial_effects = effects[..., names.index(name)]
            totals[..., names.index(column.name)] += np.einsum("s...,s->s...", partial_effects, factors)
    return totals
