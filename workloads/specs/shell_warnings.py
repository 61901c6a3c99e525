"""Warns of words in a command that look as if they were meant for a shell."""

import re
from collections.abc import Sequence

from turnwell.errors import quoted
from workloads.backends.commands import is_shell_text

# Whole words only, since code such as that after `python -c` has these characters for its own reasons.
_SHELL_SYNTAX = re.compile(
    r"""
    && | \|\|? | [12]?>>? | 2>&1 | <
    | (?:[\w./-]*+=)? (?:
        [\w./-]*+ (?: \$\( | ` | \$\{?(?!TURNWELL_)[A-Za-z_] ) .*
        | ~/ .*
    )
    | [\w./-]*+ \* [\w./*-]*+
    """,
    re.VERBOSE,
)


def shell_text_warnings(words: Sequence[str]) -> list[str]:
    """Such a word gives a warning and not an error, because the program may expand it itself."""
    advice = "No shell runs a command. If one should, use `script`, or `sh -c '...'`."
    if words and " " in words[0].strip() and not words[0].startswith(("/", "./")):
        return [f"All of {quoted(words[0])} is taken for the program's name. {advice}"]
    for index, word in enumerate(words):
        if _SHELL_SYNTAX.fullmatch(word) and not is_shell_text(words, index):
            return [f"Its command has {quoted(word)}, which reaches the program as it is. {advice}"]
    return []
