"""A live page in Chromium, against the real web server."""

import time

import pytest
from django.conf import settings
from playwright.sync_api import expect

from portal.live import hub
from tests.support.browsing import launched, new_page
from tests.support.workers import at_once

pytestmark = [pytest.mark.browser, pytest.mark.filterwarnings("ignore:StreamingHttpResponse must consume")]

SET_HIDDEN = """hidden => {
    Object.defineProperty(document, "hidden", { value: hidden, configurable: true });
    document.dispatchEvent(new Event("visibilitychange"));
}"""


def await_waits(page, count):
    """Playwright does its own work only while it is called."""
    for _ in range(3000):
        if len(hub.HUB.waits) == count:
            return
        page.wait_for_timeout(10)
    raise AssertionError(f"{len(hub.HUB.waits)} requests wait, not {count}")


def test_a_workloads_parts_share_one_wait_which_a_hidden_tab_gives_up(cast, server):
    key = cast.owner.submit()
    session = cast.owner.browser.cookies[settings.SESSION_COOKIE_NAME].value
    with launched() as browser:
        page = new_page(browser, server, "/healthz")
        page.context.add_cookies([{"name": settings.SESSION_COOKIE_NAME, "value": session, "url": server.url}])
        page.clock.install()
        with page.expect_request(lambda request: request.url.count("%2C") >= 3):  # its status, results, outputs and log
            page.goto(f"/workloads/{key}/")
        await_waits(page, 1)
        page.clock.set_system_time(time.time() + 2 * 3600 + 10 * 60)
        expect(page.locator("#live")).to_contain_text("2h10m in the queue")
        page.evaluate(SET_HIDDEN, True)
        await_waits(page, 0)
        page.evaluate(SET_HIDDEN, False)
        await_waits(page, 1)
        at_once(lambda: cast.owner.act("cancel", key))
        expect(page.locator("#status")).to_contain_text("Cancelled")
        expect(page.locator("#outputs")).not_to_contain_text("yet")
        expect(page.locator("[data-live]")).to_have_count(0)
        await_waits(page, 0)
