"""The whole config."""

import re
from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from psoreg.config.base import Section
from psoreg.config.data import Data, OneOrMore
from psoreg.config.search import NameNormalizer, Network, Pso, Trainer
from psoreg.config.split import Split
from psoreg.config.window import Window

Scaling = Literal["zscore", "minmax", "minmax-symmetric", "decimal"]
Metric = Literal["rmse", "mae"]
FigureFormat = Literal["png", "tiff", "svg", "pdf"]


class Require(Section):
    r2: float | None = None
    """The lowest R² that passes."""
    rmse: float | None = None
    """The highest RMSE that passes, in the data's units."""
    mae: float | None = None
    """The highest MAE that passes, in the data's units."""
    mape: float | None = None
    """The highest MAPE that passes, in percent."""


_Text = Annotated[str, Field(coerce_numbers_to_str=True)]


class Report(Section):
    language: Annotated[Literal["en", "zh"], NameNormalizer] = "en"
    """en or zh: the language of the figures, the HTML pages and `comparison.xlsx`. JSON, the log and the terminal
    are always English."""
    formats: Annotated[OneOrMore[Annotated[FigureFormat, NameNormalizer]], Field(min_length=1)] = ["png"]
    """The files that each figure is saved as: any of png, tiff, svg and pdf. `compare` always adds svg."""
    dpi: int = Field(300, ge=50, le=1200)
    """The dots per inch of PNG and TIFF files."""
    font: OneOrMore[_Text] = []
    """The figures' font, which must be installed. In a list, later fonts supply the characters that earlier ones
    lack, as in `[Times New Roman, SimSun]`. Default: DejaVu Sans."""
    labels: dict[_Text, _Text] = {}
    """The name and unit under which figures show a column, as in `{oxygen: "O₂ (%)"}`."""
    shap: bool | None = None
    """Whether to draw the SHAP summary plot, which needs the `shap` extra and takes some seconds. With true, `run`
    also writes the MIV table and `inputs.xlsx`. Default: only in `compare`, if the extra is installed."""


class Config(Section):
    name: str = Field("model", coerce_numbers_to_str=True)
    """The experiment's directory under `runs`. Default: the config file's name."""
    seed: int = Field(42, ge=0)
    """The same seed, config and data give the same model."""
    data: Data
    metric: Annotated[Metric, NameNormalizer] = "rmse"
    """rmse or mae: the error that training, search and selection minimise. With mae, the prediction is a median."""
    normalize: Annotated[Scaling, NameNormalizer] = "zscore"
    """zscore, minmax (0..1), minmax-symmetric (-1..1) or decimal; fitted on training rows."""
    logarithm: bool | None = None
    """Whether the networks learn the target's logarithm.
    Default: for a positive, skewed target, if settings are searched and it validates better."""
    window: Window | None = None
    """The default for elman; bp has no window unless this block is given."""
    # Calling a section's class would build its validator on import, which `predict` never needs.
    split: Split = Split.model_construct()
    network: Network = Network.model_construct()
    trainer: Trainer = Trainer.model_construct()
    pso: Pso = Pso.model_construct()
    interval: float = Field(0.9, gt=0, lt=1)
    """The level of the prediction intervals."""
    require: Require = Require.model_construct()
    """Limits that every target must meet on the test rows, or on validation rows if there are none."""
    report: Report = Report.model_construct()

    @field_validator("name")
    @classmethod
    def _check_directory_name(cls, name: str) -> str:
        if re.search(r'[\\/:*?"<>|\x00-\x1f]', name) or not name.strip(". ") or len(name.encode()) > 200:
            raise ValueError('it names a directory, so keep it short and leave out / \\ : * ? " < > |')
        return name

    def get_value(self, key: str) -> Any:
        """Return the value of a dotted key, or None if its block is absent."""
        value: Any = self
        for part in key.split("."):
            value = None if value is None else getattr(value, part)
        return value

    def replace_values(self, values: dict[str, Any]) -> "Config":
        """Return a copy with dotted keys set to values that are known to be valid."""
        config = self
        for key, value in values.items():
            config = _replace_nested_value(config, key.split("."), value)
        return config

    def fill_defaults(self, defaults: dict[str, Any]) -> "Config":
        """Like `replace_values`, for those keys that have no value yet."""
        return self.replace_values({key: value for key, value in defaults.items() if self.get_value(key) is None})


def _replace_nested_value(section: Any, path: list[str], value: Any) -> Any:
    head, *rest = path
    return section.model_copy(
        update={head: _replace_nested_value(getattr(section, head), rest, value) if rest else value}
    )
