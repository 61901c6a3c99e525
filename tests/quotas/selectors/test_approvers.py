from datetime import timedelta

from django.utils import timezone

from quotas.models import QuotaRequest

MORE = {"pool": "h100", "more": 1, "justification": "A deadline"}


def test_a_request_for_quota_names_who_can_decide_it_and_when_it_expires(cast):
    request = cast.lead.expect(201, "POST", "quota-requests/", MORE | {"project": "llm"})
    assert request["deciders"] == ["head@test.example", "admin@test.example"]
    assert request["expires_at"] > request["created_at"]
    page = cast.lead.browser.get(f"/quota-requests/{request['id']}/").text
    assert "It can be decided by head@test.example or admin@test.example." in page

    QuotaRequest.objects.update(created_at=timezone.now() - timedelta(days=31))
    assert "has expired" in cast.head.expect(409, "POST", f"quota-requests/{request['id']}/approve/")["detail"]


def test_a_request_for_quota_that_nobody_can_decide_says_so_at_once(cast):
    request = cast.admin.expect(201, "POST", "quota-requests/", MORE | {"department": "product"})
    assert request["deciders"] == []
    assert "Nobody else may decide" in request["warnings"][0]
    assert "Nobody else may decide" in cast.admin.browser.get(f"/quota-requests/{request['id']}/").text
