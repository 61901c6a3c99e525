import csv
from datetime import UTC, datetime, timedelta

import pytest
from django.db import connection
from django.db.models import Sum
from django.utils import timezone

from core.http import csv_exports
from tenants.auth import rate_limits
from tenants.models import AuditEntry
from tenants.services import audit
from tests.support.browsing import signed_in_page
from tests.support.cast import Caller
from tests.support.experiments import create


def _actions(caller, query):
    return [row["action"] for row in caller.get(f"audit/?{query}")["results"]]


def test_search_finds_names_verbs_and_parts_of_addresses(cast):
    key = cast.owner.submit(8, name="Large-Llama")
    cast.lead.act("approve", key, comment="Good luck")
    create(cast.owner, name="Wide-Search")
    for query, actions in {
        "q=large-llama": ["workload.approve", "workload.submit"],
        "target=llama": ["workload.approve", "workload.submit"],
        "target=wide-search&action=experiment": ["experiment.create"],
        "q=approve": ["workload.approve"],
        "action=approve": ["workload.approve"],
        "actor=lead@": ["workload.approve"],
        "address=127.0&action=approve": ["workload.approve"],
        "q=127.0.0&action=approve": ["workload.approve"],
        "q=good luck": ["workload.approve"],
        "address=10.0": [],
    }.items():
        assert _actions(cast.head, query) == actions, query
    assert "address" in cast.head.expect(400, "GET", "audit/?address=office")["errors"]
    assert cast.head.get("audit/?action=approve")["results"][0]["target_name"] == "Large-Llama"
    assert f'<a href="/workloads/{key}/">Large-Llama</a>' in cast.head.browser.get("/audit/?q=llama").text


def test_filters_and_rows_are_in_one_time_zone(cast):
    cast.owner.submit()
    AuditEntry.objects.filter(action="workload.submit").update(at=datetime(2026, 3, 1, 11, tzinfo=UTC))
    browser = cast.admin.browser
    browser.cookies["turnwell-zone"] = "Pacific%2FKiritimati"  # UTC+14
    day = "action=workload&since=2026-03-02&until=2026-03-03"
    assert "2026-03-02 01:00:00" in browser.get(f"/audit/?{day}").text
    assert "2026-03-02T01:00:00+14:00" in browser.get(f"/audit/export/?{day}").getvalue().decode()
    assert "Nothing matches" in browser.get(f"/audit/?{day}&time_zone=UTC").text
    assert _actions(cast.admin, day) == []
    [row] = cast.admin.get(f"audit/?{day}&time_zone=pacific/kiritimati")["results"]
    assert row["at"] == "2026-03-02T01:00:00+14:00"
    assert browser.get("/audit/?time_zone=Mars").status_code == 400


def test_an_export_reads_one_batch_at_a_time_and_then_frees_its_connection(cast, monkeypatch):
    steps = []

    def note_reading(execute, sql, *arguments):
        if "LIMIT 2" in sql and "tenants_auditentry" in sql:
            steps.append("read")
        return execute(sql, *arguments)

    monkeypatch.setattr(csv_exports, "BATCH_SIZE", 2)
    monkeypatch.setattr(csv_exports, "release_database", lambda request: steps.append("free"))
    keys = [cast.owner.submit() for _ in range(3)]
    sent = []
    with connection.execute_wrapper(note_reading):
        for chunk in cast.admin.call("GET", "audit/export/?target=sleep").streaming_content:
            steps.append("send")
            sent.append(chunk)
            if len(sent) == 2:
                cast.owner.submit()  # too late for it
    assert " ".join(steps) == "free send read free send read free send free"
    assert [row["target"] for row in csv.DictReader(b"".join(sent).decode().splitlines())] == keys


def test_a_flood_of_refusals_is_counted_in_few_entries_and_they_expire(cast, monkeypatch, settings):
    now = timezone.now()
    monkeypatch.setattr(timezone, "now", lambda: now)  # all in one hour
    monkeypatch.setattr(rate_limits, "REFUSALS_ONE_BY_ONE", rate_limits.RateLimit("refusals", 3, 10**9))
    monkeypatch.setattr(rate_limits, "KINDS_OF_REFUSAL", rate_limits.RateLimit("kinds", 2, 10**9))
    for path in ["me/"] * 10 + [f"workloads/{number}/" for number in range(6)] + ["me/"]:
        Caller("tw_wrong").expect(401, "GET", path)
    refusals = AuditEntry.objects.filter(action="access.refuse").order_by("pk")
    assert list(refusals.values_list("target", "times"))[2:] == [
        ("GET /api/v1/me/", 1),
        ("GET /api/v1/me/", 8),
        ("GET /api/v1/workloads/0/", 1),
        ("other requests", 5),
    ]
    assert refusals.aggregate(total=Sum("times"))["total"] == 17

    changes = AuditEntry.objects.exclude(action="access.refuse").count()
    AuditEntry.objects.exclude(target="other requests").update(at=now - settings.KEEP_REFUSALS - timedelta(days=1))
    audit.expire_refusals()
    assert [entry.target for entry in refusals] == ["other requests"]
    assert AuditEntry.objects.count() == changes + 1


@pytest.mark.browser
def test_the_change_has_the_widest_column(cast, live_server):
    cast.owner.submit(name="a-long-name-" * 10)
    with signed_in_page(cast.admin, live_server, "/audit/") as page:
        widths = {cell.inner_text(): cell.bounding_box()["width"] for cell in page.locator("thead th").all()}
    assert widths["Change"] > 0.45 * sum(widths.values())
