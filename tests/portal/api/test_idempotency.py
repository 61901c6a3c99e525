import gzip
import os

import pytest
from django.db import OperationalError

from portal.models import IdempotencyRecord
from quotas.models import QuotaRequest
from tenants.models import Account, Token
from tests.portal.who_may import EXPERIMENT, MORE, WORKLOAD
from tests.support.cast import Caller
from tests.support.clock import hours_pass
from tests.support.workers import at_once
from workloads.models import CodeArchive, Workload
from workloads.services import code

KEY = {"Idempotency-Key": "k"}


def test_a_repeat_is_answered_the_same_and_does_nothing(cast):
    first = cast.lead.call("POST", "quota-requests/", MORE, KEY)
    again = cast.lead.call("POST", "quota-requests/", dict(reversed(MORE.items())), KEY)
    assert (again.status_code, again.content, again["ETag"]) == (201, first.content, first["ETag"])
    assert (first.get("Idempotency-Replayed"), again["Idempotency-Replayed"]) == (None, "true")
    assert QuotaRequest.objects.count() == 1

    key = cast.owner.submit()
    for action, status in ("cancel", 200), ("retry", 201):
        once = {"Idempotency-Key": action}
        replies = [cast.owner.expect(status, "POST", f"workloads/{key}/{action}/", body, once) for body in (None, {})]
        assert replies[0] == replies[1]
    cast.owner.act("cancel", key, 409)
    assert Workload.objects.count() == 2


def test_a_key_is_for_one_caller_and_one_request(cast):
    cast.lead.expect(201, "POST", "quota-requests/", MORE, KEY)
    for path, body in (
        ("quota-requests/", MORE | {"more": 2}),
        ("quota-requests/?a=b", MORE),
        ("tokens/", MORE),
        ("workloads/", WORKLOAD),
        ("experiments/", EXPERIMENT),
    ):
        assert "new key" in cast.lead.expect(409, "POST", path, body, KEY)["detail"]
    made = [cast.owner.expect(201, "POST", "workloads/", WORKLOAD, KEY)["id"] for _ in range(2)]
    assert (made[0], IdempotencyRecord.objects.count()) == (made[1], 2)
    cast.owner.expect(409, "POST", "tokens/", {"name": "new"}, KEY)
    assert "255" in cast.owner.expect(400, "POST", "tokens/", {"name": "new"}, {"Idempotency-Key": "k" * 256})["detail"]


def test_a_secret_is_kept_encrypted_and_is_not_shown_to_a_narrower_token(cast):
    token = cast.admin.expect(201, "POST", "tokens/", {"name": "new"}, KEY)["token"]
    assert cast.admin.expect(201, "POST", "tokens/", {"name": "new"}, KEY)["token"] == token
    assert token not in str(list(IdempotencyRecord.objects.values()))
    narrow = Caller(cast.admin.expect(201, "POST", "tokens/", {"name": "narrow", "role": "viewer"})["token"])
    narrow.expect(409, "POST", "tokens/", {"name": "new"}, KEY)


def test_refusals_dry_runs_and_uploads_are_not_remembered(cast, monkeypatch):
    cast.admin.expect(400, "POST", "presets/", {"name": "new", "project": "later"}, KEY)
    cast.admin.expect(200, "POST", "workloads/dry-run/", WORKLOAD, KEY)
    cast.admin.expect(200, "POST", "site/?dry_run=true", {"projects": [{"name": "later"}]}, KEY)
    monkeypatch.setattr(code, "repack", lambda received, packed, *_: packed.write(gzip.compress(os.urandom(8))))
    for content in "a", "b":
        cast.admin.expect(201, "POST", "code/?project=llm", content, KEY)
    assert (IdempotencyRecord.objects.count(), CodeArchive.objects.count()) == (0, 2)
    cast.admin.apply(projects=[{"name": "later"}])
    cast.admin.expect(201, "POST", "presets/", {"name": "new", "project": "later"}, KEY)


def test_a_change_is_undone_if_its_reply_cannot_be_kept(cast, monkeypatch):
    def fail(_):
        raise OperationalError

    body = {"name": "robot", "role": "viewer", "project": "llm"}
    with monkeypatch.context() as patched:
        patched.setattr("portal.api.idempotency.encrypt", fail)
        cast.lead.expect(503, "POST", "service-accounts/", body, KEY)
    assert not Account.objects.services().exists()
    cast.lead.expect(201, "POST", "service-accounts/", body, KEY)


def test_a_key_lasts_a_week(cast):
    first = cast.owner.expect(201, "POST", "tokens/", {"name": "new"}, KEY)
    cast.owner.expect(201, "POST", "tokens/", {"name": "other"}, {"Idempotency-Key": "other"})
    hours_pass(7 * 24 - 1, IdempotencyRecord.objects.all(), "created_at")
    assert cast.owner.expect(201, "POST", "tokens/", {"name": "new"}, KEY) == first
    hours_pass(2, IdempotencyRecord.objects.all(), "created_at")
    assert cast.owner.expect(201, "POST", "tokens/", {"name": "new"}, KEY)["id"] != first["id"]
    assert [each.key for each in IdempotencyRecord.objects.all()] == ["k"]


@pytest.mark.parametrize(
    ("path", "body", "rows"), [("tokens/", {"name": "new"}, Token.objects), ("workloads/", WORKLOAD, Workload.objects)]
)
def test_repeats_at_the_same_moment_do_the_work_once(cast, path, body, rows):
    before = rows.count()
    replies = at_once(*[lambda: cast.owner.expect(201, "POST", path, body, KEY)] * 6)
    assert (len({each["id"] for each in replies}), rows.count()) == (1, before + 1)
