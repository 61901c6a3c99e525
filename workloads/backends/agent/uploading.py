"""Turns files into stored objects. Many small files travel as a tar, and a large file in parts."""

import os
import secrets
import shutil
import tarfile
import threading
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from workloads.backends.agent.manifest import MAX_FILES_PER_REQUEST, FileState, Listing, Location, top_of
from workloads.backends.agent.naming import is_log, step_of
from workloads.backends.agent.portal import TransferError
from workloads.backends.agent.transfers import CHUNK, Transfers, in_parallel

SMALL_FILE = 4 * 2**20
PACK_SIZE = 16 * 2**20
MAX_UNPACKED = 32  # up to so many small files are stored under their own names, where people can read them


class Overtaken(Exception):
    """The program changed or deleted a file while the agent was reading it."""


@dataclass
class _Upload:
    """A large file on its way. It outlasts a failure, so that the next try sends only the missing parts."""

    object: str
    etags: dict[int, str] = field(default_factory=dict)


class Uploader:
    """Stores the files of one folder, and remembers them until a save lists them."""

    def __init__(self, transfers: Transfers, root: str, owner: dict[str, Any], staging_dir: str) -> None:
        """`owner` tells the portal which worker and which kind of folder the objects are of."""
        self.transfers = transfers
        self.root = root
        self.owner = owner
        self.staging_dir = staging_dir
        self.done: dict[tuple[str, FileState], Location] = {}
        self.begun: dict[tuple[str, FileState], _Upload] = {}
        self.packing = threading.Lock()  # threads that read many small files at once only slow one another down
        self.is_outrun = False  # the program has replaced large files faster than they could be sent

    def upload(self, files: Listing) -> dict[str, Location]:
        """Leaves out the files that the program changed meanwhile."""
        missing = {path: state for path, state in sorted(files.items()) if (path, state) not in self.done}
        self._store(missing)
        return {path: self.done[path, state] for path, state in files.items() if (path, state) in self.done}

    def forget(self) -> None:
        """After a save, the portal erases the objects that it does not list."""
        self.done.clear()
        self.begun.clear()

    def _store(self, files: Listing) -> None:
        folder = _new_folder()
        small = {path: state for path, state in files.items() if state.size <= SMALL_FILE}
        large = {path: state for path, state in files.items() if path not in small}
        try:
            sources = self._staged(large) if self.is_outrun else {}
            if len(small) > MAX_UNPACKED:
                in_parallel(lambda pack: self._send_pack(f"{folder}/pack-{pack[0]}.tar", pack[1]), _packs(small))
            else:
                in_parallel(lambda file: self._send_small(folder, *file), small.items())
            for path, state in large.items():
                try:
                    self._send_large(folder, path, state, sources.get(path, f"{self.root}/{path}"))
                except Overtaken:
                    self.is_outrun = True
        finally:
            shutil.rmtree(self.staging_dir, ignore_errors=True)

    def _staged(self, files: Listing) -> dict[str, str]:
        """A local copy is quicker than an upload, and so can be finished before the program's next save."""
        copies = {}
        with suppress(OSError):
            os.makedirs(self.staging_dir, exist_ok=True)
            if shutil.disk_usage(self.staging_dir).free > 4 * sum(state.size for state in files.values()):
                for index, (path, state) in enumerate(files.items()):
                    with suppress(Overtaken):
                        self._copy(path, state, f"{self.staging_dir}/{index}")
                        copies[path] = f"{self.staging_dir}/{index}"
        return copies

    def _copy(self, path: str, state: FileState, target: str) -> None:
        with self._opened(f"{self.root}/{path}") as source, open(target, "wb") as copy:
            copy.writelines(_chunks(source.fileno(), 0, state.size))
            copy.flush()
            _require_unchanged(source.fileno(), path, state)
        os.utime(target, ns=(state.modified, state.modified))

    def _opened(self, place: str) -> Any:
        try:
            return open(os.open(place, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb", buffering=0)
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
            raise Overtaken from None

    def _read(self, path: str, state: FileState) -> bytes:
        with self._opened(f"{self.root}/{path}") as file:
            content = b"".join(_chunks(file.fileno(), 0, state.size))
            _require_unchanged(file.fileno(), path, state)
        return content

    def _send_small(self, folder: str, path: str, state: FileState) -> None:
        with suppress(Overtaken):
            name = _object_name(folder, path)
            self._send_bytes(name, self._read(path, state))
            self.done[path, state] = Location(name)

    def _send_pack(self, name: str, files: Listing) -> None:
        with self.packing:
            pack, packed = self._pack(name, files)
        self._send_bytes(name, pack)
        self.done.update(packed)

    def _pack(self, name: str, files: Listing) -> tuple[bytearray, dict[tuple[str, FileState], Location]]:
        pack = bytearray()
        packed = {}
        for path, state in files.items():
            try:
                content = self._read(path, state)
            except Overtaken:
                continue
            member = tarfile.TarInfo(path)
            member.size, member.mode, member.mtime = state.size, state.mode, state.modified // 10**9
            pack += member.tobuf(tarfile.GNU_FORMAT, "utf-8")
            packed[path, state] = Location(name, len(pack))
            pack += content
            pack += bytes(-state.size % tarfile.BLOCKSIZE)
        pack += bytes(2 * tarfile.BLOCKSIZE)
        return pack, packed

    def _send_bytes(self, name: str, content: Any) -> None:
        [address] = self._announce({name: len(content)})
        self.transfers.put(address["urls"][0], name, 1, len(content), lambda: [content])

    def _send_large(self, folder: str, path: str, state: FileState, source: str) -> None:
        upload = self.begun.setdefault((path, state), _Upload(_object_name(folder, path)))
        with self._opened(source) as file:
            _require_unchanged(file.fileno(), path, state)
            [address] = self._announce({upload.object: state.size})
            part_size, urls = address["part_size"], address["urls"]

            def send_part(number: int) -> None:
                start = (number - 1) * part_size
                size = min(part_size, state.size - start)
                etag = self.transfers.put(
                    urls[number - 1], upload.object, number, size, lambda: _chunks(file.fileno(), start, size)
                )
                _require_unchanged(file.fileno(), path, state)
                upload.etags[number] = etag

            numbers = range(1, len(urls) + 1)
            in_parallel(send_part, [number for number in numbers if number not in upload.etags])
        if len(urls) > 1:
            del self.begun[path, state]  # if the store cannot join the parts, the next try starts afresh
            etags = [upload.etags[number] for number in numbers]
            self.transfers.portal.call("POST", "uploads/complete/", {"path": upload.object, "etags": etags})
        self.done[path, state] = Location(upload.object)

    def _announce(self, sizes: dict[str, int], *, wants_addresses: bool = True) -> list[dict[str, Any]]:
        objects = [{"path": name, "size": size} for name, size in sizes.items()]
        body = {**self.owner, "objects": objects, "wants_addresses": wants_addresses}
        return self.transfers.portal.call("POST", "uploads/", body)["results"]


class VolumeUploader(Uploader):
    """For a folder that lies on the volume which also keeps the run's objects, so that no byte leaves that volume.

    A step's files are never written again, so a hard link keeps them. Other files are copied, because the program
    rewrites them in place and a whole version must survive that.
    """

    def __init__(self, transfers: Transfers, root: str, owner: dict[str, Any], run_dir: str) -> None:
        super().__init__(transfers, root, owner, staging_dir="")
        self.run_dir = run_dir

    def _store(self, files: Listing) -> None:
        folders = {top: _new_folder() for top in {top_of(path) for path in files}}
        names = {path: _object_name(folders[top_of(path)], path) for path in files}
        paths = list(files)
        for start in range(0, len(paths), MAX_FILES_PER_REQUEST):
            batch = paths[start : start + MAX_FILES_PER_REQUEST]
            self._announce({names[path]: files[path].size for path in batch}, wants_addresses=False)
        try:
            in_parallel(lambda path: self._keep(path, files[path], names[path]), paths)
        except OSError as error:
            for path in paths:
                if (path, files[path]) not in self.done:
                    with suppress(OSError):
                        os.unlink(f"{self.run_dir}/{names[path]}")
            raise TransferError(f"its volume cannot be written to: {str(error.strerror).lower()}") from None

    def _keep(self, path: str, state: FileState, name: str) -> None:
        target = f"{self.run_dir}/{name}"
        os.makedirs(os.path.dirname(target), exist_ok=True)
        try:
            is_linked = step_of(path) and not is_log(path) and _link(f"{self.root}/{path}", target)
            if not is_linked:
                self._copy(path, state, target)
            with self._opened(target) as kept:
                if is_linked:
                    _require_unchanged(kept.fileno(), path, state)
                os.fsync(kept.fileno())
        except Overtaken:
            with suppress(FileNotFoundError):
                os.unlink(target)
        else:
            self.done[path, state] = Location(name)


def _link(source: str, target: str) -> bool:
    try:
        os.link(source, target)
    except OSError:  # some file systems have no hard links
        return False
    return True


def _new_folder() -> str:
    return f"saves/{secrets.token_hex(8)}"


def _object_name(folder: str, path: str) -> str:
    """The file's own path, where every kind of store can take it."""
    is_plain = path.isprintable() and len(path.encode()) < 500 and "\\" not in path
    return f"{folder}/{path if is_plain else secrets.token_hex(8)}"


def _packs(files: Listing) -> Iterator[tuple[int, Listing]]:
    number, size = 1, 0
    pack: Listing = {}
    for path, state in files.items():
        pack[path] = state
        size += state.size + len(path) + 4 * tarfile.BLOCKSIZE
        if size >= PACK_SIZE:
            yield number, pack
            number, size, pack = number + 1, 0, {}
    if pack:
        yield number, pack


def _chunks(descriptor: int, start: int, size: int) -> Iterator[bytes]:
    end = start + size
    while start < end:
        chunk = os.pread(descriptor, min(CHUNK, end - start), start)
        if not chunk:
            raise Overtaken
        start += len(chunk)
        yield chunk


def _require_unchanged(descriptor: int, path: str, state: FileState) -> None:
    facts = os.fstat(descriptor)
    is_same = (facts.st_size, max(0, facts.st_mtime_ns)) == (state.size, state.modified)
    if not is_same and not (is_log(path) and facts.st_size >= state.size):
        raise Overtaken
