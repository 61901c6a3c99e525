import django.db.models.deletion
import django.db.models.functions.text
import django.utils.timezone
from django.conf import settings
from django.db import migrations, models

import tenants.models.installation
import tenants.models.quantities
import workloads.models.catalog


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("quotas", "0001_initial"),
        ("tenants", "0001_initial"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="Lineup",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("order", models.JSONField(default=list)),
                ("estimates", models.JSONField(default=dict)),
                (
                    "pool",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE, related_name="+", to="quotas.pool"
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Workload",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("key", models.CharField(default=tenants.models.installation.random_key, max_length=16, unique=True)),
                ("name", models.CharField(max_length=200)),
                (
                    "kind",
                    models.CharField(choices=[("training", "Training"), ("workspace", "Workspace")], max_length=16),
                ),
                ("pool_ids", models.JSONField()),
                ("environment", models.CharField(blank=True, max_length=63)),
                ("preset", models.CharField(blank=True, max_length=63)),
                ("image", models.CharField(blank=True, max_length=512)),
                ("command", models.JSONField(default=list)),
                ("args", models.JSONField(default=list)),
                ("env", models.JSONField(default=dict)),
                ("working_dir", models.CharField(blank=True, max_length=1024)),
                ("port", models.PositiveIntegerField(null=True)),
                ("gpus", models.PositiveIntegerField()),
                ("cpu", tenants.models.quantities.CpuField(null=True)),
                ("memory", tenants.models.quantities.MemoryField(null=True)),
                ("workers", models.PositiveIntegerField(default=1)),
                (
                    "priority",
                    models.CharField(
                        choices=[("low", "Low"), ("normal", "Normal"), ("high", "High")], default="normal", max_length=8
                    ),
                ),
                ("preemptible", models.BooleanField(default=True)),
                ("time_limit", tenants.models.quantities.SecondsField(null=True)),
                ("max_restarts", models.PositiveIntegerField(default=0)),
                ("grace_period", tenants.models.quantities.SecondsField(null=True)),
                ("counted_gpus", models.PositiveIntegerField(default=0)),
                ("approval_path", models.TextField(blank=True)),
                ("approval_reason", models.TextField(blank=True)),
                ("approval_expires_at", models.DateTimeField(null=True)),
                ("revision", models.PositiveIntegerField(default=1)),
                ("pending_change", models.JSONField(default=None, null=True)),
                ("decided_at", models.DateTimeField(null=True)),
                ("decision_comment", models.TextField(blank=True)),
                (
                    "state",
                    models.CharField(
                        choices=[
                            ("awaiting_approval", "Awaiting Approval"),
                            ("rejected", "Rejected"),
                            ("queued", "Queued"),
                            ("starting", "Starting"),
                            ("running", "Running"),
                            ("stopping", "Stopping"),
                            ("paused", "Paused"),
                            ("succeeded", "Succeeded"),
                            ("failed", "Failed"),
                            ("cancelled", "Cancelled"),
                        ],
                        default="",
                        max_length=20,
                    ),
                ),
                ("reason", models.TextField()),
                ("ending", models.CharField(blank=True, max_length=20)),
                ("ending_reason", models.TextField(blank=True)),
                ("preemptions", models.PositiveIntegerField(default=0)),
                ("ran_for", models.FloatField(default=0)),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("ended_at", models.DateTimeField(null=True)),
                ("deleted_at", models.DateTimeField(null=True)),
                (
                    "approval_scope",
                    models.ForeignKey(
                        null=True, on_delete=django.db.models.deletion.PROTECT, related_name="+", to="tenants.scope"
                    ),
                ),
                (
                    "changed_by",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                ("changers", models.ManyToManyField(related_name="+", to=settings.AUTH_USER_MODEL)),
                (
                    "decided_by",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                (
                    "pool",
                    models.ForeignKey(on_delete=django.db.models.deletion.PROTECT, related_name="+", to="quotas.pool"),
                ),
                (
                    "project",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="workloads", to="tenants.scope"
                    ),
                ),
                (
                    "requester",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="workloads",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                (
                    "retry_of",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="retries",
                        to="workloads.workload",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="QueueEntry",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("position", models.PositiveSmallIntegerField()),
                ("is_open", models.BooleanField()),
                ("leads", models.BooleanField(default=True)),
                ("since", models.DateTimeField(default=django.utils.timezone.now)),
                ("kept_as", models.CharField(blank=True, choices=[("claim", "Claim"), ("hold", "Hold")], max_length=8)),
                ("nodes", models.JSONField(default=list)),
                ("loans", models.JSONField(default=list)),
                (
                    "pool",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="queue", to="quotas.pool"
                    ),
                ),
                (
                    "workload",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="+", to="workloads.workload"
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Event",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("at", models.DateTimeField(default=django.utils.timezone.now)),
                ("kind", models.CharField(max_length=20)),
                ("message", models.TextField()),
                ("actor", models.CharField(blank=True, max_length=254)),
                (
                    "workload",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="events", to="workloads.workload"
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Attempt",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("number", models.PositiveIntegerField()),
                ("key", models.CharField(max_length=32, unique=True)),
                ("namespace", models.CharField(max_length=63)),
                ("nodes", models.JSONField()),
                ("gpus", models.PositiveIntegerField()),
                ("cpu", models.PositiveIntegerField()),
                ("memory", models.PositiveBigIntegerField()),
                ("charge", models.PositiveIntegerField()),
                ("charges_gpus", models.BooleanField(default=True)),
                ("gpu_seconds", models.FloatField(default=0)),
                ("grace_period", models.PositiveIntegerField(default=30)),
                ("is_lent", models.BooleanField(default=False)),
                ("adds_nodes", models.BooleanField(default=False)),
                ("admitted_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("launched_at", models.DateTimeField(null=True)),
                ("started_at", models.DateTimeField(null=True)),
                ("troubled_since", models.DateTimeField(null=True)),
                ("lost_since", models.DateTimeField(null=True)),
                (
                    "outcome",
                    models.CharField(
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
                        ],
                        max_length=16,
                    ),
                ),
                ("reason", models.TextField(blank=True)),
                ("exit_code", models.IntegerField(null=True)),
                ("decided_at", models.DateTimeField(null=True)),
                ("was_signalled", models.BooleanField(default=False)),
                ("ended_at", models.DateTimeField(null=True)),
                ("abandoned_nodes", models.JSONField(default=list)),
                ("check_at", models.DateTimeField(null=True)),
                (
                    "cluster",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="attempts", to="quotas.cluster"
                    ),
                ),
                (
                    "pool",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="attempts", to="quotas.pool"
                    ),
                ),
                (
                    "workload",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="attempts", to="workloads.workload"
                    ),
                ),
            ],
            options={
                "ordering": ["number"],
            },
        ),
        migrations.CreateModel(
            name="Environment",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.CharField(max_length=63)),
                ("title", models.CharField(blank=True, default="", max_length=200)),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("image", models.CharField(blank=True, default="", max_length=512)),
                ("command", models.JSONField(default=list)),
                ("env", models.JSONField(default=dict)),
                ("working_dir", models.CharField(blank=True, default="", max_length=1024)),
                ("port", models.PositiveIntegerField(default=None, null=True)),
                ("use", models.JSONField(default=workloads.models.catalog.every_use)),
                (
                    "scope",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="environments", to="tenants.scope"
                    ),
                ),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(
                        django.db.models.functions.text.Lower("name"), name="environment_name_is_unique"
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="Log",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("worker", models.PositiveIntegerField()),
                ("size", models.PositiveBigIntegerField(default=0)),
                ("tail", models.BinaryField(default=b"")),
                ("cursor", models.CharField(blank=True, max_length=100)),
                ("is_complete", models.BooleanField(default=False)),
                (
                    "attempt",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="logs", to="workloads.attempt"
                    ),
                ),
            ],
            options={
                "constraints": [models.UniqueConstraint(fields=("attempt", "worker"), name="log_is_unique")],
            },
        ),
        migrations.CreateModel(
            name="Preset",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.CharField(max_length=63)),
                ("title", models.CharField(blank=True, default="", max_length=200)),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("gpus", models.PositiveIntegerField(default=0)),
                ("cpu", tenants.models.quantities.CpuField(default=None, null=True)),
                ("memory", tenants.models.quantities.MemoryField(default=None, null=True)),
                (
                    "scope",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="presets", to="tenants.scope"
                    ),
                ),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(django.db.models.functions.text.Lower("name"), name="preset_name_is_unique")
                ],
            },
        ),
        migrations.CreateModel(
            name="Submission",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("key", models.CharField(max_length=255)),
                ("digest", models.CharField(max_length=64)),
                ("workload_ids", models.JSONField()),
                ("created_at", models.DateTimeField(db_index=True, default=django.utils.timezone.now)),
                (
                    "account",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="+", to=settings.AUTH_USER_MODEL
                    ),
                ),
            ],
            options={
                "constraints": [models.UniqueConstraint(fields=("account", "key"), name="submission_key_is_unique")],
            },
        ),
        migrations.AddIndex(
            model_name="workload",
            index=models.Index(fields=["state", "-id"], name="workloads_by_state"),
        ),
        migrations.AddIndex(
            model_name="workload",
            index=models.Index(fields=["project", "-id"], name="workloads_by_project"),
        ),
        migrations.AddIndex(
            model_name="workload",
            index=models.Index(
                condition=models.Q(("pending_change__isnull", False)), fields=["id"], name="workloads_with_a_change"
            ),
        ),
        migrations.AddIndex(
            model_name="attempt",
            index=models.Index(
                condition=models.Q(("check_at__isnull", False)), fields=["check_at"], name="attempts_to_check"
            ),
        ),
        migrations.AddIndex(
            model_name="attempt",
            index=models.Index(fields=["pool", "ended_at"], name="attempts_by_end"),
        ),
        migrations.AddConstraint(
            model_name="attempt",
            constraint=models.UniqueConstraint(fields=("workload", "number"), name="attempt_number_is_unique"),
        ),
        migrations.AddConstraint(
            model_name="attempt",
            constraint=models.UniqueConstraint(
                condition=models.Q(("ended_at", None)), fields=("workload",), name="one_live_attempt"
            ),
        ),
    ]
