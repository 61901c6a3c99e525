"""Checkpoints, and the manifests that say which files a checkpoint or a workload's outputs consist of."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any, Self

from django.db import models
from django.utils import timezone

from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from tenants.models.installation import random_key
from turnwell.errors import NotFound, quoted
from workloads.backends.agent.config import CHECKPOINTS
from workloads.models.runs import Run

Record = dict[str, Any]


class CheckpointQuerySet(models.QuerySet["Checkpoint"]):
    def kept(self) -> Self:
        return self.filter(is_discarded=False)

    def visible_to(self, principal: Principal) -> Self:
        return self.kept().filter(
            principal.where(Permission.VIEW, "run__workload__project"), run__workload__deleted_at=None
        )

    def present(self) -> Self:
        return self.kept().filter(is_present=True)

    def saved_in(self, attempt_number: int) -> Self:
        """The whole saves of one attempt. A checkpoint without writers holds only logs."""
        return self.filter(attempt=attempt_number, held_back="").exclude(writers=[])

    def awaited(self) -> Self:
        """The checkpoints that an unfinished workload or experiment may yet start from."""
        by_runs = models.Q(heirs__isnull=False, heirs__workload__ended_at=None)
        return self.filter(by_runs | models.Q(starts__isnull=False, starts__ended_at=None))

    def fetch(self, key: str) -> "Checkpoint":
        checkpoint = self.filter(key=key.lower()).select_related("run__workload__project").first()
        if not checkpoint:
            raise NotFound(f"There is no checkpoint {quoted(key)}: it may have been cleaned up, or you may not see it.")
        return checkpoint


class Checkpoint(models.Model):
    """One top-level entry of a workload's folder for checkpoints, as it was at one time."""

    key = models.CharField(max_length=16, unique=True, default=random_key)
    run = models.ForeignKey(Run, models.PROTECT, related_name="checkpoints")
    name = models.CharField(max_length=255)
    attempt = models.PositiveIntegerField()
    is_complete = models.BooleanField(default=False)  # or else provisional
    is_present = models.BooleanField(default=True)  # the workload has neither deleted it nor written over it
    is_discarded = models.BooleanField(default=False)  # its files are due to be erased
    # The `Run.generation` of the save that added the checkpoint, and of the one that replaced or deleted it.
    generation = models.PositiveIntegerField(default=0, db_default=0)
    replaced_in = models.PositiveIntegerField(null=True, default=None)
    held_back = models.TextField(blank=True, default="", db_default="")  # why it is not restored, as a clause
    is_suspect = models.BooleanField(default=False, db_default=False)  # held back because resuming from it failed
    writers = models.JSONField(default=list)  # the workers that the next save of it has to wait for
    links_to = models.JSONField(default=list)  # the names of the other checkpoints that its links lead into
    size = models.PositiveBigIntegerField(default=0)
    written_at = models.DateTimeField()
    step = models.BigIntegerField(null=True)  # `step` and `metric` come from the metric report that matches it
    metric = models.FloatField(null=True)
    created_at = models.DateTimeField(default=timezone.now)
    heirs = models.ManyToManyField(Run, related_name="inherited")  # the runs that start from it

    objects = CheckpointQuerySet.as_manager()

    class Meta:
        db_table = "experiments_checkpoint"

    @property
    def state(self) -> str:
        if self.held_back:
            return "incomplete"
        return "complete" if self.is_complete else "provisional"

    @cached_property
    def link(self) -> str:
        """The target, if the checkpoint is a symbolic link such as `latest`."""
        return "" if self.size else self.files().get(self.name, {}).get("link", "")

    def files(self) -> dict[str, Record]:
        return newest_files(self.parts.all())


class Part(models.Model):
    """One worker's manifest of a checkpoint or of its outputs. A very long manifest takes several parts."""

    class State(models.TextChoices):
        PENDING = "pending"  # it waits for the rest of its gang, or is held back until its attempt ends
        CURRENT = "current"  # of outputs: the worker's latest

    key = models.CharField(max_length=16, unique=True, default=random_key)
    run = models.ForeignKey(Run, models.PROTECT, related_name="parts")
    checkpoint = models.ForeignKey(Checkpoint, models.SET_NULL, null=True, related_name="parts")
    kind = models.CharField(max_length=12, default=CHECKPOINTS, db_default=CHECKPOINTS)
    name = models.CharField(max_length=255)
    attempt = models.PositiveIntegerField()
    worker = models.PositiveIntegerField()
    files = models.JSONField()  # records, as `agent.manifest.to_record` makes them
    # The objects that `files` refers to. Null in a part whose files each lie under their own path in `folder`.
    object_paths = models.JSONField(null=True, default=None)
    is_arriving = models.BooleanField(default=True)  # the rest of its save has yet to come
    state = models.CharField(max_length=8, choices=State, blank=True, default="", db_default="")
    held_back = models.TextField(blank=True, default="", db_default="")  # why it looks incomplete, as a clause

    # What the worker's agent observed. From these the portal tells whether a gang's parts belong to one save.
    is_complete = models.BooleanField(default=False, db_default=False)
    is_rewrite = models.BooleanField(default=False, db_default=False)
    saves = models.PositiveIntegerField(default=0, db_default=0)  # how many it covers; 0 if only logs changed
    written_at = models.BigIntegerField(default=0, db_default=0)  # these two are nanoseconds, by the node's clock
    looked_at = models.BigIntegerField(default=0, db_default=0)
    is_saved_at_stop = models.BooleanField(default=False, db_default=False)  # its program exited in time

    class Meta:
        db_table = "experiments_part"

    @property
    def folder(self) -> str:
        """Relative to the run's folder."""
        return f"checkpoints/{self.key}"

    def records(self) -> list[Record]:
        """The manifest, in which every regular file's record names its object and the worker that wrote it."""
        return [self._with_location(record) if "size" in record else record for record in self.files]

    def _with_location(self, record: Record) -> Record:
        return {"object": f"{self.folder}/{record['path']}", "offset": 0, "writer": self.worker} | record


def newest_files(parts: Iterable[Part]) -> dict[str, Record]:
    """The parts' records by path. After a restore every worker has every shard, so the last written copy counts."""

    def precedence(copy: tuple[Record, int]) -> tuple[str, int, int]:
        record, worker = copy
        return record["path"], record.get("modified", 0), -worker

    copies = sorted(((record, part.worker) for part in parts for record in part.records()), key=precedence)
    return {record["path"]: record for record, _ in copies}
