import json
from typing import Any, Self
from urllib.parse import quote

from django.db import models
from django.utils import timezone

from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from tenants.models import Account, Scope
from tenants.models.named import NamedQuerySet, unique_name
from turnwell.errors import Conflict, NotFound, quoted, unknown_name_message
from workloads.models import CodeArchive, Run
from workloads.models.checkpoints import Checkpoint

LATEST = "latest"


class ModelQuerySet(NamedQuerySet["RegisteredModel"]):
    def visible_to(self, principal: Principal) -> Self:
        return self.filter(principal.where(Permission.VIEW, "project"))

    def with_related(self) -> Self:
        rows = self.select_related("project").prefetch_related("aliases__version")
        return rows.annotate(latest=models.Max("versions__number"))

    def fetch(self, name: str, noun: str = "model") -> "RegisteredModel":
        """By PROJECT.NAME, or by its name alone where that is enough."""
        project, _, own = name.partition(".")
        rows = self.select_related("project")
        found = list(rows.called(own).filter(project__name__iexact=project)) or list(rows.called(name)[:10])
        if len(found) > 1:
            choices = ", ".join(each.full_name for each in found)
            raise Conflict(f"Several projects have a model {quoted(name)}. Choose from: {choices}.")
        if not found:
            raise NotFound(unknown_name_message(noun, name, self.values_list("name", flat=True)[:1000]))
        return found[0]


class RegisteredModel(models.Model):
    project = models.ForeignKey(Scope, models.PROTECT, related_name="+")
    name = models.CharField(max_length=200)
    description = models.TextField(blank=True)
    last_number = models.PositiveIntegerField(default=0)  # a number is never used again
    created_at = models.DateTimeField(default=timezone.now)
    changed_at = models.DateTimeField(default=timezone.now)

    objects = ModelQuerySet.as_manager()

    class Meta:
        constraints = [unique_name("registered_model", "project")]

    @property
    def full_name(self) -> str:
        return f"{self.project.name}.{self.name}"

    @property
    def url(self) -> str:
        return f"/models/{quote(self.full_name)}/"

    def version(self, which: str) -> "Version":
        """By its number, by an alias, or `latest`."""
        which, rows = which.strip().lower().removeprefix("@"), self.versions.with_related()
        if (number := which.removeprefix("v")).isascii() and number.isdecimal() and len(number) < 10:
            rows = rows.filter(number=int(number))
        elif which != LATEST:
            rows = rows.filter(aliases__name=which) if which.isprintable() else rows.none()
        if found := rows.first():
            return found
        raise NotFound(f"Model {self.name} has no version or alias {quoted(which)}.")


class VersionQuerySet(models.QuerySet["Version"]):
    def with_related(self) -> Self:
        of_workload = [f"run__workload__{name}" for name in ("project", "requester", "resume_from", "as_trial")]
        related = "model__project", "checkpoint", "code", "creator", *of_workload
        return (
            self.select_related(*related).prefetch_related("aliases", "run__workload__data_mounts").order_by("-number")
        )


class Version(models.Model):
    """A checkpoint, or a folder of a run's artifacts. What led to it is copied, and so outlives its workload."""

    model = models.ForeignKey(RegisteredModel, models.CASCADE, related_name="versions")
    number = models.PositiveIntegerField()
    run = models.ForeignKey(Run, models.PROTECT, related_name="versions")
    checkpoint = models.ForeignKey(Checkpoint, models.PROTECT, null=True, related_name="versions")
    path = models.TextField(blank=True)  # in its run's folder, where it is no checkpoint
    code = models.ForeignKey(CodeArchive, models.PROTECT, null=True, related_name="versions")
    values = models.TextField()  # its hyperparameters, as JSON
    step = models.BigIntegerField(null=True, default=None)
    env = models.JSONField(default=dict)  # a deleted workload forgets its own variables and its launcher's
    launcher_env = models.JSONField(default=dict)
    metrics = models.JSONField(default=dict)
    tags = models.JSONField(default=dict)
    description = models.TextField(blank=True)
    creator = models.ForeignKey(Account, models.PROTECT, related_name="+")
    created_at = models.DateTimeField(default=timezone.now)

    objects = VersionQuerySet.as_manager()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["model", "number"], name="version_number_is_unique")]

    @property
    def hyperparameters(self) -> dict[str, Any]:
        return json.loads(self.values)

    @property
    def alias_names(self) -> list[str]:
        return sorted(alias.name for alias in self.aliases.all())


class Alias(models.Model):
    model = models.ForeignKey(RegisteredModel, models.CASCADE, related_name="aliases")
    name = models.CharField(max_length=255)
    version = models.ForeignKey(Version, models.CASCADE, related_name="aliases")

    class Meta:
        constraints = [models.UniqueConstraint(fields=["model", "name"], name="alias_is_unique")]
