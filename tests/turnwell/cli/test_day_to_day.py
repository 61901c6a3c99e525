"""`run`, `why`, profiles, completion and the commands that every noun has."""

import json
import os
import pty
import shlex
import signal
import subprocess

import click
import pytest
from click.testing import CliRunner

from tests.support.portals import TURNWELL
from tests.support.waiting import free_port
from turnwell.cli import main
from turnwell.cli.commands.quota import tree_prefixes
from turnwell.cli.fields import parse_fields
from turnwell.cli.tables import format_table
from turnwell.errors import Unreachable
from turnwell.sdk.connection import Connection

pytestmark = pytest.mark.slow


@pytest.fixture
def code(tmp_path):
    (tmp_path / "train.sh").write_text('ls -A; echo "$@" "$GREETING"; exit $STATUS')
    (tmp_path / ".gitignore").write_text("*.key\n.gitignore")
    (tmp_path / "private.key").write_text("stays here")
    return tmp_path


@pytest.fixture(scope="module")
def researcher(demo):
    return demo.admin.service_account("researcher", project="llm")


def test_run_sends_the_folder_prints_the_output_and_exits_with_the_status(researcher, code):
    asked = "run", "--gpus", 1, "-e", "GREETING", "-e", "STATUS=7", "--", "sh", "train.sh", "--gpus", "a b"
    done = researcher.cli(*asked, cwd=code, GREETING="from here", status=7)
    assert done.stdout == "train.sh\n--gpus a b from here\n"
    assert "failed: It failed with exit code 7" in done.stderr
    [workload] = researcher.get("workloads/?limit=1")["results"]
    assert (workload["project"], workload["resources"]["gpus"], workload["name"]) == ("llm", 1, "sh train.sh")
    assert "| --gpus a b from here" in researcher.cli("why", workload["id"]).stdout


def test_run_says_why_it_waits_and_ctrl_c_leaves_the_workload(demo, researcher, code):
    with researcher.start("run", "--gpus", 8, "--no-code", "sleep", 300, cwd=code) as running:
        assert "its working folder is not kept" in running.stderr.readline()
        key = running.stderr.readline().split()[1].rstrip(":")
        assert running.stderr.readline().startswith("awaiting_approval: ")
        assert "lead@demo.example" in researcher.cli("why", key).stdout
        assert demo.admin.cli("approvals").stdout.splitlines()[1].startswith(key)
        demo.admin.act("approve", key)
        demo.admin.until(key, "running")
        running.send_signal(signal.SIGINT)
        assert f"Workload {key} carries on" in running.communicate()[1]
    assert (running.returncode, researcher.workload(key)["state"]) == (1, "running")
    demo.admin.act("cancel", key)


def test_why_gives_the_place_in_line_and_the_projects_quota(demo):
    keys = [demo.admin.submit(8, project="ranking", pool="h100") for _ in range(3)]
    demo.admin.until(keys[-1], "queued", "limit")
    told = json.loads(demo.admin.cli("why", keys[-1], "--json").stdout)
    assert told["details"][0].startswith("Place 1 of 1 in line for h100.")
    assert told["details"][2] == "Project ranking uses 16 there. It is guaranteed 8."
    with demo.admin.start("wait", keys[-1]) as waiting:
        assert "Place 1 of 1" in waiting.stderr.readline()
        for key in reversed(keys):
            demo.admin.act("cancel", key)
        assert waiting.wait() == 1


@pytest.mark.parametrize(
    ("arguments", "variables", "status", "words"),
    [
        ("run --gpu 1 -- true", {}, 2, "--gpus"),
        ("run -- true", {}, 2, "Name a project with --project"),
        ("run -p llm -- true", {"HOME": "."}, 2, "That would send all of"),
        ("lsit", {}, 2, "list"),
        ("--porfile x list", {}, 2, "--profile"),
        ("list", {"TURNWELL_TOKEN": "expired"}, 1, "wrong, expired or revoked"),
        ("list", {"TURNWELL_URL": f"http://127.0.0.1:{free_port()}"}, 1, "cannot be reached"),
        ("list --profile nowhere", {}, 1, "turnwell login URL --profile nowhere"),
    ],
)
def test_a_mistake_gets_one_line_and_its_status(demo, arguments, variables, status, words):
    done = demo.admin.cli(*arguments.split(), status=status, **variables)
    assert (done.stdout, len(done.stderr.splitlines())) == ("", 1)
    assert words in done.stderr


def test_profiles_keep_logins_apart(demo, researcher, code):
    def name(*options, **variables):
        return demo.run(*options, "whoami", **variables).stdout.split()[0]

    demo.run("login", demo.url, "--token-file", "data/admin.token")
    demo.run("login", demo.url, "--token-file", "-", "--profile", "Work", stdin=researcher.token)
    other = researcher.get("me/")["name"]
    assert [name(), name("--profile", "work"), name(TURNWELL_PROFILE="work")] == ["admin@demo.example", other, other]
    assert name("--profile", "work", **demo.admin.variables) == other
    demo.run("profile", "set", "--project", "VISION", "--environment", "python")
    made = json.loads(demo.run("run", "--detach", "--json", "true", cwd=code).stdout)
    assert (made["project"], made["environment"]) == ("vision", "python")
    demo.run("profile", "use", "work")
    assert "is for" in demo.run("login", f"http://localhost:{demo.port}", status=2).stderr
    listed = demo.run("profile", "list", "--json").stdout
    assert [(each["name"], each["current"]) for each in json.loads(listed)] == [("default", False), ("work", True)]
    assert "tw_" not in listed
    demo.run("logout")
    assert name() == "admin@demo.example"
    demo.run("logout")


def test_things_are_made_changed_shown_exported_and_deleted(demo):
    cli = demo.admin.cli
    assert "is made" in cli("environment", "set", "own", "project=llm", "image=a:1", "env.A.B=010", "env.C=no").stdout
    changed = cli(
        "environment", "set", "own", "env.C=null", "Env.D=x=y", "env.E=", "command=run 'a b'", "--json"
    ).stdout
    assert {key: json.loads(changed)[key] for key in ("env", "command")} == {
        "env": {"A.B": "010", "D": "x=y", "E": ""},
        "command": ["run", "a b"],
    }
    assert "image: a:1\n" in cli("environment", "show", "own").stdout
    assert "project create speach" in cli("project", "set", "speach", "title=x", status=1).stderr
    (demo.folder / "link.yaml").symlink_to("site.yaml")
    cli("export", "-o", "link.yaml")
    assert cli("apply", "-f", "site.yaml").stdout == "No changes.\n"
    cli("environment", "delete", "own")
    assert "+ create environment own in project llm\n" in cli("apply", "-f", "site.yaml", "--dry-run").stdout
    assert cli("api", "get", "audit/export").stdout.count("environment.delete") == 1
    assert json.loads(cli("api", "get", "/api/v1/projects", "q=spee").stdout)["results"][0]["name"] == "speech"


@pytest.mark.exhaustive
def test_every_list_prints_a_table_and_json(demo):
    groups = [name for name, command in main.commands.items() if "list" in getattr(command, "commands", ())]
    for name in set(groups) - {"files", "checkpoint", "artifact"}:
        rows, table = json.loads(demo.admin.cli(name, "list", "--json").stdout), demo.admin.cli(name, "list").stdout
        assert len(table.splitlines()) == len(rows) + bool(rows), name


def test_bash_completes_commands_options_and_names(demo, tmp_path):
    (program := tmp_path / "turnwell").write_text(f'#!/bin/sh\nexec {shlex.join(TURNWELL)} "$@"')
    program.chmod(0o700)

    def offered(*words):
        script = f'eval "$(turnwell completion bash)"; COMP_WORDS=(turnwell {shlex.join(words)}); '
        script += f'COMP_CWORD={len(words)}; _turnwell_completion turnwell; echo "${{COMPREPLY[@]}}"'
        variables = demo.environment | demo.admin.variables | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
        return subprocess.run(["bash", "-c", script], env=variables, capture_output=True, text=True).stdout.split()

    assert offered("expo") == ["export"]
    assert offered("run", "--gp") == ["--gpus", "--gpu-memory"]
    assert offered("run", "--project", "vi") == offered("project", "show", "vi") == ["vision"]
    key = demo.admin.submit(0, project="vision", command="true")
    assert offered("logs", key[:6]) == [key]


def test_a_transfer_has_a_progress_bar_on_a_terminal_only(demo, code):
    (code / "train.sh").write_text("x" * 2**20)
    demo.admin.cli("data", "set", "disk", "--project", "llm", "--size", "1Gi")
    assert demo.admin.cli("files", "upload", code / "train.sh", "disk:").stderr == ""
    screen, terminal = pty.openpty()
    command = [*TURNWELL, "files", "download", "disk:train.sh", f"{code}/new/"]
    subprocess.run(command, env=demo.environment | demo.admin.variables, stderr=terminal, check=True)
    assert b"100%" in os.read(screen, 10_000)
    assert (code / "new/train.sh").read_text() == (code / "train.sh").read_text()


def test_a_folder_goes_up_and_comes_back_whole(demo, tmp_path):
    files = {"a.txt": "1", "deep/er/b c.txt": "2", "deep/.hidden": ""}
    for name, text in files.items():
        (tmp_path / "set" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "set" / name).write_text(text)
    (tmp_path / "set/loop").symlink_to(tmp_path)
    demo.admin.cli("data", "set", "sets", "--project", "llm", "--size", "1Gi")
    assert demo.admin.cli("files", "upload", tmp_path / "set", "sets:raw/").stdout == "Uploaded 3 files.\n"
    demo.admin.cli("files", "download", "-r", "sets:raw/set/", back := tmp_path / "back")
    arrived = {each.relative_to(back / "set").as_posix(): each for each in back.rglob("*") if each.is_file()}
    assert {name: each.read_text() for name, each in arrived.items()} == files


_TRIED = {"id": "1", "state": "succeeded", "status": 200, "error": ""}
_UNTRIED = _TRIED | {"state": "pending", "status": None}
_EMPTY = {"effects": [], "stops": [], "goes_on": []}
_PLANNED, _ACTIVE = {"id": "1", "state": "scheduled"}, {"id": "1", "state": "active"}
_CODE, _ISSUED = {"url": "", "code": "", "secret": ""}, {"token": "a", "refresh_token": "b", "expires_in": 3600}


@pytest.mark.parametrize(
    ("command", "before", "after", "words"),
    [
        ("maintenance drain n --wait", [_EMPTY, _PLANNED, _PLANNED, _EMPTY], [_ACTIVE, _EMPTY], "is left there"),
        ("webhook test hook", [_UNTRIED, _UNTRIED], [_TRIED], "It answered 200"),
        ("login http://127.0.0.1:1", [_CODE, None], [_ISSUED, {"name": "ada"}], "as ada"),
    ],
)
def test_every_wait_rides_out_a_break(monkeypatch, tmp_path, command, before, after, words):
    replies = [*before, Unreachable("It is restarting."), *after]

    def exchange(*_):
        if isinstance(reply := replies.pop(0), Exception):
            raise reply
        return reply, {}

    monkeypatch.setattr(Connection, "_call", exchange)
    monkeypatch.setattr("time.sleep", lambda _: None)
    variables = {"TURNWELL_URL": "http://127.0.0.1:1", "TURNWELL_TOKEN": "x", "XDG_CONFIG_HOME": str(tmp_path)}
    done = CliRunner().invoke(main, command, env=variables)
    assert (done.exit_code, replies) == (0, [])
    assert words in done.output


def test_a_file_that_is_in_the_way_is_named_without_a_traceback(tmp_path):
    (saved := tmp_path / "turnwell/login.json").mkdir(parents=True)
    done = CliRunner().invoke(main, "logout", env={"XDG_CONFIG_HOME": str(tmp_path)})
    assert done.exit_code == 1
    assert done.stderr.startswith(f"Error: {saved}: ")


def test_the_quota_tree_joins_siblings():
    drawn = [line.translate(str.maketrans("├└│─", "|`|-")) for line in tree_prefixes([0, 1, 2, 1, 0, 1, 1])]
    assert drawn == ["|- ", "|  |- ", "|  |  `- ", "|  `- ", "`- ", "   |- ", "   `- "]


def test_a_table_folds_its_widest_column_to_fit_and_counts_wide_letters():
    rows = [["ID", "NAME", "REASON"], ["a1", "学習", "It waits for its fair turn."], ["b", "x", ""]]
    assert format_table(rows, None)[1:] == ["a1  学習  It waits for its fair turn.", "b   x"]
    assert format_table(rows, 24)[1] == "a1  学習  It waits for\n          its fair turn."


def test_fields_keep_the_dots_of_labels_and_need_a_value():
    typed = ["selector.nvidia.com/gpu.product=A40", "quota.h100.limit=null", "allow=[a, b]", "title=a: #b"]
    assert parse_fields(typed) == {
        "selector": {"nvidia.com/gpu.product": "A40"},
        "quota": {"h100": {"limit": None}},
        "allow": ["a", "b"],
        "title": "a: #b",
    }
    with pytest.raises(click.BadParameter, match="has no value"):
        parse_fields(["title"])


def test_retry_and_rerun_carry_on_with_a_flag_and_say_so(researcher, code):
    asked = "run", "-d", "--json", "--no-code", "--gpus", 8, "--outputs", "results/", "--outputs", "*.[ch]", "true"
    first = json.loads(researcher.cli(*asked, cwd=code).stdout)
    researcher.cli("cancel", first["id"])
    for command in ["retry"], ["rerun", "--set", "script=true && true"]:
        done = researcher.cli(*command, first["id"], "--resume", "--json")
        again = json.loads(done.stdout)
        assert (again["resume_from"], again["outputs"]) == (first["id"], ["results/", "*.[ch]"])
        assert f"starts with the checkpoints and outputs of {first['id']}" in done.stderr
        researcher.cli("cancel", again["id"])
    assert "SCRIPT\ntrue && true\n" in researcher.cli("show", again["id"]).stdout


def test_run_takes_several_pools_in_order(demo, code):
    runner = demo.admin.service_account("researcher", project="vision")
    asked = "run", "-d", "--json", "--no-code", "--gpus", 1, "--pool", "a40", "--pool", "h100", "true"
    assert json.loads(runner.cli(*asked, cwd=code).stdout)["pools"] == ["a40", "h100"]


def test_run_keeps_a_templates_code_and_replaces_its_command_with_its_arguments(
    demo, researcher, code, tmp_path_factory
):
    sent = json.loads(researcher.cli("run", "-d", "--json", "true", cwd=code).stdout)["code"]
    workload = {"code": sent, "command": "false", "args": "old", "env": {"STATUS": "0"}}
    demo.admin.apply(templates=[{"name": "with-code", "project": "llm", "workload": workload}])
    elsewhere = tmp_path_factory.mktemp("elsewhere")
    (elsewhere / "unrelated").touch()
    done = researcher.cli("run", "--template", "with-code", "sh", "train.sh", "new", cwd=elsewhere)
    assert (done.stdout, "Using the template's code" in done.stderr) == ("train.sh\nnew \n", True)
