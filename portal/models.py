"""The one table that the portal app owns."""

from django.db import models
from django.utils import timezone

from tenants.models import Account


class IdempotencyRecord(models.Model):
    """The response to a request with an idempotency key, or to a form. It can hold a secret, so it is encrypted."""

    account = models.ForeignKey(Account, models.CASCADE, related_name="+", db_index=False)
    key = models.CharField(max_length=255)
    digest = models.CharField(max_length=64)  # of the request
    status = models.PositiveSmallIntegerField()
    headers = models.JSONField()
    body_sealed = models.TextField()
    created_at = models.DateTimeField(default=timezone.now, db_index=True)

    class Meta:
        db_table = "portal_keptreply"
        constraints = [models.UniqueConstraint(fields=["account", "key"], name="reply_key_is_unique")]
