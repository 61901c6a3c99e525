"""The list of workloads, a workload's page, and the approvals inbox."""

from typing import Any

from django.contrib import messages
from django.http import HttpRequest, HttpResponse, StreamingHttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_POST

from quotas.models import QuotaRequest
from tenants.callers import note_refusal, principal_of
from tenants.entries import Decision
from tenants.models import Scope
from tenants.pages.paging import newest_first
from tenants.roles import Permission
from turnwell.errors import Conflict, Forbidden, Invalid
from workloads.effects import effects_of
from workloads.entries import WorkloadChange, WorkloadFilter
from workloads.log_response import log_response
from workloads.models import Workload
from workloads.models.workloads import Priority
from workloads.services import approvals, control, submission
from workloads.standings import Standings
from workloads.states import State, Trigger
from workloads.transitions import can_move

MAX_EVENTS_SHOWN = 100
MAX_REQUESTS_SHOWN = 100


def _visible(request: HttpRequest) -> Any:
    return Workload.objects.visible_to(principal_of(request)).select_related("project", "requester", "pool")


def workload_list(request: HttpRequest) -> HttpResponse:
    query = {name: value for name, value in request.GET.items() if value and name in WorkloadFilter.model_fields}
    context = {
        **newest_first(request, _visible(request).matching(**WorkloadFilter.parse(query).model_dump())),
        "standings": Standings(),
        "query": query,
        "states": State.choices,
        "projects": Scope.objects.visible_to(principal_of(request)).projects().order_by("name"),
    }
    return render(request, "workloads/list.html", context)


def workload_page(request: HttpRequest, key: str, status: int = 200) -> HttpResponse:
    principal, workload = principal_of(request), _visible(request).fetch(key)
    controls = control.may_control(principal, workload)
    approves = workload.approval_scope and principal.can(Permission.APPROVE, workload.approving_scope)
    may_decide = approves and workload.awaits_decision and not approvals.is_own(principal, workload)
    attempts = list(workload.attempts.select_related("pool"))
    context = {
        "workload": workload,
        "attempts": attempts,
        "attempt": attempts[-1] if attempts else None,
        "events": workload.events.order_by("-pk")[:MAX_EVENTS_SHOWN],
        "may_decide": may_decide,
        "effects": effects_of(principal, [workload])[0] if may_decide else [],
        "may_change": controls and not workload.is_final,
        "priorities": Priority.choices,
        "typed": request.POST if "priority" in request.POST else None,
        "may_revoke": approves and can_move(workload, Trigger.REVOKE) and not workload.is_ending_for_good,
        "may_cancel": controls and can_move(workload, Trigger.CANCEL) and not workload.is_ending_for_good,
        "may_pause": controls and can_move(workload, Trigger.PAUSE) and not workload.ending,
        "may_resume": controls and can_move(workload, Trigger.RESUME),
        "standing": Standings().of(workload),
        "may_retry": workload.is_final and principal.can(Permission.SUBMIT, workload.project),
        "may_delete": controls and workload.is_final,
        "comment": request.POST.get("comment", ""),
    }
    return render(request, "workloads/detail.html", context, status=status)


def workload_log(request: HttpRequest, key: str) -> StreamingHttpResponse:
    return log_response(request, _visible(request).fetch(key))


@require_POST
def act(request: HttpRequest, key: str, action: str) -> HttpResponse:
    principal, workload = principal_of(request), _visible(request).fetch(key)
    try:
        match action:
            case "cancel":
                control.cancel(principal, workload)
            case "change":
                typed = {name: request.POST.get(name) or None for name in WorkloadChange.model_fields}
                control.change(principal, workload, WorkloadChange.parse(typed))
            case "pause":
                control.pause(principal, workload)
            case "resume":
                control.resume(principal, workload)
            case "retry":
                workload = submission.retry(principal, workload)
            case "delete":
                control.delete(principal, workload)
                messages.success(request, f"Workload {workload.name} is deleted.")
                return redirect("workloads")
            case _:
                decide = {"approve": approvals.approve, "reject": approvals.reject, "revoke": approvals.revoke}[action]
                decide(
                    principal,
                    workload,
                    Decision.parse({name: request.POST.get(name) for name in Decision.model_fields}),
                )
    except (Invalid, Forbidden, Conflict) as refusal:
        note_refusal(request, refusal)
        messages.error(request, refusal.detail)
        return workload_page(request, key, refusal.status)
    if "inbox" in request.POST:
        messages.success(request, f"{workload.name} is {'approved' if action == 'approve' else 'rejected'}.")
        return redirect("approvals")
    return redirect(workload.url)


def inbox(request: HttpRequest) -> HttpResponse:
    principal = principal_of(request)
    waiting = list(_visible(request).awaiting(principal).order_by("pk")[:MAX_REQUESTS_SHOWN])
    context = {
        "requests": list(zip(waiting, effects_of(principal, waiting), strict=True)),
        "quota_requests": QuotaRequest.objects.awaiting(principal).in_full().order_by("pk")[:MAX_REQUESTS_SHOWN],
        "own": _visible(request).filter(state=State.AWAITING_APPROVAL, requester=principal.account)[
            :MAX_REQUESTS_SHOWN
        ],
    }
    return render(request, "workloads/inbox.html", context)
