"""Finds the data sources and credentials that submitted work was given.

A name finds the nearest row when work is submitted, and the work keeps that row's id, its pin. So a nearer namesake
that is made later changes nothing for it. A mount has its pin as `id`; the others are in `Workload.pins`. Work without
pins, which an older portal took during an upgrade, goes by its names.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tenants.models import Account, Scope
from turnwell.references import bare_name
from workloads.models import Credential, DataSource, Workload
from workloads.storage.lost_pins import require_pins_hold

Mount = Mapping[str, Any]
Pins = Mapping[str, Any]


def mounted_source(project: Scope, mount: Mount) -> DataSource | None:
    return _source(project, mount["source"], mount.get("id"))


def checkpoint_store(workload: Workload) -> DataSource | None:
    if not workload.checkpoints:
        return None
    return _source(workload.project, workload.checkpoints, workload.pins.get("checkpoints"))


def source_ids(project_id: int, data: Sequence[Mount]) -> list[int]:
    """Of a workload's mounts. Pinned ones cost no query."""
    ids = []
    for mount in data:
        if "id" in mount:
            ids.append(mount["id"])
        elif source := mounted_source(Scope.objects.get(pk=project_id), mount):
            ids.append(source.pk)
    return ids


def pinned_credential(pins: Pins, reference: str, usable: Iterable[Credential]) -> Credential | None:
    """`usable` is in order of use. A personal credential has no pin: work that is handed over gets its new owner's."""
    pin = pins.get("credentials", {}).get(reference)
    return next((row for row in usable if row.answers_to(reference) and pin in (None, row.pk)), None)


def written_source(project: Scope, name: str, pin: int | None) -> str:
    """What a request must write to get the pinned source: its name, or OWNER.NAME if another is nearer now."""
    if pin is None:
        return name
    return _written(list(DataSource.objects.usable_in(project).called(name).select_related("scope")), pin) or name


def written_credentials(project: Scope, asker: Account, references: Sequence[str], pins: Pins) -> list[str]:
    """Bare names, except where a bare name could give the asker another credential than the work got."""
    if not references:
        return []
    usable = list(Credential.objects.usable_by(asker, project).nameable().select_related("scope"))
    written = []
    for reference in references:
        name = bare_name(reference)
        namesakes = [row for row in usable if row.answers_to(name)]
        of_its_sort = [row for row in namesakes if row.answers_to(reference)]
        pin = pins.get("credentials", {}).get(reference)
        if with_owner := _written(of_its_sort, pin):
            written.append(with_owner)
        else:
            written.append(reference if len(namesakes) > len(of_its_sort) else name)
    return written


def stored_names(workload: Workload) -> dict[str, Any]:
    """The fields to lay over its workload file, for one that is kept and submitted later through `as_request`."""
    fields = {
        "data": workload.data,
        "checkpoints": workload.checkpoints,
        "credentials": workload.chosen_credentials,
        "pins": workload.pins,
    }
    return {field: value for field, value in fields.items() if value}


def as_request(stored: Mapping[str, Any], project: Scope, asker: Account) -> dict[str, Any]:
    """A workload file that gets the very rows which `stored_names` recorded."""
    require_pins_hold(stored, project)
    document = dict(stored)
    pins = document.pop("pins", {})
    if "data" in document:
        document["data"] = [_unpinned(project, mount) for mount in document["data"]]
    if "checkpoints" in document:
        document["checkpoints"] = written_source(project, document["checkpoints"], pins.get("checkpoints"))
    if "credentials" in pins:
        document["credentials"] = written_credentials(project, asker, document["credentials"], pins)
    return document


def _source(project: Scope, name: str, pin: int | None) -> DataSource | None:
    usable = DataSource.objects.usable_in(project)
    return (usable.filter(pk=pin) if pin else usable.called(name)).first()


def _unpinned(project: Scope, mount: Mount | str) -> Mount | str:
    if isinstance(mount, str):
        return mount
    source = written_source(project, mount["source"], mount.get("id"))
    return {"source": source, "path": mount["path"] or None, "read_only": mount["read_only"]}


def _written(nearest_first: Sequence[DataSource | Credential], pin: int | None) -> str:
    """The pinned row's name with its owner, if it is among these and is not the nearest."""
    for index, row in enumerate(nearest_first):
        if row.pk == pin and index:
            is_enough = not any(nearer.answers_to(row.full_name) for nearer in nearest_first[:index])
            return row.full_name if is_enough else row.exact_name
    return ""
