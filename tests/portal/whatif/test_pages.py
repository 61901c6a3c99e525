import pytest
from django.conf import settings
from playwright.sync_api import expect

from portal.models import WhatIf
from portal.whatif import form
from portal.whatif.changes import Changes
from quotas.models import Quota
from tests.support.browsing import fill, follow, launched, new_page
from tests.support.confirming import agree, effects_shown
from tests.support.forms import _Fields, send_form
from tests.support.what_ifs import contended_past, replay_in_process
from tests.support.workers import at_once


def field(column, name, pool="h100"):
    quota = Quota.objects.get(scope__name=name, pool__name=pool)
    return form.quota_field(column, (quota.scope_id, quota.pool_id))


def values_in(page):
    fields = _Fields()
    fields.feed(page.text)
    return {name: value for name, [value, *_] in fields.values.items()}


def send_again(caller, page, **typed):
    return caller.browser.post("/new/what-if/", values_in(page) | typed)


def tried():
    return Changes.of(WhatIf.objects.latest("pk")).descriptions


def test_edits_are_kept_while_other_rows_are_shown(cast):
    page = send_form(cast.admin, "/new/what-if/", pool="a40", show="", **{field("guaranteed", "llm"): "6"})
    assert values_in(page)[field("guaranteed", "llm")] == "6"
    assert field("guaranteed", "ranking") not in values_in(page)
    page = send_again(cast.admin, page, pool="h100", show="", **{field("weight", "vision", "a40"): "2.5"})
    assert values_in(page)[field("guaranteed", "ranking")] == "4"
    cast.admin.apply(projects=[{"name": "ranking", "quota": {"h100": {"guaranteed": 3}}}])  # which is no edit of ours
    enter = page.context["form"].filters
    found = send_again(cast.admin, page, enter=enter, q="RANK")
    assert [row.scope.name for row in found.context["form"].shown_rows()] == ["ranking"]
    assert send_again(cast.admin, page, enter=enter).status_code == 302
    asked = ["Project llm in h100: guaranteed from 8 to 6", "Project vision in a40: weight from 1 to 2.5"]
    assert tried() == asked
    assert send_form(cast.admin, f"/new/what-if/?like={WhatIf.objects.get().pk}").status_code == 302
    assert tried() == asked


def test_a_refused_form_keeps_what_was_typed_and_marks_the_field(cast):
    for name, typed, words in [
        (field("guaranteed", "vision"), "9", "add up to 17"),
        (field("limit", "vision"), "many", "not a whole number"),
        (form.nodes_field(Quota.objects.filter(pool__name="h100")[0].pool_id), "-1", "not a whole number"),
        ("since", "2001-01-01", "at most 92 days"),
    ]:
        page = send_form(cast.head, "/new/what-if/", **{field("rank", "llm"): "1", name: typed})
        assert (page.status_code, values_in(page)[name]) == (400, typed)
        assert words in page.context["form"].errors[name][0]


def test_a_head_is_offered_only_their_branch_and_a_large_one_a_level_at_a_time(cast, monkeypatch):
    page = cast.head.browser.get("/new/what-if/", {"department": "product", field("guaranteed", "ranking"): "1"})
    assert "ranking" not in page.text
    assert [row.scope.name for row in page.context["form"].shown_rows()] == ["research", "llm", "vision"]
    monkeypatch.setattr(form, "MAX_ROWS", 4)
    rows = cast.admin.browser.get("/new/what-if/").context["form"].shown_rows()
    assert {row.scope.kind for row in rows} == {"department"}


def test_the_quota_editor_hands_on_what_was_typed(cast):
    typed = {"guaranteed": "5", "limit": "12"}
    assert "Try it first" in cast.head.browser.get("/dashboard/?edit=project:llm:h100").text
    opened = cast.head.browser.post("/new/what-if/from-editor/?edit=project:llm:h100", typed)
    assert send_form(cast.head, opened.url).status_code == 302
    assert tried() == ["Project llm in h100: guaranteed from 8 to 5"]


def test_making_the_change_shows_its_harm_and_what_has_changed_since_the_page_was_read(cast):
    cast.owner.submit(4, project="vision", pool="h100")
    changes = {"projects": [{"name": "vision", "quota": {"h100": {"guaranteed": 2, "limit": 2}}}]}
    key = cast.head.expect(201, "POST", "what-ifs/", changes)["id"]
    replay_in_process(key)
    page = cast.head.browser.get(f"/what-if/{key}/")
    cast.admin.apply(projects=[{"name": "llm", "quota": {"h100": {"rank": 1}}}])
    page = cast.head.browser.post(f"/what-if/{key}/apply/", {"seen": values_in(page)["seen"]})
    assert (page.status_code, "Project llm in h100: rank from 0 to 1" in page.text) == (409, True)
    question = cast.head.browser.post(f"/what-if/{key}/apply/", {"seen": values_in(page)["seen"]})
    assert "vision" in " ".join(effects_shown(question))
    assert WhatIf.objects.get().applied_at is None
    agree(cast.head.browser, question)
    assert Quota.objects.get(scope__name="vision", pool__name="h100").limit == 2


@pytest.mark.browser
def test_a_head_tries_a_change_reads_who_loses_and_makes_it(cast, live_server):
    contended_past()
    session = cast.head.browser.cookies[settings.SESSION_COOKIE_NAME]
    with launched() as chromium:
        page = new_page(chromium, live_server)
        page.context.add_cookies([{"name": session.key, "value": session.value, "url": live_server.url}])
        page.goto("/what-if/")
        follow(page, "New what-if")
        fill(page, None, {"Limit of project vision in h100": "4"})
        fill(page, None, {"Pool": "a40"})
        expect(page.get_by_text("Now in h100: guaranteed 4")).to_be_visible()
        page.get_by_label("From", exact=True).press("Enter")
        expect(page.get_by_role("progressbar")).to_be_visible()
        at_once(lambda: replay_in_process(WhatIf.objects.get().pk))  # Playwright's event loop has this thread
        expect(page.locator(".card", has_text="Who loses").get_by_role("rowheader")).to_have_text("vision")
        fill(page, "Make the change", {})
        expect(page.get_by_text("head@test.example made the change")).to_be_visible()
