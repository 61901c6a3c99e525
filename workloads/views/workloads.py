"""A workload's page, and the approvals inbox."""

from typing import Any

from django.contrib import messages
from django.db import transaction
from django.http import HttpRequest, HttpResponse, StreamingHttpResponse
from django.shortcuts import redirect, render
from django.utils import timezone
from django.views.decorators.http import require_POST

from core.http.pagination import numbered_page
from quotas.models import QuotaRequest
from tenants.auth.callers import principal_of
from tenants.auth.contents import require_contents, why_hidden
from tenants.auth.roles import Permission
from tenants.auth.sessions import render_external_redirect
from tenants.services import audit
from tenants.specs.accounts import Decision
from tenants.views.refusals import collecting_refusals
from turnwell.errors import Conflict, Invalid
from turnwell.quantities import format_duration
from turnwell.references import split_credential_reference
from workloads.api.adoption import fetch_project
from workloads.gateway import hosts
from workloads.gateway.tickets import running_attempt
from workloads.lifecycle.transitions import can_transition
from workloads.lifecycle.warnings import warnings_for
from workloads.logs import LAUNCHER, member_of
from workloads.logs.response import ALL_WORKERS, MAX_MERGED_WORKERS, log_response
from workloads.models import Activity, Attempt, DataSource, QueueEntry, Workload
from workloads.models.workloads import NO_HOME, Priority
from workloads.scheduling.queue_positions import QueuePositions
from workloads.selectors.approval_effects import describe_approval_effects
from workloads.selectors.deletion import describe_deletion
from workloads.selectors.outputs import may_list_outputs
from workloads.selectors.reviews import review_of, reviews_of
from workloads.selectors.sharing import may_enter, require_entry, sharees_of
from workloads.services import approvals, control, sharing, submission
from workloads.services.resuming import describe_start
from workloads.services.viewers import make_kubeconfig
from workloads.specs.states import Trigger
from workloads.specs.workloads import KubeconfigSpec, Sharing, WorkloadChange
from workloads.storage.homes import home_to_inherit, successors_without_a_home
from workloads.storage.pins import checkpoint_store, mounted_source

MAX_EVENTS_SHOWN = 100
MAX_REQUESTS_SHOWN = 25


def visible_workloads(request: HttpRequest) -> Any:
    return Workload.objects.visible_to(principal_of(request)).select_related("project", "requester", "pool")


def workload_page(request: HttpRequest, key: str, status: int = 200) -> HttpResponse:
    principal, workload = principal_of(request), visible_workloads(request).fetch(key)
    controls = control.may_control(principal, workload)
    approves = workload.approval_scope and principal.can(Permission.APPROVE, workload.approving_scope)
    may_decide = approves and workload.awaits_decision and not approvals.is_own_request(principal, workload)
    may_rerun = principal.can(Permission.SUBMIT, workload.project) and not workload.is_trial
    review = review_of(workload)
    attempts = list(workload.attempts.select_related("pool"))
    context = {
        "workload": workload,
        "attempts": attempts,
        "attempt": attempts[-1] if attempts else None,
        "activity": Activity.objects.fresh().filter(attempt__workload=workload).first(),
        "spent": _spent(workload, attempts),
        "members": _members(workload, attempts[-1].culprit if attempts else None),
        "events": workload.events.order_by("-pk")[:MAX_EVENTS_SHOWN],
        "may_decide": may_decide,
        "review": review,
        "obstacle": review.obstacle_for(principal) if review and may_decide else "",
        "why_hidden": "" if principal.can_read_contents(workload.project) else why_hidden(workload.project),
        "effects": describe_approval_effects(principal, [workload])[0] if may_decide else [],
        "may_change": controls and not workload.is_final,
        "priorities": Priority.choices,
        "typed": request.POST if "priority" in request.POST else None,
        "may_revoke": approves and can_transition(workload, Trigger.REVOKE) and not workload.is_ending_for_good,
        "may_cancel": controls and can_transition(workload, Trigger.CANCEL) and not workload.is_ending_for_good,
        "may_pause": controls and can_transition(workload, Trigger.PAUSE) and not workload.ending,
        "may_resume": controls and can_transition(workload, Trigger.RESUME),
        "standing": QueuePositions().of(workload),
        "may_retry": workload.is_final and may_rerun,
        "credentials": [split_credential_reference(reference) for reference in workload.credential_references],
        "mounts": [(mount, mounted_source(workload.project, mount)) for mount in workload.mounts],
        "store": checkpoint_store(workload),
        "start": describe_start(workload),
        "may_delete": controls and workload.is_final and not workload.is_trial,
        "deletion": _deletion(workload) if controls and workload.is_final else "",
        "may_rerun": may_rerun,
        "warnings": [warning for warning in warnings_for(workload) if warning != workload.storage_problem],
        "shows_outputs": may_list_outputs(principal, workload) and bool(workload.code_id or not workload.is_workspace),
        "may_keep_as_template": principal.can(Permission.MANAGE_CATALOG, workload.project),
        "may_enter": may_enter(principal, workload),
        "may_share": workload.is_owned_by(principal) and controls and not workload.is_final,
        "sharees": request.POST.get("share", ", ".join(sharees_of(workload))),
        "home": DataSource.objects.visible_to(principal).filter(home_of=workload).first(),
        "home_to_inherit": _home_to_inherit(workload),
        "no_home": workload.events.filter(kind=NO_HOME).last() if workload.is_workspace else None,
        "comment": request.POST.get("comment", ""),
    }
    return render(request, "workloads/detail.html", context, status=status)


def _deletion(workload: Workload) -> str:
    subject = "this workspace" if workload.is_workspace else "this workload"
    return describe_deletion(subject, Workload.objects.filter(pk=workload.pk))


def _home_to_inherit(workload: Workload) -> DataSource | None:
    is_successor = workload.is_workspace and successors_without_a_home().filter(pk=workload.pk).exists()
    return home_to_inherit(workload) if is_successor else None


def _spent(workload: Workload, attempts: list[Attempt]) -> dict[str, Any]:
    now, ran = timezone.now(), sum(each.running_time.total_seconds() for each in attempts)
    charged = (
        each.charge * ((each.ended_at or now) - each.admitted_at).total_seconds()
        for each in attempts
        if each.charges_gpus
    )
    since = QueueEntry.objects.filter(workload=workload).values_list("since", flat=True).first()
    return {
        "waited": round(sum(each.waited for each in attempts) + ((now - since).total_seconds() if since else 0)),
        "ran": round(ran),
        "left": workload.time_limit and not workload.is_final and max(0, round(workload.time_limit - ran)),
        "gpu_hours": sum(charged) / 3600,
    }


def _members(workload: Workload, culprit: int | None) -> list[tuple[str, str, bool]]:
    """The choice of logs. It starts on the member that failed first."""
    count = workload.workers + bool(workload.launcher)
    shown = member_of(workload, None) if culprit is None else culprit
    choices = [(str(index), f"Worker {index}", index == shown) for index in range(workload.workers)]
    first = [(LAUNCHER, "Launcher", shown == workload.workers)] if workload.launcher else []
    return (
        [*first, *([(ALL_WORKERS, "All", False)] if count <= MAX_MERGED_WORKERS else []), *choices] if count > 1 else []
    )


def workload_log(request: HttpRequest, key: str) -> StreamingHttpResponse:
    workload = visible_workloads(request).fetch(key)
    require_contents(principal_of(request), workload.project)
    return log_response(request, workload)


def open_tool(request: HttpRequest, key: str) -> HttpResponse:
    """Step 2 of what `gateway.hosts` describes."""
    principal, workload = principal_of(request), visible_workloads(request).fetch(key)
    require_entry(principal, workload)
    if not workload.tool_port:
        raise Conflict(f"{workload.name} has no web tool. Give a workspace a `tool` or a `port`.")
    try:
        attempt = running_attempt(workload)
    except Conflict:
        messages.warning(request, "Its tool can be opened only while it runs.")
        return redirect(workload.url)
    if not (nonce := request.GET.get("nonce", "")[:32]):
        return render_external_redirect(request, f"{hosts.origin_of(workload.key)}/", workload.name)
    with transaction.atomic():
        audit.record(principal, "workload.open", workload.key, workload.project, new={"attempt": attempt.number})
        control.keep_running(principal, workload)
    link = hosts.entry_link(workload.key, request.session.session_key or "", nonce, request.GET.get("path", "/"))
    return render_external_redirect(request, link, workload.name)


@require_POST
def download_kubeconfig(request: HttpRequest, name: str) -> HttpResponse:
    principal, project = principal_of(request), fetch_project(request, name)
    disposition = {"Content-Disposition": f'attachment; filename="{project.name}.kubeconfig"'}
    return HttpResponse(make_kubeconfig(principal, project, KubeconfigSpec()), "application/yaml", headers=disposition)


@require_POST
def workload_action(request: HttpRequest, key: str, action: str) -> HttpResponse:
    principal, workload = principal_of(request), visible_workloads(request).fetch(key)
    with collecting_refusals(request) as refusals:
        match action:
            case "cancel":
                control.cancel(principal, workload)
            case "change":
                typed = {name: request.POST.get(name) or None for name in WorkloadChange.model_fields}
                control.change(principal, workload, _short_of_ending_it(workload, WorkloadChange.parse(typed)))
            case "pause":
                control.pause(principal, workload)
            case "resume":
                control.resume(principal, workload)
            case "share":
                sharing.share(principal, workload, Sharing.parse({"share": request.POST.get("share")}).share or [])
            case "keep-running":
                control.keep_running(principal, workload)
            case "retry":
                workload = submission.retry(principal, workload, resume="resume" in request.POST)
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
    if refusals:
        return workload_page(request, key, refusals[0].status)
    if "inbox" in request.POST:
        messages.success(request, f"{workload.name} is {'approved' if action == 'approve' else 'rejected'}.")
        return redirect("approvals")
    return redirect(workload.url)


def _short_of_ending_it(workload: Workload, change: WorkloadChange) -> WorkloadChange:
    """In a form, a time limit that has passed is a slip. A script may mean it."""
    ran_for = sum(each.running_time.total_seconds() for each in workload.attempts.all())
    if change.time_limit and change.time_limit != workload.time_limit and change.time_limit <= ran_for:
        raise Invalid.at("time_limit", f"It has run for {format_duration(ran_for)} already. Cancel it instead.")
    return change


def inbox(request: HttpRequest) -> HttpResponse:
    principal = principal_of(request)
    page = numbered_page(request, visible_workloads(request).awaiting(principal).order_by("pk"), MAX_REQUESTS_SHOWN)
    waiting = page["rows"]
    own = list(visible_workloads(request).undecided().filter(requester=principal.account)[:MAX_REQUESTS_SHOWN])
    reviews = reviews_of([*waiting, *own])
    context = page | {
        "requests": [
            (workload, reviews[workload.key], reviews[workload.key].obstacle_for(principal), effects)
            for workload, effects in zip(waiting, describe_approval_effects(principal, waiting), strict=True)
        ],
        "quota_requests": QuotaRequest.objects.awaiting(principal).with_related().order_by("pk")[:MAX_REQUESTS_SHOWN],
        "own": [(workload, reviews[workload.key]) for workload in own],
    }
    return render(request, "workloads/inbox.html", context)


act = workload_action  # MOVED
