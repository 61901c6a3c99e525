from typing import Any

from django.db import migrations, models


def mark_stopped_trials(apps: Any, schema_editor: Any) -> None:
    trials = apps.get_model("experiments", "Trial").objects
    trials.filter(outcome="", workload__ending_reason__startswith="Stopped by the search").update(is_stopped=True)


class Migration(migrations.Migration):
    dependencies = [
        ("workloads", "0015_describe_stored_checkpoints"),
        ("experiments", "0005_origins_of_versions"),
    ]

    operations = [
        migrations.AddField(
            model_name="trial",
            name="is_stopped",
            field=models.BooleanField(db_default=False, default=False),
        ),
        migrations.RunPython(mark_stopped_trials, migrations.RunPython.noop),
    ]
