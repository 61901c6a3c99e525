import secrets

from django.db import models


def random_key(length: int = 10) -> str:
    """Fit for Kubernetes names. It starts with a letter and has no vowels, so it reads as no number and no word."""
    letters = "bcdfghjkmnpqrstvwxz"
    return secrets.choice(letters) + "".join(secrets.choice(letters + "23456789") for _ in range(length - 1))


class Installation(models.Model):
    """One row. Its key marks everything that this portal makes in a cluster."""

    key = models.CharField(max_length=8)
    production = models.BooleanField()
