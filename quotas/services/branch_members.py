"""A department or project together with its `members`, which its own lead may set."""

from django.db import transaction

from quotas.services.branches import save_branch
from quotas.specs.branches import BranchSpec, ProjectSpec
from tenants.auth.principal import Principal
from tenants.models import Scope
from tenants.services.role_changes import RoleChanges
from tenants.services.saving import SaveMode


@transaction.atomic
def save_branch_with_members(principal: Principal, entry: BranchSpec, saving: SaveMode) -> Scope:
    if entry.members is None:
        return save_branch(principal, entry, saving)
    if saving is SaveMode.UPDATE and entry.model_fields_set == {"name", "members"}:
        kind = kind_of(entry)
        scope = Scope.objects.visible_to(principal).filter(kind=kind).resolve(entry.name, "name", kind)
    else:
        scope = save_branch(principal, entry, saving)
    changes = RoleChanges(principal)
    changes.set_members(scope, entry.members, "members")
    changes.save()
    return scope


def kind_of(entry: BranchSpec) -> str:
    return Scope.Kind.PROJECT if isinstance(entry, ProjectSpec) else Scope.Kind.DEPARTMENT
