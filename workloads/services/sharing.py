"""Who may get inside a workload: through its web tool, `exec` or `port-forward`."""

from collections.abc import Iterable, Mapping, Sequence

from django.db import transaction

from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from tenants.models import Account
from tenants.services import audit
from turnwell.errors import Forbidden, Invalid, quoted
from workloads.lifecycle.transitions import locked
from workloads.models import TimelineEntry, Workload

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
    """`names` is what `sharees_in` gave for a list that holds it."""
    known = sharees_in([workload]) if names is None else names
    return [
        *([PROJECT] if workload.is_shared_with_project else []),
        *sorted(known[key] for key in workload.shared_with),
    ]


def sharees_in(workloads: Iterable[Workload]) -> dict[int, str]:
    keys = {key for workload in workloads for key in workload.shared_with}
    return dict(Account.objects.filter(pk__in=keys).values_list("pk", "name")) if keys else {}


def share_with(workload: Workload, names: Sequence[str]) -> None:
    """Only sets the fields."""
    workload.is_shared_with_project, workload.shared_with = PROJECT in map(str.lower, names), []
    for name in dict.fromkeys(name.lower() for name in names if name.lower() != PROJECT):
        account = Account.objects.called(name).first()
        if not account or not Principal.of(account).can(Permission.SUBMIT, workload.project):
            raise Invalid.at(
                "share",
                f"{quoted(name)} is nobody who may submit to {workload.project.name}. Give emails, or `project`.",
            )
        workload.shared_with.append(account.pk)


@transaction.atomic
def share(principal: Principal, workload: Workload, names: Sequence[str]) -> Workload:
    """Replaces those whom it is shared with. Whoever is left out loses their open connections within seconds."""
    workload = locked(workload)  # first, since a hand-over may have changed its owner
    principal.require(Permission.SUBMIT, workload.project)
    if not workload.is_owned_by(principal):
        raise Forbidden(f"Only its owner, {workload.requester.name}, may share it.", place=workload.project)
    old = sharees_of(workload)
    share_with(workload, names)
    if (new := sharees_of(workload)) != old:
        workload.save(update_fields=["shared_with", "is_shared_with_project"])
        audit.record(principal, "workload.share", workload.key, workload.project, {"share": old}, {"share": new})
        whom = ", ".join(new).replace(PROJECT, "the whole project", int(workload.is_shared_with_project))
        message = f"{principal.name} shared it with {whom}." if new else f"{principal.name} made it private."
        TimelineEntry.objects.create(workload=workload, kind="shared", message=message, actor=principal.name)
    return workload
