import json
import re
from datetime import timedelta

import pytest
from django.utils import timezone
from standardwebhooks import WebhookVerificationError

from core.outbound import http_client
from events.models import Delivery, Webhook
from events.sending import backoff
from events.sending.formats import generate_secret
from events.services import publishing, webhooks
from events.services.retention import forget_old_events
from events.services.sweep import sweep_events
from tenants.auth.principal import Principal
from tenants.services.secrets import reencrypt
from tests.events.receivers import Receiver
from tests.support.queries import noted_queries
from tests.support.waiting import eventually, free_port

QUEUED = ["workload.queued"]


def log(caller, name="own", query=""):
    return caller.get(f"webhooks/{name}/deliveries/?{query}")["results"][::-1]


def test_deliveries_are_the_feeds_events_and_the_standard_library_verifies_them(cast, workers, hook, receiver):
    cast.owner.submit(name="before it existed")
    secret = hook(events="approval, workload.rejected")
    cast.lead.act("reject", key := cast.owner.submit(8, name="naïve ☃"))
    workers.send()
    fed = cast.lead.get(f"events/?workload={key}&type=approval,workload.rejected")["results"]
    assert (len(fed), receiver.verified(secret)) == (3, fed)
    assert [call.headers["webhook-id"] for call in receiver.calls] == [event["id"] for event in fed]
    assert [(each["event"], each["state"], each["status"]) for each in log(cast.lead)] == [
        (event, "succeeded", 204) for event in fed
    ]
    with pytest.raises(WebhookVerificationError):
        receiver.verified(generate_secret())


def test_a_tenants_webhook_gets_only_that_tenants_events(cast, workers, hook, receiver):
    hook("llm")
    hook("research", cast.head, project=None, department="research")
    hook("site", cast.admin, project=None)
    hook("off", active=False)
    for where in {"project": "ranking"}, {"department": "research"}, {}:
        assert cast.lead.call("POST", "webhooks/", {"name": "x", "url": receiver.url, **where}).status_code in (
            400,
            403,
        )
    for caller, project in (cast.owner, "llm"), (cast.owner, "vision"), (cast.outsider, "ranking"):
        caller.submit(project=project)
    cast.admin.apply(departments=[{"name": "research", "quota": {"h100": {"weight": 2}}}])
    workers.lose_messages()
    workers.send()
    got = {name: [] for name in ("llm", "research", "site", "off")}
    for call in receiver.calls:
        got[call.path.split("/")[1]].append(json.loads(call.body)["project"])
    assert got == {
        "llm": ["llm"],
        "research": ["llm", "vision", None],
        "site": ["llm", "vision", "ranking", None],
        "off": [],
    }
    assert (cast.lead.names("webhooks/"), cast.owner.names("webhooks/")) == (["llm", "off"], [])
    assert "never changes" in cast.head.expect(404, "PATCH", "webhooks/llm/", {"project": "vision"})["detail"]
    cast.lead.expect(404, "POST", f"webhooks/llm/deliveries/{log(cast.admin, 'site')[2]['id']}/redeliver/")


def test_the_address_and_the_secret_are_shown_nowhere_and_outlive_a_new_key(
    cast, workers, hook, receiver, settings, caplog
):
    secret, receiver.answer = hook(), lambda request: request.reply(500, request.path.encode())
    cast.lead.expect(202, "POST", "webhooks/own/test/")
    workers.send()
    shown = cast.lead.get("webhooks/own/")
    assert (shown["url"], shown["error"]) == (f"{receiver.url}/…", "The receiver answered 500.")
    cast.lead.expect(200, "PATCH", "webhooks/own/", {"url": shown["url"], "title": "As it was read"})
    everything = [shown, log(cast.lead), cast.admin.get("audit/"), list(Webhook.objects.values()), caplog.text]
    everything += [cast.lead.browser.get(f"/webhooks/{page}").text for page in ("", "own/", "own/edit/")]
    assert not re.search(f"hunter2|{re.escape(secret[6:])}", str(everything))

    settings.ENCRYPTION_KEYS = ["newer", *settings.ENCRYPTION_KEYS]
    reencrypt(Principal.system())
    settings.ENCRYPTION_KEYS = ["newer"]
    cast.lead.expect(202, "POST", "webhooks/own/test/")
    workers.send()
    assert [event["type"] for event in receiver.verified(secret)] == ["webhook.test"] * 2
    assert receiver.calls[1].path == "/own/hunter2"
    settings.ENCRYPTION_KEYS = ["lost"]
    cast.lead.expect(202, "POST", "webhooks/own/test/")
    workers.send()
    assert [(each["state"], each["tries"]) for each in log(cast.lead)] == [("failed", 1)] * 3
    assert "cannot be decrypted" in log(cast.lead)[2]["error"]


def test_after_a_rotation_both_secrets_verify_for_a_day(cast, workers, hook, receiver):
    old, new = hook(), cast.lead.expect(200, "POST", "webhooks/own/rotate-secret/")["secret"]
    cast.lead.expect(202, "POST", "webhooks/own/test/")
    workers.send()
    assert len(receiver.verified(old) + receiver.verified(new)) == 2
    Webhook.objects.update(previous_until=timezone.now())
    cast.lead.expect(202, "POST", "webhooks/own/test/")
    workers.send()
    assert len(receiver.verified(new)) == 2
    with pytest.raises(WebhookVerificationError):
        receiver.verified(old)


def test_nothing_is_lost_while_the_receiver_is_down(cast, workers, hook, later, monkeypatch):
    monkeypatch.setattr(backoff, "FIRST_BACKOFF_SECONDS", 300)
    port = free_port()
    secret = hook(url=f"http://127.0.0.1:{port}/", events=QUEUED)
    keys = [cast.owner.submit() for _ in range(3)]
    workers.lose_messages()
    for _ in range(2):
        workers.send()
    assert [each["tries"] for each in log(cast.lead)] == [1, 0, 0]  # it is left in peace
    assert "refused the connection" in cast.lead.get("webhooks/own/")["error"]
    for _ in range(4):
        later(hours=12)
    with Receiver(port) as receiver:
        later(hours=2)
        assert sorted(event["data"]["id"] for event in receiver.verified(secret)) == sorted(keys)
    assert (len(log(cast.lead, query="state=succeeded")), cast.lead.get("webhooks/own/")["error"]) == (3, "")


def test_a_refused_event_backs_off_holds_up_no_other_and_can_be_redelivered(cast, workers, hook, receiver, later):
    secret = hook(events=QUEUED)
    receiver.answer = lambda request: request.reply(500 if receiver.bodies[-1]["data"]["name"] == "bad" else 200)
    cast.owner.submit(name="bad")
    cast.owner.submit(name="good")
    workers.lose_messages()
    workers.send()
    for _ in range(7):
        bad = Delivery.objects.get(state="pending")
        least = {1: 5, 2: 30, 3: 120, 4: 600, 5: 1800}.get(bad.tries, 3600)
        assert 1 <= (bad.due_at - bad.tried_at).total_seconds() / least <= 1.2
        later(hours=2)
    later(days=3)
    bad, good = log(cast.lead)
    assert (bad["state"], bad["tries"] > 8, bad["next_try_at"], good["tries"]) == ("failed", True, None, 1)
    receiver.answer = 200
    again = cast.lead.expect(202, "POST", f"webhooks/own/deliveries/{bad['id']}/redeliver/")
    workers.send()
    assert cast.lead.get(f"webhooks/own/deliveries/{again['id']}/")["state"] == "succeeded"
    assert receiver.verified(secret)[-1] == bad["event"]
    later(days=31)
    forget_old_events()
    assert log(cast.lead) == []


def test_a_receiver_can_ask_for_a_pause_or_for_no_more(cast, workers, hook, receiver, later):
    hook(events=QUEUED)
    receiver.answer = lambda request: request.reply(429, Retry_After=900)
    cast.owner.submit()
    cast.owner.submit()
    workers.lose_messages()
    workers.send()
    later(minutes=14)
    assert len(receiver.calls) == 1
    receiver.answer = 410
    later(minutes=2)
    assert (len(receiver.calls), cast.lead.get("webhooks/own/")["active"]) == (2, False)
    assert "turned off" in cast.lead.expect(409, "POST", "webhooks/own/test/")["detail"]
    receiver.answer = 200
    cast.lead.expect(200, "PATCH", "webhooks/own/", {"active": True})
    workers.send()
    assert [each["state"] for each in log(cast.lead)] == ["succeeded"] * 2


def test_hanging_receivers_hold_up_neither_other_webhooks_nor_the_worker(cast, workers, hook, receiver, monkeypatch):
    monkeypatch.setattr(http_client, "TIMEOUT_SECONDS", 600)
    with Receiver() as dead:
        dead.answer = dead.hang
        for number in range(12):
            hook(f"dead-{number}", url=dead.url)
        hook("live", events=["workload.running"])
        key = cast.owner.submit()
        workers.lose_messages()
        sweep_events()
        workers.deliver()  # this one thread is the whole worker
        eventually(lambda: len(dead.calls) == 12)
        workers.sweep()
        workers.until(key, "running")
        sweep_events()
        workers.deliver()
        eventually(lambda: receiver.calls)
        assert not Delivery.objects.filter(webhook__name__startswith="dead", tries__gt=0).exists()
        cast.lead.expect(204, "DELETE", "webhooks/dead-0/")  # in the middle of its call
    workers.send()
    assert Delivery.objects.filter(webhook__name__startswith="dead", tries=1).count() == 11


def test_publishing_that_is_cut_short_is_made_good_once(cast, workers, hook, receiver, monkeypatch):
    hook(events=QUEUED)
    keys = [cast.owner.submit() for _ in range(3)]
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):  # noqa: PT012
        patch.setattr(publishing, "notify_of_events", lambda _: 1 / 0)
        publishing.publish_events()
    monkeypatch.setattr(publishing, "BATCH_SIZE", 2)
    workers.lose_messages()
    workers.send()
    publishing.publish_events()
    workers.send()
    assert [event["data"]["id"] for event in receiver.bodies] == keys


def test_slack_gets_one_line_that_calls_nobody(cast, workers, hook, receiver, settings):
    hook(format="Slack", events=QUEUED)
    key = cast.owner.submit(name="<!channel> @here &")
    workers.lose_messages()
    workers.send()
    assert [body["text"] for body in receiver.bodies] == [
        "Workload &lt;!channel&gt; @\u200bhere &amp; is queued. Submitted by owner@test.example. "
        f"<{settings.PUBLIC_URL}/workloads/{key}/|Open>"
    ]


def test_bad_input_is_named_and_the_address_is_not_repeated(cast, hook, receiver, monkeypatch):
    for fields, words in (
        ({"url": None}, "Give the address"),
        ({"url": "ftp://x.example/hunter2"}, "not an address"),
        ({"url": "https://[hunter2/"}, "not an address"),
        ({"url": "https://x.example:99999/hunter2"}, "not an address"),
        ({"url": "https://x.example\\.y/hunter2"}, "not an address"),
        ({"url": "https://me:hunter2@x.example/"}, "Leave the login out"),
        ({"url": "https://x.example/hunter2\r\nA: b"}, "one line"),
        ({"url": "https://x.example/hunter2 b"}, "no spaces"),
        ({"url": "https://x.example/…"}, "Give all of it"),
        ({"url": "https://10.0.0.1/hunter2"}, "not a public https address"),
        ({"url_secret": "kept"}, "not both"),
        ({"signing_secret": "whsec_hunter2="}, "not its value"),
        ({"events": ["workloads"]}, "Did you mean 'workload'?"),
        ({"format": "xml"}, "'standard' or 'slack'"),
    ):
        body = {"name": "new", "project": "llm", "url": receiver.url, **fields}
        detail = cast.lead.expect(400, "POST", "webhooks/", body)["detail"]
        assert (words in detail, "hunter2" in detail) == (True, False), detail
    hook()
    monkeypatch.setattr(webhooks, "MAX_WEBHOOKS", 1)
    monkeypatch.setattr(webhooks, "MAX_MANUAL_DELIVERIES", 0)
    assert "limit of 1" in cast.lead.expect(400, "POST", "webhooks/", body | {"format": None})["detail"]
    assert "limit of 0" in cast.lead.expect(409, "POST", "webhooks/own/test/")["detail"]


def test_a_conditional_update_waits_for_no_resolver_and_a_repeated_creation_is_one(cast, network):
    body, asked = {"name": "own", "project": "llm", "url": "https://one.example/"}, []
    first, again = (cast.lead.call("POST", "webhooks/", body, {"Idempotency-Key": "k"}) for _ in range(2))
    assert (again.status_code, again.json()["secret"]) == (201, first.json()["secret"])
    network.names["two.example"] = lambda: asked.append(1) or []
    tag = {"If-Match": first["ETag"]}
    assert "never changes" in cast.lead.expect(400, "PATCH", "webhooks/own/", {"name": "other"}, tag)["detail"]
    cast.lead.expect(400, "PATCH", "webhooks/own/", {"url": "https://10.0.0.1/"}, tag)
    moved = cast.lead.expect(200, "PATCH", "webhooks/own/", {"url": "https://two.example/"}, tag)
    assert (moved["url"], asked) == ("https://two.example/…", [])
    cast.lead.expect(412, "DELETE", "webhooks/own/", None, tag)


def test_a_site_file_holds_webhooks_with_their_secrets_by_name(cast, workers, receiver):
    secret, own = generate_secret(), {"name": "own", "project": "llm"}
    for name, value in {"address": f"{receiver.url}/hunter2", "key": secret}.items():
        cast.admin.expect(201, "POST", "secrets/", {"name": name, "value": value})
    by_name = own | {"url_secret": "address", "signing_secret": "key"}
    site = {"outbound": {"allow": "127.0.0.1"}, "webhooks": [by_name, {"name": "plain", "url": receiver.url}]}
    changes = cast.admin.apply(**site)["changes"]
    assert [each["action"] for each in changes] == ["outbound.update", "webhook.create", "webhook.create"]
    assert cast.admin.apply(**site)["changes"] == cast.lead.apply(webhooks=[by_name])["changes"] == []
    cast.lead.expect(202, "POST", "webhooks/own/test/")
    workers.send()
    assert (len(receiver.verified(secret)), receiver.calls[0].path) == (1, "/hunter2")

    cast.lead.expect(403, "POST", "webhooks/", by_name | {"name": "taken"})
    cast.lead.expect(409, "POST", "webhooks/own/rotate-secret/")
    assert "would break: webhook own" in cast.admin.expect(409, "DELETE", "secrets/key/")["detail"]
    for fields, path in (
        ({"format": "slack", "url": receiver.url}, "url"),
        ({"signing_secret": "address"}, "signing_secret"),
        ({"url_secret": "key"}, "url_secret"),
        ({"url_secret": None}, "url"),
    ):
        assert list(cast.admin.expect(400, "POST", "site/", {"webhooks": [own | fields]})["errors"]) == [
            f"webhooks.0.{path}"
        ]
    cast.admin.expect(200, "PATCH", "secrets/address/", {"value": "nonsense"})
    cast.lead.expect(202, "POST", "webhooks/own/test/")
    workers.send()
    assert "cannot be used" in log(cast.lead)[-1]["error"]


def test_a_leavers_webhooks_are_handed_over_or_deleted(cast, hook):
    hook("kept")
    hook("gone")
    leaver = "people/lead@test.example"
    assert {"webhook:gone", "webhook:kept"} < {
        each["id"] for each in cast.admin.get(f"{leaver}/belongings/")["results"]
    }
    assert b'value="webhook:kept"' in cast.admin.browser.get(f"/people/{cast.lead.account.pk}/leaving/").content
    for heir, status in ("owner", 400), ("head", 200):
        cast.admin.expect(
            status, "POST", f"{leaver}/hand-over/", {"to": f"{heir}@test.example", "items": "webhook:kept"}
        )
    cast.admin.expect(200, "POST", f"{leaver}/stop/")
    assert [(each["name"], each["owner"]) for each in cast.admin.get("webhooks/")["results"]] == [
        ("kept", "head@test.example")
    ]


def test_a_webhook_is_made_tested_and_redelivered_in_the_pages(cast, workers, hook, receiver):
    browser = cast.lead.browser
    form = {"name": "own", "scope": "project:llm", "title": "Typed", "families": ["budget"], "active": "true"}
    refused = browser.post("/new/webhook/", form | {"url": "https://10.0.0.1/hunter2"})
    assert (refused.status_code, "Typed" in refused.text, "hunter2" in refused.text) == (400, True, False)
    secret = browser.post("/new/webhook/", form | {"url": receiver.url, "events": "workload.failed"}).context["secret"]
    assert cast.lead.get("webhooks/own/")["events"] == ["budget", "workload.failed"]
    assert browser.post("/webhooks/own/edit/", form | {"families": []}).url == "/webhooks/project.llm.own/"
    browser.post("/webhooks/own/test/")
    workers.send()
    browser.post(f"/webhooks/own/deliveries/{log(cast.lead)[0]['id']}/redeliver/")
    workers.send()
    first, second = receiver.verified(secret)
    assert (first, browser.get("/webhooks/own/").text.count("Answered 204")) == (second, 2)
    assert browser.post("/webhooks/own/rotate-secret/").context["secret"] != secret
    browser.post("/webhooks/own/delete/")
    assert cast.lead.names("webhooks/") == []


def test_lists_and_publishing_make_no_more_queries_for_more_rows(cast, hook):
    def counts(batch):
        for number in range(batch):
            hook(f"hook-{batch}-{number}")
        cast.owner.expect(
            201, "POST", "workloads/bulk/", [{"project": "llm", "command": "true", "resources": {"gpus": 8}}] * batch
        )
        Webhook.objects.update(check_at=timezone.now() + timedelta(hours=1))
        found = []
        for read in (
            publishing.publish_events,
            *(
                lambda path=path: cast.lead.get(path)
                for path in ("webhooks/", "webhooks/hook-1-0/deliveries/", "events/")
            ),
            *(
                lambda path=path: cast.lead.browser.get(path)
                for path in ("/webhooks/", "/webhooks/hook-1-0/", "/notifications/")
            ),
        ):
            with noted_queries() as queries:
                read()
            found.append(sum("events_" in each or "tenants_scope" in each for each in queries))
        return found

    assert all(more <= few for few, more in zip(counts(1), counts(4), strict=True))
