"""A checkpoint or a model's version as a tar, which is made while it is sent."""

import posixpath
import tarfile
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

from django.core.files.storage import default_storage
from django.http import HttpRequest, StreamingHttpResponse

from experiments.models import Version
from experiments.storage import Files
from tenants.principal import Principal
from tenants.roles import Permission
from turnwell.errors import NotFound, Refusal
from workloads.file_response import download
from workloads.models import Checkpoint, Run
from workloads.stored_files import plain_failures


@dataclass(frozen=True)
class Member:
    name: str
    stored: str  # in its run's folder
    size: int = 0
    link: str = ""
    mode: int = 0o644


def require_files(principal: Principal, run: Run) -> None:
    """As with data sources, a viewer sees what there is, and not what is in it."""
    principal.require(Permission.SUBMIT, run.workload.project)


def members_of(checkpoint: Checkpoint) -> list[Member]:
    """From the checkpoint's own name down. Links that lead out of it are left out."""
    members = []
    for path, (part, file) in checkpoint.files().items():
        link = posixpath.normpath(file.get("link", "/"))
        if "size" in file:
            members.append(Member(path, f"{part.folder}/{path}", file["size"], mode=file["mode"] | 0o600))
        elif not link.startswith("/") and link.split("/").count("..") < path.count("/"):
            members.append(Member(path, "", link=link))
    return sorted(members, key=lambda member: bool(member.link))


def members_of_version(version: Version) -> list[Member]:
    """From inside its folder."""
    if version.checkpoint:
        top = f"{version.checkpoint.name}/"
        return [replace(each, name=each.name.removeprefix(top)) for each in members_of(version.checkpoint)]
    return stored_under(version.run, version.path)


def stored_under(run: Run, path: str) -> list[Member]:
    files, (folder, name) = Files(run), posixpath.split(path)
    inside = [Member(each.removeprefix(f"{path}/"), each, size) for each, size in files.walk(path)]
    return inside or [Member(name, path, each.size or 0) for each in files.all_children(folder) if each.name == name]


def checkpoint_response(request: HttpRequest, principal: Principal, checkpoint: Checkpoint) -> StreamingHttpResponse:
    require_files(principal, checkpoint.run)
    return _tar(request, f"{checkpoint.name}.tar", Files(checkpoint.run), members_of(checkpoint))


def version_response(request: HttpRequest, principal: Principal, version: Version) -> StreamingHttpResponse:
    require_files(principal, version.run)
    name = f"{version.model.name}-{version.number}"
    members = [replace(each, name=f"{name}/{each.name}") for each in members_of_version(version)]
    return _tar(request, f"{name}.tar", Files(version.run), members)


def code_response(request: HttpRequest, principal: Principal, version: Version) -> StreamingHttpResponse:
    require_files(principal, version.run)
    if not (code := version.code):
        raise NotFound("No code was sent with its workload. It ran what was in its image.")
    name = f"{version.model.name}-{version.number}-code.tgz"
    with plain_failures("The code"):
        return download(request, name, code.size, default_storage.open(code.file).chunks())


def _tar(request: HttpRequest, name: str, files: Files, members: Iterable[Member]) -> StreamingHttpResponse:
    """Its length is announced, so that one that breaks off is noticed."""
    headed = [(_header(member), member) for member in members]

    def chunks() -> Iterator[bytes]:
        with suppress(Refusal, OSError):
            for header, member in headed:
                yield header
                yield from files.read(member.stored)[1] if member.size else ()
                yield bytes(-member.size % tarfile.BLOCKSIZE)
            yield bytes(2 * tarfile.BLOCKSIZE)

    size = sum(len(header) + member.size + -member.size % tarfile.BLOCKSIZE for header, member in headed)
    return download(request, name, size + 2 * tarfile.BLOCKSIZE, chunks())


def _header(member: Member) -> bytes:
    info = tarfile.TarInfo(member.name)
    info.size, info.mode, info.mtime, info.linkname = member.size, member.mode, int(time.time()), member.link
    info.type = tarfile.SYMTYPE if member.link else tarfile.REGTYPE
    return info.tobuf()
