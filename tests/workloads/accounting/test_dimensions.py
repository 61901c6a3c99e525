"""Reports by several dimensions, by label and by workload, and the cache of closed months behind them."""

import csv
import io
import json
from html import unescape

import pytest
from django.utils import timezone

from tests.support.clock import Clock
from tests.support.history import admit, finish, ran
from tests.support.in_process_cli import run_cli
from tests.workloads.accounting.test_reports import hours, report
from workloads.accounting.reports import sums
from workloads.models import Attempt, LabelSet, UsageMonth, UsageSum, Workload
from workloads.scheduling.cycle import run_scheduling_cycle

JANUARY = {"month": "2025-01"}
HOUR = "2025-01-01T00:00Z", "2025-01-01T01:00Z"
ODD = "=1+1, <b>\\"


def labels(**values):
    return LabelSet.objects.for_labels(values)


def exported(caller, query):
    return list(csv.DictReader(io.StringIO(caller.call("GET", f"usage/report/export/?{query}").getvalue().decode())))


@pytest.fixture
def history(cast):
    return [
        ran(*HOUR, 8, label_set=labels(grant="A", phase="train"), price=1),
        ran(*HOUR, 4, "vision", "a40", label_set=labels(grant="A"), price=1),
        ran(*HOUR, 3, "ranking", person="outsider", label_set=labels(grant="B", secret="x"), price=1),
        ran(*HOUR, 2, label_set=labels(grant=ODD), price=1),
        ran(*HOUR, 1, price=1),
    ]


def test_rows_have_a_field_for_each_dimension_and_filters_take_labels(cast, history):
    found = report(cast.admin, **JANUARY, by="Department, pool,Label:Grant")
    assert [(row["department"], row["pool"], row["label:grant"], row["gpu_hours"]) for row in found["rows"]] == [
        ("research", "h100", "A", 8),
        ("research", "a40", "A", 4),
        ("product", "h100", "B", 3),
        ("research", "h100", ODD, 2),
        ("research", "h100", None, 1),
    ]
    assert hours(cast.admin, **JANUARY, by="label:grant,label:phase", label="grant=A") == {
        "A / train": 8,
        "A / (no phase)": 4,
    }
    assert hours(cast.admin, **JANUARY, label="grant,phase=") == {"vision": 4, "ranking": 3, "llm": 2}
    assert hours(cast.admin, **JANUARY, label="grant=") == {"llm": 1}
    by_grant = report(cast.viewer, **JANUARY, by="label:grant")
    assert {series["name"]: sum(series["gpu_hours"]) for series in by_grant["series"]} == pytest.approx(
        {"A": 8, ODD: 2, "(no grant)": 1}
    )
    assert "project" not in report(cast.admin, **JANUARY)["rows"][0]
    assert "names no label" in report(cast.admin, 400, label="=A")["detail"]
    assert "'label:KEY'" in report(cast.admin, 400, by="pool,label:")["detail"]


def test_pages_of_rows_keep_the_whole_total_and_an_export_has_all_rows(cast, history, monkeypatch):
    for by in "workload,department", "project,label:grant":
        found = report(cast.admin, **JANUARY, by=by, limit=2)
        pages = [found]
        while "next" in found:
            found = cast.admin.expect(200, "GET", found["next"].partition("/api/v1/")[2])
            pages.append(found)
        assert [[row["gpu_hours"] for row in page["rows"]] for page in pages] == [[8, 4], [3, 2], [1]]
        assert {page["total"]["gpu_hours"] for page in pages} == {18}
    monkeypatch.setattr("workloads.accounting.reports.report._WORKLOADS_PER_BATCH", 2)
    rows = exported(cast.admin, "month=2025-01&by=workload,label:grant")
    assert [row["workload"] for row in rows] == [attempt.workload.key for attempt in history]
    assert [row["label:grant"] for row in rows] == ["A", "A", "B", f"'{ODD}", ""]
    monkeypatch.setattr(sums, "MAX_GROUPS", 2)
    assert "more than 2 groups" in report(cast.admin, 400, **JANUARY, by="project,pool")["detail"]


@pytest.mark.slow
def test_the_command_takes_several_dimensions_and_labels(live_server, cast, history, monkeypatch):
    monkeypatch.setattr("portal.dashboard.report_api.MAX_PAGE_SIZE", 2)
    command = "usage", "--month", "2025-01", "--by", "project,label:grant"
    assert len(json.loads(run_cli(live_server, cast.admin, *command, "--json"))["rows"]) == 5
    lines = run_cli(live_server, cast.admin, *command, "--label", f"grant={ODD}").splitlines()
    assert (lines[0].split()[:2], ODD in lines[1], len(lines)) == (["PROJECT", "LABEL:GRANT"], True, 3)


def test_the_page_leads_down_to_the_workloads_that_its_reader_may_see(cast, history):
    page = cast.viewer.browser.get("/usage/?month=2025-01&by=pool&by=label:grant&by=")
    assert (ODD in page.text, ODD in unescape(page.text), "label:secret" in page.text) == (False, True, False)
    assert "label:phase" in page.text
    link = page.context["table"][1].workloads
    workload = history[3].workload
    assert f'href="{workload.url}"' in cast.viewer.browser.get(f"/usage/?{link}").text
    Workload.objects.filter(pk=workload.pk).update(deleted_at=timezone.now())
    [row] = cast.viewer.expect(200, "GET", f"usage/report/?{link}")["rows"]
    assert (row["workload"], row["workload_name"], row["gpu_hours"]) == (workload.key, None, 2)


def test_an_attempt_keeps_the_labels_with_which_it_was_admitted(cast):
    workloads = Workload.objects.filter(key=cast.owner.submit(1))
    workloads.update(label_set=labels(grant="A"))
    run_scheduling_cycle(workloads.get().pool_id)
    finish(Attempt.objects.get())
    workloads.update(label_set=labels(grant="B"))
    admit(cast.owner)
    assert {row["label:grant"] for row in report(cast.owner, by="label:grant")["rows"]} == {"A", None}


@pytest.mark.slow
def test_cached_months_give_what_attempts_give_after_a_correction_and_a_late_end(cast, history, monkeypatch):
    Clock(monkeypatch, timezone.now().isoformat())
    monkeypatch.setattr(sums, "MIN_CACHED_ATTEMPTS", 1)
    ran("2025-01-31T20:00Z", "2025-03-02T00:00Z", outcome="preempted", waited=30, busy=0.5, usage_gpus=0.25)
    live = ran("2025-01-20T00:00Z", None, price=2, currency="EUR")

    def read():
        query = {"since": "2024-12-20", "until": "2025-04-10", "time_zone": "Asia/Tokyo"}
        rows = [
            row | {"other_costs": sum(row["other_costs"].values())}
            for by in ("label:grant,person", "pool,person", "project,label:phase")
            for row in report(cast.head, **query, by=by)["rows"]
        ]
        return [pytest.approx(row) for row in rows], rows

    def assert_cache_changes_nothing():
        cached, _ = read()
        UsageMonth.objects.all().delete()
        assert read()[1] == cached
        sums.cache_closed_months()
        assert read()[1] == cached

    assert_cache_changes_nothing()
    assert [month.since.month for month in UsageMonth.objects.order_by("since")] == [1, 3]
    cast.admin.expect(201, "POST", "price-corrections/", {"pool": "h100", "price": 5, "since": "2024-01-01"})
    assert_cache_changes_nothing()
    Attempt.objects.filter(pk=live.pk).update(ended_at="2025-01-21T00:00Z", gpu_seconds=86400)
    assert_cache_changes_nothing()
    UsageSum.objects.update(gpu_hours=0)
    assert report(cast.admin, **JANUARY)["total"]["gpu_hours"] == 0  # so the cache is what is read
