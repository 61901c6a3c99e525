"""How long guaranteed work waits, and who is told when a guarantee is not kept."""

from datetime import timedelta

import pytest
from django.utils import timezone

from portal.monitoring.site import SiteMetrics
from quotas.models import Cluster, Node, Pool
from tests.support.clock import hours_pass, in_hours
from tests.support.history import ran
from tests.support.html import compact
from tests.support.in_process_cli import run_cli
from tests.support.queries import noted_queries
from tests.support.scattering import scatter
from workloads.accounting.guaranteed_waits import cache_guaranteed_waits
from workloads.models import Attempt, DataSource, GuaranteedWaitTotals, QueueEntry, Workload
from workloads.scheduling.guarantees import record_guarantee_waits
from workloads.scheduling.queue_status import refresh_queue_status
from workloads.scheduling.snapshot import PoolSnapshot


def check():
    """Returns since when each workload has waited within its guarantee."""
    record_guarantee_waits(PoolSnapshot(Pool.objects.get(name="h100")))
    return dict(QueueEntry.objects.exclude(guaranteed_since=None).values_list("workload__key", "guaranteed_since"))


def minutes_pass(minutes):
    check()
    hours_pass(minutes / 60, QueueEntry.objects.all(), "since", "guaranteed_since")
    check()


def listed(caller, query=""):
    items = caller.get(f"attention/{query}")["results"]
    return [item["detail"] for item in items if item["kind"] == "unkept_guarantee"]


def notified(caller):
    return [row["detail"] for row in caller.get("notifications/?kind=guarantee")["results"]]


def causes(cast):
    return [event["data"]["cause"] for event in cast.admin.get("events/?type=quota.guarantee_unkept")["results"]]


def waits_of(caller, name):
    [row] = [row for row in caller.get("usage/?pool=h100")["results"][0]["branches"] if row["name"] == name]
    return row["guaranteed_starts"], *(row[f"{kind}_guaranteed_wait"] for kind in ("mean", "longest", "current"))


def pause_the_pool(cast):
    cast.admin.expect(201, "POST", "maintenance/", {"pool": "h100", "drain": False, "reason": "New switches"})


def test_only_as_much_of_a_queue_waits_within_the_guarantee_as_that_covers(cast):
    keys = [cast.owner.submit(gpus) for gpus in (4, 3, 4, 0, 1, 1)]
    since = dict(QueueEntry.objects.values_list("workload__key", "since"))
    assert check() == {key: since[key] for key in (keys[0], keys[1], keys[4])}
    with noted_queries() as queries:
        check()
    assert all(query.lstrip().startswith("SELECT") for query in queries)

    cancelled_at = timezone.now()
    cast.owner.act("cancel", keys[0])
    waits = check()
    assert waits.pop(keys[2]) > cancelled_at
    assert waits == {key: since[key] for key in (keys[1], keys[4])}

    cast.admin.apply(projects=[{"name": "llm", "quota": {"h100": {"guaranteed": 3}}}])
    assert list(check()) == [keys[1]]


def test_administrators_are_told_once_for_each_episode_and_of_their_own_branch_only(cast, workers, backend):
    scatter(cast, workers, backend, preemptible=False)
    key = cast.owner.submit(8)
    workers.deliver()
    minutes_pass(9)
    assert listed(cast.admin) == []
    minutes_pass(2)
    [detail] = listed(cast.admin)
    assert detail.startswith("The guarantee of llm in h100 is not being kept: work that fits it has waited for 11m")
    assert detail.endswith("Work that cannot be preempted or moved is in its way.")
    assert (len(listed(cast.head)), listed(cast.outsider), listed(cast.admin, "?department=product")) == (1, [], [])
    assert waits_of(cast.viewer, "llm")[3] >= 660
    (site := SiteMetrics()).measure_site()
    samples = {(each.name, *each.labels.values()): each.value for metric in site.recent() for each in metric.samples}
    assert samples["turnwell_guarantees_unkept", "h100", "not_preemptible"] == 1
    assert samples["turnwell_project_current_guaranteed_wait_seconds", "h100", "llm"] >= 660

    pause_the_pool(cast)
    minutes_pass(60)
    assert "New switches" in listed(cast.admin)[0]
    workers.send()
    counts = {name: len(notified(caller)) for name, caller in vars(cast).items() if notified(caller)}
    assert (counts, causes(cast)) == ({"admin": 1, "head": 1}, ["not_preemptible"])
    assert cast.outsider.get("events/?type=quota.guarantee_unkept")["results"] == []

    cast.owner.act("cancel", key)
    assert listed(cast.admin) == []
    cast.owner.submit(8)
    minutes_pass(11)
    assert causes(cast) == ["not_preemptible", "maintenance"]


@pytest.mark.parametrize(
    ("trouble", "cause", "explanation"),
    [
        ("cluster", "cluster_down", "Cluster default cannot be reached: it timed out."),
        (
            "lost node",
            "pool_short",
            "can offer 8 of the 16 GPUs that are guaranteed in it, so this guarantee has shrunk",
        ),
        ("drained node", "maintenance", "Node h100-2 is"),
        ("drains to come", "maintenance", "Only work whose time limit ends before that starts there."),
        ("no cycle", "scheduler_behind", "Check that the workers are running."),
    ],
)
def test_a_cause_outside_the_scheduler_is_named(cast, trouble, cause, explanation):
    cast.admin.apply(projects=[{"name": "llm", "approval": None}])
    cast.owner.submit(8)
    match trouble:
        case "cluster":
            Cluster.objects.update(error="it timed out")
        case "lost node":
            Node.objects.filter(name="h100-2").update(ready=False)
        case "drained node":
            cast.admin.expect(201, "POST", "maintenance/", {"nodes": ["h100-2"]})
        case "drains to come":
            window = {"nodes": ["h100-1", "h100-2"], "drain": True, "starts_at": in_hours(2)}
            cast.admin.expect(201, "POST", "maintenance/", window)
    minutes_pass(11)
    assert causes(cast) == [cause]
    assert explanation in listed(cast.head)[0]


@pytest.mark.parametrize("is_paused", [False, True])
def test_work_that_its_own_budget_limit_back_off_or_volume_holds_back_is_not_counted(cast, workers, is_paused):
    cast.admin.apply(data_sources=[{"name": "sets", "project": "llm", "size": "1Gi"}])
    workers.deliver()
    within_the_limit = cast.outsider.submit(2, project="ranking")
    cast.outsider.submit(2, project="ranking")
    cast.owner.submit(project="vision", pool="h100")
    Workload.objects.filter(key=cast.owner.submit()).update(retry_at=in_hours(1))
    cast.owner.submit(data="sets")
    DataSource.objects.update(state=DataSource.State.FAILED)
    cast.admin.apply(
        projects=[
            {"name": "vision", "budget": {"gpu_hours": 0, "when_spent": "wait"}},
            {"name": "ranking", "policy": {"gpus_per_person": 3}},
        ]
    )
    if is_paused:
        pause_the_pool(cast)
    assert list(check()) == [within_the_limit]


def test_work_that_waits_for_the_one_node_of_its_volume_is_not_counted(cast, workers, backend):
    cast.admin.apply(
        projects=[{"name": "llm", "approval": None}],
        data_sources=[{"name": "disk", "project": "llm", "size": "1Gi", "access": "ReadWriteOnce"}],
    )
    workers.deliver()
    cast.owner.submit(data="disk")
    cast.outsider.submit(4, project="ranking", preemptible=False)
    backend.settle(workers)
    key = cast.owner.submit(7, data="disk")
    backend.settle(workers)
    assert "serves one node at a time" in cast.owner.workload(key)["reason"]
    assert check() == {}


@pytest.mark.parametrize(("limit", "cause"), [(None, "min_runtime"), (16, "quota")])
def test_a_wait_that_min_runtime_explains_is_reported_only_after_that(cast, workers, backend, limit, cause):
    research = {"name": "research", "quota": {"h100": {"limit": limit}}}
    cast.admin.apply(pools=[{"name": "h100", "min_runtime": "30m"}], departments=[research])
    cast.owner.submit(8, workers=2, project="vision", pool="h100")
    backend.settle(workers)
    key = cast.owner.submit(4)
    minutes_pass(35)
    assert causes(cast) == []
    minutes_pass(2)
    assert causes(cast) == [cause]

    cast.admin.apply(pools=[{"name": "h100", "min_runtime": 0}])
    backend.settle(workers)
    [attempt] = cast.owner.workload(key)["attempts"]
    assert 37 * 60 <= attempt["guaranteed_wait"] <= attempt["waited"]
    assert waits_of(cast.owner, "llm") == (1, attempt["guaranteed_wait"], attempt["guaranteed_wait"], None)
    assert listed(cast.admin) == []


def test_a_large_pools_status_leaves_the_wait_of_work_that_is_about_to_start(cast, workers, large_pools):
    key = cast.owner.submit(4)
    minutes_pass(5)
    refresh_queue_status(Pool.objects.get(name="h100").pk)
    workers.schedule()
    assert cast.owner.workload(key)["attempts"][0]["guaranteed_wait"] >= 300


def test_an_episode_ends_with_its_queue_so_that_the_next_one_is_announced(cast, workers):
    pause_the_pool(cast)
    for episodes in 1, 2:
        key = cast.owner.submit()
        minutes_pass(11)
        assert len(causes(cast)) == episodes
        cast.owner.act("cancel", key)
        workers.deliver()


def test_one_cause_that_touches_many_projects_is_one_notification(cast, workers):
    names = [f"p{number}" for number in range(6)]
    cast.admin.apply(projects=[{"name": "llm", "quota": {"h100": {"guaranteed": 2}}}])
    quota = {"h100": {"guaranteed": 1}}
    cast.admin.apply(projects=[{"name": name, "department": "research", "quota": quota} for name in names])
    for name in *names, "ranking":
        cast.admin.submit(project=name)
    Cluster.objects.update(error="it timed out")
    minutes_pass(11)
    workers.send()
    [to_admin], [to_head] = notified(cast.admin), notified(cast.head)
    assert to_admin.startswith("7 guarantees are not being kept")
    assert to_head.startswith("6 guarantees are not being kept")
    assert "it timed out" in to_head
    assert "ranking" not in to_head


def test_the_last_weeks_waits_are_shown_alike_with_and_without_the_cache(cast, live_server):
    now = timezone.now()

    def waited(seconds, days_ago=1, **fields):
        start = now - timedelta(days=days_ago)
        return ran(start, start + timedelta(hours=1), guaranteed_wait=seconds, **fields)

    waited(9999, days_ago=8)
    waited(None)
    waited(500, project="vision", pool="a40")
    waited(0)
    cached = waited(30)
    cache_guaranteed_waits()
    waited(90)
    waited(200, project="vision")
    expected = [(3, 40, 90, None), (4, 80, 200, None), (0, None, None, None)]
    Attempt.objects.filter(pk=cached.pk).update(guaranteed_wait=7777)  # A cached attempt is not read again.
    assert [waits_of(cast.admin, name) for name in ("llm", "research", "ranking")] == expected
    Attempt.objects.filter(pk=cached.pk).update(guaranteed_wait=30)
    GuaranteedWaitTotals.objects.all().delete()
    assert [waits_of(cast.admin, name) for name in ("llm", "research", "ranking")] == expected

    assert ">40s / 1m30s</td>" in compact(cast.head.browser.get("/dashboard/").text)
    assert "mean 40s, longest 1m30s" in run_cli(live_server, cast.owner, "quota")
