"""A volume's PersistentVolumeClaim, and its twins in other namespaces.

A claim lives in one namespace. Each other namespace that uses it gets a twin: a PersistentVolume and a claim of its
own, for the same storage. Twins are always `Retain`, so deleting one deletes no data.
"""

import hashlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from quotas.scheduler.topology import REGION_LABEL, ZONE_LABEL
from turnwell.errors import suggest_names
from turnwell.quantities import format_memory, parse_quantity
from workloads.backends.kubernetes import status
from workloads.backends.kubernetes.api import Json, KubernetesApi
from workloads.backends.kubernetes.helpers import MOUNT_PATH, HelperPods
from workloads.backends.kubernetes.names import MAIN_CONTAINER, claim_name, collection_path, object_path, volume_labels
from workloads.backends.kubernetes.namespaces import Namespaces
from workloads.backends.kubernetes.streams import PodExec
from workloads.backends.plans import READ_ONLY_MANY, READ_WRITE_MANY, READ_WRITE_ONCE, VolumePlan
from workloads.backends.protocol import Denied, ExecSession, Rejected, VolumeStatus

_VOLUMES_PATH = "/api/v1/persistentvolumes"
STORAGE_CLASSES_PATH = "/apis/storage.k8s.io/v1/storageclasses"
_CLAIMS = "persistentvolumeclaims"
_RECLAIM_POLICY = "persistentVolumeReclaimPolicy"
_FORMER_POLICY_ANNOTATION = "turnwell/reclaim-policy"
_DEFAULT_CLASS_ANNOTATION = "storageclass.kubernetes.io/is-default-class"
_PROVISIONING_NOTE = "its storage is being made"


def is_default_class(storage_class: Json) -> bool:
    return storage_class["metadata"].get("annotations", {}).get(_DEFAULT_CLASS_ANNOTATION) == "true"


class KubernetesVolumes:
    """Implements `VolumeManager`."""

    def __init__(self, api: KubernetesApi, installation: str, namespaces: Namespaces) -> None:
        self.api = api
        self.installation = installation
        self.namespaces = namespaces
        self.helper_pods = HelperPods(api, installation)

    def check(self, volume: VolumePlan) -> VolumeStatus:
        if volume.nfs:
            return VolumeStatus(is_bound=True, access=READ_WRITE_MANY)
        claim = self._find_claim(volume)
        if not claim and (volume.adopted_claim or volume.was_bound):
            name = claim_name(self.installation, volume, volume.namespace)
            raise Rejected(f"there is no claim {name} in namespace {volume.namespace}")
        if not claim:
            class_name = self._get_storage_class(volume.storage_class)["metadata"]["name"]
            return VolumeStatus(size=volume.size, access=volume.access, storage_class=class_name)
        if _should_grow(volume, claim):
            class_name = claim["spec"].get("storageClassName", "")
            if not self._get_storage_class(class_name).get("allowVolumeExpansion"):
                raise Rejected(f"the storage class {class_name} does not let volumes grow")
        return self._claim_status(claim)

    def reconcile(self, volume: VolumePlan) -> VolumeStatus:
        volume_status = self.check(volume)
        if volume_status.is_bound:
            self.helper_pods.remove_leftovers(volume)
        if volume.nfs:
            return volume_status
        claim = self._find_claim(volume)
        resources = {"requests": {"storage": format_memory(volume.size or 0)}}
        if not claim:
            self._prepare_namespace(volume)
            labels = dict(volume.labels)
            if volume.region:
                labels[REGION_LABEL] = volume.region
            spec = {"accessModes": [volume.access], "storageClassName": volume_status.storage_class}
            self._create_claim(volume, volume.namespace, spec=spec | {"resources": resources}, labels=labels)
            volume_status = replace(volume_status, note=_PROVISIONING_NOTE)
        elif volume_status.is_bound and _should_grow(volume, claim):
            grown_claim = self.api.call("PATCH", object_path(_CLAIMS, claim), {"spec": {"resources": resources}})
            volume_status = self._claim_status(grown_claim)
        if claim and not volume.adopted_claim:
            self._update_labels(volume, claim)
        if not volume_status.is_bound and volume.must_bind and self._waits_for_a_pod(volume_status.storage_class):
            self.helper_pods.start(volume)
        return volume_status

    def share(self, volume: VolumePlan, namespace: str) -> None:
        """Makes the volume's twin in `namespace`, unless the volume's own claim is there. NFS has only twins."""
        if namespace == volume.namespace and not volume.nfs:
            return
        if volume.nfs:
            nfs = {"server": volume.nfs.server, "path": volume.nfs.path}
            original_spec: Json = {"nfs": nfs, "accessModes": [READ_WRITE_MANY], "capacity": {"storage": "1Pi"}}
        else:
            original_spec = self._retain_original(volume)["spec"]
        twin_name = self._create_twin_volume(volume, namespace, original_spec)
        claim_spec = {
            "accessModes": original_spec["accessModes"],
            "storageClassName": "",
            "volumeName": twin_name,
            "resources": {"requests": original_spec["capacity"]},
        }
        self._create_claim(volume, namespace, spec=claim_spec, labels={})

    def remove(self, volume: VolumePlan, *, erase: bool) -> None:
        self.helper_pods.stop(volume)
        selector = ",".join(f"{key}={value}" for key, value in volume_labels(self.installation, volume).items())
        for twin in self.api.items(_VOLUMES_PATH, labelSelector=selector):
            if twin["spec"].get("storageClassName", "") == "":
                claim_reference = twin["spec"]["claimRef"]
                self.api.delete(f"{collection_path(_CLAIMS, claim_reference['namespace'])}/{claim_reference['name']}")
                self.api.delete(_volume_path(twin), twin)
        if erase and not (volume.adopted_claim or volume.nfs):
            self._delete_original(volume)

    def run(self, volume: VolumePlan, source: str, args: Sequence[str]) -> ExecSession:
        if volume.nfs:
            self._prepare_namespace(volume)
            self.share(volume, volume.namespace)
        pod = self.helper_pods.ensure_running(volume)
        return PodExec(self.api, pod, MAIN_CONTAINER, ["python3", "-I", "-S", "-c", source, MOUNT_PATH, *args])

    def _retain_original(self, volume: VolumePlan) -> Json:
        """Returns the original PersistentVolume. Unless it is `Retain`, deleting its claim would empty every twin."""
        original = self._find_bound_volume(self._find_claim(volume))
        if not original:
            raise Denied("one of its volumes has no storage yet")
        if not volume.adopted_claim and original["spec"][_RECLAIM_POLICY] != "Retain":
            patch = {
                "metadata": {"annotations": {_FORMER_POLICY_ANNOTATION: original["spec"][_RECLAIM_POLICY]}},
                "spec": {_RECLAIM_POLICY: "Retain"},
            }
            self.api.call("PATCH", _volume_path(original), patch)
        return original

    def _delete_original(self, volume: VolumePlan) -> None:
        """Puts back the reclaim policy that `_retain_original` changed, so that the data goes with the claim."""
        claim = self._find_claim(volume)
        if not claim:
            return
        original = self._find_bound_volume(claim)
        if original:
            former_policy = original["metadata"].get("annotations", {}).get(_FORMER_POLICY_ANNOTATION)
            if former_policy:
                self.api.call("PATCH", _volume_path(original), {"spec": {_RECLAIM_POLICY: former_policy}})
        self.api.delete(object_path(_CLAIMS, claim), claim)

    def _create_twin_volume(self, volume: VolumePlan, namespace: str, original_spec: Json) -> str:
        """Returns the name of the twin's PersistentVolume."""
        twin_claim_name = claim_name(self.installation, volume, namespace)
        name = f"{twin_claim_name}-{hashlib.sha256(namespace.encode()).hexdigest()[:10]}"
        # Without a class, nothing provisions or resizes on the twin's account.
        spec = original_spec | {
            _RECLAIM_POLICY: "Retain",
            "storageClassName": "",
            "claimRef": {"namespace": namespace, "name": twin_claim_name},
        }
        spec.pop("volumeAttributesClassName", None)
        metadata = {"name": name, "labels": volume_labels(self.installation, volume)}
        if not self.api.create(_VOLUMES_PATH, {"metadata": metadata, "spec": spec}):
            existing = self.api.call("GET", f"{_VOLUMES_PATH}/{name}")
            if existing["status"].get("phase") == "Released":  # somebody has deleted its claim
                self.api.call("PATCH", _volume_path(existing), {"spec": {"claimRef": {"uid": None}}})
        return name

    def _create_claim(self, volume: VolumePlan, namespace: str, *, spec: Json, labels: Mapping[str, str]) -> None:
        metadata = {
            "name": claim_name(self.installation, volume, namespace),
            "labels": {**labels, **volume_labels(self.installation, volume)},
        }
        self.api.create(collection_path(_CLAIMS, namespace), {"metadata": metadata, "spec": spec})

    def _prepare_namespace(self, volume: VolumePlan) -> None:
        if volume.owns_namespace:
            self.namespaces.prepare(volume.namespace, volume.pod_security)

    def _update_labels(self, volume: VolumePlan, claim: Json) -> None:
        current_labels = claim["metadata"].get("labels", {})
        if any(current_labels.get(key) != value for key, value in volume.labels.items()):
            self.api.call("PATCH", object_path(_CLAIMS, claim), {"metadata": {"labels": dict(volume.labels)}})

    def _find_claim(self, volume: VolumePlan) -> Json | None:
        name = claim_name(self.installation, volume, volume.namespace)
        return self.api.find(f"{collection_path(_CLAIMS, volume.namespace)}/{name}")

    def _find_bound_volume(self, claim: Json | None) -> Json | None:
        if not claim or claim["status"].get("phase") != "Bound":
            return None
        return self.api.find(f"{_VOLUMES_PATH}/{claim['spec']['volumeName']}")

    def _get_storage_class(self, name: str) -> Json:
        """An empty name means the cluster's default class."""
        classes = {item["metadata"]["name"]: item for item in self.api.items(STORAGE_CLASSES_PATH)}
        for class_name, storage_class in classes.items():
            if class_name == name or (is_default_class(storage_class) and not name):
                return storage_class
        lack = f"no storage class {name}" if name else "no default storage class"
        raise Rejected(f"the cluster has {lack}. {suggest_names(name, classes)}".rstrip("."))

    def _waits_for_a_pod(self, class_name: str) -> bool:
        if not class_name:
            return False
        return self._get_storage_class(class_name).get("volumeBindingMode") == "WaitForFirstConsumer"

    def _claim_status(self, claim: Json) -> VolumeStatus:
        spec = claim["spec"]
        original = self._find_bound_volume(claim)
        modes = [mode for mode in (READ_WRITE_MANY, READ_WRITE_ONCE, READ_ONLY_MANY) if mode in spec["accessModes"]]
        if not modes or spec.get("volumeMode") == "Block":
            raise Rejected("the claim is a block device or is for one pod only, so workloads cannot share it")
        size = _storage_bytes(spec["resources"]["requests"])
        if original:
            capacity = _storage_bytes(claim["status"]["capacity"])
            note = f"it is growing from {format_memory(capacity)}" if capacity < size else ""
        else:
            events = status.list_events(self.api, claim)
            note = status.as_clause(events[-1].get("message", "")) if events else _PROVISIONING_NOTE
        return VolumeStatus(
            is_bound=bool(original),
            note=note,
            size=size,
            access=modes[0],
            storage_class=spec.get("storageClassName", ""),
            terms=_node_selector_terms(original) if original else [],
        )


def _volume_path(persistent_volume: Json) -> str:
    return f"{_VOLUMES_PATH}/{persistent_volume['metadata']['name']}"


def _should_grow(volume: VolumePlan, claim: Json) -> bool:
    return not volume.adopted_claim and (volume.size or 0) > _storage_bytes(claim["spec"]["resources"]["requests"])


def _storage_bytes(quantities: Json) -> int:
    return math.ceil(parse_quantity(str(quantities["storage"])))


def _node_selector_terms(persistent_volume: Json) -> list[Json]:
    terms = persistent_volume["spec"].get("nodeAffinity", {}).get("required", {}).get("nodeSelectorTerms")
    if terms:
        return terms
    # Older PersistentVolumes give their zones in a label, joined by __.
    zones = persistent_volume["metadata"].get("labels", {}).get(ZONE_LABEL)
    if not zones:
        return []
    return [{"matchExpressions": [{"key": ZONE_LABEL, "operator": "In", "values": zones.split("__")}]}]
