"""MLflow's artifact proxy.

Its paths are EXPERIMENT/RUN/artifacts/..., EXPERIMENT/RUN/models/ID/artifacts/... and versions/ID/...
"""

import re
from typing import NamedTuple

from django.db.models import QuerySet
from django.http import StreamingHttpResponse

from core.http.downloads import download_response
from core.http.uploads import Upload
from experiments.mlflow.calls import ApiCall, JsonObject
from experiments.models import Version
from experiments.services.downloads import require_file_access, version_members
from tenants.auth.roles import Permission
from turnwell.errors import Conflict, Invalid, NotFound, quoted
from workloads.models import Run
from workloads.specs.data import FileQuery
from workloads.storage.downloads import TarMember, read_member
from workloads.storage.sizes import record_artifact
from workloads.storage.stores import RunFiles


class _VersionLocation(NamedTuple):
    run: Run
    path: str  # inside the version's folder
    members: list[TarMember]  # all the version's files


def visible_versions(call: ApiCall) -> QuerySet[Version]:
    rows = Version.objects.with_related()
    if call.workload:
        return rows.filter(run__workload=call.workload)
    return rows.filter(call.principal.where(Permission.VIEW, "model__project"))


def locate_artifact(call: ApiCall, path: str) -> tuple[Run, str]:
    """Returns the run, and the path inside its folder."""
    match = re.fullmatch(
        r"[^/]+/([a-z0-9]+)/((?:models/m-[a-z0-9]+/)?artifacts(?:/.*)?)", _normalise_path(path), re.DOTALL
    )
    if not match:
        raise NotFound(f"{quoted(path)} is not among a run's artifacts.")
    return call.run(match[1]), match[2]


def list_files(call: ApiCall) -> JsonObject:
    path = call.request.GET.get("path", "")
    sizes: dict[str, int | None] = {}  # by name; None for a folder
    location = _locate_in_version(call, path)
    if location:
        prefix = f"{location.path}/" if location.path else ""
        for member in location.members:
            if member.name.startswith(prefix):
                name, slash, _ = member.name.removeprefix(prefix).lstrip("/").partition("/")
                sizes[name] = None if slash else member.size
    else:
        run, folder = locate_artifact(call, path)
        for file in RunFiles(run).children(folder):
            sizes[file.name] = None if file.kind == "folder" else file.size
    return {"files": [_file_json(name, size) for name, size in sizes.items()]}


def read_file(call: ApiCall, path: str) -> StreamingHttpResponse:
    location = _locate_in_version(call, path)
    if not location:
        run, stored = locate_artifact(call, path)
        _require_read_access(call, run)
        return download_response(call.request, path, *RunFiles(run).read(stored))
    member = next((member for member in location.members if member.name == location.path), None)
    if not member:
        raise NotFound(f"{quoted(location.path)} is not a file of this version.")
    _require_read_access(call, location.run)
    return download_response(call.request, path, member.size, read_member(RunFiles(location.run), member))


def write_file(call: ApiCall, path: str) -> None:
    call.require_workload()
    run, stored = locate_artifact(call, path)
    if not stored.partition("artifacts")[2]:
        raise Invalid.at("", "Name a file in the folder of artifacts.")
    registered = run.versions.exclude(path="").values_list("path", flat=True)
    if any(f"{stored}/".startswith(f"{folder}/") for folder in registered):
        raise Conflict(f"{quoted(stored)} is part of a registered version, which never changes. Use a new path.")
    upload = Upload(call.request)
    RunFiles(run).write(stored, upload)
    record_artifact(run, stored, upload.size)


def _locate_in_version(call: ApiCall, path: str) -> _VersionLocation | None:
    """None if the path is not below versions/ID."""
    match = re.fullmatch(r"versions/([0-9]{1,18})(?:/(.*))?", _normalise_path(path), re.DOTALL)
    if not match:
        return None
    version = visible_versions(call).filter(pk=int(match[1])).first()
    if not version:
        raise NotFound("There is no such version, or you may not see it.")
    return _VersionLocation(version.run, match[2] or "", [file for file in version_members(version) if not file.link])


def _require_read_access(call: ApiCall, run: Run) -> None:
    if not call.workload:  # a workload's token has found only its own runs
        require_file_access(call.principal, run)


def _file_json(name: str, size: int | None) -> JsonObject:
    return {"path": name, "is_dir": True} if size is None else {"path": name, "is_dir": False, "file_size": size}


def _normalise_path(path: str) -> str:
    return FileQuery.parse({"path": path}).path
