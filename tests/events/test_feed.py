import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.apps import apps
from django.db import connection, transaction

from events.models import Event, EventDedupKey
from events.recording.warnings import warn_of_budgets, warn_of_time_limits
from events.services.retention import forget_old_events
from quotas.models import Loan
from quotas.services.periods import record_due_changes
from tests.portal.who_may import LOAN, MORE
from tests.support.cast import SLEEP
from tests.support.clock import hours_pass, in_hours
from tests.support.experiments import create
from tests.support.queries import noted_queries
from tests.support.waiting import service
from workloads.models import Attempt, Workload
from workloads.periodic.overdue import review_requests
from workloads.services.submission import submit


class Follower:
    def __init__(self, caller, query=""):
        self.caller, self.query, self.cursor = caller, query, "now"
        assert self.news() == []

    def news(self):
        page = self.caller.get(f"events/?cursor={self.cursor}&{self.query}")
        self.cursor = page["cursor"]
        return page["results"]

    def types(self):
        return [event["type"] for event in self.news()]

    def facts(self, *names):
        return [tuple(event["data"].get(name) for name in names) for event in self.news()]


def test_a_workloads_whole_life_is_told_in_order_and_without_its_variables(cast, workers):
    follower = Follower(cast.viewer)
    key = cast.owner.submit(8, name="fit", command="true", env={"KEY": "hunter2"})
    cast.lead.act("approve", key, comment="Go")
    workers.until(key, "succeeded")
    events = follower.news()
    assert [event["type"] for event in events] == [
        "workload.awaiting_approval",
        "approval.wanted",
        "approval.decided",
        *(f"workload.{state}" for state in ("queued", "starting", "running", "succeeded")),
    ]
    assert {(e["project"], e["department"], e["data"]["id"], e["data"]["name"]) for e in events} == {
        ("llm", "research", key, "fit")
    }
    assert events[2]["data"]["detail"] == "Workload fit: Approved by lead@test.example: “Go”"
    assert (events[-1]["data"]["previous_state"], events[-1]["data"]["requester"]) == ("running", "owner@test.example")
    assert "hunter2" not in json.dumps(events)
    assert follower.news() == []


def test_a_preemption_is_told_apart(cast, workers):
    borrower = cast.owner.submit(8, project="vision", workers=2, pool="h100")
    workers.until(borrower, "running")
    follower = Follower(cast.owner, f"workload={borrower}")
    workers.until(cast.owner.submit(4), "running")
    events = follower.news()
    assert [(e["type"], e["data"]["state"]) for e in events] == [
        ("workload.preempted", "stopping"),
        ("workload.queued", "queued"),
    ]


def test_every_end_of_a_request_is_a_decision(cast):
    follower = Follower(cast.owner, "type=approval")
    rejected, withdrawn, revoked, changed, expired = (cast.owner.submit(8, time_limit="1h") for _ in range(5))
    assert follower.types() == ["approval.wanted"] * 5
    cast.lead.act("reject", rejected)
    cast.owner.act("cancel", withdrawn)
    for key in revoked, changed:
        cast.lead.act("approve", key)
    cast.lead.act("revoke", revoked)
    cast.owner.expect(200, "PATCH", f"workloads/{changed}/", {"time_limit": "2h"})
    cast.lead.act("reject", changed)
    hours_pass(200, Workload.objects.filter(key=expired), "approval_expires_at")
    review_requests()
    more = cast.lead.expect(201, "POST", "quota-requests/", MORE)["id"]
    cast.head.expect(200, "POST", f"quota-requests/{more}/reject/")
    assert follower.facts("subject", "id", "decision") == [
        ("workload", rejected, "rejected"),
        ("workload", withdrawn, "withdrawn"),
        ("workload", revoked, "approved"),
        ("workload", changed, "approved"),
        ("workload", revoked, "revoked"),
        ("change", changed, None),
        ("change", changed, "rejected"),
        ("workload", expired, "expired"),
        ("quota_request", more, None),
        ("quota_request", more, "rejected"),
    ]


def test_an_experiment_tells_of_its_states_and_its_approval(cast):
    follower = Follower(cast.owner, "type=experiment,approval")
    key = create(cast.owner, name="tune #2", resources={"slots_per_trial": 8})
    for caller, action in (cast.lead, "approve"), (cast.owner, "pause"), (cast.owner, "resume"), (cast.lead, "revoke"):
        caller.expect(200, "POST", f"experiments/{key}/{action}/")
    events = follower.news()
    assert {(event["data"]["id"], event["data"]["name"]) for event in events} == {(key, "tune #2")}
    assert [event["data"].get("decision") or event["type"] for event in events if "stopping" not in event["type"]] == [
        "approval.wanted",
        "experiment.awaiting_approval",
        "approved",
        "experiment.queued",
        "experiment.paused",
        "experiment.queued",
        "revoked",
    ]
    assert "workload.paused" in {event["type"] for event in cast.owner.get(f"events/?experiment={key}")["results"]}


def test_quotas_and_loans_are_seen_as_far_as_their_pages_are(cast):
    inside, outside, above = Follower(cast.viewer), Follower(cast.outsider), Follower(cast.head, "department=research")
    for _ in range(2):
        cast.admin.apply(departments=[{"name": "research", "quota": {"h100": {"guaranteed": 13}}}])
    cast.admin.apply(projects=[{"name": "vision", "quota": {"a40": None}}])
    cast.head.expect(201, "POST", "loans/", LOAN | {"starts_at": in_hours(1), "ends_at": in_hours(2)})
    hours_pass(3, Loan.objects.all())
    record_due_changes()
    events = inside.news()
    loans = [f"quota.loan_{state}" for state in ("scheduled", "started", "ended")]
    assert [event["type"] for event in events] == ["quota.changed", *loans]
    assert (events[0]["project"], events[0]["department"], events[0]["data"]["guaranteed"]) == (None, "research", 13)
    assert "vision" not in json.dumps(events)
    assert above.types() == ["quota.changed", "quota.removed", *(each for each in loans for _ in range(2))]
    assert outside.news() == []


def test_budgets_and_time_limits_warn_once(cast, workers):
    cast.admin.apply(projects=[{"name": "llm", "budget": {"gpu_hours": 100, "period": "year", "when_spent": "warn"}}])
    workers.until(key := cast.owner.submit(time_limit="10h"), "running")
    follower = Follower(cast.owner, "type=budget,workload.about_to_time_out")

    def after(hours=0, charge=1):
        Attempt.objects.update(charge=charge)
        hours_pass(hours, Attempt.objects.all(), "started_at")
        for _ in range(2):
            warn_of_budgets()
            warn_of_time_limits()
        return follower.types()

    assert after(8.9) == []
    assert after(0.2) == ["workload.about_to_time_out"]
    cast.owner.expect(200, "PATCH", f"workloads/{key}/", {"time_limit": "11h"})
    assert (after(), after(1)) == ([], ["workload.about_to_time_out"])
    Attempt.objects.update(admitted_at=in_hours(-0.1))
    assert after(charge=800) == ["budget.low"]
    assert after(charge=200_000) == ["budget.spent"]
    forget_old_events()
    assert after(charge=200_000) == []
    hours_pass(24 * 400, EventDedupKey.objects.all(), "kept_until")
    forget_old_events()
    assert not EventDedupKey.objects.exists()


def test_what_is_rolled_back_leaves_no_event(cast):
    follower = Follower(cast.admin)
    cast.owner.expect(400, "POST", "workloads/bulk/", [{"project": "llm", "command": "true"}, {"project": "nowhere"}])
    quota = {"projects": [{"name": "llm", "quota": {"h100": {"guaranteed": 7}}}]}
    assert cast.admin.expect(200, "POST", "site/?dry_run=true", quota)["changes"]
    assert follower.news() == []


def test_many_submissions_cost_one_more_query_and_are_read_in_pages(cast):
    start = cast.owner.get("events/?cursor=now")["cursor"]
    with noted_queries() as queries:
        made = cast.owner.expect(201, "POST", "workloads/bulk/", [{"project": "llm", "command": SLEEP}] * 50)
    tables = [model._meta.db_table for model in apps.get_app_config("events").get_models()]
    assert sum(any(table in query for table in tables) for query in queries) == 1
    path, seen = f"events/?cursor={start}&limit=20&project=LLM", []
    while path:
        page = cast.owner.get(path)
        seen += [event["data"]["id"] for event in page["results"]]
        path = page["next"] and page["next"].partition("/api/v1/")[2]
    assert seen == [each["id"] for each in made["results"]]
    for query in "project=vision", "department=product", "project=nowhere", "type=budget":
        assert cast.owner.get(f"events/?cursor={start}&{query}") == {"results": [], "next": None} | {
            "cursor": page["cursor"]
        }
    assert cast.outsider.get(f"events/?cursor={start}&project=llm")["results"] == []


def test_a_bad_query_names_its_fault(cast):
    for query, words in {
        "cursor=é": "not a cursor",
        "cursor=YXQ6OTk5OTk5": "not a cursor",
        "limit=0": "from 1 to 1,000",
        "type=workload.faild": "Did you mean 'workload.failed'?",
        "projct=llm": "Did you mean 'project'?",
    }.items():
        assert words in cast.owner.expect(400, "GET", f"events/?{query}")["detail"]


def test_old_events_go_once_published_and_a_cursor_from_before_is_told(cast, workers):
    stale, quiet = Follower(cast.owner), Follower(cast.owner, "project=vision")
    cast.owner.submit()
    assert quiet.news() == []
    hours_pass(31 * 24, Event.objects.all(), "at")
    forget_old_events()
    assert Event.objects.filter(type="workload.queued").exists()
    workers.lose_messages()
    workers.send()
    fresh = cast.owner.submit()
    forget_old_events()
    assert "kept for 30 days" in cast.owner.expect(410, "GET", f"events/?cursor={stale.cursor}")["detail"]
    assert quiet.news() == []
    assert [event["data"]["id"] for event in cast.owner.get("events/")["results"]] == [fresh]


@pytest.mark.postgres
def test_a_follower_gets_an_event_whose_transaction_commits_after_a_later_one(cast):
    service("POSTGRES")
    follower, written, may_commit = Follower(cast.owner), threading.Event(), threading.Event()

    def slowly():
        try:
            with transaction.atomic():
                key = submit(cast.owner.principal, {"project": "llm", "command": SLEEP}).key
                written.set()
                assert may_commit.wait(30)
            return key
        finally:
            connection.close()

    with ThreadPoolExecutor() as threads:
        late = threads.submit(slowly)
        assert written.wait(30)
        early = cast.teammate.submit()
        seen = follower.facts("id")
        may_commit.set()
    assert (seen, follower.facts("id")) == ([(early,)], [(late.result(),)])
    assert Event.objects.get(workload=late.result()).pk < Event.objects.get(workload=early).pk


@pytest.mark.postgres
def test_followers_beside_many_writers_get_everything_once_and_in_one_order(cast):
    service("POSTGRES")
    followers, done = [Follower(cast.owner), Follower(cast.viewer)], threading.Event()

    def write(_):
        keys = [submit(cast.owner.principal, {"project": "llm", "command": SLEEP}).key for _ in range(10)]
        connection.close()
        return keys

    def follow(follower):
        seen = []
        while not done.is_set():
            seen += follower.facts("id")
        seen += follower.facts("id")
        connection.close()
        return [key for (key,) in seen]

    with ThreadPoolExecutor(6) as threads:
        reading = [threads.submit(follow, each) for each in followers]
        try:
            keys = [key for made in threads.map(write, range(4)) for key in made]
        finally:
            done.set()
    assert reading[0].result() == reading[1].result()
    assert sorted(reading[0].result()) == sorted(keys)
