"""How much room runs take in the portal's own store, for storage limits."""

from django.db import models
from django.utils import timezone

from tenants.models import Scope
from workloads.models.runs import Run


class ArtifactFile(models.Model):
    """The size of one file among a run's artifacts or logged models, so that a total needs no call to the store."""

    run = models.ForeignKey(Run, models.CASCADE, related_name="artifact_files", db_index=False)
    path_digest = models.CharField(max_length=64)  # a path can be too long for an index
    size = models.PositiveBigIntegerField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["run", "path_digest"], name="artifact_file_is_unique")]


class StoredBytes(models.Model):
    project = models.ForeignKey(Scope, models.CASCADE, related_name="+", db_index=False)
    checkpoints = models.PositiveBigIntegerField(default=0)
    outputs = models.PositiveBigIntegerField(default=0)
    artifacts = models.PositiveBigIntegerField(default=0)
    homes = models.PositiveBigIntegerField(default=0)  # of a workspace that has no volume
    size = models.PositiveBigIntegerField(default=0)  # the sum of those

    class Meta:
        abstract = True


class RunSize(StoredBytes):
    """The bytes that a run keeps, as its last clean-up found them. A run that stores in a data source has no row."""

    run = models.OneToOneField(Run, models.CASCADE, primary_key=True, related_name="stored_size")
    account_id = models.BigIntegerField()  # whom `ProjectStorage` counts them for, which follows a hand-over
    group_key = models.CharField(max_length=16, blank=True, default="", db_default="")  # of the `GroupSize` it is in
    is_listed = models.BooleanField(default=False)  # the store was asked for artifacts that have no `ArtifactFile`

    class Meta:
        indexes = [
            models.Index(fields=["group_key", "-size"], name="runs_by_size"),
            models.Index(fields=["project", "group_key", "-size"], name="project_runs_by_size"),
        ]


class GroupSize(StoredBytes):
    """The sum over the `RunSize` rows of an experiment's trials or an array's tasks, which are deleted together."""

    key = models.CharField(max_length=16, primary_key=True)

    class Meta:
        indexes = [
            models.Index(fields=["-size"], name="groups_by_size"),
            models.Index(fields=["project", "-size"], name="project_groups_by_size"),
        ]


class ProjectStorage(models.Model):
    """The sum over a project's `RunSize` rows. A row can be deleted at any time, and is made again."""

    project = models.OneToOneField(Scope, models.CASCADE, primary_key=True, related_name="stored_totals")
    size = models.BigIntegerField(default=0)
    by_kind = models.JSONField(default=dict)
    by_account = models.JSONField(default=dict)  # the keys are ids, as text
    counted_at = models.DateTimeField(default=timezone.now)  # when it was last summed afresh
