"""A gain that the training data cannot identify, as the model stores it for `optimize`."""

from typing import Any, Literal

from psoreg.config.base import StoredModel

Cause = Literal["mediator", "feedback", "integrator"]


class UnidentifiedGain(StoredModel):
    target: str
    input: str
    cause: Cause
    reason: str
    """The cause as a sentence for the user."""
    followers: list[str]
    """For a mediator, the inputs that follow this one."""


def list_unidentified_gains(effects: dict[str, dict[str, Any]]) -> list[UnidentifiedGain]:
    """Return those in `effects`, which is that key of `metrics.json`."""
    return [
        UnidentifiedGain(target=target, input=name, **effect["unidentified"])
        for target, effects_by_input in effects.items()
        for name, effect in effects_by_input.items()
        if effect["unidentified"]
    ]
