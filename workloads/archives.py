"""Checks a tar or a zip of code, and packs it afresh, so that what a pod unpacks is exactly what was checked."""

import lzma
import posixpath
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from typing import IO

from turnwell.errors import Invalid, TooLarge, quoted
from turnwell.quantities import about_size

MAX_ENTRIES = 50_000
MAX_GROWTH = 10  # unpacked, it may be this many times the limit on the archive
_MAX_NAME = 1024
_BROKEN = tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, OSError, ValueError, RuntimeError

Member = tuple[tarfile.TarInfo, IO[bytes] | None]


def repack(source: IO[bytes], target: IO[bytes], limit: int) -> int:
    """Returns how many files it holds."""
    kinds: dict[str, bytes] = {}
    size = files = 0
    try:
        with tarfile.open(fileobj=target, mode="w:gz", compresslevel=3) as packed:
            for count, (member, content) in enumerate(_members(source), start=1):
                if count > MAX_ENTRIES:
                    raise TooLarge(f"The code has more than {MAX_ENTRIES:,} files and folders. Ignore some.")
                if (size := size + member.size) > limit * MAX_GROWTH:
                    raise TooLarge(f"Unpacked, the code is larger than the limit of {about_size(limit * MAX_GROWTH)}.")
                if clean := _cleaned(member, kinds):
                    packed.addfile(clean, content)
                    files += not clean.isdir()
    except _BROKEN:
        raise Invalid.at("", "That is not a whole tar, tar.gz or zip archive without a password.") from None
    if not files:
        raise Invalid.at("", "The archive holds no files.")
    return files


class _BoundedInfo(tarfile.TarInfo):
    """tarfile would read a header for a long name into memory, however long it claims to be."""

    def _proc_member(self, archive: tarfile.TarFile) -> tarfile.TarInfo:
        if not self.isreg() and self.size > 64 * 1024:
            raise ValueError
        return super()._proc_member(archive)  # type: ignore[misc]


def _members(source: IO[bytes]) -> Iterator[Member]:
    source.seek(0)
    is_zip = source.read(2) == b"PK" and zipfile.is_zipfile(source)
    source.seek(0)
    if not is_zip:
        with tarfile.open(fileobj=source, mode="r:*", tarinfo=_BoundedInfo) as archive:
            for member in archive:
                yield member, archive.extractfile(member) if member.isreg() else None
        return
    with zipfile.ZipFile(source) as zipped:
        for entry in zipped.infolist():
            member = tarfile.TarInfo(entry.filename.replace("\\", "/"))
            member.mode = entry.external_attr >> 16
            if member.name.startswith("__MACOSX/"):
                continue
            with zipped.open(entry) as content:
                if member.name.endswith("/"):
                    member.type = tarfile.DIRTYPE
                elif stat.S_ISLNK(member.mode):
                    member.type, member.linkname = tarfile.SYMTYPE, content.read(_MAX_NAME + 1).decode()
                else:
                    member.size = entry.file_size
                yield member, content if member.isreg() else None


def _cleaned(member: tarfile.TarInfo, kinds: dict[str, bytes]) -> tarfile.TarInfo | None:
    """`kinds` has the type of every path so far. None means that there is nothing to add."""
    parts = [part for part in member.name.split("/") if part not in ("", ".")]
    name, outside = "/".join(parts), f"{quoted(member.name)} points outside the code's folder."
    if member.name.startswith("/") or ".." in parts:
        raise Invalid.at("", outside)
    if not parts or (member.isdir() and kinds.get(name) == tarfile.DIRTYPE):
        return None
    if max(len(name), len(member.linkname)) > _MAX_NAME or "\0" in name + member.linkname:
        raise Invalid.at("", f"{quoted(name)} has a name that is too long, or is not text.")
    if not (member.isreg() or member.isdir() or member.issym()):
        raise Invalid.at("", f"{quoted(name)} is a device, a pipe or a hard link. Code is files, folders and symlinks.")
    parents = ["/".join(parts[:depth]) for depth in range(1, len(parts))]
    if name in kinds or any(kinds.setdefault(parent, tarfile.DIRTYPE) != tarfile.DIRTYPE for parent in parents):
        raise Invalid.at("", f"{quoted(name)} is in the archive twice, or lies under a link or a file.")
    clean = tarfile.TarInfo(name)
    clean.type = kinds[name] = tarfile.REGTYPE if member.isreg() else member.type
    clean.size, clean.mode = member.size * member.isreg(), 0o755 if member.isdir() or member.mode & 0o100 else 0o644
    if member.issym():
        # Normalised, a target climbs only at its start, and so never out of another link's folder.
        clean.linkname = posixpath.normpath(member.linkname)
        if clean.linkname.startswith("/") or clean.linkname.split("/").count("..") >= len(parts):
            raise Invalid.at("", f"The link {outside} Ignore it, or put the file itself there.")
    return clean
