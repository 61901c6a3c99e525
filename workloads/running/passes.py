"""Runs the pure scheduler over a pool's rows, and writes its decisions back."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import timedelta

from django.db import transaction
from django.db.models import Max
from django.utils import timezone

from quotas.models import Pool
from quotas.scheduler.admission import Decisions, schedule
from quotas.scheduler.resources import Resources, Size, Wanted
from quotas.scheduler.state import Holding, PoolState, Request
from quotas.snapshot import empty_pool
from quotas.waking import wake_attempt, wake_pools
from tenants import locks
from workloads.models import Attempt, QueueEntry, Workload
from workloads.models.workloads import Priority
from workloads.running.dispatch import installation, namespace_of
from workloads.states import Outcome, State, Trigger
from workloads.transitions import move_all

AVOID_FOR = timedelta(minutes=10)
_LAUNCH_WITHIN = timedelta(seconds=5)  # after which the sweep takes the message for lost


@dataclass(frozen=True, slots=True)
class Queued:
    request: Request
    position: int  # of this pool among the workload's
    has_other_pools: bool
    reason: str


def holdings_in(pool: Pool) -> list[Holding]:
    rows = pool.attempts.filter(ended_at=None).values_list(
        "workload__project", "gpus", "cpu", "memory", "charge", "nodes", "workload__preemptible"
    )
    return [
        Holding(project, Size(Resources(gpus, cpu, memory), len(nodes), charge), tuple(nodes), preemptible)
        for project, gpus, cpu, memory, charge, nodes, preemptible in rows.order_by()
    ]


def live_pool(pool: Pool) -> PoolState:
    unfinished = Attempt.objects.filter(cluster=pool.cluster_id, check_at__isnull=False).order_by()
    abandoned = unfinished.exclude(ended_at=None).values_list("abandoned_nodes", flat=True)
    state = empty_pool(pool, blocked={name for names in abandoned for name in names})
    for holding in holdings_in(pool):
        state.hold(holding)
    # A node that has changed pools may still run work of its old one.
    for attempt in unfinished.filter(ended_at=None).exclude(pool=pool).only("nodes", "gpus", "cpu", "memory"):
        for name in state.nodes.keys() & attempt.nodes:
            state.nodes[name].free -= attempt.resources * attempt.nodes.count(name)
    return state


def queue_of(pool: Pool) -> dict[int, Queued]:
    avoid = defaultdict(set)
    misplaced = pool.attempts.filter(outcome=Outcome.MISPLACED, ended_at__gt=timezone.now() - AVOID_FOR)
    for workload_id, nodes in misplaced.values_list("workload", "nodes"):
        avoid[workload_id].update(nodes)
    fields = "id", "project", "gpus", "cpu", "memory", "workers", "priority", "preemptible", "pool_ids", "reason"
    rows = pool.queue.filter(is_open=True).values_list("position", *(f"workload__{field}" for field in fields))
    ranks = {name: rank for rank, name in enumerate(Priority.values)}
    return {
        pk: Queued(
            Request(pk, project, Wanted(*size), ranks[priority], preemptible, frozenset(avoid.get(pk, ()))),
            position,
            len(pool_ids) > 1,
            reason,
        )
        for position, pk, project, *size, priority, preemptible, pool_ids, reason in rows
    }


@transaction.atomic
def run_pass(pool_id: int) -> None:
    locks.lock(locks.SITE, shared=True)
    locks.lock(f"pool:{pool_id}")
    pool = Pool.objects.select_related("cluster").get(pk=pool_id)
    if not (queue := queue_of(pool)):
        return
    if trouble := pool.cluster.trouble:
        decisions = Decisions(waits=dict.fromkeys(queue, f"{trouble} This keeps its place in the queue."))
    else:
        decisions = schedule(live_pool(pool), (queued.request for queued in queue.values()))
    _admit(pool, decisions.starts)
    _give_reasons(queue, decisions.waits)
    _offer_to_next_pools(pool, queue, decisions.waits)


def _admit(pool: Pool, starts: dict[int, Holding]) -> None:
    if not starts:
        return
    rows = Workload.objects.select_for_update(of=["self"]).select_related("project")
    workloads = list(rows.filter(pk__in=starts, state=State.QUEUED).order_by("pk"))
    if len(workloads) < len(starts):  # cancelled, or started by another pool, so there is room left over
        wake_pools([pool.pk])
    earlier = dict(
        Attempt.objects.filter(workload__in=starts).order_by().values_list("workload").annotate(Max("number"))
    )
    key, now, attempts = installation(), timezone.now(), []
    for workload in workloads:
        holding, number = starts[workload.pk], earlier.get(workload.pk, 0) + 1
        workload.pool = pool
        attempts.append(
            Attempt(
                workload=workload,
                number=number,
                key=f"{workload.key}-{number}",
                pool=pool,
                cluster=pool.cluster,
                namespace=namespace_of(workload.project, key),
                nodes=list(holding.nodes),
                gpus=holding.size.each.gpus,
                cpu=holding.size.each.cpu,
                memory=holding.size.each.memory,
                charge=holding.size.charge,
                admitted_at=now,
                check_at=now + _LAUNCH_WITHIN,
            )
        )
    Attempt.objects.bulk_create(attempts, batch_size=200)
    move_all([(attempt.workload, Trigger.ADMIT, starting_on(attempt)) for attempt in attempts])
    for attempt in attempts:
        wake_attempt(attempt.pk)


def starting_on(attempt: Attempt) -> str:
    return f"Starting on {attempt.where} in pool {attempt.pool.name}."


def _give_reasons(queue: dict[int, Queued], waits: dict[int, str]) -> None:
    changed = defaultdict(list)
    for workload_id, reason in waits.items():
        queued = queue[workload_id]
        reason += " Its other pools are tried too." if queued.has_other_pools else ""
        if queued.position == 0 and reason != queued.reason:
            changed[reason].append(workload_id)
    for reason, ids in changed.items():
        # A locked row is on its way out of the queue. Waiting for it could deadlock with another pool's pass.
        free = Workload.objects.select_for_update(skip_locked=True).filter(pk__in=ids, state=State.QUEUED)
        Workload.objects.filter(pk__in=list(free.values_list("pk", flat=True))).update(reason=reason)


def _offer_to_next_pools(pool: Pool, queue: dict[int, Queued], waits: dict[int, str]) -> None:
    if not any(queue[workload_id].has_other_pools for workload_id in waits):
        return
    closed = QueueEntry.objects.filter(is_open=False, workload__in=pool.queue.values("workload"))
    due = [
        entry
        for entry in closed.select_for_update(skip_locked=True)
        if entry.workload_id in waits and entry.position == queue[entry.workload_id].position + 1
    ]
    QueueEntry.objects.filter(pk__in=[entry.pk for entry in due]).update(is_open=True)
    wake_pools(entry.pool_id for entry in due)
