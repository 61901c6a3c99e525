"""A volume's file names as text. A name is any bytes, but an address and JSON hold only Unicode.

Each byte that is not UTF-8 becomes one of 128 characters for private use, so that every name can be sent back.
"""

import re

_PRIVATE_BASE = 0xEF00  # plus a byte from 0x80 on
_SURROGATE_BASE = 0xDC00  # the same, for Python's surrogateescape
_PRIVATE = re.compile("[\uef80-\uefff]")
_TO_PRIVATE = {_SURROGATE_BASE + byte: _PRIVATE_BASE + byte for byte in range(0x80, 0x100)}
_TO_SURROGATE = {private: surrogate for surrogate, private in _TO_PRIVATE.items()}


def name_as_text(os_name: str) -> str:
    """A name that really has one of those characters gets that character's three bytes in its place."""
    escaped = _PRIVATE.sub(lambda match: match[0].encode().decode("ascii", "surrogateescape"), os_name)
    return escaped.translate(_TO_PRIVATE)


def name_for_os(text: str) -> str:
    return text.translate(_TO_SURROGATE)


def shown_name(name: str) -> str:
    r"""With what cannot be seen written as an escape, such as `\n`, or `\xe9` for a byte that is not UTF-8."""
    if name.isprintable():
        return name
    return "".join(character if character.isprintable() else _escape(character) for character in name_for_os(name))


def _escape(character: str) -> str:
    if ord(character) in _TO_PRIVATE:
        return f"\\x{ord(character) - _SURROGATE_BASE:02x}"
    return character.encode("unicode_escape").decode()
