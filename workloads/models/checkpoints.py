from typing import Any, Self

from django.db import models
from django.utils import timezone

from tenants.models.installation import random_key
from tenants.principal import Principal
from tenants.roles import Permission
from turnwell.errors import NotFound, quoted
from workloads.models.runs import Run


class CheckpointQuerySet(models.QuerySet["Checkpoint"]):
    def kept(self) -> Self:
        return self.filter(is_discarded=False)

    def visible_to(self, principal: Principal) -> Self:
        return self.kept().filter(
            principal.where(Permission.VIEW, "run__workload__project"), run__workload__deleted_at=None
        )

    def awaited(self) -> Self:
        """Work that has not ended may yet start from these."""
        by_runs = models.Q(heirs__isnull=False, heirs__workload__ended_at=None)
        return self.filter(by_runs | models.Q(starts__isnull=False, starts__ended_at=None))

    def fetch(self, key: str) -> "Checkpoint":
        if found := self.filter(key=key.lower()).select_related("run__workload__project").first():
            return found
        raise NotFound(f"There is no checkpoint {quoted(key)}: it may have been cleaned up, or you may not see it.")


class Checkpoint(models.Model):
    """One top-level entry of a workload's folder for checkpoints, as it was at one time."""

    key = models.CharField(max_length=16, unique=True, default=random_key)
    run = models.ForeignKey(Run, models.PROTECT, related_name="checkpoints")
    name = models.CharField(max_length=255)
    attempt = models.PositiveIntegerField()
    is_complete = models.BooleanField(default=False)  # or else provisional
    is_present = models.BooleanField(default=True)  # the workload has neither deleted it nor written over it
    is_discarded = models.BooleanField(default=False)  # its files are on their way out
    size = models.PositiveBigIntegerField(default=0)
    written_at = models.DateTimeField()
    step = models.BigIntegerField(null=True)  # these two are of the report that it belongs to
    metric = models.FloatField(null=True)
    created_at = models.DateTimeField(default=timezone.now)
    heirs = models.ManyToManyField(Run, related_name="inherited")  # the runs that start from it

    objects = CheckpointQuerySet.as_manager()

    class Meta:
        db_table = "experiments_checkpoint"

    @property
    def state(self) -> str:
        return "complete" if self.is_complete else "provisional"

    def files(self) -> dict[str, tuple["Part", dict[str, Any]]]:
        """By path. After a restore every worker has every shard, so the copy that was written last counts."""
        copies = [(part, file) for part in self.parts.all() for file in part.files]
        copies.sort(key=lambda copy: (copy[1]["path"], copy[1].get("modified", 0), -copy[0].worker))
        return {file["path"]: (part, file) for part, file in copies}


class Part(models.Model):
    """What one worker has sent of a checkpoint. It belongs to none until it is whole, nor after it is replaced."""

    key = models.CharField(max_length=16, unique=True, default=random_key)
    run = models.ForeignKey(Run, models.PROTECT, related_name="parts")
    checkpoint = models.ForeignKey(Checkpoint, models.SET_NULL, null=True, related_name="parts")
    name = models.CharField(max_length=255)
    attempt = models.PositiveIntegerField()
    worker = models.PositiveIntegerField()
    files = models.JSONField()  # each has a path, and then a link, or size, mode and modified; a folder has neither
    is_arriving = models.BooleanField(default=True)

    class Meta:
        db_table = "experiments_part"

    @property
    def folder(self) -> str:
        """In its run's."""
        return f"checkpoints/{self.key}"
