"""Whether the watcher and the sweep get on, by what they leave in the database."""

from collections.abc import Iterator
from datetime import timedelta

from django.db import connection
from django.utils import timezone

from core.tasks.runner import SWEEP
from portal.doctor.findings import Finding, failure, ok
from quotas.models import Cluster
from turnwell.quantities import format_count
from workloads.models import Attempt, DataSource

OVERDUE = timedelta(seconds=60)


def check_watcher() -> Iterator[Finding]:
    for cluster in Cluster.objects.order_by("pk"):
        if cluster.error:
            yield failure(
                f"The watcher's last word on cluster {cluster.name} is that it cannot be used: {cluster.error}.",
                "Mend that in the watcher's own pod and account. If the cluster is well, start `turnwell watch`.",
            )
        elif cluster.trouble:
            yield failure(cluster.trouble, "Start `turnwell watch`. Without it nothing starts.")
        else:
            yield ok(f"It has heard from cluster {cluster.name} at {cluster.seen_at:%H:%M:%S} UTC.")


def check_sweep() -> Iterator[Finding]:
    if not _has_a_leader(SWEEP):
        yield failure(
            "No process runs it.", "Start `turnwell sweep`. Without it no deadline is kept, and nothing is sent."
        )
        return
    due = timezone.now() - OVERDUE
    if late := Attempt.objects.filter(check_at__lt=due).count() + DataSource.objects.filter(check_at__lt=due).count():
        detail = f"It is over a minute late with {format_count(late, 'check')} on attempts and volumes."
        yield failure(detail, "The log of `turnwell sweep` says what holds it up.")
    else:
        yield ok("A process runs it, and no attempt or volume is overdue for its check.")


def _has_a_leader(name: str) -> bool:
    """By the lock of tenants.lifeline, which a process that freezes loses. It is looked at, never taken."""
    held = (
        "SELECT FROM pg_locks JOIN pg_database ON database = pg_database.oid "
        "WHERE datname = current_database() AND locktype = 'advisory' AND granted "
        "AND (classid::bigint << 32 | objid::bigint) = hashtextextended('lead:' || %s, 0)"
    )
    with connection.cursor() as cursor:
        cursor.execute(f"SELECT EXISTS ({held})", [name])
        return cursor.fetchone()[0]
