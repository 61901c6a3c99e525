import django.db.models.deletion
import django.db.models.functions.text
import django.utils.timezone
from django.conf import settings
from django.db import migrations, models

import tenants.models.quantities


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("tenants", "0001_initial"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="Cluster",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.CharField(max_length=63)),
                ("title", models.CharField(blank=True, default="", max_length=200)),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("context", models.CharField(blank=True, default="", max_length=253)),
                ("seen_at", models.DateTimeField(null=True)),
                ("error", models.TextField(blank=True, default="")),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(
                        django.db.models.functions.text.Lower("name"), name="cluster_name_is_unique"
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="Pool",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.CharField(max_length=63)),
                ("title", models.CharField(blank=True, default="", max_length=200)),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("selector", models.JSONField(default=dict)),
                ("gpu_resource", models.CharField(default="nvidia.com/gpu", max_length=317)),
                ("tolerations", models.JSONField(default=list)),
                ("node_count", models.PositiveIntegerField(default=None, null=True)),
                ("node_gpus", models.PositiveIntegerField(default=None, null=True)),
                ("node_cpu", tenants.models.quantities.CpuField(default=None, null=True)),
                ("node_memory", tenants.models.quantities.MemoryField(default=None, null=True)),
                ("uncharged_cpu", tenants.models.quantities.CpuField(default=None, null=True)),
                ("uncharged_memory", tenants.models.quantities.MemoryField(default=None, null=True)),
                ("start_timeout", tenants.models.quantities.SecondsField(default=120)),
                ("pull_timeout", tenants.models.quantities.SecondsField(default=3600)),
                ("node_lost_timeout", tenants.models.quantities.SecondsField(default=300)),
                ("grace_period", tenants.models.quantities.SecondsField(default=30)),
                ("max_grace_period", tenants.models.quantities.SecondsField(default=300)),
                ("min_runtime", tenants.models.quantities.SecondsField(default=0)),
                ("hold_after", tenants.models.quantities.SecondsField(default=600)),
                ("max_nodes", models.PositiveIntegerField(default=None, null=True)),
                ("scale_up_timeout", tenants.models.quantities.SecondsField(default=900)),
                ("pass_wanted", models.BooleanField(default=False)),
                (
                    "cluster",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="pools", to="quotas.cluster"
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Node",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.CharField(max_length=253)),
                ("also_selected_by", models.JSONField(default=list)),
                ("labels", models.JSONField(default=dict)),
                ("taints", models.JSONField(default=list)),
                ("offered", models.JSONField(default=dict)),
                ("foreign", models.JSONField(default=dict)),
                ("ready", models.BooleanField(default=True)),
                ("cordoned", models.BooleanField(default=False)),
                (
                    "cluster",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="nodes", to="quotas.cluster"
                    ),
                ),
                (
                    "pool",
                    models.ForeignKey(
                        null=True, on_delete=django.db.models.deletion.SET_NULL, related_name="nodes", to="quotas.pool"
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Quota",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("guaranteed", models.PositiveIntegerField(default=0)),
                ("limit", models.PositiveIntegerField(default=None, null=True)),
                ("weight", models.FloatField(default=1)),
                ("rank", models.IntegerField(default=0)),
                (
                    "pool",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="quotas", to="quotas.pool"
                    ),
                ),
                (
                    "scope",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="quotas", to="tenants.scope"
                    ),
                ),
            ],
            options={
                "ordering": ["pool_id"],
            },
        ),
        migrations.CreateModel(
            name="QuotaRequest",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("more", models.PositiveIntegerField()),
                ("justification", models.TextField()),
                ("until", models.DateTimeField(null=True)),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                (
                    "state",
                    models.CharField(
                        choices=[
                            ("pending", "Pending"),
                            ("approved", "Approved"),
                            ("rejected", "Rejected"),
                            ("cancelled", "Cancelled"),
                            ("expired", "Expired"),
                            ("ended", "Ended"),
                            ("replaced", "Replaced"),
                        ],
                        db_index=True,
                        default="pending",
                        max_length=10,
                    ),
                ),
                ("decided_at", models.DateTimeField(null=True)),
                ("comment", models.TextField(blank=True)),
                ("made_quota", models.BooleanField(default=False)),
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
                    "requester",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="+", to=settings.AUTH_USER_MODEL
                    ),
                ),
                (
                    "scope",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="quota_requests", to="tenants.scope"
                    ),
                ),
            ],
        ),
        migrations.AddConstraint(
            model_name="pool",
            constraint=models.UniqueConstraint(
                django.db.models.functions.text.Lower("name"), name="pool_name_is_unique"
            ),
        ),
        migrations.AddConstraint(
            model_name="node",
            constraint=models.UniqueConstraint(fields=("cluster", "name"), name="node_name_is_unique"),
        ),
        migrations.AddConstraint(
            model_name="quota",
            constraint=models.UniqueConstraint(fields=("scope", "pool"), name="quota_is_unique"),
        ),
    ]
