"""Who may get inside a workload: through its web tool, `exec` or `port-forward`."""

from collections.abc import Iterable, Mapping

from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from tenants.models import Account
from turnwell.errors import Forbidden
from workloads.models import Workload

PROJECT = "project"  # in place of a name: all who may submit to it


def may_enter(principal: Principal, workload: Workload) -> bool:
    """No role is enough by itself, since a workload may hold its owner's own secrets."""
    if not principal.account or not principal.can(Permission.SUBMIT, workload.project):
        return False
    is_shared = workload.is_shared_with_project or principal.account.pk in workload.shared_with
    return is_shared or workload.is_owned_by(principal)


def require_entry(principal: Principal, workload: Workload) -> None:
    principal.require(Permission.SUBMIT, workload.project)
    if not may_enter(principal, workload):
        private = f"{workload.name} is private to {workload.requester.name}, who can share it."
        raise Forbidden(private, place=workload.project)


def sharees_of(workload: Workload, names: Mapping[int, str] | None = None) -> list[str]:
    """`names` is what `sharee_names_by_id` gave for a list that holds it."""
    known = sharee_names_by_id([workload]) if names is None else names
    return [
        *([PROJECT] if workload.is_shared_with_project else []),
        *sorted(known[key] for key in workload.shared_with),
    ]


def sharee_names_by_id(workloads: Iterable[Workload]) -> dict[int, str]:
    keys = {key for workload in workloads for key in workload.shared_with}
    return dict(Account.objects.filter(pk__in=keys).values_list("pk", "name")) if keys else {}


sharees_in = sharee_names_by_id  # MOVED
