"""The settings that a target in degrees rules out, because they take it for a quantity on a line."""

from psoreg.config import Config
from psoreg.config.window import Window
from psoreg.errors import ConfigError


def restrict_to_angle_target(config: Config, target: str) -> Config:
    """Return `config` without the search for seasonal periods. Raise ConfigError if it asks for what cannot work."""
    window = config.window or Window()
    settings = {
        "window.seasons": window.seasons,
        "window.wavelet": window.wavelet,
        "window.free_run": window.free_run,
        "window.max_delay": window.max_delay,
        "logarithm": config.logarithm,
        "network.select_inputs": config.network.select_inputs,
        "network.output: logistic": config.network.output == "logistic",
    }
    for key, value in settings.items():
        if value:
            raise ConfigError(
                f"{key} cannot be combined with the target {target!r} in data.angles. Remove one of them."
            )
    return config.replace_values({"window.seasons": []}) if config.window else config
