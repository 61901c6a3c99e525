import json

import pytest

from quotas.models import Cluster
from tests.support.clock import hours_pass
from tests.support.prometheus import dcgm_lines, prometheus, serving
from tests.support.waiting import eventually
from workloads.backends.kubernetes.names import job_name
from workloads.execution import activity
from workloads.execution.activity import record_activity
from workloads.execution.prometheus import Reading
from workloads.lifecycle.dispatch import installation_key
from workloads.models import Activity, Attempt

RULE = {"warn_after": "1h", "stop_after": "3h"}


def connect(cast, url, **more):
    cast.admin.apply(clusters=[{"name": "default", "prometheus": {"url": url, **more}}])


def pod_of(key, index=0):
    attempt = Attempt.objects.get(workload__key=key, ended_at=None)
    return attempt.namespace, f"{job_name(installation_key(), attempt.key)}-{index}-x7k2p"


def busy(caller, name="llm"):
    [row] = (each for each in caller.get("usage/")["results"][0]["branches"] if each["name"] == name)
    return row["measured"], row["busy"]


@pytest.mark.prometheus
def test_a_real_prometheus_tells_busy_from_idle_and_idle_work_is_warned_and_paused(cast, workers, tmp_path):
    working, idle, lopsided, sliced, half_known = keys = [
        cast.owner.submit(2),
        cast.owner.submit(2),
        cast.owner.submit(2, project="vision", pool="h100", workers=2),
        cast.outsider.submit(1, project="ranking"),
        cast.outsider.submit(1, project="ranking", workers=2),
    ]
    for key in keys:
        workers.until(key, "running")
    plain = [*dcgm_lines(*pod_of(working), [100, 80]), *dcgm_lines("elsewhere", pod_of(idle)[1], [100, 100])]
    plain += [
        *dcgm_lines(*pod_of(sliced), [0.5], "DCGM_FI_PROF_GR_ENGINE_ACTIVE"),
        *dcgm_lines(*pod_of(half_known), [0]),
    ]
    relabelled = [*dcgm_lines(*pod_of(idle), [0, 2]), *dcgm_lines(*pod_of(lopsided), [0, 0])]
    relabelled += dcgm_lines(*pod_of(lopsided, 1), [0, 12])
    with prometheus(tmp_path, plain, relabelled) as url:
        connect(cast, f"{url}/")
        cast.admin.apply(pools=[{"name": "h100", "idle_gpus": RULE}])
        eventually(lambda: record_activity() or Activity.objects.count() == 4, 90, every=0.3)
        assert [busy(cast.admin, name) for name in ("llm", "vision", "ranking")] == [(4, 1.82), (4, 0.12), (1, 0.5)]
        assert "<b>2.4</b> really busy, of 9 measured" in cast.admin.browser.get("/dashboard/").text
        assert "<b>90%</b> busy now" in cast.owner.browser.get(f"/workloads/{working}/").text

        hours_pass(1, Activity.objects.all(), "idle_since")
        record_activity()
        workers.until(idle, "running", "Unless they are used, it will be paused at")
        assert [item["url"] for item in cast.head.get("attention/")["results"]] == [f"/workloads/{idle}/"]
        hours_pass(2, Activity.objects.all(), "idle_since", "pause_at")
        record_activity()
        paused = workers.until(idle, "paused", "its GPUs were under 5% busy for 3h")
    assert paused.attempts.get().busy == pytest.approx(0.01)
    assert {cast.admin.workload(key)["state"] for key in keys if key != idle} == {"running"}
    assert 0.01 < cast.lead.get("usage/report/")["total"]["busy"] < 0.9
    record_activity()
    assert "gives no GPU activity: connection refused" in cast.admin.get("attention/")["results"][0]["detail"]


@pytest.mark.prometheus
@pytest.mark.cluster
def test_the_pods_that_kubernetes_names_are_found(cast, workers, on_kubernetes, pretend, cluster, tmp_path):
    pretend.add()
    keys = [cast.owner.submit(1, image="example.com/x", workers=count) for count in (1, 2)]

    def bound():
        workers.look_at_everything()
        pods = [pod for key in keys for pod in cluster.pods(key) if pod["spec"].get("nodeName")]
        return len(pods) == 3 and pods

    lines = []
    for pod in eventually(bound, 90):
        pretend.run(pod)
        lines += dcgm_lines(pod["metadata"]["namespace"], pod["metadata"]["name"], [50])
    for key in keys:
        workers.until(key, "running")
    with prometheus(tmp_path, [], lines) as url:
        connect(cast, url)
        eventually(lambda: record_activity() or busy(cast.owner) == (3, 1.5), 90, every=0.3)


@pytest.fixture
def warned(cast, workers, monkeypatch):
    """A workload that has been warned, and what Prometheus says."""
    connect(cast, "http://127.0.0.1:1")
    cast.admin.apply(pools=[{"name": "h100", "idle_gpus": RULE}])
    workers.until(key := cast.owner.submit(), "running")
    said = {pod_of(key): Reading(0, 0)}
    monkeypatch.setattr(activity, "read_pods", lambda *_: said)
    record_activity()
    hours_pass(50, Activity.objects.all(), "idle_since")
    for _ in range(2):  # however long it has been idle, it gets its notice
        record_activity()
    workers.until(key, "running", "Its GPUs have been under 5% busy")
    hours_pass(2, Activity.objects.all(), "pause_at")
    return key, said


@pytest.mark.parametrize("reprieve", ["a burst", "no reading", "an outage", "its owner", "only a warning"])
def test_what_saves_warned_work(cast, workers, warned, reprieve):
    key, said = warned
    match reprieve:
        case "a burst":
            said[pod_of(key)] = Reading(0.01, 0.6)
        case "no reading":
            said.clear()
        case "an outage":
            hours_pass(1, Activity.objects.all(), "at")
        case "its owner":
            assert "Keep it running" in cast.owner.browser.get(f"/workloads/{key}/").text
            cast.owner.act("keep-running", key)
        case _:
            cast.admin.apply(pools=[{"name": "h100", "idle_gpus": {"stop_after": None}}])
    record_activity()
    assert "paused" not in workers.until(key, "running").reason


def test_a_rule_that_begins_to_pause_gives_notice_to_work_that_was_only_warned(cast, workers, warned):
    key, _ = warned
    for stop_after in None, "2h":
        cast.admin.apply(pools=[{"name": "h100", "idle_gpus": {"stop_after": stop_after}}])
        for _ in range(2):
            record_activity()
    workers.until(key, "running", "it will be paused at")
    assert sum("will be paused" in each for each in cast.owner.timeline(key)) == 2


def test_without_a_reprieve_it_is_paused_and_resumes_afresh(cast, workers, warned):
    key, _ = warned
    record_activity()
    workers.until(key, "paused")
    cast.owner.act("resume", key)
    workers.until(key, "running")
    record_activity()
    assert (Activity.objects.count(), cast.owner.workload(key)["reason"]) == (0, "Running on h100-1.")
    workers.send()
    [notification] = cast.owner.get("notifications/?kind=stopped")["results"]
    assert "Paused: its GPUs were under" in notification["detail"]


def test_a_prometheus_that_does_not_serve_is_named_and_its_token_stays_secret(cast, workers):
    workers.until(cast.owner.submit(), "running")
    hours_pass(1, Attempt.objects.all(), "started_at")
    seen, answers = [], [(401, ""), (200, "<html>"), (200, json.dumps({"data": {"result": []}}))]
    with serving(lambda headers: seen.append(headers["Authorization"]) or answers[0]) as address:
        form = {"prometheus_url": f"http://{address}", "token": "open-sesame"}
        assert cast.admin.browser.post("/clusters/default/edit/", form).status_code == 302
        for cause in "it answers 401", "is not a Prometheus", "no DCGM metrics that name the running pods":
            record_activity()
            assert cause in cast.admin.get("clusters/default/")["activity_error"]
            answers.append(answers.pop(0))
    assert set(seen) == {"Bearer open-sesame"}
    shown = [cast.admin.browser.get(page).text for page in ("/clusters/default/edit/", "/audit/", "/pools/")]
    assert "open-sesame" not in json.dumps([shown, cast.admin.get("clusters/")])
    assert "would break: cluster default" in cast.admin.expect(409, "DELETE", "secrets/prometheus-default/")["detail"]
    assert cast.head.get("attention/")["results"] == []
    cast.admin.browser.post("/clusters/default/edit/", {})
    assert Cluster.objects.values_list("prometheus_url", "prometheus_token", "activity_error").get() == ("", None, "")


@pytest.mark.parametrize(
    ("site", "message"),
    [
        ({"clusters": [{"name": "default", "prometheus": {"url": "http://u:hunter2@x"}}]}, "must not hold a password"),
        ({"clusters": [{"name": "default", "prometheus": {"url": "prometheus:9090"}}]}, "is not an address"),
        ({"clusters": [{"name": "default", "prometheus": {"token": "hunter2"}}]}, "No secret has that name"),
        ({"pools": [{"name": "h100", "idle_gpus": {"stop_after": "1h"}}]}, "warned first"),
        ({"pools": [{"name": "h100", "idle_gpus": {"warn_after": "1h", "stop_after": "1h"}}]}, "warned first"),
        ({"pools": [{"name": "h100", "price": "nan"}]}, "not a finite number"),
    ],
)
def test_bad_settings_are_refused(cast, site, message):
    detail = cast.admin.expect(400, "POST", "site/", site)["detail"]
    assert (message in detail, "hunter2" in detail) == (True, False)
