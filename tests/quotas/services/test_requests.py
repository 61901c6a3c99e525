from datetime import timedelta

import pytest
from django.utils import timezone

from quotas.models import QuotaRequest
from quotas.services.requests import expire_requests_and_temporary_quota


def ask(caller, status=201, **fields):
    body = {"pool": "h100", "more": 4, "justification": "A deadline", "until": "2999-01-01", **fields}
    return caller.expect(status, "POST", "quota-requests/", body).get("id")


def decide(caller, key, action="approve", status=200):
    return caller.expect(status, "POST", f"quota-requests/{key}/{action}/")


def quota(cast, path, pool="h100"):
    """The guarantee and the limit, with temporary quota."""
    [usage] = [usage for usage in cast.admin.get("usage/")["results"] if usage["pool"] == pool]
    found = [branch for branch in usage["branches"] if branch["name"] == path.split("/")[1]]
    return (found[0]["guaranteed"] + found[0]["temporary"], found[0]["limit"]) if found else None


def its_day_comes(key):
    QuotaRequest.objects.filter(pk=key).update(until=timezone.now() - timedelta(days=3))
    expire_requests_and_temporary_quota()


def test_a_request_is_decided_one_level_up_and_undone_on_its_date(cast):
    key = ask(cast.lead, project="llm")
    assert "4 more in h100 for llm" in cast.head.browser.get("/approvals/").text
    assert "0 of the 12 that research is guaranteed" in cast.head.browser.get(f"/quota-requests/{key}/").text
    assert "add up to 16" in decide(cast.head, key, status=409)["detail"]
    page = cast.head.browser.post(f"/quota-requests/{key}/approve/", {"comment": "Good luck"})
    assert (page.status_code, "add up to 16" in page.text, "Good luck" in page.text) == (409, True, True)

    above = ask(cast.head, department="research")
    assert "one level up" in decide(cast.head, above, status=403)["detail"]
    decide(cast.admin, above)
    assert cast.head.browser.post(f"/quota-requests/{key}/approve/", {"comment": "Good luck"}).status_code == 302
    assert (quota(cast, "departments/research/"), quota(cast, "projects/llm/")) == ((16, 20), (12, 16))
    decide(cast.head, key, status=409)

    its_day_comes(key)
    expire_requests_and_temporary_quota()
    assert (quota(cast, "projects/llm/"), cast.lead.get(f"quota-requests/{key}/")["state"]) == ((8, 12), "ended")


@pytest.mark.parametrize("same_day", [True, False])
def test_what_was_passed_on_for_a_time_ends_first_and_siblings_lose_nothing(cast, same_day):
    decide(cast.admin, above := ask(cast.head, department="research"))
    decide(cast.head, below := ask(cast.lead, project="llm"))
    if same_day:
        QuotaRequest.objects.filter(pk=below).update(until=timezone.now())
    its_day_comes(above)
    assert (quota(cast, "projects/llm/"), quota(cast, "projects/vision/")) == ((8, 12), (4, None))


def test_a_pool_that_was_opened_for_a_time_is_closed_again(cast):
    cast.admin.apply(projects=[{"name": "vision", "quota": {"a40": {"guaranteed": 4}}}])
    decide(cast.head, key := ask(cast.lead, project="llm", pool="a40"))
    assert quota(cast, "projects/llm/", "a40") == (4, None)
    its_day_comes(key)
    assert quota(cast, "projects/llm/", "a40") is None


@pytest.mark.parametrize("opener_ends_first", [True, False])
def test_a_pool_that_two_requests_kept_open_is_closed_with_the_last(cast, opener_ends_first):
    cast.admin.apply(projects=[{"name": "vision", "quota": {"a40": {"guaranteed": 4}}}])
    keys = [ask(cast.lead, project="llm", pool="a40", more=2) for _ in range(2)]
    for key in keys:
        decide(cast.head, key)
    first, last = keys if opener_ends_first else reversed(keys)
    its_day_comes(first)
    assert quota(cast, "projects/llm/", "a40") == (2, None)
    its_day_comes(last)
    assert quota(cast, "projects/llm/", "a40") is None


def test_nobody_decides_their_own_and_an_undecided_one_expires(cast):
    key = ask(cast.head, project="llm")
    assert "your own request" in decide(cast.head, key, status=403)["detail"]
    its_day_comes(key)
    assert (quota(cast, "projects/llm/"), cast.head.get(f"quota-requests/{key}/")["state"]) == ((8, 12), "expired")


@pytest.mark.parametrize(
    "bad", [{"justification": " "}, {"more": 0}, {"until": "2001-01-01"}, {"until": "31/12/2999"}, {"pool": "h1"}]
)
def test_a_bad_request_names_its_field(cast, bad):
    body = {"project": "llm", "pool": "h100", "more": 1, "justification": "x", **bad}
    assert list(cast.lead.expect(400, "POST", "quota-requests/", body)["errors"]) == list(bad)


def test_more_can_be_asked_for_in_a_pool_where_there_is_no_quota_yet(cast):
    cast.admin.apply(pools=[{"name": "l40", "nodes": 1, "node": {"gpus": 4, "cpu": 8, "memory": "64Gi"}}])
    form = cast.head.browser.get("/new/quota-request/?scope=department:research").context["form"]
    assert form.fields["pool"].widget.choices == [("h100", "h100"), ("a40", "a40"), ("l40", "l40 (no quota yet)")]

    below = ask(cast.lead, project="llm", pool="l40", more=2, until=None)
    assert "research has no quota in l40" in decide(cast.head, below, status=409)["detail"]
    decide(cast.admin, ask(cast.head, department="research", pool="l40", until=None))
    decide(cast.head, below)
    assert (quota(cast, "departments/research/", "l40"), quota(cast, "projects/llm/", "l40")) == ((4, None), (2, None))
