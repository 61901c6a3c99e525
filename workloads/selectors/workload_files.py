"""Writes workload files and `turnwell submit` commands, from a stored workload or from the form."""

import json
import re
import shlex
from collections.abc import Iterator
from typing import Any

from django.db.models import BooleanField, PositiveIntegerField

from quotas.models import Pool
from tenants.models import Account
from turnwell.documents import write_document
from turnwell.quantities import format_cpu, format_duration, format_memory
from turnwell.steps import format_prerequisite
from workloads.models import DataMount, Preset, Workload, WorkloadGroup
from workloads.models.spec_columns import SPEC_COLUMNS, plain_fields
from workloads.selectors.environments import LAUNCHER
from workloads.selectors.labels import own_labels
from workloads.selectors.sharing import sharees_of
from workloads.specs.gpus import GpuRequest
from workloads.storage.pins import references_to_credentials, source_reference

_ALWAYS_WRITTEN = "name", "kind", "command", "args", "env", "workers", "priority", "preemptible", "max_restarts"
_NUMBERS = {
    "gpus",
    "cpu",
    "max_running",
    *(name for name, column in SPEC_COLUMNS.items() if type(column) is PositiveIntegerField),
}
_FLAGS = {name for name, column in SPEC_COLUMNS.items() if isinstance(column, BooleanField)}


def document_of(workload: Workload, submitter: Account | None = None) -> dict[str, Any]:
    """The workload file that requests the same again, whatever has become of its environment and preset.

    `submitter` is whoever will submit the file, by default the workload's own requester. A task's file is that of its
    array, with only its own index.
    """
    if workload.is_task:
        return document_of(array_of(workload), submitter) | {"only_indexes": str(workload.array_index)}
    pool_names = dict(Pool.objects.filter(pk__in=workload.pool_ids).values_list("pk", "name"))
    launcher = launcher_of(workload) or {}
    # A launcher that took the workers' image must follow a change of that image.
    if launcher.get("image") == workload.image and "image" not in workload.filled_in.get(LAUNCHER, ()):
        del launcher["image"]
    optional = {
        "image": workload.image,
        "working_dir": workload.working_dir,
        "time_limit": workload.time_limit and format_duration(workload.time_limit),
        "launcher": launcher,
        "credentials": references_to_credentials(
            workload.project, submitter or workload.requester, workload.credential_references, workload.credential_pins
        ),
        "checkpoints": source_reference(workload.project, workload.checkpoints, workload.checkpoints_pin),
        "share": sharees_of(workload),
        "labels": own_labels(workload),
        "data": [_format_stored_mount(workload, mount) for mount in workload.mounts],
        "code": workload.code and workload.code.key,
        "resume_from": workload.resume_from and workload.resume_from.key,
        "after": [format_prerequisite({"id": row.key, "when": row.when}) for row in workload.after],
        "inputs": [str(row.reference) for row in workload.named_inputs],
        "port": workload.is_workspace and workload.port,
    }
    return {
        "project": workload.project.name,
        "pool": [pool_names[pool_id] for pool_id in workload.pool_ids],
        **{field: getattr(workload, field) for field in _ALWAYS_WRITTEN},
        "resources": resources_of(workload),
        **{field: value for field, value in optional.items() if value},
        **_entrypoint_field(workload.keep_entrypoint),
        **plain_fields(workload),
        **(_array_fields(workload.group) if workload.is_array and workload.group else {}),
    }


def array_of(task: Workload) -> Workload:
    return Workload.objects.select_related("project", "requester", "group").get(key=task.array_key)


def _array_fields(array: WorkloadGroup) -> dict[str, Any]:
    fields: dict[str, Any]
    if array.each:
        fields = {"each": dict(array.each), "max_running": array.max_running}
    else:
        fields = {"array": f"{array.indexes}%{array.max_running}" if array.max_running else array.indexes}
    return {name: value for name, value in (fields | {"only_indexes": array.only_indexes}).items() if value}


def launcher_of(workload: Workload) -> dict[str, Any] | None:
    launcher = workload.launcher
    if not launcher:
        return None
    program = {field: launcher[field] for field in ("image", "command", "script", "args", "env") if launcher.get(field)}
    program |= _entrypoint_field(launcher.get("keep_entrypoint"))
    return program | {"resources": format_resources(launcher["cpu"], launcher["memory"], launcher.get("disk"))}


def _entrypoint_field(keep_entrypoint: bool | None) -> dict[str, bool]:
    """False is written too, since it overrides an environment's choice."""
    return {} if keep_entrypoint is None else {"keep_entrypoint": keep_entrypoint}


def resources_of(row: Workload | Preset) -> dict[str, Any]:
    """The `resources` of a file that asks for the same size."""
    return GpuRequest.of(row).fields | format_resources(row.cpu, row.memory, row.disk)


def format_resources(cpu: int | None, memory: int | None, disk: int | None) -> dict[str, str]:
    resources = {}
    if cpu:
        resources["cpu"] = format_cpu(cpu)
    if memory:
        resources["memory"] = format_memory(memory)
    if disk:
        resources["disk"] = format_memory(disk)
    return resources


def format_mount(mount: dict[str, Any]) -> str:
    """The short form of a mount, SOURCE[:PATH][:ro]."""
    parts = mount["source"], mount.get("path"), mount.get("read_only") and "ro"
    return ":".join(filter(None, parts))


def _format_stored_mount(workload: Workload, mount: DataMount) -> str:
    source = source_reference(workload.project, mount.name, mount.pin)
    return format_mount({"source": source, "path": mount.path, "read_only": mount.read_only})


def simplify_document(document: dict[str, Any]) -> dict[str, Any]:
    """Rewrites what a form has gathered as a person would write it: no empty fields, short forms, bare numbers."""
    simplified = {}
    for name, typed in document.items():
        value = _simplify_value(name, typed)
        keeps_no_outputs = name == "outputs" and value == []
        is_default = value in (None, {}, []) or (name == "kind" and value == "training")
        if keeps_no_outputs or not is_default:
            simplified[name] = value
    return simplified


def _simplify_value(name: str, value: Any) -> Any:
    if name in ("resources", "launcher") and value:
        fields = simplify_document(value)
        return fields["preset"] if list(fields) == ["preset"] else fields
    if name == "pool" and value and len(value) == 1:
        return value[0]
    if name in _NUMBERS and re.fullmatch("0|[1-9][0-9]{0,8}", value or ""):
        return int(value)
    if name == "gpus" and re.fullmatch(r"0\.[0-9]?[1-9]", value or ""):
        return float(value)
    if name in _FLAGS:
        return {"true": True, "false": False}.get(value, value)
    return value


def format_submit_command(document: dict[str, Any]) -> str:
    """For a POSIX shell. If `--set` would split an item of a list, the command takes a here-document instead."""
    list_items = [*document.get("data", ()), *document.get("outputs", ()), *document.get("inputs", ())]
    programs = document, document.get("launcher", {})
    has_word_list = any(isinstance(program.get(field), list) for program in programs for field in ("command", "args"))
    has_word_list |= isinstance(document.get("pip"), list)
    if has_word_list or "each" in document or any(re.search(r"[\s,\[\]]", item) for item in list_items):
        return f"turnwell submit -f - <<'END OF FILE'\n{write_document(document)}END OF FILE"
    options = [f"--set {shlex.quote(assignment)}" for assignment in _assignments(document)]
    return " \\\n  ".join(["turnwell submit", *options])


def _assignments(document: dict[str, Any], prefix: str = "") -> Iterator[str]:
    for name, value in document.items():
        path = f"{prefix}{name}"
        if isinstance(value, dict):
            yield from _assignments(value, f"{path}.")
        elif isinstance(value, list):
            yield f"{path}={','.join(value)}"
        elif isinstance(value, bool):
            yield f"{path}={json.dumps(value)}"
        else:
            yield f"{path}={value}"
