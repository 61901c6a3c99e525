"""Caches of GPU time that has been used, for budgets."""

from django.db import models

from tenants.models import Account, Scope


class Spending(models.Model):
    """The sum over the attempts that ended between two moments. A row can be deleted at any time, and is made again."""

    since = models.DateTimeField(unique=True)
    until = models.DateTimeField()
    gpu_seconds = models.JSONField()  # by the path that the attempts recorded


class PersonalSpending(models.Model):
    """Like `Spending`, for one requester in a scope whose budget is for each person or for a term.

    A scope's rows change together.
    """

    scope = models.ForeignKey(Scope, models.CASCADE, related_name="+", db_index=False)
    # Each scope also has one row without a requester, which holds its total.
    requester = models.ForeignKey(Account, models.CASCADE, null=True, related_name="+")
    since = models.DateTimeField()
    period_ends_at = models.DateTimeField(null=True)
    until = models.DateTimeField()
    gpu_seconds = models.FloatField()

    class Meta:
        indexes = [models.Index(fields=["scope", "requester"], name="spending_by_person")]
