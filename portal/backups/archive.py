"""A backup's file. This is a storage format: every later release must open what an earlier one wrote.

The file is a plain tar, written in one pass, with these members in this order:

    manifest.json           a `Manifest`
    tables/NAME/NUMBER.gz   whole rows in the text format of PostgreSQL's COPY, gzipped
    files/PATH              as under `files/` in the data folder
    end.json                an `Ending`

A checksum is the SHA-256 of a section's members, each as its name, a NUL, its size in decimal, a NUL and its content.
"""

import hashlib
import io
import json
import re
import tarfile
import time
from collections.abc import Callable, Iterator
from typing import IO, Any, NamedTuple, TypeVar

from pydantic import AwareDatetime, BaseModel, ValidationError

from turnwell.errors import Refusal, quoted

FORMAT = "turnwell-backup"
VERSION = 1
MANIFEST = "manifest.json"
TABLES = "tables"
FILES = "files"
END = "end.json"
RUNS = "runs"  # a folder under FILES, beside logs and code
CHUNK_BYTES = 2**20

_LOG_OR_CODE_PATH = re.compile(r"files/(logs|code)/[a-z0-9./-]+")
_MAX_RECORD_BYTES = 4 * 2**20
_ADVICE = "Copy it again, or take another backup."

Read = Callable[[int], bytes]


class Table(BaseModel):
    columns: list[str]
    sequences: dict[str, int]  # by column, the last value that its sequence gave out


class Manifest(BaseModel):
    format: str = FORMAT
    version: int = VERSION
    release: str
    made_at: AwareDatetime
    installation: str
    secret_key_mark: str  # shows whether the secret key has changed, without revealing it
    has_files: bool
    migrations: list[tuple[str, str]]  # the app and the name of each applied migration
    tables: dict[str, Table]


class Ending(BaseModel):
    rows: dict[str, int]
    files: int
    missing_files: int  # files that the database names and the storage did not have
    sha256: dict[str, str] = {}


Record = TypeVar("Record", Manifest, Ending)


class _Member(NamedTuple):
    name: str
    size: int
    content: IO[bytes]


class _Checksums:
    def __init__(self) -> None:
        self._by_section = {section: hashlib.sha256() for section in (MANIFEST, TABLES, FILES)}

    def hashing_reader(self, member: _Member) -> Read:
        """Returns a `read` function for the member, which adds all that it reads to the section's checksum."""
        checksum = self._by_section[member.name.partition("/")[0]]
        checksum.update(f"{member.name}\0{member.size}\0".encode(errors="surrogateescape"))

        def read(size: int) -> bytes:
            data = member.content.read(size)
            checksum.update(data)
            return data

        return read

    def hexdigests(self) -> dict[str, str]:
        return {section: checksum.hexdigest() for section, checksum in self._by_section.items()}


class BackupWriter:
    """Writes the tar itself, because `tarfile` would close an archive that has failed as if it were whole."""

    def __init__(self, output: IO[bytes], manifest: Manifest) -> None:
        self.size = 0
        self._output = output
        self._checksums = _Checksums()
        self.add_bytes(MANIFEST, manifest.model_dump_json(indent=1).encode())

    def add_bytes(self, name: str, data: bytes) -> None:
        self.add(name, len(data), io.BytesIO(data))

    def add(self, name: str, size: int, content: IO[bytes]) -> None:
        self._write_member(name, size, self._checksums.hashing_reader(_Member(name, size, content)))

    def finish(self, ending: Ending) -> None:
        data = ending.model_copy(update={"sha256": self._checksums.hexdigests()}).model_dump_json(indent=1).encode()
        self._write_member(END, len(data), io.BytesIO(data).read)
        self._write(bytes(2 * tarfile.BLOCKSIZE))
        self._output.flush()

    def _write_member(self, name: str, size: int, read: Read) -> None:
        header = tarfile.TarInfo(name)
        header.size = size
        header.mode = 0o600
        header.mtime = int(time.time())
        self._write(header.tobuf(tarfile.PAX_FORMAT, "utf-8"))
        remaining = size
        while remaining:
            data = read(min(remaining, CHUNK_BYTES))
            if not data:
                raise Refusal(f"{quoted(name)} shrank while it was being read. Make the backup again.")
            self._write(data)
            remaining -= len(data)
        self._write(bytes(-size % tarfile.BLOCKSIZE))

    def _write(self, data: bytes) -> None:
        self._output.write(data)
        self.size += len(data)


class Backup:
    """A verified backup. The constructor reads the whole file, and refuses one that is incomplete or altered."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        members = self._members()
        checksums = _Checksums()
        first = next(members, None)
        if not first or first.name != MANIFEST:
            raise Refusal("This is not a backup that `turnwell backup` made. If it is compressed, unpack it first.")
        self.manifest = _parse_manifest(checksums.hashing_reader(first)(_MAX_RECORD_BYTES))
        for member in members:
            if member.name == END:
                self.ending = _parse_record(Ending, member.content.read(_MAX_RECORD_BYTES))
                break
            if not self._is_expected_member(member.name):
                raise _unexpected_member_error(member.name)
            read = checksums.hashing_reader(member)
            while read(CHUNK_BYTES):
                pass
        else:
            raise _truncated_error()
        for section, digest in checksums.hexdigests().items():
            if self.ending.sha256.get(section) != digest:
                raise Refusal(f"The backup has been altered: the checksum of its {section} does not match. {_ADVICE}")
        if next(members, None):
            raise Refusal(f"The backup has been altered: something follows its end. {_ADVICE}")

    def members_in(self, section: str) -> Iterator[tuple[str, IO[bytes]]]:
        """Yields each member's path within the section, and its content."""
        for member in self._members():
            if member.name.startswith(f"{section}/"):
                yield member.name.partition("/")[2], member.content

    def _members(self) -> Iterator[_Member]:
        self._file.seek(0)
        try:
            tar: Any = tarfile.open(fileobj=self._file, mode="r:", encoding="utf-8")  # noqa: SIM115
        except (tarfile.TarError, ValueError):
            return
        file_size = self._file.seek(0, io.SEEK_END)
        try:
            while header := tar.next():
                tar.members.clear()  # or memory would grow with the number of members
                if header.type != tarfile.REGTYPE or header.sparse is not None:
                    raise _unexpected_member_error(header.name)
                if not 0 <= header.size <= file_size - header.offset_data:
                    raise _truncated_error()
                yield _Member(header.name, header.size, tar.extractfile(header))
        except (tarfile.TarError, ValueError):
            raise _truncated_error() from None

    def _is_expected_member(self, name: str) -> bool:
        parts = name.split("/")
        if len(parts) < 3 or {"", ".", ".."} & set(parts) or "\0" in name:
            return False
        section, folder = parts[:2]
        if section == TABLES:
            return len(parts) == 3 and folder in self.manifest.tables
        return section == FILES and (folder == RUNS or bool(_LOG_OR_CODE_PATH.fullmatch(name)))


def _parse_manifest(data: bytes) -> Manifest:
    """Looks at the version first, since a newer format's manifest may have other fields."""
    try:
        fields = json.loads(data)
        is_newer = fields["format"] == FORMAT and fields["version"] > VERSION
    except (ValueError, KeyError, TypeError, RecursionError):
        is_newer = False
    if is_newer:
        raise newer_release_error(fields.get("release"))
    return _parse_record(Manifest, data)


def _parse_record(record_class: type[Record], data: bytes) -> Record:
    try:
        return record_class.model_validate_json(data)
    except ValidationError:
        noun = record_class.__name__.lower()
        raise Refusal(f"The backup has been altered: its {noun} cannot be read. {_ADVICE}") from None


def newer_release_error(release: object) -> Refusal:
    return Refusal(f"The backup is from a newer release, {quoted(release)}. Restore it with that one, or a later.")


def _truncated_error() -> Refusal:
    return Refusal(f"The backup is cut short or damaged: its end cannot be found. {_ADVICE}")


def _unexpected_member_error(name: str) -> Refusal:
    return Refusal(f"The backup holds {quoted(name)}, which `turnwell backup` never writes. Take another backup.")
