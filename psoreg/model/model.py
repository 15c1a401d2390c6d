"""A trained model: all that is needed to go from a user's file to predictions."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from pydantic import Field, model_validator

from psoreg.errors import UsageError
from psoreg.files.records import Records
from psoreg.model.forecast import Forecast
from psoreg.model.prediction_input import DataSource, read_prediction_input
from psoreg.model.profile import TrainingProfile
from psoreg.model.quantiles import name_quantiles
from psoreg.model.unidentified_gain import UnidentifiedGain
from psoreg.pipeline.pipeline import Pipeline

FORMAT = 3


class Model(Pipeline):
    format: int = FORMAT
    level: float = Field(gt=0, lt=1)
    """The level of the prediction intervals."""
    profile: TrainingProfile | None = None
    """None if no run recorded one."""
    unidentified_gains: list[UnidentifiedGain] = []
    """The gains that the run's effects gave as null. `optimize` does not move those inputs."""

    @model_validator(mode="after")
    def _check_regressor(self) -> Self:
        if (count := sum(stage.get_ensemble() is not None for stage in self.stages)) != 1:
            raise ValueError(f"expected one regressor among the stages, found {count}")
        return self

    def predict(
        self,
        source: DataSource,
        settings: Mapping[str, Any] | None = None,
        last: int | None = None,
        quantiles: Sequence[float] = (),
    ) -> pd.DataFrame:
        """Predict every row of the files or DataFrame, and the future rows that the horizon reaches.

        `settings` are dotted keys that change how the files are read, such as `data.sheet`. `last` keeps only
        that many of the newest forecasts, each with all its steps. `quantiles` are probabilities such as 0.1, which
        adds the column `<target>_q10`. A table's and a soft sensor's predictions keep a DataFrame's index.
        """
        records, source_name = read_prediction_input(self, source, settings or {})
        table = self.predict_records(records, source_name, last, quantiles)
        reading = records.read_options
        has_frame_rows = reading.resample is None and reading.layout in (None, "rows")
        if isinstance(source, pd.DataFrame) and has_frame_rows and (self.horizon, self.steps) == (0, 1):
            table.index = source.index[table["row"].to_numpy() - 1]
        return table

    def predict_records(
        self, records: Records, source_name: str, last: int | None = None, quantiles: Sequence[float] = ()
    ) -> pd.DataFrame:
        """Do what `predict` does, for rows that `read_prediction_input` has read."""
        if last is not None and last < 1:
            raise UsageError(f"--last must be 1 or more, not {last}.")
        named_quantiles = name_quantiles(self, quantiles)
        forecast = Forecast(self, self.mask_sentinels(records))
        rows = forecast.find_newest_rows(last) if last else np.flatnonzero(forecast.is_in_horizon)
        forecast.check_predictable(forecast.find_newest_rows(1) if last else rows, source_name)
        return forecast.build_table(
            forecast.predict(rows), self.level, rows if last else None, quantiles=named_quantiles
        )
