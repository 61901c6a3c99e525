import json
import re
import time

import pytest
from django.conf import settings
from django.db import transaction
from django.test import Client
from django.urls import get_resolver, resolve

from tenants.auth.sessions import SIGNED_IN_AT
from tenants.models import AuditEntry
from tests.portal.who_may import ANYONE, TABLE
from tests.support.cast import Caller
from tests.support.confirming import confirmed

BROWSER = Client()
METHODS = "GET", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"


def routes(patterns, prefix=""):
    for each in patterns:
        route = prefix + (str(each.pattern).removeprefix("^") if prefix else str(each.pattern))
        yield from routes(each.url_patterns, route) if hasattr(each, "url_patterns") else [route]


def call(caller, method, path, body):
    is_part = method in ("POST", "PATCH") and re.search(r"/uploads/\w+/$", path)
    headers = {"Upload-Offset": "0"} if is_part else None
    if path.startswith("/api/"):
        return (caller or Caller("")).call(method, path.removeprefix("/api/v1/"), b"x" if is_part else body, headers)
    browser = BROWSER
    browser.cookies.clear()
    if caller:
        browser.cookies[settings.SESSION_COOKIE_NAME] = caller.browser.cookies[settings.SESSION_COOKIE_NAME].value
    if path.startswith("/code/") or is_part:  # its body is the file, and no form
        return browser.generic(method, path, "x", headers=headers)
    return confirmed(browser, path, body or {}) if method == "POST" else browser.generic(method, path)


def test_every_route_is_in_the_table():
    walked = {resolve(re.sub(r"{\w+}", "1", path).partition("?")[0]).route for path in TABLE}
    # Those that take a workload's token have their own tests, in experiments/.
    wanted = {
        route
        for route in routes(get_resolver().url_patterns)
        if not route.startswith(("api/2", "api/[23]", "api/agent"))
    }
    assert wanted - walked == set(), "add these to who_may.py"


@pytest.mark.slow
@pytest.mark.parametrize("is_thorough", [False, pytest.param(True, marks=pytest.mark.exhaustive)])
def test_every_route_lets_in_exactly_those_whom_the_table_names(cast, things, with_mail, is_thorough):
    """The thorough run also has every caller POST to pages that are only for reading, and tries every method."""
    test_every_route_is_in_the_table()
    callers, wrong = {name: getattr(cast, name, None) for name in ANYONE}, []
    for caller in filter(None, callers.values()):
        session = caller.browser.session
        session[SIGNED_IN_AT] = time.time()
        session.save()
    changes = AuditEntry.objects.exclude(action__in=["access.refuse", "person.sign-in-refused"])
    before = changes.count()
    for template, row in TABLE.items():
        for method in METHODS if is_thorough else [one for one in METHODS if one in ("GET", "POST", *row)]:
            as_get = method == "POST" and "POST" not in row and not template.startswith("/api/")
            rule = row.get("GET" if as_get else method, set())
            allowed, body = rule if isinstance(rule, tuple) else (rule, None)
            for name, value in things.items():
                body = json.loads(json.dumps(body).replace(f"{{{name}}}", str(value)))
            # A method that the route does not have is tried by the one who may do most, and as POST by the least too.
            extremes = ("admin", "nobody") if method == "POST" else ("admin",)
            for name in callers if method in row or (as_get and is_thorough) else extremes:
                caller = callers[name]
                with transaction.atomic():
                    answer = call(caller, method, template.format(**things), body)
                    status, changed = answer.status_code, changes.count() != before
                    transaction.set_rollback(True)
                got_in = (status < 400 and not answer.get("Location", "").startswith("/sign-in/?next=")) or (
                    as_get and status == 400
                )
                if status >= 500 or got_in != (name in allowed) or (changed and (method == "GET" or not got_in)):
                    wrong.append(f"{method} {template} as {name}: {status}")
    assert wrong == []
