"""A cache of closed months' usage, for reports. A month can be deleted at any time, and is made again."""

from django.db import models

from quotas.models import Pool
from tenants.models import Account, Scope
from workloads.models.labels import LabelSet


class UsageMonth(models.Model):
    """A month in UTC whose attempts have been summed."""

    since = models.DateTimeField(unique=True)
    until = models.DateTimeField()
    corrections = models.PositiveIntegerField()  # how many it had before it was summed. One more outdates the sums
    left_out = models.JSONField()  # the ids of its attempts that could still change, and so are in no sum
    last_ended_at = models.DateTimeField(null=True)  # of its other attempts


class UsageSum(models.Model):
    """The sum of a month's attempts that are alike in the first seven columns, which are named as on `Attempt`.

    A month is summed three times: by labels, by requesters, and by both. The last can have nearly as many rows as there
    are attempts, so only a report that needs both reads it.
    """

    path = models.TextField()
    project = models.ForeignKey(Scope, models.DO_NOTHING, related_name="+", db_index=False, db_constraint=False)
    requester = models.ForeignKey(
        Account, models.DO_NOTHING, null=True, related_name="+", db_index=False, db_constraint=False
    )
    pool = models.ForeignKey(Pool, models.DO_NOTHING, related_name="+", db_index=False, db_constraint=False)
    label_set = models.ForeignKey(
        LabelSet, models.DO_NOTHING, null=True, related_name="+", db_index=False, db_constraint=False
    )
    price = models.FloatField(null=True)
    currency = models.CharField(max_length=3, blank=True)

    month = models.ForeignKey(UsageMonth, models.CASCADE, related_name="sums", db_index=False)
    by_labels = models.BooleanField(db_default=False)  # otherwise `label_set` is null
    by_requesters = models.BooleanField(db_default=False)  # likewise for `requester`
    last_priced_at = models.DateTimeField(null=True)  # the latest admission, if the attempts have a price
    # As in `Figures`.
    gpu_hours = models.FloatField()
    cpu_hours = models.FloatField()
    cost = models.FloatField()
    unpriced_hours = models.FloatField()
    measured_hours = models.FloatField()
    busy_hours = models.FloatField()
    attempts = models.PositiveIntegerField()
    waited = models.FloatField()
    preemptions = models.PositiveIntegerField()
    longest_wait = models.FloatField()

    class Meta:
        indexes = [models.Index(fields=["month", "by_labels", "by_requesters"], name="usage_sums_by_month")]
