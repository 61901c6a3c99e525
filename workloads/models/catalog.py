"""Environments, presets and templates. Each can be used in its scope and everywhere below it."""

from typing import Self, TypeVar

from django.db import models

from tenants.auth.principal import Principal
from tenants.models import Scope
from tenants.models.named import unique_name
from tenants.models.owned import Owned, OwnedQuerySet
from tenants.models.quantities import CpuField, MemoryField
from workloads.models.code import CodeArchive

Item = TypeVar("Item", bound=models.Model)


class CatalogQuerySet(OwnedQuerySet[Item]):
    def visible_to(self, principal: Principal) -> Self:
        return self.filter(principal.where_or_above("scope"))

    def usable_in(self, project: Scope) -> Self:
        return self.filter(scope__in=project.lineage).nearest_first()


class Use(models.TextChoices):
    """The kinds of work that an environment can be meant for."""

    STANDARD = "standard"
    DISTRIBUTED = "distributed"
    WORKSPACE = "workspace"


def every_use() -> list[str]:
    return list(Use.values)


class Environment(Owned):
    scope = models.ForeignKey(Scope, models.PROTECT, related_name="environments")
    image = models.CharField(max_length=512, blank=True, default="")
    command = models.JSONField(default=list)
    env = models.JSONField(default=dict)
    working_dir = models.CharField(max_length=1024, blank=True, default="")
    port = models.PositiveIntegerField(null=True, default=None)
    use = models.JSONField(default=every_use)

    objects = CatalogQuerySet.as_manager()

    class Meta:
        constraints = [unique_name("environment", "scope")]


class Preset(Owned):
    scope = models.ForeignKey(Scope, models.PROTECT, related_name="presets")
    gpus = models.PositiveIntegerField(default=0)
    cpu = CpuField(null=True, default=None)
    memory = MemoryField(null=True, default=None)

    objects = CatalogQuerySet.as_manager()

    class Meta:
        constraints = [unique_name("preset", "scope")]


class Template(Owned):
    scope = models.ForeignKey(Scope, models.PROTECT, related_name="templates")
    workload = models.JSONField(default=dict)  # part or all of a workload file
    code = models.ForeignKey(CodeArchive, models.PROTECT, null=True, related_name="templates")  # the file's `code`

    objects = CatalogQuerySet.as_manager()

    class Meta:
        constraints = [unique_name("template", "scope")]
