"""An administrator on a phone: the dashboard, and then the approvals."""

import pytest
from django.conf import settings
from playwright.sync_api import expect

from tests.support.browsing import fill, launched

pytestmark = pytest.mark.browser


def test_a_head_reads_the_dashboard_and_clears_the_approvals_on_a_phone(cast, workers, live_server):
    cast.admin.apply(projects=[{"name": "llm", "title": "Large language models and their evaluation"}])
    for name in "runs", "runs too", "waits":
        cast.owner.submit(8, project="vision", pool="h100", name=name)
    workers.schedule()
    keys = {name: cast.owner.submit(8, name=name, time_limit="1h") for name in ("alone", "ticked", "changed", "noted")}
    cookie = cast.head.browser.cookies[settings.SESSION_COOKIE_NAME].value
    with launched() as browser:
        context = browser.new_context(base_url=live_server.url, viewport={"width": 360, "height": 740})
        context.add_cookies([{"name": settings.SESSION_COOKIE_NAME, "value": cookie, "url": live_server.url}])
        page = context.new_page()
        page.goto("/dashboard/?pool=h100")
        expect(page.locator(".waiters")).to_contain_text("research uses 16 of its limit of 16")
        for heading in "Waited", "Queued", "Limit", "to give":
            expect(page.locator("#pool-h100 th", has_text=heading)).to_be_visible()
        limit = page.locator("#pool-h100 .usage tr", has_text="Large language").locator("td", has_text="12")
        assert limit.evaluate("(cell) => cell.clientWidth > 20 && cell.getBoundingClientRect().right <= 360")
        assert page.evaluate("[...document.querySelectorAll('.card')].every((card) => card.scrollWidth <= 360)")

        page.goto("/approvals/")
        cards = {name: page.locator(f"#request-{key}") for name, key in keys.items()}
        cards["alone"].get_by_text("If approved").scroll_into_view_if_needed()
        expect(cards["alone"]).to_contain_text("It would wait only for 1 workload to be preempted")
        cards["noted"].get_by_label("Comment").fill("Use fewer")
        page.get_by_label("Tick all on this page").check()
        cards["noted"].get_by_role("checkbox").press("Enter")
        expect(page.get_by_text("Nothing was decided.")).to_be_visible()
        fill(cards["alone"], "Reject", {})
        expect(page.get_by_text("Workload alone is rejected.")).to_be_visible()

        as_owner = {"Authorization": f"Bearer {cast.owner.token}"}
        page.request.patch(f"/api/v1/workloads/{keys['changed']}/", data={"time_limit": "9d"}, headers=as_owner)
        page.evaluate("htmx.trigger('#live', 'refresh')")
        expect(cards["changed"]).to_contain_text("This is revision 2.")
        expect(cards["noted"].get_by_label("Comment")).to_have_value("Use fewer")
        fill(page, "Approve ticked", {"Comment for all that are ticked": "Go ahead"})
        expect(page.get_by_text("Approved 2 requests: workload ticked and workload noted.")).to_be_visible()
        expect(page.locator(".approval h2")).to_have_text(["changed"])
    comments = [cast.owner.workload(key)["approval"]["comment"] for key in keys.values()]
    assert comments == ["", "Go ahead", "", "Use fewer"]
