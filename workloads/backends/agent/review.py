"""Decides which of a folder's changes can be stored now, and which are held back."""

import os
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from enum import Enum, auto

from workloads.backends.agent.manifest import FILE, FileState, Listing, changed_paths, printable, top_of
from workloads.backends.agent.naming import Step, family_of, holds_weights, is_log, step_of
from workloads.backends.agent.wholeness import Group, Loose, WholenessCheck, group_of

QUIET_SECONDS = 3.0  # seconds without a change, after which the program is taken to have finished a save
RESTLESS = 60.0  # after so long without a quiet spell, loose files are taken between two writes
_CLOCK_TICK = 10**7  # nanoseconds by which a file's time can lag behind the clock

Inodes = Collection[tuple[int, int]]


class ProgramState(Enum):
    RUNNING = auto()
    SAVED = auto()  # the program had no save under way, got SIGTERM, and exited in time
    STOPPED = auto()  # it got SIGTERM during a save, and exited in time
    ENDED = auto()  # it has ended in any other way, which may have been in the middle of a save


@dataclass
class Verdict:
    changed: set[str]
    deleted: set[str]
    members: dict[Group, list[str]]  # of the groups that have changed, as they are and as they were stored
    held: dict[Group, str] = field(default_factory=dict)  # why each is held back

    @property
    def held_saves(self) -> dict[Group, str]:
        """Without the single files, on which nothing else waits."""
        return {group: reason for group, reason in self.held.items() if not isinstance(group, str)}

    @property
    def held_paths(self) -> set[str]:
        return {path for group in self.held for path in self.members[group]}


class Reviewer:
    """Remembers from one look to the next when each file changed."""

    def __init__(self, root: str, *, is_outputs: bool, holds_back: bool = True) -> None:
        self.root = root
        self.is_outputs = is_outputs
        self.holds_back = holds_back
        self.seen: dict[str, tuple[FileState | None, float]] = {}  # each changed path's state, and since when
        self.waiting_since: dict[Group, float] = {}
        self.open_since: dict[str, float] = {}
        self.begun_at: dict[str, float] = {}  # when the program began its latest write of each changed path
        self.kept_open: set[str] = set()  # loose files that are open from one save to the next, and belong to none
        self.signalled_at = 0  # by the wall clock, in nanoseconds
        self.quiet_writes: dict[str, int] = {}  # when each file of a quiet save that was held back was written
        self.abandoned: Listing = {}  # new files that were closed half written, and hold up no others
        self.lacking_steps: dict[Step, tuple[Counter[str], Listing]] = {}  # as each was when it was found wanting
        self.renamed: dict[str, Listing] = {}  # entries as they were when they lost their .tmp

    def review(
        self,
        current: Listing,
        stored: Listing,
        moment: ProgramState,
        open_inodes: Callable[[], Inodes],
        foreign: Collection[str] = (),
    ) -> Verdict:
        """`foreign` names the restored files that other workers wrote. This one is not expected to write them."""
        now = time.monotonic()
        changed, deleted = changed_paths(current, stored), stored.keys() - current.keys()
        self._note_changes(current, changed | deleted, now)
        self._note_open_files(current, changed, open_inodes, now)
        if moment is ProgramState.RUNNING:
            self.kept_open &= self.open_since.keys()
        groups = {self.group_of(path) for path in changed}
        members: dict[Group, list[str]] = defaultdict(list)
        for path in current.keys() | stored.keys() if groups else ():
            group = self.group_of(path)
            if group in groups:
                members[group].append(path)
        self.waiting_since = {group: self.waiting_since.get(group, now) for group in groups}
        verdict = Verdict(changed, deleted, members)
        rewritten = {path: written for path, written in self.quiet_writes.items() if current[path].modified != written}
        others = set(foreign) - changed
        check = WholenessCheck(self.root, _without(current, others), _without(stored, others), rewritten)
        for group, paths in members.items() if self.holds_back else ():
            if reason := self._objection(group, paths, verdict, check, moment):
                verdict.held[group] = reason
        self._hold_pointers(verdict, current)
        return verdict

    def group_of(self, path: str) -> Group:
        is_apart = path in self.abandoned or path in self.kept_open
        return path if is_apart else group_of(path, in_outputs=self.is_outputs)

    def only_grows(self, path: str) -> bool:
        return is_log(path) or path in self.kept_open

    def is_renamed(self, name: str, current: Listing) -> bool:
        files = self.renamed.get(name, {})
        return bool(files) and all(current.get(path) == state for path, state in files.items())

    def note_signal(self) -> bool:
        """For the moment before the program gets SIGTERM. Returns whether it is in the middle of a save."""
        self.signalled_at = time.time_ns() - _CLOCK_TICK
        recent = time.monotonic() - QUIET_SECONDS
        return any(
            (since > recent or (path in self.open_since and holds_weights(path))) and not self.only_grows(path)
            for path, (_, since) in list(self.seen.items())
        )

    def _note_changes(self, current: Listing, paths: set[str], now: float) -> None:
        before, self.seen = self.seen, {}
        for path in paths:
            state = current.get(path)
            last_state, since = before.get(path, (None, float("-inf")))
            self.seen[path] = before[path] if path in before and last_state == state else (state, now)
            if last_state != state and now - since >= QUIET_SECONDS and path not in self.open_since:
                self.begun_at[path] = now
        self.begun_at = {path: at for path, at in self.begun_at.items() if path in paths}
        self.abandoned = {path: state for path, state in self.abandoned.items() if current.get(path) == state}
        for path in paths & current.keys() if self.lacking_steps else ():
            step = step_of(path)
            if (
                step in self.lacking_steps
                and not is_log(path)
                and self.lacking_steps[step][1].get(path) != current[path]
            ):
                del self.lacking_steps[step]  # its save had only paused
        self.quiet_writes = {path: at for path, at in self.quiet_writes.items() if path in paths and path in current}

    def _note_open_files(
        self, current: Listing, changed: set[str], open_inodes: Callable[[], Inodes], now: float
    ) -> None:
        """A file that was open well before other weights were written, and still is, is no part of their save."""
        watched = [path for path in changed | self.kept_open if path in current and not is_log(path)]
        inodes = open_inodes() if watched and self.holds_back else ()
        self.open_since = {
            path: self.open_since.get(path, now)
            for path in (watched if inodes else ())
            if current[path].kind == FILE and _inode(f"{self.root}/{path}") in inodes
        }
        for path in self.open_since.keys() - self.kept_open:
            group = self.group_of(path)
            for other in filter(holds_weights, changed - self.open_since.keys()) if isinstance(group, Loose) else ():
                is_later = self.begun_at.get(other, 0) > self.open_since[path] + QUIET_SECONDS
                is_finished = now - self.seen[other][1] >= QUIET_SECONDS
                if is_later and is_finished and self.group_of(other) == group and family_of(other) != family_of(path):
                    self.kept_open.add(path)

    def _objection(
        self, group: Group, paths: list[str], verdict: Verdict, check: WholenessCheck, moment: ProgramState
    ) -> str:
        current = check.current
        changed = [path for path in paths if path in verdict.changed and not is_log(path)]
        if isinstance(group, str):
            return _cut_short(check.truncated_files(changed, was_interrupted=group.endswith(".json")))
        is_renamed = bool(changed) and all(self.is_renamed(name, current) for name in set(map(top_of, changed)))
        if not is_renamed:
            if moment is ProgramState.RUNNING and not self._is_quiet(group, paths):
                return "it is still being written"
            if open_path := self._open_file(group, changed):
                return f"{printable(open_path)} is still open for writing"
            if truncated := check.truncated_files(changed, was_interrupted=moment is not ProgramState.RUNNING):
                if moment is ProgramState.RUNNING and isinstance(group, Loose):
                    self.abandoned |= {path: current[path] for path in truncated if path not in check.stored}
                return _cut_short(truncated)
            if moment in (ProgramState.STOPPED, ProgramState.ENDED) and (shrunken := check.shrunken_weights(changed)):
                return f"{printable(shrunken[0])} is much smaller than in the save before"
        if isinstance(group, Step):
            return "" if is_renamed else self._missing_step_file(group, changed, check, moment)
        reason = "" if is_renamed else check.missing_loose_file(changed, paths)
        reason = reason or check.stale_shard(changed, paths)
        if not reason and moment is not ProgramState.SAVED:
            reason = check.stale_file(changed, paths, only_weights=self.is_outputs or is_renamed)
        if reason:
            for path in changed:
                self.quiet_writes.setdefault(path, current[path].modified)
        return reason

    def _missing_step_file(self, step: Step, changed: list[str], check: WholenessCheck, moment: ProgramState) -> str:
        """Two steps that were left with the same files show that the program now writes no more than those."""
        if self.is_outputs and not any(holds_weights(path) and step_of(path) for path in check.current):
            return ""  # results/1/ and results/2/ need not be alike
        # A save that is made on the signal often leaves out such things as an evaluation.
        is_on_signal = moment is ProgramState.SAVED and all(
            check.current[path].modified >= self.signalled_at for path in changed if check.current[path].kind == FILE
        )
        reason, families = check.missing_step_file(step, only_weights=is_on_signal), check.families_in(step)
        if any(other != step and left == families for other, (left, _) in self.lacking_steps.items()):
            return ""
        if reason and moment is ProgramState.RUNNING:
            self.lacking_steps[step] = families, {path: check.current[path] for path in changed}
        return reason

    def _is_quiet(self, group: Group, paths: list[str]) -> bool:
        now = time.monotonic()
        changes = [self.seen[path][1] for path in paths if path in self.seen and not is_log(path)]
        if now - max(changes, default=0) >= QUIET_SECONDS:
            return True
        return isinstance(group, Loose) and now - self.waiting_since[group] >= RESTLESS

    def _open_file(self, group: Group, changed: list[str]) -> str:
        """A loose file that holds no weights and is open all the time, such as a database, is like a log."""
        for path in sorted(self.open_since.keys() & changed):
            if isinstance(group, Step) or holds_weights(path) or time.monotonic() - self.open_since[path] < RESTLESS:
                return path
        return ""

    def _hold_pointers(self, verdict: Verdict, current: Listing) -> None:
        """A loose file such as `latest` may name a step that is held back, if it was written after that step began."""
        steps = [group for group in verdict.held if isinstance(group, Step)]
        if self.is_outputs or not steps or Loose() not in verdict.members or Loose() in verdict.held:
            return
        names = {top_of(path.removeprefix(f"{step.folder}/")) for step in steps for path in verdict.members[step]}
        numbers = {str(step.number) for step in steps}
        for path in verdict.changed.intersection(verdict.members[Loose()]):
            target = _pointer_text(f"{self.root}/{path}", current[path])
            if target in numbers or names.intersection(target.split("/")):
                verdict.held[Loose()] = f"{printable(path)} points to a step that is incomplete"


def _cut_short(paths: list[str]) -> str:
    return f"{printable(paths[0])} is cut short" if paths else ""


def _without(files: Listing, paths: set[str]) -> Listing:
    return {path: state for path, state in files.items() if path not in paths} if paths else files


def _inode(place: str) -> tuple[int, int] | None:
    try:
        facts = os.lstat(place)
    except OSError:
        return None
    return facts.st_dev, facts.st_ino


def _pointer_text(place: str, state: FileState) -> str:
    if state.kind != FILE or state.size > 1000:
        return state.link
    try:
        with open(place, errors="replace") as file:
            return file.read().strip()
    except OSError:
        return ""
