from django.db import models


class Spending(models.Model):
    """A sum over the attempts that ended between two moments. It saves reading them, and can always be thrown away."""

    since = models.DateTimeField(unique=True)
    until = models.DateTimeField()
    gpu_seconds = models.JSONField()  # by the path that the attempts recorded
