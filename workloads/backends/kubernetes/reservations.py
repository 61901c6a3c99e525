"""Makes, follows and deletes the reservation pod of a shared GPU, and hands its GPU to the sharers' pods.

The reservation's objects carry the shared GPU's key where an attempt's carry the attempt's. So the watch reports them
under that key, and never counts them as somebody else's.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from workloads.backends.kubernetes import manifests, names, status
from workloads.backends.kubernetes.api import ApiNotFound, Json, KubernetesApi
from workloads.backends.kubernetes.names import collection_path, object_path
from workloads.backends.kubernetes.pod_fields import node_placement
from workloads.backends.kubernetes.reservation_manifests import GPU_ID, helper_logins, placeholder_job
from workloads.backends.kubernetes.short_names import with_full_names
from workloads.backends.plans import AttemptPlan
from workloads.backends.protocol import FailureReason, Observation, Phase, WorkerStatus

_SUBJECT = "the pod that reserves its shared GPU"
_LOST = f"{_SUBJECT} has been stopped, so that GPU may go to other work"


class _Job(NamedTuple):
    manifest: Json | None
    pod: Json | None


class _Reservation(NamedTuple):
    holder: _Job
    placeholder: _Job  # only while the GPU's node has yet to be added

    @property
    def awaits_node(self) -> bool:
        return bool(self.holder.manifest and self.holder.manifest["spec"].get("suspend"))

    @property
    def new_node(self) -> str:
        return status.node_of(self.placeholder.pod) if self.awaits_node and self.placeholder.pod else ""

    @property
    def is_placeholder_done(self) -> bool:
        return bool(self.placeholder.manifest) and (bool(self.new_node) or not self.awaits_node)


def uses_reservation(pod: Json) -> bool:
    """Goes by the pod, since its pool's settings may have changed since it was made."""
    return names.GPU_ANNOTATION in pod["metadata"].get("annotations", {})


def live_sharers(api: KubernetesApi, installation: str, namespace: str, key: str) -> list[Json]:
    """The pods of a shared GPU whose programs run, or may yet."""
    selector = f"{names.INSTALLATION_LABEL}={installation},{names.SHARED_GPU_LABEL}={key}"
    pods = api.items(collection_path("pods", namespace), labelSelector=selector)
    return [pod for pod in pods if not status.has_ended(pod) and "terminated" not in status.container_state(pod)]


class Reservations:
    def __init__(
        self, api: KubernetesApi, installation: str, review_refusal: Callable[[Json | None, WorkerStatus], WorkerStatus]
    ) -> None:
        self.api = api
        self.installation = installation
        self.review_refusal = review_refusal

    def ensure(self, plan: AttemptPlan, manifest: Json, sharer_job: Json) -> None:
        """A reservation that is lost is replaced. Its own sharers notice, since they know their pod by its uid."""
        path = collection_path("jobs", plan.namespace)
        job = self.api.create(path, manifest)
        if not job:
            holder = self._read(plan.namespace, plan.shared_gpu).holder
            job = holder.manifest
            if not job or _needs_replacing(holder, manifest):
                if job:
                    self.api.delete(object_path("jobs", job), job)
                job = self.api.create(path, manifest)
        if not job:
            return  # something else has its name, which the sharer sees as a lost reservation
        logins = helper_logins(plan)
        if logins:
            secret = manifests.pull_secret(names.pull_secret_name(self.installation, plan.shared_gpu), logins)
            self.api.create(collection_path("secrets", plan.namespace), manifests.owned_by(job, secret))
        if job["spec"].get("suspend") and manifest["spec"]["suspend"]:
            self.api.create(path, placeholder_job(plan, manifest, sharer_job))

    def observe(self, sharer: Json, observation: Observation) -> Observation:
        """A sharer waits as its reservation does, and counts as evicted once that no longer holds the GPU."""
        worker = observation.workers[0]
        if worker.phase is Phase.ENDED or worker.is_storing or status.is_being_deleted(sharer):
            return observation
        namespace, key = _shared_gpu_of(sharer)
        holder_uid = _holder_of(sharer)
        if holder_uid:
            if any(pod["metadata"]["uid"] == holder_uid and _gpu_of(pod) for pod in self._list("pods", namespace, key)):
                return observation
            lost = replace(worker, failure_reason=FailureReason.EVICTED, message=_LOST)
            return replace(observation, workers={0: lost}, assembled=False)
        reservation = self._read(namespace, key)
        holder, placeholder = reservation
        if reservation.is_placeholder_done:
            return replace(observation, workers={0: replace(worker, node=reservation.new_node)})
        if holder.pod and _gpu_of(holder.pod):
            return replace(observation, workers={0: replace(worker, node=status.node_of(holder.pod))})
        waiting = self._status_of(placeholder if reservation.awaits_node else holder)
        return replace(observation, workers={0: waiting}, assembled=False)

    def hand_over(self, plan: AttemptPlan, sharer: Json) -> None:
        """Takes the next step: gives the reservation its new node, or gives the sharer its GPU and that GPU's node."""
        if _holder_of(sharer):
            return
        reservation = self._read(*_shared_gpu_of(sharer))
        holder, placeholder = reservation
        if holder.manifest and reservation.new_node:
            placement = node_placement(reservation.new_node, plan.hostnames)
            self._patch("jobs", holder.manifest, {"spec": {"suspend": False, "template": {"spec": placement}}})
        if placeholder.manifest and reservation.is_placeholder_done:
            self._delete([placeholder.manifest], [placeholder.pod] if placeholder.pod else [])
        if holder.pod and _gpu_of(holder.pod):
            annotations = {
                names.GPU_ANNOTATION: _gpu_of(holder.pod),
                names.RESERVATION_ANNOTATION: holder.pod["metadata"]["uid"],
            }
            gates = [gate for gate in sharer["spec"].get("schedulingGates", []) if gate["name"] != names.GPU_GATE]
            spec = {**node_placement(status.node_of(holder.pod), plan.hostnames), "schedulingGates": gates}
            self._patch("pods", sharer, {"metadata": {"annotations": annotations}, "spec": spec})

    def release(self, namespace: str, key: str) -> None:
        self._delete(self._list("jobs", namespace, key), self._list("pods", namespace, key))

    def release_if_lost(self, sharer: Json) -> None:
        """Ends the grace period of the sharer's evicted reservation pod, once no program is left on its GPU."""
        namespace, key = _shared_gpu_of(sharer)
        uid = _holder_of(sharer)
        lost = [pod for pod in self._list("pods", namespace, key) if pod["metadata"]["uid"] == uid and _is_leaving(pod)]
        if lost and uid not in map(_holder_of, live_sharers(self.api, self.installation, namespace, key)):
            self._delete([], lost)

    def keys(self) -> set[tuple[str, str]]:
        paths = names.ALL_JOBS_PATH, names.ALL_PODS_PATH
        return {found for path in paths for found in names.shared_gpus_among(self.api, self.installation, path)}

    def _status_of(self, job: _Job) -> WorkerStatus:
        """The status of a sharer that waits for this Job's pod."""
        events_of = partial(status.list_events, self.api)
        if job.pod:
            own = status.worker_status(with_full_names(self.api, job.pod), events_of)
        else:
            own = self.review_refusal(job.manifest, status.status_without_pod(job.manifest, events_of))
        reason = own.failure_reason
        was_refused = reason in (FailureReason.MISPLACED, FailureReason.UNSTARTABLE)
        if reason in (FailureReason.EVICTED, FailureReason.DELETED) or (own.phase is Phase.ENDED and not was_refused):
            return WorkerStatus(Phase.PENDING, FailureReason.EVICTED, _LOST)
        message = f"{_SUBJECT} has not started: {own.message}" if own.message else f"it waits for {_SUBJECT}"
        phase = Phase.ENDED if own.phase is Phase.ENDED else Phase.PENDING
        return WorkerStatus(phase, reason, message, node=own.node)

    def _read(self, namespace: str, key: str) -> _Reservation:
        """The Jobs are read before the pods, so that no Job can refer to a pod that the list does not have yet."""
        jobs = {job["metadata"]["name"]: job for job in self._list("jobs", namespace, key)}
        pods = self._list("pods", namespace, key)
        pods_by_owner = {owner["uid"]: pod for pod in pods for owner in pod["metadata"].get("ownerReferences", [])}

        def with_pod(job: Json | None) -> _Job:
            return _Job(job, pods_by_owner.get(job["metadata"]["uid"]) if job else None)

        name = names.job_name(self.installation, key)
        return _Reservation(with_pod(jobs.get(name)), with_pod(jobs.get(name + names.PLACEHOLDER_SUFFIX)))

    def _list(self, resource: str, namespace: str, key: str) -> list[Json]:
        selector = names.attempt_selector(self.installation, key)
        return self.api.items(collection_path(resource, namespace), labelSelector=selector)

    def _patch(self, resource: str, item: Json, changes: Json) -> None:
        with suppress(ApiNotFound):
            self.api.call("PATCH", object_path(resource, item), changes)

    def _delete(self, jobs: list[Json], pods: list[Json]) -> None:
        """A reservation pod ignores SIGTERM, and would keep the next workload waiting for its whole grace period."""
        for job in jobs:
            self.api.delete(object_path("jobs", job), job)
        for pod in pods:
            self.api.delete(object_path("pods", pod), pod, grace_seconds=1)


def _shared_gpu_of(sharer: Json) -> tuple[str, str]:
    return sharer["metadata"]["namespace"], sharer["metadata"]["labels"][names.SHARED_GPU_LABEL]


def _holder_of(sharer: Json) -> str:
    """The uid of the reservation pod whose GPU the sharer was given. Empty while it waits."""
    return sharer["metadata"].get("annotations", {}).get(names.RESERVATION_ANNOTATION, "")


def _gpu_of(pod: Json) -> str:
    """The id of the GPU that a reservation pod holds. Empty before it has reported that, and once it is leaving."""
    if _is_leaving(pod) or "running" not in status.container_state(pod):
        return ""
    report = status.container_state(pod, names.REPORT_GPU_CONTAINER).get("terminated", {}).get("message", "")
    return report if GPU_ID.fullmatch(report) else ""


def _is_leaving(pod: Json) -> bool:
    return status.has_ended(pod) or status.is_being_deleted(pod) or bool(status.find_condition(pod, "DisruptionTarget"))


def _needs_replacing(holder: _Job, wanted: Json) -> bool:
    assert holder.manifest
    if holder.pod:
        return _is_leaving(holder.pod)
    rules = [job["metadata"].get("annotations", {}).get(names.RULES_ANNOTATION) for job in (holder.manifest, wanted)]
    has_ended = any(status.find_condition(holder.manifest, kind) for kind in ("FailureTarget", "Failed", "Complete"))
    return has_ended or (rules[0] != rules[1] and not holder.manifest["spec"].get("suspend"))
