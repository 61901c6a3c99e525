from typing import Any

from django.db import migrations, models


def mark_raised_requests(apps: Any, schema_editor: Any) -> None:
    """A waiting change that may have been raised is taken to be, which only asks its approver for the revision."""
    workloads = apps.get_model("workloads", "Workload").objects
    workloads.filter(state="awaiting_approval", changed_by__isnull=False).update(is_raised=True)
    workloads.filter(pending_change__isnull=False, revision__gt=2).update(is_raised=True)


class Migration(migrations.Migration):
    dependencies = [
        ("workloads", "0016_origins_of_credentials"),
    ]

    operations = [
        migrations.AddField(
            model_name="workload",
            name="is_raised",
            field=models.BooleanField(db_default=False, default=False),
        ),
        migrations.AddField(
            model_name="workload",
            name="pins",
            field=models.JSONField(db_default={}, default=dict),
        ),
        migrations.AddField(
            model_name="workload",
            name="withdrawn_change",
            field=models.JSONField(default=None, null=True),
        ),
        migrations.RunPython(mark_raised_requests, migrations.RunPython.noop),
    ]
