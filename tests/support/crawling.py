"""Follows what pages offer: their links, the parts that they load, their filters and their buttons."""

from collections import Counter, deque
from copy import deepcopy
from typing import NamedTuple
from urllib.parse import parse_qsl, urldefrag, urlencode, urljoin, urlsplit

from django.conf import settings
from django.contrib.messages import ERROR, get_messages
from django.db import transaction
from lxml import html

from tests.support.confirming import confirmed

LINKS = "//a/@href | //img/@src | //*/@hx-get"
MAX_VALUES = 12  # of one parameter on one page, since links to earlier periods never end


class Offer(NamedTuple):
    method: str
    address: str
    data: tuple = ()


def offers_of(address, document):
    for link in document.xpath(LINKS):
        yield Offer("GET", urldefrag(urljoin(address, link)).url)
    for form in document.forms:
        action, values = urljoin(address, form.get("action", "")), form.form_values()
        if form.method == "GET":
            yield Offer("GET", f"{action.partition('?')[0]}?{urlencode(values)}")
        elif not form.xpath(".//input[not(@type='hidden')] | .//select | .//textarea[@required]"):
            yield from _buttons_of(document, form, action, values)


def _buttons_of(document, form, action, values):
    if form.get("id") and document.xpath("//input[@form=$id]", id=form.get("id")):
        return  # it acts on the rows that are ticked
    # The test client needs no token, and a repeated one would be answered with the first reply.
    values = [pair for pair in values if pair[0] != "csrfmiddlewaretoken"]
    for button in form.xpath(".//button[not(@type='button' or @disabled)]"):
        own = [(button.get("name"), button.get("value", ""))] if button.get("name") else []
        yield Offer("POST", urljoin(action, button.get("formaction", "")), (*values, *own))


class Crawl:
    """Whatever a button changes is rolled back, and so are the cookies."""

    def __init__(self, browser):
        self.browser, self.cookies = browser, deepcopy(browser.cookies)
        self.seen, self.counts, self.followed, self.failures = set(), Counter(), [], []

    def run(self, *addresses):
        waiting = deque((Offer("GET", address), "the start") for address in addresses)
        while waiting:
            offer, source = waiting.popleft()
            if self._is_wanted(offer):
                waiting.extend(self._follow(offer, source))
        return self

    def _is_wanted(self, offer):
        """Each value of a parameter is tried once on a page, and not in every combination with the others."""
        url = urlsplit(offer.address)
        if url.scheme or url.netloc or url.path.startswith((settings.STATIC_URL, "/sign-out/", "/sso/")):
            return False
        parts = {(offer.method, url.path, *pair) for pair in [("", ""), *parse_qsl(url.query), *offer.data]}
        new = {part for part in parts - self.seen if self.counts[part[:3]] < MAX_VALUES}
        self.seen |= new
        self.counts.update(part[:3] for part in new)
        return bool(new)

    def _follow(self, offer, source):
        self.followed.append(offer)
        self.browser.cookies = deepcopy(self.cookies)
        with transaction.atomic():
            if offer.method == "GET":
                response = self.browser.get(offer.address)
            else:
                response = confirmed(self.browser, offer.address, _as_form(offer.data))
            errors = [str(message) for message in get_messages(response.wsgi_request) if message.level == ERROR]
            # The page after a button must exist, also if the button has deleted the page that it was on.
            if offer.method == "POST" and response.get("Location", "").startswith("/"):
                response = self.browser.get(response["Location"])
            transaction.set_rollback(True)
        if response.status_code >= 400 or errors:
            cause = errors or html.document_fromstring(f"<html>{response.text}").xpath("normalize-space(//main)")[:300]
            self.failures.append(f"{offer.method} {offer.address}, on {source}: {response.status_code} {cause}")
        elif offer.method == "GET" and response.has_header("Location"):
            yield Offer("GET", urljoin(offer.address, response["Location"])), source
        elif offer.method == "GET" and response.get("Content-Type", "").startswith("text/html"):
            document = html.document_fromstring(f"<html>{response.text}")
            yield from ((found, offer.address) for found in offers_of(offer.address, document))


def _as_form(pairs):
    form = {}
    for name, value in pairs:
        form.setdefault(name, []).append(value)
    return form
