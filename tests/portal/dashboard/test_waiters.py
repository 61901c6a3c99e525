"""Who waits in each pool, and what is left to give."""

import html

import pytest

from portal.dashboard import overview
from tests.support.clock import hours_pass
from tests.support.in_process_cli import run_cli
from workloads.models import QueueEntry
from workloads.selectors import usage


def _h100(caller, query=""):
    return caller.get(f"usage/?pool=h100{query}")["results"][0]


def _waiting(caller, query=""):
    return [waiter["name"] for waiter in _h100(caller, query)["longest_waiting"]]


def _shown(caller, query=""):
    tables = caller.browser.get(f"/dashboard/{query}").context["tables"]
    return {table.usage.pool.name: [row.workload.name for row in table.usage.waiters.longest] for table in tables}


def _by_branch(caller, field):
    return {branch["name"]: branch[field] for branch in _h100(caller)["branches"]}


@pytest.fixture
def queue(cast, workers):
    """`personal` is held by its owner's limit. `over` and `secret` would pass their projects' limits."""
    cast.admin.apply(
        projects=[
            {"name": "llm", "title": "Language <models>", "policy": {"gpus_per_person": 3}},
            {"name": "vision", "quota": {"h100": {"limit": 4}}},
            {"name": "ranking", "quota": {"h100": {"limit": 4}}},
        ]
    )
    cast.owner.submit(3)
    cast.owner.submit(4, project="vision", pool="h100")
    cast.outsider.submit(4, project="ranking")
    workers.schedule()
    cast.owner.submit(2, name="personal")
    over = cast.owner.submit(1, project="vision", pool=["h100", "a40"], name="over")
    secret = cast.outsider.submit(3, project="ranking", name="secret")
    workers.schedule()
    hours_pass(1.5, QueueEntry.objects.filter(workload__key=over), "since")
    hours_pass(0.1, QueueEntry.objects.filter(workload__key=secret), "since")


def test_each_reader_sees_their_own_waiters_longest_first_and_from_the_first_minute(cast, queue, monkeypatch):
    assert _waiting(cast.admin) == ["over", "secret", "personal"]
    assert _shown(cast.admin) == {"h100": ["over", "secret", "personal"], "a40": []}
    assert (_waiting(cast.head), _waiting(cast.viewer)) == (["over", "personal"], ["personal"])
    assert (_h100(cast.outsider)["waiting"], _shown(cast.outsider)) == (1, {"h100": ["secret"]})
    assert _waiting(cast.admin, "&department=product") == _shown(cast.admin, "?q=product")["h100"] == ["secret"]
    assert _shown(cast.admin, "?department=research")["h100"] == ["over", "personal"]

    page = cast.head.browser.get("/dashboard/").text
    for waiter in _h100(cast.head)["longest_waiting"]:
        assert html.escape(waiter["reason"]) in page
    for words in ">1h30m<", ">under 1m<", "uses 4 of its limit of 4", ">Language &lt;models&gt;</span></small>":
        assert words in page
    assert "secret" not in page

    monkeypatch.setattr(overview, "MAX_WAITERS", 1)
    monkeypatch.setattr(overview, "MIN_WAITERS_PER_POOL", 1)
    page = cast.admin.browser.get("/dashboard/").text
    assert "3 workloads wait." in page
    assert 'href="/workloads/?state=queued&amp;sort=-waited&amp;pool=h100"' in page


def test_work_that_a_personal_limit_holds_is_counted_beside_the_queue(cast, queue, monkeypatch):
    held = {"product": 0, "ranking": 0, "research": 2, "llm": 2, "vision": 0}
    assert _by_branch(cast.admin, "held") == held
    assert (_h100(cast.admin)["queued"], _h100(cast.admin)["held"]) == (4, 2)
    assert "+2 held" in cast.viewer.browser.get("/dashboard/").text
    monkeypatch.setattr(usage, "LARGE_SITE_THRESHOLD", 1)
    usage.refresh_pool_summaries()
    assert _by_branch(cast.admin, "held") == held


def test_what_is_left_to_give_is_shown_to_those_who_see_all_that_was_given(cast):
    cast.admin.apply(
        pools=[{"name": "h100", "nodes": 3}], projects=[{"name": "llm", "quota": {"h100": {"guaranteed": 5}}}]
    )
    temporary = {"pool": "h100", "ends_at": "2999-01-01"}
    cast.admin.expect(201, "POST", "temporary-quotas/", temporary | {"department": "research", "gpus": 2})
    cast.head.expect(201, "POST", "temporary-quotas/", temporary | {"project": "vision", "gpus": 1})

    assert [_h100(caller)["left_to_give"] for caller in (cast.admin, cast.head)] == [24 - 14 - 4, None]
    assert _by_branch(cast.head, "left_to_give") == {"research": 14 - 5 - 5, "llm": None, "vision": None}
    assert _by_branch(cast.lead, "left_to_give") == {"research": None, "llm": None}
    assert "<b>6</b> left to give" in cast.admin.browser.get("/dashboard/").text
    assert "<b>4</b> left to give in research" in cast.head.browser.get("/dashboard/").text
    assert "to give" not in cast.lead.browser.get("/dashboard/").text


def test_the_command_names_the_waiters_and_what_is_left(cast, queue, live_server):
    printed = " ".join(run_cli(live_server, cast.admin, "quota", "--pool", "h100").split())
    assert "h100: 11 of 16 GPUs in use, 0 left to give." in printed
    assert "over vision owner@test.example 1 1h30m vision uses 4 of its limit of 4" in printed
    assert printed.index("over vision") < printed.index("secret ranking") < printed.index("personal llm")
