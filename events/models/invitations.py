"""The email that tells somebody of their first role, and how to sign in."""

from django.db import models
from django.utils import timezone

from events.models.leases import LeasedEndpoint
from tenants.models import Account
from tenants.models.origins import Origin


class InvitationEmail(LeasedEndpoint, Origin):
    """Its origin is whoever invited the person. The text is composed when it is sent, so no link is stored here."""

    account = models.OneToOneField(Account, models.CASCADE, related_name="+")
    may_hold_link = models.BooleanField(default=False)  # whether the inviter could have made a sign-in link
    created_at = models.DateTimeField(default=timezone.now)
    is_pending = models.BooleanField(default=True)
    sent_at = models.DateTimeField(null=True)

    class Meta:
        indexes = [models.Index(fields=["check_at"], condition=models.Q(is_pending=True), name="invitations_to_send")]
