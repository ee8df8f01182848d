"""Fonts for figures: measure text, and find an installed font for each script."""

import unicodedata
from collections.abc import Iterable
from functools import cache, lru_cache
from itertools import accumulate, groupby
from pathlib import Path

import matplotlib
from matplotlib.ft2font import FT2Font, Kerning, LoadFlags

from sdpa_cli.formatting import code_point

MIDDLE = 0.32
"""How far the middle of a line of text lies above its baseline, as a share of the font size."""

UNHINTED = LoadFlags.NO_HINTING  # a label then has the same shape at every size, in every format
_PACKAGES = {
    **dict.fromkeys(
        ("Han", "Hiragana", "Katakana", "Hangul"), "Noto Sans CJK (Debian: fonts-noto-cjk)"
    ),
    "emoji": "Symbola, since colour emoji can't be drawn (Debian: fonts-symbola)",
}


@cache
def _default_file(bold: bool = False) -> str:
    name = "DejaVuSans-Bold.ttf" if bold else "DejaVuSans.ttf"
    return str(Path(matplotlib.get_data_path(), "fonts", "ttf", name))


@cache
def font(files: tuple[str, ...]) -> FT2Font:
    """The first of these font files, with the others as fallbacks."""
    if len(files) == 1:
        return FT2Font(files[0])
    from matplotlib.font_manager import get_font

    return get_font(files)


@cache
def _installed_files() -> list[str]:
    """Font files, the plainest first. matplotlib's cached list misses fonts installed since."""
    from matplotlib.font_manager import findSystemFonts

    def preference(path: str) -> tuple[bool, bool, bool, str]:
        name = Path(path).name.lower()
        styled = any(style in name for style in ("bold", "italic", "oblique", "light", "thin"))
        return styled, "serif" in name, not name.startswith("notosans"), name

    unusable = ("Color", "LastR")  # colour emoji, and the Last Resort font's boxes
    usable = (p for p in findSystemFonts() if not any(word in Path(p).name for word in unusable))
    return sorted(usable, key=preference)


@cache
def _code_points(path: str) -> frozenset[int]:
    """The code points that a font can draw. A bitmap font counts as having none."""
    try:
        candidate = FT2Font(path)
        return frozenset(candidate.get_charmap() if candidate.scalable else ())
    except (OSError, RuntimeError):
        return frozenset()


@cache
def _file_for(character: str, bold: bool = False) -> str | None:
    if font((_default_file(bold),)).get_char_index(ord(character)):
        return _default_file(bold)
    if bold:
        return _file_for(character)
    return next((path for path in _installed_files() if ord(character) in _code_points(path)), None)


def _is_missing(character: str) -> bool:
    return not character.isascii() and _file_for(character) is None


def _script(character: str) -> str:
    if unicodedata.category(character) in ("So", "Sk") or 0x1F000 <= ord(character) < 0x1FB00:
        return "emoji"
    first = unicodedata.name(character, "other").split()[0].split("-")[0]
    return "Han" if first in ("CJK", "IDEOGRAPHIC", "FULLWIDTH") else first.title()


@lru_cache(maxsize=8192)
def drawable(text: str) -> str:
    """`text`, with a placeholder such as ‹Han U+732B› for what no installed font can draw."""
    pieces = []
    for missing, run in groupby(text, _is_missing):
        characters = list(run)
        if not missing:
            pieces += characters
        elif visible := [c for c in characters if unicodedata.category(c) != "Cf"]:
            script, more = _script(visible[0]), "…" if len(visible) > 1 else ""
            name = unicodedata.name(visible[0], "").lower() if script == "emoji" else ""
            pieces.append(f"‹{name or f'{script} {code_point(visible[0])}'}{more}›")
    return "".join(pieces)


def files_for(text: str, bold: bool) -> tuple[str, ...]:
    """The font files needed for `text`. They don't depend on the figure's other labels."""
    others = () if text.isascii() else (_file_for(c, bold) for c in drawable(text))
    return tuple(dict.fromkeys([_default_file(bold), *filter(None, others)]))


def lay_out(text: str, size: float, dpi: float, bold: bool, angle: float = 0) -> FT2Font:
    """The font, with `text` shaped and ready to measure or draw."""
    face = font(files_for(text, bold))
    face.set_size(size, dpi)
    face.set_text(drawable(text), angle, UNHINTED)
    return face


@lru_cache(maxsize=8192)
def _width_in_ems(text: str, bold: bool) -> float:
    if text.isascii():  # letter by letter, which is far quicker than shaping the text
        return letter_positions(text, bold)[-1]
    face = lay_out(text, 100, 72, bold)
    return (face.get_bitmap_offset()[0] + face.get_width_height()[0]) / 6400


def letter_positions(text: str, bold: bool) -> list[float]:
    """Where each letter of an ASCII text starts, and then where the last one ends, in ems."""
    pairs = zip(text, [*text[1:], ""], strict=False)
    return [0, *accumulate(_advance(pair, bold) for pair in pairs)]


@cache
def _advance(pair: tuple[str, str], bold: bool) -> float:
    """The distance from one letter to the next, with kerning, in ems."""
    face = _measuring_font(bold)
    first, second = (face.get_char_index(ord(letter or "\0")) for letter in pair)
    advance = face.load_glyph(first, UNHINTED).linearHoriAdvance / 65_536
    return (advance + face.get_kerning(first, second, Kerning.UNFITTED) / 64) / 100


@cache
def _measuring_font(bold: bool) -> FT2Font:
    face = FT2Font(_default_file(bold))
    face.set_size(100, 72)
    return face


def width(text: str, size: float, bold: bool = False) -> float:
    """The width of `text` in points."""
    return _width_in_ems(text, bold) * size


def missing_font_warning(texts: Iterable[str]) -> str | None:
    """If any of `texts` needs a placeholder, a warning that names the fonts to install."""
    missing = {c for text in texts if not text.isascii() for c in text if _is_missing(c)}
    visible = (c for c in missing if unicodedata.category(c)[0] != "C" or c > "\uffff")
    scripts = sorted({_script(character) for character in visible})
    if not scripts:
        return None
    packages = {
        _PACKAGES.get(script, "Noto Sans for that script (Debian: fonts-noto-core)")
        for script in scripts
    }
    return (
        f"No installed font has some characters ({', '.join(scripts)}), so the figure shows "
        f"‹placeholders›. Install the free font {' and '.join(sorted(packages))}."
    )
