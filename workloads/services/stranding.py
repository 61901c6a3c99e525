"""Moves or cancels the work that a change of pools or quotas leaves with nowhere to run, and tells its owners."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from django.conf import settings
from django.db import transaction
from django.db.models import Q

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
from workloads.lifecycle.enqueueing import enqueue_reconcile
from workloads.lifecycle.stopping import stop_workload
from workloads.lifecycle.transitions import lock_workload, rebuild_queue_entries, transition
from workloads.models import Attempt, QueueStatus, TimelineEntry, Workload
from workloads.scheduling.node_constraints import NodeConstraintResolver
from workloads.selectors.environments import PORTAL
from workloads.selectors.stranding import STRANDED, Stranded, StrandedWork
from workloads.specs.states import ACTIVE, Outcome, State, Trigger

_WAITING = State.QUEUED, State.AWAITING_APPROVAL
_ONE_BY_ONE = 3  # an owner with more workloads than this gets one notice for them all


class Fate(StrEnum):
    """Each value is the action of its audit entry."""

    MOVED = "workload.move"
    STOPPED = "workload.stop"
    CANCELLED = "workload.strand"
    WARNED = "workload.warn"


@dataclass(frozen=True)
class _Settled:
    workload: Workload
    fate: Fate
    message: str


def reconcile_stranded_work(principal: Principal, change: CapacityChange, **_: Any) -> None:
    """Runs at the end of a change, with the site's lock held. Work that runs on a node which stays is left to run."""
    settled = list(_stop_work_on_removed_nodes(change.resized))
    displaced = {item.workload.pk for item in settled}
    finder = StrandedWork(change)
    still_stranded = []
    for stranded in finder.among(Workload.objects.unfinished()):
        settled += _settle(principal, finder, stranded, displaced)
        still_stranded += stranded.workload_ids
    if change.before:
        marks = TimelineEntry.objects.filter(workload__in=Workload.objects.unfinished(), kind=STRANDED)
        marks.exclude(workload__in=still_stranded).update(kind="note")
    _report(principal, settled)


def settle_stranded_queue() -> None:
    """For work that has come back to the queue after a change stranded it, or whose temporary quota has ended."""
    left_out = {key for keys in QueueStatus.objects.values_list("left_out", flat=True) for key in keys}
    suspects = Workload.objects.filter(Q(pk__in=left_out) | Q(events__kind=STRANDED), state=State.QUEUED)
    if suspects.exists() and any(not found.other_pool_ids for found in StrandedWork(CapacityChange()).among(suspects)):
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


def _stop_work_on_removed_nodes(resized: Collection[int]) -> Iterator[_Settled]:
    """Only the local backend's nodes cease to exist by a change. A real node that leaves a pool goes on working."""
    if not resized or not settings.LOCAL_BACKEND:
        return
    remaining = {*Node.objects.values_list("name", flat=True), NEW_NODE}
    for attempt in Attempt.objects.filter(pool__in=resized, ended_at=None).order_by("workload"):
        removed = sorted(set(attempt.nodes) - remaining)
        if not removed:
            continue
        workload = lock_workload(attempt.workload)
        attempt.refresh_from_db()
        if attempt.outcome:
            continue
        reason = f"Stopped, because {format_node_names(removed)} was taken out of pool {attempt.pool.name}."
        attempt.decide(Outcome.DRAINED, reason)
        transition(workload, Trigger.STOP, reason)
        enqueue_reconcile(attempt.pk)
        yield _Settled(workload, Fate.STOPPED, f"{reason} It returns to the queue, and spends no restart.")


def _settle(
    principal: Principal, finder: StrandedWork, stranded: Stranded, displaced: Collection[int]
) -> Iterator[_Settled]:
    rows = Workload.objects.filter(pk__in=stranded.workload_ids).unfinished().order_by("pk")
    workloads = list(rows.select_for_update(of=["self"]).select_related("project", "requester"))
    if not workloads:
        return
    guarded = {name for scope in Policy.for_scope(workloads[0].project).scopes for name in scope.approval_pools}
    candidates = [pool for pool in finder.pools_that_could_run(stranded.request) if pool.name not in guarded]
    confinements = {pool.pk: NodeConstraintResolver(pool) for pool in candidates}
    for workload in workloads:
        if workload.is_ending_for_good:
            continue
        if stranded.other_pool_ids:
            _set_pools(workload, stranded.other_pool_ids)
            TimelineEntry.objects.create(
                workload=workload, kind="note", message=f"{stranded.cause} Its other pools are left."
            )
            continue
        pools = [pool for pool in candidates if _may_move(workload, confinements[pool.pk])]
        after_change = _after_change_by(principal)
        if pools:
            _set_pools(workload, [pool.pk for pool in pools])
            message = f"Moved to pool {pools[0].name}{after_change}. {stranded.cause}"
            if workload.state in ACTIVE and workload.pk not in displaced:
                message += " It goes on where it runs, and starts in the new pool if it is stopped."
            TimelineEntry.objects.create(workload=workload, kind="note", message=message, actor=principal.name)
            yield _Settled(workload, Fate.MOVED, message)
        elif workload.state in _WAITING or workload.pk in displaced:
            message = f"Cancelled, because it could never start{after_change}. {stranded.cause}"
            stop_workload(principal, workload, Trigger.CANCEL, Outcome.CANCELLED, message)
            yield _Settled(workload, Fate.CANCELLED, message)
        elif not workload.events.filter(kind=STRANDED).exists():
            message = f"It cannot start again{after_change}, and is cancelled if it returns to the queue."
            TimelineEntry.objects.create(workload=workload, kind=STRANDED, message=f"{message} {stranded.cause}")
            yield _Settled(workload, Fate.WARNED, f"{message} {stranded.cause}")


def _may_move(workload: Workload, confinements: NodeConstraintResolver) -> bool:
    """A request that names its pool wants that kind of GPU, so only one that left the choice open is moved."""
    if "pool" not in workload.filled_in.get(PORTAL, ()):
        return False
    confinement = confinements.of(workload.pk, workload.project_id, workload.data, is_workspace=workload.is_workspace)
    return not confinement.never


def _set_pools(workload: Workload, pool_ids: list[int]) -> None:
    if workload.state not in ACTIVE and workload.pool_id not in pool_ids:
        workload.pool_id = pool_ids[0]
    workload.replace_pools(pool_ids)
    if workload.state == State.QUEUED:
        rebuild_queue_entries(workload)


def _after_change_by(principal: Principal) -> str:
    return f" after a change by {principal.name}" if principal.account else ""


def _report(principal: Principal, settled: list[_Settled]) -> None:
    """A workload that was stopped and then moved or cancelled is reported once, by its last fate."""
    last = list({item.workload.pk: item for item in settled}.values())
    if not last:
        return
    audit.record_all(
        audit.build_entry(principal, item.fate, item.workload.key, item.workload.project, new={"reason": item.message})
        for item in last
    )
    by_owner: dict[tuple[Account, Fate], list[_Settled]] = defaultdict(list)
    for item in last:
        by_owner[item.workload.requester, item.fate].append(item)
    for (owner, _), items in by_owner.items():
        if len(items) <= _ONE_BY_ONE:
            for item in items:
                detail = f"Workload {item.workload.name}: {item.message}"
                send_notice([owner], NoticeKind.STRANDED, detail, item.workload.url)
        else:
            first = items[0]
            detail = (
                f"Workload {first.workload.name} and {format_count(len(items) - 1, 'other')} of yours: {first.message}"
            )
            send_notice([owner], NoticeKind.STRANDED, detail, "/workloads/")
