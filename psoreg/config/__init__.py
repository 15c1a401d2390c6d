"""The validated config. Each key's docstring is its entry in the config reference."""

from psoreg.config.base import Choices, Range, SearchDomain, get_bounding_values
from psoreg.config.loading import dump_config, load_config, parse_settings
from psoreg.config.schema import Config

__all__ = [
    "Choices",
    "Config",
    "Range",
    "SearchDomain",
    "dump_config",
    "get_bounding_values",
    "load_config",
    "parse_settings",
]
