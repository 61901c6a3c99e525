"""The list of Jobs that have this portal's label, but of which it has no record."""

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST

from core.http.pagination import newest_first_page
from tenants.auth.callers import principal_of
from workloads.models import UnknownJob
from workloads.services.unknown_jobs import ADMINISTRATOR_ACTION, delete_unknown_job


def job_list(request: HttpRequest) -> HttpResponse:
    principal = principal_of(request)
    principal.require_administrator(ADMINISTRATOR_ACTION)
    jobs = UnknownJob.objects.visible_to(principal).with_related()
    return render(request, "workloads/unknown_jobs.html", newest_first_page(request, jobs))


@require_POST
def delete_job(request: HttpRequest, pk: str) -> HttpResponse:
    principal = principal_of(request)
    job = get_object_or_404(UnknownJob.objects.visible_to(principal).with_related(), pk=pk)
    delete_unknown_job(principal, job)
    messages.success(request, f"Job {job.name} is deleted. It is listed until its pods have gone.")
    return redirect("unknown-jobs")
