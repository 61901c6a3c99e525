"""The pages of a workload's outputs."""

import posixpath
import shlex
from dataclasses import dataclass
from datetime import datetime

from django.http import HttpRequest, HttpResponse, StreamingHttpResponse
from django.shortcuts import render

from tenants.auth.roles import Permission
from workloads.api.output_responses import archive_response, file_response, outputs_for, requested_path
from workloads.selectors.outputs import OutputFile, why_no_outputs

MAX_ROWS = 2000
MAX_ROWS_IN_BRIEF = 8


@dataclass
class OutputRow:
    """A file, or a folder with all that is in it."""

    name: str
    path: str
    is_folder: bool
    link: str = ""
    size: int = 0
    files: int = 0
    modified_at: datetime | None = None
    is_incomplete: bool = False


def outputs_page(request: HttpRequest, key: str) -> HttpResponse:
    """With `?brief`, renders only the card that a workload's own page embeds."""
    outputs = outputs_for(request, key)
    path = requested_path(request)
    is_brief = "brief" in request.GET
    files = outputs.files(path)
    rows = _rows_in(path, files)
    shown = rows[: MAX_ROWS_IN_BRIEF if is_brief else MAX_ROWS]
    context = {
        "workload": outputs.workload,
        "path": path,
        "parent": posixpath.dirname(path),
        "rows": shown,
        "more": len(rows) - len(shown),
        "count": len(files),
        "downloadable": sum(file.is_downloadable for file in files),
        "size": sum(file.size for file in files),
        "why_none": "" if outputs.workload.storage_problem else why_no_outputs(outputs.workload),
        "command": _download_command(outputs.workload.key, path),
        "may_open": outputs.principal.can(Permission.SUBMIT, outputs.workload.project),
    }
    return render(request, "workloads/outputs_part.html" if is_brief else "workloads/outputs.html", context)


def download_outputs(request: HttpRequest, key: str) -> StreamingHttpResponse:
    return archive_response(request, outputs_for(request, key))


def download_output_file(request: HttpRequest, key: str) -> StreamingHttpResponse:
    return file_response(request, outputs_for(request, key))


def _download_command(key: str, path: str) -> str:
    words = ["turnwell", "download", key]
    if path:
        words.append(f"./{path}" if path.startswith("-") else path)  # a leading dash would read as an option
    return shlex.join(words)


def _rows_in(folder: str, files: list[OutputFile]) -> list[OutputRow]:
    """Sums the files into one row for each entry of the folder. Folders come first."""
    rows: dict[str, OutputRow] = {}
    for file in files:
        parent = posixpath.dirname(folder) if file.path == folder else folder
        name, slash, _ = file.path.removeprefix(f"{parent}/").partition("/")
        link = "" if slash else file.link
        row = rows.setdefault(name, OutputRow(name, posixpath.join(parent, name), is_folder=bool(slash), link=link))
        row.size += file.size
        row.files += 1
        row.is_incomplete |= file.is_incomplete
        row.modified_at = max(filter(None, [row.modified_at, file.modified_at]), default=None)
    return sorted(rows.values(), key=lambda row: (not row.is_folder, row.name))
