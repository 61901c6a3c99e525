import pytest
from django.core.management import call_command
from django.db import connection
from django.db.migrations.executor import MigrationExecutor

from quotas.models import Cluster
from quotas.services.nodes import record_contact
from tests.support.clock import hours_pass
from workloads.models import Attempt, QueueEntry, TimelineEntry

pytestmark = pytest.mark.exhaustive


def test_work_that_was_stored_by_the_first_release_carries_on(cast, workers):
    paused, gang = cast.owner.submit(kind="workspace"), cast.owner.submit(2, workers=2)
    cast.owner.act("pause", paused)
    hours_pass(1, QueueEntry.objects.all(), "since")
    hours_pass(1, TimelineEntry.objects.all(), "at")
    workers.until(gang, "running")
    before, waits = cast.admin.get("workloads/"), list(Attempt.objects.values_list("waited", flat=True))
    for workload in before["results"]:
        for attempt in workload["attempts"]:  # the first release kept no waits, so they are worked out from the history
            attempt["waited"] = pytest.approx(attempt["waited"], abs=0.5)
            attempt["guaranteed_wait"] = None
    MigrationExecutor(connection).migrate([(app, "0001_initial") for app in ("workloads", "quotas", "tenants")])
    call_command("migrate", verbosity=0)
    record_contact(Cluster.objects.get())  # Migrating can take longer than a cluster may be silent.
    assert cast.admin.get("workloads/") == before
    [row] = cast.admin.get("usage/report/?by=person&project=llm")["rows"]
    assert (row["name"], [row["longest_wait"]]) == ("owner@test.example", pytest.approx(waits, abs=0.5))
    cast.owner.act("resume", paused)
    workers.until(paused, "running")
    workers.until(gang, "running")
    call_command("makemigrations", "--check", "--dry-run", verbosity=0)
