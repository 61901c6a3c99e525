"""Checks that the watcher and the sweep are making progress, by what they leave in the database."""

from collections.abc import Iterator
from datetime import timedelta

from django.db import connection
from django.utils import timezone

from core.tasks.runner import SWEEP
from portal.doctor.findings import Finding, failure, ok
from quotas.models import Cluster
from turnwell.quantities import format_count
from workloads.models import Attempt, DataSource


def check_watcher() -> Iterator[Finding]:
    for cluster in Cluster.objects.order_by("pk"):
        if cluster.error:
            yield failure(
                f"The watcher last reported that cluster {cluster.name} cannot be used: {cluster.error}.",
                "Mend that in the watcher's own pod and account. If the cluster is well, start `turnwell watch`.",
            )
        elif cluster.unavailable_reason:
            yield failure(cluster.unavailable_reason, "Start `turnwell watch`. Without it nothing starts.")
        else:
            yield ok(f"It has heard from cluster {cluster.name} at {cluster.seen_at:%H:%M:%S} UTC.")


def check_sweep() -> Iterator[Finding]:
    if not _has_leader(SWEEP):
        fix = "Start `turnwell sweep`. Without it no deadline is kept, and nothing is sent."
        yield failure("No process runs it.", fix)
        return
    cutoff = timezone.now() - timedelta(minutes=1)
    overdue = sum(model.objects.filter(check_at__lt=cutoff).count() for model in (Attempt, DataSource))
    if overdue:
        detail = f"It is over a minute late with {format_count(overdue, 'check')} on attempts and volumes."
        yield failure(detail, "The log of `turnwell sweep` says what holds it up.")
    else:
        yield ok("A process runs it, and no attempt or volume is overdue for its check.")


def _has_leader(name: str) -> bool:
    """Looks for `LeaderElector`'s advisory lock, without taking it. A frozen process loses that lock."""
    granted_lock = (
        "SELECT FROM pg_locks JOIN pg_database ON database = pg_database.oid "
        "WHERE datname = current_database() AND locktype = 'advisory' AND granted "
        "AND (classid::bigint << 32 | objid::bigint) = hashtextextended('lead:' || %s, 0)"
    )
    with connection.cursor() as cursor:
        cursor.execute(f"SELECT EXISTS ({granted_lock})", [name])
        return cursor.fetchone()[0]
