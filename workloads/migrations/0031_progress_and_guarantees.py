"""Adds what is recorded of preemptions without progress, and of guarantees that are not kept."""

import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("quotas", "0012_rename_fields"),
        ("tenants", "0011_rename_models"),
        ("workloads", "0030_moves_and_guaranteed_waits"),
    ]

    operations = [
        migrations.CreateModel(
            name="GuaranteeCheck",
            fields=[
                (
                    "pool",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="+",
                        serialize=False,
                        to="quotas.pool",
                    ),
                ),
                ("newest_since", models.DateTimeField()),
            ],
        ),
        migrations.CreateModel(
            name="GuaranteedWaitTotals",
            fields=[
                (
                    "pool",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="+",
                        serialize=False,
                        to="quotas.pool",
                    ),
                ),
                ("at", models.DateTimeField()),
                ("last_attempt_id", models.BigIntegerField()),
                ("totals", models.JSONField()),
            ],
        ),
        migrations.AddField(
            model_name="workload",
            name="no_progress",
            field=models.JSONField(default=None, null=True),
        ),
        migrations.AddField(
            model_name="workload",
            name="unsaved_preemptions",
            field=models.PositiveIntegerField(db_default=0, default=0),
        ),
        migrations.CreateModel(
            name="UnkeptGuarantee",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("since", models.DateTimeField()),
                ("cause", models.CharField(max_length=32)),
                ("explanation", models.TextField()),
                (
                    "pool",
                    models.ForeignKey(
                        db_index=False, on_delete=django.db.models.deletion.CASCADE, related_name="+", to="quotas.pool"
                    ),
                ),
                (
                    "project",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="+", to="tenants.scope"
                    ),
                ),
            ],
            options={
                "constraints": [models.UniqueConstraint(fields=("pool", "project"), name="unkept_guarantee_is_unique")],
            },
        ),
    ]
