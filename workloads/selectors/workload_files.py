"""Workload files that come from others: from a workload that ran, or from the form."""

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
from workloads.models import DataMount, Workload
from workloads.models.spec_columns import SPEC_COLUMNS, plain_fields
from workloads.selectors.environments import LAUNCHER
from workloads.selectors.sharing import sharees_of
from workloads.storage.pins import references_to_credentials, source_reference

_AS_THEY_ARE = "name", "kind", "command", "args", "env", "workers", "priority", "preemptible", "max_restarts"
_NUMBERS = {"gpus", "cpu", *(name for name, column in SPEC_COLUMNS.items() if type(column) is PositiveIntegerField)}
_FLAGS = {name for name, column in SPEC_COLUMNS.items() if isinstance(column, BooleanField)}


def document_of(workload: Workload, asker: Account | None = None) -> dict[str, Any]:
    """The workload file that asks for the same again, whatever has become of its environment and preset.

    `asker` is whoever will submit the file, by default the workload's own requester.
    """
    names = dict(Pool.objects.filter(pk__in=workload.pool_ids).values_list("pk", "name"))
    launcher = launcher_of(workload) or {}
    if launcher.get("image") == workload.image and "image" not in workload.filled_in.get(LAUNCHER, ()):
        del launcher["image"]  # it has the workers' image, and is to follow a change of that
    optional = {
        "image": workload.image,
        "working_dir": workload.working_dir,
        "time_limit": workload.time_limit and format_duration(workload.time_limit),
        "launcher": launcher,
        "credentials": references_to_credentials(
            workload.project, asker or workload.requester, workload.credential_references, workload.credential_pins
        ),
        "checkpoints": source_reference(workload.project, workload.checkpoints, workload.checkpoints_pin),
        "share": sharees_of(workload),
        "data": [_written_mount(workload, mount) for mount in workload.mounts],
        "code": workload.code and workload.code.key,
        "resume_from": workload.resume_from and workload.resume_from.key,
        "port": workload.is_workspace and workload.port,
    }
    return {
        "project": workload.project.name,
        "pool": [names[pool_id] for pool_id in workload.pool_ids],
        **{field: getattr(workload, field) for field in _AS_THEY_ARE},
        "resources": {"gpus": workload.gpus, **spelt(workload.cpu, workload.memory)},
        **{field: value for field, value in optional.items() if value},
        **plain_fields(workload),
    }


def _written_mount(workload: Workload, mount: DataMount) -> str:
    source = source_reference(workload.project, mount.name, mount.pin)
    return as_text({"source": source, "path": mount.path, "read_only": mount.read_only})


def launcher_of(workload: Workload) -> dict[str, Any] | None:
    if not (launcher := workload.launcher):
        return None
    program = {field: launcher[field] for field in ("image", "command", "script", "args", "env") if launcher.get(field)}
    return program | {"resources": spelt(launcher["cpu"], launcher["memory"])}


def as_text(mount: dict[str, Any]) -> str:
    parts = mount["source"], mount.get("path"), mount.get("read_only") and "ro"
    return ":".join(filter(None, parts))


def tidied(document: dict[str, Any]) -> dict[str, Any]:
    """What a form has gathered, as a person would write it."""
    kept: dict[str, Any] = {}
    for name, value in document.items():
        if name in ("resources", "launcher") and value:
            value = tidied(value)
            value = value["preset"] if list(value) == ["preset"] else value
        elif name == "pool" and value and len(value) == 1:
            value = value[0]
        elif name in _NUMBERS and re.fullmatch("0|[1-9][0-9]{0,8}", value or ""):
            value = int(value)
        elif name in _FLAGS:
            value = {"true": True, "false": False}.get(value, value)
        keeps_no_outputs = (name, value) == ("outputs", [])
        if keeps_no_outputs or (value not in (None, {}, []) and (name, value) != ("kind", "training")):
            kept[name] = value
    return kept


def as_command(document: dict[str, Any]) -> str:
    """For a POSIX shell. A list whose entries `--set` would split is given as a file."""
    listed = [*document.get("data", ()), *document.get("outputs", ())]
    programs = document, document.get("launcher", {})
    has_word_list = any(isinstance(program.get(field), list) for program in programs for field in ("command", "args"))
    if has_word_list or any(re.search(r"[\s,\[\]]", text) for text in listed):
        return f"turnwell submit -f - <<'END OF FILE'\n{write_document(document)}END OF FILE"
    return " \\\n  ".join(["turnwell submit", *(f"--set {shlex.quote(each)}" for each in _settings(document))])


def _settings(document: dict[str, Any], prefix: str = "") -> Iterator[str]:
    for name, value in document.items():
        if isinstance(value, dict):
            yield from _settings(value, f"{prefix}{name}.")
        else:
            text = (
                ",".join(value) if isinstance(value, list) else json.dumps(value) if isinstance(value, bool) else value
            )
            yield f"{prefix}{name}={text}"


def spelt(cpu: int | None, memory: int | None) -> dict[str, str]:
    return ({"cpu": format_cpu(cpu)} if cpu else {}) | ({"memory": format_memory(memory)} if memory else {})
