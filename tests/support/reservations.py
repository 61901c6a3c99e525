"""Plays the kubelet and the device plugin for reservation pods on pretend nodes."""

from tests.support.cluster import IMAGE, stamp
from tests.support.waiting import eventually
from workloads.backends.kubernetes import names
from workloads.backends.kubernetes.status import has_ended, is_being_deleted, node_of
from workloads.lifecycle.dispatch import installation_key


class ReservationPods:
    def __init__(self, pretend, workers):
        self.pretend = pretend
        self.api = pretend.api
        self.workers = workers
        self.selector = f"{names.INSTALLATION_LABEL}={installation_key()},!{names.WORKLOAD_LABEL}"

    def jobs(self):
        return self.api.items(names.ALL_JOBS_PATH, labelSelector=self.selector)

    def pods(self):
        return self.api.items(names.ALL_PODS_PATH, labelSelector=self.selector)

    def live(self):
        return [pod for pod in self.pods() if not is_being_deleted(pod) and not has_ended(pod)]

    def bound(self):
        """Waits for a reservation pod that has its node, and has not started."""

        def look():
            self.workers.look_at_everything()
            return next(filter(_is_due, self.live()), None)

        return eventually(look, 60)

    def report(self, pod, message, exit_code=0):
        container = {"image": IMAGE, "imageID": "", "ready": False, "restartCount": 0}
        reported = {"terminated": {"exitCode": exit_code, "message": message}}
        state = {"waiting": {"reason": "PodInitializing"}} if exit_code else {"running": {"startedAt": stamp()}}
        status = {
            "phase": "Failed" if exit_code else "Running",
            "initContainerStatuses": [container | {"name": names.REPORT_GPU_CONTAINER, "state": reported}],
            "containerStatuses": [container | {"name": names.MAIN_CONTAINER, "state": state}],
        }
        self.api.call("PATCH", f"{names.object_path('pods', pod)}/status", {"status": status})

    def sharer_pods(self, *keys):
        """Starts every reservation pod, until each workload's pod has its node. Returns those pods."""

        def look():
            self.workers.look_at_everything()
            for pod in filter(_is_due, self.live()):
                self.report(pod, f"GPU-{pod['metadata']['uid']}")
            pods = [pod for key in keys for pod in self.pretend.cluster.pods(key) if _is_due(pod)]
            return len(pods) == len(keys) and pods

        return eventually(look, 60)

    def run(self, *keys):
        pods = self.sharer_pods(*keys)
        for pod in pods:
            self.pretend.run(pod)
        for key in keys:
            self.workers.until(key, "running")
        return pods

    def let_go(self):
        for pod in filter(is_being_deleted, self.pods()):
            self.pretend.let_go(pod)


def gpu_of(sharer_pod):
    return sharer_pod["metadata"]["annotations"][names.GPU_ANNOTATION]


def _is_due(pod):
    is_placeholder = pod["metadata"]["labels"]["job-name"].endswith(names.PLACEHOLDER_SUFFIX)
    return node_of(pod) and pod["status"]["phase"] == "Pending" and not is_being_deleted(pod) and not is_placeholder
