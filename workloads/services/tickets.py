"""Tickets for `exec` and `port-forward`. The websocket takes nothing else, so every use passes through here."""

import time

from django.db import transaction

from tenants.auth.principal import Principal
from tenants.services import audit
from workloads.gateway.tickets import EXEC, FORWARD, TICKET_SECONDS, AccessTicket, running_attempt
from workloads.logs import member_of
from workloads.models import Workload
from workloads.selectors.sharing import require_entry


@transaction.atomic
def issue_ticket(principal: Principal, workload: Workload, worker: str | None, port: int = 0) -> str:
    """With a port, for forwarding it. Without, for running commands."""
    require_entry(principal, workload)
    assert principal.account
    member, attempt = member_of(workload, worker), running_attempt(workload)
    where = {"attempt": attempt.number, "member": member} | ({"port": port} if port else {})
    audit.record(principal, f"workload.{'port-forward' if port else 'exec'}", workload.key, workload.project, new=where)
    return AccessTicket(
        FORWARD if port else EXEC,
        workload.key,
        account=principal.account.pk,
        epoch=principal.account.session_epoch,
        token=principal.token_id,
        attempt=attempt.number,
        member=member,
        port=port,
        present_by=time.time() + TICKET_SECONDS,
    ).sealed()
