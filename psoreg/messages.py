"""Translatable text: a string in English that can also be rendered from a catalogue of translated templates."""

import re
from collections.abc import Iterable, Mapping
from string import Formatter
from typing import Any, Self

_HAN_CHARACTER = re.compile("[\u4e00-\u9fff]")
_FULL_WIDTH_PUNCTUATION = re.compile("[\u3001-\u303f\uff01-\uff5e]")


class Message(str):
    """The string `template.format(**fields)`, which keeps its template and fields.

    Only the template and the fields that are messages are translated, so a user's text must be a field. String
    operations return a plain `str`: combine messages as fields, or with `join_messages`. By convention the field `s`
    is the English plural suffix, which a translation may omit.
    """

    template: str
    fields: dict[str, Any]

    def __new__(cls, template: str, /, **fields: Any) -> Self:
        message = super().__new__(cls, template.format(**fields) if fields else template)
        message.template = template
        message.fields = fields
        return message

    def __getnewargs_ex__(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        return (self.template,), self.fields

    def render(self, catalog: Mapping[str, str]) -> str:
        """Return the translation. A template that is not in `catalog` stays in English."""
        template = catalog.get(self.template, self.template)
        if not self.fields:
            return template
        text = ""
        for literal, name, format_spec, _ in Formatter().parse(template):
            value = format(render_text(self.fields[name], catalog), format_spec or "") if name else ""
            text = _concatenate(_concatenate(text, literal), value)
        return text


class _JoinedMessage(Message):
    parts: tuple[str, ...]

    def __new__(cls, separator: str, parts: tuple[str, ...]) -> Self:
        message = str.__new__(cls, separator.join(parts))
        message.template = separator
        message.parts = parts
        return message

    def __getnewargs_ex__(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        return (self.template, self.parts), {}

    def render(self, catalog: Mapping[str, str]) -> str:
        return catalog.get(self.template, self.template).join(render_text(part, catalog) for part in self.parts)


def join_messages(separator: str, parts: Iterable[str]) -> Message:
    """Return `separator.join(parts)` without the empty parts. The separator is translated too."""
    return _JoinedMessage(separator, tuple(part for part in parts if part))


def render_text(value: Any, catalog: Mapping[str, str]) -> Any:
    """Return a message as a plain string in the language of `catalog`, and any other value unchanged."""
    if not isinstance(value, Message):
        return value
    return value.render(catalog) if catalog else str(value)


def _concatenate(left: str, right: str) -> str:
    """Apply Chinese spacing at the boundary of a field: a space separates a Han character only from other scripts."""
    last = left.rstrip(" ")[-1:]
    first = right.lstrip(" ")[:1]
    han_count = len(_HAN_CHARACTER.findall(last + first))
    has_punctuation = bool(_FULL_WIDTH_PUNCTUATION.search(last + first))
    if not (last and first and (han_count or has_punctuation)):
        return left + right
    return left.rstrip(" ") + " " * (han_count == 1 and not has_punctuation) + right.lstrip(" ")
