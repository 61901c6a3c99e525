"""The interface that volumes and buckets share."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Protocol

from core.http.uploads import Upload

PAGE_SIZE = 1000


@dataclass(frozen=True)
class FileInfo:
    name: str
    kind: str  # folder, file, or link. A link here is anything that cannot be opened, such as a broken symlink
    size: int | None = None
    modified_at: datetime | None = None


@dataclass(frozen=True)
class FileListing:
    results: list[FileInfo]
    cursor: str = ""  # of the next page, if there is one


class FileStore(Protocol):
    """Paths are relative to the store's root, with no slash at either end and no `..`. Every failure is a `Refusal`."""

    def list(self, path: str, cursor: str) -> FileListing: ...

    def read(self, path: str, limit: int | None = None, start: int = 0) -> tuple[int, Iterator[bytes]]:
        """Returns the whole file's size, and up to `limit` bytes of it from `start` on."""

    def write(self, path: str, upload: Upload, *, overwrite: bool) -> None:
        """Writes the whole file or nothing. Missing parent folders are made."""

    def make_folder(self, path: str) -> None: ...

    def rename(self, path: str, to: str) -> None:
        """Refuses to replace what is at `to`."""

    def delete(self, path: str, *, recursive: bool) -> None: ...
