"""Every page, in Chromium: axe-core in light and dark, the keyboard, a phone's width, and no other host."""

from pathlib import Path

import pytest
from django.conf import settings

from tests.portal.who_may import readable
from tests.support.browsing import launched
from tests.support.growing import grow
from tests.support.waiting import service

pytestmark = [pytest.mark.browser, pytest.mark.exhaustive]

# What one route shows for another kind of thing, or in another state.
MORE = (
    *(f"/{kind}s/" for kind in ("environment", "template")),
    *(f"/new/{kind}/" for kind in ("department", "environment", "template", "provider/saml")),
    *(f"/new/data-source/{sort}/" for sort in ("claim", "nfs", "bucket", "git")),
    *(f"/new/credential/{kind}/" for kind in ("env", "s3", "registry", "git")),
    *(f"/workloads/{{{state}}}/" for state in ("running", "asking", "ended", "trial")),
    "/workloads/new/?framework=mpi",
    "/workloads/new/?kind=workspace",
    "/usage/?since=nonsense",
    "/workloads/?metric=loss&since=7d",
    "/workloads/?state=queued&sort=-waited",
    "/nothing-here/",
)
AXE = """async (rules) => {
  const scope = {exclude: [["#swagger-ui"]]};  // its markup is not ours
  const found = await axe.run(scope, {resultTypes: ["violations"], preload: false, ...(rules && {runOnly: rules})});
  const serious = found.violations.filter((each) => ["serious", "critical"].includes(each.impact));
  return serious.map((each) => `${each.id}: ${each.nodes[0].html.slice(0, 150)} ${each.nodes[0].failureSummary}`);
}"""
CONTROLS = """() => {
  const controls = [...document.querySelectorAll("#main :is(a[href], button, input, select, textarea, summary)")];
  const wanted = controls.filter((each) => each.checkVisibility() && !each.closest("svg, #swagger-ui, [aria-hidden]"));
  const missed = wanted.filter((each) => (each.focus(), document.activeElement !== each || each.tabIndex !== 0));
  return missed.map((each) => `not for the keyboard: ${each.outerHTML.slice(0, 100)}`);
}"""
PHONE_RULES = ["color-contrast", "link-in-text-block", "scrollable-region-focusable", "button-name", "link-name"]


def faults_of(page):
    page.evaluate("document.querySelectorAll('details').forEach((each) => each.open = true)")
    page.emulate_media(color_scheme="light")
    page.set_viewport_size({"width": 1280, "height": 800})
    faults = page.evaluate(AXE) + page.evaluate(CONTROLS)
    page.emulate_media(color_scheme="dark")
    faults += page.evaluate(AXE, PHONE_RULES[:2])
    page.set_viewport_size({"width": 360, "height": 740})
    page.evaluate("new Promise(requestAnimationFrame)")
    if (width := page.evaluate("document.documentElement.scrollWidth")) > 360:
        faults.append(f"{width} pixels wide")
    return faults + page.evaluate(AXE, PHONE_RULES[2:])


@pytest.fixture
def addresses(cast, workers, things):
    grow(cast, workers, 0)
    pages = {path: "admin" for path, allowed in readable(things).items() if "admin" in allowed and "/api/" not in path}
    pages = {
        path: who for path, who in pages.items() if cast.admin.browser.get(path)["Content-Type"].startswith("text/html")
    }
    del pages["/search/suggestions/?q=e"]  # a part of every page, and no page itself
    cookies = {
        name: getattr(cast, name).browser.cookies[settings.SESSION_COOKIE_NAME].value for name in ("admin", "owner")
    }
    found = pages | {path.format(**things): "admin" for path in MORE} | {"/home/": "owner"}
    return {path: cookies[who] for path, who in found.items()} | {"/sign-in/": "none"}


@pytest.fixture
def browser(addresses):
    """It comes after the database and goes before it, since Django refuses queries beside Playwright's event loop."""
    with launched() as browser:
        yield browser


def test_every_page_is_accessible_and_loads_nothing_from_elsewhere(live_server, addresses, browser):
    context = browser.new_context(base_url=live_server.url)
    context.add_init_script(Path(service("AXE")).read_text())
    page, faults, noise = context.new_page(), {}, []
    page.on("request", lambda request: request.url.startswith(live_server.url) or noise.append(request.url))
    page.on("pageerror", lambda error: noise.append(str(error)))
    page.on("console", lambda message: "Content Security Policy" in message.text and noise.append(message.text))

    def look(name):
        page.evaluate("document.addEventListener('htmx:beforeSwap', (event) => event.preventDefault())")
        if found := faults_of(page) + noise:
            faults[name] = found
        noise.clear()

    for path, cookie in addresses.items():
        context.add_cookies([{"name": settings.SESSION_COOKIE_NAME, "value": cookie, "url": live_server.url}])
        assert page.goto(path).status < 500
        if path.startswith("/workloads/new/"):
            page.locator("#forecast").wait_for(state="attached")
        if path == "/reference/":
            page.get_by_text("Submit, follow and approve workloads.").wait_for()
        look(path)
        if path == "/workloads/":
            page.get_by_label("Tick all").check()
            page.get_by_role("button", name="Pause").click()
            page.get_by_role("link", name="Go back").wait_for()
            look("a bulk action")
        if path == "/new/pool/":
            page.get_by_label("Name").fill("not a name")
            page.get_by_role("button", name="Create pool").click()
            page.locator("[aria-invalid]:focus").wait_for()
            look("a refused form")
    page.evaluate("document.body.append(document.createElement('input'))")
    assert any(each.startswith("label") for each in faults_of(page))  # so the check can fail
    context.close()
    assert len(addresses) > 80
    assert not faults, "\n".join(f"{name}: {each!r}" for name, found in faults.items() for each in found)
