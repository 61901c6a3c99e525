"""Keeps undecided requests in step with the approval rules, when those change or a project moves."""

from collections.abc import Collection

from django.db import transaction

from quotas.models import Pool
from quotas.rules.policies import Policy
from tenants.models import Scope
from tenants.models.scopes import lineage_of
from workloads import signals
from workloads.approvals.rules import RuleMatch, apply_approval_rules, matching_rule
from workloads.approvals.subjects import with_pending_change
from workloads.lifecycle.transitions import lock_workload, set_reason
from workloads.models import Workload
from workloads.models.relations import prefetch_relations
from workloads.specs.states import State

# The request goes on waiting. Were it released, a rule that is missing from a site file by mistake would start it.
_NO_RULE = "it was caught by a rule that no longer applies"


@transaction.atomic
def follow_rule_changes(scope_ids: Collection[int], **_: object) -> None:
    """A rule that has been set above the one that a request waits under is left to `selectors/reviews.py`."""
    changed = set(scope_ids)
    paths = Workload.objects.undecided().values_list("pk", "project__path")
    affected_ids = [pk for pk, path in paths if changed.intersection(lineage_of(path))]
    rows = Workload.objects.undecided().filter(pk__in=affected_ids).select_for_update(of=["self"])
    workloads = list(rows.select_related("project", "group").order_by("pk"))
    if not workloads:
        return
    prefetch_relations(workloads)
    scopes = Scope.objects.in_bulk({scope_id for workload in workloads for scope_id in workload.project.lineage})
    pool_names = dict(Pool.objects.values_list("pk", "name"))
    for workload in workloads:
        lineage = [scopes[scope_id] for scope_id in workload.project.lineage]
        own_scope = [scope for scope in lineage if scope.pk == workload.approval_scope_id]
        pools = [pool_names[pool_id] for pool_id in workload.pool_ids]
        match = matching_rule(with_pending_change(workload), own_scope + lineage, pools)
        _save_rule(workload, match or RuleMatch(workload.project, _NO_RULE), cause="The approval rules have changed")


@transaction.atomic
def follow_move(workload: Workload) -> None:
    """A project that has moved has other departments above it, with other approval rules and other approvers."""
    workload = lock_workload(workload)
    if not workload.awaits_decision:
        return
    proposed = with_pending_change(workload)
    match = RuleMatch(workload.project, _NO_RULE)
    if apply_approval_rules(proposed, Policy.for_scope(workload.project).scopes):
        match = RuleMatch(proposed.approving_scope, proposed.approval_reason)
    workload.approval_path = workload.project.path
    workload.approval_expires_at = proposed.approval_expires_at
    workload.save(update_fields=["approval_path", "approval_expires_at"])
    _save_rule(workload, match, cause="Its project has moved")


def _save_rule(workload: Workload, match: RuleMatch, *, cause: str) -> None:
    has_other_deciders = match.scope.pk != workload.approval_scope_id
    if not has_other_deciders and match.reason == workload.approval_reason:
        return
    workload.approval_scope = match.scope
    workload.approval_reason = match.reason
    workload.save(update_fields=["approval_scope", "approval_reason"])
    if workload.state == State.AWAITING_APPROVAL:
        set_reason(workload, f"Waiting for approval: {match.reason}.")
        signals.changed.send(Workload, workloads=[workload])  # an experiment repeats its first trial's reason
    if has_other_deciders:
        signals.asked_again.send(Workload, workload=workload, message=f"{cause}, so others decide it now.", actor="")
