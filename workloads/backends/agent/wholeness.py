"""Finds the signs of a save that was cut short. Wholeness cannot be proved, so a save without such signs passes."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from functools import cached_property
from typing import NamedTuple

from workloads.backends.agent.formats import is_truncated, is_truncated_json
from workloads.backends.agent.manifest import FILE, Listing, printable
from workloads.backends.agent.naming import Step, family_of, holds_weights, is_log, is_occasional, step_of

_LEAST_SHARE = 0.9  # of their last size, that weights must have after an interruption
_MOST_READ = 1000  # files of a group whose format is checked, beside weights. A torn file is among the last written


class Loose(NamedTuple):
    """The files that belong to no step: all those of the checkpoints' folder, or the weights in a folder of outputs."""

    folder: str = ""


# Files that are accepted or held back together. A path stands for a file that depends on no other.
Group = Step | Loose | str


def group_of(path: str, *, in_outputs: bool) -> Group:
    if step := step_of(path):
        return step
    if is_log(path) or (in_outputs and not holds_weights(path)):
        return path
    return Loose(path.rpartition("/")[0] if in_outputs else "")


class WholenessCheck:
    """Compares a folder with its last stored state. Text that a method returns says why a group is incomplete."""

    def __init__(self, root: str, current: Listing, stored: Listing, earlier_writes: Mapping[str, int]) -> None:
        """`earlier_writes` has, for files that were held back and then rewritten, the time of the held version."""
        self.root = root
        self.current = current
        self.stored = stored
        self.earlier_writes = earlier_writes

    def truncated_files(self, changed: Collection[str], *, was_interrupted: bool) -> list[str]:
        """A program may keep an empty file or broken JSON on purpose, so those count only after an interruption."""
        files = sorted(self._saved_files(changed), key=lambda path: -self.current[path].modified)
        truncated = []
        for path in [*files[:_MOST_READ], *filter(holds_weights, files[_MOST_READ:])]:
            place = f"{self.root}/{path}"
            was_emptied = not self.current[path].size and path in self.stored and self.stored[path].size > 0
            is_suspect = was_interrupted and (was_emptied or (path.endswith(".json") and is_truncated_json(place)))
            if is_suspect or is_truncated(place):
                truncated.append(path)
        return truncated

    def shrunken_weights(self, changed: Collection[str]) -> list[str]:
        """An exception in the middle of a save closes the file, and in some formats even ends it properly."""
        weights = filter(holds_weights, self._saved_files(changed))
        return [path for path in weights if self.current[path].size < _LEAST_SHARE * self._last_size(path)]

    def families_in(self, step: Step) -> Counter[str]:
        return +self._families_by_step[step]

    def missing_step_file(self, step: Step, *, only_weights: bool) -> str:
        """A step must have every kind of file that the step before it had, unless the program has moved on from it."""
        own = self._families_by_step[step]
        tops = {_top_in(step, family) for family in own}
        alike = [
            other
            for other, families in self._families_by_step.items()
            if other.folder == step.folder and any(_top_in(other, family) in tops for family in families)
        ]
        earlier = [other for other in alike if other.number < step.number]
        if not earlier or any(other > step and other in self._new_steps for other in alike):
            return ""
        previous = max(earlier)
        missing = self._families_by_step[previous] - own
        for path in sorted(self.stored | self.current) if missing else ():
            if family_of(path) in missing and step_of(path) == previous and (holds_weights(path) or not only_weights):
                return f"step {step.number} lacks a file like {printable(path)}"
        return ""

    def missing_loose_file(self, changed: Collection[str], members: Collection[str]) -> str:
        """For a folder such as last/, which the program deletes and writes again."""
        written = self._saved_files(changed)
        if any(path in self.earlier_writes for path in written):
            return ""  # a whole round of saving has passed without it, so the program has dropped it
        folders = {path.rpartition("/")[0] for path in written} - {""}
        before = [path for path in members if path in self.stored and path.rpartition("/")[0] in folders]
        expected = Counter(family_of(path) for path in before if self.stored[path].kind == FILE)
        found = Counter(family_of(path) for path in members if path in self.current)
        missing = expected - found
        gone = [path for path in before if family_of(path) in missing and path not in self.current]
        return f"{printable(min(gone))} of the last save has not been written again" if gone else ""

    def stale_shard(self, changed: Collection[str], members: Collection[str]) -> str:
        """Of rank-0.pt and rank-1.pt, which were last written together, only one has been written again."""
        rewrites = {family_of(path): path for path in self._rewrites(changed)}
        for path in self._untouched(changed, members):
            if rewritten := rewrites.get(family_of(path)):
                before = self._last_write(rewritten)
                if abs(self.current[path].modified - before) * 2 < self.current[rewritten].modified - before:
                    return _stale(path, rewritten)
        return ""

    def stale_file(self, changed: Collection[str], members: Collection[str], *, only_weights: bool) -> str:
        """The last save wrote model.pt and then optimizer.pt. This one has written only model.pt."""
        rewrites = [path for path in self._rewrites(changed) if holds_weights(path) or not only_weights]
        if not rewrites:
            return ""
        rewritten = max(rewrites, key=self._last_write)
        renewed = {family_of(path) for path in changed if path not in self.stored}  # as model_2.pt follows model_1.pt
        for path in self._untouched(changed, members):
            if family_of(path) in renewed:
                continue
            if self.current[path].modified >= self._last_write(rewritten) and (holds_weights(path) or not only_weights):
                return _stale(path, rewritten)
        return ""

    def _saved_files(self, paths: Collection[str]) -> list[str]:
        files = (path for path in paths if path in self.current and self.current[path].kind == FILE)
        return sorted(path for path in files if not is_log(path))

    def _rewrites(self, changed: Collection[str]) -> list[str]:
        files = self._saved_files(changed)
        return [path for path in files if path in self.stored and not is_occasional(path)]

    def _untouched(self, changed: Collection[str], members: Collection[str]) -> list[str]:
        return [path for path in self._saved_files(set(members) - set(changed)) if not is_occasional(path)]

    def _last_write(self, path: str) -> int:
        return self.earlier_writes.get(path) or self.stored[path].modified

    def _last_size(self, path: str) -> int:
        return self.stored[path].size if path in self.stored else self._least_step_sizes.get(family_of(path), 0)

    @cached_property
    def _least_step_sizes(self) -> dict[str, int]:
        sizes = [(state.size, family_of(path)) for path, state in self.stored.items() if step_of(path)]
        return {family: size for size, family in sorted(sizes, reverse=True)}

    @cached_property
    def _new_steps(self) -> set[Step | None]:
        return {step_of(path) for path in self.current.keys() - self.stored.keys()}

    @cached_property
    def _families_by_step(self) -> dict[Step, Counter[str]]:
        """A step that is stored and has since been deleted, in whole or in part, counts as it was stored."""
        families: dict[Step, Counter[str]] = defaultdict(Counter)
        for path, state in (self.stored | self.current).items():
            step = step_of(path)
            if step:
                is_expected = state.kind == FILE and not is_log(path) and not is_occasional(path)
                families[step][family_of(path)] += int(is_expected)
        return families


def _top_in(step: Step, family: str) -> str:
    depth = step.folder.count("/") + 1 if step.folder else 0
    return family.split("/")[depth]


def _stale(path: str, rewritten: str) -> str:
    return f"{printable(rewritten)} was written again, but {printable(path)} is still from the save before"
