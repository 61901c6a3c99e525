"""Saves departments and projects, together with their quotas, policies, approval rules and budgets."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from django.db import transaction
from django.db.models import Sum
from django.dispatch import Signal

from core.db import locks
from quotas import signals
from quotas.models import Pool, Quota, Summary, TemporaryQuota
from quotas.rules.policies import check_tightens
from quotas.rules.quota_tree import QuotaNode, check_quota_tree
from quotas.services.budget_terms import term_values
from quotas.services.capacity import changing_capacity
from quotas.services.ends import update_ends
from quotas.services.enqueueing import enqueue_scheduling
from quotas.services.increases import GuaranteeIncrease, GuaranteeIncreases
from quotas.services.loans import end_broken_loans, require_loans_covered
from quotas.services.quotas import QUOTA_FIELDS, drop_quota, write_quota
from quotas.services.request_states import cancel_requests_of_archived_scopes
from quotas.services.rule_bounds import RuleChanges
from quotas.services.service_accounts import service_account_change
from quotas.services.temporary import end_temporary_quotas, require_temporary_quota_covered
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

# Sent with `project`, inside the transaction. A receiver raises a refusal if its clusters have no such namespace.
namespace_bound = Signal()


def save_branch(principal: Principal, spec: BranchSpec, mode: SaveMode) -> Scope:
    with reorganising(principal) as changes:
        return changes.save(spec, mode)


@contextmanager
def reorganising(principal: Principal) -> Iterator["Reorganisation"]:
    """One transaction under the site's lock. Quotas are checked at its end, so it can move GPUs between siblings."""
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
    """One change to the organisation, which can save many departments and projects. Get one from `reorganising`."""

    def __init__(self, principal: Principal) -> None:
        self.principal = principal
        self.paths: dict[int, str] = {}  # by scope id: the prefix of its fields in the input, for errors
        self.rules = RuleChanges(principal)
        self.increases = GuaranteeIncreases(principal)
        self._moved_scope_ids: list[int] = []
        self._scope_ids_with_new_rules: list[int] = []

    def save(self, spec: BranchSpec, mode: SaveMode, path: str = "") -> Scope:
        self.principal.require_somewhere(Permission.ORGANISE)
        with errors_under(path):
            kind = scope_kind(spec)
            scope = find_existing(self.principal, Scope.objects.filter(kind=kind), spec.name, mode, kind)
            scope = scope or Scope(kind=kind, name=spec.name)
            parent = self._resolve_parent(scope, spec)
            is_new = not scope.pk
            if not is_new and parent.pk != scope.parent_id:
                self._moved_scope_ids.append(scope.pk)
            values = scope_values(self.principal, scope, spec)
            before = {name: getattr(scope, name) for name in values}
            save_scope(self.principal, scope, parent, values)
            changed = [name for name, value in before.items() if getattr(scope, name) != value]
            if any(name.startswith("budget_") for name in changed):
                self._require_role_above(scope, parent, "budget")
            if "storage_limit" in changed:
                self._require_role_above(scope, parent, "storage limit")
            if "ends" in changed:
                self._require_role_above(scope, parent, "end")
            if not is_new and any(name.startswith("approval_") for name in changed):
                self._scope_ids_with_new_rules.append(scope.pk)
            self.rules.check_and_record(scope, changed, is_new=is_new)
            if spec.policy and kind == Scope.Kind.DEPARTMENT:
                self.rules.add_policies_in_input(departments=[scope.name])
            clusters_before = _clusters_needing_namespace(scope)
            if "quota" in spec.model_fields_set:
                self._save_quotas(scope, parent, spec.quota)
            if scope.namespace and ("namespace" in changed or _clusters_needing_namespace(scope) - clusters_before):
                namespace_bound.send(Scope, project=scope)
        self.paths[scope.pk] = f"{path}." if path else ""
        return scope

    def save_site_policy(self, spec: PolicySpec) -> None:
        self.principal.require_administrator("set the site's policy")
        site = Scope.objects.site()
        values = {f"policy_{name}": value for name, value in spec.given(*PolicySpec.model_fields).items()}
        if save_changes(self.principal, site, values, site):
            check_tightens(site, values)
        self.rules.add_policies_in_input(site_policy=True)

    def finish(self) -> None:
        """Does what has to wait for the whole change, and refuses it if the quotas do not add up."""
        self.rules.save()
        update_ends()
        cancel_requests_of_archived_scopes(self.principal)
        active = TemporaryQuota.objects.active().with_related()
        end_temporary_quotas(self.principal, active.filter(scope__archived=True), "it was archived")
        end_temporary_quotas(self.principal, active.filter(scope__has_ended=True), "it has ended")
        moved = active.filter(scope__in=self._moved_scope_ids)
        end_temporary_quotas(self.principal, moved, "it has left the department that gave it")
        self.increases.apply(self.paths)
        _check_standing_quotas(self.paths)
        require_temporary_quota_covered(self.paths)
        if self._scope_ids_with_new_rules:
            signals.approval_rules_changed.send(Scope, scope_ids=self._scope_ids_with_new_rules)

    def _resolve_parent(self, scope: Scope, spec: BranchSpec) -> Scope:
        field = "parent" if isinstance(spec, DepartmentSpec) else "department"
        if scope.parent and field not in spec.model_fields_set:
            return scope.parent
        name = getattr(spec, field)
        if not name and isinstance(spec, DepartmentSpec):
            return Scope.objects.site()
        departments = Scope.objects.visible_to(self.principal).departments()
        if not name and not departments.called(DEFAULT_DEPARTMENT).exists():
            raise Invalid.at(field, "Name the department that the project belongs to.")
        return departments.resolve(name or DEFAULT_DEPARTMENT, field, "department")

    def _save_quotas(self, scope: Scope, parent: Scope, specs: Mapping[str, QuotaSpec | None] | None) -> None:
        """`specs` are by pool name. None for a pool removes that quota, and None in their place removes all."""
        existing = {quota.pool_id: quota for quota in scope.quotas.select_related("pool")}
        if specs is None:
            specs = dict.fromkeys(quota.pool.name for quota in existing.values())
        seen_pool_ids = set()
        for name, spec in specs.items():
            pool = Pool.objects.visible_to(self.principal).resolve(name, f"quota.{name}")
            if pool.pk in seen_pool_ids:
                raise Invalid.at(f"quota.{name}", f"Pool {pool.name} is given twice.")
            seen_pool_ids.add(pool.pk)
            quota = existing.get(pool.pk)
            if spec:
                self._save_quota(quota or Quota(scope=scope, pool=pool), parent, spec.given(*QUOTA_FIELDS))
            elif quota and not quota.is_temporary:
                self._require_role_above(scope, parent, "quota")
                self._remove_quota(quota)

    def _save_quota(self, quota: Quota, parent: Scope, values: Mapping[str, Any]) -> None:
        guaranteed = values.get("guaranteed", quota.guaranteed) or 0
        is_standing = bool(quota.pk) and not quota.is_temporary
        is_increase = guaranteed > quota.guaranteed or not is_standing
        if is_increase and not quota.scope.archived and self.increases.has_temporary_quota_above(quota):
            # How much of the increase can be given for good is known only at the end of the change.
            self._require_role_above(quota.scope, parent, "quota")
            parent_is_temporary = quota.pool.quotas.filter(scope=parent, is_temporary=True).exists()
            other_values = {field: value for field, value in values.items() if field not in ("guaranteed", "limit")}
            other_values |= _temporary_flag(quota, is_temporary=parent_is_temporary and not is_standing)
            write_quota(self.principal, quota, other_values)
            self.increases.add(GuaranteeIncrease(quota, guaranteed, limit=values.get("limit", quota.limit)))
            return
        guaranteed_before = quota.guaranteed
        if write_quota(self.principal, quota, {**values, **_temporary_flag(quota, is_temporary=False)}):
            self._require_role_above(quota.scope, parent, "quota")  # anybody may state a quota that does not change
        if quota.guaranteed < guaranteed_before:
            require_loans_covered(quota)

    def _remove_quota(self, quota: Quota) -> None:
        """Where the scope has temporary quota, the row stays and keeps the pool open until that ends."""
        if quota.pool.temporary_quotas.active().filter(scope=quota.scope).exists():
            write_quota(self.principal, quota, {**dict.fromkeys(QUOTA_FIELDS), "is_temporary": True})
        else:
            drop_quota(self.principal, quota, {field: getattr(quota, field) for field in QUOTA_FIELDS})

    def _require_role_above(self, scope: Scope, parent: Scope, setting: str) -> None:
        if not self.principal.can(Permission.ORGANISE, parent):
            detail = f"The {setting} of {scope.label} is set one level up, by an administrator of {parent.label}."
            raise Forbidden(detail, place=scope)


def scope_kind(spec: BranchSpec) -> str:
    return Scope.Kind.PROJECT if isinstance(spec, ProjectSpec) else Scope.Kind.DEPARTMENT


def scope_values(principal: Principal, scope: Scope, spec: BranchSpec) -> dict[str, Any]:
    """The columns of the scope that the spec sets, with their new values."""
    values = spec.given("title", "storage_limit", "namespace", "archived", "ends")
    for section, section_spec in ("approval", ApprovalSpec), ("policy", PolicySpec), ("budget", BudgetSpec):
        values |= spec.given_under(section, *section_spec.model_fields)
    values |= spec.given("labels") | term_values(scope, values)
    pool_names = values.get("approval_pools")
    if pool_names:
        pools = Pool.objects.all() if principal.is_administrator else Pool.objects.visible_to(principal)
        # A pool that the rule names already can stay in it, whether or not the principal sees that pool.
        pools |= Pool.objects.filter(name__in=scope.approval_pools)
        values["approval_pools"] = sorted({pools.resolve(name, "approval.pools").name for name in pool_names})
    return values | run_as_change(principal, scope.run_as, spec) | service_account_change(principal, scope, spec)


def _temporary_flag(quota: Quota, *, is_temporary: bool) -> dict[str, bool]:
    """Empty unless the flag changes, so that an ordinary quota's audit entry does not mention it."""
    return {} if quota.is_temporary == is_temporary else {"is_temporary": is_temporary}


def _clusters_needing_namespace(scope: Scope) -> set[int]:
    """A bound namespace has to exist in every cluster in which the project has quota."""
    return set(scope.quotas.values_list("pool__cluster", flat=True)) if scope.namespace else set()


def _check_standing_quotas(input_paths: Mapping[int, str]) -> None:
    totals = TemporaryQuota.objects.active().order_by().values_list("scope", "pool").annotate(total=Sum("gpus"))
    temporary_gpus = {(scope_id, pool_id): total for scope_id, pool_id, total in totals}
    quotas = (
        Quota.objects.standing()
        .filter(scope__archived=False, scope__has_ended=False)
        .select_related("scope__parent", "pool")
    )
    check_quota_tree(
        QuotaNode(
            name=quota.scope.name,
            kind=quota.scope.kind,
            department=quota.scope.parent.name_if(Scope.Kind.DEPARTMENT) if quota.scope.parent else None,
            pool=quota.pool.name,
            guaranteed=quota.guaranteed,
            limit=quota.limit,
            path=input_paths.get(quota.scope_id),
            temporary=temporary_gpus.get((quota.scope_id, quota.pool_id), 0),
        )
        for quota in quotas.order_by("pool", "scope")
    )
