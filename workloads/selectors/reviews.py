"""An undecided request under today's policies and rules: who can decide it, and what keeps it from being approved."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from copy import copy
from dataclasses import dataclass

from django.db.models import prefetch_related_objects

from quotas.models import Pool
from quotas.rules.policies import Policy
from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from tenants.models import Scope
from tenants.selectors.approvers import DeciderFinder, Deciders
from tenants.services.saving import assign_fields
from turnwell.errors import FieldErrors
from workloads.approvals.rules import ask_approval
from workloads.models import Workload
from workloads.models.relations import prefetch_relations
from workloads.specs.states import NEW


@dataclass(frozen=True)
class Review:
    deciders: Deciders
    reason: str  # why it needs approval there
    pool_names: tuple[str, ...]  # all that it may run in
    problems: Mapping[str, list[str]]  # what the present policy forbids, by field

    @property
    def breaches(self) -> list[str]:
        return list(dict.fromkeys(message for messages in self.problems.values() for message in messages))

    @property
    def warnings(self) -> list[str]:
        """What the requester should know, since waiting will not help."""
        return [warning for warning in (self.deciders.warning, self._breach_warning) if warning]

    @property
    def _breach_warning(self) -> str:
        return f"It cannot be approved as it is. {' '.join(self.breaches)}" if self.breaches else ""

    def obstacle_for(self, principal: Principal) -> str:
        """Why this approver cannot approve it, if they cannot."""
        if not principal.can(Permission.APPROVE, self.deciders.scope):
            return f"It now needs approval higher up: {self.reason}. {self.deciders.who}"
        return self._breach_warning


def review_of(workload: Workload) -> Review | None:
    return reviews_of([workload]).get(workload.key)


def reviews_of(workloads: Iterable[Workload]) -> dict[str, Review]:
    """By key, for those that await a decision, or that would if they were submitted."""
    waiting = [row for row in workloads if row.awaits_decision or (row.state == NEW and row.approval_scope_id)]
    if not waiting:
        return {}
    prefetch_relations(waiting)
    prefetch_related_objects(waiting, "group")
    scopes = Scope.objects.in_bulk({key for workload in waiting for key in workload.project.lineage})
    pool_names = dict(Pool.objects.values_list("pk", "name"))
    finder = DeciderFinder(Permission.APPROVE, {workload.project for workload in waiting})
    changers = defaultdict[int, set[int]](set)
    changes = Workload.changers.through.objects.filter(workload__in=[row.pk for row in waiting if row.pk])
    for workload_id, account_id in changes.values_list("workload", "account"):
        changers[workload_id].add(account_id)

    reviews = {}
    for workload in waiting:
        policy = Policy([scopes[key] for key in workload.project.lineage])
        asked = copy(workload)
        assign_fields(asked, workload.pending_change or {})
        pools = tuple(pool_names[key] for key in workload.pool_ids if key in pool_names)
        _apply_higher_rules(asked, policy, pools)
        askers = {workload.requester.responsible_id, *changers[workload.pk]}
        deciders = finder.deciders(asked.approving_scope, askers, workload.approval_expires_at)
        reviews[workload.key] = Review(deciders, asked.approval_reason, pools, _problems(asked, policy))
    return reviews


def _apply_higher_rules(asked: Workload, policy: Policy, pool_names: tuple[str, ...]) -> None:
    """A rule that has since been set above the one that it waits under takes the decision up there."""
    lineage = asked.project.lineage
    depth = lineage.index(asked.approval_scope_id) if asked.approval_scope_id in lineage else len(lineage) - 1
    asked.approval_scope = policy.scopes[depth]
    ask_approval(asked, policy.scopes[:depth], pool_names)


def _problems(asked: Workload, policy: Policy) -> dict[str, list[str]]:
    """Of a change, only what it changes: the rest has been let in."""
    problems = FieldErrors()
    if asked.pending_change:
        policy.check(problems, asked.pending_change.get("time_limit", 1), asked.pending_change.get("priority"))
    else:
        policy.check(problems, asked.time_limit, asked.priority)
        policy.check_program(problems, asked.image, asked.counted_gpus)
        if asked.launcher:
            policy.check_program(problems, asked.launcher["image"], 0)
    return problems.errors
