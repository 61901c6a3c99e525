"""Invites somebody who has just got their first role, and says how they get in. `events` sends the email."""

from collections.abc import Collection
from enum import Enum, auto

from django.conf import settings
from django.db import transaction

from tenants import signals
from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from tenants.models import Account, Identity, Provider, Scope, SignInLink
from tenants.selectors.who_can import who_can
from tenants.services import audit, sponsorship
from tenants.services.access import access_settings
from turnwell.errors import Conflict, Forbidden


class WayIn(Enum):
    """How somebody signs in for the first time."""

    PROVIDER = auto()
    EMAILED_LINK = auto()  # after which they set a password
    LINK_FROM_ADMINISTRATOR = auto()


def is_invited(account: Account) -> bool:
    """Whether the account is a person's who could sign in, and never has."""
    if account.kind != Account.Kind.PERSON or not account.is_active or account.last_login:
        return False
    return not Identity.objects.filter(account=account).exists()


def sends_invitations(principal: Principal) -> bool:
    """A command on the server invites nobody by email, since it prints the link itself."""
    return bool(settings.EMAIL_HOST and principal.account)


def emails_links(principal: Principal) -> bool:
    """Whether this principal's invitations let in those whom no provider covers."""
    return access_settings().passwords and _may_make_link(principal)


def invite(principal: Principal, people: Collection[Account]) -> None:
    """Call inside the transaction that creates them."""
    if people and sends_invitations(principal):
        signals.people_invited.send(None, principal=principal, people=people, may_hold_link=_may_make_link(principal))


@transaction.atomic
def invite_again(principal: Principal, person: Account) -> None:
    """The link in an earlier email stops working."""
    principal.require_administrator("send an invitation again")
    if not is_invited(person):
        raise Conflict(f"{person.name} has signed in or is deactivated, so there is no invitation to send.")
    if not person.grants.exists():
        raise Conflict(f"{person.name} has no role to be invited to. Give them one first.")
    if not settings.EMAIL_HOST:
        raise Conflict("This portal sends no email. Its operator can set TURNWELL_SMTP_URL.")
    replace_invitation(principal, person)
    audit.record(principal, "person.invite", person.name, Scope.objects.site())


def replace_invitation(principal: Principal, person: Account) -> None:
    """Also for a corrected address: whoever got the email at the wrong one must not be able to use its link."""
    invite(principal, [person])  # first, since it waits for a sender that is just making a link
    SignInLink.objects.filter(account=person).delete()


def way_in(person: Account, *, may_email_link: bool) -> WayIn:
    """A link signs in once, so it is emailed only to somebody who can go on to set a password."""
    if Provider.objects.for_email(person.name):
        return WayIn.PROVIDER
    return WayIn.EMAILED_LINK if may_email_link and access_settings().passwords else WayIn.LINK_FROM_ADMINISTRATOR


def describe_next_step(principal: Principal, holder: Account | None) -> str:
    """For whoever has just given this account a role. Empty unless that is a person who has yet to sign in."""
    if not holder or not is_invited(holder):
        return ""
    is_emailed = holder.is_newly_invited and sends_invitations(principal)
    if is_emailed:
        news = "An invitation is on its way by email."
    elif holder.is_newly_invited:
        news = "This portal sends no email, so tell them yourself."
    else:
        news = "They were invited earlier, and have not signed in yet."
    match way_in(holder, may_email_link=is_emailed and _may_make_link(principal)):
        case WayIn.PROVIDER:
            return f"{news} They sign in at {settings.PUBLIC_URL} with that address, through SSO."
        case WayIn.EMAILED_LINK:
            return f"{news} Its link signs them in, and they then set a password."
        case WayIn.LINK_FROM_ADMINISTRATOR if principal.is_administrator:
            advice = f"Make one on their page under People, or with `turnwell person sign-in-link {holder.name}`."
        case WayIn.LINK_FROM_ADMINISTRATOR:
            advice = who_can(principal, Permission.MANAGE_SITE).sentence("make one")
    return f"{news} No SSO provider covers their address, so they need a one-time sign-in link. {advice}".strip()


@transaction.atomic
def _may_make_link(principal: Principal) -> bool:
    """The email holds a link only if the inviter could have made one by hand."""
    if not principal.is_administrator:
        return False
    try:
        sponsorship.require_lasting_token(principal, "a sign-in link")
    except Forbidden:
        return False
    return True
