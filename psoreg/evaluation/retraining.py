"""The tests that decide whether a retrained model is worse than the live one, for one target."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from psoreg.evaluation.findings.finding import MIN_TEST_ROW_COUNT
from psoreg.evaluation.significance import (
    estimate_autoregressive_mean,
    linearize_log_ratio,
    run_diebold_mariano_test,
    run_paired_t_test,
    select_most_conservative,
)
from psoreg.formatting import format_count, format_number
from psoreg.messages import Message

RETRAINING_ALPHA = 0.01
"""The level of each one-sided test. It is low because the tests are repeated at every retraining."""
RMSE_MARGIN = 1.3
"""The non-inferiority margin. Two seeds give models that differ significantly on enough rows, and out-of-fold
predictions come from networks with fewer training rows. `monitor` tolerates the same rise."""
MIN_SKILL = 0.05
"""The R² that selection among candidates can produce from a target of pure noise, on a few hundred rows."""
_NEGLIGIBLE_VARIANCE_SHARE = 1e-4  # added to both MSEs, so that two nearly exact fits count as equal


@dataclass(frozen=True, slots=True, eq=False)
class TargetComparison:
    target: str
    samples: pd.DataFrame
    """One row for each measured value that the new model held out.

    `measured` is that value. `held_out` is the new model's test or out-of-fold prediction, `served` its prediction
    after the final fit, and `live` the live model's, or NaN. `case` numbers the independent cases in time order.
    `is_validation` marks out-of-fold rows, and `is_unseen` rows that the live model was not fitted to.
    """
    horizon: int | None
    """Over how many rows forecast errors overlap, or None if the rows are independent."""
    live_validation: dict[str, Any]
    """The scores that the live run recorded on its validation rows."""
    alpha: float = RETRAINING_ALPHA

    @property
    def paired(self) -> pd.DataFrame:
        return self.samples[self.samples["live"].notna()]

    @property
    def unseen(self) -> pd.DataFrame:
        return self.paired[self.paired["is_unseen"]]

    @property
    def validation(self) -> pd.DataFrame:
        return self.samples[self.samples["is_validation"]]

    def summarize(self) -> dict[str, Any]:
        """Return both errors for `metrics.json`. Without unseen rows, they are the two runs' validation errors."""
        if self.unseen.empty:
            return {
                "scored_on": "validation",
                "n": len(self.validation),
                "rmse": compute_rmse(self.validation, "held_out"),
                "live_rmse": self.live_validation.get("rmse"),
                "p_worse": None,
            }
        return {
            "scored_on": "unseen",
            "n": len(self.unseen),
            "rmse": compute_rmse(self.unseen, "held_out"),
            "live_rmse": compute_rmse(self.unseen, "live"),
            "p_worse": self._test_worse(),
        }

    def describe_errors(self) -> str:
        summary = self.summarize()
        errors = Message(
            "RMSE for {target} is {rmse}, against the live model's {live_rmse}",
            target=self.target,
            rmse=format_number(summary["rmse"]),
            live_rmse=format_number(summary["live_rmse"]),
        )
        if summary["scored_on"] == "unseen":
            return Message(
                "On {values} that neither model was fitted to, its {errors}.",
                values=format_count(summary["n"], "value"),
                errors=errors,
            )
        return Message("No unseen rows can be scored by both models. Its validation {errors}.", errors=errors)

    def is_better(self) -> bool:
        """Whether the new model has skill, and beats the live one beyond the margin.

        Rows that the live model was fitted to favour it, so a gain over all rows is evidence too, unless the
        unseen rows contradict it: then it is the history that was altered.
        """
        if not (self.unseen.empty or self._is_within_margin("held_out")):
            return False
        return self.has_skill() and any(
            self._test_ratio(rows, _square_errors(rows, "live"), _square_errors(rows, "held_out")) < self.alpha
            for rows in (self.unseen, self.paired)
        )

    def has_skill(self) -> bool:
        rows = self.validation
        p_value = self._test_ratio(
            rows, _square_deviations(rows), _square_errors(rows, "held_out"), 1 / (1 - MIN_SKILL)
        )
        return p_value < self.alpha

    def find_regression(self) -> str | None:
        """Return the evidence that the new model is worse than the live one, or None."""
        if self._has_lost_skill():
            r2 = 1 - _square_errors(self.validation, "held_out").sum() / _square_deviations(self.validation).sum()
            return Message(
                "It has no skill for {target}: its validation R² is {r2:z.2f}, and the live model's was {live_r2:.2f}.",
                target=self.target,
                r2=r2,
                live_r2=self.live_validation["r2"],
            )
        if (p_value := self._test_worse()) < self.alpha and not self._is_fold_artifact():
            shown = "p < 0.001" if p_value < 0.001 else f"p = {p_value:.3f}"
            return Message(
                "Its error for {target} is significantly higher on the same rows ({shown}).",
                target=self.target,
                shown=shown,
            )
        if self._has_worse_history() and not self.is_better():
            return Message(
                "Its validation RMSE for {target} rose from {live_rmse} to {rmse}, on rows that the live "
                "model also had.",
                target=self.target,
                live_rmse=format_number(self.live_validation["rmse"]),
                rmse=format_number(compute_rmse(self.validation, "held_out")),
            )
        return None

    def _test_worse(self) -> float:
        rows = self.unseen
        return self._test_ratio(rows, _square_errors(rows, "held_out"), _square_errors(rows, "live"))

    def _has_lost_skill(self) -> bool:
        """On a corrupted target the live model scores even worse than the new one, so no paired test shows the loss."""
        live_r2 = self.live_validation.get("r2") or 0
        if live_r2 < 2 * MIN_SKILL or self.has_skill():
            return False
        # A few rows may merely fail to prove skill. The R² must also be significantly below half of the live model's.
        rows = self.validation
        p_value = self._test_ratio(rows, _square_errors(rows, "held_out"), _square_deviations(rows), 1 - live_r2 / 2)
        return p_value < self.alpha

    def _is_fold_artifact(self) -> bool:
        """The fold that predicts the newest rows lacks the recent history, which both final models have.

        That explains a deficit if the final model is not worse on those rows, and validation is as good as before.
        """
        live_rmse = self.live_validation.get("rmse") or 0
        return self._is_within_margin("served") and compute_rmse(self.validation, "held_out") <= RMSE_MARGIN * live_rmse

    def _is_within_margin(self, prediction_column: str) -> bool:
        return compute_rmse(self.unseen, prediction_column) <= RMSE_MARGIN * compute_rmse(self.unseen, "live")

    def _has_worse_history(self) -> bool:
        """Compare the two runs' out-of-fold errors on their shared rows, unless enough unseen rows show no deficit."""
        live_rmse = self.live_validation.get("rmse")
        shows_no_deficit = self._is_within_margin("held_out") or self._is_within_margin("served")
        if live_rmse is None or (self.unseen["case"].nunique() >= MIN_TEST_ROW_COUNT and shows_no_deficit):
            return False
        rows = self.validation[~self.validation["is_unseen"]]
        return (
            self._test_ratio(rows, _square_errors(rows, "held_out"), pd.Series(live_rmse**2, rows.index)) < self.alpha
        )

    def _test_ratio(
        self, rows: pd.DataFrame, losses: pd.Series, reference_losses: pd.Series, min_ratio: float = RMSE_MARGIN**2
    ) -> float:
        """Return the one-sided p-value for a mean of `losses` above `min_ratio` times that of `reference_losses`."""
        floor = _NEGLIGIBLE_VARIANCE_SHARE * self.samples["measured"].var()
        if rows.empty or not floor > 0:
            return 1.0
        numerator, denominator = (
            (values + floor).groupby(rows["case"]).sum().to_numpy() for values in (losses, reference_losses)
        )
        terms = linearize_log_ratio(numerator, denominator, numerator.mean(), denominator.mean())
        terms -= math.log(min_ratio)
        if self.horizon is None:
            return run_paired_t_test(terms).p_greater
        # A long-run variance would leave a day of rows two degrees of freedom, and miss a fourfold error.
        return select_most_conservative(
            estimate_autoregressive_mean(terms), run_diebold_mariano_test(terms, self.horizon)
        ).p_greater


def compute_rmse(rows: pd.DataFrame, prediction_column: str) -> float:
    return float(np.sqrt(_square_errors(rows, prediction_column).mean()))


def _square_errors(rows: pd.DataFrame, prediction_column: str) -> pd.Series:
    return (rows[prediction_column] - rows["measured"]) ** 2


def _square_deviations(rows: pd.DataFrame) -> pd.Series:
    return (rows["measured"] - rows["measured"].mean()) ** 2
