"""The views behind the form for a new workload: submitting it, previewing it, and uploading its code."""

from typing import Any

from django.http import HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_POST

from core.http.uploads import Upload
from tenants.auth.callers import principal_of
from tenants.views.forms import handle_form
from turnwell.documents import write_document
from workloads.selectors.workload_files import format_submit_command, simplify_document
from workloads.services.code import receive_code
from workloads.services.dry_run import dry_run
from workloads.services.submission import submit
from workloads.views.files import refusals_as_json
from workloads.views.workload_form import WorkloadForm


def new_workload(request: HttpRequest) -> HttpResponse:
    form = WorkloadForm(request)
    if form.wants_project_parts:
        return form.render_project_parts()

    def submit_or_preview(document: dict[str, Any]) -> HttpResponse:
        if "dry_run" in request.POST:
            return render(request, "workloads/new.html", _preview_context(form, document))
        return redirect(submit(principal_of(request), document, after=form.earlier_workload).url)

    return handle_form(request, form, submit_or_preview, "workloads/new.html")


@require_POST
def preview(request: HttpRequest) -> HttpResponse:
    """The panel beside the form, which is refreshed while the form is being filled in."""
    form = WorkloadForm(request)
    template = "workloads/preview.html"
    equivalents = _file_and_command(form.document()) if form.is_valid() else {}

    def render_forecast(document: dict[str, Any]) -> HttpResponse:
        return render(request, template, _preview_context(form, document))

    return form.run_action(render_forecast, saves=False) or render(request, template, {"form": form, **equivalents})


@require_POST
@refusals_as_json
def upload_code(request: HttpRequest) -> HttpResponse:
    """People zip a folder rather than its files, so the form unwraps one unless it is told to keep it."""
    project = request.GET.get("project", "")
    code = receive_code(principal_of(request), project, Upload(request), unwrap="keep_folder" not in request.GET)
    return JsonResponse({"id": code.key, "files": code.files, "folder": code.unwrapped_folder})


def _preview_context(form: WorkloadForm, document: dict[str, Any]) -> dict[str, Any]:
    forecast = dry_run(principal_of(form.request), document, after=form.earlier_workload)
    return {"form": form, "forecast": forecast, **_file_and_command(document)}


def _file_and_command(document: dict[str, Any]) -> dict[str, str]:
    simplified = simplify_document(document)
    return {"as_file": write_document(simplified), "as_command": format_submit_command(simplified)}
