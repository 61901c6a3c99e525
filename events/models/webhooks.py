from collections.abc import Collection
from functools import cached_property
from typing import Self
from urllib.parse import urlsplit

from django.db import models
from django.db.models import Q
from django.utils import timezone

from core.crypto import decrypt
from events.models.leases import LeasedEndpoint
from tenants.auth.credential_validity import CredentialValidity
from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from tenants.models import Account, Scope, Secret
from tenants.models.named import unique_name
from tenants.models.origins import Sponsored
from tenants.models.owned import Owned, OwnedQuerySet
from turnwell.errors import NotFound, quoted


def masked(address: str) -> str:
    """The rest of an address is often all that it takes to post there."""
    parts = urlsplit(address)
    return f"{parts.scheme}://{parts.netloc}/…"


class WebhookQuerySet(OwnedQuerySet["Webhook"]):
    def visible_to(self, principal: Principal) -> Self:
        return self.filter(principal.where(Permission.MANAGE_CATALOG, "scope"))

    def in_full(self) -> Self:
        return self.select_related("scope", "owner", "made_by", "url_secret", "signing_secret")


class Webhook(Owned, LeasedEndpoint, Sponsored):
    class Format(models.TextChoices):
        STANDARD = "standard"
        SLACK = "slack"

    scope = models.ForeignKey(Scope, models.PROTECT, related_name="+")
    # On whose right it rests: who last set its address, or has taken it over.
    owner = models.ForeignKey(Account, models.PROTECT, null=True, related_name="+")
    events = models.JSONField(default=list)  # types and families; empty for all
    format = models.CharField(max_length=10, choices=Format, default=Format.STANDARD.value)
    active = models.BooleanField(default=True)

    # It has its address and its secret either itself, or in one of the site's secrets.
    address_sealed = models.TextField(blank=True)
    address_masked = models.CharField(max_length=300, blank=True)
    url_secret = models.ForeignKey(Secret, models.PROTECT, null=True, default=None, related_name="addressed_webhooks")
    secret_sealed = models.TextField()
    signing_secret = models.ForeignKey(Secret, models.PROTECT, null=True, default=None, related_name="signed_webhooks")
    previous_sealed = models.TextField(blank=True)  # the secret before the last rotation
    previous_until = models.DateTimeField(null=True)

    objects = WebhookQuerySet.as_manager()

    class Meta:
        constraints = [unique_name("webhook", "scope")]

    @property
    def url(self) -> str:
        """Of its page."""
        return f"/webhooks/{self.exact_name}/"

    @property
    def shown_address(self) -> str:
        return f"the address in secret {self.url_secret.name}" if self.url_secret else self.address_masked

    @property
    def state(self) -> str:
        if not self.active:
            return "off"
        if self.stopped:
            return "stopped"
        return "failing" if self.error else "active"

    @cached_property
    def stopped(self) -> str:
        """Why the right that it rests on has ended, or "" while that holds."""
        return self.why_stopped(CredentialValidity([self.owner])) if self.owner else ""

    def why_stopped(self, standing: CredentialValidity) -> str:
        if not self.owner or self.is_in_grace(standing.at):
            return ""
        return standing.why_right_ended(self.owner, Permission.MANAGE_CATALOG, self.scope)

    def address(self) -> str:
        return self.url_secret.reveal().strip() if self.url_secret else decrypt(self.address_sealed)

    def secrets(self) -> list[str]:
        """The newest first."""
        if self.signing_secret:
            return [self.signing_secret.reveal().strip()]
        overlaps = self.previous_until and self.previous_until > timezone.now()
        return [decrypt(each) for each in (self.secret_sealed, *([self.previous_sealed] if overlaps else []))]


def prefetch_standing(webhooks: Collection[Webhook]) -> None:
    """Works out `stopped` for a list at the cost of one."""
    standing = CredentialValidity([webhook.owner for webhook in webhooks if webhook.owner])
    for webhook in webhooks:
        webhook.stopped = webhook.why_stopped(standing)


class DeliveryQuerySet(models.QuerySet["Delivery"]):
    def visible_to(self, principal: Principal) -> Self:
        return self.filter(principal.where(Permission.MANAGE_CATALOG, "webhook__scope"))

    def due(self) -> Self:
        return self.filter(state=Delivery.State.PENDING, due_at__lte=timezone.now())

    def fetch(self, key: str) -> "Delivery":
        if key.isascii() and key.isdigit() and len(key) < 19 and (found := self.filter(pk=key).first()):
            return found
        raise NotFound(f"This webhook has no delivery {quoted(key)}, or not any more.")


class Delivery(models.Model):
    """One event for one webhook, with how its last try went."""

    class State(models.TextChoices):
        PENDING = "pending"
        SUCCEEDED = "succeeded"
        FAILED = "failed"

    webhook = models.ForeignKey(Webhook, models.CASCADE, related_name="deliveries", db_index=False)
    payload = models.JSONField()
    is_by_hand = models.BooleanField(default=False)  # a test or a redelivery, which goes before the others
    state = models.CharField(max_length=10, choices=State, default=State.PENDING)
    created_at = models.DateTimeField(default=timezone.now, db_index=True)
    due_at = models.DateTimeField(null=True, default=timezone.now)
    tries = models.PositiveIntegerField(default=0)
    tried_at = models.DateTimeField(null=True)
    status = models.PositiveSmallIntegerField(null=True)
    error = models.TextField(blank=True)
    seconds = models.FloatField(null=True)

    objects = DeliveryQuerySet.as_manager()

    class Meta:
        indexes = [
            models.Index(fields=["webhook", "-id"], name="deliveries_by_webhook"),
            models.Index(
                fields=["webhook", "-is_by_hand", "due_at", "id"], condition=Q(state="pending"), name="deliveries_due"
            ),
        ]
