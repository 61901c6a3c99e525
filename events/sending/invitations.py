"""Sends somebody the email that says who has invited them, to what, and how they sign in."""

from datetime import timedelta

from django.conf import settings
from django.db import transaction
from django.urls import reverse
from django.utils import timezone
from django.utils.http import urlencode

from events.models import InvitationEmail
from events.sending.backoff import GIVE_UP_AFTER, endpoint_backoff
from events.sending.delivery_pool import database_connection
from events.sending.mail import send_email
from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from tenants.models import Grant, Scope, SignInLink
from tenants.models.origins import ORIGIN_FIELDS
from tenants.selectors.effects import summarize_labels
from tenants.selectors.who_can import who_can
from tenants.services import audit
from tenants.services.invitations import WayIn, is_invited, way_in
from tenants.services.tokens import mint_sign_in_link
from tenants.specs.members import describe_end

LEASE_DURATION = timedelta(minutes=2)
LINK_LIFETIME = timedelta(days=3)


def send_invitation(invitation_id: int) -> bool:
    """Always returns False, which tells the `DeliveryPool` that nothing follows."""
    with database_connection(), transaction.atomic():
        if not InvitationEmail.acquire_lease(invitation_id, LEASE_DURATION):
            return False
        invitation = InvitationEmail.objects.select_related("account", "made_by").get(pk=invitation_id)
        person, inviter = invitation.account, invitation.made_by
        grants = Grant.objects.held_by([person.pk]).select_related("scope").order_by("pk")
        roles = [
            f"{grant.role} in {grant.scope.label}" + (f" {describe_end(grant.until)}" if grant.until else "")
            for grant in grants
        ]
        is_wanted = invitation.is_pending and invitation.created_at > timezone.now() - GIVE_UP_AFTER
        if not (is_wanted and inviter and roles and is_invited(person)):
            invitation.release_lease(is_pending=False)
            return False
        principal = Principal.of(inviter)
        instructions, link = _prepare_instructions(invitation, principal)
    body = f"{inviter.name} has invited you to Turnwell, where GPUs are shared, as {summarize_labels(roles)}."
    result = send_email(person.name, f"{inviter.name} has invited you", f"{body}\n\n{instructions}\n")
    with database_connection(), transaction.atomic():
        if result.error:
            if link:
                link.delete()
            failures = invitation.failures + 1
            invitation.release_lease(endpoint_backoff(failures + 2, result), failures=failures, error=result.error)
            return False
        invitation.release_lease(is_pending=False, sent_at=timezone.now(), failures=0, error="")
        if link:
            audit.record(principal, "sign-in-link.create", person.name, Scope.objects.site(), new={"emailed": True})
    return False


def _prepare_instructions(invitation: InvitationEmail, inviter: Principal) -> tuple[str, SignInLink | None]:
    """How to sign in, and the one-time link that this has made, if the text holds one."""
    person = invitation.account
    match way_in(person, may_email_link=invitation.may_hold_link and inviter.is_administrator):
        case WayIn.PROVIDER:
            return f"Sign in as {person.name}, with your organisation's single sign-on:\n{settings.PUBLIC_URL}/", None
        case WayIn.LINK_FROM_ADMINISTRATOR:
            # The inviter may be unable to make one, or may be a service account.
            whom_to_ask = who_can(Principal.of(person), Permission.MANAGE_SITE).sentence("make one")
            text = f"To sign in you need a one-time link from an administrator. {whom_to_ask}".strip()
            return f"{text} The portal is at:\n{settings.PUBLIC_URL}/", None
        case WayIn.EMAILED_LINK:
            origin = {field: getattr(invitation, field) for field in ORIGIN_FIELDS}
            link = SignInLink(account=person, expires_at=timezone.now() + LINK_LIFETIME, **origin)
            url = f"{mint_sign_in_link(link)}&{urlencode({'next': reverse('password')})}"
            return (
                f"Sign in and set a password with this link. It works once, for {LINK_LIFETIME.days} days:\n{url}",
                link,
            )
