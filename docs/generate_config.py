"""Write config.md from the config classes: python docs/generate_config.py"""

import ast
import inspect
import json
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import get_args

from pydantic.fields import FieldInfo

from psoreg.config import Config
from psoreg.config.base import Section, Tunable
from psoreg.config.search import Inertia

PAGE_PATH = Path(__file__).with_name("config.md")
INTRODUCTION = """# Config reference

<!-- Made by generate_config.py from the config classes. Edit those, not this page. -->

Only `data.path` is required. An unknown key is an error that suggests the nearest valid one. A run's `config.yaml`
shows what the defaults came to for its data, and [methods](methods.md#defaults) says how.

A key marked ◆ can be searched by the swarm:

| written as | meaning |
|---|---|
| `hidden: 10` | Fixed. |
| `hidden: {min: 2, max: 30}` | A range, both ends included. Add `log: true` to search it by ratios. |
| `activation: {choices: [tanh, relu]}` | One of these. |
"""


def get_section_class(field: FieldInfo) -> type[Section] | None:
    annotations = (field.annotation, *get_args(field.annotation))
    section_classes = [
        annotation for annotation in annotations if isinstance(annotation, type) and issubclass(annotation, Section)
    ]
    if not section_classes or is_searchable(field) or section_classes[0] is Inertia:
        return None
    return section_classes[0]


def is_searchable(field: FieldInfo) -> bool:
    return any(
        isinstance(metadata, Tunable) for annotation in get_args(field.annotation) for metadata in get_args(annotation)
    )


def read_docstrings(section: type[Section]) -> dict[str, str]:
    """Return the text under each key. Pydantic could read it, but would then do so at every start of psoreg."""
    body = ast.parse(inspect.getsource(section)).body[0].body
    pairs = (pair for pair in pairwise(body) if isinstance(pair[0], ast.AnnAssign) and isinstance(pair[1], ast.Expr))
    return {key.target.id: inspect.cleandoc(text.value.value) for key, text in pairs}


def format_default(field: FieldInfo, text: str) -> str:
    if field.is_required() or field.default in (None, []) or "Default:" in text:
        return ""
    value = field.default.model_dump() if isinstance(field.default, Section) else field.default
    return " Default: `{}`.".format(json.dumps(value).replace('"', ""))


def generate_tables(section: type[Section], path: str = "", description: str = "") -> Iterator[str]:
    section.model_rebuild()
    yield f"\n## `{path[:-1]}`\n" if path else "\n## Top level\n"
    yield from [description + "\n"] * bool(description)
    yield "| key | meaning |\n|---|---|"
    fields = section.model_fields
    docstring_by_key = read_docstrings(section)
    for name, field in fields.items():
        if not get_section_class(field):
            meaning = " ".join(docstring_by_key[name].split()) + format_default(field, docstring_by_key[name])
            yield f"| `{name}`{' ◆' * is_searchable(field)} | {meaning} |"
    for name, field in fields.items():
        if section_class := get_section_class(field):
            yield from generate_tables(section_class, f"{path}{name}.", docstring_by_key.get(name, ""))


def render_page() -> str:
    return INTRODUCTION + "\n".join(generate_tables(Config)) + "\n"


if __name__ == "__main__":
    PAGE_PATH.write_text(render_page(), encoding="utf-8")
