"""Where a run's files are: the portal's folder, the portal's bucket, or a data source."""

import errno
import json
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from itertools import islice
from pathlib import Path

from django.conf import settings

from core.crypto import encrypt
from core.http.uploads import Upload
from tenants.services.ownership import run_as_of
from turnwell.errors import Conflict, NotFound, Refusal, TooLarge, Unavailable, quoted
from turnwell.private_files import replace_atomically
from turnwell.quantities import format_file_size
from workloads.models import Credential, DataSource, Run
from workloads.storage.files.buckets import CHUNK, Bucket
from workloads.storage.files.protocol import FileInfo, FileListing, FileStore
from workloads.storage.files.sources import open_store
from workloads.storage.files.tool import PARTIAL_PREFIX

MAX_LISTED = 20_000
FOLDER_CHUNK = 2**20


class RunFiles:
    """Paths run from the run's own folder."""

    def __init__(self, run: Run) -> None:
        self.top = run.folder
        if run.place == Run.Place.FOLDER:
            self.store: Folder | Bucket | FileStore = Folder(Path(settings.DATA_DIR) / "files" / "runs")
        elif run.place == Run.Place.BUCKET:
            if not settings.CHECKPOINT_BUCKET:
                raise Unavailable("These files are in the portal's bucket, and TURNWELL_CHECKPOINT_BUCKET is not set.")
            self.store = _own_bucket(json.dumps(settings.CHECKPOINT_BUCKET))
        elif run.source and run.source.state != DataSource.State.REMOVING:
            self.store = open_store(run.source, run_as_of(run.workload.requester, run.workload.project))
        else:
            raise Gone("The data source that kept these files has been deleted.")

    def place_of(self, path: str) -> str:
        """In the store."""
        return f"{self.top}/{path}"

    def read(self, path: str) -> tuple[int, Iterator[bytes]]:
        return self.store.read(f"{self.top}/{path}")

    def read_range(self, path: str, start: int, size: int) -> Iterator[bytes]:
        return self.store.read(f"{self.top}/{path}", size, start)[1]

    def write(self, path: str, upload: Upload) -> None:
        if upload.size > settings.MAX_UPLOAD_SIZE:
            raise TooLarge(f"A file can be {format_file_size(settings.MAX_UPLOAD_SIZE)} at most.")
        self.store.write(f"{self.top}/{path}", upload, overwrite=True)

    def children(self, path: str) -> list[FileInfo]:
        """The first of them, for showing."""
        return list(islice(self.all_children(path), MAX_LISTED))

    def all_children(self, path: str) -> Iterator[FileInfo]:
        """None for a file, or for what does not exist."""
        cursor = ""
        try:
            while True:
                page = self.store.list(f"{self.top}/{path}", cursor)
                yield from (each for each in page.results if each.kind != "link")
                if not (cursor := page.cursor):
                    return
        except Refusal as refusal:
            if refusal.status not in (404, 409):
                raise

    def walk(self, path: str) -> Iterator[tuple[str, int]]:
        """The path and the size of every file under a folder."""
        for each in self.all_children(path):
            inner = f"{path}/{each.name}"
            yield from self.walk(inner) if each.kind == "folder" else [(inner, each.size or 0)]

    def delete(self, path: str = "") -> None:
        try:
            self.store.delete(f"{self.top}/{path}".rstrip("/"), recursive=True)
        except Refusal as refusal:
            if refusal.status != 404:
                raise


class Gone(Refusal):
    status = 410


@lru_cache(maxsize=1)
def _own_bucket(setting: str) -> Bucket:
    where = json.loads(setting)
    keys = {name: where.pop(name) for name in ("access_key_id", "secret_access_key")}
    return Bucket(DataSource(**where, is_vouched_for=True, credential=Credential(sealed=encrypt(json.dumps(keys)))))


class Folder:
    """Only the portal writes to it, so it holds no links."""

    def __init__(self, root: Path) -> None:
        self.root = root

    def list(self, path: str, cursor: str) -> FileListing:
        with self._refusing(path), os.scandir(self.root / path) as entries:
            found = [
                FileInfo(each.name, "folder") if each.is_dir() else FileInfo(each.name, "file", each.stat().st_size)
                for each in entries
                if not each.name.startswith(PARTIAL_PREFIX)
            ]
        return FileListing(sorted(found, key=lambda each: each.name))

    def read(self, path: str, limit: int | None = None, start: int = 0) -> tuple[int, Iterator[bytes]]:
        def chunks() -> Iterator[bytes]:
            with (self.root / path).open("rb", buffering=0) as file:
                file.seek(start)
                left = sys.maxsize if limit is None else limit
                while chunk := file.read(min(left, FOLDER_CHUNK)):
                    left -= len(chunk)
                    yield chunk

        with self._refusing(path):
            if not (self.root / path).is_file():
                raise FileNotFoundError
            return (self.root / path).stat().st_size, chunks()

    def write(self, path: str, upload: Upload, *, overwrite: bool) -> None:
        with self._refusing(path):
            (place := self.root / path).parent.mkdir(parents=True, exist_ok=True)
            with replace_atomically(place, PARTIAL_PREFIX) as file:
                shutil.copyfileobj(upload, file, CHUNK)

    def write_range(self, path: str, start: int, upload: Upload) -> None:
        """Nothing refers to the file until all its ranges have been written."""
        with self._refusing(path):
            (self.root / path).parent.mkdir(parents=True, exist_ok=True)
            with open(os.open(self.root / path, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
                file.seek(start)
                file.writelines(upload.pieces())
                file.flush()
                os.fsync(file.fileno())

    def delete(self, path: str, *, recursive: bool) -> None:
        with self._refusing(path):
            if (self.root / path).is_dir():
                shutil.rmtree(self.root / path)
            else:
                (self.root / path).unlink()

    @contextmanager
    def _refusing(self, path: str) -> Iterator[None]:
        name = quoted(path.rpartition("/")[2])
        try:
            yield
        except OSError as error:
            if os.path.lexists(self.root) and not os.path.isdir(self.root):
                raise Unavailable("The portal's storage failed: its folder cannot be opened.") from None
            if isinstance(error, FileNotFoundError):
                raise NotFound(f"{name} does not exist.") from None
            if error.errno in (errno.ENOTDIR, errno.EISDIR, errno.EEXIST, errno.ENAMETOOLONG):
                raise Conflict(f"{name} cannot be used: {str(error.strerror).lower()}.") from None
            raise Unavailable(f"The portal's storage failed: {str(error.strerror).lower()}.") from None
