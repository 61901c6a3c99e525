import asyncio
import socket
import threading
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import replace

from quotas.scheduler.work import NEW_NODE
from workloads.backends.kubernetes import logs, manifests, scripts, status, streams
from workloads.backends.kubernetes.adoption import BoundNamespaces
from workloads.backends.kubernetes.api import ApiNotFound, Json, KubernetesApi
from workloads.backends.kubernetes.names import (
    ATTEMPT_LABEL,
    GATE,
    INSTALLATION_LABEL,
    MAIN,
    PREPARE,
    collection,
    job_name,
    launcher_name,
    object_path,
)
from workloads.backends.kubernetes.namespaces import Namespaces
from workloads.backends.kubernetes.pods import placed_on
from workloads.backends.kubernetes.viewers import Viewers
from workloads.backends.kubernetes.volumes import KubernetesVolumes
from workloads.backends.kubernetes.watching import Watch
from workloads.backends.plans import READ_WRITE_ONCE, AttemptPlan
from workloads.backends.protocol import (
    BackendError,
    Denied,
    ExecSession,
    LogSlice,
    Observation,
    Rejected,
    WatchListener,
)

_SENDERS = 8  # how many of a gang's pods are sent their code at once


class KubernetesBackend:
    def __init__(self, api: KubernetesApi, installation: str) -> None:
        self.api = api
        self.installation = installation
        self.namespaces = Namespaces(api, installation)
        self.volumes = KubernetesVolumes(api, installation, self.namespaces)
        self.bound = BoundNamespaces(api, installation)
        self.viewers = Viewers(api, installation)

    def launch(self, plan: AttemptPlan) -> bool:
        try:
            return self._launch(plan)
        except ApiNotFound:
            if not plan.owns_namespace:
                raise Denied(f"the project's namespace, {plan.namespace}, does not exist") from None
            self.namespaces.forget(plan.namespace)
            return self._launch(plan)

    def start_workers(self, plan: AttemptPlan) -> None:
        pods = self._pods(plan)
        # Pinned pods go first, or an unpinned one could take the room that is meant for them.
        for pod in sorted(pods, key=lambda pod: plan.nodes[status.member_index(pod)] == NEW_NODE):
            if pod["spec"].get("schedulingGates"):
                others = [gate for gate in pod["spec"]["schedulingGates"] if gate["name"] != GATE]
                placement = placed_on(plan.nodes[status.member_index(pod)], plan.closed_nodes)
                self._patch(pod, {**placement, "schedulingGates": others})
        bound = {status.member_index(pod) for pod in pods if status.node_of(pod)}
        if plan.adds_nodes and plan.is_gang and len(bound) == len(plan.nodes) and (job := self._job(plan)):
            signal = manifests.owned_by(job, {"metadata": {"name": job["metadata"]["name"]}})
            self.api.create(collection("configmaps", plan.namespace), signal)
        if len(pods) >= len(plan.nodes) and (waiting := status.awaiting_go(pods)):
            with ThreadPoolExecutor(_SENDERS) as senders:
                list(senders.map(lambda pod: self._go(plan, pod), waiting))

    begin = start_workers  # MOVED

    def observe(self, plan: AttemptPlan) -> Observation:
        # The Jobs come first: then they cannot speak of a pod that the list does not have yet.
        job = self._job(plan)
        launcher = self._job(plan, launcher=True) if plan.launcher else None
        seen = status.observation(job, self._pods(plan), len(plan.nodes), self._events)
        if plan.launcher and (seen.exists or launcher) and plan.workers not in seen.workers:
            return replace(seen, workers={**seen.workers, plan.workers: status.without_pod(launcher, self._events)})
        return seen

    def read_log(self, plan: AttemptPlan, worker: int, cursor: str) -> Iterator[LogSlice]:
        return logs.read(self.api, self._pod(plan, worker), cursor)

    def follow_log(self, plan: AttemptPlan, worker: int, cursor: str) -> Generator[LogSlice, None, None]:
        return logs.follow(self.api, self._pod(plan, worker), cursor)

    def execute(self, plan: AttemptPlan, worker: int, argv: Sequence[str], *, tty: bool) -> ExecSession:
        return streams.Exec(self.api, self._running_pod(plan, worker), MAIN, argv, tty=tty)

    async def connect(self, plan: AttemptPlan, worker: int, port: int) -> socket.socket:
        return await streams.forward(self.api, await asyncio.to_thread(self._running_pod, plan, worker), port)

    def stop(self, plan: AttemptPlan) -> None:
        """A deleted pod takes its log with it. One whose deadline has passed gets the same signals, and stays."""
        pods = self._pods(plan)
        alive = [pod for pod in pods if not status.has_ended(pod) and not pod["metadata"].get("deletionTimestamp")]
        waiting = [pod for pod in alive if not pod["spec"].get("activeDeadlineSeconds")]
        if not any(map(status.has_ended, pods)) and (not pods or not all(map(self._serves_log, waiting))):
            self.remove(plan)
            return
        for pod in waiting:
            if status.node_of(pod):
                self._patch(pod, {"activeDeadlineSeconds": 1})
            else:  # no kubelet would keep its deadline
                self.api.delete(object_path("pods", pod), pod)

    def remove(self, plan: AttemptPlan) -> None:
        for job in self._job(plan), plan.launcher and self._job(plan, launcher=True):
            if job:
                self.api.delete(object_path("jobs", job), job)
        # A Job that was deleted with kubectl may have orphaned its pods.
        for pod in self._pods(plan):
            if not pod["metadata"].get("deletionTimestamp"):
                self.api.delete(object_path("pods", pod), pod)

    def attempt_keys(self) -> set[str]:
        selector = f"{INSTALLATION_LABEL}={self.installation},{ATTEMPT_LABEL}"
        return {
            item["metadata"]["labels"][ATTEMPT_LABEL]
            for path in ("/apis/batch/v1/jobs", "/api/v1/pods")
            for page in self.api.pages(path, labelSelector=selector)
            for item in page.get("items") or []
        }

    present = attempt_keys  # MOVED

    def watch(self, listener: WatchListener, stopping: threading.Event) -> None:
        Watch(self.api, self.installation, stopping).run(listener)

    def _launch(self, plan: AttemptPlan) -> bool:
        """What its pods need is owned by the Job, so that it cannot be left behind."""
        is_guarded = self._guard_namespace(plan)
        # In a bound namespace others could change it, and it would be left behind.
        if plan.owns_namespace:
            plan = replace(plan, has_agent_config_map=self.namespaces.stock_agent(plan.namespace))
        for volume in plan.inputs.volumes:
            self.volumes.share(volume, plan.namespace)
            if volume.access == READ_WRITE_ONCE:
                self.volumes.helpers.stop(volume, unless_on=plan.nodes[0])
        companions = manifests.companions(self.installation, plan, with_policy=is_guarded)
        wanted = manifests.worker_job(self.installation, plan)
        # A container waits by itself for the Secret of its variables, which is all that most need.
        holds_back = plan.is_gang or bool(plan.inputs.registry_logins)
        wanted["spec"]["suspend"] = holds_back and bool(companions)
        new = self.api.create(collection("jobs", plan.namespace), wanted)
        if not (job := new or self._job(plan)):
            raise Rejected(f"a Job called {wanted['metadata']['name']} exists, and is not Turnwell's")
        if holds_back and not job["spec"].get("suspend"):
            return bool(new)
        if plan.launcher:
            companions.append(("jobs", manifests.launcher_job(self.installation, plan)))
        for kind, item in companions:
            self.api.create(collection(kind, plan.namespace), manifests.owned_by(job, item))
        if job["spec"].get("suspend"):
            self.api.call("PATCH", object_path("jobs", job), {"spec": {"suspend": False}})
        return bool(new)

    def _guard_namespace(self, plan: AttemptPlan) -> bool:
        """Returns whether the namespace has Turnwell's NetworkPolicies."""
        if plan.owns_namespace:
            needs_policies = bool(plan.framework or plan.port) or not plan.opens_metadata
            return self.namespaces.prepare(plan.namespace, plan.inputs.namespace_security, insist=needs_policies)
        if plan.is_guarded and not plan.opens_metadata:  # it may have been isolated before this policy existed
            self.bound.close_metadata_service(plan.namespace)
        return plan.is_guarded

    def _go(self, plan: AttemptPlan, pod: Json) -> None:
        try:
            with closing(streams.Exec(self.api, pod, PREPARE, ["sh", "-c", scripts.go(plan)])) as session:
                if plan.code:
                    with suppress(BrokenPipeError), plan.code.open() as archive:
                        while data := archive.read(streams.CHUNK):
                            session.send(data)
                session.end_input()
                list(session.output())
        except BackendError:
            fresh = self._pod(plan, status.member_index(pod))
            if fresh and status.awaiting_go([fresh]):  # or else an earlier call has just taken effect
                raise

    def _job(self, plan: AttemptPlan, *, launcher: bool = False) -> Json | None:
        name = (launcher_name if launcher else job_name)(self.installation, plan.key)
        job = self.api.find(f"{collection('jobs', plan.namespace)}/{name}")
        return job if job and job["metadata"].get("labels", {}).get(INSTALLATION_LABEL) == self.installation else None

    def _pods(self, plan: AttemptPlan) -> list[Json]:
        selector = f"{INSTALLATION_LABEL}={self.installation},{ATTEMPT_LABEL}={plan.key}"
        return self.api.items(collection("pods", plan.namespace), labelSelector=selector)

    def _pod(self, plan: AttemptPlan, worker: int) -> Json | None:
        return next((pod for pod in self._pods(plan) if status.member_index(pod) == worker), None)

    def _running_pod(self, plan: AttemptPlan, worker: int) -> Json:
        if (pod := self._pod(plan, worker)) and "running" in status.container_state(pod):
            return pod
        raise Denied("its container is not running")

    def _events(self, subject: Json) -> list[Json]:
        return status.events_of(self.api, subject)

    def _serves_log(self, pod: Json) -> bool:
        if not status.container_state(pod).keys() & {"running", "terminated"}:
            return False
        try:
            with self.api.open("GET", f"{object_path('pods', pod)}/log", None, {"container": MAIN, "limitBytes": 1}, 5):
                return True
        except BackendError:
            return False

    def _patch(self, pod: Json, spec: Json) -> None:
        with suppress(ApiNotFound):
            self.api.call("PATCH", object_path("pods", pod), {"spec": spec})
