"""`import turnwell`, against a running demo."""

import inspect
import json
import pickle
from datetime import datetime, timedelta
from itertools import islice
from types import NoneType
from typing import get_args, get_type_hints

import pytest
from hypothesis import given
from hypothesis import strategies as st

import turnwell
from tests.support.cast import SLEEP, python
from tests.support.cutting_proxy import CuttingProxy
from tests.support.portals import ROOT
from tests.support.relay import CUT_REPLY, LOSE_REPLY, LOSE_REQUEST, Relay
from tests.support.waiting import free_port
from turnwell import records
from turnwell.records import WorkloadFields
from turnwell.sdk import connection, following
from turnwell.sdk.logins import Login, Profile
from workloads.specs.workloads import WorkloadSpec


@pytest.fixture
def client(demo):
    with turnwell.Client(demo.url, demo.admin.token) as client:
        yield client


@pytest.fixture
def relay(demo, monkeypatch):
    monkeypatch.setattr(connection, "FIRST_PAUSE", 0)
    with Relay(demo) as relay:
        relay.client = turnwell.Client(relay.url, demo.admin.token, retries=2)
        yield relay


def test_code_is_sent_and_followed_through_every_attempt(client, tmp_path):
    (tmp_path / "go.sh").write_text("printf 'é %s\\r\\nno end' $TURNWELL_ATTEMPT; exit $((2 - TURNWELL_ATTEMPT))")
    fields = {"max_restarts": 1, "time_limit": timedelta(hours=2), "resources": {"gpus": 1}}
    workload = client.workloads.submit(project="vision", command="sh go.sh", code=tmp_path, **fields)
    seen = []
    assert list(client.workloads.follow_logs(workload, on_change=seen.append)) == ["é 1", "no end", "é 2", "no end"]
    ended = client.workloads.wait(workload)
    assert (seen[-1].state, ended.exit_code, ended.time_limit, ended.resources.gpus) == ("succeeded", 0, "2h", 1)
    assert ended.attempts[0].ended_at < ended.ended_at < datetime.now().astimezone()
    assert client.workloads.logs(ended, attempt=1, tail=6) == "no end"
    project, key = client.projects.get("vision"), "é 1 "
    again = {
        "project": project,
        "command": "ls",
        "code": ended.code,
        "resources": ended.resources,
        "idempotency_key": key,
    }
    assert client.workloads.submit(**again).id == client.workloads.submit(**again).id
    assert ended in set(client.workloads.list(project=project))
    assert client.workloads.timeline(ended)[0].kind == "submitted"


def test_waiting_tells_failure_from_a_timeout(client):
    failing = client.workloads.submit({"Project": "x", "command": python("exit(3)")}, project="vision")
    with pytest.raises(turnwell.Unsuccessful, match="exit code 3") as raised:
        client.workloads.wait(failing)
    assert pickle.loads(pickle.dumps(raised.value)).subject == client.workloads.wait(failing, check=False)
    endless = client.workloads.submit(project="vision", command=SLEEP)
    with pytest.raises(TimeoutError, match="carries on"):
        client.workloads.wait(endless, timeout=0)
    client.workloads.cancel(endless)


def test_each_refusal_has_its_class_and_says_the_cause(demo, client):
    with pytest.raises(turnwell.Invalid, match="Did you mean 'vision'") as raised:
        client.workloads.submit(project="visoin", command="true")
    assert list(pickle.loads(pickle.dumps(raised.value)).errors) == ["project"]
    with pytest.raises(turnwell.NotFound):
        client.workloads.get("../me")
    with pytest.raises(turnwell.Unauthenticated):
        turnwell.Client(demo.url, "wrong").me()
    with pytest.raises(turnwell.Unreachable, match="Connection refused"):
        turnwell.Client(f"http://127.0.0.1:{free_port()}", "x", retries=0).me()
    viewer = turnwell.Client(demo.url, client.service_accounts.create(name="eye", role="viewer", project="llm").token)
    with pytest.raises(turnwell.Forbidden):
        viewer.presets.create(name="mine", project="llm")
    with pytest.raises(turnwell.Refusal, match="cannot be read"):
        client.workloads.submit("no-such-file.yaml")
    with pytest.raises(turnwell.Invalid, match="a route"):
        client.call("GET", "http://127.0.0.1:1/")
    assert demo.admin.token.strip() not in repr(client)


def test_a_token_goes_only_to_its_own_portal(monkeypatch, tmp_path):
    def sent(*arguments, **variables):
        with monkeypatch.context() as patch:
            for name, value in {"XDG_CONFIG_HOME": str(tmp_path), **variables}.items():
                patch.setenv(name, value)
            for name in "default", "work":
                Profile(name).save(Login(f"https://{name}.example", f"of-{name}"))
            found = connection.Connection.configured(*arguments)
        return found.url, found.token

    assert sent(TURNWELL_TOKEN="other") == ("https://default.example", "other")
    assert sent(TURNWELL_TOKEN="other", TURNWELL_PROFILE="work") == ("https://work.example", "of-work")
    for arguments in ["https://third.example"], ["https://default.example", ""]:
        with pytest.raises(turnwell.Unauthenticated):
            sent(*arguments, TURNWELL_URL="https://default.example", TURNWELL_TOKEN="other")


def test_an_update_from_a_record_does_not_overwrite_a_later_one(client):
    read = client.presets.get(client.presets.save("small", cpu=1))
    assert client.presets.update(read, cpu=2).cpu == "2"
    with pytest.raises(turnwell.Stale):
        client.presets.update(read, cpu=3)
    assert client.presets.update("small", cpu=None).cpu is None


def test_a_list_fetches_pages_only_as_it_is_read(relay):
    listed = relay.client.projects.list(page_size=2, ordering="name")
    assert [each.name for each in islice(listed, 3)] == ["climate", "courses", "llm"]
    assert len(relay.seen) == 2
    assert [each.name for each in listed] == ["proteins", "ranking", "speech", "vision"]


@pytest.mark.parametrize("fault", [LOSE_REPLY, LOSE_REQUEST, CUT_REPLY, (502, {}), (429, {"Retry-After": "0"})])
def test_a_call_that_is_tried_again_takes_effect_once(relay, client, fault):
    def despite(call, *arguments, **fields):
        relay.faults = [fault, fault]
        return call(*arguments, **fields)

    name = f"once-{relay.server_port}"
    workload = despite(relay.client.workloads.submit, name=name, project="vision", command=SLEEP)
    assert [each.id for each in client.workloads.list(q=name)] == [workload.id]
    despite(relay.client.workloads.cancel, workload)
    token = despite(relay.client.tokens.create, name=name)
    assert [each.id for each in client.tokens.list() if each.name == name] == [token.id]


def test_trying_again_has_an_end_and_leaves_out_what_is_not_safe(relay, tmp_path):
    relay.faults = [(503, {})] * 4
    with pytest.raises(turnwell.Unreachable, match="503"):
        relay.client.me()
    assert len(relay.seen) == 3
    relay.faults = [(429, {"Retry-After": "900"})]
    with pytest.raises(turnwell.TooMany) as raised:
        relay.client.me()
    assert raised.value.wait == 900
    token, relay.faults = relay.client.tokens.create(name="once"), [LOSE_REPLY]
    with pytest.raises(turnwell.Unreachable):
        relay.client.tokens.delete(token)
    assert [method for method, _ in relay.seen].count("DELETE") == 1
    (tmp_path / "file").write_text("content")
    for relay.faults in [LOSE_REPLY], [(429, {"Retry-After": "0"})]:
        assert relay.client.workloads.send_code(tmp_path, "llm").files == 1


def test_an_upload_is_sent_again_if_the_portal_did_nothing_and_in_parts_if_a_proxy_failed(relay, client, tmp_path):
    (file := tmp_path / "file").write_text("content")
    volume = client.data_sources.create(name="slow", size="1Gi", project="vision")
    said, later = json.dumps({"detail": "Not yet."}), {"Retry-After": "1"}
    relay.faults = [(503, {}, said)]
    with pytest.raises(turnwell.Unavailable):
        relay.client.data_sources.upload(volume, file)
    relay.faults = [(503, later, said)] * 2
    relay.client.data_sources.upload(volume, file)
    assert (len(relay.seen), b"".join(client.data_sources.read(volume, "file"))) == (4, b"content")
    file.write_bytes(content := bytes(range(256)) * 1024)
    with CuttingProxy(str(relay.http.base_url), limit=2**17) as proxy:
        turnwell.Client(proxy.url, client._connection.token).data_sources.upload(volume, file, overwrite=True)
    assert (proxy.methods[:3], b"".join(client.data_sources.read(volume, "file"))) == (
        ["PUT", "POST", "PATCH"],
        content,
    )


def test_one_notification_is_marked_by_its_whole_id(client, monkeypatch):
    sent = []
    monkeypatch.setattr(client._connection, "call", lambda method, path, body: sent.append(body["ids"]))
    for which in "123", records.Notification({"id": "123"}), ["123"]:
        client.notifications.mark_read(which)
    assert sent == [["123"]] * 3


def test_following_goes_on_where_the_connection_broke(relay, client):
    workload = client.workloads.submit(project="vision", command=python("[print(n) for n in range(5000)]"))
    client.workloads.wait(workload)
    relay.faults = [None, CUT_REPLY, *[LOSE_REQUEST] * 4]
    assert list(relay.client.workloads.follow_logs(workload)) == [str(n) for n in range(5000)]
    assert not relay.faults


@pytest.mark.slow
def test_a_search_is_run_and_its_best_checkpoint_fetched_and_registered(client, tmp_path):
    config = {
        "entrypoint": "python3 tune.py",
        "hyperparameters": {
            "rate": 0.1,
            "degree": {"type": "categorical", "vals": [1, 5]},
            "decay": 0,
            "epochs": 3,
            "pause": 0,
        },
        "searcher": {"name": "grid", "metric": "loss"},
    }
    search = client.experiments.wait(client.experiments.create(config, ROOT / "examples", project="vision"))
    assert [trial.hyperparameters["degree"] for trial in client.experiments.trials(search)] == [5, 1]
    best = client.experiments.best_checkpoint(search)
    assert best.workload == search.best_trial.id
    assert len(json.loads(client.checkpoints.download(best, tmp_path).read_text())["weights"]) == 6
    assert (
        client.checkpoints.register(best, "wave", alias="live").version == client.models.version("wave", "live").version
    )
    with pytest.raises(turnwell.Refusal, match="exists already"):
        client.checkpoints.download(best, tmp_path)


def test_the_feed_starts_when_it_is_asked_for_and_goes_on_from_its_cursor(client):
    feed = client.events.follow(type="workload")
    cursor, workload = feed.cursor, client.workloads.submit(project="vision", command="true")
    assert next(event for event in feed if event.type == "workload.succeeded" and event.data["id"] == workload.id)
    again = client.events.list(cursor, workload=workload.id, limit=1)
    assert [event.data["state"] for event in again][-2:] == ["running", "succeeded"]
    assert list(client.events.list(again.cursor, workload=workload.id)) == []


@given(st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\r\n"))), st.integers(1, 9))
def test_lines_are_whole_however_the_bytes_arrive(lines, size):
    data = "".join(f"{line}\n" for line in lines).encode()
    assert list(following.split_lines(data[at : at + size] for at in range(0, len(data), size))) == lines


def test_the_typed_fields_of_a_request_are_the_workload_files():
    assert {*get_type_hints(WorkloadFields), "code"} == set(WorkloadSpec.model_fields)


SHARED = "Record", "Work", "Item", "Branch", "Period"
IN_THE_DOCUMENT = {
    "Activity": "Live",
    "ApprovalOutlook": "Effect",
    "AttentionItem": "Item",
    "AuditEntry": "Audit",
    "CheckpointFile": "Member",
    "ChecklistStep": "Step",
    "Event": "FeedEvent",
    "ExperimentDraft": "Draft",
    "LogLine": "LogContextLine",
    "Metric": "Series",
    "Model": "RegisteredModel",
    "ModelVersion": "Version",
    "NewWebhook": "WebhookWithSecret",
    "PoolSuggestion": "Suggestion",
    "StatementSubscription": "Subscription",
    "TimelineEntry": "Event",
}


def test_each_record_has_the_fields_that_the_openapi_document_gives_it():
    schemas = json.loads((ROOT / "docs" / "openapi.json").read_text())["components"]["schemas"]
    kinds = [kind for kind in vars(records).values() if inspect.isclass(kind) and issubclass(kind, records.Record)]
    ours, theirs = set(), set()
    for name, kind in ((kind.__name__, kind) for kind in kinds if kind.__name__ not in SHARED):
        hints, described = get_type_hints(kind).items(), schemas[IN_THE_DOCUMENT.get(name, name)]["properties"].items()
        ours |= {
            (name, field, NoneType in get_args(hint), datetime in (hint, *get_args(hint)))
            for field, hint in hints
            if field != "etag"
        }
        for field, schema in described:
            text = json.dumps(schema | {"additionalProperties": 0, "description": 0})
            without_items = json.dumps(schema | {"additionalProperties": 0, "description": 0, "items": 0})
            theirs.add((name, field, '"null"' in without_items, '"date-time"' in text))
    theirs.remove(("Report", "next", False, False))  # the SDK reads all the pages
    varying = "DataSource", "ReportRow"  # their further fields depend on the kind, or on the dimensions
    differing = [each for each in sorted(ours ^ theirs) if each[0] not in varying or each in ours]
    assert not differing, "\n".join(f"{'ours' if each in ours else 'theirs'}: {each}" for each in differing)


def test_fields_beside_a_file_change_it_as_a_rerun_would(client, tmp_path):
    (tmp_path / "job.yaml").write_text("project: vision\nCommand: old\nenv: {A: a, B: b, C: c}\nresources: {cpu: 2}\n")
    changes = {"script": "true", "env": {"A": "new", "B": None}, "resources": {"gpus": 1}}
    made = client.workloads.submit(tmp_path / "job.yaml", **changes)
    assert (made.command, made.script, made.env) == ([], "true", {"A": "new", "C": "c"})
    assert (made.resources.gpus, made.resources.cpu) == (1, "2")
    client.workloads.wait(made, check=False)
    assert client.workloads.retry(made, resume=True).resume_from == made.id
    again = client.workloads.rerun(made, env={"C": None}, resume=True)
    assert (again.env, again.resume_from) == ({"A": "new"}, made.id)
