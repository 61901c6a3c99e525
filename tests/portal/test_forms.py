"""Every form that is refused comes back with what was typed, without its secrets, and marks the field."""

import re
import time
from urllib.parse import urljoin

import pytest
from django.db import transaction
from lxml import html

from tenants.auth.sessions import SIGNED_IN_AT
from tests.portal.who_may import PAGES
from tests.support.confirming import is_question
from workloads.models import Credential

pytestmark = pytest.mark.slow

# What one route shows for another kind of thing, or in another state.
MORE = (
    *(f"new/{kind}/" for kind in ("department", "environment", "template", "provider/saml")),
    *(f"new/data-source/{sort}/" for sort in ("bucket", "git")),
    *(f"new/credential/{kind}/" for kind in ("env", "s3", "registry", "git")),
    "workloads/{asking}/",
    "credentials/{variables}/edit/",
)
NO_FORMS = "^(sso|cli|live)/|download|export|archive|/file/|/logs/"
TYPED = ".//textarea[@name] | .//input[@name][not(@type) or contains('text search email date password', @type)]"
TYPED += " | .//input[@type='datetime-local' or @type='number']"


def nonsense(field):
    """As long as a browser allows, or else too long for a name or a line. It is no number, date or address."""
    return f"<i>{field.name}? {'x' * 5000}"[: int(field.get("maxlength", 5000))]


def is_secret(field):
    return field.get("type") == "password" or "data-secret" in field.attrib


def main_part(response):
    return html.document_fromstring(response.text).xpath("//main | //*[@class='plain']")[0]


def is_refused(response):
    """A filter can also be refused by a notice above its empty list."""
    if response.status_code != 200:
        return response.status_code >= 400
    is_page = not response.streaming and "<main" in response.text
    return is_page and bool(main_part(response).xpath(".//*[@role='alert'][normalize-space()][not(@hidden)]"))


class Form:
    def __init__(self, browser, address, element, valid):
        self.browser, self.method = browser, element.method
        self.action = urljoin(address, element.get("action", ""))
        self.fields = {field.name: field for field in element.xpath(TYPED)}
        self.values = {name: "new" for name, field in self.fields.items() if "required" in field.attrib}
        for name, value in element.form_values():
            if name != "csrfmiddlewaretoken" and (value or name not in self.values):
                self.values[name] = value
        for button in element.xpath("(.//button)[1][@name]"):
            self.values[button.get("name")] = button.get("value", "")
        self.values["ticked"] = element.xpath(".//input[@name='ticked']/@value")
        self.values |= {name: value for name, value in valid.items() if name in element.inputs}

    def faults(self, names):
        """What is wrong with the answer when these fields hold nonsense."""
        typed = {name: nonsense(self.fields[name]) for name in names}
        with transaction.atomic():
            send = self.browser.post if self.method == "POST" else self.browser.get
            action = self.action if self.method == "POST" else self.action.partition("?")[0]
            answer = send(action, self.values | typed)
            transaction.set_rollback(True)
        if is_question(answer) or not is_refused(answer):
            return
        shown = main_part(answer).xpath(TYPED)
        for name, text in typed.items():
            if is_secret(self.fields[name]):
                if text[3:] in answer.text:
                    yield f"{name} is a secret, and was sent back"
            elif not any(field.name == name and (field.value or "").strip() == text for field in shown):
                yield f"{name} was not kept"
        if not main_part(answer).xpath(".//*[@aria-invalid='true']"):
            yield f"no field is marked for {', '.join(names)}"


@pytest.fixture
def forms(cast, things):
    body = {"name": "keys", "kind": "env", "project": "llm", "values": {"KEY": "x"}}
    cast.lead.expect(201, "POST", "credentials/", body)
    things["variables"] = Credential.objects.get(name="keys").pk
    found = {}
    for path, row in (PAGES | {path: {"GET": {"admin"}} for path in MORE}).items():
        readers = row.get("GET", ())
        # Only its owner is offered all of a workload's forms.
        name = "owner" if path == "workloads/{queued}/" or "admin" not in readers else "admin"
        if name not in readers or re.search(NO_FORMS, path):
            continue
        browser = getattr(cast, name).browser
        session = browser.session
        session[SIGNED_IN_AT] = time.time()
        session.save()
        address = f"/{path.format(**things)}"
        page = browser.get(address)
        if page.status_code != 200 or not page["Content-Type"].startswith("text/html") or "<main" not in page.text:
            continue
        post = row.get("POST")
        valid = post[1] if isinstance(post, tuple) else {}
        for element in main_part(page).xpath(".//form"):
            form = Form(browser, address, element, valid)
            if form.fields:
                found.setdefault((form.method, form.action, *form.fields), form)
    return list(found.values())


@pytest.mark.parametrize("one_by_one", [False, pytest.param(True, marks=pytest.mark.exhaustive)])
def test_a_refused_form_keeps_what_was_typed_and_marks_the_field(forms, one_by_one):
    assert len(forms) > 50
    faults = []
    for form in forms:
        for names in [[name] for name in form.fields] if one_by_one else [list(form.fields)]:
            faults += [f"{form.method} {form.action}: {fault}" for fault in form.faults(names)]
    assert not faults, "\n".join(faults)
