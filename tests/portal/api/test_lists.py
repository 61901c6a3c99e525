import base64

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from experiments.models import Experiment, Trial
from portal.openapi.document import document
from tests.portal.who_may import API, LOAN, MORE
from tests.support.experiments import create
from tests.support.growing import grow
from workloads.models import Workload


def pages(caller, path):
    while path:
        page = caller.get(path)
        yield page["results"]
        path = page["next"] and page["next"].partition("/api/v1/")[2]


def walk(caller, path, field="name"):
    return [row[field] for page in pages(caller, path) for row in page]


def test_every_order_of_workloads_has_pages_that_miss_nothing(cast):
    sizes = {"b": 1, "A": 2, "C": 1, "a": 1, "B": 2, "c": 1}
    bodies = [{"project": "llm", "command": "true", "name": name, "resources": {"gpus": sizes[name]}} for name in sizes]
    made = cast.owner.expect(201, "POST", "workloads/bulk/", bodies)["results"]
    cast.owner.act("cancel", made[2]["id"])
    for ordering, expected in {
        "": "cBaCAb",
        "created_at": "bACaBc",
        "name": "AabBCc",
        "-NAME": "cCBbaA",
        "gpus": "bCacAB",
        "-gpus": "BAcaCb",
        "state": "CcBaAb",
        "-state": "bAaBcC",
        "name&q=B": "bB",
        "-gpus&state=queued&q=a": "Aa",
    }.items():
        for limit in 1, 4:
            assert walk(cast.owner, f"workloads/?limit={limit}&ordering={ordering}") == list(expected), ordering


def test_rows_that_come_and_go_move_no_cursor(cast):
    cast.admin.apply(presets=[{"name": name, "gpus": 1} for name in "abcd"])
    paging = pages(cast.owner, "presets/?ordering=gpus&limit=2")
    assert [row["name"] for row in next(paging)] == ["a", "b"]
    cast.admin.apply(presets=[{"name": "before", "gpus": 0}, {"name": "tied", "gpus": 1}])
    cast.admin.expect(204, "DELETE", "presets/b/")
    assert [row["name"] for page in paging for row in page] == ["c", "d", "tied", "h100-8g"]


def test_rows_without_a_value_come_last_both_ways(cast):
    for name, lifetime in ("week", "7d"), ("never", None), ("day", "1d"):
        cast.owner.expect(201, "POST", "tokens/", {"name": name, "expires_in": lifetime})
    assert walk(cast.owner, "tokens/?ordering=expires_at&limit=1") == ["day", "week", "test", "never"]
    assert walk(cast.owner, "tokens/?ordering=-expires_at&limit=1") == ["week", "day", "never", "test"]


def test_wrong_orders_cursors_and_filters_are_named(cast):
    cursor = cast.admin.get("people/?ordering=name&limit=1")["next"].partition("cursor=")[2].partition("&")[0]
    for path, field, words in (
        ("people/?ordering=nam", "ordering", "Did you mean 'name'"),
        (f"people/?ordering=-name&cursor={cursor}", "cursor", "not a cursor"),
        (f"projects/?ordering=name&cursor={cursor}", "cursor", "not a cursor"),
        (f"people/?cursor={cursor}", "cursor", "not a cursor"),
        ("people/?cursor=é", "cursor", "not a cursor"),
        ("people/?ordering=name&cursor=é:é", "cursor", "not a cursor"),
        ("loans/?state=over", "state", "'active'"),
        ("workloads/?projct=llm", "projct", "Did you mean 'project'"),
    ):
        assert words in cast.admin.expect(400, "GET", path)["errors"][field][0], path


def test_what_was_tolerated_still_is(cast):
    everybody = cast.admin.get("people/")["results"]
    for query in "limit=0", "limit=many", "limit=5000", "ordering=&cursor=&limit=":
        assert cast.admin.get(f"people/?{query}")["results"] == everybody
    first, second = cast.owner.submit(), cast.owner.submit()
    cursor = base64.b64encode(f"p={Workload.objects.get(key=second).pk}".encode()).decode()
    assert walk(cast.owner, f"workloads/?cursor={cursor}", "id") == [first]


def test_a_filter_means_the_same_in_every_list(cast):
    cast.admin.apply(
        departments=[{"name": "inner", "parent": "research"}, {"name": "research", "budget": {"gpu_hours": 9}}],
        projects=[{"name": "deep", "department": "inner", "title": "Far Down"}],
        presets=[{"name": "p-deep", "project": "deep"}, {"name": "p-product", "department": "product"}],
        people=[{"email": "deep@test.example", "roles": [{"role": "viewer", "project": "deep"}]}],
    )
    cast.lead.expect(201, "POST", "quota-requests/", MORE)
    cast.head.expect(201, "POST", "loans/", LOAN)
    cast.admin.expect(201, "POST", "maintenance/", {"nodes": "a40-1", "starts_at": "2999-01-01", "reason": "Fans"})
    cast.admin.expect(201, "POST", "maintenance/", {"pool": "h100"})
    create(cast.owner, name="mine")
    Experiment.objects.filter(key=create(cast.outsider, name="theirs", project="ranking")).update(state="failed")
    for path, (field, expected) in {
        "presets/?department=RESEARCH": ("name", "p-deep"),
        "presets/?project=nothing": ("name", ""),
        "projects/?q=far d": ("name", "deep"),
        "projects/?pool=a40&archived=no": ("name", "vision"),
        "projects/?department=research&ordering=name": ("name", "deep llm vision"),
        "departments/?department=research": ("name", "inner research"),
        "pools/?project=llm": ("name", "h100"),
        "nodes/?pool=h100&q=-2": ("name", "h100-2"),
        "people/?department=inner&active=true": ("name", "deep@test.example"),
        "grants/?role=researcher&project=vision": ("account", "owner@test.example"),
        "roles/?q=admin": ("name", "administrator department-admin project-admin"),
        "quota-requests/?state=pending&pool=h100&requester=lead@test.example": ("project", "llm"),
        "quota-requests/?state=approved": ("project", ""),
        "loans/?project=vision&state=active": ("borrower", "llm"),
        "loans/?department=product": ("borrower", ""),
        "maintenance/?state=scheduled&q=fan": ("pool", "a40"),
        "maintenance/?state=active": ("pool", "h100"),
        "maintenance/?state=ended": ("pool", ""),
        "experiments/?state=unfinished": ("name", "mine"),
        "experiments/?department=product&requester=outsider@test.example": ("name", "theirs"),
        "budgets/?department=research": ("department", "research"),
        "budgets/?department=product": ("department", ""),
        "who-can/?project=llm&q=team&limit=5": ("account", "teammate@test.example"),
        "pools/h100/map/?q=-1": ("name", "h100-1"),
    }.items():
        assert walk(cast.admin, path, field) == expected.split(), path
    [usage] = cast.admin.get("usage/?pool=H100&department=product")["results"]
    assert [each["name"] for each in usage["branches"]] == ["product", "ranking"]


def test_a_filter_tells_nothing_of_what_the_caller_may_not_see(cast):
    cast.head.expect(201, "POST", "loans/", LOAN)
    assert walk(cast.viewer, "loans/?project=llm", "lender") == [None]
    for path in "loans/", "pools/", "people/":
        assert cast.viewer.get(f"{path}?project=vision")["results"] == []


def test_trials_are_filtered_by_the_state_that_they_show(cast):
    path = f"experiments/{create(cast.owner)}/trials/"
    for values in {}, {"outcome": "stopped"}, {"has_diverged": True}, {"metric": 1}, {"outcome": "failed"}:
        Trial.objects.update(**values)
        [shown] = walk(cast.owner, path, "state")
        states = "queued", "no_metric", "diverged", "stopped", "failed"
        assert [state for state in states if walk(cast.owner, f"{path}?state={state}", "id")] == [shown]


@pytest.mark.slow
@pytest.mark.exhaustive
def test_every_stated_order_pages_through_the_same_rows_in_few_queries(cast, workers, things):
    grow(cast, workers, 1)
    lists = 0
    for template, row in API.items():
        path = template.format(**things)
        if "admin" not in row.get("GET", ()) or "?" in path or not (orderings := _orderings_at(path)):
            continue
        lists += 1
        with CaptureQueriesContext(connection) as usual:
            everything = [str(each) for page in pages(cast.admin, f"{path}?limit=1000") for each in page]
        most = len(usual) + 4  # the rest of a tie is read apart, with what belongs to it
        for ordering in orderings:
            paging, found = pages(cast.admin, f"{path}?ordering={ordering}&limit={len(everything) // 3 + 1}"), []
            while len(found) < len(everything):
                with CaptureQueriesContext(connection) as queries:
                    found += map(str, next(paging))
                assert len(queries) <= most, (path, ordering)
            assert sorted(found) == sorted(everything), (path, ordering)
    assert lists >= 30


def _orderings_at(path):
    parts = f"/api/v1/{path}".split("/")
    for template, item in document()["paths"].items():
        pattern = template.split("/")
        if len(pattern) == len(parts) and all(a == b or "{" in a for a, b in zip(pattern, parts, strict=True)):
            for each in item.get("get", {}).get("parameters", []):
                if each.get("name") == "ordering":
                    return each["schema"]["enum"]
    return []
