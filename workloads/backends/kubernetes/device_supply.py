"""Counts DRA's devices by node and DeviceClass, so that they read like a device plugin's resources from here on."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace

from quotas.specs.node_reports import NodeReport, class_resource
from workloads.backends.kubernetes.api import Json, KubernetesApi
from workloads.backends.kubernetes.device_objects import (
    Claim,
    Device,
    DeviceClass,
    DevicePool,
    Slice,
    device_class,
    resource_slice,
)
from workloads.backends.kubernetes.names import DEVICE_CLASSES_PATH, RESOURCE_SLICES_PATH
from workloads.backends.kubernetes.nodes import ForeignPod
from workloads.backends.protocol import Denied


@dataclass
class _Offer:
    """The devices of one class that one DRA pool has on one node, or those of one of its MIG profiles."""

    node: str
    device_class: str
    resource: str
    kind: Json  # as in `NodeReport.device_classes`
    installed: int
    healthy: int
    taken: list[tuple[Claim, int]] = field(default_factory=list)


class DeviceSupply:
    """Counts a DRA pool again only when its slices or claims, or the classes, have changed."""

    def __init__(self, classes: Sequence[DeviceClass] = (), slices: Iterable[Slice] = ()) -> None:
        self._counted: dict[DevicePool, tuple[object, list[_Offer]]] = {}  # what was counted, and the result
        self.update(classes, slices, claims=())

    def update(self, classes: Sequence[DeviceClass], slices: Iterable[Slice], claims: Iterable[Claim]) -> None:
        """`claims` are other people's."""
        slices_by_pool = defaultdict(list)
        for each in slices:
            slices_by_pool[each.pool].append(each)
        claims_by_pool = defaultdict(list)
        for claim in claims:
            for pool in claim.devices:
                claims_by_pool[pool].append(claim)
        counted = {}
        for pool, own_slices in slices_by_pool.items():
            inputs = classes, own_slices, claims_by_pool[pool]
            earlier = self._counted.get(pool)
            counted[pool] = earlier if earlier and earlier[0] == inputs else (inputs, _count_pool(*inputs))
        self._counted = counted

    def add_to_nodes(self, nodes: Iterable[NodeReport]) -> list[NodeReport]:
        """A tainted device counts as unhealthy."""
        offers_by_node = defaultdict(list)
        for offer in self._offers():
            offers_by_node[offer.node].append(offer)
        return [
            _with_offers(node, offers_by_node[node.name]) if node.name in offers_by_node else node for node in nodes
        ]

    def add_to_pods(self, pods: Sequence[ForeignPod], preempted_below: float) -> Sequence[ForeignPod]:
        """Adds each claim's devices to the requests of its first pod. kube-scheduler preempts no pod for a device, so
        the devices are taken even if that pod's other requests do not count, or if there is no such pod."""
        taken: dict[tuple[str, str, str], Counter[str]] = defaultdict(Counter)
        for offer in self._offers():
            for claim, count in offer.taken:
                taken[offer.node, claim.namespace, claim.pod or claim.name][offer.resource] += count
        if not taken:
            return pods
        holders = []
        for pod in pods:
            is_counted = not pod.is_node_service and pod.priority >= preempted_below
            devices = taken.pop((pod.node, pod.namespace, pod.name), None) if is_counted else None
            holders.append(replace(pod, requests=pod.requests | devices) if devices else pod)
        for (node, namespace, name), devices in taken.items():
            holders.append(ForeignPod(node, dict(devices), is_node_service=False, namespace=namespace, name=name))
        return holders

    def _offers(self) -> Iterable[_Offer]:
        return (offer for _, offers in self._counted.values() for offer in offers)


def read_supply(api: KubernetesApi) -> DeviceSupply:
    """Without anybody's claims. It is empty where the cluster has no DRA, or does not show it to the portal."""
    try:
        classes = list(map(device_class, api.iter_items(DEVICE_CLASSES_PATH)))
        return DeviceSupply(classes, map(resource_slice, api.iter_items(RESOURCE_SLICES_PATH)))
    except Denied:
        return DeviceSupply()


def _count_pool(classes: Sequence[DeviceClass], slices: list[Slice], claims: list[Claim]) -> list[_Offer]:
    """A driver replaces a pool's slices one by one, and only those of the newest generation hold."""
    pool = slices[0].pool
    generation = max(each.generation for each in slices)
    current = [each for each in slices if each.generation == generation]
    devices = {device.name: device for each in current for device in each.devices}
    counters = sum((each.counters for each in current), Counter[tuple[str, str]]())
    members = defaultdict(list)
    for _, device in sorted(devices.items()):
        for each_class in classes:
            if each_class.selects(device):
                members[device.node, each_class.name].append(device)

    offers = []
    groups = [(*key, *group) for key, own in members.items() for group in _by_profile(own, counters).items()]
    for node, class_name, profile, selected in groups:
        healthy = [device for device in selected if not device.is_tainted]
        free = _how_many_fit(healthy, counters)
        installed = max(free, _how_many_fit(selected, counters))
        kind = _kind_of(members[node, class_name])
        offer = _Offer(node, class_name, class_resource(class_name, profile), kind, installed=installed, healthy=free)
        taken: set[str] = set()
        for claim in sorted(claims, key=lambda claim: (claim.namespace, claim.name)):
            taken |= claim.devices[pool] & devices.keys()
            consumed = sum((devices[name].consumes for name in taken), Counter[tuple[str, str]]())
            still_free = _how_many_fit([device for device in healthy if device.name not in taken], counters - consumed)
            if still_free < free:
                offer.taken.append((claim, free - still_free))
                free = still_free
        offers.append(offer)
    return offers


def _by_profile(devices: list[Device], counters: Counter[tuple[str, str]]) -> dict[str, list[Device]]:
    """Devices that are alike stay together, under an empty profile. Otherwise a claim names the profile that it wants.

    So whole GPUs among slices are left out. Where slices are cut on demand, each profile would count the same GPU
    again, and only the one that gives the most slices is kept.
    """
    groups = defaultdict(list)
    for device in devices:
        groups[_profile_of(device)].append(device)
    if len(groups) == 1:
        return {"": devices}
    groups.pop("", None)
    slices = [device for group in groups.values() for device in group]
    if _how_many_fit(slices, counters) == len(slices):
        return groups
    profile = max(sorted(groups), key=lambda profile: _how_many_fit(groups[profile], counters))
    return {profile: groups[profile]}


def _profile_of(device: Device) -> str:
    attributes = device.fields["attributes"][device.fields["driver"]]
    return str(attributes.get("profile", "")) if attributes.get("type") == "mig" else ""


def _how_many_fit(devices: Collection[Device], counters: Counter[tuple[str, str]]) -> int:
    count = 0
    for device in devices:
        if device.consumes <= counters:
            counters = counters - device.consumes
            count += 1
    return count


def _kind_of(devices: list[Device]) -> Json:
    kind: Json = {}
    for device in devices:
        driver = device.fields["driver"]
        attributes = device.fields["attributes"][driver]
        # NVIDIA and AMD give a `productName`, and Intel a family and a model.
        product = attributes.get("productName") or f"{attributes.get('family', '')} {attributes.get('model', '')}"
        own_kind = {
            "driver": driver,
            "product": str(product).strip(),
            "memory": int(device.fields["capacity"][driver].get("memory", 0)),
            "profile": _profile_of(device),
        }
        kind = _common_kind(kind, own_kind)
    return kind


def _common_kind(known: Json, added: Json) -> Json:
    """What holds for the devices of both kinds."""
    if not known:
        return added
    agreed = {name: value if value == added[name] else "" for name, value in known.items()}
    return agreed | {"memory": min(known["memory"], added["memory"])}


def _with_offers(node: NodeReport, offers: list[_Offer]) -> NodeReport:
    installed = Counter[str]()
    healthy = Counter[str]()
    kinds: dict[str, Json] = {}
    for offer in offers:
        installed[offer.resource] += offer.installed
        healthy[offer.resource] += offer.healthy
        kinds[offer.device_class] = _common_kind(kinds.get(offer.device_class, {}), offer.kind)
    return replace(
        node,
        offered=node.offered | healthy,
        devices=node.devices | installed,
        unhealthy=node.unhealthy | (installed - healthy),
        device_classes=kinds,
    )
