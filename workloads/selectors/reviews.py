"""Checks an undecided request against today's rules: who can decide it, and what prevents its approval."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from django.db.models import prefetch_related_objects

from quotas.models import Pool
from quotas.rules.policies import Policy
from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from tenants.models import Scope
from tenants.selectors.approvers import DeciderFinder, Deciders
from turnwell.errors import FieldErrors
from workloads.approvals.rules import apply_approval_rules
from workloads.approvals.subjects import with_pending_change
from workloads.models import Workload
from workloads.models.relations import prefetch_relations
from workloads.specs.states import NEW


@dataclass(frozen=True)
class Review:
    deciders: Deciders
    reason: str  # why the request needs these deciders' approval
    pool_names: tuple[str, ...]  # every pool that it may run in
    problems: Mapping[str, list[str]]  # what the present policy forbids, by field

    @property
    def breaches(self) -> list[str]:
        return list(dict.fromkeys(message for messages in self.problems.values() for message in messages))

    @property
    def warnings(self) -> list[str]:
        """Problems that the requester must act on, because waiting will not help."""
        return [warning for warning in (self.deciders.warning, self._breach_warning) if warning]

    @property
    def _breach_warning(self) -> str:
        return f"It cannot be approved as it is. {' '.join(self.breaches)}" if self.breaches else ""

    def obstacle_for(self, principal: Principal) -> str:
        """Why this approver cannot approve the request, or an empty string if they can."""
        if not principal.can(Permission.APPROVE, self.deciders.scope):
            return f"It now needs approval higher up: {self.reason}. {self.deciders.who}"
        return self._breach_warning


def review_of(workload: Workload) -> Review | None:
    return reviews_of([workload]).get(workload.key)


def reviews_of(workloads: Iterable[Workload]) -> dict[str, Review]:
    """Reviews by workload key, for the workloads that await a decision or would do so once submitted."""
    waiting = [row for row in workloads if row.awaits_decision or (row.state == NEW and row.approval_scope_id)]
    if not waiting:
        return {}
    prefetch_relations(waiting)
    prefetch_related_objects(waiting, "group")
    scopes = Scope.objects.in_bulk({scope_id for workload in waiting for scope_id in workload.project.lineage})
    pool_names = dict(Pool.objects.values_list("pk", "name"))
    finder = DeciderFinder(Permission.APPROVE, {workload.project for workload in waiting})
    changers = defaultdict[int, set[int]](set)
    changes = Workload.changers.through.objects.filter(workload__in=[row.pk for row in waiting if row.pk])
    for workload_id, account_id in changes.values_list("workload", "account"):
        changers[workload_id].add(account_id)

    reviews = {}
    for workload in waiting:
        policy = Policy([scopes[scope_id] for scope_id in workload.project.lineage])
        proposed = with_pending_change(workload)
        pools = tuple(pool_names[pool_id] for pool_id in workload.pool_ids if pool_id in pool_names)
        _apply_higher_rules(proposed, policy, pools)
        requester_ids = {workload.requester.responsible_id, *changers[workload.pk]}
        deciders = finder.deciders(proposed.approving_scope, requester_ids, workload.approval_expires_at)
        reviews[workload.key] = Review(deciders, proposed.approval_reason, pools, _policy_problems(proposed, policy))
    return reviews


def _apply_higher_rules(proposed: Workload, policy: Policy, pool_names: tuple[str, ...]) -> None:
    """If a rule has since been set above the scope that the request waits in, the decision moves up to that rule."""
    lineage = proposed.project.lineage
    depth = lineage.index(proposed.approval_scope_id) if proposed.approval_scope_id in lineage else len(lineage) - 1
    proposed.approval_scope = policy.scopes[depth]
    apply_approval_rules(proposed, policy.scopes[:depth], pool_names)


def _policy_problems(proposed: Workload, policy: Policy) -> dict[str, list[str]]:
    """For a pending change, only the changed fields are checked, because the rest has been accepted already."""
    problems = FieldErrors()
    if proposed.pending_change:
        policy.check(problems, proposed.pending_change.get("time_limit", 1), proposed.pending_change.get("priority"))
    else:
        policy.check(problems, proposed.time_limit, proposed.priority)
        policy.check_program(problems, proposed.image, proposed.counted_usage)
        if proposed.launcher:
            policy.check_program(problems, proposed.launcher["image"], 0)
    return problems.errors
