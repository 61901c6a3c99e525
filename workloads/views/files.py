"""The file browser of a data source."""

import codecs
import posixpath
from collections.abc import Callable
from functools import wraps
from typing import Any
from urllib.parse import unquote, urlencode

from django.contrib import messages
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.shortcuts import redirect, render
from django.views.decorators.http import require_POST

from core.http.downloads import download_response, image_content_type
from core.http.problems import problem_response
from core.http.uploads import Upload
from tenants.auth.callers import audit_refusal, principal_of
from turnwell.errors import Refusal, Unavailable
from turnwell.file_names import shown_name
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
    return _render_folder(request, _fetch_source(request, name), _parse_query(request))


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
    """GET downloads a file, and POST uploads one. With HEAD, the page asks whether an upload would replace one."""
    source = _fetch_source(request, name)
    if request.method == "POST":
        return _upload(request, source)
    path = _parse_query(request).path
    size, chunks = files.read_file(principal_of(request), source, path, 0 if request.method == "HEAD" else None)
    return download_response(request, path, size, chunks)


def download_folder(request: HttpRequest, name: str) -> HttpResponseBase:
    source = _fetch_source(request, name)
    file_name, chunks = files.read_archive(principal_of(request), source, _parse_query(request).path)
    return download_response(request, file_name, None, chunks)


@refusals_as_json
def _upload(request: HttpRequest, source: DataSource) -> HttpResponse:
    query = _parse_query(request)
    files.write_file(principal_of(request), source, query.path, Upload(request), overwrite=query.overwrite)
    return HttpResponse(status=204)


@require_POST
def file_action(request: HttpRequest, name: str, action: str) -> HttpResponse:
    source = _fetch_source(request, name)
    query = _parse_query(request)
    try:
        _apply_action(request, source, query.path, action)
    except Refusal as refusal:
        audit_refusal(request, refusal)
        messages.error(request, refusal.detail)
        response = _render_folder(request, source, query)
        response.status_code = refusal.status
        return response
    return redirect(f"{source.files_url}?{_page_query(query)}")


def _apply_action(request: HttpRequest, source: DataSource, folder: str, action: str) -> None:
    principal = principal_of(request)
    name = request.POST.get("name", "")
    # A listed name comes percent-encoded, because a browser rewrites the line breaks in a form's values.
    path = posixpath.join(folder, name if action == "folder" else unquote(name))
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


def _page_query(query: FileQuery) -> str:
    """Leads back to the same page of the same folder."""
    return urlencode({"path": query.path, "cursor": query.cursor} if query.cursor else {"path": query.path})


def _render_folder(request: HttpRequest, source: DataSource, query: FileQuery) -> HttpResponse:
    def list_folder() -> dict[str, Any]:
        listing = files.list_files(principal_of(request), source, query.path, query.cursor)
        return {
            "files": sorted(listing.results, key=lambda file: file.kind != "folder"),
            "cursor": listing.cursor,
            "is_later_page": bool(query.cursor),
            "query": _page_query(query),
        }

    return _render_browser(request, "workloads/files.html", source, query.path, list_folder)


def _render_browser(
    request: HttpRequest, template: str, source: DataSource, path: str, load: Callable[[], dict[str, Any]]
) -> HttpResponse:
    """`load` reads from the data source. If that is unavailable, the page is still shown, with the reason."""
    parts = path.split("/") if path else []
    crumbs = [(shown_name(part), "/".join(parts[: depth + 1])) for depth, part in enumerate(parts)]
    context = {
        "source": source,
        "files_url": source.files_url,
        "path": path,
        "folder": path and f"{path}/",
        "crumbs": crumbs,
        "typed": request.POST,
    }
    try:
        return render(request, template, context | load())
    except Unavailable as refusal:
        return render(request, template, context | {"unavailable_reason": refusal.detail}, status=refusal.status)
