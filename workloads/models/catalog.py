"""Environments, presets and templates. Each can be used in its scope and everywhere below it.

A personal one has an `owner`, and nobody else sees it or can use it.
"""

import re
from typing import Self, TypeVar

from django.db import models
from django.db.models import F, Q
from django.db.models.functions import Length

from tenants.auth.principal import Principal
from tenants.models import Account, Scope
from tenants.models.personal import SharedOrPersonal, SharedOrPersonalQuerySet, unique_shared_and_personal_names
from tenants.models.quantities import CpuField, MemoryField
from turnwell.quantities import WHOLE_GPU
from workloads.models.code import CodeArchive
from workloads.specs.gpus import GpuRequest

Item = TypeVar("Item", bound=models.Model)

# The entrypoints of these images set something up, and then run their arguments. A mirror may put its name in front.
# Not so NGC's cluster tools and simulators, or its inference services under nvcr.io/nim, which start a program.
_IMAGES_WITH_SETUP = re.compile(
    r"(.+/)?(nvcr\.io/nvidia/(?!k8s|cloud-native/|isaac-)|quay\.io/jupyter/|docker\.io/jupyter/)|jupyter/"
)


def sets_up_in_entrypoint(image: str) -> bool:
    return bool(_IMAGES_WITH_SETUP.match(image))


class CatalogQuerySet(SharedOrPersonalQuerySet[Item]):
    def visible_to(self, principal: Principal) -> Self:
        """People see their own items also where they have lost their role, so that they can still delete them."""
        in_reach = principal.where_or_above("scope")
        own = Q(owner=principal.account.pk if principal.account else 0)
        return self.filter((in_reach & Q(owner=None)) | (in_reach & own if principal.is_limited else own))

    def usable_in(self, project: Scope) -> Self:
        """The shared items only."""
        return self.usable_by(None, project)

    def usable_by(self, account: Account | None, project: Scope) -> Self:
        """The shared items come first, with the nearest first of all, so that no personal one takes their place."""
        rows = self.filter(Q(owner=None) | Q(owner=account), scope__in=project.lineage)
        return rows.order_by(F("owner").asc(nulls_first=True), Length("scope__path").desc(), "pk")


class CatalogItem(SharedOrPersonal):
    class Meta:
        abstract = True

    @property
    def full_name(self) -> str:
        return self.reference if self.is_personal else super().full_name

    @property
    def exact_name(self) -> str:
        return self.reference if self.is_personal else super().exact_name

    @property
    def recorded_name(self) -> str:
        """What a workload records as the origin of its copy. A personal item must not pass for a shared one."""
        return self.reference if self.is_personal else self.name


class Use(models.TextChoices):
    """The kinds of work that an environment can be meant for."""

    STANDARD = "standard"
    DISTRIBUTED = "distributed"
    WORKSPACE = "workspace"


def every_use() -> list[str]:
    return list(Use.values)


class Environment(CatalogItem):
    scope = models.ForeignKey(Scope, models.PROTECT, related_name="environments")
    owner = models.ForeignKey(Account, models.CASCADE, null=True, related_name="environments")  # of a personal one
    image = models.CharField(max_length=512, blank=True, default="")
    command = models.JSONField(default=list)
    # None leaves it to the image's name. Rows from earlier releases have False, and so run as they did.
    keep_entrypoint = models.BooleanField(null=True, default=None, db_default=False)
    env = models.JSONField(default=dict)
    working_dir = models.CharField(max_length=1024, blank=True, default="")
    port = models.PositiveIntegerField(null=True, default=None)
    use = models.JSONField(default=every_use)

    objects = CatalogQuerySet.as_manager()

    class Meta:
        constraints = unique_shared_and_personal_names("environment")

    @property
    def keeps_entrypoint(self) -> bool:
        return sets_up_in_entrypoint(self.image) if self.keep_entrypoint is None else self.keep_entrypoint


PRESET_GPUS = models.F("gpus") * models.F("gpu_part")  # in hundredths, to sort by


class Preset(CatalogItem):
    scope = models.ForeignKey(Scope, models.PROTECT, related_name="presets")
    owner = models.ForeignKey(Account, models.CASCADE, null=True, related_name="presets")  # of a personal one
    gpus = models.PositiveIntegerField(default=0)  # these four are as in a workload
    gpu_part = models.PositiveSmallIntegerField(default=WHOLE_GPU, db_default=WHOLE_GPU)
    gpu_memory = MemoryField(null=True, default=None)
    is_sized_by_memory = models.BooleanField(default=False, db_default=False)
    cpu = CpuField(null=True, default=None)
    memory = MemoryField(null=True, default=None)
    disk = MemoryField(null=True, default=None)

    objects = CatalogQuerySet.as_manager()

    class Meta:
        constraints = unique_shared_and_personal_names("preset")

    @property
    def named_gpus(self) -> float | None:
        return GpuRequest.of(self).named_gpus


class Template(CatalogItem):
    scope = models.ForeignKey(Scope, models.PROTECT, related_name="templates")
    owner = models.ForeignKey(Account, models.CASCADE, null=True, related_name="templates")  # of a personal one
    workload = models.JSONField(default=dict)  # part or all of a workload file
    code = models.ForeignKey(CodeArchive, models.PROTECT, null=True, related_name="templates")  # the file's `code`

    objects = CatalogQuerySet.as_manager()

    class Meta:
        constraints = unique_shared_and_personal_names("template")
