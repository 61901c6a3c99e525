"""Reads DRA's DeviceClasses, ResourceSlices and ResourceClaims, and keeps as much of each as counting needs."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Any, NamedTuple

from turnwell.quantities import parse_quantity
from turnwell.wording import list_names
from workloads.backends.kubernetes.api import ApiNotFound, Json, KubernetesApi
from workloads.backends.kubernetes.device_selectors import compile_selector, parse_version
from workloads.backends.kubernetes.names import DEVICE_CLASSES_PATH
from workloads.backends.protocol import Denied

_BARRING_EFFECTS = "NoSchedule", "NoExecute"


class DevicePool(NamedTuple):
    """What DRA calls a pool: a driver's devices, as a rule those of one node."""

    driver: str
    name: str


@dataclass(frozen=True)
class DeviceClass:
    name: str
    expressions: tuple[str, ...]

    @property
    def is_readable(self) -> bool:
        return all(map(compile_selector, self.expressions))

    def selects(self, device: "Device") -> bool:
        """A class that cannot be read selects nothing, since work would wait for devices that are counted wrongly."""
        selectors = map(compile_selector, self.expressions)
        return all(selector and selector(device.fields) for selector in selectors)


@dataclass(frozen=True)
class Device:
    name: str
    node: str
    fields: Json  # as a selector sees them
    is_tainted: bool
    # Devices that are cut from one GPU on demand draw on its counters, and cannot all be had at once.
    consumes: Counter[tuple[str, str]]


@dataclass(frozen=True)
class Slice:
    pool: DevicePool
    generation: int
    devices: list[Device]
    counters: Counter[tuple[str, str]]  # by the names of the set and of the counter


@dataclass(frozen=True)
class Claim:
    """An allocated claim."""

    namespace: str
    name: str
    pod: str  # the first of the pods that use it. Empty if none does
    devices: dict[DevicePool, set[str]]


def device_class(item: Json) -> DeviceClass:
    selectors = item.get("spec", {}).get("selectors") or []
    expressions = tuple(selector.get("cel", {}).get("expression", "") for selector in selectors)
    return DeviceClass(item["metadata"]["name"], expressions)


def resource_slice(item: Json) -> Slice:
    """Devices that belong to no one node, as those on a network do, are left out."""
    spec = item["spec"]
    devices = [_device(device, spec) for device in spec.get("devices") or []]
    return Slice(
        pool=DevicePool(spec["driver"], spec["pool"]["name"]),
        generation=spec["pool"].get("generation", 0),
        devices=[device for device in devices if device.node],
        counters=_counters(spec.get("sharedCounters") or [], set_field="name"),
    )


def allocated_claim(item: Json) -> Claim | None:
    """None for a claim that holds no device. One with admin access only watches devices, and takes none."""
    status = item.get("status", {})
    devices = defaultdict(set)
    for result in status.get("allocation", {}).get("devices", {}).get("results") or []:
        if not result.get("adminAccess"):
            devices[DevicePool(result["driver"], result["pool"])].add(result["device"])
    if not devices:
        return None
    pods = [user["name"] for user in status.get("reservedFor") or [] if user["resource"] == "pods"]
    return Claim(item["metadata"]["namespace"], item["metadata"]["name"], min(pods, default=""), dict(devices))


class ClassProblem(NamedTuple):
    cause: str  # a clause whose subject is the cluster
    fix: str


def device_class_problem(api: KubernetesApi, name: str) -> ClassProblem | None:
    """Why no pool can have its GPUs from this class."""
    try:
        classes = {each.name: each for each in map(device_class, api.iter_items(DEVICE_CLASSES_PATH))}
    except ApiNotFound:
        fix = "That needs Kubernetes 1.34. Until then, leave device_class out and use a device plugin."
        return ClassProblem("does not serve DRA (resource.k8s.io/v1)", fix)
    except Denied:
        # An API server checks permissions first, so one without DRA refuses an old role in the same way.
        fix = "Apply this version's deploy/rbac.yaml, or upgrade the chart. DRA also needs Kubernetes 1.34."
        return ClassProblem("does not let the portal list DeviceClasses", fix)
    if name not in classes:
        fix = f"It has {list_names(classes, limit=10)}." if classes else "It has none: install the vendor's DRA driver."
        return ClassProblem(f"has no DeviceClass {name}", fix)
    if not classes[name].is_readable:
        fix = "Use a class whose selectors only compare attributes and capacities, without cel.bind, ?: or macros."
        return ClassProblem(f"selects the devices of {name} by CEL that Turnwell cannot read", fix)
    return None


def _device(item: Json, slice_spec: Json) -> Device:
    driver = slice_spec["driver"]
    attributes = {name: _attribute_value(value) for name, value in item.get("attributes", {}).items()}
    capacity = {name: parse_quantity(str(amount["value"])) for name, amount in item.get("capacity", {}).items()}
    fields = {
        "driver": driver,
        "attributes": _by_domain(attributes, driver),
        "capacity": _by_domain(capacity, driver),
        "allowMultipleAllocations": item.get("allowMultipleAllocations", False),
    }
    return Device(
        name=item["name"],
        node=item.get("nodeName") or slice_spec.get("nodeName", ""),
        fields=fields,
        is_tainted=any(taint["effect"] in _BARRING_EFFECTS for taint in item.get("taints") or []),
        consumes=_counters(item.get("consumesCounters") or [], set_field="counterSet"),
    )


def _attribute_value(typed: Json) -> Any:
    return parse_version(typed["version"]) if "version" in typed else next(iter(typed.values()), None)


class _Domains(dict[str, Json]):
    """To a selector, a domain that the device lacks is empty."""

    def __missing__(self, domain: str) -> Json:
        return {}


def _by_domain(values: Json, driver: str) -> _Domains:
    domains = _Domains()
    for qualified_name, value in values.items():
        domain, _, name = qualified_name.rpartition("/")
        domains.setdefault(domain or driver, {})[name] = value
    return domains


def _counters(counter_sets: list[Json], *, set_field: str) -> Counter[tuple[str, str]]:
    return Counter(
        {
            (counter_set[set_field], name): round(parse_quantity(str(counter["value"])))
            for counter_set in counter_sets
            for name, counter in counter_set.get("counters", {}).items()
        }
    )
