import pytest

from quotas.models import Pool
from quotas.selectors.pool_state import empty_pool_state
from quotas.services.requests import expire_requests_and_temporary_quota
from tests.support.clock import Clock
from tests.support.confirming import confirmed

FEBRUARY = "2025-02-01T00:00:00Z"
MARCH = "2025-03-01T00:00:00Z"
AS_SET = {"research": (12, 16), "product": (4, None), "llm": (8, 12), "vision": (4, None), "ranking": (4, None)}


@pytest.fixture
def clock(cast, monkeypatch):
    return Clock(monkeypatch)


def in_force(pool="h100"):
    """The guarantees and limits that the scheduler goes by."""
    branches = empty_pool_state(Pool.objects.get(name=pool)).branches.values()
    return {branch.name: (branch.promised, branch.limit) for branch in branches}


def give(caller, gpus, ends_at=FEBRUARY, status=201, **fields):
    body = {"pool": "h100", "gpus": gpus, "ends_at": ends_at, **fields}
    return caller.expect(status, "POST", "temporary-quotas/", body)


def approve(asker, approver, more, until=FEBRUARY, status=200, **fields):
    body = {"pool": "h100", "more": more, "justification": "A deadline", "until": until, **fields}
    key = asker.expect(201, "POST", "quota-requests/", body)["id"]
    return approver.expect(status, "POST", f"quota-requests/{key}/approve/")


def set_quota(caller, path, status=200, pool="h100", **quota):
    return caller.expect(status, "PATCH", path, {"quota": {pool: quota}})


def told(caller, workers):
    workers.deliver()
    return " ".join(row["detail"] for row in caller.get("notifications/")["results"])


def test_what_a_department_passes_on_by_an_edit_goes_back_exactly_and_its_people_are_told(cast, workers, clock):
    approve(cast.head, cast.admin, 8, department="research")
    raised = {"projects": [{"name": "llm", "quota": {"h100": {"guaranteed": 16, "limit": 16}}}]}
    cast.head.apply(**raised)
    assert in_force() == AS_SET | {"research": (20, 24), "llm": (16, 16)}
    assert cast.head.apply(**raised)["changes"] == []
    assert cast.lead.get("projects/llm/")["quota"]["h100"]["guaranteed"] == 8
    assert "would add up to 21" in set_quota(cast.head, "projects/vision/", 400, guaranteed=5)["detail"]
    assert "llm has 8 more until 2025-02-01" in cast.head.browser.get("/dashboard/?edit=project:llm:h100").text
    for page in "/projects/llm/", "/projects/llm/edit/":
        assert "Out of the temporary quota of research" in cast.head.browser.get(page).text

    clock.go_to(FEBRUARY)
    assert in_force() == AS_SET  # by the clock, before any sweep
    expire_requests_and_temporary_quota()
    assert in_force() == AS_SET
    assert "8 more in h100 for llm has ended. llm is now guaranteed 8" in told(cast.lead, workers)
    assert "8 more in h100 for research has ended" in told(cast.head, workers)
    assert [row["state"] for row in cast.head.get("quota-requests/")["results"]] == ["ended"]


def test_no_edit_apply_or_export_disturbs_it(cast, clock):
    before = cast.admin.get("site/")
    approve(cast.head, cast.admin, 4, department="research")
    approve(cast.lead, cast.head, 4, project="llm")
    approve(cast.outsider, cast.admin, 1, project="ranking", status=409)
    give(cast.admin, 2, department="product", pool="a40")
    assert cast.admin.get("site/") == before
    assert cast.admin.apply(**before)["changes"] == []
    set_quota(cast.head, "projects/llm/", limit=10)
    cast.admin.expect(200, "PATCH", "departments/product/", {"quota": {"a40": None}})
    assert (in_force()["llm"], in_force("a40")["product"]) == ((12, 14), (2, None))
    clock.go_to(FEBRUARY)
    assert (in_force(), "product" in in_force("a40")) == (AS_SET | {"llm": (8, 10)}, False)


def test_it_never_outlasts_what_the_department_has_to_give(cast, clock):
    set_quota(cast.admin, "departments/research/", guaranteed=13)
    above = give(cast.admin, 3, department="research")
    assert "only until 2025-02-01" in give(cast.head, 4, MARCH, 400, project="llm")["detail"]
    assert "only for a time" in approve(cast.lead, cast.head, 4, None, 409, project="llm")["detail"]
    request = approve(cast.lead, cast.head, 4, MARCH, project="llm")
    parts = cast.lead.get("temporary-quotas/?project=llm")["results"]
    assert sorted((part["gpus"], part["ends_at"]) for part in parts) == [(1, MARCH), (3, FEBRUARY)]
    assert (
        "End the temporary quota first" in set_quota(cast.admin, "departments/research/", 400, guaranteed=12)["detail"]
    )

    cast.head.expect(403, "POST", f"temporary-quotas/{above['id']}/end/")
    assert confirmed(cast.admin.browser, f"/temporary-quotas/{above['id']}/end/").status_code == 302
    cast.admin.expect(409, "POST", f"temporary-quotas/{above['id']}/end/")
    assert (in_force()["llm"], cast.lead.get(f"quota-requests/{request['id']}/")["state"]) == ((9, 13), "approved")


def test_a_pool_that_is_open_for_a_time_closes_at_every_level(cast, clock):
    cast.admin.apply(
        departments=[{"name": "lab", "parent": "product"}], projects=[{"name": "deep", "department": "lab"}]
    )
    before = cast.admin.get("site/")
    above = give(cast.admin, 4, department="product", pool="a40")
    cast.admin.apply(
        departments=[{"name": "lab", "quota": {"a40": {"guaranteed": 3}}}],
        projects=[{"name": "deep", "quota": {"a40": {"guaranteed": 3}}}, {"name": "ranking", "quota": {"a40": {}}}],
    )
    assert [in_force("a40")[name][0] for name in ("product", "lab", "deep", "ranking")] == [4, 3, 3, 0]
    assert cast.admin.get("site/") == before
    cast.admin.expect(200, "POST", f"temporary-quotas/{above['id']}/end/")
    assert set(Pool.objects.get(name="a40").quotas.values_list("scope__name", flat=True)) == {"research", "vision"}


@pytest.mark.parametrize(
    ("path", "change"),
    [
        ("projects/llm/", {"archived": True}),
        ("projects/llm/", {"department": "product", "quota": {"h100": {"guaranteed": 0}}}),
        ("pools/h100/", {"archived": True}),
    ],
)
def test_it_ends_with_a_move_or_an_archiving(cast, workers, clock, path, change):
    set_quota(cast.admin, "departments/research/", guaranteed=14)
    give(cast.head, 2, project="llm")
    cast.admin.expect(200, "PATCH", path, change)
    assert cast.admin.get("temporary-quotas/?state=active")["results"] == []
    assert "has ended, because" in told(cast.lead, workers)


def test_it_is_lent_only_for_as_long_as_it_lasts(cast, clock):
    give(cast.admin, 4, department="product")
    loan = {"lender": "product", "borrower": "research", "pool": "h100", "gpus": 6}
    assert "ends before the loan" in cast.admin.expect(400, "POST", "loans/", loan | {"ends_at": MARCH})["detail"]
    cast.admin.expect(201, "POST", "loans/", loan | {"ends_at": FEBRUARY})
    assert cast.admin.apply(**cast.admin.get("site/"))["changes"] == []
    assert (in_force()["product"], in_force()["research"]) == ((2, None), (18, 22))
