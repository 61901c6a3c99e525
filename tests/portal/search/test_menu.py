import pytest
from playwright.sync_api import expect

from portal.views.pages import PAGES
from tests.support.browsing import signed_in_page


def menu_of(caller, address="/"):
    groups = caller.browser.get(address).context["menu"]
    return {group.name: [link.page.label for link in group.links] for group in groups if group.is_open}


def test_each_person_has_the_groups_and_entries_that_they_use(cast):
    researcher, viewer, lead, head = map(menu_of, (cast.owner, cast.viewer, cast.lead, cast.head))
    assert list(researcher) == ["Work", "Setup", "Capacity", "Scripts"]
    assert researcher["Capacity"] == ["Dashboard", "Usage", "Storage", "Organisation"]
    assert list(viewer) == ["Capacity", "Work", "Scripts"]
    assert ("Approvals" in lead["Capacity"], "Webhooks" in lead["Scripts"]) == (True, True)
    assert list(head) == ["Capacity", "Work", "Administration"]
    assert head["Administration"] == ["Roles", "Audit log"]
    assert "Presets" in menu_of(cast.head, "/new/preset/")["Setup"]  # a folded group opens on its own pages


@pytest.mark.parametrize(
    "name", ["head", "viewer", *(pytest.param(name, marks=pytest.mark.exhaustive) for name in ("admin", "lead"))]
)
def test_every_page_that_is_offered_opens(cast, name):
    caller = getattr(cast, name)
    principal = caller.principal
    offered = [page.url for page in PAGES if page.open_to(principal)]
    assert {url for url in offered if caller.browser.get(url).status_code != 200} == set()


@pytest.mark.browser
def test_the_search_box_and_the_menu_work_by_keyboard_and_on_a_phone(cast, live_server):
    key = cast.owner.submit(name="train-zebra")
    with signed_in_page(cast.owner, live_server, "/presets/") as page:
        page.set_viewport_size({"width": 360, "height": 740})
        expect(page.get_by_role("link", name="API tokens")).to_be_hidden()
        page.get_by_role("button", name="Menu").click()
        page.get_by_role("link", name="API tokens").click()
        page.wait_for_url("/tokens/")

        page.keyboard.press("/")
        page.keyboard.type("zebra")
        expect(page.get_by_role("link", name="train-zebra")).to_be_visible()
        expect(page.get_by_role("link", name="All results")).to_be_in_viewport()
        page.keyboard.press("ArrowDown")
        expect(page.locator(":focus")).to_have_attribute("href", f"/workloads/{key}/")
        page.keyboard.press("Escape")
        expect(page.get_by_role("link", name="train-zebra")).to_be_hidden()
        page.keyboard.press("Enter")
        expect(page.get_by_role("heading", name="Results for “zebra”")).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") == 360
