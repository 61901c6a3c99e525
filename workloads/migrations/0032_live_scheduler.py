"""Stores queue positions in pages, and what turns need. The next scheduling cycle records the positions again."""

import django.db.models.deletion
import django.utils.timezone
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("quotas", "0013_live_scheduler"),
        ("workloads", "0031_progress_and_guarantees"),
    ]

    operations = [
        migrations.CreateModel(
            name="LastStart",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("project_id", models.BigIntegerField()),
                ("person_id", models.BigIntegerField()),
                ("at", models.FloatField()),
            ],
        ),
        migrations.CreateModel(
            name="QueuePage",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("first_id", models.BigIntegerField()),
                ("last_id", models.BigIntegerField()),
                ("queue_length", models.PositiveIntegerField()),
                ("positions", models.JSONField()),
            ],
        ),
        migrations.RemoveField(
            model_name="queuestatus",
            name="estimates",
        ),
        migrations.RemoveField(
            model_name="queuestatus",
            name="order",
        ),
        migrations.AddField(
            model_name="queueentry",
            name="hold_granted_at",
            field=models.FloatField(default=None, null=True),
        ),
        migrations.AddField(
            model_name="queuestatus",
            name="at",
            field=models.DateTimeField(default=django.utils.timezone.now),
        ),
        migrations.AddField(
            model_name="queuestatus",
            name="totals",
            field=models.JSONField(default=list),
        ),
        migrations.AddField(
            model_name="queuestatus",
            name="version",
            field=models.BigIntegerField(default=0),
        ),
        migrations.AddIndex(
            model_name="queueentry",
            index=models.Index(
                condition=models.Q(("reservation_kind", ""), _negated=True),
                fields=["pool"],
                name="entries_with_reservations",
            ),
        ),
        migrations.AddIndex(
            model_name="queueentry",
            index=models.Index(
                condition=models.Q(("guaranteed_since__isnull", False)),
                fields=["pool"],
                name="entries_within_guarantees",
            ),
        ),
        migrations.AddField(
            model_name="laststart",
            name="pool",
            field=models.ForeignKey(
                db_index=False, on_delete=django.db.models.deletion.CASCADE, related_name="+", to="quotas.pool"
            ),
        ),
        migrations.AddField(
            model_name="queuepage",
            name="pool",
            field=models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, related_name="+", to="quotas.pool"),
        ),
        migrations.AddConstraint(
            model_name="laststart",
            constraint=models.UniqueConstraint(fields=("pool", "project_id", "person_id"), name="last_start_is_unique"),
        ),
    ]
