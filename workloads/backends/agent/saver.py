"""Stores one folder: scans it for changes, uploads those that are whole, and has the portal record them as one save."""

import math
import os
import secrets
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from workloads.backends.agent.config import CHECKPOINTS, AgentConfig
from workloads.backends.agent.file_names import holds_weights, is_log, step_of
from workloads.backends.agent.manifest import (
    FILE,
    FOLDER,
    MAX_ENTRIES,
    MAX_FILES,
    MAX_FILES_PER_REQUEST,
    WHOLE_FOLDER,
    FileStates,
    Location,
    Record,
    changed_paths,
    printable,
    to_record,
    top_name,
)
from workloads.backends.agent.portal_client import TransferError
from workloads.backends.agent.renames import RenameWatcher
from workloads.backends.agent.restorer import StoredFolder
from workloads.backends.agent.review import FolderChanges, Inodes, ProgramState, Reviewer
from workloads.backends.agent.scanner import Scan
from workloads.backends.agent.uploader import Uploader

LOG_INTERVAL_SECONDS = 60.0  # between two saves in which only logs have changed
STUCK_AFTER_SECONDS = 900  # for so long a save can look incomplete before its owner is told
_MAX_SHOWN_PATH_LENGTH = 200
_MAX_REQUEST_TEXT = 2**19  # characters of paths in one request. JSON can take 12 bytes for one

PartJson = dict[str, Any]  # as the portal's `PartSpec` reads it


@dataclass(frozen=True)
class FolderEntry:
    """One worker's copy of a checkpoint, which is a top-level entry of the checkpoint folder, or all of its outputs."""

    name: str
    files: FileStates
    held_back: str = ""  # why the entry will not be restored


LocatedEntry = tuple[FolderEntry, dict[str, Location]]  # with where each of its files is stored


class FolderSaver:
    """An inherited file is one that was restored from another run. This run has no object for it until it saves it."""

    def __init__(
        self, config: AgentConfig, kind: str, uploader: Uploader, scan: Callable[[], Scan], stored: StoredFolder
    ) -> None:
        self.config = config
        self.kind = kind
        self.uploader = uploader
        self.portal = uploader.transfers.portal
        self.scan = scan
        self.is_outputs = kind != CHECKPOINTS
        self.reviewer = Reviewer(uploader.root, is_outputs=self.is_outputs, holds_back=not config.is_workspace)
        self.rename_watcher = None if self.is_outputs else RenameWatcher(uploader.root)
        self.stored = stored.files
        self.locations = stored.own_locations
        # Outputs that came from another workload are stored again, so that they outlast it.
        has_inherited_outputs = self.is_outputs and bool(stored.sources.keys() - self.locations.keys())
        self.stored_names = set() if has_inherited_outputs else stored.names  # the entries that the portal has
        self.foreign_writers = {path: worker for path, worker in stored.writers.items() if worker != config.worker}
        self.last_scan = Scan()
        self.has_wasted_uploads = False  # even an empty save lets the portal erase those
        self.saved_at = -math.inf
        self.settled_at = 0  # every change up to this time has been stored. In nanoseconds, by the wall clock
        self.problem = ""  # what cannot be stored, though the store itself works

    def save(self, program_state: ProgramState, open_inodes: Callable[[], Inodes]) -> None:
        """Raises TransferError if the store or the portal fails."""
        is_running = program_state is ProgramState.RUNNING
        scanned_at = time.time_ns()
        renamed = self.rename_watcher.read_new_names() if self.rename_watcher else set()
        scan = self.scan()
        self.last_scan = scan
        for name in renamed:
            self.reviewer.renamed[name] = {path: state for path, state in scan.files.items() if top_name(path) == name}
        changes = self.reviewer.review(scan.files, self.stored, program_state, open_inodes, self.foreign_writers)
        unstorable = self._hold_unstorable(scan, changes)
        self.problem = unstorable or (self._stuck_reason(changes) if is_running else "")
        if self._is_worth_saving(changes, is_running=is_running):
            self._upload_changes(scan.files, changes)
            restorable, frozen_names = self._restorable_files(scan, changes, is_running=is_running)
            held_entries = [] if is_running or unstorable else self._held_entries(scan.files, changes, frozen_names)
            self._commit(restorable, frozen_names, held_entries, scanned_at, program_state)
        if not changes.held_saves:
            self.settled_at = scanned_at

    def _hold_unstorable(self, scan: Scan, changes: FolderChanges) -> str:
        """Holds back each group with a file that is unreadable or over a limit, and describes the first such file."""
        causes = {path: f"it cannot be read: {cause}" for path, cause in scan.unreadable.items()}
        if len(scan.files) > MAX_FILES:
            counts: Counter[str] = Counter()
            for path in scan.files:
                name = WHOLE_FOLDER if self.is_outputs else top_name(path)
                counts[name] += 1
                if counts[name] > MAX_FILES:
                    causes[path] = f"there are more than {MAX_FILES:,} files with it. Pack them into an archive"
        for path in changes.changed:
            state = scan.files[path]
            if state.size > self.config.max_file_size:
                causes[path] = f"it is larger than the limit of {self.config.max_file_size:,} bytes for a file"
            elif state.kind == FILE and _is_unreadable(f"{self.uploader.root}/{path}"):
                causes[path] = "it cannot be read: permission denied"
        if not causes:
            return ""
        for path, cause in causes.items():
            group = self.reviewer.group_of(path)
            if group in changes.members:
                changes.held[group] = cause
        first = min(causes)
        shown = first if len(first) <= _MAX_SHOWN_PATH_LENGTH else f"{first[:_MAX_SHOWN_PATH_LENGTH]}..."
        return f"{printable(shown)} is not stored, since {causes[first]}"

    def _stuck_reason(self, changes: FolderChanges) -> str:
        for group, reason in changes.held_saves.items():
            if time.monotonic() - self.reviewer.waiting_since[group] > STUCK_AFTER_SECONDS:
                return f"its changes have looked incomplete for {STUCK_AFTER_SECONDS // 60} minutes, since {reason}"
        return ""

    def _is_worth_saving(self, changes: FolderChanges, *, is_running: bool) -> bool:
        if self.stored and not self.stored_names:  # inherited outputs have yet to be stored again
            return True
        if not is_running:
            return bool(changes.changed or changes.deleted)
        ready = changes.changed - changes.held_paths
        if not all(map(self.reviewer.only_grows, ready)) or (changes.deleted and not changes.held_saves):
            return True
        return bool(ready) and time.monotonic() - self.saved_at > LOG_INTERVAL_SECONDS

    def _upload_changes(self, current: FileStates, changes: FolderChanges) -> None:
        """A group whose file changes during the upload is held back after all."""
        ready = {path: current[path] for path in changes.changed - changes.held_paths if current[path].kind == FILE}
        uploaded = self.uploader.upload(ready)
        for path in ready.keys() - uploaded.keys():
            changes.held[self.reviewer.group_of(path)] = f"{printable(path)} changed while it was being stored"
            self.has_wasted_uploads = True

    def _restorable_files(self, scan: Scan, changes: FolderChanges, *, is_running: bool) -> tuple[FileStates, set[str]]:
        """Returns the folder as it is to be restored, in which what is held back stays as it was stored.

        Also returns the names of the frozen entries, which stay wholly as they were. They would need an inherited file
        that is gone from the disk, and so cannot be saved anew.
        """
        held_paths = changes.held_paths
        files = {path: state for path, state in scan.files.items() if path not in held_paths}
        kept = held_paths & self.stored.keys()
        if not self._may_delete(files, changes, scan):
            is_final = not is_running and not changes.held
            kept |= {path for path in changes.deleted if not (is_final and self._is_inherited(path))}
        files |= {path: self.stored[path] for path in kept}
        gone_from_disk = kept & (changes.changed | changes.deleted)
        frozen_tops = {top_name(path) for path in gone_from_disk if self._is_inherited(path)}
        if frozen_tops and (self.is_outputs or WHOLE_FOLDER in self.stored_names):
            return self.stored, {WHOLE_FOLDER}
        files = {path: state for path, state in files.items() if top_name(path) not in frozen_tops}
        files |= {path: state for path, state in self.stored.items() if top_name(path) in frozen_tops}
        return files, set(map(_entry_name, frozen_tops))

    def _is_inherited(self, path: str) -> bool:
        return self.stored[path].kind == FILE and path not in self.locations

    def _may_delete(self, remaining: FileStates, changes: FolderChanges, scan: Scan) -> bool:
        """A program may delete a checkpoint before it writes the next, so the last one goes only for a newer one."""
        if scan.unreadable or not changes.deleted:
            return False
        if self.is_outputs and not changes.held_saves:
            return True
        # A file such as `latest` or `config.json` cannot take the place of a step.
        only_training_state = any(map(_is_training_state, changes.deleted))

        def newest_time(files: FileStates) -> int:
            paths = [path for path in files if not is_log(path)]
            if only_training_state:
                paths = [path for path in paths if _is_training_state(path)]
            return max((files[path].modified for path in paths), default=0)

        return newest_time(remaining) >= newest_time({path: self.stored[path] for path in changes.deleted})

    def _held_entries(self, current: FileStates, changes: FolderChanges, frozen_names: set[str]) -> list[FolderEntry]:
        """Once the program has ended, even what looks incomplete is stored, so that it can be downloaded."""
        reasons: dict[str, str] = {}  # by changed path
        for group, reason in changes.held.items():
            reasons |= {path: reason for path in changes.members[group] if path in changes.changed}
        if self.is_outputs:
            if not reasons:
                return []
            files = current if frozen_names else {path: current[path] for path in reasons}
            return [FolderEntry(WHOLE_FOLDER, files, held_back=reasons[min(reasons)])]
        entries = []
        for name, files in self._split_by_entry(current).items():
            reason = next((reasons[path] for path in files if path in reasons), "")
            if not reason and name in frozen_names:
                reason = "files of the checkpoint that it started with are gone, and their successors are incomplete"
            if reason:
                entries.append(FolderEntry(name, files, held_back=reason))
        return entries

    def _split_by_entry(self, files: FileStates) -> dict[str, FileStates]:
        """A top-level entry that holds only folders is no checkpoint."""
        by_top: dict[str, FileStates] = defaultdict(dict)
        for path, state in files.items():
            by_top[top_name(path)][path] = state
        if self.is_outputs or len(by_top) > MAX_ENTRIES:
            return {WHOLE_FOLDER: files} if files else {}
        return {
            _entry_name(top): entry_files
            for top, entry_files in by_top.items()
            if any(state.kind != FOLDER for state in entry_files.values())
        }

    def _commit(
        self,
        restorable: FileStates,
        frozen_names: set[str],
        held_entries: list[FolderEntry],
        scanned_at: int,
        program_state: ProgramState,
    ) -> None:
        """Sends the manifests of the entries that have changed, and has the portal record them as one save."""
        entries = {name: files for name, files in self._split_by_entry(restorable).items() if name not in frozen_names}
        written = changed_paths(restorable, self.stored)
        shrunk_names = {_entry_name(top_name(path)) for path in self.stored.keys() - restorable.keys()}
        if shrunk_names:
            shrunk_names.add(WHOLE_FOLDER)
        changed_entries = [
            FolderEntry(name, files)
            for name, files in entries.items()
            if name not in self.stored_names or name in shrunk_names or written & files.keys()
        ]
        removed_names = sorted(self.stored_names - entries.keys() - frozen_names)
        if not (changed_entries or held_entries or removed_names or self.has_wasted_uploads):
            return

        located = [(entry, self._locate(entry.files)) for entry in [*changed_entries, *held_entries]]
        part_keys = self._send_parts(located)
        stopped_in_time = program_state in (ProgramState.STOPPED_BETWEEN_SAVES, ProgramState.STOPPED_DURING_SAVE)
        save = {
            **self.uploader.owner,
            "parts": part_keys,
            "removed": removed_names,
            "looked_at": scanned_at,
            "is_saved_at_stop": stopped_in_time,
        }
        self.portal.call("POST", "saves/", save)

        self.locations = {path: location for path, location in self.locations.items() if path in restorable}
        for entry, locations in located:
            if not entry.held_back:
                self.locations |= locations
        self.foreign_writers = {
            path: worker for path, worker in self.foreign_writers.items() if path in restorable and path not in written
        }
        self.stored = restorable
        self.stored_names = entries.keys() | (self.stored_names & frozen_names)
        self.saved_at = time.monotonic()
        self.has_wasted_uploads = False
        self.uploader.forget()
        self.reviewer.renamed = {name: files for name, files in self.reviewer.renamed.items() if name in restorable}

    def _locate(self, files: FileStates) -> dict[str, Location]:
        """Uploads what has no object yet, such as the unchanged files of an inherited checkpoint."""
        unchanged = files.keys() - changed_paths(files, self.stored)
        locations = {path: self.locations[path] for path in unchanged if path in self.locations}
        missing = {path: state for path, state in files.items() if state.kind == FILE and path not in locations}
        locations |= self.uploader.upload(missing)
        changed_meanwhile = missing.keys() - locations.keys()
        if changed_meanwhile:
            raise TransferError(f"{printable(min(changed_meanwhile))} changed while it was being stored")
        return locations

    def _send_parts(self, located: list[LocatedEntry]) -> list[str]:
        """Returns the parts' keys."""
        keys = []
        for parts in _batch_parts(self._build_parts(located)):
            erased = set(self.portal.call("POST", "parts/", {**self.uploader.owner, "parts": parts})["missing"])
            if erased:  # another worker's save has replaced those objects
                self.locations = {
                    path: location for path, location in self.locations.items() if location.object not in erased
                }
                self.uploader.forget()
                raise TransferError("some of its files have to be sent again")
            keys += [part["key"] for part in parts]
        return keys

    def _build_parts(self, located: list[LocatedEntry]) -> Iterator[PartJson]:
        """An entry with very many files becomes several parts, so that no request is large."""
        for entry, locations in located:
            changed = changed_paths(entry.files, self.stored)
            written = [path for path in changed if entry.files[path].kind != FOLDER and not is_log(path)]
            fields = {
                "name": entry.name,
                "held_back": entry.held_back,
                "is_complete": self.reviewer.is_renamed(top_name(min(entry.files)), entry.files),
                "has_progress": bool(written),
                "is_rewrite": any(path in self.stored for path in written),
                "written_at": max((entry.files[path].modified for path in written or entry.files), default=0),
            }
            records = []
            for path, state in sorted(entry.files.items()):
                record = to_record(path, state, locations.get(path))
                if path in self.foreign_writers and path not in changed:
                    record["writer"] = self.foreign_writers[path]
                records.append(record)
            for page in _paginate(records):
                yield {**fields, "key": secrets.token_hex(8), "files": page}


def _entry_name(top: str) -> str:
    return printable(top)[:255]


def _is_training_state(path: str) -> bool:
    return bool(step_of(path)) or holds_weights(path)


def _is_unreadable(full_path: str) -> bool:
    return not os.access(full_path, os.R_OK) and os.path.exists(full_path)


def _paginate(records: list[Record]) -> Iterator[list[Record]]:
    page: list[Record] = []
    length = 0
    for record in records:
        page.append(record)
        length += _text_length(record)
        if len(page) == MAX_FILES_PER_REQUEST or length > _MAX_REQUEST_TEXT:
            yield page
            page = []
            length = 0
    if page:
        yield page


def _batch_parts(parts: Iterator[PartJson]) -> Iterator[list[PartJson]]:
    batch: list[PartJson] = []
    file_count = 0
    length = 0
    for part in parts:
        part_length = sum(map(_text_length, part["files"]))
        is_full = file_count + len(part["files"]) > MAX_FILES_PER_REQUEST or length + part_length > _MAX_REQUEST_TEXT
        if batch and is_full:
            yield batch
            batch = []
            file_count = 0
            length = 0
        batch.append(part)
        file_count += len(part["files"])
        length += part_length
    if batch:
        yield batch


def _text_length(record: Record) -> int:
    return sum(len(record.get(field, "")) for field in ("path", "raw_path", "link", "object"))
