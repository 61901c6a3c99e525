"""Sends a page's form as a browser without JavaScript would, from the page's own HTML."""

import re
from html.parser import HTMLParser


class _Fields(HTMLParser):
    """Gathers the fields of the forms in the page's main part."""

    def __init__(self):
        super().__init__()
        self.values = {}
        self.in_main = False
        self.textarea = None
        self.select = None

    def handle_starttag(self, tag, attrs):
        attributes = dict(attrs)
        name = attributes.get("name")
        self.in_main = self.in_main or tag == "main"
        if not self.in_main:
            return
        if tag == "input" and name:
            is_box = attributes.get("type") in ("checkbox", "radio")
            if not is_box or "checked" in attributes:
                value = attributes.get("value", "on" if is_box else "")
                self.values.setdefault(name, []).append(re.sub("[\r\n]", "", value))
        elif tag == "textarea":
            self.textarea = name
            self.values[name] = [""]
        elif tag == "select":
            self.select = name
        elif tag == "option" and ("selected" in attributes or self.select not in self.values):
            self.values[self.select] = [attributes["value"]]

    def handle_data(self, data):
        if self.textarea:
            self.values[self.textarea][0] += data

    def handle_endtag(self, tag):
        if tag == "textarea":
            [text] = self.values[self.textarea]
            self.values[self.textarea] = [text.removeprefix("\n")]
            self.textarea = None


def send_form(caller, address, **typed):
    """Opens the page, changes the `typed` fields, and returns the answer to sending its form."""
    page = caller.browser.get(address)
    assert page.status_code == 200
    fields = _Fields()
    fields.feed(page.text)
    values = fields.values | {name: text if isinstance(text, list) else [text] for name, text in typed.items()}
    sent = {name: [re.sub("\r\n?|\n", "\r\n", text) for text in texts] for name, texts in values.items()}
    return caller.browser.post(address, sent)


def submit_form(caller, query="", **typed):
    """Returns the workload that the form for a new workload made, as the API shows it."""
    answer = send_form(caller, f"/workloads/new/?{query}", **typed)
    assert answer.status_code == 302, answer.context["form"].errors
    return caller.workload(answer["Location"].split("/")[2])
