"""What has happened to a workload, as its page and the API's `events/` show it."""

from django.db import models
from django.utils import timezone

from workloads.models.workloads import Workload


class TimelineEntry(models.Model):
    workload = models.ForeignKey(Workload, models.CASCADE, related_name="events")
    at = models.DateTimeField(default=timezone.now)
    kind = models.CharField(max_length=20)  # a `Trigger` for a change of state, or else a word such as "note"
    message = models.TextField()
    actor = models.CharField(max_length=254, blank=True)

    class Meta:
        db_table = "workloads_event"
