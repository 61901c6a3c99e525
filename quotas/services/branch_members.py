"""Saves a department or a project together with its `members`, which its own lead may set."""

from django.db import transaction

from quotas.services.branches import save_branch, scope_kind
from quotas.specs.branches import BranchSpec
from tenants.auth.principal import Principal
from tenants.models import Scope
from tenants.services.role_changes import RoleChanges
from tenants.services.saving import SaveMode


@transaction.atomic
def save_branch_with_members(principal: Principal, spec: BranchSpec, mode: SaveMode) -> Scope:
    if spec.members is None:
        return save_branch(principal, spec, mode)
    if mode is SaveMode.UPDATE and spec.model_fields_set == {"name", "members"}:
        # Only the members change, which does not need the right to organise that `save_branch` demands.
        kind = scope_kind(spec)
        scope = Scope.objects.visible_to(principal).filter(kind=kind).resolve(spec.name, "name", kind)
    else:
        scope = save_branch(principal, spec, mode)
    changes = RoleChanges(principal)
    changes.set_members(scope, spec.members, "members")
    changes.save()
    return scope
