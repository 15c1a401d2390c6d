"""What a model knows about its data: how a file is read, its columns, and its time step."""

from typing import Literal

from pydantic import Field

from psoreg.config.base import StoredModel
from psoreg.config.window import WindowSpec
from psoreg.data.holiday_table import HolidayTable
from psoreg.data.sentinels import find_sentinel_cells, mask_cells
from psoreg.files.civil_time import SECONDS_PER_DAY
from psoreg.files.derived import apply_expressions, find_sources, list_condition_columns
from psoreg.files.read_options import ReadOptions
from psoreg.files.records import Records
from psoreg.files.working_week import WorkingWeek


class TimeStep(StoredModel):
    """The usual distance from one row to the next."""

    unit: Literal["number", "second", "month", "month end"]
    size: float = Field(gt=0)
    slack: float = Field(0, ge=0)
    """Steps by which a jump may exceed `max_gap`, for rounded times."""
    shortest: float
    longest: float
    """Most distances lay between these two, in seconds for dates. Another file's median must too."""
    working_week: WorkingWeek | None = None
    """The times at which rows are expected, if they are not all those that lie `size` seconds apart."""

    @property
    def is_monthly(self) -> bool:
        return self.unit in ("month", "month end")

    @property
    def is_daily_or_finer(self) -> bool:
        return self.unit == "second" and (self.size <= 1.1 * SECONDS_PER_DAY or self.working_week is not None)


class Input(StoredModel):
    """An input column, with its statistics over the training rows."""

    name: str
    categories: list[str] | None = None
    """The values of a text column, the most frequent first."""
    low: float = 0
    high: float = 0
    median: float = 0
    is_integer: bool = False
    sentinels: list[float] = []
    """The values that stand for an empty cell in this column."""


class Target(StoredModel):
    name: str
    low: float
    high: float
    spacing: int = Field(1, ge=1)
    """The usual number of rows from one measurement to the next. An older value is stale."""
    angle_center: float | None = None
    """For a target in degrees, its circular mean. `low` to `high` is then the turn in which it is predicted."""
    sentinels: list[float] = []


class Schema(StoredModel):
    reading: ReadOptions
    columns: list[str]
    """Every column of the training file, for matching a file without a header."""
    has_header: bool
    input_columns: list[Input]
    target_columns: list[Target] = Field(min_length=1)
    source_columns: list[Input] = []
    """The columns of the files, other than targets, that the expressions of `reading` read. Some may be inputs too."""
    window: WindowSpec | None = None
    """None for a table, whose rows are independent."""
    step: TimeStep | None = None
    holidays: HolidayTable | None = None
    is_binary: bool = False
    """Whether the targets are 0 or 1, so that the outputs are probabilities."""

    @property
    def targets(self) -> list[str]:
        return [column.name for column in self.target_columns]

    @property
    def inputs(self) -> list[str]:
        return [column.name for column in self.input_columns]

    @property
    def required_columns(self) -> list[str]:
        """The columns that a new file must have for the inputs and for `data.where`."""
        derived = self.reading.derived
        measured_columns = find_sources(self.targets, derived)
        condition_sources = find_sources(list_condition_columns(self.reading), derived)
        return find_sources(
            [*self.inputs, *(name for name in condition_sources if name not in measured_columns)], derived
        )

    @property
    def independent_columns(self) -> list[Input]:
        """The inputs, with each derived one replaced by its sources."""
        columns = {column.name: column for column in [*self.source_columns, *self.input_columns]}
        return [columns[name] for name in find_sources(self.inputs, self.reading.derived)]

    @property
    def angle_targets(self) -> list[str]:
        return [column.name for column in self.target_columns if column.angle_center is not None]

    @property
    def numeric_columns(self) -> list[Input | Target]:
        return [*(column for column in self.input_columns if not column.categories), *self.target_columns]

    @property
    def steps(self) -> int:
        return self.window.steps if self.window else 1

    @property
    def output_count(self) -> int:
        """Outputs are ordered by step, then by target."""
        return self.steps * len(self.target_columns)

    @property
    def horizon(self) -> int:
        return self.window.horizon if self.window else 0

    @property
    def target_lag(self) -> int:
        return self.window.target_lag if self.window else 0

    @property
    def reads_measured_targets(self) -> bool:
        return bool(self.window and (self.window.target_history or self.window.adapt))

    @property
    def time_name(self) -> str | None:
        return " ".join(self.reading.time) or None

    @property
    def group(self) -> str | None:
        return self.reading.group

    def mask_sentinels(self, records: Records) -> Records:
        sentinels = {
            column.name: column.sentinels
            for column in [*self.source_columns, *self.numeric_columns]
            if column.sentinels
        }
        cells = find_sentinel_cells(records, sentinels)
        return apply_expressions(mask_cells(records, cells)) if cells else records
