"""Run, Checkpoint and Part move from experiments to workloads. Their tables stay as they are."""

import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("experiments", "0002_expiry_and_restores"),
        ("workloads", "0010_runs_belong_to_workloads"),
    ]

    operations = [
        migrations.SeparateDatabaseAndState(
            state_operations=[
                migrations.RemoveField(
                    model_name="part",
                    name="checkpoint",
                ),
                migrations.AlterField(
                    model_name="version",
                    name="checkpoint",
                    field=models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="versions",
                        to="workloads.checkpoint",
                    ),
                ),
                migrations.RemoveField(
                    model_name="part",
                    name="run",
                ),
                migrations.RemoveField(
                    model_name="run",
                    name="source",
                ),
                migrations.RemoveField(
                    model_name="run",
                    name="workload",
                ),
                migrations.AlterField(
                    model_name="series",
                    name="run",
                    field=models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="series", to="workloads.run"
                    ),
                ),
                migrations.AlterField(
                    model_name="label",
                    name="run",
                    field=models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="labels", to="workloads.run"
                    ),
                ),
                migrations.AlterField(
                    model_name="version",
                    name="run",
                    field=models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="versions", to="workloads.run"
                    ),
                ),
                migrations.AlterField(
                    model_name="loggedmodel",
                    name="run",
                    field=models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="logged_models", to="workloads.run"
                    ),
                ),
                migrations.AlterField(
                    model_name="experiment",
                    name="start",
                    field=models.ManyToManyField(related_name="starts", to="workloads.checkpoint"),
                ),
                migrations.DeleteModel(
                    name="Checkpoint",
                ),
                migrations.DeleteModel(
                    name="Part",
                ),
                migrations.DeleteModel(
                    name="Run",
                ),
            ]
        )
    ]
