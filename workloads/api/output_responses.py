"""Outputs as downloads, for the API and for the pages."""

import posixpath

from django.http import HttpRequest, StreamingHttpResponse

from core.http.downloads import download_response
from tenants.auth.callers import principal_of
from turnwell.errors import Invalid
from workloads.models import Workload
from workloads.selectors.outputs import WorkloadOutputs
from workloads.storage.downloads import tar_response


def outputs_for(request: HttpRequest, key: str) -> WorkloadOutputs:
    principal = principal_of(request)
    return WorkloadOutputs(principal, Workload.objects.visible_to(principal).fetch(key))


def requested_path(request: HttpRequest) -> str:
    """The parameter `path`. Any character is allowed, since it is only compared with stored paths."""
    names = [name for name in request.GET.get("path", "").split("/") if name not in ("", ".")]
    if ".." in names:
        raise Invalid.at("path", "Give a path inside the working folder, without `..`.")
    return "/".join(names)


def archive_response(request: HttpRequest, outputs: WorkloadOutputs) -> StreamingHttpResponse:
    path = requested_path(request)
    name = f"{outputs.workload.key}-{posixpath.basename(path) or 'outputs'}.tar"
    return tar_response(request, name, *outputs.archive(path))


def file_response(request: HttpRequest, outputs: WorkloadOutputs) -> StreamingHttpResponse:
    path = requested_path(request)
    return download_response(request, path, *outputs.read(path))
