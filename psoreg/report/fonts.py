"""Choosing installed fonts that cover the text of the figures."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from matplotlib import font_manager
from matplotlib.font_manager import FontEntry, FontPath, FontProperties
from matplotlib.ft2font import FT2Font

from psoreg.errors import ConfigError, suggest_name

DEFAULT_FAMILY = "DejaVu Sans"

_FONT_ERRORS = (OSError, RuntimeError, NotImplementedError)  # a damaged font, or a bitmap font
_CJK_SANS_FILES = ("msyh", "pingfang", "hei", "sanscjk", "hansans")
_REGULAR_WEIGHT = 400
_WINDOWS_PLATFORM_ID = 3  # OpenType: its entries of the name table are in UTF-16
_FAMILY_NAME_IDS = (1, 16)
_CFF_MAXP_VERSION = (0, 0x5000)  # OpenType: version 0.5 of the maxp table marks CFF outlines


@dataclass(frozen=True, slots=True)
class FontSelection:
    families: list[str]
    missing_characters: set[str]
    pdf_font_type: int
    """42 (TrueType), which publishers ask for, unless a font has CFF outlines: Matplotlib embeds those only as 3."""


def select_fonts(text: str, font_names: Sequence[str] = ()) -> FontSelection:
    """Return font families that cover as much of `text` as possible, starting with those of `font_names`."""
    families = list(dict.fromkeys([*map(resolve_family, font_names), DEFAULT_FAMILY]))
    missing = set(text)
    pdf_font_type = 42
    for family in families:
        font = font_manager.get_font(font_manager.findfont(FontProperties(family=[family])))
        missing = _find_missing_characters(missing, font)
        pdf_font_type = 3 if _has_cff_outlines(font) else pdf_font_type
    for entry in _list_candidates(text) if missing else ():
        with suppress(*_FONT_ERRORS):
            font = _load_font(entry)
            if (still_missing := _find_missing_characters(missing, font)) != missing:
                families.append(entry.name)
                missing = still_missing
                pdf_font_type = 3 if _has_cff_outlines(font) else pdf_font_type
        if not missing:
            break
    return FontSelection(families, missing, pdf_font_type)


def resolve_family(font_name: str) -> str:
    """Return Matplotlib's name for a font of `report.font`, which may be a localized name, such as 宋体 for SimSun."""
    _register_system_fonts()
    entries = [entry for entry in font_manager.fontManager.ttflist if Path(entry.fname).exists()]
    for get_names in (lambda entry: [entry.name], _read_family_names):
        for entry in entries:
            if font_name.strip().casefold() in map(str.casefold, get_names(entry)):
                return entry.name
    # The others are Matplotlib's fonts for mathematical symbols.
    text_families = {entry.name for entry in entries if not re.match("cm|STIX(?!General)|Last Resort", entry.name)}
    raise ConfigError(
        f"report.font: {font_name!r} is not installed. Install it (on Linux, copy its file into ~/.fonts), or name "
        f"another. {suggest_name(font_name, sorted(text_families))}"
    )


def _read_family_names(entry: FontEntry) -> list[str]:
    with suppress(*_FONT_ERRORS, ValueError):
        return [
            name.decode("utf-16-be", "replace")
            for (platform_id, _, _, name_id), name in _load_font(entry).get_sfnt().items()
            if platform_id == _WINDOWS_PLATFORM_ID and name_id in _FAMILY_NAME_IDS
        ]
    return []


def _register_system_fonts() -> set[str]:
    """Return the installed font files. Matplotlib's own list misses those installed after its first start."""
    manager = font_manager.fontManager
    paths = set(font_manager.findSystemFonts())
    for path in sorted(paths - {entry.fname for entry in manager.ttflist}):
        with suppress(*_FONT_ERRORS):
            manager.addfont(path)
    return paths


def _list_candidates(text: str) -> list[FontEntry]:
    """Return the installed font faces, best first."""
    paths = _register_system_fonts()
    # A CJK collection has a face for each region, with different shapes for the same character.
    region = "JP" if re.search("[\u3041-\u30fa]", text) else "KR" if re.search("[\uac00-\ud7a3]", text) else "SC"

    def get_sort_key(entry: FontEntry) -> tuple[bool, bool, bool, bool, str, int]:
        file_name = Path(entry.fname).name.lower()
        is_cjk_sans = any(part in file_name for part in _CJK_SANS_FILES)
        is_cff = False
        with suppress(*_FONT_ERRORS):
            is_cff = is_cjk_sans and _has_cff_outlines(_load_font(entry))
        is_regular = entry.weight == _REGULAR_WEIGHT
        return not is_cjk_sans, is_cff, region not in entry.name.split(), not is_regular, file_name, entry.index

    return sorted((entry for entry in font_manager.fontManager.ttflist if entry.fname in paths), key=get_sort_key)


def _load_font(entry: FontEntry) -> FT2Font:
    return font_manager.get_font(FontPath(entry.fname, entry.index))


def _has_cff_outlines(font: FT2Font) -> bool:
    table = font.get_sfnt_table("maxp")
    return table is not None and table["version"] == _CFF_MAXP_VERSION


def _find_missing_characters(characters: set[str], font: FT2Font) -> set[str]:
    return {character for character in characters if not font.get_char_index(ord(character))}
