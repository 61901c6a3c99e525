"""Which Pod Security level a pool's pods need, and which a project's namespace therefore gets."""

from collections.abc import Collection
from typing import Any

from core.db.statements import prepared
from quotas.models import Pool, Quota
from quotas.specs.fabric import FabricSpec
from tenants.models import Scope
from turnwell.errors import Invalid

_LEVELS = ("restricted", "baseline", "privileged")
_ALLOWED = {
    "restricted": {"NET_BIND_SERVICE"},
    "baseline": {
        *("AUDIT_WRITE", "CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL", "MKNOD", "NET_BIND_SERVICE"),
        *("SETFCAP", "SETGID", "SETPCAP", "SETUID", "SYS_CHROOT"),
    },
}


def check_fabric(pool: Pool) -> None:
    """Loosening the level is the administrator's own word, never a side effect."""
    fabric = FabricSpec.parse(pool.fabric)
    if pool.gpu_resource in fabric.resources:
        raise Invalid.at("fabric.resources", f"{pool.gpu_resource} is the pool's GPU, which quota hands out.")
    if len({sidecar.name for sidecar in fabric.sidecars}) < len(fabric.sidecars):
        raise Invalid.at("fabric.sidecars", "Two sidecars have the same name.")
    if reserved := [key for key in fabric.annotations if key.startswith(("turnwell/", "batch.kubernetes.io/"))]:
        raise Invalid.at("fabric.annotations", f"{reserved[0]} is not the pool's to set.")
    if pool.pod_security not in _ALLOWED:
        return
    asked = {name for container in (fabric, *fabric.sidecars) for name in container.capabilities}
    beyond = sorted(asked - _ALLOWED[pool.pod_security])
    beyond += ["device mounts"] if fabric.devices else []
    beyond += ["a privileged sidecar"] if any(sidecar.privileged for sidecar in fabric.sidecars) else []
    if beyond:
        raise Invalid.at(
            "pod_security",
            f"The level {pool.pod_security} forbids {' and '.join(beyond)}. Set `pod_security: privileged`, which "
            "then holds in the namespace of every project that has quota in this pool.",
        )


def pod_security_level(project: Scope, cluster_id: int) -> str:
    return pod_security_levels([project.pk], cluster_id)[project.pk]


def pod_security_levels(projects: Collection[int], cluster_id: int) -> dict[int, str]:
    """A namespace has one level, so it is the loosest among the project's pools in that cluster."""
    rows = sorted(_levels_of_pools(projects, cluster_id), key=lambda row: _LEVELS.index(row[1]))
    return dict.fromkeys(projects, "baseline") | dict(rows)


@prepared
def _levels_of_pools(projects: Collection[int], cluster_id: int) -> Any:
    return Quota.objects.filter(scope__in=projects, pool__cluster=cluster_id).values_list("scope", "pool__pod_security")


level_for = pod_security_level  # MOVED

levels_for = pod_security_levels  # MOVED
