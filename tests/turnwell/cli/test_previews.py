import json
import shlex

import pytest

from tests.support.portals import TURNWELL
from tests.support.terminals import answered, typed_into_a_shell
from turnwell import Client

pytestmark = pytest.mark.slow


def test_a_terminal_is_asked_and_a_script_is_not(demo):
    cli, portal = demo.admin.cli, Client(demo.url, demo.admin.token)
    for name in "one", "two", "three":
        portal.projects.create(name=name, department="research")
    assert answered(demo, "n", "project", "rename", "one", "first") == (0, "Project one is now first.\r\n")
    assert "is saved" in answered(demo, "n", "project", "set", "first", "title=Harmless")[1]

    status, shown = answered(demo, "n", "project", "delete", "first")
    assert (status, shown.splitlines()[0]) == (1, "This deletes project first for good. It has no history.")
    assert cli("project", "delete", "first", "--dry-run").stdout.endswith("Dry run: nothing was changed.\n")
    assert portal.preview("DELETE", "projects/first/").is_harmful
    assert json.loads(cli("project", "set", "llm", "quota.h100.guaranteed=0", "--dry-run", "--json").stdout)["effects"]
    assert portal.projects.get("llm")["quota"]["h100"]["guaranteed"] > 0
    assert answered(demo, "y", "project", "delete", "first")[0] == 0

    assert answered(demo, "n", "project", "delete", "two", "--yes") == (0, "Project two is deleted.\r\n")
    assert cli("project", "delete", "three").stdout == "Project three is deleted.\n"
    assert not {"first", "two", "three"} & {project.name for project in portal.projects.list()}


def test_a_site_file_that_takes_a_role_away_is_asked_about(demo, tmp_path):
    demo.admin.cli("role", "grant", "viewer", "--email", "helper@demo.example", "--project", "llm")
    path = tmp_path / "site.yaml"
    path.write_text("people: [{email: helper@demo.example, roles: []}]")
    status, shown = answered(demo, "n", "apply", "-f", str(path))
    assert status == 1
    assert "helper@demo.example would lose all access to project llm." in shown
    assert answered(demo, "n", "apply", "-f", str(path), CI="true")[0] == 0
    assert "helper@" not in demo.admin.cli("role", "who", "--project", "llm").stdout


def test_a_typed_command_is_asked_and_the_same_in_a_script_on_that_terminal_is_not(demo, tmp_path):
    Client(demo.url, demo.admin.token).projects.create(name="scripted", department="research")
    command = shlex.join([*map(str, TURNWELL), "project", "delete", "scripted"])
    script = tmp_path / "tidy.sh"
    script.write_text(f"{command}\necho done\n")
    assert "[y/N]" in typed_into_a_shell(demo, command)
    assert "Project scripted is deleted." in typed_into_a_shell(demo, f"sh {script}")
