"""Production's processes through faults, on a PostgreSQL and a Redis of their own and the real API server."""

import itertools
import json
import os
import re
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from string import Template
from types import SimpleNamespace

import pytest

from core.tasks.enqueueing import RECONCILE_ATTEMPT, SCHEDULE
from portal.celery import app
from tests.support.cluster import GPU, PretendNodes
from tests.support.own_postgres import OwnPostgres
from tests.support.portals import Production
from tests.support.replicas import Replica
from tests.support.scraping import FILES, past_of, scraping
from tests.support.waiting import eventually

pytestmark = [pytest.mark.exhaustive, pytest.mark.postgres, pytest.mark.cluster]

PATIENCE = 3
TASK_FAILURES = "turnwell_task_failures_total"
ILLNESSES = {
    "None": ("", {}, None),
    "WebDown": ("turnwell_ready", {"process": "web"}, lambda _: 0),
    "WorkersDown": ("turnwell_ready", {"process": "worker"}, lambda _: 0),
    "SweepDown": ("turnwell_sweep_leader", {}, lambda _: 0),
    "DatabaseUnreachable": ("turnwell_database_up", {}, lambda _: 0),
    "ProcessStuck": ("turnwell_live", {"process": "watcher"}, lambda _: 0),
    "ChoreLate": ("turnwell_chore_success_timestamp_seconds", {"chore": "sweep_pools"}, lambda _: time.time() - 2400),
    "RequestsFailing": ("turnwell_requests_total", {"status": "503"}, lambda minute: minute),
    "TasksFailing": (TASK_FAILURES, {}, lambda minute: 4 * minute),
    "BrokerBacklog": ("turnwell_broker_messages", {}, lambda _: 2000),
    "JustABurst": ("turnwell_broker_messages", {}, lambda minute: 2000 * (minute > 9)),
    "MemoryHigh": ("process_resident_memory_bytes", {}, lambda _: 900 * 2**20),
    "ClusterUnreachable": ("turnwell_cluster_up", {}, lambda _: 0),
    "LaunchesStalled": ("turnwell_unlaunched_oldest_seconds", {}, lambda minute: 60 * minute),
    "NodesNotReady": ("turnwell_nodes", {"condition": "not_ready"}, lambda _: 1),
    "JustCordoned": ("turnwell_nodes", {"condition": "cordoned"}, lambda _: 1),
    "PoolShort": ("turnwell_pool_short", {}, lambda _: 1),
    "GuaranteeUnkept": ("turnwell_guarantees_unkept", {"cause": "hold"}, lambda _: 2),
    "LongWait": ("turnwell_queue_oldest_seconds", {}, lambda _: 90_000),
    "JustBusy": ("turnwell_queue_oldest_seconds", {}, lambda _: 7200),
    "ApprovalsWaiting": ("turnwell_approval_oldest_seconds", {}, lambda _: 90_000),
    "WebhooksLate": ("turnwell_webhook_overdue_seconds", {}, lambda _: 1000),
    "WebhooksFailing": ("turnwell_webhooks_failing", {}, lambda _: 1),
}
_ROW_IDS = itertools.count(1)


@pytest.fixture(scope="module")
def site(cluster, portal_kubeconfig, tmp_path_factory):
    folder = tmp_path_factory.mktemp("processes")
    with OwnPostgres() as postgres, ExitStack() as endings:
        portal = endings.enter_context(Production(folder, postgres.url, portal_kubeconfig))
        portal.environment |= {"TURNWELL_LOG_FORMAT": "json", "TURNWELL_LOG_LEVEL": "info"}
        portal.run("migrate")
        endings.callback(cluster.clear, portal.installation())
        endings.callback((pretend := PretendNodes(cluster)).close)
        add_node(pretend)
        started = []

        def spawn(*arguments):
            started.append(replica := Replica(portal, *arguments, "--stuck-after", PATIENCE))
            endings.callback(replica.end)
            return replica

        site = SimpleNamespace(portal=portal, postgres=postgres, redis=portal.redis, cluster=cluster, spawn=spawn)
        site.web, site.worker = spawn("serve", "--port", portal.port), spawn("worker", "--threads", 2)
        site.watchers = [spawn("watch", "--no-sweep"), spawn("watch", "--no-sweep")]
        site.sweeps = [spawn("sweep"), spawn("sweep")]
        for replica in started:
            replica.until("/readyz")
        site.admin = portal.sign_in("admin@test.example", "--administrator")
        quota = {"h100": {"guaranteed": 64}}
        site.admin.apply(
            pools=[{"name": "h100", "selector": pretend.selector}],
            departments=[{"name": "research", "quota": quota}],
            projects=[{"name": "llm", "department": "research", "quota": quota, "approval": {"above_gpus": 1}}],
        )
        site.member = site.admin.service_account("researcher", project="llm")
        eventually(lambda: site.admin.get("usage/")["results"][0]["capacity"] == 64)
        yield site
        assert [replica.output for replica in started if "raceback" in replica.output] == []


def add_node(pretend):
    """Ready also where no controller would take its first taint off."""
    name, offered = f"pretend-{pretend.selector['test/pool']}", {"cpu": "960", "memory": "7680Gi", GPU: "64"}
    node = {"metadata": {"name": name, "labels": pretend.selector}, "status": {"capacity": offered | {"pods": "110"}}}
    pretend.api.call("POST", "/api/v1/nodes", node)
    pretend.names.append(name)
    pretend.set_ready(name, True)
    pretend.api.call("PATCH", f"/api/v1/nodes/{name}", {"spec": {"taints": None}})


def everybody(site):
    return [site.web, site.worker, *site.watchers, *site.sweeps]


def submit(site, gpus=1):
    return site.member.submit(gpus, image="any")


def has_a_job(site, key):
    return len(eventually(lambda: site.cluster.jobs(key), 90, every=0.2)) == 1


def leader_of(replicas, metric):
    def look():
        leaders = [each for each in replicas if each.value(metric)]
        return len(leaders) == 1 and leaders[0]

    return eventually(look, 60, every=0.1)


def stay_alive(replicas, seconds=PATIENCE + 1):
    until = time.monotonic() + seconds
    while time.monotonic() < until:
        assert [each.get("/livez").text for each in replicas] == ["ok\n"] * len(replicas)
        time.sleep(0.5)


@contextmanager
def locked(site, table):
    with site.postgres.connect() as connection, connection.transaction():
        connection.execute(f"LOCK TABLE {table}")
        yield


def cut_waiting_connections(site):
    with site.postgres.connect() as connection:
        connection.execute("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE wait_event_type = 'Lock'")


def send_wake_ups(site, count, task=RECONCILE_ATTEMPT):
    """Each is for another row that does not exist, since a duplicate would wait for nothing."""
    with app.connection_for_write(site.redis.url) as broker:
        for _ in range(count):
            app.send_task(task, args=[-next(_ROW_IDS)], connection=broker)


def lines_of(replica):
    return [json.loads(line) for line in replica.output.splitlines()]


@pytest.fixture(scope="module")
def prometheus(site):
    """With some of everything that is measured."""
    assert has_a_job(site, submit(site))
    sweep = leader_of(site.sweeps, "turnwell_sweep_leader")
    with locked(site, "quotas_pool"):  # a request and a task that lose their connections
        with ThreadPoolExecutor() as callers:
            call = callers.submit(site.admin.call, "GET", "pools/")
            send_wake_ups(site, 1, SCHEDULE)
            eventually(lambda: cut_waiting_connections(site) or (call.done() and site.worker.value(TASK_FAILURES)))
        assert call.result().status_code == 503
    eventually(lambda: sweep.value("turnwell_project_used", project="llm", pool="h100"), 90, every=0.5)
    end = int(time.time()) - 1800
    unkept = "turnwell_guarantees_unkept", {"pool": "h100", "cause": "hold"}
    past = past_of(everybody(site), ILLNESSES, end, absent_when_well=[unkept])
    with scraping(site.portal.folder, everybody(site), past) as server:
        server.end_of_past = end
        yield server


@pytest.mark.prometheus
def test_prometheus_has_the_site_once_and_a_healthy_portal_sets_off_no_alert(prometheus):
    assert [each["value"][1] for each in prometheus.query('turnwell_pool_capacity{namespace="live"}')] == ["64"]
    assert len(prometheus.query('process_resident_memory_bytes{namespace="live"}')) == 6
    eventually(lambda: {(rule["health"], rule["state"]) for rule in prometheus.rules()} == {("ok", "inactive")})


@pytest.mark.prometheus
def test_each_alert_goes_off_for_its_own_illness_and_no_other(prometheus):
    rules = {rule["name"]: rule for rule in prometheus.rules()}
    assert all(rule["annotations"].keys() == {"summary", "description"} for rule in rules.values())
    assert prometheus.query(rules["TurnwellAbsent"]["query"], time=prometheus.end_of_past + 600)
    found = {
        name: {each["metric"].get("namespace") for each in prometheus.query(rule["query"], time=prometheus.end_of_past)}
        for name, rule in rules.items()
    }
    assert found == {name: set() if name == "TurnwellAbsent" else {name.removeprefix("Turnwell")} for name in rules}


@pytest.mark.prometheus
def test_every_query_of_the_dashboard_finds_something(prometheus):
    dashboard = json.loads((FILES / "dashboard.json").read_text())
    queries = [target["expr"] for panel in dashboard["panels"] for target in panel.get("targets", ())]
    queries += [
        re.fullmatch(r"label_values\((.*), \w+\)", each["query"])[1] for each in dashboard["templating"]["list"][1:]
    ]
    values = {"namespace": "live", "pool": ".*", "__rate_interval": "1m"}
    typed = [Template(query).substitute(values).removesuffix(" > 0") for query in queries]
    assert typed
    assert [query for query in typed if not prometheus.query(query)] == []


def test_one_id_is_in_the_reply_the_audit_log_and_the_lines_of_a_request(site):
    body = {"project": "llm", "image": "any", "resources": {"gpus": 1}}
    reply = site.member.call("POST", "workloads/?secret=hunter2", body, {"X-Request-ID": "forged" * 100})
    request, key = reply.headers["X-Request-ID"], reply.json()["id"]
    with site.postgres.connect() as connection:
        rows = connection.execute("SELECT action FROM tenants_auditentry WHERE request_id = %s", [request]).fetchall()
    assert rows == [("workload.submit",)]
    moved, answered = [line for line in lines_of(site.web) if line.get("request") == request]
    assert (moved["workload"], moved["state"]) == (key, "queued")
    assert (answered["method"], answered["route"], answered["status"]) == ("POST", "/api/v1/workloads/", 201)
    eventually(lambda: [line["state"] for line in lines_of(site.worker) if line.get("workload") == key] == ["starting"])
    for text in site.web.output, site.web.get("/metrics").text:
        assert not any(word in text for word in ("hunter2", "forged", "code=", site.member.token, "admin@"))


def test_w2_five_queued_approvals_get_their_jobs_after_redis_is_restarted_empty(site):
    keys = [submit(site, 2) for _ in range(5)]
    site.worker.process.send_signal(signal.SIGSTOP)
    try:
        eventually(lambda: site.redis.client.info("clients")["blocked_clients"] == 0)
        for key in keys:
            site.admin.act("approve", key)
        assert site.redis.waiting()
        site.redis.stop()
    finally:
        site.worker.process.send_signal(signal.SIGCONT)
    site.worker.until("/readyz", 503, "The broker cannot be reached.")
    stay_alive(everybody(site))
    assert [site.admin.workload(key)["state"] for key in keys] == ["queued"] * 5

    site.redis.start()
    assert all(has_a_job(site, key) for key in keys)
    assert [len(site.admin.workload(key)["attempts"]) for key in keys] == [1] * 5
    site.worker.until("/readyz")


def test_w2_a_worker_that_is_up_and_consumes_nothing_fails_its_check(site):
    site.redis.client.execute_command("ACL", "SETUSER", "default", "-brpop")
    try:
        site.worker.until("/livez", 503, "No progress from the worker.")
        assert site.worker.value("turnwell_live") == 0
    finally:
        site.redis.client.execute_command("ACL", "SETUSER", "default", "+brpop")
    site.worker.until("/livez")
    assert has_a_job(site, submit(site))


def test_every_process_rides_out_a_crash_of_postgresql(site):
    site.postgres.stop("immediate")
    try:
        for replica in everybody(site):
            replica.until("/readyz", 503, "The database cannot be reached.")
        assert not any(each.value("turnwell_sweep_leader") for each in site.sweeps)
        assert not any(each.value("turnwell_watch_leader") for each in site.watchers)
        stay_alive(everybody(site))
    finally:
        site.postgres.start()
    for replica in everybody(site):
        replica.until("/readyz")
    leader_of(site.sweeps, "turnwell_sweep_leader")
    leader_of(site.watchers, "turnwell_watch_leader")
    assert has_a_job(site, submit(site))
    assert all("The database answers again." in each.output for each in everybody(site))
    assert [line for each in everybody(site) for line in lines_of(each) if line["level"] == "ERROR"] == []


def test_stuck_threads_fail_the_checks_until_they_move_again(site):
    sweep = leader_of(site.sweeps, "turnwell_sweep_leader")
    with ThreadPoolExecutor(24) as callers, locked(site, "workloads_attempt, quotas_cluster"):
        send_wake_ups(site, 4)
        calls = [callers.submit(site.admin.call, "GET", "clusters/") for _ in range(24)]
        site.web.until("/livez", 503, "No progress from the web server.")
        site.worker.until("/livez", 503, "No progress from the worker.")
        site.watchers[0].until("/livez", 503, "No progress from the list of clusters.")
        sweep.until("/livez", 503, "No progress from the periodic task sweep_attempts.")
    assert {call.result().status_code for call in calls} <= {200, 503}
    for replica in everybody(site):
        replica.until("/livez")


def test_a_backlog_that_moves_is_no_reason_for_a_restart(site):
    before = site.worker.value("turnwell_task_seconds_count", task=RECONCILE_ATTEMPT)
    until = time.monotonic() + PATIENCE + 1
    with site.postgres.connect() as connection:
        while time.monotonic() < until:
            with connection.transaction():
                connection.execute("LOCK TABLE workloads_attempt")
                send_wake_ups(site, max(0, 200 - site.redis.waiting()))
                time.sleep(0.3)
                assert site.redis.waiting()
                assert site.worker.get("/livez").text == "ok\n"
    assert site.worker.value("turnwell_task_seconds_count", task=RECONCILE_ATTEMPT) > before
    eventually(lambda: not site.redis.waiting())


def test_a_standby_takes_over_from_a_killed_leader(site):
    for replicas, metric in (site.sweeps, "turnwell_sweep_leader"), (site.watchers, "turnwell_watch_leader"):
        replicas.remove(leader := leader_of(replicas, metric))
        leader.end()
        leader_of(replicas, metric)

    # Only a sweep sends the next message, and only a watcher sees the node change.
    with site.postgres.connect() as connection:
        connection.execute("UPDATE quotas_pool SET needs_cycle = true")
        [(node,)] = connection.execute("SELECT name FROM quotas_node WHERE pool_id IS NOT NULL")
        assert has_a_job(site, submit(site))
        site.cluster.kubectl("label", "node", node, "test/seen=yes")
        eventually(lambda: connection.execute("SELECT 1 FROM quotas_node WHERE labels ? 'test/seen'").fetchone())


def test_a_sigterm_that_reaches_another_thread_than_the_main_one_is_not_lost(site):
    process = site.spawn("sweep").until("/readyz").process
    _, thread, *_ = os.listdir(f"/proc/{process.pid}/task")
    os.kill(int(thread), signal.SIGTERM)  # for the whole process, but Linux prefers the thread that is named
    assert process.wait(30) == 0


def test_every_process_ends_on_sigterm_and_a_busy_worker_leaves_the_backlog_to_others(site):
    for replica in site.web, *site.watchers, *site.sweeps:
        assert replica.end(signal.SIGTERM) == 0
    with locked(site, "workloads_attempt"):
        send_wake_ups(site, 20)
        site.worker.until("/livez", 503)
        assert site.worker.end(signal.SIGTERM) == 0
    assert site.redis.waiting() >= 20 - 3  # one for each of its threads, and one more
