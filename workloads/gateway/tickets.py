"""Passes: sealed notes of who was let into which workload. What they allow is worked out afresh at each use."""

import json
import time
from dataclasses import asdict, dataclass
from importlib import import_module

from django.conf import settings
from django.contrib import auth
from django.http import HttpRequest

from core.crypto import Undecryptable, decrypt, encrypt
from tenants.auth.principal import Principal
from tenants.models import Account, Token
from tenants.services.access import require_allowed_address
from tenants.services.tokens import require_valid_token
from turnwell.errors import Conflict, Unauthenticated
from workloads.execution.web_tools import Target
from workloads.models import Attempt, Workload
from workloads.selectors.sharing import require_entry

TICKET_SECONDS = 60  # in which a ticket must be presented
ENTRY, COOKIE, EXEC, FORWARD = "entry", "cookie", "exec", "forward"
_MARK = "\0pass"  # no stored secret starts so, and so none can stand in for a pass
_ENDED = "Your sign-in has ended."


@dataclass(frozen=True)
class AccessTicket:
    purpose: str
    workload: str
    # Who: a browser's session, or else an account and the token that it used.
    session: str = ""
    account: int = 0
    epoch: int = 0
    token: int | None = None
    # Where to
    attempt: int = 0  # 0 is whichever runs
    member: int = 0
    port: int = 0
    nonce: str = ""  # ties an entry to the browser that asked for it
    present_by: float = 0

    def sealed(self) -> str:
        return encrypt(_MARK + json.dumps({key: value for key, value in asdict(self).items() if value})).rstrip("=")

    @classmethod
    def opened(cls, text: str, *purposes: str) -> "AccessTicket":
        try:
            before, _, fields = decrypt(text + "=" * (-len(text) % 4)).partition(_MARK)
            found = cls(**json.loads(fields))
            if not before and found.purpose in purposes and time.time() < (found.present_by or float("inf")):
                return found
        except (Undecryptable, ValueError, TypeError):
            pass
        raise Unauthenticated("This ticket is wrong, or has run out.")


def running_attempt(workload: Workload) -> Attempt:
    rows = workload.attempts.select_related("pool", "cluster").filter(ended_at=None, outcome="")
    if attempt := rows.exclude(started_at=None).first():
        return attempt
    raise Conflict(f"{workload.name} is not running: its state is {workload.state}. {workload.reason}")


def admit(held: AccessTicket, address: str | None) -> Target:
    """Raises a `Refusal` once anything that the pass was given for no longer holds."""
    require_allowed_address(address)
    principal = _holder(held)
    workload = Workload.objects.visible_to(principal).select_related("project", "requester").fetch(held.workload)
    require_entry(principal, workload)
    attempt = running_attempt(workload)
    if held.attempt not in (0, attempt.number):
        raise Conflict(f"{workload.name} has been restarted.")
    return Target.of(attempt)


def _holder(held: AccessTicket) -> Principal:
    if held.session:
        request = HttpRequest()
        request.session = import_module(settings.SESSION_ENGINE).SessionStore(held.session)
        if not isinstance(account := auth.get_user(request), Account):
            raise Unauthenticated(_ENDED)
        return Principal.of(account)
    holder = Account.objects.filter(pk=held.account, is_active=True, session_epoch=held.epoch).first()
    token = Token.objects.unexpired().filter(pk=held.token).first() if held.token else None
    if not holder or (held.token and not token):
        raise Unauthenticated(_ENDED)
    if token:
        require_valid_token(token)
    return Principal.of(holder).through(token) if token else Principal.of(holder)
