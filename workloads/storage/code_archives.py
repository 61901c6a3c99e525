"""Checks a tar or a zip of code, and packs it afresh, so that what a pod unpacks is exactly what was checked."""

import bz2
import gzip
import lzma
import posixpath
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from tempfile import TemporaryFile
from typing import IO, Any

from turnwell.errors import Invalid, TooLarge, quoted
from turnwell.quantities import format_file_size

MAX_ENTRIES = 50_000
MAX_GROWTH = 10  # unpacked, it may be this many times the limit on the archive
_MAX_NAME = 1024
_MAX_TAR_HEADER = 64 * 1024  # of one member
_MAX_HEADERS = MAX_ENTRIES * 2048
_MAX_ZIP_DIRECTORY = 12 * 2**20
_MAX_DICTIONARY = 70 * 2**20  # enough for xz -9
_BROKEN = tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, OSError, ValueError, RuntimeError

Member = tuple[tarfile.TarInfo, IO[bytes] | None]


def repack(source: IO[bytes], target: IO[bytes], limit: int) -> int:
    """Returns how many files it holds."""
    kinds: dict[int, bytes] = {}
    size = files = 0
    try:
        with tarfile.open(fileobj=target, mode="w:gz", compresslevel=3) as packed:
            for count, (member, content) in enumerate(_members(source, limit * MAX_GROWTH), start=1):
                if count > MAX_ENTRIES or len(kinds) > 2 * MAX_ENTRIES:  # with the folders that are only implied
                    raise TooLarge(f"The code has more than {MAX_ENTRIES:,} files and folders. Ignore some.")
                if (size := size + member.size) > limit * MAX_GROWTH:
                    raise TooLarge(
                        f"Unpacked, the code is larger than the limit of {format_file_size(limit * MAX_GROWTH)}."
                    )
                if clean := _cleaned(member, kinds):
                    packed.addfile(clean, content)
                    _forget_members(packed)
                    files += not clean.isdir()
    except _BROKEN:
        raise Invalid.at("", "That is not a whole tar, tar.gz or zip archive without a password.") from None
    if not files:
        raise Invalid.at("", "The archive holds no files.")
    return files


class _Metered:
    """tarfile and zipfile read headers into memory, however long those claim to be."""

    def __init__(self, file: Any) -> None:
        self.file = file
        self.seek, self.tell, self.seekable = file.seek, file.tell, file.seekable
        self.left: int | None = None  # while headers are read
        self.spent = self.zip_entries = 0

    def read(self, size: int = -1) -> bytes:
        if self.left is None:
            return self.file.read(size)
        data = self.file.read(self.left + 1 if size < 0 else min(size, self.left + 1))
        self.left, self.spent = self.left - len(data), self.spent + len(data)
        self.zip_entries += data.count(b"PK\1\2")
        if self.left < 0 or self.spent > _MAX_HEADERS or self.zip_entries > 2 * MAX_ENTRIES:  # macOS adds one for each
            raise TooLarge("The archive has too many entries, or its names and attributes are too long.")
        return data

    @contextmanager
    def headers(self, most: int) -> Iterator[Any]:
        self.left = most
        yield self
        self.left = None


def _members(source: IO[bytes], most: int) -> Iterator[Member]:
    source.seek(0)
    start = source.read(10)
    is_zip = start.startswith(b"PK") and zipfile.is_zipfile(source)
    source.seek(0)
    if is_zip:
        yield from _zip_members(_Metered(source))
    elif start.startswith((b"\xfd7zXZ\0", b"]\0\0\x80")):
        with TemporaryFile() as plain:
            _unpack_xz(source, plain, most + _MAX_HEADERS)
            yield from _tar_members(_Metered(plain))
    elif start.startswith(b"\x1f\x8b"):
        yield from _tar_members(_Metered(gzip.GzipFile(fileobj=source, mode="rb")))
    else:
        is_bzip2 = start.startswith(b"BZh") and start.endswith(b"1AY&SY")
        yield from _tar_members(_Metered(bz2.BZ2File(source) if is_bzip2 else source))


def _unpack_xz(source: IO[bytes], target: IO[bytes], most: int) -> None:
    """Its header says how much memory to take, and only this way can that be limited."""
    unpacker = lzma.LZMADecompressor(memlimit=_MAX_DICTIONARY)
    while not unpacker.eof:
        data = source.read(2**16) if unpacker.needs_input else b""
        if unpacker.needs_input and not data:
            raise EOFError
        target.write(unpacker.decompress(data, 2**20))
        if target.tell() > most:
            raise TooLarge(f"Unpacked, the archive is larger than the limit of {format_file_size(most)}.")
    target.seek(0)


def _tar_members(source: _Metered) -> Iterator[Member]:
    with source.headers(_MAX_TAR_HEADER) as file:
        archive = tarfile.TarFile(fileobj=file)
    while True:
        with source.headers(_MAX_TAR_HEADER):
            member = archive.next()
        if not member:
            return
        if len(archive.pax_headers) > 100:  # they are copied for every member
            raise ValueError
        _forget_members(archive)
        yield member, archive.extractfile(member) if member.isreg() else None


def _forget_members(archive: Any) -> None:
    archive.members.clear()


def _zip_members(source: _Metered) -> Iterator[Member]:
    with source.headers(_MAX_ZIP_DIRECTORY) as file:
        zipped = zipfile.ZipFile(file)
    for entry in zipped.infolist():
        member = tarfile.TarInfo(entry.filename.replace("\\", "/"))
        member.mode = entry.external_attr >> 16
        if member.name.startswith("__MACOSX/"):
            continue
        if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):  # zipfile unpacks those all at once
            raise Invalid.at("", f"{quoted(member.name)} is not packed with deflate, as a zip usually is. Use that.")
        with zipped.open(entry) as content:
            if member.name.endswith("/"):
                member.type = tarfile.DIRTYPE
            elif stat.S_ISLNK(member.mode):
                member.type, member.linkname = tarfile.SYMTYPE, content.read(_MAX_NAME + 1).decode()
            else:
                member.size = entry.file_size
            yield member, content if member.isreg() else None


def _cleaned(member: tarfile.TarInfo, kinds: dict[int, bytes]) -> tarfile.TarInfo | None:
    """`kinds` has the type of every path so far, by its hash. None means that there is nothing to add."""
    parts = [part for part in member.name.split("/") if part not in ("", ".")]
    name, outside = "/".join(parts), f"{quoted(member.name)} points outside the code's folder."
    if member.name.startswith("/") or ".." in parts:
        raise Invalid.at("", outside)
    if not parts or (member.isdir() and kinds.get(hash(name)) == tarfile.DIRTYPE):
        return None
    if max(len(name), len(member.linkname)) > _MAX_NAME or "\0" in name + member.linkname:
        raise Invalid.at("", f"{quoted(name)} has a name that is too long, or is not text.")
    if not (member.isreg() or member.isdir() or member.issym()):
        raise Invalid.at("", f"{quoted(name)} is a device, a pipe or a hard link. Code is files, folders and symlinks.")
    parent = posixpath.dirname(name)
    while parent and hash(parent) not in kinds:
        kinds[hash(parent)], parent = tarfile.DIRTYPE, posixpath.dirname(parent)
    if hash(name) in kinds or (parent and kinds[hash(parent)] != tarfile.DIRTYPE):
        raise Invalid.at("", f"{quoted(name)} is in the archive twice, or lies under a link or a file.")
    clean = tarfile.TarInfo(name)
    clean.type = kinds[hash(name)] = tarfile.REGTYPE if member.isreg() else member.type
    clean.size, clean.mode = member.size * member.isreg(), 0o755 if member.isdir() or member.mode & 0o100 else 0o644
    if member.issym():
        # Normalised, a target climbs only at its start, and so never out of another link's folder.
        clean.linkname = posixpath.normpath(member.linkname)
        if clean.linkname.startswith("/") or clean.linkname.split("/").count("..") >= len(parts):
            raise Invalid.at("", f"The link {outside} Ignore it, or put the file itself there.")
    return clean
