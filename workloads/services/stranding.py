"""Moves or cancels the work that a change of pools or quotas leaves with nowhere to run, and tells its owners."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from enum import StrEnum
from itertools import chain
from typing import Any

from django.conf import settings
from django.db import transaction
from django.db.models import Q
from django.urls import reverse

from core.db import locks
from quotas.models import Node, Pool
from quotas.rules.policies import Policy
from quotas.scheduler.work import NEW_NODE, format_node_names
from quotas.services.capacity import CapacityChange
from tenants.auth.principal import Principal
from tenants.models import Account
from tenants.services import audit
from tenants.services.dependents import Dependency, Dependent
from tenants.services.notices import NoticeKind, send_notice
from turnwell.quantities import format_count
from workloads.lifecycle.arrays import cancel_held_tasks
from workloads.lifecycle.stopping import stop_attempt, stop_workload
from workloads.lifecycle.transitions import add_timeline_note, rebuild_queue_entries
from workloads.models import Attempt, QueueStatus, TimelineEntry, Workload
from workloads.models.relations import prefetch_relations
from workloads.scheduling.node_constraints import NodeConstraintResolver, volumes_of
from workloads.selectors.environments import PORTAL
from workloads.selectors.stranding import STRANDED, StrandedGroup, StrandedWorkFinder
from workloads.specs.states import ACTIVE, Outcome, State, Trigger

_WAITING = State.QUEUED, State.AWAITING_APPROVAL
_MAX_SEPARATE_NOTICES = 3  # an owner with more workloads than this gets one notice for them all


class Fate(StrEnum):
    """What becomes of a stranded workload. Each value is the action of its audit entry."""

    MOVED = "workload.move"
    STOPPED = "workload.stop"
    CANCELLED = "workload.strand"
    WARNED = "workload.warn"


@dataclass(frozen=True)
class _Resolution:
    workload: Workload
    fate: Fate
    message: str


def reconcile_stranded_work(principal: Principal, change: CapacityChange, **_: Any) -> None:
    """Runs at the end of a change, with the site's lock held. Work that runs on a node which stays is left to run."""
    resolutions = list(_stop_work_on_removed_nodes(change.resized))
    displaced = {resolution.workload.pk for resolution in resolutions}
    stranded_work = StrandedWorkFinder(change)
    still_stranded = []
    # The work of a project that has ended is paused instead, and can go on if the project gets a later end.
    unfinished = Workload.objects.unfinished().filter(awaits_slot=False, project__has_ended=False)
    for stranded in stranded_work.among(unfinished):
        resolutions += _resolve(principal, stranded_work, stranded, displaced)
        still_stranded += stranded.workload_ids
    if change.before:  # a workload that can run again loses its mark
        marks = TimelineEntry.objects.filter(workload__in=Workload.objects.unfinished(), kind=STRANDED)
        marks.exclude(workload__in=still_stranded).update(kind="note")
    _report(principal, resolutions)


def reconcile_stranded_queue() -> None:
    """For work that has come back to the queue after a change stranded it, or whose temporary quota has ended."""
    left_out = set(chain.from_iterable(QueueStatus.objects.values_list("left_out", flat=True)))
    suspects = Workload.objects.filter(Q(pk__in=left_out) | Q(events__kind=STRANDED), state=State.QUEUED)
    suspects = suspects.filter(project__has_ended=False)
    if not suspects.exists():
        return
    # Looking first spares the site's lock, which would hold up every scheduling cycle.
    if any(not stranded.other_pool_ids for stranded in StrandedWorkFinder(CapacityChange()).among(suspects)):
        with transaction.atomic():
            locks.lock(locks.SITE)
            reconcile_stranded_work(Principal.system(), CapacityChange())


def find_work_in_pool(thing: object) -> Iterator[Dependency]:
    """Work that runs keeps a pool from being archived."""
    if not isinstance(thing, Pool):
        return
    remedy = "Let the work end, or drain the pool first with a maintenance window."
    for attempt in thing.attempts.filter(ended_at=None).select_related("workload__project"):
        workload = attempt.workload
        label = f"{workload.name} ({workload.key}, {workload.state})"
        yield Dependency(Dependent("workload", workload.key, label, workload.project, remedy))


def _stop_work_on_removed_nodes(resized: Collection[int]) -> Iterator[_Resolution]:
    """Only the local backend's nodes cease to exist by a change. A real node that leaves a pool goes on working."""
    if not resized or not settings.LOCAL_BACKEND:
        return
    remaining = {*Node.objects.values_list("name", flat=True), NEW_NODE}
    for attempt in Attempt.objects.filter(pool__in=resized, ended_at=None).order_by("workload"):
        removed = sorted(set(attempt.nodes) - remaining)
        if not removed:
            continue
        reason = f"Stopped, because {format_node_names(removed)} was taken out of pool {attempt.pool.name}."
        if stop_attempt(attempt, Outcome.DRAINED, reason):
            yield _Resolution(
                attempt.workload, Fate.STOPPED, f"{reason} It returns to the queue, and spends no restart."
            )


def _resolve(
    principal: Principal, stranded_work: StrandedWorkFinder, stranded: StrandedGroup, displaced: Collection[int]
) -> Iterator[_Resolution]:
    """`displaced` has the ids of the workloads that this change has just stopped."""
    rows = Workload.objects.filter(pk__in=stranded.workload_ids).unfinished().order_by("pk")
    workloads = list(rows.select_for_update(of=["self"]).select_related("project", "requester"))
    if not workloads:
        return
    prefetch_relations(workloads)
    guarded = {name for scope in Policy.for_scope(workloads[0].project).scopes for name in scope.approval_pools}
    candidates = [pool for pool in stranded_work.pools_that_could_run(stranded.request) if pool.name not in guarded]
    resolvers = [NodeConstraintResolver(pool) for pool in candidates]
    by_whom = f" after a change by {principal.name}" if principal.account else ""
    for workload in workloads:
        if workload.is_task:
            workload.refresh_from_db()  # its array comes first, and may have been cancelled
        if workload.is_ending_for_good or workload.is_final:
            continue
        if stranded.other_pool_ids:
            _set_pools(workload, stranded.other_pool_ids)
            add_timeline_note(workload, f"{stranded.cause} Its other pools are left.")
            continue
        pools = [resolver.pool for resolver in resolvers if _may_move(workload, resolver)]
        if pools:
            _set_pools(workload, [pool.pk for pool in pools])
            message = f"Moved to pool {pools[0].name}{by_whom}. {stranded.cause}"
            if workload.state in ACTIVE and workload.pk not in displaced:
                message += " It goes on where it runs, and starts in the new pool if it is stopped."
            TimelineEntry.objects.create(workload=workload, kind="note", message=message, actor=principal.name)
            yield _Resolution(workload, Fate.MOVED, message)
        elif workload.state in _WAITING or workload.pk in displaced:
            message = f"Cancelled, because it could never start{by_whom}. {stranded.cause}"
            stop_workload(principal, workload, Trigger.CANCEL, Outcome.CANCELLED, message)
            yield _Resolution(workload, Fate.CANCELLED, message)
        elif workload.is_array and workload.state == State.RUNNING:
            if workload.tasks.filter(awaits_slot=True, ended_at=None).exists():
                message = f"Its waiting tasks were cancelled, because they could never start{by_whom}. {stranded.cause}"
                cancel_held_tasks(workload, message)
                add_timeline_note(workload, message)
                yield _Resolution(workload, Fate.WARNED, message)
        elif not workload.events.filter(kind=STRANDED).exists():
            message = f"It cannot start again{by_whom}, and is cancelled if it returns to the queue. {stranded.cause}"
            TimelineEntry.objects.create(workload=workload, kind=STRANDED, message=message)
            yield _Resolution(workload, Fate.WARNED, message)


def _may_move(workload: Workload, resolver: NodeConstraintResolver) -> bool:
    """A request that names its pool wants that kind of GPU, so only one that left the choice open is moved."""
    if "pool" not in workload.filled_in.get(PORTAL, ()):
        return False
    constraints = resolver.for_volumes(volumes_of(workload), workload.project_id)
    return not constraints.is_impossible


def _set_pools(workload: Workload, pool_ids: list[int]) -> None:
    if workload.state not in ACTIVE and workload.pool_id not in pool_ids:
        workload.pool_id = pool_ids[0]
    workload.replace_pools(pool_ids)
    if workload.state == State.QUEUED:
        rebuild_queue_entries(workload)


def _report(principal: Principal, resolutions: list[_Resolution]) -> None:
    """A workload that was stopped and then moved or cancelled is reported once, with its last fate."""
    last_by_workload = {resolution.workload.pk: resolution for resolution in resolutions}
    if not last_by_workload:
        return
    entries = []
    by_owner_and_fate = defaultdict[tuple[Account, Fate], list[_Resolution]](list)
    for resolution in last_by_workload.values():
        workload = resolution.workload
        details = {"reason": resolution.message}
        entries.append(audit.build_entry(principal, resolution.fate, workload.key, workload.project, new=details))
        by_owner_and_fate[workload.requester, resolution.fate].append(resolution)
    audit.record_all(entries)
    for (owner, _), alike in by_owner_and_fate.items():
        _notify(owner, alike)


def _notify(owner: Account, resolutions: list[_Resolution]) -> None:
    if len(resolutions) > _MAX_SEPARATE_NOTICES:
        first, *others = resolutions
        detail = f"Workload {first.workload.name} and {format_count(len(others), 'other')} of yours: {first.message}"
        send_notice([owner], NoticeKind.STRANDED, detail, reverse("workloads"))
        return
    for resolution in resolutions:
        detail = f"Workload {resolution.workload.name}: {resolution.message}"
        send_notice([owner], NoticeKind.STRANDED, detail, resolution.workload.url)
