from typing import Any

from django.db import migrations, models


def count_failures(apps: Any, schema_editor: Any) -> None:
    """Experiments that have ended are never looked at again, so their failures are counted here."""
    experiments = apps.get_model("experiments", "Experiment").objects
    trials = apps.get_model("experiments", "Trial").objects
    for key in list(experiments.filter(deleted_at=None).values_list("pk", flat=True)):
        failed = trials.filter(experiment=key, outcome="failed")
        without_result = trials.filter(experiment=key, outcome__in=["completed", "stopped"], metric=None)
        first = failed.order_by("workload__ended_at").values_list("number", "workload__reason").first()
        experiments.filter(pk=key).update(
            failed_trials=failed.count(),
            trials_without_result=without_result.count(),
            first_error=f"Trial {first[0]}: {first[1]}" if first else "",
        )


class Migration(migrations.Migration):
    dependencies = [
        ("experiments", "0003_runs_belong_to_workloads"),
    ]

    operations = [
        migrations.AddField(
            model_name="experiment",
            name="failed_trials",
            field=models.PositiveIntegerField(default=0),
        ),
        migrations.AddField(
            model_name="experiment",
            name="first_error",
            field=models.TextField(blank=True, default=""),
        ),
        migrations.AddField(
            model_name="experiment",
            name="restarted_trials",
            field=models.PositiveIntegerField(default=0),
        ),
        migrations.AddField(
            model_name="experiment",
            name="trials_without_result",
            field=models.PositiveIntegerField(default=0),
        ),
        migrations.RunPython(count_failures, migrations.RunPython.noop),
    ]
