import math
from datetime import UTC, datetime

import pytest
from playwright.sync_api import expect

from core.http import pagination, totals
from core.time_zones import ZONE_COOKIE
from tenants.views import bulk
from tests.support.browsing import fill, follow, signed_in_page
from tests.support.clock import hours_pass
from tests.support.experiments import create
from tests.support.reported import report
from workloads.models import QueueEntry, Run, Workload
from workloads.views import name_search


def submit_all(caller, names, **fields):
    bodies = [{"project": "llm", "command": "true", "name": name, **fields} for name in names]
    return {row["name"]: row["id"] for row in caller.expect(201, "POST", "workloads/bulk/", bodies)["results"]}


def on_pages(caller, query):
    """The rows' names, through all the pages."""
    context = caller.browser.get(f"/workloads/?{query}").context
    names = "".join(row.name for row in context["rows"])
    for parameter, key in ("page", "next_page"), ("before", "older"):
        if context.get(key):
            return names + on_pages(caller, f"{query}&{parameter}={context[key]}")
    return names


def in_api(caller, query):
    page = caller.get(f"workloads/?{query}" if "limit" in query else f"workloads/?{query}&limit=2")
    rest = in_api(caller, page["next"].partition("?")[2]) if page["next"] else ""
    return "".join(row["name"] for row in page["results"]) + rest


@pytest.fixture
def small_pages(monkeypatch):
    monkeypatch.setattr(pagination, "PAGE_SIZE", 2)


def test_lists_go_by_submission_or_end_in_the_readers_zone(cast, small_pages):
    submit_all(cast.owner, "abcd")
    for name, submitted, ended in ("a", (2, 23), None), ("b", (1, 9), (3, 9)), ("c", (3, 1), (3, 2)):
        times = {"created_at": datetime(2025, 5, *submitted, tzinfo=UTC)}
        times["ended_at"] = ended and datetime(2025, 5, *ended, tzinfo=UTC)
        Workload.objects.filter(name=name).update(**times)
    for query, expected in {
        "since=2025-05-01": "dcab",
        "since=2025-05-03&until=2025-05-04": "c",
        "since=2025-05-03&until=2025-05-04&time_zone=Asia/Tokyo": "ca",
        "since=2025-05-03&dated_by=ended": "cb",
        "since=2h": "d",
        "until=1 week ago": "cab",
    }.items():
        assert (on_pages(cast.owner, query), in_api(cast.owner, query)) == (expected, expected), query
    cast.owner.browser.cookies[ZONE_COOKIE] = "Asia%2FTokyo"
    assert on_pages(cast.owner, "since=2025-05-03&until=2025-05-04") == "ca"


@pytest.mark.parametrize("path", ["workloads", "experiments"])
def test_a_wrong_date_is_marked_and_a_hidden_project_reads_like_a_missing_one(cast, path):
    for query, field in ("since=soonish", "since"), ("since=1d&until=2d", "until"):
        page = cast.owner.browser.get(f"/{path}/?{query}")
        assert (page.status_code, f'aria-describedby="error-{field}"' in page.text) == (400, True)
        assert list(cast.owner.expect(400, "GET", f"{path}/?{query}")["errors"]) == [field]
    for name in "ranking", "nothing":
        page = cast.owner.browser.get(f"/{path}/?project={name}").text
        assert f"There is no project &#x27;{name}&#x27;, or you may not see it." in page
    page = cast.owner.browser.get(f"/{path}/?project=LLM&state=FAILED").text
    assert ("Nothing matches" in page, '"llm" selected' in page, '"failed" selected' in page) == (True, True, True)


def test_a_metric_sorts_with_the_rest_last(cast, small_pages):
    keys = submit_all(cast.owner, "abcdefg")
    for name, last in {"a": 2, "b": math.nan, "c": -1, "e": 2, "f": math.inf}.items():
        report(keys[name], loss=[5, last], other=[-last])
    report(keys["a"], run=Run.objects.create(workload=Workload.objects.get(name="a"), name="later"), loss=[-9])
    for sign, expected in ("", "caefgdb"), ("-", "feacgdb"):
        assert on_pages(cast.viewer, f"metric=loss&sort={sign}metric") == expected
        assert in_api(cast.viewer, f"metric=loss&ordering={sign}metric") == expected
    values = [row["metric"]["value"] for row in cast.viewer.get("workloads/?metric=loss")["results"]]
    assert values == [None, "Infinity", 2, None, -1, "NaN", 2]
    assert '"number tight">-1<' in cast.viewer.browser.get("/workloads/?metric=loss&sort=metric").text
    assert on_pages(cast.viewer, "metric=&sort=metric") == "gfedcba"


def test_the_queue_goes_longest_waiting_first_with_whole_reasons(cast):
    keys = submit_all(cast.owner, "abcd")
    cast.owner.act("cancel", keys["d"])
    hours_pass(3, QueueEntry.objects.filter(workload__name="b"), "since")
    hours_pass(1, QueueEntry.objects.filter(workload__name="c"), "since")
    reason = "It waits. " * 30 + "The end."
    Workload.objects.filter(name="b").update(reason=reason)
    assert on_pages(cast.viewer, "sort=-waited") == in_api(cast.viewer, "ordering=queued_at") == "bcad"
    page = cast.viewer.browser.get("/workloads/?state=queued&sort=-waited").text
    assert (reason in page, '"number tight">3h' in page) == (True, True)
    since = QueueEntry.objects.get(workload__name="b").since
    assert datetime.fromisoformat(cast.viewer.workload(keys["b"])["queued_at"]) == since


def test_a_failure_that_was_retried_is_marked(cast):
    keys = submit_all(cast.owner, "abc")
    Workload.objects.update(state="failed")
    retry = cast.owner.act("retry", keys["a"], 201)["id"]
    cast.owner.act("rerun", keys["b"], 201, project="vision")  # where the viewer may not look
    assert [cast.viewer.workload(key)["retried_as"] for key in keys.values()] == [retry, None, None]
    page = cast.viewer.browser.get("/workloads/?state=failed").text
    assert (page.count("Retried: queued"), f'href="/workloads/{retry}/"' in page) == (1, True)
    assert (on_pages(cast.owner, "state=failed&retried=false"), in_api(cast.viewer, "retried=true")) == ("c", "a")


def test_the_total_is_exact_up_to_a_limit(cast, small_pages, monkeypatch):
    submit_all(cast.owner, "abcde")
    create(cast.outsider, project="ranking")
    assert "5 workloads" in cast.owner.browser.get("/workloads/").text
    assert "1 experiment" in cast.outsider.browser.get("/experiments/").text
    assert "7 in all" in cast.admin.browser.get("/people/").text
    assert cast.owner.get("workloads/count/?q=a") == {"count": 1, "exact": True}
    monkeypatch.setattr(totals, "ALWAYS_COUNTED", 1)
    assert cast.owner.get("workloads/count/") == {"count": 5, "exact": True}
    monkeypatch.setattr(totals, "MAX_COUNTED", 3)
    assert cast.owner.get("workloads/count/")["exact"] is False
    assert cast.owner.browser.get("/workloads/").context["list_total"].exact is False
    assert [str(totals.Total(number, False)) for number in (1000, 56_000)] == ["more than 1,000", "about 56,000"]


def test_an_action_takes_all_that_match_up_to_its_limit_and_only_those_previewed(cast, monkeypatch):
    keys = submit_all(cast.owner, ["sweep-1", "sweep-2", "sweep-3", "other"])
    asked = {"action": "cancel", "ticked": keys["other"], "matching": "on", "filters": "q=sweep&page=2&since=1h"}
    preview = cast.lead.browser.post("/workloads/bulk/", asked | {"confirmed": ""}).context
    assert ([row.name for row in preview["hit"]], preview["cut_at"]) == (["sweep-3", "sweep-2", "sweep-1"], None)
    monkeypatch.setattr(bulk, "MAX_BULK_ROWS", 2)
    preview = cast.lead.browser.post("/workloads/bulk/", asked)
    assert "More than 2 workloads match" in preview.text
    ticked = [row.key for row in preview.context["hit"]]
    cast.lead.browser.post(
        "/workloads/bulk/", {"action": "cancel", "ticked": ticked, "confirmed": "", "comment": "Bug"}
    )
    cancelled = cast.owner.get("workloads/?state=cancelled")["results"]
    assert [(row["name"], "Bug" in row["reason"]) for row in cancelled] == [("sweep-3", True), ("sweep-2", True)]
    assert cast.lead.browser.post("/workloads/bulk/", asked | {"filters": "since=soonish"}).status_code == 400


def test_a_short_search_covers_the_newest_says_so_and_is_acted_on_as_shown(cast, monkeypatch):
    submit_all(cast.owner, ["xy-old"], project="vision")
    submit_all(cast.owner, ["b", "XY-new", "c"])
    monkeypatch.setattr(name_search, "MAX_NAMES_READ", 2)
    for query, names, is_cut in (
        ("q=xy", "XY-new", True),
        ("q=xy-", "XY-newxy-old", False),
        ("q=xy&project=vision", "xy-old", False),
    ):
        page = cast.owner.browser.get(f"/workloads/?{query}").text
        assert (on_pages(cast.owner, query), "only the newest 2 workloads" in page) == (names, is_cut)
        preview = cast.owner.browser.post("/workloads/bulk/", {"action": "cancel", "matching": "on", "filters": query})
        assert "".join(row.name for row in preview.context["hit"]) == names
    assert in_api(cast.owner, "q=xy") == "XY-newxy-old"


@pytest.mark.browser
def test_ticked_runs_are_compared_and_the_way_back_keeps_the_filters(cast, live_server):
    for rate in 1, 2:
        report(cast.owner.submit(name="run", env={"RATE": str(rate)}), loss=[3, rate])
    cast.owner.submit(name="other")
    with signed_in_page(cast.viewer, live_server, "/workloads/") as page:
        fill(page, "Filter", {"Name or id": "run", "State": "queued"})
        expect(page.locator("#total")).to_contain_text("2 workloads")
        page.go_back()
        expect(page.locator("#total")).to_contain_text("3 workloads")
        assert [page.get_by_label(label, exact=True).input_value() for label in ("Name or id", "State")] == ["", ""]
        fill(page, "Filter", {"Name or id": "run"})
        expect(page.locator("#total")).to_contain_text("2 workloads")
        fill(page, "Compare", {"Tick all on this page": True})
        expect(page.locator("#curves .line")).to_have_count(2)
        expect(page.locator("tr", has_text="RATE").locator("td")).to_have_text(["2", "1"])
        follow(page, "run")
        page.locator("#crumb").click()
        expect(page.get_by_label("Name or id")).to_have_value("run")
