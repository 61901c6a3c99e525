"""Who may get inside a workload: through its web tool, `exec` or `port-forward`."""

from collections.abc import Iterable, Mapping

from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from tenants.models import Account
from turnwell.errors import Forbidden
from workloads.models import Workload

PROJECT = "project"  # in place of a person's name: everybody who may submit to the workload's project


def may_enter(principal: Principal, workload: Workload) -> bool:
    """No role is enough by itself, since a workload may hold its owner's own secrets."""
    if not principal.account or not principal.can(Permission.SUBMIT, workload.project):
        return False
    is_shared = workload.is_shared_with_project or principal.account.pk in workload.shared_with
    return is_shared or workload.is_owned_by(principal)


def require_entry(principal: Principal, workload: Workload) -> None:
    principal.require(Permission.SUBMIT, workload.project)
    if not may_enter(principal, workload):
        message = f"{workload.name} is private to {workload.requester.name}, who can share it."
        raise Forbidden(message, place=workload.project)


def sharees_of(workload: Workload, names: Mapping[int, str] | None = None) -> list[str]:
    """Whom the workload is shared with. For a list of workloads, pass `sharee_names_by_id` of it to save queries."""
    if names is None:
        names = sharee_names_by_id([workload])
    people = sorted(names[account_id] for account_id in workload.shared_with)
    return [PROJECT, *people] if workload.is_shared_with_project else people


def sharee_names_by_id(workloads: Iterable[Workload]) -> dict[int, str]:
    account_ids = {account_id for workload in workloads for account_id in workload.shared_with}
    if not account_ids:
        return {}
    return dict(Account.objects.filter(pk__in=account_ids).values_list("pk", "name"))
