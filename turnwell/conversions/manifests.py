"""Turns a Kubernetes Job, or one of Run:ai's workloads, into a workload file."""

import re
import shlex
from collections.abc import Callable
from math import ceil
from typing import Any

from turnwell.conversions.gpus import memory_of_slice, round_up_gpus
from turnwell.conversions.result import Conversion
from turnwell.errors import Invalid
from turnwell.labels import parse_key, parse_value
from turnwell.quantities import parse_quantity

Fields = dict[str, Any]

_RUNAI_KINDS = ("TrainingWorkload", "InteractiveWorkload", "DistributedWorkload")
_REQUIRED_TOPOLOGY = "kueue.x-k8s.io/podset-required-topology"
_WITHOUT_EFFECT = {
    *("name", "restartPolicy", "imagePullPolicy", "ttlSecondsAfterFinished", "completionMode", "usage", "active"),
    *("largeShm", "autoDeletionTimeAfterCompletionSeconds"),
}
_ADVICE = {
    **dict.fromkeys(("volumes", "volumeMounts", "pvcs", "nfs", "gitSync", "s3"), " Mount data sources with `data`."),
    **dict.fromkeys(("envFrom", "imagePullSecrets"), " Use a credential."),
    **dict.fromkeys(("nodeSelector", "affinity", "tolerations", "nodeType"), " To choose the hardware, name a `pool`."),
}
_CLUSTERS_LABEL = re.compile(
    r"project|controller-uid|job-name|priorityClassName|(?:.*\.)?(?:kubernetes\.io|k8s\.io|x-k8s\.io|run\.ai|runai|kai\.scheduler)/.*"
)


def convert_manifests(manifests: list[Fields]) -> Conversion:
    """Converts the first workload among a file's objects."""
    kinds = ("Job", "Pod", "RunaiJob", *_RUNAI_KINDS)
    manifest = next((manifest for manifest in manifests if manifest.get("kind") in kinds), None)
    if not manifest:
        raise Invalid.at("", f"This is not an sbatch script, and its `kind` is none of {', '.join(kinds)}.")
    kind = manifest["kind"]
    others = [other.get("kind") for other in manifests if other is not manifest]
    result = Conversion({}, warnings=[f"The file's {other} is left out." for other in others])
    try:
        metadata = manifest.get("metadata") or {}
        result.workload["name"] = metadata.get("name") or (metadata.get("generateName") or "").rstrip("-")
        project = (metadata.get("labels") or {}).get("project") or metadata.get("namespace")
        if project:
            result.wish("project", [project], f"It belongs to {project}. ")
        result.workload["labels"] = _own_labels(metadata.get("labels") or {}, result)
        spec = dict(manifest.get("spec") or {})
        if kind in _RUNAI_KINDS:
            _read_runai(kind, spec, manifest.get("masterSpec"), result)
        elif kind == "Pod":
            _read_pod(spec, metadata, result)
        else:
            _read_job(spec, result)
        round_up_gpus(result)
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise Invalid.at("", f"This is not laid out as a {kind} is, or has a wrong value: {error}") from None
    result.workload = {name: value for name, value in result.workload.items() if value not in (None, "", [], {})}
    return result


def _own_labels(labels: Fields, result: Conversion) -> dict[str, str]:
    """Without those that name the project, or that steer or identify the object in its cluster."""
    own = {}
    for key, value in labels.items():
        if value and not _CLUSTERS_LABEL.fullmatch(key):
            try:
                own[parse_key(key)] = parse_value(value)
            except ValueError as error:
                result.warnings.append(f"Label {key} is left out. {error}")
    return own


def _read_job(spec: Fields, result: Conversion) -> None:
    workload = result.workload
    template = spec.pop("template")
    parallelism = int(spec.pop("parallelism", None) or 1)
    completions = int(spec.pop("completions", None) or parallelism)
    pod = dict(template["spec"])
    if completions > parallelism or (completions > 1 and not pod.pop("subdomain", None)):
        workload["array"] = f"0-{completions - 1}%{parallelism}"
        index = "Its pods become an array's tasks, and read $TURNWELL_ARRAY_INDEX"
    else:
        workload["workers"] = completions
        index = "Its pods become a gang's workers, and read $TURNWELL_WORKER"
    if completions > 1:
        result.warnings.append(f"{index} in place of $JOB_COMPLETION_INDEX.")
    if seconds := spec.pop("activeDeadlineSeconds", None):
        workload["time_limit"] = f"{int(seconds)}s"
    _read_restarts(spec, workload)
    _read_pod(pod, template.get("metadata") or {}, result)
    _name_the_rest(spec, result)


def _read_pod(pod: Fields, metadata: Fields, result: Conversion) -> None:
    workload = result.workload
    container, *others = map(dict, pod.pop("containers"))
    result.warnings += [f"Container {other.get('name')} is left out. A worker has one." for other in others]
    workload["image"] = container.pop("image", None)
    workload["env"] = {}
    for variable in container.pop("env", None) or []:
        if "valueFrom" in variable:
            result.warnings.append(f"Variable {variable['name']} is left out. For a secret, use a credential.")
        else:
            workload["env"][variable["name"]] = variable.get("value") or ""
    for name in "command", "args":
        workload[name] = [_expand(str(word), workload["env"]) for word in container.pop(name, None) or []]
    workload["working_dir"] = container.pop("workingDir", None)
    resources = container.pop("resources", None) or {}
    requests = resources.get("requests") or {}
    amounts = requests | (resources.get("limits") or {})  # a worker is killed above its memory, so the limit counts
    annotations = metadata.get("annotations") or {}
    gpus, gpu_memory = _read_gpus(amounts, annotations, result)
    workload["within"] = annotations.get(_REQUIRED_TOPOLOGY)
    cpu = amounts.pop("cpu", None)
    workload["resources"] = _resources(
        gpus=gpus,
        gpu_memory=gpu_memory,
        cpu=requests.get("cpu", cpu),
        memory=amounts.pop("memory", None),
        disk=amounts.pop("ephemeral-storage", None),
    )
    if seconds := int(pod.pop("activeDeadlineSeconds", None) or 0):
        workload["time_limit"] = f"{seconds}s"
    if seconds := int(pod.pop("terminationGracePeriodSeconds", None) or 0):
        workload["grace_period"] = f"{seconds}s"
    _name_the_rest(amounts | container | pod, result)


def _read_gpus(amounts: Fields, annotations: Fields, result: Conversion) -> tuple[object, str | None]:
    """A pod's `gpus` and `gpu_memory`. What is read is taken out of `amounts`."""
    gpus = sum(int(amounts.pop(name)) for name in list(amounts) if name.endswith(("/gpu", "/gpu.shared")))
    devices = int(annotations.get("gpu-fraction-num-devices", 1))
    if devices > 1:
        result.warnings.append(f"Only one GPU can be split, so it gets {devices} whole ones.")
    if "gpu-memory" in annotations:
        return (devices if devices > 1 else None), f"{int(annotations['gpu-memory'])}Mi"
    if "gpu-fraction" in annotations:
        return (devices if devices > 1 else annotations["gpu-fraction"]), None
    profile = next((name for name in amounts if memory_of_slice(name) and int(amounts[name])), None)
    if gpus or not profile:
        return gpus, None
    slices = int(amounts.pop(profile))
    if slices > 1:
        result.warnings.append(f"Its {slices} slices become {slices} GPUs with at least that much memory each.")
    return (slices if slices > 1 else None), memory_of_slice(profile)


def _read_runai(kind: str, wrapped: Fields, master: object, result: Conversion) -> None:
    workload = result.workload
    spec = {name: _unwrap(value) for name, value in wrapped.items()}
    workload["name"] = workload["name"] or spec.get("name")
    workload["image"] = spec.pop("image", None)
    workload["command"] = shlex.split(spec.pop("command", None) or "")
    workload["args"] = shlex.split(spec.pop("arguments", None) or "")
    workload["working_dir"] = spec.pop("workingDir", None)
    workload["env"] = {}
    for name, value in (spec.pop("environment", None) or {}).items():
        if str(value).startswith("SECRET:"):
            result.warnings.append(f"Variable {name} is left out. For a secret, use a credential.")
        else:
            workload["env"][name] = value or ""
    gpu_memory = spec.pop("gpuMemory", None) or memory_of_slice(spec.pop("migProfile", None) or "")
    devices = int(spec.pop("gpuDevices", None) or 0)
    workload["resources"] = _resources(
        gpus=spec.pop("gpu", None) or (None if gpu_memory and devices <= 1 else devices),
        gpu_memory=gpu_memory,
        cpu=spec.pop("cpu", None),
        memory=spec.pop("memoryLimit", None) or spec.get("memory"),
    )
    spec.pop("memory", None)
    _read_restarts(spec, workload)
    if pools := spec.pop("nodePools", None):
        result.wish("pool", pools.split(), f"It names the node pools {pools}. ")
    if kind == "InteractiveWorkload":
        workload["kind"] = "workspace"
        workload["tool"] = "jupyter" if _is_true(spec.pop("jupyter", None)) else None
        workload["preemptible"] = _is_true(spec.pop("preemptible", None))
    elif kind == "DistributedWorkload":
        _read_gang(spec, master, result)
    _name_the_rest(spec, result)


def _read_gang(spec: Fields, master: Any, result: Conversion) -> None:
    workload = result.workload
    workers = int(spec.pop("workers", None) or 1)
    job_type = str(spec.pop("jobType", None) or "PyTorchJob")
    has_master = not _is_true(spec.pop("noMaster", None))
    if job_type.lower().startswith("mpi"):
        own = {name: shlex.split(_unwrap((master or {}).get(name)) or "") for name in ("command", "arguments")}
        command = [*own["command"], *own["arguments"]] or [*workload.pop("command"), *workload.pop("args")]
        workload |= {"framework": "mpi", "workers": workers, "launcher": {"command": command}}
        return
    workload |= {"framework": "torch", "workers": workers + has_master}
    if not job_type.lower().startswith("pytorch"):
        result.warnings.append(f"A {job_type} gets only PyTorch's variables here, such as RANK and MASTER_ADDR.")
    if master:
        result.warnings.append("masterSpec is left out. The master becomes worker 0, which is like the others.")


def _read_restarts(spec: Fields, workload: Fields) -> None:
    if (limit := spec.pop("backoffLimit", None)) is not None:
        workload["max_restarts"] = min(int(limit), 100)


def _resources(*, gpus: object, gpu_memory: object, cpu: object, memory: object, disk: object = None) -> Fields:
    def mib(amount: object) -> str:
        return f"{ceil(parse_quantity(str(amount)) / 2**20)}Mi"

    readers: dict[str, tuple[object, Callable[[object], object]]] = {
        "gpus": (gpus, _number),
        "gpu_memory": (gpu_memory, str),
        "cpu": (cpu, _number),
        "memory": (memory, mib),
        "disk": (disk, mib),
    }
    return {name: read(amount) for name, (amount, read) in readers.items() if amount is not None}


def _number(quantity: object) -> int | float:
    amount = parse_quantity(str(quantity))
    return int(amount) if amount.denominator == 1 else float(amount)


def _expand(word: str, env: Fields) -> str:
    """Kubernetes fills in $(NAME), and turns $$ into $."""
    return re.sub(r"\$\$|\$\((\w+)\)", lambda match: env.get(match[1], match[0]) if match[1] else "$", word)


def _unwrap(field: Any) -> Any:
    """Run:ai puts a value under `value`, and a mapping under `items`."""
    if isinstance(field, dict) and "items" in field:
        return {name: _unwrap(item) for name, item in (field["items"] or {}).items()}
    return field.get("value") if isinstance(field, dict) else field


def _is_true(value: object) -> bool:
    return str(value).lower() == "true"


def _name_the_rest(fields: Fields, result: Conversion) -> None:
    for name in fields:
        if name not in _WITHOUT_EFFECT:
            result.warnings.append(f"{name} has no meaning here, and is left out.{_ADVICE.get(name, '')}")
