"""Finds the data sources and credentials that a submitted workload was given.

When a workload is submitted, each name finds the nearest row, and the workload keeps a foreign key to that row: its
pin. So a nearer namesake that is created later changes nothing for the workload. A name without a pin, which an earlier
release may have stored, is looked up afresh each time.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from tenants.models import Account, Scope
from turnwell.references import bare_name
from workloads.models import Credential, CredentialBinding, DataMount, DataSource, Workload
from workloads.storage.lost_pins import require_pins_hold


def mounted_source(project: Scope, mount: DataMount) -> DataSource | None:
    """None if the project can no longer use the data source."""
    return _find_source(project, mount.name, mount.pin)


def checkpoint_store(workload: Workload) -> DataSource | None:
    if not workload.checkpoints:
        return None
    return _find_source(workload.project, workload.checkpoints, workload.checkpoints_pin)


def mounted_source_ids(workload: Workload) -> list[int]:
    """The ids of the data sources that the workload mounts. A pinned mount costs no query."""
    source_ids = [mount.source_id if mount.is_pinned else _id_by_name(mount) for mount in workload.mounts]
    return [source_id for source_id in source_ids if source_id]


def mounted_source_ids_by_workload(workload_ids: Collection[int]) -> dict[int, list[int]]:
    """Like `mounted_source_ids`, in one query for many workloads. Those that mount nothing are left out."""
    if not workload_ids:
        return {}
    source_ids = defaultdict[int, list[int]](list)
    mounts = DataMount.objects.filter(workload__in=workload_ids)
    for mount_id, workload_id, pinned_id, is_pinned in mounts.values_list("pk", "workload", "source", "is_pinned"):
        source_id = pinned_id if is_pinned else _id_by_name(DataMount.objects.get(pk=mount_id))
        if source_id:
            source_ids[workload_id].append(source_id)
    return dict(source_ids)


def bound_credential(binding: CredentialBinding, usable: Iterable[Credential]) -> Credential | None:
    """The credential that a binding stands for, among `usable`, which must be in order of use."""
    return next((row for row in usable if row.answers_to(binding.reference) and binding.pin in (None, row.pk)), None)


def source_reference(project: Scope, name: str, pin: int | None) -> str:
    """What a request must write to get the pinned data source: its name, or OWNER.NAME if a namesake is nearer."""
    if pin is None:
        return name
    namesakes = list(DataSource.objects.usable_in(project).called(name).select_related("scope"))
    return _qualified_name(namesakes, pin) or name


def references_to_credentials(
    project: Scope, requester: Account, references: Sequence[str], pins: Mapping[str, int]
) -> list[str]:
    """What `requester` must write to get the same credentials: bare names, except where those would find others."""
    if not references:
        return []
    usable = list(Credential.objects.usable_by(requester, project).nameable().select_related("scope"))
    written = []
    for reference in references:
        name = bare_name(reference)
        namesakes = [row for row in usable if row.answers_to(name)]
        same_sort = [row for row in namesakes if row.answers_to(reference)]  # personal or shared, as the reference says
        unqualified = reference if len(namesakes) > len(same_sort) else name
        written.append(_qualified_name(same_sort, pins.get(reference)) or unqualified)
    return written


def pinned_fields(workload: Workload) -> dict[str, Any]:
    """The fields of the workload's file that name data sources and credentials, with their pins.

    A mount has its pin as `id`. The other pins are under `pins`: `checkpoints`, and `credentials` by reference.
    """
    pins = {"checkpoints": workload.checkpoints_pin, "credentials": workload.credential_pins}
    fields = {
        "data": [
            {"source": mount.name, "id": mount.pin, "path": mount.path, "read_only": mount.read_only}
            for mount in workload.mounts
        ],
        "checkpoints": workload.checkpoints,
        # A bare name from an earlier release must not replace what an experiment's own template says.
        "credentials": [reference for reference in workload.credential_references if "." in reference],
        "pins": {field: pin for field, pin in pins.items() if pin},
    }
    return {field: value for field, value in fields.items() if value}


def resolve_pins(pinned: Mapping[str, Any], project: Scope, requester: Account) -> dict[str, Any]:
    """Turns a workload file with `pinned_fields` into an ordinary one whose names find the pinned rows."""
    require_pins_hold(pinned, project)
    document = dict(pinned)
    pins = document.pop("pins", {})
    if "data" in document:
        document["data"] = [_resolve_mount(project, mount) for mount in document["data"]]
    if "checkpoints" in document:
        document["checkpoints"] = source_reference(project, document["checkpoints"], pins.get("checkpoints"))
    if "credentials" in pins:
        references = document["credentials"]
        document["credentials"] = references_to_credentials(project, requester, references, pins["credentials"])
    return document


def _find_source(project: Scope, name: str, pin: int | None) -> DataSource | None:
    usable = DataSource.objects.usable_in(project)
    return (usable.filter(pk=pin) if pin else usable.called(name)).first()


def _id_by_name(mount: DataMount) -> int | None:
    source = mounted_source(mount.workload.project, mount)
    return source.pk if source else None


def _resolve_mount(project: Scope, mount: Mapping[str, Any] | str) -> Mapping[str, Any] | str:
    if isinstance(mount, str):
        return mount
    source = source_reference(project, mount["source"], mount.get("id"))
    return {"source": source, "path": mount["path"] or None, "read_only": mount["read_only"]}


def _qualified_name(nearest_first: Sequence[DataSource | Credential], pin: int | None) -> str:
    """The pinned row's name with its owner. Empty if the row is the nearest, or is not among these at all."""
    for index, row in enumerate(nearest_first):
        if row.pk == pin and index:
            is_ambiguous = any(nearer.answers_to(row.full_name) for nearer in nearest_first[:index])
            return row.exact_name if is_ambiguous else row.full_name
    return ""
