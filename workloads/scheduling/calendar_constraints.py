"""What the calendar means for queued work: maintenance windows, and the dates on which loans go back."""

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
from workloads.scheduling.node_constraints import FREE, NodeConstraints

UNTIMED = 86400  # how long before a drain work without a time limit is kept away
_TOLD = 3  # windows, in one reason


class CalendarConstraints:
    def __init__(self, pool: Pool, state: PoolState, now: float) -> None:
        self.pool, self.state, self.now = pool, state, now
        windows = windows_affecting(pool)
        self.windows = [each for each in windows if each.covers(pool.pk, state.nodes)]
        self._known: dict[tuple[Window, ...], NodeConstraints] = {}
        self._lasting: dict[QuotaTreeNode, int] = Counter()  # of the queue, so far

    def of(self, request: SchedulingRequest, grace_period: int | None) -> NodeConstraints:
        windows = self.in_the_way(request, grace_period, self.now)
        if windows not in self._known:
            self._known[windows] = self._by(windows)
        return self._known[windows]

    def in_the_way(self, request: SchedulingRequest, grace_period: int | None, start: float) -> tuple[Window, ...]:
        """Those that will have begun by `start`, and the drains that it would run into."""
        if not self.windows:
            return ()
        length = UNTIMED if request.time_left == inf else request.time_left
        end = start + length + self.pool.grace_period_for(grace_period) + settings.UPLOAD_TIMEOUT
        return tuple(each for each in self.windows if each.starts_at.timestamp() <= (end if each.drain else start))

    def _by(self, windows: tuple[Window, ...]) -> NodeConstraints:
        if not windows:
            return FREE
        whole = tuple(each for each in windows if not each.nodes)[:1]
        why = " ".join(each.sentence for each in whole or windows[:_TOLD])
        if any(each.starts_at.timestamp() > self.now for each in whole or windows):
            why += " Only work whose time limit ends before that starts there."
        return NodeConstraints(frozenset(name for each in windows for name in each.nodes), why, waits=bool(whole))

    def beyond_a_loan(self, request: SchedulingRequest) -> str:
        """What cannot be preempted must not keep a loan from going back. To be asked in the order of the queue."""
        if request.preemptible or not self._loans:
            return ""
        charge, chain = self.state.shapes.size(request.wanted).charge, self.state.branches[request.project].chain
        outlasted = {
            branch: loans
            for branch in chain
            if (loans := [each for each in self._loans.get(branch, ()) if _end(each) < self.now + request.time_left])
        }
        for branch, loans in outlasted.items() if charge else ():
            own = max(0, branch.guaranteed - sum(loan.gpus for loan in loans))
            if (fixed := self._fixed(branch, _end(loans[0])) + self._lasting[branch]) + charge > own:
                assert loans[0].ends_at
                has = f"Without what it has on loan, {branch.name} is guaranteed {own}, and has {fixed} in such work"
                why = f"It cannot be preempted, and would outlast a loan that ends at {format_utc(loans[0].ends_at)}."
                advice = "Give it a time limit that ends before."
                return f"{why} {has}; this needs {charge}. {advice}"
        for branch in outlasted:
            self._lasting[branch] += charge
        return ""

    def _fixed(self, branch: QuotaTreeNode, beyond: float) -> int:
        branches = self.state.branches
        return sum(
            each.size.charge
            for each in self.state.running.values()
            if not each.request.preemptible
            and each.ends_by > beyond
            and each.request.project in branches
            and branch in branches[each.request.project].chain
        )

    @cached_property
    def _loans(self) -> dict[QuotaTreeNode, list[Loan]]:
        received: dict[QuotaTreeNode, list[Loan]] = {}
        for loan in self.pool.loans.active().filter(borrower__in=self.state.branches).order_by("ends_at"):
            received.setdefault(self.state.branches[loan.borrower_id], []).append(loan)
        return received


def _end(loan: Loan) -> float:
    return loan.ends_at.timestamp() if loan.ends_at else inf
