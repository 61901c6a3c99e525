from datetime import timedelta

import pytest
from django.core import serializers
from django.test import Client
from django.utils import timezone

from tenants.auth.principal import Principal
from tenants.models import AuditEntry, SignInLink, Token
from tenants.services.tokens import create_sign_in_link
from tests.support.cast import Caller


def service_account(creator, role="researcher", status=201, **where):
    return creator.expect(status, "POST", "service-accounts/", {"name": "bot", "role": role, **where})


def test_a_service_accounts_token_is_shown_once_and_stored_only_as_a_digest(cast):
    token = service_account(cast.lead, project="llm")["token"]
    assert Caller(token).names("projects/") == ["llm"]
    stored = serializers.serialize("json", [*Token.objects.all(), *AuditEntry.objects.all()])
    assert token[3:] not in stored + str(cast.lead.get("service-accounts/"))


def test_deleting_a_service_account_ends_its_access(cast):
    bot = Caller(service_account(cast.lead, project="llm")["token"])
    cast.owner.expect(403, "DELETE", "service-accounts/bot/")
    cast.lead.expect(204, "DELETE", "service-accounts/bot/")
    bot.expect(401, "GET", "me/")


@pytest.mark.parametrize(
    ("creator", "role", "where", "status"),
    [
        ("owner", "viewer", {"project": "llm"}, 403),
        ("lead", "department-admin", {"department": "research"}, 403),
        ("lead", "administrator", {"project": "llm"}, 403),
        ("lead", "researcher", {}, 403),
        ("head", "administrator", {}, 403),
        ("head", "researcher", {"project": "ranking"}, 400),
        ("admin", "administrator", {"project": "llm"}, 400),
        ("admin", "reseacher", {"project": "llm"}, 400),
        ("admin", "viewer", {"project": "llm", "department": "research"}, 400),
    ],
)
def test_nobody_grants_what_they_do_not_hold(cast, creator, role, where, status):
    service_account(getattr(cast, creator), role, status, **where)
    getattr(cast, creator).expect(status, "POST", "grants/", {"email": "new@test.example", "role": role, **where})
    assert cast.admin.names("service-accounts/") == []
    assert "new@test.example" not in cast.admin.names("people/")


def test_a_role_can_be_given_before_a_first_sign_in_and_taken_back(cast):
    grant = cast.head.expect(
        201, "POST", "grants/", {"email": "New@Test.example", "role": "viewer", "department": "research"}
    )
    newcomer = Caller.named("new")
    assert newcomer.names("projects/") == ["llm", "vision"]
    cast.head.expect(204, "DELETE", f"grants/{grant['id']}/")
    assert newcomer.names("projects/") == []


def test_the_last_administrator_cannot_be_removed(cast):
    [grant] = cast.admin.get("me/")["roles"]
    assert "only administrator" in cast.admin.expect(409, "DELETE", f"grants/{grant['id']}/")["detail"]


def test_a_missing_wrong_expired_or_revoked_token_is_401(cast):
    expired, revoked = (cast.owner.expect(201, "POST", "tokens/", {"name": "t", "expires_in": "1h"}) for _ in range(2))
    assert Caller(expired["token"]).get("me/")["name"] == "owner@test.example"
    Token.objects.filter(pk=expired["id"]).update(expires_at=timezone.now())
    cast.teammate.expect(404, "DELETE", f"tokens/{revoked['id']}/")
    cast.owner.expect(204, "DELETE", f"tokens/{revoked['id']}/")
    for token in "", "tw_wrong", "é", expired["token"], revoked["token"]:
        Caller(token).expect(401, "GET", "workloads/")


def test_a_session_cookie_does_not_open_the_api(cast):
    assert cast.admin.browser.get("/api/v1/me/").status_code == 401


def test_a_sign_in_link_works_once(cast):
    link = create_sign_in_link(Principal.system(), cast.owner.account)
    Client().head(link)
    first, second = Client(), Client()
    assert b"owner@test.example" in first.get(link, follow=True).content
    assert second.get(link).status_code == 400
    assert second.get("/").url == "/sign-in/?next=/"


def test_an_old_sign_in_link_is_refused(cast):
    link = create_sign_in_link(Principal.system(), cast.owner.account)
    SignInLink.objects.update(expires_at=timezone.now() - timedelta(seconds=1))
    assert Client().get(link).status_code == 400


@pytest.mark.parametrize(
    ("asked", "given"), [("/pools/", "/pools/"), ("//other.example/", "/"), ("https://other.example", "/")]
)
def test_a_pasted_link_leads_on_only_within_the_portal(cast, asked, given):
    link = create_sign_in_link(Principal.system(), cast.owner.account)
    assert Client().post(f"/sign-in/?next={asked}", {"link": link}).url == given


def test_the_audit_log_has_actor_address_and_old_and_new_values(cast):
    cast.head.expect(200, "PATCH", "projects/llm/", {"quota": {"h100": {"limit": 10}}})
    entry = cast.head.get("audit/")["results"][0]
    assert {key: entry[key] for key in ("actor", "address", "action", "target", "old", "new")} == {
        "actor": "head@test.example",
        "address": "127.0.0.1",
        "action": "quota.update",
        "target": "llm in h100",
        "old": {"limit": 12},
        "new": {"limit": 10},
    }


def test_the_audit_log_is_for_administrators_each_to_their_own_part(cast):
    cast.owner.expect(403, "GET", "audit/")
    assert "ranking" in str(cast.admin.get("audit/"))
    assert "ranking" not in str(cast.head.get("audit/"))


def test_the_audit_log_keeps_no_value_of_a_variable(cast):
    cast.admin.expect(200, "PATCH", "environments/nemo/", {"env": {"KEY": "hunter2"}})
    cast.owner.submit(env={"KEY": "hunter2"})
    assert "hunter2" not in str(cast.admin.get("audit/"))


def test_many_roles_allow_exactly_their_own_branches(cast):
    names = [f"team-{number}" for number in range(12)]
    roles = [{"role": "viewer", "project": name} for name in names[:10]] + [
        {"role": "viewer", "department": "research"}
    ]
    projects = [{"name": name, "department": "product"} for name in names]
    cast.admin.apply(projects=projects, people=[{"email": "viewer@test.example", "roles": roles}])
    cast.owner.submit()
    cast.outsider.submit(project="ranking")
    assert cast.viewer.names("projects/") == sorted(["llm", "vision", *names[:10]])
    assert cast.viewer.names("departments/") == ["product", "research"]
    assert [row["project"] for row in cast.viewer.get("workloads/")["results"]] == ["llm"]
