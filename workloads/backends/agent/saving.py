"""Stores one folder: looks for changes, uploads those that are whole, and has the portal record them as one save."""

import os
import secrets
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from workloads.backends.agent.config import CHECKPOINTS, AgentConfig
from workloads.backends.agent.manifest import (
    FILE,
    FOLDER,
    MAX_ENTRIES,
    MAX_FILES,
    MAX_FILES_PER_REQUEST,
    WHOLE_FOLDER,
    Listing,
    Location,
    changed_paths,
    printable,
    to_record,
    top_of,
)
from workloads.backends.agent.naming import holds_weights, is_log, step_of
from workloads.backends.agent.portal import Portal, TransferError
from workloads.backends.agent.renames import RenameWatcher
from workloads.backends.agent.restoring import StoredFolder
from workloads.backends.agent.review import Inodes, ProgramState, Reviewer, Verdict
from workloads.backends.agent.scanning import Scan
from workloads.backends.agent.uploading import Uploader

LOG_INTERVAL = 60.0  # seconds between two saves in which only logs have changed
STUCK_AFTER = 900  # seconds for which a save can look incomplete before its owner is told
_MAX_NAMED = 200  # characters of a path in a message
_MAX_TEXT = 2**19  # characters of paths in one request. JSON can take 12 bytes for one


@dataclass(frozen=True)
class Entry:
    """One worker's copy of a checkpoint, or its outputs."""

    name: str
    files: Listing
    held_back: str = ""  # why it does not come back


class FolderSaver:
    def __init__(
        self, config: AgentConfig, kind: str, uploader: Uploader, scan: Callable[[], Scan], stored: StoredFolder
    ) -> None:
        self.config = config
        self.kind = kind
        self.uploader = uploader
        self.portal: Portal = uploader.transfers.portal
        self.scan = scan
        self.is_outputs = kind != CHECKPOINTS
        self.reviewer = Reviewer(uploader.root, is_outputs=self.is_outputs, holds_back=not config.is_workspace)
        self.renames = None if self.is_outputs else RenameWatcher(uploader.root)
        self.locations = stored.own_locations
        self.stored = stored.files
        # Outputs that came from another workload are stored again, so that they outlast it.
        is_inherited = self.is_outputs and bool(stored.sources.keys() - self.locations.keys())
        self.names = set() if is_inherited else stored.names  # of the entries that the portal has for this run
        self.foreign = {path: worker for path, worker in stored.writers.items() if worker != config.worker}
        self.last_scan = Scan()
        self.has_wasted_uploads = False  # even an empty save lets the portal erase those
        self.saved_at = float("-inf")
        self.settled_at = 0  # by the wall clock, in nanoseconds: up to when every change has been stored
        self.problem = ""  # what cannot be stored, though the store itself works

    def save(self, moment: ProgramState, open_inodes: Callable[[], Inodes]) -> None:
        """Raises TransferError if the store or the portal fails."""
        looked_at = time.time_ns()
        renamed = self.renames.new_names() if self.renames else set()
        scan = self.last_scan = self.scan()
        current = scan.files
        for name in renamed:
            self.reviewer.renamed[name] = {path: state for path, state in current.items() if top_of(path) == name}
        verdict = self.reviewer.review(current, self.stored, moment, open_inodes, self.foreign)
        unstorable = self._hold_unstorable(scan, verdict)
        self.problem = unstorable or (self._stuck(verdict) if moment is ProgramState.RUNNING else "")
        if self._is_worth_saving(verdict, moment):
            self._upload(current, verdict)
            whole, unchangeable = self._whole_listing(scan, verdict, moment)
            is_last_word = moment is not ProgramState.RUNNING and not unstorable
            held = self._held_entries(current, verdict, unchangeable) if is_last_word else []
            self._commit(whole, unchangeable, held, looked_at, moment)
        if not verdict.held_saves:
            self.settled_at = looked_at

    def _hold_unstorable(self, scan: Scan, verdict: Verdict) -> str:
        causes = {path: f"it cannot be read: {cause}" for path, cause in scan.unreadable.items()}
        counts: dict[str, int] = defaultdict(int)
        for path in scan.files if len(scan.files) > MAX_FILES else ():
            name = WHOLE_FOLDER if self.is_outputs else top_of(path)
            counts[name] += 1
            if counts[name] > MAX_FILES:
                causes[path] = f"there are more than {MAX_FILES:,} files with it. Pack them into an archive"
        for path in verdict.changed:
            state = scan.files[path]
            if state.size > self.config.max_file_size:
                causes[path] = f"it is larger than the limit of {self.config.max_file_size:,} bytes for a file"
            elif state.kind == FILE and not _is_readable(f"{self.uploader.root}/{path}"):
                causes[path] = "it cannot be read: permission denied"
        for path, cause in causes.items():
            group = self.reviewer.group_of(path)
            if group in verdict.members:
                verdict.held[group] = cause
        if not causes:
            return ""
        first = min(causes)
        name = printable(first if len(first) <= _MAX_NAMED else f"{first[:_MAX_NAMED]}...")
        return f"{name} is not stored, since {causes[first]}"

    def _stuck(self, verdict: Verdict) -> str:
        for group, reason in verdict.held_saves.items():
            if time.monotonic() - self.reviewer.waiting_since[group] > STUCK_AFTER:
                return f"its changes have looked incomplete for {STUCK_AFTER // 60} minutes, since {reason}"
        return ""

    def _is_worth_saving(self, verdict: Verdict, moment: ProgramState) -> bool:
        if self.stored and not self.names:
            return True
        if moment is not ProgramState.RUNNING:
            return bool(verdict.changed or verdict.deleted)
        ready = verdict.changed - verdict.held_paths
        if not all(map(self.reviewer.only_grows, ready)) or (verdict.deleted and not verdict.held_saves):
            return True
        return bool(ready) and time.monotonic() - self.saved_at > LOG_INTERVAL

    def _upload(self, current: Listing, verdict: Verdict) -> None:
        """A group whose file changes during the upload is held back after all."""
        wanted = {path: current[path] for path in verdict.changed - verdict.held_paths if current[path].kind == FILE}
        for path in wanted.keys() - self.uploader.upload(wanted).keys():
            verdict.held[self.reviewer.group_of(path)] = f"{printable(path)} changed while it was being stored"
            self.has_wasted_uploads = True

    def _whole_listing(self, scan: Scan, verdict: Verdict, moment: ProgramState) -> tuple[Listing, set[str]]:
        """The folder as it is to come back: what is held back stays as it was stored.

        Also returns the entries that stay wholly as they were. They need an inherited file that is no longer on disk.
        """
        current, held = scan.files, verdict.held_paths
        whole = {path: state for path, state in current.items() if path not in held}
        kept = held & self.stored.keys()
        if not self._may_delete(whole, verdict, scan):
            is_over = moment is not ProgramState.RUNNING and not verdict.held
            kept |= {path for path in verdict.deleted if not (is_over and self._is_inherited(path))}
        whole |= {path: self.stored[path] for path in kept}
        tops = {top_of(path) for path in kept & (verdict.changed | verdict.deleted) if self._is_inherited(path)}
        if tops and (self.is_outputs or WHOLE_FOLDER in self.names):
            return self.stored, {WHOLE_FOLDER}
        whole = {path: state for path, state in whole.items() if top_of(path) not in tops}
        whole |= {path: state for path, state in self.stored.items() if top_of(path) in tops}
        return whole, set(map(_entry_name, tops))

    def _is_inherited(self, path: str) -> bool:
        return self.stored[path].kind == FILE and path not in self.locations

    def _may_delete(self, whole: Listing, verdict: Verdict, scan: Scan) -> bool:
        """A program may delete a checkpoint before it writes the next, so the last one goes only for a newer one."""
        if scan.unreadable or not verdict.deleted:
            return False

        def is_state(path: str) -> bool:
            return bool(step_of(path)) or holds_weights(path)

        # A file such as `latest` or `config.json` takes the place of no step.
        needs_state = any(map(is_state, verdict.deleted))

        def newest(files: Listing) -> int:
            counting = (path for path in files if not is_log(path) and (is_state(path) or not needs_state))
            return max((files[path].modified for path in counting), default=0)

        deleted = {path: self.stored[path] for path in verdict.deleted}
        return (self.is_outputs and not verdict.held_saves) or newest(whole) >= newest(deleted)

    def _held_entries(self, current: Listing, verdict: Verdict, unchangeable: set[str]) -> list[Entry]:
        """Once the program has ended, even what looks incomplete is stored. It can be downloaded."""
        reasons = {path: reason for group, reason in verdict.held.items() for path in verdict.members[group]}
        if self.is_outputs:
            files = {path: current[path] for path in reasons if path in verdict.changed}
            return [Entry(WHOLE_FOLDER, current if unchangeable else files, reasons[min(files)])] if files else []
        entries = []
        for name, files in self._by_entry(current).items():
            reason = next((reasons[path] for path in files if path in reasons and path in verdict.changed), "")
            if not reason and name in unchangeable:
                reason = "files of the checkpoint that it started with are gone, and their successors are incomplete"
            if reason:
                entries.append(Entry(name, files, reason))
        return entries

    def _by_entry(self, files: Listing) -> dict[str, Listing]:
        entries: dict[str, Listing] = defaultdict(dict)
        for path, state in files.items():
            entries[top_of(path)][path] = state
        if self.is_outputs or len(entries) > MAX_ENTRIES:
            return {WHOLE_FOLDER: files} if files else {}
        return {
            _entry_name(name): listing
            for name, listing in entries.items()
            if any(state.kind != FOLDER for state in listing.values())
        }

    def _commit(
        self, whole: Listing, unchangeable: set[str], held: list[Entry], looked_at: int, moment: ProgramState
    ) -> None:
        entries = {name: files for name, files in self._by_entry(whole).items() if name not in unchangeable}
        touched = changed_paths(whole, self.stored)
        shrunk = {_entry_name(top_of(path)) for path in self.stored.keys() - whole.keys()}
        changed = [
            Entry(name, files)
            for name, files in entries.items()
            if name not in self.names or name in shrunk or (shrunk and name == WHOLE_FOLDER) or touched & files.keys()
        ]
        removed = sorted(self.names - entries.keys() - unchangeable)
        if not (changed or held or removed or self.has_wasted_uploads):
            return
        located = [(entry, self._locate(entry.files)) for entry in [*changed, *held]]
        keys = self._send_parts(located)
        save = {
            **self.uploader.owner,
            "parts": keys,
            "removed": removed,
            "looked_at": looked_at,
            "is_saved_at_stop": moment in (ProgramState.SAVED, ProgramState.STOPPED),
        }
        self.portal.call("POST", "saves/", save)
        self.locations = {path: place for path, place in self.locations.items() if path in whole}
        for entry, locations in located:
            if not entry.held_back:
                self.locations |= locations
        self.foreign = {path: worker for path, worker in self.foreign.items() if path in whole and path not in touched}
        self.stored, self.names = whole, entries.keys() | (self.names & unchangeable)
        self.saved_at = time.monotonic()
        self.has_wasted_uploads = False
        self.uploader.forget()
        self.reviewer.renamed = {name: files for name, files in self.reviewer.renamed.items() if name in whole}

    def _locate(self, files: Listing) -> dict[str, Location]:
        """Uploads what has no object yet, such as the unchanged files of an inherited checkpoint."""
        unchanged = files.keys() - changed_paths(files, self.stored)
        locations = {path: self.locations[path] for path in unchanged if path in self.locations}
        missing = {path: state for path, state in files.items() if state.kind == FILE and path not in locations}
        locations |= self.uploader.upload(missing)
        if lost := missing.keys() - locations.keys():
            raise TransferError(f"{printable(min(lost))} changed while it was being stored")
        return locations

    def _send_parts(self, located: list[tuple[Entry, dict[str, Location]]]) -> list[str]:
        keys = []
        for parts in _batches(self._parts(located)):
            gone = set(self.portal.call("POST", "parts/", {**self.uploader.owner, "parts": parts})["missing"])
            if gone:  # another worker's save has replaced them
                self.locations = {path: place for path, place in self.locations.items() if place.object not in gone}
                self.uploader.forget()
                raise TransferError("some of its files have to be sent again")
            keys += [part["key"] for part in parts]
        return keys

    def _parts(self, located: list[tuple[Entry, dict[str, Location]]]) -> Iterator[dict[str, Any]]:
        """An entry with very many files becomes several parts, so that no request is large."""
        for entry, locations in located:
            written = [
                path
                for path in changed_paths(entry.files, self.stored)
                if entry.files[path].kind != FOLDER and not is_log(path)
            ]
            facts = {
                "name": entry.name,
                "held_back": entry.held_back,
                "is_complete": self.reviewer.is_renamed(top_of(min(entry.files)), entry.files),
                "has_progress": bool(written),
                "is_rewrite": any(path in self.stored for path in written),
                "written_at": max((entry.files[path].modified for path in written or entry.files), default=0),
            }
            records = []
            for path, state in sorted(entry.files.items()):
                records.append(to_record(path, state, locations.get(path)))
                if path in self.foreign and path in self.stored and self.stored[path].version == state.version:
                    records[-1]["writer"] = self.foreign[path]
            for files in _pages(records):
                yield {**facts, "key": secrets.token_hex(8), "files": files}


def _entry_name(top: str) -> str:
    return printable(top)[:255]


def _is_readable(place: str) -> bool:
    return os.access(place, os.R_OK) or not os.path.exists(place)


def _pages(records: list[dict[str, Any]]) -> Iterator[list[dict[str, Any]]]:
    page: list[dict[str, Any]] = []
    length = 0
    for record in records:
        page.append(record)
        length += _length_of(record)
        if len(page) == MAX_FILES_PER_REQUEST or length > _MAX_TEXT:
            yield page
            page, length = [], 0
    if page:
        yield page


def _batches(parts: Iterator[dict[str, Any]]) -> Iterator[list[dict[str, Any]]]:
    batch: list[dict[str, Any]] = []
    count = length = 0
    for part in parts:
        own_length = sum(map(_length_of, part["files"]))
        if batch and (count + len(part["files"]) > MAX_FILES_PER_REQUEST or length + own_length > _MAX_TEXT):
            yield batch
            batch, count, length = [], 0, 0
        batch.append(part)
        count += len(part["files"])
        length += own_length
    if batch:
        yield batch


def _length_of(record: dict[str, Any]) -> int:
    return sum(len(record.get(field, "")) for field in ("path", "raw_path", "link", "object"))
