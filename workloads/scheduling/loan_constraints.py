"""Work that cannot be preempted may run on a loan of quota only if it ends before the loan does."""

from collections import Counter
from functools import cached_property
from math import inf

from quotas.models import Loan, Pool
from quotas.models.periods import format_utc
from quotas.scheduler.part_placement import GpuChoices
from quotas.scheduler.shared_gpus import SharedGpu, charge_of
from quotas.scheduler.state import PoolState
from quotas.scheduler.tree import QuotaTreeNode
from quotas.scheduler.work import Allocation, SchedulingRequest


class LoanConstraints:
    """Times are Unix timestamps, as in the scheduler."""

    def __init__(self, pool: Pool, state: PoolState, now: float) -> None:
        self.pool = pool
        self.state = state
        self.start_counting(now)

    def start_counting(self, now: float) -> None:
        """Forgets the requests that `take` has counted, and what ran then."""
        self.now = now
        self._queued_beyond_loans = Counter[QuotaTreeNode]()
        self._running_beyond_loans: dict[QuotaTreeNode, list[Allocation]] = {}
        self._joined = Counter[SharedGpu]()  # the hundredths that queued parts take of GPUs that outlast a loan anyway

    def applies_to(self, request: SchedulingRequest) -> bool:
        if request.preemptible or not self._loans or not self.state.shapes.size(request.wanted).charge:
            return False
        return any(branch in self._loans for branch in self.state.branches[request.project].chain)

    def take(self, request: SchedulingRequest) -> str:
        """Why the request may not start, if it would keep a loan from going back. Else it counts against later ones."""
        if not self.applies_to(request):
            return ""
        self.state.update_guarantees()
        shapes = self.state.shapes
        size = shapes.size(request.wanted)
        gpu = self._gpu_to_join(request) if size.is_part else None
        charge = 0 if gpu else size.charge
        ends_by = self.now + request.time_left
        affected_branches = []
        for branch in self.state.branches[request.project].chain:
            outlasted = [loan for loan in self._loans.get(branch, ()) if _end_of(loan) < ends_by]
            if not outlasted:
                continue
            first = outlasted[0]
            assert first.ends_at
            own_gpus = max(0, branch.guaranteed - sum(loan.gpus for loan in outlasted) * shapes.scale)
            committed = charge_of(self._running_beyond_first_loan(branch)) + self._queued_beyond_loans[branch]
            if committed + charge > own_gpus:
                return (
                    f"It cannot be preempted, and would outlast a loan that ends at {format_utc(first.ends_at)}. "
                    f"Without what it has on loan, {branch.name} is guaranteed {shapes.shown(own_gpus)}, and has "
                    f"{shapes.shown(committed)} in such work; this needs {shapes.shown(charge)}. "
                    "Give it a time limit that ends before."
                )
            affected_branches.append(branch)
        for branch in affected_branches:
            self._queued_beyond_loans[branch] += charge
        if gpu:
            self._joined[gpu] += size.gpu_part
        return ""

    def _gpu_to_join(self, request: SchedulingRequest) -> SharedGpu | None:
        """One that the part can join at no charge, and that outlasts the loans already."""
        size = self.state.shapes.size(request.wanted)
        choices = GpuChoices(self.state, request, size)
        chain = self.state.branches[request.project].chain
        outlasting = [
            {work.gpu for work in self._running_beyond_first_loan(one)} for one in chain if one in self._loans
        ]
        for gpu in choices.joinable():
            is_free = self._joined[gpu] + size.gpu_part <= gpu.left and not choices.added_charge(gpu)
            if is_free and all(gpu in gpus for gpus in outlasting):
                return gpu
        return None

    def _running_beyond_first_loan(self, branch: QuotaTreeNode) -> list[Allocation]:
        """What the branch runs that cannot be preempted, and may still run when the first of its loans ends."""
        if branch not in self._running_beyond_loans:
            branches = self.state.branches
            loan_ends_at = _end_of(self._loans[branch][0])
            self._running_beyond_loans[branch] = [
                allocation
                for allocation in self.state.running.values()
                if not allocation.request.preemptible
                and allocation.ends_by > loan_ends_at
                and allocation.request.project in branches
                and branch in branches[allocation.request.project].chain
            ]
        return self._running_beyond_loans[branch]

    @cached_property
    def _loans(self) -> dict[QuotaTreeNode, list[Loan]]:
        """The active loans by borrower, the one that ends soonest first."""
        received: dict[QuotaTreeNode, list[Loan]] = {}
        for loan in self.pool.loans.active().filter(borrower__in=self.state.branches).order_by("ends_at"):
            received.setdefault(self.state.branches[loan.borrower_id], []).append(loan)
        return received


def _end_of(loan: Loan) -> float:
    return loan.ends_at.timestamp() if loan.ends_at else inf
