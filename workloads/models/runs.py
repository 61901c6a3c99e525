"""A run: the owner of metrics, checkpoints and artifacts, as MLflow knows it."""

from typing import Self

from django.db import models
from django.utils import timezone

from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from tenants.models.installation import random_key
from turnwell.errors import NotFound, quoted
from workloads.models.data import DataSource
from workloads.models.workloads import Workload


class RunQuerySet(models.QuerySet["Run"]):
    def visible_to(self, principal: Principal) -> Self:
        return self.filter(principal.where(Permission.VIEW, "workload__project"), workload__deleted_at=None)

    def fetch(self, key: str) -> "Run":
        run = self.filter(key=key.lower()).select_related("workload__project").first()
        if not run:
            raise NotFound(f"There is no run {quoted(key)}, or you may not see it.")
        return run


class Run(models.Model):
    """A workload's first run shares the workload's key and holds its checkpoints. Its program can begin more runs."""

    class Place(models.TextChoices):
        FOLDER = "folder"
        BUCKET = "bucket"  # the portal's own
        SOURCE = "source"

    key = models.CharField(max_length=16, unique=True, default=random_key)
    workload = models.ForeignKey(Workload, models.PROTECT, related_name="runs")
    name = models.CharField(max_length=250)
    # Where the run's files are stored, which never changes.
    place = models.CharField(max_length=8, choices=Place)
    source = models.ForeignKey(DataSource, models.SET_NULL, null=True, related_name="+")
    folder = models.CharField(max_length=100)  # stored, so that renaming the project orphans no file
    generation = models.PositiveIntegerField(default=0, db_default=0)  # counts the saves of its checkpoints
    # `status` and `ended_at` are as the program reported them. For the first run, the workload's state counts instead.
    status = models.CharField(max_length=10, default="RUNNING")
    ended_at = models.DateTimeField(null=True)
    created_at = models.DateTimeField(default=timezone.now)
    check_at = models.DateTimeField(null=True, db_index=True)  # when its unneeded files are next erased

    objects = RunQuerySet.as_manager()

    class Meta:
        db_table = "experiments_run"
