"""Puts a worker's stored files back before its program starts."""

import json
import os
import shutil
import threading
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.client import HTTPResponse
from typing import IO, Any

from workloads.backends.agent.config import AgentConfig
from workloads.backends.agent.manifest import (
    DELETED,
    FILE,
    FOLDER,
    LINK,
    Listing,
    Location,
    changed_paths,
    exact_name,
    state_of,
)
from workloads.backends.agent.naming import is_log, step_of
from workloads.backends.agent.portal import Portal, TransferError
from workloads.backends.agent.scanning import state_at
from workloads.backends.agent.transfers import CHUNK, Transfers, in_parallel
from workloads.backends.agent.uploading import SMALL_FILE

RANGE = 64 * 2**20


@dataclass
class StoredFolder:
    """One of a worker's folders, as the portal has it."""

    files: Listing = field(default_factory=dict)
    sources: dict[str, tuple[str, Location]] = field(default_factory=dict)  # each file's run, and its place there
    writers: dict[str, int] = field(default_factory=dict)  # the worker that wrote each file
    own_run: str = ""
    names: set[str] = field(default_factory=set)  # of the checkpoints that these files make up
    rejected: Listing = field(default_factory=dict)  # files of saves that were held back
    yields_to_code: bool = False  # it was written beside other code than this attempt's
    urls: dict[str, str] = field(default_factory=dict)  # presigned, by run and object

    @property
    def own_locations(self) -> dict[str, Location]:
        """A later save can list these objects again. Those of other runs may be deleted with their workloads."""
        return {path: location for path, (run, location) in self.sources.items() if run == self.own_run}


def fetch_manifest(config: AgentConfig, portal: Portal) -> None:
    manifest = portal.call("GET", "restore/", worker=config.worker)
    with open(f"{config.state_dir}/manifest.json", "w") as file:
        file.write(json.dumps(manifest))


def stored_folders(config: AgentConfig) -> defaultdict[str, StoredFolder]:
    """By kind, from the manifest that was fetched when the attempt began."""
    folders = defaultdict[str, StoredFolder](StoredFolder)
    try:
        with open(f"{config.state_dir}/manifest.json") as file:
            manifest = json.load(file)
    except FileNotFoundError:
        return folders
    for entry in manifest["entries"]:
        _add_entry(folders[entry["folder"]], entry)
    for folder in folders.values():
        folder.own_run = manifest["run"]
        folder.urls = manifest["urls"]
    return folders


def _add_entry(folder: StoredFolder, entry: dict[str, Any]) -> None:
    states = {exact_name(record): state_of(record) for record in entry["files"]}
    if entry["is_rejected"]:
        folder.rejected |= states
        return
    folder.files |= states
    folder.names.add(entry["name"])
    folder.yields_to_code = entry["yields_to_code"]
    for record in entry["files"]:
        if "object" in record:
            folder.writers[exact_name(record)] = record["writer"]
            folder.sources[exact_name(record)] = entry["run"], Location(record["object"], record["offset"])


class Restorer:
    def __init__(self, config: AgentConfig, transfers: Transfers, root: str, stored: StoredFolder) -> None:
        self.config = config
        self.transfers = transfers
        self.root = root
        self.stored = stored
        self.writing = threading.Lock()  # threads that make many small files at once only slow one another down

    def restore(self, *, keeps_newer: bool = False) -> None:
        """Safe to call again after a failure: what has arrived is not fetched twice."""
        files = self.stored.files
        present: Listing = {}
        for path in files if os.listdir(self.root) else ():
            with suppress(OSError):
                if state := state_at(f"{self.root}/{path}"):
                    present[path] = state
        wanted = sorted(path for path in changed_paths(files, present) if files[path].kind != DELETED)
        if keeps_newer:
            wanted = [path for path in wanted if path not in present or present[path].modified < files[path].modified]
        for path in wanted:
            if path in present:
                remove(f"{self.root}/{path}")
        folders = {path if files[path].kind == FOLDER else os.path.dirname(path) for path in wanted}
        for folder in sorted(folders):
            os.makedirs(f"{self.root}/{folder}", exist_ok=True)
        self._fetch([path for path in wanted if files[path].kind == FILE])
        for path in wanted:  # links come last, so that nothing is written through one
            if files[path].kind == LINK:
                with suppress(FileExistsError):
                    os.symlink(files[path].link, f"{self.root}/{path}")
        self._date_folders(wanted)

    def _fetch(self, paths: list[str]) -> None:
        files = self.stored.files
        packs: dict[tuple[str, str], list[str]] = defaultdict(list)
        large = []
        for path in paths:
            if not files[path].size:
                self._write(path, b"")
            elif self._take_from_volume(path):
                continue
            elif files[path].size > SMALL_FILE:
                large.append(path)
            else:
                run, location = self.stored.sources[path]
                packs[run, location.object].append(path)
        in_parallel(self._fetch_small, packs.values())
        for path in large:
            self._fetch_large(path)

    def _fetch_small(self, paths: list[str]) -> None:
        """They are all in one object."""
        offsets = {path: self.stored.sources[path][1].offset for path in paths}
        start = min(offsets.values())
        end = max(offset + self.stored.files[path].size for path, offset in offsets.items())

        def unpack(response: HTTPResponse) -> None:
            data = memoryview(response.read())
            if len(data) != end - start:
                raise TransferError("a download broke off")
            with self.writing:
                for path, offset in offsets.items():
                    self._write(path, data[offset - start :][: self.stored.files[path].size])

        self._get(paths[0], start, end - start, unpack)

    def _fetch_large(self, path: str) -> None:
        size, offset = self.stored.files[path].size, self.stored.sources[path][1].offset
        with self._arriving(path) as file:

            def fetch_range(start: int) -> None:
                end = min(start + RANGE, size)

                def write(response: HTTPResponse) -> None:
                    buffer, position = memoryview(bytearray(CHUNK)), start
                    while position < end:
                        count = response.readinto(buffer)
                        if not count:
                            raise TransferError("a download broke off")
                        if os.pwrite(file.fileno(), buffer[:count], position) != count:
                            raise TransferError("the node's disk is full")
                        position += count

                self._get(path, offset + start, end - start, write)

            in_parallel(fetch_range, range(0, size, RANGE))

    def _get(self, path: str, start: int, size: int, read: Any) -> None:
        run, location = self.stored.sources[path]
        url = self.stored.urls.get(f"{run}/{location.object}", "")
        self.transfers.get(url, run, location.object, start, size, read)

    def _take_from_volume(self, path: str) -> bool:
        run, location = self.stored.sources[path]
        source, target = f"{self.config.run_dir}/{location.object}", f"{self.root}/{path}"
        is_mounted = self.config.run_dir and self.root == self.config.checkpoint_dir and run == self.stored.own_run
        if not is_mounted or location.offset:
            return False
        with suppress(OSError):
            kept = state_at(source)
            if step_of(path) and not is_log(path) and kept and kept.version == self.stored.files[path].version:
                os.link(source, target)
                return True
        with self._arriving(path) as file:
            shutil.copyfile(source, file.name)
            file.truncate(self.stored.files[path].size)
        return True

    @contextmanager
    def _arriving(self, path: str) -> Iterator[IO[bytes]]:
        """The file gets its name only once it is whole. Otherwise another try could take it for a newer version."""
        target = f"{self.root}/{path}"
        partial = f"{os.path.dirname(target)}/.turnwell-restoring.tmp"
        try:
            with open(partial, "wb", buffering=0) as file:
                yield file
                self._set_attributes(path, file.fileno())
            os.rename(partial, target)
        finally:
            remove(partial)

    def _write(self, path: str, content: Any) -> None:
        with open(f"{self.root}/{path}", "wb", buffering=len(content) + 2) as file:
            file.write(content)
            file.flush()
            self._set_attributes(path, file.fileno())

    def _set_attributes(self, path: str, descriptor: int) -> None:
        state = self.stored.files[path]
        os.fchmod(descriptor, widened(state.mode) if self.config.widens_modes else state.mode)
        os.utime(descriptor, ns=(state.modified, state.modified))

    def _date_folders(self, paths: Collection[str]) -> None:
        """Scripts pick the newest checkpoint by its folder's own time."""
        newest: dict[str, int] = defaultdict(int)
        for path in paths:
            folder = os.path.dirname(path)
            newest[folder] = max(newest[folder], self.stored.files[path].modified)
        for folder in list(newest):
            modified = newest[folder]
            while folder := os.path.dirname(folder):
                newest[folder] = max(newest[folder], modified)
        for folder, modified in newest.items():
            if folder and modified:
                with suppress(PermissionError):
                    os.utime(f"{self.root}/{folder}", ns=(modified, modified))


def widened(mode: int) -> int:
    """Open to every user of the pod, since the program's user is not known before it starts."""
    return mode | (0o777 if mode & 0o100 else 0o666)


def remove(place: str) -> None:
    if os.path.isdir(place) and not os.path.islink(place):
        shutil.rmtree(place)
    else:
        with suppress(FileNotFoundError, NotADirectoryError):
            os.unlink(place)
