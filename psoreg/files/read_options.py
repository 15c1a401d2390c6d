"""Options for reading a file. They are stored with the model, so that new files are read the same way."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from psoreg.config.base import StoredModel
from psoreg.config.data import CellRange, Column, DateFormat, DateOrder, Layout, Limits, Step
from psoreg.errors import DataError
from psoreg.files.expressions import parse_expression


def _check_expression(text: str) -> str:
    parse_expression(text)
    return text


ExpressionText = Annotated[str, AfterValidator(_check_expression)]


class JoinedFile(StoredModel):
    path: str
    reading: "ReadOptions"
    columns: list[str]
    """The columns that training read from it."""
    tolerance: float = Field(ge=0)
    """A measured target belongs to the next row if that comes less than this later; in seconds for dates."""


class ReadOptions(StoredModel):
    """Parser options. Each field has the meaning of the config's `data` key of the same name."""

    sheet: int | str | None = None
    range: CellRange | None = None
    layout: Layout | None = None
    resample: Step | None = None
    max_value_ages: dict[str, float] = {}
    """With `resample`, the maximum age of each input's value, in seconds for dates. Fitted on the training rows."""
    header: list[int] | None = None
    encoding: str | None = None
    decimal: Literal[".", ","] | None = None
    date_order: DateOrder | None = None
    date_format: DateFormat | None = None
    format_keeps_offsets: bool = False
    """Whether `%z` in `date_format` keeps the local time. Without it, a model's calendar inputs are in UTC."""
    value_column: str | None = None
    """With `layout: long`, the column of values that training found."""
    missing: list[float | str] = []
    limits: dict[str, Limits] = {}
    held: list[str] = []
    time: list[str] = []
    group: str | None = None
    max_gap: float = Field(1.5, ge=1)
    fill: bool = True
    max_fill: int = Field(5, ge=0)
    join: list[JoinedFile] = []
    where: ExpressionText | None = None
    keeps_undecided_rows: bool = False
    """Whether a row stays if an empty cell leaves `where` undecided. So it is where empty cells are to be expected."""
    derived: dict[str, ExpressionText] = {}
    """In the order of evaluation, with the sine and the cosine of each input in `angles`."""
    angles: list[str] = []


@dataclass(frozen=True)
class ReadRequest:
    """The columns that the caller needs from a file, by name or by 1-based number."""

    targets: Sequence[Column] = ()
    inputs: Sequence[Column] = ()
    time: Sequence[Column] = ()
    group: Sequence[Column] = ()
    label_columns: Sequence[Column] = ()
    """The columns whose cells are read verbatim, even if they look like numbers."""
    is_complete: bool = False
    """Whether the request lists every required column."""
    keep_all_rows: bool = False
    """Whether every row that could be a sample is retained, even if it looks like a total."""
    allow_any_sheet: bool = False
    """Whether another sheet may be read if the configured sheet is missing."""


class AmbiguousDataError(DataError):
    """The file is ambiguous. `suggested_settings` maps dotted config keys to the values that most likely resolve it."""

    def __init__(self, message: str, settings: dict[str, Any] | None = None) -> None:
        super().__init__(message)
        self.suggested_settings = settings or {}
