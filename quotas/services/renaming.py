"""Gives a department, a project or a pool a new name. Rows refer to them by id, so most of them just follow."""

from typing import TypeVar

from django.db import transaction

from core.db import locks
from quotas import signals
from quotas.models import Pool, Summary
from quotas.services.enqueueing import enqueue_scheduling
from quotas.services.nodes import regroup_nodes
from quotas.specs.renaming import RenameSpec
from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from tenants.models import Scope
from tenants.services import audit
from tenants.services.saving import SaveMode, find_existing
from turnwell.errors import NotFound

RenamableT = TypeVar("RenamableT", Scope, Pool)


@transaction.atomic
def rename(principal: Principal, row: RenamableT, spec: RenameSpec) -> RenamableT:
    row = lock_for_administration(principal, row, "rename")
    old_name = row.name
    if spec.name == old_name:
        return row
    peers = Pool.objects.all() if isinstance(row, Pool) else Scope.objects.filter(kind=row.kind)
    find_existing(principal, peers.exclude(pk=row.pk), spec.name, SaveMode.CREATE, row.noun)

    row.name = spec.name
    row.former_names = list(dict.fromkeys([*row.former_names, old_name]))
    row.save(update_fields=["name", "former_names"])
    audit_scope = Scope.objects.site() if isinstance(row, Pool) else row
    audit.record(principal, f"{row.noun}.rename", row.name, audit_scope, old={"name": old_name}, new={"name": row.name})
    signals.renamed.send(type(row), row=row, old_name=old_name)
    if isinstance(row, Pool):
        replace_in_approval_rules(old_name, row.name)
        regroup_nodes()
    Summary.objects.all().delete()
    enqueue_scheduling(Pool.objects.values_list("pk", flat=True))  # the reasons of waiting work hold the name
    return row


def lock_for_administration(principal: Principal, row: RenamableT, verb: str) -> RenamableT:
    """Checks that the principal may rename or delete the row, takes the site's lock, and reads the row again."""
    require_authority(principal, row, verb)  # before the lock too, so that a refused caller never holds up a cycle
    locks.lock(locks.SITE)
    current = type(row).objects.filter(pk=row.pk).first()
    if not current:
        raise NotFound(f"The {row.noun} {row.name} has been deleted.")
    require_authority(principal, current, verb)
    return current


def replace_in_approval_rules(old_name: str, new_name: str | None) -> None:
    """Approval rules hold pools by name, so they must follow a rename. With None, they stop naming the pool."""
    changed_ids = []
    for scope in Scope.objects.exclude(approval_pools=[]):
        if old_name in scope.approval_pools:
            names = {new_name if name == old_name else name for name in scope.approval_pools}
            scope.approval_pools = sorted(filter(None, names))
            scope.save(update_fields=["approval_pools"])
            changed_ids.append(scope.pk)
    if changed_ids:
        signals.approval_rules_changed.send(Scope, scope_ids=changed_ids)


def require_authority(principal: Principal, row: Scope | Pool, verb: str) -> None:
    if isinstance(row, Pool):
        principal.require_administrator(f"{verb} pools")
    else:
        assert row.parent
        principal.require(Permission.ORGANISE, row.parent)
