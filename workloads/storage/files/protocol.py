"""The interface that volumes and buckets share."""

from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Protocol

from core.http.uploads import Upload
from turnwell.file_names import shown_name

PAGE_SIZE = 1000


@dataclass(frozen=True)
class FileInfo:
    name: str
    kind: str  # folder, file, or link. A link here is anything that cannot be opened, such as a broken symlink
    size: int | None = None
    modified_at: datetime | None = None

    @property
    def shown_name(self) -> str:
        return shown_name(self.name)


@dataclass(frozen=True)
class FolderEntry:
    """A file or a folder, at any depth in the folder that is being read."""

    path: str  # from that folder. Bytes that are not UTF-8 are surrogates, as in `os`
    size: int | None = None  # None for a folder
    modified_at: datetime | None = None
    is_executable: bool = False
    chunks: Iterable[bytes] = ()  # to be read to their end before the next entry is asked for


@dataclass(frozen=True)
class LeftOut:
    path: str
    cause: str  # completes a sentence that starts with the path


@dataclass(frozen=True)
class FileListing:
    results: list[FileInfo]
    cursor: str = ""  # of the next page, if there is one


class FileStore(Protocol):
    """Paths are relative to the store's root, with no slash at either end and no `..`. Every failure is a `Refusal`."""

    def list(self, path: str, cursor: str) -> FileListing: ...

    def read(self, path: str, limit: int | None = None, start: int = 0) -> tuple[int, Iterator[bytes]]:
        """Returns the whole file's size, and up to `limit` bytes of it from `start` on."""

    def read_folder(self, path: str) -> Generator[FolderEntry | LeftOut]:
        """The folder itself, with an empty path, and then all that is in it."""

    def write(self, path: str, upload: Upload, *, overwrite: bool) -> None:
        """Writes the whole file or nothing. Missing parent folders are made."""

    def make_folder(self, path: str) -> None: ...

    def rename(self, path: str, to: str) -> None:
        """Refuses to replace what is at `to`."""

    def delete(self, path: str, *, recursive: bool) -> None: ...
