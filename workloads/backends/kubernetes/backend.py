import io
import threading
from collections.abc import Iterator
from contextlib import suppress

from quotas.scheduler.work import NEW_NODE
from workloads.backends.kubernetes import logs, manifests, status
from workloads.backends.kubernetes.api import Api, Clash, Json, Missing, NotYet
from workloads.backends.kubernetes.manifests import ATTEMPT, CONTAINER, INSTALLATION
from workloads.backends.kubernetes.watching import Watch
from workloads.backends.protocol import BackendError, Denied, Listener, LogSlice, Observation, Plan, Rejected


class KubernetesBackend:
    def __init__(self, api: Api, installation: str) -> None:
        self.api = api
        self.installation = installation

    def launch(self, plan: Plan) -> None:
        job = manifests.job(self.installation, plan)
        try:
            try:
                self.api.call("POST", self._jobs(plan), job)
            except Missing:
                self._make_namespace(plan)
                self.api.call("POST", self._jobs(plan), job)
        except Clash:
            if not self._job(plan):
                raise Rejected(f"a Job called {job['metadata']['name']} exists, and is not Turnwell's") from None

    def begin(self, plan: Plan) -> None:
        pods = self._pods(plan)
        # Pinned pods go first, or an unpinned one could take the room that is meant for them.
        for pod in sorted(pods, key=lambda pod: plan.nodes[status.index_of(pod)] == NEW_NODE):
            if pod["spec"].get("schedulingGates"):
                others = [gate for gate in pod["spec"]["schedulingGates"] if gate["name"] != manifests.GATE]
                self._patch(pod, {**manifests.placed_on(plan.nodes[status.index_of(pod)]), "schedulingGates": others})
        bound = {status.index_of(pod) for pod in pods if status.node_of(pod)}
        if plan.adds_nodes and len(bound) == len(plan.nodes) and (job := self._job(plan)):
            with suppress(Clash):
                self.api.call("POST", f"/api/v1/namespaces/{plan.namespace}/configmaps", manifests.start_signal(job))

    def observe(self, plan: Plan) -> Observation:
        # The Job comes first: then it cannot speak of a pod that the list does not have yet.
        job = self._job(plan)
        return status.observation(job, self._pods(plan), len(plan.nodes), self._events)

    def read_log(self, plan: Plan, worker: int, cursor: str) -> Iterator[LogSlice]:
        pod = next((pod for pod in self._pods(plan) if status.index_of(pod) == worker), None)
        if not pod or not status.container_state(pod).keys() & {"running", "terminated"}:
            return
        query = {"container": CONTAINER, "timestamps": "true", **logs.since_time(cursor)}
        with suppress(Missing, NotYet), self.api.open("GET", f"{_path(pod)}/log", None, query) as response:
            response.auto_close = False  # type: ignore[attr-defined]
            reader = io.BufferedReader(response, logs.SLICE)
            yield from logs.slices(iter(lambda: reader.readline(logs.SLICE), b""), cursor)

    def stop(self, plan: Plan) -> None:
        """A deleted pod takes its log with it. One whose deadline has passed gets the same signals, and stays."""
        pods = self._pods(plan)
        alive = [pod for pod in pods if not status.has_ended(pod) and not pod["metadata"].get("deletionTimestamp")]
        waiting = [pod for pod in alive if not pod["spec"].get("activeDeadlineSeconds")]
        if not any(map(status.has_ended, pods)) and (not pods or not all(map(self._serves_log, waiting))):
            self.remove(plan)
            return
        for pod in waiting:
            self._patch(pod, {"activeDeadlineSeconds": 1})

    def remove(self, plan: Plan) -> None:
        if job := self._job(plan):
            self._delete(f"{self._jobs(plan)}/{job['metadata']['name']}", job)
        # A Job that was deleted with kubectl may have orphaned its pods.
        for pod in self._pods(plan):
            if not pod["metadata"].get("deletionTimestamp"):
                self._delete(_path(pod), pod)

    def present(self) -> set[str]:
        selector = f"{INSTALLATION}={self.installation},{ATTEMPT}"
        return {
            item["metadata"]["labels"][ATTEMPT]
            for path in ("/apis/batch/v1/jobs", "/api/v1/pods")
            for page in self.api.pages(path, labelSelector=selector)
            for item in page.get("items") or []
        }

    def watch(self, listener: Listener, stopping: threading.Event) -> None:
        Watch(self.api, self.installation, stopping).run(listener)

    def _make_namespace(self, plan: Plan) -> None:
        if not plan.owns_namespace:
            raise Denied(f"the project's namespace, {plan.namespace}, does not exist")
        with suppress(Clash):
            self.api.call("POST", "/api/v1/namespaces", manifests.namespace(self.installation, plan.namespace))

    def _jobs(self, plan: Plan) -> str:
        return f"/apis/batch/v1/namespaces/{plan.namespace}/jobs"

    def _job(self, plan: Plan) -> Json | None:
        job = self.api.find(f"{self._jobs(plan)}/{manifests.job_name(self.installation, plan.key)}")
        return job if job and job["metadata"].get("labels", {}).get(INSTALLATION) == self.installation else None

    def _pods(self, plan: Plan) -> list[Json]:
        selector = f"{INSTALLATION}={self.installation},{ATTEMPT}={plan.key}"
        return self.api.items(f"/api/v1/namespaces/{plan.namespace}/pods", labelSelector=selector)

    def _events(self, subject: Json) -> list[Json]:
        metadata = subject["metadata"]
        path = f"/api/v1/namespaces/{metadata['namespace']}/events"
        return status.oldest_first(self.api.items(path, fieldSelector=f"involvedObject.uid={metadata['uid']}"))

    def _serves_log(self, pod: Json) -> bool:
        if "running" not in status.container_state(pod):
            return False
        try:
            with self.api.open("GET", f"{_path(pod)}/log", None, {"container": CONTAINER, "limitBytes": 1}, 5):
                return True
        except BackendError:
            return False

    def _patch(self, pod: Json, spec: Json) -> None:
        with suppress(Missing):
            self.api.call("PATCH", _path(pod), {"spec": spec})

    def _delete(self, path: str, item: Json) -> None:
        options = {"propagationPolicy": "Background", "preconditions": {"uid": item["metadata"]["uid"]}}
        with suppress(Missing, Clash):
            self.api.call("DELETE", path, options)


def _path(pod: Json) -> str:
    return f"/api/v1/namespaces/{pod['metadata']['namespace']}/pods/{pod['metadata']['name']}"
