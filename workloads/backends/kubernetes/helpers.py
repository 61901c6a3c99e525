"""Helper pods, through which the portal reaches a volume's files.

Each Unix user who opens a volume gets one small pod, which ends by itself when it has been idle for a while.
"""

import hashlib
import time
from dataclasses import replace
from functools import partial

from quotas.scheduler.topology import REGION_LABEL
from workloads.backends.kubernetes import pod_fields, status
from workloads.backends.kubernetes.admission import is_outdated, record_rules
from workloads.backends.kubernetes.api import Json, KubernetesApi
from workloads.backends.kubernetes.container_sizes import fit_helper_pod
from workloads.backends.kubernetes.meshes import with_mesh_settings
from workloads.backends.kubernetes.names import (
    INSTALLATION_LABEL,
    MAIN_CONTAINER,
    RUNS_AS_LABEL,
    VOLUME_LABEL,
    claim_name,
    collection_path,
    object_path,
    volume_labels,
)
from workloads.backends.kubernetes.namespace_rules import read_rules
from workloads.backends.kubernetes.short_names import with_full_names
from workloads.backends.plans import READ_WRITE_ONCE, VolumePlan
from workloads.backends.protocol import Denied, FailureReason, Phase

MOUNT_PATH = "/volume"
START_SECONDS = 40  # how long one call waits for the pod
IDLE_SECONDS = 600
_VOLUME_NAME = "volume"

# Any other process in the container is a transfer under way. A short one shows by the process id that it used up.
_EXIT_WHEN_IDLE = f"""
import os, signal, sys, time
signal.signal(signal.SIGTERM, lambda *_: sys.exit())
used, last = time.time(), None
while time.time() - used < {IDLE_SECONDS}:
    time.sleep(5)
    newest = open("/proc/loadavg").read().split()[-1]
    if newest != last or sum(name.isdigit() for name in os.listdir("/proc")) > 1:
        used, last = time.time(), newest
"""


class HelperPods:
    def __init__(self, api: KubernetesApi, installation: str) -> None:
        self.api = api
        self.installation = installation

    def start(self, volume: VolumePlan) -> None:
        rules = read_rules(self.api, volume.namespace)
        if volume.platform_sets_ids is None:
            volume = replace(volume, platform_sets_ids=rules.assigns_ids)
        pod_spec = self._pod_spec(volume)
        fit_helper_pod(pod_spec, rules)
        labels = {**volume_labels(self.installation, volume), RUNS_AS_LABEL: _user_digest(volume)}
        spec = {
            "backoffLimit": 0,
            "ttlSecondsAfterFinished": 0,
            "activeDeadlineSeconds": 86400,
            "template": {"metadata": with_mesh_settings({"labels": labels}), "spec": pod_spec},
        }
        job = {"metadata": {"name": self._job_name(volume), "labels": labels}, "spec": spec}
        record_rules(job, rules)
        if self.api.create(collection_path("jobs", volume.namespace), job):
            return
        existing = self.api.find(self._job_path(volume))
        if existing and not existing.get("status", {}).get("active") and is_outdated(existing, rules):
            self.api.delete(self._job_path(volume), existing)  # the caller's next try makes it anew

    def ensure_running(self, volume: VolumePlan) -> Json:
        """Returns the running pod of the volume's user. Raises `Denied` if it has not started in time."""
        deadline = time.monotonic() + START_SECONDS
        message = ""
        while time.monotonic() < deadline:
            pods = self._list_pods(volume)
            own_pods = (pod for pod in pods if pod["metadata"]["labels"].get(RUNS_AS_LABEL, "") == _user_digest(volume))
            pod = next(own_pods, None)
            placed_volume = replace(volume, node=_attached_node(volume, pods))
            if not pod:
                self.start(placed_volume)
                message = self._check_admission(volume) or message
            elif _is_outdated(pod, placed_volume):
                self._remove(pod)
            else:
                pod = with_full_names(self.api, pod)
                pod_status = status.worker_status(pod, partial(status.list_events, self.api))
                if pod_status.phase is Phase.RUNNING:
                    return pod
                message = pod_status.message or message
            time.sleep(0.5)
        cause = f": {message}" if message else ""
        raise Denied(f"the pod that opens it has not started yet{cause}")

    def stop(self, volume: VolumePlan, *, unless_on_node: str = "") -> None:
        """A helper must not keep a volume attached to one node when a workload needs it on another."""
        if unless_on_node and {status.node_of(pod) for pod in self._list_pods(volume)} == {unless_on_node}:
            return
        for job in self.api.items(collection_path("jobs", volume.namespace), labelSelector=self._selector(volume)):
            self.api.delete(object_path("jobs", job), job)

    def remove_leftovers(self, volume: VolumePlan) -> None:
        for pod in filter(_is_left_over, self._list_pods(volume)):
            self._remove(pod)

    def _check_admission(self, volume: VolumePlan) -> str:
        """Says why the Job has no pod yet. Raises `Denied` at once if the pod is refused for good, or by a quota."""
        job = self.api.find(self._job_path(volume))
        absent = status.status_without_pod(job, partial(status.list_events, self.api))
        if absent.failure_reason in (FailureReason.UNSTARTABLE, FailureReason.QUOTA_FULL):
            self.api.delete(self._job_path(volume), job)  # or the next call would wait for its controller's back-off
            raise Denied(f"the pod that opens it cannot start: {absent.message}")
        return absent.message

    def _remove(self, pod: Json) -> None:
        """Deletes the pod's own Job, and not a later one of the same name."""
        jobs_path = collection_path("jobs", pod["metadata"]["namespace"])
        for owner in pod["metadata"].get("ownerReferences", []):
            self.api.delete(f"{jobs_path}/{owner['name']}", {"metadata": owner})
        self.api.delete(object_path("pods", pod), pod)

    def _job_path(self, volume: VolumePlan) -> str:
        return f"{collection_path('jobs', volume.namespace)}/{self._job_name(volume)}"

    def _pod_spec(self, volume: VolumePlan) -> Json:
        claim = {"claimName": claim_name(self.installation, volume, volume.namespace), "readOnly": volume.read_only}
        container = {
            "name": MAIN_CONTAINER,
            "image": volume.helper_image,
            "command": ["python3", "-I", "-S", "-c", _EXIT_WHEN_IDLE],
            "env": pod_fields.literal_env(pod_fields.NO_GPUS),
            "resources": {"requests": {"cpu": "10m", "memory": "32Mi"}, "limits": {"memory": "512Mi"}},
            "securityContext": pod_fields.container_security(volume.pod_security),
            "volumeMounts": [{"name": _VOLUME_NAME, "mountPath": MOUNT_PATH, "readOnly": volume.read_only}],
        }
        base_spec = pod_fields.base_pod_spec(
            volume.pod_security, [volume], volume.run_as, platform_sets_ids=bool(volume.platform_sets_ids)
        )
        return {
            **base_spec,
            "containers": [container],
            "volumes": [{"name": _VOLUME_NAME, "persistentVolumeClaim": claim}],
            "tolerations": [dict(toleration) for toleration in volume.tolerations],
            "terminationGracePeriodSeconds": 2,
            **_placement(volume),
        }

    def _job_name(self, volume: VolumePlan) -> str:
        return f"tw-{self.installation}-{volume.key}-files{_user_digest(volume)}"

    def _selector(self, volume: VolumePlan) -> str:
        return f"{INSTALLATION_LABEL}={self.installation},{VOLUME_LABEL}={volume.key}"

    def _list_pods(self, volume: VolumePlan) -> list[Json]:
        pods = self.api.items(collection_path("pods", volume.namespace), labelSelector=self._selector(volume))
        return [pod for pod in pods if not status.is_being_deleted(pod)]


def _user_digest(volume: VolumePlan) -> str:
    """Tells one Unix user's helper from another's. It is empty where no ids are assigned."""
    assigned_ids = volume.run_as.model_dump(exclude_defaults=True)
    return hashlib.sha256(repr(assigned_ids).encode()).hexdigest()[:20] if assigned_ids else ""


def _attached_node(volume: VolumePlan, helper_pods: list[Json]) -> str:
    """A ReadWriteOnce volume that no workload holds may still be attached to the node of another user's helper."""
    if volume.node or volume.access != READ_WRITE_ONCE:
        return volume.node
    return next(filter(None, map(status.node_of, helper_pods)), "")


def _placement(volume: VolumePlan) -> Json:
    """A volume's first pod can decide where its storage is made, so the helper goes only where workloads could."""
    if volume.node:
        return pod_fields.node_placement(volume.node, volume.hostnames)
    selectors = () if volume.was_bound else volume.selectors
    terms = []
    for selector in selectors or [{}]:
        in_pool = [{"key": key, "operator": "In", "values": [value]} for key, value in selector.items()]
        if volume.region:
            in_region = {"key": REGION_LABEL, "operator": "In", "values": [volume.region]}
            in_no_region: Json = {"key": REGION_LABEL, "operator": "DoesNotExist"}
            terms.append({"matchExpressions": [*in_pool, in_region]})
            terms.append({"matchExpressions": [*in_pool, in_no_region]})
        elif in_pool:
            terms.append({"matchExpressions": in_pool})
    return pod_fields.node_affinity(terms) if terms else {}


def _is_left_over(pod: Json) -> bool:
    """Whether the helper has ended for being idle, and an injected sidecar keeps its pod running."""
    return "terminated" in status.container_state(pod) and not status.has_ended(pod)


def _is_outdated(pod: Json, volume: VolumePlan) -> bool:
    spec = pod["spec"]
    is_misplaced = not status.node_of(pod) and spec.get("affinity") != _placement(volume).get("affinity")
    # A webhook may have put volumes of its own first, as EKS's does with its token.
    own_volume = next(item for item in spec["volumes"] if item["name"] == _VOLUME_NAME)
    is_read_only = own_volume["persistentVolumeClaim"].get("readOnly", False)
    return _is_left_over(pod) or is_misplaced or is_read_only != volume.read_only
