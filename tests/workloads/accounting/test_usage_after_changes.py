import html
import re

import pytest

from tests.support.cast import Caller
from tests.support.clock import Clock
from tests.support.history import admit, finish, ran
from workloads.accounting.budgets import refresh_budget_totals
from workloads.models import Attempt

JANUARY = "2025-01-01T00:00Z", "2025-01-01T01:00Z"


def hours(caller, query="by=department", month="2025-01"):
    rows = caller.get(f"usage/report/?month={month}&{query}")["rows"]
    return {row["name"]: round(row["gpu_hours"], 6) for row in rows}


def move(cast, project, department):
    cast.admin.apply(projects=[{"name": project, "department": department, "quota": {"h100": {"guaranteed": 0}}}])


def assert_links_keep_their_totals(caller, query, depth=2):
    """Follows every row of the page, and the rows of what that opens."""
    page = caller.browser.get(f"/usage/{query}")
    assert page.status_code == 200, query
    if page.context["is_by_workload"]:
        return sum(row.figures.gpu_hours for row in page.context["rows"])
    links = re.findall(r'<th scope="row">\s*<a href="([^"]+)"', page.text)
    for row, link in zip(page.context["rows"], map(html.unescape, links), strict=True):
        inside = assert_links_keep_their_totals(caller, link, depth - 1) if depth else None
        assert inside in (None, pytest.approx(row.figures.gpu_hours)), link
    return page.context["report"].total.gpu_hours


def test_usage_budgets_and_readers_stay_with_the_department_that_had_the_project(cast, monkeypatch):
    clock = Clock(monkeypatch)
    budget = {"budget": {"gpu_hours": 1000}}
    cast.admin.apply(
        departments=[{"name": "research", **budget}, {"name": "product", **budget}],
        projects=[{"name": "llm", **budget}],
        people=[{"email": "other@test.example", "roles": [{"role": "department-admin", "department": "product"}]}],
    )
    other = Caller.named("other")
    spanning = admit(cast.owner, 2)
    clock.advance(hours=5)
    move(cast, "llm", "product")
    later = admit(cast.owner, 1)
    clock.advance(hours=5)
    finish(spanning)
    finish(later)

    assert hours(cast.admin) == hours(cast.lead) == {"research": 20, "product": 5}
    assert (hours(cast.head, "project=llm"), hours(other, "project=llm")) == ({"llm": 20}, {"llm": 5})
    assert hours(cast.lead, "department=research") == {"llm": 20}
    other.expect(400, "GET", "usage/report/?department=research")
    for _ in "from attempts", "from a noted sum":
        spent = {row["project"] or row["department"]: row["spent"] for row in cast.admin.get("budgets/")["results"]}
        assert spent == pytest.approx({"research": 20, "product": 5, "llm": 25})
        clock.advance(hours=1)
        refresh_budget_totals()


@pytest.mark.slow
def test_every_row_opens_to_its_own_total_also_after_moves_and_archiving(cast):
    cast.admin.apply(
        departments=[{"name": "lab", "parent": "research"}], projects=[{"name": "deep", "department": "lab"}]
    )
    for gpus, project in enumerate(["llm", "ranking", "deep"], start=1):
        ran(*JANUARY, gpus, project)
    ran(*JANUARY, 8, "vision", "a40")
    cast.admin.apply(departments=[{"name": "lab", "parent": None}], pools=[{"name": "a40", "archived": True}])
    move(cast, "llm", "product")
    cast.admin.apply(projects=[{"name": "vision", "archived": True}])
    ran(*JANUARY, 16, "deep")
    ran(*JANUARY, 32, "llm")

    assert hours(cast.admin) == {"research": 12, "product": 34, "lab": 16}
    assert (hours(cast.head), hours(cast.head, "pool=a40")) == ({"research": 9, "lab": 3}, {"vision": 8})
    for caller in cast.admin, cast.head, cast.owner:
        for by in "department", "pool":
            assert_links_keep_their_totals(caller, f"?month=2025-01&by={by}")
    cast.outsider.expect(400, "GET", "usage/report/?pool=a40")


def test_a_department_that_has_only_past_usage_is_archived_and_not_deleted(cast):
    cast.admin.apply(departments=[{"name": "lab"}], projects=[{"name": "deep", "department": "lab"}])
    ran(*JANUARY, 1, "deep")
    move(cast, "deep", "product")
    assert cast.admin.expect(200, "DELETE", "departments/lab/")["archived"]
    assert hours(cast.admin) == {"lab": 1}


def test_an_attempt_that_the_previous_release_admits_during_an_upgrade_gets_its_place(cast):
    ran(*JANUARY)
    Attempt.objects.update(path="")
    assert sum(hours(cast.admin).values()) == 1
    refresh_budget_totals()
    assert hours(cast.admin) == {"research": 1}
