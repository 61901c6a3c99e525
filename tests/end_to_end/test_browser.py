"""`turnwell demo` in Chromium."""

import re
import shlex
import tarfile

import pytest
from playwright.sync_api import expect

from tests.support.browsing import fill, follow, send_code, unfold
from tests.support.portals import ROOT, Demo

pytestmark = pytest.mark.browser


@pytest.fixture
def demo(tmp_path):
    with Demo(tmp_path) as portal:
        yield portal.start()


@pytest.fixture
def page(chromium, demo):
    page = chromium.new_context(base_url=demo.url).new_page()
    faults = []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda message: "Content Security Policy" in message.text and faults.append(message.text))
    page.on("request", lambda request: request.url.startswith(demo.url) or faults.append(request.url))
    page.on("dialog", lambda dialog: dialog.accept())
    page.goto(demo.link)
    yield page
    page.context.close()
    assert faults == []


def act_as(page, name):
    follow(page, "Switch account")
    page.get_by_label(f"Act as {name}@demo.example").click()


def used_by(page, name):
    return page.locator("#pool-h100 tr", has=page.get_by_role("link", name=name, exact=True)).locator("td").nth(2)


def test_one_person_asks_approves_and_reads_the_live_log(page, tmp_path):
    act_as(page, "researcher")
    follow(page, "New workload")
    script = f"sh -c 'echo first; until [ -e {tmp_path}/go ]; do sleep 0.1; done; echo \"<b>last</b>\"'"
    fill(
        page, "Submit", {"Project": "llm", "Name": "nccl-test", "Environment": "python", "Command": script, "GPUs": "9"}
    )
    expect(page.locator("#id_gpus_error")).to_contain_text("at most 8 GPUs, not 9")
    fill(page, "Submit", {"GPUs": "", "Preset": "h100-8g"})
    expect(page.locator("#status")).to_contain_text("Awaiting approval")
    expect(page.get_by_role("button", name="Approve")).to_have_count(0)
    address = page.url

    act_as(page, "lead")
    page.goto(address)
    page.get_by_label("Comment").press_sequentially("Go")
    for _ in range(2):  # the page updates itself under the typing
        updates(page)
    page.keyboard.type(" ahead")
    expect(page.get_by_label("Comment")).to_have_value("Go ahead")
    follow(page, "Approvals 1")
    fill(page, "Approve", {"Comment": "Go ahead"})
    expect(page.get_by_text("Nothing waits for you")).to_be_visible()

    act_as(page, "researcher")
    follow(page, "Dashboard")
    expect(used_by(page, "llm")).to_have_text("8")
    follow(page, "Home", "nccl-test")
    expect(page.get_by_role("log")).to_have_text("first")
    expect(page.locator("#status")).to_contain_text("Running on h100-1.")
    (tmp_path / "go").touch()
    expect(page.get_by_role("log")).to_have_text("first <b>last</b>")
    expect(page.locator("#status")).to_contain_text("Succeeded")
    expect(page.locator(".timeline")).to_contain_text("Approved by lead@demo.example: “Go ahead”")
    expect(page.locator(".timeline")).to_contain_text("Finished with exit code 0.")
    follow(page, "Dashboard")
    expect(used_by(page, "llm")).to_have_text("0")


def test_the_log_follows_attempts_and_the_page_says_when_the_portal_is_gone(page, demo):
    script = "echo attempt $TURNWELL_ATTEMPT; [ $TURNWELL_ATTEMPT = 1 ] && sleep 2 && exit 1; sleep 300"
    page.goto(f"/workloads/{demo.admin.submit(command=['sh', '-c', script], max_restarts=1)}/")
    expect(page.get_by_role("log")).to_have_text("attempt 2")
    page.get_by_label("Attempt").select_option("1")
    expect(page.get_by_role("log")).to_have_text("attempt 1")
    page.get_by_role("button", name="Cancel workload").click()
    page.get_by_role("button", name="Retry").click()
    expect(page.locator("#facts")).to_contain_text("Retry of")
    demo.stop()
    expect(page.get_by_role("alert")).to_contain_text("The portal cannot be reached. What is shown is from")
    expect(page.locator("#live")).to_have_css("filter", "grayscale(1)")


def updates(page):
    """Has its live part replaced, as a change would."""
    page.wait_for_load_state()
    page.locator("#live").evaluate("live => { live.dataset.old = ''; htmx.trigger(live, 'refresh'); }")
    page.locator("#live:not([data-old])").wait_for()


def test_the_form_is_filled_in_by_keyboard_shows_itself_and_is_sent_once(page, demo):
    act_as(page, "researcher")
    page.get_by_role("link", name="2 GPUs in h100 for vision").focus()
    updates(page)
    page.keyboard.press("Enter")
    page.get_by_label("Environment", exact=True).select_option("examples")
    expect(page.get_by_label("Command", exact=True)).to_have_attribute("placeholder", "python train.py")
    expect(page.locator("#forecast")).to_contain_text("It would start now on h100-1")
    page.get_by_label("Name", exact=True).focus()
    page.keyboard.type("it's typed")
    expect(page.locator("#as-file")).to_contain_text("name: it's typed")
    command = shlex.split(page.locator("#as-command").text_content().replace("\\\n", ""))
    assert "It would start now" in demo.admin.cli(*command[1:], "--dry-run").stdout
    page.keyboard.press("Enter")
    page.get_by_role("button", name="Cancel workload").click()

    sent = []
    page.route("**/retry/", lambda route: sent.append(route))  # a slow answer, which leaves time for the second click
    page.get_by_role("button", name="Retry").evaluate(
        "button => (button.click(), setTimeout(() => button.click(), 100))"
    )
    page.wait_for_timeout(1000)
    [route] = sent
    route.continue_()
    expect(page.locator("#facts")).to_contain_text("Retry of")

    follow(page, "Workloads")
    page.get_by_label("Tick all on this page").check()
    updates(page)
    page.get_by_role("button", name="Cancel", exact=True).click()
    expect(page.get_by_role("heading", level=1)).to_have_text("Cancel 1 workload?")
    page.get_by_role("button", name="Cancel 1 workload").click()
    expect(page.get_by_role("status")).to_have_text("1 workload cancelled.")


def test_a_quota_is_edited_in_its_row_while_the_dashboard_updates(page, demo):
    demo.admin.until(demo.admin.submit(8, project="vision", pool="h100"), "running")
    page.get_by_role("columnheader", name="Borrowed").first.dblclick()
    expect(page.get_by_role("alert")).to_contain_text("Updates are paused while text is selected")
    page.get_by_label("Edit the quota of vision in h100").press("Enter")
    expect(page.get_by_label("Guaranteed", exact=True)).to_be_focused()
    page.keyboard.press("Control+a")
    page.keyboard.type("2")
    expect(page.locator("#quota-preview")).to_contain_text("A guarantee of 2 leaves 6.")
    expect(page.locator("#quota-preview")).to_contain_text("so others can take 6 back")
    demo.admin.apply(projects=[{"name": "vision", "quota": {"h100": {"limit": 20}}}])
    updates(page)
    page.keyboard.press("Enter")
    expect(page.get_by_role("status")).to_have_text("The quota of vision in h100 is saved.")
    assert demo.admin.get("projects/vision/")["quota"]["h100"] == {"guaranteed": 2, "limit": 20, "weight": 1, "rank": 0}

    page.goto(f"{demo.url}/projects/vision/edit/")
    page.get_by_label("h100 guaranteed").fill("1")
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_role("main")).to_contain_text("this cuts the guarantee of vision from 2 to 1")
    expect(page.get_by_role("main")).not_to_contain_text("is saved.")
    page.get_by_role("link", name="Go back").click()
    expect(page.get_by_label("h100 guaranteed")).to_have_value("1")
    page.get_by_role("button", name="Save").click()
    page.get_by_role("button", name="Make the change").click()
    expect(page.get_by_role("status")).to_have_text("Project vision is saved.")


def test_a_sign_in_that_runs_out_is_said_and_loses_nothing_typed(page, demo):
    def sign_in():
        fill(
            page,
            "Use the link",
            {"One-time link": demo.admin.expect(201, "POST", "people/lead@demo.example/sign-in-link/")["url"]},
        )

    page.context.clear_cookies(name=f"turnwell-{demo.port}")
    expect(page.get_by_role("alert")).to_contain_text("You are signed out")
    follow(page, "Sign in")
    sign_in()
    follow(page, "New workload")
    unfold(page, "More options")
    fill(page, None, {"Workspace": True, "Command": "sleep 300", "Variables": "A=1\nB=2"})
    page.context.clear_cookies(name=f"turnwell-{demo.port}")
    page.get_by_role("button", name="Submit").click()
    expect(page.get_by_text("Your sign-in had run out")).to_be_visible()
    sign_in()
    expect(page.get_by_text("It is not saved yet.")).to_be_visible()
    expect(page.get_by_label("Variables", exact=True)).to_be_visible()

    page.context.clear_cookies(name=f"turnwell-{demo.port}")
    page.get_by_label("Name", exact=True).fill("by the notice")
    follow(page, "Sign in")
    sign_in()
    expect(page.get_by_label("Name", exact=True)).to_have_value("by the notice")
    page.context.clear_cookies(name=f"turnwell-csrf-{demo.port}")  # as after signing in again in another tab
    page.get_by_role("button", name="Submit").click()
    follow(page, "Open it again, with what you typed")
    page.get_by_role("button", name="Submit").click()
    expect(page.locator("#facts")).to_contain_text(re.compile(r"Workspace.*sleep 300.*A=1B=2", re.DOTALL))


def test_a_search_is_started_watched_compared_and_its_best_checkpoint_registered(page, tmp_path):
    follow(page, "Experiments", "New experiment")
    page.get_by_label("Project").select_option("llm")
    send_code(page, ROOT / "examples", tmp_path / "code")
    space = "{rate: {type: categorical, vals: [1e-4, 0.1]}, degree: 3, decay: 0, epochs: 8, pause: 1}"
    fill(page, "Start", {"Command": "python3 tune.py", "Hyperparameters": space, "Metric": "loss", "Searcher": "grid"})
    for number in 1, 2:
        page.get_by_label(f"Compare trial {number}").check()
    expect(page.locator("#status")).to_contain_text("Succeeded")  # with no reload
    expect(page.locator("#curves circle")).to_have_count(16)
    expect(page.locator("#parallels .line")).to_have_count(2)
    page.get_by_role("button", name="Compare").click()
    expect(page.get_by_role("row", name="rate")).to_have_text(re.compile(r"0\.1\s*0\.0001"))
    assert page.url.endswith("?trial=1&trial=2")
    follow(page, "Trial 1", "epoch-8.json")
    fill(page, "Register", {"Model": "wave", "Alias": "live"})
    expect(page.get_by_text("rate = 0.1")).to_be_visible()
    with page.expect_download() as download:
        follow(page, "Download")
    assert tarfile.open(download.value.path()).getnames() == ["wave-1/epoch-8.json"]  # noqa: SIM115


def test_a_coloured_log_is_searched_as_shown_and_downloaded_whole(page, demo):
    written = "\x1b[32mINFO\x1b(B\x1b[m step 1\nWARNING disk\n"
    key = demo.admin.submit(command=["printf", written])
    demo.admin.until(key, "succeeded")
    page.goto(f"/workloads/{key}/")
    page.get_by_label("Search the log").fill("INFO step")
    page.keyboard.press("Enter")
    expect(page.get_by_role("log").locator("[aria-current]")).to_have_text("INFO step 1")
    with page.expect_download() as download:
        page.locator("#log").get_by_role("link", name="Download").click()
    assert (download.value.suggested_filename, download.value.path().read_text()) == (f"{key}.log", written)


def test_running_again_with_another_preset_clears_the_old_sizes_and_carries_on_with_a_tick(page, demo):
    demo.admin.apply(presets=[{"name": "tiny", "gpus": 1, "cpu": 1}])
    request = {"project": "vision", "environment": "examples", "command": "false", "resources": {"gpus": 2, "cpu": 3}}
    first = demo.admin.expect(201, "POST", "workloads/", request)["id"]
    page.goto(f"/workloads/{first}/")
    page.get_by_label("Carry on").wait_for()
    follow(page, "Run again with changes")
    page.get_by_label("Carry on").check()
    fill(page, None, {"Preset": "tiny"})
    expect(page.get_by_label("GPUs", exact=True)).to_have_value("")
    expect(page.locator("#as-file")).to_contain_text(f"resume_from: {first}")
    fill(page, "Submit", {"GPUs": "2"})
    expect(page.locator("#facts")).to_contain_text(f"Carries on from {first}")
    [again] = demo.admin.get("workloads/?limit=1")["results"]
    assert again["resources"] == {"gpus": 2, "gpu_memory": None, "cpu": "1", "memory": None, "disk": None}
