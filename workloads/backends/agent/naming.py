"""What a file's name says about it: its training step, its family, and whether it is a log or holds weights."""

import re
from functools import lru_cache
from typing import NamedTuple

# A number counts as a step only where the name says so. Those in model-00001-of-00003 and rank-2 do not.
_NUMBER = r"[-_=. ]?([0-9]{1,18})(?![0-9]|\.[0-9]|[-_]of[-_])"
_STEP_PATTERNS = [
    re.compile(rf"(?<![a-z])(?:{words}){_NUMBER}", re.IGNORECASE)
    for words in ("(?:global_?)?steps?|iter(?:ation)?s?|updates?", "checkpoint|ckpt|chkpt|snapshot", "epochs?")
]
_ONLY_A_NUMBER = re.compile(r"([0-9]{1,18})")
_DIGITS = re.compile("[0-9]+")
_LOG = re.compile(r"\.(log|out|err|jsonl|csv|tsv|wandb)$|tfevents|(^|[-_./])logs?([-_.][^/]*)?\.txt$", re.IGNORECASE)
_WEIGHTS = re.compile(
    r"\.(pth?|ckpt|bin|safetensors|np[yz]|pkl|pickle|h5|hdf5|keras|msgpack|distcp|joblib|onnx|tar|data-[0-9of-]+)$",
    re.IGNORECASE,
)


class Step(NamedTuple):
    """The files of one step are saved together: `out/checkpoint-20/`, or `model-step20.pt` and `optim-step20.pt`."""

    folder: str
    number: int


@lru_cache(maxsize=4096)
def step_number(name: str) -> int | None:
    """Of one file's or folder's name."""
    for pattern in _STEP_PATTERNS:
        if found := pattern.search(name):
            return int(found[1])
    return int(name) if _ONLY_A_NUMBER.fullmatch(name) else None


def step_of(path: str) -> Step | None:
    """By the outermost name in the path that has a step."""
    folder, _, name = path.rpartition("/")
    if step := _step_of_folder(folder) if folder else None:
        return step
    number = step_number(name)
    return None if number is None else Step(folder, number)


_step_of_folder = lru_cache(maxsize=4096)(step_of)


def family_of(path: str) -> str:
    """Equal for paths that differ only in their numbers."""
    return _DIGITS.sub("#", path)


@lru_cache(maxsize=2**17)
def is_log(path: str) -> bool:
    """A log only grows, so it is whole at any length and belongs to no save."""
    return bool(_LOG.search(path))


def holds_weights(path: str) -> bool:
    return bool(_WEIGHTS.search(path))


def is_occasional(path: str) -> bool:
    """Whether the program writes it with some saves only, as it does best.pt."""
    return "best" in path.lower()
