"""The client's commands, as processes, against a running demo."""

import json
import signal
import stat
import subprocess
import sys

import pytest

from tests.support.portals import ROOT
from tests.support.waiting import free_port


def submit(caller, text, *options, status=0):
    return json.loads(caller.cli("submit", "-f", "-", "--json", *options, stdin=text, status=status).stdout)


@pytest.mark.parametrize(
    ("name", "printed"), [("hello", "Hello from"), ("restarts", "second attempt works"), ("train", "Done.")]
)
@pytest.mark.slow
def test_the_examples_run(demo, name, printed):
    workload = json.loads(demo.admin.cli("submit", "-f", ROOT / "examples" / f"{name}.yaml", "--wait", "--json").stdout)
    assert printed in demo.admin.cli("logs", workload["id"]).stdout


def test_a_request_is_listed_approved_followed_and_cancelled(demo):
    researcher = demo.admin.service_account("researcher", project="llm")
    key = researcher.cli("submit", "-f", ROOT / "examples" / "needs-approval.yaml").stdout.split()[0]
    [_, row] = researcher.cli("list", "--mine", "--state", "awaiting_approval").stdout.splitlines()
    assert row.split()[:3] == [key, "long", "run"]
    assert "You may not decide" in researcher.cli("approve", key, status=1).stderr
    demo.admin.cli("approve", key, "-m", "Fine")

    with researcher.start("logs", "-f", key) as following:
        assert following.stdout.readline().startswith("Attempt 1")
        following.send_signal(signal.SIGINT)
        assert "carries on" in following.communicate()[1]
    assert "llm 12 24 8 8 0 0 0 0" in " ".join(researcher.cli("quota").stdout.split())

    researcher.cli("cancel", key)
    assert researcher.cli("logs", "-f", key).stdout.endswith("Asked to stop.\n")
    shown = researcher.cli("show", key).stdout
    assert "“Fine”" in shown
    assert "cancelled" in shown

    again = json.loads(researcher.cli("retry", key, "--json").stdout)["id"]
    assert "Not now" in demo.admin.cli("reject", again, "--comment", "Not now").stdout
    researcher.cli("delete", again)
    assert [row["id"] for row in json.loads(researcher.cli("list", "--mine", "--json").stdout)] == [key]


@pytest.mark.slow
def test_following_goes_through_every_attempt(demo):
    script = "echo $TURNWELL_ATTEMPT; sleep 2; exit 1"
    key = submit(demo.admin, f"project: vision\nmax_restarts: 1\ncommand: [sh, -c, '{script}']")["id"]
    assert demo.admin.cli("logs", "-f", key).stdout in ("1\n2\n", "2\n")  # the latter, if the command was slow to start
    assert demo.admin.cli("logs", "--attempt", 1, key).stdout == "1\n"


def test_waiting_for_work_that_fails_exits_1(demo):
    workload = submit(demo.admin, "project: vision\ncommand: [sh, -c, exit 9]", "--wait", status=1)
    assert (workload["state"], workload["attempts"][0]["exit_code"]) == ("failed", 9)


def test_apply_says_what_it_changes(demo):
    site = "presets: [{name: cpu, cpu: 3}]"
    difference = "~ update preset cpu on the whole site\n-     cpu: 2\n+     cpu: 3\n"
    assert (
        demo.admin.cli("apply", "-f", "-", "--dry-run", stdin=site).stdout
        == f"{difference}Dry run: 1 change not made.\n"
    )
    assert demo.admin.cli("apply", "-f", "-", stdin=site).stdout == f"{difference}Made 1 change.\n"
    assert demo.admin.cli("apply", "-f", "-", stdin=site).stdout == "No changes.\n"


def test_refusals_exit_1_and_wrong_usage_2(demo):
    said = demo.admin.cli("submit", "-f", "-", stdin="project: vision\ngpu: 1\ntime_limit: 4", status=1).stderr
    assert "2 problems:\n  time_limit: '4' is not a length of time." in said
    assert "Line 1" in demo.admin.cli("submit", "-f", "-", stdin="a: b: c", status=1).stderr
    assert "There is no workload" in demo.admin.cli("show", "nope", status=1).stderr
    demo.admin.cli("show", "..", status=1)
    assert "not signed in" in demo.run("list", status=1).stderr
    assert "wrong, expired or revoked" in demo.run("list", status=1, TURNWELL_URL=demo.url, TURNWELL_TOKEN="x").stderr
    for url, words in (f"http://127.0.0.1:{free_port()}", "cannot be reached"), ("localhost", "not a portal's address"):
        assert words in demo.run("list", status=1, TURNWELL_URL=url, TURNWELL_TOKEN="x").stderr
    demo.admin.cli("submit", status=2)
    demo.admin.cli("submit", "-f", "no-such-file", status=2)


def test_a_saved_login_is_private_and_goes_to_its_own_portal_only(demo):
    assert "as admin@demo.example" in demo.run("login", demo.url, "--token-file", "data/admin.token").stdout
    assert stat.S_IMODE((demo.folder / "config" / "turnwell" / "login.json").stat().st_mode) == 0o600
    assert "h100" in demo.run("quota").stdout
    assert "not signed in" in demo.run("quota", status=1, TURNWELL_URL=f"http://localhost:{demo.port}").stderr
    demo.run("logout")
    demo.run("quota", status=1)


def test_others_text_cannot_steer_the_terminal(demo):
    key = submit(demo.admin, 'project: vision\nname: "[bold]x"\ncommand: [echo, "\\e]0;title\\a"]')["id"]
    shown = demo.admin.cli("show", key).stdout
    assert "[bold]x" in shown
    assert "\x1b" not in shown


def test_the_command_starts_without_what_is_slow_to_import():
    code = "import sys, turnwell.cli; print({'django', 'httpx', 'pydantic', 'rich', 'ruamel'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"
