"""What a trial runs: Determined's forms of entrypoint, and hyperparameters in a command."""

import json
import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from random import Random
from typing import Any

from turnwell.errors import Invalid, suggest_names
from turnwell.experiments.space import Space

_PLACEHOLDER = r"\{\{ *([\w.-]+) *\}\}"
_TRIAL_CLASS = r"[A-Za-z_][\w.]*:[A-Za-z_][\w.]*"
_TORCH = "python3 -m determined.launch.torch_distributed"


@dataclass(frozen=True)
class Entrypoint:
    command: str | list[str]  # text runs through a shell

    @property
    def text(self) -> str:
        return self.command.strip() if isinstance(self.command, str) else " ".join(self.command)

    @property
    def is_bare_class(self) -> bool:
        return bool(re.fullmatch(_TRIAL_CLASS, self.text))

    @property
    def is_trial_class(self) -> bool:
        return self.is_bare_class or bool(self.launcher and re.search(rf"--trial[ =]+{_TRIAL_CLASS}", self.text))

    @property
    def launcher(self) -> str:
        found = re.search(r"determined\.launch\.(\w+)", self.text)
        return found[1] if found else ""

    def obstacles(self, slots: int, *, has_length: bool) -> Iterator[str]:
        """Why it cannot run without Determined's master."""
        if not self.text:
            yield "Give the command that a trial runs, such as `python train.py`."
        if self.launcher not in ("", "torch_distributed", "tensorflow"):
            yield f"Turnwell cannot run determined.launch.{self.launcher}. Use `{_TORCH}`, or torchrun."
        elif self.launcher == "tensorflow" and slots > 1:
            yield "determined.launch.tensorflow runs here with one slot only. Set slots_per_trial to 1."
        if self.is_bare_class and slots > 1:
            yield (
                "With several slots a bare Trial class needs Horovod, which Turnwell cannot run. "
                f"For PyTorch write `{_TORCH} --trial {self.text}`, or else use one slot."
            )
        if self.is_trial_class and not has_length:
            yield "A Trial class must be told how long to train. Give searcher.max_length, such as {batches: 1000}."

    def check_placeholders(self, space: Space) -> None:
        known = set(_by_name(space.draw(Random(0))))
        for each in space.searched:  # what is inside a choice must be inside every one
            inside = [set(_by_name({each.name: choice})) for choice in each.choices] or [set()]
            known -= set.union(*inside) - set.intersection(*inside)
        for name in re.findall(_PLACEHOLDER, self.text):
            if name not in known:
                raise Invalid.at(
                    "entrypoint", f"{{{{{name}}}}} is not a value of every trial. {suggest_names(name, known)}"
                )

    def argv(self, values: Mapping[str, Any]) -> list[str]:
        """A value is one word, whatever it holds and whatever quotes are around its place."""
        known, quote = _by_name(values), ""
        if self.is_bare_class:
            return ["python3", "-m", "determined.exec.harness", self.text]
        if isinstance(self.command, list):
            return [re.sub(_PLACEHOLDER, lambda found: as_word(known[found[1]]), word) for word in self.command]

        def fill(found: re.Match[str]) -> str:
            nonlocal quote
            if found[1]:
                return quote + shlex.quote(as_word(known[found[1]])) + quote
            if found[0] == quote or (quote == "'" and found[0] == "\\'"):
                quote = ""
            elif not quote and found[0] in "'\"":
                quote = found[0]
            return found[0]

        return ["sh", "-c", re.sub(rf"""{_PLACEHOLDER}|\\[^{{]|['"]""", fill, self.text)]


def as_word(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _by_name(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    known = {prefix + name: value for name, value in values.items()}
    for name, value in values.items():
        known |= _by_name(value, f"{prefix}{name}.") if isinstance(value, dict) else {}
    return known
