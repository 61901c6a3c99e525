"""Claims, and their twins in other namespaces.

A claim lives in one namespace. Each other namespace that uses it gets a PersistentVolume of its own for the same
storage. Those are always `Retain`, so deleting one deletes no data.
"""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import replace

from turnwell.errors import suggest_names
from turnwell.quantities import format_memory, parse_quantity
from workloads.backends.kubernetes import status
from workloads.backends.kubernetes.api import Json, KubernetesApi
from workloads.backends.kubernetes.helpers import FOLDER, Helpers
from workloads.backends.kubernetes.names import MAIN, VOLUME, collection, marks, object_path
from workloads.backends.kubernetes.namespaces import Namespaces
from workloads.backends.kubernetes.pods import claim_name
from workloads.backends.kubernetes.streams import Exec
from workloads.backends.plans import READ_ONLY_MANY, READ_WRITE_MANY, READ_WRITE_ONCE, REGION_LABEL, VolumePlan
from workloads.backends.protocol import Denied, ExecSession, Rejected, VolumeStatus

_VOLUMES = "/api/v1/persistentvolumes"
_CLAIMS = "persistentvolumeclaims"
_POLICY = "persistentVolumeReclaimPolicy"
_FORMER_POLICY = "turnwell/reclaim-policy"
_ZONE = "topology.kubernetes.io/zone"


class KubernetesVolumes:
    def __init__(self, api: KubernetesApi, installation: str, namespaces: Namespaces) -> None:
        self.api, self.installation, self.namespaces = api, installation, namespaces
        self.helpers = Helpers(api, installation)

    def check(self, volume: VolumePlan) -> VolumeStatus:
        if volume.nfs:
            return VolumeStatus(is_bound=True, access=READ_WRITE_MANY)
        claim = self._claim(volume)
        if not claim and (volume.adopted_claim or volume.was_bound):
            name = claim_name(self.installation, volume, volume.namespace)
            raise Rejected(f"there is no claim {name} in namespace {volume.namespace}")
        if not claim:
            name = self._class(volume.storage_class)["metadata"]["name"]
            return VolumeStatus(size=volume.size, access=volume.access, storage_class=name)
        if self._should_grow(volume, claim):
            name = claim["spec"].get("storageClassName", "")
            if not self._class(name).get("allowVolumeExpansion"):
                raise Rejected(f"the storage class {name} does not let volumes grow")
        return self._status(claim)

    def reconcile(self, volume: VolumePlan) -> VolumeStatus:
        seen = self.check(volume)
        if volume.nfs:
            return seen
        if not (claim := self._claim(volume)):
            self._prepare_namespace(volume)
            labels = {**volume.labels, **({REGION_LABEL: volume.region} if volume.region else {})}
            size = {"storage": format_memory(volume.size or 0)}
            spec = {"accessModes": [volume.access], "storageClassName": seen.storage_class}
            self._make_claim(volume, volume.namespace, spec, size, labels)
        elif seen.is_bound and self._should_grow(volume, claim):
            growth = {"spec": {"resources": {"requests": {"storage": format_memory(volume.size or 0)}}}}
            seen = self._status(self.api.call("PATCH", object_path(_CLAIMS, claim), growth))
        if claim and not volume.adopted_claim:
            self._relabel(volume, claim)
        if not seen.is_bound and volume.must_bind and self._waits_for_a_pod(seen.storage_class):
            self.helpers.start(volume)
        return seen if claim else replace(seen, note="its storage is being made")

    settle = reconcile  # MOVED

    def share(self, volume: VolumePlan, namespace: str) -> None:
        """Makes the claim that `claim_name` names there."""
        if namespace == volume.namespace and not volume.nfs:
            return
        if volume.nfs:
            source = {"nfs": {"server": volume.nfs[0], "path": volume.nfs[1]}}
            spec: Json = {**source, "accessModes": [READ_WRITE_MANY], "capacity": {"storage": "1Pi"}}
        else:
            original = self._bound_volume(self._claim(volume))
            if not original:
                raise Denied("one of its volumes has no storage yet")
            spec = original["spec"]
            if (
                not volume.adopted_claim and spec[_POLICY] != "Retain"
            ):  # or deleting one claim would empty all the others
                kept = {"metadata": {"annotations": {_FORMER_POLICY: spec[_POLICY]}}, "spec": {_POLICY: "Retain"}}
                self.api.call("PATCH", f"{_VOLUMES}/{original['metadata']['name']}", kept)
        claim = claim_name(self.installation, volume, namespace)
        name = f"{claim}-{hashlib.sha256(namespace.encode()).hexdigest()[:10]}"
        # Without a class, nothing provisions or resizes on the twin's account.
        twin = spec | {_POLICY: "Retain", "storageClassName": "", "claimRef": {"namespace": namespace, "name": claim}}
        twin.pop("volumeAttributesClassName", None)
        if not self.api.create(_VOLUMES, {"metadata": {"name": name, "labels": self._labels(volume)}, "spec": twin}):
            existing = self.api.call("GET", f"{_VOLUMES}/{name}")
            if existing["status"].get("phase") == "Released":  # somebody has deleted its claim
                self.api.call("PATCH", f"{_VOLUMES}/{name}", {"spec": {"claimRef": {"uid": None}}})
        wanted = {"accessModes": spec["accessModes"], "storageClassName": "", "volumeName": name}
        self._make_claim(volume, namespace, wanted, spec["capacity"], {})

    def remove(self, volume: VolumePlan, *, erase: bool) -> None:
        self.helpers.stop(volume)
        selector = ",".join(f"{key}={value}" for key, value in self._labels(volume).items())
        twins = self.api.items(_VOLUMES, labelSelector=selector)
        for twin in (each for each in twins if each["spec"].get("storageClassName", "") == ""):
            bound = twin["spec"]["claimRef"]
            self.api.delete(f"{collection(_CLAIMS, bound['namespace'])}/{bound['name']}")
            self.api.delete(f"{_VOLUMES}/{twin['metadata']['name']}", twin)
        if erase and not (volume.adopted_claim or volume.nfs) and (claim := self._claim(volume)):
            original = self._bound_volume(claim)
            if original and (policy := original["metadata"].get("annotations", {}).get(_FORMER_POLICY)):
                self.api.call("PATCH", f"{_VOLUMES}/{original['metadata']['name']}", {"spec": {_POLICY: policy}})
            self.api.delete(object_path(_CLAIMS, claim), claim)

    def run(self, volume: VolumePlan, source: str, args: Sequence[str]) -> ExecSession:
        if volume.nfs:
            self._prepare_namespace(volume)
            self.share(volume, volume.namespace)
        return Exec(self.api, self.helpers.running(volume), MAIN, ["python3", "-I", "-S", "-c", source, FOLDER, *args])

    def _prepare_namespace(self, volume: VolumePlan) -> None:
        if volume.owns_namespace:
            self.namespaces.prepare(volume.namespace, volume.pod_security)

    def _labels(self, volume: VolumePlan) -> dict[str, str]:
        return {**marks(self.installation), VOLUME: volume.key}

    def _make_claim(self, volume: VolumePlan, namespace: str, spec: Json, size: Json, labels: Json) -> None:
        metadata = {"name": claim_name(self.installation, volume, namespace), "labels": labels | self._labels(volume)}
        claim = {"metadata": metadata, "spec": spec | {"resources": {"requests": size}}}
        self.api.create(collection(_CLAIMS, namespace), claim)

    def _relabel(self, volume: VolumePlan, claim: Json) -> None:
        has = claim["metadata"].get("labels", {})
        if any(has.get(key) != value for key, value in volume.labels.items()):
            self.api.call("PATCH", object_path(_CLAIMS, claim), {"metadata": {"labels": dict(volume.labels)}})

    def _claim(self, volume: VolumePlan) -> Json | None:
        name = claim_name(self.installation, volume, volume.namespace)
        return self.api.find(f"{collection(_CLAIMS, volume.namespace)}/{name}")

    def _bound_volume(self, claim: Json | None) -> Json | None:
        is_bound = claim and claim["status"].get("phase") == "Bound"
        return self.api.find(f"{_VOLUMES}/{claim['spec']['volumeName']}") if claim and is_bound else None

    def _class(self, name: str) -> Json:
        classes = {each["metadata"]["name"]: each for each in self.api.items("/apis/storage.k8s.io/v1/storageclasses")}
        defaults = (
            key
            for key, each in classes.items()
            if each["metadata"].get("annotations", {}).get("storageclass.kubernetes.io/is-default-class") == "true"
        )
        if found := classes.get(name or next(defaults, "")):
            return found
        lacks = f"no storage class {name}" if name else "no default storage class"
        raise Rejected(f"the cluster has {lacks}. {suggest_names(name, classes)}".rstrip("."))

    def _waits_for_a_pod(self, storage_class: str) -> bool:
        return bool(storage_class) and self._class(storage_class).get("volumeBindingMode") == "WaitForFirstConsumer"

    def _should_grow(self, volume: VolumePlan, claim: Json) -> bool:
        return not volume.adopted_claim and (volume.size or 0) > _bytes(claim["spec"]["resources"]["requests"])

    def _status(self, claim: Json) -> VolumeStatus:
        spec, original = claim["spec"], self._bound_volume(claim)
        access = next(
            (mode for mode in (READ_WRITE_MANY, READ_WRITE_ONCE, READ_ONLY_MANY) if mode in spec["accessModes"]), None
        )
        if not access or spec.get("volumeMode") == "Block":
            raise Rejected("the claim is a block device or is for one pod only, so workloads cannot share it")
        size, note = _bytes(spec["resources"]["requests"]), ""
        if not original:
            events = status.events_of(self.api, claim)
            note = status.clause(events[-1].get("message", "")) if events else "its storage is being made"
        elif _bytes(claim["status"]["capacity"]) < size:
            note = f"it is growing from {format_memory(_bytes(claim['status']['capacity']))}"
        terms = _terms(original) if original else []
        return VolumeStatus(bool(original), note, size, access, spec.get("storageClassName", ""), terms)


def _bytes(amounts: Json) -> int:
    return math.ceil(parse_quantity(str(amounts["storage"])))


def _terms(volume: Json) -> list[Json]:
    """Older volumes give their zones in a label, joined by __."""
    if terms := volume["spec"].get("nodeAffinity", {}).get("required", {}).get("nodeSelectorTerms"):
        return terms
    zones = volume["metadata"].get("labels", {}).get(_ZONE)
    return [{"matchExpressions": [{"key": _ZONE, "operator": "In", "values": zones.split("__")}]}] if zones else []
