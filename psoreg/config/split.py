"""The `split` block: which rows are held out."""

from dataclasses import dataclass, field
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from psoreg.config.base import Section
from psoreg.config.data import OneOrMore


class Split(Section):
    mode: Literal["chronological", "shuffled"] | None = None
    """Default: chronological with a window, a time column or rows that form a time series, else shuffled."""
    together: Annotated[OneOrMore[str], BeforeValidator(lambda value: value or [])] | None = None
    """Columns whose equal values keep rows on one side of every split; `inputs` stands for all inputs at once, and
    `false` for none. Default: equal inputs, and repeated subjects."""
    test: float | None = Field(None, ge=0, lt=1)
    """The fraction of rows held out for the test; 0 trains on every row. Default: 0.3 chronological, 0.2 shuffled."""
    test_from: Annotated[str, BeforeValidator(str)] | None = None
    """The time at which the test rows begin, such as 2024-06-01, instead of `test`. Without a time column, a data
    row."""
    test_groups: OneOrMore[Annotated[str, BeforeValidator(str)]] = []
    """Values of `data.group` whose rows are the test set, instead of `test`."""
    gap: int | None = Field(None, ge=0)
    """Samples left out between blocks. Default: enough that no rows are shared."""
    folds: int | None = Field(None, ge=1)
    """Validation folds inside the training rows; 1 is one block.
    Default: 4 chronological, 5 shuffled, 1 with `pso.optimize: weights`."""
    validation: float = Field(0.2, gt=0, lt=1)
    """The fraction of training rows in the validation block, when `folds` is 1."""


@dataclass(frozen=True)
class Dependence:
    """The dependence between rows that is detected in the data, regardless of the config."""

    is_time_ordered: bool
    """The rows follow each other in time, with a time column or without."""
    concurrent_site_column: str | None
    """If sites carry no dates but run at the same time, the column that names them; "" for the groups or files."""
    has_repeated_times: bool
    """Most times have several rows."""
    suggested_max_gap: float
    """For irregularly spaced times, a suitable `data.max_gap`; else 0."""
    together: list[str]
    """As in `split.together`."""


@dataclass(frozen=True)
class SplitRule:
    """How rows are held out. Each field means what the config's `split` key of that name does."""

    mode: Literal["chronological", "shuffled"]
    together: list[str]
    test: float
    test_from: str | None
    test_groups: list[str]
    test_file_count: int
    """How many of the last files are test files."""
    folds: int
    validation: float
    seed: int
    dependence: Dependence = field(compare=False)
