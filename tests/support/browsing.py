"""What a person does in Chromium, by the words that they see."""

import re
import shutil
from contextlib import contextmanager

from django.conf import settings
from playwright.sync_api import expect, sync_playwright

from tests.support.waiting import service

expect.set_options(timeout=120_000)


@contextmanager
def launched():
    program = shutil.which("chromium") or shutil.which("chromium-browser") or service("CHROMIUM")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=["--disable-quic"])
        yield browser
        browser.close()


def new_page(chromium, portal, link=None):
    context = chromium.new_context(base_url=portal.url)
    context.set_default_timeout(120_000)
    # An identity provider's own pages ask for a web font.
    context.route(re.compile(r"^https?://(?!([\w.]+\.)?localhost:|127\.0\.0\.1:)"), lambda route: route.abort())
    page = context.new_page()
    page.on("dialog", lambda dialog: dialog.accept())
    page.goto(link or "/")
    return page


@contextmanager
def signed_in_page(caller, live_server, address):
    """A page of pytest's `live_server`, as one of the cast. Playwright's event loop ends with the block."""
    cookie = caller.browser.cookies[settings.SESSION_COOKIE_NAME]
    with launched() as browser:
        context = browser.new_context(base_url=live_server.url)
        context.add_cookies([{"name": cookie.key, "value": cookie.value, "url": live_server.url}])
        page = context.new_page()
        page.goto(address)
        yield page


def follow(page, *links):
    for name in links:
        page.get_by_role("link", name=name, exact=True).first.click()


def unfold(page, *summaries):
    for text in summaries:
        page.locator("summary", has_text=text).click()


def fill(page, button, values):
    for label, value in values.items():
        field = page.get_by_label(label, exact=True)
        if value is True:
            field.check()
        else:
            field.select_option(value) if field.evaluate("field => field.tagName") == "SELECT" else field.fill(value)
    if button:
        page.get_by_role("button", name=button, exact=True).click()


def send_code(page, folder, archive):
    page.get_by_label("Code", exact=True).set_input_files(shutil.make_archive(archive, "zip", folder))
    page.get_by_text("Sent", exact=True).wait_for()


def at_the_provider(page, login, consent=True):
    page.locator("[name=login]").fill(login)
    if consent:
        page.locator("[name=password]").fill("any")
    page.get_by_role("button", name="Sign-in").click()
    if consent:
        page.get_by_role("button", name="Continue").click()
