"""Streams a checkpoint or a model version as a tar, and a version's code as it was sent."""

import posixpath
from dataclasses import replace

from django.core.files.storage import default_storage
from django.http import HttpRequest, StreamingHttpResponse

from core.http.downloads import download_response
from core.storage.errors import translate_storage_errors
from experiments.models import Version
from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from turnwell.errors import NotFound
from workloads.models import Checkpoint, Run
from workloads.storage.downloads import TarMember, checkpoint_members, require_content, tar_response
from workloads.storage.stores import RunFiles


def require_file_access(principal: Principal, run: Run) -> None:
    """As with data sources, a viewer may list files, but reading them takes the right to submit."""
    principal.require(Permission.SUBMIT, run.workload.project)


def version_members(version: Version) -> list[TarMember]:
    """The version's files, named relative to its folder."""
    if version.checkpoint:
        prefix = f"{version.checkpoint.name}/"
        return [
            replace(member, name=member.name.removeprefix(prefix)) for member in checkpoint_members(version.checkpoint)
        ]
    return members_under(version.run, version.path)


def members_under(run: Run, path: str) -> list[TarMember]:
    """The files inside a folder of the run, or the single file at that path."""
    files = RunFiles(run)
    inside = [TarMember(stored.removeprefix(f"{path}/"), stored, size) for stored, size in files.walk(path)]
    if inside:
        return inside
    folder, name = posixpath.split(path)
    return [TarMember(name, path, file.size or 0) for file in files.all_children(folder) if file.name == name]


def checkpoint_response(request: HttpRequest, principal: Principal, checkpoint: Checkpoint) -> StreamingHttpResponse:
    require_file_access(principal, checkpoint.run)
    return tar_response(request, f"{checkpoint.name}.tar", RunFiles(checkpoint.run), require_content(checkpoint))


def version_response(request: HttpRequest, principal: Principal, version: Version) -> StreamingHttpResponse:
    require_file_access(principal, version.run)
    name = f"{version.model.name}-{version.number}"
    members = [replace(member, name=f"{name}/{member.name}") for member in version_members(version)]
    return tar_response(request, f"{name}.tar", RunFiles(version.run), members)


def code_response(request: HttpRequest, principal: Principal, version: Version) -> StreamingHttpResponse:
    require_file_access(principal, version.run)
    code = version.code
    if not code:
        raise NotFound("No code was sent with its workload. It ran what was in its image.")
    name = f"{version.model.name}-{version.number}-code.tgz"
    with translate_storage_errors("The code"):
        return download_response(request, name, code.size, default_storage.open(code.file).chunks())
