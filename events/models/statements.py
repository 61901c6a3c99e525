"""Who gets which department's monthly statement by email."""

from django.db import models

from events.models.leases import LeasedEndpoint
from tenants.models import Account, Scope


class StatementSubscription(LeasedEndpoint):
    """`check_at` and `backoff_until` are when the next statement is due. Its text is composed when it is sent."""

    account = models.ForeignKey(Account, models.CASCADE, related_name="+", db_index=False)
    department = models.ForeignKey(Scope, models.CASCADE, related_name="+")
    time_zone = models.CharField(max_length=64, default="UTC")
    next_month = models.CharField(max_length=7)  # the first that has not been sent, such as 2027-03

    class Meta:
        constraints = [models.UniqueConstraint(fields=["account", "department"], name="subscription_is_unique")]
        indexes = [models.Index(fields=["check_at"], name="statements_to_send")]
