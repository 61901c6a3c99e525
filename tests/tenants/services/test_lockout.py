"""No setting can lock the last administrator out."""

from datetime import timedelta

import pytest
from django.test import Client
from django.utils import timezone

from tenants.models import Account, Grant, Identity
from tests.support.cast import Caller
from tests.support.clock import in_hours

ADMIN, PASSWORD = "admin@test.example", "correct horse battery"
PROVIDER = {"name": "company", "domains": "test.example", "issuer": "https://sso.test.example", "client_id": "x"}


@pytest.fixture
def with_password(cast):
    """The session is an old one, as long after a one-time link."""
    cast.admin.apply(access={"passwords": True})
    assert cast.admin.browser.post("/account/password/", {"password": PASSWORD, "again": PASSWORD}).status_code == 302


def refusal(cast, method, path, body=None):
    return cast.admin.expect(400 if path == "access/" else 409, method, path, body)["detail"]


def test_an_only_administrator_with_a_password_keeps_it(cast, with_password):
    assert "First add a second factor" in refusal(cast, "PATCH", "access/", {"require_totp": True})
    assert "lock you out" in refusal(cast, "PATCH", "access/", {"passwords": False})
    assert "lock you out" in refusal(cast, "POST", f"people/{ADMIN}/reset-sign-in/")
    assert "Sign out, sign in again" not in cast.owner.browser.get("/account/password/").text

    cast.admin.expect(201, "POST", "providers/", PROVIDER)  # which nobody has seen work
    assert "sign in through it" in refusal(cast, "PATCH", "access/", {"passwords": False})
    assert Client().post("/sign-in/", {"email": ADMIN, "with_password": ""}).context["asks_password"]
    assert Client().post("/sign-in/", {"email": ADMIN, "password": PASSWORD}).status_code == 302


def test_an_only_administrator_at_a_provider_keeps_it(cast):
    cast.admin.expect(201, "POST", "providers/", PROVIDER)
    signed_in_at = timezone.now() - timedelta(days=3)
    Identity.objects.create(
        account=cast.admin.account, issuer=PROVIDER["issuer"], subject="1", signed_in_at=signed_in_at
    )
    assert "lock you out" in refusal(cast, "DELETE", "providers/company/")
    for change in {"issuer": "https://other.test.example"}, {"subject_claim": "oid"}:
        assert "lock you out" in refusal(cast, "PATCH", "providers/company/", change)
    lapsing = cast.admin.expect(400, "PATCH", "access/", {"keys_lapse_after": "2d"})
    assert "your own tokens would lapse at once" in lapsing["detail"]
    cast.admin.expect(200, "PATCH", "providers/company/", {"title": "Company", "subject_claim": None})


def test_the_role_cannot_be_left_to_somebody_who_could_not_use_it(cast, with_password):
    own = f"grants/{Grant.objects.get(role='administrator').pk}/"
    until = {"role": "administrator", "until": in_hours(1)}
    assert "with no end date" in refusal(cast, "POST", "grants/", {"email": ADMIN, **until})
    robot = Caller(cast.admin.expect(201, "POST", "service-accounts/", {"name": "r", "role": "administrator"})["token"])
    cast.admin.expect(201, "POST", "grants/", {"email": "lead@test.example", **until})
    assert "only administrator" in refusal(cast, "DELETE", own)
    robot.expect(409, "PATCH", f"people/{ADMIN}/", {"active": False})
    cast.admin.expect(201, "POST", "grants/", {"email": "head@test.example", "role": "administrator"})
    assert "no administrator could sign in" in refusal(cast, "DELETE", own)
    Account.objects.filter(name="head@test.example").update(password=Account.objects.get(name=ADMIN).password)
    cast.admin.expect(204, "DELETE", own)


def test_an_only_administrator_who_came_by_a_link_cannot_end_their_own_access(cast, settings):
    for action in "reset-sign-in", "end-access":
        assert "could not sign in again" in refusal(cast, "POST", f"people/{ADMIN}/{action}/")
    settings.DEMO = False
    assert "without a one-time link" in cast.admin.browser.get("/security/").text
