"""A checkpoint or a model's version as a tar, which is made while it is sent."""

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


def require_files(principal: Principal, run: Run) -> None:
    """As with data sources, a viewer sees what there is, and not what is in it."""
    principal.require(Permission.SUBMIT, run.workload.project)


def members_of_version(version: Version) -> list[TarMember]:
    """From inside its folder."""
    if version.checkpoint:
        top = f"{version.checkpoint.name}/"
        return [replace(each, name=each.name.removeprefix(top)) for each in checkpoint_members(version.checkpoint)]
    return stored_under(version.run, version.path)


def stored_under(run: Run, path: str) -> list[TarMember]:
    files, (folder, name) = RunFiles(run), posixpath.split(path)
    inside = [TarMember(each.removeprefix(f"{path}/"), each, size) for each, size in files.walk(path)]
    return inside or [TarMember(name, path, each.size or 0) for each in files.all_children(folder) if each.name == name]


def checkpoint_response(request: HttpRequest, principal: Principal, checkpoint: Checkpoint) -> StreamingHttpResponse:
    require_files(principal, checkpoint.run)
    return tar_response(request, f"{checkpoint.name}.tar", RunFiles(checkpoint.run), require_content(checkpoint))


def version_response(request: HttpRequest, principal: Principal, version: Version) -> StreamingHttpResponse:
    require_files(principal, version.run)
    name = f"{version.model.name}-{version.number}"
    members = [replace(each, name=f"{name}/{each.name}") for each in members_of_version(version)]
    return tar_response(request, f"{name}.tar", RunFiles(version.run), members)


def code_response(request: HttpRequest, principal: Principal, version: Version) -> StreamingHttpResponse:
    require_files(principal, version.run)
    if not (code := version.code):
        raise NotFound("No code was sent with its workload. It ran what was in its image.")
    name = f"{version.model.name}-{version.number}-code.tgz"
    with translate_storage_errors("The code"):
        return download_response(request, name, code.size, default_storage.open(code.file).chunks())
