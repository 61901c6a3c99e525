"""Writes a scheduling cycle's decisions to the database.

Admitting a workload creates its `Attempt`, which a worker launches after the commit. A decision that cannot be carried
out is skipped. Either way its workload is read again for the next cycle, so the snapshot follows the database.
"""

from collections import Counter
from collections.abc import Collection
from datetime import datetime, timedelta
from typing import Any

from django.db import transaction
from django.db.models import Max
from django.utils import timezone

from core.db import locks
from core.db.sql import fetch_related, insert_instances
from quotas.scheduler.admission import Decisions
from quotas.scheduler.reasons import BACKFILL_NOTICE, preemption_reason
from quotas.scheduler.resources import Size
from quotas.scheduler.shared_gpus import Departures
from quotas.scheduler.sizing import NodeShapes
from quotas.scheduler.work import NEW_NODE, Allocation
from quotas.services.enqueueing import Change, enqueue_scheduling, record_changes, request_cycles
from quotas.services.prices import price_at
from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from turnwell.quantities import as_gpus
from workloads.backends.plans import READ_WRITE_ONCE
from workloads.lifecycle.dispatch import installation_key, namespace_of
from workloads.lifecycle.enqueueing import enqueue_launches, enqueue_reconcile
from workloads.lifecycle.stopping import announce_stop, audit_state_change, pause_for_ended_project, preempt_attempts
from workloads.lifecycle.transitions import transition, transition_all
from workloads.models import Attempt, DataSource, QueueEntry, Workload
from workloads.models.queue import ReservationKind
from workloads.models.relations import prefetch_relations
from workloads.scheduling.live_snapshot import LiveSnapshot
from workloads.scheduling.rows import Reservation
from workloads.scheduling.turns import save_last_starts
from workloads.scheduling.waiting import save_reasons
from workloads.specs.states import State, Trigger
from workloads.storage.pins import mounted_source_ids
from workloads.storage.volume_plans import attached_nodes

_LAUNCH_TIMEOUT = timedelta(seconds=5)  # after which the sweep assumes that the launch's message was lost
_TIME_PER_LAUNCH = timedelta(milliseconds=20)  # added to that timeout for each launch that is ahead
_BURST_SIZE = 50  # A cycle that admits more than this also counts the launches that earlier cycles have left.


def status_message(attempt: Attempt, *, running: bool = False) -> str:
    if NEW_NODE in attempt.nodes:
        message = f"A node is being added to pool {attempt.pool.name} for it."
    elif running:
        message = f"Running on {attempt.where}."
    else:
        message = f"Starting on {attempt.where} in pool {attempt.pool.name}."
    if attempt.gpu_slice:
        message += f" {'Each worker' if attempt.size.workers > 1 else 'It'} has a {attempt.gpu_slice}."
    elif attempt.gpu_index is not None:
        message += f" It has {as_gpus(attempt.gpu_part)} of a GPU."
    return f"{message} {BACKFILL_NOTICE}" if attempt.is_backfill else message


class DecisionWriter:
    """Locks the workloads that the decisions concern, in the order of their ids, and applies the decisions."""

    def __init__(self, snapshot: LiveSnapshot, decisions: Decisions) -> None:
        self.snapshot = snapshot
        self.pool = snapshot.pool
        self.state = snapshot.state
        self.decisions = decisions
        self.backfilled = {workload_id for hold in self.state.holds.values() for workload_id in hold.backfilled}
        self.winners = {*decisions.starts, *(preemption.preemptor for preemption in decisions.stops.values())}
        self.changed_reservations = self._changed_reservations()
        self.attached_nodes: dict[int, str] = {}  # by single-node volume, for the workloads that this cycle admits
        self.over_limit = snapshot.admission_checks.confirm(self.winners)  # with the reasons
        concerned = {*self.winners, *decisions.stops, *self.changed_reservations}
        snapshot.stale_ids |= concerned | decisions.taken_back
        self.workloads = _lock_workloads(concerned)

    def cancel_unauthorized(self) -> bool:
        """Cancels what would start or preempt for a requester who has lost the role. Returns whether it did.

        What would start in a project that has ended before the sweep noticed is paused.
        """
        queued = [
            workload
            for workload in self.workloads.values()
            if workload.pk in self.winners and workload.state == State.QUEUED
        ]
        if not queued:
            return False
        ended = [workload for workload in queued if workload.project.is_past_its_end]
        for workload in ended:
            pause_for_ended_project(workload)
        if ended:
            return True
        principals = Principal.of_all({workload.requester for workload in queued})
        refused = [
            workload
            for workload in queued
            if not principals[workload.requester_id].can(Permission.SUBMIT, workload.project)
        ]
        for workload in refused:
            message = f"Cancelled: {workload.requester.name} may no longer submit to project {workload.project.name}."
            with audit_state_change(Principal.system(), workload, "cancel", comment=message):
                transition(workload, Trigger.CANCEL, message)
            announce_stop(Principal.system(), workload, message)
        return bool(refused)

    def write(self) -> None:
        if self.decisions.is_cut_short:
            request_cycles([self.pool.pk])
        if self.over_limit:  # Since the snapshot's last look, another pool has started work, or a budget was spent.
            enqueue_scheduling([self.pool.pk])
            save_reasons(self.snapshot, self.over_limit)
        self._admit()
        self._preempt()
        self._save_reservations()
        if self.snapshot.backfilled - self.backfilled:
            end_backfill(self.pool.pk, self.backfilled)

    def _save_reservations(self) -> None:
        """A workload's other pools are told too, because they leave it alone while it is nominated here."""
        changes = set()
        for workload_id, (kind, nodes, related_ids, granted_at, gpu_index) in self.changed_reservations.items():
            entry = QueueEntry.objects.filter(pk=self.snapshot.queued[workload_id].entry_id)
            entry.update(
                reservation_kind=kind,
                nodes=nodes,
                related_ids=related_ids,
                hold_granted_at=granted_at,
                gpu_index=gpu_index,
            )
            changes |= {Change(pool_id, workload_id) for pool_id in self.workloads[workload_id].pool_ids}
        record_changes(changes)
        request_cycles({change.pool_id for change in changes} - {self.pool.pk})

    def _changed_reservations(self) -> dict[int, Reservation]:
        queued = self.snapshot.queued
        reservations = dict.fromkeys(self.snapshot.reserved, Reservation("", [], []))
        for workload_id, nomination in self.state.nominations.items():
            holders = sorted(nomination.backfilled_holds)
            reservations[workload_id] = Reservation(
                ReservationKind.CLAIM, list(nomination.nodes), holders, gpu_index=nomination.gpu_index
            )
        for workload_id, hold in self.state.holds.items():
            backfilled = sorted(hold.backfilled)
            reservations[workload_id] = Reservation(ReservationKind.HOLD, list(hold.nodes), backfilled, hold.granted_at)
        return {
            workload_id: reservation
            for workload_id, reservation in reservations.items()
            if reservation != queued[workload_id].reservation
        }

    def _may_go_ahead(self, workload_id: int) -> bool:
        """A workload may have been cancelled, or admitted elsewhere, since the snapshot. Its room is then reoffered."""
        if self.workloads[workload_id].state == State.QUEUED:
            return workload_id not in self.over_limit
        request_cycles([self.pool.pk])
        return False

    def _admit(self) -> None:
        starts = self.decisions.starts
        if not starts:
            return
        earlier_attempts = Attempt.objects.filter(workload__in=starts).order_by()
        last_numbers = dict(earlier_attempts.values_list("workload").annotate(Max("number")))
        key = installation_key()
        now = timezone.now()
        launches_ahead = 0
        if len(starts) > _BURST_SIZE:
            launches_ahead = self.pool.attempts.filter(launched_at=None, ended_at=None).count()
        price = price_at(self.pool, now)
        guaranteed_waits = self._guaranteed_waits(now)
        attempts: list[Attempt] = []
        for workload_id in sorted(filter(self._may_go_ahead, starts)):
            workload = self.workloads[workload_id]
            size, part_columns = _as_stored(self.state.shapes, starts[workload_id].size)
            nodes = self._nodes_of(starts[workload_id])
            if workload.has_mounts and not self._attach_volumes(workload, nodes[0]):
                request_cycles([self.pool.pk])
                continue
            workload.pool = self.pool
            if workload.is_sized_by_memory:
                _record_part(workload, self.state.shapes.part_for(workload.wanted))
            number = last_numbers.get(workload_id, 0) + 1
            attempt = Attempt(
                workload=workload,
                project=workload.project,
                path=workload.project.path,
                requester=workload.requester,
                label_set_id=workload.label_set_id,
                number=number,
                key=f"{workload.key}-{number}",
                pool=self.pool,
                cluster=self.pool.cluster,
                namespace=namespace_of(workload.project, key),
                nodes=nodes,
                gpus=size.per_worker.gpus,
                gpu_index=starts[workload_id].gpu_index,
                cpu=size.per_worker.cpu,
                memory=size.per_worker.memory,
                launcher_cpu=size.launcher.cpu if size.launcher else None,
                launcher_memory=size.launcher.memory if size.launcher else None,
                extras=dict(size.per_worker.extras) or None,
                launcher_extras=(dict(size.launcher.extras) or None) if size.launcher else None,
                charge=size.charge,
                charges_gpus=self.state.shapes.has_gpus,
                grace_period=self.pool.grace_period_for(workload.grace_period),
                price=price.amount,
                currency=price.currency,
                waited=max(0, (now - self.snapshot.queued[workload_id].since).total_seconds()),
                guaranteed_wait=guaranteed_waits.get(workload_id),
                is_backfill=workload_id in self.backfilled,
                domains=self.state.topology.spans_of(starts[workload_id].nodes) if self.state.topology else None,
                adds_nodes=NEW_NODE in nodes,
                admitted_at=now,
                check_at=now + _LAUNCH_TIMEOUT + (launches_ahead + len(attempts)) * _TIME_PER_LAUNCH,
                **part_columns,
            )
            attempts.append(attempt)
        insert_instances(attempts)
        save_last_starts(self.pool.pk, (starts[attempt.workload_id].request for attempt in attempts), self.snapshot.now)
        transition_all([(attempt.workload, Trigger.ADMIT, status_message(attempt)) for attempt in attempts])
        transaction.on_commit(lambda: enqueue_launches([attempt.pk for attempt in attempts]))

    def _nodes_of(self, start: Allocation) -> list[str]:
        """A GPU whose sharers all wait for a node is counted on a likely one, but may still end up on another."""
        earlier = start.gpu.sharers.keys() - self.decisions.starts.keys() if start.gpu else None
        if earlier and all(map(self.snapshot.is_unbound, earlier)):
            return [NEW_NODE]
        return [name if self.state.nodes[name].exists else NEW_NODE for name in start.nodes]

    def _guaranteed_waits(self, now: datetime) -> dict[int, float]:
        """For the starts that fit their project's guarantee, or did while they waited: for how long they have."""
        starts = self.decisions.starts
        waits: dict[int, float] = {}
        started_later = Counter[int]()  # by project
        departures = Departures()
        for workload_id, allocation in reversed(starts.items()):
            project_id = allocation.request.project
            project = self.state.branches[project_id]
            if allocation.size.charge and project.load - started_later[project_id] <= project.guaranteed:
                waits[workload_id] = 0
            started_later[project_id] += departures.freed_by(allocation).charge
        # The queue's status keeps `guaranteed_since` without telling the journal, so it is not in the snapshot.
        entries = QueueEntry.objects.filter(workload__in=starts, pool=self.pool)
        for workload_id, since in entries.values_list("workload", "guaranteed_since"):
            if since:
                waits[workload_id] = max(0, (now - since).total_seconds())
        return waits

    def _attach_volumes(self, workload: Workload, node: str) -> bool:
        """Returns False if one of the workload's single-node volumes is in use on another node.

        One cycle, or two pools, may place two workloads that share such a volume apart. The later one then waits.
        """
        single_node = DataSource.objects.filter(pk__in=mounted_source_ids(workload), access=READ_WRITE_ONCE)
        source_ids = list(single_node.values_list("pk", flat=True))
        if not source_ids:
            return True
        locks.lock("attachments")
        nodes = attached_nodes(source_ids) | self.attached_nodes
        in_use_on = {nodes[source_id] for source_id in source_ids if source_id in nodes}
        if in_use_on and (in_use_on != {node} or node == NEW_NODE):  # Two new nodes need not be the same one.
            return False
        self.attached_nodes |= dict.fromkeys(source_ids, node)
        return True

    def _preempt(self) -> None:
        preemptions = {
            victim_id: preemption
            for victim_id, preemption in self.decisions.stops.items()
            if self._may_go_ahead(preemption.preemptor)
        }
        if not preemptions:
            return
        reasons = {}
        for attempt in self.pool.attempts.filter(workload__in=preemptions, ended_at=None, outcome=""):
            victim_id = attempt.workload_id
            attempt.workload = self.workloads[victim_id]
            victim = self.state.running[victim_id]
            reasons[attempt] = preemption_reason(self.state, victim, preemptions[victim_id])
            if victim.moves_to:
                attempt.moves_to = list(victim.moves_to)
                attempt.moves_to_gpu = victim.moves_to_gpu
                attempt.save(update_fields=["moves_to", "moves_to_gpu"])
            self.snapshot.returning.add(victim_id)
        preempt_attempts(reasons)


def _as_stored(shapes: NodeShapes, size: Size) -> tuple[Size, dict[str, Any]]:
    """With the further columns of a part of a GPU, or of slices. In a pool with slices, the size counts devices."""
    if size.is_part:
        return size, {"gpu_part": size.gpu_part, "usage_gpus": shapes.usage_of(size)}
    if not shapes.slices:
        return size, {}
    stored = shapes.slices.in_devices(size)
    kind = shapes.slices.kind_in(size.per_worker)
    usage = shapes.usage_of(size)
    return stored, {
        "gpu_resource": kind.resource if kind else "",
        "gpu_slice": str(kind) if kind and kind.is_slice else "",
        "usage_gpus": None if usage == stored.charge else usage,
    }


def _record_part(workload: Workload, gpu_part: int) -> None:
    """A workload that is sized by memory shows the part that it has in its `pool`."""
    if workload.gpu_part != gpu_part:
        workload.gpu_part = gpu_part
        workload.save(update_fields=["gpu_part"])


def _lock_workloads(workload_ids: Collection[int]) -> dict[int, Workload]:
    if not workload_ids:
        return {}
    workloads = list(Workload.objects.select_for_update().filter(pk__in=workload_ids).order_by("pk"))
    fetch_related(workloads, "project", "requester")
    prefetch_relations(workloads)
    return {workload.pk: workload for workload in workloads}


def end_backfill(pool_id: int, still_backfilled: Collection[int]) -> None:
    """When a hold ends, the workloads that were backfilled onto its nodes run on like any others."""
    ended = Attempt.objects.filter(pool=pool_id, ended_at=None, is_backfill=True).exclude(workload__in=still_backfilled)
    for attempt_id, workload_id in list(ended.values_list("pk", "workload")):
        Attempt.objects.filter(pk=attempt_id).update(is_backfill=False)
        record_changes([Change(pool_id, workload_id)])
        enqueue_reconcile(attempt_id)
