"""Departments and projects, saved together with their quotas."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from django.db import transaction
from django.db.models import Sum
from django.dispatch import Signal

from core.db import locks
from quotas.models import Pool, Quota, Summary, TemporaryQuota
from quotas.rules.policies import check_tightens
from quotas.rules.quota_tree import QuotaNode, check_quota_tree
from quotas.services import temporary
from quotas.services.capacity import changing_capacity
from quotas.services.enqueueing import enqueue_scheduling
from quotas.services.loans import end_broken_loans, require_cover
from quotas.services.quotas import drop_quota, write_quota
from quotas.services.raises import Raise, Raises
from quotas.services.rules import RuleChanges
from quotas.specs.branches import (
    ApprovalSpec,
    BranchSpec,
    BudgetSpec,
    DepartmentSpec,
    PolicySpec,
    ProjectSpec,
    QuotaSpec,
)
from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from tenants.models import Scope
from tenants.services.ownership import run_as_change
from tenants.services.saving import SaveMode, find_existing, save_changes
from tenants.services.scopes import save_scope
from tenants.specs.accounts import DEFAULT_DEPARTMENT
from turnwell.errors import Forbidden, Invalid, errors_under

_FIELDS = "guaranteed", "limit", "weight", "rank"

# Sent with `project`, inside the transaction. A receiver raises a refusal if its clusters have no such namespace.
namespace_bound = Signal()


def save_branch(principal: Principal, entry: BranchSpec, saving: SaveMode) -> Scope:
    with reorganising(principal) as changes:
        return changes.save(entry, saving)


@contextmanager
def reorganising(principal: Principal) -> Iterator["Reorganisation"]:
    """The tree of quotas is checked at the end, so one change can move GPUs from one child to another."""
    with transaction.atomic():
        locks.lock(locks.SITE)
        with changing_capacity(principal):
            changes = Reorganisation(principal)
            yield changes
            changes.finish()
            end_broken_loans(principal)
            Summary.objects.all().delete()
            enqueue_scheduling(Pool.objects.values_list("pk", flat=True))


class Reorganisation:
    def __init__(self, principal: Principal) -> None:
        self.principal = principal
        self.paths: dict[int, str] = {}  # from a scope's id to where the input has it, for errors
        self.rules = RuleChanges(principal)
        self.raises = Raises(principal)
        self._moved: list[int] = []

    def save(self, entry: BranchSpec, saving: SaveMode, path: str = "") -> Scope:
        self.principal.require_somewhere(Permission.ORGANISE)
        with errors_under(path):
            kind = Scope.Kind.PROJECT if isinstance(entry, ProjectSpec) else Scope.Kind.DEPARTMENT
            scope = find_existing(self.principal, Scope.objects.filter(kind=kind), entry.name, saving, kind)
            scope = scope or Scope(kind=kind, name=entry.name)
            parent = self._parent(scope, entry)
            values = self._values(entry, scope.approval_pools)
            is_new = not scope.pk
            if not is_new and parent.pk != scope.parent_id:
                self._moved.append(scope.pk)
            values |= run_as_change(self.principal, scope.run_as, entry)
            before = {name: getattr(scope, name) for name in values}
            save_scope(self.principal, scope, parent, values)
            changed = [name for name, value in before.items() if getattr(scope, name) != value]
            if any(name.startswith("budget_") for name in changed):
                self._require_above(scope, parent, "budget")
            self.rules.note(scope, changed, is_new=is_new)
            if entry.policy and kind == Scope.Kind.DEPARTMENT:
                self.rules.stated_with(departments=[scope.name])
            clusters = _bound_in(scope)
            if "quota" in entry.model_fields_set:
                self._save_quotas(scope, parent, entry.quota)
            if scope.namespace and ("namespace" in changed or _bound_in(scope) - clusters):
                namespace_bound.send(Scope, project=scope)
        self.paths[scope.pk] = f"{path}." if path else ""
        return scope

    def save_site_policy(self, entry: PolicySpec) -> None:
        self.principal.require_administrator("set the site's policy")
        site = Scope.objects.site()
        values = {f"policy_{name}": value for name, value in entry.given(*PolicySpec.model_fields).items()}
        if save_changes(self.principal, site, values, site):
            check_tightens(site, values)
        self.rules.stated_with(site_policy=True)

    def finish(self) -> None:
        self.rules.save()
        held = TemporaryQuota.objects.active().with_related()
        temporary.end_all(self.principal, held.filter(scope__archived=True), "it was archived")
        temporary.end_all(self.principal, held.filter(scope__in=self._moved), "it has left the department that gave it")
        self.raises.place(self.paths)
        _check_tree(self.paths)
        temporary.require_cover(self.paths)

    def _values(self, entry: BranchSpec, pools_in_rule: Collection[str] = ()) -> dict[str, Any]:
        """A pool that the approval rule names already can stay in it, whether or not the principal sees that pool."""
        values = entry.given("title", "namespace", "archived")
        for section, kind in ("approval", ApprovalSpec), ("policy", PolicySpec), ("budget", BudgetSpec):
            values |= entry.given_under(section, *kind.model_fields)
        if names := values.get("approval_pools"):
            pools = Pool.objects.all() if self.principal.is_administrator else Pool.objects.visible_to(self.principal)
            pools = pools | Pool.objects.filter(name__in=pools_in_rule)
            values["approval_pools"] = sorted({pools.resolve(name, "approval.pools").name for name in names})
        return values

    def _parent(self, scope: Scope, entry: BranchSpec) -> Scope:
        field = "parent" if isinstance(entry, DepartmentSpec) else "department"
        if scope.parent and field not in entry.model_fields_set:
            return scope.parent
        name = getattr(entry, field)
        if not name and isinstance(entry, DepartmentSpec):
            return Scope.objects.site()
        departments = Scope.objects.visible_to(self.principal).departments()
        if not name and not departments.called(DEFAULT_DEPARTMENT).exists():
            raise Invalid.at(field, "Name the department that the project belongs to.")
        return departments.resolve(name or DEFAULT_DEPARTMENT, field, "department")

    def _save_quotas(self, scope: Scope, parent: Scope, entries: Mapping[str, QuotaSpec | None] | None) -> None:
        held = {quota.pool_id: quota for quota in scope.quotas.select_related("pool")}
        if entries is None:
            entries = dict.fromkeys(quota.pool.name for quota in held.values())
        seen = set()
        for name, entry in entries.items():
            pool = Pool.objects.visible_to(self.principal).resolve(name, f"quota.{name}")
            if pool.pk in seen:
                raise Invalid.at(f"quota.{name}", f"Pool {pool.name} is given twice.")
            seen.add(pool.pk)
            quota = held.get(pool.pk)
            if entry:
                self._save_quota(quota or Quota(scope=scope, pool=pool), parent, entry.given(*_FIELDS))
            elif quota and not quota.is_temporary:
                self._require_above(scope, parent)
                self._remove_quota(quota)

    def _save_quota(self, quota: Quota, parent: Scope, values: Mapping[str, Any]) -> None:
        guaranteed = values.get("guaranteed", quota.guaranteed) or 0
        is_standing = bool(quota.pk) and not quota.is_temporary
        is_raise = guaranteed > quota.guaranteed or not is_standing
        if is_raise and not quota.scope.archived and self.raises.has_temporary_quota_above(quota):
            self._require_above(quota.scope, parent)
            is_temporary = quota.pool.quotas.filter(scope=parent, is_temporary=True).exists()
            rest = {field: value for field, value in values.items() if field not in ("guaranteed", "limit")}
            write_quota(self.principal, quota, rest | _standing_change(quota, is_temporary and not is_standing))
            self.raises.add(Raise(quota, guaranteed, values.get("limit", quota.limit)))
            return
        before = quota.guaranteed
        if write_quota(self.principal, quota, {**values, **_standing_change(quota, False)}):
            self._require_above(quota.scope, parent)
        if quota.guaranteed < before:
            require_cover(quota)

    def _remove_quota(self, quota: Quota) -> None:
        """Temporary quota keeps the pool open until it ends."""
        if quota.pool.temporary_quotas.active().filter(scope=quota.scope).exists():
            write_quota(self.principal, quota, {**dict.fromkeys(_FIELDS), "is_temporary": True})
        else:
            drop_quota(self.principal, quota, {field: getattr(quota, field) for field in _FIELDS})

    def _require_above(self, scope: Scope, parent: Scope, what: str = "quota") -> None:
        if not self.principal.can(Permission.ORGANISE, parent):
            detail = f"The {what} of {scope.label} is set one level up, by an administrator of {parent.label}."
            raise Forbidden(detail, place=scope)


def _standing_change(quota: Quota, is_temporary: bool) -> dict[str, bool]:
    """Empty unless it changes, so that a usual quota's audit entry does not mention it."""
    return {} if quota.is_temporary == is_temporary else {"is_temporary": is_temporary}


def _bound_in(scope: Scope) -> set[int]:
    """The clusters in which its namespace has to exist."""
    return set(scope.quotas.values_list("pool__cluster", flat=True)) if scope.namespace else set()


def _check_tree(paths: Mapping[int, str]) -> None:
    held = TemporaryQuota.objects.active().order_by().values_list("scope", "pool").annotate(total=Sum("gpus"))
    temporary_gpus = {(scope_id, pool_id): total for scope_id, pool_id, total in held}
    check_quota_tree(
        QuotaNode(
            quota.scope.name,
            quota.scope.kind,
            quota.scope.parent.name_if(Scope.Kind.DEPARTMENT) if quota.scope.parent else None,
            quota.pool.name,
            quota.guaranteed,
            quota.limit,
            paths.get(quota.scope_id),
            temporary_gpus.get((quota.scope_id, quota.pool_id), 0),
        )
        for quota in Quota.objects.standing()
        .filter(scope__archived=False)
        .select_related("scope__parent", "pool")
        .order_by("pool", "scope")
    )
