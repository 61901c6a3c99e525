"""Guesses the training step that a checkpoint is shown with. Nothing is erased on the strength of the guess."""

import re

_NOT_A_STEP = re.compile(
    r"(\.[a-z][a-z0-9]*)+$"  # extensions, such as .h5
    r"|(?<![a-z])(fp|bf|int|(rank|shard)[-_]?)[0-9]+"  # fp16, rank-2
    r"|[0-9]+[-_]of[-_][0-9]+",  # 00001-of-00003
    re.IGNORECASE,
)
_WHOLE_NUMBER = re.compile(r"(?<![0-9])(?<![0-9]\.)[0-9]{1,18}(?![0-9]|\.[0-9])")


def guess_step(name: str) -> int | None:
    """The last whole number in the name that is not plainly something else."""
    numbers = _WHOLE_NUMBER.findall(_NOT_A_STEP.sub("", name))
    return int(numbers[-1]) if numbers else None
