"""Work that is preempted again and again without progress is told so."""

import json
from datetime import timedelta
from html import unescape

import pytest
from django.db import transaction
from django.db.models.signals import post_init
from django.utils import timezone

from tests.support.experiments import Inside, create, trials
from tests.support.in_process_cli import run_cli
from tests.support.queries import noted_queries
from workloads import tasks
from workloads.lifecycle.stopping import preempt_attempts
from workloads.models import Attempt, TimelineEntry, Workload
from workloads.periodic.sweep import enqueue_scheduling_cycles
from workloads.selectors.safe_size import safe_size_for

GANG = {"gpus": 8, "workers": 2, "project": "vision", "pool": "h100", "name": "gang"}


def admitted(workers, key):
    """Its live attempt, which no backend runs."""
    enqueue_scheduling_cycles()
    workers.schedule()
    workers.lose_messages()
    return Attempt.objects.get(workload__key=key, ended_at=None)


def preempt(workers, key, times=1, *, saves=False, ran_for=None, moves_to=None):
    for _ in range(times):
        attempt = admitted(workers, key)
        if saves:
            Inside(key).save(f"step-{attempt.number}")
        started_at = timezone.now() - ran_for if ran_for else None
        Attempt.objects.filter(pk=attempt.pk).update(started_at=started_at, moves_to=moves_to)
        with transaction.atomic():
            preempt_attempts({attempt: "Preempted: the test needs the room."})
        tasks.reconcile_attempt(attempt.pk)
        assert Workload.objects.get(key=key).state == "queued"


def notified(caller, kind):
    return [row["detail"] for row in caller.get(f"notifications/?kind={kind}")["results"]]


def test_a_gang_that_short_guaranteed_jobs_keep_preempting_is_told_once_what_would_be_safe(cast, workers, live_server):
    gang = cast.owner.submit(**GANG, resources={"gpus": 8, "cpu": 90})
    for count in range(1, 6):
        attempt = admitted(workers, gang)
        claimant = cast.outsider.submit(4, project="ranking")
        workers.schedule()
        tasks.reconcile_attempt(attempt.pk)
        cast.outsider.act("cancel", claimant)
        assert bool(cast.owner.workload(gang)["no_progress"]) == (count >= 3)

    workload = cast.owner.workload(gang)
    detail = workload["no_progress"].pop("detail")
    assert workload["no_progress"] == {"preemptions": 5, "safe_workers": 1, "safe_gpus": 4}
    assert detail.startswith(
        "It makes no progress: it was preempted 5 times in a row without saving a checkpoint. "
        "The guarantee of vision in h100 leaves 4 GPUs for it, so 1 worker with 4 GPUs and the default CPU"
    )
    assert (workload["state"], workload["preemptions"], detail in workload["warnings"]) == ("queued", 5, True)
    assert sum("makes no progress" in message for message in cast.owner.timeline(gang)) == 1
    why = run_cli(live_server, cast.owner, "why", gang)
    assert detail in why
    rerun = f"rerun {gang} --set workers=1 --set resources.gpus=4 --set resources.cpu"
    assert f"`turnwell {rerun}`" in why

    admitted(workers, gang)
    assert unescape(cast.owner.browser.get(f"/workloads/{gang}/").text).count(detail) == 1
    workers.send()
    [message] = notified(cast.owner, "no_progress")
    assert message.startswith("Workload gang: It makes no progress: it was preempted 3 times")
    assert len(notified(cast.owner, "preempted")) == 3
    [event] = cast.owner.get("events/?type=workload.no_progress")["results"]
    assert (event["data"]["safe_workers"], event["data"]["safe_gpus"]) == (1, 4)

    cast.owner.act("cancel", gang)
    assert workers.until(gang, "cancelled").no_progress
    assert cast.owner.workload(gang)["no_progress"] is None
    smaller = json.loads(run_cli(live_server, cast.owner, *rerun.split(), "--json"))["id"]
    attempt = admitted(workers, smaller)
    assert (attempt.charge, attempt.guaranteed_wait is not None) == (4, True)


def test_work_that_saves_is_not_told_and_a_save_withdraws_the_warning(cast, workers):
    key = cast.owner.submit(**GANG | {"workers": 1})
    for saves in True, True, True, False, False, True, False, False:
        preempt(workers, key, saves=saves)
        assert cast.owner.workload(key)["no_progress"] is None
    preempt(workers, key)
    admitted(workers, key)
    assert cast.owner.workload(key)["no_progress"]["preemptions"] == 3
    Inside(key).save("at-last")
    assert cast.owner.workload(key)["no_progress"] is None


@pytest.mark.parametrize(
    ("fields", "how", "is_told"),
    [
        ({}, {"ran_for": timedelta(hours=2)}, True),
        ({"credentials": ["bucket"]}, {"ran_for": timedelta(minutes=5)}, True),
        ({"credentials": ["bucket"]}, {"ran_for": timedelta(hours=2)}, False),
        ({}, {"moves_to": ["h100-2"]}, False),
        ({"kind": "workspace", "preemptible": True}, {}, False),
    ],
)
def test_moves_workspaces_and_long_attempts_that_can_save_elsewhere_do_not_count(cast, workers, fields, how, is_told):
    cast.lead.expect(
        201, "POST", "credentials/", {"name": "bucket", "project": "llm", "kind": "env", "values": {"K": "v"}}
    )
    key = cast.owner.submit(**fields)
    preempt(workers, key, 3, **how)
    assert bool(cast.owner.workload(key)["no_progress"]) == is_told


def test_an_experiment_notifies_once_for_all_its_trials(cast, workers):
    experiment = create(cast.owner, {"name": "random", "max_trials": 2, "max_concurrent_trials": 2})
    while len(trials(cast.owner, experiment)) < 2:
        workers.take()()
    for trial in trials(cast.owner, experiment):
        preempt(workers, trial["id"], 3)
        assert cast.owner.workload(trial["id"])["no_progress"]
    cast.owner.expect(200, "POST", f"experiments/{experiment}/cancel/")
    workers.send()
    assert len(notified(cast.owner, "no_progress")) == 1


@pytest.mark.parametrize(
    ("guaranteed", "others_use", "request_fields", "size", "advice"),
    [
        (8, 1, {"gpus": 2, "workers": 6}, (3, 2), "leaves 7 GPUs for it, so 3 workers with 2 GPUs each would be safe"),
        (8, 5, {"resources": {"gpus": 4, "cpu": 90}}, (1, 3), "1 worker with 3 GPUs and the default CPU and memory"),
        (8, 0, {"gpus": 4}, (1, 4), "is enough unless other work of llm takes that. Raise its priority"),
        (8, 8, {"gpus": 4}, (0, 0), "other work of llm takes 8 of its 8 guaranteed h100 GPUs. Pause that work"),
        (0, 0, {"gpus": 4}, (0, 0), "llm is guaranteed nothing in h100. Ask an administrator"),
        (8, 0, {"gpus": 0}, (0, 0), "Run it in a pool without GPUs"),
    ],
)
def test_the_safe_size_is_what_the_guarantee_leaves(
    cast, workers, guaranteed, others_use, request_fields, size, advice
):
    cast.admin.apply(projects=[{"name": "llm", "approval": None, "quota": {"h100": {"guaranteed": guaranteed}}}])
    if others_use:
        admitted(workers, cast.teammate.submit(others_use))
    safe = safe_size_for(Workload.objects.get(key=cast.owner.submit(**request_fields)))
    assert (safe.workers, safe.gpus) == size
    assert advice in safe.advice


@pytest.mark.exhaustive
def test_two_thousand_attempts_cost_no_more_than_a_few(cast, workers, live_server):
    key = cast.owner.submit(**GANG)
    preempt(workers, key, 4)

    def cost():
        """The queries, and the attempts that are loaded, for one more preemption and one look at the page."""
        loaded = []

        def note(instance, **_):
            loaded.append(instance)

        post_init.connect(note, Attempt)
        with noted_queries() as queries:
            preempt(workers, key)
            page = cast.owner.browser.get(f"/workloads/{key}/").text
        post_init.disconnect(note, Attempt)
        return len(queries), len(loaded), page

    cost()  # signs the browser in
    few_queries, _, _ = cost()
    last = Attempt.objects.values().last()
    copies = (last | {"id": None, "number": number, "key": f"{key}-{number}"} for number in range(7, 2001))
    Attempt.objects.bulk_create(Attempt(**copy) for copy in copies)
    TimelineEntry.objects.bulk_create(TimelineEntry(workload_id=last["workload_id"], message="x") for _ in range(200))
    queries, loaded, page = cost()
    assert queries <= few_queries + 5  # A few depend on when caches expire.
    assert loaded < 40
    assert "The latest 20 of 2001." in page
    assert 'data-attempts="2001"' in page
    shown = run_cli(live_server, cast.owner, "show", key)
    assert "the latest 20 of 2,001 attempts" in shown
    assert len(shown.splitlines()) < 160
