"""Decides which of a folder's changes can be stored now, and which are held back because they look half written."""

import math
import os
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from workloads.backends.agent.file_names import TrainingStep, family_of, holds_weights, is_log, step_of
from workloads.backends.agent.manifest import FILE, FileState, FileStates, changed_paths, printable, top_name
from workloads.backends.agent.wholeness import FileGroup, LooseFiles, WholenessCheck, group_of

QUIET_SECONDS = 3.0  # after so long without a change, the program is taken to have finished a save
MAX_WAIT_SECONDS = 60.0  # after so long without going quiet, loose files are taken between two writes
_CLOCK_TICK_NS = 10**7  # a file's time can lag behind the clock by this much

Inodes = Collection[tuple[int, int]]  # each is a device and an inode


class ProgramState(Enum):
    RUNNING = auto()
    STOPPED_BETWEEN_SAVES = auto()  # it got SIGTERM with no save under way, and exited in time
    STOPPED_DURING_SAVE = auto()  # it got SIGTERM during a save, and exited in time
    ENDED = auto()  # it has ended in any other way, which may have been in the middle of a save


@dataclass
class FolderChanges:
    """How a folder differs from what is stored, and which of those changes are held back."""

    changed: set[str]
    deleted: set[str]
    members: dict[FileGroup, list[str]]  # the paths of each group that has changed, both current and stored
    held: dict[FileGroup, str] = field(default_factory=dict)  # why each group is held back

    @property
    def held_saves(self) -> dict[FileGroup, str]:
        """`held` without the single files, for which nothing else has to wait."""
        return {group: reason for group, reason in self.held.items() if not isinstance(group, str)}

    @property
    def held_paths(self) -> set[str]:
        return {path for group in self.held for path in self.members[group]}


class _Change(NamedTuple):
    state: FileState | None  # None for a deleted path
    since: float


class _PartialStep(NamedTuple):
    """A step as it was when it was found to lack files."""

    families: Counter[str]
    files: FileStates


class Reviewer:
    """Remembers from one scan to the next when each file changed. Times in seconds are by the monotonic clock."""

    def __init__(self, root: str, *, is_outputs: bool, holds_back: bool = True) -> None:
        self.root = root
        self.is_outputs = is_outputs
        self.holds_back = holds_back
        self.last_changes: dict[str, _Change] = {}  # for each path that differs from what is stored
        self.waiting_since: dict[FileGroup, float] = {}
        self.open_since: dict[str, float] = {}
        self.write_began_at: dict[str, float] = {}  # when the program began its latest write of each changed path
        self.kept_open: set[str] = set()  # loose files that are open from one save to the next, and belong to none
        self.signalled_at_ns = 0  # by the wall clock, as files' times are
        self.held_write_times: dict[str, int] = {}  # the files' times in a save that went quiet and was held back
        self.abandoned: FileStates = {}  # new files that were closed half written, and hold up no others
        self.partial_steps: dict[TrainingStep, _PartialStep] = {}
        self.renamed: dict[str, FileStates] = {}  # top-level entries, as they were when they lost their .tmp

    def review(
        self,
        current: FileStates,
        stored: FileStates,
        program_state: ProgramState,
        open_inodes: Callable[[], Inodes],
        foreign_paths: Collection[str] = (),
    ) -> FolderChanges:
        """`foreign_paths` are the restored files that other workers wrote. This one is not expected to write them."""
        now = time.monotonic()
        changed = changed_paths(current, stored)
        deleted = stored.keys() - current.keys()
        self._track_changes(current, changed | deleted, now)
        self._track_open_files(current, changed, open_inodes, now)
        self._find_kept_open(changed, now)
        if program_state is ProgramState.RUNNING:
            self.kept_open &= self.open_since.keys()
        groups = {self.group_of(path) for path in changed}
        self.waiting_since = {group: self.waiting_since.get(group, now) for group in groups}
        changes = FolderChanges(changed, deleted, self._members_of(groups, current, stored))
        if not self.holds_back:
            return changes

        untouched_foreign = set(foreign_paths) - changed
        check = WholenessCheck(
            self.root,
            current=_without(current, untouched_foreign),
            stored=_without(stored, untouched_foreign),
            earlier_writes={path: at for path, at in self.held_write_times.items() if current[path].modified != at},
        )
        for group, paths in changes.members.items():
            written = [path for path in paths if path in changed and not is_log(path)]
            reason = self._reason_to_hold(group, members=paths, written=written, check=check, state=program_state)
            if reason:
                changes.held[group] = reason
        self._hold_pointers(changes, current)
        return changes

    def group_of(self, path: str) -> FileGroup:
        if path in self.abandoned or path in self.kept_open:
            return path
        return group_of(path, in_outputs=self.is_outputs)

    def only_grows(self, path: str) -> bool:
        return is_log(path) or path in self.kept_open

    def is_renamed(self, name: str, current: FileStates) -> bool:
        """Whether a top-level entry has lost its .tmp, and has not changed since."""
        files = self.renamed.get(name, {})
        return bool(files) and all(current.get(path) == state for path, state in files.items())

    def record_signal(self) -> None:
        """Is called just before the program gets SIGTERM."""
        self.signalled_at_ns = time.time_ns() - _CLOCK_TICK_NS

    def is_save_in_progress(self) -> bool:
        quiet_since = time.monotonic() - QUIET_SECONDS
        for path, change in list(self.last_changes.items()):  # a copy, since the saver's thread may be reviewing
            is_being_written = change.since > quiet_since or (path in self.open_since and holds_weights(path))
            if is_being_written and not self.only_grows(path):
                return True
        return False

    def _members_of(
        self, groups: set[FileGroup], current: FileStates, stored: FileStates
    ) -> dict[FileGroup, list[str]]:
        members: dict[FileGroup, list[str]] = defaultdict(list)
        if groups:
            for path in current.keys() | stored.keys():
                group = self.group_of(path)
                if group in groups:
                    members[group].append(path)
        return members

    def _track_changes(self, current: FileStates, paths: set[str], now: float) -> None:
        """`paths` are those that differ from what is stored. What was remembered of any other is forgotten."""
        previous_changes = self.last_changes
        self.last_changes = {}
        for path in paths:
            state = current.get(path)
            previous = previous_changes.get(path, _Change(None, -math.inf))
            is_same = path in previous_changes and previous.state == state
            self.last_changes[path] = previous if is_same else _Change(state, now)
            if previous.state != state and now - previous.since >= QUIET_SECONDS and path not in self.open_since:
                self.write_began_at[path] = now
        self.write_began_at = {path: at for path, at in self.write_began_at.items() if path in paths}
        self.abandoned = {path: state for path, state in self.abandoned.items() if current.get(path) == state}
        existing = paths & current.keys()
        self.held_write_times = {path: at for path, at in self.held_write_times.items() if path in existing}
        if not self.partial_steps:
            return
        for path in existing:
            step = step_of(path)
            if step is None or step not in self.partial_steps or is_log(path):
                continue
            if self.partial_steps[step].files.get(path) != current[path]:
                del self.partial_steps[step]  # its save had only paused

    def _track_open_files(
        self, current: FileStates, changed: set[str], open_inodes: Callable[[], Inodes], now: float
    ) -> None:
        watched = [path for path in changed | self.kept_open if path in current and not is_log(path)]
        inodes = open_inodes() if watched and self.holds_back else ()
        if not inodes:
            self.open_since = {}
            return
        self.open_since = {
            path: self.open_since.get(path, now)
            for path in watched
            if current[path].kind == FILE and _inode_of(f"{self.root}/{path}") in inodes
        }

    def _find_kept_open(self, changed: set[str], now: float) -> None:
        """A loose file that was open well before other weights were written, and still is, is no part of their save."""
        for path in self.open_since.keys() - self.kept_open:
            group = self.group_of(path)
            if not isinstance(group, LooseFiles):
                continue
            for other in filter(holds_weights, changed - self.open_since.keys()):
                began_later = self.write_began_at.get(other, 0) > self.open_since[path] + QUIET_SECONDS
                is_finished = now - self.last_changes[other].since >= QUIET_SECONDS
                if (
                    began_later
                    and is_finished
                    and self.group_of(other) == group
                    and family_of(other) != family_of(path)
                ):
                    self.kept_open.add(path)

    def _reason_to_hold(
        self, group: FileGroup, *, members: list[str], written: list[str], check: WholenessCheck, state: ProgramState
    ) -> str:
        """Why the group looks incomplete, or else the empty string. `written` are its changed files, without logs."""
        if isinstance(group, str):
            return _truncation_reason(check.truncated_files(written, was_interrupted=group.endswith(".json")))
        # By a rename the program vouches for what it has written, but not for the loose files beside that.
        is_renamed = bool(written) and all(self.is_renamed(name, check.current) for name in set(map(top_name, written)))
        if not is_renamed:
            reason = self._unfinished_write(group, members=members, written=written, check=check, state=state)
            if reason:
                return reason
        if isinstance(group, TrainingStep):
            return "" if is_renamed else self._missing_step_file(group, written, check, state)
        reason = "" if is_renamed else check.missing_loose_file(written, members)
        reason = reason or check.stale_shard(written, members)
        if not reason and state is not ProgramState.STOPPED_BETWEEN_SAVES:
            reason = check.stale_file(written, members, only_weights=self.is_outputs or is_renamed)
        if reason:
            for path in written:
                self.held_write_times.setdefault(path, check.current[path].modified)
        return reason

    def _unfinished_write(
        self, group: FileGroup, *, members: list[str], written: list[str], check: WholenessCheck, state: ProgramState
    ) -> str:
        """Finds a file that is still being written, or whose writing was interrupted."""
        is_running = state is ProgramState.RUNNING
        if is_running and not self._is_quiet(group, members):
            return "it is still being written"
        open_path = self._first_open_file(group, written)
        if open_path:
            return f"{printable(open_path)} is still open for writing"
        truncated = check.truncated_files(written, was_interrupted=not is_running)
        if truncated:
            if is_running and isinstance(group, LooseFiles):
                self.abandoned |= {path: check.current[path] for path in truncated if path not in check.stored}
            return _truncation_reason(truncated)
        if state in (ProgramState.STOPPED_DURING_SAVE, ProgramState.ENDED):
            shrunken = check.shrunken_weights(written)
            if shrunken:
                return f"{printable(shrunken[0])} is much smaller than in the save before"
        return ""

    def _missing_step_file(
        self, step: TrainingStep, written: list[str], check: WholenessCheck, state: ProgramState
    ) -> str:
        current = check.current
        if self.is_outputs and not any(holds_weights(path) and step_of(path) for path in current):
            return ""  # results/1/ and results/2/ need not be alike
        # A save that is made on the signal often leaves out such things as an evaluation.
        is_made_on_signal = state is ProgramState.STOPPED_BETWEEN_SAVES and all(
            current[path].modified >= self.signalled_at_ns for path in written if current[path].kind == FILE
        )
        reason = check.missing_step_file(step, only_weights=is_made_on_signal)
        families = check.families_in(step)
        # Two steps that were left with the same files show that the program now writes no more than those.
        if any(other != step and partial.families == families for other, partial in self.partial_steps.items()):
            return ""
        if reason and state is ProgramState.RUNNING:
            self.partial_steps[step] = _PartialStep(families, {path: current[path] for path in written})
        return reason

    def _is_quiet(self, group: FileGroup, members: list[str]) -> bool:
        now = time.monotonic()
        times = [self.last_changes[path].since for path in members if path in self.last_changes and not is_log(path)]
        if now - max(times, default=0) >= QUIET_SECONDS:
            return True
        return isinstance(group, LooseFiles) and now - self.waiting_since[group] >= MAX_WAIT_SECONDS

    def _first_open_file(self, group: FileGroup, written: list[str]) -> str:
        """A loose file that holds no weights and is open all the time, such as a database, is stored as logs are."""
        for path in sorted(self.open_since.keys() & written):
            was_opened_lately = time.monotonic() - self.open_since[path] < MAX_WAIT_SECONDS
            if isinstance(group, TrainingStep) or holds_weights(path) or was_opened_lately:
                return path
        return ""

    def _hold_pointers(self, changes: FolderChanges, current: FileStates) -> None:
        """A loose file such as `latest` may name a step that is held back, if it was written after that step began."""
        held_steps = [group for group in changes.held if isinstance(group, TrainingStep)]
        loose = LooseFiles()
        if self.is_outputs or not held_steps or loose not in changes.members or loose in changes.held:
            return
        step_numbers = {str(step.number) for step in held_steps}
        step_names: set[str] = set()
        for step in held_steps:
            step_names.update(top_name(path.removeprefix(f"{step.folder}/")) for path in changes.members[step])
        for path in changes.changed.intersection(changes.members[loose]):
            target = _read_pointer(f"{self.root}/{path}", current[path])
            if target in step_numbers or step_names.intersection(target.split("/")):
                changes.held[loose] = f"{printable(path)} points to a step that is incomplete"


def _truncation_reason(paths: list[str]) -> str:
    return f"{printable(paths[0])} is cut short" if paths else ""


def _without(files: FileStates, paths: set[str]) -> FileStates:
    return {path: state for path, state in files.items() if path not in paths} if paths else files


def _inode_of(full_path: str) -> tuple[int, int] | None:
    try:
        file_stat = os.lstat(full_path)
    except OSError:
        return None
    return file_stat.st_dev, file_stat.st_ino


def _read_pointer(full_path: str, state: FileState) -> str:
    """A link's target, or the text of a very small file."""
    if state.kind != FILE or state.size > 1000:
        return state.link
    try:
        with open(full_path, errors="replace") as file:
            return file.read().strip()
    except OSError:
        return ""
