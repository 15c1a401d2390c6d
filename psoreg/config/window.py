"""The `window` block: which rows make a sample."""

from typing import Annotated

from pydantic import Field

from psoreg.config.base import SearchDomain, Section, StoredModel, Tunable
from psoreg.config.data import OneOrMore


class Wavelet(Section):
    name: str = "haar"
    """A discrete wavelet of PyWavelets, such as haar, db2 or sym4."""
    levels: int = Field(2, ge=1, le=10)
    """How often the target is split; there is one band more than levels."""


class Window(Section):
    length: Annotated[int | SearchDomain, Tunable(Annotated[int, Field(ge=1, le=10_000)])] | None = None
    """Rows that one prediction sees. Default: a range that grows with the data."""
    max_delay: int | None = Field(None, ge=0, le=100_000)
    """The longest [dead time](inputs-and-delays.md) searched for each input, in rows; 0 searches none.
    Default: an eighth of the training rows, at most 300, if settings are searched and `length` is left out."""
    delays: dict[
        Annotated[str, Field(coerce_numbers_to_str=True)], OneOrMore[Annotated[int, Field(ge=0, le=100_000)]]
    ] = {}
    """Known dead times in rows, as in `{feed: 90}`: the window of that input ends at row t - 90. Default: searched."""
    horizon: int = Field(1, ge=0, le=10_000_000)
    """Row t is predicted from rows up to t - horizon; 0 is a soft sensor."""
    steps: int = Field(1, ge=1, le=1_000_000)
    """Consecutive rows predicted from one origin."""
    target_history: bool | None = None
    """Whether past targets are inputs. Default: true if `horizon` is 1 or more, or with `free_run`."""
    target_delay: int = Field(1, ge=0)
    """The newest target used is at least this many rows before t, for slow lab values."""
    free_run: bool = False
    """Train, choose and score the model on its own fed-back predictions, so that it simulates the plant."""
    adapt: bool | None = None
    """Correct the model as measured targets arrive. Default: with `target_history`, where validation shows a gain."""
    seasons: OneOrMore[Annotated[int, Field(ge=1, le=1_000_000)]] | None = None
    """The cycles that a forecast follows, in rows, such as [24, 168]; 1 follows the level alone, and [] nothing.
    Default: found in the training rows, if `steps` is above 1 and `length` is left out."""
    direct: bool | None = None
    """Whether a forecast with `seasons` is averaged with a [direct network](forecasting.md#how-a-forecast-is-made),
    which also serves short series. Default: true if settings are searched, unless `adapt` is true."""
    wavelet: Wavelet | None = None
    """Split the target into frequency bands, from past rows only, and train a network for each. Default: off."""


class WindowSpec(StoredModel):
    """The resolved `window` block: which rows a prediction for row t reads."""

    horizon: int = Field(ge=0, le=10_000_000)
    steps: int = Field(ge=1, le=1_000_000)
    target_delay: int = Field(ge=0)
    target_history: bool
    free_run: bool = False
    adapt: bool | None = False
    """None means that the validation error decides."""
    seasons: list[Annotated[int, Field(ge=1, le=1_000_000)]] = []
    """The seasonal periods in rows, the shortest first."""

    @property
    def target_lag(self) -> int:
        return max(self.horizon, self.target_delay, 1)

    @property
    def expects_targets(self) -> bool:
        """Whether measured targets are expected to keep arriving in production."""
        return bool(self.target_history or self.adapt) and not self.free_run

    @property
    def allows_bias_correction(self) -> bool:
        """Whether bias correction is allowed. By default it needs `target_history`, one step and no seasons."""
        is_one_step_autoregressive = self.target_history and self.steps == 1
        return not self.free_run and (
            is_one_step_autoregressive and not self.seasons if self.adapt is None else self.adapt
        )
