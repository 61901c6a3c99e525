"""Submissions' idempotency keys move to the table that keeps those of all other requests."""

import json
from typing import Any

from django.db import migrations

from core.crypto import encrypt

BATCH = 500


def copy_submissions(apps: Any, schema_editor: Any) -> None:
    if schema_editor.connection.vendor == "postgresql":  # so that no key is added between the copy and the drop
        schema_editor.execute("LOCK TABLE workloads_submission IN ACCESS EXCLUSIVE MODE")
    submissions = apps.get_model("workloads", "Submission").objects.order_by("pk")
    workloads = apps.get_model("workloads", "Workload").objects.order_by("pk")
    record = apps.get_model("portal", "IdempotencyRecord")
    last = 0
    while batch := list(submissions.filter(pk__gt=last)[:BATCH]):
        records = []
        for submission in batch:
            # An experiment's submission names its first trial, and a repeat of it shows the experiment.
            made = workloads.filter(pk__in=submission.workload_ids).values_list("key", "group")
            keys = [experiment_key or key for key, experiment_key in made]
            same = {field: getattr(submission, field) for field in ("account_id", "key", "digest", "created_at")}
            records.append(record(**same, status=201, headers={}, body_sealed=encrypt(json.dumps(keys))))
        record.objects.bulk_create(records, ignore_conflicts=True)
        last = batch[-1].pk
    schema_editor.connection.check_constraints()


class Migration(migrations.Migration):
    dependencies = [("portal", "0002_rename_models"), ("workloads", "0026_fill_relations")]

    operations = [
        migrations.RunPython(copy_submissions, migrations.RunPython.noop),
        migrations.DeleteModel("Submission"),
    ]
