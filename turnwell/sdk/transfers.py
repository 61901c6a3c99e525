"""Sending and fetching files. Nothing appears on this machine until all of it has arrived."""

import filecmp
import os
import posixpath
import tarfile
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import httpx

from turnwell.errors import Refusal, Unreachable, WouldOverwrite, quoted
from turnwell.sdk.connection import Connection, Stream
from turnwell.sdk.extracting import extract

CHUNK = 256 * 1024

Place = str | os.PathLike[str]


@contextmanager
def reading(path: Place) -> Iterator[IO[bytes]]:
    if os.path.exists(path) and not os.path.isfile(path):
        raise Refusal(f"{os.fspath(path)} is not an ordinary file, so its size is not known. Save it as one first.")
    try:
        file = open(path, "rb")  # noqa: SIM115
    except OSError as error:
        raise Refusal(f"{os.fspath(path)} cannot be read: {error.strerror}.") from None
    with file:
        yield file


def files_in(folder: Place) -> list[Path]:
    """At any depth. A link to a file counts as that file, and one to a folder is not followed."""

    def refuse(error: OSError) -> None:
        raise Refusal(f"{error.filename} cannot be read: {error.strerror}.")

    found = (Path(above, name) for above, _, names in os.walk(folder, onerror=refuse) for name in names)
    return sorted(each for each in found if each.is_file())


def stream_of(portal: Connection, file: IO[bytes], label: str) -> Stream:
    size = file.seek(0, os.SEEK_END)

    def chunks() -> Iterator[bytes]:
        file.seek(0)
        for start in range(0, size, CHUNK):
            if len(chunk := file.read(wanted := min(CHUNK, size - start))) < wanted:
                raise Refusal(f"{label} shrank while it was being sent, so nothing was saved.")
            yield chunk

    return Stream(size, lambda: portal.progress(chunks(), size, label))


def send_code(portal: Connection, project: str, source: Place) -> Any:
    """A folder is packed, and an archive goes as it is."""
    from turnwell.packing import pack

    with tempfile.TemporaryFile() if os.path.isdir(source) else reading(source) as archive:
        if os.path.isdir(source):
            pack(Path(source), archive)
        return portal.call("POST", "code/", stream_of(portal, archive, "Code"), project=project)


def fetch(portal: Connection, path: str, query: Mapping[str, Any], label: str) -> Iterator[bytes]:
    with portal.open("GET", path, None, query) as response:
        chunks, size = response.iter_bytes(), response.headers.get("Content-Length")
        try:
            yield from portal.progress(chunks, int(size), label) if size else chunks
        except httpx.HTTPError:
            raise Unreachable(
                "The download broke off, because the portal's store or the connection failed. Try again."
            ) from None


def download(portal: Connection, route: str, path: str, place: Place, *, overwrite: bool) -> Path:
    if (name := posixpath.basename(path.rstrip("/"))) in ("", ".", ".."):
        raise Refusal(f"{quoted(path)} is not a file's path. Name a file, or download it as a folder.")
    is_folder = os.path.isdir(place) or os.fspath(place).endswith(("/", os.sep))
    target = Path(place, name) if is_folder else Path(place)
    if os.path.exists(target) and not overwrite:
        raise WouldOverwrite(f"{target} exists already.", "Choose another name")
    if os.path.exists(target) and not os.path.isfile(target):
        raise Refusal(f"{target} is not an ordinary file, so it is not replaced. Choose another name.")
    partial = target.with_name(f".{os.urandom(6).hex()}.partial")  # the target's name may be as long as any can be
    try:
        if is_folder:
            target.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            file.writelines(fetch(portal, route, {"path": path}, path))
        return partial.replace(target)
    except OSError as error:
        raise Refusal(f"{target} cannot be written: {error.strerror}.") from None
    finally:
        with suppress(OSError):
            partial.unlink()


def unpack(portal: Connection, path: str, into: Place) -> list[Path]:
    """Returns the entries that the folder has gained. Nothing there is replaced."""
    folder = Path(into)
    with _extracted(portal, path, {}, folder) as draft:
        arrived = sorted(draft.iterdir())
        if taken := next((each.name for each in arrived if os.path.lexists(folder / each.name)), None):
            raise Refusal(f"{folder / taken} exists already. Download into another folder.")
        return [each.rename(folder / each.name) for each in arrived]


def unpack_among(
    portal: Connection, path: str, query: Mapping[str, Any], into: Place, *, overwrite: bool
) -> list[Path]:
    """Adds the files to the folders that are there, and returns them. If one would change a file, none is added."""
    folder = Path(into)
    with _extracted(portal, path, query, folder) as draft:
        names = sorted(place.relative_to(draft) for place in draft.rglob("*") if place.is_symlink() or place.is_file())
        for name in names:
            _require_room(folder, name, draft / name, overwrite=overwrite)
        for name in names:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (draft / name).replace(folder / name)
        return [folder / name for name in names]


def _require_room(folder: Path, name: Path, new: Path, *, overwrite: bool) -> None:
    target = folder / name
    for parent in name.parents[:-1]:
        if (folder / parent).is_symlink() or (folder / parent).is_file():
            raise Refusal(f"{folder / parent} is in the way, and is not a plain folder. Download into another folder.")
    if not os.path.lexists(target):
        return
    if target.is_dir() and not target.is_symlink():
        raise Refusal(f"{target} is a folder, and the download has a file there. Download into another folder.")
    if target.is_symlink() or new.is_symlink():
        is_same = target.is_symlink() and new.is_symlink() and target.readlink() == new.readlink()
    else:
        is_same = filecmp.cmp(target, new, shallow=False)
    if not is_same and not overwrite:
        raise WouldOverwrite(f"{target} exists, and differs.", "Download into another folder")


@contextmanager
def _extracted(portal: Connection, path: str, query: Mapping[str, Any], folder: Path) -> Iterator[Path]:
    """A tar's contents, in a temporary folder inside `folder`, from where they can be renamed."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder) as archive, tempfile.TemporaryDirectory(dir=folder) as draft:
            archive.writelines(fetch(portal, path, query, "Download"))
            archive.seek(0)
            with tarfile.open(fileobj=archive) as members:
                extract(members, Path(draft))
            yield Path(draft)
    except (OSError, tarfile.TarError) as error:
        raise Refusal(f"It could not be saved in {folder}: {getattr(error, 'strerror', None) or error}.") from None
