"""Reference statistics from training. `predict` and `monitor` compare new rows with them; predictions ignore them."""

from datetime import datetime

from pydantic import Field

from psoreg.config.base import StoredModel


class ColumnStatistics(StoredModel):
    """Statistics of a numeric column. A run length is the usual maximum, in rows."""

    max_constant_run_length: int | None
    """The run length of a constant value; None for a column that seldom changed, such as a setpoint."""
    max_missing_run_length: int
    """The run length of missing values."""
    max_near_zero_run_length: int
    """The run length of values below 1 % of the largest."""
    mean: float
    sd: float
    rolling_mean_range: tuple[float, float]
    """The lowest and the highest mean of 50 successive values."""


class ErrorStatistics(StoredModel):
    """The magnitude of a sample of errors, and the sampling variability of their mean absolute value."""

    error_count: int = Field(ge=1)
    mean_absolute_error: float = Field(ge=0)
    """The mean absolute error."""
    coefficient_of_variation: float = Field(ge=0)
    """The coefficient of variation of the absolute errors."""
    autocorrelation_time: float = Field(ge=1)
    """The autocorrelation time: the number of successive errors per independent error."""


class ReferenceMetrics(StoredModel):
    """One target's errors on held-out rows, at its first step."""

    rmse: float
    errors: ErrorStatistics
    error_differences: ErrorStatistics | None
    """The first differences of the errors, which were usually `spacing` rows apart."""
    spacing: int = Field(ge=1)


class LastMeasuredRow(StoredModel):
    """The last row of the run's data that had a measured target."""

    time: datetime | None
    row_number: int
    last_target_values: list[float]
    """The last values of the first target, which identify that row in a file without dates."""


class TrainingProfile(StoredModel):
    last_measured_row: LastMeasuredRow | None = None
    column_statistics: dict[str, ColumnStatistics] = {}
    active_groups: list[str] | None = None
    """The groups that were still reporting at the end; None if groups are transient, such as batches."""
    reference_metrics: dict[str, ReferenceMetrics] = {}
    warnings: list[str] = []
    """Warnings to show whenever the model is used."""
