"""An administrator's quarter: set a department up from files, bring in a class, bill a month, and plan a purchase."""

import csv
import sys
from datetime import UTC, date, datetime, timedelta

import httpx
import pytest
from playwright.sync_api import expect

from tests.events.receivers import mail_server
from tests.support.browsing import fill, follow, new_page, unfold
from tests.support.portals import Demo, Portal, give_empty_tables
from tests.support.scim import PATCH, USER
from tests.support.waiting import eventually

pytestmark = [pytest.mark.slow, pytest.mark.browser]

MAKE_HISTORY = """
import os, pathlib, django
from django.core.management import call_command
from portal.demo.folder import lock_folder
lock_folder(pathlib.Path(os.environ["_TURNWELL_DEMO_DATA"]))
django.setup()
call_command("migrate")
from portal.demo.organisation import populate
populate(None, with_history=True)
"""
SCHOOL = """
pools: [{name: t4, node: {gpus: 2}}]
departments: [{name: school, quota: {t4: {guaranteed: 2}}}]
"""
TRIAL = "projects: [{name: trial, department: school}]"
ROSTER = "\ufeffName;E-Mail Address;Role\r\nAda;Ada@uni.example;\r\nBob;{};viewer\r\n"


@pytest.fixture
def mailbox():
    with mail_server() as box:
        yield box


@pytest.fixture
def portal(tmp_path, mailbox):
    """With the example history, which always reaches into the last month, but with no example workloads running."""
    give_empty_tables(tmp_path / "data")
    settings = {"DJANGO_SETTINGS_MODULE": "portal.settings.demo", "_TURNWELL_DEMO_DATA": str(tmp_path / "data")}
    Portal(tmp_path, program=[sys.executable], **settings).run("-c", MAKE_HISTORY)
    mail = {"TURNWELL_SMTP_URL": f"smtp://127.0.0.1:{mailbox.port}", "TURNWELL_EMAIL_FROM": "turnwell@test.example"}
    with Demo(tmp_path, **mail) as demo:
        yield demo.start()


def test_the_quarter_in_a_browser(portal, chromium, mailbox):
    admin = new_page(chromium, portal, portal.link)

    keep_the_site_in_files(portal, admin)
    create_the_class(admin)
    import_the_roster(admin, portal.folder / "roster.csv")
    eventually(lambda: ["ada@uni.example"] in [mail.to for mail in mailbox.mails])

    follow(admin, "People", "ada@uni.example")
    fill(admin, "Make a sign-in link", {})
    student = new_page(chromium, portal, admin.locator("#secret").inner_text())
    work_under_a_grant(student, admin)
    reach_the_storage_limit(student, admin)

    bill_the_last_month(admin)
    ask_about_more_gpus(admin)
    disable_at_the_provider(portal, student, admin)


def row(page, *texts):
    rows = page.get_by_role("row")
    for text in texts:
        rows = rows.filter(has_text=text)
    return rows


def keep_the_site_in_files(portal, admin):
    site = portal.folder / "site"
    site.mkdir()
    (site / "school.yaml").write_text(SCHOOL)
    (site / "trial.yaml").write_text(TRIAL)
    portal.admin.cli("apply", "-f", "site", "--prune")
    follow(admin, "Organisation", "school")
    expect(admin.get_by_role("main")).to_contain_text("site/school.yaml")
    expect(row(admin, "trial")).to_be_visible()

    (site / "trial.yaml").unlink()
    assert "project trial" in portal.admin.cli("apply", "-f", "site", "--prune", "--check", status=1).stdout
    portal.admin.cli("apply", "-f", "site", "--prune")
    admin.reload()
    expect(row(admin, "trial")).to_have_count(0)


def create_the_class(admin):
    today = datetime.now(UTC).date()
    first_day, last_day, end = (str(today + timedelta(days)) for days in (-1, 89, 90))
    follow(admin, "New project")
    unfold(admin, "Policy", "Budget")
    fill(admin, None, {"Name": "ml101", "Ends": end, "Storage limit": "10Gi", "t4 guaranteed": "2"})
    fill(admin, None, {"Required labels": "grant", "Only these values of labels": "grant: NIH-1, ERC-2"})
    term = {"For each": "term", "A term's first day": first_day, "Its last day": last_day}
    fill(admin, "Create project", {"GPU-hours for one person": "20", **term})
    expect(admin.get_by_role("main")).to_contain_text(f"Project ml101 ends at {end}")
    expect(row(admin, "Each person has 20 GPU-hours")).to_contain_text(f"the term from {first_day} to {last_day}")


def import_the_roster(admin, file):
    def preview(address):
        file.write_bytes(ROSTER.format(address).encode())
        admin.get_by_label("A CSV file").set_input_files(file)
        fill(admin, "Preview", {})

    follow(admin, "Import a roster")
    preview("bob.uni.example")
    expect(admin.get_by_text("Row 3: 'bob.uni.example' is not an email address.")).to_be_visible()
    preview("bob@uni.example")
    expect(admin.get_by_text("2 people in project ml101: 2 invited.")).to_be_visible()  # so the bad file added nobody
    fill(admin, "Import", {})
    expect(row(admin, "ada@uni.example", "project ml101")).to_contain_text("researcher")
    expect(row(admin, "bob@uni.example", "project ml101")).to_contain_text("viewer")


def work_under_a_grant(student, admin):
    follow(student, "New workload")
    fill(student, "Submit", {"Name": "homework", "Command": "echo done", "GPUs": "1"})
    expect(student.locator(".error", has_text="requires the label 'grant'").first).to_be_visible()
    fill(student, "Submit", {"Label: grant": "ERC-2"})
    expect(student.get_by_role("log")).to_have_text("done")

    follow(admin, "Usage")
    fill(admin, None, {"Rows by": "department", "Then by": "label:grant", "And then by": "workload"})
    fill(admin, "Show", {"Only with labels": "grant=ERC-2"})
    expect(admin.locator(".report tbody th")).to_contain_text(["school", "ERC-2", "homework"])
    expect(admin.locator(".report tbody tr")).to_have_count(1)
    follow(admin, "Organisation", "ml101", "See each person's")
    expect(row(admin, "ada@uni.example")).to_contain_text("OK")


def reach_the_storage_limit(student, admin):
    follow(student, "Storage", "Volume")
    fill(student, "Create volume", {"Name": "images", "Size": "8Gi"})
    expect(student.get_by_text("Volume images is created.")).to_be_visible()
    follow(student, "Volume")
    fill(student, "Create volume", {"Name": "videos", "Size": "8Gi"})
    expect(student.get_by_text("Project ml101 uses 8 GiB of its storage limit of 10 GiB.")).to_be_visible()

    follow(admin, "Storage")
    expect(row(admin, "ml101.images", "ada@uni.example")).to_contain_text("8 GiB")
    expect(row(admin, "videos")).to_have_count(0)


def bill_the_last_month(admin):
    follow(admin, "Organisation", "discovery", "Its statements")
    with admin.expect_download() as download:
        follow(admin, "Export CSV")
    lines = list(csv.DictReader(download.value.path().read_text("utf-8-sig").splitlines()))
    [total] = [line for line in lines if line["section"] == "total"]
    cost, hours = float(total["cost"]), float(total["gpu_hours"])
    assert cost > 0
    for section in "project", "pool", "label:grant":
        assert sum(float(line["cost"]) for line in lines if line["section"] == section) == pytest.approx(
            cost, abs=0.001
        )

    fill(admin, "Email it to me each month", {})
    expect(admin.get_by_role("button", name="Stop the emails")).to_be_visible()
    admin.emulate_media(media="print")
    expect(admin.get_by_role("button")).to_have_count(0)
    expect(row(admin, "Total", f"{hours:,.2f}", f"{cost:,.2f} USD")).to_have_count(3)
    admin.emulate_media(media="screen")

    since = date.fromisoformat(f"{total['month']}-01")
    until = (since + timedelta(31)).replace(day=1)
    follow(admin, "Usage")
    fill(admin, "Show", {"From": str(since), "Before": str(until), "Time zone": "UTC", "Department": "discovery"})
    expect(row(admin, "Total")).to_contain_text(f"{cost:,.2f}")
    reported_hours = row(admin, "Total").get_by_role("cell").first.inner_text()
    assert float(reported_hours.replace(",", "")) == pytest.approx(hours, abs=0.51)
    follow(admin, "Waste")
    expect(admin.get_by_role("heading", name="Waste", exact=True)).to_be_visible()
    expect(row(admin, "Total").get_by_role("cell").first).to_have_text(reported_hours)


def ask_about_more_gpus(admin):
    follow(admin, "Demand and supply")
    fill(admin, "Replay with more GPUs in a100", {})
    expect(admin.get_by_text("Pool a100: nodes from 4 to 6 (16 more GPUs)")).to_be_visible()
    expect(admin.get_by_text("The mean wait would have fallen")).to_be_visible()


def disable_at_the_provider(portal, student, admin):
    follow(admin, "Security", "Connect OpenID Connect")
    provider = {"Name": "uni", "Email domains": "uni.example", "Issuer": f"{portal.url}/uni", "Client id": "turnwell"}
    fill(admin, "Create provider", provider)
    follow(admin, "SCIM")
    fill(admin, "Make a token", {})
    headers = {"Authorization": f"Bearer {admin.locator('#secret').inner_text()}"}

    with httpx.Client(base_url=admin.locator("#scim-url").inner_text(), headers=headers, timeout=60) as scim:
        user = scim.post("Users", json={"schemas": [USER], "userName": "ada@uni.example"}).raise_for_status().json()
        assert "homework" in student.request.get("/workloads/").text()
        disabling = {"schemas": [PATCH], "Operations": [{"op": "Replace", "path": "active", "value": "False"}]}
        scim.patch(f"Users/{user['id']}", json=disabling).raise_for_status()

    assert "/sign-in/" in student.request.get("/workloads/").url
    follow(admin, "People")
    expect(row(admin, "ada@uni.example")).to_contain_text("Deactivated")
    follow(admin, "Storage")
    expect(row(admin, "ml101.images")).to_contain_text("8 GiB")
