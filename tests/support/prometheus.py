"""A real Prometheus that scrapes a made-up DCGM exporter."""

import json
import subprocess
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx

from tests.support.waiting import eventually, free_port, service


@contextmanager
def serving(answer):
    """On loopback. `answer` takes a request's headers, and gives a status and a text."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, text = answer(self.headers)
            self.wfile.write(
                f"HTTP/1.0 {status} Said\r\nContent-Type: text/plain; version=0.0.4\r\n\r\n{text}".encode()
            )

        do_POST = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


def dcgm_lines(namespace, pod, values, metric="DCGM_FI_DEV_GPU_UTIL"):
    labels = f'modelName="NVIDIA H100",Hostname="node",container="main",namespace="{namespace}",pod="{pod}"'
    return [f'{metric}{{gpu="{n}",UUID="GPU-{pod}-{n}",{labels}}} {value}\n' for n, value in enumerate(values)]


@contextmanager
def prometheus(folder, plain, relabelled):
    """Of the two lists of lines, the second is scraped as the Prometheus Operator does: with the exporter's own pod."""
    with serving(lambda _: (200, "".join(plain))) as one, serving(lambda _: (200, "".join(relabelled))) as other:
        own = {"namespace": "gpu-operator", "pod": "dcgm-exporter-x"}
        targets = [{"targets": [one]}, {"targets": [other], "labels": own}]
        config = {
            "global": {"scrape_interval": "200ms"},
            "scrape_configs": [{"job_name": "dcgm", "static_configs": targets}],
        }
        (folder / "prometheus.yml").write_text(json.dumps(config))
        address = f"127.0.0.1:{free_port()}"
        with (folder / "prometheus.log").open("w") as log:
            server = subprocess.Popen(
                [service("PROMETHEUS"), f"--web.listen-address={address}"], cwd=folder, stderr=log
            )

        def is_ready():
            with suppress(httpx.TransportError):
                return httpx.get(f"http://{address}/-/ready").is_success

        try:
            eventually(is_ready, 90, every=0.2)
            yield f"http://{address}"
        finally:
            server.kill()
            server.wait()
