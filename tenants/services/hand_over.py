"""Hands a leaving person's roles and service accounts to somebody else. Other apps hand over their own rows."""

from dataclasses import dataclass
from datetime import timedelta

from django.utils import timezone

from tenants.auth.principal import Principal
from tenants.models import Account, Grant, Scope
from tenants.services import audit, members, sponsorship
from tenants.services.ownership import run_as_of
from tenants.specs.accounts import GrantSpec
from turnwell.errors import Conflict, Forbidden

OLD_TOKEN_LIFETIME = timedelta(days=7)  # for the tokens of a service account that is handed over


@dataclass(frozen=True)
class Succession:
    """Who hands whose things to whom.

    A service that takes one expects that the principal is an administrator, who holds the site's lock in a transaction.
    """

    principal: Principal
    person: Account
    heir: Account

    def record(self, noun: str, target: str, scope: Scope) -> None:
        old = {"owner": self.person.name}
        new = {"owner": self.heir.name}
        audit.record(self.principal, f"{noun}.hand-over", target, scope, old, new)


def hand_over_role(succession: Succession, grant: Grant) -> None:
    """An heir who has the role already keeps the later of the two ends."""
    until = grant.until
    held = succession.heir.grants.filter(role=grant.role, scope=grant.scope).first()
    if held and until:
        until = held.until and max(until, held.until)
    document = {
        "email": succession.heir.name,
        "role": grant.role,
        "until": until.isoformat() if until else None,
        "project": grant.scope.name_if(Scope.Kind.PROJECT),
        "department": grant.scope.name_if(Scope.Kind.DEPARTMENT),
    }
    members.grant_role(succession.principal, GrantSpec.parse(document))
    members.revoke_role(succession.principal, grant)


def hand_over_service_account(succession: Succession, account: Account, *, ends_tokens: bool) -> None:
    """The leaver has seen the account's tokens, so those end at once or within `OLD_TOKEN_LIFETIME`."""
    heir = succession.heir
    try:
        members.require_may_manage_service_account(Principal.of(heir), account)
    except Forbidden:
        advice = "Give them, or hand over, a role that may."
        raise Conflict(f"{heir.name} may not manage {account.name}. {advice}") from None
    # The old tokens must not come to open the heir's files. So the account keeps its Unix user, and if that would
    # change all the same, the tokens end at once.
    site = Scope.objects.site()
    old_run_as = run_as_of(account, site)
    account.answers_to = heir
    account.sponsor = heir
    account.grace_until = None
    account.run_as = old_run_as.model_dump(exclude_defaults=True)
    account.save(update_fields=["answers_to", "sponsor", "grace_until", "run_as"])
    deadline = timezone.now()
    if not ends_tokens and run_as_of(account, site) == old_run_as:
        deadline += OLD_TOKEN_LIFETIME
    sponsorship.retire_tokens_of(account, deadline)
    succession.record("service-account", account.name, account.home)
