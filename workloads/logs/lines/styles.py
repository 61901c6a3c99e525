"""Reads a terminal's colour codes (SGR), and chooses colours that can be read on the viewer's dark background."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

Colour = tuple[int, ...]  # red, green and blue

# static/turnwell/log.css has the same two.
_BACKGROUND = 0x0D, 0x11, 0x16
_FOREGROUND = 0xD7, 0xDD, 0xE4
_BLACK = 0, 0, 0
_WHITE = 255, 255, 255
_NORMAL = "1c2128", "f0605a", "3fb960", "d8a62a", "5a9cf8", "c07cf0", "35bfcc", "c4cad1"
_BRIGHT = "7d8896", "ff8f87", "68dc85", "f2cd5c", "8cbcff", "dba6ff", "6be0ea", "ffffff"
_PALETTE = [tuple(bytes.fromhex(colour)) for colour in (*_NORMAL, *_BRIGHT)]
_CUBE_LEVELS = 0, 95, 135, 175, 215, 255
_MIN_CONTRAST = 4.6  # WCAG asks for 4.5.

_SWITCHES = {
    1: {"bold": True},
    2: {"dim": True},
    3: {"italic": True},
    4: {"underline": True},
    7: {"inverse": True},
    9: {"strike": True},
    22: {"bold": False, "dim": False},
    23: {"italic": False},
    24: {"underline": False},
    27: {"inverse": False},
    29: {"strike": False},
}


class Style(NamedTuple):
    color: Colour | None = None
    background: Colour | None = None
    switches: frozenset[str] = frozenset()  # those of `_SWITCHES` that are on


PLAIN = Style()


@lru_cache(maxsize=4096)
def apply_codes(style: Style, sequence: str) -> Style:
    """`sequence` is what stands between `ESC [` and `m`. Unknown codes are ignored."""
    parameters = ([int(number or 0) for number in parameter.split(":")] for parameter in sequence.split(";"))
    for code, *arguments in parameters:
        if code == 0:
            style = PLAIN
        elif code in _SWITCHES:
            turned_on = {name for name, is_on in _SWITCHES[code].items() if is_on}
            style = style._replace(switches=style.switches.difference(_SWITCHES[code]) | turned_on)
        elif 30 <= code <= 39 or 90 <= code <= 97:
            style = style._replace(color=_colour_for(code, arguments, parameters))
        elif 40 <= code <= 49 or 100 <= code <= 107:
            style = style._replace(background=_colour_for(code - 10, arguments, parameters))
        elif code == 58:  # The colour of underlining is not shown, but its arguments must not be taken for codes.
            _colour_for(38, arguments, parameters)
    return style


@lru_cache(maxsize=4096)
def describe(style: Style) -> dict[str, str | bool]:
    """The fields that the API gives a span beside its text. Those with a default value are left out."""
    color = style.color or _FOREGROUND
    background = style.background or _BACKGROUND
    if "inverse" in style.switches:
        color, background = background, color
    if "dim" in style.switches:
        color = _mix(color, background, 0.35)
    color = _readable(color, background)
    fields: dict[str, str | bool] = dict.fromkeys(sorted(style.switches - {"inverse", "dim"}), True)
    if color != _FOREGROUND:
        fields["color"] = f"#{bytes(color).hex()}"
    if background != _BACKGROUND:
        fields["background"] = f"#{bytes(background).hex()}"
    return fields


def _colour_for(code: int, arguments: list[int], later_parameters: Iterator[list[int]]) -> Colour | None:
    """The arguments of code 38 follow it after colons, or else are the next parameters."""
    if code == 39:
        return None
    if code != 38:
        return _PALETTE[code - 30 if code < 90 else code - 82]
    if not arguments:
        mode = next(later_parameters, [0])[0]
        arguments = [mode, *(parameter[0] for parameter in islice(later_parameters, 3 if mode == 2 else 1))]
    match arguments:
        case [5, index] if index < 256:
            return _indexed_colour(index)
        case [2, *_, red, green, blue] if max(red, green, blue) < 256:
            return red, green, blue
    return None


def _indexed_colour(index: int) -> Colour:
    if index < 16:
        return _PALETTE[index]
    if index < 232:
        return tuple(_CUBE_LEVELS[(index - 16) // step % 6] for step in (36, 6, 1))
    return (8 + 10 * (index - 232),) * 3


def _readable(color: Colour, background: Colour) -> Colour:
    """Moves the colour towards white or black until it stands out from the background."""
    extreme = max(_WHITE, _BLACK, key=lambda candidate: _contrast(candidate, background))
    candidates = (_mix(color, extreme, tenths / 10) for tenths in range(10))
    return next((candidate for candidate in candidates if _contrast(candidate, background) >= _MIN_CONTRAST), extreme)


def _mix(color: Colour, other: Colour, share: float) -> Colour:
    return tuple(round(own + (others - own) * share) for own, others in zip(color, other, strict=True))


def _contrast(color: Colour, other: Colour) -> float:
    darker, lighter = sorted([_luminance(color), _luminance(other)])
    return (lighter + 0.05) / (darker + 0.05)


def _luminance(color: Colour) -> float:
    """WCAG's relative luminance."""
    red, green, blue = (value / 3294.6 if value <= 10 else ((value / 255 + 0.055) / 1.055) ** 2.4 for value in color)
    return float(0.2126 * red + 0.7152 * green + 0.0722 * blue)
