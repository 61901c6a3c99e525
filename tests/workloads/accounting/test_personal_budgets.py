"""Budgets for each person, and for a term."""

import pytest

from events.models import Event, Notification
from events.recording.warnings import warn_of_budgets
from events.services.publishing import publish_events
from tenants.models import Account, Scope
from tests.support.clock import Clock
from tests.support.forms import send_form
from tests.support.queries import noted_queries
from workloads.accounting.budgets import refresh_budget_totals
from workloads.accounting.personal_budgets import personal_budgets
from workloads.models import Attempt, PersonalSpending, QueueEntry
from workloads.periodic.overdue import stop_overspending
from workloads.periodic.sweep import enqueue_scheduling_cycles
from workloads.scheduling.spent_people import SpentPeople

TERM = {"first_day": "2025-01-10", "last_day": "2025-03-31"}


@pytest.fixture
def clock(monkeypatch):
    return Clock(monkeypatch, "2025-01-10T00:00Z")


def set_budget(cast, **budget):
    return cast.admin.expect(200, "PATCH", "departments/research/", {"budget": budget})["budget"]


def start(workers, caller, gpus=1, **fields):
    key = caller.submit(gpus, **fields)
    workers.schedule()
    return key


def is_waiting(key):
    return QueueEntry.objects.filter(workload__key=key).exists()


def test_one_persons_spent_budget_stops_only_their_work_and_warns_only_them_once(cast, workers, clock):
    set_budget(cast, gpu_hours_per_person=10, when_spent="stop", **TERM)
    running = start(workers, cast.owner, 2)
    start(workers, cast.teammate)
    clock.advance(hours=4)
    term = "the term from 2025-01-10 to 2025-03-31"
    left = f"You have spent 8 of your own 10 GPU-hours in research for {term}. That leaves 2."
    assert left in cast.owner.browser.get("/").text
    assert left in send_form(cast.owner, "/workloads/new/?project=llm", command="true", dry_run="").text
    assert [budget["detail"] for budget in cast.owner.get("budgets/")["results"]] == [left]
    warn_of_budgets()

    clock.advance(hours=1)
    later = start(workers, cast.owner)
    assert "Its requester has spent 10 of their own 10 GPU-hours" in cast.owner.workload(later)["reason"]
    assert (is_waiting(later), is_waiting(start(workers, cast.teammate))) == (True, False)
    stop_overspending()
    assert list(Attempt.objects.exclude(outcome="").values_list("workload__key", flat=True)) == [running]
    for _ in range(2):
        warn_of_budgets()
    publish_events()
    assert list(Event.objects.filter(type__startswith="budget").order_by("pk").values_list("type", "requester")) == [
        ("budget.low", cast.owner.account.pk),
        ("budget.spent", cast.owner.account.pk),
    ]
    assert {note.account for note in Notification.objects.filter(kind="budget")} == {cast.owner.account}
    seen = [len(caller.get("events/?type=budget")["results"]) for caller in (cast.owner, cast.teammate, cast.head)]
    assert seen == [2, 0, 2]

    people = cast.head.get("budgets/?each_person=true")["results"]
    assert [(row["person"], row["left"]) for row in people] == [("owner@test.example", 0), ("teammate@test.example", 5)]
    assert cast.teammate.get("budgets/?each_person=true")["results"] == []
    assert "teammate@test.example" in cast.head.browser.get("/departments/research/budgets/?q=team").text
    assert "1 person has spent their 10 GPU-hours in research" in str(cast.head.get("attention/"))
    set_budget(cast, gpu_hours_per_person=99)
    workers.schedule()
    assert not is_waiting(later)


@pytest.mark.parametrize("amount", ["gpu_hours", "gpu_hours_per_person"])
def test_a_budget_has_hours_only_from_the_first_day_of_its_term_to_the_end_of_its_last(cast, workers, clock, amount):
    set_budget(cast, **{amount: 100}, first_day="2025-01-11", last_day="2025-01-11")
    early = start(workers, cast.owner)
    assert "before its term, which starts on 2025-01-11" in cast.owner.workload(early)["reason"]
    clock.go_to("2025-01-11T23:00Z")
    enqueue_scheduling_cycles()
    workers.schedule()
    assert not is_waiting(early)
    clock.go_to("2025-01-12T05:00Z")
    assert "after its term, which ended on 2025-01-11" in cast.owner.workload(start(workers, cast.teammate))["reason"]
    Attempt.objects.update(ended_at=clock.now, gpu_seconds=6 * 3600)
    clock.advance(hours=1)
    refresh_budget_totals()
    assert [(row["spent"], row["left"]) for row in cast.owner.get("budgets/")["results"]] == [(1, 0)]
    set_budget(cast, last_day="2025-01-31")
    assert [(row["spent"], row["left"]) for row in cast.owner.get("budgets/")["results"]] == [(6, 94)]


def test_a_service_account_spends_its_persons_hours_with_or_without_the_cache(cast, workers, clock):
    set_budget(cast, gpu_hours_per_person=10)
    start(workers, cast.owner)
    robot = start(workers, cast.teammate, 2)
    account = Account.objects.create(name="robot", answers_to=cast.owner.account, kind=Account.Kind.SERVICE)
    clock.advance(hours=2)
    Attempt.objects.filter(workload__key=robot).update(requester=account, ended_at=clock.now, gpu_seconds=4 * 3600)
    clock.advance(hours=1)
    for is_cached in False, True:
        assert PersonalSpending.objects.exists() == is_cached
        for people in None, [cast.owner.account.pk]:
            budgets = personal_budgets(Scope.objects.all(), people)
            assert [(budget.person_id, budget.spent) for budget in budgets] == [(cast.owner.account.pk, 7)]
        refresh_budget_totals()


def test_a_kept_snapshot_reads_only_the_people_whose_work_has_run(cast, workers, clock):
    set_budget(cast, gpu_hours_per_person=1)
    start(workers, cast.teammate)
    clock.advance(hours=2)
    Attempt.objects.update(ended_at=clock.now, gpu_seconds=7200)
    clock.advance(hours=1)
    spent = SpentPeople([Scope.objects.get(name="research")])
    with noted_queries() as queries:
        assert spent.update() == set()
    assert len(queries) == 1
    start(workers, cast.owner)
    clock.advance(hours=1)
    assert spent.update() == {cast.owner.account.pk}
    assert spent.reasons.keys() == {cast.owner.account.pk, cast.teammate.account.pk}


def test_a_term_needs_both_its_days_and_comes_back_from_the_form_and_the_export(cast):
    for field, budget in {
        "last_day": {"first_day": "2025-01-10"},
        "first_day": {"period": "term"},
        "period": TERM | {"period": "week"},
    }.items():
        assert list(cast.admin.expect(400, "PATCH", "projects/llm/", {"budget": budget})["errors"]) == [
            f"budget.{field}"
        ]
    saved = set_budget(cast, gpu_hours_per_person=5, **TERM)
    assert saved.items() >= (TERM | {"period": "term"}).items()
    assert send_form(cast.admin, "/departments/research/edit/").status_code == 302
    exported = next(entry for entry in cast.admin.get("site/")["departments"] if entry["name"] == "research")
    assert exported["budget"] == TERM | {"period": "term", "gpu_hours_per_person": 5}
    assert "first_day" not in set_budget(cast, period="week")
