"""The file browser of a data source."""

import codecs
import posixpath
from collections.abc import Callable
from functools import wraps
from typing import Any
from urllib.parse import urlencode

from django.contrib import messages
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.shortcuts import redirect, render
from django.views.decorators.http import require_POST

from core.http.downloads import download_response, image_content_type
from core.http.problems import problem_response
from core.http.uploads import Upload
from tenants.auth.callers import audit_refusal, principal_of
from turnwell.errors import Refusal, Unavailable
from workloads.models import DataSource
from workloads.services import files
from workloads.specs.data import FileQuery, Renaming

PREVIEW_BYTES = 256 * 1024


def refusals_as_json(view: Callable[..., HttpResponse]) -> Callable[..., HttpResponse]:
    """For a view that a page's script calls. The script shows a refusal itself, so it needs JSON and not a page."""

    @wraps(view)
    def wrapper(request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        try:
            return view(request, *args, **kwargs)
        except Refusal as refusal:
            audit_refusal(request, refusal)
            return problem_response(refusal.status, refusal.detail)

    return wrapper


def browse(request: HttpRequest, name: str) -> HttpResponse:
    query = _parse_query(request)
    return _render_folder(request, _fetch_source(request, name), query.path, query.cursor)


def preview(request: HttpRequest, name: str) -> HttpResponse:
    source = _fetch_source(request, name)
    path = _parse_query(request).path
    is_picture = bool(image_content_type(path))

    def read_start() -> dict[str, Any]:
        size, chunks = files.read_file(principal_of(request), source, path, 0 if is_picture else PREVIEW_BYTES)
        start = b"".join(chunks)
        has_utf16_mark = start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        text = start.decode("utf-16" if has_utf16_mark else "utf-8-sig", errors="replace")
        return {
            "size": size,
            "is_picture": is_picture,
            "is_truncated": size > PREVIEW_BYTES,
            "text": None if "\0" in text else text,
        }

    return _render_browser(request, "workloads/file.html", source, path, read_start)


def transfer(request: HttpRequest, name: str) -> HttpResponseBase:
    """GET downloads a file, and POST uploads one."""
    source = _fetch_source(request, name)
    if request.method == "POST":
        return _upload(request, source)
    path = _parse_query(request).path
    size, chunks = files.read_file(principal_of(request), source, path)
    return download_response(request, path, size, chunks)


@refusals_as_json
def _upload(request: HttpRequest, source: DataSource) -> HttpResponse:
    query = _parse_query(request)
    files.write_file(principal_of(request), source, query.path, Upload(request), overwrite=query.overwrite)
    return HttpResponse(status=204)


@require_POST
def file_action(request: HttpRequest, name: str, action: str) -> HttpResponse:
    source = _fetch_source(request, name)
    folder = _parse_query(request).path
    try:
        _apply_action(request, source, folder, action)
    except Refusal as refusal:
        audit_refusal(request, refusal)
        messages.error(request, refusal.detail)
        response = _render_folder(request, source, folder)
        response.status_code = refusal.status
        return response
    return redirect(f"{source.files_url}?{urlencode({'path': folder})}")


def _apply_action(request: HttpRequest, source: DataSource, folder: str, action: str) -> None:
    principal = principal_of(request)
    path = posixpath.join(folder, request.POST.get("name", ""))
    if action == "rename":
        spec = Renaming.parse({"path": path, "to": posixpath.join(folder, request.POST.get("to", ""))})
        files.rename_file(principal, source, spec.path, spec.to)
        return
    path = FileQuery.parse({"path": path}).path
    if path == folder:
        raise Refusal("Give a name.")
    if action == "folder":
        files.make_folder(principal, source, path)
    else:
        files.delete_file(principal, source, path, recursive=True)


def _fetch_source(request: HttpRequest, name: str) -> DataSource:
    return DataSource.objects.visible_to(principal_of(request)).fetch(name)


def _parse_query(request: HttpRequest) -> FileQuery:
    return FileQuery.parse(request.GET.dict())


def _render_folder(request: HttpRequest, source: DataSource, path: str, cursor: str = "") -> HttpResponse:
    def list_folder() -> dict[str, Any]:
        listing = files.list_files(principal_of(request), source, path, cursor)
        return {"files": sorted(listing.results, key=lambda file: file.kind != "folder"), "cursor": listing.cursor}

    return _render_browser(request, "workloads/files.html", source, path, list_folder)


def _render_browser(
    request: HttpRequest, template: str, source: DataSource, path: str, load: Callable[[], dict[str, Any]]
) -> HttpResponse:
    """`load` reads from the data source. If that is unavailable, the page is still shown, with the reason."""
    parts = path.split("/") if path else []
    crumbs = [(part, "/".join(parts[: depth + 1])) for depth, part in enumerate(parts)]
    context = {"source": source, "path": path, "folder": path and f"{path}/", "crumbs": crumbs, "typed": request.POST}
    try:
        return render(request, template, context | load())
    except Unavailable as refusal:
        return render(request, template, context | {"unavailable_reason": refusal.detail}, status=refusal.status)
