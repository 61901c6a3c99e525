"""The words that a worker's process is started with, on any backend."""

import os
import re
from collections.abc import Callable, Mapping, Sequence

from workloads.backends.agent.stopping import SHELLS
from workloads.backends.plans import Program

VARIABLE = re.compile(r"\$(?:(TURNWELL_\w+)|\{(TURNWELL_\w+)\})", re.ASCII)

_RUN_SCRIPT = """\
script=$1; shift
! command -v bash >/dev/null || exec bash -e -o pipefail -c "$script" script "$@"
! (set -o pipefail) 2>/dev/null || exec sh -e -o pipefail -c "$script" script "$@"
exec sh -e -c "$script" script "$@"
"""


def command_line(
    program: Program,
    variables: Mapping[str, str],
    reference: Callable[[str], str],
    literal: Callable[[str], str] = str,
) -> tuple[list[str], list[str]]:
    """The command and its arguments, with $TURNWELL_NAME expanded.

    `reference` spells a variable's value for the backend, and `literal` any other text.
    """
    words = [*program.command, *program.args]

    def expand(index: int) -> str:
        word, pieces, position = words[index], [], 0
        for match in VARIABLE.finditer(word):
            name = match[1] or match[2]
            if name in variables and (_is_plain(variables[name]) or not is_shell_text(words, index)):
                pieces += [literal(word[position : match.start()]), reference(name)]
                position = match.end()
        return "".join([*pieces, literal(word[position:])])

    own = [*program.wrapper, *(("sh", "-c", _RUN_SCRIPT, "sh", program.script) if program.script else ())]
    expanded = [expand(index) for index in range(len(words))]
    return [*map(literal, own), *expanded[: len(program.command)]], expanded[len(program.command) :]


def is_shell_text(words: Sequence[str], index: int) -> bool:
    """Whether a shell reads the word as code, as after `bash -c`. It then expands variables itself, and safely."""
    follows_option = index > 0 and bool(re.fullmatch("-[a-z]*c", words[index - 1]))
    return follows_option and any(os.path.basename(word) in SHELLS for word in words[:index])


def _is_plain(value: str) -> bool:
    return bool(re.fullmatch(r"[\w@%+=:,./-]+", value))
