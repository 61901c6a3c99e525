"""Removes the rows that site files have made and no longer hold. Nothing that holds work, usage or files is deleted."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from itertools import groupby
from typing import Any

from django.db.models import Q, QuerySet

from events.services.webhooks import delete_webhook
from portal.preview.comparison import ChangePreview
from portal.sitefile.entries import BRANCH_SECTIONS, GRANTS, label_of, rows_of
from portal.sitefile.fields import as_document
from portal.sitefile.prune_plan import PrunePlan
from portal.sitefile.records import Outcomes, RowKey
from quotas.models import Loan, Pool, Quota
from quotas.services.branches import Reorganisation, reorganising
from quotas.services.deleting import delete_unused
from quotas.services.pools import save_pool
from quotas.specs.branches import DepartmentSpec, ProjectSpec
from quotas.specs.pools import PoolSpec
from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from tenants.models import Account, AuditEntry, Grant, Scope, Token
from tenants.selectors.effects import summarize_labels
from tenants.services.members import revoke_role
from tenants.services.providers import delete_provider
from tenants.services.roles import delete_role
from tenants.services.saving import SaveMode
from turnwell.errors import Conflict, Invalid
from workloads.models import Run, Workload
from workloads.services.catalog import delete_item
from workloads.services.data import delete_data_source
from workloads.specs.states import State

# In both of these, a row comes before those that it can depend on.
_ARCHIVED_SECTIONS = "projects", "departments", "pools"
_DELETERS: dict[str, Callable[[Principal, Any], None]] = {
    GRANTS: revoke_role,
    "webhooks": delete_webhook,
    "templates": delete_item,
    "data_sources": delete_data_source,
    "presets": delete_item,
    "environments": delete_item,
    "roles": delete_role,
    "providers": delete_provider,
}


class Pruner:
    def __init__(self, principal: Principal, plan: PrunePlan) -> None:
        self.principal = principal
        self.plan = plan
        self._going: dict[str, set[int]] = defaultdict(set)  # ids, by section
        self._kept: dict[RowKey, str] = {}  # with the reason
        self._archived: dict[RowKey, Any] = {}
        self._deleted: dict[RowKey, Any] = {}
        self.former_scopes: dict[int, Scope] = {}  # by the ids of audit entries, which a deletion moves to the parent

    @property
    def reorganises(self) -> bool:
        return any(key.section in _ARCHIVED_SECTIONS for key in self.plan.removals)

    @property
    def outcomes(self) -> Outcomes:
        """A row that another file holds is kept on record, unless that file would prune it in its turn."""
        records = self.plan.records
        held_elsewhere = [
            key
            for key in self.plan.left_alone
            if records.is_made_by_file(key) and not any(other.is_made_by_file for other in records.other_holders(key))
        ]
        return Outcomes(deleted=set(self._deleted), archived=set(self._archived), kept={*self._kept, *held_elsewhere})

    @property
    def warnings(self) -> list[str]:
        rows = self.plan.records.dropped
        labels_by_reason = defaultdict(list)
        for key, reason in (self._kept | self.plan.left_alone).items():
            labels_by_reason[reason].append(label_of(key.section, rows[key]))
        warnings = [f"Kept, since {reason}: {summarize_labels(labels)}." for reason, labels in labels_by_reason.items()]
        if self._archived:
            labels = summarize_labels([label_of(key.section, row) for key, row in self._archived.items()])
            cause = "since it has history or holds what no file made"
            warnings.append(f"Archived, {cause}: {labels}. It comes back when a file holds it again.")
        return warnings

    def preview(self) -> list[RowKey]:
        """The rows that would go, if nothing else changed."""
        return [key for section in (*_ARCHIVED_SECTIONS, *_DELETERS, "clusters") for key, _ in self._select(section)]

    def archive(self, changes: Reorganisation) -> None:
        """Call this in the files' own reorganisation, so that the quota which it frees can go to others at once."""
        for section in _ARCHIVED_SECTIONS:
            for key, row in self._select(section):
                try:
                    self._archive(changes, key, row)
                except Invalid as invalid:
                    raise Conflict(f"Nothing was changed. {invalid.without_paths}") from None
                self._archived[key] = row

    def delete(self, audit_entries: QuerySet[AuditEntry]) -> None:
        """Call this after the files' roles are given, so that one change can pass the only administrator's role on."""
        for section, delete in _DELETERS.items():
            for key, row in self._select(section):
                delete(self.principal, row)
                self._deleted[key] = row
        self._select("clusters")
        self._require_waiting_work_to_keep_its_role()
        if not self._archived:
            return
        scope_ids = [key.row_id for key in self._archived if key.section in BRANCH_SECTIONS]
        in_archived = audit_entries.filter(scope__in=scope_ids).prefetch_related("scope")
        self.former_scopes = {entry.pk: entry.scope for entry in in_archived}
        with reorganising(self.principal):
            for (section, _), items in groupby(list(self._archived.items()), key=_level_of):
                ids = {key.row_id for key, _ in items}
                rows = rows_of(section).filter(pk__in=ids - _holding_other_things(section, ids)).order_by("pk")
                for row in delete_unused(self.principal, list(rows)):
                    key = RowKey(section, row.pk)
                    self._deleted[key] = self._archived.pop(key)

    def require_no_stopped_work(self, preview: ChangePreview) -> None:
        stops = [effect.detail for effect in preview.effects if effect.stops_work]
        if stops and (self.plan.resets or self._archived or self._deleted):
            advice = "Let that work end, or cancel it. If another change is the cause, apply that without a prune."
            raise Conflict(f"Nothing was changed, because a prune stops no work. {' '.join(stops)} {advice}")

    def _select(self, section: str) -> list[tuple[RowKey, Any]]:
        """The section's rows that can go, as they are now. The others are noted as kept."""
        ids = [key.row_id for key in self.plan.removals if key.section == section]
        rows = list(rows_of(section).filter(pk__in=ids).order_by("pk"))
        if section == "departments":
            rows.sort(key=lambda department: -department.depth)
        selected = []
        for row in rows:
            key = RowKey(section, row.pk)
            reason = self._reason_to_keep(section, row)
            if reason:
                self._kept[key] = reason
            else:
                self._going[section].add(row.pk)
                selected.append((key, row))
        return selected

    def _reason_to_keep(self, section: str, row: Any) -> str:
        if section in ("projects", GRANTS):
            return ""
        going_scopes = self._going["projects"] | self._going["departments"]
        grants = Grant.objects.exclude(pk__in=self._going[GRANTS])
        match section:
            case "departments" if row.children.filter(archived=False).exclude(pk__in=going_scopes).exists():
                return "a department or project inside it stays"
            case "pools" if row.quotas.filter(scope__archived=False).exclude(scope__in=going_scopes).exists():
                return "a department or project still has quota in it"
            case "data_sources" if row.is_erasable or Run.objects.filter(source=row).exists():
                return "it can hold files (`turnwell data delete` removes it)"
            case "roles" if grants.filter(role=row.name.lower()).exists():
                return "somebody still holds it"
            case "roles" if Token.objects.filter(role=row.name.lower()).exists():
                return "a token is limited to it"
            case "providers" if grants.filter(group__provider=row).exists():
                return "one of its groups still has a role"
            case "clusters":
                return "a cluster cannot be deleted"
        return ""

    def _archive(self, changes: Reorganisation, key: RowKey, row: Any) -> None:
        if key.section not in BRANCH_SECTIONS:
            save_pool(self.principal, PoolSpec(name=row.name, archived=True), SaveMode.UPDATE)
            return
        # The quotas that the files gave go with it, so that they keep no pool from being removed.
        former_values = self.plan.records.dropped_fields(key)
        present = {f"quota.{name.lower()}" for name in row.quotas.values_list("pool__name", flat=True)}
        quotas = {field: None for field, value in former_values.items() if field in present and value is None}
        spec_class = ProjectSpec if key.section == "projects" else DepartmentSpec
        changes.save(spec_class.parse({"name": row.name, "archived": True, **as_document(quotas)}), SaveMode.UPDATE)

    def _require_waiting_work_to_keep_its_role(self) -> None:
        """The scheduler cancels the waiting work of somebody who may no longer submit it."""
        labels = [f"{workload.name} ({workload.key})" for workload in self._work_without_a_role()]
        if labels:
            cause = f"Without their owners' roles, {summarize_labels(labels)} would be cancelled."
            advice = "Cancel that work, or take the role away with `turnwell role revoke`."
            raise Conflict(f"Nothing was changed, because a prune stops no work. {cause} {advice}")

    def _work_without_a_role(self) -> Iterator[Workload]:
        revoked = [grant for key, grant in self._deleted.items() if key.section == GRANTS]
        if not revoked:
            return
        holders = Q(pk__in={grant.account_id for grant in revoked}) | Q(
            groups__in={grant.group_id for grant in revoked}
        )
        waiting = Workload.objects.visible_to(self.principal).filter(state__in=[State.QUEUED, State.AWAITING_APPROVAL])
        of_holders = waiting.without_tasks().filter(requester__in=Account.objects.filter(holders))
        workloads = list(of_holders.select_related("project", "requester").order_by("pk"))
        principals = Principal.of_all({workload.requester for workload in workloads})
        for workload in workloads:
            if not principals[workload.requester_id].can(Permission.SUBMIT, workload.project):
                yield workload


def _level_of(item: tuple[RowKey, Any]) -> tuple[str, int]:
    """No row lies inside another of its level."""
    key, row = item
    return key.section, row.depth if key.section == "departments" else 0


def _holding_other_things(section: str, ids: Collection[int]) -> set[int]:
    """The ids of the rows whose deletion would take along something that no file has made."""
    if section == "pools":
        pools = Pool.objects.filter(pk__in=ids)
        return {pool.pk for pool in pools if pool.archived_quotas or pool.loans.exists() or pool.windows.exists()}
    references: list[tuple[Any, str]] = [
        (Loan, "lender"),
        (Loan, "borrower"),
        (Grant, "scope"),
        (Token, "scope"),
        (Quota, "scope"),
    ]
    return {
        pk
        for model, field in references
        for pk in model.objects.filter(**{f"{field}__in": ids}).values_list(field, flat=True)
    }
