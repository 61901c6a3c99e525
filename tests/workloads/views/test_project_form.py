"""The forms for a workload and a search: what they offer in a project, their code, and their errors."""

import io
import zipfile

import pytest
from playwright.sync_api import expect

from experiments.models import Experiment
from tests.support.browsing import fill, follow, signed_in_page, unfold
from tests.support.forms import send_form
from tests.support.in_process_cli import run_cli
from tests.workloads.storage.test_code import send, tar
from workloads.models import CodeArchive, Credential, DataSource, Workload
from workloads.storage.code_listing import code_paths

SEARCH = {"entrypoint": "true", "searcher": "single", "metric": "loss"}
OFFERING = "environment", "data_sources", "credentials", "pool"


@pytest.fixture
def equipped(cast):
    for project in "llm", "vision":
        named = {"name": f"of-{project}", "project": project}
        cast.head.apply(environments=[named], presets=[named], data_sources=[named | {"size": "1Gi"}])
        cast.head.expect(201, "POST", "credentials/", named | {"kind": "env", "values": {"KEY": "x"}})
    return cast


def zipped(*paths):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for path in paths:
            archive.writestr(path, "")
    return content.getvalue()


def offered(response):
    fields = response.context["form"].fields
    return [[value for value, _ in fields[name].widget.choices if value] for name in OFFERING]


@pytest.mark.parametrize("address", ["/workloads/new/", "/experiments/new/"])
def test_a_form_offers_only_what_its_project_can_use(equipped, address):
    browser = equipped.owner.browser
    assert offered(browser.get(address)) == [["nemo", "of-llm"], ["of-llm"], ["of-llm"], ["h100"]]
    changed = browser.post(address, {"project": "vision"}, headers={"HX-Trigger": "project-parts"})
    assert offered(changed) == [["nemo", "of-vision"], ["of-vision"], ["of-vision"], ["h100", "a40"]]
    assert "of-llm" not in changed.text

    refused = send_form(equipped.owner, address, project="vision", environment="of-llm", **SEARCH)
    assert refused.context["form"].errors == {"environment": ["of-llm is for project llm, and not for project vision."]}
    assert '<option value="of-llm" selected>of-llm (not available)' in refused.text


@pytest.mark.parametrize("address", ["/workloads/new/", "/experiments/new/"])
def test_a_form_with_no_data_or_credentials_to_offer_says_where_they_are_added(equipped, address):
    hints = 'added under <a href="/data-sources/">', 'Add one under <a href="/credentials/">'
    assert not any(hint in equipped.owner.browser.get(address).text for hint in hints)
    Credential.objects.filter(name="of-llm").delete()
    DataSource.objects.filter(name="of-llm").delete()
    page = equipped.owner.browser.get(address).text
    assert [hint for hint in hints if hint not in page] == []


def test_a_search_gets_its_data_and_credentials_from_the_form(equipped):
    refused = send_form(equipped.owner, "/experiments/new/", credentials="gone", **SEARCH)
    assert refused.context["form"].errors["credentials"][0].startswith("Credential 'gone' does not exist")
    in_yaml = send_form(equipped.owner, "/experiments/new/", more="turnwell: {credentials: [of-llm, gone]}", **SEARCH)
    assert in_yaml.context["form"].errors["more"][0].startswith("turnwell.credentials, entry 2: Credential 'gone'")
    send_form(equipped.owner, "/experiments/new/", data_sources="of-llm", credentials="of-llm", **SEARCH)
    template = Experiment.objects.get().template
    assert (template["data"], template["credentials"]) == (["of-llm:/data/of-llm"], ["shared.of-llm"])


def test_errors_use_the_forms_words(cast):
    def errors(address, **typed):
        return send_form(cast.owner, address, **typed).context["form"].errors

    assert "Set variables in “Variables”" in errors("/workloads/new/", command="A=1 train")["command"][0]
    assert "with “GPUs”" in errors("/workloads/new/", env="NVIDIA_VISIBLE_DEVICES=all")["env"][0]
    in_template = errors("/new/template/", name="x", workload="time_limit: soon")
    assert in_template["workload"][0].startswith("time_limit: 'soon' is not")


def test_the_form_outlasts_its_template_and_its_earlier_workload(cast):
    browser = cast.owner.browser
    typed = {"project": "llm", "command": "true", "name": "kept"}
    assert "The form is empty. Template &#x27;gone&#x27; does not" in browser.get("/workloads/new/?template=gone").text
    assert "Starts now" in browser.post("/workloads/new/preview/?template=gone", typed).text
    assert browser.post("/workloads/new/?template=gone", typed).url == Workload.objects.get(name="kept").url

    refused = browser.post("/workloads/new/?from=aaaaaaaaaa", typed | {"resume": "on", "environment": "(as it was)"})
    assert refused.context["form"].errors.keys() == {"__all__", "environment"}
    assert "has been deleted, with its files" in refused.text


@pytest.mark.parametrize(
    ("archive", "query", "folder", "paths"),
    [
        (zipped("app/lib/a.py", "app/train.py", "__MACOSX/app/._train.py"), "", "app", ["train.py", "lib/a.py"]),
        (tar(("./._app", b"x"), ("./app/train.py", b"x")), "", "app", ["train.py"]),
        (zipped("app/train.py"), "&keep_folder", "", ["app/train.py"]),
        (zipped("app/a.py", "train.py"), "", "", ["train.py", "app/a.py"]),
        (zipped("train.py"), "", "", ["train.py"]),
    ],
    ids=["a zipped folder", "a folder from macOS", "kept", "files beside it", "one file"],
)
def test_a_zipped_folder_becomes_the_working_folder(cast, archive, query, folder, paths):
    sent = cast.owner.browser.post(f"/code/?project=llm{query}", archive, "application/octet-stream").json()
    assert (sent["folder"], code_paths(CodeArchive.objects.get(key=sent["id"]))) == (folder, paths)


def test_the_form_shows_no_code_of_another_project(cast):
    key = send(cast.owner, tar(("hush.py", b"x"))).json()["id"]
    assert "hush.py" in cast.teammate.browser.get(f"/workloads/new/?code={key}").text
    page = cast.outsider.browser.get(f"/workloads/new/?code={key}&project=llm").text
    assert "hush.py" not in page
    assert "sent for another project" in page


def test_pages_and_show_give_the_path_that_a_local_workload_can_open(equipped, workers, settings, live_server):
    workers.deliver()
    equipped.owner.upload("data-sources/of-llm/file/?path=a", b"found")
    key = equipped.owner.submit(data="of-llm", command="cat ./of-llm/a")
    workers.until(key, "succeeded")
    for address in "/data-sources/", "/workloads/new/", f"/workloads/{key}/":
        page = equipped.owner.browser.get(address).text
        assert ("./of-llm" in page, "/data/of-llm" in page) == (True, False)
    assert "of-llm ./of-llm" in run_cli(live_server, equipped.owner, "show", key)
    settings.LOCAL_BACKEND = False
    assert "/data/of-llm" in equipped.owner.browser.get("/data-sources/").text


@pytest.mark.browser
def test_a_researcher_sets_up_their_own_things_and_then_changes_the_forms_project_and_code(equipped, live_server):
    secret = {"name": "a-key", "kind": "env", "personal": True, "values": {"A_VARIABLE_WITH_A_LONG_NAME": "x"}}
    equipped.owner.expect(201, "POST", "credentials/", secret)
    with signed_in_page(equipped.owner, live_server, "/new/preset/") as page:
        fill(page, "Create preset", {"Name": "mine", "GPUs": "2"})
        expect(page.get_by_role("row", name="mine")).to_contain_text("only for you")

        page.set_viewport_size({"width": 360, "height": 740})
        page.goto("/credentials/")
        expect(page.get_by_role("link", name="Edit")).to_be_in_viewport(ratio=1)
        follow(page, "Edit")
        fill(page, "Save", {"Name": "TOKEN"})
        expect(page.get_by_role("row", name="a-key")).to_contain_text("TOKEN")

        page.goto("/workloads/new/")
        fill(page, None, {"Project": "vision", "Preset": "personal.mine", "Command": "true"})
        fill(page, None, {"Environment": "of-vision"})
        expect(page.get_by_label("Environment", exact=True)).not_to_contain_text("of-llm")
        unfold(page, "Code, data")
        archive = {"name": "app.zip", "mimeType": "application/zip", "buffer": zipped("app/train.py")}
        page.get_by_label("Code", exact=True).set_input_files(archive)
        files = page.get_by_role("region", name="The code's files")
        expect(files).to_have_text("train.py")
        page.get_by_label("Keep it as a folder").check()
        expect(files).to_have_text("app/train.py")
        page.get_by_role("button", name="Remove the code").click()
        expect(files).to_be_hidden()
        page.get_by_role("button", name="Submit").click()
        page.wait_for_url(lambda url: "/new/" not in url)
    made = Workload.objects.get()
    assert (made.project.name, made.environment, made.gpus, made.code) == ("vision", "of-vision", 2, None)
