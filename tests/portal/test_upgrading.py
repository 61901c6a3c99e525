import pytest
from django.core.management import call_command
from django.db import connection
from django.db.migrations.executor import MigrationExecutor

pytestmark = pytest.mark.slow


def test_work_that_was_stored_by_the_first_release_carries_on(cast, workers):
    paused, gang = cast.owner.submit(kind="workspace"), cast.owner.submit(2, workers=2)
    cast.owner.act("pause", paused)
    workers.until(gang, "running")
    before = cast.admin.get("workloads/")
    MigrationExecutor(connection).migrate([(app, "0001_initial") for app in ("workloads", "quotas", "tenants")])
    call_command("migrate", verbosity=0)
    assert cast.admin.get("workloads/") == before
    cast.owner.act("resume", paused)
    workers.until(paused, "running")
    workers.until(gang, "running")
    call_command("makemigrations", "--check", "--dry-run", verbosity=0)
