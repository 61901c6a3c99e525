"""Runs the pure scheduler over a pool's rows, and writes its decisions back."""

from collections.abc import Collection
from datetime import timedelta
from typing import Any

from django.db import transaction
from django.db.models import Max
from django.utils import timezone

from core.db import locks
from core.db.statements import insert_all, prefetch_shared, prepared
from quotas.models import Pool
from quotas.scheduler.admission import Decisions, schedule
from quotas.scheduler.reasons import BACKFILL_NOTICE, preemption_reason
from quotas.scheduler.work import NEW_NODE
from quotas.services.enqueueing import enqueue_scheduling
from quotas.services.prices import price_at
from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from workloads.backends.plans import READ_WRITE_ONCE
from workloads.lifecycle.dispatch import installation_key, namespace_of
from workloads.lifecycle.enqueueing import enqueue_launches, enqueue_reconcile
from workloads.lifecycle.stopping import audit_state_change
from workloads.lifecycle.transitions import transition, transition_all
from workloads.models import Attempt, DataSource, QueueEntry, Workload
from workloads.models.queue import Kept
from workloads.scheduling import queue_status
from workloads.scheduling.snapshot import PoolSnapshot
from workloads.specs.states import Outcome, State, Trigger
from workloads.storage.pins import source_ids
from workloads.storage.volume_plans import attached_nodes

_LAUNCH_WITHIN = timedelta(seconds=5)  # after which the sweep takes the message for lost
_LAUNCH_TAKES = timedelta(milliseconds=20)  # added for each that is ahead of it, in a burst
_BURST = 50


@transaction.atomic
def run_scheduling_cycle(pool_id: int) -> None:
    locks.lock(locks.SITE, shared=True)
    locks.lock(f"pool:{pool_id}")
    [pool] = _pool(pool_id)
    if not _any_waiting(pool_id):
        _end_loans(pool, still_lent=())
        return
    live = PoolSnapshot(pool, locking=True)
    if not pool.cluster.trouble:
        writer = _Writer(live, schedule(live.state, live.now))
        if writer.cancel_what_is_no_longer_allowed():
            return  # the cancelling asks for another pass
        writer.write()
    queue_status.record_queue_status(live)


def status_message(attempt: Attempt, *, running: bool = False) -> str:
    if NEW_NODE in attempt.nodes:
        reason = f"A node is being added to pool {attempt.pool.name} for it."
    elif running:
        reason = f"Running on {attempt.where}."
    else:
        reason = f"Starting on {attempt.where} in pool {attempt.pool.name}."
    return f"{reason} {BACKFILL_NOTICE}" if attempt.is_lent else reason


class _Writer:
    def __init__(self, live: PoolSnapshot, decisions: Decisions) -> None:
        self.live, self.pool, self.state, self.decisions = live, live.pool, live.state, decisions
        self.loans = {loan for hold in self.state.holds.values() for loan in hold.loans}
        self.attached: dict[int, str] | None = None
        self.kept = self._changes_to_what_is_kept()
        concerned = {
            *decisions.starts,
            *decisions.stops,
            *(stop.claimant for stop in decisions.stops.values()),
            *self.kept,
        }
        self.workloads = {workload.pk: workload for workload in _locked(concerned)}
        prefetch_shared(self.workloads.values(), "project", "requester")

    def cancel_what_is_no_longer_allowed(self) -> bool:
        """Roles are checked again before anything is started or stopped for a request."""
        keys = {*self.decisions.starts, *(stop.claimant for stop in self.decisions.stops.values())}
        due = [each for key, each in self.workloads.items() if key in keys and each.state == State.QUEUED]
        if not due:
            return False
        principals = Principal.of_all({each.requester for each in due})
        refused = [each for each in due if not principals[each.requester_id].can(Permission.SUBMIT, each.project)]
        for workload in refused:
            message = f"Cancelled: {workload.requester.name} may no longer submit to project {workload.project.name}."
            with audit_state_change(Principal.system(), workload, "cancel", comment=message):
                transition(workload, Trigger.CANCEL, message)
        return bool(refused)

    def write(self) -> None:
        if self.decisions.is_cut_short:
            enqueue_scheduling([self.pool.pk])
        self._admit()
        self._preempt()
        for key, (kept_as, nodes, loans) in self.kept.items():
            QueueEntry.objects.filter(pk=self.live.queued[key].pk).update(kept_as=kept_as, nodes=nodes, loans=loans)
        if self.live.lent - self.loans:
            _end_loans(self.pool, self.loans)

    def _changes_to_what_is_kept(self) -> dict[int, tuple[str, list[str], list[int]]]:
        kept: dict[int, tuple[str, list[str], list[int]]] = {
            key: ("", [], []) for key, queued in self.live.queued.items() if queued.kept[0]
        }
        kept |= {
            key: (Kept.CLAIM, list(claim.nodes), sorted(claim.lenders)) for key, claim in self.state.claims.items()
        }
        kept |= {key: (Kept.HOLD, list(hold.nodes), sorted(hold.loans)) for key, hold in self.state.holds.items()}
        return {key: now for key, now in kept.items() if now != self.live.queued[key].kept}

    def _still_waits(self, key: int) -> bool:
        """It may have been cancelled, or started by another pool, since the queue was read."""
        if self.workloads[key].state == State.QUEUED:
            return True
        enqueue_scheduling([self.pool.pk])
        return False

    def _admit(self) -> None:
        starts = self.decisions.starts
        if not starts:
            return
        numbers, prefix, now = dict(_last_numbers(starts)), installation_key(), timezone.now()
        ahead = self.pool.attempts.filter(launched_at=None, ended_at=None).count() if len(starts) > _BURST else 0
        price = price_at(self.pool, now)
        attempts: list[Attempt] = []
        for key in sorted(filter(self._still_waits, starts)):
            workload, holding, number = self.workloads[key], starts[key], numbers.get(key, 0) + 1
            nodes = [name if self.state.nodes[name].exists else NEW_NODE for name in holding.nodes]
            if workload.data and not self._attach(workload, nodes[0]):
                enqueue_scheduling([self.pool.pk])
                continue
            workload.pool, launcher = self.pool, holding.size.launcher
            attempts.append(
                Attempt(
                    workload=workload,
                    project=workload.project,
                    path=workload.project.path,
                    requester=workload.requester,
                    number=number,
                    key=f"{workload.key}-{number}",
                    pool=self.pool,
                    cluster=self.pool.cluster,
                    namespace=namespace_of(workload.project, prefix),
                    nodes=nodes,
                    **holding.size.each._asdict(),
                    launcher_cpu=launcher.cpu if launcher else None,
                    launcher_memory=launcher.memory if launcher else None,
                    charge=holding.size.charge,
                    charges_gpus=self.state.shapes.has_gpus,
                    grace_period=self.pool.grace_period_for(workload.grace_period),
                    price=price.amount,
                    currency=price.currency,
                    waited=max(0, (now - self.live.queued[key].since).total_seconds()),
                    is_lent=key in self.loans,
                    adds_nodes=NEW_NODE in nodes,
                    admitted_at=now,
                    check_at=now + _LAUNCH_WITHIN + (ahead + len(attempts)) * _LAUNCH_TAKES,
                )
            )
        insert_all(attempts)
        transition_all([(attempt.workload, Trigger.ADMIT, status_message(attempt)) for attempt in attempts])
        transaction.on_commit(lambda: enqueue_launches([attempt.pk for attempt in attempts]))

    def _attach(self, workload: Workload, node: str) -> bool:
        """Two that share a single-node volume may be placed apart, in one pass or by two pools. The later one waits."""
        ids = source_ids(workload.project_id, workload.data)
        single = list(DataSource.objects.filter(pk__in=ids, access=READ_WRITE_ONCE).values_list("pk", flat=True))
        if not single:
            return True
        if self.attached is None:
            locks.lock("attachments")
            self.attached = attached_nodes()
        if any(key in self.attached and (self.attached[key] != node or node == NEW_NODE) for key in single):
            return False
        self.attached |= dict.fromkeys(single, node)
        return True

    def _preempt(self) -> None:
        stops = {key: stop for key, stop in self.decisions.stops.items() if self._still_waits(stop.claimant)}
        if not stops:
            return
        moves = []
        for attempt in self.pool.attempts.filter(workload__in=stops, ended_at=None, outcome=""):
            key = attempt.workload_id
            reason = preemption_reason(self.state, self.state.running[key], stops[key])
            attempt.decide(Outcome.PREEMPTED, reason)
            moves.append((self.workloads[key], Trigger.STOP, reason))
            self.live.returning.add(key)
            enqueue_reconcile(attempt.pk)
        if moves:
            transition_all(moves, preempting=True)


def _end_loans(pool: Pool, still_lent: Collection[int]) -> None:
    """When a hold ends, what it had lent runs on like any other work."""
    ended = pool.attempts.filter(ended_at=None, is_lent=True).exclude(workload__in=still_lent)
    for attempt_id in list(ended.values_list("pk", flat=True)):
        Attempt.objects.filter(pk=attempt_id).update(is_lent=False)
        enqueue_reconcile(attempt_id)


@prepared
def _pool(key: int) -> Any:
    return Pool.objects.select_related("cluster").filter(pk=key)


@prepared
def _any_waiting(pool: int) -> Any:
    return QueueEntry.objects.filter(pool=pool, is_open=True).values_list("pk")[:1]


@prepared
def _locked(workloads: Collection[int]) -> Any:
    return Workload.objects.select_for_update().filter(pk__in=workloads).order_by("pk")


@prepared
def _last_numbers(workloads: Collection[int]) -> Any:
    return Attempt.objects.filter(workload__in=workloads).order_by().values_list("workload").annotate(Max("number"))
