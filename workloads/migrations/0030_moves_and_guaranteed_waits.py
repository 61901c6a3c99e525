"""Adds what is recorded of moved workloads, and of waits within a guarantee."""

from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("workloads", "0029_suspect_checkpoints"),
    ]

    operations = [
        migrations.AddField(
            model_name="attempt",
            name="guaranteed_wait",
            field=models.FloatField(default=None, null=True),
        ),
        migrations.AddField(
            model_name="attempt",
            name="moves_to",
            field=models.JSONField(default=None, null=True),
        ),
        migrations.AddField(
            model_name="queueentry",
            name="guaranteed_since",
            field=models.DateTimeField(default=None, null=True),
        ),
        migrations.AddField(
            model_name="workload",
            name="moves",
            field=models.PositiveIntegerField(db_default=0, default=0),
        ),
    ]
