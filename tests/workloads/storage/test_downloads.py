"""Outputs and checkpoints as their owner meets them: with links, half written, or in a store that fails."""

import pytest
from click.testing import CliRunner
from django.core.servers.basehttp import ServerHandler

from tests.support.agents import untarred
from tests.support.experiments import Inside
from tests.support.html import compact
from turnwell.cli import main
from turnwell.errors import Unavailable
from turnwell.sdk import connection
from workloads.models import Checkpoint, Workload
from workloads.storage.stores import Folder

CHECKPOINT = "/run/turnwell-checkpoints/checkpoint-2"


@pytest.fixture
def inside(cast, workers):
    return Inside(workers.until(cast.owner.submit(outputs=["*"]), "running").key)


@pytest.fixture
def cli(cast, live_server, tmp_path, monkeypatch):
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    monkeypatch.setattr(connection, "FIRST_PAUSE", 0)
    cleanup_headers = ServerHandler.cleanup_headers

    def announce_close(handler):
        """Django's test server keeps a connection open after a short reply, unless this header tells both sides."""
        handler.headers["Connection"] = "close"
        cleanup_headers(handler)

    monkeypatch.setattr(ServerHandler, "cleanup_headers", announce_close)
    variables = {"TURNWELL_URL": live_server.url, "TURNWELL_TOKEN": cast.owner.token, "XDG_CONFIG_HOME": str(tmp_path)}

    def run(*arguments, status=0):
        result = CliRunner().invoke(main, arguments, env=variables, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.output

    return run


def save_outputs(inside, *files, **links):
    records = [inside.upload(path, b"result", folder="outputs") for path in files]
    records += [{"path": path, "link": link} for path, link in links.items()]
    inside.commit("(all files)", records, folder="outputs")


def page(cast, path):
    return cast.owner.browser.get(path).content.decode()


def test_an_incomplete_checkpoint_is_downloaded_with_a_warning_and_never_registered(cast, inside, cli):
    for step in 1, 2, 3:
        inside.save(f"step-{step}")
    torn = Checkpoint.objects.get(name="step-3")
    Checkpoint.objects.filter(pk=torn.pk).update(held_back="its model is cut short", is_present=False)
    assert "cannot be registered: its model is cut short" in cli("model", "register", "net", torn.key, status=1)
    assert "Register it" not in page(cast, f"/checkpoints/{torn.key}/")
    assert "Warning: Checkpoint step-3 is incomplete" in cli("checkpoint", "download", torn.key)
    assert "Using step-2" in cli("model", "register", "net", inside.key)
    inside.save("notes")
    assert "several kinds" in cli("model", "register", "net", inside.key, status=1)
    assert "There is no checkpoint" in cli("checkpoint", "download", "nothing", status=1)


@pytest.mark.parametrize(
    ("failing", "said"), [("a", "Error: The store is down."), ("b", "Error: The download broke off")]
)
def test_a_failing_store_is_not_taken_for_an_unreachable_portal(inside, cli, monkeypatch, failing, said):
    records = [inside.upload(path, b"result", folder="outputs") for path in ("a", "b")]
    inside.commit("(all files)", records, folder="outputs")
    broken = dict(zip("ab", sorted(record["object"] for record in records), strict=True))[failing]
    read = Folder.read

    def read_or_fail(self, path, **span):
        if path.endswith(broken):
            raise Unavailable("The store is down.")
        return read(self, path, **span)

    monkeypatch.setattr(Folder, "read", read_or_fail)
    assert said in cli("download", inside.key, status=1)


def test_a_file_that_its_store_has_lost_is_named(cast, inside, tmp_path):
    save_outputs(inside, "m.json")
    next((tmp_path / "files" / "runs").rglob("m.json")).unlink()
    for route in "download/", "file/?path=m.json":
        refusal = cast.owner.expect(404, "GET", f"workloads/{inside.key}/outputs/{route}")
        assert refusal["detail"] == "'m.json' was stored, but is missing from its store."


def test_links_out_of_the_outputs_are_listed_and_explained_but_not_downloaded(cast, inside, cli):
    save_outputs(inside, "checkpoint-2", ck=CHECKPOINT, best="checkpoint-2", dangling="nowhere")
    listed = cast.owner.get(f"workloads/{inside.key}/outputs/")["results"]
    assert {row["path"]: row["link"] for row in listed}["ck"] == CHECKPOINT
    archive = untarred(cast.owner.download(f"workloads/{inside.key}/outputs/download/"))
    assert archive == {"checkpoint-2": b"result", "best": "checkpoint-2", "dangling": "nowhere"}
    assert f"leaves out 1 link to what is not an output, such as ck -> {CHECKPOINT}" in cli("download", inside.key)
    for path in "ck", "ck/model.pt":
        said = cli("download", inside.key, path, status=1)
        assert f"'ck' is a link to '{CHECKPOINT}', which is not among its outputs" in said
        assert "turnwell checkpoint download" in said
    assert cli("download", inside.key, "dangling", status=1).endswith("'nowhere', which is not among its outputs.\n")
    assert cli("outputs", inside.key, "ck").endswith(f"  ck -> {CHECKPOINT}\n")


def test_a_link_that_is_the_only_output_is_named(cast, inside, cli):
    save_outputs(inside, results="/tmp/elsewhere")
    assert "'results' is a link to '/tmp/elsewhere'" in cli("download", inside.key, status=1)
    shown = page(cast, f"/workloads/{inside.key}/outputs/")
    assert ("/tmp/elsewhere" in shown, "Download" in shown) == (True, False)


def test_a_file_in_the_way_names_the_option(inside, cli, tmp_path):
    save_outputs(inside, "m.json")
    (tmp_path / "here" / "m.json").write_text("mine")
    assert cli("download", inside.key, status=1).endswith("or use --overwrite.\n")


def test_a_run_without_code_says_that_its_folder_is_not_kept(cli):
    run = "run", "--no-code", "--dry-run", "-p", "llm"
    assert "working folder is not kept" in cli(*run, "true")
    assert "Warning" not in cli(*run, "--outputs", "r.json", "true")
    assert "Warning: Its command has '*.py'" in cli(*run, "ls", "*.py")


def test_the_pages_show_a_folders_command_and_a_checkpoints_link(cast, inside):
    save_outputs(inside, "my results/m.json")
    command = f"turnwell download {inside.key} &#x27;my results&#x27;"
    assert command in page(cast, f"/workloads/{inside.key}/outputs/?path=my results")
    inside.save("step-1")
    inside.commit("latest", [{"path": "latest", "link": "step-1"}])
    assert "→&nbsp;step-1" in page(cast, f"/workloads/{inside.key}/results/")
    shown = page(cast, f"/checkpoints/{Checkpoint.objects.get(name='latest').key}/")
    assert "<dt>Link to</dt><dd><code>step-1" in shown
    assert '<a href="/workloads/" aria-current="page">' in shown


def test_a_storage_problem_is_said_once_on_a_page_and_needs_attention_until_the_end(cast, workers, inside):
    Workload.objects.update(storage_problem="The disk is full.")
    assert page(cast, f"/workloads/{inside.key}/outputs/").count("The disk is full.") == 1
    assert "None has been stored yet.</p>" in compact(page(cast, f"/workloads/{inside.key}/outputs/?brief"))
    [item] = cast.admin.get("attention/")["results"]
    assert (item["kind"], item["detail"].endswith("The disk is full.")) == ("storage", True)
    cast.owner.act("cancel", inside.key)
    workers.until(inside.key, "cancelled")
    Workload.objects.update(storage_problem="The disk is full.")
    assert cast.admin.get("attention/")["results"] == []
