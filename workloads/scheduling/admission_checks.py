"""Decides which queued requests the scheduler gets to see. A request that is left out counts as no demand.

A candidate passes three checks in turn: its budgets, its person's limit on GPUs, and the loans that it would outlast.
The last two depend on the candidates ahead of it. So when a candidate comes or goes, the limits that it shares are
handed out again, and nothing else is looked at.
"""

from collections import defaultdict
from collections.abc import Collection
from functools import partial

from quotas.scheduler.state import PoolState
from quotas.scheduler.work import Allocation
from workloads.accounting.personal_limits import GpusPerPerson
from workloads.scheduling.limit_rules import LimitRules
from workloads.scheduling.loan_constraints import LoanConstraints
from workloads.scheduling.ordered_limit import Candidate, OrderedLimit

_MAX_PEOPLE_READ_BY_ID = 200  # Beyond this, it is quicker to read what everybody runs.


class AdmissionChecks:
    """Puts the candidates that pass into the state's queue. Call `apply` after adding or removing any."""

    def __init__(self, state: PoolState, loans: LoanConstraints, rules: LimitRules) -> None:
        self.state = state
        self.rules = rules
        self._loans = loans
        self._candidates: dict[int, Candidate] = {}
        self._personal_limits = defaultdict[int, OrderedLimit](OrderedLimit)  # by person
        self._loan_limit = OrderedLimit()
        self._changed_people: set[int] = set()

    def add(self, candidate: Candidate) -> None:
        request = candidate.request
        self._candidates[request.id] = candidate
        if self.budget_reason(request.person, candidate.project_path, candidate.usage):
            return
        if self._is_limited(candidate):
            self._personal_limits[request.person].add(candidate)
            self._changed_people.add(request.person)
        else:
            self._pass_personal_limit(candidate)

    def remove(self, request_id: int) -> None:
        candidate = self._candidates.pop(request_id, None)
        if not candidate:
            return
        person_id = candidate.request.person
        if person_id in self._personal_limits:
            self._personal_limits[person_id].remove(candidate)
            self._changed_people.add(person_id)
        self._loan_limit.remove(candidate)
        self._dequeue(candidate)

    def recheck_person(self, person_id: int) -> None:
        """For a person whose running work has changed."""
        if person_id in self._personal_limits:
            self._changed_people.add(person_id)

    def recheck_everybody(self) -> None:
        """This pool's journal does not tell of what people start and end in other pools."""
        self._changed_people.update(self._personal_limits)

    def apply(self, now: float) -> None:
        people = self._changed_people
        self._changed_people = set()
        usage = GpusPerPerson.running(people if len(people) <= _MAX_PEOPLE_READ_BY_ID else None)
        for person_id in people:
            limit = self._personal_limits[person_id]
            changes = limit.hand_out(partial(self.rules.take_personal_gpus, usage))
            for candidate in changes.blocked:
                self._loan_limit.remove(candidate)
                self._dequeue(candidate)
            for candidate in changes.passed:
                self._pass_personal_limit(candidate)
            if not limit:
                del self._personal_limits[person_id]
        if self._loan_limit:
            self._loans.start_counting(now)
            changes = self._loan_limit.hand_out(lambda candidate: self._loans.take(candidate.request))
            for candidate in changes.blocked:
                self._dequeue(candidate)
            for candidate in changes.passed:
                self.state.enqueue(candidate.request)

    def work_with_changed_budgets(self) -> list[int]:
        """The ids of the queued and running work of those whose own budgets have been spent, or renewed."""
        person_ids = self.rules.update_personal_budgets()
        if not person_ids:
            return []
        work: tuple[Candidate | Allocation, ...] = (*self._candidates.values(), *self.state.running.values())
        return [one.request.id for one in work if one.request.person in person_ids and one.request.id > 0]

    def budget_reason(self, person_id: int, project_path: str, charge: float) -> str:
        return self.rules.budget_reason(project_path, person_id) if self._counts_as_gpus(charge) else ""

    def could_restart(self, person_id: int, project_path: str, charge: int) -> bool:
        """Whether running work would pass these checks if it were stopped and queued again."""
        if not self._counts_as_gpus(charge):
            return True
        return not (
            self.rules.budget_reason(project_path, person_id) or self.rules.is_over_limit(person_id, project_path)
        )

    def blocking_reason(self, request_id: int) -> str:
        candidate = self._candidates.get(request_id)
        if not candidate or request_id in self.state.queue or request_id in self.state.running:
            return ""
        budget_reason = self.budget_reason(candidate.request.person, candidate.project_path, candidate.usage)
        if budget_reason:
            return budget_reason
        personal_reason = ""
        if self._is_limited(candidate):
            personal_reason = self._personal_limits[candidate.request.person].blocking_reason(candidate)
        return personal_reason or self._loan_limit.blocking_reason(candidate)

    def reason_at_the_end(self, candidate: Candidate, unread_ahead: Collection[tuple[str, float]] = ()) -> str:
        """Why a candidate would be blocked if it joined the end of the queue, or nothing.

        `unread_ahead` has the project's path and the usage of the person's queued work that was not added here.
        """
        reason = self.budget_reason(candidate.request.person, candidate.project_path, candidate.usage)
        if not reason and self._is_limited(candidate):
            person_id = candidate.request.person
            usage = GpusPerPerson.running([person_id])
            passed = self._personal_limits.get(person_id, OrderedLimit()).passed.values()
            for project_path, gpus in (*unread_ahead, *((ahead.project_path, ahead.usage) for ahead in passed)):
                usage.add(person_id, project_path, gpus)
            reason = self.rules.take_personal_gpus(usage, candidate)
        return reason or self._loans.take(candidate.request)

    def confirm(self, winner_ids: Collection[int]) -> dict[int, str]:
        """See `LimitRules.confirm`."""
        winners = [self._candidates[request_id] for request_id in winner_ids]
        return self.rules.confirm([winner for winner in winners if self._counts_as_gpus(winner.usage)])

    def _counts_as_gpus(self, charge: float) -> bool:
        return charge > 0 and self.state.shapes.has_gpus

    def _is_limited(self, candidate: Candidate) -> bool:
        return self._counts_as_gpus(candidate.usage) and self.rules.limits_people(candidate.project_path)

    def _pass_personal_limit(self, candidate: Candidate) -> None:
        if self._loans.applies_to(candidate.request):
            self._loan_limit.add(candidate)
        else:
            self.state.enqueue(candidate.request)

    def _dequeue(self, candidate: Candidate) -> None:
        if candidate.request.id in self.state.queue:
            self.state.dequeue(candidate.request.id)
