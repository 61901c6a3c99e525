"""A new token can be copied, and an expired one says so wherever it shows."""

from datetime import UTC, datetime

import pytest
from playwright.sync_api import expect

from tenants.models import Token
from tests.support.browsing import fill, signed_in_page
from tests.support.cast import Caller
from tests.support.in_process_cli import run_cli


def test_an_expired_token_looks_expired_in_the_page_the_api_and_the_command(cast, live_server):
    old = Caller(cast.owner.expect(201, "POST", "tokens/", {"name": "old", "expires_in": "1d"})["token"])
    Token.objects.filter(name="old").update(expires_at=datetime(2020, 3, 4, 5, 6, tzinfo=UTC))
    assert {token["name"]: token["expired"] for token in cast.owner.get("tokens/")["results"]} == {
        "old": True,
        "test": False,
    }
    assert cast.owner.browser.get("/tokens/").text.count('<span class="badge failed">Expired</span>') == 1
    rows = run_cli(live_server, cast.owner, "token", "list").splitlines()[1:]
    assert {row.split()[1]: row.split()[-1] for row in rows} == {"old": "expired", "test": "-"}
    assert old.expect(401, "GET", "me/")["detail"].startswith("The token 'old' expired on 2020-03-04 at 05:06 UTC.")


def test_every_secret_that_is_shown_once_has_a_copy_button(cast):
    cast.admin.apply(access={"passwords": True})
    webhook = {"name": "hook", "project": "llm", "url": "https://receiver.example/"}
    cast.admin.expect(201, "POST", "webhooks/", webhook)
    browser = cast.admin.browser
    for page in (
        browser.post("/new/service-account/", {"name": "bot", "scope": "project:llm", "role": "viewer"}),
        browser.post(f"/people/{cast.owner.account.pk}/link/"),
        browser.post("/webhooks/hook/rotate-secret/"),
    ):
        assert ('id="secret"' in page.text, 'data-copies="secret"' in page.text) == (True, True)
    assert 'data-copies="key"' in browser.get("/account/password/").text


@pytest.mark.browser
def test_a_token_is_copied_on_plain_http_where_the_browser_offers_no_clipboard(cast, live_server):
    with signed_in_page(cast.owner, live_server, "/tokens/") as page:
        page.add_init_script("delete Navigator.prototype.clipboard")
        fill(page, "Create token", {"Name": "laptop"})
        page.get_by_role("button", name="Copy the token").click()
        expect(page.get_by_role("button", name="Copy the token")).to_have_text("Copied")
        page.get_by_role("link", name="Done").click()
        page.get_by_label("Name", exact=True).press("Control+V")
        pasted = page.get_by_label("Name", exact=True).input_value()
    assert Caller(pasted).get("tokens/current/")["name"] == "laptop"
