"""Launches, observes, stops and removes the Job of an attempt."""

import asyncio
import socket
import threading
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial

from quotas.scheduler.work import NEW_NODE
from workloads.backends.gpu_limits import has_hook, hook_wrapper
from workloads.backends.kubernetes import driver_paths, gpu_claims, logs, manifests, scripts, status, streams
from workloads.backends.kubernetes.admission import Admission
from workloads.backends.kubernetes.adoption import BoundNamespaces
from workloads.backends.kubernetes.agent_containers import REPORTS_DIR
from workloads.backends.kubernetes.api import ApiNotFound, Json, KubernetesApi
from workloads.backends.kubernetes.names import (
    ALL_JOBS_PATH,
    ALL_PODS_PATH,
    ATTEMPT_LABEL,
    GANG_GATE,
    INSTALLATION_LABEL,
    MAIN_CONTAINER,
    PREPARE_CONTAINER,
    attempt_selector,
    collection_path,
    job_name,
    launcher_name,
    object_path,
)
from workloads.backends.kubernetes.namespaces import Namespaces
from workloads.backends.kubernetes.pod_fields import node_placement
from workloads.backends.kubernetes.refusals import refusal_from
from workloads.backends.kubernetes.reservations import Reservations, live_sharers, uses_reservation
from workloads.backends.kubernetes.service_accounts import ServiceAccounts
from workloads.backends.kubernetes.shared_claims import SharedClaims
from workloads.backends.kubernetes.short_names import with_full_names
from workloads.backends.kubernetes.viewers import Viewers
from workloads.backends.kubernetes.volumes import KubernetesVolumes
from workloads.backends.kubernetes.watch import Watch
from workloads.backends.pip_setup import exec_wrapper
from workloads.backends.plans import READ_WRITE_ONCE, AttemptPlan
from workloads.backends.protocol import (
    BackendError,
    Denied,
    ExecSession,
    FailureReason,
    LogSlice,
    Observation,
    QuotaFull,
    Rejected,
    WatchListener,
    WorkerStatus,
)

_SIDECAR_GRACE_SECONDS = 2
_SENDER_THREADS = 8  # how many of a gang's pods are sent their code at once
_MISSING_APIS = {
    "computedomains": "its pool's fabric needs NVIDIA's DRA driver, which the cluster lacks",
    "resourceclaimtemplates": "its pool's device_class needs DRA, which the cluster does not serve",
}


class KubernetesBackend:
    """Implements `Backend` and `RotatingLogs`."""

    def __init__(self, api: KubernetesApi, installation: str) -> None:
        self.api = api
        self.installation = installation
        self.namespaces = Namespaces(api, installation)
        self.admission = Admission(api, installation, self.namespaces)
        self.volumes = KubernetesVolumes(api, installation, self.namespaces)
        self.bound = BoundNamespaces(api, installation)
        self.service_accounts = ServiceAccounts(api, installation)
        self.viewers = Viewers(api, installation)
        self.reservations = Reservations(api, installation, self._review_refusal)
        self.shared_claims = SharedClaims(api, installation)

    def launch(self, plan: AttemptPlan) -> bool:
        try:
            return self._launch(plan)
        except ApiNotFound:
            if not plan.owns_namespace:
                raise Denied(f"the project's namespace, {plan.namespace}, does not exist") from None
            # Somebody has deleted the namespace since this process prepared it.
            self.namespaces.forget(plan.namespace)
            return self._launch(plan)
        except Denied as error:
            refusal = refusal_from(str(error), namespace=plan.namespace, subject="it")
            raise (refusal if isinstance(refusal, Rejected | QuotaFull) else error) from None

    def start_workers(self, plan: AttemptPlan) -> None:
        """Takes whichever of its three steps the pods are ready for. The caller repeats it until all have started."""
        pods = self._list_pods(plan)
        if pods and uses_reservation(pods[0]):
            self.reservations.hand_over(plan, pods[0])
        else:
            self._remove_gates(plan, pods)
        self._create_start_signal(plan, pods)
        waiting_pods = status.pods_awaiting_release(pods)
        if len(pods) >= len(plan.nodes) and waiting_pods:
            self._store_search_paths(plan, waiting_pods[0])
            with ThreadPoolExecutor(_SENDER_THREADS) as senders:
                list(senders.map(partial(self._release_pod, plan), waiting_pods))

    def observe(self, plan: AttemptPlan) -> Observation:
        # The Jobs are read before the pods, so that no Job can refer to a pod that the list does not have yet.
        job = self._find_job(plan)
        launcher_job = self._find_launcher_job(plan)
        pods = [with_full_names(self.api, pod) for pod in self._list_pods(plan)]
        observation = status.observe_job(job, pods, len(plan.nodes), self._list_events)
        observation = driver_paths.with_missing_shells(observation, pods)
        if pods and uses_reservation(pods[0]):
            observation = self.reservations.observe(pods[0], observation)
        if observation.absent:
            observation = replace(observation, absent=self._review_refusal(job, observation.absent))
        if plan.launcher and (observation.exists or launcher_job) and plan.workers not in observation.workers:
            launcher_status = status.status_without_pod(launcher_job, self._list_events)
            launcher_status = self._review_refusal(launcher_job, launcher_status)
            return replace(observation, workers={**observation.workers, plan.workers: launcher_status})
        return observation

    def read_log(self, plan: AttemptPlan, worker: int, cursor: str) -> Iterator[LogSlice]:
        return logs.read(self.api, self._find_pod(plan, worker), cursor)

    def follow_log(self, plan: AttemptPlan, worker: int, cursor: str) -> Generator[LogSlice, None, None]:
        return logs.follow(self.api, self._find_pod(plan, worker), cursor)

    def execute(self, plan: AttemptPlan, worker: int, argv: Sequence[str], *, tty: bool) -> ExecSession:
        pod = self._get_running_pod(plan, worker)
        if has_hook(status.main_command(pod)):
            argv = [*hook_wrapper(REPORTS_DIR), *argv]
        argv = [*exec_wrapper(status.main_command(pod), REPORTS_DIR), *argv]
        if driver_paths.is_wrapped(pod):
            argv = [*driver_paths.wrapper(plan, plan.program_of(worker)), *argv]
        return streams.PodExec(self.api, pod, MAIN_CONTAINER, argv, tty=tty)

    async def connect(self, plan: AttemptPlan, worker: int, port: int) -> socket.socket:
        pod = await asyncio.to_thread(self._get_running_pod, plan, worker)
        return await streams.forward_port(self.api, pod, port)

    def stop(self, plan: AttemptPlan) -> None:
        """Deleting a pod would delete its log. A pod whose deadline has passed gets the same signals, and stays."""
        pods = self._list_pods(plan)
        ended_pods = [pod for pod in pods if status.has_ended(pod) or status.has_outlived_its_work(pod)]
        live_pods = [pod for pod in pods if pod not in ended_pods and not status.is_being_deleted(pod)]
        pods_to_stop = [pod for pod in live_pods if not pod["spec"].get("activeDeadlineSeconds")]
        has_logs_to_keep = ended_pods or all(map(self._serves_log, pods_to_stop))
        if not pods or not has_logs_to_keep:
            self.remove(plan)
            return
        for pod in pods_to_stop:
            if not self._set_deadline(pod):
                self.api.delete(object_path("pods", pod), pod)

    def remove(self, plan: AttemptPlan) -> None:
        for job in self._find_job(plan), self._find_launcher_job(plan):
            if job:
                self.api.delete(object_path("jobs", job), job)
        # A Job that was deleted with kubectl may have orphaned its pods.
        for pod in self._list_pods(plan):
            if status.has_outlived_its_work(pod):
                # The pod's grace period is long enough to store files, and a sidecar would hold its GPUs for all of it.
                self.api.delete(object_path("pods", pod), pod, grace_seconds=_SIDECAR_GRACE_SECONDS)
            elif not status.is_being_deleted(pod):
                self.api.delete(object_path("pods", pod), pod)
            if uses_reservation(pod):
                self.reservations.release_if_lost(pod)

    def attempt_keys(self) -> set[str]:
        selector = f"{INSTALLATION_LABEL}={self.installation},{ATTEMPT_LABEL}"
        return {
            item["metadata"]["labels"][ATTEMPT_LABEL]
            for path in (ALL_JOBS_PATH, ALL_PODS_PATH)
            for item in self.api.iter_items(path, labelSelector=selector)
        }

    def release_gpu(self, namespace: str, key: str) -> bool:
        """After a restore, the portal may not know every sharer, so the cluster is asked too."""
        if not all(map(status.is_being_deleted, live_sharers(self.api, self.installation, namespace, key))):
            return False
        self.reservations.release(namespace, key)
        self.shared_claims.release(namespace, key)
        return True

    def shared_gpus(self) -> set[tuple[str, str]]:
        return self.reservations.keys() | self.shared_claims.keys()

    def watch(self, listener: WatchListener, stopping: threading.Event) -> None:
        Watch(self.api, self.installation, stopping).run(listener)

    def _launch(self, plan: AttemptPlan) -> bool:
        """The workers' Job owns every object that the pods need, so that none can be left behind."""
        has_network_policies = self._prepare_namespace(plan)
        if plan.owns_namespace and plan.inputs.service_account:
            self.service_accounts.ensure(plan.namespace, plan.inputs.service_account)
        # In a bound namespace, others could change the agent's ConfigMap, and nothing would clean it up.
        if plan.owns_namespace:
            plan = replace(plan, has_agent_config_map=self.namespaces.ensure_agent_config_map(plan.namespace))
        plan, manifest, launcher_manifest, reservation = self.admission.jobs_for(plan)
        if reservation:
            self.reservations.ensure(plan, reservation, manifest)
        elif plan.shared_gpu:
            self.shared_claims.ensure(plan)
        for volume in plan.inputs.volumes:
            self.volumes.share(volume, plan.namespace)
            if volume.access == READ_WRITE_ONCE:
                self.volumes.helper_pods.stop(volume, unless_on_node=plan.nodes[0])

        dependents = manifests.dependents(self.installation, plan, with_network_policy=has_network_policies)
        # Most pods need only the Secret of their variables, and a container waits for that by itself.
        needs_dependents_first = plan.is_gang or bool(plan.inputs.registry_logins) or gpu_claims.needs_template(plan)
        manifest["spec"]["suspend"] = needs_dependents_first and bool(dependents)
        created_job = self.api.create(collection_path("jobs", plan.namespace), manifest)
        job = created_job or self._find_job(plan)
        if not job:
            raise Rejected(f"a Job called {manifest['metadata']['name']} exists, and is not Turnwell's")
        is_suspended = job["spec"].get("suspend")
        if needs_dependents_first and not is_suspended:  # it has no dependents, or an earlier launch made them all
            return bool(created_job)

        if launcher_manifest:
            dependents.append(manifests.OwnedObject("jobs", launcher_manifest))
        for dependent in dependents:
            self._create_dependent(plan, job, dependent)
        if is_suspended:
            self.api.call("PATCH", object_path("jobs", job), {"spec": {"suspend": False}})
        return bool(created_job)

    def _create_dependent(self, plan: AttemptPlan, job: Json, dependent: manifests.OwnedObject) -> None:
        path = collection_path(dependent.resource, plan.namespace)
        try:
            self.api.create(path, manifests.owned_by(job, dependent.manifest))
        except ApiNotFound:
            if dependent.resource not in _MISSING_APIS:
                raise
            raise Denied(_MISSING_APIS[dependent.resource]) from None

    def _prepare_namespace(self, plan: AttemptPlan) -> bool:
        """Returns whether the namespace has Turnwell's NetworkPolicies."""
        if plan.owns_namespace:
            needs_policies = bool(plan.framework or plan.port) or not plan.opens_metadata
            level = plan.inputs.namespace_security
            return self.namespaces.prepare(plan.namespace, level, require_policies=needs_policies)
        # A namespace that an earlier release isolated has only the ingress policy.
        if plan.is_guarded and not plan.opens_metadata:
            self.bound.block_metadata_service(plan.namespace)
        return plan.is_guarded

    def _review_refusal(self, job: Json | None, absent: WorkerStatus) -> WorkerStatus:
        if job and absent.failure_reason is FailureReason.UNSTARTABLE:
            return self.admission.review_refusal(job, absent)
        return absent

    def _set_deadline(self, pod: Json) -> bool:
        """Returns whether the pod will be stopped. A quota on pods that have a deadline can refuse to give it one."""
        if not status.node_of(pod):  # no kubelet would enforce the deadline
            return False
        try:
            self._patch_pod_spec(pod, {"activeDeadlineSeconds": 1})
        except (Denied, Rejected):
            return False
        return True

    def _remove_gates(self, plan: AttemptPlan, pods: list[Json]) -> None:
        """Gives each gated pod its node. Pinned pods go first, or an unpinned one could take their room."""
        for pod in sorted(pods, key=lambda pod: plan.nodes[status.member_index(pod)] == NEW_NODE):
            if pod["spec"].get("schedulingGates"):
                other_gates = [gate for gate in pod["spec"]["schedulingGates"] if gate["name"] != GANG_GATE]
                placement = node_placement(plan.nodes[status.member_index(pod)], plan.hostnames, plan.closed_nodes)
                self._patch_pod_spec(pod, {**placement, "schedulingGates": other_gates})

    def _create_start_signal(self, plan: AttemptPlan, pods: list[Json]) -> None:
        """A gang that adds nodes mounts a ConfigMap, which is made only once every member has a node."""
        bound_members = {status.member_index(pod) for pod in pods if status.node_of(pod)}
        if plan.adds_nodes and plan.is_gang and len(bound_members) == len(plan.nodes):
            self._create_config_map(plan, {"metadata": {"name": job_name(self.installation, plan.key)}})

    def _store_search_paths(self, plan: AttemptPlan, pod: Json) -> None:
        """All workers have one image, so any one's report serves them all."""
        config_map = driver_paths.config_map(pod, job_name(self.installation, plan.key))
        if config_map:
            self._create_config_map(plan, config_map)

    def _create_config_map(self, plan: AttemptPlan, config_map: Json) -> None:
        job = self._find_job(plan)
        if job:
            self.api.create(collection_path("configmaps", plan.namespace), manifests.owned_by(job, config_map))

    def _release_pod(self, plan: AttemptPlan, pod: Json) -> None:
        """Sends the pod its code, and lets its waiting init container go on."""
        argv = ["sh", "-c", scripts.release_script(plan)]
        try:
            with closing(streams.PodExec(self.api, pod, PREPARE_CONTAINER, argv)) as session:
                if plan.code:
                    with suppress(BrokenPipeError), plan.code.open() as archive:
                        while data := archive.read(streams.CHUNK_SIZE):
                            session.send(data)
                session.end_input()
                list(session.output())
        except BackendError:
            # The exec also fails if an earlier call has just released the pod, and that is no error.
            current_pod = self._find_pod(plan, status.member_index(pod))
            if current_pod and status.pods_awaiting_release([current_pod]):
                raise

    def _find_job(self, plan: AttemptPlan) -> Json | None:
        return self._find_own_job(plan.namespace, job_name(self.installation, plan.key))

    def _find_launcher_job(self, plan: AttemptPlan) -> Json | None:
        return self._find_own_job(plan.namespace, launcher_name(self.installation, plan.key)) if plan.launcher else None

    def _find_own_job(self, namespace: str, name: str) -> Json | None:
        job = self.api.find(f"{collection_path('jobs', namespace)}/{name}")
        if job and job["metadata"].get("labels", {}).get(INSTALLATION_LABEL) == self.installation:
            return job
        return None

    def _list_pods(self, plan: AttemptPlan) -> list[Json]:
        selector = attempt_selector(self.installation, plan.key)
        return self.api.items(collection_path("pods", plan.namespace), labelSelector=selector)

    def _find_pod(self, plan: AttemptPlan, member: int) -> Json | None:
        return next((pod for pod in self._list_pods(plan) if status.member_index(pod) == member), None)

    def _get_running_pod(self, plan: AttemptPlan, member: int) -> Json:
        pod = self._find_pod(plan, member)
        if not pod or "running" not in status.container_state(pod):
            raise Denied("its container is not running")
        return pod

    def _list_events(self, subject: Json) -> list[Json]:
        return status.list_events(self.api, subject)

    def _serves_log(self, pod: Json) -> bool:
        if not status.has_started(status.container_state(pod)):
            return False
        query: Json = {"container": MAIN_CONTAINER, "limitBytes": 1}
        try:
            with self.api.open("GET", f"{object_path('pods', pod)}/log", None, query, timeout_seconds=5):
                return True
        except BackendError:
            return False

    def _patch_pod_spec(self, pod: Json, spec: Json) -> None:
        with suppress(ApiNotFound):
            self.api.call("PATCH", object_path("pods", pod), {"spec": spec})
