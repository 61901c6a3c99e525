"""The file browser."""

import codecs
import posixpath
from collections.abc import Callable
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
from workloads.services.files import read_file
from workloads.specs.data import FileQuery, Renaming

PREVIEW = 256 * 1024


def _source(request: HttpRequest, name: str) -> DataSource:
    return DataSource.objects.visible_to(principal_of(request)).fetch(name)


def _page(request: HttpRequest, template: str, source: DataSource, path: str, fetch: Callable[[], Any]) -> HttpResponse:
    parts = path.split("/") if path else []
    crumbs = [(part, "/".join(parts[: depth + 1])) for depth, part in enumerate(parts)]
    context = {"source": source, "path": path, "folder": path and f"{path}/", "crumbs": crumbs, "typed": request.POST}
    try:
        return render(request, template, context | fetch())
    except Unavailable as refusal:
        return render(request, template, context | {"away": refusal.detail}, status=refusal.status)


def _folder_page(request: HttpRequest, source: DataSource, path: str, cursor: str = "") -> HttpResponse:
    def fetch() -> dict[str, Any]:
        listing = files.list_files(principal_of(request), source, path, cursor)
        return {"files": sorted(listing.results, key=lambda each: each.kind != "folder"), "cursor": listing.cursor}

    return _page(request, "workloads/files.html", source, path, fetch)


def browse(request: HttpRequest, name: str) -> HttpResponse:
    query = FileQuery.parse(request.GET.dict())
    return _folder_page(request, _source(request, name), query.path, query.cursor)


def preview(request: HttpRequest, name: str) -> HttpResponse:
    source, path = _source(request, name), FileQuery.parse(request.GET.dict()).path

    def fetch() -> dict[str, Any]:
        size, chunks = files.read_file(principal_of(request), source, path, 0 if image_content_type(path) else PREVIEW)
        start = b"".join(chunks)
        is_wide = start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        text = start.decode("utf-16" if is_wide else "utf-8-sig", "replace")
        return {
            "size": size,
            "is_picture": image_content_type(path),
            "is_cut": size > PREVIEW,
            "text": None if "\0" in text else text,
        }

    return _page(request, "workloads/file.html", source, path, fetch)


def transfer(request: HttpRequest, name: str) -> HttpResponseBase:
    """A download, or an upload from the page's script, which shows a refusal itself."""
    principal, source = principal_of(request), _source(request, name)
    if request.method != "POST":
        path = FileQuery.parse(request.GET.dict()).path
        size, chunks = read_file(principal, source, path)
        return download_response(request, path, size, chunks)

    def store() -> HttpResponse:
        query = FileQuery.parse(request.GET.dict())
        files.write_file(principal, source, query.path, Upload(request), overwrite=query.overwrite)
        return HttpResponse(status=204)

    return for_a_script(request, store)


def for_a_script(request: HttpRequest, action: Callable[[], HttpResponse]) -> HttpResponse:
    try:
        return action()
    except Refusal as refusal:
        audit_refusal(request, refusal)
        return problem_response(refusal.status, refusal.detail)


@require_POST
def file_action(request: HttpRequest, name: str, action: str) -> HttpResponse:
    principal, source = principal_of(request), _source(request, name)
    folder, typed = FileQuery.parse(request.GET.dict()).path, request.POST.get("name", "")
    path = posixpath.join(folder, typed)
    try:
        if action == "rename":
            asked = Renaming.parse({"path": path, "to": posixpath.join(folder, request.POST.get("to", ""))})
            files.rename_file(principal, source, asked.path, asked.to)
        elif (path := FileQuery.parse({"path": path}).path) == folder:
            raise Refusal("Give a name.")
        elif action == "folder":
            files.make_folder(principal, source, path)
        else:
            files.delete_file(principal, source, path, recursive=True)
    except Refusal as refusal:
        audit_refusal(request, refusal)
        messages.error(request, refusal.detail)
        page = _folder_page(request, source, folder)
        page.status_code = refusal.status
        return page
    return redirect(f"{source.files_url}?{urlencode({'path': folder})}")


act = file_action  # MOVED
