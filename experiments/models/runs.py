"""What a workload has reported. MLflow calls that a run."""

import math

from django.db import models
from django.utils import timezone

from turnwell.errors import Expired, quoted
from workloads.models import Run


class Label(models.Model):
    class Kind(models.TextChoices):
        PARAM = "param"
        TAG = "tag"

    run = models.ForeignKey(Run, models.CASCADE, related_name="labels")
    kind = models.CharField(max_length=5, choices=Kind)
    key = models.CharField(max_length=250)
    value = models.TextField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["run", "kind", "key"], name="label_is_unique")]


class Series(models.Model):
    """One metric of a run, with its last point: the one at the highest step."""

    run = models.ForeignKey(Run, models.CASCADE, related_name="series")
    key = models.CharField(max_length=250)
    count = models.PositiveBigIntegerField(default=0)
    step = models.BigIntegerField(default=0)
    timestamp = models.BigIntegerField(default=0)
    value = models.FloatField(null=True)  # null is NaN, which SQLite does not keep
    changed_at = models.DateTimeField(default=timezone.now)
    is_expired = models.BooleanField(default=False, db_default=False)  # only its last point is kept

    class Meta:
        constraints = [models.UniqueConstraint(fields=["run", "key"], name="series_is_unique")]

    def require_points(self) -> None:
        if self.is_expired:
            last = f"{self.last_value:.6g} at step {self.step}"
            raise Expired(f"The curve of {quoted(self.key)} has expired. Its last value is kept: {last}.")

    @property
    def last_value(self) -> float:
        return math.nan if self.value is None else self.value


class Chunk(models.Model):
    """Points in the order of their arrival, as `metrics` packs them. A long curve is drawn from the extremes alone."""

    series = models.ForeignKey(Series, models.CASCADE, related_name="chunks", db_index=False)
    position = models.PositiveBigIntegerField()  # of its first point
    points = models.BinaryField()
    first_step = models.BigIntegerField()  # these three are the least and the greatest, wherever they stand
    last_step = models.BigIntegerField()
    last_timestamp = models.BigIntegerField()
    low = models.FloatField(null=True)  # of the finite values
    low_step = models.BigIntegerField(null=True)
    high = models.FloatField(null=True)
    high_step = models.BigIntegerField(null=True)
    bad_step = models.BigIntegerField(null=True)  # of the first value that is not finite

    class Meta:
        constraints = [models.UniqueConstraint(fields=["series", "position"], name="chunk_is_unique")]
        indexes = [models.Index(fields=["series", "last_timestamp"], name="chunks_by_time")]


class LoggedModel(models.Model):
    """MLflow 3 keeps a model's files apart from its run's."""

    key = models.CharField(max_length=20, unique=True)
    run = models.ForeignKey(Run, models.CASCADE, related_name="logged_models")
    name = models.CharField(max_length=250)
    status = models.CharField(max_length=40, default="LOGGED_MODEL_PENDING")
    step = models.BigIntegerField(default=0)
    params = models.JSONField(default=dict)
    tags = models.JSONField(default=dict)
    created_at = models.DateTimeField(default=timezone.now)

    @property
    def path(self) -> str:
        """In its run's folder."""
        return f"models/{self.key}/artifacts"
