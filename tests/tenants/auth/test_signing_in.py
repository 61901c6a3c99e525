"""Passwords, terminals, the allow-list and secure replies."""

import asyncio
import base64
import re
import time
from datetime import timedelta
from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest
from cryptography.hazmat.primitives.hashes import SHA1
from cryptography.hazmat.primitives.twofactor.totp import TOTP
from django.conf import settings as django_settings
from django.contrib.sessions.models import Session
from django.core.cache import cache
from django.test import Client
from django.utils import timezone

from portal.doctor.access import check_proxies
from portal.server import proxies
from portal.server.upgrades import require_enforceable_allow_list
from tenants.auth import rate_limits
from tenants.auth.session_store import SessionStore
from tenants.models import Account, AuditEntry, Installation, Token
from tests.support.cast import Caller
from tests.support.html import compact
from turnwell.errors import Refusal

OWNER, PASSWORD = "owner@test.example", " correct horse 9 "


@pytest.fixture(autouse=True)
def _one_stretch_of_time(monkeypatch):
    """A test must not straddle the moment at which counts start again."""
    frozen = timezone.now()
    monkeypatch.setattr(rate_limits, "timezone", SimpleNamespace(now=lambda: frozen))


def by_link(cast):
    browser = Client()
    browser.get("/sign-in/?" + cast.admin.expect(201, "POST", f"people/{OWNER}/sign-in-link/")["url"].partition("?")[2])
    return browser


def code_of(key, steps=0):
    return TOTP(base64.b32decode(key), 6, SHA1(), 30).generate(time.time() + 30 * steps).decode()


def sign_in(password=PASSWORD, code="", email=OWNER):
    return Client().post("/sign-in/", {"email": email, "password": password, "code": code})


def set_password(browser, password=PASSWORD, code=""):
    return browser.post("/account/password/", {"password": password, "again": password, "code": code})


def test_passwords_are_off_until_switched_on_and_then_must_be_strong(cast):
    browser = by_link(cast)
    assert set_password(browser).status_code == 403
    cast.admin.apply(access={"passwords": True})
    assert set_password(cast.owner.browser).status_code == 403  # it did not sign in just now
    assert "too short" in set_password(browser, "short").text
    assert set_password(browser).status_code == 302
    assert (browser.get("/").status_code, cast.owner.browser.get("/").status_code) == (200, 302)
    assert 'type="password" autocomplete="current-password"' in compact(
        Client().post("/sign-in/", {"email": OWNER}).text
    )
    assert sign_in().status_code == 302
    wrong, unknown = sign_in("wrong"), sign_in(email="nobody@test.example")
    assert wrong.context["refusal"] == unknown.context["refusal"]
    cast.admin.apply(access={"passwords": False})
    assert sign_in().status_code == 400


def test_a_second_factor_can_be_required_and_each_code_works_once(cast):
    cast.admin.apply(access={"passwords": True, "require_totp": True})
    browser = by_link(cast)
    page = browser.get("/account/password/").text
    key = re.search(r'id="key">(\w+)', page)[1]
    assert "<svg" in page.partition('class="qr"')[2][:200]
    assert "wants a second factor" in set_password(browser).text
    assert "not the code" in set_password(browser, code="abcdef").text
    assert set_password(browser, code=(first := code_of(key))).status_code == 302
    assert key not in Account.objects.get(name=OWNER).totp_sealed
    following = code_of(key, 1)
    assert [sign_in(code=code).status_code for code in ("", first, following, following)] == [400, 400, 302, 400]


def test_guessing_passwords_is_limited_for_the_account(cast):
    cast.admin.apply(access={"passwords": True})
    set_password(by_link(cast))
    assert [sign_in().status_code for _ in range(12)] == [302] * 12
    assert [sign_in(f"guess {n}").status_code for n in range(11)] == [400] * 10 + [429]
    assert sign_in(email=OWNER.upper()).status_code == 429


def test_a_terminal_signs_in_by_a_code_and_its_tokens_are_short_lived_and_refresh(cast):
    nobody = Caller("")
    started = nobody.expect(201, "POST", "login/", {"machine": "login-node"})
    nobody.expect(202, "POST", "login/token/", {"secret": started["secret"]})
    assert "No terminal is waiting" in cast.owner.browser.post("/login/", {"code": "BBBB-BBBB"}).text
    typed = {"code": started["code"].lower()}
    assert "login-node" in cast.owner.browser.post("/login/", typed).text
    nobody.expect(202, "POST", "login/token/", {"secret": started["secret"]})
    cast.owner.browser.post("/login/", typed | {"allow": ""})
    first = nobody.expect(200, "POST", "login/token/", {"secret": started["secret"]})
    nobody.expect(401, "POST", "login/token/", {"secret": started["secret"]})
    assert (Caller(first["token"]).get("me/")["name"], first["expires_in"]) == (OWNER, 3600)
    Caller(first["refresh_token"]).expect(401, "GET", "me/")

    Token.objects.exclude(fresh_until=None).update(fresh_until=timezone.now())
    Caller(first["token"]).expect(401, "GET", "me/")
    second = nobody.expect(200, "POST", "login/token/", {"refresh_token": first["refresh_token"]})
    nobody.expect(401, "POST", "login/token/", {"refresh_token": first["refresh_token"]})
    Caller(second["token"]).get("me/")
    Token.objects.exclude(fresh_until=None).update(expires_at=timezone.now() - timedelta(seconds=1))
    nobody.expect(401, "POST", "login/token/", {"refresh_token": second["refresh_token"]})
    assert [cast.owner.browser.post("/login/", {"code": "x"}).status_code for _ in range(10)][-2:] == [400, 429]


@pytest.mark.parametrize(
    ("address", "status"),
    [
        ("192.0.2.7", 302),
        ("::ffff:192.0.2.7", 302),
        ("2001:db8::1", 302),
        ("198.51.100.1", 403),
        ("2001:db9::1", 403),
        ("", 403),
    ],
)
def test_the_allow_list_holds_for_both_kinds_of_address_but_not_for_probes(cast, address, status):
    cast.admin.apply(access={"allow": "127.0.0.1, 192.0.2.0/24 2001:db8::/32"})
    caller = Client(REMOTE_ADDR=address, headers={"X-Forwarded-For": "127.0.0.1"})
    assert (caller.get("/").status_code, caller.get("/healthz").status_code) == (status, 200)
    assert (
        (caller.get("/api/v1/schema/").status_code == 403)
        if status == 403
        else not AuditEntry.objects.filter(actor="").exists()
    )


def test_an_allow_list_that_would_lock_out_its_author_is_refused(cast):
    problem = cast.admin.expect(400, "PATCH", "access/", {"allow": ["192.0.2.0/24"]})
    assert "you are calling from 127.0.0.1" in problem["detail"]
    assert "Did you mean 10.0.0.0/8" in cast.admin.expect(400, "PATCH", "access/", {"allow": ["10.1.0.0/8"]})["detail"]
    page = cast.admin.browser.post("/security/", {"allow": "192.0.2.0/24"})
    assert "lock you out" in page.text
    assert "192.0.2.0/24</textarea>" in page.text
    assert cast.admin.get("access/")["allow"] == []


def test_an_allow_list_that_cannot_be_enforced_is_refused_and_so_is_an_upgrade_into_one(cast, settings):
    allow = {"allow": ["127.0.0.1"]}
    through_a_proxy = cast.admin.expect(400, "PATCH", "access/", allow, {"X-Forwarded-For": "192.0.2.1"})
    assert "set TURNWELL_TRUSTED_PROXIES" in through_a_proxy["detail"]
    settings.TRUSTED_PROXIES = "none"
    assert "ingress.controllerNamespace" in cast.admin.expect(400, "PATCH", "access/", allow)["detail"]
    require_enforceable_allow_list()
    Installation.objects.update(**allow)
    with pytest.raises(Refusal, match="everybody would be locked out"):
        require_enforceable_allow_list()
    assert [finding.status for finding in check_proxies()] == ["failure"]


def test_a_proxy_that_is_trusted_by_name_is_followed_as_it_moves(monkeypatch):
    def caller_behind(peer):
        scope = {"type": "http", "client": (peer, 1), "headers": [(b"x-forwarded-for", b"192.0.2.7")]}
        asyncio.run(application(scope, None, None))
        return scope["client"][0]

    pods = ["10.1.0.5"]
    monkeypatch.setattr(proxies, "addresses_of", lambda name: list(pods))
    application = proxies.BehindProxies(AsyncMock(), proxies.Proxies.parse("ingress.edge.svc, 198.51.100.0/24"))
    peers = "10.1.0.5", "10.1.0.6", "198.51.100.3"
    assert list(map(caller_behind, peers)) == ["192.0.2.7", "10.1.0.6", "192.0.2.7"]
    pods[:] = ["10.1.0.6"]
    application.look_up()
    assert list(map(caller_behind, peers)) == ["10.1.0.5", "192.0.2.7", "192.0.2.7"]
    for bad in "*", "::/0", "10.1.0.0/8", "10.0.0.256":
        with pytest.raises(Refusal):
            proxies.Proxies.parse(bad)


def test_a_copy_of_the_database_opens_no_session(cast):
    assert cast.owner.browser.get("/account/").status_code == 200
    thief = Client()
    thief.cookies[django_settings.SESSION_COOKIE_NAME] = Session.objects.get().session_key
    assert thief.get("/account/").status_code == 302


def test_a_made_up_session_key_is_never_adopted(db):
    session = SessionStore("chosen-by-somebody-else")
    session["any"] = "value"
    session.save()
    assert session.session_key != "chosen-by-somebody-else"
    assert SessionStore(session.session_key)["any"] == "value"


def test_a_rate_count_that_is_evicted_at_once_fails_no_request(cast, monkeypatch):
    monkeypatch.setattr(cache, "add", lambda *_, **__: True)
    cast.teammate.get("me/")


def test_replies_carry_the_secure_headers(cast, settings):
    settings.PUBLIC_URL = "https://portal.example"
    page, reply = cast.owner.browser.get("/"), cast.owner.call("GET", "me/")
    assert "default-src 'self'" in page["Content-Security-Policy"]
    assert (page["X-Frame-Options"], page["X-Content-Type-Options"], page["Referrer-Policy"]) == (
        "DENY",
        "nosniff",
        "same-origin",
    )
    assert (reply["Strict-Transport-Security"], reply["Cache-Control"]) == ("max-age=31536000", "private, no-store")


def test_the_sign_in_page_speaks_of_sso_only_where_that_is_the_only_way(cast):
    def offered(page):
        return 'name="password"' in page.text, re.findall(r'"button primary">([^<]+)', page.text)

    cast.admin.apply(access={"passwords": True})
    assert offered(Client().get("/sign-in/")) == (True, ["Sign in"])
    provider = {"name": "company", "domains": "company.example", "issuer": "https://sso.example", "client_id": "x"}
    cast.admin.apply(providers=[provider])
    assert offered(Client().get("/sign-in/")) == (False, ["Continue"])
    assert offered(Client().post("/sign-in/", {"email": "owner@test.example"})) == (True, ["Sign in"])
    Installation.objects.update(passwords=False)
    cache.clear()
    assert offered(Client().get("/sign-in/")) == (False, ["Continue with SSO"])
