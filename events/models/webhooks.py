"""Webhooks, and the log of their deliveries."""

from collections.abc import Collection
from functools import cached_property
from typing import Self

from django.db import models
from django.db.models import Q
from django.urls import reverse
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


class WebhookQuerySet(OwnedQuerySet["Webhook"]):
    def visible_to(self, principal: Principal) -> Self:
        return self.filter(principal.where(Permission.MANAGE_CATALOG, "scope"))

    def with_related(self) -> Self:
        return self.select_related("scope", "owner", "made_by", "url_secret", "signing_secret")


class Webhook(Owned, LeasedEndpoint, Sponsored):
    """An address that receives the events of one scope, and of all scopes inside it."""

    class Format(models.TextChoices):
        STANDARD = "standard"
        SLACK = "slack"

    scope = models.ForeignKey(Scope, models.PROTECT, related_name="+")
    # Whoever last set the address or took the webhook over. It stops when they may no longer manage webhooks.
    owner = models.ForeignKey(Account, models.PROTECT, null=True, related_name="+")
    events = models.JSONField(default=list)  # types and families; empty for all
    format = models.CharField(max_length=10, choices=Format, default=Format.STANDARD.value)
    active = models.BooleanField(default=True)

    # The address and the signing secret are either encrypted in this row, or refer to a secret of the site.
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
        """The path of the webhook's page. The address that it calls is `address()`."""
        return reverse("webhook", args=[self.exact_name])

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
        """Why the owner may no longer manage this webhook, or "" while they may."""
        return self.why_stopped(CredentialValidity([self.owner])) if self.owner else ""

    def why_stopped(self, validity: CredentialValidity) -> str:
        if not self.owner or self.is_in_grace(validity.at):
            return ""
        return validity.why_right_ended(self.owner, Permission.MANAGE_CATALOG, self.scope)

    def address(self) -> str:
        return self.url_secret.reveal().strip() if self.url_secret else decrypt(self.address_sealed)

    def signing_secrets(self) -> list[str]:
        """The secrets to sign with, the newest first. There are two for a while after a rotation."""
        if self.signing_secret:
            return [self.signing_secret.reveal().strip()]
        secrets = [decrypt(self.secret_sealed)]
        if self.previous_until and self.previous_until > timezone.now():
            secrets.append(decrypt(self.previous_sealed))
        return secrets


def prefetch_stopped(webhooks: Collection[Webhook]) -> None:
    """Fills in `stopped` for a list of webhooks, with the queries that a single one would take."""
    validity = CredentialValidity([webhook.owner for webhook in webhooks if webhook.owner])
    for webhook in webhooks:
        webhook.stopped = webhook.why_stopped(validity)


class DeliveryQuerySet(models.QuerySet["Delivery"]):
    def visible_to(self, principal: Principal) -> Self:
        return self.filter(principal.where(Permission.MANAGE_CATALOG, "webhook__scope"))

    def pending(self) -> Self:
        return self.filter(state=Delivery.State.PENDING)

    def due(self) -> Self:
        return self.pending().filter(due_at__lte=timezone.now())

    def fetch(self, key: str) -> "Delivery":
        is_id = key.isascii() and key.isdigit() and len(key) < 19
        delivery = self.filter(pk=key).first() if is_id else None
        if not delivery:
            raise NotFound(f"This webhook has no delivery {quoted(key)}. Deliveries are kept for 30 days.")
        return delivery


class Delivery(models.Model):
    """One event for one webhook, with the result of the last try to send it."""

    class State(models.TextChoices):
        PENDING = "pending"
        SUCCEEDED = "succeeded"
        FAILED = "failed"

    webhook = models.ForeignKey(Webhook, models.CASCADE, related_name="deliveries", db_index=False)
    payload = models.JSONField()
    is_manual = models.BooleanField(default=False)  # a test or a redelivery, which is sent first
    state = models.CharField(max_length=10, choices=State, default=State.PENDING)
    created_at = models.DateTimeField(default=timezone.now, db_index=True)
    due_at = models.DateTimeField(null=True, default=timezone.now)
    tries = models.PositiveIntegerField(default=0)
    tried_at = models.DateTimeField(null=True)
    status = models.PositiveSmallIntegerField(null=True)  # the HTTP status of the last response
    error = models.TextField(blank=True)
    seconds = models.FloatField(null=True)

    objects = DeliveryQuerySet.as_manager()

    class Meta:
        indexes = [
            models.Index(fields=["webhook", "-id"], name="deliveries_by_webhook"),
            models.Index(
                fields=["webhook", "-is_manual", "due_at", "id"], condition=Q(state="pending"), name="deliveries_due"
            ),
        ]
