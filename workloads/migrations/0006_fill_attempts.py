from typing import Any

from django.db import DatabaseError, migrations, transaction
from django.db.models import Max, OuterRef, Subquery

QUEUEING = "submitted", "approved", "requeued", "resumed"


def fill_attempts(apps: Any, schema_editor: Any) -> None:
    attempt, workload, event = (apps.get_model("workloads", name) for name in ("Attempt", "Workload", "Event"))
    own = workload.objects.filter(pk=OuterRef("workload"))
    attempt.objects.update(project=Subquery(own.values("project")), requester=Subquery(own.values("requester")))
    before = event.objects.filter(workload=OuterRef("workload"), kind__in=QUEUEING, at__lte=OuterRef("admitted_at"))
    queued_at = Subquery(before.values("workload").annotate(last=Max("at")).values("last"))
    rows = attempt.objects.annotate(queued_at=queued_at).order_by("pk").values_list("pk", "admitted_at", "queued_at")
    last = 0
    while batch := list(rows.filter(pk__gt=last)[:500]):
        waits = [attempt(pk=pk, waited=(at - (since or at)).total_seconds()) for pk, at, since in batch]
        attempt.objects.bulk_update(waits, ["waited"])
        last = batch[-1][0]


def index_texts(apps: Any, schema_editor: Any) -> None:
    """A search works without these, and reads every row then."""
    if schema_editor.connection.vendor != "postgresql":
        return
    try:
        with transaction.atomic():
            schema_editor.execute("CREATE EXTENSION IF NOT EXISTS pg_trgm")
            for table, column in ("workloads_workload", "name"), ("tenants_auditentry", "target"):
                index = f"{table}_by_text ON {table} USING gin (upper({column}) gin_trgm_ops)"
                schema_editor.execute(f"CREATE INDEX IF NOT EXISTS {index}")
    except DatabaseError:
        pass


class Migration(migrations.Migration):
    dependencies = [("workloads", "0005_usage_and_activity")]

    operations = [
        migrations.RunPython(index_texts, migrations.RunPython.noop),
        migrations.RunPython(fill_attempts, migrations.RunPython.noop),
    ]
