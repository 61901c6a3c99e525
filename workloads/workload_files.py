"""Workload files that come from others: from a workload that ran, or laid over a template."""

from typing import Any

from quotas.models import Pool
from turnwell.quantities import format_cpu, format_duration, format_memory
from workloads.models import Workload

_AS_THEY_ARE = "name", "kind", "command", "args", "env", "workers", "priority", "preemptible", "max_restarts"
_IF_SET = "image", "working_dir", "framework", "processes", "credentials", "checkpoints", "tool"
_EITHER = {"image": "environment", "environment": "image"}


def document_of(workload: Workload) -> dict[str, Any]:
    """The workload file that asks for the same again, whatever has become of its environment and preset."""
    names = dict(Pool.objects.filter(pk__in=workload.pool_ids).values_list("pk", "name"))
    optional = {
        **{field: getattr(workload, field) for field in _IF_SET},
        **{
            field: (seconds := getattr(workload, field)) and format_duration(seconds)
            for field in ("time_limit", "grace_period", "idle_timeout", "no_output_timeout")
        },
        # Where it has the workers' image, it is to follow a change of that.
        "launcher": {key: value for key, value in (launcher_of(workload) or {}).items() if value != workload.image},
        "data": [as_text(mount) for mount in workload.data],
        "code": workload.code and workload.code.key,
        "port": workload.is_workspace and workload.port,
    }
    return {
        "project": workload.project.name,
        "pool": [names[pool_id] for pool_id in workload.pool_ids],
        **{field: getattr(workload, field) for field in _AS_THEY_ARE},
        "resources": {"gpus": workload.gpus, **_spelt(workload.cpu, workload.memory)},
        **{field: value for field, value in optional.items() if value},
    }


def launcher_of(workload: Workload) -> dict[str, Any] | None:
    if not (launcher := workload.launcher):
        return None
    program = {field: launcher[field] for field in ("image", "command", "args", "env") if launcher[field]}
    return program | {"resources": _spelt(launcher["cpu"], launcher["memory"])}


def as_text(mount: dict[str, Any]) -> str:
    parts = mount["source"], mount.get("path"), mount.get("read_only") and "ro"
    return ":".join(filter(None, parts))


def folded(document: object) -> Any:
    """Field names match in any letter case. One that is given twice is left for `Entry.parse` to refuse."""
    if not isinstance(document, dict):
        return document
    lower = {key.strip().lower(): value for key, value in document.items()}
    return lower if len(lower) == len(document) else document


def overlaid(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """`env`, `resources` and `launcher` change field by field, the rest whole. Null takes a field away."""
    changes = folded(changes)
    result = {key: value for key, value in base.items() if not changes.get(_EITHER.get(key, ""))}
    for key, value in changes.items():
        before = result.get(key)
        if isinstance(value, dict) and isinstance(before, dict):
            if key == "env":
                value = {name: text for name, text in (before | value).items() if text is not None}
            elif key == "launcher" or not folded(value).get("preset"):
                value = overlaid(before, value)
        result[key] = value
    return result


def _spelt(cpu: int | None, memory: int | None) -> dict[str, str]:
    return ({"cpu": format_cpu(cpu)} if cpu else {}) | ({"memory": format_memory(memory)} if memory else {})
