"""Which inputs matter: the R² that held-out rows lose when one column is permuted among them."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from psoreg.data.samples import gather_windows
from psoreg.evaluation.evaluation import Evaluation
from psoreg.evaluation.forecasts import Forecasts
from psoreg.messages import Message, join_messages
from psoreg.network.ensemble import Ensemble

_MULTIPLICATION_BUDGET = 3e9  # counted, not timed, so that the result repeats
_ACTIVATION_COST = 100  # in multiplications
_MIN_ROW_COUNT = 100
_MAX_ROW_COUNT = 2000


def compute_permutation_importance(evaluation: Evaluation) -> dict[str, Any]:
    """Give each window one column's values from another window. In a series, a block of rows thus moves whole.

    Return the `method` as a sentence, and the `r2_drop` by column and target, the most important column first.
    """
    model = evaluation.model
    ensemble = model.ensemble
    held_out = evaluation.held_out
    features = evaluation.dataset.samples.x
    sources = np.array(model.sources)
    columns = list(dict.fromkeys(model.sources))
    affordable_row_count = _MULTIPLICATION_BUDGET / estimate_row_cost(ensemble)
    row_count = int(np.clip(affordable_row_count / len(columns), _MIN_ROW_COUNT, _MAX_ROW_COUNT))
    rng = np.random.default_rng(evaluation.plan.seed)
    sample = held_out.take_rows(
        np.resize(rng.permutation(len(held_out.row_indices)), row_count)
    )  # few rows are used repeatedly
    donor_rows = rng.choice(held_out.row_indices, row_count)

    count = min(row_count, len(held_out.row_indices))
    method_sentences = [
        Message(
            "The R² lost when one column is shuffled among {count:,} {part} rows, a whole window at a time.",
            count=count,
            part=Message(evaluation.scored_on),
        )
        if ensemble.length > 1
        else Message(
            "The R² lost when one column is shuffled among {count:,} {part} rows.",
            count=count,
            part=Message(evaluation.scored_on),
        )
    ]
    if evaluation.scored_on != "test":
        method_sentences.append(Message("The final model has also trained on these rows."))
    if len(columns) > (max_count := max(10, int(affordable_row_count / row_count))):
        method_sentences.append(
            Message(
                "Only the {max_count} of {count:,} columns that correlate most with the predictions were tried.",
                max_count=max_count,
                count=len(columns),
            )
        )
        columns = list(dict.fromkeys(sources[_rank_by_correlation(features, sample)].tolist()))[:max_count]

    def decode(outputs: np.ndarray, rows: np.ndarray, newest_features: np.ndarray | None = None) -> np.ndarray:
        batch = replace(evaluation.signals.select(rows), features=newest_features)
        return batch.decode(outputs).reshape(sample.predicted.shape)

    variances = np.array(
        [s["ss_tot"] / s["n"] if s["ss_tot"] else np.nan for s in held_out.compute_all_metrics().values()]
    )
    corrections = sample.predicted - decode(
        ensemble.predict(features, sample.row_indices), sample.row_indices
    )  # they stay fixed
    reference_errors = _compute_mse(sample, sample.predicted)
    drops = {}
    for column in columns:
        outputs = _predict_permuted(
            ensemble, features, sample.row_indices, donor_rows, np.flatnonzero(sources == column)
        )
        newest_features = np.where(sources == column, features[donor_rows], features[sample.row_indices])
        predicted = decode(outputs, sample.row_indices, newest_features)
        if column in model.targets and not model.has_steady_state:  # its history also sets the level that is followed
            target = model.targets.index(column)
            predicted[..., target] = decode(outputs, donor_rows)[..., target]
        drops[column] = (_compute_mse(sample, predicted + corrections) - reference_errors) / variances
    table = pd.DataFrame.from_dict(drops, orient="index", columns=model.targets)
    order = np.argsort(-table.mean(axis=1).to_numpy(), kind="stable")
    return {"method": join_messages(" ", method_sentences), "r2_drop": table.iloc[order].to_dict("index")}


def _predict_permuted(
    ensemble: Ensemble, features: np.ndarray, rows: np.ndarray, donor_rows: np.ndarray, indices: np.ndarray
) -> np.ndarray:
    block_count = 1 + len(rows) * ensemble.length * features.shape[1] // 2_000_000
    outputs = []
    for block, donors in zip(np.array_split(rows, block_count), np.array_split(donor_rows, block_count), strict=True):
        permuted = gather_windows(features, block, ensemble.length)
        permuted[:, :, indices] = gather_windows(features, donors, ensemble.length)[:, :, indices]
        outputs.append(ensemble.evaluate(permuted)[0])
    return np.concatenate(outputs)


def _compute_mse(sample: Forecasts, predicted: np.ndarray) -> np.ndarray:
    squares = sample.with_predictions(predicted).residuals ** 2
    return np.nansum(squares, axis=(0, 1)) / np.maximum(np.sum(~np.isnan(squares), axis=(0, 1)), 1)


def _rank_by_correlation(features: np.ndarray, sample: Forecasts) -> np.ndarray:
    z_scores = [
        (values - values.mean(axis=0)) / (values.std(axis=0) + 1e-300)
        for values in (features[sample.row_indices], sample.predicted[:, 0])
    ]
    return np.argsort(-np.abs(z_scores[0].T @ z_scores[1]).max(axis=1), kind="stable")


def estimate_row_cost(ensemble: Ensemble) -> float:
    """Return the multiplications for one prediction. Gathering a window costs more than its linear path."""
    length, feature_count, output_count = ensemble.shape
    layouts = [member.layout for member in ensemble.members]
    network_cost = sum(
        layout.step_count * (layout.weight_count + _ACTIVATION_COST * layout.hidden) for layout in layouts
    )
    return network_cost * ensemble.step_count + length * feature_count * (20 + output_count)
