"""A cache of GPU time that has been used, for budgets."""

from django.db import models


class Spending(models.Model):
    """The sum over the attempts that ended between two moments. A row can be deleted at any time, and is made again."""

    since = models.DateTimeField(unique=True)
    until = models.DateTimeField()
    gpu_seconds = models.JSONField()  # by the path that the attempts recorded
