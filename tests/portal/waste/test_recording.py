"""What is recorded for waste and demand, as work is preempted and cancelled."""

from datetime import timedelta

from django.db import transaction
from django.utils import timezone

from tests.support.clock import hours_pass
from tests.support.experiments import Inside
from tests.support.history import admit
from workloads import tasks
from workloads.lifecycle.stopping import preempt_attempts
from workloads.models import AbandonedWait, Attempt, Checkpoint, QueueEntry


def test_a_preemption_loses_the_work_since_the_last_checkpoint_unless_it_may_have_saved_elsewhere(cast, workers):
    credential = {"name": "bucket", "project": "llm", "kind": "env", "values": {"K": "v"}}
    cast.lead.expect(201, "POST", "credentials/", credential)
    attempts = saving, never_saving, _ = [
        admit(cast.owner),
        admit(cast.owner),
        admit(cast.owner, credentials=["bucket"]),
    ]
    workers.lose_messages()
    Inside(saving.workload.key).save("step-1")
    saved_at = timezone.now() - timedelta(hours=1)
    Checkpoint.objects.update(written_at=saved_at)
    began = saved_at - timedelta(hours=2)
    Attempt.objects.update(admitted_at=began, started_at=began)
    with transaction.atomic():
        preempt_attempts(dict.fromkeys(attempts, "Preempted: the test needs the room."))
    for attempt in attempts:
        tasks.reconcile_attempt(attempt.pk)
    assert list(Attempt.objects.order_by("pk").values_list("saved_until", flat=True)) == [saved_at, began, None]
    rows = cast.owner.get("usage/waste/?by=workload")["rows"]
    lost = [(row["name"], round(row["preempted"]["gpu_hours"])) for row in rows[:2]]
    assert lost == [(never_saving.workload.key, 3), (saving.workload.key, 1)]


def test_a_wait_that_is_cancelled_or_paused_stays_demand_in_its_first_pool(cast):
    admit(cast.owner)
    cancelled = cast.owner.submit(2, project="vision", pool=["a40", "h100"])
    paused = cast.owner.submit(3)
    hours_pass(1, QueueEntry.objects.all(), "since")
    cast.owner.act("cancel", cancelled)
    cast.owner.act("pause", paused)
    cast.owner.act("cancel", paused)
    assert list(AbandonedWait.objects.order_by("pk").values_list("pool__name", "gpus")) == [("a40", 2), ("h100", 3)]
    pools = cast.owner.get("usage/demand/")["pools"]
    assert {pool["pool"]: round(pool["waiting_hours"]) for pool in pools} == {"a40": 2, "h100": 3}
