"""Parameters that are set for a method that the run does not use. They are refused, or named in the summary."""

from psoreg.config import Config, get_bounding_values
from psoreg.config.plan import Task
from psoreg.errors import ConfigError

_DEFAULTS = Config.model_construct(data=None)  # type: ignore[arg-type]


def check_inactive_settings(config: Config, task: Task) -> None:
    for key, (parent_key, required_value) in find_inactive_settings(config, task).items():
        # With the parent key at its default, the user expects an effect. Otherwise they chose a method without one.
        if config.get_value(parent_key) == _DEFAULTS.get_value(parent_key):
            raise ConfigError(
                f"{key} has no effect unless {parent_key} is {required_value}. Set that, or remove {key}."
            )


def find_inactive_settings(config: Config, task: Task) -> dict[str, tuple[str, str]]:
    """Return each parameter that is set for a method that is not used, with the key and value that would select it."""
    algorithms = set(get_bounding_values(config.trainer.algorithm))
    fold_count = config.split.folds or task.split.folds
    parameters = [
        ("trainer.learning_rate", "trainer.algorithm", "gdx or adam", algorithms & {"gdx", "adam"}),
        ("network.context_delays", "network.type", "elman", task.network == "elman"),
        ("trainer.chunk", "network.type", "elman", task.network == "elman"),
        ("split.validation", "split.folds", "1", fold_count == 1),
        ("pso.weights", "pso.optimize", "weights or both", config.pso.optimize in ("weights", "both")),
    ]
    return {
        key: (parent_key, required_value)
        for key, parent_key, required_value, is_active in parameters
        if not is_active and config.get_value(key) != _DEFAULTS.get_value(key)
    }
