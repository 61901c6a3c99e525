"""Who may get inside a workload: through its web tool, `exec` or `port-forward`."""

from collections.abc import Sequence

from django.db import transaction

from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from tenants.models import Account
from tenants.services import audit
from turnwell.errors import Forbidden, Invalid, quoted
from workloads.lifecycle.transitions import lock_workload
from workloads.models import TimelineEntry, Workload
from workloads.selectors.sharing import PROJECT, sharees_of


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
    workload = lock_workload(workload)  # first, since a hand-over may have changed its owner
    principal.require(Permission.SUBMIT, workload.project)
    if not workload.is_owned_by(principal):
        raise Forbidden(f"Only its owner, {workload.requester.name}, may share it.", place=workload.project)
    old = sharees_of(workload)
    share_with(workload, names)
    if (new := sharees_of(workload)) != old:
        workload.save(update_fields=["is_shared_with_project"])
        workload.replace_sharees(workload.shared_with)
        audit.record(principal, "workload.share", workload.key, workload.project, {"share": old}, {"share": new})
        whom = ", ".join(new).replace(PROJECT, "the whole project", int(workload.is_shared_with_project))
        message = f"{principal.name} shared it with {whom}." if new else f"{principal.name} made it private."
        TimelineEntry.objects.create(workload=workload, kind="shared", message=message, actor=principal.name)
    return workload
