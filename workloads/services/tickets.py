"""Access tickets for `exec` and `port-forward`. The websocket takes nothing else, so every use passes through here."""

from django.db import transaction
from django.utils import timezone

from tenants.auth.principal import Principal
from tenants.services import audit
from workloads.gateway.tickets import EXEC, FORWARD, TICKET_SECONDS, AccessTicket, running_attempt
from workloads.logs import member_of
from workloads.models import Workload
from workloads.selectors.sharing import require_entry


@transaction.atomic
def issue_ticket(principal: Principal, workload: Workload, worker: str | None, port: int = 0) -> str:
    """An access ticket for forwarding `port`, or without a port for running commands."""
    require_entry(principal, workload)
    assert principal.account
    member = member_of(workload, worker)
    attempt = running_attempt(workload)
    details = {"attempt": attempt.number, "member": member}
    if port:
        details["port"] = port
    action = "workload.port-forward" if port else "workload.exec"
    audit.record(principal, action, workload.key, workload.project, new=details)
    return AccessTicket(
        FORWARD if port else EXEC,
        workload.key,
        account=principal.account.pk,
        epoch=principal.account.session_epoch,
        token=principal.token_id,
        attempt=attempt.number,
        member=member,
        port=port,
        present_by=timezone.now().timestamp() + TICKET_SECONDS,
    ).sealed()
