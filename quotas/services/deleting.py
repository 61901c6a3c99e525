"""Deletes a department, a project or a pool. One that has history is archived, so that its usage stays readable."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from django.db import models, transaction
from django.db.models import Q, QuerySet

from quotas import signals
from quotas.models import Loan, Pool, QuotaRequest
from quotas.services.branches import reorganising, save_branch
from quotas.services.pools import save_pool
from quotas.services.renaming import RenamableT, lock_for_administration, replace_in_approval_rules, require_authority
from quotas.specs.branches import DepartmentSpec, ProjectSpec
from quotas.specs.pools import PoolSpec
from tenants.auth.principal import Principal
from tenants.models import Account, AuditEntry, Grant, Scope, Token
from tenants.models.named import Named
from tenants.selectors.effects import summarize_labels
from tenants.services import audit
from tenants.services.dependents import RightToRunWork, require_no_dependents
from tenants.services.saving import SaveMode
from turnwell.errors import Conflict, Invalid


class HasHistory(Exception):
    """The row must be archived instead. Receivers of `deleting` raise it too, for history that no foreign key shows."""


@dataclass(frozen=True)
class DeletedName:
    """Stands for a name that a deletion takes away, for the finders of dependents."""

    row: Scope | Pool


class DeletionOutcome(StrEnum):
    DELETED = "deleted"
    ARCHIVED = "archived"


@transaction.atomic
def delete_or_archive(principal: Principal, row: RenamableT) -> DeletionOutcome:
    row = lock_for_administration(principal, row, "delete")
    if isinstance(row, Scope):
        _require_nothing_inside(row)
    require_no_dependents(principal, row if isinstance(row, Pool) else RightToRunWork(row), refusal=_refusal(row))
    try:
        _archive(principal, row)
        with reorganising(principal):  # a savepoint, which `HasHistory` rolls back
            _release(principal, row, _protecting_relations([row])[row.pk])
            _delete([row])
    except HasHistory:
        return DeletionOutcome.ARCHIVED
    except Invalid as invalid:
        raise Conflict(invalid.without_paths) from None
    return DeletionOutcome.DELETED


def delete_unused(principal: Principal, rows: Sequence[RenamableT]) -> list[RenamableT]:
    """Deletes those of the archived rows that have no history and own nothing, and returns them.

    Dozens of tables refer to a row, and each is searched once for all of them. So none of the rows may lie inside
    another. Call this inside `reorganising`.
    """
    if not rows:
        return []
    relations = _protecting_relations(rows)
    released = []
    for row in rows:
        require_authority(principal, row, "delete")
        with suppress(HasHistory, Conflict), transaction.atomic():
            _release(principal, row, relations[row.pk])
            released.append(row)
    if released:
        _delete(released)
    return released


def _refusal(row: Scope | Pool) -> str:
    return f"{row.noun.capitalize()} {row.name} cannot be deleted"


def _require_nothing_inside(scope: Scope) -> None:
    inside = [child.label for child in scope.children.filter(archived=False).order_by("name")]
    if inside:
        raise Conflict(f"Department {scope.name} still holds {summarize_labels(inside)}. Move or delete those first.")


def _archive(principal: Principal, row: Scope | Pool) -> None:
    if isinstance(row, Pool):
        save_pool(principal, PoolSpec(name=row.name, archived=True), SaveMode.UPDATE)
    else:
        spec_class = ProjectSpec if row.kind == Scope.Kind.PROJECT else DepartmentSpec
        save_branch(principal, spec_class(name=row.name, archived=True), SaveMode.UPDATE)


def _release(principal: Principal, row: Scope | Pool, relations: Iterable[models.ManyToOneRel]) -> None:
    """Does all of a deletion but the last step. `relations` are those by which something may protect the row."""
    parent = Scope.objects.site() if isinstance(row, Pool) else row.parent
    assert parent
    if isinstance(row, Pool):
        _release_pool(row)
    else:
        _release_scope(principal, row, parent)
    signals.deleting.send(type(row), row=row)
    _require_unreferenced(row, relations)
    require_no_dependents(principal, DeletedName(row), refusal=_refusal(row))
    audit.record(principal, f"{row.noun}.delete", row.name, parent)


def _delete(rows: Sequence[Scope | Pool]) -> None:
    type(rows[0]).objects.filter(pk__in=[row.pk for row in rows]).delete()


def _release_pool(pool: Pool) -> None:
    pool.loans.all().delete()
    pool.windows.all().delete()
    QuotaRequest.objects.filter(pool=pool).delete()
    replace_in_approval_rules(pool.name, None)


def _release_scope(principal: Principal, scope: Scope, parent: Scope) -> None:
    if scope.namespace_policies:
        added = " and ".join(scope.namespace_policies)
        raise Conflict(f"Take the policies that were added to namespace {scope.namespace} off first: {added}.")
    Loan.objects.filter(Q(lender=scope) | Q(borrower=scope)).delete()
    scope.quota_requests.all().delete()
    for grant in Grant.objects.filter(scope=scope).with_related():
        audit.record(principal, "role.revoke", grant.holder, scope, old={"role": grant.role})
    Grant.objects.filter(scope=scope).delete()
    Token.objects.filter(scope=scope).delete()
    Account.objects.filter(made_in=scope, is_active=False).update(made_in=parent)
    AuditEntry.objects.filter(scope=scope).update(scope=parent)


def _require_unreferenced(row: Scope | Pool, relations: Iterable[models.ManyToOneRel]) -> None:
    """Refuses while the row owns anything, since that can be moved. Any other reference to the row is history."""
    owned: list[str] = []
    for relation in relations:
        rows = _references(relation, [row])
        if rows.model is Account:
            owned += [f"service account {account.name}" for account in rows]
        elif issubclass(rows.model, Named) and relation.field.name == "scope":
            owned += [f"{named._meta.verbose_name} {named.name}" for named in rows]
        elif rows.exists():
            raise HasHistory
    if owned:
        raise Conflict(
            f"The {row.noun} {row.name} still has {summarize_labels(owned)}. "
            f"Move or delete those first, or archive the {row.noun}, which keeps them."
        )


def _protecting_relations(rows: Sequence[Scope | Pool]) -> dict[int, list[models.ManyToOneRel]]:
    """By the rows' ids, the relations through which something protects each from deletion now."""
    relations = defaultdict(list)
    for relation in rows[0]._meta.get_fields(include_hidden=True):
        if isinstance(relation, models.ManyToOneRel) and relation.on_delete is models.PROTECT:
            for pk in _references(relation, rows).order_by().values_list(relation.field.name, flat=True).distinct():
                relations[pk].append(relation)
    return relations


def _references(relation: models.ManyToOneRel, rows: Sequence[Scope | Pool]) -> QuerySet[Any]:
    model: Any = relation.related_model
    references: QuerySet[Any] = model._meta.base_manager.filter(**{f"{relation.field.name}__in": rows})
    return references
