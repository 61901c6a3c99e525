from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Protocol

from core.http.uploads import Upload

PAGE = 1000


@dataclass(frozen=True)
class FileInfo:
    name: str
    kind: str  # folder, file, or link: one that leads nowhere or outside, or anything else that cannot be opened
    size: int | None = None
    modified_at: datetime | None = None


@dataclass(frozen=True)
class FileListing:
    results: list[FileInfo]
    cursor: str = ""  # of the next page, if there is one


class FileStore(Protocol):
    """Paths run from the top, with no slash at either end and no `..`. Every failure is a `Refusal`."""

    def list(self, path: str, cursor: str) -> FileListing: ...

    def read(self, path: str, limit: int | None = None, start: int = 0) -> tuple[int, Iterator[bytes]]:
        """The whole file's size, and up to `limit` bytes of it from `start` on."""

    def write(self, path: str, upload: Upload, *, overwrite: bool) -> None:
        """All or nothing. Folders on the way are made."""

    def make_folder(self, path: str) -> None: ...

    def rename(self, path: str, to: str) -> None:
        """Replaces nothing."""

    def delete(self, path: str, *, recursive: bool) -> None: ...


Listing = FileListing  # MOVED

Store = FileStore  # MOVED
