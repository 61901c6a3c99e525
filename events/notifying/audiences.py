"""Whom an event concerns."""

from collections import defaultdict
from collections.abc import Collection, Sequence

from django.db.models import Q
from django.utils import timezone

from events.models import Event
from events.models.notifications import Kind
from events.specs import event_types
from quotas.models import QuotaRequest
from tenants.auth.roles import Permission
from tenants.models import Account, Scope
from tenants.services.notices import accounts_granted, accounts_permitted
from workloads.accounting.budgets import period_of
from workloads.models import Attempt, Workload

_OF_WORK = {
    "workload.running": Kind.STARTED,
    "workload.failed": Kind.FAILED,
    event_types.PREEMPTED: Kind.PREEMPTED,
    event_types.ABOUT_TO_TIME_OUT: Kind.ABOUT_TO_TIME_OUT,
}


def kind_of(event: Event) -> Kind | None:
    """A search speaks for its trials."""
    match event.type:
        case event_types.APPROVAL_WANTED:
            return Kind.APPROVAL_WANTED
        case event_types.APPROVAL_DECIDED:
            return None if event.data["decision"] == "withdrawn" else Kind.APPROVAL_DECIDED
        case event_types.STORAGE_PROBLEM:
            return Kind.STORAGE_PROBLEM
        case "experiment.running":
            return Kind.STARTED
        case "experiment.failed":
            return Kind.FAILED
        case "experiment.succeeded":
            return Kind.FAILED if event.data.get("failed_trials") else None
    if event.type in event_types.BUDGETS.values():
        return Kind.BUDGET
    return None if event.experiment else _OF_WORK.get(event.type)


class Audiences:
    """For one batch of events. It reads by the scopes that they are in, not by their number."""

    def __init__(self, events: Sequence[Event]) -> None:
        self.holders: dict[tuple[Permission, int], list[Account]] = {}
        asked = [event for event in events if event_types.family_of(event.type) == "approval"]
        workloads = Workload.objects.select_related("project", "requester", "approval_scope", "changed_by")
        self.workloads = workloads.in_bulk({event.workload for event in asked} - {""}, field_name="key")
        self.changers = defaultdict[int, set[int]](set)
        changes = Workload.changers.through.objects.filter(workload__in=list(self.workloads.values()))
        for workload_id, account_id in changes.values_list("workload", "account"):
            self.changers[workload_id].add(account_id)
        keys = {int(event.data["id"]) for event in asked if event.data["subject"] == "quota_request"}
        self.requests = QuotaRequest.objects.in_full().in_bulk(keys)

    def of(self, event: Event, kind: Kind) -> set[int]:
        if kind is Kind.APPROVAL_WANTED:
            return self._deciders(event)
        if kind is Kind.BUDGET:
            return self._spenders(event.scope)
        asker = self.workloads[event.workload].changed_by if event.data.get("subject") == "change" else None
        owners = {key for each in (event.requester, asker) if each for key in (each.pk, each.responsible_id)}
        if kind is Kind.STORAGE_PROBLEM and event.data["is_sitewide"]:  # only they can mend the portal's own store
            return owners | {account.pk for account in self._holding(Permission.ORGANISE, Scope.objects.site())}
        return owners

    def _deciders(self, event: Event) -> set[int]:
        """Nobody, if it has been decided meanwhile."""
        if event.workload:
            workload = self.workloads[event.workload]
            holders = self._holding(Permission.APPROVE, workload.approving_scope) if workload.awaits_decision else []
            askers: Collection[int | None] = {workload.requester.responsible_id, *self.changers[workload.pk]}
        else:
            request = self.requests[int(event.data["id"])]
            above = request.scope.parent if request.state == QuotaRequest.State.PENDING else None
            holders = self._holding(Permission.ORGANISE, above) if above else []
            askers = request.requester.responsible_id, request.first_requester_id
        return {each.pk for each in holders if each.responsible_id not in askers}

    def _spenders(self, scope: Scope) -> set[int]:
        """Those who could ask for more, there or inside, and those whose work has run on it."""
        began = period_of(scope.budget_period, timezone.now())[0]
        attempts = Attempt.objects.filter(
            Q(ended_at=None) | Q(ended_at__gte=began), project__path__startswith=scope.path
        )
        users = attempts.order_by().values_list("requester", "requester__answers_to").distinct()
        bearing = Q(scope__in=scope.lineage) | Q(scope__path__startswith=scope.path)
        managers = {each.pk for each in accounts_granted(Permission.REQUEST_QUOTA, bearing)}
        return managers | {key for pair in users for key in pair if key}

    def _holding(self, permission: Permission, scope: Scope) -> list[Account]:
        if (key := (permission, scope.pk)) not in self.holders:
            self.holders[key] = accounts_permitted(permission, scope)
        return self.holders[key]
