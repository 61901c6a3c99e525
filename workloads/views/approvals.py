"""The approvals inbox."""

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from core.http.pagination import numbered_page
from quotas.models import QuotaRequest
from tenants.auth.callers import principal_of
from workloads.models import Workload
from workloads.selectors.approval_effects import describe_approval_effects
from workloads.selectors.reviews import reviews_of

MAX_REQUESTS_SHOWN = 25


def inbox(request: HttpRequest) -> HttpResponse:
    principal = principal_of(request)
    visible = Workload.objects.visible_to(principal).select_related("project", "requester", "pool")
    page = numbered_page(request, visible.awaiting(principal).order_by("pk"), MAX_REQUESTS_SHOWN)
    waiting = page["rows"]
    own = list(visible.undecided().filter(requester=principal.account)[:MAX_REQUESTS_SHOWN])
    reviews = reviews_of([*waiting, *own])
    requests = []
    for workload, effects in zip(waiting, describe_approval_effects(principal, waiting), strict=True):
        review = reviews[workload.key]
        requests.append((workload, review, review.obstacle_for(principal), effects))
    context = page | {
        "requests": requests,
        "quota_requests": QuotaRequest.objects.awaiting(principal).with_related().order_by("pk")[:MAX_REQUESTS_SHOWN],
        "own": [(workload, reviews[workload.key]) for workload in own],
    }
    return render(request, "workloads/inbox.html", context)
