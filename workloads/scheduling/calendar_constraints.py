"""What the calendar means for queued workloads: maintenance windows, and the dates on which loans of quota end."""

from collections import Counter
from functools import cached_property
from math import inf

from django.conf import settings

from quotas.models import Loan, Pool, Window
from quotas.models.periods import format_utc
from quotas.models.windows import windows_affecting
from quotas.scheduler.state import PoolState
from quotas.scheduler.tree import QuotaTreeNode
from quotas.scheduler.work import SchedulingRequest
from workloads.scheduling.node_constraints import UNCONSTRAINED, NodeConstraints

ASSUMED_RUN_SECONDS = 86400  # A workload without a time limit is kept off nodes that are drained within this long.
_MAX_WINDOWS_NAMED = 3  # in one reason


class CalendarConstraints:
    """Times are Unix timestamps, as in the scheduler."""

    def __init__(self, pool: Pool, state: PoolState, now: float) -> None:
        self.pool = pool
        self.state = state
        self.now = now
        self.windows = [window for window in windows_affecting(pool) if window.covers(pool.pk, state.nodes)]
        self._constraints_by_windows: dict[tuple[Window, ...], NodeConstraints] = {}
        self._queued_beyond_loans = Counter[QuotaTreeNode]()  # the charge of the requests that `loan_conflict` passed

    def for_request(self, request: SchedulingRequest, grace_period: int | None) -> NodeConstraints:
        windows = self.conflicting_windows(request, grace_period, self.now)
        if windows not in self._constraints_by_windows:
            self._constraints_by_windows[windows] = self._constraints_from(windows)
        return self._constraints_by_windows[windows]

    def conflicting_windows(
        self, request: SchedulingRequest, grace_period: int | None, start: float
    ) -> tuple[Window, ...]:
        """The windows that will have begun by `start`, and the drains that would begin before the request ends."""
        if not self.windows:
            return ()
        run_seconds = ASSUMED_RUN_SECONDS if request.time_left == inf else request.time_left
        end = start + run_seconds + self.pool.grace_period_for(grace_period) + settings.UPLOAD_TIMEOUT
        return tuple(
            window for window in self.windows if window.starts_at.timestamp() <= (end if window.drain else start)
        )

    def loan_conflict(self, request: SchedulingRequest) -> str:
        """Why the request may not start, if it cannot be preempted and would keep a loan from going back.

        Call this in the order of the queue, since a request that passes counts against the later ones.
        """
        if request.preemptible or not self._loans:
            return ""
        charge = self.state.shapes.size(request.wanted).charge
        if not charge:
            return ""
        ends_by = self.now + request.time_left
        affected_branches = []
        for branch in self.state.branches[request.project].chain:
            outlasted = [loan for loan in self._loans.get(branch, ()) if _end_of(loan) < ends_by]
            if not outlasted:
                continue
            first = outlasted[0]
            assert first.ends_at
            own_gpus = max(0, branch.guaranteed - sum(loan.gpus for loan in outlasted))
            committed = self._unpreemptible_charge(branch, beyond=_end_of(first)) + self._queued_beyond_loans[branch]
            if committed + charge > own_gpus:
                return (
                    f"It cannot be preempted, and would outlast a loan that ends at {format_utc(first.ends_at)}. "
                    f"Without what it has on loan, {branch.name} is guaranteed {own_gpus}, and has {committed} in such "
                    f"work; this needs {charge}. Give it a time limit that ends before."
                )
            affected_branches.append(branch)
        for branch in affected_branches:
            self._queued_beyond_loans[branch] += charge
        return ""

    def _constraints_from(self, windows: tuple[Window, ...]) -> NodeConstraints:
        if not windows:
            return UNCONSTRAINED
        on_whole_pool = [window for window in windows if not window.nodes]
        deciding = on_whole_pool[:1] or windows
        reason = " ".join(window.description for window in deciding[:_MAX_WINDOWS_NAMED])
        if any(window.starts_at.timestamp() > self.now for window in deciding):
            reason += " Only work whose time limit ends before that starts there."
        avoid = frozenset(name for window in windows for name in window.nodes)
        return NodeConstraints(avoid, reason, must_wait=bool(on_whole_pool))

    def _unpreemptible_charge(self, branch: QuotaTreeNode, *, beyond: float) -> int:
        """What the branch runs that cannot be preempted, and may still run after that time."""
        branches = self.state.branches
        return sum(
            allocation.size.charge
            for allocation in self.state.running.values()
            if not allocation.request.preemptible
            and allocation.ends_by > beyond
            and allocation.request.project in branches
            and branch in branches[allocation.request.project].chain
        )

    @cached_property
    def _loans(self) -> dict[QuotaTreeNode, list[Loan]]:
        """The active loans by borrower, the one that ends soonest first."""
        received: dict[QuotaTreeNode, list[Loan]] = {}
        for loan in self.pool.loans.active().filter(borrower__in=self.state.branches).order_by("ends_at"):
            received.setdefault(self.state.branches[loan.borrower_id], []).append(loan)
        return received


def _end_of(loan: Loan) -> float:
    return loan.ends_at.timestamp() if loan.ends_at else inf
