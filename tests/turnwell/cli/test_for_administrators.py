import json

import pytest

import turnwell
from tests.support.visitors import person

pytestmark = pytest.mark.slow


def test_roles_tokens_people_and_the_audit_log(demo):
    cli, where = demo.admin.cli, ["--email", "New@demo.example", "--project", "LLM"]
    cli("role", "grant", "viewer", *where)
    assert "viewer on llm" in next(
        line for line in cli("role", "who", "--project", "llm").stdout.splitlines() if "new@" in line
    )
    cli("role", "revoke", "viewer", *where)
    assert "Nobody by that name" in cli("role", "revoke", "viewer", *where, status=1).stderr
    assert cli("person", "deactivate", "new@demo.example").stdout == "new@demo.example is deactivated.\n"

    token = cli("token", "create", "watch", "--project", "llm", "--role", "viewer").stdout.strip()
    [made, _] = json.loads(cli("token", "list", "--json").stdout)
    assert (made["project"], made["role"], bool(made["expires_at"])) == ("llm", "viewer", True)
    cli("token", "revoke", made["id"])
    assert "revoked" in demo.run("whoami", status=1, TURNWELL_URL=demo.url, TURNWELL_TOKEN=token).stderr

    for value in "first\n", "second\n":
        cli("secret", "set", "sso", stdin=value)
    exported = cli("audit", "--action", "secret", "--csv").stdout.splitlines()
    assert [line.split(",")[4] for line in exported] == ["action", "secret.create", "secret.update"]


def test_asking_for_quota_and_changing_a_workload(demo):
    head = demo.admin.service_account("department-admin", department="product")
    asking = (
        "--department",
        "product",
        "--pool",
        "a40",
        "--more",
        2,
        "--justification",
        "A launch",
        "--until",
        "2999-01-01",
    )
    key = json.loads(head.cli("quota-request", "create", *asking, "--json").stdout)["id"]
    assert demo.admin.cli("quota-request", "approve", key).stdout == f"Request {key} is approved.\n"
    assert "A launch" in head.cli("quota-request", "list").stdout

    workload = head.submit(0, project="ranking")
    assert json.loads(head.cli("change", workload, "--time-limit", "2h", "--json").stdout)["time_limit"] == "2h"
    dry_run = head.cli("submit", "--dry-run", "-f", "-", stdin="{project: ranking, command: x, resources: {gpus: 1}}")
    assert dry_run.stdout.startswith("It would start now on h100-1")


def test_somebody_leaves(demo):
    cli = demo.admin.cli
    cli("role", "grant", "researcher", "--email", "leaver@demo.example", "--project", "vision")
    leaver = person(demo, "leaver@demo.example")
    kept, dropped = (leaver.submit(0, project="vision") for _ in range(2))
    assert f"workload:{kept}" in cli("person", "belongings", "leaver@demo.example").stdout
    cli("person", "hand-over", "leaver@demo.example", f"workload:{kept}", "--to", "admin@demo.example")
    assert "or give --all" in cli("person", "stop", "leaver@demo.example", status=2).stderr
    assert dropped in cli("person", "stop", "leaver@demo.example", "--all").stdout
    demo.admin.until(dropped, "cancelled")
    assert demo.admin.until(kept, "running")["requester"] == "admin@demo.example"


def test_the_sdk_saves_a_name_in_the_project_that_it_is_given(demo):
    with turnwell.Client(demo.url, demo.admin.token) as client:
        for project in "llm", "vision", "llm":
            source = client.data_sources.save("stash", project=project, size="1Gi")
            client.credentials.save("wandb", project=project, kind="env", values={project.upper(): "key"})
        client.credentials.save("wandb", personal=True, kind="env", values={"OWN": "key"})
        assert sorted(row.project for row in client.data_sources.list(q="stash")) == ["llm", "vision"]
        assert sorted(row.variables for row in client.credentials.list(q="wandb")) == [["LLM"], ["OWN"], ["VISION"]]

        with pytest.raises(turnwell.Conflict, match=r"llm\.stash, vision\.stash"):
            client.data_sources.save("stash", size="2Gi")
        with pytest.raises(turnwell.Invalid, match="another owner"):
            client.data_sources.save("llm.stash", project="vision", size="2Gi")
        assert client.data_sources.update(source, title="Ours").project == "llm"
        for credential in list(client.credentials.list(q="wandb")):
            client.credentials.delete(credential)
        assert list(client.credentials.list(q="wandb")) == []


def test_a_thing_leaves_its_project_only_with_move(demo):
    cli = demo.admin.cli
    for project in "llm", "vision":
        assert "is made" in cli("preset", "set", "mine", f"project={project}", "gpus=1").stdout
        cli("data", "set", "sets", "--project", project, "--size", "1Gi")
    assert "llm.mine, vision.mine" in cli("preset", "set", "mine", "gpus=2", status=1).stderr
    assert "is saved" in cli("preset", "set", "llm.mine", "project=speech", "--move").stdout
    assert "does not exist" in cli("preset", "set", "llm.mine", "gpus=2", status=1).stderr
    cli("files", "mkdir", "vision.sets:raw")
    cli("data", "set", "vision.sets", "--project", "speech", "--move")
    assert "raw/" in cli("files", "list", "speech.sets:").stdout
    assert "raw/" not in cli("files", "list", "llm.sets:").stdout
    cli("preset", "set", "alone", "project=llm", "gpus=1")
    cli("preset", "set", "alone", "project=vision", "--move")
    assert "does not exist" in cli("preset", "show", "llm.alone", status=1).stderr


def test_prices_corrections_and_temporary_quota(demo):
    cli = demo.admin.cli
    cli("prices", "set", "prices.h100=7.25", "starts_at=2999-07-01")
    [scheduled] = [line for line in cli("prices", "history", "--pool", "h100").stdout.splitlines() if "7.25" in line]
    key = scheduled.split()[0]
    assert cli("prices", "cancel", key).stdout == f"Price {key} is cancelled.\n"
    assert 7.25 not in [row["price"] for row in json.loads(cli("prices", "history", "--json").stdout)]

    correct = "prices", "correct", "--pool", "h100", "--since", "2020-01-01", "--price", "9.5", "--reason", "A typo"
    assert "costs 9.5" in cli(*correct, "--dry-run").stdout
    assert "A typo" not in cli("prices", "corrections").stdout
    saved = json.loads(cli(*correct, "--json").stdout)
    assert "A typo" in cli("prices", "corrections").stdout
    assert cli("prices", "corrections", saved["id"]).stdout.startswith(saved["detail"])
    assert "has no price" in cli("prices", "correct", "--pool", "h100", "--price", "none").stdout

    given = "--department", "research", "--pool", "a40", "--gpus", 1, "--ends", "2999-01-01", "--reason", "A deadline"
    key = json.loads(cli("temporary-quota", "create", *given, "--json").stdout)["id"]
    [line] = [line for line in cli("temporary-quota", "list").stdout.splitlines() if "A deadline" in line]
    assert "active" in line
    assert "(1 for a time)" in cli("quota", "--pool", "a40").stdout
    assert cli("temporary-quota", "end", key).stdout == f"Temporary quota {key} is ended.\n"
