"""The chart's variables and commands against real servers: a private CA, a proxy, and the trial's Redis."""

import json
import os
import ssl
import subprocess
import sys
import threading
from contextlib import ExitStack, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import redis

from tests.events.receivers import mail_server, tls_for
from tests.support.chart import FIRST_DAY, Container, Rendering
from tests.support.own_postgres import OwnPostgres
from tests.support.portals import ROOT
from tests.support.waiting import eventually, free_port, service

pytestmark = pytest.mark.helm

# Each as the portal calls it, under production's settings. It prints the error of those that fail.
CALLS = """
import json, sys
import boto3, django, httpx, psycopg, requests
from botocore.config import Config
django.setup()
from django.conf import settings
from django.core.mail import send_mail
from portal.celery import app

url = sys.argv[1]
once = Config(retries={"total_max_attempts": 1})
s3 = boto3.client("s3", "none", endpoint_url=url, aws_access_key_id="a", aws_secret_access_key="b", config=once)
calls = {
    "httpx": lambda: httpx.get(url),
    "requests": lambda: requests.get(url),
    "boto3": lambda: s3.head_bucket(Bucket="any"),
    "smtp": lambda: send_mail("Hello", "Hello", None, ["somebody@test.example"]),
    "psycopg": lambda: psycopg.connect(sys.argv[2]).close(),
    "redis": lambda: app.connection().connect(),
}
failures = {}
for name, call in calls.items():
    try:
        call()
    except Exception as error:
        failures[name] = str(error)
print(json.dumps(failures))
"""


class Answering(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Length: 2\r\n\r\n{}")

    do_HEAD = do_CONNECT = do_GET


@contextmanager
def web_server(host="127.0.0.1", tls=None):
    with ThreadingHTTPServer((host, 0), Answering) as server:
        server.asked, server.socket = [], tls.wrap_socket(server.socket, server_side=True) if tls else server.socket
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@contextmanager
def running(command, folder):
    program = Path(service("TOOLS"), command[0])
    with subprocess.Popen([program, *map(str, command[1:])], cwd=folder, stdout=subprocess.DEVNULL) as process:
        try:
            yield
        finally:
            process.kill()


def python(script, *arguments, variables):
    variables |= {"DJANGO_SETTINGS_MODULE": "portal.settings.production"}
    command = [sys.executable, "-c", script, *map(str, arguments)]
    done = subprocess.run(command, env=variables, cwd=ROOT, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_every_client_trusts_a_private_ca_beside_the_systems_and_none_does_without_it(tmp_path):
    tls, redis_port = tls_for("localhost", tmp_path), free_port()
    certificate = Path(tls.path).read_text().partition("-----BEGIN PRIVATE KEY")[0]
    with ExitStack() as stack:
        web = stack.enter_context(web_server(tls=tls.server))
        box = stack.enter_context(mail_server(ssl_context=tls.server))
        postgres = stack.enter_context(OwnPostgres())
        turn_on_tls(postgres, tls.path)
        options = "--bind", "127.0.0.1", "--port", 0, "--tls-port", redis_port, "--tls-auth-clients", "no"
        files = "--tls-cert-file", tls.path, "--tls-key-file", tls.path
        stack.enter_context(running(["redis-server", *options, *files], tmp_path))
        database = postgres.url.replace("127.0.0.1", "localhost")
        values = FIRST_DAY | {
            "postgres": {"url": database, "verifyTls": True},
            "redis": {"url": f"rediss://localhost:{redis_port}/0"},
            "smtp": {"url": f"smtps://localhost:{box.port}", "from": "turnwell@test.example"},
        }

        def failures(chart):
            variables = Container(chart, "worker", "worker", tmp_path).variables
            return json.loads(python(CALLS, f"https://localhost:{web.server_port}", database, variables=variables))

        refused = failures(Rendering(values))
        assert ["certificate verify failed" in error for error in refused.values()] == [True] * 6, refused

        chart = Rendering(values | {"privateCA": {"certificates": certificate}})
        assert chart.pod("worker")["initContainers"][0]["name"] == "trust"  # the migration needs it too
        subprocess.run(Container(chart, "worker", "trust", tmp_path).command, check=True)
        assert failures(chart) == {}

    def count(path):
        return ssl.create_default_context(cafile=path).cert_store_stats()["x509"]

    bundle = Container(chart, "worker", "worker", tmp_path).variables["SSL_CERT_FILE"]
    assert count(bundle) == count("/etc/ssl/certs/ca-certificates.crt") + 1


def turn_on_tls(postgres, pem):
    with postgres.connect() as connection:
        folder = Path(connection.execute("SHOW data_directory").fetchone()[0])
        for name in "server.crt", "server.key":
            (folder / name).write_text(Path(pem).read_text())
            (folder / name).chmod(0o600)
            os.chown(folder / name, folder.stat().st_uid, -1)
        connection.execute("ALTER SYSTEM SET ssl = on")
        connection.execute("SELECT pg_reload_conf()")
        eventually(lambda: connection.execute("SHOW ssl").fetchone()[0] == "on")


PROXIED = """
import sys
import httpx, requests
from urllib.request import proxy_bypass
from workloads.backends.kubernetes.api import KubernetesApi

httpx.get("http://outside.invalid/httpx")
requests.get("http://outside.invalid/requests")
KubernetesApi(sys.argv[1]).call("GET", "/version")
print(*(host for host in sys.argv[2:] if not proxy_bypass(host)))
"""


def test_calls_go_through_the_proxy_but_for_the_api_server_and_the_cluster(tmp_path):
    with web_server() as proxy, web_server("127.0.0.2") as api_server:
        given = {"url": f"http://127.0.0.1:{proxy.server_port}", "noProxy": [".inner.invalid"]}
        chart = Rendering(FIRST_DAY | {"proxy": given})
        variables = Container(chart, "worker", "worker", tmp_path, KUBERNETES_SERVICE_HOST="127.0.0.2").variables
        config = {
            "current-context": "own",
            "contexts": [{"name": "own", "context": {"cluster": "own"}}],
            "clusters": [{"name": "own", "cluster": {"server": f"http://127.0.0.2:{api_server.server_port}"}}],
        }
        (kubeconfig := tmp_path / "kubeconfig").write_text(json.dumps(config))
        hosts = "prometheus.monitoring.svc", "s3.objects.svc.cluster.local", "sso.inner.invalid", "outside.invalid"
        assert python(PROXIED, kubeconfig, *hosts, variables=variables) == "outside.invalid\n"
    assert proxy.asked == ["http://outside.invalid/httpx", "http://outside.invalid/requests"]
    assert api_server.asked == ["/version"]
    assert variables["HTTPS_PROXY"] == given["url"]


def test_the_trials_redis_takes_only_the_password_that_the_portal_is_given(tmp_path):
    chart, port = Rendering(FIRST_DAY), free_port()
    container = Container(chart, "redis", "redis", tmp_path, {6379: port})
    url = Container(chart, "web", "web", tmp_path).variables["TURNWELL_REDIS_URL"]
    program, *arguments = container.spec["readinessProbe"]["exec"]["command"]
    probe = [Path(service("TOOLS"), program), *(each.replace("6379", str(port)) for each in arguments)]

    def is_ready(variables):
        return subprocess.run(probe, env=variables, capture_output=True).returncode == 0

    with running([*container.command, "--bind", "127.0.0.1"], tmp_path):
        eventually(lambda: is_ready(container.variables))
        assert not is_ready({})
        assert redis.from_url(url.replace("turnwell-redis:6379", f"127.0.0.1:{port}")).ping()
        with pytest.raises(redis.AuthenticationError):
            redis.Redis("127.0.0.1", port).ping()
