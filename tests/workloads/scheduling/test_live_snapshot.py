"""A snapshot that is kept between cycles equals one that is read afresh. TURNWELL_TEST_HISTORIES tries more."""

import os
import random
import re
from dataclasses import replace
from datetime import timedelta

import pytest
from django.db import connection, transaction
from django.utils import timezone

from quotas.models import Cluster, Node, Pool, PoolChange
from quotas.scheduler.extras import DISK
from quotas.services.nodes import record_contact, record_nodes
from quotas.specs.node_reports import NodeReport
from tests.support.cast import SLEEP, Caller
from tests.support.clock import Clock, in_hours
from turnwell.quantities import GIB
from workloads.backends.protocol import FailureReason
from workloads.models import Attempt, Workload
from workloads.scheduling import journal, live_snapshot, snapshot_cache
from workloads.scheduling.cycle import run_scheduling_cycle
from workloads.scheduling.live_snapshot import LiveSnapshot
from workloads.scheduling.snapshot import PoolSnapshot

pytestmark = pytest.mark.usefixtures("large_pools")

HISTORIES = int(os.environ.get("TURNWELL_TEST_HISTORIES", 6))
SEEDS = [0, *(pytest.param(seed, marks=pytest.mark.exhaustive) for seed in range(1, HISTORIES))]


def contents(snapshot):
    state = snapshot.state
    state.update_shares()
    branches = {
        key: (
            branch.used,
            branch.load,
            branch.queued,
            branch.unpreemptible,
            branch.uncharged,
            branch.guaranteed,
            branch.share,
        )
        for key, branch in state.branches.items()
    }
    return {
        "running": {key: replace(allocation) for key, allocation in state.running.items()},
        "shared": {key: (gpu.now, gpu.later, gpu.charges) for key, gpu in state.shared_gpus.items()},
        "queue": dict(state.queue),
        "nominations": dict(state.nominations),
        "holds": dict(state.holds),
        "nodes": {name: (node.usable, node.offered, node.free, node.free_later) for name, node in state.nodes.items()},
        "branches": branches,
        "rows": {key: row._replace(reason="") for key, row in snapshot.queued.items()},
        "blocked": {key: re.sub(r"has spent \d+", "", reason) for key, reason in snapshot.blocked.items()},
        "impossible": snapshot.impossible,
        "avoidance": snapshot.avoidance_reasons,
        "ids": (snapshot.backfilled, snapshot.returning, snapshot.reserved, snapshot.with_next_pool),
    }


@pytest.fixture
def updates(monkeypatch):
    """Compares every updated snapshot with a new one, and collects what they held."""
    seen = []
    update = LiveSnapshot.update

    def checked_update(snapshot, pool, changes):
        if not update(snapshot, pool, changes):
            return False
        updated, rebuilt = contents(snapshot), contents(PoolSnapshot(pool))
        for part in updated:
            assert updated[part] == rebuilt[part], part
        seen.append(rebuilt)
        return True

    monkeypatch.setattr(LiveSnapshot, "update", checked_update)
    return seen


@pytest.fixture
def clock(monkeypatch, cast):
    return Clock(monkeypatch, timezone.now().isoformat())


class History:
    """Seeded use of the portal through its API, served by two workers that each keep their own snapshots."""

    def __init__(self, seed, cast, workers, backend, clock, *, spans_pools, shares_gpus):
        self.random = random.Random(seed)
        self.cast, self.workers, self.backend, self.clock, self.spans_pools = cast, workers, backend, clock, spans_pools
        self.other_cache = {}
        self.parts = [0.25, 0.25, 0.5, 0.6, 0.75] if shares_gpus else []
        cast.admin.apply(pools=[{"name": "h100", "gpu_sharing": shares_gpus}])
        cast.admin.apply(
            pools=[
                {"name": "h100", "nodes": 3, "node": {"disk": "100Gi"}, "hold_after": "30s", "retry_backoff": "20s"}
            ],
            departments=[{"name": "research", "policy": {"gpus_per_person": 14}}],
            projects=[{"name": "llm", "approval": None}],
            data_sources=[{"name": "disk", "project": "llm", "size": "1Gi", "access": "ReadWriteOnce"}],
        )
        loan = {"lender": "vision", "borrower": "llm", "pool": "h100", "gpus": 2, "ends_at": in_hours(1.1)}
        cast.admin.expect(201, "POST", "loans/", loan)
        cast.admin.expect(201, "POST", "maintenance/", {"nodes": ["h100-3"], "starts_at": in_hours(1.2)})
        workers.deliver()

    def step(self):
        often = [self.submit] * 5 + [self.start] * 3 + [self.end] * 3 + [self.wait] * 2
        for action in self.random.choices(
            [*often, self.control, self.change, self.load_node, self.switch_worker], k=self.random.randint(1, 3)
        ):
            action()
        self.workers.deliver()

    def submit(self):
        choose, cast = self.random.choice, self.cast
        caller, project = choose(
            [(cast.owner, "llm"), (cast.teammate, "llm"), (cast.owner, "vision"), (cast.outsider, "ranking")]
        )
        body = {
            "project": project,
            "command": SLEEP,
            "pool": choose([["h100"], ["h100", "a40"], ["a40", "h100"]])
            if project == "vision" and self.spans_pools
            else "h100",
            "resources": {"gpus": choose([0, 1, 1, 1, 2, 3, 4, 8]), "disk": choose([None, None, "20Gi", "70Gi"])},
            "workers": choose([1, 1, 1, 2]),
            "preemptible": self.random.random() < 0.75,
            "priority": choose(["normal", "normal", "low"]),
            "time_limit": choose([None, "1h", "10m"]),
            "data": "disk" if project == "llm" and self.random.random() < 0.3 else [],
            "max_restarts": 3,
        }
        if self.parts and self.random.random() < 0.5:
            body |= {"resources": body["resources"] | {"gpus": choose(self.parts)}, "workers": 1}
        assert caller.call("POST", "workloads/", body).status_code in (201, 400)

    def start(self):
        for attempt in Attempt.objects.filter(ended_at=None, started_at=None, outcome="").exclude(launched_at=None):
            self.backend.run(attempt)

    def end(self):
        live = list(Attempt.objects.filter(ended_at=None).exclude(launched_at=None).order_by("-outcome", "pk"))
        if live:
            attempt = live[0] if live[0].outcome else self.random.choice(live)
            ending = self.random.choice(
                [{}, {}, {"exit_code": 1}, {"exit_code": 1, "failure_reason": FailureReason.MISPLACED}]
            )
            self.backend.end(attempt, **ending)

    def wait(self):
        self.clock.advance(seconds=self.random.choice([1, 10, 40]))
        record_contact(Cluster.objects.get())
        self.workers.sweep()

    def control(self):
        self.call_on_some_workload("POST", self.random.choice(["cancel/", "pause/", "resume/"]))

    def change(self):
        self.call_on_some_workload("PATCH", "", self.random.choice([{"priority": "high"}, {"time_limit": "30m"}]))

    def load_node(self):
        """Somebody else's pod comes or goes, or a GPU turns unhealthy."""
        reports = {
            node.name: NodeReport(
                node.name, node.labels, node.taints, node.offered, node.foreign, unhealthy=node.unhealthy
            )
            for node in Node.objects.all()
        }
        name = self.random.choice(sorted(reports))
        reports[name] = replace(
            reports[name], foreign=self.random.choice([{}, {"cpu": 4000}, {"cpu": 30_000}, {DISK: 40 * GIB}])
        )
        if self.random.random() < 0.3:
            offered = reports[name].offered | {"nvidia.com/gpu": 7}
            reports[name] = replace(reports[name], offered=offered, unhealthy={"nvidia.com/gpu": 1})
        record_nodes(Cluster.objects.get(), reports.values())

    def switch_worker(self):
        snapshot_cache._cache, self.other_cache = self.other_cache, snapshot_cache._cache

    def call_on_some_workload(self, method, action, body=None):
        keys = list(Workload.objects.unfinished().order_by("pk").values_list("key", flat=True))
        if keys:
            assert (
                self.cast.admin.call(method, f"workloads/{self.random.choice(keys)}/{action}", body).status_code < 500
            )


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS)
def test_an_updated_snapshot_equals_a_new_one(seed, cast, workers, backend, clock, updates, monkeypatch):
    """What happens in other pools is only looked at now and then, so histories that span pools look every time."""
    spans_pools = seed % 2 == 1
    if spans_pools:
        monkeypatch.setattr(live_snapshot, "_RECHECK_INTERVAL", timedelta())
    for lifetime in "_LIFETIME", "_MAX_LIFETIME":
        monkeypatch.setattr(snapshot_cache, lifetime, timedelta(days=1))
    history = History(seed, cast, workers, backend, clock, spans_pools=spans_pools, shares_gpus=seed % 3 != 2)
    for _ in range(50):
        history.step()
    assert len(updates) > 20
    assert all(any(update[part] for update in updates) for part in ("running", "queue", "blocked"))
    assert any(update["shared"] for update in updates) == bool(history.parts)


def fill_the_pool(cast, workers, backend):
    keys = [cast.outsider.submit(8, project="ranking", time_limit="1h") for _ in range(3)]
    backend.settle(workers)
    return keys


def run_cycle():
    run_scheduling_cycle(Pool.objects.get(name="h100").pk)


def test_a_cycle_reads_only_the_workloads_that_have_changed(cast, workers, backend):
    fill_the_pool(cast, workers, backend)
    run_cycle()
    key = cast.outsider.submit(1, project="ranking")
    queries = []
    with connection.execute_wrapper(lambda execute, sql, *rest: queries.append(sql) or execute(sql, *rest)):
        run_cycle()
    assert snapshot_cache._cache[Pool.objects.get(name="h100").pk].snapshot.fresh_ids == {
        Workload.objects.get(key=key).pk
    }
    assert not [query for query in queries if re.search("quotas_(node|quota|loan|window)", query)]
    assert queries
    assert "0 GPUs are free in h100; this needs 1." in cast.outsider.workload(key)["reason"]


def test_places_and_estimates_come_from_a_task_of_their_own(cast, workers, backend, clock):
    *_, waiting = fill_the_pool(cast, workers, backend)
    clock.advance(seconds=5)
    key = cast.outsider.submit(8, project="ranking")
    run_cycle()
    assert cast.outsider.workload(key)["queue"] is None
    workers.deliver()
    first, second = (cast.outsider.workload(key)["queue"] for key in (waiting, key))
    assert (first["place"], second["place"], second["of"]) == (1, 2, 2)
    assert first["estimated_start"]


def test_a_cycle_that_is_rolled_back_leaves_nothing_in_memory(cast, workers, backend, updates):
    fill_the_pool(cast, workers, backend)
    key = cast.owner.submit(4)
    with transaction.atomic():
        run_cycle()
        transaction.set_rollback(True)
    assert not Attempt.objects.exclude(outcome="").exists()
    backend.settle(workers)
    assert cast.owner.workload(key)["state"] == "running"
    assert updates


def test_a_change_of_quota_and_the_start_of_a_loan_are_seen_at_once(cast, workers, backend, clock):
    cast.admin.apply(projects=[{"name": "llm", "quota": {"h100": {"guaranteed": 4, "limit": 4}}}])
    keys = [cast.owner.submit(4), cast.owner.submit(2), cast.owner.submit(2)]
    loan = {"lender": "vision", "borrower": "llm", "pool": "h100", "gpus": 2, "starts_at": in_hours(0.005)}
    cast.admin.expect(201, "POST", "loans/", loan | {"ends_at": in_hours(5)})
    backend.settle(workers)
    assert [cast.owner.workload(key)["state"] for key in keys] == ["running", "queued", "queued"]
    clock.advance(seconds=20)
    run_cycle()
    assert [cast.owner.workload(key)["state"] for key in keys] == ["running", "starting", "queued"]
    cast.admin.apply(projects=[{"name": "llm", "quota": {"h100": {"limit": 12}}}])
    run_cycle()
    assert cast.owner.workload(keys[2])["state"] == "starting"


def test_what_the_journal_has_missed_is_made_good_after_a_minute(cast, workers, backend, clock):
    *_, waiting = fill_the_pool(cast, workers, backend)
    run_cycle()
    Workload.objects.filter(key=waiting).update(gpus=0)
    run_cycle()
    assert cast.outsider.workload(waiting)["state"] == "queued"
    clock.advance(seconds=60)
    run_cycle()
    assert cast.outsider.workload(waiting)["state"] == "starting"


def test_a_start_in_another_pool_counts_against_a_persons_limit_at_once(cast, workers, backend, clock):
    cast.admin.apply(departments=[{"name": "research", "policy": {"gpus_per_person": 4}}])
    others = [cast.outsider.submit(4, project="ranking", preemptible=False) for _ in range(2)]
    cast.teammate.submit(4, preemptible=False)
    blocker = cast.lead.submit(4, preemptible=False)
    backend.settle(workers)
    waiting = cast.owner.submit(3, preemptible=False)
    backend.settle(workers)
    run_cycle()
    cast.owner.submit(3, project="vision", pool="a40")
    backend.settle(workers)
    backend.end(Attempt.objects.get(workload__key=blocker))
    backend.settle(workers)
    assert "has 3 running or ahead in line; this needs 3." in cast.owner.workload(waiting)["reason"]
    assert cast.outsider.workload(others[1])["state"] == "queued"


def test_the_journal_is_pruned_and_a_worker_that_is_too_far_behind_reads_everything(
    cast, workers, backend, monkeypatch
):
    monkeypatch.setattr(journal, "_VERSIONS_KEPT", 2)
    monkeypatch.setattr(journal, "_PRUNE_EVERY", 1)
    fill_the_pool(cast, workers, backend)
    behind = dict(snapshot_cache._cache)
    snapshot_cache._cache.clear()
    keys = []
    for _ in range(4):
        keys.append(cast.outsider.submit(1, project="ranking"))
        workers.deliver()
    pool = Pool.objects.get(name="h100")
    assert PoolChange.objects.filter(pool_id=pool.pk).values("version").distinct().count() == 2
    snapshot_cache._cache.update(behind)
    run_cycle()
    assert len(snapshot_cache._cache[pool.pk].snapshot.queued) == 1 + len(keys)


def test_work_of_a_service_account_that_is_handed_over_counts_for_the_heir_at_once(cast, workers, backend):
    cast.admin.apply(departments=[{"name": "research", "policy": {"gpus_per_person": 2}}])
    made = cast.lead.expect(201, "POST", "service-accounts/", {"name": "ci", "role": "researcher", "project": "llm"})
    robot = Caller(made["token"])
    for _ in range(4):
        robot.submit(1)
    backend.settle(workers)
    cast.admin.expect(200, "POST", "people/lead@test.example/hand-over/", {"to": "head@test.example"})
    backend.settle(workers)
    assert Attempt.objects.count() == 2
