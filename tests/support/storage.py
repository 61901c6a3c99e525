"""What stores data in the tests: a stand-in for a cluster's provisioner, a real S3 server and a real Git server."""

import base64
import json
import os
import secrets
import subprocess
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import httpx

from tests.support.waiting import eventually, free_port, service
from workloads.backends.protocol import BackendError

REAL_NODES = {"key": "kubernetes.io/hostname", "operator": "In", "values": ["node-1", "node-2"]}


class Provisioner:
    """The test cluster has none. This one backs each claim of its class with a folder that both nodes share."""

    def __init__(self, cluster):
        self.cluster, self.api, self.name = cluster, cluster.api, f"shared-{secrets.token_hex(3)}"
        kind = {"metadata": {"name": self.name}, "provisioner": "test.example/folders", "allowVolumeExpansion": True}
        self.api.call("POST", "/apis/storage.k8s.io/v1/storageclasses", kind)
        self.closing = threading.Event()
        threading.Thread(target=self._serve, daemon=True).start()

    def claims(self):
        claims = self.api.items("/api/v1/persistentvolumeclaims")
        return [claim for claim in claims if claim["spec"].get("storageClassName") == self.name]

    def folder(self, claim):
        return self.cluster.folder / "shared" / claim["metadata"]["uid"]

    def _serve(self):
        while not self.closing.wait(1):
            with suppress(BackendError):
                for claim in (each for each in self.claims() if not each["spec"].get("volumeName")):
                    metadata, spec = claim["metadata"], claim["spec"]
                    self.folder(claim).mkdir(exist_ok=True)
                    self.folder(claim).chmod(0o777)
                    volume = {
                        "hostPath": {"path": f"/shared/{metadata['uid']}"},
                        "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [REAL_NODES]}]}},
                        "capacity": spec["resources"]["requests"],
                        "claimRef": {key: metadata[key] for key in ("name", "namespace", "uid")},
                        "persistentVolumeReclaimPolicy": "Delete",
                        **{key: spec[key] for key in ("accessModes", "storageClassName")},
                    }
                    owner = {"pv.kubernetes.io/provisioned-by": "test.example/folders"}
                    named = {"name": f"pvc-{metadata['uid']}", "annotations": owner}
                    self.api.create("/api/v1/persistentvolumes", {"metadata": named, "spec": volume})


@contextmanager
def s3_server(folder):
    keys = {"access_key_id": "test-id", "secret_access_key": secrets.token_hex(12)}
    login = {"accessKey": keys["access_key_id"], "secretKey": keys["secret_access_key"]}
    identity = {"name": "test", "credentials": [login], "actions": ["Admin", "Read", "Write", "List"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    ports = {
        f"{part}.port{grpc}": free_port() for part in ("master", "volume", "filer", "s3") for grpc in ("", ".grpc")
    }
    options = ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", f"-dir={folder}", "-s3", f"-s3.config={folder}/s3.json"]
    options += ["-master.telemetry=false", "-master.volumeSizeLimitMB=256", "-volume.max=200", "-s3.port.iceberg=0"]
    with (folder / "log").open("w") as log:
        command = [service("S3_SERVER"), "server", *options, *(f"-{name}={port}" for name, port in ports.items())]
        server = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
    endpoint = f"http://127.0.0.1:{ports['s3.port']}"

    def answers():
        assert server.poll() is None, (folder / "log").read_text()[:2000]
        with suppress(httpx.TransportError):
            return httpx.get(endpoint).status_code

    try:
        eventually(answers, 90, every=0.3)
        yield SimpleNamespace(endpoint=endpoint, keys=keys)
    finally:
        server.kill()
        server.wait()


@contextmanager
def git_server(folder, host="127.0.0.1"):
    """Serves one repository, with hello.txt, to the login reader:open-sesame."""
    (work := folder / "repository").mkdir(parents=True)
    (work / "hello.txt").write_text("from git\n")
    who = "-c", "user.name=Test", "-c", "user.email=test@test.example"
    for command in ("init", "-b", "main"), ("add", "."), (*who, "commit", "-m", "Test"):
        subprocess.run(["git", *command], cwd=work, check=True, capture_output=True)

    class Handler(BaseHTTPRequestHandler):
        def log_message(self, *args):
            pass

        def do_GET(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if self.headers.get("Authorization") != f"Basic {base64.b64encode(b'reader:open-sesame').decode()}":
                self.wfile.write(b"HTTP/1.0 401 No\r\nWWW-Authenticate: Basic realm=git\r\n\r\n")
                return
            path, _, query = self.path.partition("?")
            env = {"PATH_INFO": path, "QUERY_STRING": query, "REQUEST_METHOD": self.command, "PATH": os.environ["PATH"]}
            env |= {"GIT_PROJECT_ROOT": str(folder), "GIT_HTTP_EXPORT_ALL": "1"}
            env |= {"CONTENT_TYPE": self.headers.get("Content-Type", "")}
            answer = subprocess.run(["git", "http-backend"], env=env, input=body, capture_output=True).stdout
            self.wfile.write(b"HTTP/1.0 200 OK\r\n" + answer)

        do_POST = do_GET

    with ThreadingHTTPServer((host, 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://{host}:{server.server_port}/repository"
        server.shutdown()
