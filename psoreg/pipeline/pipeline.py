"""A schema and a list of stages, and what follows from that list."""

from typing import Annotated, Any, Self, TypeVar

import numpy as np
from pydantic import PlainSerializer, PlainValidator, model_validator

from psoreg.data.schema import Schema
from psoreg.formatting import format_count, format_list
from psoreg.messages import Message
from psoreg.network.ensemble import Ensemble
from psoreg.pipeline.response_model import ResponseModel
from psoreg.pipeline.stage import Feature, Stage, find_stage_class

StageType = TypeVar("StageType", bound=Stage)


def _load_stage(value: Any) -> Stage:
    if isinstance(value, Stage):
        return value
    if not isinstance(value, dict):
        raise ValueError("expected a stage")
    parameters = dict(value)
    return find_stage_class(parameters.pop("kind", None)).model_validate(parameters)


def _dump_stage(stage: Stage) -> dict[str, Any]:
    return {"kind": stage.kind} | stage.model_dump()


class Pipeline(Schema):
    """Values pass through `stages` in order on their way to the regressor, and outputs in reverse on their way back."""

    stages: list[Annotated[Stage, PlainValidator(_load_stage), PlainSerializer(_dump_stage)]] = []

    @model_validator(mode="after")
    def _check_stages(self) -> Self:
        for stage in self.stages:
            stage.check(self)
        return self

    def with_stages(self, stages: list[Stage]) -> Self:
        return self.model_copy(update={"stages": stages})

    def without_intervals(self) -> Self:
        """Return the pipeline up to the last stage that changes the outputs."""
        indices = [index for index, stage in enumerate(self.stages) if stage.sets_outputs or stage.corrects_bias]
        return self.with_stages(self.stages[: indices[-1] + 1])

    def find_stage(self, stage_class: type[StageType]) -> StageType | None:
        return next((stage for stage in self.stages if isinstance(stage, stage_class)), None)

    @property
    def features(self) -> list[Feature]:
        """The plain features, which come first in the regressor's input."""
        return [feature for stage in self.stages for feature in stage.get_features()]

    @property
    def sources(self) -> list[str]:
        """The column behind each input of the regressor: the plain features, then the derived ones."""
        derived = [name for stage in self.stages for name in stage.get_derived_sources(self)]
        return [feature.column for feature in self.features] + derived

    @property
    def ensemble(self) -> Ensemble:
        return next(ensemble for stage in self.stages if (ensemble := stage.get_ensemble()))

    @property
    def limit_factors(self) -> np.ndarray:
        factors = (stage.get_limit_factors(self) for stage in self.stages)
        return next((each for each in factors if each is not None), np.array([-1.0, 1.0]))

    @property
    def lag(self) -> int:
        """The earlier rows, without a gap, that one row of features reads."""
        return max([self.horizon, *(stage.max_lag for stage in self.stages)])

    def get_required_history(self, window_length: int) -> int:
        """Return the earlier rows that a prediction needs."""
        return window_length - 1 + max([self.horizon, *(stage.get_required_history(self) for stage in self.stages)])

    @property
    def has_steady_state(self) -> bool:
        return all(stage.has_steady_state for stage in self.stages)

    @property
    def fills_missing_targets(self) -> bool:
        return any(stage.fills_missing_targets for stage in self.stages)

    @property
    def corrects_bias(self) -> bool:
        return any(stage.corrects_bias for stage in self.stages)

    @property
    def direct_weights(self) -> dict[str, float]:
        return {name: weight for stage in self.stages for name, weight in stage.get_direct_weights(self).items()}

    @property
    def group_scales(self) -> dict[str, list[str]]:
        return {name: groups for stage in self.stages for name, groups in stage.get_group_scales().items()}

    @property
    def response_models(self) -> list[ResponseModel]:
        return [model for stage in self.stages for model in stage.get_response_models()]

    def get_impulse_response(self, feature: Feature) -> np.ndarray:
        """Return the linear filter from a feature's transformed column to the feature, newest row first."""
        responses = (stage.get_impulse_response(feature) for stage in self.stages)
        return next((response for response in responses if response is not None), np.ones(1))

    @property
    def autoregressive_indices(self) -> list[int]:
        """The features that equal a target's past output once it is constant, in the order of the targets."""
        return [
            index
            for index, feature in enumerate(self.features if self.has_steady_state else [])
            if feature.role == "target" and self.get_impulse_response(feature).sum() > 0.5
        ]

    def get_columns_by_role(self, role: str) -> list[str]:
        return list(dict.fromkeys(feature.column for feature in self.features if feature.role == role))

    @property
    def task(self) -> str:
        """What is predicted from what, as a clause."""
        targets = format_list(self.targets)
        sources = self._describe_sources()
        subject = Message("the probability that {targets} is 1", targets=targets) if self.is_binary else targets
        if not self.window:
            return Message("predicts {subject} from {sources}", subject=subject, sources=format_list(sources))
        if self.window.free_run:
            return Message(
                "simulates {subject} from {sources}, after a measured start",
                subject=subject,
                sources=format_list([*sources, Message("its own predictions")]),
            )
        subject = (
            Message("{subject} at t", subject=subject)
            if self.steps == 1
            else Message("{subject} at t to {row}", subject=subject, row=_format_row(self.steps - 1))
        )
        measured = Message("measured {targets} up to {row}", targets=targets, row=_format_row(-self.target_lag))
        if not sources:
            return Message("predicts {subject} from {measured}", subject=subject, measured=measured)
        clause = Message("predicts {subject} from {sources}", subject=subject, sources=format_list(sources))
        if self.get_columns_by_role("target"):
            return Message("{clause}, and needs {measured}", clause=clause, measured=measured)
        if self.window.adapt is None and self.window.allows_bias_correction:
            return Message(
                "{clause}, corrected by {measured} if validation shows a gain", clause=clause, measured=measured
            )
        return (
            Message("{clause}, corrected by {measured}", clause=clause, measured=measured)
            if self.window.adapt
            else clause
        )

    def _describe_sources(self) -> list[str]:
        sources: list[str] = []
        if periods := [str(period) for period in (self.window.seasons if self.window else []) if period > 1]:
            sources.append(
                Message("seasonal periods of {periods} rows", periods=format_list(periods))
                if periods[1:]
                else Message("a seasonal period of {periods} rows", periods=format_list(periods))
            )
        if past := self.get_columns_by_role("input"):
            inputs = format_count(len(past), "input")
            sources.append(
                Message("{inputs} up to {row}", inputs=inputs, row=_format_row(-self.horizon))
                if self.window
                else inputs
            )
        if known := self.get_columns_by_role("known"):
            sources.append(
                Message("{known} known up to {row}", known=format_list(known), row=_format_row(self.steps - 1))
            )
        if cycles := list(dict.fromkeys(Message(feature.wave[0]) for feature in self.features if feature.wave)):
            sources.append(Message("the {cycles}", cycles=format_list(cycles)))
        if self.holidays:
            sources.append(Message("the holidays of {region}", region=self.holidays.region))
        return sources


def _format_row(offset: int) -> str:
    return f"t {'+' if offset > 0 else '-'} {abs(offset)}" if offset else "t"
