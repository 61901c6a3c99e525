"""A workload's page, and the actions that it offers."""

from typing import NamedTuple

from django.contrib import messages
from django.core.exceptions import ValidationError
from django.db import transaction
from django.db.models import Sum
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.utils import timezone
from django.views.decorators.http import require_POST

from core.db.sql import fetch_related
from core.http.key_values import read_pairs, write_pairs
from tenants.auth.callers import principal_of
from tenants.auth.contents import why_hidden
from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from tenants.auth.sessions import render_external_redirect
from tenants.services import audit
from tenants.specs.accounts import Decision, StopSpec
from tenants.views.refusals import collecting_refusals
from turnwell.errors import Conflict, Invalid
from turnwell.label_selectors import join_selectors
from turnwell.labels import normalize_key
from turnwell.quantities import format_duration
from turnwell.references import split_ownership
from workloads.api.adoption import fetch_project
from workloads.gateway import hosts
from workloads.gateway.tickets import running_attempt
from workloads.lifecycle.stopping import acts_for
from workloads.lifecycle.transitions import can_transition
from workloads.lifecycle.warnings import warnings_for
from workloads.models import Activity, Attempt, DataSource, QueueEntry, Workload
from workloads.models.workloads import NO_HOME, Priority, WorkloadQuerySet
from workloads.scheduling.queue_positions import QueuePositions
from workloads.selectors.approval_costs import describe_approval_costs
from workloads.selectors.approval_effects import describe_approval_effects
from workloads.selectors.borrowing import borrowed_parts
from workloads.selectors.chains import chain_of
from workloads.selectors.deletion import describe_deletion
from workloads.selectors.headlines import headline_of
from workloads.selectors.outputs import may_list_outputs
from workloads.selectors.reviews import review_of
from workloads.selectors.sharing import may_enter, require_entry, sharees_of
from workloads.services import approvals, control, sharing, submission
from workloads.services.resuming import describe_start
from workloads.services.viewers import make_kubeconfig
from workloads.specs.states import Trigger
from workloads.specs.workloads import KubeconfigSpec, Sharing, WorkloadChange
from workloads.storage.homes import home_to_inherit, successors_without_a_home
from workloads.storage.pins import checkpoint_store, mounted_source
from workloads.views.deleted import explains_deletion
from workloads.views.logs import log_choices
from workloads.views.task_grid import task_grid

MAX_ATTEMPTS_SHOWN = 20
MAX_EVENTS_SHOWN = 100
_DECISIONS = {"approve": approvals.approve, "reject": approvals.reject, "revoke": approvals.revoke}


class _Consumption(NamedTuple):
    waited_seconds: int
    ran_seconds: int
    left_seconds: int | None  # None without a time limit, or once the workload has ended
    gpu_hours: float


def visible_workloads(request: HttpRequest) -> WorkloadQuerySet:
    return Workload.objects.visible_to(principal_of(request)).select_related("project", "requester", "pool")


@explains_deletion(Workload, "workload")
def workload_page(request: HttpRequest, key: str, status: int = 200) -> HttpResponse:
    principal = principal_of(request)
    workload = visible_workloads(request).fetch(key)
    allowed = _allowed_actions(principal, workload)
    review = review_of(workload)
    attempts = list(workload.attempts.reverse()[:MAX_ATTEMPTS_SHOWN])[::-1]
    fetch_related(attempts, "pool")
    latest = attempts[-1] if attempts else None
    reads_contents = principal.can_read_contents(workload.project)
    context = {
        **allowed,
        "workload": workload,
        "headline": headline_of(workload, attempts, borrowed_parts([workload]).get(workload.pk)),
        "attempts": attempts,
        "attempt": latest,
        "move": _latest_move(workload, attempts),
        "activity": Activity.objects.fresh().filter(attempt__workload=workload).first(),
        "spent": _consumption_of(workload, latest),
        "log_choices": log_choices(workload, latest.culprit if latest else None),
        "grid": task_grid(request, workload, shows_values=reads_contents) if workload.is_array else None,
        "live_path": request.get_full_path() if workload.is_array and request.method == "GET" else workload.url,
        "live_parts": ",#history,#facts" + (",#tasks" if workload.is_array else ""),
        "chain": chain_of(principal, workload),
        "events": workload.events.order_by("-pk")[:MAX_EVENTS_SHOWN],
        "is_of_other": not acts_for(principal, workload.requester),
        "review": review,
        "obstacle": review.obstacle_for(principal) if review and allowed["may_decide"] else "",
        "effects": _approval_effects(principal, workload) if allowed["may_decide"] else [],
        "why_hidden": "" if reads_contents else why_hidden(workload.project),
        "priorities": Priority.choices,
        "labels": [(f"{key}={value}", join_selectors({key: value})) for key, value in workload.labels.items()],
        "standing": QueuePositions().of(workload),
        "credentials": [split_ownership(reference) for reference in workload.credential_references],
        "mounts": [(mount, mounted_source(workload.project, mount)) for mount in workload.mounts],
        "store": checkpoint_store(workload),
        "start": describe_start(workload),
        "deletion": _deletion_question(workload) if allowed["may_delete"] else "",
        "warnings": _warnings_above_heading(workload),
        "shows_outputs": may_list_outputs(principal, workload) and bool(workload.code_id or not workload.is_workspace),
        "home": DataSource.objects.visible_to(principal).filter(home_of=workload).first(),
        "home_to_inherit": _home_to_inherit(workload),
        "no_home": workload.events.filter(kind=NO_HOME).last() if workload.is_workspace else None,
        # After a refused action, the forms show again what was typed.
        "typed": request.POST if "priority" in request.POST else None,
        "sharees": request.POST.get("share", ", ".join(sharees_of(workload))),
        "comment": request.POST.get("comment", ""),
        "labels_text": request.POST.get("labels", write_pairs(workload.labels)),
    }
    return render(request, "workloads/detail.html", context, status=status)


def _allowed_actions(principal: Principal, workload: Workload) -> dict[str, bool]:
    """Which buttons the page shows. The services check each action again."""
    controls = control.may_control(principal, workload)
    approves = bool(workload.approval_scope) and principal.can(Permission.APPROVE, workload.approving_scope)
    takes_work = principal.can(Permission.SUBMIT, workload.project) and workload.project.is_open
    may_rerun = takes_work and not workload.is_trial
    return {
        "may_control": controls,
        "may_decide": approves and workload.awaits_decision and not approvals.is_own_request(principal, workload),
        "may_revoke": approves and can_transition(workload, Trigger.REVOKE) and not workload.is_ending_for_good,
        "may_change": controls and not workload.is_final and not workload.is_task,
        "may_relabel": controls and not workload.is_task,
        "may_cancel": controls and can_transition(workload, Trigger.CANCEL) and not workload.is_ending_for_good,
        "may_pause": controls and can_transition(workload, Trigger.PAUSE) and not workload.ending,
        "may_resume": controls and can_transition(workload, Trigger.RESUME),
        "may_delete": controls and workload.is_final and not (workload.is_trial or workload.is_task),
        "may_share": controls and workload.is_owned_by(principal) and not (workload.is_final or workload.is_task),
        "may_rerun": may_rerun,
        "may_retry": may_rerun and workload.is_final,
        "may_keep_as_template": principal.can(Permission.SUBMIT, workload.project)
        or principal.can(Permission.MANAGE_CATALOG, workload.project),
        "may_enter": may_enter(principal, workload) and not workload.is_array,
    }


def _approval_effects(principal: Principal, workload: Workload) -> list[str]:
    [effects] = describe_approval_effects(principal, [workload])
    return [*effects, *filter(None, describe_approval_costs([workload]))]


def _deletion_question(workload: Workload) -> str:
    if workload.is_array:
        return describe_deletion("this array, with all its tasks", workload.tasks)
    subject = "this workspace" if workload.is_workspace else "this workload"
    return describe_deletion(subject, Workload.objects.filter(pk=workload.pk))


def _home_to_inherit(workload: Workload) -> DataSource | None:
    is_successor = workload.is_workspace and successors_without_a_home().filter(pk=workload.pk).exists()
    return home_to_inherit(workload) if is_successor else None


def _warnings_above_heading(workload: Workload) -> list[str]:
    """The warnings that come and go while the page is open are in its status, which is kept up to date."""
    in_status = workload.storage_problem, workload.no_progress and workload.no_progress["detail"]
    return [warning for warning in warnings_for(workload) if warning not in in_status]


def _latest_move(workload: Workload, attempts: list[Attempt]) -> Attempt | None:
    """The attempt that ended last, if it was moved and the workload has yet to finish."""
    last_ended = next((attempt for attempt in reversed(attempts) if attempt.ended_at), None)
    return last_ended if last_ended and last_ended.was_moved and not workload.is_final else None


def _running_seconds(workload: Workload, latest: Attempt | None) -> float:
    if latest and not latest.ended_at:
        return workload.ran_for + latest.running_time.total_seconds()
    return workload.ran_for


def _consumption_of(workload: Workload, latest: Attempt | None) -> _Consumption:
    now = timezone.now()
    ran_seconds = _running_seconds(workload, latest)
    attempts = Attempt.objects.filter(workload__group=workload.key) if workload.is_array else workload.attempts
    totals = attempts.aggregate(waited=Sum("waited", default=0.0), gpu=Sum("gpu_seconds", default=0.0))
    if workload.is_array:  # times belong to its tasks, one by one
        return _Consumption(waited_seconds=0, ran_seconds=0, left_seconds=None, gpu_hours=totals["gpu"] / 3600)
    waited_seconds = totals["waited"]
    queued_since = QueueEntry.objects.filter(workload=workload).values_list("since", flat=True).first()
    if queued_since:
        waited_seconds += (now - queued_since).total_seconds()
    left_seconds = None
    if workload.time_limit and not workload.is_final:
        left_seconds = max(0, round(workload.time_limit - ran_seconds))
    gpu_seconds = totals["gpu"]
    if latest and latest.charges_gpus and not latest.ended_at:
        gpu_seconds += latest.used_gpus * (now - latest.admitted_at).total_seconds()
    return _Consumption(round(waited_seconds), round(ran_seconds), left_seconds, gpu_hours=gpu_seconds / 3600)


def open_tool(request: HttpRequest, key: str) -> HttpResponse:
    """Signs the browser in to a workload's web tool. This is step 2 of the exchange that `gateway.hosts` describes."""
    principal = principal_of(request)
    workload = visible_workloads(request).fetch(key)
    require_entry(principal, workload)
    if not workload.tool_port:
        raise Conflict(f"{workload.name} has no web tool. Give a workspace a `tool` or a `port`.")
    try:
        attempt = running_attempt(workload)
    except Conflict:
        messages.warning(request, "Its tool can be opened only while it runs.")
        return redirect(workload.url)
    nonce = request.GET.get("nonce", "")[:32]
    if not nonce:
        return render_external_redirect(request, f"{hosts.origin_of(workload.key)}/", workload.name)
    with transaction.atomic():
        audit.record(principal, "workload.open", workload.key, workload.project, new={"attempt": attempt.number})
        control.keep_running(principal, workload)
    link = hosts.entry_link(workload.key, request.session.session_key or "", nonce, request.GET.get("path", "/"))
    return render_external_redirect(request, link, workload.name)


@require_POST
def download_kubeconfig(request: HttpRequest, name: str) -> HttpResponse:
    principal = principal_of(request)
    project = fetch_project(request, name)
    disposition = {"Content-Disposition": f'attachment; filename="{project.name}.kubeconfig"'}
    return HttpResponse(make_kubeconfig(principal, project, KubeconfigSpec()), "application/yaml", headers=disposition)


@require_POST
def workload_action(request: HttpRequest, key: str, action: str) -> HttpResponse:
    principal = principal_of(request)
    workload = visible_workloads(request).fetch(key)
    with collecting_refusals(request) as refusals:
        match action:
            case "cancel":
                control.cancel(principal, workload, stop_comment(request))
            case "change":
                control.change(principal, workload, _parse_change(request, workload))
            case "labels":
                _correct_labels(principal, workload, request.POST.get("labels", ""))
            case "pause":
                control.pause(principal, workload, stop_comment(request))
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
                decision = Decision.parse({name: request.POST.get(name) for name in Decision.model_fields})
                _DECISIONS[action](principal, workload, decision)
    if refusals:
        return workload_page(request, key, refusals[0].status)
    return redirect(workload.url)


def stop_comment(request: HttpRequest) -> str:
    return StopSpec.parse({"comment": request.POST.get("comment")}).comment


def _correct_labels(principal: Principal, workload: Workload, text: str) -> None:
    """The form's one field has all the labels, so one whose line is gone is removed."""
    try:
        typed = read_pairs(text.replace("\r\n", "\n"))
        removed = workload.labels.keys() - set(map(normalize_key, typed))
        control.change(principal, workload, WorkloadChange.parse({"labels": dict.fromkeys(removed, "") | typed}))
    except ValidationError as error:
        raise Invalid.at("labels", " ".join(error.messages)) from None
    except Invalid as invalid:
        raise Invalid.at("labels", invalid.without_paths) from None


def _parse_change(request: HttpRequest, workload: Workload) -> WorkloadChange:
    """A time limit that has already passed would end the workload. The API allows that, but in a form it is a slip."""
    change = WorkloadChange.parse({name: request.POST.get(name) or None for name in ("time_limit", "priority")})
    ran_seconds = _running_seconds(workload, workload.attempts.last())
    if change.time_limit and change.time_limit != workload.time_limit and change.time_limit <= ran_seconds:
        raise Invalid.at("time_limit", f"It has run for {format_duration(ran_seconds)} already. Cancel it instead.")
    return change
