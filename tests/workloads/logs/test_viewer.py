"""The log viewer of a workload's page, in Chromium."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from django.conf import settings
from django.db import connection
from playwright.sync_api import expect

from tests.support.browsing import launched
from tests.support.stored_logs import admitted, end, write

pytestmark = pytest.mark.browser

TRACEBACK = 'Traceback (most recent call last):\n  File "train.py", line 9\nKeyError: loss\n'


def steps(start, stop):
    return "".join(f"\x1b[32mINFO\x1b[0m step {number}.\n" for number in range(start, stop + 1))


def in_a_thread(function, *arguments):
    """Django refuses queries beside Playwright's event loop."""
    with ThreadPoolExecutor(1) as thread:
        thread.submit(function, *arguments).result()
        thread.submit(lambda: connection.close()).result()


def test_a_long_log_is_searched_linked_and_read_while_it_grows(cast, workers, live_server):
    failed = admitted(cast, workers, workers=2)
    write(failed, steps(1, 10), 0)
    write(failed, steps(1, 20_000) + TRACEBACK + steps(20_004, 40_000), 1)
    end(failed, "failed", culprit=1)
    running = admitted(cast, workers)
    write(running, steps(1, 500))
    failed_url, running_url = failed.workload.url, running.workload.url
    cookie = cast.owner.browser.cookies[settings.SESSION_COOKIE_NAME].value

    with launched() as browser:
        context = browser.new_context(base_url=live_server.url, viewport={"width": 1280, "height": 1100})
        context.add_cookies([{"name": settings.SESSION_COOKIE_NAME, "value": cookie, "url": live_server.url}])
        page = context.new_page()
        errors = []
        page.on("pageerror", lambda error: errors.append(error))
        log = page.get_by_role("log")
        current = log.locator("[aria-current]")

        page.goto(failed_url)
        expect(log.get_by_text("KeyError: loss")).to_be_in_viewport()
        expect(log.get_by_text("INFO", exact=True).first).to_have_css("color", "rgb(63, 185, 96)")
        page.get_by_label("Search the log").fill("info STEP 777")
        page.keyboard.press("Enter")
        expect(current).to_have_text("INFO step 777.")
        page.get_by_role("button", name="Previous match").click()
        expect(current).to_have_text("INFO step 7779.")
        expect(page.locator("#log output")).to_have_text("11 of 11")
        assert page.url.endswith("?attempt=1&worker=1&line=7779#log")
        page.reload()
        expect(current).to_be_in_viewport()
        page.get_by_role("button", name="Fill the window").click()
        expect(current).to_be_in_viewport()
        log.evaluate("log => log.scrollTop = 0")
        expect(log.get_by_text("step 7400.")).to_be_attached()
        expect(log.get_by_text("step 7680.")).to_be_in_viewport()

        page.goto(running_url)
        expect(log.get_by_text("step 500.")).to_be_in_viewport()
        in_a_thread(write, running, steps(501, 600) + "epoch 1\n\rbatch 1\x1b[A")
        expect(log.get_by_text("batch 1")).to_be_in_viewport()
        log.get_by_text("step 599.").select_text()
        in_a_thread(write, running, "\n\rbatch 2\n" + steps(603, 900))
        expect(log.get_by_text("step 900.")).to_be_attached()
        expect(log.get_by_text("step 599.")).to_be_in_viewport()
        expect(log.get_by_text("batch")).to_have_text("batch 2")
        assert page.evaluate("getSelection().toString().trim()") == "INFO step 599."
        assert errors == []
