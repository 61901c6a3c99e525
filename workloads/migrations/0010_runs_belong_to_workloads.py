"""Run, Checkpoint and Part move from experiments to workloads. Their tables stay as they are."""

import django.db.models.deletion
import django.utils.timezone
from django.db import migrations, models

import tenants.models.installation


class Migration(migrations.Migration):
    dependencies = [
        ("experiments", "0002_expiry_and_restores"),
        ("workloads", "0009_scripts_outputs_and_resuming"),
    ]

    operations = [
        migrations.SeparateDatabaseAndState(
            state_operations=[
                migrations.CreateModel(
                    name="Checkpoint",
                    fields=[
                        (
                            "id",
                            models.BigAutoField(
                                auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                            ),
                        ),
                        (
                            "key",
                            models.CharField(
                                default=tenants.models.installation.random_key, max_length=16, unique=True
                            ),
                        ),
                        ("name", models.CharField(max_length=255)),
                        ("attempt", models.PositiveIntegerField()),
                        ("is_complete", models.BooleanField(default=False)),
                        ("is_present", models.BooleanField(default=True)),
                        ("is_discarded", models.BooleanField(default=False)),
                        ("size", models.PositiveBigIntegerField(default=0)),
                        ("written_at", models.DateTimeField()),
                        ("step", models.BigIntegerField(null=True)),
                        ("metric", models.FloatField(null=True)),
                        ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                    ],
                    options={
                        "db_table": "experiments_checkpoint",
                    },
                ),
                migrations.CreateModel(
                    name="Run",
                    fields=[
                        (
                            "id",
                            models.BigAutoField(
                                auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                            ),
                        ),
                        (
                            "key",
                            models.CharField(
                                default=tenants.models.installation.random_key, max_length=16, unique=True
                            ),
                        ),
                        ("name", models.CharField(max_length=250)),
                        (
                            "place",
                            models.CharField(
                                choices=[("folder", "Folder"), ("bucket", "Bucket"), ("source", "Source")], max_length=8
                            ),
                        ),
                        ("status", models.CharField(default="RUNNING", max_length=10)),
                        ("ended_at", models.DateTimeField(null=True)),
                        ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                        ("check_at", models.DateTimeField(db_index=True, null=True)),
                        (
                            "source",
                            models.ForeignKey(
                                null=True,
                                on_delete=django.db.models.deletion.SET_NULL,
                                related_name="+",
                                to="workloads.datasource",
                            ),
                        ),
                        (
                            "workload",
                            models.ForeignKey(
                                on_delete=django.db.models.deletion.PROTECT,
                                related_name="runs",
                                to="workloads.workload",
                            ),
                        ),
                    ],
                    options={
                        "db_table": "experiments_run",
                    },
                ),
                migrations.CreateModel(
                    name="Part",
                    fields=[
                        (
                            "id",
                            models.BigAutoField(
                                auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                            ),
                        ),
                        (
                            "key",
                            models.CharField(
                                default=tenants.models.installation.random_key, max_length=16, unique=True
                            ),
                        ),
                        ("name", models.CharField(max_length=255)),
                        ("attempt", models.PositiveIntegerField()),
                        ("worker", models.PositiveIntegerField()),
                        ("files", models.JSONField()),
                        ("is_arriving", models.BooleanField(default=True)),
                        (
                            "checkpoint",
                            models.ForeignKey(
                                null=True,
                                on_delete=django.db.models.deletion.SET_NULL,
                                related_name="parts",
                                to="workloads.checkpoint",
                            ),
                        ),
                        (
                            "run",
                            models.ForeignKey(
                                on_delete=django.db.models.deletion.PROTECT, related_name="parts", to="workloads.run"
                            ),
                        ),
                    ],
                    options={
                        "db_table": "experiments_part",
                    },
                ),
                migrations.AddField(
                    model_name="checkpoint",
                    name="heirs",
                    field=models.ManyToManyField(related_name="inherited", to="workloads.run"),
                ),
                migrations.AddField(
                    model_name="checkpoint",
                    name="run",
                    field=models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="checkpoints", to="workloads.run"
                    ),
                ),
            ]
        )
    ]
