"""What the log viewer of a workload's page asks for. static/turnwell/log.js is the viewer."""

from collections.abc import Callable
from typing import NamedTuple

from django.http import HttpRequest, JsonResponse, StreamingHttpResponse

from tenants.auth.callers import principal_of
from turnwell.errors import Invalid, Refusal
from workloads.logs.lines.queries import Json, read_lines, search_lines
from workloads.logs.members import ALL_WORKERS, LAUNCHER, MAX_MERGED_WORKERS, member_of
from workloads.logs.response import log_response
from workloads.models import Workload
from workloads.selectors.logs import workload_for_logs


class WorkerChoice(NamedTuple):
    value: str
    label: str
    is_selected: bool


def log_choices(workload: Workload, culprit: int | None) -> list[WorkerChoice]:
    """Whose log can be shown. The member that failed first is selected. A single worker needs no choice."""
    member_count = workload.workers + bool(workload.launcher)
    if member_count <= 1:
        return []
    selected = member_of(workload, None) if culprit is None else culprit
    choices = []
    if workload.launcher:
        choices.append(WorkerChoice(LAUNCHER, "Launcher", is_selected=selected == workload.workers))
    if member_count <= MAX_MERGED_WORKERS:
        choices.append(WorkerChoice(ALL_WORKERS, "All", is_selected=False))
    for index in range(workload.workers):
        choices.append(WorkerChoice(str(index), f"Worker {index}", is_selected=index == selected))
    return choices


def download(request: HttpRequest, key: str) -> StreamingHttpResponse:
    return log_response(request, workload_for_logs(principal_of(request), key))


def lines(request: HttpRequest, key: str) -> JsonResponse:
    return _answer(request, key, read_lines)


def search(request: HttpRequest, key: str) -> JsonResponse:
    return _answer(request, key, search_lines)


def _answer(request: HttpRequest, key: str, query: Callable[[Workload, Json], Json]) -> JsonResponse:
    """The viewer shows a refusal's `detail` above the lines that it has."""
    workload = workload_for_logs(principal_of(request), key)
    headers = {"Cache-Control": "no-store"}
    try:
        return JsonResponse(query(workload, request.GET.dict()), headers=headers)
    except Refusal as refusal:
        detail = refusal.without_paths if isinstance(refusal, Invalid) else refusal.detail
        return JsonResponse({"detail": detail}, status=refusal.status, headers=headers)
