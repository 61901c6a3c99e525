"""Environments, presets and templates. Each can be used in its scope and everywhere below it."""

from typing import Self, TypeVar

from django.db import models
from django.db.models import Q
from django.db.models.functions import Lower

from tenants.auth.principal import Principal
from tenants.models import Account, Scope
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


def _unique_names(model_name: str) -> list[models.UniqueConstraint]:
    """A shared row's name is unique within its scope, and a personal one's among its owner's."""
    return [
        models.UniqueConstraint(
            "scope", Lower("name"), condition=Q(owner=None), name=f"shared_{model_name}_name_is_unique"
        ),
        unique_name(f"personal_{model_name}", "owner"),
    ]


class Environment(Owned):
    scope = models.ForeignKey(Scope, models.PROTECT, related_name="environments")
    owner = models.ForeignKey(Account, models.CASCADE, null=True, related_name="environments")  # of a personal one
    image = models.CharField(max_length=512, blank=True, default="")
    command = models.JSONField(default=list)
    env = models.JSONField(default=dict)
    working_dir = models.CharField(max_length=1024, blank=True, default="")
    port = models.PositiveIntegerField(null=True, default=None)
    use = models.JSONField(default=every_use)

    objects = CatalogQuerySet.as_manager()

    class Meta:
        constraints = _unique_names("environment")


class Preset(Owned):
    scope = models.ForeignKey(Scope, models.PROTECT, related_name="presets")
    owner = models.ForeignKey(Account, models.CASCADE, null=True, related_name="presets")  # of a personal one
    gpus = models.PositiveIntegerField(default=0)
    cpu = CpuField(null=True, default=None)
    memory = MemoryField(null=True, default=None)

    objects = CatalogQuerySet.as_manager()

    class Meta:
        constraints = _unique_names("preset")


class Template(Owned):
    scope = models.ForeignKey(Scope, models.PROTECT, related_name="templates")
    owner = models.ForeignKey(Account, models.CASCADE, null=True, related_name="templates")  # of a personal one
    workload = models.JSONField(default=dict)  # part or all of a workload file
    code = models.ForeignKey(CodeArchive, models.PROTECT, null=True, related_name="templates")  # the file's `code`

    objects = CatalogQuerySet.as_manager()

    class Meta:
        constraints = _unique_names("template")
