"""`turnwell demo` in Chromium."""

import re
import shutil
import tarfile

import pytest
from playwright.sync_api import expect

from tests.support.portals import ROOT, Demo

pytestmark = pytest.mark.browser
expect.set_options(timeout=60_000)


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


def follow(page, *links):
    for name in links:
        page.get_by_role("link", name=name, exact=True).first.click()


def fill(page, button, values):
    for label, value in values.items():
        field = page.get_by_label(label, exact=True)
        field.select_option(value) if field.evaluate("field => field.tagName") == "SELECT" else field.fill(value)
    page.get_by_role("button", name=button, exact=True).click()


def act_as(page, name):
    follow(page, "Switch account")
    page.get_by_label(f"Act as {name}@demo.example").click()


def cell(page, row, column):
    return (
        page.locator("table")
        .first.locator("tr", has=page.get_by_role("link", name=row, exact=True))
        .locator("td")
        .nth(column)
    )


def test_one_person_asks_approves_and_reads_the_live_log(page, tmp_path):
    act_as(page, "researcher")
    follow(page, "New workload")
    script = f"sh -c 'echo first; until [ -e {tmp_path}/go ]; do sleep 0.1; done; echo \"<b>last</b>\"'"
    fill(
        page, "Submit", {"Project": "llm", "Name": "nccl-test", "Environment": "python", "Command": script, "GPUs": "9"}
    )
    expect(page.get_by_text("at most 8 GPUs, not 9")).to_be_visible()
    fill(page, "Submit", {"GPUs": "", "Preset": "h100-8g"})
    expect(page.locator("#status")).to_contain_text("Awaiting approval")
    expect(page.get_by_role("button", name="Approve")).to_have_count(0)
    address = page.url

    act_as(page, "lead")
    page.goto(address)
    page.get_by_label("Comment").press_sequentially("Go")
    for _ in range(2):  # the page updates itself under the typing
        page.wait_for_event("response", lambda response: response.url == address)
    page.keyboard.type(" ahead")
    expect(page.get_by_label("Comment")).to_have_value("Go ahead")
    follow(page, "Approvals 1")
    fill(page, "Approve", {"Comment": "Go ahead"})
    expect(page.get_by_text("Nothing waits for you")).to_be_visible()

    act_as(page, "researcher")
    expect(cell(page, "llm", 1)).to_have_text("8")
    follow(page, "Workloads", "nccl-test")
    expect(page.get_by_role("log")).to_have_text("first")
    expect(page.locator("#status")).to_contain_text("Running on h100-1.")
    (tmp_path / "go").touch()
    expect(page.get_by_role("log")).to_have_text("first <b>last</b>")
    expect(page.locator("#status")).to_contain_text("Succeeded")
    expect(page.locator(".timeline")).to_contain_text("Approved by lead@demo.example: “Go ahead”")
    expect(page.locator(".timeline")).to_contain_text("Finished with exit code 0.")
    follow(page, "Overview")
    expect(cell(page, "llm", 1)).to_have_text("0")


def test_onboarding_steps_4_5_and_10_in_the_pages(page):
    follow(page, "Organisation", "default", "Edit")
    fill(page, "Save", {"a40 guaranteed": "4"})
    expect(page.get_by_role("row", name="a40 4")).to_be_visible()
    follow(page, "Organisation", "New department")
    fill(page, "Create department", {"Name": "science", "h100 guaranteed": "32"})
    follow(page, "Add member")
    fill(page, "Add member", {"Email address": "dean@demo.example", "Role": "department-admin"})

    act_as(page, "dean")
    follow(page, "science", "New project")
    fill(page, "Create project", {"Name": "nccl", "h100 guaranteed": "33"})
    expect(page.get_by_text("add up to 33")).to_be_visible()
    fill(page, "Create project", {"h100 guaranteed": "16"})
    follow(page, "Environments", "New environment")
    fill(
        page,
        "Create environment",
        {"Name": "nemo", "Available in": "department:science", "Image": "nvcr.io/nvidia/nemo:25.02"},
    )

    follow(page, "New workload")
    page.get_by_label("Training", exact=True).check()
    request = {"Project": "nccl", "Name": "nccl-test", "Environment": "nemo", "Preset": "h100-8g"}
    fill(page, "Submit", request | {"Command": "echo all-reduce", "Arguments": "-b 1G -e 16G -f 2 -g 8"})
    expect(page.get_by_role("log")).to_have_text("all-reduce -b 1G -e 16G -f 2 -g 8")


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
    expect(page.get_by_role("alert")).to_contain_text("The portal cannot be reached")


def test_a_search_is_started_watched_compared_and_its_best_checkpoint_registered(page, tmp_path):
    follow(page, "Experiments", "New experiment")
    archive = shutil.make_archive(tmp_path / "code", "zip", ROOT / "examples")
    page.get_by_label("Project").select_option("llm")
    page.get_by_label("Code").set_input_files(archive)
    page.get_by_text("Sent", exact=True).wait_for()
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
