"""The scripts of a workload's status and of the file browser, in Chromium."""

import pytest
from playwright.sync_api import expect

from tests.support.browsing import signed_in_page
from workloads.storage.files import volumes

pytestmark = pytest.mark.browser


def test_cancelling_anothers_work_asks_why_and_change_goes_with_the_end(cast, live_server):
    watched, cancelled = cast.owner.submit(8), cast.owner.submit(8)
    with signed_in_page(cast.lead, live_server, f"/workloads/{watched}/") as page:
        change = page.locator("#main summary", has_text="Change")
        expect(change).to_be_visible()
        headers = {"Authorization": f"Bearer {cast.owner.token}"}
        assert page.request.post(f"/api/v1/workloads/{watched}/cancel/", headers=headers).ok
        expect(page.locator("#status")).to_contain_text("Cancelled")
        assert change.is_hidden()

        page.goto(f"/workloads/{cancelled}/")
        page.on("dialog", lambda dialog: dialog.accept("Too large"))
        page.get_by_role("button", name="Cancel workload").click()
        expect(page.locator("#status")).to_contain_text("Cancelled by lead@test.example: “Too large”")


def test_the_file_browser_replaces_refreshes_and_deletes(cast, workers, live_server, tmp_path, monkeypatch):
    monkeypatch.setattr(volumes, "PAGE_SIZE", 2)
    cast.lead.expect(201, "POST", "data-sources/", {"name": "store", "project": "llm", "size": "1Gi"})
    workers.deliver()
    folder = next(tmp_path.glob("volumes/*"))
    for name in "b\nc", "d", "later":
        (folder / name).write_text("old")
    questions = []
    with signed_in_page(cast.lead, live_server, "/data-sources/store/") as page:
        page.set_viewport_size({"width": 360, "height": 740})
        page.on("dialog", lambda dialog: questions.append(dialog.message) or dialog.accept())
        page.route(lambda url: "path=stuck&" in url, lambda route: None)  # never answered
        uploads = [{"name": name, "mimeType": "text/plain", "buffer": b"new"} for name in ("a", "later", "stuck")]
        page.set_input_files("#upload", uploads)
        page.locator("#transfers li", has_text="stuck").get_by_role("button", name="Cancel").click()
        expect(page.locator("#listing tbody th")).to_have_text(["a", r"b\nc"])
        expect(page.locator("#transfers span")).to_have_text(["Sent", "Sent", "Cancelled."])
        assert (questions, (folder / "later").read_text()) == (["Replace later?"], "new")

        assert page.locator("#listing .card").evaluate("card => card.scrollWidth <= card.clientWidth")
        page.get_by_role("button", name="Delete").last.click()
        expect(page.locator("#listing tbody th")).to_have_text(["a", "d"])
