"""The test cluster, from its administrator's side."""

import json
import secrets
import subprocess
import threading
from datetime import UTC, datetime
from pathlib import Path

from tests.support.waiting import eventually
from workloads.backends.kubernetes.api import Api

IMAGE = "test.local/worker:1"
GPU = "nvidia.com/gpu"


def stamp():
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


class Cluster:
    def __init__(self, kubeconfig):
        self.kubeconfig = kubeconfig
        self.folder = Path(kubeconfig).parent
        self.api = Api(kubeconfig)

    def kubectl(self, *arguments):
        program = self.folder.parent / "tools" / "bin" / "kubectl"
        done = subprocess.run([program, "--kubeconfig", self.kubeconfig, *arguments], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def jobs(self, workload):
        return self.api.items("/apis/batch/v1/jobs", labelSelector=f"turnwell/workload={workload}")

    def pods(self, workload):
        return self.api.items("/api/v1/pods", labelSelector=f"turnwell/workload={workload}")

    def delete_job(self, workload, *options):
        [job] = self.jobs(workload)
        self.kubectl("delete", "job", job["metadata"]["name"], "-n", job["metadata"]["namespace"], *options)

    def clear(self, installation):
        self.kubectl("delete", "namespace", "-l", f"turnwell/installation={installation}", "--wait=false")

    def portal_kubeconfig(self, path):
        """Credentials with exactly the permissions that the docs tell people to grant."""
        self.kubectl("apply", "-f", Path(__file__).parents[2] / "deploy" / "rbac.yaml")
        config = json.loads(self.kubectl("config", "view", "--raw", "-o", "json"))
        token = self.kubectl("create", "token", "turnwell", "-n", "turnwell", "--duration=2h").strip()
        config["users"][0]["user"] = {"token": token}
        path.write_text(json.dumps(config))
        return str(path)


class PretendNodes:
    """Node objects with no kubelet, in the real control plane. The test writes what a kubelet would."""

    def __init__(self, cluster):
        self.cluster, self.api = cluster, cluster.api
        self.selector = {"test/pool": secrets.token_hex(4)}
        self.names, self.silent = [], set()
        self.closing = threading.Event()
        self.beating = threading.Thread(target=self._keep_alive, daemon=True)
        self.beating.start()

    def add(self, taints=(), labels=None, **allocatable):
        name = f"pretend-{self.selector['test/pool']}-{len(self.names) + 1}"
        offered = {"cpu": "96", "memory": "768Gi", GPU: "8", "pods": "110", **allocatable}
        node = {
            "metadata": {"name": name, "labels": self.selector | (labels or {})},
            "spec": {"taints": list(taints)},
            "status": {"capacity": offered, "allocatable": offered},
        }
        self.api.call("POST", "/api/v1/nodes", node)
        self.names.append(name)
        self.set_ready(name, True)
        eventually(lambda: len(self.api.call("GET", f"/api/v1/nodes/{name}")["spec"].get("taints", [])) == len(taints))
        return name

    def set_ready(self, name, ready):
        (self.silent.discard if ready else self.silent.add)(name)
        condition = {"type": "Ready", "status": "True" if ready else "Unknown", "lastHeartbeatTime": stamp()}
        self.api.call("PATCH", f"/api/v1/nodes/{name}/status", {"status": {"conditions": [condition]}})

    def bound_pod(self, workload):
        def look():
            pods = [pod for pod in self.cluster.pods(workload) if not pod["metadata"].get("deletionTimestamp")]
            return next((pod for pod in pods if pod["spec"].get("nodeName")), None)

        return eventually(look, 60)

    def report(self, pod, phase, state, **status):
        container = {"name": "main", "image": IMAGE, "imageID": "", "ready": False, "restartCount": 0, "state": state}
        body = {"status": {"phase": phase, "containerStatuses": [container], **status}}
        self.api.call("PATCH", f"{self._path(pod)}/status", body)

    def run(self, pod):
        self.report(pod, "Running", {"running": {"startedAt": stamp()}})

    def end(self, pod, exit_code, reason):
        terminated = {"exitCode": exit_code, "reason": reason, "startedAt": stamp(), "finishedAt": stamp()}
        self.report(pod, "Failed" if exit_code else "Succeeded", {"terminated": terminated})

    def let_go(self, pod):
        """What a kubelet does once a deleted pod's containers have stopped."""
        self.api.call("DELETE", self._path(pod), {"gracePeriodSeconds": 0})

    def close(self):
        self.closing.set()
        self.beating.join()
        for name in self.names:
            self.cluster.kubectl("delete", "node", name, "--ignore-not-found", "--wait=false")

    def _path(self, pod):
        return f"/api/v1/namespaces/{pod['metadata']['namespace']}/pods/{pod['metadata']['name']}"

    def _keep_alive(self):
        while not self.closing.wait(10):
            for name in set(self.names) - self.silent:
                self.set_ready(name, True)
