"""Several requests, of every kind, are decided with one call or one command."""

import json
import re

from click.testing import CliRunner

from tenants.models import AuditEntry
from tests.support.in_process_cli import run_cli
from turnwell import Client
from turnwell.cli import main
from turnwell.cli.commands import approvals


def _decide(caller, action, requests, **body):
    return caller.expect(200, "POST", f"approvals/{action}/", {"requests": list(requests), **body})["results"]


def test_every_kind_is_approved_with_one_comment(cast, requests):
    results = _decide(cast.head, "approve", requests.values(), comment="Go ahead")
    assert [(row["subject"], row["id"]) for row in results] == list(requests.items())
    assert [row["state"] for row in results] == ["queued", "queued", "queued", "approved"]
    assert cast.owner.workload(requests["change"])["time_limit"] == "3h"
    assert cast.lead.get("projects/llm/")["quota"]["h100"]["guaranteed"] == 10
    approvals = AuditEntry.objects.filter(actor="head@test.example", action__endswith=".approve")
    assert [entry.new["comment"] for entry in approvals] == ["Go ahead"] * 4


def test_rejecting_a_change_does_not_say_that_the_workload_is_rejected(cast, requests):
    change, *others = _decide(cast.head, "reject", requests.values())
    assert change["detail"] == "The change to workload longer is rejected. The workload goes on as it was."
    assert (change["state"], [row["state"] for row in others]) == ("queued", ["rejected"] * 3)


def test_each_refusal_is_accounted_for_and_holds_up_no_other(cast):
    good, changed, raised, cancelled = (cast.owner.submit(8, time_limit="1h") for _ in range(4))
    own, unseen = cast.lead.submit(8), cast.outsider.submit(project="ranking", name="secret")
    for key in changed, raised:
        cast.owner.expect(200, "PATCH", f"workloads/{key}/", {"time_limit": "9h"})
    cast.owner.act("cancel", cancelled)
    asked = [f"{changed}:1", raised, cancelled, own, unseen, "9" * 30, {"id": good.upper(), "revision": 1}, good]

    results = _decide(cast.lead, "approve", asked)
    assert [row["status"] for row in results] == [409, 409, 409, 403, 404, 404, 200]
    causes = "changed since you read it", "was raised", "is cancelled", "your own request", "may not see it"
    for cause, row in zip(causes, results, strict=False):
        assert (cause in row["detail"], row["decided"]) == (True, False)
    assert "secret" not in json.dumps(results)
    assert [cast.owner.workload(key)["state"] for key in (good, changed)] == ["queued", "awaiting_approval"]
    assert AuditEntry.objects.filter(action="access.refuse").count() == 1


def test_quota_runs_out_in_the_order_in_which_it_was_asked_for(cast, requests):
    more = {"project": "llm", "pool": "h100", "more": 1, "justification": "Another"}
    later = cast.lead.expect(201, "POST", "quota-requests/", more)["id"]
    cast.head.expect(200, "POST", "approvals/approve/?dry_run=true", {"requests": [later, requests["workload"]]})
    refused, approved = _decide(cast.head, "approve", [later, requests["quota"]])
    assert (refused["state"], "add up to 13" in refused["detail"], approved["decided"]) == ("pending", True, True)
    assert cast.owner.workload(requests["workload"])["state"] == "awaiting_approval"


def test_bad_input_names_its_field_and_decides_nothing(cast):
    key = cast.owner.submit(8)
    for body, field in (
        ({}, "requests"),
        ({"requests": []}, "requests"),
        ({"requests": [key] * 101}, "requests"),
        ({"requests": [key, f"{key}:x"]}, "requests.1.revision"),
        ({"requests": [key], "comment": "x" * 2001}, "comment"),
    ):
        assert list(cast.lead.expect(400, "POST", "approvals/approve/", body)["errors"]) == [field]
    assert cast.owner.workload(key)["state"] == "awaiting_approval"


def test_the_commands_and_the_sdk_take_several_ids(cast, requests, live_server):
    listed = run_cli(live_server, cast.head, "approvals")
    assert all(words in listed for words in ("large", "time limit 3h (now 1h)", "A deadline"))
    [only] = json.loads(run_cli(live_server, cast.head, "approvals", "--subject", "change", "--json"))
    assert (only["id"], only["cost"]) == (requests["change"], "The extension costs at most 16 GPU-hours.")

    variables = {"TURNWELL_URL": live_server.url, "TURNWELL_TOKEN": cast.head.token}
    arguments = ["approve", requests["experiment"], "nothing", requests["quota"], "-m", "Yes"]
    result = CliRunner().invoke(main, arguments, env=variables)
    assert (result.exit_code, result.stdout.count(" is approved.")) == (1, 2)
    assert "nothing: Request 'nothing' was not approved." in result.stderr
    assert "1 of 3 requests could not be decided" in result.stderr
    assert json.loads(run_cli(live_server, cast.head, "reject", requests["change"], "--json"))["time_limit"] == "1h"

    with Client(live_server.url, cast.head.token) as portal:
        [read] = portal.approvals.list()
        assert portal.approvals.outlook(read).forecast.project == "llm"
        cast.owner.expect(200, "PATCH", f"workloads/{read.id}/", {"time_limit": "1h"})
        assert [result.status for result in portal.approvals.approve(read)] == [409]
        assert [result.state for result in portal.approvals.reject([read.id], "No")] == ["rejected"]


def test_a_terminal_shows_the_requests_asks_once_and_asks_why_one_is_revoked(cast, requests, live_server, monkeypatch):
    monkeypatch.setattr(approvals, "can_ask", lambda: True)
    runner = CliRunner(env={"TURNWELL_URL": live_server.url, "TURNWELL_TOKEN": cast.head.token})
    result = runner.invoke(main, ["approve", *requests.values()], input="y\n")
    assert (result.exit_code, result.stdout.count(" is approved.")) == (0, 4)
    for words in "time limit 3h (now 1h)", "For its first trial", "2 more in h100 for llm", "Approve 4 requests?":
        assert words in result.stderr
    assert "“Wrong data”" in runner.invoke(main, ["revoke", requests["workload"]], input="Wrong data\n").stdout


def test_the_pages_ask_why_an_approval_is_revoked(cast, requests):
    _decide(cast.head, "approve", requests.values())
    for path in f"workloads/{requests['workload']}/", f"experiments/{requests['experiment']}/":
        assert re.search(f'action="/{path}revoke/"[^>]* data-asks-why', cast.head.browser.get(f"/{path}").text)
        cast.head.browser.post(f"/{path}revoke/", {"comment": "Wrong data"})
        assert "Wrong data" in cast.owner.get(path)["reason"]
