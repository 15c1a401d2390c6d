"""A model's quantiles. They lie on the same scale as its interval, whose limits are two of them."""

from collections.abc import Sequence
from numbers import Real

import numpy as np

from psoreg.errors import UsageError
from psoreg.pipeline.pipeline import Pipeline
from psoreg.pipeline.signals import Batch
from psoreg.stages.error_quantiles import ErrorQuantiles

_MAX_QUANTILE_COUNT = 999


def name_quantiles(pipeline: Pipeline, probabilities: Sequence[float] | float) -> dict[str, float]:
    """Return the ascending probabilities by the suffix of their column, such as q10. Refuse unusable ones."""
    values = np.atleast_1d(np.asarray(probabilities, object)).tolist()
    for value in values:
        if not (isinstance(value, Real) and 0 < float(value) < 1):
            raise UsageError(f"--quantiles: {value!r:.60} is not between 0 and 1. Write them as in 0.1,0.5,0.9.")
    if len(values) > _MAX_QUANTILE_COUNT:
        raise UsageError(f"--quantiles lists {len(values):,} probabilities. Give at most {_MAX_QUANTILE_COUNT}.")
    if values and not has_quantiles(pipeline):
        raise UsageError(
            "--quantiles: this model comes from an earlier version of psoreg, and does not store the distribution of "
            "its errors. Train it again with `psoreg run`, or use its interval."
        )
    return {f"q{100 * value:.6g}": value for value in sorted(map(float, values))}


def has_quantiles(pipeline: Pipeline) -> bool:
    return pipeline.is_binary or pipeline.find_stage(ErrorQuantiles) is not None


def compute_quantiles(
    batch: Batch, outputs: np.ndarray, half_widths: np.ndarray, probabilities: Sequence[float]
) -> list[np.ndarray]:
    """Return [rows, outputs] in the data's units for each probability; NaN where there is no interval.

    The other arguments are those of `Batch.decode_with_interval`.
    """
    pipeline = batch.pipeline
    if pipeline.is_binary:  # the target is 0 with the probability 1 - output
        return [np.heaviside(batch.decode(outputs) + probability - 1, 0) for probability in probabilities]
    stage = pipeline.find_stage(ErrorQuantiles)
    assert stage
    return batch.decode_with_quantiles(outputs, half_widths, stage.compute_factors(probabilities, pipeline.steps))[1:]
