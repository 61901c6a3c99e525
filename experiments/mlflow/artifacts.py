"""Files, at EXPERIMENT/RUN/artifacts/..., EXPERIMENT/RUN/models/ID/artifacts/... and versions/ID/..."""

import re
from typing import Any

from django.db.models import QuerySet

from core.http.downloads import download_response
from core.http.uploads import Upload
from experiments.mlflow.calls import Call
from experiments.models import Version
from experiments.registry.downloads import members_of_version, require_files
from tenants.auth.roles import Permission
from turnwell.errors import Conflict, Invalid, NotFound, quoted
from workloads.models import Run
from workloads.specs.data import FileQuery
from workloads.storage.downloads import TarMember, read_member
from workloads.storage.stores import RunFiles


def versions_for(call: Call) -> QuerySet[Version]:
    rows = Version.objects.with_related()
    if call.workload:
        return rows.filter(run__workload=call.workload)
    return rows.filter(call.principal.where(Permission.VIEW, "model__project"))


def located(call: Call, path: str) -> tuple[Run, str]:
    """The run, and the path in its folder."""
    found = re.fullmatch(r"[^/]+/([a-z0-9]+)/((?:models/m-[a-z0-9]+/)?artifacts(?:/.*)?)", _clean(path), re.DOTALL)
    if not found:
        raise NotFound(f"{quoted(path)} is not among a run's artifacts.")
    return call.run(found[1]), found[2]


def list_files(call: Call) -> Any:
    path = call.request.GET.get("path", "")
    if registered := _registered(call, path):
        _, inner, members = registered
        below = (each for each in members if each.name.startswith(inner and f"{inner}/"))
        tails = {each.name[len(inner) :].lstrip("/"): each.size for each in below}
        found = {tail.partition("/")[0]: None if "/" in tail else size for tail, size in tails.items()}
    else:
        run, inner = located(call, path)
        found = {each.name: None if each.kind == "folder" else each.size for each in RunFiles(run).children(inner)}
    return {
        "files": [
            {"path": name, "is_dir": size is None, **({} if size is None else {"file_size": size})}
            for name, size in found.items()
        ]
    }


def read_file(call: Call, path: str) -> Any:
    if registered := _registered(call, path):
        run, name, members = registered
        if not (member := next((each for each in members if each.name == name), None)):
            raise NotFound(f"{quoted(name)} is not a file of this version.")
    else:
        member = None
        run, stored = located(call, path)
    if not call.workload:
        require_files(call.principal, run)
    if member:
        return download_response(call.request, path, member.size, read_member(RunFiles(run), member))
    return download_response(call.request, path, *RunFiles(run).read(stored))


def write_file(call: Call, path: str) -> None:
    call.reporter()
    run, stored = located(call, path)
    if not stored.partition("artifacts")[2]:
        raise Invalid.at("", "Name a file in the folder of artifacts.")
    registered = run.versions.exclude(path="").values_list("path", flat=True)
    if any(f"{stored}/".startswith(f"{each}/") for each in registered):
        raise Conflict(f"{quoted(stored)} is part of a registered version, which never changes. Use a new path.")
    RunFiles(run).write(stored, Upload(call.request))


def _registered(call: Call, path: str) -> tuple[Run, str, list[TarMember]] | None:
    if not (found := re.fullmatch(r"versions/([0-9]{1,18})(?:/(.*))?", _clean(path), re.DOTALL)):
        return None
    if not (version := versions_for(call).filter(pk=int(found[1])).first()):
        raise NotFound("There is no such version, or you may not see it.")
    return version.run, found[2] or "", [each for each in members_of_version(version) if not each.link]


def _clean(path: str) -> str:
    return FileQuery.parse({"path": path}).path
