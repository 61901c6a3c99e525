import csv
import io
import random
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from urllib.parse import urlencode

import pytest
from django.utils import timezone

from tenants.models import Account
from tests.support.clock import hours_pass
from tests.support.history import ran
from workloads.accounting.budgets import refresh_budget_totals
from workloads.accounting.spending import cache_spending, spent_since
from workloads.models import Attempt, QueueEntry, Spending

ZONES = "UTC", "America/New_York", "Asia/Kathmandu", "Australia/Lord_Howe", "Pacific/Kiritimati", "America/Santiago"


def report(caller, status=200, **query):
    return caller.expect(status, "GET", f"usage/report/?{urlencode(query)}")


def hours(caller, **query):
    return {row["name"]: round(row["gpu_hours"], 6) for row in report(caller, **query)["rows"]}


def test_totals_equal_the_attempts_own_in_every_step_grouping_and_time_zone(cast):
    chance, first = random.Random(1), datetime(2025, 1, 20, tzinfo=UTC)
    places = [
        ("llm", "h100", "owner"),
        ("llm", "h100", "teammate"),
        ("vision", "a40", "owner"),
        ("ranking", "h100", "outsider"),
    ]
    attempts = []
    for _ in range(60):
        start = first + timedelta(days=chance.uniform(0, 290))
        end = start + timedelta(hours=chance.lognormvariate(4, 2) % 2000)
        part = chance.choice([None, None, 0.25, 0.33, 1 / 7, 3 / 7])  # of a shared GPU, or a MIG slice
        gpus = 1 if part else chance.randint(1, 8)
        attempts.append(ran(start, end, gpus, *chance.choice(places), price=chance.choice([1.5, 4]), usage_gpus=part))
    attempts.append(ran(first + timedelta(days=200), None, 2, price=1))
    attempts.append(ran(first + timedelta(days=250), None, price=1, usage_gpus=0.1))

    def own(since, until):
        parts = [(each, min(each.ended_at or until, until) - max(each.admitted_at, since)) for each in attempts]
        return [(each, (each.usage_gpus or each.charge) * max(0, part.total_seconds()) / 3600) for each, part in parts]

    for zone in ZONES:
        for by, step in zip(
            ["department", "project", "person", "pool"], ["month", "day", "week", "month"], strict=True
        ):
            found = report(cast.admin, since="2025-02-15", until="2025-11-20", time_zone=zone, by=by, step=step)
            edges = list(map(datetime.fromisoformat, found["edges"]))
            whole = own(edges[0], edges[-1])
            assert found["total"]["gpu_hours"] == pytest.approx(sum(part for _, part in whole), abs=1e-6)
            assert found["total"]["cost"] == pytest.approx(sum(each.price * part for each, part in whole), abs=1e-6)
            assert sum(row["gpu_hours"] for row in found["rows"]) == pytest.approx(found["total"]["gpu_hours"])
            steps = [sum(parts) for parts in zip(*(each["gpu_hours"] for each in found["series"]), strict=True)]
            assert steps == pytest.approx([sum(part for _, part in own(*pair)) for pair in pairwise(edges)], abs=1e-5)
            assert [sum(each["gpu_hours"]) for each in found["series"]] == pytest.approx(
                [row["gpu_hours"] for row in found["rows"]]
            )


def test_a_month_ends_and_a_day_lasts_as_the_time_zone_has_it(cast):
    ran("2025-03-29T12:00Z", "2025-04-01T00:00Z", 2, waited=60, outcome="preempted")
    march, april = (report(cast.owner, month=month, time_zone="europe/paris") for month in ("2025-03", "2025-04"))
    assert march["series"][0]["gpu_hours"][-3:] == pytest.approx([22, 46, 48])  # the clocks went forward on the 30th
    counted = "gpu_hours", "attempts", "mean_wait", "preemptions"
    assert [march["total"][each] for each in counted] == [116, 1, 60, 0]
    assert [april["total"][each] for each in counted] == [4, 0, None, 1]
    assert hours(cast.owner, month="2025-03") == {"llm": 120}
    assert report(cast.owner, month="2025-04")["total"]["preemptions"] == 1
    assert report(cast.owner, month="2999-01")["rows"] == []


def test_real_work_records_its_wait_and_keeps_its_price_and_its_person(cast, workers):
    ran("2025-01-01T00:00Z", "2025-01-01T10:00Z")
    cast.admin.apply(currency="eur", pools=[{"name": "h100", "price": "2.5"}])
    key = cast.owner.submit(2)
    hours_pass(1, QueueEntry.objects.all(), "since")
    workers.until(key, "running")
    hours_pass(3, Attempt.objects.filter(ended_at=None), "admitted_at")
    cast.admin.apply(pools=[{"name": "h100", "price": 10}])
    cast.admin.expect(200, "POST", "people/owner@test.example/hand-over/", {"to": "teammate@test.example"})
    now = report(cast.lead, by="person")
    [row] = now["rows"]
    assert (row["name"], now["currency"], now["prices"]) == ("owner@test.example", "EUR", {"h100": 10})
    assert [row[each] for each in ("gpu_hours", "cost", "mean_wait")] == pytest.approx([6, 15, 3600], rel=0.02)
    assert report(cast.lead, month="2025-01")["total"]["unpriced_hours"] == 10  # it ran before there was a price
    cast.admin.apply(pools=[{"name": "h100", "earlier_price": 1}])
    assert report(cast.lead, month="2025-01")["total"]["cost"] == 10


def test_cpus_are_no_gpu_hours_and_busy_counts_only_what_was_measured(cast):
    day = "2025-01-01T00:00Z", "2025-01-01T10:00Z"
    ran(*day, 4, charges_gpus=False, gpu_seconds=0, price=0.1)
    for gpus, busy in (1, 1), (3, 0.2), (4, None):
        ran(*day, gpus, busy=busy)
    total = report(cast.admin, month="2025-01")["total"]
    assert [total[each] for each in ("gpu_hours", "cpu_hours", "cost", "busy")] == pytest.approx([80, 40, 4, 0.4])


def test_a_report_holds_only_what_its_reader_sees(cast):
    cast.admin.apply(
        departments=[{"name": "lab", "parent": "research"}], projects=[{"name": "deep", "department": "lab"}]
    )
    for gpus, project in enumerate(["llm", "vision", "ranking", "deep"], start=1):
        ran("2025-01-01T00:00Z", "2025-01-01T01:00Z", gpus, project, person="outsider" if gpus == 3 else "owner")
    january = {"month": "2025-01"}
    assert hours(cast.admin, **january, by="department") == {"research": 7, "product": 3}
    assert hours(cast.admin, **january, by="department", person="owner@test.example") == {"research": 7}
    assert hours(cast.head, **january, by="department") == {"research": 3, "lab": 4}
    assert hours(cast.viewer, **january, by="pool") == {"h100": 1}
    assert hours(cast.viewer, **january, department="research") == {"llm": 1}
    assert hours(cast.viewer, **january, person="outsider@test.example") == {}
    assert "ranking" not in report(cast.viewer, 400, project="rankin")["detail"]
    for page in "/usage/?month=2025-01", "/usage/export/?month=2025-01":
        text = cast.viewer.browser.get(page).text
        assert ("llm" in text, "ranking" in text, "vision" in text) == (True, False, False)


def test_the_csv_has_the_rows_and_no_formula(cast):
    ran("2025-01-01T00:00Z", "2025-01-01T01:30Z", price=3)
    Account.objects.filter(name="owner@test.example").update(name="=1+1@test.example")
    text = cast.admin.call("GET", "usage/report/export/?month=2025-01&by=person&time_zone=Asia/Tokyo").text
    [row] = csv.DictReader(io.StringIO(text))
    assert [row[each] for each in ("person", "since", "gpu_hours", "cost", "mean_wait", "busy", "currency")] == [
        "'=1+1@test.example", "2025-01-01T00:00:00+09:00", "1.5", "4.5", "0", "", "USD"
    ]  # fmt: skip


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ({"time_zone": "Europe/Pariss"}, "Did you mean 'Europe/Paris'?"),
        ({"time_zone": "../../etc/passwd"}, "is not a time zone"),
        ({"since": "2025-02-01", "until": "2025-01-01"}, "must begin before it ends"),
        ({"since": "last week"}, "is not a date"),
        ({"since": "1970-01-01", "until": "8999-12-31"}, "at most 400 months"),
        ({"month": "2025-13"}, "is not a month"),
        ({"month": "2025-01", "since": "2025-01-01"}, "not both"),
        ({"by": "colour"}, "Choose 'department'"),
        ({"pool": "h10"}, "Did you mean 'h100'?"),
    ],
)
def test_a_bad_period_is_refused_and_the_page_keeps_it(cast, query, message):
    assert message in report(cast.owner, 400, **query)["detail"]
    page = cast.owner.browser.get("/usage/", query)
    assert (page.status_code, message in page.context["refusal"].detail) == (400, True)
    assert query.items() <= page.context["query"].items()


def test_the_page_goes_by_the_browsers_time_zone_and_sets_prices(cast):
    cast.admin.browser.cookies["turnwell-zone"] = "Asia%2FTokyo"
    assert cast.admin.browser.get("/usage/").context["report"].period.zone.key == "Asia/Tokyo"
    refused = cast.admin.browser.post("/usage/prices/", {"currency": "euro", "price-h100": "-1", "price-a40": "2"})
    assert list(refused.context["form"].errors) == ["currency", "price-h100"]
    cast.admin.browser.post("/usage/prices/", {"currency": "chf", "price-h100": "3.25"})
    assert [report(cast.admin)[each] for each in ("currency", "prices")] == ["CHF", {"h100": 3.25}]


def test_a_noted_sum_gives_what_the_attempts_give(cast):
    now = timezone.now()
    since, ago = now - timedelta(days=3), lambda hours: now - timedelta(hours=hours)
    for start, end in (100, 80), (80, 70), (50, 40), (30, 0.01):
        ran(ago(start), ago(end))
    ran(ago(90), None, 2, "vision")
    projects = set(Attempt.objects.values_list("project", flat=True))
    direct = spent_since(since, now, projects)
    assert sorted(direct.values()) == pytest.approx([41.99 * 3600, 144 * 3600])
    cache_spending([since])
    assert list(Spending.objects.get().gpu_seconds.values()) == pytest.approx([12 * 3600])
    assert spent_since(since, now, projects) == pytest.approx(direct)
    refresh_budget_totals()  # none has that period
    assert not Spending.objects.exists()


def test_work_that_is_found_to_have_ended_long_ago_is_not_lost_from_a_noted_sum(cast, workers, monkeypatch, tmp_path):
    script = f"until [ -e {tmp_path}/go ]; do sleep 0.05; done"
    workers.until(key := cast.owner.submit(2, command=["sh", "-c", script]), "running")
    later, since = timezone.now() + timedelta(hours=1), timezone.now() - timedelta(days=1)
    monkeypatch.setattr(timezone, "now", lambda: later)
    cache_spending([since])
    (tmp_path / "go").touch()
    attempt = workers.until(key, "succeeded").attempts.get()
    assert spent_since(since, later, [attempt.project_id]) == {attempt.project_id: pytest.approx(attempt.gpu_seconds)}
