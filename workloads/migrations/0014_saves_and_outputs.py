# Attempt.fell_back has no default in the database. So a worker of the last release, which may still run during an
# upgrade, can start no attempt: its pods would send their checkpoints to routes that are gone.

import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("workloads", "0013_what_requests_left_open"),
    ]

    operations = [
        migrations.AddField(
            model_name="attempt",
            name="fell_back",
            field=models.BooleanField(default=False),
        ),
        migrations.AddField(
            model_name="checkpoint",
            name="generation",
            field=models.PositiveIntegerField(db_default=0, default=0),
        ),
        migrations.AddField(
            model_name="checkpoint",
            name="held_back",
            field=models.TextField(blank=True, db_default="", default=""),
        ),
        migrations.AddField(
            model_name="checkpoint",
            name="links_to",
            field=models.JSONField(default=list),
        ),
        migrations.AddField(
            model_name="checkpoint",
            name="replaced_in",
            field=models.PositiveIntegerField(default=None, null=True),
        ),
        migrations.AddField(
            model_name="checkpoint",
            name="writers",
            field=models.JSONField(default=list),
        ),
        migrations.AddField(
            model_name="part",
            name="held_back",
            field=models.TextField(blank=True, db_default="", default=""),
        ),
        migrations.AddField(
            model_name="part",
            name="is_complete",
            field=models.BooleanField(db_default=False, default=False),
        ),
        migrations.AddField(
            model_name="part",
            name="is_rewrite",
            field=models.BooleanField(db_default=False, default=False),
        ),
        migrations.AddField(
            model_name="part",
            name="is_saved_at_stop",
            field=models.BooleanField(db_default=False, default=False),
        ),
        migrations.AddField(
            model_name="part",
            name="kind",
            field=models.CharField(db_default="checkpoints", default="checkpoints", max_length=12),
        ),
        migrations.AddField(
            model_name="part",
            name="looked_at",
            field=models.BigIntegerField(db_default=0, default=0),
        ),
        migrations.AddField(
            model_name="part",
            name="object_paths",
            field=models.JSONField(default=None, null=True),
        ),
        migrations.AddField(
            model_name="part",
            name="saves",
            field=models.PositiveIntegerField(db_default=0, default=0),
        ),
        migrations.AddField(
            model_name="part",
            name="state",
            field=models.CharField(
                blank=True,
                choices=[("pending", "Pending"), ("current", "Current")],
                db_default="",
                default="",
                max_length=8,
            ),
        ),
        migrations.AddField(
            model_name="part",
            name="written_at",
            field=models.BigIntegerField(db_default=0, default=0),
        ),
        migrations.AddField(
            model_name="run",
            name="folder",
            field=models.CharField(default="", max_length=100),
            preserve_default=False,
        ),
        migrations.AddField(
            model_name="run",
            name="generation",
            field=models.PositiveIntegerField(db_default=0, default=0),
        ),
        migrations.AddField(
            model_name="workload",
            name="commits",
            field=models.JSONField(db_default={}, default=dict),
        ),
        migrations.AddField(
            model_name="workload",
            name="storage_problem",
            field=models.TextField(blank=True, db_default="", default=""),
        ),
        migrations.AlterField(
            model_name="attempt",
            name="outcome",
            field=models.CharField(
                blank=True,
                choices=[
                    ("succeeded", "Succeeded"),
                    ("failed", "Failed"),
                    ("out_of_memory", "Out Of Memory"),
                    ("start_failed", "Start Failed"),
                    ("timed_out", "Timed Out"),
                    ("cancelled", "Cancelled"),
                    ("revoked", "Revoked"),
                    ("deleted", "Deleted"),
                    ("node_lost", "Node Lost"),
                    ("evicted", "Evicted"),
                    ("misplaced", "Misplaced"),
                    ("preempted", "Preempted"),
                    ("paused", "Paused"),
                    ("no_node", "No Node"),
                    ("over_budget", "Over Budget"),
                    ("drained", "Drained"),
                    ("hung", "Hung"),
                    ("unstored", "Unstored"),
                    ("code_changed", "Code Changed"),
                    ("unrecorded", "Unrecorded"),
                ],
                max_length=16,
            ),
        ),
        migrations.CreateModel(
            name="AgentStatus",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("worker", models.PositiveIntegerField()),
                ("problem", models.TextField(blank=True)),
                ("is_running", models.BooleanField(default=True)),
                ("settled_at", models.BigIntegerField(default=0)),
                ("deleted_names", models.JSONField(default=list)),
                (
                    "attempt",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="agents",
                        to="workloads.attempt",
                    ),
                ),
            ],
            options={
                "constraints": [models.UniqueConstraint(fields=("attempt", "worker"), name="agent_status_is_unique")],
            },
        ),
        migrations.CreateModel(
            name="StoredObject",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("path", models.CharField(max_length=600)),
                ("size", models.PositiveBigIntegerField()),
                ("attempt", models.PositiveIntegerField()),
                ("worker", models.PositiveIntegerField()),
                ("kind", models.CharField(max_length=12)),
                ("upload_id", models.TextField(blank=True)),
                ("is_closed", models.BooleanField(default=False)),
                (
                    "run",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="stored_objects",
                        to="workloads.run",
                    ),
                ),
            ],
            options={
                "constraints": [models.UniqueConstraint(fields=("run", "path"), name="stored_object_is_unique")],
            },
        ),
    ]
