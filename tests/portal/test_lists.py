import re

import pytest

from core.http import pagination
from tests.portal.who_may import readable
from tests.support.experiments import create
from tests.support.growing import grow
from tests.support.queries import noted_queries
from workloads.models import Workload


def names(caller, address):
    return [getattr(row, "name", None) or row[0].name for row in caller.browser.get(address).context["rows"]]


def test_lists_are_searched_filtered_and_sorted_by_their_address(cast):
    for name, gpus, fields in (
        ("Beta", 1, {"workers": 4}),
        ("alpha", 2, {"kind": "workspace"}),
        ("gamma", 3, {"project": "vision"}),
    ):
        key = cast.owner.submit(gpus, name=name, **fields)
    cast.owner.act("cancel", key)
    for query, expected in {
        "": "gamma alpha Beta",
        "sort=name": "alpha Beta gamma",
        "sort=-gpus": "Beta gamma alpha",
        "sort=created&q=MA": "gamma",
        "sort=-name&state=unfinished": "Beta alpha",
        "kind=workspace&department=research&pool=H100": "alpha",
        "project=ranking": "",
    }.items():
        assert names(cast.owner, f"/workloads/?{query}") == expected.split(), query
    page = cast.owner.browser.get("/workloads/?state=queued&sort=name&page=1").text
    assert '<th aria-sort="ascending" class=""><a href="?state=queued&amp;sort=-name">Name' in page
    assert "Did you mean" in cast.owner.browser.get("/workloads/?sort=nam").text
    assert names(cast.admin, "/people/?sort=-name&q=ER@") == [
        "viewer@test.example",
        "owner@test.example",
        "outsider@test.example",
    ]


def test_a_sorted_list_has_pages_that_miss_nothing(cast):
    cast.admin.apply(presets=[{"name": f"p{n:02}", "gpus": n % 3} for n in range(pagination.PAGE_SIZE + 5)])
    first, second = (names(cast.owner, f"/presets/?sort=-gpus&page={page}") for page in (1, 2))
    assert (len(first), len({*first, *second}), first[0]) == (pagination.PAGE_SIZE, pagination.PAGE_SIZE + 6, "h100-8g")
    assert 'href="?sort=-gpus&amp;page=2">Next' in cast.owner.browser.get("/presets/?sort=-gpus").text


def test_a_bulk_action_says_what_it_will_hit_and_hits_only_that(cast):
    own, ended, others, unseen = keys = [
        cast.owner.submit(), cast.owner.submit(), cast.teammate.submit(), cast.outsider.submit(project="ranking")
    ]  # fmt: skip
    cast.owner.act("cancel", ended)
    ticked = {"action": "cancel", "ticked": keys, "back": "/workloads/?q=sleep"}
    asked = cast.owner.browser.post("/workloads/bulk/", ticked)
    assert [row.key for row in asked.context["hit"]] == [own]
    assert [why[:12] for _, why in asked.context["refused"]] == ["You may not ", f"Workload {ended[:3]}"]
    assert (unseen in asked.text, cast.owner.workload(own)["state"]) == (False, "queued")
    assert cast.owner.browser.post("/workloads/bulk/", ticked | {"confirmed": ""}).url == "/workloads/?q=sleep"
    assert [cast.admin.workload(key)["state"] for key in (own, others, unseen)] == ["cancelled", "queued", "queued"]

    again = {"action": "retry", "ticked": [own, ended], "back": "https://elsewhere.example/"}
    assert cast.owner.browser.post("/workloads/bulk/", again).status_code == 200
    again["csrfmiddlewaretoken"] = "n" * 64
    assert Workload.objects.count() == 4
    for _ in range(2):
        assert cast.owner.browser.post("/workloads/bulk/", again | {"confirmed": ""})["Location"] == "/"
    assert Workload.objects.exclude(retry_of=None).count() == 2
    assert cast.owner.browser.post("/workloads/bulk/", {"action": "explode"}).status_code == 400


def test_experiments_are_paused_together(cast):
    keys = [create(cast.owner), create(cast.owner)]
    for caller, state in (cast.teammate, "queued"), (cast.owner, "paused"):
        preview = caller.browser.post("/experiments/bulk/", {"action": "pause", "ticked": keys}).context
        assert len(preview["hit"]) == (2 if state == "paused" else 0)
        caller.browser.post("/experiments/bulk/", {"action": "pause", "ticked": keys, "confirmed": ""})
        assert [each["state"] for each in cast.owner.get("experiments/")["results"]] == [state] * 2


@pytest.mark.slow
@pytest.mark.exhaustive
def test_no_page_or_route_makes_more_queries_for_more_rows(cast, workers, things):
    def counts():
        found = {}
        for path, allowed in readable(things).items():
            for name in {"admin", "owner"} & allowed if not path.startswith("/sso/") else ():
                caller = getattr(cast, name)
                with noted_queries() as queries:
                    caller.call("GET", path[8:]) if path.startswith("/api/") else caller.browser.get(path)
                # Some settings are read again every few seconds.
                found[path, name] = sum(
                    not re.search('FROM "tenants_installation"|last_used|used_at" =', each) for each in queries
                )
        return found

    grow(cast, workers, 0)
    few = counts()
    grow(cast, workers, 1)
    assert {key: (few[key], count) for key, count in counts().items() if count > few[key]} == {}
