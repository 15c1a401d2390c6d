"""The protocol of a stage. Each method has a default that changes nothing, so a stage overrides only what it does.

Every stage is causal: its result for row t depends on row t and on earlier rows. An export traces the methods that do
not take `Signals` or `Predictions`, so those are plain NumPy that never branches on a value.
"""

import pkgutil
from collections.abc import Iterator
from importlib import import_module
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self, cast

import numpy as np
from pydantic import Field

from psoreg.config.base import StoredModel
from psoreg.config.data import CalendarPeriod
from psoreg.data.samples import Samples
from psoreg.network.ensemble import Ensemble
from psoreg.pipeline.response_model import ResponseModel

if TYPE_CHECKING:
    from psoreg.pipeline.pipeline import Pipeline
    from psoreg.pipeline.signals import Batch, Predictions, Signals
    from psoreg.pipeline.stream import Stream

_PACKAGE = "psoreg.stages"
_STAGE_CLASSES: dict[str, type["Stage"]] = {}


class Feature(StoredModel):
    """One input of the regressor: for row t, the transformed value of `column` in row t - `lag`."""

    column: str
    role: Literal["input", "target", "known", "calendar"]
    lag: int = 0
    category: str | None = None
    """The value is 1 where the column holds this text, or where the time lies in this kind of day, else 0."""
    wave: tuple[CalendarPeriod, Literal["sin", "cos"]] | None = None
    """The value is the sine or cosine of the time's phase in the day, week, month or year."""
    step: int = Field(0, ge=0)
    """A calendar feature describes the row that this step of the forecast predicts."""
    band: int | None = Field(None, ge=0)
    """The value is this wavelet band of the target; 0 is the fastest."""
    component: Literal["sin", "cos"] | None = None
    """The value is the sine or cosine of a target in degrees."""


class Stage(StoredModel):
    """Its fields are its stored parameters."""

    kind: ClassVar[str]
    fills_missing_targets: ClassVar[bool] = False
    corrects_bias: ClassVar[bool] = False
    sets_outputs: ClassVar[bool] = False
    """Whether its `predict` changes the outputs, and not only their intervals."""
    has_steady_state: ClassVar[bool] = True
    """False if the prediction follows the recent level of the target, whatever that is."""
    is_window_function: ClassVar[bool] = True
    """False if its prediction needs more than a complete window of raw values."""

    @classmethod
    def __pydantic_init_subclass__(cls, **options: Any) -> None:
        if not cls.__module__.startswith(__package__):
            cls.kind = cls.__module__.rpartition(".")[2]
            _STAGE_CLASSES[cls.kind] = cls

    # Training.

    def fit(self, signals: "Signals", is_training: np.ndarray) -> Self:
        """Return the stage with its parameters. `signals` has passed through the stages before this one."""
        return self

    @property
    def is_identity(self) -> bool:
        """Whether `fit` found nothing for the stage to do, so that it is left out."""
        return False

    def extend_samples(self, samples: Samples, signals: "Signals") -> Samples:
        """Return what the regressor is trained on."""
        return samples

    def check(self, pipeline: "Pipeline") -> None:
        """Raise ValueError if the stored parameters do not fit the rest of the pipeline."""

    # From columns to features.

    def fill_column(self, name: str, values: np.ndarray, signals: "Signals") -> np.ndarray:
        return values

    def transform_column(self, name: str, values: np.ndarray, batch: "Batch") -> np.ndarray:
        return values

    def invert_column(self, name: str, values: np.ndarray, batch: "Batch") -> np.ndarray:
        return values

    def get_features(self) -> list[Feature]:
        return []

    def compute_features(self, signals: "Signals") -> Iterator[np.ndarray]:
        """Yield the series of each of `get_features`, before its lag; NaN where it is not available."""
        return iter(())

    def get_derived_sources(self, pipeline: "Pipeline") -> list[str]:
        """Return the column behind each further feature that `apply` writes, after the plain ones."""
        return []

    def get_impulse_response(self, feature: Feature) -> np.ndarray | None:
        """Return the linear filter, newest row first, by which this stage makes the feature from its column."""
        return None

    def get_response_models(self) -> list[ResponseModel]:
        """Return the models of the inputs that react to other inputs."""
        return []

    def get_group_scales(self) -> dict[str, list[str]]:
        """Return the columns that are transformed by group, each with the groups that are known."""
        return {}

    @property
    def max_lag(self) -> int:
        """The earlier rows, without a gap, that one row of its features reads."""
        return max((feature.lag for feature in self.get_features()), default=0)

    def get_required_history(self, pipeline: "Pipeline") -> int:
        """Return the earlier rows that it needs before its first result."""
        return self.max_lag

    def has_history(self, signals: "Signals") -> np.ndarray | bool:
        """Return which rows have the history that it needs beyond `max_lag`."""
        return True

    # Between the data's units and the regressor's outputs, which are [rows, steps * targets].

    def encode_outputs(self, values: np.ndarray, batch: "Batch") -> np.ndarray:
        return values

    def decode_outputs(self, values: np.ndarray, batch: "Batch") -> np.ndarray:
        return values

    # Prediction.

    def get_ensemble(self) -> Ensemble | None:
        return None

    def get_limit_factors(self, pipeline: "Pipeline") -> np.ndarray | None:
        """Return [2, outputs]: how many half-widths the interval's limits lie from the output."""
        return None

    def get_direct_weights(self, pipeline: "Pipeline") -> dict[str, float]:
        """Return for each target the weight of a forecast of its own, which it averages with the regressor's."""
        return {}

    def get_required_rows(self, predictions: "Predictions", rows: np.ndarray) -> np.ndarray:
        """Return the rows at which `apply` needs the earlier stages' results, to give its own at `rows`."""
        return rows

    def apply(self, predictions: "Predictions", rows: np.ndarray) -> None:
        """Update `predictions` at `rows`, from the history that the file holds."""

    def predict(self, batch: "Batch") -> None:
        """Update `batch`, whose windows are given and not read from a history: for effects, optimize and exports."""

    # One row at a time, for the exports. Only a stage that reads other rows than its window needs these.

    def fill_step(self, name: str, value: np.ndarray, stream: "Stream") -> np.ndarray:
        """Do what `fill_column` does."""
        return value

    def compute_step_features(self, stream: "Stream") -> Iterator[np.ndarray]:
        """Do what `compute_features` does. A stream answers the same questions about a row as signals do."""
        return self.compute_features(cast("Signals", stream))

    def has_step_history(self, stream: "Stream") -> np.ndarray | bool:
        """Do what `has_history` does."""
        return True

    def step(self, batch: "Batch", stream: "Stream") -> None:
        """Do what `apply` does, for the one row of `batch`. What later steps need is kept in `stream.memory`."""
        self.predict(batch)

    # Texts.

    def describe(self, pipeline: "Pipeline") -> Iterator[str]:
        """Yield clauses for the summary's line on scaling."""
        return iter(())

    def get_notes(self, signals: "Signals") -> Iterator[tuple[np.ndarray, str]]:
        """Yield a mask of rows, and the reason why their status is `suspect`."""
        return iter(())

    def get_remarks(self, signals: "Signals") -> Iterator[tuple[np.ndarray, str]]:
        """Yield a mask of rows, and information for their `note` that leaves the status as it is."""
        return iter(())

    def add_export_parameters(self, parameters: dict[str, Any], pipeline: "Pipeline") -> None:
        """Add the variables under which a MAT file shows this stage's parameters."""


def find_stage_class(kind: Any) -> type[Stage]:
    """Import the stage's module only now, so that `predict` loads no stage that its model lacks."""
    if not isinstance(kind, str):
        raise ValueError("expected the kind of the stage")
    if kind not in _STAGE_CLASSES:
        if kind not in {module.name for module in pkgutil.iter_modules(import_module(_PACKAGE).__path__)}:
            raise ValueError(f"unknown kind of stage {kind!r:.60}")
        import_module(f"{_PACKAGE}.{kind}")
    return _STAGE_CLASSES[kind]
