"""A pool's `pod_patch`: what it may change, and the types of its values.

What Turnwell schedules, and how it finds and stops its pods, must stay as it is. The API server judges all else.
"""

import json
import re
from collections.abc import Iterator
from typing import Annotated, Any

from pydantic import AfterValidator

from quotas.specs.pod_settings import check_metadata_key, check_variable_name
from turnwell.errors import quoted
from turnwell.schema import MAX_TEXT, parse_boolean, parse_integer, parse_text

# The containers and volumes that Turnwell puts into pods. No pod has them all.
_OWN_CONTAINER = re.compile(r"main|agent")
OWN_INIT_CONTAINER = re.compile(
    r"check-gpu|restore|set-up-ssh|prepare|reach-workers|link-data|read-paths|git-\d+|fabric-.+"
)
OWN_VOLUME = re.compile(r"agent|checkpoints|code|config|home|reports|scratch|ssh|(data|device|host)-\d+|turnwell-.+")
_OWN_MOUNT_PATH = re.compile(r"/+(run/turnwell.*|code/*|home/workspace/*)")

_PLACEMENT = "Turnwell chooses each pod's node. Use the pool's selector and tolerations."
_RESOURCES = "Turnwell counts what each pod takes. Workloads ask for resources, and a pool's fabric for devices."
_LIFECYCLE = "Turnwell needs it to start, watch and stop its pods."
_FIXED_IN_POD = {
    **dict.fromkeys(("affinity", "nodeName", "nodeSelector", "tolerations", "topologySpreadConstraints"), _PLACEMENT),
    **dict.fromkeys(("schedulerName", "schedulingGates"), _PLACEMENT),
    **dict.fromkeys(("overhead", "resourceClaims", "resources"), _RESOURCES),
    **dict.fromkeys(("activeDeadlineSeconds", "hostname", "restartPolicy", "subdomain"), _LIFECYCLE),
    "shareProcessNamespace": _LIFECYCLE,
    "runtimeClassName": "Use the pool's runtime_class.",
    "terminationGracePeriodSeconds": "Use the pool's grace_period.",
}
_FIXED_IN_OWN_CONTAINER = {
    *("args", "command", "image", "restartPolicy", "restartPolicyRules", "workingDir"),
    *("terminationMessagePath", "terminationMessagePolicy", "tty"),
}

Fields = dict[str, Any]


def _parse_pod_patch(patch: Fields) -> Fields:
    if len(json.dumps(patch)) > MAX_TEXT:
        raise ValueError(f"This is longer than the limit of {MAX_TEXT // 1024} KiB.")
    patch = {key: value for key, value in patch.items() if (key, value) not in (("apiVersion", "v1"), ("kind", "Pod"))}
    for key in patch.keys() - {"metadata", "spec"}:
        raise ValueError(f"A pod has `metadata` and `spec`, and no {quoted(key)}. Put the pod's fields under `spec`.")
    if not patch:
        return patch
    patch = _with_types(patch, "V1PodTemplateSpec", path="")
    _check_metadata(_merged_mapping(patch, "metadata", path=""))
    _check_spec(_merged_mapping(patch, "spec", path=""))
    return patch


PodPatch = Annotated[Fields, AfterValidator(_parse_pod_patch)]


def mounts_in(spec: Fields) -> list[Fields]:
    containers = [*spec.get("initContainers", []), *spec.get("containers", [])]
    return [mount for container in containers for mount in container.get("volumeMounts", [])]


def _with_types(value: Any, type_name: str, path: str) -> Any:
    """A site file's scalars all arrive as text. This gives each the type that Kubernetes has for its field.

    `type_name` is as in the `kubernetes` package's models. A field that those do not know keeps its value, since the
    cluster may be newer than they are.
    """
    if value is None:
        return None
    if type_name.startswith("List["):
        if not isinstance(value, list) or None in value:
            raise ValueError(f"{path}: Expected a list, with no empty entries.")
        return [_with_types(item, type_name[5:-1], f"{path}.{index}") for index, item in enumerate(value)]
    if type_name.startswith(("Dict[", "V1")) and not isinstance(value, dict):
        raise ValueError(f"{path}: Expected a mapping, with lines like `name: value`.")
    if isinstance(value, dict) and type_name.startswith(("Dict[", "V1", "object")):
        types = dict.fromkeys(value, "str") if type_name.startswith("Dict[") else _field_types(type_name)
        return {
            _typed_scalar(key, "str", path): _with_types(item, types.get(key, "object"), f"{path}.{key}".lstrip("."))
            for key, item in value.items()
        }
    if isinstance(value, list) and type_name == "object":
        return [_with_types(item, type_name, path) for item in value]
    return _typed_scalar(value, type_name, path)


def _typed_scalar(value: Any, type_name: str, path: str) -> Any:
    is_port_number = type_name == "object" and path.endswith(".port") and str(value).isdecimal()
    try:
        if type_name == "int" or is_port_number:
            return parse_integer(value, -(2**63), 2**63 - 1)
        if type_name == "bool":
            return parse_boolean(value)
        return value if type_name == "object" and isinstance(value, int) else parse_text(value)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def _field_types(model_name: str) -> dict[str, str]:
    if model_name == "object":
        return {}
    from kubernetes import client  # slow to import, and most sites have no patch

    model = getattr(client, model_name)
    return {model.attribute_map[name]: type_name for name, type_name in model.openapi_types.items()}


def _check_metadata(metadata: Fields) -> None:
    for key in metadata.keys() - {"labels", "annotations"}:
        raise _refusal(f"metadata.{key}", "Only labels and annotations can.")
    for field in "labels", "annotations":
        for key in _merged_mapping(metadata, field, path="metadata."):
            check_metadata_key(key)


def _check_spec(spec: Fields) -> None:
    for field in sorted(spec.keys() & _FIXED_IN_POD.keys()):
        raise _refusal(f"spec.{field}", _FIXED_IN_POD[field])
    for field, own_names in ("containers", _OWN_CONTAINER), ("initContainers", OWN_INIT_CONTAINER):
        for name, container in _merged_entries(spec, field, key="name", path="spec."):
            path = f"spec.{field}.{name}."
            if "resources" in container:
                raise _refusal(f"{path}resources", _RESOURCES)
            if any(port.get("hostPort") for port in container.get("ports") or []):
                raise _refusal(f"{path}ports.hostPort", "A node has a port for only one pod. Leave it out.")
            if own_names.fullmatch(name):
                _check_own_container(container, path)
            elif not container.get("image") and container.get("$patch") != "delete":
                raise ValueError(f"{path[:-1]} is a new container, and needs an image. The workload's is named main.")
            _check_variables_and_mounts(container, path)
    for name, volume in _merged_entries(spec, "volumes", key="name", path="spec."):
        # A volume that the patch also mounts is a new one, and is renamed if Turnwell uses that name.
        is_new = _is_merged(volume) and any(mount.get("name") == name for mount in mounts_in(spec))
        if OWN_VOLUME.fullmatch(name) and not is_new:
            raise _refusal(f"The volume {name}", "It is Turnwell's own.")
    for field in spec:
        if field in ("$setElementOrder/containers", "$setElementOrder/initContainers"):
            raise _refusal("The order of containers", _LIFECYCLE)


def _check_own_container(container: Fields, path: str) -> None:
    if not _is_merged(container):
        raise _refusal(path[:-1], "It is Turnwell's own, so a patch can only add to it.")
    for field in sorted(container.keys() & _FIXED_IN_OWN_CONTAINER):
        raise _refusal(f"{path}{field}", _LIFECYCLE)
    if "preStop" in _merged_mapping(container, "lifecycle", path=path):
        raise _refusal(f"{path}lifecycle.preStop", _LIFECYCLE)


def _check_variables_and_mounts(container: Fields, path: str) -> None:
    for name, _ in _merged_entries(container, "env", key="name", path=path):
        check_variable_name(name)
    for mount_path, _ in _merged_entries(container, "volumeMounts", key="mountPath", path=path):
        if _OWN_MOUNT_PATH.fullmatch(mount_path):
            raise _refusal(f"The mount at {mount_path}", "It is Turnwell's own. Choose another path.")


def _merged_mapping(parent: Fields, field: str, *, path: str) -> Fields:
    """A mapping that also holds something of Turnwell's, and so cannot be replaced or deleted whole."""
    mapping = parent.get(field, {})
    if mapping is None or not _is_merged(mapping):
        raise _refusal(f"All of {path}{field}", "It holds Turnwell's own entries too. Name those that are to change.")
    return {key: value for key, value in mapping.items() if key != "$patch"}


def _merged_entries(parent: Fields, field: str, *, key: str, path: str) -> Iterator[tuple[str, Fields]]:
    """Like `_merged_mapping`, for a list. Each entry comes with the value of its `key`."""
    entries = parent.get(field, [])
    if entries is None or any(entry.get("$patch") == "replace" and key not in entry for entry in entries):
        raise _refusal(f"All of {path}{field}", "It holds Turnwell's own entries too. Name those that are to change.")
    for entry in entries:
        if not entry.get(key):
            raise ValueError(f"Each entry of {path}{field} needs a `{key}`.")
        yield entry[key], entry


def _is_merged(mapping: Fields) -> bool:
    return mapping.get("$patch", "merge") == "merge" and "$retainKeys" not in mapping


def _refusal(subject: str, reason: str) -> ValueError:
    return ValueError(f"{subject} cannot be patched. {reason}")
