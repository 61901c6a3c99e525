"""Sign-in and API tokens, against a provider that can be made to misbehave."""

import json
import time
from urllib.parse import parse_qs, urlsplit

import jwt
import pytest
from allauth.core.context import request_context
from django.contrib.auth.models import AnonymousUser
from django.core.cache import cache
from django.test import AsyncRequestFactory, Client, RequestFactory

from tenants.auth.session_store import SessionStore
from tenants.auth.sso.views import authorization_url
from tenants.models import Account, AuditEntry, Identity, Provider, Scope, Secret
from tenants.services.ownership import run_as_of
from tests.support.cast import Caller
from tests.support.clock import hours_pass
from tests.support.providers import AUDIENCE, MockProvider

OWNER, NEW = "owner@test.example", "new@test.example"
SECRET = "the client's s3cret"


@pytest.fixture
def provider(cast):
    mock = MockProvider()
    cast.admin.expect(201, "POST", "secrets/", {"name": "sso", "value": SECRET})
    settings = {"issuer": mock.issuer, "client_id": "turnwell", "client_secret": "sso", "audience": AUDIENCE}
    cast.admin.apply(
        providers=[{"name": "company", "domains": "Test.example", **settings}],
        groups=[{"name": "/ml/vision", "roles": [{"role": "researcher", "project": "vision"}]}],
    )
    yield mock
    mock.close()


def who(browser):
    page = browser.get("/account/")
    return page.context["principal"].name if page.status_code == 200 else None


def roles(caller):
    return sorted((grant["role"], grant["project"]) for grant in caller.get("me/")["roles"])


def test_a_provider_is_given_the_public_address_whatever_a_proxy_passed_on(provider, settings):
    settings.PUBLIC_URL = "https://portal.example"
    settings.ALLOWED_HOSTS = ["portal.example"]
    for factory in RequestFactory(), AsyncRequestFactory():
        request = factory.post("/sign-in/")
        request.session = SessionStore()
        request.user = AnonymousUser()
        with request_context(request):
            url = authorization_url(request, Provider.objects.get(), OWNER, "/")
        assert parse_qs(urlsplit(url).query)["redirect_uri"] == ["https://portal.example/sso/company/callback/"]


def test_an_invited_person_signs_in_and_goes_where_they_were_going(cast, provider):
    browser, answer = provider.sign_in(OWNER.title(), "u1", name="Example Owner")
    assert (answer["Location"], who(browser)) == ("/workloads/", OWNER)
    entry = cast.admin.get("audit/?action=person.sign-in")["results"][0]
    assert (entry["actor"], entry["address"], entry["new"]) == (OWNER, "127.0.0.1", {"way": "provider company"})
    assert browser.post("/sign-out/").status_code == 302
    assert who(browser) is None


@pytest.mark.parametrize(
    ("email", "claims", "message"),
    [
        (NEW, {}, "has no role here, and the provider sent no groups"),
        (NEW, {"groups": ["others"]}, "none of its groups has one"),
        (OWNER, {"email_verified": None}, "no verified email address"),
        (OWNER, {"email_verified": "false"}, "no verified email address"),
        (OWNER, {"userinfo": {"email": "admin@test.example"}}, "no verified email address"),
        ("partner@other.example", {"typed": OWNER}, "is not in the domains of provider company"),
        (OWNER, {"userinfo": {"sub": "u2"}}, "another in userinfo"),
        (OWNER, {"aud": "another-client"}, "its ID token is not valid"),
        (OWNER, {"iss": "https://elsewhere.example"}, "its ID token is not valid"),
        (OWNER, {"exp": 1}, "its ID token is not valid"),
        ("somebody@unknown.example", {}, "No provider is connected for that address"),
    ],
)
def test_there_is_no_open_sign_up_and_no_way_into_somebody_elses_invitation(cast, provider, email, claims, message):
    cast.admin.apply(people=[{"email": "partner@other.example", "roles": [{"role": "administrator"}]}])
    browser, answer = provider.sign_in(email, "u1", **claims)
    assert (answer.status_code, who(browser)) == (400, None)
    assert message in answer.text
    assert not Account.objects.filter(name=NEW).exists()
    assert message in AuditEntry.objects.filter(action="person.sign-in-refused").get().new["reason"]


def test_a_callback_that_was_not_started_in_this_browser_signs_nobody_in(provider):
    provider.sign_in(OWNER, "u1")
    stranger = Client()
    assert "not started here" in stranger.get("/sso/company/callback/?code=c&state=guess").text
    assert who(stranger) is None


def test_s1_a_token_for_another_client_or_of_a_deactivated_person_is_401(cast, provider):
    provider.sign_in(OWNER, "u1")
    assert Caller(provider.token("u1")).get("me/")["name"] == OWNER
    unsigned = jwt.encode(
        {"iss": provider.issuer, "aud": AUDIENCE, "sub": "u1", "exp": 2**40}, None, "none", {"kid": "one"}
    )
    shared = jwt.encode(
        {"iss": provider.issuer, "aud": AUDIENCE, "sub": "u1", "exp": 2**40}, "k" * 32, "HS256", {"kid": "one"}
    )
    forged = provider.token("u1").rpartition(".")[0] + "." + provider.token("u2").rpartition(".")[2]
    for token, cause in [
        (provider.token("u1", aud="another-client"), "another audience"),
        (provider.token("u1", iss="https://elsewhere.example"), "from no provider"),
        (provider.token("u1", exp=int(time.time()) - 60), "has expired"),
        (provider.token("u1", exp=None), "lacks an audience or an expiry"),
        (provider.token("u1", at_hash="x"), "ID token"),
        (provider.token("u1", key_name="foreign"), "signature is wrong"),
        (forged, "signature is wrong"),
        (unsigned, "algorithm is not allowed"),
        (shared, "algorithm is not allowed"),
        ("a.b.c", "malformed"),
        (provider.token("nobody"), "no verified email"),
    ]:
        assert cause in Caller(token).expect(401, "GET", "me/")["detail"]
    assert provider.calls.count("/keys") == 1
    cast.admin.expect(200, "PATCH", f"people/{OWNER}/", {"active": False})
    assert "deactivated" in Caller(provider.token("u1")).expect(401, "GET", "me/")["detail"]
    assert "deactivated" in provider.sign_in(OWNER, "u1")[1].text


def test_new_keys_are_fetched_and_known_ones_outlast_an_outage(provider):
    token = provider.token("u1", email=OWNER, email_verified=True)
    Caller(token).get("me/")
    provider.key_names = ["two"]
    cache.delete_many([key[3:] for key in list(cache._cache) if key.endswith(":tried")])
    Caller(provider.token("u1", key_name="two")).get("me/")
    Caller(token).expect(401, "GET", "me/")
    provider.answers["/keys"] = 500, {}
    Caller(provider.token("u1", key_name="two")).get("me/")
    cache.clear()
    assert "it answered 500" in Caller(token).expect(503, "GET", "me/")["detail"]


@pytest.mark.parametrize("first_by", ["browser", "api"])
def test_s2_the_subject_says_who_somebody_is_on_both_paths(cast, provider, first_by):
    def by_api(sub, email):
        answer = Caller(provider.token(sub, email=email, email_verified=True)).call("GET", "me/")
        return answer.json().get("name")

    def by_browser(sub, email):
        return who(provider.sign_in(email, sub)[0])

    assert {"browser": by_browser, "api": by_api}[first_by]("u1", OWNER) == OWNER
    for path in by_browser, by_api:
        assert path("u1", "admin@test.example") == OWNER
        assert path("u2", OWNER) is None
    cast.admin.expect(200, "POST", f"people/{OWNER}/reset-sign-in/")
    cast.owner.expect(401, "GET", "me/")
    assert by_browser("u2", OWNER) == OWNER


def test_pointing_a_provider_at_another_issuer_mixes_no_identities(cast, provider):
    provider.sign_in(NEW, "u1", groups=["/ml/vision"])
    other = MockProvider()
    cast.admin.apply(providers=[{"name": "company", "issuer": other.issuer}])
    assert who(other.sign_in(OWNER, "u1")[0]) == OWNER
    assert roles(Caller.named("new")) == []
    other.close()


def test_groups_come_from_either_claim_set_and_a_missing_claim_means_none(cast, provider):
    browser, _ = provider.sign_in(NEW, "u1", name="Example Newcomer", groups="/ml/vision")
    assert who(browser) == NEW
    new, held = Caller.named("new"), [("researcher", "vision")]
    assert (new.get("me/")["title"], roles(new)) == ("Example Newcomer", held)
    assert roles(Caller(provider.token("u1", iat=int(time.time()) + 1))) == held  # its access tokens never had groups
    for claims in {"_claim_names": {"groups": "src1"}}, {"hasgroups": True}:
        provider.sign_in(NEW, "u1", **claims)
        assert roles(new) == held
    [told] = cast.admin.get("notifications/")["results"]
    assert f"left out the groups of {NEW}, who has too many" in told["detail"]
    cast.admin.apply(providers=[{"name": "company", "groups_claim": "mistyped"}])
    provider.sign_in(NEW, "u1", groups="/ml/vision")
    assert roles(new) == held
    cast.admin.apply(providers=[{"name": "company", "groups_claim": None}])
    for claims in {}, {"userinfo": {"groups": None}}:
        provider.sign_in(NEW, "u1", groups="/ml/vision")
        provider.sign_in(NEW, "u1", **claims)
        assert roles(new) == []
    older = Caller(provider.token("u1", groups=["/ml/vision"], iat=int(time.time()) - 10))
    provider.sign_in(NEW, "u1", groups=[])
    assert roles(new) == roles(older) == []
    provider.sign_in(NEW, "u1", userinfo={"groups": ["/ml/vision"]})
    [row] = [row for row in cast.admin.get("who-can/?project=vision")["results"] if row["account"] == NEW]
    assert (row["permissions"], row["roles"][0]["group"]) == (["view", "submit"], "/ml/vision")
    assert "through group /ml/vision of company" in cast.head.browser.get("/projects/vision/access/").text


@pytest.mark.parametrize(
    ("answers", "status", "message"),
    [
        ({"/.well-known/openid-configuration": (404, {})}, 503, "it answered 404. Is it up, and is that its issuer?"),
        ({"/.well-known/openid-configuration": (200, [])}, 503, "not a JSON object"),
        (
            {"/.well-known/openid-configuration": (200, {"issuer": "https://x.example"})},
            503,
            "calls itself https://x.example",
        ),
        (
            {"/token": (401, {"error": "invalid_client", "echo": SECRET})},
            400,
            "(invalid_client). An administrator can check",
        ),
        ({"/userinfo": (500, {})}, 503, "failed during the sign-in: it answered 500"),
    ],
)
def test_a_provider_in_trouble_gives_a_message_to_act_on(provider, answers, status, message):
    provider.answers = answers
    answer = provider.sign_in(OWNER, "u1")[1]
    assert answer.status_code == status
    assert message in answer.text
    assert "s3cret" not in answer.text


def test_a_provider_can_be_checked_and_one_that_is_down_says_so(cast, provider):
    assert "publishes its keys" in cast.admin.expect(200, "POST", "providers/company/check/")["detail"]
    provider.close()
    assert "it takes no connection" in cast.admin.expect(503, "POST", "providers/company/check/")["detail"]
    assert "it takes no connection" in provider.sign_in(OWNER, "u1")[1].text


@pytest.mark.parametrize(
    ("fields", "field", "message"),
    [
        ({"issuer": "http://idp.example"}, "issuer", "not an https address"),
        ({"domains": ["test.example"]}, "domains", "already belongs to provider company"),
        ({"client_secret": "pasted-value-123"}, "client_secret", "No secret has that name"),
        ({"client_secret": "pasted~value~123"}, "client_secret", "a secret's name, not its value"),
        ({"kind": "saml"}, "sso_url", "SAML needs this"),
        ({"kind": "saml", "certificate": "AAAA"}, "certificate", "not one X.509 certificate"),
    ],
)
def test_a_provider_that_could_not_work_is_refused(cast, provider, fields, field, message):
    body = {"name": "second", "domains": ["b.example"], "issuer": "https://b.example", "client_id": "x", **fields}
    problem = cast.admin.expect(400, "POST", "providers/", body)
    assert message in problem["errors"][field][0]
    assert "pasted" not in json.dumps(problem)


def test_a_secret_typed_into_a_form_does_not_replace_another_providers(cast):
    def provider(name):
        return {"name": name, "issuer": f"https://{name}.test", "domains": f"{name}.test", "client_id": "turnwell"}

    cast.admin.expect(201, "POST", "secrets/", {"name": "sso-corp", "value": "first"})
    cast.admin.expect(201, "POST", "providers/", provider("okta") | {"client_secret": "sso-corp"})
    for page, value in ("/new/provider/oidc/", "second"), ("/providers/corp/edit/", "third"):
        assert cast.admin.browser.post(page, provider("corp") | {"secret_value": value}).status_code == 302
        assert {each.name: each.reveal() for each in Secret.objects.all()} == {"sso-corp": "first", "sso-corp-2": value}
    assert cast.admin.get("providers/corp/")["client_secret"] == "sso-corp-2"

    cast.admin.expect(200, "PATCH", "providers/corp/", {"client_secret": "sso-corp"})
    assert cast.admin.browser.post(page, provider("corp") | {"secret_value": "fourth"}).status_code == 302
    assert {each.name: each.client_secret.reveal() for each in Provider.objects.all()} == {
        "okta": "first",
        "corp": "fourth",
    }


def test_a_secret_is_encrypted_never_shown_and_survives_a_change_of_key(cast, provider, settings):
    from tenants.auth.principal import Principal
    from tenants.services.secrets import reencrypt

    shown = [cast.admin.call("GET", path).getvalue().decode() for path in ("secrets/", "providers/", "audit/export/")]
    shown += [cast.admin.browser.get("/providers/company/edit/").text, Secret.objects.get().sealed]
    assert not any("s3cret" in text for text in shown)
    assert "would break: provider company" in cast.admin.expect(409, "DELETE", "secrets/sso/")["detail"]

    old, settings.ENCRYPTION_KEYS = settings.ENCRYPTION_KEYS, ["new"]
    assert "TURNWELL_ENCRYPTION_KEYS" in provider.sign_in(OWNER, "u1")[1].text
    settings.ENCRYPTION_KEYS = ["new", *old]
    assert reencrypt(Principal.system()) == 1
    settings.ENCRYPTION_KEYS = ["new"]
    assert Secret.objects.get().reveal() == SECRET


def test_claims_say_as_whom_work_runs_unless_an_administrator_has(cast, provider):
    def after(**claims):
        assert who(provider.sign_in(OWNER, "u1", **claims)[0]) == OWNER
        run_as = run_as_of(cast.owner.account, Scope.objects.site())
        return run_as.uid, run_as.gid, run_as.groups

    assert after(uidNumber=1500) == (None, None, [])
    cast.admin.apply(providers=[{"name": "company", "uid_claim": "uidNumber", "gid_claim": "g", "gids_claim": "more"}])
    assert after(uidNumber=1500, g="200", more=["7", 8, 0, "staff"]) == (1500, 200, [7, 8])
    assert after(more=[]) == (1500, 200, [])
    assert after(uidNumber=0, g=[1, 2]) == (None, None, [])
    cast.admin.expect(200, "PATCH", f"people/{OWNER}/", {"run_as": {"uid": 9}})
    assert after(uidNumber=1500, g=200) == (9, 200, [])
    cast.admin.expect(200, "PATCH", f"people/{OWNER}/", {"run_as": None})
    cast.admin.apply(providers=[{"name": "company", "gid_claim": None}])
    assert after() == (1500, 1500, [])


def test_personal_keys_lapse_without_a_sign_in_through_sso_and_the_next_revives_them(cast, provider):
    browser, _ = provider.sign_in("lead@test.example", "u1")
    robot = cast.lead.expect(201, "POST", "service-accounts/", {"name": "robot", "role": "viewer", "project": "llm"})
    login = Caller("").expect(201, "POST", "login/")
    browser.post("/login/", {"code": login["code"], "allow": ""})
    refresh = {
        "refresh_token": Caller("").expect(200, "POST", "login/token/", {"secret": login["secret"]})["refresh_token"]
    }
    hours_pass(47, Identity.objects.all(), "signed_in_at")
    cast.admin.apply(access={"keys_lapse_after": "never"})
    assert cast.lead.get("me/")["keys_lapse_at"] is None
    cast.admin.apply(access={"keys_lapse_after": "2d"})
    assert cast.lead.get("me/")["keys_lapse_at"]
    hours_pass(2, Identity.objects.all(), "signed_in_at")
    assert "have not signed in through SSO" in cast.lead.expect(401, "GET", "me/")["detail"]
    assert "lapsed" in Caller("").expect(401, "POST", "login/token/", refresh)["detail"]
    for unaffected in cast.admin, Caller(robot["token"]):
        unaffected.get("me/")
    provider.sign_in("lead@test.example", "u1")
    cast.lead.get("me/")
    Caller("").expect(200, "POST", "login/token/", refresh)
    hours_pass(49, Identity.objects.all(), "signed_in_at")
    cast.admin.expect(204, "DELETE", "providers/company/")
    cast.lead.expect(401, "GET", "me/")


def test_a_client_secret_is_not_lost_to_a_wrong_field_and_check_tries_it(cast, provider):
    cast.admin.expect(204, "DELETE", "providers/company/")
    browser, path = cast.admin.browser, "/new/provider/oidc/"
    form = {"name": "again", "domains": "test.example", "issuer": provider.issuer, "client_id": "turnwell"}
    wrong = browser.post(path, form | {"domains": "not/a/domain", "secret_value": SECRET})
    assert 'name="retype" value="secret_value"' in wrong.text
    assert "Type this secret again" in browser.post(path, form | {"retype": "secret_value"}).text
    assert browser.post(path, form).status_code == 302
    assert "no client secret" in browser.get("/security/").text
    provider.answers = {"/token": (401, {"error": "invalid_client"})}
    assert "No client secret is stored" in cast.admin.expect(503, "POST", "providers/again/check/")["detail"]
    cast.admin.expect(200, "PATCH", "providers/again/", {"client_secret": "sso"})
    assert "One is stored" in browser.get("/providers/again/edit/").text
    provider.answers = {"/token": (400, {"error": "invalid_grant"})}
    cast.admin.expect(200, "POST", "providers/again/check/")
