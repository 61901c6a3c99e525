"""Stored files as a tar, which is made while it is sent."""

import logging
import posixpath
import tarfile
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cache
from itertools import groupby

from django.http import HttpRequest, StreamingHttpResponse

from core.http.downloads import download_response
from core.storage.errors import translate_storage_errors
from turnwell.errors import NotFound, Refusal, Unavailable, quoted
from workloads.backends.agent.manifest import WHOLE_FOLDER, exact_name, printable, top_name
from workloads.backends.agent.uploader import PACK_SIZE
from workloads.models import Checkpoint
from workloads.models.checkpoints import Record
from workloads.storage.links import target_of
from workloads.storage.stores import FOLDER_CHUNK, RunFiles

logger = logging.getLogger(__name__)

MAX_LINKS = 8  # followed one after another
MAX_MEMBERS = 1_000_000
MAX_PACK = 2 * PACK_SIZE

Lookup = Callable[[str], Mapping[str, Record]]  # gives the stored files under a top-level name, by their paths
TargetOf = Callable[[Record], str | None]


@dataclass(frozen=True)
class TarMember:
    name: str
    stored: str  # the object, in its run's folder
    size: int = 0
    link: str = ""
    mode: int = 0o644
    offset: int = 0
    modified: int = 0  # in nanoseconds
    exact_path: str = ""  # as it was written, where that is not UTF-8


def members_at(path: str, lookup: Lookup, target_of: TargetOf = target_of, *, depth: int = 0) -> list[TarMember]:
    """The file or folder at `path`. A link that leads out of it is replaced by the stored files that it leads to."""
    members = []
    files = lookup(top_name(path))
    folder = path
    while folder := posixpath.dirname(folder):  # the path may itself lead through a link
        if "link" in files.get(folder, {}) and (target := target_of(files[folder])):
            return _link_members(path, path, target + path.removeprefix(folder), lookup, target_of, depth)
    for inner, record in files.items():
        if path and inner != path and not inner.startswith(f"{path}/"):
            continue
        if "size" in record:
            members.append(_file_member(record))
        elif "link" in record and (target := target_of(record)):
            members += _link_members(path, inner, target, lookup, target_of, depth)
        if len(members) > MAX_MEMBERS:
            raise Unavailable(f"Its links lead to more than {MAX_MEMBERS:,} files.")
    return sorted(members, key=lambda member: bool(member.link))


def checkpoint_members(checkpoint: Checkpoint) -> list[TarMember]:
    """From the checkpoint's own name down."""
    if checkpoint.name == WHOLE_FOLDER:
        files = checkpoint.files()
        return members_at("", lambda _: files)

    @cache
    def lookup(name: str) -> Mapping[str, Record]:
        found = checkpoint if name == checkpoint.name else sibling_of(checkpoint, name)
        return found.files() if found else {}

    return members_at(checkpoint.name, lookup)


def sibling_of(checkpoint: Checkpoint, name: str) -> Checkpoint | None:
    """The checkpoint of that name in the same folder, at the time when this one was there."""
    namesakes = checkpoint.run.checkpoints.kept().filter(name=name, held_back="").order_by("pk")
    if checkpoint.is_present or not checkpoint.replaced_in:
        return namesakes.filter(is_present=True).first() or namesakes.last()
    return namesakes.filter(generation__lt=checkpoint.replaced_in).last()


def resolve_link(checkpoint: Checkpoint) -> Checkpoint:
    """The checkpoint that one such as `latest` leads to, or else that one itself."""
    for _ in range(MAX_LINKS):
        record = checkpoint.files().get(checkpoint.name, {}) if checkpoint.links_to else {}
        target = target_of(record) if "link" in record else None
        if not target or "/" in target or not (sibling := sibling_of(checkpoint, target)):
            break
        checkpoint = sibling
    return checkpoint


def require_content(checkpoint: Checkpoint) -> list[TarMember]:
    if members := checkpoint_members(checkpoint):
        return members
    link = checkpoint.files().get(checkpoint.name, {}).get("link")
    cause = f"is a link to {quoted(link)}, which is not among its stored checkpoints" if link else "has no files"
    raise NotFound(f"Checkpoint {checkpoint.name} {cause}.")


def read_member(files: RunFiles, member: TarMember) -> Iterator[bytes]:
    return _started(_content(files, member), 0)


def tar_response(
    request: HttpRequest, name: str, files: RunFiles, members: Iterable[TarMember]
) -> StreamingHttpResponse:
    """Its length is announced, so that one that breaks off is noticed. A pack of small files is read once."""
    ordered = sorted(members, key=lambda member: (bool(member.link), member.stored, member.offset))
    headed = [(_header(member), member) for member in ordered]

    def chunks() -> Generator[bytes]:
        for _, group in groupby(headed, key=lambda pair: pair[1].stored):
            yield from _tar_of_object(files, list(group))
        yield bytes(2 * tarfile.BLOCKSIZE)

    before_content = 0
    for header, member in headed:
        before_content += len(header)
        if member.size:
            break
    size = sum(len(header) + member.size + -member.size % tarfile.BLOCKSIZE for header, member in headed)
    return download_response(request, name, size + 2 * tarfile.BLOCKSIZE, _started(chunks(), before_content))


def _started(chunks: Generator[bytes], before_content: int) -> Iterator[bytes]:
    """Reads the first stored bytes at once, while a failure can still be answered with an error's status."""
    first = bytearray()
    for chunk in chunks:
        first += chunk
        if len(first) > before_content:
            break

    def whole() -> Iterator[bytes]:
        with closing(chunks):
            yield bytes(first)
            try:
                yield from chunks
            except Refusal as refusal:
                logger.error("A download broke off: %s", refusal.detail)

    return whole()


def _tar_of_object(files: RunFiles, headed: list[tuple[bytes, TarMember]]) -> Iterator[bytes]:
    if not any(member.offset for _, member in headed):
        for header, member in headed:
            yield header
            yield from _content(files, member)
            yield bytes(-member.size % tarfile.BLOCKSIZE)
        return
    first = headed[0][1]
    span = replace(first, size=max(member.offset + member.size for _, member in headed) - first.offset)
    if span.size > MAX_PACK:
        raise Unavailable("A pack of small files is larger than any that an agent makes.")
    pack = memoryview(b"".join(_content(files, span)))
    piece = bytearray()  # each piece that is sent costs a trip to another thread
    for header, member in headed:
        piece += header
        piece += pack[member.offset - first.offset :][: member.size]
        piece += bytes(-member.size % tarfile.BLOCKSIZE)
        if len(piece) > FOLDER_CHUNK:
            yield bytes(piece)
            piece.clear()
    yield bytes(piece)


def _content(files: RunFiles, member: TarMember) -> Generator[bytes]:
    """Refuses a short file, since the next member would pass for the rest of it."""
    left = member.size
    if not left:
        return
    with translate_storage_errors(quoted(member.name)):
        try:
            chunks = files.read_range(member.stored, member.offset, member.size)
        except NotFound:
            raise NotFound(f"{quoted(member.name)} was stored, but is missing from its store.") from None
        for chunk in chunks:
            left -= len(chunk)
            yield chunk
    if left:
        raise Unavailable(f"The store gave only a part of {quoted(member.name)}. Try again shortly.")


def _file_member(record: Record) -> TarMember:
    exact = exact_name(record) if "raw_path" in record else ""
    mode = record["mode"] | 0o600
    return TarMember(
        record["path"], record["object"], record["size"], "", mode, record["offset"], record["modified"], exact
    )


def _link_members(top: str, path: str, target: str, lookup: Lookup, target_of: TargetOf, depth: int) -> list[TarMember]:
    if path != top and (not top or target.startswith(f"{top}/")):
        return [TarMember(path, "", link=posixpath.relpath(target, posixpath.dirname(path) or "."))]
    if depth >= MAX_LINKS:
        return []
    found = members_at(target, lookup, target_of, depth=depth + 1)
    return [replace(member, name=path + member.name.removeprefix(target)) for member in found]


def _header(member: TarMember) -> bytes:
    exact = {printable(name): name for name in member.exact_path.split("/")}
    info = tarfile.TarInfo("/".join(exact.get(name, name) for name in member.name.split("/")))
    info.size, info.mode, info.linkname = member.size, member.mode, member.link
    info.mtime = member.modified // 10**9 or int(time.time())
    info.type = tarfile.SYMTYPE if member.link else tarfile.REGTYPE
    return info.tobuf(encoding="utf-8")


Member = TarMember  # MOVED

link_target = resolve_link  # MOVED

members_of = checkpoint_members  # MOVED
