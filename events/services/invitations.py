"""Records the invitations that are to be sent by email."""

from collections.abc import Collection

from django.dispatch import receiver

from events.models import InvitationEmail
from tenants import signals
from tenants.auth.principal import Principal
from tenants.models import Account


@receiver(signals.people_invited)
def on_people_invited(principal: Principal, people: Collection[Account], may_hold_link: bool, **_: object) -> None:
    InvitationEmail.objects.filter(account__in=people).delete()
    emails = [InvitationEmail(account=person, may_hold_link=may_hold_link) for person in people]
    for email in emails:
        email.record_origin(principal)
    InvitationEmail.objects.bulk_create(emails, batch_size=500)
