import threading
import time
from functools import partial

import pytest
from django.db import transaction
from django.utils import timezone

from events.models import Webhook
from quotas.models import Cluster
from tenants.auth.rate_limits import RateLimit
from tenants.models import Account, Token
from tests.events.who_may import HOOK
from tests.portal.who_may import API
from tests.support.cast import Caller
from tests.support.workers import at_once
from workloads.services import catalog, changes


def tag(caller, path):
    return caller.call("GET", path)["ETag"]


def if_match(*tags):
    return {"If-Match": ", ".join(tags)}


def test_a_stale_update_is_refused_and_changes_nothing(cast):
    path = "presets/h100-8g/"
    read = tag(cast.admin, path)
    changed = cast.admin.call("PATCH", path, {"gpus": 4}, if_match(read))
    assert (changed.status_code, changed["ETag"] != read) == (200, True)
    for method, body in ("PATCH", {"gpus": 2}), ("DELETE", None):
        assert "changed since" in cast.admin.expect(412, method, path, body, if_match(read))["detail"]
    assert cast.admin.get(path)["gpus"] == 4
    cast.viewer.expect(403, "DELETE", path, None, if_match(changed["ETag"]))
    cast.admin.expect(200, "PATCH", path, {}, if_match("*"))
    cast.admin.expect(204, "DELETE", path, None, if_match(read, f"W/{changed['ETag']}"))
    cast.admin.expect(404, "DELETE", path, None, if_match(changed["ETag"]))


def test_a_tag_follows_what_can_be_edited_and_nothing_else(cast, workers):
    cast.admin.expect(201, "POST", "secrets/", {"name": "kept", "value": "a"})
    made = cast.admin.call("POST", "workloads/", {"project": "llm", "command": "true", "resources": {"gpus": 1}})
    workload = f"workloads/{made.json()['id']}/"
    paths = workload, "clusters/default/", "people/owner@test.example/", "tokens/current/", "secrets/kept/"
    before = {path: (tag(cast.admin, path), cast.admin.get(path)) for path in paths}
    assert made["ETag"] == before[workload][0]
    workers.schedule()
    Cluster.objects.update(seen_at=timezone.now())
    Account.objects.update(last_login=timezone.now())
    Token.objects.update(last_used_at=timezone.now())
    for path in paths[:4]:
        assert (tag(cast.admin, path), cast.admin.get(path) != before[path][1]) == (before[path][0], True), path
    for path, body in (workload, {"priority": "low"}), ("secrets/kept/", {"value": "b"}):
        assert cast.admin.call("PATCH", path, body)["ETag"] != before[path][0]
    cast.admin.apply(outbound={"allow": ["127.0.0.1:1"]})
    hook = cast.admin.call("POST", "webhooks/", HOOK)
    Webhook.objects.update(error="It did not answer.")
    assert hook["ETag"] == tag(cast.admin, "webhooks/new/")
    assert "ETag" not in cast.admin.call("GET", "workloads/")


def test_a_tag_holds_nothing_of_a_secret_that_is_shown_once(cast):
    made = cast.owner.call("POST", "tokens/", {"name": "new"})
    assert made["ETag"] == tag(cast.owner, f"tokens/{made.json()['id']}/")


@pytest.mark.slow
def test_every_update_can_be_made_conditional(cast, things):
    untagged = set()
    for template, row in API.items():
        for method in {"PATCH", "DELETE"} & row.keys():
            allowed, body = row[method] if isinstance(row[method], tuple) else (row[method], None)
            if not allowed:
                continue
            caller, path = getattr(cast, min(allowed)), template.format(**things)
            with transaction.atomic():
                caller.expect(412, method, path, body, if_match('"old"'))
                # An upload's parts are made conditional by their offsets.
                if template.startswith("uploads/"):
                    continue
                if not (read := caller.call("GET", path).get("ETag")):
                    untagged.add(template)
                    continue
                reply = caller.call(method, path, body, if_match(read))
                assert reply.status_code < 300, (method, path, reply.content)
                assert method == "DELETE" or reply["ETag"] == tag(caller, path), path
                transaction.set_rollback(True)
    assert untagged == {
        "data-sources/own/file/?path=a",
        "models/net/aliases/live/",
        "projects/llm/namespace/policies/network/",
        "statements/research/email/",
    }


def test_of_updates_from_one_reading_exactly_one_is_made(cast):
    workload = f"workloads/{cast.owner.submit()}/"
    for path, change in {
        workload: lambda n: {"time_limit": f"{n}h"},
        "presets/h100-8g/": lambda n: {"gpus": n},
        "projects/llm/": lambda n: {"quota": {"h100": {"guaranteed": n}}},
        "policy/": lambda n: {"gpus_per_person": n},
    }.items():
        read = if_match(tag(cast.admin, path))
        replies = at_once(*(partial(cast.admin.call, "PATCH", path, change(n), read) for n in range(1, 6)))
        assert sorted(each.status_code for each in replies) == [200, 412, 412, 412, 412], path
        assert [each["ETag"] for each in replies if each.status_code == 200] == [tag(cast.admin, path)]


@pytest.mark.parametrize("kind", ["workload", "preset"])
def test_an_update_waits_for_an_unconditional_one_that_is_under_way(cast, monkeypatch, kind):
    path, module, last_step, bodies = {
        "workload": (f"workloads/{cast.owner.submit()}/", changes, "enqueue_scheduling", [{"priority": "low"}, {}]),
        "preset": ("presets/h100-8g/", catalog, "save_changes", [{"gpus": 1}, {"gpus": 2}]),
    }[kind]
    read, is_uncommitted, step = if_match(tag(cast.admin, path)), threading.Event(), getattr(module, last_step)

    def linger(*arguments, **options):
        step(*arguments, **options)
        if not is_uncommitted.is_set():
            is_uncommitted.set()
            time.sleep(0.3)

    def second():
        assert is_uncommitted.wait(10)
        return cast.admin.call("PATCH", path, bodies[1], read)

    monkeypatch.setattr(module, last_step, linger)
    replies = at_once(lambda: cast.admin.call("PATCH", path, bodies[0]), second)
    assert [each.status_code for each in replies] == [200, 412]


def test_every_429_says_how_long_to_wait(cast, monkeypatch, client):
    monkeypatch.setattr(RateLimit, "allows", lambda *_: False)
    for refused in (
        Caller("").call("POST", "login/", {}),
        client.post("/sign-in/", {"email": "owner@test.example"}),
    ):
        assert (refused.status_code, 0 < int(refused["Retry-After"]) <= 61) == (429, True)
