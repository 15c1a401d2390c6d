"""`model.json`: plain data, checked on the way in. Loading it runs no code."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import from_json, to_json

from psoreg.errors import UsageError
from psoreg.model.model import FORMAT, Model
from psoreg.store.files import write_text
from psoreg.store.migrations import FIRST_FORMAT_WITH_CHECKSUM, MIGRATIONS
from psoreg.store.run_directories import MODEL_FILE, read_metrics


def save_model(model: Model, path: Path) -> None:
    document = from_json(model.model_dump_json())
    write_text(path, to_json(document | {"sha256": _compute_checksum(document)}).decode() + "\n")


def _compute_checksum(document: dict[str, Any]) -> str:
    """It is of the content, so another JSON tool may indent the file, sort its keys or write 1.0 as 1."""
    canonical = json.dumps(json.loads(to_json(document), parse_int=float), sort_keys=True)
    return hashlib.sha256(canonical.encode()).hexdigest()


def load_model(path: Path) -> Model:
    try:
        document = from_json(path.read_bytes())
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}. Restore the model, or train again.") from None
    except ValueError as error:
        raise _build_damage_error(path, f"it is not JSON ({error})") from None
    version = document.get("format") if isinstance(document, dict) else None
    if not isinstance(version, int) or version < 1:
        raise _build_damage_error(path, "it has no format number")
    if version > FORMAT:
        raise UsageError(
            f"{path} has format {version}, newer than the {FORMAT} that this release reads. Upgrade psoreg."
        )
    has_checksum = version >= FIRST_FORMAT_WITH_CHECKSUM
    if has_checksum and document.pop("sha256", None) != _compute_checksum(document):
        raise _build_damage_error(path, "it has changed since it was saved, as its sha256 shows")
    try:
        for migrate in MIGRATIONS[version - 1 :]:
            document = migrate(document)
    except KeyError as error:
        raise _build_damage_error(path, f"{error.args[0]} is missing") from None
    except (TypeError, ValueError, AttributeError, ArithmeticError):
        raise _build_damage_error(path, "one of its values is of the wrong kind") from None
    try:
        model = Model.model_validate(document)
    except ValidationError as error:
        fault = error.errors()[0]
        location = ".".join(map(str, fault["loc"])) or "its parts disagree"
        raise _build_damage_error(path, f"{location}: {fault['msg'].removeprefix('Value error, ')}") from None
    # A key that fell back on its default, such as a scale of 1, would give wrong predictions without a word.
    if missing_key := next(_find_missing_keys(model.model_dump(), document), None):
        raise _build_damage_error(path, f"{'.'.join(map(str, missing_key))} is missing")
    if not has_checksum and path.name == MODEL_FILE:
        _check_against_run(model, path)
    return model


def _check_against_run(model: Model, path: Path) -> None:
    """A run records what its model is made of."""
    recorded = {}
    with suppress(UsageError):
        recorded = read_metrics(path.parent).get("ensemble", {})
    for key, value in (("networks", model.ensemble.network_count), ("linear_path", model.ensemble.linear is not None)):
        if recorded.get(key, value) != value:
            raise _build_damage_error(
                path, f"metrics.json gives ensemble.{key} as {recorded[key]}, and here it is {value}"
            )


def _find_missing_keys(complete: Any, document: Any) -> Iterator[tuple[Any, ...]]:
    """Yield the path of each key that `document` lacks."""
    if isinstance(complete, dict):
        for key, part in complete.items():
            if key in document:
                yield from ((key, *path) for path in _find_missing_keys(part, document[key]))
            else:
                yield (key,)
    elif isinstance(complete, list) and complete and isinstance(complete[0], dict):
        for index, pair in enumerate(zip(complete, document, strict=True)):
            yield from ((index, *path) for path in _find_missing_keys(*pair))


def _build_damage_error(path: Path, cause: str) -> UsageError:
    return UsageError(f"{path} is damaged, or is not a psoreg model: {cause}. Restore it, or train again.")
