"""What a form offers for work in one project. Each choice is a reference that a request in that project can use."""

from functools import cached_property

from quotas.models import Pool
from tenants.auth.principal import Principal
from tenants.models import Scope
from tenants.models.owned import distinct_names
from turnwell.quantities import format_count, format_cpu, format_memory
from turnwell.references import bare_name
from workloads.models import Credential, DataSource, Environment, Preset
from workloads.models.catalog import PRESET_GPUS, CatalogItem
from workloads.selectors.gpu_kinds import GpuKind, gpu_kinds_in

Choices = list[tuple[str, str]]


class ProjectChoices:
    def __init__(self, principal: Principal, project: Scope) -> None:
        self._account = principal.account
        self._project = project

    def environments(self) -> Choices:
        usable = Environment.objects.usable_by(self._account, self._project).select_related("scope")
        rows = list(usable.order_by("name", "pk"))
        return [_choice(row, name, row.title) for row, name in zip(rows, distinct_names(rows), strict=True)]

    def presets(self, *, with_gpus: bool = True) -> Choices:
        rows = self._presets
        named = zip(rows, distinct_names(rows), strict=True)
        return [_choice(row, name, _describe_size(row)) for row, name in named if with_gpus or not row.gpus]

    def data_sources(self) -> Choices:
        return [(name, f"{name}: {source.shown_path}") for name, source in self._sources.items()]

    def checkpoint_stores(self) -> Choices:
        return [(name, name) for name, source in self._sources.items() if source.is_writable]

    def credentials(self) -> Choices:
        """Credentials that share a name are all offered, each under a reference that matches no other."""
        assert self._account
        usable = list(Credential.objects.usable_by(self._account, self._project).nameable().select_related("scope"))
        own = [credential for credential in usable if credential.is_personal]
        shared = [credential for credential in usable if not credential.is_personal]
        own_names = {credential.name.lower() for credential in own}
        shared_names = {credential.name.lower() for credential in shared}
        choices = []
        for credential in own:
            has_namesake = credential.name.lower() in shared_names
            choices.append((credential.reference if has_namesake else credential.name, f"{credential.name} (yours)"))
        for credential, name in zip(shared, distinct_names(shared), strict=True):
            choices.append((credential.reference if name.lower() in own_names else name, f"{name} (shared)"))
        return sorted(choices, key=lambda choice: bare_name(choice[0]).lower())

    def pools(self) -> Choices:
        return [(pool.name, f"{pool.name}: {pool.title}" if pool.title else pool.name) for pool in self._pools]

    def topology_levels(self) -> Choices:
        return list({level: level for pool in self._pools for level in pool.topology}.items())

    @cached_property
    def gpu_kinds(self) -> list[GpuKind]:
        return gpu_kinds_in(self._pools)

    def knows_gpu_memory(self) -> bool:
        return any(kind.memories or kind.has_slices for kind in self.gpu_kinds)

    @cached_property
    def _pools(self) -> list[Pool]:
        return list(Pool.objects.in_use().filter(quotas__scope=self._project).order_by("pk"))

    @cached_property
    def _presets(self) -> list[Preset]:
        usable = Preset.objects.usable_by(self._account, self._project)
        return list(usable.select_related("scope").order_by(PRESET_GPUS, "name", "pk"))

    @cached_property
    def _sources(self) -> dict[str, DataSource]:
        rows = list(DataSource.objects.usable_in(self._project).select_related("scope").order_by("name", "pk"))
        return dict(zip(distinct_names(rows), rows, strict=True))


def _choice(item: CatalogItem, distinct_name: str, description: str) -> tuple[str, str]:
    value, label = (item.reference, f"{item.name} (yours)") if item.is_personal else (distinct_name, distinct_name)
    return value, f"{label}: {description}" if description else label


def _describe_size(preset: Preset) -> str:
    parts = [] if preset.named_gpus is None else [format_count(preset.named_gpus, "GPU")]
    if preset.gpu_memory:
        parts.append(f"{format_memory(preset.gpu_memory)} of GPU memory")
    if preset.cpu:
        parts.append(f"{format_cpu(preset.cpu)} CPU")
    if preset.memory:
        parts.append(format_memory(preset.memory))
    if preset.disk:
        parts.append(f"{format_memory(preset.disk)} of disk")
    return ", ".join(parts)
