"""The text of figures and workbooks: display names of columns, and translations of built-in phrases."""

import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from psoreg.messages import Message, render_text
from psoreg.report.translations import TRANSLATIONS


@dataclass(frozen=True, slots=True)
class Labeler:
    """Calling it returns a column's display name, truncated for a figure. It also translates built-in phrases."""

    display_names: Mapping[str, str] = field(default_factory=dict)
    language: str = "en"

    def __call__(self, name: str) -> str:
        return _truncate_name(self.get_full_name(name))

    def get_full_name(self, name: str) -> str:
        return self.display_names.get(name, name)

    def translate(self, phrase: str, /, **fields: Any) -> str:
        """Render a `Message`, or an English template and its `fields`, from the catalogue in `translations.py`."""
        return self.render(phrase if isinstance(phrase, Message) else Message(phrase, **fields))

    def render(self, value: Any) -> Any:
        """Translate a `Message`. Any other value, such as a user's text, is returned unchanged."""
        return render_text(value, TRANSLATIONS[self.language])


def get_display_width(text: str) -> int:
    return len(text) + sum(unicodedata.east_asian_width(character) in "WF" for character in text)


def _truncate_name(name: str, max_width: int = 30) -> str:
    """Return one line of at most `max_width` character cells. The middle is elided, since names differ at the ends."""
    text = " ".join("".join(character if character.isprintable() else " " for character in name).split())
    if get_display_width(text) <= max_width:
        return text
    character_count = max_width * len(text) // get_display_width(text) - 1
    return f"{text[: character_count - character_count // 3]}…{text[-(character_count // 3) :]}"
