"""Which kind of notification an event causes, and which accounts it concerns."""

from collections import defaultdict
from collections.abc import Collection, Sequence

from django.db.models import Q

from events.models import Event
from events.models.notifications import NotificationKind
from events.specs import event_types
from quotas.models import QuotaRequest
from tenants.auth.roles import Permission
from tenants.models import Account, Scope
from tenants.services.notices import accounts_granted, accounts_permitted
from workloads.accounting.budgets import periods_of
from workloads.models import Attempt, Workload

_KIND_BY_WORKLOAD_EVENT = {
    "workload.running": NotificationKind.STARTED,
    "workload.succeeded": NotificationKind.SUCCEEDED,
    "workload.failed": NotificationKind.FAILED,
    event_types.WORKLOAD_STOPPED_BY_OTHER: NotificationKind.STOPPED,
    event_types.PREEMPTED: NotificationKind.PREEMPTED,
    event_types.MOVED: NotificationKind.MOVED,
    event_types.ABOUT_TO_TIME_OUT: NotificationKind.ABOUT_TO_TIME_OUT,
}


def notification_kind(event: Event) -> NotificationKind | None:
    """None if the event notifies nobody. A trial's or a task's progress is left to its experiment or its array."""
    match event.type:
        case event_types.APPROVAL_WANTED:
            return NotificationKind.APPROVAL_WANTED
        case event_types.APPROVAL_DECIDED:
            return None if event.data["decision"] == "withdrawn" else NotificationKind.APPROVAL_DECIDED
        case event_types.STORAGE_PROBLEM:
            return None if event.data.get("is_repeat") else NotificationKind.STORAGE_PROBLEM
        case event_types.NO_PROGRESS:
            return None if event.data.get("is_repeat") else NotificationKind.NO_PROGRESS
        case event_types.GUARANTEE_UNKEPT:
            return NotificationKind.GUARANTEE
        case "workload.running" | event_types.PREEMPTED if event.data.get("no_progress"):
            return None  # Each further round would bury the notification that says what to do.
        case "workload.running" if "array" in event.data:
            return None  # An array sends one notification, when it ends.
        case "experiment.running":
            return NotificationKind.STARTED
        case "experiment.failed":
            return NotificationKind.FAILED
        case "experiment.succeeded":
            return NotificationKind.FAILED if event.data.get("failed_trials") else NotificationKind.SUCCEEDED
        case event_types.EXPERIMENT_STOPPED_BY_OTHER:
            return NotificationKind.STOPPED
        case event_types.WORKLOAD_STOPPED_BY_OTHER if "actor" in event.data:
            return NotificationKind.STOPPED  # A person has picked it out, even if it is a trial.
    if event.type in event_types.TYPE_BY_BUDGET_STATE.values():
        return NotificationKind.BUDGET
    is_part = event.experiment or "array_index" in event.data
    return None if is_part else _KIND_BY_WORKLOAD_EVENT.get(event.type)


class AudienceResolver:
    """Finds the recipients for one batch of events. Its queries grow with the batch's scopes, not with its events."""

    def __init__(self, events: Sequence[Event]) -> None:
        approvals = [event for event in events if event_types.family_of(event.type) == "approval"]
        workloads = Workload.objects.select_related("project", "requester", "approval_scope", "changed_by")
        self._workloads = workloads.in_bulk({event.workload for event in approvals if event.workload}, field_name="key")

        self._changer_ids = defaultdict[int, set[int]](set)  # by workload
        changes = Workload.changers.through.objects.filter(workload__in=list(self._workloads.values()))
        for workload_id, account_id in changes.values_list("workload", "account"):
            self._changer_ids[workload_id].add(account_id)

        request_ids = {int(event.data["id"]) for event in approvals if event.data["subject"] == "quota_request"}
        self._quota_requests = QuotaRequest.objects.with_related().in_bulk(request_ids)
        self._permitted_cache: dict[tuple[Permission, int], list[Account]] = {}

    def recipient_ids(self, event: Event, kind: NotificationKind) -> set[int]:
        if kind is NotificationKind.APPROVAL_WANTED:
            return self._approver_ids(event)
        if kind is NotificationKind.BUDGET:
            return {event.requester_id} if event.requester_id else self._budget_user_ids(event.scope)
        if kind is NotificationKind.GUARANTEE:
            assert event.scope.parent
            return {account.pk for account in self._permitted_accounts(Permission.ORGANISE, event.scope.parent)}
        requesters = [event.requester]
        if event.data.get("subject") == "change":
            requesters.append(self._workloads[event.workload].changed_by)
        ids = set()
        for requester in filter(None, requesters):
            ids |= {requester.pk, requester.responsible_id}
        if kind is NotificationKind.STORAGE_PROBLEM and event.data["is_sitewide"]:
            # Only the site's administrators can mend the portal's own store.
            ids |= {account.pk for account in self._permitted_accounts(Permission.ORGANISE, Scope.objects.site())}
        return ids

    def _approver_ids(self, event: Event) -> set[int]:
        """The accounts that may decide a request and had no part in it. Empty if it has been decided meanwhile."""
        involved_ids: Collection[int | None]
        if event.workload:
            workload = self._workloads[event.workload]
            if not workload.awaits_decision:
                return set()
            approvers = self._permitted_accounts(Permission.APPROVE, workload.approving_scope)
            involved_ids = {workload.requester.responsible_id, *self._changer_ids[workload.pk]}
        else:
            request = self._quota_requests[int(event.data["id"])]
            if request.state != QuotaRequest.State.PENDING or not request.scope.parent:
                return set()
            approvers = self._permitted_accounts(Permission.ORGANISE, request.scope.parent)
            involved_ids = {request.requester.responsible_id, request.first_requester_id}
        return {account.pk for account in approvers if account.responsible_id not in involved_ids}

    def _budget_user_ids(self, scope: Scope) -> set[int]:
        """The accounts that may request quota in the scope or inside it, and those whose work ran in this period."""
        period_start, _ = periods_of([scope])[scope.pk]
        attempts = Attempt.objects.filter(
            Q(ended_at=None) | Q(ended_at__gte=period_start), project__path__startswith=scope.path
        )
        above_or_inside = Q(scope__in=scope.lineage) | Q(scope__path__startswith=scope.path)
        ids = {account.pk for account in accounts_granted(Permission.REQUEST_QUOTA, above_or_inside)}
        for requester_ids in attempts.order_by().values_list("requester", "requester__answers_to").distinct():
            ids.update(filter(None, requester_ids))
        return ids

    def _permitted_accounts(self, permission: Permission, scope: Scope) -> list[Account]:
        key = permission, scope.pk
        if key not in self._permitted_cache:
            self._permitted_cache[key] = accounts_permitted(permission, scope)
        return self._permitted_cache[key]
