"""Finds the signs of a save that was cut short. Wholeness cannot be proved, so a save without such signs passes."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from functools import cached_property
from typing import NamedTuple

from workloads.backends.agent.file_names import TrainingStep, family_of, holds_weights, is_log, is_occasional, step_of
from workloads.backends.agent.formats import is_truncated, is_truncated_json
from workloads.backends.agent.manifest import FILE, FileStates, printable

_MIN_SIZE_RATIO = 0.9  # after an interruption, weights must have this share of their last size
_MAX_CHECKED_FILES = 1000  # of a group, beside its weights. A torn file is among the last that were written


class LooseFiles(NamedTuple):
    """The files that belong to no step: all those of the checkpoint folder, or the weights in one folder of outputs."""

    folder: str = ""


# Files that are accepted or held back together. A path stands for a file that depends on no other.
FileGroup = TrainingStep | LooseFiles | str


def group_of(path: str, *, in_outputs: bool) -> FileGroup:
    step = step_of(path)
    if step:
        return step
    if is_log(path) or (in_outputs and not holds_weights(path)):
        return path
    return LooseFiles(_folder_of(path) if in_outputs else "")


class WholenessCheck:
    """Compares a folder with its last stored state.

    In its methods, `members` are all the paths of one group, and `changed` are those that differ from what is stored.
    A method that returns text says why the group is incomplete, or returns the empty string.
    """

    def __init__(
        self, root: str, *, current: FileStates, stored: FileStates, earlier_writes: Mapping[str, int]
    ) -> None:
        """`earlier_writes` has, for files that were held back and then rewritten, the time of the held version."""
        self.root = root
        self.current = current
        self.stored = stored
        self.earlier_writes = earlier_writes

    def truncated_files(self, changed: Collection[str], *, was_interrupted: bool) -> list[str]:
        """A program may keep an empty file or broken JSON on purpose, so those count only after an interruption."""
        newest_first = sorted(self._saved_files(changed), key=lambda path: -self.current[path].modified)
        checked = [*newest_first[:_MAX_CHECKED_FILES], *filter(holds_weights, newest_first[_MAX_CHECKED_FILES:])]
        return [
            path
            for path in checked
            if (was_interrupted and self._is_emptied_or_broken_json(path)) or is_truncated(f"{self.root}/{path}")
        ]

    def shrunken_weights(self, changed: Collection[str]) -> list[str]:
        """An exception in the middle of a save closes the file, and in some formats even ends it properly."""
        weights = filter(holds_weights, self._saved_files(changed))
        return [path for path in weights if self.current[path].size < _MIN_SIZE_RATIO * self._last_size(path)]

    def families_in(self, step: TrainingStep) -> Counter[str]:
        return Counter({family: count for family, count in self._families_by_step[step].items() if count})

    def missing_step_file(self, step: TrainingStep, *, only_weights: bool) -> str:
        """A step must have every kind of file that the step before it had, unless the program has moved on from it."""
        families = self._families_by_step[step]
        names = {_name_in_folder(step, family) for family in families}
        similar_steps = [
            other
            for other, other_families in self._families_by_step.items()
            if other.folder == step.folder and any(_name_in_folder(other, family) in names for family in other_families)
        ]
        earlier_steps = [other for other in similar_steps if other.number < step.number]
        if not earlier_steps or any(other.number > step.number and other in self._new_steps for other in similar_steps):
            return ""
        previous = max(earlier_steps)
        missing = self._families_by_step[previous] - families
        if not missing:
            return ""
        for path in sorted(self.stored | self.current):
            if family_of(path) in missing and step_of(path) == previous and (holds_weights(path) or not only_weights):
                return f"step {step.number} lacks a file like {printable(path)}"
        return ""

    def missing_loose_file(self, changed: Collection[str], members: Collection[str]) -> str:
        """For a folder such as last/, which the program deletes and writes again."""
        written = self._saved_files(changed)
        if any(path in self.earlier_writes for path in written):
            return ""  # a whole round of saving has passed without the missing file, so the program has dropped it
        folders = {_folder_of(path) for path in written} - {""}
        stored_paths = [path for path in members if path in self.stored and _folder_of(path) in folders]
        expected = Counter(family_of(path) for path in stored_paths if self.stored[path].kind == FILE)
        found = Counter(family_of(path) for path in members if path in self.current)
        missing = expected - found
        gone = [path for path in stored_paths if family_of(path) in missing and path not in self.current]
        return f"{printable(min(gone))} of the last save has not been written again" if gone else ""

    def stale_shard(self, changed: Collection[str], members: Collection[str]) -> str:
        """Of rank-0.pt and rank-1.pt, which were last written together, only one has been written again."""
        rewritten_by_family = {family_of(path): path for path in self._rewritten_files(changed)}
        for path in self._untouched_files(changed, members):
            rewritten = rewritten_by_family.get(family_of(path))
            if not rewritten:
                continue
            last_write = self._last_write_time(rewritten)
            time_between_saves = self.current[rewritten].modified - last_write
            if abs(self.current[path].modified - last_write) * 2 < time_between_saves:
                return _stale_reason(stale=path, rewritten=rewritten)
        return ""

    def stale_file(self, changed: Collection[str], members: Collection[str], *, only_weights: bool) -> str:
        """The last save wrote model.pt and then optimizer.pt, and this one has written only model.pt."""
        rewritten_files = [path for path in self._rewritten_files(changed) if holds_weights(path) or not only_weights]
        if not rewritten_files:
            return ""
        rewritten = max(rewritten_files, key=self._last_write_time)
        # A new file can take the place of an old one, as model_2.pt follows model_1.pt.
        new_families = {family_of(path) for path in changed if path not in self.stored}
        for path in self._untouched_files(changed, members):
            if family_of(path) in new_families or (only_weights and not holds_weights(path)):
                continue
            if self.current[path].modified >= self._last_write_time(rewritten):
                return _stale_reason(stale=path, rewritten=rewritten)
        return ""

    def _is_emptied_or_broken_json(self, path: str) -> bool:
        was_emptied = not self.current[path].size and path in self.stored and self.stored[path].size > 0
        return was_emptied or (path.endswith(".json") and is_truncated_json(f"{self.root}/{path}"))

    def _saved_files(self, paths: Collection[str]) -> list[str]:
        """The paths that are ordinary files and no logs."""
        files = (path for path in paths if path in self.current and self.current[path].kind == FILE)
        return sorted(path for path in files if not is_log(path))

    def _rewritten_files(self, changed: Collection[str]) -> list[str]:
        return [path for path in self._saved_files(changed) if path in self.stored and not is_occasional(path)]

    def _untouched_files(self, changed: Collection[str], members: Collection[str]) -> list[str]:
        return [path for path in self._saved_files(set(members) - set(changed)) if not is_occasional(path)]

    def _last_write_time(self, path: str) -> int:
        return self.earlier_writes.get(path) or self.stored[path].modified

    def _last_size(self, path: str) -> int:
        return self.stored[path].size if path in self.stored else self._smallest_step_sizes.get(family_of(path), 0)

    @cached_property
    def _smallest_step_sizes(self) -> dict[str, int]:
        """By family, the size of the smallest stored file that belongs to a step."""
        sizes: dict[str, int] = {}
        for path, state in self.stored.items():
            if step_of(path):
                family = family_of(path)
                sizes[family] = min(state.size, sizes.get(family, state.size))
        return sizes

    @cached_property
    def _new_steps(self) -> set[TrainingStep | None]:
        return {step_of(path) for path in self.current.keys() - self.stored.keys()}

    @cached_property
    def _families_by_step(self) -> dict[TrainingStep, Counter[str]]:
        """Counts each step's expected files by family. Its other families are listed too, with a count of 0.

        A step that is stored and has since been deleted, in whole or in part, counts as it was stored.
        """
        families: dict[TrainingStep, Counter[str]] = defaultdict(Counter)
        for path, state in (self.stored | self.current).items():
            step = step_of(path)
            if step:
                is_expected = state.kind == FILE and not is_log(path) and not is_occasional(path)
                families[step][family_of(path)] += 1 if is_expected else 0
        return families


def _folder_of(path: str) -> str:
    return path.rpartition("/")[0]


def _name_in_folder(step: TrainingStep, family: str) -> str:
    """The part of a family that lies directly in the step's folder, such as `checkpoint-#`."""
    depth = step.folder.count("/") + 1 if step.folder else 0
    return family.split("/")[depth]


def _stale_reason(*, stale: str, rewritten: str) -> str:
    return f"{printable(rewritten)} was written again, but {printable(stale)} is still from the save before"
