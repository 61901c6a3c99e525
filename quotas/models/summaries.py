"""A cache of the figures that the dashboard shows for a pool."""

from django.db import models

from quotas.models.pools import Pool


class Summary(models.Model):
    """A pool's quotas against their use, as they were a moment ago. The row can be deleted at any time."""

    pool = models.OneToOneField(Pool, models.CASCADE, primary_key=True, related_name="+")
    at = models.DateTimeField()
    figures = models.JSONField()
