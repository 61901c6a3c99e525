"""The small pod through which the portal reaches a volume's files. It ends by itself when it is left alone.

Each Unix user who opens the volume gets one.
"""

import hashlib
import time
from dataclasses import replace

from workloads.backends.kubernetes import pods, status
from workloads.backends.kubernetes.api import Json, KubernetesApi
from workloads.backends.kubernetes.names import (
    INSTALLATION_LABEL,
    MAIN,
    RUNS_AS,
    VOLUME,
    collection,
    marks,
    object_path,
)
from workloads.backends.plans import READ_WRITE_ONCE, REGION_LABEL, VolumePlan
from workloads.backends.protocol import Denied, Phase

FOLDER = "/volume"
START_SECONDS = 40  # how long one call waits for it
IDLE_SECONDS = 600

# Any other process in the container is a transfer under way. A short one is seen by the process id that it used up.
_IDLE = f"""
import os, signal, sys, time
signal.signal(signal.SIGTERM, lambda *_: sys.exit())
used, last = time.time(), None
while time.time() - used < {IDLE_SECONDS}:
    time.sleep(5)
    newest = open("/proc/loadavg").read().split()[-1]
    if newest != last or sum(name.isdigit() for name in os.listdir("/proc")) > 1:
        used, last = time.time(), newest
"""


class Helpers:
    def __init__(self, api: KubernetesApi, installation: str) -> None:
        self.api, self.installation = api, installation

    def start(self, volume: VolumePlan) -> None:
        labels = {**marks(self.installation), VOLUME: volume.key, RUNS_AS: _user_of(volume)}
        claim = {
            "claimName": pods.claim_name(self.installation, volume, volume.namespace),
            "readOnly": volume.read_only,
        }
        container = {
            "name": MAIN,
            "image": volume.helper_image,
            "command": ["python3", "-I", "-S", "-c", _IDLE],
            "env": [{"name": name, "value": value} for name, value in pods.NO_GPUS.items()],
            "resources": {"requests": {"cpu": "10m", "memory": "32Mi"}, "limits": {"memory": "512Mi"}},
            "securityContext": pods.container_security(volume.pod_security),
            "volumeMounts": [{"name": "volume", "mountPath": FOLDER, "readOnly": volume.read_only}],
        }
        pod = pods.locked_down(volume.pod_security, [volume], volume.run_as) | {
            "containers": [container],
            "volumes": [{"name": "volume", "persistentVolumeClaim": claim}],
            "tolerations": [dict(toleration) for toleration in volume.tolerations],
            "terminationGracePeriodSeconds": 2,
        }
        pod |= _placement(volume)
        template = {"metadata": {"labels": labels}, "spec": pod}
        spec = {"backoffLimit": 0, "ttlSecondsAfterFinished": 0, "activeDeadlineSeconds": 86400, "template": template}
        job = {"metadata": {"name": self._name(volume), "labels": labels}, "spec": spec}
        self.api.create(collection("jobs", volume.namespace), job)

    def running(self, volume: VolumePlan) -> Json:
        deadline, said = time.monotonic() + START_SECONDS, ""
        while time.monotonic() < deadline:
            found = self._pods(volume)
            pod = next(
                (each for each in found if each["metadata"]["labels"].get(RUNS_AS, "") == _user_of(volume)), None
            )
            beside = next(filter(None, map(status.node_of, found)), "") if volume.access == READ_WRITE_ONCE else ""
            placed = replace(volume, node=volume.node or beside)
            if not pod:
                self.start(placed)
            elif _is_outdated(pod, placed):
                self.api.delete(f"{collection('jobs', volume.namespace)}/{self._name(volume)}")
            else:
                seen = status.worker_status(pod, lambda each: status.events_of(self.api, each))
                if seen.phase is Phase.RUNNING:
                    return pod
                said = seen.message or said
            time.sleep(0.5)
        raise Denied(f"the pod that opens it has not started yet{f': {said}' if said else ''}")

    def stop(self, volume: VolumePlan, *, unless_on: str = "") -> None:
        """A helper must not keep a volume attached to one node when a workload needs it on another."""
        if not unless_on or {status.node_of(pod) for pod in self._pods(volume)} != {unless_on}:
            for job in self.api.items(collection("jobs", volume.namespace), labelSelector=self._selector(volume)):
                self.api.delete(object_path("jobs", job), job)

    def _name(self, volume: VolumePlan) -> str:
        return f"tw-{self.installation}-{volume.key}-files{_user_of(volume)}"

    def _selector(self, volume: VolumePlan) -> str:
        return f"{INSTALLATION_LABEL}={self.installation},{VOLUME}={volume.key}"

    def _pods(self, volume: VolumePlan) -> list[Json]:
        found = self.api.items(collection("pods", volume.namespace), labelSelector=self._selector(volume))
        return [pod for pod in found if not pod["metadata"].get("deletionTimestamp")]


def _user_of(volume: VolumePlan) -> str:
    assigned = volume.run_as.model_dump(exclude_defaults=True)
    return hashlib.sha256(repr(assigned).encode()).hexdigest()[:20] if assigned else ""


def _placement(volume: VolumePlan) -> Json:
    """The first pod can decide where the storage is made, so it goes where workloads could."""
    if volume.node:
        return pods.placed_on(volume.node)
    regions: list[Json] = [{"operator": "In", "values": [volume.region]}, {"operator": "DoesNotExist"}]
    pools = [
        [{"key": key, "operator": "In", "values": [value]} for key, value in selector.items()]
        for selector in (() if volume.was_bound else volume.selectors)
    ]
    within = [[{"key": REGION_LABEL, **each}] for each in regions] if volume.region else [[]]
    terms = [{"matchExpressions": pool + region} for pool in pools or [[]] for region in within if pool + region]
    return pods.node_affinity(terms) if terms else {}


def _is_outdated(pod: Json, volume: VolumePlan) -> bool:
    spec = pod["spec"]
    is_misplaced = not status.node_of(pod) and spec.get("affinity") != _placement(volume).get("affinity")
    return is_misplaced or spec["volumes"][0]["persistentVolumeClaim"].get("readOnly", False) != volume.read_only
