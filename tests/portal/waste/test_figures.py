"""Waste and demand, against figures that are worked out here from the attempts, a quarter of an hour at a time."""

import random
from collections import Counter, defaultdict
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from urllib.parse import urlencode

import pytest

from quotas.models import Pool, PoolPrice
from tenants.models import Scope
from tests.support.clock import Clock
from tests.support.history import ran
from workloads.accounting.spending import invalidate_spending_for
from workloads.accounting.waste import rows as report_rows
from workloads.accounting.waste.guarantees import cache_guarantee_totals
from workloads.models import AbandonedWait, Attempt, GuaranteePeriod, GuaranteeTotals, SupplyPeriod
from workloads.periodic.supply_history import record_supply

START = datetime(2025, 1, 10, tzinfo=UTC)
TICK = timedelta(minutes=15)
TICKS = 4 * 96
DEPARTMENTS = {"llm": "research", "vision": "research", "ranking": "product"}
# Kathmandu's days begin at 18:15 in UTC, so they cut through the cached hours.
PERIOD = {"since": "2025-01-11", "until": "2025-01-15", "time_zone": "Asia/Kathmandu"}
FIRST_TICK = 73
LOSSES = {"preempted": "preempted", "drained": "preempted", "failed": "failed", "node_lost": "failed"}


def at(tick):
    return START + tick * TICK


def get(caller, report, **query):
    return caller.get(f"usage/{report}/?{urlencode(query)}")


def hours_by_name(report, figure):
    return {row["name"]: row[figure]["gpu_hours"] for row in report["rows"] if row[figure]["gpu_hours"]}


class History:
    """Four days in h100. Supply, guarantees and the price change, and the record begins after the period does."""

    def __init__(self, seed):
        chance = random.Random(seed)
        self.pool = Pool.objects.get(name="h100")
        self.attempts = [self._attempt(chance) for _ in range(30)]
        self.record = {}  # by the tick from which it holds: the supply, and the guarantees
        paths = dict(Scope.objects.values_list("name", "path"))
        for since, until in pairwise([90, *sorted(chance.sample(range(91, TICKS), 3)), None]):
            given = {project: chance.choice([0, 2, 4, 8]) for project in DEPARTMENTS}
            given["research"] = given["llm"] + given["vision"] + chance.choice([0, 4])
            given["product"] = given["ranking"] + chance.choice([0, 2])
            supply = given["research"] + given["product"] + chance.choice([0, 3])
            self.record[since] = supply, given
            period = {"pool": self.pool, "since": at(since), "until": until and at(until)}
            SupplyPeriod.objects.create(gpus=supply, max_gpus=supply, **period)
            for name, gpus in given.items():
                if gpus:
                    GuaranteePeriod.objects.create(path=paths[name], gpus=gpus, **period)
        PoolPrice.objects.create(pool=self.pool, starts_at=at(201), amount=3, currency="USD")
        twin = self.attempts[0]
        owners = {field: getattr(twin, field) for field in ("workload", "project", "requester", "path", "pool")}
        self.abandoned = AbandonedWait.objects.create(gpus=5, since=at(150), until=at(190), **owners)

    def _attempt(self, chance):
        start = chance.randrange(TICKS - 1)
        end = start + chance.randint(1, 120)
        outcome = chance.choice([*LOSSES, "succeeded", "cancelled", "timed_out"]) if end < TICKS else ""
        is_known = outcome in LOSSES and chance.random() < 0.8
        part = chance.choice([None, None, 0.25])
        return ran(
            at(start),
            at(end) if outcome else None,
            1 if part else chance.randint(1, 6),
            chance.choice(sorted(DEPARTMENTS)),
            person=chance.choice(["owner", "teammate"]),
            usage_gpus=part,
            outcome=outcome,
            saved_until=at(chance.randint(start, end)) if is_known else None,
            busy=chance.choice([None, 0, 0.3, 0.9]),
            price=chance.choice([None, 2, 5]),
            waited=900 * chance.choice([0, 3, 150]),
        )

    def holding(self, tick):
        return [one for one in self.attempts if one.admitted_at <= at(tick) < (one.ended_at or at(TICKS))]

    def in_force(self, tick):
        return next((self.record[since] for since in sorted(self.record, reverse=True) if since <= tick), None)

    def waste(self):
        """Hours, or costs, by the figure and then by the project or department."""
        sums = defaultdict(Counter)
        for tick in range(FIRST_TICK, TICKS):
            used = Counter()
            for attempt in self.holding(tick):
                name = attempt.project.name
                used[name] += attempt.used_gpus
                hours = attempt.used_gpus / 4
                if attempt.outcome in LOSSES and not attempt.saved_until:
                    sums[f"unknown {LOSSES[attempt.outcome]}"][name] += hours
                if attempt.saved_until and at(tick) >= attempt.saved_until:
                    figure = LOSSES[attempt.outcome]
                elif attempt.busy is None:
                    figure = "unknown idle"
                else:
                    figure = "idle"
                    hours *= 1 - attempt.busy
                sums[figure][name] += hours
                sums[f"cost {figure}"][name] += hours * (attempt.price or 0)
            if not self.in_force(tick):
                continue
            supply, given = self.in_force(tick)
            unused = {name: max(0, given[name] - used[name]) for name in DEPARTMENTS}
            for department in "research", "product":
                inside = [name for name in DEPARTMENTS if DEPARTMENTS[name] == department]
                kept_back = given[department] - sum(given[name] for name in inside)
                unused[department] = max(0, kept_back - sum(max(0, used[name] - given[name]) for name in inside))
            free_share = min(1, max(0, supply - used.total()) / (sum(unused.values()) or 1))
            for name, gpus in unused.items():
                sums["unused"][name] += gpus * free_share / 4
                sums["cost unused"][name] += gpus * free_share / 4 * (3 if tick >= 201 else 0)
                sums["lent"][name] += gpus * (1 - free_share) / 4
        return sums


@pytest.fixture
def clock(monkeypatch):
    return Clock(monkeypatch, at(TICKS).isoformat())


@pytest.mark.parametrize("seed", [1, *(pytest.param(seed, marks=pytest.mark.exhaustive) for seed in range(2, 12))])
def test_waste_is_what_the_attempts_show_with_and_without_the_cache(cast, clock, monkeypatch, seed):
    expected = History(seed).waste()
    monkeypatch.setattr(report_rows, "MAX_WORKLOADS", 5)
    for by in "project", "cached", "department", "person", "pool", "outcome", "workload":
        if by == "cached":
            cache_guarantee_totals()
            assert GuaranteeTotals.objects.count() == 74  # for each hour, and for the new price
            by = "project"
        report = get(cast.admin, "waste", by=by, **PERIOD)
        assert report["total"]["lent_hours"] == pytest.approx(expected["lent"].total(), abs=1e-4)
        for figure in "idle", "preempted", "failed", "unused":
            total = report["total"][figure]
            found = [total["gpu_hours"] or 0, total["cost"] or 0, total["unknown_hours"]]
            wanted = [expected[prefix + figure].total() for prefix in ("", "cost ", "unknown ")]
            assert found == pytest.approx(wanted, abs=1e-4)
            rows = hours_by_name(report, figure)
            if by == "project":
                assert rows == pytest.approx(dict(+expected[figure]), abs=1e-4)
            elif figure != "unused" or by in ("department", "pool"):
                assert sum(rows.values()) == pytest.approx(wanted[0], abs=1e-4)
    assert [row["kind"] for row in report["rows"]] == ["workload"] * 5 + ["others"]
    assert report["total"]["held_hours"] == pytest.approx(get(cast.admin, "report", **PERIOD)["total"]["gpu_hours"])

    for reader, names in (cast.head, {"llm", "vision", "research"}), (cast.viewer, {"llm"}):
        report = get(reader, "waste", **PERIOD)
        assert {row["name"] for row in report["rows"]} <= names
        for figure in "idle", "unused":
            wanted = sum(expected[figure][name] for name in names)
            assert report["total"][figure]["gpu_hours"] == pytest.approx(wanted, abs=1e-4)


def test_demand_is_what_ran_and_waited_in_each_step(cast, clock, monkeypatch):
    monkeypatch.setattr(report_rows, "MAX_WORKLOADS", 5)
    history = History(seed=3)
    clock.go_to(at(300).isoformat())
    cast.owner.submit(3)
    clock.go_to(at(TICKS).isoformat())
    waits = [(one.admitted_at - timedelta(seconds=one.waited), one.admitted_at, one) for one in history.attempts]
    waits = [(since, until, one.used_gpus, one.project.name) for since, until, one in waits]
    waits += [(at(150), at(190), 5, history.abandoned.project.name), (at(300), at(TICKS), 3, "llm")]

    def means(gpus_at):
        steps = pairwise([*range(FIRST_TICK, TICKS, 96), TICKS])
        known = [[gpus for tick in range(*step) if (gpus := gpus_at(tick)) is not None] for step in steps]
        return pytest.approx([sum(step) / len(step) for step in known], abs=1e-4)

    for reader, names, branch in (cast.admin, set(DEPARTMENTS), None), (cast.head, {"llm", "vision"}, "research"):

        def waiting(tick, names=names):
            return sum(gpus for since, until, gpus, name in waits if since <= at(tick) < until and name in names)

        def running(tick, names=names):
            return sum(one.used_gpus for one in history.holding(tick) if one.project.name in names)

        def guaranteed(tick, branch=branch):
            return history.in_force(tick) and history.in_force(tick)[1][branch]

        report = get(reader, "demand", **PERIOD)
        [pool] = report["pools"]
        assert (pool["running"], pool["waiting"]) == (means(running), means(waiting))
        assert pool["supply"] == means(lambda tick: history.in_force(tick) and history.in_force(tick)[0])
        assert pool["guaranteed"] == (means(guaranteed) if branch else [None] * 4)
        by_project = {name: sum(waiting(tick, {name}) for tick in range(FIRST_TICK, TICKS)) / 4 for name in names}
        assert {row["name"]: row["waiting_hours"] for row in report["rows"]} == pytest.approx(by_project, abs=1e-4)
    for by in "department", "person", "workload":
        rows = get(cast.head, "demand", by=by, **PERIOD)["rows"]
        assert sum(row["waiting_hours"] for row in rows) == pytest.approx(pool["waiting_hours"], abs=0.01)
        assert sum(row["queued_hours"] for row in rows) == pytest.approx(3 * 84 / 4)


def test_a_workload_is_ranked_by_all_its_attempts_together(cast, clock, monkeypatch):
    monkeypatch.setattr(report_rows, "MAX_WORKLOADS", 1)
    ran(at(0), at(12), busy=0)
    first = ran(at(0), at(8), busy=0)
    second = ran(at(8), at(16), busy=0, number=2)
    Attempt.objects.filter(pk=second.pk).update(workload=first.workload)
    found = hours_by_name(get(cast.admin, "waste", by="workload"), "idle")
    assert found == {first.workload.key: 4, "(all others)": 3}


def test_what_was_never_measured_or_recorded_is_not_zero(cast, clock):
    ran(at(0), at(4), outcome="failed", waited=60)
    record_supply()
    past = {"since": "2025-01-09", "until": "2025-01-11"}
    total = get(cast.admin, "waste", **past)["total"]
    assert [total[figure]["gpu_hours"] for figure in ("idle", "preempted", "failed", "unused")] == [None, 0, None, None]
    assert (total["idle"]["unknown_hours"], total["failed"]["unknown_hours"], total["lent_hours"]) == (1, 1, None)
    demand = get(cast.admin, "demand", **past)
    assert (demand["pools"][0]["supply"], demand["rows"][0]["abandoned_hours"]) == ([None, None], None)
    assert "Not measured" in cast.admin.browser.get("/usage/waste/", past).text
    assert (
        get(cast.admin, "demand", month="2999-01")["pools"] == get(cast.admin, "waste", month="2999-01")["rows"] == []
    )


def test_guarantees_are_recorded_as_they_change_and_stay_with_their_departments(cast, clock):
    def unused(reader):
        return hours_by_name(get(reader, "waste", pool="h100"), "unused")

    clock.go_to(at(0).isoformat())
    record_supply()
    record_supply()
    assert (SupplyPeriod.objects.count(), GuaranteePeriod.objects.count()) == (2, 7)
    attempt = ran(at(0), None, 3, "vision")
    clock.go_to(at(4).isoformat())
    cast.admin.apply(
        departments=[
            {"name": "research", "quota": {"h100": {"guaranteed": 8}}},
            {"name": "product", "quota": {"h100": {"guaranteed": 8}}},
        ],
        projects=[{"name": "vision", "department": "product", "quota": {"a40": None}}],
    )
    record_supply()
    clock.go_to(at(13).isoformat())
    cache_guarantee_totals()
    assert unused(cast.admin) == pytest.approx({"llm": 26, "ranking": 13, "vision": 3.25})
    assert unused(cast.head) == pytest.approx({"llm": 26, "vision": 1})

    Attempt.objects.update(ended_at=at(8))  # which an outage had hidden
    attempt.refresh_from_db()
    invalidate_spending_for(attempt)
    assert unused(cast.admin)["vision"] == pytest.approx(7)
