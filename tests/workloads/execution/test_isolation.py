"""Where a workload's traffic may go. The metadata service is only ever named in a manifest here, and never called."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from ipaddress import ip_address, ip_network

import pytest

from quotas.scheduler.resources import Resources
from tests.support.cast import python
from workloads.backends.kubernetes import manifests
from workloads.backends.kubernetes.metadata_service import metadata_policy
from workloads.backends.plans import AttemptPlan, LaunchInputs, Program
from workloads.execution.no_proxy import with_direct_calls
from workloads.lifecycle.dispatch import plan_of
from workloads.models import Attempt


def allows(policy, address, port, protocol="TCP"):
    """Reads the manifest as Kubernetes specifies."""

    def holds(block):
        inside = [ip_address(address) in ip_network(each) for each in (block["cidr"], *block["except"])]
        return inside[0] and not any(inside[1:])

    def takes(rule):
        first = rule.get("port", port)
        return rule["protocol"] == protocol and first <= port <= rule.get("endPort", first)

    return any(
        ("to" not in rule or any(holds(peer["ipBlock"]) for peer in rule["to"] if "ipBlock" in peer))
        and ("ports" not in rule or any(map(takes, rule["ports"])))
        for rule in policy["spec"]["egress"]
    )


def test_the_metadata_service_is_closed_unless_the_pool_opens_it_and_dns_stays_open(cast, workers):
    policy = metadata_policy("own")
    for address in "169.254.169.254", "fd00:ec2::254", "fd20:ce::254":
        assert not allows(policy, address, 80)
        assert allows(policy, address, 53)
        assert allows(policy, address, 53, "UDP")
    assert all(allows(policy, address, 80) for address in ("192.0.2.1", "10.0.0.1", "169.254.170.23", "2001:db8::1"))

    def is_selected():
        labels = manifests.worker_job("own", plan_of(Attempt.objects.get()))["spec"]["template"]["metadata"]["labels"]
        return policy["spec"]["podSelector"]["matchLabels"].items() <= labels.items()

    cast.owner.submit()
    workers.schedule()
    assert is_selected()
    cast.admin.apply(pools=[{"name": "h100", "instance_metadata": "open"}])
    assert not is_selected()


@pytest.mark.parametrize(
    ("given", "secret", "plain_lists", "secret_lists"),
    [
        ({}, {}, [], []),
        ({"http_proxy": "p"}, {}, ["portal"] * 2, []),
        ({"HTTPS_PROXY": "p", "NO_PROXY": "a"}, {}, ["a,portal"] * 2, []),
        ({"ALL_PROXY": "p", "no_proxy": "*"}, {}, ["*"] * 2, []),
        ({}, {"https_proxy": "p", "no_proxy": "hidden"}, [], ["hidden,portal"] * 2),
    ],
)
def test_the_portal_is_added_to_the_hosts_that_need_no_proxy(given, secret, plain_lists, secret_lists):
    def lists(env):
        return [value for name, value in env.items() if name.lower() == "no_proxy"]

    size = Resources(0, 1, 1)
    launcher = Program(size, "", (), (), given)
    plan = AttemptPlan(
        "a", "w", "n", ("x", "y"), size, env=given, launcher=launcher, inputs=LaunchInputs(secret_env=secret)
    )
    plan = with_direct_calls(plan, "https://portal:8443")
    assert lists(plan.env) == lists(plan.launcher.env) == plain_lists
    assert lists(plan.inputs.secret_env) == secret_lists


@pytest.fixture
def listener():
    """Starts servers on loopback that note what they are asked."""
    servers = []

    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            self.server.paths.append(self.path)
            self.send_error(410)

        do_GET = do_POST = do_PUT = answer

        def log_message(self, *args):
            pass

    def start():
        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        server.paths = []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        servers.append(server)
        return server

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


@pytest.mark.slow
def test_neither_the_agent_nor_a_client_in_the_job_calls_the_portal_through_its_proxy(
    cast, workers, settings, listener
):
    portal = listener()
    proxy = listener()
    settings.CALLBACK_URL = portal.url
    program = """
import contextlib, os, requests, turnwell.sdk.connection
url = os.environ["MLFLOW_TRACKING_URI"]
requests.get(url + "/as-mlflow-does")
with contextlib.suppress(turnwell.errors.Refusal):
    turnwell.sdk.connection.Connection(url, "token").call("GET", "me/")
requests.get("http://elsewhere.invalid/")
open(os.environ["TURNWELL_METRICS_FILE"], "w").write('{"loss": 1}\\n')
"""
    env = dict.fromkeys(["http_proxy", "HTTP_PROXY", "all_proxy"], proxy.url)
    key = cast.owner.submit(command=python(program), env=env)
    workers.until(key, reason="exit code 0")
    assert proxy.paths == ["http://elsewhere.invalid/"]
    assert {"/as-mlflow-does", "/api/v1/me/"} <= set(portal.paths)
    assert any(path.startswith("/api/agent/") for path in portal.paths)
