"""What all config sections share: strict keys, and values that are either fixed or searched."""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, model_validator
from pydantic_core import PydanticCustomError, core_schema

from psoreg.errors import suggest_name


class StoredModel(BaseModel):
    """A part of `model.json`. The default of a key that format 1 lacks must mean what format 1 did."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        defer_build=True,
        validate_by_name=True,
        serialize_by_alias=True,
    )


class Section(BaseModel):
    """A block of the config. A key that is `None` gets its default once the data is known."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _reject_unknown_keys(cls, value: Any) -> Any:
        if value is None:  # a block whose lines are all commented out
            return {}
        for key in value if isinstance(value, dict) else ():
            if key not in cls.model_fields:
                context = {"key": str(key), "hint": suggest_name(str(key), cls.model_fields, max_count=30)}
                raise PydanticCustomError("unknown_key", "unknown key. {hint}", context)
        return value


class Range(Section):
    """Numbers from `min` to `max`, both included."""

    min: int | float
    max: int | float
    log: bool = False

    @model_validator(mode="after")
    def _check_bounds(self) -> "Range":
        if self.min > self.max:
            raise ValueError(f"min {self.min} is above max {self.max}; swap them")
        if self.log and self.min <= 0:
            raise ValueError(f"a logarithmic range needs min above 0, not {self.min}")
        return self


class Choices(Section):
    """One of the listed values."""

    choices: list[Any] = Field(min_length=1)


SearchDomain = Range | Choices


class Tunable:
    """Marks a key that takes a value of `value_type`, a range of them or a choice among them."""

    def __init__(self, value_type: Any) -> None:
        self.value_type = value_type

    def validate(self, value: Any) -> Any:
        validate_value = TypeAdapter(self.value_type).validate_python
        if isinstance(value, SearchDomain):
            value = value.model_dump()
        if isinstance(value, list):
            raise ValueError(f"to search these values, write {{choices: {value}}}")
        if not isinstance(value, dict):
            return validate_value(value)
        if "choices" in value:
            return Choices(choices=[validate_value(choice) for choice in Choices.model_validate(value).choices])
        value_range = Range.model_validate(value)
        return Range(min=validate_value(value_range.min), max=validate_value(value_range.max), log=value_range.log)

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> core_schema.CoreSchema:
        # A union would report one error for each of its three members.
        return core_schema.no_info_plain_validator_function(self.validate)


def get_bounding_values(setting: Any) -> list[Any]:
    """Return the values that bound a setting: a range's min and max, the choices, or the fixed value."""
    if isinstance(setting, Range):
        return [setting.min, setting.max]
    return setting.choices if isinstance(setting, Choices) else [setting]
