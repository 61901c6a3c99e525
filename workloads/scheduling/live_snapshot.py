"""A snapshot that outlives its scheduling cycle. The next cycle reads only the workloads that have changed since.

An update forgets each of those workloads, and reads it again with the code that built the snapshot. So an updated
snapshot equals a new one, which `tests/workloads/scheduling/test_live_snapshot.py` checks on random histories.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable
from datetime import datetime, timedelta
from heapq import heappop, heappush
from math import inf

from django.db.models import Q
from django.utils import timezone

from quotas.models import Pool
from quotas.scheduler.borrowing import decay_recent_borrowing
from quotas.scheduler.resources import NOTHING
from quotas.scheduler.work import SchedulingRequest
from quotas.selectors.pool_slices import ResourceCounter
from workloads.models import DataSource
from workloads.scheduling.journal import PoolChanges
from workloads.scheduling.node_constraints import NodeConstraints
from workloads.scheduling.retries import AVOID_FOR
from workloads.scheduling.rows import AttemptRow
from workloads.scheduling.snapshot import MAX_CYCLE_DURATION, PoolSnapshot
from workloads.scheduling.turns import load_last_starts

# What happens in other pools is not in this pool's journal. A cycle looks at it if nothing else has changed, as in the
# cycles that the sweep asks for, and at least this often.
_RECHECK_INTERVAL = timedelta(seconds=10)
_CLOCK_SKEW = timedelta(seconds=10)


class LiveSnapshot(PoolSnapshot):
    def __init__(self, pool: Pool) -> None:
        self.stale_ids: set[int] = set()  # A cycle adds the workloads that it has changed in memory.
        self.fresh_ids: Collection[int] = ()  # the workloads that were read for this cycle
        self._timed_attempts: dict[int, AttemptRow] = {}  # those whose times depend on the clock
        self._expiries: list[tuple[float, int]] = []  # a heap of when a workload's constraints change, with its id
        self._single_node_volumes: dict[int, list[int]] = {}  # by workload
        self._mounters = defaultdict[int, set[int]](set)  # by single-node volume, the queued and running workloads
        self._workspaces_without_a_home: set[int] = set()  # queued. One may inherit a home when its owner stops.
        self._failed_before: set[int] = set()  # queued. Which nodes one can afford to avoid depends on their load.
        super().__init__(pool)
        self.fresh_ids = self.queued
        self._rechecked_at = self.at

    @property
    def size(self) -> int:
        """About how many rows it takes to build the snapshot."""
        state = self.state
        return len(state.nodes) + len(state.branches) + len(state.running) + len(self.queued)

    def update(self, pool: Pool, changes: PoolChanges) -> bool:
        """Returns False if the snapshot has to be built again. It may then be half updated."""
        previous_at = self.at
        self.pool = pool
        self.at = timezone.now()
        if self.at < previous_at or self._have_other_pools_left_or_come():
            return False
        changed_ids = changes.workload_ids
        self.stale_ids.update(changed_ids)
        if (changes.is_empty or self.at >= self._rechecked_at + _RECHECK_INTERVAL) and not self._recheck():
            return False
        while self._expiries and self._expiries[0][0] <= self.now:
            self.stale_ids.add(heappop(self._expiries)[1])
        if self.state.rules.half_life:
            decay_recent_borrowing(self.state, (self.at - previous_at).total_seconds())

        if changed_ids:  # Another worker may have started work, by a clock that is a little behind.
            load_last_starts(pool.pk, self.state, since=(previous_at - _CLOCK_SKEW).timestamp())
        self._undo_completion()
        self._read_foreign_load(changes.node_names)
        self.volume_constraints.forget_volumes()
        self.fresh_ids = self._read_stale_workloads()
        for workload_id, row in self._timed_attempts.items():
            row.set_times(self.state.running[workload_id], self.now)
        self._complete_state()
        return True

    def _have_other_pools_left_or_come(self) -> bool:
        """Whether other pools' attempts have begun or ended on a node that has changed pools."""
        moved_at: datetime | None = self._node_moved_at
        if not moved_at or (not self._occupied and self._rechecked_at > moved_at + MAX_CYCLE_DURATION):
            return False
        return self._occupied_by_other_pools() != self._occupied

    def _recheck(self) -> bool:
        """Looks at what this pool shares with others. Returns False if a total budget has been spent or renewed."""
        self._rechecked_at = self.at
        self.admission_checks.recheck_everybody()
        self.stale_ids.update(self._single_node_volumes.keys() & self.queued.keys())
        self.stale_ids.update(self._workspaces_without_a_home)
        if self.admission_checks.rules.have_budgets_changed():
            return False
        self.stale_ids.update(self.admission_checks.work_with_changed_budgets())
        return True

    def _undo_completion(self) -> None:
        """Takes the reservations and the room of unbound pods out of the state. `_complete_state` puts them back."""
        state = self.state
        for workload_id in list(state.nominations):
            state.drop_nomination(workload_id)
        for workload_id in list(state.holds):
            state.drop_hold(workload_id)
        for workload_id, row in self._unbound.items():
            allocation = self.state.release(workload_id)
            allocation.nodes = tuple(row.nodes)
            self.state.add_allocation(allocation)

    def _read_foreign_load(self, node_names: Collection[str]) -> None:
        """For nodes on which other people's pods without GPUs have come or gone."""
        known_names = [name for name in node_names if name in self.state.nodes]
        if not known_names:
            return
        counter = ResourceCounter(self.pool, self.state.shapes.slices)
        for name, foreign in self.pool.nodes.filter(name__in=known_names).values_list("name", "foreign"):
            node = self.state.nodes[name]
            by_other_pools = counter.from_devices(name, self._occupied.get(name, NOTHING))
            offered = node.capacity - node.unhealthy - counter.on_node(name, foreign) - by_other_pools
            for allocation in node.allocations.values():
                if allocation.request.id < 0:  # an unmanaged pod, whose room is part of what is shared out
                    offered += allocation.size.per_worker
            self.state.change_offer(name, offered)
        self.stale_ids |= self._failed_before

    def _read_stale_workloads(self) -> set[int]:
        """Where that attaches or detaches a single-node volume, all the workloads that mount it are read again too."""
        stale_ids = self.stale_ids
        self.stale_ids = set()
        attachments_before = self._attachments_of(stale_ids)
        self._read_again(stale_ids)
        changed_attachments = attachments_before ^ self._attachments_of(stale_ids)
        sharing_ids = {key for volume_id, _ in changed_attachments for key in self._mounters[volume_id]} - stale_ids
        self._read_again(sharing_ids)
        return stale_ids | sharing_ids

    def _attachments_of(self, workload_ids: Iterable[int]) -> set[tuple[int, int]]:
        """The ids of each single-node volume and of the running workload that mounts it."""
        return {
            (volume_id, workload_id)
            for workload_id in workload_ids
            for volume_id in self._single_node_volumes.get(workload_id, ())
            if workload_id in self._attachers.get(volume_id, ())
        }

    def _read_again(self, workload_ids: Collection[int]) -> None:
        if not workload_ids:
            return
        for workload_id in workload_ids:
            self._forget(workload_id)
        is_among = Q(workload__in=workload_ids)
        self._read_workloads(attempts=is_among, entries=is_among)

    def _forget(self, workload_id: int) -> None:
        self.admission_checks.remove(workload_id)
        if workload_id in self.state.running:
            self.admission_checks.recheck_person(self.state.release(workload_id).request.person)
        for volume_id in self._single_node_volumes.pop(workload_id, ()):
            self._mounters[volume_id].discard(workload_id)
            self._attachers[volume_id].discard(workload_id)
        for ids in self.backfilled, self.returning, self.reserved, self.with_next_pool:
            ids.discard(workload_id)
        self._workspaces_without_a_home.discard(workload_id)
        self._failed_before.discard(workload_id)
        for rows in self.queued, self._unbound, self._timed_attempts:
            rows.pop(workload_id, None)
        for reasons in self.impossible, self.avoidance_reasons, self._without_nodes:
            reasons.pop(workload_id, None)

    def _add_allocation(self, row: AttemptRow, request: SchedulingRequest) -> None:
        super()._add_allocation(row, request)
        self.admission_checks.recheck_person(request.person)
        if row.depends_on_the_clock:
            self._timed_attempts[request.id] = row

    def _note_dependencies(
        self, workload_id: int, volumes: Collection[DataSource], constraints: NodeConstraints
    ) -> None:
        if constraints.until < inf:
            heappush(self._expiries, (constraints.until, workload_id))
        for volume in volumes:
            if volume.is_for_one_node:
                self._single_node_volumes.setdefault(workload_id, []).append(volume.pk)
                self._mounters[volume.pk].add(workload_id)
        row = self.queued.get(workload_id)
        if row and row.retry_at and self.at < row.retry_at + AVOID_FOR:
            self._failed_before.add(workload_id)
        if row and row.workload.is_workspace and not any(volume.home_of_id == workload_id for volume in volumes):
            self._workspaces_without_a_home.add(workload_id)
