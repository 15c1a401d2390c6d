"""Loading a validated config from YAML text and `--set` arguments, and dumping it."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from psoreg.config.base import Section
from psoreg.config.conflicts import check_conflicts
from psoreg.config.overrides import merge_settings
from psoreg.config.schema import Config
from psoreg.config.yaml_text import MAX_CONFIG_BYTES, MAX_NESTING_DEPTH, dump_yaml, parse_yaml
from psoreg.errors import ConfigError

SectionType = TypeVar("SectionType", bound=Section)
MAX_DETECTION_BYTES = 1 << 21
ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "gb18030", "cp1252", "cp932", "cp950"]


def find_encoding(content: bytes) -> str:
    """Return the encoding of a config, a data file or a prediction log, given whole lines of it."""
    if b"\0" not in content:  # only UTF-16 has NUL bytes, and it cannot be split at single bytes
        if content.isascii():  # chardet is slow to import
            return "utf-8"
        # chardet scores all of its input, so the numbers of a table would outweigh a short header.
        fields = dict.fromkeys(field for field in re.split(rb"[,;\t\r\n]", content) if not field.isascii())
        content = b" ".join(fields)
    import chardet

    return chardet.detect(content, max_bytes=MAX_DETECTION_BYTES, include_encodings=ENCODINGS)["encoding"] or "utf-8"


def parse_settings(arguments: Iterable[str]) -> dict[str, Any]:
    """Parse `KEY=VALUE` arguments into dotted keys and their values."""
    assignments = []
    for argument in arguments:
        key, separator, value = argument.partition("=")
        if not separator or not key.strip():
            raise ConfigError(f"--set {argument}: write KEY=VALUE, such as pso.swarm=20.")
        assignments.append((f"--set {argument}", key.strip(), parse_yaml(value, f"--set {key}")))
    return merge_settings(assignments)


def validate_section(section: type[SectionType], value: Any, source_name: str) -> SectionType:
    """Return `value` as a `section`, or raise ConfigError for its first validation error."""
    try:
        return section.model_validate(value)
    except ValidationError as error:
        detail = error.errors()[0]
    path = [str(part) for part in detail["loc"] if re.fullmatch(r"(?!(int|str|float)$)[a-z]\w*", str(part))]
    message = detail["msg"].removeprefix("Value error, ")
    if detail["type"] == "unknown_key":
        path.append(detail["ctx"]["key"])
    elif detail["type"] == "missing":
        message = "this key is required."
    elif detail["type"] == "model_type":
        message = f"expected a block of keys, not {detail['input']!r:.60}."
    elif detail["type"] == "value_error":
        message += "."
    else:
        message = f"{message.replace('Input should', 'it should')}, not {detail['input']!r:.60}."
    raise ConfigError(f"{source_name}: {'.'.join(path)}: {message}")


def load_config(
    source: Path | str | Mapping[str, Any], settings: Mapping[str, Any] | None = None, has_frame: bool = False
) -> Config:
    """Read a YAML file or a mapping, and apply dotted `settings` over it.

    Paths in a file are relative to that file; all others to the working directory. With `has_frame`, a DataFrame takes
    the place of `data.path`, which is then empty.
    """
    settings = settings or {}
    if isinstance(source, Mapping):
        tree = dict(source)
        source_name = "config"
        config_directory = Path.cwd()
    else:
        path = Path(source)
        tree = {"name": path.stem} | _read_config_file(path)
        source_name = str(path)
        config_directory = path.parent
    tree["data"] = tree.get("data") or {}
    for key, value in settings.items():
        tree = _set_nested_value(tree, key.split(".", MAX_NESTING_DEPTH), value)
    if has_frame and isinstance(tree["data"], dict):
        tree["data"] = tree["data"] | {"path": []}
    config = validate_section(Config, tree, source_name)
    check_conflicts(config)
    absolute_paths: dict[str, Any] = {}
    for key in ("data.path", "data.test_path"):
        base_directory = Path.cwd() if key in settings else config_directory
        absolute_paths[key] = [(base_directory / file.expanduser()).resolve() for file in config.get_value(key)]
    base_directory = Path.cwd() if "data.join" in settings else config_directory
    joined_files = [
        file.model_copy(update={"path": (base_directory / file.path.expanduser()).resolve()})
        for file in config.data.join
    ]
    return config.replace_values(absolute_paths | {"data.join": joined_files})


def dump_config(config: Config) -> str:
    """Return YAML that `load_config` reads back as the same config."""
    return dump_yaml(config.model_dump(mode="json", exclude_none=True))


def _read_config_file(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_CONFIG_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}. Give the path of a YAML config.") from None
    hint = f"For a data file, `psoreg init {path}` writes a config."
    if len(content) > MAX_CONFIG_BYTES:
        raise ConfigError(f"{path} is larger than the limit of {MAX_CONFIG_BYTES:,} bytes for a config. {hint}")
    text = content.decode(find_encoding(content), "replace")
    tree = None if "\0" in text else parse_yaml(text, str(path))
    if not isinstance(tree, dict):
        raise ConfigError(f"{path} is not a config. {hint}")
    return tree


def _set_nested_value(tree: Any, path: list[str], value: Any) -> dict[str, Any]:
    head, *rest = path
    block = tree if isinstance(tree, dict) else {}
    return block | {head: _set_nested_value(block.get(head), rest, value) if rest else value}
